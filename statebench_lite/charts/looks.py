"""A colour, a mark and a dash for each series, such that no two can be taken for each other."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Any

import altair as alt
import polars as pl

from statebench_lite.charts.series import SHORTCUT, amount_title, ordered
from statebench_lite.charts.theme import FAMILY_COLOURS, PALETTE
from statebench_lite.readable import natural
from statebench_lite.records import ARCHITECTURES, derive_seed, short_name

SHORTCUT_GREY = "#777777"
_REPORTS_COLOURS = ("#B2182B", "#EE8866", "#CC99DD", "#762A83", "#77BBEE", "#0A58A8")
_OWN_COLOURS = {
    **FAMILY_COLOURS,
    **dict(zip(ARCHITECTURES.values(), _REPORTS_COLOURS, strict=False)),
    "LSTM": "#E69F00",
    "DeltaProduct": "#009E73",
    "Diagonal+": "#BB9955",
    "Diagonal±": "#AA4499",
    "Slots": "#111111",
    "SmolLM2-135M": "#009E73",
    "pythia-160m": "#E69F00",
    "SmolLM2-360M-Instruct": "#332288",
}
_SPARE_COLOURS = (*PALETTE, "#117733", "#EE3388", "#6E2C00", "#66CC22", "#00CCDD", "#7755FF")
_GREYS = ("#222222", "#AAAAAA", "#4D4D4D")
_FAR_ENOUGH = 150  # by `_distance`
# From the colour map viridis, light to dark.
_RAMP = "#BDDF26 #86D549 #52C569 #2AB07F #1E9B8A #25858E #2D708E #38588C #433E85 #482173 #440154"
_TRIANGLES = [f"triangle-{way}" for way in ("down", "left", "right")]
_SHAPES = ("circle", "square", "triangle-up", "diamond", "cross", *_TRIANGLES)
_BAR = "M-1.4,-0.25H1.4V0.25H-1.4Z"
_DASHES = ([6, 2], [2, 2], [8, 2, 2, 2], [1, 3])
_LEGEND_CHARACTERS = 120  # in one row


@dataclass
class Looks:
    """The series' labels in their order, and the channels that tell them apart."""

    labels: list[str]
    colour: alt.Color
    shape: alt.Shape
    dash: alt.StrokeDash
    title: str | None  # what the series are amounts of, if they are amounts


def _distance(first: str, second: str) -> float:
    """Red, green and blue count about as much as the eye makes of them."""
    if not all(re.fullmatch("#[0-9a-f]{6}", x.lower()) for x in (first, second)):
        return math.inf  # a style may also give a colour by its name
    channels = zip((2, 4, 3), bytes.fromhex(first[1:]), bytes.fromhex(second[1:]), strict=True)
    return math.sqrt(sum(weight * (a - b) ** 2 for weight, a, b in channels))


def _room(colour: str, taken: Iterable[str]) -> float:
    """How far a colour is from the nearest of the taken ones, up to what is far enough."""
    return min([_FAR_ENOUGH, *(_distance(colour, other) for other in taken)])


def recoloured(usual: list[str], own: list[str | None]) -> list[str]:
    """The author's `own` colours where there are any. A `usual` one that is near them gives way."""
    colours = [x or y for x, y in zip(own, usual, strict=False)]
    for at, colour in enumerate(list(colours)):
        if not own[at] and _room(colour, filter(None, own)) < _FAR_ENOUGH:
            colours[at] = max(_SPARE_COLOURS, key=partial(_room, taken=colours))
    return colours


def _colours(names: list[Any], column: str) -> list[str]:
    """A known name has its own colour. Any other keeps its usual one unless a rival's is near."""
    ramp = _RAMP.split()
    if 2 < len(set(names)) == len(names) <= len(ramp) and amount_title(column, names):
        return [ramp[at * (len(ramp) - 1) // (len(names) - 1)] for at in range(len(names))]
    plain = [short_name(str(name)).partition(" [")[0] for name in names]
    chosen: dict[int, str] = {}
    for at, name in enumerate(plain):
        if name in _OWN_COLOURS and _OWN_COLOURS[name] not in chosen.values():
            chosen[at] = _OWN_COLOURS[name]

    for at in (at for at in range(len(names)) if at not in chosen):
        usual = [PALETTE[derive_seed(plain[at]) % len(PALETTE)]] if column == "model" else []
        first = _GREYS if str(names[at]).startswith("baseline/") else usual
        room = partial(_room, taken=[SHORTCUT_GREY, *chosen.values()])
        chosen[at] = max([*first, *_SPARE_COLOURS], key=room)
    return [chosen[at] for at in range(len(names))]


def _shapes(names: list[Any]) -> list[str]:
    """The report's architectures have its marks, and any other the least used."""
    shapes: list[str] = []
    for name in names:
        if name in ARCHITECTURES.values() and names.count(name) == 1:
            shapes.append("square" if "RoPE" in name or "±" in name else "circle")
        else:
            shapes.append(min(_SHAPES, key=shapes.count))
    return shapes


def looks(table: pl.DataFrame, column: str, with_shortcut: bool = False) -> Looks:
    """For the `series` of a table, whose names are in `column`."""
    order = [*ordered(table[column]), None]
    pairs = table.select(name=column, label="series").unique().rows()
    pairs.sort(key=lambda pair: (order.index(pair[0]), natural(pair[1])))
    names, labels = [name for name, _ in pairs], [label for _, label in pairs]
    patterns = cycle(_DASHES)
    dashes = [next(patterns) if str(name).startswith("baseline/") else [1, 0] for name in names]
    colours, shapes = _colours(names, column), _shapes(names)
    if with_shortcut:
        labels.append(SHORTCUT)
        colours.append(SHORTCUT_GREY)
        shapes.append(_BAR)
        dashes.append([1, 0])
    columns = max(1, min(4, _LEGEND_CHARACTERS // (max(map(len, labels)) + 6)))
    title = amount_title(column, names)
    legend = alt.Legend(title=title, columns=columns, symbolOpacity=1, symbolSize=70)
    return Looks(
        labels,
        alt.Color("series:N", scale=alt.Scale(domain=labels, range=colours), legend=legend),
        alt.Shape("series:N", scale=alt.Scale(domain=labels, range=shapes), legend=legend),
        alt.StrokeDash("series:N", scale=alt.Scale(domain=labels, range=dashes), legend=None),
        title,
    )
