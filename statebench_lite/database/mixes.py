"""What a curve pools: keeps its formats even, and remarks on whatever else is not."""

from collections.abc import Sequence

import polars as pl

from statebench_lite.records import facts_of, unshared
from statebench_lite.stats.bins import AXES
from statebench_lite.suites import declaration_of

FORMAT_POLICIES = ("apart", "pooled", "commonest")


def one_mix_of_formats(
    rows: pl.DataFrame, curve: list[str], along: str, policy: str
) -> tuple[pl.DataFrame, str]:
    """The rows with which every point of a curve has the same formats, and a sentence on that."""
    if policy == "apart":
        return rows.clear(), ""
    lengths, formats = pl.col(along).n_unique(), pl.col("format").n_unique()
    if policy == "commonest":
        sizes = rows.group_by(*curve, "format").agg(pl.col("n").sum(), lengths=lengths)
        sizes = sizes.with_columns(in_all=pl.sum("n").over("format"))  # a tie goes to a shared one
        ranked = sizes.sort("n", "lengths", "in_all", "format", descending=[True] * 3 + [False])
        first = ranked.unique(curve, keep="first")
        kept = rows.join(first, [*curve, "format"], "semi", nulls_equal=True)
        return kept, "Each curve keeps to the format with its most replies."
    rows = rows.with_columns(
        whole_format=lengths.over(*curve, "format") == lengths.over(curve),
        whole_length=formats.over(*curve, along) == formats.over(curve),
    )
    # Shared lengths are kept if they still make a curve, and else the formats with every length.
    shared = pl.col(along).filter("whole_length").n_unique().over(curve)
    by_length = (shared > 1) | ~pl.col("whole_format").any().over(curve)
    kept = rows.filter(pl.when(by_length).then("whole_length").otherwise("whole_format"))
    return kept.drop("whole_format", "whole_length"), "Every point of a curve has the same formats."


def _mix_varies(rows: pl.DataFrame, column: str, parts: list[str], whole: Sequence[str]) -> bool:
    """Whether the `parts` of some `whole` rest on different sets of the column's values."""
    mixes = rows.group_by(parts).agg(_mix=pl.col(column).unique().sort(), _all=0)
    return (mixes.group_by("_all", *whole).agg(pl.n_unique("_mix"))["_mix"] > 1).any()


def formats_differ(rows: pl.DataFrame, curve: list[str], panels: Sequence[str]) -> bool:
    """Whether some panel has curves that rest on different formats."""
    return _mix_varies(rows.drop_nulls("format"), "format", curve, panels)


def pooled_conditions(rows: pl.DataFrame, keys: list[str], axis: str | None) -> dict[str, bool]:
    """Conditions of the items that a curve pools, each with whether its mix changes along one."""
    declared = filter(None, map(declaration_of, rows["suite"].unique()))
    conditions = {"item_set", "family", "format", *(x for own in declared for x in own.conditions)}
    if axis and axis not in AXES:
        conditions.add("length")
    return {
        name: _mix_varies(rows, name, [*keys, "bin"], keys)
        for name in sorted(conditions - {*keys, AXES.get(axis or "", axis)})
        if rows.n_unique([*keys, name]) > rows.n_unique(keys)
    }


def uneven_budgets(rows: pl.DataFrame, panels: Sequence[str], shown: Sequence[str]) -> list[str]:
    """The parts of a budget in which the networks of a panel differ, less those on show."""
    networks = rows.drop_nulls("trained_on").with_columns(_all=0)
    by_panel = networks.group_by("_all", *panels).agg(_own=pl.col("training_budget").unique())
    differing = set()
    for budgets in by_panel["_own"]:
        for facts in unshared(list(map(facts_of, budgets))):
            differing |= {fact.partition("=")[0] for fact in facts}
    return sorted(differing - {name.removeprefix("variant_") for name in shown})


def following(rows: pl.DataFrame, series: str, axis: str, keys: Sequence[str]) -> list[str]:
    """The keys whose every value belongs to one point of a series, as a checkpoint's revision."""

    def count(*columns: str) -> int:
        return rows.n_unique(list({series, *columns}))

    if count(axis) == count():
        return []
    return [key for key in keys if key != axis and count(key) == count(key, axis)]
