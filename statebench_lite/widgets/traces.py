"""The trace explorer."""

import math
from functools import lru_cache

import ipywidgets as w
import numpy as np
import polars as pl

from statebench_lite.database import Database
from statebench_lite.database.estimates import Estimates
from statebench_lite.errors import MAX_LENGTH, InputError, check_choice, check_range
from statebench_lite.records import FAMILY_LABELS, Row, short_name, trace_family
from statebench_lite.suites.traces import tables
from statebench_lite.suites.traces.format_file import FILLER_LEVELS
from statebench_lite.suites.traces.formatting import BUILT_IN, DEFAULT_FORMAT, load_format
from statebench_lite.suites.traces.plans import RELEASE_LENGTHS
from statebench_lite.suites.traces.render import Rendering
from statebench_lite.suites.traces.trace import Trace, traces
from statebench_lite.widgets.base import (
    Explorer,
    LiveChart,
    block,
    choice_slider,
    grid,
    narrow,
    number_slider,
    row_of,
    stepper,
    tabs,
    text,
)
from statebench_lite.widgets.braid import draw_braid

_NEIGHBOURS = 2
_PROMPT_LINES = 300
_LISTED_MODELS = 18
# A network counts on the family that it was trained on, by one of its two scores.
_COMPARABLE = """coalesce(filler_proportion, 0) = 0 and item_set is distinct from 'strict'
    and (trained_on is null or (trained_on = family and mode = 'choice' and num_resets is distinct from 0))"""
_NO_INCREMENTS = (
    "The format {format} has no increments, so Soluble is shown in integer-code-modular. That counts values from 0, "
    "and its 0 is this format's {first}."
)
_matched = lru_cache(4)(traces)


class TraceExplorer(Explorer):
    """Steps through one source in its four families or, given `trace`, through that trace alone.

    sb.widgets.TraceExplorer(family="soluble", length=64)
    """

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
        db: Database | None = None,
    ) -> None:
        if not isinstance(trace, Trace | None):
            raise InputError(
                'the explorer takes one trace, such as sb.traces()["periodic"] or sb.parse(text)'
            )
        check_choice("filler level", filler_distraction, FILLER_LEVELS)
        check_range("the step", step, 1, 2 * MAX_LENGTH)
        if isinstance(follow, str):
            named = (
                trace
                or _matched(seed, num_variables, length, num_values=num_values)[
                    trace_family(family)
                ]
            )
            follow = named.render(format).vocabulary.register(follow)
        self._own, self._follows_temporary, self._drawn = trace, False, False
        self._stored = (
            (db or Database()).estimates(suite="traces", where=_COMPARABLE, formats="commonest")
            if not trace
            else None
        )
        self.family = choice_slider(
            "Family", [(label, key) for key, label in FAMILY_LABELS.items()], trace_family(family)
        )
        self.length, length_row = number_slider("Length", RELEASE_LENGTHS, length, 230)
        self.num_variables = narrow(
            w.IntSlider(num_variables, min=2, max=max(16, num_variables), description="Variables"),
            240,
        )
        self.num_values = choice_slider(
            "Values", sorted({2, 5, 10, 20, 100, 1000, num_values}), num_values, 215
        )
        self.seed, seed_row = number_slider("Seed", range(101), seed, 130)
        self.format = narrow(
            w.Dropdown(
                options=list(dict.fromkeys([*BUILT_IN, format])), value=format, description="Format"
            ),
            220,
        )
        self.filler = narrow(
            w.FloatSlider(
                filler_proportion,
                min=0,
                max=max(0.9, filler_proportion),
                step=0.05,
                description="Filler",
            ),
            240,
        )
        self.level = narrow(
            w.Dropdown(options=FILLER_LEVELS, value=filler_distraction, description="Filler level"),
            170,
        )
        self.follow = narrow(
            w.Dropdown(
                options=[("nothing", -1), ("", follow)],
                value=-1 if follow is None else follow,
                description="Follow",
            ),
            190,
        )
        self.step, stepping = stepper("Step", step)
        narrow(self.step, 440)
        self.statements, self.dependence, self.prompt = w.HTML(), w.HTML(), w.HTML()
        self.models = w.HTML(layout={"flex": "0 0 auto"})
        chart = LiveChart(self._jump)
        self.tabs = tabs(
            {
                "Braid": w.VBox(
                    [
                        self.dependence,
                        w.HBox(
                            [
                                w.Box([chart], layout={"flex": "1 1 0", "min_width": "0"}),
                                self.models,
                            ]
                        ),
                    ]
                ),
                "Statements": self.statements,
                "Prompt": w.VBox([row_of(self.filler, self.level), self.prompt]),
            }
        )
        shaping = (
            []
            if trace
            else [self.family, self.length, self.num_variables, self.num_values, self.seed]
        )
        rows = [] if trace else [row_of(self.family, length_row, self.num_variables)]
        rows += [
            row_of(stepping, self.follow),
            row_of(self.format, *([] if trace else [self.num_values, seed_row])),
        ]
        super().__init__(
            [*rows, self.tabs],
            [*shaping, self.format, self.filler, self.level, self.follow, self.step],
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
        options = [
            f"{name}={control.value!r}"
            for name, control in (view if self._own else shape | view).items()
        ]
        if self._own:
            options.insert(0, tables.as_code(self._own))
        return f"sb.widgets.TraceExplorer({', '.join(options)})"

    def draw(self) -> None:
        size = (self.seed.value, self.num_variables.value, self.length.value)
        shown = (
            {self._own.family: self._own}
            if self._own
            else _matched(*size, num_values=self.num_values.value)
        )
        trace, format = self._own or shown[self.family.value], load_format(self.format.value)
        rendering = trace.render(format, round(self.filler.value, 6), self.level.value)
        names = rendering.vocabulary.names[: trace.num_registers]
        options = (("nothing", -1), *((name, register) for register, name in enumerate(names)))
        if (
            options != self.follow.options
        ):  # TMP comes last, so its number changes with the number of variables
            followed = self.follow.value
            stays = followed < trace.num_variables or (followed < len(names) and not self._drawn)
            with self.follow.hold_sync():
                self.follow.options = options
                self.follow.value = (
                    len(names) - 1 if self._follows_temporary else followed if stays else -1
                )
        self._follows_temporary, self._drawn = (
            trace.has_temporary and self.follow.value == trace.num_variables,
            True,
        )
        self.step.max = len(trace)
        self.step.value = step = max(1, self.step.value)

        lit = trace.depends_on(self.follow.value if self.follow.value >= 0 else None)
        what = (
            f"The final value of {names[self.follow.value]}"
            if self.follow.value >= 0
            else "The whole answer"
        )
        self.dependence.value = text(
            f"{what} depends on {np.count_nonzero(lit):,} of {len(trace):,} statements in the "
            f"{FAMILY_LABELS[trace.family]} trace. Squares are literals, diamonds increments, and curves copies."
        )
        draw_braid(self.chart, rendering, step, lit if self.follow.value >= 0 else None)
        self.models.value = _stored_models(self._stored, trace.family, trace.extra_assignments)
        able = {
            name: not format.obstacle(name, one.num_variables, one.num_values)
            for name, one in shown.items()
        }
        renderings = [
            one.render(format if able[name] or self._own else DEFAULT_FORMAT)
            for name, one in shown.items()
        ]
        for other, is_able in zip(renderings, able.values(), strict=True):
            other.vocabulary = rendering.vocabulary if is_able else other.vocabulary
        self.statements.value = _side_by_side(renderings, step)
        if not (self._own or all(able.values())):
            self.statements.value += text(
                _NO_INCREMENTS.format(format=format.name, first=rendering.vocabulary.values[0]), "p"
            )
        self.prompt.value = (
            block("The prompt", rendering.prompt(_PROMPT_LINES))
            + block("Its answer", rendering.completion(), 4)
            + block("This view", self.code(), 4)
        )


def _stored_models(stored: Estimates | None, family: str, length: int) -> str:
    """Each model's accuracy on this family, at the tested length that is nearest."""
    if stored is None:
        return ""
    points = stored.table.filter(family=family) if stored else pl.DataFrame()
    if points.is_empty():
        return text("No stored results for this family.", "small")
    distance = (pl.col("x").clip(1) / length).log().abs()
    nearest = (
        points.sort(distance, "x")
        .unique(stored.keys, keep="first")
        .filter(distance <= math.log(4.01))
    )
    nearest = nearest.sort("mode", "accuracy", "model", descending=[False, True, False])
    modes = {"choice": "choice", "generate": "exact"}
    rows = [
        [
            short_name(row["model"]).partition(" [")[0][:21]
            + ("*" if row["origin"] == "baseline" else ""),
            modes.get(row["mode"], "?"),
            f"{row['accuracy']:.0%} of {row['n']:,}",
            f"{row['x']:,.0f}",
        ]
        for row in nearest.head(_LISTED_MODELS).iter_rows(named=True)
    ]
    cut = (
        f" Not shown: {nearest.height - _LISTED_MODELS} more."
        if nearest.height > _LISTED_MODELS
        else ""
    )
    table = grid(["Stored models", "Score", "", "At"], rows, lambda *_: False) if rows else ""
    note = text(f"At the nearest tested length, on other traces. * is a baseline rule.{cut}")
    return f'<div style="font-size:11px;max-width:300px">{table}{note}</div>'


def _side_by_side(renderings: list[Rendering], step: int) -> str:
    """The statements around `step`, marked where the families differ at it, and every register before and after."""
    first = renderings[0].trace
    start, stop = max(0, step - 1 - _NEIGHBOURS), min(len(first), step + _NEIGHBOURS)
    labels = [FAMILY_LABELS[rendering.trace.family] for rendering in renderings]
    differs = len({tuple(rendering.trace.program[step - 1]) for rendering in renderings}) > 1
    numbers = [f"▶ {at:,}" if at == step else f"{at:,}" for at in range(start + 1, stop + 1)]
    lines = zip(
        numbers, *(rendering.statements(start, stop) for rendering in renderings), strict=True
    )
    statements = grid(
        ["Step", *labels],
        lines,
        lambda row, column: start + row + 1 == step and (differs or not column),
    )
    target, columns = first.program[step - 1, 1], []
    for rendering in renderings:
        before, after = (
            [rendering.vocabulary.value(value) or "·" for value in state]
            for state in rendering.trace.states(step - 1, step)
        )
        columns.append(
            [f"{old} → {after[at]}" if at == target else old for at, old in enumerate(before)]
        )
    names = renderings[-1].vocabulary.names[: first.num_registers]
    registers = grid(
        ["Before → after", *labels], zip(names, *columns, strict=True), lambda row, _: row == target
    )
    return f'<div style="font-size:11px">{statements.replace("nowrap", "normal")}{registers}</div>'
