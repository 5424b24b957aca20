"""Estimates with intervals: along an axis, or side by side."""

import math
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import altair as alt
import polars as pl

from statebench_lite.charts.theme import PALETTE, colour_of, labelled, message, short_name
from statebench_lite.records import ARCHITECTURES, FAMILY_LABELS

AXIS_TITLES = {
    "length": "Length",
    "assignments": "Assignments",
    "tokens": "Prompt tokens",
    "dependency": "Longest dependency",
    "variables": "Variables",
    "padding": "Share of filler",
    "sensitivity": "Sensitivity coverage",
}
_ORDER = [*FAMILY_LABELS.values(), *ARCHITECTURES.values(), "easy", "medium", "hard"]
_SHAPES = ("circle", "square", "triangle-up", "diamond", "cross", "triangle-down")
_DASHES = ([6, 2], [2, 2], [8, 2, 2, 2], [1, 3])
_MOST_POINTS = 5_000


def _ordered(values: pl.Series) -> list[Any]:
    def rank(value: Any) -> tuple[int, Any]:
        known = [
            i
            for i, name in enumerate(_ORDER)
            if name.lower() in str(value).lower().removeprefix("trained on ")[: len(name)]
        ]
        return (known[0] if known else len(_ORDER) + str(value).startswith("baseline/"), value)

    return sorted(values.drop_nulls().unique(), key=rank)


def _series(table: pl.DataFrame, column: str) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Adds `series`, a label that tells apart whatever must not be joined into one line, and gives its encodings."""
    names = _ordered(table[column])
    shorten = column == "model" and len(set(map(short_name, names))) == len(names)
    notes = [
        name
        for name in ("origin", "mode", "stored_as")
        if name in table.columns and (name == "origin" or table[name].n_unique() > 1)
    ]
    label = pl.col(column).cast(pl.String).replace({name: short_name(name) for name in names} if shorten else {})
    if notes:
        label = pl.format("{} ({})", label, pl.concat_str(notes, separator=", ", ignore_nulls=True))
    table = table.with_columns(series=label)
    listed = sorted(
        table.select(column, "series").drop_nulls().unique().rows(), key=lambda row: (names.index(row[0]), row[1])
    )
    named = column in ("model", "architecture") or set(names) <= set(FAMILY_LABELS.values())
    colours = [colour_of(name) if named else PALETTE[index % len(PALETTE)] for index, (name, _) in enumerate(listed)]
    shapes = [shape for shape, _ in zip(cycle(_SHAPES), listed)]
    if column == "architecture" and len(listed) == len(names):  # as in the report
        shapes = ["square" if "RoPE" in name or "±" in name else "circle" for name, _ in listed]
    dashes = cycle(_DASHES)
    dashed = [next(dashes) if str(name).startswith("baseline/") else [1, 0] for name, _ in listed]
    domain, legend = (
        [label for _, label in listed],
        alt.Legend(title=None, columns=4 if len(listed) == 4 else 3, symbolOpacity=1, symbolSize=70),
    )
    return table, {
        "color": alt.Color("series:N", scale=alt.Scale(domain=domain, range=colours), legend=legend),
        "shape": alt.Shape("series:N", scale=alt.Scale(domain=domain, range=shapes), legend=legend),
        "dash": alt.StrokeDash("series:N", scale=alt.Scale(domain=domain, range=dashed), legend=None),
    }


def _x(axis: str, values: list[float], title: str | None) -> alt.X:
    title, low, high = title or AXIS_TITLES.get(axis, axis), min(values), max(values)
    if axis in ("padding", "sensitivity"):
        return alt.X("x:Q", title=title, scale=alt.Scale(domain=[0, 1]), axis=alt.Axis(format="%", tickCount=4))
    distinct, smallest = sorted(set(values)), min((value for value in values if value > 0), default=1)
    powers = range(math.ceil(math.log2(smallest / 1.4)), math.floor(math.log2(max(high, 1) * 1.4)) + 1)
    ticks: list[float] = [2**power for power in powers[:: math.ceil(len(powers) / 5) or 1]]
    ticks = [0] * (low <= 0) + ticks
    if axis in ("length", "variables") and (len(distinct) <= 6 or all(value % 1000 == 0 for value in distinct)):
        ticks = distinct[:: math.ceil(len(distinct) / 6)]
    scale = alt.Scale(type="log" if low > 0 else "symlog", domain=[low / 1.4, high * 1.4 or 1], nice=False)
    if low <= 0:
        scale.constant = smallest / 2
    in_full = f"datum.value < {10_000 if high < 10_000 else 1000}"
    compact = f"format(datum.value, {in_full} ? ',' : datum.value % 1000 || datum.value > 1e6 ? '.2~s' : '~s')"
    return alt.X(
        "x:Q",
        title=title,
        scale=scale,
        axis=alt.Axis(values=ticks, labelExpr=compact, grid=False, labelOverlap=True, labelSeparation=3),
    )


def _faceted(chart: Any, table: pl.DataFrame, column: str | None, row: str | None) -> Any:
    short = alt.Header(labelExpr="peek(split(datum.label, '/'))")  # a model's name, without its provider
    facets = {
        name: kind(f"{field}:N", sort=_ordered(table[field]), title=None, header=short if field == "model" else {})
        for name, kind, field in (("column", alt.Column, column), ("row", alt.Row, row))
        if field in table.columns
    }
    if set(facets) == {"column"} and table[column or ""].n_unique() > 5:
        return chart.facet(alt.Facet(f"{column}:N", sort=_ordered(table[column or ""]), title=None), columns=4)
    return chart.facet(**facets, spacing=14) if facets else chart


def curves(
    table: pl.DataFrame,
    axis: str = "length",
    *,
    series: str = "model",
    column: str | None = "family",
    row: str | None = None,
    value: str = "accuracy",
    interval: str | None = "band",
    verticals: Sequence[float] = (),
    x_title: str | None = None,
    y_title: str = "Accuracy",
    y_range: tuple[float, float] = (0, 1.02),
    extra: Sequence[Any] = (),
) -> Any:
    """`value` against `x`, with `low` to `high` as a band or as bars, and a dashed line at `chance`.

    `verticals` outside the data are left out. `extra` layers are drawn in every panel, from the same table.
    """
    if table.is_empty() or table.height > _MOST_POINTS:
        return message(
            "Nothing to draw: no results match." if table.is_empty() else "Too many points. Choose fewer models."
        )
    table, look = _series(labelled(table), series)
    positions = table["x"].drop_nulls().to_list()
    y_axis = alt.Axis(format="%" if y_range == (0, 1.02) else "~f", tickCount=5)
    y: dict[str, Any] = {"title": y_title, "scale": alt.Scale(domain=list(y_range), nice=False), "axis": y_axis}
    base = alt.Chart().encode(x=_x(axis, positions, x_title), color=look["color"])
    layers = []
    if "chance" in table.columns:
        chance = (
            alt.Chart().mark_rule(strokeDash=[4, 4], color="#777", strokeWidth=0.8).transform_filter("datum.chance > 0")
        )
        layers.append(chance.encode(y=alt.Y("mean(chance):Q", **y), detail="series:N"))
    for position in [at for at in verticals if min(positions) / 1.4 <= at <= max(positions) * 1.4]:
        layers.append(
            alt.Chart()
            .transform_aggregate(rows="count()")
            .mark_rule(strokeDash=[1, 3], color="#444")
            .encode(x=alt.datum(position))
        )
    if interval and "low" in table.columns:
        spread = base.mark_area(opacity=0.13) if interval == "band" else base.mark_rule(opacity=0.7)
        layers.append(spread.encode(y=alt.Y("low:Q", **y), y2="high:Q"))
    shown = [name for name in ("series", "x", "n") if name in table.columns]
    tips = [
        *shown,
        *(alt.Tooltip(f"{name}:Q", format=".3f") for name in (value, "low", "high") if name in table.columns),
    ]
    line = base.encode(y=alt.Y(f"{value}:Q", **y))
    layers.append(line.mark_line(strokeWidth=1.6).encode(strokeDash=look["dash"]))
    layers.append(line.mark_point(filled=True, size=38, opacity=1).encode(shape=look["shape"], tooltip=tips))
    panels = table[column].n_unique() if column and column in table.columns else 1
    size = {"width": min(380, max(150, 740 // min(panels, 5))), "height": 120 if row else 160}
    return _faceted(alt.layer(*layers, *extra, data=table).properties(**size), table, column, row)


def intervals(
    table: pl.DataFrame,
    value: str,
    label: str,
    *,
    title: str,
    series: str | None = None,
    column: str | None = None,
    row: str | None = None,
    reference: float | str | None = None,
    percent: bool = False,
    log: bool = False,
) -> Any:
    """One estimate a line, with `low` to `high`. `reference` is a number or column to draw a dashed line at."""
    if table.is_empty():
        return message("Nothing to draw: no results match.")
    table, style = labelled(table), {}
    if series:
        table, look = _series(table, series)
        style = {"color": look["color"], "yOffset": alt.YOffset("series:N", sort=look["color"]["scale"]["domain"])}
    x: dict[str, Any] = {
        "title": title,
        "scale": alt.Scale(type="log" if log else "linear"),
        "axis": alt.Axis(format="%" if percent else "~g", tickCount=5),
    }
    base = alt.Chart().encode(
        y=alt.Y(f"{label}:N", sort=_ordered(table[label]), title=None, axis=alt.Axis(labelLimit=320, grid=True)),
        **style,
    )
    dots = base.mark_point(filled=True, size=42, opacity=1).encode(alt.X(f"{value}:Q", **x), tooltip=table.columns)
    layers = [
        base.mark_rule(color=PALETTE[0]).encode(alt.X("low:Q", **x), x2="high:Q"),
        dots.encode(shape=look["shape"]) if series else dots,
    ]
    if reference is not None:
        at = alt.X(f"max({reference}):Q", **x) if isinstance(reference, str) else alt.datum(reference)
        layers.insert(0, alt.Chart().mark_rule(strokeDash=[4, 4], color="#777").encode(x=at))
    height = table[label].n_unique() * (12 + 7 * (table["series"].n_unique() if series else 1))
    panels = table[column].n_unique() if column else 1
    return _faceted(
        alt.layer(*layers, data=table).properties(width=min(380, 620 // min(panels, 4)), height=height),
        table,
        column,
        row,
    )


def stacked(
    table: pl.DataFrame, part: str, kinds: Sequence[str], *, x_title: str, column: str, row: str | None = None
) -> Any:
    """The `share` of each kind of `part` at each `x`. The last of `kinds` is the grey remainder."""
    if table.is_empty():
        return message("Nothing to draw: no wrong answers match.")
    table = labelled(table).with_columns(order=pl.col(part).replace_strict(list(kinds), range(len(kinds))))
    colours = {
        kind: colour
        for kind, colour in zip(kinds, [*PALETTE[: len(kinds) - 1], "#cccccc"], strict=True)
        if kind in table[part]
    }
    chart = (
        alt.Chart(table, width=min(260, 740 // table[column].n_unique()), height=145 if row else 120)
        .mark_bar(stroke="white", strokeWidth=0.4)
        .encode(
            alt.X("x:O", title=x_title, axis=alt.Axis(labelAngle=0, labelOverlap=True, labelFontSize=9)),
            alt.Y(
                "share:Q",
                title="Share of wrong answers",
                axis=alt.Axis(format="%", tickCount=4),
                scale=alt.Scale(domain=[0, 1]),
            ),
            alt.Color(
                f"{part}:N",
                scale=alt.Scale(domain=list(colours), range=list(colours.values())),
                legend=alt.Legend(title=None, columns=4),
            ),
            order="order:Q",
            tooltip=table.columns,
        )
    )
    return _faceted(chart, table, column, row)
