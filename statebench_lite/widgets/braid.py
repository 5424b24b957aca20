"""A window of the braid in a live chart, sized to fit one screen."""

from collections.abc import Sequence
from functools import cache

import altair as alt
import ipywidgets as w
import numpy as np

from statebench_lite import charts
from statebench_lite.charts.theme import spec_of, unchecked
from statebench_lite.records import FAMILY_LABELS, Row
from statebench_lite.suites.traces import tables
from statebench_lite.suites.traces.rendering.render import Rendering
from statebench_lite.widgets.base import LiveChart, narrow

_ROWS_HEIGHT, _WIDTH = 265, 520  # pixels
_ROW_HEIGHT_SIGNAL = "concat_0_y_step"  # as Vega-Lite names it


@cache
@unchecked()
def _spec(letters: int) -> Row:
    marks, stretches = alt.NamedData("marks"), alt.NamedData("stretches")
    return spec_of(
        charts.braid_with_overview(marks, stretches, _WIDTH - 14 * letters, value_letters=letters)
    )


def clickable_braid(step: w.Widget) -> LiveChart:
    """A chart in which a click on a statement, or on the overview, moves the slider `step`."""

    def jump(datum: Row) -> None:
        step.value = datum.get("step") or round(datum.get("x2", step.value))

    return LiveChart(jump)


def follow_menu() -> w.Widget:
    """For choosing the register whose strand is lit. Its value is a register's number, or -1."""
    return narrow(w.Dropdown(options=[("nothing", -1)], description="Follow"), 190)


def list_registers(menu: w.Widget, rendering: Rendering, chosen: int) -> None:
    """Fills a `follow_menu`, in one message to the browser."""
    names = rendering.vocabulary.names[: rendering.trace.num_registers]
    options = (("nothing", -1), *((name, register) for register, name in enumerate(names)))
    with menu.hold_sync():
        if options != menu.options:
            menu.options = options
        menu.value = chosen if chosen < len(names) else -1


def draw_braid(
    chart: LiveChart,
    rendering: Rendering,
    step: int,
    follow: int = -1,
    suspects: Sequence[int] = (),
) -> str:
    """A window around `step`, counted from 1. Returns the sentences that explain it.

    That statement and the `suspects` are shaded. With a register to `follow`, only the statements
    behind its final value are lit.
    """
    trace, letters = rendering.trace, min(10, max(map(len, rendering.vocabulary.values)))
    needed = trace.depends_on(follow if follow >= 0 else None)
    window = 28 if letters <= 3 else 16
    start = max(0, min(step - window // 2, len(trace) - window))
    stop = min(len(trace), start + window)
    cursor = [{"mark": "cursor", "x": step - 1, "x2": step}]
    stretches = tables.overview(needed, start, stop)
    height = max(12, min(27, _ROWS_HEIGHT // trace.num_registers))
    marks = tables.braid(rendering, start, stop, needed if follow >= 0 else None, suspects)
    marks = [mark | {"row_height": height} for mark in cursor + marks]
    chart.draw(_spec(letters), {_ROW_HEIGHT_SIGNAL: height}, marks=marks, stretches=stretches)
    what = "The whole answer"
    if follow >= 0:
        what = f"The final value of {rendering.vocabulary.names[follow]}"
    return (
        f"{what} depends on {np.count_nonzero(needed):,} of {len(trace):,} statements in the "
        f"{FAMILY_LABELS[trace.family]} trace. Squares are literals, diamonds increments, and "
        f"curves copies. {about_temporary(rendering)}"
    )


def about_temporary(rendering: Rendering) -> str:
    """A sentence on TMP, under its name in this format, if the trace has it."""
    if not rendering.trace.has_temporary:
        return ""
    name = rendering.vocabulary.names[rendering.trace.num_variables]
    return f"The spare register, {name}, holds one value while two variables are swapped."
