"""Pictures of traces and of their families that involve no model."""

import textwrap
from typing import Any

import altair as alt
import polars as pl

from statebench_lite.charts.theme import PALETTE, RIGID, labelled, unchecked
from statebench_lite.records import FAMILY_LABELS

# Of `shells`, in pixels: they fill 7 inches.
_WIDTH, _INSET, _NAME_WIDTH, _FONT_SIZE, _LINE_HEIGHT, _LETTER_WIDTH = 666, 5, 100, 11, 13, 5.3
_HEADINGS = {
    "example": "Example",
    "building_blocks": "Building blocks",
    "logic": "Logic",
    "architectures": "Architectures",
}
_TINTS = ("#FFF6EC", "#FDE5CB", "#FAD0A5", "#F6B77C")


@unchecked()
def statements(steps: pl.DataFrame) -> Any:
    """The four families from `tables.side_by_side`, shaded by what each statement reads."""
    reads = ["nothing", "its own value", "another register"]
    kinds = alt.Scale(domain=reads, range=["#f4f4f4", "#F8D9A0", "#B9DCF2"])
    top = alt.Axis(orient="top", labelAngle=0, labelFontSize=12)
    cells = alt.Chart(labelled(steps), width=680, height=alt.Step(19)).encode(
        alt.X("family:N", sort=list(FAMILY_LABELS.values()), title=None, axis=top),
        alt.Y("step:O", title="Statement"),
    )
    colour = alt.Color("reads:N", scale=kinds, title="The statement reads")
    shaded = cells.mark_rect(stroke="white").encode(colour)
    return shaded + cells.mark_text().encode(text="statement:N")


@unchecked()
def with_choices(strands: Any, options: pl.DataFrame) -> Any:
    """A braid beside the choices of `tables.choices`, each value in its strand's colour."""
    right = options.filter(pl.col("text").str.contains("★"))
    survivors = right["value"].unique(maintain_order=True).to_list()
    hues = [PALETTE[at % len(PALETTE)] for at in range(len(survivors))]
    colours = alt.Scale(domain=survivors, range=hues)
    bare = alt.Axis(labelAngle=0, ticks=False, domain=False, labelFontSize=12)
    panel = alt.Chart(options, width=alt.Step(32), height=alt.Step(27)).mark_text(
        fontWeight="bold", fontSize=12
    )
    x = alt.X("text:N", title="Choices (the star is right)", axis=bare)
    colour = alt.Color("value:N", scale=colours, legend=None)
    panel = panel.encode(x, alt.Y("row:O", axis=None), colour, text="value:N")
    return alt.hconcat(strands, panel).resolve_scale(color="independent")


def _in_lines(text: str, width: float) -> list[str]:
    paragraphs = text.split("\n")
    return [x for part in paragraphs for x in textwrap.wrap(part, int(width / _LETTER_WIDTH))]


@unchecked()
def shells(classes: pl.DataFrame, footnote: str = "") -> Any:
    """Nested classes, the innermost first. Each has its `family`, and texts in a row beside that.

    Those are in the columns `example`, `building_blocks`, `logic` and `architectures`.
    """
    rows = labelled(classes).to_dicts()
    columns = [name for name in _HEADINGS if name in classes]
    margin = _INSET * len(rows) + 3
    pitch = (_WIDTH - 2 * margin - _NAME_WIDTH) / len(columns)
    lefts = {name: margin + _NAME_WIDTH + at * pitch for at, name in enumerate(columns)}
    bold = [{"x": left, "y": 11, "text": _HEADINGS[name]} for name, left in lefts.items()]
    plain, boxes, top = [], [], 19
    for level, row in enumerate(reversed(rows)):
        boxes.append({"family": row["family"], "x": level * _INSET, "y": top})
        bold.append({"x": margin, "y": top + 18, "text": row["family"]})
        cells = {left: _in_lines(row[name], pitch - 6) for name, left in lefts.items()}
        plain += [{"x": x, "y": top + 18, "text": "\n".join(own)} for x, own in cells.items()]
        top += max(map(len, cells.values())) * _LINE_HEIGHT + 16
    for level, box in enumerate(boxes):
        box |= {"x2": _WIDTH - box["x"], "y2": top + (len(rows) - 1 - level) * _INSET}
    height = top + len(rows) * _INSET
    notes = _in_lines(" ".join(footnote.split()), _WIDTH)
    plain.append({"x": 0, "y": height + 10, "text": "\n".join(notes)})

    def layer(marks: list[dict[str, Any]]) -> alt.Chart:
        at = alt.X("x:Q", scale=None), alt.Y("y:Q", scale=None)
        return alt.Chart(pl.DataFrame(marks, infer_schema_length=None)).encode(*at)

    tints = alt.Scale(domain=list(FAMILY_LABELS.values()), range=list(_TINTS))
    outlines = layer(boxes).mark_rect(cornerRadius=9, stroke="#C2570A", strokeWidth=0.7)
    text: dict[str, Any] = {"align": "left", "baseline": "alphabetic", "lineBreak": "\n"}
    return alt.layer(
        outlines.encode(alt.Fill("family:N", scale=tints, legend=None), x2="x2:Q", y2="y2:Q"),
        layer(bold).mark_text(fontSize=12, fontWeight="bold", **text).encode(text="text:N"),
        layer(plain)
        .mark_text(fontSize=_FONT_SIZE, lineHeight=_LINE_HEIGHT, **text)
        .encode(text="text:N"),
    ).properties(width=_WIDTH, height=height, usermeta={RIGID: _FONT_SIZE})
