"""The table of suites, and what shared code may ask of one."""

import json
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from typing import Any

from statebench_lite.errors import InputError
from statebench_lite.records import SHARED_MEASURES, Item, Row, digest

# Each is a package with a light `DECLARATION`, and a module `suite` whose `SUITE` does the work.
SUITES = {
    "traces": "statebench_lite.suites.traces",
    "stories": "statebench_lite.suites.stories",
    "automata": "statebench_lite.suites.automata",
    "machines": "statebench_lite.suites.machines",
}
# In a recipe: the item was worded elsewhere, so the recipe rebuilds all but its text.
OWN_PROMPT = "own_prompt"
_LONGEST_STORED_PROMPT = 20_000

Answer = list[str | None]
Plan = Callable[..., Iterator[list[Row]]]


@dataclass(frozen=True)
class Declaration:
    """What the store, the loader and the charts know of a suite without loading its generator."""

    item_sets: tuple[str, ...]  # what `generate` offers
    measures: Mapping[str, str]  # column -> DuckDB type
    length_title: str
    families: tuple[str, ...] = ()  # a loaded row of one of these belongs to the suite
    # Measures that are chosen, not observed. A caption says when they are pooled.
    conditions: tuple[str, ...] = ()
    # A measure that tells apart different tasks which their authors gave one family's name.
    identity: str | None = None
    usual_choices: int = 0  # gives the chance level where a file holds only the verdict on a choice
    closed_answers: bool = False  # a written answer is one of the choices, and has their chance
    # An item's length, as a weighted sum of its measures and a constant.
    length_terms: tuple[Mapping[str, int], int] | None = None

    def usual_chance(self, mode: str | None) -> float | None:
        """The chance level of a row that has no choices of its own, if the mode implies one."""
        if mode == "choice":
            return 1 / self.usual_choices if self.usual_choices else None
        return 0.0 if mode == "generate" and not self.closed_answers else None


@dataclass(frozen=True)
class Inspection:
    """What an explorer shows of one reply."""

    text: str
    wrong_line: int | None = None
    suspects: Sequence[int] = ()  # steps to shade
    rendering: Any = None  # a trace in its format, for the braid


@dataclass(frozen=True)
class Suite:
    """How a suite makes its items, and reads and explains replies to them."""

    plans: Mapping[str, Plan]  # set name -> options -> the recipes of each source in turn
    build: Callable[[Row, bool], Item]  # recipe, whether to write the prompt
    read: Callable[[Item, str], Answer | None]  # the answer in a reply's plain text
    write: Callable[[Item, list[str]], str]  # an answer as a reply would state it
    # The kinds of mistake that explain a wrong answer.
    diagnose: Callable[[Item, Answer], list[str]] = lambda item, answer: []
    # An item of the suite's standard set, by its id and format.
    find: Callable[[str, str | None], Item | None] = lambda key, format: None
    # How a reply's written working went, and the first step that it gets wrong.
    follow: Callable[[Item, str], tuple[str, int | None]] | None = None
    # What to show of a reply, given its answer and its text.
    inspect: Callable[[Item, Answer | None, str], Inspection] | None = None
    # A recipe made longer or shorter, for a target in tokens.
    at_length: Callable[[Row, int], Row] | None = None
    # Rules that give an answer, or a whole reply. One named `...-P` also takes a probability.
    baselines: Mapping[str, Callable[..., list[str] | str]] = field(default_factory=dict)
    guess: Callable[[Item, random.Random], list[str]] | None = None  # for items without choices
    # The instruction that asks for the whole state in a fixed form, after every so many steps.
    ask_for_working: Callable[[Item, int], str] | None = None
    stores_answers: bool = True
    max_tokens: int = 16_384


@cache
def _attribute(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


def declarations() -> dict[str, Declaration]:
    """Each suite's declaration, by the suite's name."""
    return {name: _attribute(package, "DECLARATION") for name, package in SUITES.items()}


def declaration_of(name: str | None) -> Declaration | None:
    """A suite's declaration, or None for another benchmark."""
    return _attribute(SUITES[name], "DECLARATION") if name in SUITES else None


def suite_named(name: str | None) -> Suite | None:
    """A suite, imported on first use, or None for another benchmark."""
    return _attribute(f"{SUITES[name]}.suite", "SUITE") if name in SUITES else None


def measure_columns() -> dict[str, str]:
    """The measures of all suites, with their DuckDB types."""
    declared = declarations().values()
    own = {name: kind for suite in declared for name, kind in suite.measures.items()}
    return own | SHARED_MEASURES


def _rebuilt(suite: Suite, item: Item, recipe: Row, prompt: bool) -> Item:
    try:
        return suite.build(recipe, prompt)
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"the recipe of item {item.item_id} is damaged ({error!r})") from None


def completed(item: Item, prompt: bool = True) -> Item:
    """The item with the answer and, if asked, the prompt that its file or the store left out."""
    suite = suite_named(item.suite)
    if not (suite and item.recipe) or (item.answer and (item.prompt or not prompt)):
        return item
    recipe = json.loads(item.recipe)
    built = _rebuilt(suite, item, recipe, prompt and not recipe.get(OWN_PROMPT))
    return replace(
        item,
        prompt=item.prompt or built.prompt,
        instruction=item.instruction or built.instruction,
        answer=item.answer or built.answer,
    )


def verified(item: Item) -> Item:
    """An item from a file. An edited one gets a new id, so that it inherits no older replies."""
    suite = suite_named(item.suite)
    recipe = json.loads(item.recipe) if item.recipe else {OWN_PROMPT: True}
    if not suite or recipe.get(OWN_PROMPT):
        return item
    built = _rebuilt(suite, item, recipe, item.prompt is not None)
    given, expected = (
        [one.prompt, one.instruction, one.choices, one.answer] for one in (item, built)
    )
    pairs = zip(given, expected, strict=True)
    if all(value is None or value == original for value, original in pairs):
        return replace(built, item_id=item.item_id, measures=built.measures | item.measures)
    item = completed(item)
    item_id = digest(item.item_id, json.dumps(given))
    return replace(item, item_id=item_id, recipe=json.dumps(recipe | {OWN_PROMPT: True}))


def stored_row(item: Item) -> Row:
    """The item as the store keeps it: with a prompt only if that is short and has no recipe."""
    row, suite = item.row(), suite_named(item.suite)
    if item.recipe and OWN_PROMPT not in item.recipe:
        row["prompt"] = row["instruction"] = None
    elif item.prompt and len(item.prompt) > _LONGEST_STORED_PROMPT:
        row["prompt"] = None
    if suite and item.recipe and not suite.stores_answers:
        row["answer"] = None
    return row
