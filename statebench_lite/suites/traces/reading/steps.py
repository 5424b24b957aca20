"""The ways in which a piece of working may line up with the program.

A *step* is what the working says about one moment. An *alignment* gives steps their positions from
the layout: by counting them, by their labels, or by the statements that they repeat.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise, product
from typing import NamedTuple

from statebench_lite.suites.traces.items import STATE_TAG
from statebench_lite.suites.traces.making.generator import COPY
from statebench_lite.suites.traces.reading.scanner import Claim, Echo, Form, Label, Scan
from statebench_lite.suites.traces.reading.truth import Block, Step, Truth

_SKIPPED = 6  # statements that working may leave out between two that it repeats
_SERIES = 3  # kinds of label that are tried
_WITNESSES = 3  # later steps that must bear a slip out


class Alignment(NamedTuple):
    """One way to give the steps their positions."""

    steps: list[Step]
    ruler: Sequence[int]  # the positions that it counts through
    by: str  # "count", "changes", "labels", "echoes", "order" or "form"
    is_pinned: bool = False  # the layout leaves no choice, as it comes out even with the program
    miss: int = 0  # the first step that is wrong where it stands, or else the number of steps
    is_borne_out: bool = False  # the next steps go on from that one, as after a slip

    def checked(self, truth: Truth) -> "Alignment":
        """The alignment with its first miss found."""
        misses = (at for at, step in enumerate(self.steps) if truth.wrong(*step))
        miss = next(misses, len(self.steps))
        later = self.steps[miss : miss + _WITNESSES + 1]
        return self._replace(miss=miss, is_borne_out=len(later) > 1 and truth.goes_on(later))


def by_line(claims: Iterable[Claim]) -> list[Block]:
    """Each line's claims, cut where a register recurs or a correction begins."""
    runs: list[Block] = []
    named: set[int] = set()
    for claim in claims:
        if not runs or claim.line != runs[-1][-1].line or claim.register in named or claim.corrects:
            runs.append([])
            named = set()
        runs[-1].append(claim)
        named.add(claim.register)
    return runs


def blocks(claims: Iterable[Claim], truth: Truth, alike: bool = False) -> list[Block]:
    """Claims joined over evenly spaced lines: those that look `alike`, and then what is left."""
    runs = by_line(claim for claim in claims if claim.is_firm)
    for mixed in (False,) if alike else (False, True):
        joined: list[Block] = []
        for run in runs:
            last = joined[-1] if joined else []
            fits = last and (not truth.is_whole(run) if mixed else _look(last) == _look(run))
            if fits and _goes_on(last, run):
                joined[-1] = last + run
            else:
                joined.append(run)
        runs = joined
    return runs


def _look(block: Block) -> tuple[Form, str]:
    return block[0].form, block[0].lead.rpartition("\n")[2].strip("0123456789")


def _goes_on(block: Block, run: Block) -> bool:
    gaps = {two.line - one.line for one, two in pairwise([*block, run[0]])} - {0}
    between = "".join(run[0].lead.split("\n")[1:-1]).strip()
    recurs = {claim.register for claim in block} & {claim.register for claim in run}
    is_new = between or recurs or run[0].corrects or run[0].ending != block[-1].ending
    return not is_new and len(gaps) <= 1


def merged(claims: Block, truth: Truth) -> Block:
    """What the claims under one heading come to: the last value of each register.

    Prose does not overrule a whole list, unless it corrects it, and a closing answer is left out.
    """
    latest: dict[int, Claim] = {}
    has_list = False
    for block in blocks(claims, truth):
        first, is_whole = block[0], truth.is_whole(block)
        is_remark = has_list and first.form == Form.TOLD and not (is_whole or first.corrects)
        if not (is_remark or first.ending == "answer" or (first.ending and latest)):
            latest |= {claim.register: claim for claim in block}
            has_list |= is_whole
    return sorted(latest.values(), key=lambda claim: claim.order)


def _opening_step(claims: Block, truth: Truth, steps: list[Step]) -> list[Step]:
    """The whole state that stands before the first label or echo, if the steps follow it."""
    state = merged(claims, truth)
    is_opening = steps and steps[0].position > truth.opening and truth.is_whole(state)
    return [Step(state, truth.opening)] if is_opening else []


def values_of(block: Block) -> dict[int, str | None]:
    """The claimed value of each register."""
    return {claim.register: claim.value for claim in block}


def _whole_states(working: list[Block], truth: Truth) -> list[list[Block]]:
    """The whole states as they stand, and without those that may only repeat or be taken back."""
    states = [block for block in working if truth.is_whole(block)]
    if len(states) > 1 and states[-1][0].ending and values_of(states[-1]) == values_of(states[-2]):
        states.pop()
    pairs = list(pairwise(states))
    new = [*states[:1], *(two for one, two in pairs if values_of(one) != values_of(two))]
    kept = [*(one for one, two in pairs if not two[0].corrects), *states[-1:]]
    again = [at for at, state in enumerate(new) if at and values_of(state) == values_of(new[0])]
    unfinished = [state for state in states if not state[0].ending]
    listed = [state for state in states if state[0].form == Form.LISTED]
    return [states, unfinished, listed, new, kept, *(new[:at] for at in again[:3])]


def by_count(scan: Scan, truth: Truth) -> Iterator[Alignment]:
    """One whole state for each step of the program, or one line or list for each change."""
    claims = [claim for claim in scan.claims if claim.ending != "answer"]
    working = blocks(claims, truth)
    unfinished = [claim for claim in claims if not claim.ending]
    stated = (claim for claim in unfinished if claim.is_firm or claim.form == Form.QUOTED)
    runs = [list(run) for _, run in groupby(stated, lambda claim: claim.line)]
    lines = [merged(run, truth) or run for run in runs]
    lists = [block for block in working if not block[0].ending]
    after_list = lists[:1] + [line for line in lines if lists and line[0].line > lists[0][-1].line]
    changes = [lines, lists, after_list]
    series = [("count", states) for states in _whole_states(working, truth)]
    series += [("changes", parts) for parts in changes if not all(map(truth.is_whole, parts))]
    for at, (by, parts) in enumerate(series):
        for ruler in truth.rulers() if parts and (by, parts) not in series[:at] else ():
            for first in (1,) if ruler[0] == 0 else (0, 1):
                steps = list(map(Step, parts, ruler[first:]))
                starts = [0, *(step.position for step in steps)]
                written = list(map(truth.written, starts, starts[1:])) if by == "changes" else []
                # A line for a change names a register that it writes, and to be sure, all of them.
                pairs = list(zip(written, map(values_of, parts), strict=False))
                is_even = len(parts) == len(ruler) - first
                is_even &= all(own - {truth.temporary} <= stated.keys() for own, stated in pairs)
                if all(own & stated.keys() for own, stated in pairs):
                    yield Alignment(steps, ruler, by, is_even)


def _sections(scan: Scan, series: str) -> list[tuple[int, Block]]:
    """Each label of the series with the claims under it, after -1 with those before the first."""
    found: list[tuple[int, Block]] = [(-1, [])]
    for event in scan.events:
        if isinstance(event, Claim):
            found[-1][1].append(event)
        elif isinstance(event, Label) and event.series == series and event.number != found[-1][0]:
            found.append((event.number, []))
    return found


def by_form(scan: Scan, truth: Truth) -> Alignment:
    """The fixed form, whose states say where they stand. Of two for one place, the later counts."""
    labelled = _sections(scan, STATE_TAG.lower())[1:]
    states = {number: state for number, own in labelled if (state := merged(own, truth))}
    marks = sorted(number for number in states if 0 < number <= truth.end)
    return Alignment([Step(states[at], at) for at in marks], marks, "form", True).checked(truth)


def by_labels(scan: Scan, truth: Truth) -> Iterator[Alignment]:
    """Labels that count statements or steps, from the start or from the opening's end."""
    kinds = Counter(event.series for event in scan.events if isinstance(event, Label))
    for series, _ in kinds.most_common(_SERIES):
        (_, before), *labelled = _sections(scan, series)
        passes: list[dict[int, Block]] = [{}]
        for number, claims in labelled:
            if state := merged(claims, truth):
                while claims[0].corrects and next(reversed(passes[-1]), -1) >= number:
                    passes[-1].popitem()
                if next(reversed(passes[-1]), -1) >= number:
                    passes.append({})
                passes[-1][number] = state
        longest = filter(None, sorted(passes, key=len, reverse=True)[:2])
        for states, ruler in product(longest, truth.rulers()):
            # A label is the count itself, or the first one marks the start or the first step.
            first, start = min(states), ruler.index(truth.opening)
            for shift in dict.fromkeys((0, start - first, start + 1 - first, 1 - first)):
                marks = [number for number in states if 0 <= number + shift < len(ruler)]
                steps = [Step(states[number], ruler[number + shift]) for number in marks]
                # One label may be left over, for a conclusion.
                is_even = len(ruler) - 1 - shift in states and len(states) - len(marks) <= 1
                steps[:0] = _opening_step(before, truth, steps)
                yield Alignment(steps, ruler, "labels", is_even and len(steps) > 1)


def _end_of(echo: Echo, start: int, truth: Truth) -> int | None:
    """The position after the echoed statement or swap, if that is what comes at `start`."""
    if start >= truth.end:
        return None
    if len(echo.targets) > 1:
        ends = truth.settled[bisect_right(truth.settled, start) :][:1]
        fits = ends and start >= truth.opening
        is_it = fits and truth.written(start, ends[0]) - {truth.temporary} == echo.targets
        return ends[0] if is_it else None
    kind, target, argument = truth.program[start]
    is_it = {target} == echo.targets and echo.source == (argument if kind == COPY else None)
    is_moment = truth.moments[bisect_right(truth.moments, start)] == start + 1
    return start + 1 if is_it and is_moment else None


def by_echoes(scan: Scan, truth: Truth) -> Iterator[Alignment]:
    """Working that repeats the program's statements in order, and states what each does."""
    under: list[tuple[int, Block]] = [(0, [])]
    is_unbroken, last = True, None
    for at, event in enumerate(scan.events):
        if isinstance(event, Claim):
            under[-1][1].append(event)
        elif isinstance(event, Echo):
            done = under[-1][0]
            following = (x for x in scan.events[at + 1 : at + 4] if isinstance(x, Claim))
            if event == last and any(claim.corrects for claim in following):
                continue
            # Working may pass over the opening, or begin only after it has quoted the program.
            begins = [0, truth.opening] if done == truth.end else [done, max(done, truth.opening)]
            starts = [*begins, *range(done + 1, done + _SKIPPED)]
            hits = ((start, _end_of(event, start, truth)) for start in starts)
            start, end = next((hit for hit in hits if hit[1]), (None, None))
            is_unbroken &= start in begins
            if end is None:
                break
            if end <= done and any(merged(claims, truth) for _, claims in under[1:-1]):
                break
            if end <= done:
                under = [(0, under[-1][1])]
            under.append((end, []))
            last = event
    steps = [Step(state, end) for end, claims in under[1:] if (state := merged(claims, truth))]
    steps[:0] = _opening_step(under[0][1], truth, steps)
    is_settled = {step.position for step in steps} <= set(truth.settled)
    ruler = truth.settled if is_settled else truth.moments
    yield Alignment(steps, ruler, "echoes", is_unbroken and under[-1][0] >= truth.settled[-1])


def in_order(
    states: Sequence[Block], positions: Sequence[int], truth: Truth, apart: bool = False
) -> list[Step] | None:
    """Each state at the first of the positions, from the last state's on, at which it is true.

    None if that cannot be done. With `apart`, states after the opening's do not share a position.
    """
    steps, at = [], 0
    for state in states:
        while at < len(positions) and truth.wrong(state, positions[at]):
            at += 1
        if at == len(positions):
            return None
        steps.append(Step(state, positions[at]))
        at += apart and (len(steps) > 1 or positions[at] != truth.opening)
    return steps


def by_order(scan: Scan, truth: Truth) -> Iterator[Alignment]:
    """States that do not say where they stand are right if they are true in their order."""
    working = [block for block in blocks(scan.claims, truth) if not block[0].ending]
    is_named = any(isinstance(event, Label) and event.series for event in scan.events)
    if not is_named and (steps := in_order(working, truth.moments, truth)):
        claims, position = steps[-1]
        is_whole = position > truth.opening and truth.is_whole(claims)
        if is_whole and not truth.wrong(claims, truth.end):
            steps[-1] = Step(claims, truth.end)
        yield Alignment(steps, truth.moments, "order")


def alignments(scan: Scan, truth: Truth) -> list[Alignment]:
    """Every alignment that the layout allows."""
    ways = by_echoes, by_labels, by_count, by_order
    return [one.checked(truth) for way in ways for one in way(scan, truth) if one.steps]


def best(every: list[Alignment], truth: Truth) -> list[Alignment]:
    """The finest alignments that the layout pins, and of those the ones that are right longest."""

    def merit(one: Alignment) -> tuple[int, ...]:
        steps = one.steps if one.is_pinned else []
        distinct = [next(same) for _, same in groupby(steps, lambda step: values_of(step.claims))]
        whole = sum(truth.is_whole(step.claims) for step in distinct)
        return len(distinct), whole, -len(steps), one.miss, one.is_borne_out

    def mistakes_opening(one: Alignment) -> bool:
        """Whether it takes the opening state for a later one, or the next state for the opening."""
        claims, position = one.steps[0]
        other = truth.settled[:2][-1] if position == truth.opening else truth.opening
        return not one.miss and truth.is_whole(claims) and not truth.wrong(claims, other)

    merits = [(merit(one), one) for one in every if not mistakes_opening(one)]
    top = max((own for own, _ in merits), default=None)
    return [one for own, one in merits if own == top] or [Alignment([], [], "order")]
