"""Chooses the final values among a reply's claims.

"so ANSWER: a ?= 07; b = 3, TMP: 3"  ->  ["7", "3", "3"]
"""

import json
import re

from statebench_lite.records import Item, Row
from statebench_lite.suites import OWN_PROMPT, Answer, replies
from statebench_lite.suites.traces.items import item_rendering
from statebench_lite.suites.traces.reading.scanner import Claim, Form, Scan, Scanner, scanner_for
from statebench_lite.suites.traces.rendering.formatting import load_format

_AMENDMENT = re.compile(r"\b(?:correction|oops|i meant?|second thought)\W{0,4}$", re.I)
_FILLER = re.compile(
    r"\([^()]{0,60}\)|#[^\n]*|\b(?:and|the|final|value|magic|number|of|for|variable)\b|[\W\d_]",
    re.I,
)


def read(item: Item, text: str) -> Answer | None:
    """The values that a reply's plain text gives for the item's variables, or None."""
    if not (item.answer_names and item.answer):
        return None
    scanner = _scanner(item, item.answer_names, item.answer)
    answer, scans = _marked(scanner, replies.marked_sections(text))
    if not answer:
        if scanner.statements_read_as_claims:
            text = _without_echo(item, text)
        announced = any(scan.unread for scan in scans)
        answer, scans = _marked(scanner, replies.marked_sections(text, headings=True)[-1:])
        # The working is no answer where one is announced that cannot be read.
        if (not answer or None in answer) and not announced:
            scans = [scanner.scan(text.split("\n"), is_answer="\n" not in text and "=" not in text)]
            answer = _chosen(scanner, scans[0], marked=False)
    if not answer or any(_drops_values(scan, answer) for scan in scans):
        return None
    if scanner.words.numeric:  # a format may pad its numbers
        pairs = zip(answer, item.answer, strict=True)
        return [real if part == str(int(real)) else part for part, real in pairs]
    return answer


def _scanner(item: Item, names: list[str], truth: list[str]) -> Scanner:
    recipe: Row = json.loads(item.recipe) if item.recipe else {OWN_PROMPT: True}
    format = load_format(recipe.get("format", "integer-code"))
    values = recipe["words"][1] if "words" in recipe else format.spec["vocabulary"]["values"]
    if all(part.isdecimal() for part in truth):
        values = ["0" * min(map(len, truth))]  # of numbers, only the width matters
    else:
        values = sorted({value for value in values if not value.isdecimal()} | {*truth})
    clause = ""
    if recipe.get(OWN_PROMPT) and item.choices and item.correct_choice_index is not None:
        # An item in other words shows its sentence for an answer in its right choice.
        clause = item.choices[item.correct_choice_index].replace("$", "")
        for slot, word in ("${variable}", names[0]), ("${value}", truth[0]):
            clause = re.sub(rf"(?<!\w){re.escape(word)}(?!\w)", slot, clause, count=1)
        clause = clause[clause.find("$") : clause.find("}", clause.rfind("$")) + 1]
    return scanner_for(format, tuple(names), tuple(values), tuple(range(len(names))), clause)


def _marked(scanner: Scanner, sections: list[str]) -> tuple[Answer | None, list[Scan]]:
    """The last marked answer, and its scans. Values with a marker each are put together."""
    answer: Answer | None = None
    used: list[Scan] = []
    for section in reversed(sections):
        scan = scanner.scan(section.split("\n"), is_answer=True)
        earlier = _chosen(scanner, scan, marked=True)
        if not answer:
            answer, used = earlier, [scan] if earlier or not used else used
        elif not earlier:
            break
        elif all(None in pair for pair in zip(answer, earlier, strict=True)):
            answer = [own or other for own, other in zip(answer, earlier, strict=True)]
            used.append(scan)
        else:
            # A remark such as "the answer is right, as a = 7" does not undo a whole answer.
            agrees = all(own in (None, other) for own, other in zip(answer, earlier, strict=True))
            return (earlier, [scan]) if agrees and None not in earlier else (answer, used)
        if answer and None not in answer:
            break
    return answer, used


def _chosen(scanner: Scanner, scan: Scan, marked: bool) -> Answer | None:
    """The list that names every register or, if there is none, the last value given for each."""
    # A statement of the program is an answer only where one is announced.
    may_quote = marked or scanner.statements_read_as_claims
    ignored = (Form.ASIDE,) if may_quote else (Form.ASIDE, Form.QUOTED)
    claims = [claim for claim in scan.claims if claim.form not in ignored]
    lists: list[list[Claim]] = []
    for claim in claims:
        if not lists or _FILLER.sub("", claim.lead):
            lists.append([])
        lists[-1].append(claim)
    count = len(scanner.asked)
    full = [listed for listed in lists if _named(listed) == count]
    if full and marked and full[0] is lists[0] and not _FILLER.sub("", claims[0].lead):
        claims = _as_corrected(lists, count)  # it stands right after the marker
    elif full and (marked or _named(claims[claims.index(full[-1][-1]) + 1 :]) < 2):
        claims = full[-1]  # a remark after it does not undo it, but working that goes on does
    stated_last = sorted(claims, key=lambda claim: claim.form != Form.CHAINED)
    final = {claim.register: claim.value for claim in stated_last}
    return [final.get(register) for register in range(count)] if any(final.values()) else None


def _named(claims: list[Claim]) -> int:
    return len({claim.register for claim in claims})


def _as_corrected(lists: list[list[Claim]], count: int) -> list[Claim]:
    """The first list, unless a correction leads to another whole one, or amends some values."""
    chosen, correcting = list(lists[0]), False
    for later in lists[1:]:
        correcting |= later[0].corrects
        if _named(later) == count:
            chosen, correcting = list(later) if correcting else chosen, False
        elif _AMENDMENT.search(later[0].lead):
            chosen += later
    return chosen


def _drops_values(scan: Scan, answer: Answer) -> bool:
    """Whether a value that was not read may be that of a register which got none."""
    missing = {register for register, value in enumerate(answer) if value is None}
    return bool(missing) and any(line.is_row or line.names & missing for line in scan.unread)


def _without_echo(item: Item, text: str) -> str:
    prompt = " ".join(replies.plain(item.prompt or item_rendering(item).prompt()).split())
    flat = " ".join(text.split())
    if flat in prompt:
        return ""
    return flat.replace(prompt, "") if prompt in flat else text
