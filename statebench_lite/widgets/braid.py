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
from statebench_lite.widgets import base

NOTHING = -1  # what Follow holds in the place of a register's number
_ROWS_HEIGHT, _WIDTH = 265, 520  # pixels
_ROW_HEIGHT_SIGNAL = "concat_0_y_step"  # as Vega-Lite names it


@cache
@unchecked()
def _spec(letters: int) -> Row:
    marks, stretches = alt.NamedData("marks"), alt.NamedData("stretches")
    return spec_of(
        charts.braid_with_overview(marks, stretches, _WIDTH - 14 * letters, value_letters=letters)
    )


class Braid:
    """The `chart`, the sentences `about` it, and its `controls`, which are `step` and `follow`."""

    def __init__(self, step: int = 1) -> None:
        self.step, stepping = base.stepper("Step", step, first=1)
        self.follow = base.menu("Follow", 190, [("nothing", NOTHING)])
        self.controls = base.row_of(stepping, self.follow)
        self.about, self.chart = w.HTML(), base.LiveChart(self._jump)
        self._lit_for: tuple[object, int] | None = None

    def _jump(self, datum: Row) -> None:
        self.step.value = datum.get("step") or round(datum.get("x2", self.step.value))

    def fit(self, rendering: Rendering, follow: int = NOTHING, step: int | None = None) -> None:
        """Fits the controls to a trace. The next drawing is at `step`, if one is given."""
        names = rendering.vocabulary.names[: rendering.trace.num_registers]
        options = (("nothing", NOTHING), *((name, at) for at, name in enumerate(names)))
        base.offer(self.follow, options, follow)
        self.step.max = len(rendering.trace)
        if step is not None:
            self.step.value, self._lit_for = step, (rendering.trace, self.follow.value)

    def _window(self, size: int) -> tuple[int, int]:
        start = max(0, min(self.step.value - size // 2, self.step.max - size))
        return start, min(self.step.max, start + size)

    def draw(self, rendering: Rendering, suspects: Sequence[int] = ()) -> None:
        """A window around the step, which is shaded, as the `suspects` are.

        With a register to follow, only the statements behind its final value are lit. If a new
        register or trace would light nothing in the window, the step goes to the last of them.
        """
        trace, follow = rendering.trace, self.follow.value
        letters = min(10, max(map(len, rendering.vocabulary.values)))
        size, is_following = 28 if letters <= 3 else 16, follow != NOTHING
        needed = trace.depends_on(follow if is_following else None)
        last = int(np.flatnonzero(needed)[-1]) + 1
        is_dark = is_following and not needed[slice(*self._window(size))].any()
        is_new, self._lit_for = self._lit_for != (trace, follow), (trace, follow)
        if is_dark and is_new:
            self.step.value, is_dark = last, False

        start, stop = self._window(size)
        cursor = [{"mark": "cursor", "x": self.step.value - 1, "x2": self.step.value}]
        height = max(12, min(27, _ROWS_HEIGHT // trace.num_registers))
        marks = tables.braid(rendering, start, stop, needed if is_following else None, suspects)
        self.chart.draw(
            _spec(letters),
            {_ROW_HEIGHT_SIGNAL: height},
            marks=[mark | {"row_height": height} for mark in cursor + marks],
            stretches=tables.overview(needed, start, stop),
        )
        what = f"The final value of {self.follow.label}" if is_following else "The whole answer"
        key = "Squares are literals, diamonds increments, and curves copies."
        hint = f"None of them is near this step, and the last is at {last:,}." if is_dark else key
        self.about.value = base.text(
            f"{what} depends on {np.count_nonzero(needed):,} of {len(trace):,} statements in the "
            f"{FAMILY_LABELS[trace.family]} trace. {hint} {about_temporary(rendering)}"
        )


def about_temporary(rendering: Rendering) -> str:
    """A sentence on TMP, under its name in this format, if the trace has it."""
    if not rendering.trace.has_temporary:
        return ""
    name = rendering.vocabulary.names[rendering.trace.num_variables]
    return f"The spare register, {name}, holds one value while two variables are swapped."
