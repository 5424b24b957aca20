"""Estimates with intervals along an axis."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, Protocol

import altair as alt
import polars as pl

from statebench_lite.charts.series import Looks, faceted, looks, panels_across, with_series
from statebench_lite.charts.theme import labelled, message, unchecked

AXIS_TITLES = {
    "length": "Length",
    "assignments": "Assignments",
    "tokens": "Prompt tokens",
    "dependency": "Longest dependency",
    "variables": "Variables",
    "resets": "Resets",
    "padding": "Share of filler",
    "sensitivity": "Sensitivity coverage",
}
APART = ("origin", "mode", "stored_as", "variant")
NOTHING = "Nothing to draw: no results match."
_MOST_LINES = 12  # beyond this, each series gets a row of shaded squares
_SAME = 0.012  # of the axis: closer than this, one line would hide another
_LINE_PITCH = 0.011


class Estimated(Protocol):
    """What `db.estimates` returns."""

    table: pl.DataFrame
    axis: str | None
    series: str
    by: list[str]
    keys: list[str]
    reason: str

    @property
    def x_title(self) -> str | None: ...

    @property
    def caption(self) -> str: ...


def captioned(chart: Any, estimates: Estimated) -> Any:
    """What was left out goes wherever the chart does. `report.figure` replaces it with its own title and caption."""
    return chart.properties(
        title=alt.Title("", subtitle=textwrap.wrap(estimates.caption, 130), offset=4)
    )


def _spaced(values: list[float]) -> list[float]:
    """As many of the values as have room for a label on a log axis."""
    logs = [math.log(max(value, 0.5)) for value in values]
    kept = [0]
    for at in range(1, len(values)):
        kept += [at] if logs[at] - logs[kept[-1]] >= (logs[-1] - logs[0]) / 6.5 else []
    return [values[at] for at in kept]


def _x(axis: str, values: list[float], title: str | None) -> alt.X:
    title, low, high = title or AXIS_TITLES.get(axis, axis), min(values), max(values)
    if axis in ("padding", "sensitivity"):
        return alt.X(
            "x:Q",
            title=title,
            scale=alt.Scale(domain=[0, 1]),
            axis=alt.Axis(format="%", tickCount=4),
        )
    distinct, smallest = (
        sorted(set(values)),
        min((value for value in values if value > 0), default=1),
    )
    powers = range(
        math.ceil(math.log2(smallest / 1.4)), math.floor(math.log2(max(high, 1) * 1.4)) + 1
    )
    ticks: list[float] = [2**power for power in powers[:: math.ceil(len(powers) / 5) or 1]]
    ticks = [0, *ticks] if low <= 0 else ticks
    if axis in ("length", "variables") and (
        len(distinct) <= 8 or all(value % 1000 == 0 for value in distinct)
    ):
        ticks = _spaced(distinct)
    scale = alt.Scale(
        type="log" if low > 0 else "symlog", domain=[low / 1.4, high * 1.4 or 1], nice=False
    )
    if low <= 0:
        scale.constant = smallest / 2
    in_full = f"datum.value < {10_000 if high < 10_000 else 1000}"
    compact = f"format(datum.value, {in_full} ? ',' : datum.value % 1000 || datum.value > 1e6 ? '.2~s' : '~s')"
    return alt.X(
        "x:Q",
        title=title,
        scale=scale,
        axis=alt.Axis(
            values=ticks, labelExpr=compact, grid=False, labelOverlap=True, labelSeparation=3
        ),
    )


def _with_ties(
    table: pl.DataFrame, value: str, panel: list[str], labels: list[str], span: float
) -> pl.DataFrame:
    """Where series coincide, their lines run side by side and their marks nest. The marks stay at their values."""
    point = [*panel, "x"]
    table = table.with_columns(
        order=pl.col("series").replace_strict(labels, range(len(labels)), default=0),
        place=pl.int_range(pl.len()),
    )
    apart = (pl.col(value).diff().over(point) > _SAME * span).fill_null(True)
    table = table.sort(*point, value).with_columns(tie=apart.cum_sum())
    rank, size = pl.col("order").rank("ordinal").over("tie") - 1, pl.len().over("tie")
    beside = pl.col(value).mean().over("tie") + ((size - 1) / 2 - rank) * _LINE_PITCH * span
    radius = (
        2.9 - 0.5 * (size > 2) + (size - 1 - rank) * pl.when(size > 3).then(0.75).otherwise(1.3)
    )
    return (
        table.with_columns(line_at=beside.round(6), area=(4 * radius**2).round(1))
        .sort("order", "place")
        .drop("tie", "place", "order")
    )


def _tooltips(table: pl.DataFrame, value: str) -> list[Any]:
    numbers = (
        alt.Tooltip(f"{name}:Q", format=".3f") for name in (value, "low", "high") if name in table
    )
    return [
        *(
            f"{name}:{kind}"
            for name, kind in (("series", "N"), ("x", "Q"), ("n", "Q"))
            if name in table
        ),
        *numbers,
    ]


def _guides(table: pl.DataFrame, y: dict[str, Any], verticals: Sequence[float]) -> list[Any]:
    """The chance level, and those of the `verticals` that the data reach."""
    layers = []
    if "chance" in table:
        chance = (
            alt.Chart()
            .mark_rule(strokeDash=[4, 4], color="#777", strokeWidth=0.8)
            .transform_filter("datum.chance > 0")
        )
        layers.append(chance.encode(y=alt.Y("mean(chance):Q", **y), detail="series:N"))
    positions = table["x"].drop_nulls().to_list()
    for position in (at for at in verticals if min(positions) / 1.4 <= at <= max(positions) * 1.4):
        rule = (
            alt.Chart()
            .transform_aggregate(rows="count()")
            .mark_rule(strokeDash=[1, 3], color="#444")
        )
        layers.append(rule.encode(x=alt.datum(position)))
    return layers


def _lines(
    table: pl.DataFrame, look: Looks, x: alt.X, y: dict[str, Any], value: str, interval: str | None
) -> list[Any]:
    base, layers = alt.Chart().encode(x=x, color=look.colour), []
    if interval and "low" in table:
        spread = base.mark_area(opacity=0.13) if interval == "band" else base.mark_rule(opacity=0.7)
        layers.append(spread.encode(y=alt.Y("low:Q", **y), y2="high:Q"))
    if interval == "band" and "low" in table:  # a band needs two points
        lone = base.transform_joinaggregate(points="count()", groupby=["series"]).transform_filter(
            "datum.points == 1"
        )
        layers.append(lone.mark_rule(opacity=0.5).encode(y=alt.Y("low:Q", **y), y2="high:Q"))
    if "seed_low" in table:
        layers.append(
            base.mark_rule(strokeWidth=0.9).encode(y=alt.Y("seed_low:Q", **y), y2="seed_high:Q")
        )
    layers.append(
        base.mark_line(strokeWidth=1.6, aria=False).encode(
            y=alt.Y("line_at:Q", **y), strokeDash=look.dash
        )
    )
    marks = base.mark_point(filled=True, opacity=1).encode(
        y=alt.Y(f"{value}:Q", **y), shape=look.shape
    )
    return [
        *layers,
        marks.encode(
            size=alt.Size("area:Q", scale=None, legend=None), tooltip=_tooltips(table, value)
        ),
    ]


def _squares(
    table: pl.DataFrame, look: Looks, x: alt.X, value: str, title: str, limits: tuple[float, float]
) -> list[Any]:
    """A row for each series, the best first, since forty lines cannot be told apart."""
    order = (
        table.group_by("series")
        .agg(pl.col(value).mean().round(9))
        .sort(value, "series", descending=[True, False])["series"]
    )
    y = alt.Y(
        "series:N",
        sort=order.to_list(),
        title=None,
        axis=alt.Axis(labelLimit=330, ticks=False, domain=False),
    )
    shade = alt.Color(
        f"{value}:Q",
        title=title,
        scale=alt.Scale(scheme="blues", domain=list(limits)),
        legend=alt.Legend(format=".0%"),
    )
    base = alt.Chart().encode(x=x, y=y)
    numbers = base.transform_calculate(
        percent=f"round(100 * datum['{value}'])", ink=f"datum['{value}'] > 0.55 ? 'white' : '#222'"
    )
    squares = base.mark_point(shape="M-1.3,-0.75H1.3V0.75H-1.3Z", size=280, filled=True, opacity=1)
    return [
        squares.encode(shade, tooltip=_tooltips(table, value)),
        numbers.mark_text(fontSize=9.5).encode(
            text="percent:Q", fill=alt.Fill("ink:N", scale=None)
        ),
    ]


@unchecked()
def curves(
    table: pl.DataFrame | Estimated,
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
    width: int = 740,
) -> Any:
    """`value` against `x`, with `low` to `high` as a band or as bars, and a dashed line at `chance`.

    What `db.estimates` returns brings its own axis, series and panels. `verticals` outside the data are left out.
    `extra` layers are drawn in every panel, from the same table.
    """
    estimates, apart = (None, list(APART)) if isinstance(table, pl.DataFrame) else (table, [])
    if estimates is not None:
        axis, series, x_title = (
            estimates.axis or axis,
            estimates.series,
            x_title or estimates.x_title,
        )
        column, row = [*estimates.by, None, None][:2]
        apart = sorted(
            (key for key in estimates.keys if key not in (column, row)),
            key=lambda key: key != "origin",
        )
    points = table if isinstance(table, pl.DataFrame) else table.table
    if points.is_empty():
        return message(f"Nothing to draw. {estimates.reason}" if estimates is not None else NOTHING)
    points = with_series(
        labelled(points), series, [name for name in apart if name not in (column, row)]
    )
    look, x = looks(points, series), _x(axis, points["x"].drop_nulls().to_list(), x_title)
    across = panels_across(points, column, row)
    size: dict[str, Any] = {
        "width": min(380, max(110, width // min(across, 5))),
        "height": 120 if row else 160,
    }
    if len(look.labels) > _MOST_LINES:
        layers = _squares(points, look, x, value, y_title, (y_range[0], min(1, y_range[1])))
        size = {
            "width": max(size["width"] - 200 // across, min(420, 27 * points["x"].n_unique())),
            "height": alt.Step(15),
        }
    else:
        span = y_range[1] - y_range[0]
        points = _with_ties(
            points,
            value,
            [name for name in (column, row) if name and name in points],
            look.labels,
            span,
        )
        y_axis = alt.Axis(format="%" if y_range == (0, 1.02) else "~f", tickCount=5)
        scale = alt.Scale(domain=[y_range[0] - 0.04 * span, y_range[1] + 0.03 * span], nice=False)
        y: dict[str, Any] = {"title": y_title, "scale": scale, "axis": y_axis}
        layers = [
            *_guides(points, y, verticals),
            *_lines(points, look, x, y, value, interval),
            *extra,
        ]
    chart = faceted(alt.layer(*layers).properties(**size), points, column, row)
    return chart if estimates is None else captioned(chart, estimates)


def cited_marks(panel: str, points: Sequence[tuple[float, float]], text: str) -> list[Any]:
    """Layers for `extra`: a published stretch from one (x, y) to another, in the panel of one family."""
    (start, low), (end, high) = points
    own = (
        alt.Chart()
        .transform_filter(alt.datum.family == panel)
        .transform_aggregate(rows="count()")
        .transform_filter("datum.rows")
    )
    at = own.transform_calculate(
        x=str(start), end=str(end), low=str(low), high=str(high), middle=str(math.sqrt(start * end))
    )
    return [
        at.mark_rule(color="#D55E00", strokeWidth=3).encode(
            x="x:Q", x2="end:Q", y="low:Q", y2="high:Q"
        ),
        at.mark_text(color="#D55E00", text=text.split("\n"), dy=11, fontSize=10).encode(
            x="middle:Q", y="low:Q"
        )
        if low > 0.5
        else at.mark_text(color="#D55E00", text=text, dy=-8, fontSize=10, align="right").encode(
            x="end:Q", y="low:Q"
        ),
    ]
