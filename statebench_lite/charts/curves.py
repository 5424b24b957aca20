"""Estimates with intervals along an axis."""

import textwrap
from collections.abc import Sequence
from typing import Any, Protocol

import altair as alt
import polars as pl

from statebench_lite.charts import grids
from statebench_lite.charts.axes import horizontal, positions_in_words
from statebench_lite.charts.looks import Looks, looks
from statebench_lite.charts.series import SHORTCUT, faceted, ordered, panels_across, with_series
from statebench_lite.charts.theme import labelled, message, unchecked
from statebench_lite.records import Row

APART = ("origin", "mode", "stored_as", "variant")
NOTHING = "Nothing to draw: no results match."
_SERIES = {"field": "series", "type": "nominal"}
_MOST_LINES = 12  # beyond this, each series gets a row of shaded squares
_SHARE = (0, 1.02)
_SAME = 0.012  # of the axis: closer than this, one mark would hide another


class Estimated(Protocol):
    """What `db.estimates` returns."""

    table: pl.DataFrame
    axis: str | None
    series: str
    by: list[str]
    keys: list[str]
    x_labels: dict[float, str]

    @property
    def x_title(self) -> str | None: ...

    @property
    def caption(self) -> str: ...


def _with_ties(
    table: pl.DataFrame, value: str, panel: list[str], labels: list[str], span: float
) -> pl.DataFrame:
    """Where series coincide, their marks nest. Nothing is moved from its value."""
    point = [*panel, "x"]
    order = pl.col("series").replace_strict(labels, range(len(labels)), default=0)
    table = table.with_columns(order=order, place=pl.int_range(pl.len()))
    apart = (pl.col(value).diff().over(point) > _SAME * span).fill_null(True)
    table = table.sort(*point, value).with_columns(tie=apart.cum_sum())
    size = pl.len().over("tie")
    above = size - pl.col("order").rank("ordinal").over("tie")  # how many marks lie on this one
    radius = 2.9 - 0.5 * (size > 2) + above * pl.when(size > 3).then(0.75).otherwise(1.3)
    table = table.with_columns(area=(4 * radius**2).round(1))
    return table.sort("order", "place").drop("tie", "place", "order")


def _shortcuts(table: pl.DataFrame, panel: list[str]) -> pl.DataFrame:
    """A series of its own: at each position, the best that a rule does on any series' rows there.

    Where the series of a panel put one bin at different positions, no line joins its marks.
    """
    known = table.drop_nulls("shortcut").sort("shortcut", "series").with_columns(_all=0)
    spread = pl.col("x").n_unique().over("_all", *panel, "bin" if "bin" in table else "x")
    known = known.with_columns(is_loose=spread > 1)
    best = pl.col("^shortcut_rule$").last(), pl.last("shortcut").alias("accuracy")
    is_loose = pl.col("is_loose").any()
    points = known.group_by("_all", *panel, "x").agg(*best, is_loose)
    points = points.with_columns(is_loose.over("_all", *panel)).drop("_all")
    return points.sort(*panel, "x").with_columns(series=pl.lit(SHORTCUT), area=34.0)


def _number(field: str, **more: Any) -> Row:
    return {"field": field, "type": "quantitative", **more}


def _layer(kind: str, look: Row, **channels: Any) -> alt.Chart:
    """From dictionaries. Altair's own channels take longer to copy than a chart takes to draw."""
    mark: Any = {"type": kind, **look}
    return alt.Chart(mark=mark, encoding=alt.FacetedEncoding(**channels))


def _tooltips(table: pl.DataFrame, value: str, x: alt.X) -> list[Row]:
    place = _number("x", title=x["title"], format=",~r")
    counts = [_number(name, format=",") for name in ("n", "seeds") if name in table]
    shares = [_number(name, format=".3f") for name in (value, "low", "high") if name in table]
    rule = [{"field": "shortcut_rule", "title": "shortcut"}] if "shortcut_rule" in table else []
    return [_SERIES, place, *counts, *shares, *rule]


def _guides(table: pl.DataFrame, y: Row, verticals: Sequence[float]) -> list[Any]:
    """The chance level, and those of the `verticals` that the data reach."""
    layers = []
    if "chance" in table:
        dashed = {"strokeDash": [4, 4], "color": "#777", "strokeWidth": 0.8}
        chance = _layer("rule", dashed, y=_number("chance", aggregate="mean", **y), detail=_SERIES)
        layers.append(chance.transform_filter("datum.chance > 0"))
    positions = table["x"].drop_nulls().to_list()
    for position in (at for at in verticals if min(positions) / 1.4 <= at <= max(positions) * 1.4):
        rule = _layer("rule", {"strokeDash": [1, 3], "color": "#444"}, x={"datum": position})
        layers.append(rule.transform_aggregate(rows="count()"))
    return layers


def _lines(table: pl.DataFrame, look: Looks, x: alt.X, y: Row, value: str) -> list[Any]:
    shared = {"x": x.to_dict(False), "color": look.colour.to_dict(False)}

    def span(kind: str, own: Row, low: str, high: str) -> alt.Chart:
        return _layer(kind, own, y=_number(low, **y), y2={"field": high}, **shared)

    layers = []
    if "low" in table:
        layers.append(span("area", {"opacity": 0.13}, "low", "high"))
        lone = span("rule", {"opacity": 0.5}, "low", "high")  # a band needs two points
        lone = lone.transform_joinaggregate(points="count()", groupby=["series"])
        layers.append(lone.transform_filter("datum.points == 1"))
    if "seed_low" in table:
        layers.append(span("rule", {"strokeWidth": 0.9}, "seed_low", "seed_high"))
    at, dash = shared | {"y": _number(value, **y)}, look.dash.to_dict(False)
    line = _layer("line", {"strokeWidth": 1.6, "aria": False}, strokeDash=dash, **at)
    marks = _layer(
        "point",
        {"filled": True, "opacity": 1},
        shape=look.shape.to_dict(False),
        size=_number("area", scale=None, legend=None),
        tooltip=_tooltips(table, value, x),
        **at,
    )
    return [*layers, line.transform_filter("!datum.is_loose"), marks]


def _squares(
    table: pl.DataFrame, look: Looks, x: alt.X, value: str, title: str, limits: tuple[float, float]
) -> list[Any]:
    """A row for each series, the best first, since forty lines cannot be told apart."""
    means = table.group_by("series").agg(pl.col(value).mean().round(9))
    order = means.sort(value, "series", descending=[True, False])["series"].to_list()
    names = alt.Axis(labelLimit=330, ticks=False, domain=False)
    y = alt.Y("series:N", sort=look.labels if look.title else order, title=look.title, axis=names)
    blues = alt.Scale(scheme="blues", domain=list(limits))
    shade = alt.Color(f"{value}:Q", title=title, scale=blues, legend=alt.Legend(format=".0%"))
    base = alt.Chart().encode(x=x, y=y)
    numbers = base.transform_calculate(
        percent=f"round(100 * datum['{value}'])", ink=f"datum['{value}'] > 0.55 ? 'white' : '#222'"
    )
    squares = base.mark_point(shape="M-1.3,-0.75H1.3V0.75H-1.3Z", size=280, filled=True, opacity=1)
    text = numbers.mark_text(fontSize=9.5).encode(
        text="percent:Q", fill=alt.Fill("ink:N", scale=None)
    )
    return [squares.encode(shade, tooltip=_tooltips(table, value, x)), text]


@unchecked()
def curves(
    table: pl.DataFrame | Estimated,
    axis: str = "length",
    *,
    series: str = "model",
    column: str | None = "family",
    row: str | None = None,
    value: str = "accuracy",
    verticals: Sequence[float] = (),
    x_title: str | None = None,
    y_title: str = "Accuracy",
    y_range: tuple[float, float] = _SHARE,
    width: int = 660,
) -> Any:
    """`value` against `x`, with `low` to `high` as a band, and dashes at `chance`.

    What `db.estimates` returns brings its own axis, series, panels and caption. `verticals` outside
    the data are left out. A column `shortcut` is drawn beside the accuracy as a grey line.
    """
    words: dict[float, str] = {}
    if isinstance(table, pl.DataFrame):
        points, apart, caption = table, list(APART), ""
    else:
        points, words, caption = table.table, table.x_labels, table.caption
        axis, series = table.axis or axis, table.series
        x_title = x_title or table.x_title
        column, row = [*table.by, None, None][:2]
        apart = sorted(table.keys, key=lambda key: key != "origin")
    if points.is_empty() or not points["x"].count():
        return message(f"Nothing to draw. {caption}" if caption else NOTHING)
    if points.schema["x"] == pl.String:
        words = dict(enumerate(ordered(points["x"])))
        points = points.with_columns(pl.col("x").replace_strict(list(words.values()), list(words)))
    panel = [name for name in (column, row) if name and name in points]
    if (
        "suite" in apart
        and panel
        and points.n_unique([*{*panel, "suite"}]) == points.n_unique(panel)
    ):
        apart.remove("suite")  # the panels say it
    points = with_series(labelled(points), series, [x for x in apart if x not in panel])
    has_shortcut = value == "accuracy" and "shortcut" in points and points["shortcut"].count() > 0
    look, span = looks(points, series, has_shortcut), y_range[1] - y_range[0]
    is_crowded = points["series"].n_unique() > _MOST_LINES
    points = _with_ties(points, value, panel, look.labels, span)
    placed = points.drop_nulls("x")
    if has_shortcut:
        points = pl.concat([_shortcuts(points, panel), points], how="diagonal_relaxed")
    x = horizontal(axis, points["x"].drop_nulls().to_list(), x_title, words)
    across = panels_across(points, column, row)
    panel_width = min(380, max(110, width // min(across, 5)))
    size: dict[str, Any] = {"width": panel_width, "height": 120 if row else 160}
    if is_crowded:
        layers = _squares(points, look, x, value, y_title, (y_range[0], min(1, y_range[1])))
        room = max(size["width"] - 200 // across, min(420, 27 * points["x"].n_unique()))
        size = {"width": room, "height": alt.Step(15)}
    else:
        ticks = {"format": "%" if y_range == _SHARE else "~f", "tickCount": 5}
        scale = {"domain": [y_range[0] - 0.04 * span, y_range[1] + 0.03 * span], "nice": False}
        y = {"title": y_title, "scale": scale, "axis": ticks}
        layers = _guides(points, y, verticals) + _lines(points, look, x, y, value)
    chart = faceted(alt.layer(*layers).properties(**size), points, column, row)
    if caption:  # it goes wherever the chart does. `report.figure` puts its own title here
        chart.title = alt.Title("", subtitle=textwrap.wrap(caption, 130), offset=4)
    printed = grids.grids(
        placed,
        value,
        y_title,
        blocks=grids.panels(placed, row, column),
        rows=grids.places(map(look.labels.index, placed["series"]), placed["series"]),
        columns=grids.places(*positions_in_words(placed, panel, axis, words)),
        corner=" / ".join(filter(None, [look.title, x["title"]])),
        spread=["seed_sd"],
        percent=y_range == _SHARE,
        ranked=value == "accuracy",
    )
    return grids.carrying(chart, printed)
