"""The trace suite's entry in the table of suites, with its baselines.

a <- 3; b <- 7; TMP <- 0; TMP <- a; a <- b; b <- TMP;   ->   a ?= 7; b ?= 3; TMP ?= 3;
"""

import random
from dataclasses import replace
from functools import cache, partial

import numpy as np

from statebench_lite.records import Item, Row
from statebench_lite.suites import Answer, Inspection, Suite
from statebench_lite.suites.traces import items, plans
from statebench_lite.suites.traces.making.program import Program
from statebench_lite.suites.traces.measuring.measures import written_with_errors
from statebench_lite.suites.traces.reading import answers
from statebench_lite.suites.traces.rendering.formatting import BUILT_IN, DEFAULT_FORMAT

# Upstream's other formats draw on word lists that are not ours, so an id alone does not tell their
# answer.
_SHARED_VOCABULARY = ("integer-code", "spreadsheet-cells")


@cache
def _release_by_item_id(format: str) -> dict[str, Row]:
    sources = plans.plan_release(format=[format])
    return {items.item_id_of(recipe): recipe for source in sources for recipe in source}


def find(key: str, format: str | None) -> Item | None:
    """A released item, by our `item_id` or upstream's `example_id`."""
    if recipe := plans.released_examples().get(key):
        format = format or DEFAULT_FORMAT
        same_words = format.removesuffix("-modular") in _SHARED_VOCABULARY
        same_words &= recipe["family"] != "solvable" or format.endswith("-modular")
        item = items.build(recipe | {"format": format if same_words else DEFAULT_FORMAT}, False)
        # The id does not say in which order the choices were shown, so a letter cannot be graded
        # from it.
        item = replace(item, choices=None, correct_choice_index=None)
        if same_words:
            return item
        item_id = f"{key}-{format}"[:64]
        return replace(
            item, item_id=item_id, format=format, answer=None, answer_names=None, recipe=None
        )
    for name in [format] if format in BUILT_IN else BUILT_IN if len(key) == 24 else ():
        if recipe := _release_by_item_id(name).get(key):
            return items.build(recipe, False)
    return None


def first_value(item: Item, rng: random.Random) -> list[str]:
    """Answers as if nothing changed after each variable was first set."""
    rendering = items.item_rendering(item)
    return rendering.answer(rendering.trace.starting_state())


def last_literal(item: Item, rng: random.Random) -> list[str]:
    """Answers with the last constant written to each variable, ignoring copies and increments."""
    rendering = items.item_rendering(item)
    return rendering.answer(rendering.trace.last_literals().tolist())


def _slipped(trace: Program, rng: random.Random, slip: float) -> tuple[np.ndarray, list[int]]:
    """What each statement writes, if with probability `slip` that is wrong, and the final state."""
    draws, state = np.random.default_rng(rng.getrandbits(64)), np.zeros(trace.num_registers, int)
    errors = draws.integers(1, trace.num_values, len(trace)) * (draws.random(len(trace)) < slip)
    values = written_with_errors(trace.program, trace.num_registers, trace.num_values, errors)
    state[trace.program[:, 1]] = values
    return values, state.tolist()


def slipping(item: Item, rng: random.Random, slip: float) -> list[str]:
    """Runs the program, but each statement writes a random wrong value with probability `slip`."""
    rendering = items.item_rendering(item)
    return rendering.answer(_slipped(rendering.trace, rng, slip)[1])


def slipping_aloud(item: Item, rng: random.Random, slip: float) -> str:
    """The slipping executor, writing down what each statement does."""
    rendering = items.item_rendering(item)
    trace, words = rendering.trace, rendering.vocabulary
    values, state = _slipped(trace, rng, slip)
    steps = zip(rendering.statements(), trace.program[:, 1], values, strict=True)
    lines = [
        f"{number}. {statement} Now {words.names[target]} = {words.values[value]}."
        for number, (statement, target, value) in enumerate(steps, 1)
    ]
    return "\n".join([*lines, items.closing_line(rendering.answer_names, rendering.answer(state))])


def guess(item: Item, rng: random.Random) -> list[str]:
    """Draws each value at random from the format's."""
    return rng.choices(items.item_rendering(item).vocabulary.values, k=len(item.answer or ()))


def _diagnose(item: Item, prediction: Answer) -> list[str]:
    from statebench_lite.suites.traces.reading.diagnosis import explain

    return explain(items.item_rendering(item), prediction).kinds


def _follow(item: Item, text: str) -> tuple[str, int | None]:
    from statebench_lite.suites.traces.reading.working import check_working

    working = check_working(items.item_rendering(item), text)
    return working.verdict, working.lost_at


def _inspect(item: Item, prediction: Answer | None, text: str) -> Inspection:
    from statebench_lite.suites.traces.reading.diagnosis import explain
    from statebench_lite.suites.traces.reading.working import check_working

    rendering = items.item_rendering(item)
    stated = prediction or [None] * len(rendering.answer_names)
    found = replace(explain(rendering, stated), working=check_working(rendering, text))
    explaining = sorted({step for steps in found.steps.values() for step in steps})
    suspects = [found.lost_at] if found.lost_at else explaining
    return Inspection(str(found), found.first_wrong_line, suspects, rendering)


SUITE = Suite(
    plans={
        "release": plans.plan_release,
        "traces": partial(plans.plan_grid, "traces"),
        "strict": partial(plans.plan_grid, "strict"),
        "training": partial(plans.plan_grid, "training"),
    },
    build=items.build,
    find=find,
    read=answers.read,
    write=lambda item, values: items.closing_line(item.answer_names or [], values),
    diagnose=_diagnose,
    follow=_follow,
    ask_for_working=items.ask_for_working,
    inspect=_inspect,
    at_length=plans.at_length,
    baselines={
        "first-value": first_value,
        "last-literal": last_literal,
        "slip-P": slipping,
        "slip-aloud-P": slipping_aloud,
    },
    guess=guess,
)
