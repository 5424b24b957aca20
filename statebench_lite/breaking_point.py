"""Finds the length at which a model breaks, by running it on new items near the estimate."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from statebench_lite import generate
from statebench_lite.database import Database
from statebench_lite.database.estimates import Estimates
from statebench_lite.errors import InputError
from statebench_lite.evaluate import RunReport, run
from statebench_lite.models import AnyModel
from statebench_lite.stats import Search
from statebench_lite.store import quoted


@dataclass
class Break:
    rounds: pl.DataFrame  # x50 and its interval after each round
    curve: Estimates  # of every item
    result: Estimates  # of the fresh batch alone, if the search got that far
    stopped: str  # why
    spent: float  # dollars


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
    """Runs `search` on a model. `items` are further options of `sb.items`, and `options` those of `sb.run`.

    Replies are stored as they come, so the same call again costs nothing, and a larger budget goes on from there.

        sb.find_break("baseline/slip-0.01", sb.stats.Search(longest=1024), mode="generate").rounds
    """
    db, counts = Database(data), Counter[int]()
    batches: list[list[str]] = []
    reports: list[RunReport] = []

    def among(ids: list[str]) -> str:
        return (
            f"run_id = {quoted(reports[-1].run_id)} and item_id in ({', '.join(map(quoted, ids))})"
        )

    def ask(wanted: dict[int, int]) -> pl.DataFrame | None:
        shared, new = {"family": family, "prompts": False, **(items or {})}, []
        for length, count in wanted.items():
            counts[length] += count
            new += generate.items("traces", lengths=length, samples=counts[length], **shared)[
                -count:
            ]
        left = (
            None if budget is None else max(0.0, budget - sum(report.spent for report in reports))
        )
        reports.append(run(model, new, data=db.path, budget=left, progress=False, **options))
        batches.append([item.item_id for item in new])
        if reports[-1].statuses["error"] == len(new):
            raise InputError(
                f"every request of this round failed. The last error: {reports[-1].last_error}"
            )
        return (
            None
            if reports[-1].meter.stopped
            else db.graded(among(batches[-1]), "source_id, length, chance, n, correct")
        )

    rounds = pl.DataFrame(list((search or Search()).rounds(ask)), infer_schema_length=None)
    stopped = (
        "the budget is used up"
        if reports[-1].meter.stopped
        else rounds.height and rounds["stopped"][-1]
    )
    confirmed = bool(rounds.height) and rounds["stage"][-1] != "search"
    everything = db.estimates(where=among([item_id for batch in batches for item_id in batch]))
    result = db.estimates(where=among(batches[-1])) if confirmed else everything
    if not confirmed:
        result.remarks.append(
            "This was not confirmed on fresh items, so its interval may be too narrow."
        )
    return Break(
        rounds,
        everything,
        result,
        stopped or "no item was answered",
        sum(report.spent for report in reports),
    )
