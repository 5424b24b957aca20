"""Scores for answers that are graded row by row, from stored replies and from published counts."""

import polars as pl

from statebench_lite.errors import check_choice
from statebench_lite.stats.intervals import accuracy, wilson

_RUN = ["model", "origin"]


def leaderboard(
    results: pl.DataFrame, published: pl.DataFrame, truncation: str = "wrong"
) -> pl.DataFrame:
    """One row a model, with its exact and per-row accuracy, both pooled and as the mean over tasks.

    A truncated reply is `wrong` or is `left-out`. Rows of one answer are not independent, so a
    per-row interval needs the replies themselves: published counts get none.
    """
    check_choice("truncation policy", truncation, ("wrong", "left-out"))
    results = results.drop_nulls(["correct", "parts_total"])
    correct = pl.col("correct").cast(pl.Boolean)
    results = results.with_columns(correct, cut=pl.col("status") == "truncated")
    with_medians = results.with_columns(tokens=pl.col("output_tokens").median().over(_RUN))
    own = with_medians.group_by(*_RUN, task="family").agg(
        n=pl.len(),
        exact_items=pl.col("correct").sum(),
        rows_correct=pl.col("parts_correct").sum(),
        rows_total=pl.col("parts_total").sum(),
        truncated=pl.col("cut").sum(),
        gen_tokens_median=pl.col("tokens").first(),
    )
    cited = published.with_columns(origin=pl.lit("published")).select(own.columns)
    cells = pl.concat([own, cited], how="vertical_relaxed")
    kept = 1 - pl.col("truncated") / pl.col("n") if truncation == "left-out" else pl.lit(1.0)
    table = (
        cells.with_columns(asked="n", n=pl.col("n") * kept, rows_total=pl.col("rows_total") * kept)
        .group_by(_RUN)
        .agg(
            pl.col("n", "rows_total").sum().round().cast(pl.Int64),
            pl.col("asked", "rows_correct", "truncated").sum(),
            exact=pl.col("exact_items").sum() / pl.col("n").sum(),
            per_row=pl.col("rows_correct").sum() / pl.col("rows_total").sum(),
            exact_task_mean=(pl.col("exact_items") / pl.col("n")).drop_nans().mean(),
            per_row_task_mean=(pl.col("rows_correct") / pl.col("rows_total")).drop_nans().mean(),
            median_tokens=pl.col("gen_tokens_median").first(),
            # Only the median is published, so every run's cost is its median times its replies.
            rows_per_1000_tokens=1000
            * pl.col("rows_correct").sum()
            / (pl.col("gen_tokens_median") * pl.col("asked")).sum().replace(0, None),
        )
        .filter(pl.col("n") > 0)
    )
    low, high = wilson((table["exact"] * table["n"]).to_numpy(), table["n"].to_numpy())
    counted = results.filter(~pl.col("cut") | (truncation == "wrong"))
    source = pl.coalesce("source_id", "item_id")
    rows = counted.select(*_RUN, source_id=source, n="parts_total", correct="parts_correct")
    intervals = accuracy(rows, _RUN).select(*_RUN, per_row_low="low", per_row_high="high")
    table = table.with_columns(exact_low=low, exact_high=high).join(intervals, _RUN, "left")
    return table.sort("per_row", "model", descending=[True, False])
