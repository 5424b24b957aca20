"""What claims are checked against: a trace's states, and the positions that working may speak of.

A *position* is a number of statements done. The *opening* is the statements that first set each
variable.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from statebench_lite.suites.traces.making.generator import CONSTANT, COPY, INCREMENT
from statebench_lite.suites.traces.reading.scanner import Claim, Scan
from statebench_lite.suites.traces.rendering.render import Rendering

Block = list[Claim]  # claims that stand together, such as a list of all variables
NO_VALUE = -2  # a number that is none of the trace's values


class Step(NamedTuple):
    """Claims, one to a register, and the position that they are taken to be about."""

    claims: Block
    position: int


class Truth:
    """The true side of one check."""

    def __init__(self, rendering: Rendering, scan: Scan) -> None:
        trace, values = rendering.trace, rendering.vocabulary.values
        self.names, self.values = rendering.vocabulary.names, values
        self.program, self.modulus = trace.program.tolist(), trace.num_values
        self.states, self.end = trace.states(), len(trace)
        self._rows = self.states.tolist()
        self._numeric = all(value.isdecimal() for value in values)
        self._indices = {str(int(x)) if self._numeric else x: at for at, x in enumerate(values)}
        self.temporary = trace.num_variables if trace.has_temporary else None
        # A swap that a user wrote as one step goes through a temporary of ours. The working may
        # have its own, and may swap in another order.
        self._scratch = (
            None if self.temporary in trace.query or not trace.step_ends else self.temporary
        )
        self.has_scratch = any(claim.register == self._scratch for claim in scan.claims)
        inside = self.has_scratch or not trace.step_ends
        self.moments = list(range(self.end + 1)) if inside else [0, *trace.step_ends]
        opened: set[int] = set()
        for kind, target, _ in self.program:
            if kind != CONSTANT or target in opened:
                break
            opened.add(target)
        self.variables = opened - {self.temporary}
        ends = list(trace.step_ends) or (np.flatnonzero(trace.settled()) + 1).tolist()
        self.opening = ends[bisect_left(ends, len(opened))] if trace.step_ends else len(opened)
        # The opening's end, and then each swap's, reset's or written step's.
        self.settled = [self.opening, *(end for end in ends if end > self.opening)]

    def rulers(self) -> list[list[int]]:
        """The positions that working may be counting through."""
        start = self.moments.index(self.opening)
        rulers = (self.settled, self.moments[start:], self.moments)
        every = [*rulers, self.moments[:start] + self.settled]
        return [ruler for at, ruler in enumerate(every) if ruler not in every[:at]]

    def index(self, claim: Claim) -> int | None:
        """The claimed value's index. None if it is hedged, or a word that is no value."""
        is_number = self._numeric and claim.value is not None
        return self._indices.get(claim.value or "", NO_VALUE if is_number else None)

    def wrong(self, claims: Iterable[Claim], position: int) -> Block:
        """Those of the claims that are false at the position."""
        state = self._rows[position]
        own = (claim for claim in claims if claim.register != self._scratch)
        return [claim for claim in own if self.index(claim) not in (None, state[claim.register])]

    def correction(self, claim: Claim, position: int) -> str:
        """A sentence on what a wrong claim should have been."""
        index = self._rows[position][claim.register]
        right = f"{self.values[index]} is right" if index >= 0 else "it has no value yet"
        return f"It gives {self.names[claim.register]} as {claim.value}, where {right}."

    def holds_at_any(self, claims: Block, positions: Sequence[int] | slice) -> bool:
        """Whether all the claims are true together at one of the positions."""
        known = [claim for claim in claims if self.index(claim) is not None]
        states = self.states[positions][:, [claim.register for claim in known]]
        return bool((states == [self.index(claim) for claim in known]).all(axis=1).any())

    def is_whole(self, claims: Block) -> bool:
        """Whether the claims give every variable."""
        return self.variables <= {claim.register for claim in claims}

    def is_given(self, step: Step) -> bool:
        """Whether the step gives a known value to every variable that has one."""
        known = {claim.register for claim in step.claims if self.index(claim) is not None}
        return all(x in known or self._rows[step.position][x] < 0 for x in self.variables)

    def goes_on(self, steps: Sequence[Step]) -> bool:
        """Whether each step follows from the values in those before it, right or wrong."""
        believed = list(self._rows[steps[0].position])
        for step, following in pairwise(steps):
            for claim in step.claims:
                if (index := self.index(claim)) is not None:
                    believed[claim.register] = index
            for kind, target, argument in self.program[step.position : following.position]:
                if kind == INCREMENT:
                    believed[target] = (believed[target] + argument) % self.modulus
                else:
                    believed[target] = believed[argument] if kind == COPY else argument
            if any(self.index(x) not in (None, believed[x.register]) for x in following.claims):
                return False
        return True

    def written(self, start: int, stop: int) -> set[int]:
        """The registers that the statements between two positions write."""
        return {target for _, target, _ in self.program[start:stop]}
