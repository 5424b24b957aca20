"""Checks a reply's working against the true trace, and finds the first line that is surely wrong.

The working does not always say which statement it has reached, so several alignments are tried. The right one explains
the later lines too, because a model that has slipped goes on from its own wrong state. Each costs one pass.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from statebench_lite.suites.traces.claims import SWAP, Echo, Step
from statebench_lite.suites.traces.generator import CONSTANT, COPY, INCREMENT
from statebench_lite.suites.traces.render import Rendering
from statebench_lite.suites.traces.steps import steps_of

LOST = "lost track"
MISREPORTED = "misreported the end"
TRACKED = "tracked rightly"
PARTIAL = "right as far as it goes"
UNSURE = "unsure"
NO_WORKING = "no working"
_NEAR = 6  # statements by which a model may miscount, or that it may skip
_WITNESSES = 3  # later steps that must bear an alignment out
Positions = list[int | None]  # for each step, how many statements are done


@dataclass
class Working:
    """Statements are counted from 1, and lines from 0."""

    verdict: str = NO_WORKING
    first_wrong_line: int | None = None
    lost_at: int | None = None
    right_until: int = 0  # the last statement after which the working was seen to be right
    claims: int = 0  # the states that it claims
    checked: int = 0  # those that could be placed in the trace, up to the first wrong one
    statements: int = 0

    def __str__(self) -> str:
        line = f"line {self.first_wrong_line}, counted from 0"
        step = (
            f"at statement {self.lost_at:,}"
            if self.lost_at
            else f"somewhere after statement {self.right_until:,}"
        )
        texts = {
            LOST: f"The working lost track {step} ({line}).",
            MISREPORTED: f"The working tracked rightly, and misreported the end ({line}).",
            TRACKED: "The working tracked rightly to the end.",
            PARTIAL: "The working is right as far as it goes, but stops short of the end.",
            UNSURE: "The working cannot be aligned with the trace from some point on, so no line is blamed.",
        }
        if self.verdict == NO_WORKING:
            return "There is no working to check."
        reach = f"It is right up to statement {self.right_until:,} of {self.statements:,}"
        return f"{texts[self.verdict]} {reach}; {self.checked:,} of its {self.claims:,} states were checked."


@dataclass
class _Alignment:
    positions: Positions
    anchored: list[bool]  # the step repeats the very statement that it is aligned with
    follows: list[bool]  # the step follows from the working's own earlier values
    one_a_swap: bool = (
        False  # there is exactly one step for each swap or reset, from the opening to the end
    )

    @property
    def score(self) -> int:
        return sum(self.follows) + sum(self.anchored) + 2 * self.one_a_swap


class _Checker:
    def __init__(self, rendering: Rendering, steps: list[Step]) -> None:
        trace = self.trace = rendering.trace
        self.steps, self.end = steps, len(trace)
        self.program, self.states = trace.program.tolist(), trace.states().tolist()
        self.settled = (
            np.flatnonzero(trace.settled()) + 1
        ).tolist()  # the opening's end, and each swap's or reset's

    def holds(self, step: Step, position: int) -> bool:
        state = self.states[position]
        return all(state[register] == value for register, value in step.values.items())

    def holds_between(self, step: Step, first: int, last: int) -> int | None:
        return next(
            (at for at in range(max(first, 0), min(last, self.end) + 1) if self.holds(step, at)),
            None,
        )

    def _size_if_next(self, echo: Echo, done: int) -> int:
        """How many statements the echo covers if it is what comes next, and otherwise 0."""
        coming = self.program[done : done + 3]
        if echo.kind == SWAP:
            is_swap = len(coming) == 3 and coming[0][1] == self.trace.num_variables
            return (
                3 if is_swap and {coming[1][1], coming[2][1]} == {echo.target, echo.argument} else 0
            )
        if not coming or coming[0][1] != echo.target:
            return 0
        kind, _, argument = coming[0]
        resolved = echo.kind == CONSTANT and kind != CONSTANT  # "a <- 27" for "a <- b"
        return int(
            resolved or (kind == echo.kind and (kind == INCREMENT or argument == echo.argument))
        )

    def by_echoes(self) -> Positions:
        positions: Positions = []
        done = 0
        for step in self.steps:
            for echo in step.echoes:
                starts = [
                    *range(done, min(done + _NEAR, self.end)),
                    *([self.settled[0]] if done < self.settled[0] else []),
                ]
                starts = starts or [
                    0,
                    self.settled[0],
                ]  # it has quoted the whole program, and now begins
                hit = next(
                    (start + size for start in starts if (size := self._size_if_next(echo, start))),
                    None,
                )
                done = min(hit or done + (3 if echo.kind == SWAP else 1), self.end)
            if not step.echoes and len(step.values) >= self.trace.num_variables:
                done = max(done, self.settled[0])
            is_start = not step.echoes and done <= self.settled[0]
            positions.append(self.settled[0] if is_start else done if step.echoes else None)
        return positions

    def candidates(self) -> Iterator[Positions]:
        opening, count = self.settled[0], len(self.steps)
        statements = list(range(self.end + 1))
        # What a label, or a step's place in the working, may be counting.
        rulers: list[Sequence[int]] = [
            statements,
            statements[opening:],
            self.settled,
            [0, *self.settled],
        ]
        rulers.append([*range(opening), *self.settled])
        if any(step.echoes for step in self.steps):
            yield self.by_echoes()
        if 2 * sum(step.label is not None for step in self.steps) >= count:
            for ruler in rulers:
                for shift in (0, 1, -1):
                    marks = [
                        None if step.label is None else step.label + shift for step in self.steps
                    ]
                    yield [
                        ruler[mark] if mark is not None and 0 <= mark < len(ruler) else None
                        for mark in marks
                    ]
        strides = {
            max(1, total // parts)
            for total in (self.end, self.end - opening)
            for parts in (count, max(count - 1, 1))
        }
        rulers += [ruler[::stride] for stride in sorted(strides - {1}) for ruler in rulers[:2]]
        for ruler in rulers:
            for shift in (0, 1):
                yield [ruler[min(at + shift, len(ruler) - 1)] for at in range(count)]

    def _is_anchored(self, step: Step, position: int) -> bool:
        size = 3 if step.echoes and step.echoes[-1].kind == SWAP else 1
        return (
            bool(step.echoes)
            and position >= size
            and self._size_if_next(step.echoes[-1], position - size) == size
        )

    def aligned(self, positions: Positions) -> _Alignment:
        """Runs the program from the working's own values, and notes the steps that agree with it."""
        believed, done, modulus = list(self.states[0]), 0, self.trace.num_values
        alignment = _Alignment(
            [], [], [], one_a_swap=positions == self.settled and len(positions) > 2
        )
        for step, position in zip(self.steps, positions, strict=True):
            position = None if position is None or position < done else position
            for kind, target, argument in self.program[done : position or 0]:
                read = believed[argument] if kind == COPY else argument
                believed[target] = (
                    (believed[target] + argument) % modulus if kind == INCREMENT else read
                )
            written = position is not None and (
                len(step.values) > 1 or position > done or position == self.end
            )
            agrees = all(believed[register] == value for register, value in step.values.items())
            alignment.positions.append(position)
            alignment.anchored.append(position is not None and self._is_anchored(step, position))
            alignment.follows.append(
                position is not None
                and bool(step.values)
                and ((agrees and written) or self.holds(step, position))
            )
            if position is not None:
                done = position
                for register, value in step.values.items():
                    believed[register] = value
        return alignment

    def first_miss(self, alignment: _Alignment) -> int | None:
        pairs = enumerate(zip(self.steps, alignment.positions, strict=True))
        return next(
            (
                at
                for at, (step, position) in pairs
                if position is not None and not self.holds(step, position)
            ),
            None,
        )

    def is_sure(self, alignment: _Alignment, miss: int, before: int) -> bool:
        """Whether the step is wrong, and not merely misplaced. `before` is the position of the last right one."""
        step, position = self.steps[miss], alignment.positions[miss] or 0
        placed = [
            at
            for at, x in enumerate(alignment.positions)
            if x is not None and self.steps[at].values
        ]
        earlier, later = (
            [at for at in placed if at < miss],
            [at for at in placed if at > miss][:_WITNESSES],
        )
        if self.holds_between(step, 0, self.end) is None and (
            earlier or any(alignment.anchored[at] or alignment.follows[at] for at in later)
        ):
            return True
        is_checkpoint = position - (before if earlier else self.settled[0]) > _NEAR
        if (
            is_checkpoint
            and self.holds_between(step, position - _NEAR, position + _NEAR) is not None
        ):
            return False  # a checkpoint that is only miscounted
        if alignment.one_a_swap and earlier:
            return True
        nearby = range(max(0, miss - _WITNESSES), min(len(self.steps), miss + _WITNESSES + 1))
        echoing = [at for at in nearby if self.steps[at].echoes]
        if alignment.anchored[miss] and all(alignment.anchored[at] for at in echoing):
            return (
                self.holds_between(step, position - 1, position - 1) is None
                or len(earlier) > 1
                or bool(later and alignment.follows[later[0]])
            )
        explained = sum(alignment.follows) >= 0.8 * (len(placed) - 1) and len(placed) > _WITNESSES
        return (
            explained
            and all(alignment.follows[at] for at in later)
            and (bool(later) or position == self.end)
        )

    def freely(self) -> tuple[int, int]:
        """Places each step at the first moment, from the last one on, at which it is true.

        Returns how many steps could be placed so, and the position of the last.
        """
        position = 0
        for at, step in enumerate(self.steps):
            if (found := self.holds_between(step, position, self.end)) is None:
                return at, position
            position = found
        return len(self.steps), position

    def wrong_line(self, step: Step, position: int) -> int:
        return min(
            step.lines[x] for x, value in step.values.items() if self.states[position][x] != value
        )

    def lost_at(self, step: Step, before: int, position: int) -> int:
        """The first statement whose result is seen to be wrong: the earliest last write to a wrong register."""
        wrong = {x for x, value in step.values.items() if self.states[position][x] != value}
        last_writes = {
            target: at
            for at, (_, target, _) in enumerate(self.program[before:position], before + 1)
        }
        return min(
            (last_writes[register] for register in wrong if register in last_writes),
            default=max(position, 1),
        )


def _has_working(steps: list[Step]) -> bool:
    claimed = [register for step in steps for register in step.values]
    return len(set(claimed)) < len(claimed) or any(
        step.values and (step.echoes or (len(step.values) > 1 and step.label is not None))
        for step in steps
    )


def check_working(rendering: Rendering, text: str) -> Working:
    """Time grows in step with the text and with the trace."""
    everything = steps_of(rendering, text)
    steps = [step for step in everything if not step.final]
    if not _has_working(steps):
        return Working()
    checker, claiming = (
        _Checker(rendering, steps),
        [at for at, step in enumerate(steps) if step.values],
    )
    count = len(claiming)
    found = Working(claims=count, statements=checker.end)
    alignments = [
        checker.aligned(list(positions))
        for positions in dict.fromkeys(map(tuple, checker.candidates()))
    ]
    misses = [checker.first_miss(alignment) for alignment in alignments]
    # Of alignments that explain as much, the kindest is taken.
    best, miss = max(
        zip(alignments, misses, strict=True),
        key=lambda pair: (pair[0].score, len(steps) if pair[1] is None else pair[1]),
    )
    right = [
        x
        for step, x in zip(steps[:miss], best.positions, strict=False)
        if x is not None and step.values
    ]
    found.checked, found.right_until = len(right), right[-1] if right else 0

    # Where lines are missing, the best alignment may fit the later ones only, while another fits the earlier.
    is_rivalled = miss is not None and any(
        sum(other.follows[miss:its_miss]) > _WITNESSES
        and all(other.follows[at] for at in claiming if at <= miss)
        for other, its_miss in zip(alignments, misses, strict=True)
    )
    if miss is not None and not is_rivalled and checker.is_sure(best, miss, found.right_until):
        step, position = steps[miss], best.positions[miss] or 0
        placed_well = best.anchored[miss] or best.one_a_swap or 2 * sum(best.follows) >= count - 1
        found.first_wrong_line, found.checked = (
            checker.wrong_line(step, position),
            found.checked + 1,
        )
        found.verdict = MISREPORTED if found.right_until == checker.end else LOST
        if found.verdict == LOST and placed_well:
            found.lost_at = checker.lost_at(step, found.right_until, position)
        if placed_well:
            return found
        found.first_wrong_line = None
    if miss is not None or found.checked < count:
        placed, position = checker.freely()
        found.checked = sum(bool(step.values) for step in steps[:placed])
        found.right_until = position if miss is not None else max(position, found.right_until)
        if placed < len(steps):
            found.verdict = UNSURE
            if (
                found.checked and checker.holds_between(steps[placed], 0, checker.end) is None
            ):  # wrong wherever it stands
                found.verdict, found.first_wrong_line = (
                    LOST,
                    checker.wrong_line(steps[placed], position),
                )
            return found
    return _with_ending(
        found, checker, steps, [step for step in everything if step.final and step.values]
    )


def _with_ending(
    found: Working, checker: _Checker, steps: list[Step], finals: list[Step]
) -> Working:
    """The verdict on working in which nothing is wrong."""
    known, stated = Step(), Step()
    for step in steps:
        known.absorb(step)
    for step in finals:
        stated.absorb(step)
    # States recur, so the working has reached the end if its last values are the final ones.
    reached = found.right_until == checker.end or (
        len(known.values) >= checker.trace.num_variables and checker.holds(known, checker.end)
    )
    found.right_until = checker.end if reached else found.right_until
    if stated.values and not checker.holds(stated, checker.end) and reached:
        found.verdict, found.first_wrong_line = MISREPORTED, checker.wrong_line(stated, checker.end)
    elif known.unreadable:
        found.verdict = UNSURE
    else:
        found.verdict = TRACKED if reached else PARTIAL
    return found
