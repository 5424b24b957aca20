"""From a selection to a figure: keep apart what differs, bin, estimate, and say what was done."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from html import escape

import polars as pl

from statebench_lite import stats
from statebench_lite.database import mixes, variant_keys
from statebench_lite.database.captions import caption
from statebench_lite.database.selection import Selection
from statebench_lite.errors import check_choice, unknown
from statebench_lite.readable import listing
from statebench_lite.records import FAMILY_LABELS, Row, short_name
from statebench_lite.stats.bins import (
    AXES,
    FEWEST_REPLIES,
    OBSERVED_AXES,
    as_in_report,
    merged,
    positioned,
    shared_axis,
)
from statebench_lite.stats.conclusions import in_words
from statebench_lite.suites import declaration_of

_MOST_SENTENCES = 24


@dataclass(repr=False)
class Estimates(Selection):
    """`table` has a row for each point. `rows` are those behind it, and `caption` tells of both."""

    table: pl.DataFrame = field(default_factory=pl.DataFrame)
    axis: str | None = "length"
    series: str = "model"
    by: list[str] = field(default_factory=list)  # the panels
    keys: list[str] = field(default_factory=list)  # all that tells one curve from another
    value: str = "correct"
    remarks: list[str] = field(default_factory=list)  # on how the points were made
    x_labels: dict[float, str] = field(default_factory=dict)  # of an axis of words, by position

    @property
    def _own_axis(self) -> list[str]:
        """The axis, if it is a column or a key of a variant, each of whose values is a point."""
        return [self.axis] if self.axis and self.axis not in AXES else []

    @property
    def x_title(self) -> str | None:
        """The title of the horizontal axis, where a chart would not know it."""
        for name in self._own_axis:
            return name.removeprefix("variant_").replace("_", " ").capitalize()
        suites = self.rows["suite"].unique().to_list() if self and self.axis == "length" else []
        declared = declaration_of(suites[0]) if len(suites) == 1 else None
        return declared.length_title if declared else None

    @property
    def notes(self) -> list[str]:
        """What the caption has no room for, with how the points were made."""
        return [*self.remarks, *super().notes]

    @property
    def caption(self) -> str:
        """Where the points come from, or why there are none."""
        return caption(self, self.table)

    def _repr_html_(self) -> str:
        text = f"<p>{escape(self.caption)}</p>"
        if not self:
            return text
        constant = [name for name in self.keys if self.table[name].n_unique() < 2]
        return self.table.drop(constant)._repr_html_() + text

    def at(self, points: pl.DataFrame) -> "Estimates":
        """Only these rows of `table`, unchanged, with the replies behind them."""
        if not self:
            return self
        rows = self.rows.join(
            points, [*self.keys, "bin"], "semi", nulls_equal=True, maintain_order="left"
        )
        return replace(self, **vars(self.with_rows(rows)), table=points)

    def overall(self) -> pl.DataFrame:
        """Each curve's accuracy over all its points, and its x50. Variants stay apart."""
        if not self:
            return pl.DataFrame()
        keys = list(dict.fromkeys([*self.keys, *self._own_axis]))
        table = stats.accuracy(self.rows, keys, self.value)
        if self.value != "correct":
            return table
        fitted = stats.x50(self.rows, keys)
        return table.join(fitted, keys, "left", nulls_equal=True, maintain_order="left")

    def name_of(self, row: Row) -> str:
        """A curve's name in a sentence: its series, and whatever else tells it from the others."""
        own = self.table.filter(pl.col(self.series).eq_missing(row[self.series]))
        details = [
            str(row[key])
            for key in self.keys
            if key not in self.by and row[key] is not None and own[key].n_unique() > 1
        ]
        details += [f"{name}={row[name]}" for name in self._own_axis]
        name = short_name(str(row[self.series])) + (f" ({', '.join(details)})" if details else "")
        panels = [
            FAMILY_LABELS.get(row[key], str(row[key])) for key in self.by if row[key] is not None
        ]
        return f"{name} on {', '.join(panels)}" if panels else name

    def findings(self, baselines: bool = False) -> str:
        """A sentence for each curve: how it stands to chance, and where it falls."""
        if not self:
            return self.reason
        table = self.overall()
        if not baselines and "origin" in table and (table["origin"] != "baseline").any():
            table = table.filter(pl.col("origin") != "baseline")
        shown = table.head(_MOST_SENTENCES).to_dicts()
        lines = [f"{self.name_of(row)}: {in_words(row)}" for row in shown]
        if table.height > _MOST_SENTENCES:
            lines.append(f"{table.height - _MOST_SENTENCES} more curves are in .overall().")
        return "\n".join([*lines, *self.notes])

    def best(self, column: str) -> "Estimates":
        """At each point, only the level of `column` that scores highest. That biases it upwards."""
        if not self:
            return self
        column = self.column(column)
        levels = pl.col(column).n_unique()
        if column not in self.keys and self.rows.group_by(self.keys).agg(levels)[column].max() == 1:
            return self
        check_choice("column that tells curves apart", column, self.keys)
        keys = [key for key in self.keys if key != column]
        ranked = self.table.sort("accuracy", "n", column, descending=True)
        found = self.at(ranked.unique([*keys, "bin"], keep="first").sort(*keys, "bin"))
        found.keys, found.by = keys, [name for name in self.by if name != column]
        found.cautions.append(f"each point takes the best {column}, which biases it upwards")
        return found


def estimate(
    chosen: Selection,
    axis: str | None,
    series: str,
    by: Sequence[str],
    value: str,
    formats: str,
    fewest: int,
    bins: str,
) -> Estimates:
    """`Database.estimates`, on a selection."""
    check_choice("way to treat formats", formats, mixes.FORMAT_POLICIES)
    check_choice("kind of bins", bins, ("tested", "report"))
    if not chosen:  # a store without results does not know the keys of their variants either
        return Estimates(
            **vars(chosen.filter()), axis=axis, series=series, by=list(by), value=value
        )
    axis = {column: name for name, column in AXES.items()}.get(axis or "", axis)
    if axis and axis not in AXES:
        if axis not in chosen.rows and variant_keys.column_of(axis) not in chosen.rows:
            raise unknown("axis", axis, [*AXES, *variant_keys.stated_keys(chosen.rows)])
        axis = chosen.column(axis)
    series, value, *by = map(chosen.column, (series, value, *by))
    found = Estimates(**vars(chosen.filter()), axis=axis, series=series, by=list(by), value=value)

    _keep_values(found, value)
    if axis in ("tokens", "assignments") and found:
        found.axis = shared_axis(found.rows, axis)
        if found.axis != axis:
            lack = f"Some model's results do not give {axis}"
            found.remarks.append(f"{lack}, so the axis is {found.axis}.")
    if found.axis:
        _keep_values(found, AXES.get(found.axis, found.axis))
    if found:
        _choose_keys(found)
        if "format" not in found.keys:
            _keep_one_mix_of_formats(found, formats)
        _keep_shared_lengths(found)
        _make_points(found, fewest, bins)
    if not found:
        found.reason = " ".join(found.left_out)
        return found
    found.warnings = chosen.with_rows(found.rows).warnings
    found.table = _with_seed_spread(found.table, found.rows, found.keys, value)
    _note_what_could_mislead(found)
    return found


def _note_what_could_mislead(found: Estimates) -> None:
    rows, cautions = found.rows, found.cautions
    conditions = mixes.pooled_conditions(rows, found.keys, found.axis)
    found.pooled_columns = [*found.pooled_columns, *conditions]
    changing = [name for name, changes in conditions.items() if changes]
    for name in (name for name in conditions if name != "format"):
        values = listing(rows[name].drop_nulls().unique().sort(), 6)
        change = ", in a mix that changes along a curve" if name in changing else ""
        found.remarks.append(f"The values of {name} are {values}{change}.")
    if changing:
        cautions.append(f"the mix of {listing(changing)} changes along a curve")
    if found.axis == "length" and rows["suite"].n_unique() > 1:
        cautions.append("a length means another thing in each suite")
    if "format" not in found.keys and mixes.formats_differ(rows, found.keys, found.by):
        cautions.append("the curves differ in format")
    if uneven := mixes.uneven_budgets(rows, found.by, [found.series, *found._own_axis]):
        cautions.append(f"the networks' budgets differ in {listing(uneven)}")
    samples = rows.group_by(*found.keys, "bin").agg(_count=pl.n_unique("sample"))["_count"]
    if "seeds" not in found.table and (most := max(samples)) > 1:
        cautions.append(f"a point pools up to {most} samples")


def _keep_values(found: Estimates, column: str) -> None:
    if (without := found.rows.filter(pl.col(column).is_null())).height:
        names = listing(map(short_name, without["model"].unique().sort()))
        lack = f"which have no {column.replace('_', ' ')}"
        found.left_out.append(f"Left out: {without['n'].sum():,} replies of {names}, {lack}.")
        found.rows = found.rows.drop_nulls(column)


def _choose_keys(found: Estimates) -> None:
    """A key of a variant that is on show leaves `variant`, or each value would be its own curve."""
    rows, stated = found.rows, variant_keys.stated_keys(found.rows)
    shown = [name for name in (found.series, *found.by) if name in stated]
    for name in shown:
        place = "line" if name == found.series else "panel"
        found.remarks.append(f"Each {place} has one value of {name.removeprefix('variant_')}.")
        if rows[name].has_nulls():
            rows = rows.with_columns(pl.col(name).cast(pl.String).fill_null(variant_keys.UNSTATED))
    shown += [*found._own_axis, *map(variant_keys.column_of, found._own_axis)]
    rows = variant_keys.without_keys(rows, shown) if shown else rows
    for axis in found._own_axis:
        twins = mixes.following(rows, found.series, axis, variant_keys.stated_keys(rows))
        if twins:  # they split a curve only where two results would share a point
            rest = pl.lit(variant_keys.without_keys(rows, twins)["variant"]).alias("_rest")
            is_shared = pl.n_unique("variant").over("_rest", *{found.series, axis}) > 1
            variant = pl.when(is_shared).then("variant").otherwise("_rest")
            rows = rows.with_columns(rest).with_columns(variant=variant).drop("_rest")
            found.remarks.append(f"Along with {axis}, the points differ in {listing(twins)}.")
    apart = [name for name in found.apart if name != "model" and name != found.axis]
    keys = list(dict.fromkeys([found.series, *apart, *found.by]))
    # A series of architectures can hold several models. They are told apart by the shortest names
    # that will do, so that one architecture keeps its look in all panels.
    names = {model: short_name(model).partition(" [")[0] for model in rows["model"].unique()}
    rows = rows.with_columns(network=pl.col("model").replace(names))
    for name in ("network", "model") if "model" in found.apart and found.axis != "model" else ():
        point = [*keys, *found._own_axis]
        if rows.n_unique(list({*point, name})) > rows.n_unique(list({*point})):
            keys.append(name)
    found.rows, found.keys = rows, keys
    found.apart = list(dict.fromkeys([*found.apart, *(x for x in shown if x in rows)]))


def _keep_one_mix_of_formats(found: Estimates, policy: str) -> None:
    rows, curves = found.rows, found.rows.n_unique(found.keys)
    kept, remark = rows, ""
    if rows.n_unique([*found.keys, "format"]) > curves:
        along = found._own_axis[0] if found._own_axis else "length"
        kept, remark = mixes.one_mix_of_formats(rows, found.keys, along, policy)
    if kept.n_unique(found.keys) < curves:
        found.keys.append("format")
        if policy != "apart":
            found.remarks.append("Formats share no lengths, so they are drawn apart.")
        return
    if kept["format"].count():
        names = listing(kept["format"].fill_null("not stated").unique().sort())
        found.remarks.append(f"Format: {names}.")
    if dropped := int(rows["n"].sum()) - int(kept["n"].sum()):
        found.left_out.append(f"{remark} That leaves out {dropped:,} replies.")
    found.rows = kept


def _keep_shared_lengths(found: Estimates) -> None:
    """Or a checkpoint would seem worse for having been tested on longer items too."""
    for axis in found._own_axis:
        points = pl.n_unique(axis)
        is_shared = points.over(*{*found.keys, "length"}) == points.over(found.keys)
        kept = found.rows.filter(is_shared | ~is_shared.any().over(found.keys))
        if dropped := int(found.rows["n"].sum()) - int(kept["n"].sum()):
            lack = f"at lengths that some {axis.removeprefix('variant_')} of their curve lacks"
            found.left_out.append(f"Left out: {dropped:,} replies, {lack}.")
        found.rows = kept


def _make_points(found: Estimates, fewest: int, bins: str) -> None:
    rows, axis, keys = found.rows, found.axis, found.keys
    if axis is None:
        rows = rows.with_columns(bin=0, x=None)
    elif axis not in AXES:
        places, are_ranks = variant_keys.places(rows[axis])
        found.x_labels = {at: str(label) for label, at in places.items() if are_ranks}
        rows = rows.with_columns(bin=pl.col(axis).replace_strict(places)).with_columns(x="bin")
    else:
        rows = as_in_report(rows, axis) if bins == "report" else positioned(rows, axis, keys)
    if axis in OBSERVED_AXES and fewest > 1 and not rows["source_id"].has_nulls():
        rows = merged(rows, axis, keys, fewest)
        found.remarks.append(
            f"Bins with fewer than {fewest} sources are merged with their neighbours."
        )
    point = list(dict.fromkeys([*keys, "bin", "x", *found._own_axis]))
    table = stats.accuracy(rows, point, found.value)
    is_thin = pl.col("sources") < fewest
    is_small_study = is_thin.mean().over(keys) > 0.5  # which still gets its curve
    limits = {f"{fewest} sources": ~is_thin | is_small_study}
    if bins == "report":
        limits[f"{FEWEST_REPLIES} replies"] = pl.col("n") >= FEWEST_REPLIES
    for limit, is_enough in limits.items():
        if (kept := table.filter(is_enough)).height < table.height:
            lost = table.height - kept.height
            found.left_out.append(f"Left out: {lost} points with fewer than {limit}.")
            table, rows = kept, rows.join(kept, [*keys, "bin"], "semi", nulls_equal=True)
    found.rows, found.table = rows, table


def _with_seed_spread(
    table: pl.DataFrame, rows: pl.DataFrame, keys: list[str], value: str
) -> pl.DataFrame:
    """The worst and the best seed at each point, where there are several."""
    point = [*keys, "bin"]
    share = pl.col(value).sum() / pl.col("n").sum()
    by_seed = rows.filter("is_seed").group_by(*point, "sample").agg(own=share)
    spread = by_seed.group_by(point).agg(
        seeds=pl.len().cast(pl.Int64),
        seed_low=pl.min("own"),
        seed_high=pl.max("own"),
        seed_sd=pl.std("own"),
    )
    if not (spread["seeds"] > 1).any():
        return table
    return table.join(spread, point, "left", nulls_equal=True, maintain_order="left")
