"""From estimates to verdicts and sentences. A verdict needs the whole interval on one side."""

from collections.abc import Sequence

import polars as pl

from statebench_lite.records import Row
from statebench_lite.stats.intervals import accuracy


def side_of(row: Row, level: float) -> str | None:
    """`above` or `below` if the row's interval lies wholly there."""
    return "above" if row["low"] > level else "below" if row["high"] < level else None


def _horizon_in_words(row: Row) -> str:
    if "x50" not in row:
        return ""
    if row["x50"] is None and row["x50_bound"] is None:
        return (
            " It has no x50: accuracy does not fall steadily with length."
            if row["poor_fit"]
            else ""
        )
    if row["x50"] is None:
        side, length = row["x50_bound"].split()
        text = f" x50 is {side} {int(length):,}, the {'longest' if side == 'above' else 'shortest'} length tested"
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
        text += f", {side_of(row, row['chance']) or 'not clearly different from'} chance ({row['chance']:.0%})"
    return f"{text}.{_horizon_in_words(row)}"


def difference(first: pl.DataFrame, second: pl.DataFrame, by: Sequence[str] = ()) -> pl.DataFrame:
    """The first group's accuracy less the second's, where they share no sources (Newcombe's method 10, 1998)."""
    own, other = (accuracy(rows, by).with_columns(everything=0) for rows in (first, second))
    pairs = own.join(
        other, [*by, "everything"], suffix="_other", nulls_equal=True, maintain_order="left"
    )
    a, b = pl.col("accuracy"), pl.col("accuracy_other")
    down = ((a - pl.col("low")) ** 2 + (pl.col("high_other") - b) ** 2).sqrt()
    up = ((pl.col("high") - a) ** 2 + (b - pl.col("low_other")) ** 2).sqrt()
    sources = pl.col("sources") + pl.col("sources_other")
    return pairs.select(*by, difference=a - b, low=a - b - down, high=a - b + up, sources=sources)


def shorter_less_longer(frame: pl.DataFrame, by: Sequence[str] = ()) -> pl.DataFrame:
    """Accuracy on the shorter half of each curve's lengths, less that on the longer half."""
    curve = [name for name in ("model", "variant", "family", "format") if name in frame.columns]
    frame = frame.drop_nulls("length").filter(pl.col("length").n_unique().over(curve) > 1)
    rank, count = (
        pl.col("length").rank("dense").over(curve),
        pl.col("length").n_unique().over(curve),
    )
    return difference(frame.filter(2 * rank <= count), frame.filter(2 * rank > count + 1), by)


def claim(
    text: str,
    measure: str,
    table: pl.DataFrame,
    *,
    above: float | None = None,
    below: float | None = None,
) -> list[Row]:
    """A row for each estimate in `table`: whether it `agrees` that the value is above or below a level."""
    if table.is_empty():
        return [
            {"claim": text, "our runs": "no such results in the store", "verdict": "cannot tell"}
        ]
    wanted, level = ("above", above) if above is not None else ("below", below)
    verdicts = {wanted: "agrees", None: "cannot tell"}
    rows = []
    for row in table.iter_rows(named=True):
        value = row["difference"] if "difference" in row else row["accuracy"]
        who = f"{row['who']}: " if row.get("who") else ""
        found = f"{who}{measure} {value:z.1%} ({row['low']:z.1%} to {row['high']:z.1%}), {row['sources']:,} sources"
        rows.append(
            {
                "claim": text,
                "our runs": found,
                "verdict": verdicts.get(side_of(row, level or 0), "disagrees"),
            }
        )
    return rows
