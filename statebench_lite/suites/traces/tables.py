"""Traces as tables, ready to draw: a set's measures, the families side by side, and the braid."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from statebench_lite.errors import check_choice, check_range
from statebench_lite.records import Row, trace_family
from statebench_lite.suites.traces import plans
from statebench_lite.suites.traces.choices import distractors
from statebench_lite.suites.traces.items import rendering_of
from statebench_lite.suites.traces.making.generator import CONSTANT, COPY
from statebench_lite.suites.traces.making.trace import Trace
from statebench_lite.suites.traces.making.trace import traces as draw_traces
from statebench_lite.suites.traces.rendering.formatting import DEFAULT_FORMAT
from statebench_lite.suites.traces.rendering.render import Rendering
from statebench_lite.suites.traces.suite import SUITE

_OVERVIEW_BINS = 120
_LONGEST_AS_CODE = 2_000


def coverage(item_set: str, **options: Any) -> pl.DataFrame:
    """Every trace's `coverage` and size. Without ids and choices, the release takes seconds."""
    rows = []
    for source in SUITE.plans[item_set](**options):
        matched = {recipe["family"]: rendering_of(recipe).trace for recipe in source}
        copying, recipe = matched.get("periodic"), source[0]
        rows += [
            {
                "source_id": recipe["source"],
                "length": recipe["length"],
                "num_variables": recipe["n"],
                "num_resets": copying and copying.num_resets,
                "family": family,
                "coverage": trace.sensitivity_coverage,
                "num_assignments": len(trace),
                "max_dependency_length": trace.max_dependency_length,
                "condition": recipe.get("condition"),  # its block of the released set
            }
            for family, trace in matched.items()
        ]
    return pl.DataFrame(rows)


def histogram(values: pl.DataFrame, bins: int = 16) -> pl.DataFrame:
    """For each `family`, the share of `coverage` in each equal bin from 0 to 1, and the median."""
    start = (pl.col("coverage") * bins).floor().clip(0, bins - 1) / bins
    binned = values.with_columns(median=pl.col("coverage").median().over("family"), start=start)
    counts = binned.group_by("family", "median", "start").len("n").sort("family", "start")
    share = pl.col("n") / pl.col("n").sum().over("family")
    return counts.with_columns(end=pl.col("start") + 1 / bins, share=share)


def quartiles(values: pl.DataFrame, column: str) -> pl.DataFrame:
    """By `family` and `x` of `column`: the median `coverage`, its middle half `low` to `high`."""
    low, high = (pl.col("coverage").quantile(share, "linear") for share in (0.25, 0.75))
    spread = values.group_by("family", x=column).agg(
        n=pl.len(), coverage=pl.median("coverage"), low=low, high=high
    )
    return spread.sort("family", "x")


def released(condition: int, num_variables: int, sample: int, family: str) -> Rendering:
    """One trace of StateBench's test set, by its place in the authors' grid.

    Its `.trace` is the trace.
    """
    check_choice("condition", condition, (0, 1, 3))
    check_choice("number of variables", num_variables, plans.RELEASE_VARIABLES)
    block = [
        source
        for source in plans.release_sources()
        if (source["condition"], source["n"]) == (condition, num_variables)
    ]
    check_range("sample", sample, 0, len(block) - 1)
    return rendering_of(block[sample] | {"family": trace_family(family), "format": DEFAULT_FORMAT})


def choices(trace: Trace, seed: int) -> pl.DataFrame:
    """Five final states in shuffled order, one row a value. The right one's letter has a star."""
    states = [tuple(trace.final_state), *distractors(trace, seed)]
    random.Random(seed).shuffle(states)
    letters = [
        f"{letter} ★" if list(state) == trace.final_state else letter
        for letter, state in zip("αβγδε", states, strict=False)
    ]
    return pl.DataFrame(
        {"mark": "choice", "text": letter, "row": row, "value": str(value)}
        for letter, state in zip(letters, states, strict=True)
        for row, value in enumerate(state)
    )


def interventions(samples: int, num_variables: int, length: int) -> pl.DataFrame:
    """Each family's share of statements that matter by structure, if changed, and if dropped."""
    from statebench_lite.suites.traces.measuring.interventions import intervention_sensitivity

    check_range("samples", samples, 1, 100_000)
    drawn = (
        pair for seed in range(samples) for pair in draw_traces(seed, num_variables, length).items()
    )
    rows = [{"family": family, **intervention_sensitivity(trace)} for family, trace in drawn]
    return pl.DataFrame(rows).group_by("family", maintain_order=True).mean()


def side_by_side(traces: dict[str, Trace]) -> pl.DataFrame:
    """One row for each family and step, with the statement's text and what it reads."""
    return pl.DataFrame(
        {
            "family": family,
            "step": step,
            "statement": text,
            "reads": ("nothing", "another register", "its own value")[kind],
        }
        for family, trace in traces.items()
        for step, (text, kind) in enumerate(
            zip(trace.render().statements(), trace.program[:, 0].tolist(), strict=True), 1
        )
    )


def braid(
    rendering: Rendering,
    start: int,
    stop: int,
    lit: np.ndarray | None = None,
    suspects: Sequence[int] = (),
) -> list[Row]:
    """The marks for statements `start` to `stop`, at x = the number of statements done.

    A strand is one value resting in one register. With `lit`, other statements are dimmed.
    The statements among `suspects`, counted from 1, are shaded.
    """
    trace, words = rendering.trace, rendering.vocabulary
    states, marks = trace.states(start, stop), []
    survivors = {value: rank for rank, value in enumerate(dict.fromkeys(trace.final_state))}

    def add(
        mark: str, register: int, value: int, x: float, written_at: int, **more: object
    ) -> None:
        is_lit = lit is None or bool(lit[written_at])
        place = {
            "x": x,
            "x2": x,
            "row": register,
            "register": words.names[register],
            "step": written_at + 1,
        }
        survivor = survivors.get(value, -1 - value)
        look = {"value": words.value(value), "survivor": survivor, "lit": is_lit}
        is_temporary = register == trace.num_variables
        marks.append({"mark": mark, **place, **look, "temporary": is_temporary, "text": "", **more})

    earlier = np.full(trace.num_registers, -1)
    earlier[trace.program[:start, 1]] = np.arange(start)
    strands = {
        register: (float(start), int(earlier[register])) for register in range(trace.num_registers)
    }

    def end_strand(register: int, value: int, x: float) -> None:
        if value >= 0:
            add("strand", register, value, *strands[register], x2=x)

    for register, value in enumerate(states[0].tolist()):
        add("track", register, -1, start, 0, x2=stop)
        if value >= 0:
            add("first", register, value, *strands[register], text=words.value(value))
    for at, (kind, target, argument) in enumerate(trace.program[start:stop].tolist(), start):
        before, value = int(states[at - start, target]), int(states[at - start + 1, target])
        end_strand(target, before, at + (0.35 if kind == COPY else 1))
        strands[target] = (at + 1.0, at)
        if kind == COPY:
            path = (at, argument), (at + 0.5, argument), (at + 0.5, target), (at + 1, target)
            for x, register in path:
                add("copy", register, value, x, at)
        else:
            text = words.value(value) if kind == CONSTANT else f"+{argument}"
            shape = "literal" if kind == CONSTANT else "increment"
            add(shape, target, value, at + 1, at, text=text)
    for register, value in enumerate(states[-1].tolist()):
        end_strand(register, value, stop)
        if value >= 0:
            add("last", register, value, stop, strands[register][1], text=words.value(value))
    following: dict[int, float] = {}  # a label may reach up to the next one in its row
    labels: list[Row] = [mark for mark in marks if mark["mark"] in ("literal", "increment")]
    for label in reversed(labels):
        label["room"] = (following.get(label["row"], 2 * stop) - label["x"]) / max(1, stop - start)
        following[label["row"]] = label["x"]
    shaded = [{"mark": "suspect", "x": at - 1, "x2": at} for at in suspects if start < at <= stop]
    return shaded + marks


def as_code(trace: Trace) -> str:
    """An expression that makes this very trace again, or a placeholder if there is no short one."""
    if trace.parsed_from:
        if len(trace) > _LONGEST_AS_CODE or not all(isinstance(x, str) for x in trace.parsed_from):
            return "YOUR_TRACE"
        return f"sb.parse({', '.join(map(repr, trace.parsed_from))})"
    sizes = trace.seed, trace.num_variables, max(3, trace.extra_assignments)
    from_seed = draw_traces(*sizes, num_values=trace.num_values)[trace.family]
    if from_seed.instance_id != trace.instance_id:
        return f"sb.parse({trace.prompt()!r})" if len(trace) <= _LONGEST_AS_CODE else "YOUR_TRACE"
    return (
        f"sb.traces({', '.join(map(str, sizes))}, num_values={trace.num_values})[{trace.family!r}]"
    )


def overview(lit: np.ndarray, start: int, stop: int) -> list[Row]:
    """The share of lit statements in each stretch of the whole trace, and where the window is."""
    edges = np.unique(np.linspace(0, len(lit), _OVERVIEW_BINS + 1).astype(int))
    shares = np.add.reduceat(lit.astype(int), edges[:-1]) / np.diff(edges)
    bars = zip(edges[:-1].tolist(), edges[1:].tolist(), shares.tolist(), strict=True)
    marks = [{"mark": "bar", "x": x, "x2": x2, "share": share} for x, x2, share in bars]
    return [*marks, {"mark": "window", "x": start, "x2": stop, "share": 1.0}]
