"""Differences between two models, families or formats on the sources that both have."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from statebench_lite.errors import InputError, check_range
from statebench_lite.records import Row
from statebench_lite.stats.intervals import Z, per_group, student, tallies

_MATCHED_ON = ("family", "format", "length", "filler_proportion", "filler_distraction", "mode")
_SIGN_FLIPS = 20_000


def _difference(pairs: pl.DataFrame) -> Row:
    from scipy.special import bdtr

    by_source = pairs.group_by("source_id").agg(pl.col("a", "b").mean()).sort("source_id")
    gaps = (by_source["a"] - by_source["b"]).to_numpy()
    # Half a source more at each extreme keeps the interval honest when few disagree (Agresti and Min, 2005).
    # With several pairs a source, what is added weighs as much as one pair does.
    weight = len(gaps) / pairs.height
    size = len(gaps) + 2 * weight
    centre = gaps.sum() / size
    spread = math.sqrt(((gaps**2).sum() + weight) / size - centre**2)
    half = (Z if weight == 1 else student(len(gaps))) * spread / math.sqrt(size)
    sizes, repeats = np.unique(np.abs(gaps[gaps != 0]).round(12), return_counts=True)
    if len(sizes) < 2:  # the exact sign test, which for single pairs is McNemar's
        p_value = (
            min(1.0, 2 * bdtr(min((gaps > 0).sum(), (gaps < 0).sum()), repeats.sum(), 0.5))
            if len(sizes)
            else 1.0
        )
    else:
        flipped = (
            2 * np.random.default_rng(0).binomial(repeats, 0.5, (_SIGN_FLIPS, len(sizes))) - repeats
        ) @ sizes
        p_value = (1 + (np.abs(flipped) >= abs(gaps.sum()) - 1e-9).sum()) / (1 + _SIGN_FLIPS)
    means = {"a": by_source["a"].mean(), "b": by_source["b"].mean(), "difference": gaps.mean()}
    interval = {
        "low": max(-1.0, min(centre - half, gaps.mean())),
        "high": min(1.0, max(centre + half, gaps.mean())),
    }
    return {"sources": len(gaps), **means, **interval, "p_value": float(p_value), "spread": spread}


def paired(
    frame: pl.DataFrame,
    column: str,
    a: object,
    b: object,
    by: Sequence[str] = (),
    value: str = "correct",
) -> pl.DataFrame:
    """Accuracy where `column` is `a`, less that where it is `b`, with an interval and a sign-flip test.

    Rows pair up if they share a source, and whichever of model, family, format, length, filler and mode the frame has.
    `spread` is the standard deviation of one source's difference, which `sources_needed` takes.
    """
    if "source_id" not in frame.columns:
        raise InputError("pairing needs the column source_id")
    matched = [
        name
        for name in dict.fromkeys((*by, "model", *_MATCHED_ON))
        if name in frame.columns and name != column
    ]
    counted = tallies(frame, value, [*matched, column]).drop_nulls("source_id")
    keys = ["source_id", *matched]
    first, second = (
        counted.filter(pl.col(column) == level)
        .group_by(keys)
        .agg((pl.col("hits").sum() / pl.col("n").sum()).alias(side))
        for side, level in (("a", a), ("b", b))
    )
    columns = {"sources": pl.Int64} | dict.fromkeys(
        ("a", "b", "difference", "low", "high", "p_value", "spread"), pl.Float64
    )
    return per_group(first.join(second, keys, nulls_equal=True), by, _difference, columns)


def sources_needed(half_width: float, spread: float = 0.5) -> int:
    """Sources for an interval of plus or minus `half_width`. The default spread is one accuracy's worst case."""
    check_range("the half-width", half_width, 1e-6, 1)
    return max(2, math.ceil((Z * spread / half_width) ** 2))
