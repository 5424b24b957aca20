"""Estimates side by side: points with intervals, shares of a whole, and plain bars."""

from collections.abc import Sequence
from typing import Any

import altair as alt
import polars as pl

from statebench_lite.charts import grids
from statebench_lite.charts.curves import APART, NOTHING
from statebench_lite.charts.looks import SHORTCUT_GREY, looks
from statebench_lite.charts.series import SHORTCUT, faceted, ordered, panels_across, with_series
from statebench_lite.charts.theme import FAMILY_COLOURS, PALETTE, labelled, message, unchecked

_RIVALS = ("model", "who", "architecture", "layer", "network")  # columns that name competitors


def _printed(
    table: pl.DataFrame,
    value: str,
    label: str,
    title: str,
    *,
    order: list[Any],
    series: str | None = None,
    column: str | None = None,
    row: str | None = None,
    percent: bool = False,
) -> list[grids.Grid]:
    """A row for each line of the chart or, if its series are the rivals, for each of those."""
    legend = looks(table, series).labels if series else []
    lines = grids.places(map([*order, None].index, table[label]), table[label])
    blocks, rows, columns = (
        grids.panels(table, row),
        lines,
        grids.panels(table, column, otherwise=title),
    )
    if series in _RIVALS and label not in _RIVALS:
        blocks, columns = grids.panels(table, row, column), lines
        rows = grids.places(map(legend.index, table["series"]), table["series"])
    elif series:
        keys = zip(lines.to_physical(), map(legend.index, table["series"]), strict=True)
        rows = grids.places(keys, lines.cast(str) + ", " + table["series"])
    return grids.grids(
        table,
        value,
        title,
        blocks=blocks,
        rows=rows,
        columns=columns,
        spread=["sd"] if "sd" in table else ["low", "high"],
        percent=percent,
        ranked=value in grids.SCORES and (series in _RIVALS or label in _RIVALS),
    )


@unchecked()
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
    keep_order: bool = False,
) -> Any:
    """One estimate a line, with `low` to `high`, and dashes at the number or column `reference`.

    A column `shortcut` is drawn beside an accuracy or a mean as a grey tick.
    """
    if table.is_empty():
        return message(NOTHING)
    table = labelled(table)
    style: dict[str, Any] = {}
    marks: dict[str, Any] = {}
    if series:
        named = table.with_columns(pl.col(series).cast(pl.String).fill_null("not stated"))
        table = with_series(named, series, [x for x in APART if x not in (column, row, label)])
        look = looks(table, series)
        style = {"color": look.colour, "yOffset": alt.YOffset("series:N", sort=look.labels)}
        marks = {"shape": look.shape}
    x: dict[str, Any] = {
        "title": title,
        "scale": alt.Scale(type="log", nice=False, padding=12) if log else alt.Scale(),
        "axis": alt.Axis(
            format="%" if percent else ",~f", tickCount=5, labelOverlap=True, labelSeparation=6
        ),
    }
    order = (
        table[label].unique(maintain_order=True).to_list() if keep_order else ordered(table[label])
    )
    y = alt.Y(f"{label}:N", sort=order, title=None, axis=alt.Axis(labelLimit=320, grid=True))
    base = alt.Chart().encode(y=y, **style)
    tips = [f"{name}:{'Q' if kind.is_numeric() else 'N'}" for name, kind in table.schema.items()]
    whiskers = base.mark_rule(color=PALETTE[0]).encode(alt.X("low:Q", **x), x2="high:Q")
    points = base.mark_point(filled=True, size=42, opacity=1, color=PALETTE[0])
    layers = [whiskers, points.encode(alt.X(f"{value}:Q", **x), tooltip=tips, **marks)]
    if reference is not None:
        is_column = isinstance(reference, str)
        at = alt.X(f"max({reference}):Q", **x) if is_column else alt.datum(reference)
        layers.insert(0, alt.Chart().mark_rule(strokeDash=[4, 4], color="#777").encode(x=at))
    if value in grids.SCORES and "shortcut" in table and table["shortcut"].count():
        grey = alt.Stroke(
            datum=SHORTCUT,
            type="nominal",
            title=None,
            scale=alt.Scale(range=[SHORTCUT_GREY]),
            legend=alt.Legend(symbolType="M0,-1V1", symbolStrokeWidth=2),
        )
        ticks = alt.Chart().mark_point(shape="M0,-1V1", size=130, strokeWidth=2, opacity=1)
        offset = [style["yOffset"]] if series else []
        layers.insert(0, ticks.encode(alt.X("shortcut:Q", **x), y, grey, *offset))
    height = len(order) * (9 + 7 * (table["series"].n_unique() if series else 1))
    width = min(380, 560 // panels_across(table, column, row))
    chart = alt.layer(*layers).properties(width=width, height=max(height, 60))
    printed = _printed(
        table,
        value,
        label,
        title,
        order=order,
        series=series,
        column=column,
        row=row,
        percent=percent,
    )
    return grids.carrying(faceted(chart, table, column, row), printed)


@unchecked()
def stacked(
    table: pl.DataFrame,
    part: str,
    kinds: Sequence[str],
    *,
    x_title: str,
    column: str,
    row: str | None = None,
) -> Any:
    """The `share` of each kind of `part` at each `x`. The last of `kinds` is the grey rest."""
    if table.is_empty():
        return message("Nothing to draw: no wrong answers match.")
    order = pl.col(part).replace_strict(list(kinds), range(len(kinds)))
    table = labelled(table).with_columns(order=order)
    colours = dict(zip(kinds, [*PALETTE[: len(kinds) - 1], "#cccccc"], strict=True))
    present = [kind for kind in kinds if kind in table[part]]
    width = min(260, 640 // panels_across(table, column, row))
    bars = alt.Chart(width=width, height=145 if row else 130)
    ticks = alt.Axis(labelAngle=0, labelOverlap=True, labelFontSize=9.5)
    scale = alt.Scale(domain=present, range=[colours[x] for x in present])
    chart = bars.mark_bar(stroke="white", strokeWidth=0.4).encode(
        alt.X("x:O", title=x_title, axis=ticks),
        alt.Y(
            "share:Q",
            title="Share of wrong answers",
            axis=alt.Axis(format="%", tickCount=4),
            scale=alt.Scale(domain=[0, 1]),
        ),
        alt.Color(f"{part}:N", scale=scale, legend=alt.Legend(title=None, columns=4)),
        order="order:Q",
        tooltip=[f"{part}:N", "x:O", alt.Tooltip("share:Q", format=".0%")],
    )
    printed = grids.grids(
        table,
        "share",
        "Share of wrong answers",
        blocks=grids.panels(table, row, column),
        rows=grids.places(table["order"], table[part]),
        columns=grids.places(table["x"], table["x"]),
        corner=x_title,
    )
    return grids.carrying(faceted(chart, table, column, row), printed)


@unchecked()
def bars(
    table: pl.DataFrame,
    value: str,
    label: str,
    *,
    title: str,
    column: str | None = None,
    percent: bool = False,
    width: int = 160,
    labels: bool = True,
) -> Any:
    """One bar a line, in the table's order, coloured by family or else by origin."""
    if table.is_empty():
        return message(NOTHING)
    table = labelled(table)
    colour = alt.Color("origin:N", title=None)
    if "origin" not in table or table["origin"].n_unique() == 1:
        colour = colour.legend(None)
    if "family" in table:
        scale = alt.Scale(domain=list(FAMILY_COLOURS), range=list(FAMILY_COLOURS.values()))
        colour = alt.Color("family:N", scale=scale, legend=None)
    chart = alt.Chart(width=width, height=alt.Step(16)).mark_bar()
    x = alt.X(
        f"{value}:Q", title=title, axis=alt.Axis(format="%" if percent else ",~f", tickCount=4)
    )
    order = table[label].unique(maintain_order=True).to_list()
    y = alt.Y(f"{label}:N", title=None, sort=order, axis=alt.Axis(labelLimit=320, labels=labels))
    printed = _printed(table, value, label, title, order=order, column=column, percent=percent)
    return grids.carrying(faceted(chart.encode(x, y, colour), table, column, None), printed)


@unchecked()
def histograms(bins: pl.DataFrame, *, x_title: str, cap: float = 0.3) -> Any:
    """For each `family`, its `share` from `start` to `end`, cut at `cap`, and a dashed `median`."""
    bins = labelled(bins)
    names = ordered(bins["family"])
    colours = [FAMILY_COLOURS.get(x, "#4C72B0") for x in names]
    colour = alt.Color("family:N", scale=alt.Scale(domain=names, range=colours), legend=None)
    halves = alt.Axis(values=[0, 0.5, 1], grid=False, format="~g")
    x: dict[str, Any] = {"title": x_title, "scale": alt.Scale(domain=[0, 1]), "axis": halves}
    percent = alt.Axis(format="%", tickCount=4)
    y = alt.Y("shown:Q", title="Share", scale=alt.Scale(domain=[0, cap]), axis=percent)
    cut = alt.Chart().transform_calculate(shown=f"min(datum.share, {cap})")
    tall = cut.transform_filter(f"datum.share > {cap}").encode(alt.X("start:Q", **x), y)
    middle = alt.Chart().encode(alt.X("max(median):Q", **x))
    chart = alt.layer(
        cut.mark_rect(stroke="white", strokeWidth=0.5).encode(
            alt.X("start:Q", **x), y, colour, x2="end:Q", y2=alt.datum(0)
        ),
        tall.mark_rule(color="white", strokeWidth=4, yOffset=20, y2Offset=15).encode(
            x2="end:Q", y2="shown:Q"
        ),
        tall.mark_text(align="left", dx=12, dy=18).encode(text=alt.Text("share:Q", format=".0%")),
        middle.mark_rule(strokeDash=[4, 3]),
        middle.mark_text(y=-7).encode(text=alt.Text("max(median):Q", format=".2f")),
    )
    chart = faceted(chart.properties(width=128, height=140), bins, "family", None, labelPadding=20)
    ranges = (f"{start:.2f}–{end:.2f}" for start, end in bins["start", "end"].rows())
    printed = grids.grids(
        bins,
        "share",
        "Share",
        blocks=grids.panels(bins),
        rows=grids.places(bins["start"], ranges),
        columns=grids.panels(bins, "family"),
        corner=x_title,
    )
    return grids.carrying(chart, printed)
