"""Charts for the neighbouring benchmarks: a board, a leaderboard, and who believes what."""

from collections.abc import Sequence
from typing import Any

import altair as alt
import polars as pl

from statebench_lite.charts import grids
from statebench_lite.charts.theme import PALETTE, unchecked
from statebench_lite.errors import check_choice

METRICS = {"per_row": "Rows right", "exact": "Boards right"}
SORTS = ("score", "task mean", "rows_per_1000_tokens", "median_tokens", "truncated", "model")


@unchecked()
def board(cells: Any) -> alt.LayerChart:
    """`cells` have `row`, `column`, `live`, and `wrong` where a reply differs."""
    x = alt.X("column:O", title=None, axis=alt.Axis(labelAngle=0))
    base = alt.Chart(cells).encode(x, alt.Y("row:O", title=None))
    shades = alt.Scale(domain=[0, 1], range=["#f2f2f2", "#223344"])
    live = alt.Color("live:N", scale=shades, legend=None)
    wrong = base.transform_filter("datum.wrong").mark_point(
        shape="cross", angle=45, size=130, filled=True, opacity=1, color=PALETTE[1]
    )
    return (base.mark_rect(stroke="white").encode(live) + wrong).properties(
        width=alt.Step(19), height=alt.Step(19)
    )


@unchecked()
def timeline(beliefs: Any, places: Sequence[str] = ()) -> alt.LayerChart:
    """`beliefs` have `event`, `who`, `value`, `row` for the order, and `false` where one is wrong.

    `places` are all the values that there can be, so that each keeps its colour as more appear.
    """
    colours = [*PALETTE, "#777777", "#BB9955"]
    scale = alt.Scale(domain=list(places), range=colours) if places else alt.Scale()
    who = alt.Y("who:N", sort=alt.EncodingSortField("row", op="min"), title=None)
    ticks = alt.Axis(labelAngle=0, labelOverlap=True)
    base = alt.Chart(beliefs).encode(alt.X("event:O", title="Events read", axis=ticks), who)
    colour = alt.Color("value:N", title="A dot marks a false belief", scale=scale)
    cells = base.mark_rect().encode(colour, tooltip=["event:O", "who:N", "value:N"])
    false = base.transform_filter("datum['false']").mark_circle(color="white", size=18, opacity=1)
    return (cells + false).properties(width=680, height=alt.Step(22))


@unchecked()
def leaderboard(
    table: pl.DataFrame, metric: str = "per_row", sort: str = "score", reverse: bool = False
) -> Any:
    """Bars for the pooled score, a tick for the mean over tasks, and whiskers for any interval."""
    check_choice("metric", metric, METRICS)
    check_choice("order", sort, SORTS)
    key = {"score": metric, "task mean": f"{metric}_task_mean"}.get(sort, sort)
    cut = pl.when(pl.col("truncated") > 0).then(pl.format("†{}", "truncated")).otherwise(pl.lit(""))
    descending = [(key != "model") != reverse, False]
    table = table.sort(key, "model", descending=descending, nulls_last=True)
    with_origin = pl.format("{} ({})", "model", "origin")
    full_name = pl.when(pl.len().over("model") > 1).then(with_origin).otherwise("model")
    table = table.with_columns(cut=cut, name=full_name)
    partial = pl.format("{} (only {} of {} boards)", "name", "asked", pl.col("asked").max())
    is_partial = pl.col("asked") < pl.col("asked").max()
    table = table.with_columns(name=pl.when(is_partial).then(partial).otherwise("name"))
    names = alt.Axis(labelLimit=360, ticks=False)
    y = alt.Y("name:N", sort=table["name"].to_list(), title=None, axis=names)
    x: dict[str, Any] = {
        "title": f"{METRICS[metric]} (bar: pooled; tick: mean over tasks)",
        "scale": alt.Scale(domain=[0, 1]),
        "axis": alt.Axis(format="%", tickCount=5),
    }
    origins = {
        "published": "#88AADD",
        "baseline": "#aaaaaa",
        "measured": PALETTE[2],
        "imported": PALETTE[1],
    }
    origins = {name: colour for name, colour in origins.items() if name in table["origin"]}
    base = alt.Chart(table, height=alt.Step(16)).encode(y)
    scale = alt.Scale(domain=list(origins), range=list(origins.values()))
    legend = alt.Legend(title=None) if len(origins) > 1 else None
    colour = alt.Color("origin:N", scale=scale, legend=legend)
    scores = alt.layer(
        base.mark_bar(height=11).encode(alt.X(f"{metric}:Q", **x), colour),
        base.mark_rule(color="#222").encode(alt.X(f"{metric}_low:Q", **x), x2=f"{metric}_high:Q"),
        base.mark_tick(color="#222", thickness=2, size=13, opacity=1).encode(
            alt.X(f"{metric}_task_mean:Q", **x)
        ),
    ).properties(width=330)

    def column(field: str, heading: str, format: str = "") -> alt.Chart:
        text = alt.Text(field, format=format) if format else alt.Text(field)
        filled = base.transform_calculate(shown=f"isValid(datum.{field[:-2]}) ? 1 : 0")
        filled = filled.mark_text(fontSize=10.5)
        cells = filled.encode(y.axis(None), text=text, opacity=alt.Opacity("shown:Q", scale=None))
        title = alt.Title(heading.split("\n"), fontSize=10.5, anchor="middle", offset=2)
        return cells.properties(width=50, title=title)

    columns = [
        column("per_row:Q", "Per row", ".1%"),
        column("exact:Q", "Exact", ".0%"),
        column("cut:N", "Cut off"),
        column("median_tokens:Q", "Median\ntokens", ",.0f"),
        column("rows_per_1000_tokens:Q", "Right rows per\n1,000 tokens", ".2f"),
    ]
    shares = table.with_row_index().unpivot(list(METRICS), index=["index", "name", "origin"])
    printed = grids.grids(
        shares,
        "value",
        "Pooled scores",
        blocks=grids.panels(shares),
        rows=grids.places(shares["index"], shares["name"]),
        columns=shares["variable"].replace(METRICS).cast(pl.Enum(METRICS.values())),
        ranked=True,
    )
    return grids.carrying(alt.hconcat(scores, *columns, spacing=6), printed)
