"""What a curve pools: keeps its formats even, and remarks on whatever else is not."""

from collections.abc import Sequence

import polars as pl

from statebench_lite.database import variant_keys
from statebench_lite.database.captions import listing
from statebench_lite.stats.bins import AXES
from statebench_lite.suites import declaration_of

FORMAT_POLICIES = ("apart", "pooled", "commonest")
_NOT_BUDGETS = ("code", "scoring", "revision")


def one_mix_of_formats(
    rows: pl.DataFrame, curve: list[str], along: str, policy: str
) -> tuple[pl.DataFrame, str]:
    """The rows with which every point of a curve has the same formats, and a sentence on that."""
    if policy == "apart":
        return rows.clear(), ""
    lengths, formats = pl.col(along).n_unique(), pl.col("format").n_unique()
    if policy == "commonest":
        sizes = rows.group_by(*curve, "format").agg(pl.col("n").sum(), lengths=lengths)
        ranked = sizes.sort("n", "lengths", "format", descending=[True, True, False])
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


def uneven_mixes(rows: pl.DataFrame, keys: list[str], axis: str | None) -> list[str]:
    """Conditions of the items that a curve pools, and whether all its points do so alike."""
    declared = filter(None, map(declaration_of, rows["suite"].unique()))
    conditions = {"item_set", *(name for own in declared for name in own.conditions)}
    if axis and axis not in AXES:
        conditions.add("length")
    remarks = []
    for name in sorted(conditions - {*keys, AXES.get(axis or "", axis)}):
        if rows.n_unique([*keys, name]) > rows.n_unique(keys):
            points = rows.group_by(*keys, "bin").agg(mix=pl.col(name).unique().sort())
            is_even = points.group_by(keys).agg(pl.col("mix").n_unique())["mix"].max() == 1
            values = listing(rows[name].drop_nulls().unique().sort(), 5)
            change = "" if is_even else ", in a mix that changes along a curve"
            remarks.append(f"Pooled over {name} ({values}){change}.")
    return remarks


def uneven_budgets(rows: pl.DataFrame, shown: Sequence[str]) -> list[str]:
    """The settings in which trained networks differ, less those that are on show anyway."""
    networks = rows.filter(pl.col("trained_on").is_not_null() & pl.col("variant").is_not_null())
    remarks = []
    for key in variant_keys.stated_keys(networks):
        if key not in (*shown, *_NOT_BUDGETS) and networks[key].n_unique() > 1:
            value = pl.col(key).cast(pl.String).fill_null(variant_keys.UNSTATED)
            name = pl.coalesce("architecture", "model").unique().sort().alias("names")
            groups = networks.group_by(value).agg(name).sort(key).rows()
            each = "; ".join(f"{own} for {listing(names, 6)}" for own, names in groups[:6])
            more = "; and more" if len(groups) > 6 else ""
            remarks.append(f"The networks differ in {key.removeprefix('variant_')}: {each}{more}.")
    return remarks


def pooled_samples(rows: pl.DataFrame, keys: Sequence[str]) -> list[str]:
    """How many samples a point adds up, if any has several."""
    most = max(rows.group_by(*keys, "bin").agg(_count=pl.col("sample").n_unique())["_count"])
    return [f"A point pools up to {most} samples, such as seeds or repeats."] if most > 1 else []


def changing_with(rows: pl.DataFrame, axis: str, keys: Sequence[str]) -> list[str]:
    """The keys that go one to one with `axis` in every model, as a revision with its checkpoint."""
    points = rows.n_unique(list({"model", axis}))
    if points == rows["model"].n_unique():
        return []
    return [
        key
        for key in keys
        if key != axis
        and rows.n_unique(["model", key]) == rows.n_unique(["model", axis, key]) == points
    ]
