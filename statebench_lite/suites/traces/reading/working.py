"""Checks a reply's working against the true trace, and blames a line only on proof.

A line is blamed when the step that it speaks of is known, and it is wrong at every step that it
could mean. Working is right when all that it states was read and is right. All else is unsure.
"""

import re
from dataclasses import dataclass, field
from itertools import chain, groupby

from statebench_lite.suites import replies
from statebench_lite.suites.traces.items import STATE_TAG
from statebench_lite.suites.traces.reading import steps as layout
from statebench_lite.suites.traces.reading.scanner import (
    Claim,
    Form,
    Scan,
    Scanner,
    Unread,
    scanner_for,
)
from statebench_lite.suites.traces.reading.steps import Alignment, values_of
from statebench_lite.suites.traces.reading.truth import Block, Step, Truth
from statebench_lite.suites.traces.rendering.render import Rendering

LOST = "lost track"
MISREPORTED = "misreported the end"
TRACKED = "tracked rightly"
PARTIAL = "right as far as it goes"
UNSURE = "unsure"
NO_WORKING = "no working"
_LISTED_LINES = 12
_HEADED = ("labels", "echoes")  # the alignments in which each step says where it stands
_TAGGED = re.compile(rf"{STATE_TAG} ?(\d[\d,]{{0,12}}) ?:", re.I)


@dataclass
class Working:
    """The verdict on a reply's working. Lines are indices from 0, but its text counts from 1."""

    verdict: str = NO_WORKING
    first_wrong_line: int | None = None
    lost_at: int | None = None
    right_until: int = 0  # the last statement after which the working was seen to be right
    claims: int = 0  # the states that it claims
    checked: int = 0  # those that could be placed in the trace, up to the first wrong one
    statements: int = 0
    reason: str = ""  # why the verdict is unsure
    unread_lines: list[int] = field(default_factory=list)
    corrections: list[str] = field(default_factory=list)  # of the wrong line, if its step is known

    def __str__(self) -> str:
        if self.verdict == NO_WORKING:
            return "There is no working to check."
        line = f"line {(self.first_wrong_line or 0) + 1}"
        where = f" at statement {self.lost_at:,}" if self.lost_at else ""
        verdict = {
            LOST: f"The working lost track{where} ({line}).",
            MISREPORTED: f"The working tracked rightly, and misreported the end ({line}).",
            TRACKED: "The working tracked rightly to the end.",
            PARTIAL: "The working is right as far as it goes, but stops short of the end.",
            UNSURE: f"The check is unsure, and blames no line: {self.reason}.",
        }[self.verdict]
        said = [
            verdict,
            *self.corrections,
            f"It is right up to statement {self.right_until:,} of {self.statements:,}; "
            f"{self.checked:,} of its {self.claims:,} states were checked.",
        ]
        if listed := ", ".join(str(at + 1) for at in self.unread_lines[:_LISTED_LINES]):
            more = " and more" if len(self.unread_lines) > _LISTED_LINES else ""
            said.append(f"Lines not read: {listed}{more}.")
        return " ".join(said)


def check_working(rendering: Rendering, text: str) -> Working:
    """The verdict on all the working in a reply's text, its reasoning included."""
    trace, words = rendering.trace, rendering.vocabulary
    names, asked = words.names[: trace.num_registers], tuple(trace.query.tolist())
    scanner = scanner_for(rendering.format, names, words.values, asked)
    lines = [replies.plain(line).replace("\n", " ") for line in text.split("\n")]
    scan = scanner.scan(lines)
    if any(map(_TAGGED.search, lines)):
        return _fixed_form(rendering, scanner, lines, scan)
    if not _has_working(scan):
        return Working()
    truth = Truth(rendering, scan)
    every = layout.alignments(scan, truth)
    verdicts = (_Check(scan, truth, one, every).verdict() for one in layout.best(every, truth))
    first = next(verdicts)
    return next((found for found in chain([first], verdicts) if found.verdict != UNSURE), first)


def _fixed_form(rendering: Rendering, scanner: Scanner, lines: list[str], whole: Scan) -> Working:
    """Beside the tagged states and the answer, all that a model writes is its own scratch."""
    answer = {claim.line for claim in whole.claims if claim.ending == "answer"}
    kept = [line if at in answer else "" for at, line in enumerate(lines)]
    tags = {at: tag for at, line in enumerate(lines) if (tag := _TAGGED.search(line))}
    for at, tag in tags.items():
        kept[at] = _TAGGED.sub(r"; \g<0>", lines[at][tag.start() :])
    scan = scanner.scan(kept)
    truth = Truth(rendering, scan)
    stating = {claim.line for claim in scan.claims}
    for at, tag in tags.items():
        if at not in stating or not 0 < int(tag[1].replace(",", "")) <= truth.end:
            scan.unread.append(Unread(at, matters=True))
    return _Check(scan, truth, layout.by_form(scan, truth), []).verdict()


def _has_working(scan: Scan) -> bool:
    """Whether the text does more than give each variable once, or quote the program."""
    stated = [claim for claim in scan.claims if claim.is_firm and claim.ending != "answer"]
    own = [claim for claim in stated if not claim.ending]
    recurs = len(values_of(stated)) < len(stated)
    is_placed = any(not isinstance(x, Claim) and x[0] for x in scan.events) and len(own) > 1
    return (bool(own) and recurs) or is_placed or sum(line.matters for line in scan.unread) > 1


class _Check:
    """What one alignment proves about the working, in the face of its rivals."""

    def __init__(self, scan: Scan, truth: Truth, own: Alignment, rivals: list[Alignment]) -> None:
        self.scan, self.truth, self.own, self.rivals = scan, truth, own, rivals
        self.blocks = layout.blocks(scan.claims, truth)
        self.placed = {claim.order for step in own.steps for claim in step.claims}
        self.last = own.steps[own.miss - 1] if own.miss else None  # the last right step
        self.before = self.last.position if self.last else truth.opening
        # An earlier label or echo that proved right shows how the working counts.
        self.is_calibrated = own.by in _HEADED and self.before > truth.opening
        unread = {line.line for line in scan.unread if line.matters}
        unread |= {claim.line for claim in scan.claims if truth.index(claim) is None}
        if own.by == "form":
            unread |= {step.claims[0].line for step in own.steps if not truth.is_given(step)}
        self.unread = sorted(unread)

    def verdict(self) -> Working:
        own, truth = self.own, self.truth
        found = Working(UNSURE, checked=own.miss, statements=truth.end, unread_lines=self.unread)
        found.right_until = self.before if self.last else 0
        found.claims = max(
            len(own.steps), sum(truth.is_whole(x) for x in self.blocks if x[0].ending != "answer")
        )
        if own.miss == len(own.steps):
            return self._without_miss(found)
        step = own.steps[own.miss]
        wrong = truth.wrong(*step)
        is_next = not any(self.before < at < step.position for at in own.ruler)
        is_exact = own.by == "form" or (own.is_pinned and is_next)
        is_placed = is_exact or self.is_calibrated or own.is_borne_out
        if doubt := self._doubt(step, wrong, is_placed, is_next):
            found.reason = f"line {wrong[0].line + 1} may be wrong, but {doubt}"
            return found
        found.verdict, found.checked = LOST, own.miss + 1
        found.lost_at = step.position if is_placed else None
        self._blame(found, wrong, found.lost_at)
        if is_placed and is_next and own.by != "form" and step.position > self.before:
            # Within one step, it is the statement that first wrote a wrong register for good.
            statements = enumerate(truth.program[self.before : step.position], self.before + 1)
            writes = {target: at for at, (_, target, _) in statements}
            found.lost_at = min(writes.get(claim.register, step.position) for claim in wrong)
        return found

    def _blame(self, found: Working, wrong: Block, position: int | None) -> None:
        found.first_wrong_line = line = min(claim.line for claim in wrong)
        if position:
            found.corrections = [
                self.truth.correction(x, position) for x in wrong if x.line == line
            ]

    def _doubt(self, step: Step, wrong: Block, is_placed: bool, is_next: bool) -> str:
        """Why the step that misses is not proved to be the first wrong one. Empty if it is."""
        own, truth = self.own, self.truth
        follows_whole = not self.last or truth.is_given(self.last)
        if own.by == "form":
            return "" if follows_whole else "the state before it was not read whole"
        if truth.has_scratch and any(truth.holds_at_any([x], slice(None)) for x in wrong):
            return "it may be about the middle of a swap, through a variable that the program lacks"
        if self._is_unchecked_before(step, is_placed and is_next and follows_whole):
            return "the working may have gone wrong earlier, in lines that could not be checked"
        if step.position <= truth.opening:
            is_placed = own.is_borne_out and own.by != "changes"
        if not (is_placed or (self.last and self.before < step.position)) or self._is_rivalled(
            step
        ):
            return "the working does not show which step it speaks of"
        is_rejected = all(self._is_rejected(x, step.position, self.scan.claims) for x in wrong)
        if is_rejected or self._is_taken_back(step, wrong):
            return "the working also gives that step otherwise"
        is_bound, apart = own.is_pinned and self.is_calibrated, own.by in ("echoes", "changes")
        marks = own.ruler if own.is_pinned and apart else truth.moments
        is_in_order = layout.in_order([one.claims for one in own.steps], marks, truth, apart)
        if is_in_order and not (is_bound and own.by == "echoes"):
            return "every state is true of some step, in order, so the steps may be miscounted"
        is_witnessed = own.is_borne_out and (own.is_pinned or self.is_calibrated)
        if not is_witnessed and self._may_mean_another(step, wrong, is_bound):
            return "it is true of another step that it could mean"
        return ""

    def _is_rivalled(self, step: Step) -> bool:
        """Whether another alignment, which fits as well, shows a slip in an earlier line."""
        return any(
            rival.is_borne_out
            and (rival.is_pinned, len(rival.steps)) >= (self.own.is_pinned, len(self.own.steps))
            and rival.steps[rival.miss].claims[-1].order < step.claims[0].order
            for rival in self.rivals
        )

    def _may_mean_another(self, step: Step, wrong: Block, is_bound: bool) -> bool:
        """A bound step lies between its neighbours. Any other may be about any moment."""
        truth, later = self.truth, self.own.steps[self.own.miss + 1 :]
        until = later[0].position if later else truth.end + 1
        between = [at for at in self.own.ruler if self.before < at < until]
        anywhere = truth.moments if self.own.is_pinned else slice(None)
        if truth.holds_at_any(step.claims, between if is_bound else anywhere):
            return True
        # Lines under one heading may be about several moments, and prose about the state before.
        before = [truth.opening, self.before]
        return not truth.is_whole(step.claims) and all(
            truth.holds_at_any(line, [*between, *(before if line[0].form == Form.TOLD else [])])
            for line in layout.by_line(wrong)
        )

    def _is_unchecked_before(self, step: Step, follows_directly: bool) -> bool:
        """Whether an earlier slip may hide between the last right step and this one."""
        truth, start = self.truth, step.claims[0]
        since = self.last.claims[0] if self.last else start._replace(line=-1, order=-1)
        for block in self.blocks:
            is_list = block[0].form == Form.LISTED and truth.is_whole(block)
            is_between = since.order < block[0].order < start.order
            if is_list and is_between and truth.wrong(block, self.before):
                return True
        doubtful = [] if follows_directly else [*self.unread, *self._false_remarks()]
        return any(since.line <= line < start.line for line in doubtful)

    def _is_rejected(self, claim: Claim, position: int, among: Block) -> bool:
        """Whether it may be a mere remark, as its neighbour about the same register is right."""
        truth = self.truth
        own = [x for x in among if x.register == claim.register and x.is_firm]
        beside = [x for x in own if x.order < claim.order][-1:]
        beside += [x for x in own if x.order > claim.order][:1]
        lists = layout.blocks(self.scan.claims, truth, alike=True)
        listed = next((block for block in lists if claim in block), [])
        if truth.is_whole(listed) and len({x.line for x in listed}) in (1, len(listed)):
            beside = [x for x in beside if x.line == claim.line]
        elif self.own.by in _HEADED and claim.register in truth.written(self.before, position):
            beside = [x for x in beside if x.order not in self.placed]  # those are other steps'
        return len(truth.wrong(beside, position)) < len(beside)

    def _is_taken_back(self, step: Step, wrong: Block) -> bool:
        """Whether the right values follow: unread, in a correction, or in a state of no step."""
        truth, corrected = self.truth, False
        unread = {line.line: line.values for line in self.scan.unread}
        meant = ([claim._replace(value=x) for x in unread.get(claim.line, ())] for claim in wrong)
        if all(len(truth.wrong(claims, step.position)) < len(claims) for claims in meant):
            return True
        for block in self.blocks:
            first = block[0]
            if first.order > wrong[-1].order and first.ending != "answer":
                corrected |= first.corrects
                amended = [x for x in block if first.corrects and x.register in values_of(wrong)]
                is_state = truth.is_whole(block) and (corrected or first.order not in self.placed)
                again = block if is_state else amended
                if again and not truth.wrong(again, step.position):
                    return True
        return False

    def _false_remarks(self) -> list[int]:
        """The lines of claims outside the steps that are true at no moment around them."""
        lines, at, steps, claims = [], 0, self.own.steps, self.scan.claims
        for is_placed, group in groupby(claims, lambda claim: claim.order in self.placed):
            remarks = list(group)
            following = claims[remarks[-1].order + 1 : remarks[-1].order + 2]
            while at < len(steps) and steps[at].claims[-1].order < remarks[0].order:
                at += 1
            if is_placed or any(claim.corrects for claim in following):
                continue
            start = steps[at - 1].position if at else 0
            stop = steps[at].position if at < len(steps) else self.truth.end
            # Of two values that one line gives a register, the first is the old one.
            replaced = [(claim.line, claim.register) for claim in following]
            for claim in remarks:
                moments = slice(start if claim.is_firm else 0, stop + 1)
                is_exempt = claim.ending or (claim.line, claim.register) in replaced
                if not (is_exempt or self.truth.holds_at_any([claim], moments)):
                    lines.append(claim.line)
        return lines

    def _without_miss(self, found: Working) -> Working:
        """The verdict on working whose steps are all right."""
        truth, since = self.truth, max(self.placed, default=-1)
        reached = found.right_until >= truth.settled[-1]
        closing = [x for block in self.blocks for x in block if x.ending and x.order > since]
        misreported = truth.wrong({x.register: x for x in closing}.values(), truth.end)
        misreported = misreported if reached else []
        # Closing prose may look back to the start, or name a value only to reject it.
        false = [
            x.line
            for x in misreported
            if (x.form == Form.TOLD and not truth.wrong([x], truth.opening))
            or (x.ending != "answer" and self._is_rejected(x, truth.end, closing))
        ]
        false += self._false_remarks() if self.own.by != "form" else []
        if not self.last:
            found.reason = "no state in it could be placed in the program"
        elif false:
            found.reason = (
                f"line {min(false) + 1} is true of no step around it, but may mean another"
            )
        elif self.unread:
            found.reason = "all that was read is right, but some lines were not read"
        elif misreported:
            found.verdict = MISREPORTED
            self._blame(found, misreported, truth.end)
        else:
            found.verdict = TRACKED if reached else PARTIAL
        return found
