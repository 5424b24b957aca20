"""The trace suite's entry in the table of suites, with its baselines.

a <- 3; b <- 7; TMP <- 0; TMP <- a; a <- b; b <- TMP;   ->   a ?= 7; b ?= 3; TMP ?= 3;
"""

import random
from dataclasses import replace
from functools import cache, partial

import numpy as np

from statebench_lite.records import Item, Row
from statebench_lite.suites import Answer, Suite
from statebench_lite.suites.traces import answers, items, measures, plans
from statebench_lite.suites.traces.formatting import BUILT_IN, DEFAULT_FORMAT
from statebench_lite.suites.traces.generator import CONSTANT

# Upstream's other formats draw on word lists that are not ours, so an id alone does not tell their answer.
_SHARED_VOCABULARY = ("integer-code", "spreadsheet-cells")


@cache
def _release_by_item_id(format: str) -> dict[str, Row]:
    return {items.item_id_of(recipe): recipe for source in plans.plan_release(format=[format]) for recipe in source}


def find(key: str, format: str | None) -> Item | None:
    """A released item, by our `item_id` or upstream's `example_id`."""
    if recipe := plans.released_examples().get(key):
        format = format or DEFAULT_FORMAT
        same_words = format.removesuffix("-modular") in _SHARED_VOCABULARY
        same_words &= recipe["family"] != "solvable" or format.endswith("-modular")
        item = items.build(recipe | {"format": format if same_words else DEFAULT_FORMAT}, False)
        # The id does not say in which order the choices were shown, so a letter cannot be graded from it.
        item = replace(item, choices=None, correct_choice_index=None)
        if same_words:
            return item
        return replace(item, item_id=f"{key}-{format}"[:64], format=format, answer=None, answer_names=None, recipe=None)
    for name in [format] if format in BUILT_IN else BUILT_IN if len(key) == 24 else ():
        if recipe := _release_by_item_id(name).get(key):
            return items.build(recipe, False)
    return None


def first_value(item: Item, rng: random.Random) -> list[str]:
    rendering = items.item_rendering(item)
    return rendering.answer(rendering.trace.starting_state())


def last_literal(item: Item, rng: random.Random) -> list[str]:
    rendering = items.item_rendering(item)
    trace = rendering.trace
    literals = trace.program[trace.program[:, 0] == CONSTANT]
    state = np.zeros(trace.num_registers, np.int64)
    state[literals[:, 1]] = literals[:, 2]
    return rendering.answer(state.tolist())


def slipping(item: Item, rng: random.Random, slip: float) -> list[str]:
    """Runs the program, but each statement writes a random wrong value with probability `slip`."""
    rendering = items.item_rendering(item)
    trace, draws = rendering.trace, np.random.default_rng(rng.getrandbits(64))
    errors = draws.integers(1, trace.num_values, len(trace)) * (draws.random(len(trace)) < slip)
    return rendering.answer(
        measures.run_with_errors(trace.program, trace.num_registers, trace.num_values, errors).tolist()
    )


def guess(item: Item, rng: random.Random) -> list[str]:
    return rng.choices(items.item_rendering(item).vocabulary.values, k=len(item.answer or ()))


def _diagnose(item: Item, prediction: Answer) -> list[str]:
    from statebench_lite.suites.traces.diagnosis import explain

    return explain(items.item_rendering(item), prediction).kinds


SUITE = Suite(
    plans={
        "release": plans.plan_release,
        "traces": partial(plans.plan_grid, "traces"),
        "strict": partial(plans.plan_grid, "strict"),
    },
    build=items.build,
    find=find,
    read=answers.read,
    write=lambda item, values: items.closing_line(item.answer_names or [], values),
    diagnose=_diagnose,
    baselines={"first-value": first_value, "last-literal": last_literal, "slip-P": slipping},
    guess=guess,
    usual_choices=5,
)
