"""Matched traces that the end of the program, its literals and the choices do not give away.

A source has four stretches: swaps with resets among them; one round of swaps that moves every
variable; uniform swaps; and a tail of uniform swaps that covers the last 64 statements. A wrong
choice is the answer that the same source would have had if the second and third stretches had been
drawn again. It is a rearrangement of the right one, and whoever has not read those stretches cannot
tell the two apart, not even by the permutation's parity.
"""

import math
import random
from dataclasses import dataclass

import numpy as np

from statebench_lite.errors import InputError, check_range
from statebench_lite.records import FAMILIES
from statebench_lite.suites.traces.choices import WRONG_CHOICES, State, shuffled
from statebench_lite.suites.traces.making import generator, twister
from statebench_lite.suites.traces.making.generator import CONSTANT, COPY, INCREMENT
from statebench_lite.suites.traces.making.trace import Trace, check_size

_TAIL_SWAPS = 22
_FEWEST_HIDDEN_SWAPS = 20
_TRIES = 40


@dataclass
class _Middle:
    """The hidden stretches: `mixing` swaps of all variables, then `later` swaps of the `active`."""

    n: int
    mixing: int
    later: int
    active: np.ndarray

    def draw(self, rng: np.random.Generator, limit: int | None = None) -> np.ndarray:
        """With `limit`, a longer stretch is cut to about that many swaps, keeping its parity."""
        order = rng.permutation(self.n)
        everyone = np.resize(order, (-(-self.n // 2), 2))[: self.mixing]
        counts = [self.mixing - len(everyone), self.later]
        if limit:
            counts = [min(count, limit + (count - limit) % 2) for count in counts]
        early = _swaps(rng, np.arange(self.n), counts[0])
        return np.vstack([everyone, early, _swaps(rng, self.active, counts[1])])


def _swaps(rng: np.random.Generator, variables: np.ndarray, count: int) -> np.ndarray:
    left = rng.integers(len(variables), size=count)
    right = (left + rng.integers(1, len(variables), size=count)) % len(variables)
    return variables[np.column_stack([left, right])]


def _apply(state: list[int], swaps: np.ndarray) -> State:
    state = list(state)
    for left, right in swaps.tolist():
        state[left], state[right] = state[right], state[left]
    return tuple(state)


def check_retired(retired: int, num_variables: int) -> None:
    check_range(
        f"with {num_variables} variables, the number that retire", retired, 0, num_variables - 2
    )


def check_room(num_variables: int, length: int, resets: int) -> None:
    """Refuses a size that promises no shortcuts, but has too few swaps before the tail."""
    needed = 3 * (_TAIL_SWAPS + max(_FEWEST_HIDDEN_SWAPS, math.ceil(num_variables / 2)))
    if length >= 256 and num_variables >= 5 and length - resets < needed:
        raise InputError(
            f"with {num_variables} variables and up to {resets} resets, a strict trace needs a "
            "length of "
            f"{needed + resets:,} or more, not {length:,}. Otherwise its end gives the answer away"
        )


class StrictSource:
    """`retired` variables rest from about a third of the way on, so their last write is old."""

    def __init__(
        self, seed: int, n: int, num_values: int, length: int, resets: tuple[int, int], retired: int
    ) -> None:
        check_size(n, num_values, length, resets)
        check_retired(retired, n)
        self._seed = seed
        rng, draws = np.random.default_rng(seed), twister.seeded(seed)
        reset_count = min(generator.draw_resets(draws, *resets), length - 3)
        swap_count, loads = divmod(length - reset_count, 3)
        # Swaps after which a shuffle is close to uniform.
        enough = math.ceil(n / 2 + n * math.log(n))
        tail_count = min(_TAIL_SWAPS, swap_count // 2)
        early_count = max(0, min(swap_count // 3, swap_count - tail_count - enough))
        middle_count = swap_count - early_count - tail_count
        mixing = min(middle_count, enough)
        active = np.sort(rng.permutation(n)[retired:])
        self._middle = _Middle(n, mixing, middle_count - mixing, active)
        self._tail = _swaps(rng, active, tail_count)
        self._redraw_limit = 4 * enough

        opening = np.empty((n + 1, 3), np.int32)
        held = generator.draw_opening(draws, opening, n, num_values)
        copies = [(COPY, n, rng.integers(n)) for _ in range(loads)]
        pieces = [opening, np.array(copies).reshape(-1, 3)]
        early = _swaps(rng, np.arange(n), early_count)
        done = 0
        for position in np.sort(rng.integers(early_count + 1, size=reset_count)):
            held = np.array(_apply(held.tolist(), early[done:position]))
            target = int(rng.integers(n))
            held[target] = generator.draw_reset_value(draws, held, target, num_values)
            pieces.append(_statements(early[done:position], n))
            pieces.append(np.array([(CONSTANT, target, held[target])]))
            done = position
        self._before_middle = list(_apply(held.tolist(), early[done:]))
        pieces += [
            _statements(swaps, n) for swaps in (early[done:], self._middle.draw(rng), self._tail)
        ]
        source = np.vstack(pieces).astype(np.int32)

        r_trivial, aperiodic, solvable = generator.derive_families(source, n + 1, num_values)
        middle_start = len(source) - 3 * (middle_count + tail_count)
        _scramble_increments(solvable, n + 1, num_values, middle_start, rng)
        self.traces = {
            family: Trace(family, program, n, num_values, np.arange(n))
            for family, program in zip(
                FAMILIES, (r_trivial, aperiodic, solvable, source), strict=True
            )
        }

    def distractors(self, family: str) -> list[State]:
        """Wrong states, which the three families that share an answer share too."""
        trace = self.traces[family]
        n, num_values = trace.num_variables, trace.num_values
        truth = tuple(trace.final_state[:n])
        rng, plain = np.random.default_rng([self._seed, 1]), random.Random(self._seed)

        def redrawn() -> State:
            swaps = [self._middle.draw(rng, self._redraw_limit), self._tail]
            return _apply(self._before_middle, np.vstack(swaps))

        # The later kinds serve traces too short or too narrow to have five outcomes.
        kinds = [
            redrawn,
            lambda: shuffled(truth, plain),
            lambda: tuple(plain.choices(range(num_values), k=n)),
        ]
        found = {truth: None}
        for draw in kinds[family == "r-trivial" :]:
            for _ in range(_TRIES):
                if len(found) <= WRONG_CHOICES:
                    found[draw()] = None
        return list(found)[1:]


def _statements(swaps: np.ndarray, n: int) -> np.ndarray:
    copy, temporary, (left, right) = np.full(len(swaps), COPY), np.full(len(swaps), n), swaps.T
    columns = [copy, temporary, left, copy, left, right, copy, right, temporary]
    return np.column_stack(columns).reshape(-1, 3)


def _scramble_increments(
    program: np.ndarray,
    registers: int,
    num_values: int,
    middle_start: int,
    rng: np.random.Generator,
) -> None:
    """Makes every increment uniform but one for each register, which keeps its final value."""
    kinds, targets, matched = program[:, 0], program[:, 1], program[:, 2].astype(np.int64)
    increments = kinds == INCREMENT
    program[increments, 2] = rng.integers(num_values, size=increments.sum())
    for register in range(registers):
        writes = np.flatnonzero(targets == register)
        chain = writes[writes > writes[kinds[writes] == CONSTANT][-1]]
        if len(chain):
            corrected = chain[min(np.searchsorted(chain, middle_start), len(chain) - 1)]
            drift = matched[chain].sum() - program[chain, 2].sum(dtype=np.int64)
            program[corrected, 2] = (program[corrected, 2] + drift) % num_values
