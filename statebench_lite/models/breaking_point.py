"""Finds the length at which a model breaks, by running it on new items near the estimate."""

import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from statebench_lite.database import Database
from statebench_lite.database.estimates import Estimates
from statebench_lite.errors import InputError, warn
from statebench_lite.models import IN_MEMORY, AnyModel, kind_of
from statebench_lite.models.evaluate import run
from statebench_lite.models.reuse import Trial
from statebench_lite.models.run_report import RunReport
from statebench_lite.records import LEFT_OUT
from statebench_lite.stats import Search
from statebench_lite.store import among, quoted
from statebench_lite.suites import generate


@dataclass
class Break:
    """The result of `sb.find_break`."""

    rounds: pl.DataFrame  # x50 and its interval after each round
    curve: Estimates  # of every item
    result: Estimates  # of the fresh batch alone, if the search got that far
    stopped: str  # why
    spent: float  # dollars
    confirmed: bool  # whether the search got as far as its fresh batch
    failed: pl.DataFrame  # by length and status: how many requests gave no reply, and one's error
    revision: str | None  # which resumes a function, or a model in memory


class _Rounds:
    """The items that a search has asked, round by round."""

    def __init__(self, db: Database) -> None:
        self.db, self.counts = db, Counter[int]()
        self.batches: list[list[str]] = []
        self.reports: list[RunReport] = []

    @property
    def spent(self) -> float:
        return sum(report.spent for report in self.reports)

    def among(self, first: int = 0) -> str:
        """SQL for the replies from that round on."""
        ids = (item_id for batch in self.batches[first:] for item_id in batch)
        return f"run_id = {quoted(self.reports[-1].run_id)} and {among('item_id', ids)}"

    def answered(self, first: int = 0) -> pl.DataFrame:
        return self.db.sql(
            f"""select source_id, length, chance, 1::bigint as n, correct::bigint as correct
            from results where {self.among(first)} and status not in {LEFT_OUT} order by all"""
        )

    def failed(self) -> pl.DataFrame:
        return self.db.sql(
            f"""select length, status, count(*) as n, min(error) as error from results
            where {self.among()} and status in {LEFT_OUT} group by all order by all"""
        )


def find_break(
    model: AnyModel,
    search: Search | None = None,
    *,
    family: str = "periodic",
    items: dict[str, Any] | None = None,
    budget: float | None = None,
    data: str | Path | None = None,
    **options: Any,
) -> Break:
    """Runs `search` on any model that `sb.run` takes, with that function's `options`.

    `items` are further options of `sb.items`. Replies are stored as they come, and are reused as
    `sb.run` reuses them, so a larger budget goes on from there.

        sb.find_break("baseline/slip-0.01", sb.stats.Search(longest=1024), mode="generate").rounds
    """
    kind, asked, trial = kind_of(model), _Rounds(db := Database(data)), None
    if kind in ("function", "transformers") and not options.get("name"):
        options["name"] = getattr(model, "__name__", type(model).__name__).strip("<>")
    options.setdefault("progress", False)
    if kind in IN_MEMORY and options.get("revision") is None:
        trial = Trial(db)  # one for all the rounds, since two models may agree on the first
        options["revision"] = trial.revision

    def ask(wanted: dict[int, int]) -> pl.DataFrame | None:
        shared, new = {"family": family, "prompts": False, **(items or {})}, []
        for length, count in wanted.items():
            asked.counts[length] += count
            so_far = generate.items(
                "traces", lengths=length, samples=asked.counts[length], **shared
            )
            new += so_far[-count:]
        left = None if budget is None else max(0.0, budget - asked.spent)
        report = run(model, new, data=db.path, budget=left, **options)
        asked.reports.append(report)
        asked.batches.append([item.item_id for item in new])
        return None if report.meter.stopped else asked.answered(-1)

    try:
        rounds = pl.DataFrame(list((search or Search()).rounds(ask)), infer_schema_length=None)
    except KeyboardInterrupt as interruption:
        if asked.reports and not hasattr(interruption, "__notes__"):  # it came between two runs
            asked.reports[-1].interrupted(interruption)
        raise
    if trial:
        trial.settle(asked.reports[-1])
        print(asked.reports[-1].resumption, file=sys.stderr)
    return _outcome(asked, rounds)


def _outcome(asked: _Rounds, rounds: pl.DataFrame) -> Break:
    report, failed = asked.reports[-1], asked.failed()
    last = rounds.row(-1, named=True) if rounds.height else {}
    stopped = "the budget is used up" if report.meter.stopped else last.get("stopped")
    remarks = []
    if failed.height:
        lengths = " to ".join(dict.fromkeys(f"{failed['length'][at]:,}" for at in (0, -1)))
        failures = f"{failed['n'].sum():,} requests failed, at length {lengths}"
        if not stopped and asked.answered().is_empty():
            raise InputError(f"every request failed. The first: {failed['error'][0]}")
        warn(f"{failures}, and are left out. The first: {failed['error'][0]}")
        stopped, remarks = stopped or failures, [f"{failures}, and are left out."]
    confirmed = last.get("stage", "search") != "search"
    curve = asked.db.estimates(where=asked.among())
    result = asked.db.estimates(where=asked.among(-1)) if confirmed else curve
    curve.remarks += remarks
    if not confirmed:
        result.remarks.append(
            "This was not confirmed on fresh items, so its interval may be too narrow."
        )
    why = stopped or "no item was answered"
    return Break(rounds, curve, result, why, asked.spent, confirmed, failed, report.revision)
