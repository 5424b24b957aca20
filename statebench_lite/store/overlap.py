"""Which loaded rows count. `docs/loading.md` states the rule.

It is worked out from the loads in the store and the user's decisions about them, never at the time
of a load. So taking a load out undoes it, and neither order nor merging changes the result.
"""

from collections import defaultdict
from dataclasses import replace

import polars as pl

from statebench_lite.store.between import Between, comparable
from statebench_lite.store.folders import Decision, Settlement
from statebench_lite.store.pairs import Load, Pair, Question, pair_of

_SETTLE = "Load it again with --keep-both if it is a further run, or with --replace if it is not"
_DOUBTS = {
    "changed": "{own} has changed since it was loaded before, and its earlier rows still count",
    "differ": "{own} and {others} answer some of the same questions differently, and both count",
    "cells": "{own} and {others} cover some of the same cells and may overlap, and both count",
    "equal": "{own} and {others} have no ids and the same rows, so all but one are held back",
    "verdicts": "{own} and {others} have the same verdicts on the same ids, and these count once",
}
_REPEATS = {
    "results": "{count:,} rows of {own} repeat another row exactly, and all are counted. Load it "
    "again with --replace to count each once, or with --keep-both if they are further samples",
    "counts": "{count:,} cells of {own} appear more than once, and are added up. Use --set "
    "apart=HEADER if another column tells them apart, or --keep-both if they are shards",
}


class Overlap:
    """The rule, applied to the loads that share a model with another or repeat themselves."""

    def __init__(self, loads: list[Load]) -> None:
        self.loads = {load.id: load for load in loads}
        self.hidden: dict[str, dict[int, str]] = defaultdict(dict)  # position -> the run in place
        self.copies: dict[str, dict[int, list[str]]] = defaultdict(dict)  # -> all runs with it
        self.warnings: dict[str, list[str]] = defaultdict(list)
        self._neighbours = _neighbours(loads)
        self._doubts: dict[tuple[str, str], set[str]] = defaultdict(set)  # a run, a kind -> rivals
        self._decided = self._latest_decisions({})
        self._decided = self._latest_decisions(self._drop_other_readings())
        self.loads |= {load.id: load for load in comparable(self._counting())}
        self._apply_replacements()
        self.between = Between(self._counting())
        self._hide_copies()
        self._write_warnings()

    def is_covered(self, run_id: str) -> bool:
        """Whether other loads stand for all the rows of a run."""
        load = self.loads.get(run_id)
        return load is not None and len(self.hidden[run_id]) == load.rows.height

    def _counting(self) -> list[Load]:
        return [load for load in self.loads.values() if not self.is_covered(load.id)]

    def displaced(self, run_id: str, by: str) -> int:
        """How many rows of a run give way to another's without being copies of them."""
        copies = self.copies[run_id]
        return sum(other == by and at not in copies for at, other in self.hidden[run_id].items())

    def decisions(self, run_id: str, said: Settlement | None, together: set[str]) -> list[Decision]:
        """What to record for a file that has just been loaded, `together` with others."""
        if not (load := self.loads.get(run_id)):
            return []
        pairs = {x: pair_of(load, self.loads[x]) for x in self._neighbours[run_id]}
        met = {x for x, pair in pairs.items() if said and (pair.same_path or pair.replaceable())}
        versions = [pair.second for pair in pairs.values() if pair.same_path and pair.same_setup]
        # A file stays apart from whatever its last version was kept apart from.
        last = max(versions, key=lambda version: version.loaded_at, default=load)
        undecided = {x for x in pairs if not self._kind(run_id, x)}
        grown = {old.id for old in versions if pairs[old.id].contains(load, old)}
        apart = self._kept_apart(last.id) & (undecided - grown)
        others = met - together - apart if said == "replace" else met
        others |= {run_id} if load.run.repeated_rows else set()
        found = [Decision("keep-both", tuple(sorted(apart)))] if apart else []
        return found + ([Decision(said, tuple(sorted(others)))] if said and others else [])

    def _latest_decisions(self, heirs: dict[str, str]) -> dict[frozenset[str], tuple[str, str]]:
        """For each pair of runs, what was last said and of which. A rereading inherits that."""
        made = [(decision, x) for x, load in self.loads.items() for decision in load.decisions]
        latest: dict[frozenset[str], tuple[str, str]] = {}
        for decision, run_id in sorted(made, key=lambda entry: entry[0].at):
            for other in self.loads.keys() & decision.others:
                own, theirs = heirs.get(run_id, run_id), heirs.get(other, other)
                if own != theirs or run_id == other:
                    latest[frozenset((own, theirs))] = decision.kind, own
        return latest

    def _kind(self, first: str, second: str) -> str | None:
        return self._decided.get(frozenset((first, second)), (None,))[0]

    def _kept_apart(self, run_id: str) -> set[str]:
        return {x for x in self._neighbours[run_id] if self._kind(run_id, x) == "keep-both"}

    def _replacements(self) -> list[Pair]:
        return [
            pair_of(self.loads[winner], self.loads[loser])
            for runs, (kind, winner) in self._decided.items()
            for loser in runs - {winner}
            if kind == "replace"
        ]

    def _hide(self, load: Load, positions: list[int], by: Load) -> None:
        self.hidden[load.id] = dict.fromkeys(positions, by.id) | self.hidden[load.id]

    def _drop_other_readings(self) -> dict[str, str]:
        """Keeps a file's reading with the most options, and a harness's newest job."""
        for pair in self._replacements():
            if pair.is_replaced_whole:
                self._hide(pair.second, pair.second.rows["position"].to_list(), pair.first)
        kept: dict[object, list[Load]] = defaultdict(list)
        heirs = {}
        for load in sorted(self.loads.values(), key=_reading_rank, reverse=True):
            rivals = kept[load.run.job[0] if load.run.job else load.run.path]
            if better := next((x for x in rivals if _outdates(x, load)), None):
                self._hide(load, load.rows["position"].to_list(), better)
                heirs[load.id] = better.id if better.run.format_version > 2 else load.id
            elif not self.is_covered(load.id):
                rivals.append(load)
        return heirs

    def _apply_replacements(self) -> None:
        for pair in self._replacements():
            self._hide(pair.second, pair.replaceable(), pair.first)
        for load in self.loads.values():
            said = self._kind(load.id, load.id)
            if said == "replace" and load.table == "results":
                rows = load.keyed(load.stated | {"family", "length"}).filter(failed=False)
                repeats = rows.filter(~pl.struct("series", "asked", "reply").is_first_distinct())
                self._hide(load, repeats["position"].to_list(), load)
            elif load.run.repeated_rows and said != "keep-both":
                facts = {"count": load.run.repeated_rows, "own": load.run.source}
                self.warnings[load.id].append(_REPEATS[load.table].format(**facts))

    def _hide_copies(self) -> None:
        """Compares what is left of each load with the loads that rank above it and still count."""
        above: dict[str, Load] = {}
        for load in sorted(self.loads.values(), key=lambda load: load.rank, reverse=True):
            if hidden := list(self.hidden[load.id]):
                load = replace(load, rows=load.rows.filter(~pl.col("position").is_in(hidden)))
            for other in [x for x in above.values() if x.id in self._neighbours[load.id]]:
                are_apart = self._kind(load.id, other.id) == "keep-both"
                are_apart |= self.between.tells_apart(load, other)
                if not (are_apart or self.is_covered(load.id)):
                    self._compare(pair_of(load, other))
            if not self.is_covered(load.id):
                above[load.id] = load

    def _compare(self, pair: Pair) -> None:
        load, higher = pair.first, pair.second
        same, doubt = pair.copies()
        self._match(pair, same)
        if doubt in (None, "equal", "verdicts") and (same or "id" in pair.columns):
            self._hide(load, pair.retried(failures_too=True), higher)
            if "id" in pair.columns:
                self._hide(higher, pair_of(higher, load).retried(failures_too=False), load)
        doubt = "changed" if doubt != "equal" and pair.has_changed() else doubt
        if doubt and not self._kind(load.id, higher.id):
            self._doubts[load.id, doubt].add(higher.id)
            self._doubts[higher.id, doubt].add(load.id)

    def _match(self, pair: Pair, questions: list[Question]) -> None:
        """Pairs off equal replies. One row never stands for two that are known to be distinct."""
        own, higher = pair.first.id, pair.second.id
        ours, theirs = pair.first.answers(pair.columns), pair.second.answers(pair.columns)
        distinct = {own, *(self._kept_apart(own) if questions else ())}
        for question in questions:
            waiting = defaultdict(list)
            for reply, position in reversed(ours[question]):
                if position not in self.hidden[own]:
                    waiting[reply].append(position)
            for reply, position in theirs[question]:
                holders = self.copies[higher].setdefault(position, [higher])
                if waiting[reply] and distinct.isdisjoint(holders):
                    holders.append(own)
                    copy = waiting[reply].pop()
                    self.copies[own][copy], self.hidden[own][copy] = holders, higher

    def _write_warnings(self) -> None:
        for run_id, warnings in self.between.warnings.items():
            self.warnings[run_id] += sorted(warnings)
        for (run_id, kind), rivals in sorted(self._doubts.items()):
            own, other = self.loads[run_id].run.source, self.loads[min(rivals)].run.source
            others = "another load of that name" if other == own else other
            others = others if len(rivals) == 1 else f"{len(rivals)} other loads"
            doubt = _DOUBTS[kind].format(own=own, others=others)
            self.warnings[run_id].append(f"{doubt}. {_SETTLE}")


def _reading_rank(load: Load) -> tuple:
    return load.run.job or (), len(load.run.options), load.loaded_at, load.id


def _outdates(better: Load, load: Load) -> bool:
    pair = pair_of(better, load)
    return pair.is_rereading or (better.run.job != load.run.job and pair.same_setup)


def _neighbours(loads: list[Load]) -> dict[str, set[str]]:
    """For each load, those that it may overlap. Shards with distinct ids are never compared."""
    holders: dict[tuple, set[str]] = defaultdict(set)
    sought: dict[str, list[tuple]] = {}
    for load in loads:
        ids, cells = (
            load.rows.select(pl.struct("model", *names).hash().unique()).to_series().to_list()
            for names in (["example"], ["family", "length"])
        )
        keys: list[tuple] = [(load.table, model, load.run.path) for model in load.run.models]
        any_rows, bare_rows = ([(load.table, x, cell) for cell in cells] for x in ("any", "bare"))
        if has_ids := "id" in load.stated:
            keys += [(key,) for key in ids]
        sought[load.id] = keys + (bare_rows if has_ids else any_rows)
        for key in keys + any_rows + ([] if has_ids else bare_rows):
            holders[key].add(load.id)
    return {
        run_id: set().union(*(holders.get(key, ()) for key in keys)) - {run_id}
        for run_id, keys in sought.items()
    }
