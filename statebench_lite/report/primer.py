"""A few short traces to step through in all four families, for a reader who is new to them."""

from typing import Any

import altair as alt
import polars as pl

from statebench_lite.charts.series import faceted
from statebench_lite.charts.theme import labelled, unchecked
from statebench_lite.records import Row
from statebench_lite.suites.traces.making.trace import Trace, traces

TITLE = "What is state tracking?"
TEXT = (
    "A model reads a program, and must tell the final value of every variable. Here is one such "
    "trace in four families: in R-trivial a value never changes, in Aperiodic a new value replaces "
    "it, in Soluble it counts round, and in General finite values change places. Drag the step, "
    "and try to keep track of the values yourself."
)
_SEEDS, _VARIABLES, _LENGTH = (13, 2, 5), 3, 9


def _steps(trace: Trace) -> list[Row]:
    rows: list[Row] = []
    rendering = trace.render()
    words = rendering.vocabulary
    for statement, state in zip(rendering.statements(), trace.states()[1:], strict=True):
        pairs = zip(words.names, state, strict=True)
        values = [f"{name}={words.value(value)}" for name, value in pairs if value >= 0]
        rows.append({"step": len(rows) + 1, "statement": statement, "state": "  ".join(values)})
    return rows


@unchecked()
def chart() -> Any:
    """Each family's statements up to a step, over the values that they leave."""
    steps = pl.DataFrame(
        {"trace": number, "family": family, **row}
        for number, seed in enumerate(_SEEDS, 1)
        for family, trace in traces(seed, _VARIABLES, _LENGTH, resets=3).items()
        for row in _steps(trace)
    )
    last = steps.select(pl.max("step")).item()
    numbers = list(range(1, len(_SEEDS) + 1))
    which = alt.param("trace", 1, alt.binding_select(options=numbers, name="Trace "))
    step = alt.param("step", last // 2, alt.binding_range(min=1, max=last, step=1, name="Step "))
    lines = alt.Chart().transform_filter("datum.trace == trace")
    now = lines.transform_filter("datum.step == step")
    y = alt.Y("step:O", axis=None)
    faded = alt.condition("datum.step <= step", alt.value(1), alt.value(0.25))
    text: dict[str, Any] = {"align": "left", "x": 4, "fontSize": 12}
    panel = alt.layer(
        now.mark_rect(color="#FDE5CB").encode(y),
        lines.mark_text(**text).encode(y, text="statement:N", opacity=faded),
        now.mark_text(y=16 * last + 14, fontWeight="bold", **text).encode(text="state:N"),
    ).properties(width=170, height=16 * last)
    whole = faceted(panel, labelled(steps), "family", None, labelAnchor="start")
    whole.params = [which.param, step.param]
    return whole
