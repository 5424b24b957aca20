"""Proportions and means with intervals, clustered by source wherever rows share one."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from statebench_lite.errors import check_choice
from statebench_lite.records import Row
from statebench_lite.stats.groups import Names, Replies, grouped, in_order
from statebench_lite.stats.shortcuts import with_shortcuts

Z = 1.959963984540054
RESAMPLES = 2_000


def wilson(correct: Any, n: Any, z: float = Z) -> tuple[Any, Any]:
    """Works on numbers and on arrays. It keeps a width at 0% and at 100%."""
    # SciPy's takes only whole counts, and importing statsmodels' adds a second to every summary.
    share = correct / n
    centre = (share + z * z / (2 * n)) / (1 + z * z / n)
    half = z * np.sqrt(share * (1 - share) / n + z * z / (4 * n * n)) / (1 + z * z / n)
    low = np.where(share > 0, np.clip(centre - half, 0, share), 0.0)[()]
    return low, np.clip(centre + half, share, 1)


def student(sources: int) -> float:
    """The half-width of a 95% interval, in standard errors, for a mean of so many values."""
    from scipy.special import stdtrit

    return float(stdtrit(max(sources - 1, 1), 0.975))


def tallies(frame: pl.DataFrame, value: str = "correct", keep: Sequence[str] = ()) -> pl.DataFrame:
    """Results or counts as `source_id`, `n` and `hits`. Rows without a grade are left out."""
    for name in (value, *keep):
        check_choice("column", name, frame.columns)
    return frame.filter(pl.col(value).is_not_null()).select(
        *[name for name in dict.fromkeys(keep) if name not in ("source_id", "n")],
        source_id=pl.col("source_id") if "source_id" in frame.columns else pl.lit(None, pl.String),
        n=pl.col("n").cast(pl.Float64) if "n" in frame.columns else pl.lit(1.0),
        hits=pl.col(value).cast(pl.Float64),
    )


def per_group(
    frame: pl.DataFrame, by: Sequence[str], estimate: Callable[[pl.DataFrame], Row], columns: Row
) -> pl.DataFrame:
    """One row for each group, in sorted order, with the estimate's `columns` (name -> type)."""
    groups = (
        frame.partition_by(list(by), as_dict=True) if by else {(): frame} if frame.height else {}
    )
    rows: list[Any] = [
        dict(zip(by, key, strict=True)) | estimate(group) for key, group in groups.items()
    ]
    table = pl.DataFrame(rows, schema={name: frame.schema[name] for name in by} | columns)
    return in_order(table, by)


def source_totals(counted: pl.DataFrame) -> np.ndarray:
    """The sources' distinct (n, hits), and how many have each. A row without one is its own."""
    shared = counted.drop_nulls("source_id").group_by("source_id").agg(pl.col("n", "hits").sum())
    alike = shared.group_by("n", pl.col("hits").round(9)).len().sort("n", "hits")
    rows = [alike.to_numpy().astype(float)]
    if (alone := counted.filter(pl.col("source_id").is_null())).height:
        graded = alone.filter(pl.col("hits") != pl.col("hits").round())  # neither right nor wrong
        n, hits = (float(alone[name].sum()) - float(graded[name].sum()) for name in ("n", "hits"))
        rows.append(np.array([[1, 1, hits], [1, 0, n - hits]]))
        rows.append(graded.group_by("n", "hits").len().sort("n", "hits").to_numpy())
    totals = np.vstack(rows).astype(float)
    return totals[totals[:, 2] > 0]


def clustered(counted: pl.DataFrame) -> Row:
    """Wilson's interval at the sample size that a bootstrap over sources finds the rows worth."""
    sizes, hits, repeats = source_totals(counted).T
    n, sources, share = sizes @ repeats, int(repeats.sum()), (hits @ repeats) / (sizes @ repeats)
    effective, z = n, Z
    if sources < n:
        weights = np.random.default_rng(0).multinomial(sources, repeats / sources, RESAMPLES)
        variance = ((weights @ hits) / (weights @ sizes)).var() * sources / max(sources - 1, 1)
        # Where all sources agree, nothing shows their rows to be independent, so each counts once.
        effective = min(n, share * (1 - share) / variance) if variance > 1e-15 else sources
        z = student(sources) if variance > 1e-15 else Z
    low, high = wilson(share * effective, effective, z)
    return {"sources": sources, "low": float(low), "high": float(high)}


def accuracy(frame: Replies, by: Names = (), value: str = "correct") -> pl.DataFrame:
    """n, correct, sources, accuracy, low, high and chance for each group.

    `frame` is a selection, or has one row a reply or, with a column `n`, one row a cell. `value`
    may be any score from 0 to 1. A selection's choices on traces also get their `shortcut`.
    """
    frame, by = grouped(frame, by)
    chance = ["chance"] if "chance" in frame.columns else []
    group = pl.struct(by).rank("dense") if by else pl.lit(0)
    counted = tallies(frame, value, [*by, *chance]).with_columns(group=group)
    known = pl.col("n").filter(pl.col("chance").is_not_null()).sum()
    weighted = (pl.col("chance") * pl.col("n")).sum()
    mean_chance = (weighted / known).fill_nan(None).round(12) if chance else pl.lit(None)
    with_source = pl.col("n").filter(pl.col("source_id").is_not_null()).sum()
    shares_sources = pl.col("source_id").drop_nulls().n_unique() < with_source
    is_graded = ((pl.col("hits") != pl.col("hits").round()) & pl.col("source_id").is_null()).any()
    totals = counted.group_by("group").agg(
        *(pl.col(name).first().alias(f"key {name}") for name in by),
        n=pl.col("n").sum(),
        correct=pl.col("hits").sum(),
        chance=mean_chance.cast(pl.Float64),
        needs_bootstrap=shares_sources | is_graded,
    )
    totals = totals.filter(pl.col("n") > 0)
    # Where every reply has its own source, Wilson's interval applies as it is, to all at once.
    low, high = wilson(totals["correct"].to_numpy(), totals["n"].to_numpy())
    table = totals.with_columns(
        sources=pl.col("n"),
        low=pl.Series(low, dtype=pl.Float64),
        high=pl.Series(high, dtype=pl.Float64),
    )
    dependent = counted.join(totals.filter("needs_bootstrap"), "group", "semi")
    kinds = dict.fromkeys(("sources", "low", "high"), pl.Float64)
    table = table.update(per_group(dependent, ["group"], clustered, kinds), on="group")
    whole_n = pl.col("n").round().cast(pl.Int64)
    whole_sources = pl.col("sources").cast(pl.Int64)
    estimates = {"n": whole_n, "correct": pl.col("correct"), "sources": whole_sources}
    if not frame.schema[value].is_float():
        estimates["correct"] = pl.col("correct").cast(pl.Int64)
    plain = {name: pl.col(name) for name in ("low", "high", "chance")}
    estimates |= {"accuracy": pl.col("correct") / pl.col("n"), **plain}
    keys = {name: pl.col(f"key {name}") for name in by}
    shown = {name: column for name, column in estimates.items() if name not in by}
    table = in_order(table.select(**keys, **shown), by)
    return with_shortcuts(table, by, frame) if value == "correct" else table


def mean_interval(
    frame: Replies, value: str, low: float, high: float, by: Names = ()
) -> pl.DataFrame:
    """The mean of a score that lies between `low` and `high`, with the interval of `accuracy`."""
    frame, by = grouped(frame, by)
    scaled = (pl.col(value) - low) / (high - low)
    table = accuracy(frame.select(*{*by, "source_id"}, scaled=scaled), by, "scaled")
    rescaled = table.with_columns(pl.col("accuracy", "low", "high") * (high - low) + low)
    return rescaled.drop("correct", "chance").rename({"accuracy": value})


def audit_table(
    scores: pl.DataFrame, by: Sequence[str] = ("family", "num_variables")
) -> pl.DataFrame:
    """Each rule's accuracy from the scores of `audit`, and whether it is clearly above chance."""
    table = accuracy(scores, [*by, "rule"], "score").drop("correct", "sources")
    return table.with_columns(beats_chance=pl.col("low") > pl.col("chance"))
