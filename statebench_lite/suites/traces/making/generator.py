"""Draws a source program as allenai/state-bench does, and derives its matched families.

A program is an int32 array with one row a statement: (kind, target, argument).

    g <- 57;  (CONSTANT, 6, 57)      g <- c;  (COPY, 6, 2)
    g <- (g + 58) mod 100;  (INCREMENT, 6, 58)

The order of the draws is upstream's, including those that cannot change the outcome: they use
up random bits.
"""

import math

import numpy as np
from numba import njit

from statebench_lite.suites.traces.making.twister import below, sample, shuffled, small, uniform

CONSTANT, COPY, INCREMENT = 0, 1, 2
UNSET = -1


@small
def _put(program: np.ndarray, at: int, kind: int, target: int, argument: int) -> None:
    program[at, 0] = kind
    program[at, 1] = target
    program[at, 2] = argument


@njit(cache=True)
def draw_resets(rng: np.ndarray, fewest: int, most: int) -> int:
    """A count of resets from `fewest` to `most`, uniform on a log scale."""
    if fewest == most:
        return most
    low, high = math.log(fewest), math.log(most + 1)
    return min(most, math.floor(math.exp(low + (high - low) * uniform(rng))))


@njit(cache=True)
def _draw_swaps(rng: np.ndarray, n: int, count: int) -> np.ndarray:
    """Pairs of least-used variables.

    Use counts never differ by more than one, so a pool can stand for them.
    """
    swaps = np.empty((count, 2), np.int32)
    pool = np.empty(n, np.int32)
    size = 0
    for swap in range(count):
        for side in range(2):
            excluded = -1
            if size == 0:
                excluded = swaps[swap, 0] if side else -1
                for variable in range(n):
                    if variable != excluded:
                        pool[size] = variable
                        size += 1
            index = below(rng, size)
            picked = pool[index]
            swaps[swap, side] = picked
            size -= 1
            # An odd count: the round ended in mid-swap, and only `picked` is ahead.
            if excluded >= 0:
                size = n - 1
                for i in range(size):
                    pool[i] = i + (i >= picked)
            else:
                for i in range(index, size):
                    pool[i] = pool[i + 1]
    return swaps


@small
def _draw_reset_target(rng: np.ndarray, swaps_left: np.ndarray, times_reset: np.ndarray) -> int:
    most, fewest, ties = -1, 0, 0
    for variable in range(len(swaps_left)):
        if swaps_left[variable] > most or (
            swaps_left[variable] == most and times_reset[variable] < fewest
        ):
            most, fewest, ties = swaps_left[variable], times_reset[variable], 0
        ties += swaps_left[variable] == most and times_reset[variable] == fewest
    skip = below(rng, ties)
    for variable in range(len(swaps_left)):
        if swaps_left[variable] == most and times_reset[variable] == fewest:
            if skip == 0:
                break
            skip -= 1
    return variable


@njit(cache=True)
def draw_reset_value(rng: np.ndarray, held: np.ndarray, target: int, num_values: int) -> int:
    """A value that no variable holds or, failing that, any but the target's own."""
    taken = np.empty(len(held), np.int64)  # ascending and distinct
    size = 0
    for value in held:
        at = 0
        while at < size and taken[at] < value:
            at += 1
        if at == size or taken[at] != value:
            for i in range(size, at, -1):
                taken[i] = taken[i - 1]
            taken[at] = value
            size += 1
    if size == num_values:
        taken[0], size = held[target], 1
    drawn = below(rng, num_values - size)
    for i in range(size):
        drawn += taken[i] <= drawn
    return drawn


@njit(cache=True)
def draw_opening(rng: np.ndarray, program: np.ndarray, n: int, num_values: int) -> np.ndarray:
    """Writes the n + 1 opening constants into `program`, and returns the variables' values."""
    distinct = sample(rng, num_values, min(n, num_values))
    held = shuffled(rng, n)
    for variable in range(n):
        held[variable] = distinct[held[variable] % len(distinct)]
    temporary = below(rng, num_values)
    for at, register in enumerate(shuffled(rng, n + 1)):
        _put(program, at, CONSTANT, register, held[register] if register < n else temporary)
    return held


@njit(cache=True)
def draw_source(
    rng: np.ndarray, n: int, num_values: int, length: int, fewest: int, most: int
) -> np.ndarray:
    """A general finite program: n variables, `length` assignments, `fewest` to `most` resets."""
    below(rng, 1)  # upstream draws the length even where it is fixed
    resets = min(draw_resets(rng, fewest, most), length - 3)
    swap_count, loads = divmod(length - resets, 3)
    program = np.empty((n + 1 + length, 3), np.int32)
    held = draw_opening(rng, program, n, num_values)
    swaps = _draw_swaps(rng, n, swap_count)
    at = n + 1
    for _ in range(loads):
        _put(program, at, COPY, n, below(rng, n))
        at += 1
    swaps_left = np.zeros(n, np.int64)
    for swap in range(swap_count):
        swaps_left[swaps[swap, 0]] += 1
        swaps_left[swaps[swap, 1]] += 1
    times_reset = np.zeros(n, np.int64)
    reset_span = max(1, min(swap_count, round(0.8 * swap_count)))
    reset = 0
    for swap in range(swap_count):
        while reset < resets and reset * reset_span < (swap + 1) * resets:
            target = _draw_reset_target(rng, swaps_left, times_reset)
            held[target] = draw_reset_value(rng, held, target, num_values)
            times_reset[target] += 1
            _put(program, at, CONSTANT, target, held[target])
            at += 1
            reset += 1
        left, right = swaps[swap, 0], swaps[swap, 1]
        _put(program, at, COPY, n, left)
        _put(program, at + 1, COPY, left, right)
        _put(program, at + 2, COPY, right, n)
        at += 3
        held[left], held[right] = held[right], held[left]
        swaps_left[left] -= 1
        swaps_left[right] -= 1
    return program


@njit(cache=True)
def derive_families(
    source: np.ndarray, registers: int, num_values: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The r-trivial, aperiodic and solvable programs with the source's targets."""
    r_trivial, aperiodic = np.empty_like(source), np.empty_like(source)
    solvable = np.empty_like(source)
    state = np.full(registers, UNSET, np.int32)
    first = np.full(registers, UNSET, np.int32)
    for at in range(len(source)):
        kind, target, argument = source[at, 0], source[at, 1], source[at, 2]
        value = argument if kind == CONSTANT else state[argument]
        if first[target] == UNSET:
            first[target] = value
        _put(r_trivial, at, CONSTANT, target, first[target])
        _put(aperiodic, at, CONSTANT, target, value)
        if kind == CONSTANT:
            _put(solvable, at, CONSTANT, target, value)
        else:
            delta = value - state[target]
            _put(solvable, at, INCREMENT, target, delta + num_values * (delta < 0))
        state[target] = value
    return r_trivial, aperiodic, solvable
