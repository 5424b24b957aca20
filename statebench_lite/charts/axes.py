"""The horizontal axis of a curve. A tick's label is exactly the value at which it stands."""

import json
import math
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import altair as alt
import polars as pl

from statebench_lite.readable import rounded_size

_SHARES = {"padding": "Share of filler", "sensitivity": "Sensitivity coverage"}
_COUNTS = {
    "length": "Length",
    "assignments": "Assignments",
    "tokens": "Prompt tokens",
    "dependency": "Longest dependency",
    "variables": "Variables",
    "resets": "Resets",
    "parameters": "Parameters",
}
_MOST_TICKS = 6.5
_MARGIN = 1.4  # the factor by which a log axis goes beyond its data


def _spaced(values: list[float], place: Callable[[float], float]) -> list[float]:
    """As many of the values as have room for a label."""
    room = (place(values[-1]) - place(values[0])) / _MOST_TICKS
    kept = values[:1]
    for value in values[1:]:
        if place(value) - place(kept[-1]) >= room:
            kept.append(value)
    return kept


def _narrowest_gap(values: list[float], place: Callable[[float], float]) -> float:
    places = list(map(place, values))
    return min(((b - a) / (places[-1] - places[0]) for a, b in pairwise(places)), default=1)


def _in_full(value: float) -> str:
    """As 4,096 or 0.25, but as 1.3B where that is exact."""
    is_large_and_round = value >= 1e6 and value == float(f"{value:.3g}")
    return rounded_size(value) if is_large_and_round else f"{value:,.12g}"


def _numbers(ticks: list[float]) -> list[str]:
    """As 16k where all are whole thousands, and otherwise in full."""
    is_round = max(ticks) >= 10_000 and all(x < 1000 or x % 1000 == 0 for x in ticks)

    def label(value: float) -> str:
        is_short = is_round and 1000 <= value < 1e6
        return f"{value / 1e3:.0f}k" if is_short else _in_full(value)

    return list(map(label, ticks))


def _channel(
    title: str, scale: alt.Scale, ticks: list[float], labels: list[str], **look: Any
) -> alt.X:
    text = f"{json.dumps(labels)}[indexof({json.dumps(ticks)}, datum.value)]"
    look = {"labelOverlap": True, "labelSeparation": 3} | look
    axis = alt.Axis(values=ticks, labelExpr=text, grid=False, **look)
    return alt.X("x:Q", title=title, scale=scale, axis=axis)


def horizontal(
    axis: str, values: list[float], title: str | None, words: Mapping[float, str]
) -> alt.X:
    """For the column `x`. `words` name the positions, where those are only ranks.

    Counts of statements and the like get a log scale. Any other number, such as a checkpoint's
    step, gets the scale that keeps its values furthest apart.
    """
    title, distinct = title or (_SHARES | _COUNTS).get(axis, axis), sorted(set(values))
    low, high = distinct[0], distinct[-1]
    if words:
        scale = alt.Scale(domain=[min(words) - 0.4, max(words) + 0.4], nice=False, zero=False)
        angle = -35 if sum(map(len, words.values())) > 24 else 0
        look = {"labelOverlap": False, "labelAngle": angle}
        return _channel(title, scale, list(words), list(words.values()), **look)
    if axis in _SHARES:
        shares = alt.Axis(format="%", tickCount=4)
        return alt.X("x:Q", title=title, scale=alt.Scale(domain=[0, 1]), axis=shares)
    smallest = min((value for value in distinct if value > 0), default=1)

    def logarithm(value: float) -> float:
        return math.log(max(value, smallest / 2))

    is_even = _narrowest_gap(distinct, float) >= _narrowest_gap(distinct, logarithm) - 1e-9
    if low < 0 or (is_even and axis not in _COUNTS):
        ticks, margin = _spaced(distinct, float), (high - low) / 16 or 1
        scale = alt.Scale(domain=[low - margin, high + margin], nice=False, zero=False)
        return _channel(title, scale, ticks, _numbers(ticks))
    is_grid = len(distinct) <= 8 or all(value % 1000 == 0 for value in distinct)
    if axis not in _COUNTS or axis == "parameters" or (axis in ("length", "variables") and is_grid):
        ticks = _spaced(distinct, logarithm)
    else:
        first, last = math.log2(smallest / _MARGIN), math.log2(max(high, 1) * _MARGIN)
        powers = range(math.ceil(first), math.floor(last) + 1)
        ticks = [2**power for power in powers[:: math.ceil(len(powers) / 5) or 1]]
        ticks = [0, *ticks] if low == 0 else ticks or [low]
    scale = alt.Scale(type="log", domain=[low / _MARGIN, high * _MARGIN or 1], nice=False)
    if low == 0:
        scale.type, scale.constant = "symlog", smallest / 2
    labels = list(map(rounded_size, ticks)) if axis == "parameters" else _numbers(ticks)
    return _channel(title, scale, ticks, labels)


def positions_in_words(
    points: pl.DataFrame, panel: list[str], axis: str, words: Mapping[float, str]
) -> tuple[list[float], list[str]]:
    """Each point's column in a table, and its name. A bin is named by the range of its points."""

    def name(x: float) -> str:
        if words or axis in _SHARES:
            return words[x] if words else f"{100 * x:.3g}%"
        is_rough = axis in _COUNTS and x >= 100  # the mean of a bin
        return rounded_size(x) if axis == "parameters" else _in_full(round(x) if is_rough else x)

    column = [*panel, "bin" if "bin" in points else "x"]
    ends = points.select(low=pl.min("x").over(column), high=pl.max("x").over(column))
    return ends["low"].to_list(), ["–".join(dict.fromkeys(map(name, x))) for x in ends.rows()]
