"""The one way from chosen rows to a figure: keep apart what differs, bin, estimate, and say what was left out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from html import escape

import polars as pl

from statebench_lite import stats
from statebench_lite.database.captions import provenance
from statebench_lite.database.selection import APART, Selection, listing
from statebench_lite.errors import check_choice
from statebench_lite.records import FAMILY_LABELS, short_name
from statebench_lite.stats.bins import AXES, OBSERVED_AXES, merged, positioned
from statebench_lite.suites import declaration_of

FORMAT_POLICIES = ("apart", "pooled", "commonest")
_MOST_SENTENCES = 24


@dataclass(repr=False)
class Estimates(Selection):
    """`table` has a row for each point. `rows` are those behind it, and `caption` is made from both."""

    table: pl.DataFrame = field(default_factory=pl.DataFrame)
    axis: str | None = "length"
    series: str = "model"
    by: list[str] = field(default_factory=list)  # the panels
    keys: list[str] = field(default_factory=list)  # all that tells one curve from another
    value: str = "correct"
    remarks: list[str] = field(default_factory=list)  # on what was pooled

    @property
    def x_title(self) -> str | None:
        suites = self.rows["suite"].unique().to_list() if self and self.axis == "length" else []
        declared = declaration_of(suites[0]) if len(suites) == 1 else None
        return declared.length_title if declared else None

    @property
    def notes(self) -> list[str]:
        return [
            *self.remarks,
            *self.left_out,
            *(f"Warning: {warning}." for warning in self.warnings),
        ]

    @property
    def caption(self) -> str:
        return (
            " ".join([provenance(self.rows, self.table, self.sizes), *self.notes])
            if self
            else self.reason
        )

    def _repr_html_(self) -> str:
        shown = (
            self.table.drop(name for name in self.keys if self.table[name].n_unique() < 2)
            if self
            else None
        )
        return ("" if shown is None else shown._repr_html_()) + f"<p>{escape(self.caption)}</p>"

    def overall(self) -> pl.DataFrame:
        """Each curve in one row: its accuracy over all its points, and its x50."""
        if not self:
            return pl.DataFrame()
        fitted = (
            stats.x50(self.rows, self.keys)
            if self.value == "correct"
            else self.rows.select(self.keys).unique()
        )
        return stats.accuracy(self.rows, self.keys, self.value).join(
            fitted, self.keys, "left", nulls_equal=True, maintain_order="left"
        )

    def name_of(self, row: dict) -> str:
        """A curve's name in a sentence: its series, and whatever else tells it from the others."""
        differing = [
            key
            for key in self.keys
            if key != self.series and key not in self.by and row[key] is not None
        ]
        own = self.table.filter(pl.col(self.series) == row[self.series])
        details = [str(row[key]) for key in differing if own[key].n_unique() > 1]
        name = short_name(str(row[self.series])) + (f" ({', '.join(details)})" if details else "")
        panels = [
            FAMILY_LABELS.get(row[key], str(row[key])) for key in self.by if row[key] is not None
        ]
        return f"{name} on {', '.join(panels)}" if panels else name

    def findings(self, baselines: bool = False) -> str:
        """A sentence for each curve: how it stands to chance, and where it falls. Or why there is nothing to say."""
        if not self:
            return self.reason
        table = self.overall()
        if not baselines and "origin" in table and (table["origin"] != "baseline").any():
            table = table.filter(pl.col("origin") != "baseline")
        lines = [
            f"{self.name_of(row)}: {stats.in_words(row)}"
            for row in table.head(_MOST_SENTENCES).to_dicts()
        ]
        if table.height > _MOST_SENTENCES:
            lines.append(f"{table.height - _MOST_SENTENCES} more curves are in .overall().")
        return "\n".join([*lines, *self.notes])

    def best(self, column: str) -> "Estimates":
        """At each point, only the level of `column` with the highest accuracy, which is then biased upwards."""
        if not self:
            return self
        keys = [key for key in self.keys if key != column]
        ranked = self.table.sort("accuracy", "n", column, descending=True)
        table = ranked.unique([*keys, "bin"], keep="first").sort(*keys, "bin")
        rows = self.rows.join(table, [*self.keys, "bin"], "semi", nulls_equal=True)
        remark = f"Each point takes the best {column}, which biases it upwards."
        by = [name for name in self.by if name != column]
        return replace(
            self, rows=rows, table=table, keys=keys, by=by, remarks=[remark, *self.remarks]
        )


def _one_mix_of_formats(
    rows: pl.DataFrame, curve: list[str], policy: str
) -> tuple[pl.DataFrame, str]:
    """Makes every point of a curve rest on the same formats. Returns the rows, and what happened to the others."""
    if policy == "commonest":
        sizes = rows.group_by(*curve, "format").agg(
            pl.col("n").sum(), lengths=pl.col("length").n_unique()
        )
        first = sizes.sort("n", "lengths", "format", descending=[True, True, False]).unique(
            curve, keep="first"
        )
        kept = rows.join(first, [*curve, "format"], "semi", nulls_equal=True)
        return kept, "Each curve keeps to the format with its most replies."
    lengths, formats = pl.col("length").n_unique(), pl.col("format").n_unique()
    whole_format = lengths.over(*curve, "format") == lengths.over(curve)
    whole_length = formats.over(*curve, "length") == formats.over(curve)
    rows = rows.with_columns(whole_format=whole_format, whole_length=whole_length)
    # Shared lengths are kept if they still make a curve, and otherwise the formats that have every length.
    shared = pl.col("length").filter("whole_length").n_unique().over(curve)
    keep = (
        pl.when((shared > 1) | ~pl.col("whole_format").any().over(curve))
        .then("whole_length")
        .otherwise("whole_format")
    )
    kept = rows.filter(keep).drop("whole_format", "whole_length")
    return kept, "Every point of a curve has the same formats."


def _uneven_mixes(rows: pl.DataFrame, keys: list[str], axis: str | None) -> list[str]:
    """Conditions of the items that a curve pools, but not at all of its points alike."""
    declared = filter(None, map(declaration_of, rows["suite"].unique()))
    conditions = {"item_set", *(name for own in declared for name in own.conditions)} - {
        *keys,
        AXES.get(axis or ""),
    }
    remarks = []
    for name in sorted(conditions):
        if rows[name].n_unique() > 1:
            spread = rows.group_by(*keys, "bin").agg(
                own=pl.col(name).n_unique(), value=pl.col(name).unique().sort()
            )
            if (spread["own"] > 1).any() or spread.group_by(keys).agg(pl.col("value").n_unique())[
                "value"
            ].max() > 1:  # type: ignore[operator]
                even = spread.group_by(keys).agg(pl.col("value").n_unique())["value"].max() == 1
                values = listing(rows[name].drop_nulls().unique().sort(), 5)
                remarks.append(
                    f"Pooled over {name} ({values}){'' if even else ', in a mix that changes along a curve'}."
                )
    return remarks


def estimate(
    chosen: Selection,
    axis: str | None,
    series: str,
    by: Sequence[str],
    value: str,
    formats: str,
    pool: Sequence[str],
    fewest: int,
) -> Estimates:
    check_choice("axis", axis or "length", AXES)
    check_choice("way to treat formats", formats, FORMAT_POLICIES)
    for name in (series, value, *by, *pool):
        check_choice("column", name, chosen.rows.columns)
    keys = [key for key in dict.fromkeys([series, *APART, *by]) if key not in pool]
    found = Estimates(
        **vars(chosen.with_columns()), axis=axis, series=series, by=list(by), keys=keys, value=value
    )
    found.left_out = list(chosen.left_out)
    rows = _with_values(found, chosen.rows, value, f"no {value.replace('_', ' ')}")
    if axis and rows.height:
        found.axis = stats.shared_axis(rows, axis) if axis in ("tokens", "assignments") else axis
        if found.axis != axis:
            found.remarks.append(
                f"Some model's results do not give {axis}, so the axis is {found.axis}."
            )
        rows = _with_values(
            found, rows, AXES[found.axis], f"no {AXES[found.axis].replace('_', ' ')}"
        )
    if rows.height and "format" not in keys:
        rows = _with_formats(found, rows, formats)
    if not rows.height:
        found.rows, found.reason = rows, found.reason or " ".join(found.left_out)
        return found

    rows = positioned(rows, found.axis, keys) if found.axis else rows.with_columns(bin=0, x=None)
    if found.axis in OBSERVED_AXES and fewest > 1 and not rows["source_id"].has_nulls():
        rows = merged(rows, found.axis, keys, fewest)
        found.remarks.append(
            f"Bins with fewer than {fewest} sources are merged with their neighbours."
        )
    table = stats.accuracy(rows, [*keys, "bin", "x"], value)
    is_thin = pl.col("sources") < fewest
    kept = table.filter(
        ~is_thin | (is_thin.mean().over(keys) > 0.5)
    )  # a small study still gets its curve
    if kept.height < table.height:
        found.left_out.append(
            f"Left out: {table.height - kept.height} points with fewer than {fewest} sources."
        )
        table = kept
        rows = rows.join(table, [*keys, "bin"], "semi", nulls_equal=True)
    found.remarks += _uneven_mixes(rows, keys, found.axis)
    found.rows, found.table = rows, _with_seed_spread(table, rows, keys, value)
    return found


def _with_values(found: Estimates, rows: pl.DataFrame, column: str, lack: str) -> pl.DataFrame:
    if (without := rows.filter(pl.col(column).is_null())).height:
        names = listing(map(short_name, without["model"].unique().sort()))
        found.left_out.append(
            f"Left out: {without['n'].sum():,} replies of {names}, which have {lack}."
        )
    return rows.drop_nulls(column)


def _with_formats(found: Estimates, rows: pl.DataFrame, policy: str) -> pl.DataFrame:
    if rows.group_by(found.keys).agg(pl.col("format").n_unique())["format"].max() == 1:
        if rows["format"].count():
            found.remarks.append(f"Format: {listing(rows['format'].drop_nulls().unique().sort())}.")
        return rows
    kept, remark = (
        (rows.clear(), "") if policy == "apart" else _one_mix_of_formats(rows, found.keys, policy)
    )
    if kept.select(found.keys).n_unique() < rows.select(found.keys).n_unique():
        found.keys.append("format")
        found.remarks += (
            [] if policy == "apart" else ["Formats share no lengths, so they are drawn apart."]
        )
        return rows
    found.remarks.append(
        f"Format: {listing(kept['format'].fill_null('not stated').unique().sort())}."
    )
    if dropped := rows["n"].sum() - kept["n"].sum():  # type: ignore[operator]
        found.left_out.append(f"{remark} That leaves out {dropped:,} replies.")
    return kept


def _with_seed_spread(
    table: pl.DataFrame, rows: pl.DataFrame, keys: list[str], value: str
) -> pl.DataFrame:
    """The worst and the best seed at each point, for networks that were trained more than once."""
    point = [*keys, "bin"]
    by_seed = (
        rows.drop_nulls("trained_on")
        .group_by(*point, "sample")
        .agg(own=pl.col(value).sum() / pl.col("n").sum())
    )
    spread = by_seed.group_by(point).agg(
        seeds=pl.len().cast(pl.Int64), seed_low=pl.min("own"), seed_high=pl.max("own")
    )
    if not (spread["seeds"] > 1).any():
        return table
    return table.join(spread, point, "left", nulls_equal=True, maintain_order="left")
