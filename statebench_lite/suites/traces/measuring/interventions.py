"""What the final state would be after one change to a program, for every place at once.

Walking backwards, we keep the state and the map from that state to the final one: each final value
is a fixed number, or one register plus an offset. A change then costs one pass over the registers,
not a replay.
"""

import numpy as np
from numba import njit

from statebench_lite.records import Row
from statebench_lite.suites.traces.making.generator import CONSTANT, COPY, INCREMENT, UNSET
from statebench_lite.suites.traces.making.program import Program
from statebench_lite.suites.traces.making.trace import Trace
from statebench_lite.suites.traces.making.twister import small
from statebench_lite.suites.traces.measuring.measures import (
    has_swap_targets,
    wired_as_swap,
    written,
)

CHANGES = (
    "skipped statement",
    "skipped swap",
    "stopped early",
    "copy read as an alias",
    "swap without its temporary",
    "missed wrap-around",
    "obeyed a stale line",
    "wrote a wrong value",  # recorded as one too many, which stands for any wrong value
)
# As numpy integers: numba would compile `_record` once for each plain constant.
SKIP, SKIP_SWAP, STOP, ALIAS, NO_TEMPORARY, NO_WRAP, STALE, ALTER = np.arange(len(CHANGES))
# The columns of `ahead`, which has a row for each output: the register that it comes from, what is
# added on the way, whether that wraps around, and its true value.
_SOURCE, _OFFSET, _WRAPS, _TRUTH = range(4)
KIND, STATEMENT, FINGERPRINT = range(3)  # the columns that `outcomes` returns
_FIXED = -1  # as a source: the output no longer depends on any register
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
    found: np.ndarray,
    count: int,
    kind: int,
    at: int,
    state: np.ndarray,
    ahead: np.ndarray,
    modulus: int,
) -> int:
    """Notes the answer that `state` leads to, unless that is the true one."""
    fingerprint, moved = np.uint64(1), 0
    for output in range(len(ahead)):
        source, offset = ahead[output, _SOURCE], ahead[output, _OFFSET]
        value = offset if source == _FIXED else state[source]
        if source != _FIXED and ahead[output, _WRAPS] and value != UNSET:
            value = (value + offset) % modulus
        fingerprint = _mix(fingerprint, value)
        moved += value != ahead[output, _TRUTH]
    if not moved:
        return count
    found[count, KIND], found[count, STATEMENT] = kind, at
    found[count, FINGERPRINT] = np.int64(fingerprint)
    return count + 1


@small
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(source)):  # a slice assignment takes seconds to compile
        target[i] = source[i]


@small
def _aliased(
    program: np.ndarray, old: np.ndarray, copy: int, stop: int, state: np.ndarray, modulus: int
) -> None:
    """Changes the state after `stop` statements as if a copy's target had followed its source."""
    for at in range(stop - 1, copy, -1):
        state[program[at, 1]] = old[at]
    alias, source = program[copy, 1], program[copy, 2]
    for at in range(copy + 1, stop):
        state[program[at, 1]] = written(
            state, program[at, 0], program[at, 1], program[at, 2], modulus
        )
        if program[at, 1] == source:
            state[alias] = state[source]


@njit(cache=True)
def outcomes(
    program: np.ndarray, n: int, registers: int, modulus: int, query: np.ndarray, stale: np.ndarray
) -> np.ndarray:
    """One row for each change that alters the answer: its kind, statement and answer's hash."""
    total, kinds, targets = len(program), program[:, 0], program[:, 1]
    state, last_write = np.full(registers, UNSET, np.int64), np.full(registers, -1)
    old, previous_write = np.empty(total, np.int64), np.empty(total, np.int64)
    for at in range(total):
        kind, target, argument = program[at]
        old[at], previous_write[at] = state[target], last_write[target]
        state[target], last_write[target] = written(state, kind, target, argument, modulus), at
    ahead = np.zeros((len(query), 4), np.int64)
    for output, register in enumerate(query):
        ahead[output, _SOURCE], ahead[output, _TRUTH] = register, state[register]
    as_is, changed = ahead.copy(), state.copy()
    found = np.empty((6 * total + len(stale) + registers, 3), np.int64)
    count, line = np.int64(0), len(stale) - 1
    for copy in last_write:
        if kinds[copy] == COPY:
            _copy(state, changed)
            _aliased(program, old, copy, total, changed, modulus)
            count = _record(found, count, ALIAS, copy, changed, ahead, modulus)

    for at in range(total - 1, -1, -1):  # `state` and `ahead` stand just after statement `at`
        kind, target, argument = program[at, 0], program[at, 1], program[at, 2]
        while line >= 0 and stale[line, 0] == at + 1:
            _, mentioned, stale_value = stale[line]
            kept, state[mentioned] = state[mentioned], stale_value
            count = _record(found, count, STALE, at + 1, state, ahead, modulus)
            state[mentioned] = kept
            line -= 1
        if at >= registers - 1:
            count = _record(found, count, STOP, at + 1, state, as_is, modulus)
        first = at - 2
        if first >= registers and has_swap_targets(program, first, n):
            _copy(state, changed)
            # The last copy reads the overwritten variable, with TMP loaded or not.
            if wired_as_swap(program, first, n):
                changed[target] = state[targets[at - 1]]
                count = _record(found, count, NO_TEMPORARY, first, changed, ahead, modulus)
                changed[n] = old[first]
                count = _record(found, count, NO_TEMPORARY, first, changed, ahead, modulus)
            if kinds[first] == kinds[at - 1] == kind:
                changed[n], changed[targets[at - 1]], changed[target] = (
                    old[first],
                    old[at - 1],
                    old[at],
                )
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
            if ahead[output, _SOURCE] == target:
                if kind == COPY:
                    ahead[output, _SOURCE] = argument
                else:
                    ahead[output, _OFFSET] = (ahead[output, _OFFSET] + argument) % modulus
                    ahead[output, _WRAPS] = 1
                    if kind == CONSTANT:
                        ahead[output, _SOURCE] = _FIXED
        copy = previous_write[at]
        if copy >= 0 and kinds[copy] == COPY:
            _copy(state, changed)
            _aliased(program, old, copy, at, changed, modulus)
            count = _record(found, count, ALIAS, copy, changed, ahead, modulus)
    return found[:count]


def outcomes_of(trace: Program, stale: np.ndarray | None = None) -> np.ndarray:
    """`outcomes` for a trace, and the `stale` lines of its filler."""
    stale = np.empty((0, 3), np.int64) if stale is None else stale
    return outcomes(
        trace.program,
        trace.num_variables,
        trace.num_registers,
        trace.num_values,
        trace.query,
        stale,
    )


def intervention_sensitivity(trace: Trace) -> Row:
    """The shares of statements that matter by structure, if changed, and if dropped."""
    found, structural = outcomes_of(trace), trace.depends_on()
    changed, dropped = (
        np.bincount(found[found[:, KIND] == kind, STATEMENT], minlength=len(trace)) > 0
        for kind in (ALTER, SKIP)
    )
    return {
        "structural": structural.mean(),
        "changed": changed.mean(),
        "dropped": dropped.mean(),
        "changed_agrees": (changed == structural).mean(),
        "dropped_agrees": (dropped == structural).mean(),
    }
