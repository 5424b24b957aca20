"""Where and how models go wrong."""

from collections.abc import Sequence

import polars as pl

from statebench_lite.stats.groups import Names, Replies, grouped
from statebench_lite.stats.intervals import accuracy


def on_track(frame: Replies, by: Names = ()) -> pl.DataFrame:
    """At each doubling of the step `x`, the share of rows whose `lost_at` is empty or later.

    A row counts only at steps that its trace reaches, so a curve of one length never rises.
    """
    frame, by = grouped(frame, by)
    longest = frame.select(pl.max("num_assignments")).item() or 1
    doublings = [2**power for power in range(2, int(longest).bit_length())]
    positions = sorted({*doublings, *frame["num_assignments"].drop_nulls()})
    steps = pl.Series("x", positions, pl.Int64).to_frame()
    columns = dict.fromkeys([*by, "source_id", "lost_at", "num_assignments"])
    rows = frame.select(*columns).join(steps, how="cross")
    reached = rows.filter(pl.col("x") <= pl.col("num_assignments"))
    on_it = pl.col("lost_at").is_null() | (pl.col("lost_at") > pl.col("x"))
    return accuracy(reached.with_columns(correct=on_it), [*by, "x"]).drop("chance")


def mistake_shares(wrong: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """At each length `x`, each kind's share of the `mistakes`. Several may share one answer."""
    weighted = wrong.with_columns(
        weight=1 / pl.col("mistakes").list.len(), n=pl.len().over(*by, "length")
    ).explode("mistakes")
    share = (pl.col("weight") / pl.col("n")).sum()
    shares = weighted.group_by(*by, "n", x="length", mistake="mistakes").agg(share=share)
    return shares.sort(*by, "x", "mistake")
