"""Compiled passes over a program: replay, depth, sensitivity and the statements that matter."""

import numpy as np
from numba import njit

from statebench_lite.suites.traces.making.generator import CONSTANT, COPY, UNSET
from statebench_lite.suites.traces.making.twister import small


@small
def written(state: np.ndarray, kind: int, target: int, argument: int, num_values: int) -> int:
    """The value that one statement writes."""
    if kind == CONSTANT:
        return argument
    if kind == COPY:
        return state[argument]
    total = state[target] + argument
    return total - num_values * (total >= num_values)


@njit(cache=True)
def run(program: np.ndarray, registers: int, num_values: int) -> tuple[np.ndarray, np.ndarray]:
    """Each register's final value, and the length of the chain of statements behind it."""
    state = np.full(registers, UNSET, np.int64)
    depth = np.zeros(registers, np.int64)
    for at in range(len(program)):
        kind, target, argument = program[at, 0], program[at, 1], program[at, 2]
        state[target] = written(state, kind, target, argument, num_values)
        depth[target] = 0 if kind == CONSTANT else depth[argument if kind == COPY else target] + 1
    return state, depth


@njit(cache=True)
def replay(program: np.ndarray, start: np.ndarray, num_values: int) -> np.ndarray:
    """Row i is the state after i statements."""
    states = np.empty((len(program) + 1, len(start)), np.int32)
    state = start.copy()
    for at in range(len(program) + 1):
        for register in range(len(state)):
            states[at, register] = state[register]
        if at < len(program):
            state[program[at, 1]] = written(
                state, program[at, 0], program[at, 1], program[at, 2], num_values
            )
    return states


@njit(cache=True)
def first_values(program: np.ndarray, registers: int, num_values: int) -> np.ndarray:
    """The value that each register gets when it is first written."""
    state = np.full(registers, UNSET, np.int64)
    first = state.copy()
    at, unset = 0, registers
    while unset:
        target = program[at, 1]
        state[target] = written(state, program[at, 0], target, program[at, 2], num_values)
        if first[target] == UNSET:
            first[target] = state[target]
            unset -= 1
        at += 1
    return first


@njit(cache=True)
def last_sources(program: np.ndarray, registers: int) -> np.ndarray:
    """The register that each one last copied from, or itself."""
    sources = np.arange(registers)
    for at in range(len(program)):
        if program[at, 0] == COPY:
            sources[program[at, 1]] = program[at, 2]
    return sources


@small
def has_swap_targets(program: np.ndarray, at: int, n: int) -> bool:
    """Whether the three statements from `at` write TMP and then two different variables."""
    if at + 2 >= len(program) or program[at, 1] != n:
        return False
    left, right = program[at + 1, 1], program[at + 2, 1]
    return left != n and right != n and left != right


@small
def wired_as_swap(program: np.ndarray, at: int, n: int) -> bool:
    """Whether the three statements from `at` are copies that swap two variables through TMP."""
    return (
        program[at, 0] == COPY
        and program[at + 1, 0] == COPY
        and program[at + 2, 0] == COPY
        and program[at, 2] == program[at + 1, 1]
        and program[at + 1, 2] == program[at + 2, 1]
        and program[at + 2, 2] == n
    )


@njit(cache=True)
def sample_points(program: np.ndarray, n: int, registers: int) -> np.ndarray:
    """The statements after which upstream samples sensitivity.

    It does not take three increments for a swap.
    """
    sampled = np.zeros(len(program), np.bool_)
    seen = np.zeros(registers, np.bool_)
    at, unset = 0, registers
    while unset:
        unset -= not seen[program[at, 1]]
        seen[program[at, 1]] = True
        at += 1
    sampled[at - 1] = True
    while at < len(program):
        if has_swap_targets(program, at, n) and (
            program[at, 0] + program[at + 1, 0] + program[at + 2, 0] == CONSTANT
            or wired_as_swap(program, at, n)
        ):
            at += 2
        sampled[at] = program[at, 1] != n
        at += 1
    return sampled


@njit(cache=True)
def liveness(
    program: np.ndarray, n: int, registers: int, query: np.ndarray
) -> tuple[int, int, int, int]:
    """Sample points, outputs, and summed over the points: live variables, and outputs they feed."""
    sampled = sample_points(program, n, registers)
    # An output's chain runs through one register at a time, so counts suffice.
    feeds = np.zeros(n + 1, np.int64)
    for register in query:
        feeds[register] = register < n
    outputs = feeds.sum()
    live = affected = outputs
    points = live_sum = affected_sum = 0
    for at in range(len(program) - 1, -1, -1):
        if sampled[at]:
            points += 1
            live_sum += live - (feeds[n] > 0)
            affected_sum += affected - feeds[n]
        kind, target, argument = program[at, 0], program[at, 1], program[at, 2]
        moved = feeds[target]
        if moved and kind == CONSTANT:
            feeds[target] = 0
            live -= 1
            affected -= moved
        elif moved and kind == COPY and argument != target:
            live -= feeds[argument] > 0
            feeds[argument] += moved
            feeds[target] = 0
    return points, outputs, live_sum, affected_sum


@njit(cache=True)
def relevant(program: np.ndarray, registers: int, outputs: np.ndarray) -> np.ndarray:
    """The statements that the final values of `outputs` depend on."""
    live = np.zeros(registers, np.bool_)
    for register in outputs:
        live[register] = True
    matters = np.zeros(len(program), np.bool_)
    for at in range(len(program) - 1, -1, -1):
        kind, target = program[at, 0], program[at, 1]
        if live[target]:
            matters[at] = True
            if kind <= COPY:
                live[target] = False
            if kind == COPY:
                live[program[at, 2]] = True
    return matters


@njit(cache=True)
def written_with_errors(
    program: np.ndarray, registers: int, num_values: int, errors: np.ndarray
) -> np.ndarray:
    """The value that each statement writes, when that of statement i is off by `errors[i]`."""
    state, values = np.full(registers, UNSET, np.int64), np.empty(len(program), np.int64)
    for at in range(len(program)):
        value = written(state, program[at, 0], program[at, 1], program[at, 2], num_values)
        state[program[at, 1]] = values[at] = (value + errors[at]) % num_values
    return values
