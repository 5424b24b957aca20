"""Builds a trace item from its recipe."""

import base64
import json
import zlib
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from statebench_lite.errors import MAX_LENGTH, InputError, check_range
from statebench_lite.records import Item, Row, canonical_json, derive_seed, digest
from statebench_lite.suites import OWN_PROMPT
from statebench_lite.suites.traces.choices import State, distractors
from statebench_lite.suites.traces.making.strict import StrictSource
from statebench_lite.suites.traces.making.trace import Trace, matched_traces
from statebench_lite.suites.traces.rendering.formatting import DEFAULT_FORMAT, load_format
from statebench_lite.suites.traces.rendering.render import Rendering

STATE_TAG = "STATE@"  # begins a line of working in the fixed form


def program_recipe(trace: Trace) -> Row:
    """The recipe of a trace that no seed of ours gives: the program itself, packed."""
    return {
        "suite": "traces",
        "program": base64.b64encode(zlib.compress(trace.program.astype("<i4").tobytes())).decode(),
        "family": trace.family,
        "n": trace.num_variables,
        "values": trace.num_values,
        "query": trace.query.tolist(),
        "temporary": trace.has_temporary,
        "format": DEFAULT_FORMAT,
    }


class Draw(NamedTuple):
    """What a recipe says about its source. The rest of it chooses the family and the wording."""

    item_set: str
    seed: int
    num_variables: int
    num_values: int
    length: int
    resets: tuple[int, int]  # the fewest and the most
    retire: int
    ask_temporary: bool

    @classmethod
    def of(cls, recipe: Row) -> "Draw":
        seed = derive_seed(recipe["seed"], "semantic", recipe["source"])
        size = (recipe["n"], recipe["values"], recipe["length"], tuple(recipe["resets"]))
        return cls(
            recipe["set"], seed, *size, recipe.get("retire", 0), recipe.get("ask_temporary", True)
        )


@lru_cache(2)  # the items of a source follow one another
def _source(draw: Draw) -> tuple[dict[str, Trace], StrictSource | None]:
    size = (draw.seed, draw.num_variables, draw.num_values, draw.length, draw.resets)
    if draw.item_set == "strict":
        strict = StrictSource(*size, draw.retire)
        return strict.traces, strict
    return matched_traces(*size, ask_temporary=draw.ask_temporary), None


def rendering_of(recipe: Row) -> Rendering:
    """The trace that a recipe describes, in the recipe's format."""
    format = load_format(recipe["format"])
    if "program" in recipe:
        packed = zlib.decompress(base64.b64decode(recipe["program"]))
        program = np.frombuffer(packed, "<i4").reshape(-1, 3)
        trace = Trace.checked(
            recipe["family"],
            program,
            recipe["n"],
            recipe["values"],
            recipe["query"],
            recipe["temporary"],
        )
        return Rendering(trace, format, (trace.instance_id, "surface"))
    trace = _source(Draw.of(recipe))[0][recipe["family"]]
    seed_parts = (recipe["seed"], "surface", recipe["source"], format.name)
    return Rendering(trace, format, seed_parts, *recipe["filler"])


def item_rendering(item: Item) -> Rendering:
    """The trace behind an item.

    For an item worded elsewhere, it speaks that item's words where the recipe has them.
    """
    if not item.recipe:
        raise InputError(f"item {item.item_id} has no recipe, so its program is not known")
    recipe = json.loads(item.recipe)
    rendering = rendering_of(recipe)
    if recipe.get(OWN_PROMPT) and "words" in recipe:
        rendering.vocabulary = type(rendering.vocabulary)(*map(tuple, recipe["words"]))
    return rendering


def item_id_of(recipe: Row) -> str:
    """A hash of all that decides the item's content, so it is known before the trace is drawn."""
    return digest(canonical_json(recipe), load_format(recipe["format"]).config_hash)


def closing_line(names: list[str], values: list[str]) -> str:
    """The line with which a reply is asked to end."""
    pairs = zip(names, values, strict=True)
    return "ANSWER: " + " ".join(f"{name} ?= {value};" for name, value in pairs)


def instruction_for(names: list[str]) -> str:
    """What a chat model is told after the prompt."""
    template = closing_line(names, ["<value>"] * len(names))
    request = "Think first if you like, then close with one line of this form:"
    return f"Give every final value. {request}\n{template}"


def ask_for_working(item: Item, every: int) -> str:
    """The instruction that asks for the whole state in a fixed form, every so many statements."""
    check_range("the number of statements between states", every, 1, MAX_LENGTH)
    rendering = item_rendering(item)
    total = len(rendering.trace)
    names = rendering.vocabulary.names[: rendering.trace.num_registers]
    state = " ".join(f"{name} = <value>;" for name in names)
    stops = [*map(str, range(every, total, every)[:3]), str(total)]
    if total > 4 * every:
        stops.insert(-1, "...")
    return (
        f"Number the {total} statements from 1, starting with the very first, and counting no "
        f"remark or comment. After each statement N in {', '.join(stops)}, write the whole state "
        f"on one line of this form:\n{STATE_TAG}N: {state}\n"
        "Leave out only what has no value yet. Then close with one line of this form:\n"
        + closing_line(rendering.answer_names, ["<value>"] * len(rendering.answer_names))
    )


def trace_measures(trace: Trace) -> Row:
    """The columns that describe an item's trace."""
    relevant = trace.depends_on()
    return {
        "instance_id": trace.instance_id,
        "num_variables": trace.num_variables,
        "num_values": trace.num_values,
        "num_assignments": len(trace),
        "final_state": trace.final_state,
        **trace.dependency,
        **trace.sensitivity,
        "relevant_statements": int(np.count_nonzero(relevant)),
        "recall_distance": len(trace) - int(relevant.argmax()),
    }


def five_choices(
    rendering: Rendering, wrong: list[State], order: list[int] | None = None
) -> tuple[list[str], int]:
    """The right answer and the `wrong` ones as sentences, and the place of the right one."""
    order = order or rendering.choice_order(len(wrong) + 1)
    states = [tuple(rendering.trace.final_state), *wrong]
    return [rendering.completion(states[index]) for index in order], order.index(0)


def build(recipe: Row, prompt: bool) -> Item:
    """The item of a recipe. Without `prompt`, its long text is not written."""
    rendering = rendering_of(recipe)
    trace, family = rendering.trace, recipe["family"]
    source_id = recipe.get("source", trace.instance_id)
    example_id = digest(source_id, family)
    measures = {"item_set": recipe.get("set")}
    strict = None
    if "program" not in recipe:
        traces, strict = _source(Draw.of(recipe))
        measures |= {"example_id": example_id, "source_example_id": source_id}
        measures |= {"source_instance_id": traces["periodic"].instance_id}
        measures |= {"num_resets": traces["periodic"].num_resets}
    seed = derive_seed(recipe.get("seed"), "distractors", example_id)
    if strict:
        wrong = strict.distractors(family)
        order = np.random.default_rng(seed).permutation(len(wrong) + 1)
        choices, index = five_choices(rendering, wrong, order.tolist())
    else:
        choices, index = five_choices(rendering, distractors(trace, seed))
    measures |= trace_measures(trace) | {
        "filler_proportion": float(rendering.filler_proportion),
        "filler_distraction": rendering.filler_distraction,
        "num_filler_lines": rendering.num_filler_lines,
    }
    return Item(
        item_id=item_id_of(recipe),
        source_id=source_id,
        suite="traces",
        family=family,
        format=rendering.format.name,
        length=trace.extra_assignments,
        prompt=rendering.prompt() if prompt else None,
        instruction=instruction_for(rendering.answer_names) if prompt else None,
        answer=rendering.answer(),
        answer_names=rendering.answer_names,
        choices=choices,
        correct_choice_index=index,
        recipe=canonical_json(recipe),
        measures=measures,
    )


def preview(trace: Trace, rendering: Rendering) -> Row:
    """What upstream's `sample --json` prints."""
    config = f"{rendering.format.name}--{trace.family}"
    wrong = distractors(trace, derive_seed(trace.seed, "preview", config, "distractors"))
    choices, index = five_choices(rendering, wrong)
    words = rendering.vocabulary
    size = {"num_variables": trace.num_variables, "num_values": trace.num_values}
    canonical = {
        "instance_id": trace.instance_id,
        "complexity": trace.family,
        **size,
        "num_assignments": len(trace),
    }
    canonical |= {
        "operations": trace.operations(),
        "query": trace.query.tolist(),
        "final_state": trace.final_state,
    }
    rendered = {
        "instance_id": trace.instance_id,
        "formatter": rendering.format.name,
        "formatter_config_hash": rendering.format.config_hash,
        "prefix": rendering.prompt(),
        "completion": rendering.completion(),
        "complexity": trace.family,
        **size,
        "surface_variables": list(words.names),
        "temporary_variable": words.names[-1],
        "surface_values": list(words.values),
        "num_assignments": len(trace),
        "incorrect_completions": [rendering.completion(state) for state in wrong],
        "choices": choices,
        "correct_choice_index": index,
        "filler_proportion": float(rendering.filler_proportion),
        "actual_filler_proportion": rendering.actual_filler_proportion,
        "filler_distraction": rendering.filler_distraction,
        "num_filler_lines": rendering.num_filler_lines,
    }
    return {
        "config_name": config,
        "seed": trace.seed,
        "canonical": canonical | {"temporary_variable": trace.num_variables},
        "rendered": rendered | trace.dependency | trace.sensitivity,
        "num_extra_assignments": trace.extra_assignments,
        "target_extra_assignments": trace.extra_assignments,
    }
