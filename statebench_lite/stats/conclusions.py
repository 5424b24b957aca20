"""From estimates to verdicts and sentences. A verdict needs the whole interval on one side."""

import polars as pl

from statebench_lite.errors import InputError
from statebench_lite.records import Row
from statebench_lite.stats.groups import Names, Replies, grouped
from statebench_lite.stats.intervals import accuracy
from statebench_lite.stats.shortcuts import beside_shortcut


def side_of(row: Row, level: float) -> str | None:
    """`above` or `below` if the row's interval lies wholly there."""
    if row["low"] is not None and row["low"] > level:
        return "above"
    return "below" if row["high"] is not None and row["high"] < level else None


def _horizon_in_words(row: Row) -> str:
    if "x50" not in row:
        return ""
    if row["x50"] is None and row["x50_bound"] is None:
        unsteady = " It has no x50: accuracy does not fall steadily with length."
        return unsteady if row["poor_fit"] else ""
    if row["x50"] is None:
        side, length = row["x50_bound"].split()
        end = "longest" if side == "above" else "shortest"
        text = f" x50 is {side} {int(length):,}, the {end} length tested"
    else:
        low, high = (
            f"{row[end]:,.0f}" if row[end] else "beyond the data" for end in ("x50_low", "x50_high")
        )
        text = f" x50 is {row['x50']:,.0f} ({low} to {high})"
    text += ", with chance taken as 0" if row["chance"] is None else ""
    return text + (", but the curve fits poorly." if row["poor_fit"] else ".")


def in_words(row: Row) -> str:
    """A row of `accuracy`, perhaps with the columns of `x50`, as sentences."""
    text = f"{row['accuracy']:.0%} of {row['n']:,} ({row['low']:.0%} to {row['high']:.0%})"
    if row["chance"] is None:
        text += "; its chance level is unknown"
    elif row["chance"] > 0:
        side = side_of(row, row["chance"]) or "not clearly different from"
        text += f", {side} chance ({row['chance']:.0%})"
    text = "; ".join(filter(None, [text, beside_shortcut(row)]))
    return f"{text}.{_horizon_in_words(row)}"


def difference(first: Replies, second: Replies, by: Names = ()) -> pl.DataFrame:
    """One accuracy less another, where they share no sources (Newcombe's method 10, 1998)."""
    keys = grouped(first, by)[1]
    matched = [name for name in keys if name != "who" or isinstance(first, pl.DataFrame)]
    own, other = (accuracy(rows, by).with_columns(everything=0) for rows in (first, second))
    on = [*matched, "everything"]
    pairs = own.join(other, on, suffix="_other", nulls_equal=True, maintain_order="left")
    a, b = pl.col("accuracy"), pl.col("accuracy_other")
    down = ((a - pl.col("low")) ** 2 + (pl.col("high_other") - b) ** 2).sqrt()
    up = ((pl.col("high") - a) ** 2 + (b - pl.col("low_other")) ** 2).sqrt()
    sources = pl.col("sources") + pl.col("sources_other")
    return pairs.select(*keys, difference=a - b, low=a - b - down, high=a - b + up, sources=sources)


def verdict(
    estimates: Row | pl.DataFrame, *, above: float | None = None, below: float | None = None
) -> str:
    """Whether an estimate, or every one in a table, lies above a level, below one, or between two.

    It `agrees` if all the intervals lie wholly there, and `disagrees` if one lies wholly outside.
    Otherwise, and where there is no estimate, it is `cannot tell`.

        stats.verdict(stats.accuracy(chosen), above=0.8)
    """
    levels = {side: x for side, x in (("above", above), ("below", below)) if x is not None}
    if not levels:
        raise InputError("a verdict needs a level. Give above= or below=")
    rows = estimates.to_dicts() if isinstance(estimates, pl.DataFrame) else [estimates]
    found = [(side_of(row, level), wanted) for row in rows for wanted, level in levels.items()]
    if any(side not in (wanted, None) for side, wanted in found):
        return "disagrees"
    return "agrees" if found and all(side for side, _ in found) else "cannot tell"


def evidence(row: Row, measure: str = "") -> str:
    """An estimate in words: whose it is, its interval, what it rests on, and any shortcut."""
    value = next(row[name] for name in ("difference", "accuracy", "mean") if name in row)
    who = f"{row['who']}:" if row.get("who") else ""
    interval = "no interval" if row["low"] is None else f"{row['low']:z.1%} to {row['high']:z.1%}"
    unit = "seeds" if "sd" in row else "sources"
    count = f"1 {unit[:-1]}" if row[unit] == 1 else f"{row[unit]:,} {unit}"
    text = " ".join(filter(None, [who, measure, f"{value:z.1%} ({interval}), {count}"]))
    return "; ".join(filter(None, [text, beside_shortcut(row)]))
