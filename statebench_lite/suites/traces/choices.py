"""Wrong final states for the five-choice question, by upstream's rules.

TMP keeps its true value in all.
"""

import math
import random
from collections import Counter
from collections.abc import Callable
from functools import cache
from itertools import combinations

import numpy as np

from statebench_lite.suites.traces.making.generator import CONSTANT, INCREMENT
from statebench_lite.suites.traces.making.trace import Trace
from statebench_lite.suites.traces.measuring.measures import last_sources

State = tuple[int, ...]
WRONG_CHOICES = 4
_TRIES = 200
# Near misses grow with the cube of the variable count, so wider traces use a sample of positions.
_MAX_LISTED = 32


def distractors(trace: Trace, seed: int) -> list[State]:
    """Four distinct wrong states, or as many as there are."""
    rng = random.Random(seed)
    n, num_values = trace.num_variables, trace.num_values
    truth, temporary = tuple(trace.final_state[:n]), tuple(trace.final_state[n:])
    found: set[State] = set()

    def top_up(draw: Callable[[], State], wanted: int = WRONG_CHOICES) -> None:
        for _ in range(_TRIES):
            if len(found) >= wanted:
                return
            found.update({draw()} - {truth})

    def edited(edit: Callable[[int], int]) -> State:
        state = list(truth)
        for position in rng.sample(range(n), min(n, rng.randint(1, 2))):
            state[position] = edit(state[position])
        return tuple(state)

    def relabelled() -> State:
        drawn = rng.sample(range(num_values), len(set(truth)))
        labels = dict(zip(sorted(set(truth)), drawn, strict=True))
        return tuple(labels[value] for value in truth)

    if trace.family == "periodic":
        found.update(_near_misses(trace, rng))
    arrangements = math.factorial(n) // math.prod(map(math.factorial, Counter(truth).values()))
    top_up(lambda: shuffled(truth, rng), min(WRONG_CHOICES, arrangements - 1))
    if len(found) < WRONG_CHOICES:
        if deltas := _arguments(trace, INCREMENT):
            top_up(
                lambda: edited(
                    lambda value: (value + rng.choice(deltas) * rng.choice((1, -1))) % num_values
                )
            )
        literals = _arguments(trace, CONSTANT)
        top_up(lambda: edited(lambda _: rng.choice(literals)))
        top_up(relabelled)
        top_up(lambda: tuple(rng.randrange(num_values) for _ in truth))
    return list(shuffled(tuple(state + temporary for state in sorted(found)), rng))


def shuffled(values: tuple, rng: random.Random) -> tuple:
    order = list(values)
    rng.shuffle(order)
    return tuple(order)


def _arguments(trace: Trace, kind: int) -> list[int]:
    return np.flatnonzero(np.bincount(trace.program[trace.program[:, 0] == kind, 2])).tolist()


@cache
def _small_moves(n: int) -> np.ndarray:
    """Every exchange of two and rotation of three positions, as rows of indices."""
    cycles: list[tuple[int, ...]] = [*combinations(range(n), 2)]
    cycles += [cycle for a, b, c in combinations(range(n), 3) for cycle in ((a, b, c), (a, c, b))]
    moves = np.tile(np.arange(n), (len(cycles), 1))
    for move, cycle in zip(moves, cycles, strict=True):
        move[list(cycle)] = cycle[1:] + cycle[:1]
    return moves


def _near_misses(trace: Trace, rng: random.Random) -> list[State]:
    """Small rearrangements that two shallow readings of the program score as high as the truth."""
    n = trace.num_variables
    truth, start = np.array(trace.final_state[:n]), np.array(trace.starting_state())
    last_source = last_sources(trace.program, trace.num_registers)
    positions = np.array(sorted(rng.sample(range(n), _MAX_LISTED)) if n > _MAX_LISTED else range(n))
    moves = _small_moves(len(positions))
    states = np.tile(truth, (len(moves), 1))
    states[:, positions] = truth[positions][moves]
    keep = (states != truth).any(axis=1)
    for guess in (start[:n], start[last_source[:n]]):
        keep &= (states == guess).sum(axis=1) == (truth == guess).sum()
    states = states[keep]
    states = states[np.lexsort(states.T[::-1])]
    depth_weights = np.maximum(np.log1p(trace.final_dependency_lengths), 0.05)
    weights = np.where(states != truth, depth_weights, 1.0).prod(axis=1)
    chosen: list[State] = []
    while len(chosen) < WRONG_CHOICES and weights.any():
        totals = weights.cumsum()
        state = states[np.searchsorted(totals, rng.random() * totals[-1], side="right")]
        weights[(states == state).all(axis=1)] = 0
        chosen.append(tuple(state.tolist()))
    return chosen
