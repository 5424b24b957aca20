"""The braid: each register is a row, and each value a coloured strand along it."""

from typing import Any

import altair as alt
import polars as pl

from statebench_lite.charts.theme import PALETTE, unchecked

_PASSING = ("#AA4499", "#117733", "#88AADD", "#BB9955", "#666666", "#CC6677")
# Values that last to the end get the strong colours. The others cycle, and their labels differ.
_COLOUR = (
    f"datum.survivor >= 0 ? {list(PALETTE)}[datum.survivor % {len(PALETTE)}] "
    f": {list(_PASSING)}[-datum.survivor % {len(_PASSING)}]"
)


@unchecked()
def braid(marks: Any, width: int = 720, row_height: int = 27, value_letters: int = 6) -> Any:
    """`marks` come from `tables.braid`. A `cursor` or a `suspect` among them shades its statement.

    `value_letters` is the length of the longest value, which stands before its strand.
    """
    marks = pl.DataFrame(marks, infer_schema_length=None) if isinstance(marks, list) else marks
    ticks = alt.Axis(grid=False, tickMinStep=1, format=",d")
    x = alt.X("x:Q", title="Statements done", scale=alt.Scale(nice=False, zero=False), axis=ticks)
    names = alt.Axis(
        ticks=False, domain=False, labelPadding=10 + 6 * value_letters, labelFontSize=11
    )
    y = alt.Y("register:N", sort=alt.EncodingSortField("row", op="min"), title=None, axis=names)
    faded = {"opacity": alt.Opacity("strength:Q", scale=None)}
    coloured = {"color": alt.Color("colour:N", scale=None), **faded}

    def only(*kinds: str) -> alt.Chart:
        is_kind = alt.FieldOneOfPredicate(field="mark", oneOf=list(kinds))
        return alt.Chart().transform_filter(is_kind).encode(x)

    def on_row(*kinds: str) -> alt.Chart:
        return only(*kinds).encode(y=y)

    # A live chart changes it without being built again.
    pitch = f"(datum.row_height || {row_height})"
    tips = ["step:Q", "register:N", "value:N"]
    crossing = on_row("copy").encode(detail="step:N", order="position:Q")
    outlines = alt.Scale(domain=["literal", "increment"], range=["square", "diamond"])
    shapes = alt.Shape("mark:N", scale=outlines, legend=None)
    tints = alt.Scale(domain=["cursor", "suspect"], range=["#DDE6F0", "#FBD9C4"])
    shade = alt.Fill("mark:N", scale=tints, legend=None)
    layers = [
        only("cursor", "suspect").mark_rect().encode(x2="x2:Q", fill=shade),
        on_row("track").mark_rule(color="#bbb", strokeDash=[1, 3]).encode(x2="x2:Q"),
        on_row("strand")
        .mark_rule()
        .encode(x2="x2:Q", size=alt.Size("thickness:Q", scale=None), tooltip=tips, **coloured),
        crossing.mark_line(interpolate="basis", color="white", strokeWidth=6).encode(**faded),
        crossing.mark_line(interpolate="basis", strokeWidth=3).encode(**coloured),
        on_row("literal", "increment")
        .mark_point(filled=True, size=alt.expr(f"min(95, pow({pitch}, 2) / 6)"))
        .encode(shape=shapes, tooltip=tips, **coloured),
        on_row("literal", "increment")
        .mark_text(
            align="left",
            dx=-5,
            dy=alt.expr(f"-min(11, {pitch} / 2)"),
            fontSize=9,
            color="#222",
            limit=alt.expr(f"datum.room ? datum.room * {width} - 1 : 0"),
        )
        .encode(text="text:N", **faded),
        on_row("first")
        .mark_text(align="right", dx=-6, fontSize=10, color="#222")
        .encode(text="text:N"),
        on_row("last")
        .mark_text(align="left", dx=9, fontWeight="bold", color="#222")
        .encode(text="text:N"),
    ]
    chart = alt.layer(*layers, data=marks).properties(width=width, height=alt.Step(row_height))
    look = {
        "colour": _COLOUR,
        "strength": "datum.lit ? 1 : 0.2",
        "thickness": "datum.temporary ? 2 : 3",
    }
    return chart.transform_window(position="row_number()").transform_calculate(**look)


@unchecked()
def braid_with_overview(
    marks: Any, stretches: Any, width: int = 720, **look: int
) -> alt.VConcatChart:
    """The braid of a window, over the share of lit statements in each stretch of the trace."""
    along = alt.X("x:Q", title="The whole trace (click to go there)", scale=alt.Scale(nice=False))
    base = alt.Chart(stretches).encode(along, x2="x2:Q")
    bars = base.transform_filter("datum.mark == 'bar'")
    percent = alt.Axis(format="%", values=[0, 1])
    share = alt.Y("share:Q", title="Needed", scale=alt.Scale(domain=[0, 1]), axis=percent)
    window = base.transform_filter("datum.mark == 'window'")
    whole = alt.layer(
        bars.mark_rect(color="#f4f4f4"),
        bars.mark_rect(color=PALETTE[0]).encode(share, y2=alt.datum(0)),
        window.mark_rect(filled=False, stroke=PALETTE[5], strokeWidth=2),
    )
    return alt.vconcat(
        braid(marks, width, **look), whole.properties(width=width, height=20), spacing=2
    )
