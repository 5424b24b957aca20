"""What two loads have in common: which of their rows can be shown to be the same, and which may be.

A *cell* is a model with a family, a length and the labels below. A *question* is a cell with an id.
"""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from statebench_lite.store.folders import Decision, Run
from statebench_lite.store.variants import VARIANT_HEADERS
from statebench_lite.suites import measure_columns

_WHO = ("variant", "architecture", "trained_on")
_ASKED = ("suite", "mode", "format", "num_variables", "sample")
LABELS = (*_WHO, *_ASKED)
_SAID = ("response", "logprobs", "their_correct")
REPLY = (*_SAID, "answer", "reply_status", "n", "correct", "grade", "extra")
# These options say how to read a file. All others say what its rows are.
_READING: tuple[str, ...] = (
    "match",
    "encoding",
    "items",
    "cut",
    "failed",
    "filter",
    "pass_mark",
    "scale",
)
_READING += ("apart", "pool", "totals")
_NEW_RUN = ("variant", "sample", *VARIANT_HEADERS)  # leaving one of these out also says something


Question = tuple[int, int]  # hashes of the series that answered, and of what was asked
Answers = dict[Question, list[tuple[int, int]]]  # each reply's hash and position, in file order


@dataclass(eq=False)
class Load:
    """One loaded file, with its rows as `views.for_comparison` gives them."""

    run: Run
    table: str
    decisions: list[Decision]
    rows: pl.DataFrame
    _answers: dict[frozenset[str], Answers] = field(default_factory=dict, init=False)

    @property
    def id(self) -> str:
        """The id of its run."""
        return self.run.run_id

    @property
    def loaded_at(self) -> float:
        """When the file was last loaded in this version."""
        return max((decision.at for decision in self.decisions), default=0)

    @cached_property
    def set_columns(self) -> dict[str, str]:
        """What the user set for all rows, and the comparison does not otherwise see."""
        options = self.run.options
        kinds = {"measures": measure_columns().keys() - LABELS, "chance": {"chance", "num_choices"}}
        given = {kind: sorted(names & options.keys()) for kind, names in kinds.items()}
        return {kind: str([(x, options[x]) for x in given[kind]]) for kind in kinds if given[kind]}

    @cached_property
    def stated(self) -> frozenset[str]:
        """The columns that it says anything about. It has `id` only if every row has one."""
        names = {x for x in (*LABELS, *REPLY) if self.rows[x].null_count() < self.rows.height}
        names -= set() if self.run.states_samples else {"sample"}
        names |= set() if self.rows["id"].has_nulls() else {"id"}
        return frozenset(names | self.set_columns.keys())

    @cached_property
    def rank(self) -> tuple:
        """Of two copies of a row, the one that counts is from the load that says more."""
        sizes = (~self.rows["failed"]).sum(), self.rows["filled"].sum(), self.rows.height
        return self.run.format_version, len(self.stated & set(LABELS)), *sizes, self.id

    def keyed(self, columns: frozenset[str]) -> pl.DataFrame:
        """Hashes of each row's `series`, what was `asked` and its `reply`, by these columns."""

        def hashed(always: str, *names: str) -> pl.Expr:
            return pl.struct(always, *(name for name in names if name in columns)).hash()

        given = [
            pl.lit(self.set_columns.get(x), pl.String).alias(x) for x in ("measures", "chance")
        ]
        asked = hashed("model", "family", "length", "id", "example", "measures", *_ASKED)
        reply = hashed("failed", "chance", *REPLY)
        return self.rows.with_columns(given).select(
            "position", "failed", series=hashed("model", *_WHO), asked=asked, reply=reply
        )

    def answers(self, columns: frozenset[str]) -> Answers:
        """The rows that did not fail."""
        if columns not in self._answers:
            found = self._answers[columns] = {}
            for position, failed, series, asked, reply in self.keyed(columns).iter_rows():
                if not failed:
                    found.setdefault((series, asked), []).append((reply, position))
        return self._answers[columns]


@dataclass
class Pair:
    """Two loads of one model."""

    first: Load
    second: Load

    @property
    def same_path(self) -> bool:
        """Whether both came from one name in one folder."""
        return self.first.run.path == self.second.run.path

    @property
    def same_setup(self) -> bool:
        """Whether nothing that the user said about their rows differs."""
        own, theirs = self.first.run.options, self.second.run.options
        names = (own.keys() & theirs.keys()).difference(_READING).union(_NEW_RUN)
        return all(own.get(name) == theirs.get(name) for name in names)

    @property
    def is_rereading(self) -> bool:
        """Whether they are two readings of the very same bytes."""
        own, theirs = self.first.run, self.second.run
        same_bytes = bool(own.source_checksum) and own.source_checksum == theirs.source_checksum
        same_models = set(own.models) == set(theirs.models)
        return self.same_path and same_bytes and same_models and self.same_setup

    @property
    def is_replaced_whole(self) -> bool:
        """Whether a replacement leaves nothing of the other load, whatever its cells."""
        return self.is_rereading

    @property
    def has_replies(self) -> bool:
        """Whether either holds more of an answer than its verdict."""
        return bool({"response", "logprobs"} & (self.first.stated | self.second.stated))

    @property
    def user_labels(self) -> set[str]:
        """The labels that tell cells apart even if one load leaves them unsaid."""
        loads = self.first, self.second
        said = {name for x in loads for name in (*x.run.options, *x.set_columns)}
        return said & {*LABELS, "measures"} | {"variant"}

    @cached_property
    def columns(self) -> frozenset[str]:
        """Those that rows are compared by. A file may fill in what it left unsaid before."""
        always = self.user_labels & set(_NEW_RUN) if self.same_path else self.user_labels
        shared = self.first.stated & self.second.stated | always | {"family", "length"}
        if shared.intersection(_SAID):  # only a reply and a bare verdict are compared by grade
            shared -= {"grade"}
        if (self.first.run.format_version == 1) != (self.second.run.format_version == 1):
            shared -= {"reply_status", "extra", "variant", "answer"}  # format 1 read them otherwise
        return shared

    def within(self, some: list[tuple[int, int]], others: list[tuple[int, int]]) -> bool:
        """Whether some replies to a question are among others. Without ids, order is the proof."""
        if "id" in self.columns:
            return among(some, others)
        return [reply for reply, _ in some] == [reply for reply, _ in others[: len(some)]]

    def contains(self, whole: Load, part: Load) -> bool:
        """Whether one of the two has all the answers of the other."""
        held, wanted = whole.answers(self.columns), part.answers(self.columns)
        return all(self.within(replies, held.get(key, [])) for key, replies in wanted.items())

    def replaceable(self) -> list[int]:
        """The second's rows in the first's cells, less another file's answers to other ids."""
        columns = (self.columns | self.user_labels) - ({"id"} if self.same_path else set())
        own, theirs = self.first.keyed(columns).filter(failed=False), self.second.keyed(columns)
        return theirs.join(own, ["series", "asked"], "semi")["position"].to_list()

    def copies(self) -> tuple[list[Question], str | None]:
        """The questions on which equal replies are copies, and what is left in doubt."""
        own, theirs = self.first.answers(self.columns), self.second.answers(self.columns)
        shared = list(own.keys() & theirs.keys())
        if "id" in self.columns:
            unequal = (
                x for x in shared if not (among(own[x], theirs[x]) or among(theirs[x], own[x]))
            )
            differing = {series for series, _ in unequal}
            agreed = [(series, asked) for series, asked in shared if series not in differing]
            # Two runs may well get the same questions right. Only equal replies show a copy.
            is_unproven = agreed and not (self.same_path or self.has_replies)
            return agreed, "differ" if differing else "verdicts" if is_unproven else None
        loads = self.first, self.second
        if not shared or (
            self.same_path and (self.contains(*loads) or self.contains(*loads[::-1]))
        ):
            return shared, None
        is_equal = own.keys() == theirs.keys() and all(
            len(own[key]) == len(theirs[key]) and among(own[key], theirs[key]) for key in shared
        )
        if is_equal and "id" not in self.first.stated | self.second.stated:
            return shared, "equal"
        return [], "cells"

    def has_changed(self) -> bool:
        """Whether they are two versions of a file, of which the later lacks rows of the earlier."""
        earlier, later = sorted((self.first, self.second), key=lambda load: load.loaded_at)
        return self.same_path and self.same_setup and not self.contains(later, earlier)

    def retried(self, failures_too: bool) -> list[int]:
        """The first's failed requests that the second has an answer to, or failed on as well."""
        failures = self.first.rows.filter("failed")
        if failures.is_empty():
            return []
        # A failure may know less about itself than an answer does, not even its family.
        known = {x for x in (*LABELS, "family", "length") if not failures[x].has_nulls()}
        columns = self.columns & (known | {"measures"}) | {"example"}
        own, theirs = self.first.keyed(columns).filter("failed"), self.second.keyed(columns)
        theirs = theirs if failures_too else theirs.filter(failed=False)
        return own.join(theirs, ["series", "asked"], "semi")["position"].to_list()


def among(some: list[tuple[int, int]], others: list[tuple[int, int]]) -> bool:
    """Whether each of some replies is one of the others, in any order."""
    if len(some) == len(others) == 1:
        return some[0][0] == others[0][0]
    return Counter(reply for reply, _ in some) <= Counter(reply for reply, _ in others)


class ReleasedPair(Pair):
    """Two loads in store format 1 or 2. They keep the counts that they had when they were made."""

    same_setup = True  # type: ignore[assignment]

    @property
    def is_replaced_whole(self) -> bool:
        """A file replaced all of its earlier version."""
        return self.same_path

    @property
    def user_labels(self) -> set[str]:
        """What only one of them set was filled in."""
        return set() if self.same_path else {"variant"}

    def within(self, some: list[tuple[int, int]], others: list[tuple[int, int]]) -> bool:
        """Order did not matter."""
        return among(some, others)

    def replaceable(self) -> list[int]:
        """Only rows in dispute were replaced. Of two copies, the one that says more stayed."""
        own, theirs = self.first.answers(self.columns), self.second.answers(self.columns)
        disputed = (own.keys() & theirs.keys()) - set(self.copies()[0])
        return [position for key in disputed for _, position in theirs[key]]

    def copies(self) -> tuple[list[Question], str | None]:
        """Format 1 hid no copies, and format 2 none between rows with ids and rows without."""
        same, doubt = super().copies()
        both_first = self.first.run.format_version == self.second.run.format_version == 1
        if same and (both_first or "id" in self.first.stated ^ self.second.stated):
            return [], "cells"
        return same, doubt


def pair_of(first: Load, second: Load) -> Pair:
    """The two loads, under the rule that they were made with."""
    is_released = max(first.run.format_version, second.run.format_version) < 3
    return (ReleasedPair if is_released else Pair)(first, second)
