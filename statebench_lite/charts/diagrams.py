"""Pictures of traces and of their families that involve no model."""

from typing import Any

import altair as alt
import polars as pl

from statebench_lite.charts.braid import braid
from statebench_lite.charts.theme import PALETTE, family_colour, labelled, unchecked
from statebench_lite.records import FAMILY_LABELS


@unchecked()
def statements(steps: pl.DataFrame) -> Any:
    """The four families side by side, from `tables.side_by_side`, shaded by what each statement reads."""
    kinds = alt.Scale(
        domain=["nothing", "its own value", "another register"],
        range=["#f4f4f4", "#F8D9A0", "#B9DCF2"],
    )
    top = alt.Axis(orient="top", labelAngle=0, labelFontSize=12)
    cells = alt.Chart(labelled(steps), width=680, height=alt.Step(19)).encode(
        alt.X("family:N", sort=list(FAMILY_LABELS.values()), title=None, axis=top),
        alt.Y("step:O", title="Statement"),
    )
    shaded = cells.mark_rect(stroke="white").encode(
        alt.Color("reads:N", scale=kinds, title="The statement reads")
    )
    return shaded + cells.mark_text().encode(text="statement:N")


@unchecked()
def with_choices(strands: Any, options: pl.DataFrame) -> Any:
    """A braid with the five choices of `tables.choices` beside it, each value in its strand's colour."""
    survivors = (
        options.filter(pl.col("text").str.contains("★"))["value"]
        .unique(maintain_order=True)
        .to_list()
    )
    colours = alt.Scale(
        domain=survivors, range=[PALETTE[at % len(PALETTE)] for at in range(len(survivors))]
    )
    bare = alt.Axis(labelAngle=0, ticks=False, domain=False, labelFontSize=12)
    panel = alt.Chart(options, width=alt.Step(32), height=alt.Step(27)).mark_text(
        fontWeight="bold", fontSize=12
    )
    panel = panel.encode(
        alt.X("text:N", title="Choices (the star is right)", axis=bare),
        alt.Y("row:O", axis=None),
        alt.Color("value:N", scale=colours, legend=None),
        text="value:N",
    )
    return alt.hconcat(strands, panel).resolve_scale(color="independent")


@unchecked()
def wrong_line(marks: Any, lines: pl.DataFrame) -> Any:
    """A stretch of braid beside the lines of a reply, from `tables.wrong_line`, with the first wrong one shaded."""
    rows = alt.Chart(lines, width=330, height=alt.Step(20)).encode(
        alt.Y(
            "line:O",
            title="Line of the reply",
            axis=alt.Axis(minExtent=32, ticks=False, domain=False),
        )
    )
    shade = rows.transform_filter("datum.wrong").mark_rect(color="#FBD9C4")
    return alt.hconcat(
        braid(marks, width=360),
        shade + rows.mark_text(align="left", x=4, limit=325).encode(text="text:N"),
    )


@unchecked()
def shells(classes: pl.DataFrame) -> Any:
    """Nested classes, the innermost first, each with its `family`, an `example` and a line of `facts`."""
    base = alt.Chart(
        labelled(classes).with_row_index("level").reverse(), width=560, height=300
    ).transform_calculate(
        left="48 - 16 * datum.level",
        right="512 + 16 * datum.level",
        top="195 - 65 * datum.level",
        bottom="264 + 12 * datum.level",
        middle="280",
        ink="datum.level > 1 ? 'white' : 'black'",
    )
    corner = (alt.X("left:Q", scale=None), alt.Y("top:Q", scale=None))
    text = base.encode(alt.X("middle:Q", scale=None), corner[1], alt.Fill("ink:N", scale=None))
    shell = base.mark_rect(cornerRadius=22, stroke="white", strokeWidth=2)
    return alt.layer(
        shell.encode(*corner, family_colour(legend=None), x2="right:Q", y2="bottom:Q"),
        text.mark_text(dy=17, fontSize=15, fontWeight="bold").encode(text="family:N"),
        text.mark_text(dy=35, fontSize=12).encode(text="example:N"),
        text.mark_text(dy=51, fontSize=11).encode(text="facts:N"),
    )
