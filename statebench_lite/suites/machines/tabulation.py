"""Turns Python functions into the tables of the smallest machine that shows the same outputs."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from statebench_lite.errors import InputError
from statebench_lite.suites.machines.machine import NOTHING, Machine

MAX_STATES = 10_000
MAX_MOVES = 600_000  # states times actions
MAX_STATE_TEXT = 2_000  # a state that doubles would fill the memory long before MAX_STATES
_ADVICE = "Bound whatever grows, as with `% 10` or `min(count, 10)`"

Function = Callable[[Any], Any]


def _called(what: str, function: Function, state: Any) -> Any:
    try:
        return function(state)
    except Exception as error:
        raise InputError(
            f"{what} fails in the state {state!r}: {type(error).__name__}: {error}"
        ) from error


def _checked(state: Any, origin: str) -> Any:
    try:
        too_large = len(repr(state)) > MAX_STATE_TEXT
    except (ValueError, RecursionError):  # too many digits, or too deep, to print
        too_large = True
    if too_large:
        raise InputError(
            f"{origin} a state that takes over {MAX_STATE_TEXT:,} characters to print, "
            f"so the machine may never close. {_ADVICE}"
        )
    try:
        hash(state)
    except TypeError:
        raise InputError(
            f"{origin} {state!r}, which is not hashable. Make states of numbers, strings, "
            "tuples, frozensets or frozen dataclasses"
        ) from None
    return state


def _contents(state: Any) -> object:
    """What changes if the state is edited in place."""
    is_by_identity = type(state).__hash__ is object.__hash__
    return repr(getattr(state, "__dict__", None)) if is_by_identity else hash(state)


def _explored(start: Any, actions: Mapping[str, Function]) -> tuple[list[Any], list[list[int]]]:
    """The states that can be reached, nearest first, and where each action takes each."""
    states, numbers = [_checked(start, "the start is")], {start: 0}
    moves: list[list[int]] = [[] for _ in actions]
    most = min(MAX_STATES, MAX_MOVES // len(actions))
    for state in states:
        before = _contents(state)
        for (name, action), targets in zip(actions.items(), moves, strict=True):
            what = f"the action {name!r}"
            after = _checked(_called(what, action, state), f"{what} gives")
            if _contents(state) != before:
                raise InputError(f"{what} changes the state that it is given. Return a new one")
            if after != _called(what, action, state):
                raise InputError(
                    f"{what} gives unequal results when it is tried twice on {state!r}. It must "
                    "depend on the state alone, and states must compare by value"
                )
            if after not in numbers:
                numbers[after] = len(states)
                states.append(after)
            targets.append(numbers[after])
        if len(states) > most:
            raise InputError(
                f"the machine has more than {most:,} states, or never closes: it has reached "
                f"{states[-1]!r:.80}. {_ADVICE}"
            )
    return states, moves


def _merged(moves: list[list[int]], texts: list[str | None]) -> list[int]:
    """Numbers the states so that those which no word tells apart are equal (Hopcroft's method)."""
    sources: list[dict[int, list[int]]] = [defaultdict(list) for _ in moves]
    for targets, into in zip(moves, sources, strict=True):
        for state, target in enumerate(targets):
            into[target].append(state)
    block_of = _numbered(texts)
    blocks: dict[int, set[int]] = defaultdict(set)
    for state, block in enumerate(block_of):
        blocks[block].add(state)
    waiting = set(blocks)
    while waiting:
        splitter = list(blocks[waiting.pop()])
        for into in sources:
            touched = defaultdict(set)
            for state in (state for target in splitter for state in into.get(target, ())):
                touched[block_of[state]].add(state)
            for old, part in touched.items():
                if len(part) < len(blocks[old]):
                    new = len(blocks)
                    blocks[old] -= part
                    blocks[new] = part
                    for state in part:
                        block_of[state] = new
                    waiting.add(new if old in waiting or len(part) < len(blocks[old]) else old)
    return _numbered(block_of)


def _numbered(values: list[Any]) -> list[int]:
    numbers: dict[Any, int] = {}
    return [numbers.setdefault(value, len(numbers)) for value in values]


def _natural(text: str) -> list[str]:
    parts = [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", text)]
    return [*parts, text]


def tabulate(name: str, start: Any, actions: Mapping[str, Function], output: Function) -> Machine:
    """The minimal machine. `output` gives a state's text, or None where nothing is read out."""
    states, moves = _explored(start, actions)
    texts = [_called("the output", output, state) for state in states]
    merged = _merged(moves, texts)
    first: dict[int, int] = {}
    for state, number in enumerate(merged):
        first.setdefault(number, state)
    kept = list(first.values())
    # What only the start shows is never an answer, so it must not lower the chance level.
    answers = {texts[target] for targets in moves for target in targets} - {None}
    outputs = {text: index for index, text in enumerate(sorted(answers, key=_natural))}
    return Machine(
        name=name,
        actions=tuple(actions),
        outputs=tuple(outputs),
        moves=tuple(tuple(merged[targets[state]] for state in kept) for targets in moves),
        shown=tuple(outputs.get(texts[state], NOTHING) for state in kept),
        states=tuple(repr(states[state]) for state in kept),
    )
