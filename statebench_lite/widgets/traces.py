"""The trace explorer."""

from functools import cache, lru_cache

import altair as alt
import ipywidgets as w
import numpy as np

from statebench_lite import charts
from statebench_lite.charts.theme import spec_of
from statebench_lite.errors import MAX_LENGTH, InputError, check_choice, check_range
from statebench_lite.records import FAMILY_LABELS, Row, trace_family
from statebench_lite.suites.traces import tables
from statebench_lite.suites.traces.formatting import BUILT_IN, DEFAULT_FORMAT, FILLER_LEVELS, load_format
from statebench_lite.suites.traces.plans import RELEASE_LENGTHS
from statebench_lite.suites.traces.render import Rendering
from statebench_lite.suites.traces.trace import Trace, traces
from statebench_lite.widgets.base import Explorer, LiveChart, block, grid, row_of, stepper, text

_WINDOW = 32  # statements in the braid
_NEIGHBOURS = 3
_PROMPT_LINES = 300
_matched = lru_cache(4)(traces)


@cache
def _spec() -> Row:
    return spec_of(charts.braid_with_overview(alt.NamedData("marks"), alt.NamedData("stretches")))


def draw_braid(
    chart: LiveChart, rendering: Rendering, step: int, lit: np.ndarray | None, suspects: list[int] | None = None
) -> None:
    """A window around `step`, counted from 1, with that statement or the `suspects` shaded."""
    trace = rendering.trace
    start = max(0, min(step - _WINDOW // 2, len(trace) - _WINDOW))
    stop = min(len(trace), start + _WINDOW)
    shaded = [
        {"mark": "suspect" if suspects else "cursor", "x": at - 1, "x2": at}
        for at in ([step] if suspects is None else suspects)
        if start < at <= stop
    ]
    stretches = tables.overview(trace.depends_on() if lit is None else lit, start, stop)
    chart.draw(_spec(), marks=shaded + tables.braid(rendering, start, stop, lit), stretches=stretches)


class TraceExplorer(Explorer):
    """Steps through one source in its four families or, given `trace`, through that trace alone."""

    def __init__(
        self,
        trace: Trace | None = None,
        *,
        family: str = "periodic",
        length: int = 8,
        num_variables: int = 8,
        num_values: int = 100,
        seed: int = 13,
        format: str = DEFAULT_FORMAT,
        filler_proportion: float = 0.0,
        filler_distraction: str = "easy",
        step: int = 13,
        follow: int | str | None = None,
    ) -> None:
        if not isinstance(trace, Trace | None):
            raise InputError('the explorer takes one trace, such as sb.traces()["periodic"] or sb.parse(text)')
        check_choice("filler level", filler_distraction, FILLER_LEVELS)
        check_range("the step", step, 1, 2 * MAX_LENGTH)
        if isinstance(follow, str):
            named = trace or _matched(seed, num_variables, length, num_values=num_values)[trace_family(family)]
            follow = named.render(format).vocabulary.register(follow)
        self._own = trace
        self.family = w.Dropdown(
            options=[(label, key) for key, label in FAMILY_LABELS.items()],
            value=trace_family(family),
            description="Family",
        )
        lengths = [(f"{count:,}", count) for count in sorted({*RELEASE_LENGTHS, length})]
        self.length = w.SelectionSlider(options=lengths, value=length, description="Length")
        self.num_variables = w.IntSlider(num_variables, min=2, max=max(16, num_variables), description="Variables")
        self.num_values = w.SelectionSlider(
            options=sorted({2, 5, 10, 20, 100, 1000, num_values}), value=num_values, description="Values"
        )
        self.seed = w.IntSlider(seed, min=min(0, seed), max=max(100, seed), description="Seed")
        self.format = w.Dropdown(options=list(dict.fromkeys([*BUILT_IN, format])), value=format, description="Format")
        self.filler = w.FloatSlider(
            filler_proportion, min=0, max=max(0.9, filler_proportion), step=0.05, description="Filler"
        )
        self.level = w.Dropdown(options=FILLER_LEVELS, value=filler_distraction, description="Filler level")
        self.follow = w.Dropdown(
            options=[("nothing", -1), ("", follow)], value=-1 if follow is None else follow, description="Follow"
        )
        self.step, stepping = stepper("Step", step)
        self.statements, self.dependence, self.prompt = w.HTML(), w.HTML(), w.HTML()
        chart = LiveChart(self._jump)
        shaping = [] if trace else [self.family, self.length, self.num_variables, self.num_values, self.seed]
        controls = [*shaping, self.format, self.filler, self.level, self.follow]
        super().__init__(
            [row_of(*controls), stepping, self.statements, self.dependence, chart, self.prompt],
            [*controls, self.step],
            chart,
        )

    def _jump(self, datum: Row) -> None:
        self.step.value = datum.get("step") or round(datum.get("x2", self.step.value))

    def code(self) -> str:
        """The line that opens this view again."""
        shape = {
            "family": self.family,
            "length": self.length,
            "num_variables": self.num_variables,
            "num_values": self.num_values,
            "seed": self.seed,
        }
        view = {
            "format": self.format,
            "filler_proportion": self.filler,
            "filler_distraction": self.level,
            "step": self.step,
        }
        view |= {"follow": self.follow} if self.follow.value >= 0 else {}
        options = [f"{name}={control.value!r}" for name, control in (view if self._own else shape | view).items()]
        return f"sb.widgets.TraceExplorer({', '.join(['trace'] * bool(self._own) + options)})"

    def draw(self) -> None:
        size = (self.seed.value, self.num_variables.value, self.length.value)
        shown = {self._own.family: self._own} if self._own else _matched(*size, num_values=self.num_values.value)
        trace, format = self._own or shown[self.family.value], load_format(self.format.value)
        rendering = trace.render(format, round(self.filler.value, 6), self.level.value)
        names = rendering.vocabulary.names[: trace.num_registers]
        options, followed = (
            (("nothing", -1), *((name, register) for register, name in enumerate(names))),
            self.follow.value,
        )
        if options != self.follow.options:
            self.follow.options = options
            self.follow.value = followed if followed < len(names) else -1
        self.step.max = len(trace)
        self.step.value = step = max(1, self.step.value)

        lit = trace.depends_on(self.follow.value if self.follow.value >= 0 else None)
        what = f"The final value of {names[self.follow.value]}" if self.follow.value >= 0 else "The whole answer"
        self.dependence.value = text(
            f"{what} depends on {np.count_nonzero(lit):,} of {len(trace):,} statements in the "
            f"{FAMILY_LABELS[trace.family]} trace. Squares are literals, diamonds increments, and curves copies."
        )
        draw_braid(self.chart, rendering, step, lit if self.follow.value >= 0 else None)
        # A family that the format cannot express is shown as code.
        able = {name: not format.obstacle(name, one.num_variables, one.num_values) for name, one in shown.items()}
        renderings = [one.render(format if able[name] or self._own else DEFAULT_FORMAT) for name, one in shown.items()]
        for other, is_able in zip(renderings, able.values(), strict=True):
            other.vocabulary = rendering.vocabulary if is_able else other.vocabulary
        self.statements.value = _side_by_side(renderings, step)
        self.prompt.value = (
            block("The prompt", rendering.prompt(_PROMPT_LINES))
            + block("Its answer", rendering.completion())
            + block("This view", self.code())
        )


def _side_by_side(renderings: list[Rendering], step: int) -> str:
    """The statements around `step`, marked where the families differ at it, and every register before and after."""
    first = renderings[0].trace
    start, stop = max(0, step - 1 - _NEIGHBOURS), min(len(first), step + _NEIGHBOURS)
    labels = [FAMILY_LABELS[rendering.trace.family] for rendering in renderings]
    differs = len({tuple(rendering.trace.program[step - 1]) for rendering in renderings}) > 1
    numbers = [f"{'▶ ' * (at == step)}{at:,}" for at in range(start + 1, stop + 1)]
    lines = zip(numbers, *(rendering.statements(start, stop) for rendering in renderings), strict=True)
    statements = grid(["Step", *labels], lines, lambda row, column: start + row + 1 == step and (differs or not column))
    rows = []
    for label, rendering in zip(labels, renderings, strict=True):
        before, after = (
            [rendering.vocabulary.value(value) or "·" for value in state]
            for state in rendering.trace.states(step - 1, step)
        )
        target = first.program[step - 1, 1]
        rows.append(
            [
                label,
                *(
                    f"{old} → {new}" if i == target else old
                    for i, (old, new) in enumerate(zip(before, after, strict=True))
                ),
            ]
        )
    names = renderings[-1].vocabulary.names[: first.num_registers]
    return statements + grid(["Before → after", *names], rows, lambda _, column: column == target + 1)
