"""Finds the length at which a model breaks, by running it on new items near the estimate."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from statebench_lite.database import Database
from statebench_lite.database.estimates import Estimates
from statebench_lite.errors import InputError
from statebench_lite.models import AnyModel, kind_of
from statebench_lite.models.evaluate import RunReport, run
from statebench_lite.stats import Search
from statebench_lite.store import quoted
from statebench_lite.suites import generate


@dataclass
class Break:
    """The result of `sb.find_break`."""

    rounds: pl.DataFrame  # x50 and its interval after each round
    curve: Estimates  # of every item
    result: Estimates  # of the fresh batch alone, if the search got that far
    stopped: str  # why
    spent: float  # dollars
    confirmed: bool = False  # whether the search got as far as its fresh batch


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

    `items` are further options of `sb.items`. Replies are stored as they come, so the same call
    again costs nothing, and a larger budget goes on from there.

        sb.find_break("baseline/slip-0.01", sb.stats.Search(longest=1024), mode="generate").rounds
    """
    if kind_of(model) == "function" and not options.get("name"):
        options["name"] = getattr(model, "__name__", "function").strip("<>")
    db, counts = Database(data), Counter[int]()
    batches: list[list[str]] = []
    reports: list[RunReport] = []

    def among(ids: list[str]) -> str:
        listed = ", ".join(map(quoted, ids))
        return f"run_id = {quoted(reports[-1].run_id)} and item_id in ({listed})"

    def spent() -> float:
        return sum(report.spent for report in reports)

    def ask(wanted: dict[int, int]) -> pl.DataFrame | None:
        shared, new = {"family": family, "prompts": False, **(items or {})}, []
        for length, count in wanted.items():
            counts[length] += count
            so_far = generate.items("traces", lengths=length, samples=counts[length], **shared)
            new += so_far[-count:]
        left = None if budget is None else max(0.0, budget - spent())
        reports.append(
            report := run(model, new, data=db.path, budget=left, progress=False, **options)
        )
        batches.append([item.item_id for item in new])
        if report.statuses["error"] == len(new):
            raise InputError(f"every request of this round failed. The last: {report.last_error}")
        if report.meter.stopped:
            return None
        return db.graded(among(batches[-1]), "source_id, length, chance, n, correct")

    rounds = pl.DataFrame(list((search or Search()).rounds(ask)), infer_schema_length=None)
    last = rounds.row(-1, named=True) if rounds.height else {}
    stopped = "the budget is used up" if reports[-1].meter.stopped else last.get("stopped")
    confirmed = last.get("stage", "search") != "search"
    everything = db.estimates(where=among([item_id for batch in batches for item_id in batch]))
    result = db.estimates(where=among(batches[-1])) if confirmed else everything
    if not confirmed:
        result.remarks.append(
            "This was not confirmed on fresh items, so its interval may be too narrow."
        )
    return Break(rounds, everything, result, stopped or "no item was answered", spent(), confirmed)
