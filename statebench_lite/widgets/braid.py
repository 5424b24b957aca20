"""A window of the braid in a live chart, sized to fit one screen."""

from collections.abc import Sequence
from functools import cache

import altair as alt
import numpy as np

from statebench_lite import charts
from statebench_lite.charts.theme import spec_of, unchecked
from statebench_lite.records import Row
from statebench_lite.suites.traces import tables
from statebench_lite.suites.traces.render import Rendering
from statebench_lite.widgets.base import LiveChart

_ROWS_HEIGHT, _WIDTH = 265, 520  # pixels
_ROW_HEIGHT_SIGNAL = "concat_0_y_step"  # as Vega-Lite names it


@cache
@unchecked()
def _spec(letters: int) -> Row:
    marks, stretches = alt.NamedData("marks"), alt.NamedData("stretches")
    return spec_of(
        charts.braid_with_overview(marks, stretches, _WIDTH - 14 * letters, value_letters=letters)
    )


def draw_braid(
    chart: LiveChart,
    rendering: Rendering,
    step: int,
    lit: np.ndarray | None,
    suspects: Sequence[int] = (),
) -> None:
    """A window around `step`, counted from 1, with that statement and the `suspects` shaded. Words get less room."""
    trace, letters = rendering.trace, min(10, max(map(len, rendering.vocabulary.values)))
    window = 28 if letters <= 3 else 16
    start = max(0, min(step - window // 2, len(trace) - window))
    stop = min(len(trace), start + window)
    cursor = [{"mark": "cursor", "x": step - 1, "x2": step}]
    stretches = tables.overview(trace.depends_on() if lit is None else lit, start, stop)
    height = max(12, min(27, _ROWS_HEIGHT // trace.num_registers))
    marks = [
        mark | {"row_height": height}
        for mark in cursor + tables.braid(rendering, start, stop, lit, suspects)
    ]
    chart.draw(_spec(letters), {_ROW_HEIGHT_SIGNAL: height}, marks=marks, stretches=stretches)
