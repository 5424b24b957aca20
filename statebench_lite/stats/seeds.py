"""Estimates for which a training run is the unit. Its seed is in the column `sample`."""

import math
from collections.abc import Sequence

import polars as pl

from statebench_lite.errors import InputError
from statebench_lite.stats.groups import Names, Replies, Selected, grouped
from statebench_lite.stats.intervals import accuracy, student
from statebench_lite.stats.paired import rivals, versus


def _with_seed_interval(table: pl.DataFrame, centre: str, lowest: float) -> pl.DataFrame:
    """Widens `low` and `high`, which allow for the luck of the items, to Student's over seeds."""
    quantiles = pl.Series([student(count) for count in table["seeds"]], dtype=pl.Float64)
    half = pl.col("sd") / pl.col("seeds").sqrt() * quantiles
    several = pl.when(pl.col("seeds") > 1)
    return table.with_columns(
        low=several.then(pl.min_horizontal("low", pl.col(centre) - half).clip(lowest)),
        high=several.then(pl.max_horizontal("high", pl.col(centre) + half).clip(upper_bound=1)),
    )


def over_seeds(replies: Replies, by: Names = (), value: str = "correct") -> pl.DataFrame:
    """For each group, the `mean`, `sd`, `worst` and `best` of its seeds' accuracies.

    One seed gives no `sd` and no interval.

        stats.over_seeds(db.select(suite="machines"), ["architecture", "family"])
    """
    frame, by = grouped(replies, by)
    frame, keys = frame.with_columns(everything=0), [*by, "everything"]
    own = pl.col("accuracy")
    table = (
        accuracy(frame, [*keys, "sample"], value)
        .group_by(keys, maintain_order=True)
        .agg(seeds=pl.len(), mean=own.mean(), sd=own.std(), worst=own.min(), best=own.max())
    )
    pooled = accuracy(frame, keys, value).drop("correct", "sources", "accuracy")
    table = table.join(pooled, keys, nulls_equal=True, maintain_order="left")
    return _with_seed_interval(table, "mean", 0).drop("everything")


def _t_test(difference: float, sd: float | None, seeds: int) -> float | None:
    from scipy.special import stdtr

    if sd is None:
        return None
    if sd == 0:
        return float(difference == 0)
    return float(2 * stdtr(seeds - 1, -abs(difference) * math.sqrt(seeds) / sd))


def over_seed_pairs(pairs: Sequence[Sequence[pl.DataFrame]], by: Names, value: str) -> pl.DataFrame:
    """`paired_seeds`, for what `rivals` found."""
    by_seed, pooled = (versus(pairs, by, value, seeds) for seeds in ("apart", "matched"))
    keys = pooled.columns[: pooled.columns.index("sources")]
    gaps = by_seed.group_by(keys, maintain_order=True).agg(
        pl.col("a", "b", "difference").mean(), seeds=pl.len(), sd=pl.col("difference").std()
    )
    floor = pooled.drop("a", "b", "difference", "spread")
    table = gaps.join(floor, keys, nulls_equal=True, maintain_order="left")
    tests = pl.Series([_t_test(*row) for row in table["difference", "sd", "seeds"].rows()])
    larger = pl.max_horizontal("p_value", pl.lit(tests.cast(pl.Float64)))
    table = table.with_columns(p_value=pl.when(pl.col("seeds") > 1).then(larger))
    return _with_seed_interval(table, "difference", -1)


def seed_pairs(chosen: Selected, column: str, a: object, b: object, by: Names) -> pl.DataFrame:
    """As `paired_seeds`, but where nothing pairs the table is empty."""
    return over_seed_pairs(rivals(chosen, column, a, b), by, "correct")


def paired_seeds(
    chosen: Selected, column: str, a: object, b: object, by: Names = (), value: str = "correct"
) -> pl.DataFrame:
    """As `paired`, but by a paired t-test over the seeds that both sides have.

    The interval and the p value are never smaller than the items alone would make them.

        stats.paired_seeds(db.select(suite="machines"), "architecture", "GDN±", "GDN+", "family")
    """
    table = over_seed_pairs(rivals(chosen, column, a, b), by, value)
    if table.is_empty() and chosen.rows.height:
        kinds = chosen.rows.select(own=column, budget="training_budget").unique().sort(pl.all())
        each = [f"{own}, with {budget or 'no stated budget'}" for own, budget in kinds.rows()]
        lack = f"{a} and {b} share no budget, seed and items. The values of {column} are:"
        raise InputError("\n  ".join([lack, *each]))
    return table
