"""Proportions and means with intervals, clustered by source wherever rows share one."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from statebench_lite.errors import check_choice
from statebench_lite.records import Row

Z = 1.959963984540054
RESAMPLES = 2_000


def wilson(correct: Any, n: Any, z: float = Z) -> tuple[Any, Any]:
    """Works on numbers and on arrays. It keeps a width at 0% and at 100%."""
    share = correct / n
    centre = (share + z * z / (2 * n)) / (1 + z * z / n)
    half = z * np.sqrt(share * (1 - share) / n + z * z / (4 * n * n)) / (1 + z * z / n)
    return np.clip(centre - half, 0, share) * (share > 0), np.maximum(np.clip(centre + half, share, 1), share == 1)


def student(sources: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(max(sources - 1, 1), 0.975))


def tallies(frame: pl.DataFrame, value: str = "correct", keep: Sequence[str] = ()) -> pl.DataFrame:
    """Any frame of results or counts as `source_id`, `n` and `hits`. Rows without a grade are left out."""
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
    groups = frame.partition_by(list(by), as_dict=True) if by else {(): frame} if frame.height else {}
    rows: list[Any] = [dict(zip(by, key, strict=True)) | estimate(group) for key, group in groups.items()]
    table = pl.DataFrame(rows, schema={name: frame.schema[name] for name in by} | columns)
    return table.sort(by, nulls_last=True) if by else table


def source_totals(counted: pl.DataFrame) -> np.ndarray:
    """The distinct (n, hits) of the sources, and how many have each. A row without a source is its own."""
    shared = counted.drop_nulls("source_id").group_by("source_id").agg(pl.col("n", "hits").sum())
    rows = [shared.group_by("n", pl.col("hits").round(9)).len().sort("n", "hits").to_numpy().astype(float)]
    if (alone := counted.filter(pl.col("source_id").is_null())).height:
        graded = alone.filter(pl.col("hits") != pl.col("hits").round())  # a score between right and wrong
        n, hits = (float(alone[name].sum()) - float(graded[name].sum()) for name in ("n", "hits"))
        rows.append(np.array([[1, 1, hits], [1, 0, n - hits]]))
        rows.append(graded.group_by("n", "hits").len().sort("n", "hits").to_numpy())
    totals = np.vstack(rows).astype(float)
    return totals[totals[:, 2] > 0]


def clustered(counted: pl.DataFrame) -> Row:
    """Wilson's interval at the sample size that a bootstrap over sources finds the rows to be worth."""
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
    return {
        "n": round(n),
        "correct": hits @ repeats,
        "sources": sources,
        "accuracy": share,
        "low": float(low),
        "high": float(high),
    }


def accuracy(frame: pl.DataFrame, by: Sequence[str] = (), value: str = "correct") -> pl.DataFrame:
    """n, correct, sources, accuracy, low, high and chance for each group.

    `frame` has one row a reply or, with a column `n`, one row a cell. `value` may be any score from 0 to 1.
    """
    chance = ["chance"] if "chance" in frame.columns else []

    def estimate(group: pl.DataFrame) -> Row:
        known = group.drop_nulls(chance) if chance else group.clear()
        mean_chance = round(known["chance"].dot(known["n"]) / known["n"].sum(), 12) if known.height else None  # type: ignore[operator]
        return clustered(group) | {"chance": mean_chance}

    columns = {"n": pl.Int64, "correct": pl.Float64, "sources": pl.Int64}
    columns |= dict.fromkeys(("accuracy", "low", "high", "chance"), pl.Float64)
    table = per_group(
        tallies(frame, value, [*by, *chance]), by, estimate, {k: v for k, v in columns.items() if k not in by}
    )
    return table if frame.schema[value].is_float() else table.cast({"correct": pl.Int64})


def mean_interval(frame: pl.DataFrame, value: str, low: float, high: float, by: Sequence[str] = ()) -> pl.DataFrame:
    """The mean of a score that lies between `low` and `high`, with the interval of `accuracy` on that scale."""
    table = accuracy(frame.select(*{*by, "source_id"}, scaled=(pl.col(value) - low) / (high - low)), by, "scaled")
    rescaled = table.with_columns(pl.col("accuracy", "low", "high") * (high - low) + low)
    return rescaled.drop("correct", "chance").rename({"accuracy": value})


def audit_table(scores: pl.DataFrame, by: Sequence[str] = ("family", "num_variables")) -> pl.DataFrame:
    """Each rule's accuracy from the scores that `audit` gives, and whether it is clearly above chance."""
    table = accuracy(scores, [*by, "rule"], "score").drop("correct", "sources")
    return table.with_columns(beats_chance=pl.col("low") > pl.col("chance"))
