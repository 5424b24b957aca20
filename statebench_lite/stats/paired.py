"""Differences between two models, families or formats on the sources that both have."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import polars as pl

from statebench_lite.errors import InputError, check_choice, check_range
from statebench_lite.records import Row
from statebench_lite.stats.groups import Names, Replies, Selected, as_list, grouped
from statebench_lite.stats.intervals import Z, per_group, student, tallies

# Two replies to one source are a pair only if they agree in these.
MATCHED_ON = (
    "suite",
    "mode",
    "family",
    "format",
    "length",
    "filler_proportion",
    "filler_distraction",
)
_OF_MODELS = ("who", "model", "architecture", "trained_on", "origin", "variant")
_ESTIMATES = ("a", "b", "difference", "low", "high", "p_value", "spread")
_SIGN_FLIPS = 20_000


def _p_value(gaps: np.ndarray) -> float:
    """How often gaps of these sizes, with random signs, would add up to as much."""
    from scipy.special import bdtr

    sizes, repeats = np.unique(np.abs(gaps[gaps != 0]).round(12), return_counts=True)
    if len(sizes) == 0:
        return 1.0
    if len(sizes) == 1:  # the exact sign test, which for single pairs is McNemar's
        return min(1.0, 2 * bdtr(min((gaps > 0).sum(), (gaps < 0).sum()), repeats.sum(), 0.5))
    heads = np.random.default_rng(0).binomial(repeats, 0.5, (_SIGN_FLIPS, len(sizes)))
    as_large = np.abs((2 * heads - repeats) @ sizes) >= abs(gaps.sum()) - 1e-9
    return (1 + as_large.sum()) / (1 + _SIGN_FLIPS)


def _difference(pairs: pl.DataFrame, by_pair: bool) -> Row:
    """Every source weighs the same or, with `by_pair`, as much as it has pairs."""
    sources = pairs.group_by("source_id").agg(pl.col("a", "b").mean(), pl.len()).sort("source_id")
    first, second, sizes = (sources[name].to_numpy() for name in ("a", "b", "len"))
    shares = sizes / sizes.mean() if by_pair else np.ones(len(sizes))
    difference = (shares * (first - second)).mean()
    gaps = difference + shares * (first - second - difference)  # each source's pull on the mean
    # Half a source more at each extreme keeps the interval honest when few disagree (Agresti and
    # Min, 2005). With several pairs a source, what is added weighs as much as one pair does.
    weight = len(gaps) / pairs.height
    size = len(gaps) + 2 * weight
    centre = gaps.sum() / size
    spread = math.sqrt(((gaps**2).sum() + weight) / size - centre**2)
    half = (Z if weight == 1 else student(len(gaps))) * spread / math.sqrt(size)
    return {
        "sources": len(gaps),
        "a": (shares * first).mean(),
        "b": (shares * second).mean(),
        "difference": difference,
        "low": max(-1.0, min(centre - half, difference)),
        "high": min(1.0, max(centre + half, difference)),
        "p_value": float(_p_value(shares * (first - second))),
        "spread": spread,
        "pairs": pairs.height,
    }


def _compared(
    sides: Sequence[pl.DataFrame], by: list[str], matched: Sequence[str], value: str, by_pair: bool
) -> pl.DataFrame:
    keys = list(dict.fromkeys(["source_id", *by, *matched]))
    first, second = (
        tallies(rows, value, keys)
        .drop_nulls("source_id")
        .group_by(keys)
        .agg((pl.col("hits").sum() / pl.col("n").sum()).alias(side))
        for side, rows in zip("ab", sides, strict=True)
    )
    columns = {"sources": pl.Int64, **dict.fromkeys(_ESTIMATES, pl.Float64), "pairs": pl.Int64}
    pairs = first.join(second, keys, nulls_equal=True)
    return per_group(pairs, by, lambda group: _difference(group, by_pair), columns)


def _sides(frame: pl.DataFrame, column: str, a: object, b: object) -> list[pl.DataFrame]:
    check_choice("column", column, frame.columns)
    return [frame.filter(pl.col(column).eq_missing(level)) for level in (a, b)]


def paired(
    frame: Replies, column: str, a: object, b: object, by: Names = (), value: str = "correct"
) -> pl.DataFrame:
    """Accuracy where `column` is `a`, less that where it is `b`, with an interval and a p value.

    Rows pair up if they share a source, a model and all else that makes an item. Every pair of a
    selection weighs the same, and every source of a plain frame. `spread` is the standard
    deviation of one source's difference, which `sources_needed` takes.
    """
    is_selection = not isinstance(frame, pl.DataFrame)
    if not isinstance(frame, pl.DataFrame) and column in _OF_MODELS:
        return versus(frame, column, a, b, by, value)
    rows, by = grouped(frame, by)
    if "source_id" not in rows.columns:
        raise InputError("pairing needs the column source_id")
    if is_selection and column in by:  # two modes of one model
        rows, by = rows.with_columns(who="model"), [name for name in by if name != column]
    matched = [name for name in ("model", *MATCHED_ON) if name in rows and name != column]
    table = _compared(_sides(rows, column, a, b), by, matched, value, by_pair=is_selection)
    return table if is_selection else table.drop("pairs")


def rivals(chosen: Selected, column: str, a: object, b: object) -> Iterator[Sequence[pl.DataFrame]]:
    """Each kind of result where `column` is `a`, with each where it is `b`, on shared items."""
    item = ["source_id", *MATCHED_ON]
    sides = _sides(chosen.rows.drop_nulls("source_id"), column, a, b)
    kinds = (rows.sort("who", maintain_order=True).partition_by("who") for rows in sides)
    for own, other in product(*kinds):
        if (shared := own.join(other, item, "semi", nulls_equal=True)).height:
            yield shared, other.join(own, item, "semi", nulls_equal=True)


def versus(
    chosen: Selected,
    column: str,
    a: object,
    b: object,
    by: Names = (),
    value: str = "correct",
    *,
    seeds: str = "pooled",
) -> pl.DataFrame:
    """As `paired`, where `column` tells models apart: an architecture, or a key of a variant.

    Every two kinds of result that share items make a comparison, which `who` names. With `seeds`
    `matched`, a reply pairs only with one of its own seed, and with `apart` each seed has a row.

        stats.versus(db.select(family="periodic"), "architecture", "GDN±", "GDN+")
    """
    check_choice("way to treat seeds", seeds, ("pooled", "matched", "apart"))
    by = ["suite", "mode", *as_list(by), *(["sample"] if seeds == "apart" else [])]
    by = list(dict.fromkeys(by))
    matched = [*MATCHED_ON, *(["sample"] if seeds == "matched" else [])]
    tables = []
    for sides in [*rivals(chosen, column, a, b)] or [[chosen.rows.clear()] * 2]:
        own, other = (rows["who"].first() for rows in sides)
        first, second = (pl.lit(rows["variant"].first(), pl.String) for rows in sides)
        who = pl.lit(own if own == other else f"{own!s} less {other!s}", pl.String)
        table = _compared(sides, by, matched, value, by_pair=True)
        tables.append(table.with_columns(who=who, first=first, second=second))
    return pl.concat(tables).select("who", "first", "second", pl.exclude("who", "first", "second"))


def sources_needed(half_width: float, spread: float = 0.5) -> int:
    """Sources for an interval of plus or minus `half_width`. One accuracy's worst spread is 0.5."""
    check_range("the half-width", half_width, 1e-6, 1)
    return max(2, math.ceil((Z * spread / half_width) ** 2))
