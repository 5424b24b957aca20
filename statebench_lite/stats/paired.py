"""Differences between two models, families or formats on the sources that both have."""

import math
from collections.abc import Collection, Sequence
from itertools import product

import numpy as np
import polars as pl

from statebench_lite.errors import InputError, check_choice, check_range
from statebench_lite.readable import natural
from statebench_lite.records import Row, facts_of
from statebench_lite.stats.groups import Names, Replies, Selected, as_list, grouped
from statebench_lite.stats.intervals import Z, per_group, student, tallies
from statebench_lite.stats.shortcuts import with_shortcuts

# Two replies to one source are a pair only if they agree in these.
MATCHED_ON = (
    "suite",
    "mode",
    "family",
    "machine",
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
    table = per_group(pairs, by, lambda group: _difference(group, by_pair), columns)
    shared = (rows.join(pairs, keys, "semi", nulls_equal=True) for rows in sides)
    return with_shortcuts(table, by, *shared) if value == "correct" else table


def _sides(frame: pl.DataFrame, column: str, a: object, b: object) -> list[pl.DataFrame]:
    check_choice("column", column, frame.columns)
    return [frame.filter(pl.col(column).eq_missing(level)) for level in (a, b)]


def paired(
    frame: Replies,
    column: str,
    a: object,
    b: object,
    by: Names = (),
    value: str = "correct",
    *,
    seeds: str = "pooled",
) -> pl.DataFrame:
    """Accuracy where `column` is `a`, less that where it is `b`, with an interval and a p value.

    Rows pair up if they share a source and all else that makes an item. Every pair of a selection
    weighs the same, and every source of a plain frame. `spread` is the standard deviation of one
    source's difference, which `sources_needed` takes.

    Where `column` tells a selection's models or variants apart, every two that may be paired make
    a comparison, which `who` names. With `seeds` `matched`, a reply then pairs only with one of
    its own seed, and with `apart` each seed has a row.

        stats.paired(db.select("SmolLM2-135M"), "format", "ruler", "spreadsheet-cells")
    """
    rows, keys = grouped(frame, by)
    check_choice("column", column, rows.columns)
    is_selection = not isinstance(frame, pl.DataFrame)
    if not isinstance(frame, pl.DataFrame) and column not in MATCHED_ON:
        is_of_kinds = rows.n_unique(list({"who", column})) == rows["who"].n_unique()
        if is_of_kinds or column in _OF_MODELS:
            return versus(rivals(frame, column, a, b), by, value, seeds)
    if "source_id" not in rows.columns:
        raise InputError("pairing needs the column source_id")
    if is_selection and column in keys:  # two modes of one model
        rows, keys = rows.with_columns(who="model"), [name for name in keys if name != column]
    matched = [name for name in ("model", *MATCHED_ON) if name in rows and name != column]
    table = _compared(_sides(rows, column, a, b), keys, matched, value, by_pair=is_selection)
    return table if is_selection else table.drop("pairs")


def _is_fair(sides: Sequence[pl.DataFrame], varied: Collection[str]) -> bool:
    """Two trained networks must have had one budget, but for what the comparison is about."""
    if not all(rows["trained_on"].count() for rows in sides):
        return True
    own, other = (set(facts_of(rows["training_budget"][0])) for rows in sides)
    return all(fact.partition("=")[0] in varied for fact in own ^ other)


def _name(rows: pl.DataFrame) -> tuple:
    return natural(str(rows["who", "training_budget"].row(0)))


def rivals(
    chosen: Selected, column: str, a: object, b: object, varied: Collection[str] = ()
) -> list[Sequence[pl.DataFrame]]:
    """Each kind of result where `column` is `a`, with each where it is `b`, on shared items.

    If there are none, it is one pair without rows.
    """
    item, varied = ["source_id", *MATCHED_ON], {*varied, column.removeprefix("variant_")}
    sides = _sides(chosen.rows.drop_nulls("source_id"), column, a, b)
    kind = ["who", "training_budget"]
    found: list[Sequence[pl.DataFrame]] = []
    for own, other in product(*(sorted(rows.partition_by(kind), key=_name) for rows in sides)):
        shared = own.join(other, item, "semi", nulls_equal=True)
        if shared.height and _is_fair((own, other), varied):
            found.append((shared, other.join(own, item, "semi", nulls_equal=True)))
    return found or [[chosen.rows.clear()] * 2]


def versus(
    pairs: Sequence[Sequence[pl.DataFrame]], by: Names, value: str, seeds: str
) -> pl.DataFrame:
    """`paired`, for what `rivals` found."""
    check_choice("way to treat seeds", seeds, ("pooled", "matched", "apart"))
    by = ["suite", "mode", *as_list(by), *(["sample"] if seeds == "apart" else [])]
    by = list(dict.fromkeys(by))
    matched = [*MATCHED_ON, *(["sample"] if seeds == "matched" else [])]
    names = [
        (own["who"].first(), other["who"].first(), own["variant"].first(), other["variant"].first())
        for own, other in pairs
    ]
    labels = pl.DataFrame(
        [(a if a == b else f"{a!s} less {b!s}", *variants) for a, b, *variants in names],
        dict.fromkeys(("who", "first", "second"), pl.String),
        orient="row",
    )
    sides = [
        pl.concat(rows.with_columns(_pair=at) for at, rows in enumerate(side))
        for side in zip(*pairs, strict=True)
    ]
    table = _compared(sides, ["_pair", *by], matched, value, by_pair=True)
    return labels[table["_pair"]].hstack(table.drop("_pair"))


def sources_needed(half_width: float, spread: float = 0.5) -> int:
    """Sources for an interval of plus or minus `half_width`. One accuracy's worst spread is 0.5."""
    check_range("the half-width", half_width, 1e-6, 1)
    return max(2, math.ceil((Z * spread / half_width) ** 2))
