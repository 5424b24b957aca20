"""What the final state would be after one change to a program, for every place at once.

Walking backwards, we keep the state and the map from that state to the final one: each final value is a fixed
number, or one register plus an offset. A change then costs one pass over the registers, not a replay.
"""

import numpy as np
from numba import njit

from statebench_lite.suites.traces.generator import CONSTANT, COPY, INCREMENT, UNSET
from statebench_lite.suites.traces.measures import has_swap_targets, wired_as_swap, written
from statebench_lite.suites.traces.twister import small

CHANGES = (
    "skipped statement",
    "skipped swap",
    "stopped early",
    "copy read as an alias",
    "swap without its temporary",
    "missed wrap-around",
    "obeyed a stale line",
    "changed value",  # not a mistake that a reader makes, but the probe for sensitivity
)
# As numpy integers: numba would compile `_record` once for each plain constant.
SKIP, SKIP_SWAP, STOP, ALIAS, NO_TEMPORARY, NO_WRAP, STALE, ALTER = np.arange(len(CHANGES))
_FIXED = -1
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@small
def _mix(fingerprint: np.uint64, value: int) -> np.uint64:
    fingerprint = (fingerprint ^ np.uint64(value + 2)) * _MULTIPLIER
    return fingerprint ^ (fingerprint >> np.uint64(29))


@njit(cache=True)
def fingerprints(answers: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row."""
    hashed = np.ones(len(answers), np.uint64)
    for row in range(len(answers)):
        for value in answers[row]:
            hashed[row] = _mix(hashed[row], value)
    return hashed.view(np.int64)


@small
def _record(
    found: np.ndarray, count: int, kind: int, at: int, state: np.ndarray, ahead: np.ndarray, modulus: int
) -> int:
    """Notes the answer that `state` leads to. A row of `ahead` is an output's source, offset, wrapping and truth."""
    fingerprint, moved = np.uint64(1), 0
    for output in range(len(ahead)):
        source, offset = ahead[output, 0], ahead[output, 1]
        value = offset if source == _FIXED else state[source]
        if source != _FIXED and ahead[output, 2] and value != UNSET:
            value = (value + offset) % modulus
        fingerprint = _mix(fingerprint, value)
        moved += value != ahead[output, 3]
    if not moved:
        return count
    found[count, 0], found[count, 1], found[count, 2], found[count, 3] = kind, at, moved, np.int64(fingerprint)
    return count + 1


@small
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(source)):  # a slice assignment takes seconds to compile
        target[i] = source[i]


@small
def _aliased(program: np.ndarray, old: np.ndarray, copy: int, stop: int, state: np.ndarray, modulus: int) -> None:
    """Turns the true state after `stop` statements into what it is if a copy's target follows its source till then."""
    for at in range(stop - 1, copy, -1):
        state[program[at, 1]] = old[at]
    alias, source = program[copy, 1], program[copy, 2]
    for at in range(copy + 1, stop):
        state[program[at, 1]] = written(state, program[at, 0], program[at, 1], program[at, 2], modulus)
        if program[at, 1] == source:
            state[alias] = state[source]


@njit(cache=True)
def outcomes(
    program: np.ndarray, n: int, registers: int, modulus: int, query: np.ndarray, stale: np.ndarray
) -> np.ndarray:
    """One row for each change that alters the answer: its kind, statement, outputs moved, and the answer's hash."""
    total = len(program)
    state, last_write = np.full(registers, UNSET, np.int64), np.full(registers, -1)
    old, previous_write = np.empty(total, np.int64), np.empty(total, np.int64)
    for at in range(total):
        target = program[at, 1]
        old[at], previous_write[at] = state[target], last_write[target]
        state[target], last_write[target] = written(state, program[at, 0], target, program[at, 2], modulus), at
    ahead = np.zeros((len(query), 4), np.int64)
    for output, register in enumerate(query):
        ahead[output, 0], ahead[output, 3] = register, state[register]
    as_is, changed = ahead.copy(), state.copy()
    found = np.empty((6 * total + len(stale) + registers, 4), np.int64)
    count, line = np.int64(0), len(stale) - 1
    for copy in last_write:
        if program[copy, 0] == COPY:
            _copy(state, changed)
            _aliased(program, old, copy, total, changed, modulus)
            count = _record(found, count, ALIAS, copy, changed, ahead, modulus)

    for at in range(total - 1, -1, -1):  # `state` and `ahead` stand just after statement `at`
        kind, target, argument = program[at, 0], program[at, 1], program[at, 2]
        while line >= 0 and stale[line, 0] == at + 1:
            kept, state[stale[line, 1]] = state[stale[line, 1]], stale[line, 2]
            count = _record(found, count, STALE, at + 1, state, ahead, modulus)
            state[stale[line, 1]] = kept
            line -= 1
        if at >= registers - 1:
            count = _record(found, count, STOP, at + 1, state, as_is, modulus)
        first = at - 2
        if first >= registers and has_swap_targets(program, first, n):
            _copy(state, changed)
            if wired_as_swap(program, first, n):  # the last copy reads the overwritten variable, with TMP loaded or not
                changed[target] = state[program[at - 1, 1]]
                count = _record(found, count, NO_TEMPORARY, first, changed, ahead, modulus)
                changed[n] = old[first]
                count = _record(found, count, NO_TEMPORARY, first, changed, ahead, modulus)
            if program[first, 0] == program[at - 1, 0] == kind:
                changed[n], changed[program[at - 1, 1]], changed[target] = old[first], old[at - 1], old[at]
                count = _record(found, count, SKIP_SWAP, first, changed, ahead, modulus)
        value = state[target]
        state[target] = (value + 1) % modulus
        count = _record(found, count, ALTER, at, state, ahead, modulus)
        if kind == INCREMENT and value < old[at]:
            state[target] = value + modulus
            count = _record(found, count, NO_WRAP, at, state, ahead, modulus)
        state[target] = old[at]
        count = _record(found, count, SKIP, at, state, ahead, modulus)

        for output in range(len(ahead)):
            if ahead[output, 0] == target:
                if kind == COPY:
                    ahead[output, 0] = argument
                else:
                    ahead[output, 1] = (ahead[output, 1] + argument) % modulus
                    ahead[output, 2] = 1
                    if kind == CONSTANT:
                        ahead[output, 0] = _FIXED
        copy = previous_write[at]
        if copy >= 0 and program[copy, 0] == COPY:
            _copy(state, changed)
            _aliased(program, old, copy, at, changed, modulus)
            count = _record(found, count, ALIAS, copy, changed, ahead, modulus)
    return found[:count]
