"""The trace explorer."""

import math
from functools import lru_cache

import ipywidgets as w
import polars as pl

from statebench_lite.database import Database
from statebench_lite.errors import MAX_LENGTH, InputError, check_choice, check_range
from statebench_lite.readable import html_table
from statebench_lite.records import FAMILY_LABELS, Row, trace_family
from statebench_lite.suites.traces import tables
from statebench_lite.suites.traces.making.trace import Trace, traces
from statebench_lite.suites.traces.plans import RELEASE_LENGTHS
from statebench_lite.suites.traces.rendering.format_file import FILLER_LEVELS
from statebench_lite.suites.traces.rendering.formatting import BUILT_IN, DEFAULT_FORMAT, load_format
from statebench_lite.suites.traces.rendering.render import Rendering
from statebench_lite.widgets import base
from statebench_lite.widgets.braid import NOTHING, Braid

_NEIGHBOURS = 2
_PROMPT_LINES = 300
# A network counts on the family that it was trained on, and by exact match.
_COMPARABLE = """coalesce(filler_proportion, 0) = 0 and item_set is distinct from 'strict'
    and (trained_on is null or (trained_on = family and mode = 'generate'))"""
_NO_INCREMENTS = (
    "The format {format} has no increments, so Soluble is shown in integer-code-modular. "
    "That counts values from 0, and its 0 is this format's {first}."
)
_ABOUT_STORED = (
    "On other traces, at the nearest tested length. A choice shows tracking only above its "
    "shortcut. “Exact” marks written answers, and * a baseline rule."
)
_matched = lru_cache(4)(traces)


class TraceExplorer(base.Explorer):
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
        family = trace_family(family)
        if isinstance(follow, str):
            named = trace or _matched(seed, num_variables, length, num_values=num_values)[family]
            follow = named.render(format).vocabulary.register(follow)
        self._own, self._points = trace, None if trace else _stored_points(db or Database())
        self._shown: Trace | None = None
        families = [(label, key) for key, label in FAMILY_LABELS.items()]
        self.family = base.choice_slider("Family", families, family)
        self.length = base.NumberBox("Length", RELEASE_LENGTHS, length, 210)
        slider = w.IntSlider(num_variables, 2, max(16, num_variables))
        self.num_variables = base.labelled(slider, "Variables", 240)
        sizes = sorted({2, 5, 10, 20, 100, 1000, num_values})
        self.num_values = base.choice_slider("Values", sizes, num_values, 215)
        self.seed = base.NumberBox("Seed", range(101), seed, 130)
        self.format = base.menu("Format", 220, dict.fromkeys([*BUILT_IN, format]), value=format)
        slider = w.FloatSlider(filler_proportion, max=max(0.9, filler_proportion), step=0.05)
        self.filler = base.labelled(slider, "Filler", 240)
        self.level = base.menu("Filler level", 170, FILLER_LEVELS, value=filler_distraction)
        self.braid, self._first_followed = Braid(step), NOTHING if follow is None else follow
        self.step, self.follow = self.braid.step, self.braid.follow
        self.statements, self.prompt, self.models = w.HTML(), w.HTML(), w.HTML()
        braid = w.VBox([self.braid.about, w.HBox([base.filling(self.braid.chart), self.models])])
        prompt = w.VBox([base.row_of(self.filler, self.level), self.prompt])
        self.tabs = base.tabs({"Braid": braid, "Statements": self.statements, "Prompt": prompt})
        controls = [self.format, self.filler, self.level, self.follow, self.step]
        rows = [self.braid.controls, base.row_of(self.format)]
        if not trace:
            controls += [self.family, self.length, self.num_variables, self.num_values, self.seed]
            rows[-1].children += (self.num_values, self.seed.row)
            rows.insert(0, base.row_of(self.family, self.length.row, self.num_variables))
        super().__init__([*rows, self.tabs], controls, self.braid.chart)

    def code(self) -> str:
        """The line that opens this view again."""
        names = ("family", "length", "num_variables", "num_values", "seed")
        shape = {} if self._own else {name: getattr(self, name) for name in names}
        view = {
            "format": self.format,
            "filler_proportion": self.filler,
            "filler_distraction": self.level,
            "step": self.step,
        }
        view |= {"follow": self.follow} if self.follow.value != NOTHING else {}
        options = [f"{name}={control.value!r}" for name, control in (shape | view).items()]
        if self._own:
            options.insert(0, tables.as_code(self._own))
        return f"sb.widgets.TraceExplorer({', '.join(options)})"

    def _followed(self, trace: Trace) -> int:
        """The same register as before. TMP comes last, so its number changes with the variables."""
        before, chosen = self._shown, self.follow.value
        if before is None:
            return self._first_followed
        if before.has_temporary and chosen == before.num_variables:
            return trace.num_variables
        return chosen if chosen < trace.num_variables else NOTHING

    def draw(self) -> None:
        """Fills all three tabs."""
        size = (self.seed.value, self.num_variables.value, self.length.value)
        own, format = self._own, load_format(self.format.value)
        shown = {own.family: own} if own else _matched(*size, num_values=self.num_values.value)
        trace = own or shown[self.family.value]
        rendering = trace.render(format, round(self.filler.value, 6), self.level.value)
        self.braid.fit(rendering, self._followed(trace), None if self._shown else self.step.value)
        self._shown = trace
        self.braid.draw(rendering)
        if self._points is not None:
            self.models.value = _stored_models(self._points, trace.family, trace.extra_assignments)

        renderings, note = [], ""
        for name, one in shown.items():
            is_able = own or not format.obstacle(name, one.num_variables, one.num_values)
            renderings.append(one.render(format if is_able else DEFAULT_FORMAT))
            if is_able:
                renderings[-1].vocabulary = rendering.vocabulary
            else:
                first = rendering.vocabulary.values[0]
                note = base.text(_NO_INCREMENTS.format(format=format.name, first=first), "p")
        self.statements.value = _side_by_side(renderings, self.step.value) + note
        self.prompt.value = (
            base.block("The prompt", rendering.prompt(_PROMPT_LINES))
            + base.block("Its answer", rendering.completion(), 4)
            + base.block("This view", self.code(), 4)
        )


def _stored_points(db: Database) -> pl.DataFrame:
    """The store's points on traces, each with the name of `who` scored it."""
    found = db.estimates(suite="traces", where=_COMPARABLE, formats="commonest")
    if not found:
        return pl.DataFrame()
    return found.table.join(found.rows[[*found.keys, "who"]].unique(), found.keys, nulls_equal=True)


def _shortcut(point: Row) -> str:
    if point["mode"] != "choice":
        return "exact" if point["mode"] == "generate" else "?"
    return "?" if point.get("shortcut") is None else f"{point['shortcut']:.0%}"


def _stored_models(points: pl.DataFrame, family: str, length: int) -> str:
    """Each model's accuracy on this family, at the tested length that is nearest."""
    distance = (pl.col("x").clip(1) / length).log().abs()
    near = points.filter(distance <= math.log(4.01), family=family) if points.height else points
    if near.is_empty():
        return base.text("Nothing is stored near this length.", "small")
    nearest = near.sort(distance, "x").unique("who", keep="first")
    rows = [
        [
            row["who"].replace(f" [{family}]", "") + ("*" if row["origin"] == "baseline" else ""),
            f"{row['accuracy']:.0%} of {row['n']:,}",
            _shortcut(row),
            f"{row['x']:,.0f}",
        ]
        for row in nearest.sort("mode", -pl.col("accuracy"), "who").to_dicts()
    ]
    table = html_table(["Stored models", "Right", "Shortcut", "At"], rows)
    room = "max-width:320px;max-height:calc(100cqh - 58px);overflow:auto"
    return f'<div style="font-size:11px;{room}">{base.text(_ABOUT_STORED)}{table}</div>'


def _side_by_side(renderings: list[Rendering], step: int) -> str:
    """The statements around `step`, marked if the families differ at it, and all the registers."""
    first = renderings[0].trace
    start, stop = max(0, step - 1 - _NEIGHBOURS), min(len(first), step + _NEIGHBOURS)
    labels = [FAMILY_LABELS[rendering.trace.family] for rendering in renderings]
    differs = len({tuple(rendering.trace.program[step - 1]) for rendering in renderings}) > 1
    numbers = [f"▶ {at:,}" if at == step else f"{at:,}" for at in range(start + 1, stop + 1)]
    lines = zip(
        numbers, *(rendering.statements(start, stop) for rendering in renderings), strict=True
    )
    statements = html_table(
        ["Step", *labels],
        lines,
        lambda row, column: start + row + 1 == step and (differs or not column),
        style="white-space:normal",
    )
    target, columns = first.program[step - 1, 1], []
    for rendering in renderings:
        before, after = (
            [rendering.vocabulary.value(value) or "·" for value in state]
            for state in rendering.trace.states(step - 1, step)
        )
        changes = [f"{old} → {after[at]}" if at == target else old for at, old in enumerate(before)]
        columns.append(changes)
    names = renderings[-1].vocabulary.names[: first.num_registers]
    rows = zip(names, *columns, strict=True)
    registers = html_table(["Before → after", *labels], rows, lambda row, _: row == target)
    return f'<div style="font-size:11px">{statements}{registers}</div>'
