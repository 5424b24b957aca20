"""Traces as tables, ready to draw: a set's measures, the four families side by side, and the braid."""

from typing import Any

import numpy as np
import polars as pl

from statebench_lite.records import Row
from statebench_lite.suites.traces.generator import CONSTANT, COPY
from statebench_lite.suites.traces.items import rendering_of
from statebench_lite.suites.traces.render import Rendering
from statebench_lite.suites.traces.suite import SUITE
from statebench_lite.suites.traces.trace import Trace

_OVERVIEW_BINS = 120


def coverage(item_set: str, **options: Any) -> pl.DataFrame:
    """Every trace's sensitivity coverage. It skips ids and choices, so the whole release takes seconds."""
    rows = []
    for source in SUITE.plans[item_set](**options):
        traces = {recipe["family"]: rendering_of(recipe).trace for recipe in source}
        copying = traces.get("periodic")
        resets = copying and int(np.count_nonzero(copying.program[:, 0] == CONSTANT)) - copying.num_registers
        shared = (source[0]["source"], source[0]["length"], source[0]["n"], resets)
        rows += [(*shared, family, trace.sensitivity_coverage) for family, trace in traces.items()]
    return pl.DataFrame(
        rows, ["source_id", "length", "num_variables", "num_resets", "family", "coverage"], orient="row"
    )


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


def braid(rendering: Rendering, start: int, stop: int, lit: np.ndarray | None = None) -> list[Row]:
    """The marks for statements `start` to `stop`, at x = the number of statements done.

    A strand is one value resting in one register. With `lit`, marks from other statements are dimmed.
    """
    trace, words = rendering.trace, rendering.vocabulary
    states, marks = trace.states(start, stop), []
    survivors = {value: rank for rank, value in enumerate(dict.fromkeys(trace.final_state))}

    def add(mark: str, register: int, value: int, x: float, written_at: int, **more: object) -> None:
        is_lit = lit is None or bool(lit[written_at])
        place = {"x": x, "x2": x, "row": register, "register": words.names[register], "step": written_at + 1}
        look = {"value": words.value(value), "survivor": survivors.get(value, -1 - value), "lit": is_lit}
        marks.append({"mark": mark, **place, **look, "temporary": register == trace.num_variables, "text": "", **more})

    earlier = np.full(trace.num_registers, -1)
    earlier[trace.program[:start, 1]] = np.arange(start)
    strands = {register: (float(start), int(earlier[register])) for register in range(trace.num_registers)}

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
            for x, register in ((at, argument), (at + 0.5, argument), (at + 0.5, target), (at + 1, target)):
                add("copy", register, value, x, at)
        else:
            text = words.value(value) if kind == CONSTANT else f"+{argument}"
            add("literal" if kind == CONSTANT else "increment", target, value, at + 1, at, text=text)
    for register, value in enumerate(states[-1].tolist()):
        end_strand(register, value, stop)
        if value >= 0:
            add("last", register, value, stop, strands[register][1], text=words.value(value))
    return marks


def overview(lit: np.ndarray, start: int, stop: int) -> list[Row]:
    """The share of lit statements in each stretch of the whole trace, and where the window is."""
    edges = np.unique(np.linspace(0, len(lit), _OVERVIEW_BINS + 1).astype(int))
    shares = np.add.reduceat(lit.astype(int), edges[:-1]) / np.diff(edges)
    bars = zip(edges[:-1].tolist(), edges[1:].tolist(), shares.tolist(), strict=True)
    return [{"mark": "bar", "x": x, "x2": x2, "share": share} for x, x2, share in bars] + [
        {"mark": "window", "x": start, "x2": stop, "share": 1.0}
    ]
