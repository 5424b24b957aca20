"""Which loaded rows are the same data, and so count once. `docs/loading.md` states the rule.

It is worked out from the set of loads in the store, never at the time of a load. So the order of loads, and merging
stores, cannot change it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from statebench_lite.store.folders import Decision, Run

# A label tells results apart where both loads state it. One that only a later load states is filled in.
_WHO = ("variant", "architecture", "trained_on")
_ASKED = ("suite", "mode", "format", "num_variables", "sample")
LABELS = (*_WHO, *_ASKED)
QUESTION = ("family", "length", "id")
REPLY = (
    "response",
    "logprobs",
    "their_correct",
    "answer",
    "reply_status",
    "n",
    "correct",
    "grade",
    "extra",
)
Key = tuple[int, int]  # hashes of a series (who answered) and of a question, as it was asked
Replies = dict[int, list[int]]  # a reply's hash -> the positions of the rows that gave it
_SETTLE = "To settle it, load it again with --replace or --keep-both"


@dataclass(eq=False)
class Load:
    """One loaded file. `read` gives its rows as `position`, `model`, `failed`, `example`, `filled` and the above."""

    run: Run
    table: str
    decisions: list[Decision]
    read: Callable[[], pl.DataFrame]
    _indexes: dict[frozenset[str], dict[Key, Replies]] = field(default_factory=dict)

    @cached_property
    def rows(self) -> pl.DataFrame:
        return self.read()

    @cached_property
    def stated(self) -> frozenset[str]:
        filled = {
            name for name in (*LABELS, *REPLY) if self.rows[name].null_count() < self.rows.height
        }
        return frozenset(filled if self.run.states_samples else filled - {"sample"})

    @cached_property
    def rank(self) -> tuple:
        """Of two copies of a row, the one that counts is from the load that says more."""
        sizes = (
            len(self.stated & set(LABELS)),
            (~self.rows["failed"]).sum(),
            self.rows["filled"].sum(),
        )
        return (self.run.format_version, *sizes, self.rows.height, self.run.run_id)

    @cached_property
    def has_ids(self) -> bool:
        return self.rows["id"].null_count() == 0

    @property
    def path(self) -> tuple:
        return self.run.source_folder, self.run.source

    @property
    def loaded_at(self) -> float:
        return max((decision.at for decision in self.decisions), default=0)

    def keyed(self, columns: frozenset[str], question: Iterable[str] = QUESTION) -> pl.DataFrame:
        """The rows' hashes, by those of the labels and reply columns that are among `columns`."""
        return self.rows.select(
            "position",
            "failed",
            series=pl.struct("model", *(name for name in _WHO if name in columns)).hash(),
            question=pl.struct(*question, *(name for name in _ASKED if name in columns)).hash(),
            reply=pl.struct("failed", *(name for name in REPLY if name in columns)).hash(),
        )

    def index(self, columns: frozenset[str]) -> dict[Key, Replies]:
        """The answered rows."""
        if columns not in self._indexes:
            index: dict[Key, Replies] = {}
            for position, _, series, question, reply in (
                self.keyed(columns).filter(~pl.col("failed")).iter_rows()
            ):
                index.setdefault((series, question), {}).setdefault(reply, []).append(position)
            self._indexes[columns] = index
        return self._indexes[columns]


@dataclass
class Outcome:
    hidden: dict[str, set[int]] = field(
        default_factory=lambda: defaultdict(set)
    )  # run -> positions that do not count
    covered_by: dict[str, str] = field(
        default_factory=dict
    )  # a run of which nothing counts -> one that stands for it
    copies: set[str] = field(
        default_factory=set
    )  # runs whose rows another file had already brought
    warnings: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    met: dict[str, set[str]] = field(
        default_factory=lambda: defaultdict(set)
    )  # what a decision on a run is about
    doubted: dict[str, set[str]] = field(
        default_factory=lambda: defaultdict(set)
    )  # the part of that in dispute

    def note(self, first: Load, second: Load, doubted: bool = False) -> None:
        for one, other in ((first, second), (second, first)):
            self.met[one.run.run_id].add(other.run.run_id)
            if doubted:
                self.doubted[one.run.run_id].add(other.run.run_id)


def _within(some: Replies, others: Replies) -> bool:
    return all(len(positions) <= len(others.get(reply, ())) for reply, positions in some.items())


def _contains(whole: dict[Key, Replies], part: dict[Key, Replies]) -> bool:
    return len(part) <= len(whole) and all(
        _within(replies, whole.get(key, {})) for key, replies in part.items()
    )


def _copies(
    own: dict[Key, Replies], theirs: dict[Key, Replies], keys: Iterable[Key]
) -> Iterator[int]:
    for key in keys:
        for reply, positions in own[key].items():
            yield from positions[: len(theirs[key].get(reply, ()))]


def _shared_columns(first: Load, second: Load) -> frozenset[str]:
    shared = first.stated & second.stated
    if first.path != second.path:  # a run with a setting is not another file's run without it
        shared |= (first.stated | second.stated) & {"variant"}
    if shared & {
        "response",
        "logprobs",
        "their_correct",
    }:  # only a reply and a bare verdict are compared by grade
        shared -= {"grade"}
    if (
        first.run.format_version != second.run.format_version
    ):  # the newer reader fills these differently
        shared -= {"reply_status", "extra", "variant", "answer"}
    return shared


class _Resolver:
    def __init__(self, loads: list[Load]) -> None:
        self.outcome, self._loads = Outcome(), {load.run.run_id: load for load in loads}
        self._decided: dict[
            frozenset[str], tuple[str, str]
        ] = {}  # a pair -> the latest decision, and its run
        for load, decision in sorted(
            ((x, d) for x in loads for d in x.decisions), key=lambda pair: pair[1].at
        ):
            for other in decision.others:
                self._decided[frozenset((load.run.run_id, other))] = decision.kind, load.run.run_id
        self._rivals: dict[str, dict[str, set[str]]] = defaultdict(
            lambda: defaultdict(set)
        )  # run -> doubt -> files

    def _decision(self, first: Load, second: Load) -> tuple[str, str]:
        return self._decided.get(frozenset((first.run.run_id, second.run.run_id)), ("", ""))

    def _doubt(self, first: Load, second: Load, kind: str) -> None:
        self.outcome.note(first, second, doubted=True)
        if not self._decision(first, second)[0]:
            for one, other in ((first, second), (second, first)):
                self._rivals[one.run.run_id][kind].add(other.run.source or other.run.run_id)

    def _cover(self, load: Load, by: Load) -> None:
        self.outcome.covered_by[load.run.run_id] = by.run.run_id

    def _current(self) -> list[Load]:
        return [
            load for run_id, load in self._loads.items() if run_id not in self.outcome.covered_by
        ]

    def _keep_best(self, key: Callable[[Load], object], rank: Callable[[Load], tuple]) -> None:
        groups = defaultdict(list)
        for load in self._current():
            groups[key(load)].append(load)
        for group in (group for shared, group in groups.items() if shared):
            best = max(group, key=rank)
            for load in (load for load in group if rank(load) < rank(best)):
                self._cover(load, best)

    def resolve(self) -> Outcome:
        self._apply_replacements()
        # Of several readings of one unchanged file, the one with the most options; of a harness's jobs, the newest.
        self._keep_best(
            lambda x: (
                x.run.source_checksum and (x.path, x.run.source_checksum, *sorted(x.run.models))
            ),
            lambda x: (len(x.run.options), x.loaded_at, x.run.run_id),
        )
        self._keep_best(lambda x: x.run.job and x.run.job[0], lambda x: x.run.job or ())
        by_model = defaultdict(list)
        for load in self._current():
            self._settle_repeats(load)
            for model in load.run.models:
                by_model[load.table, model].append(load)
        related = {load for group in by_model.values() if len(group) > 1 for load in group}
        self._compare_all(sorted(related, key=lambda load: load.rank, reverse=True))
        self._write_warnings()
        return self.outcome

    def _apply_replacements(self) -> None:
        """A file that replaces an earlier load of itself hides all of it, even rows that it no longer has."""
        for pair, (kind, winner) in sorted(
            self._decided.items(), key=lambda entry: sorted(entry[0])
        ):
            for loser in pair - {winner}:
                if (
                    kind == "replace"
                    and loser in self._loads
                    and self._loads[loser].path == self._loads[winner].path
                ):
                    self._cover(self._loads[loser], self._loads[winner])
                    self.outcome.note(self._loads[loser], self._loads[winner], doubted=True)

    def _settle_repeats(self, load: Load) -> None:
        if not load.run.repeated_rows:
            return
        self.outcome.note(load, load, doubted=True)
        kind, _ = self._decision(load, load)
        if kind == "replace":
            repeats = [
                rows[1:]
                for replies in load.index(load.stated).values()
                for rows in replies.values()
            ]
            self.outcome.hidden[load.run.run_id].update(
                position for rows in repeats for position in rows
            )
        elif not kind:
            self.outcome.warnings[load.run.run_id].append(
                f"{load.run.repeated_rows:,} rows of {load.run.source} repeat another row exactly, and all are counted."
                " Load it again with --replace to count each once, or with --keep-both if they are further samples"
            )

    def _compare_all(self, ranked: list[Load]) -> None:
        """Compares each load with the higher ones that still count and that share a question or the file with it."""
        holders: dict[object, list[Load]] = defaultdict(list)
        for load in ranked:
            hashes = load.rows.select(
                pl.struct("model", "family", "length", "example").hash()
            ).to_series()
            keys: list[tuple] = [(load.table, key) for key in hashes.unique().to_list()]
            keys += [(load.table, model, load.path) for model in load.run.models]
            if load.rows[
                "failed"
            ].any():  # a row that could not be matched has no family or length yet
                keys += [(load.table, model) for model in load.run.models]
            others = {other for key in keys for other in holders.get(key, ())}
            for other in sorted(others, key=lambda other: other.rank, reverse=True):
                self._compare(load, other)
                if len(self.outcome.hidden.get(load.run.run_id, ())) == load.rows.height:
                    self._cover(load, other)
                    self._note_copy(load, other)
                    break
            else:
                for key in {*keys, *((load.table, model) for model in load.run.models)}:
                    holders[key].append(load)

    def _note_copy(self, load: Load, higher: Load) -> None:
        same_rows = load.rows.height == higher.rows.height and load.stated == higher.stated
        if same_rows and load.path != higher.path and self._decision(load, higher)[0] != "replace":
            self.outcome.copies.add(max(load, higher, key=lambda one: one.loaded_at).run.run_id)

    def _compare(self, load: Load, higher: Load) -> None:
        kind, decider = self._decision(load, higher)
        columns = _shared_columns(load, higher)
        own, theirs = load.index(columns), higher.index(columns)
        both_old = (
            load.run.format_version == higher.run.format_version == 1
        )  # their counts stay as they were
        if load.has_ids and higher.has_ids:
            copied, disputed = self._by_question(load, higher, own, theirs)
        else:
            copied, disputed = self._by_file(load, higher, own, theirs)
        if both_old and copied:
            self._doubt(load, higher, "old")
        elif kind != "keep-both":
            self.outcome.hidden[load.run.run_id].update(_copies(own, theirs, copied))
            if not (both_old or disputed):
                self._hide_retried(load, higher, columns)
                self._hide_retried(higher, load, columns, failures_too=False)
        if kind == "replace":
            loser, index = (higher, theirs) if decider == load.run.run_id else (load, own)
            replaced = (rows for key in disputed for rows in index[key].values())
            self.outcome.hidden[loser.run.run_id].update(
                position for rows in replaced for position in rows
            )
        if load.path == higher.path and (
            load.run.format_version > 1 or higher.run.format_version > 1
        ):
            self._check_versions(load, higher, own, theirs)

    def _by_question(
        self, load: Load, higher: Load, own: dict[Key, Replies], theirs: dict[Key, Replies]
    ) -> tuple[list[Key], list[Key]]:
        """With ids: a series on which the two agree wherever they overlap is one run."""
        shared = own.keys() & theirs.keys()
        differing: set[int] = set()
        for key in shared:
            if key[0] not in differing and not (
                _within(own[key], theirs[key]) or _within(theirs[key], own[key])
            ):
                differing.add(key[0])
        if differing:
            self._doubt(load, higher, "changed" if load.path == higher.path else "differ")
        elif shared:
            self.outcome.note(load, higher)
        return [key for key in shared if key[0] not in differing], [
            key for key in shared if key[0] in differing
        ]

    def _by_file(
        self, load: Load, higher: Load, own: dict[Key, Replies], theirs: dict[Key, Replies]
    ) -> tuple[list[Key], list[Key]]:
        """Without ids, equal rows prove little. They are one run if the file has grown, or if all are equal."""
        shared = list(own.keys() & theirs.keys())
        inside, around = _contains(theirs, own), _contains(own, theirs)
        if load.path == higher.path and (inside or around):
            self.outcome.note(load, higher)
            return shared, []
        if shared and inside and around:
            self._doubt(load, higher, "equal")
            return shared, []
        if shared:
            self._doubt(load, higher, "changed" if load.path == higher.path else "cells")
        return [], shared

    def _hide_retried(
        self, load: Load, other: Load, columns: frozenset[str], failures_too: bool = True
    ) -> None:
        """A failure does not count beside another load's answer to the same question, nor beside a copy of itself."""
        if not load.rows["failed"].any() or not (load.has_ids or self.outcome.met[load.run.run_id]):
            return
        question = ("example",) if load.has_ids else QUESTION
        own, theirs = (
            x.keyed(columns - {"suite", "format", "mode", "variant"}, question)
            for x in (load, other)
        )
        theirs = theirs if failures_too else theirs.filter(~pl.col("failed"))
        if load.has_ids or failures_too:
            retried = own.filter("failed").join(theirs, ["series", "question"], "semi")
            self.outcome.hidden[load.run.run_id].update(retried["position"])

    def _check_versions(
        self, load: Load, higher: Load, own: dict[Key, Replies], theirs: dict[Key, Replies]
    ) -> None:
        """Two loads of one file are in no doubt only if the later has every row of the earlier."""
        earlier, later = (own, theirs) if load.loaded_at <= higher.loaded_at else (theirs, own)
        series = {series for series, _ in later}
        kept = {key: replies for key, replies in earlier.items() if key[0] in series}
        if not _contains(later, kept) or not (kept or not earlier):
            self._doubt(load, higher, "changed")

    def _write_warnings(self) -> None:
        texts = {
            "changed": "{own} has changed since it was loaded before, and its earlier rows still count",
            "differ": "{own} and {others} answer some of the same questions differently, and both are counted",
            "cells": "{own} and {others} have no ids and cover some of the same cells, and both are counted",
            "equal": "{own} and {others} have no ids and the same rows, which are counted once",
            "old": "{own} and {others} hold some of the same rows, and both are counted",
        }
        for run_id, doubts in self._rivals.items():
            for kind, names in sorted(doubts.items()):
                listed = sorted(names)
                others = listed[0] if len(listed) == 1 else f"{len(listed)} other files"
                own = self._loads[run_id].run.source
                if kind != "changed" and others == own:
                    others = "a file of that name in another folder"
                self.outcome.warnings[run_id].append(
                    f"{texts[kind].format(own=own, others=others)}. {_SETTLE}"
                )


def resolve(loads: list[Load]) -> Outcome:
    return _Resolver(loads).resolve()
