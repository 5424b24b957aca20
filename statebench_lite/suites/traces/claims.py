"""Finds the states that a piece of working claims, with whatever says where in the program each belongs.

"Step 7: a <- b, so a = 27"   ->   label 7, an echo of the statement `a <- b`, and the claim that a holds 27
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from statebench_lite.suites import replies
from statebench_lite.suites.traces.answers import alternatives, spellings
from statebench_lite.suites.traces.generator import CONSTANT, COPY, INCREMENT
from statebench_lite.suites.traces.parse import statement_patterns
from statebench_lite.suites.traces.render import Rendering

SWAP = 3  # a kind of echo, beside the kinds of statement
UNKNOWN_VALUE = -2  # a number that is none of the trace's values
_UNIT = r"(?:steps?|statements?|lines?|assignments?|instructions?|swaps?|ops?|operations?|moves?)"
_LABEL = re.compile(
    rf"[\W_]{{0,6}}(?:(?:the )?(?:state|checkpoint|values) )?\(?(?:after |at |through |following )?(?:the first )?"
    rf"(?:{_UNIT} ?#?(?:\d{{1,8}} ?(?:-|–|to) ?)?(?P<named>\d[\d,]{{0,9}}+)|(?P<counted>\d[\d,]{{0,9}}+) {_UNIT}"
    rf"|(?:after |t ?= ?|[st@])(?P<short>\d{{1,8}}+)(?= ?[:|)])|(?P<bare>\d{{1,8}}+)(?=[.):\]](?!\d)| ?\|| [^\W\d]))",
    re.I,
)
_FINAL = re.compile(
    r"\W{0,6}(?:so,? |thus,? |therefore,? )?(?:the )?(?:answer|final\b|at the end\b|in the end\b)",
    re.I,
)
_STOP_WORDS = frozenset(
    (
        "the",
        "a",
        "an",
        "of",
        "and",
        "in",
        "on",
        "at",
        "is",
        "has",
        "now",
        "to",
        "with",
        "for",
        "was",
    )
)
_SIGN = r"(?:<-|←|\??=>?|:=?|→|--?>|[–—]|-(?= ))"
_VERB = r"(?:now |still |then )?"
_VERB += r"(?:is|has|holds|becomes|gets|shows|contains|equals|stays|remains|ends|goes|moves|changes|got|became|should be)"
_LINK = re.compile(rf" ?(?P<sign>{_SIGN}) ?| {_VERB}\b(?: from [\w ]{{1,30}}? to\b)? ?", re.I)
_LEAD_IN = re.compile(
    r"(?:(?:now|still|up|the|a|an|in|on|at|to|with|into|set|painted|value|[a-z]{2,12}ing) ){0,4}",
    re.I,
)
_WORDS = re.compile(r"[\w'’-]++(?: [\w'’-]++){0,7}")
_NUMBER = re.compile(
    rf"(?:\.{{2,3}})?(\d{{1,18}}+)(?!\w|\.\d| or \d|%(?! ?\d)| (?:of|more|times?|changes?|{_UNIT})\b)"
)
_ONWARD = re.compile(
    r" ?(?:=>?|≡|→|--?>|:) ?| \((?=[\w ]{1,40}\))|,? (?:and |so |which |it )*+(?:now |then )?(?:becomes|is|gives) "
)
_MODULUS = r" ?(?:mod|%) ?\d{1,18}+"
_ADDITION = re.compile(rf" ?(?:[+-]|plus|minus) ?\d{{1,18}}+ ?\)?(?:{_MODULUS}\)?)?|,?{_MODULUS}")
# What makes the rest of a clause a remark on sums, on the past or on what might have been.
_ASIDE = re.compile(
    r"\b(?:(?:sum|total) of|if (?:i|we) had|before this|recall that)\b[^.;)→]{0,200}"
    r"|(?:\+ ?|\bold )[^\W\d]\w{0,30} ?= ?\d++",
    re.I,
)
_NO_VALUE = re.compile(
    r" ?(?:=|:) ?(?!(?:un[a-z]+|same|none|empty|nothing|null)\b)[^\W\d]{3,30}+(?:[,;.]|$)", re.I
)
_BARE_ANSWER = re.compile(r"[^:]{1,40}: ?[(\[]?([^:=]{1,2000}?)[)\]]?\.?")


class Echo(NamedTuple):
    """A statement as the working repeats it. For a swap, `target` and `argument` are its two variables."""

    kind: int
    target: int
    argument: int


@dataclass
class Step:
    """What the working says about one moment."""

    label: int | None = None
    echoes: list[Echo] = field(default_factory=list)
    values: dict[int, int] = field(default_factory=dict)  # register -> value
    lines: dict[int, int] = field(default_factory=dict)  # register -> the line that claims it
    corrects: bool = False
    final: bool = False
    unreadable: bool = False  # it gives some register a word that is none of the trace's values

    def absorb(self, other: "Step") -> None:
        self.values |= other.values
        self.lines |= other.lines
        self.unreadable |= other.unreadable


class _Claim(NamedTuple):
    register: int
    value: int


def _unambiguous(candidates: list[tuple[str, int]]) -> dict[str, int]:
    owners = Counter(text for text, _ in set(candidates))
    return {
        text: index for text, index in candidates if owners[text] == 1 and text not in _STOP_WORDS
    }


class Scanner:
    """Reads lines in one trace's words, which may be shortened."""

    def __init__(self, rendering: Rendering) -> None:
        trace, words = rendering.trace, rendering.vocabulary
        self._trace, names = trace, words.names[: trace.num_registers]
        self._fold = str.casefold if len({name.casefold() for name in names}) == len(names) else str
        self._registers, self._asked = spellings(names, self._fold), rendering.answer_names
        short = [
            (name[:size], at)
            for name, at in self._registers.items()
            if " " not in name
            for size in range(1, len(name))
        ]
        short += [
            (x, at)
            for name, at in self._registers.items()
            if " " in name
            for x in (name.replace(" ", ""), name[0] + name.split()[-1])
        ]
        if trace.has_temporary:
            self._registers = (
                dict.fromkeys(map(self._fold, ("tmp", "temp", "TMP")), trace.num_variables)
                | self._registers
            )
        # A shortened name could be any word, so it counts only right before a sign or at the head of a column.
        self._short = {
            text: at
            for text, at in _unambiguous(short).items()
            if text not in self._registers and not text.isdigit()
        }
        self._short |= {
            x: at
            for x, at in short
            if x == "a" and x not in self._registers and sum(y == x for y, _ in set(short)) == 1
        }
        flags = re.I if self._fold is str.casefold else 0
        full = rf"{alternatives(self._registers)}(?![\w'’])"
        shortened = rf"|{alternatives(self._short)}(?= ?{_SIGN})" if self._short else ""
        self._name = re.compile(rf"(?<![\w'’])(?:{full}{shortened})", flags)
        pair = rf"(?<!\w)({full})(?: ?<-> ?| ?↔ ?| ?, ?| and | with | )({full})"
        self._swap = re.compile(
            rf"\b(?:swap|exchange|switch)(?:s|ping|ped)?[ (:]{{1,2}}{pair}"
            rf"|{pair}(?= (?:swap|trade|switch|exchange))"
            rf"|(?<!\w)({full}) ?(?:<->|↔) ?({full})",
            flags,
        )

        used = sorted(set(trace.states().ravel().tolist()) - {-1})
        texts = [replies.plain(value).casefold() for value in words.values]
        self._numeric = all(text.isdecimal() for text in texts)
        self._exact = {
            (str(int(text)) if self._numeric else text): index for index, text in enumerate(texts)
        }
        self._digits = max(map(len, texts))
        runs = [
            (" ".join(parts[i:j]), x)
            for x in used
            if (parts := texts[x].split())
            for i in range(len(parts))
            for j in range(i + 1, len(parts) + 1)
        ]
        self._parts = {} if self._numeric else _unambiguous(runs)
        cuts = [
            (text[:size], x)
            for text, x in [*runs, *((texts[x], x) for x in used)]
            for size in range(3, len(text))
        ]
        if self._numeric:
            cuts = (
                [*cuts, *((texts[x][-size:], x) for x in used for size in range(3, len(texts[x])))]
                if self._digits > 4
                else []
            )
        others = (
            []
            if self._numeric
            else [(text[:size], x) for x, text in enumerate(texts) for size in range(3, len(text))]
        )
        self._cuts = _unambiguous(others) | _unambiguous(
            cuts
        )  # a value that the trace holds is the likelier
        self._literals = {
            (target, value) for kind, target, value in trace.program.tolist() if kind == CONSTANT
        }
        is_code = rendering.format.name.startswith("integer-code")
        self._sentences = (
            [] if is_code or trace.vocabulary else statement_patterns(rendering.format)[0]
        )
        self._header: list[int | None] = []
        self._change_columns: tuple[int, int] | None = (
            None  # in a table of changes: the variable's, the new value's
        )

    def _register(self, name: str) -> int | None:
        folded = self._fold(name.strip())
        return self._registers.get(folded, self._short.get(folded))

    def _value_at(self, line: str, at: int, may_be_cut: bool) -> tuple[int | None, int]:
        """The value that begins at `at`, if one does, and where it ends."""
        if self._numeric:
            if not (match := _NUMBER.match(line, at)):
                return None, at
            value = self._exact.get(str(int(match[1])), self._cuts.get(match[1]))
            is_cut = self._digits > 4 and len(match[1]) < self._digits
            return UNKNOWN_VALUE if value is None and not is_cut else value, match.end()
        for start in dict.fromkeys((at, _LEAD_IN.match(line, at).end())):  # type: ignore[union-attr]
            found = match[0].casefold().split(" ") if (match := _WORDS.match(line, start)) else []
            for count in range(len(found), 0, -1):
                text = " ".join(found[:count])
                value = self._exact.get(
                    text, self._parts.get(text, self._cuts.get(text) if may_be_cut else None)
                )
                if value is not None:
                    return value, start + len(text)
        return None, at

    def _after_name(self, line: str, target: int, at: int) -> tuple[list[Echo | _Claim], int]:
        """Reads on from a name through `= b = 3 + 4 = 7`. The last plain value is the claim."""
        if not (link := _LINK.match(line, at)):
            return [], at
        found: list[Echo | _Claim] = []
        at, claimed, is_arrow = link.end(), None, link["sign"] in ("<-", "←")
        for hop in range(64):
            start = at + line.startswith("(", at)
            source = self._name.match(line, start) if link["sign"] else None
            value, end = self._value_at(line, start, bool(link["sign"]))
            if source and source.end() >= end:
                if hop and found:  # in "a <- b: a = 27", the next claim has begun
                    break
                value, end = None, source.end()
            elif value is None:
                break
            addition = _ADDITION.match(line, end) if self._numeric else None
            if source and value is None and link["sign"] != ":":
                found.append(
                    Echo(INCREMENT, target, 0)
                    if addition
                    else Echo(COPY, target, self._register(source[0]) or 0)
                )
            elif is_arrow and not hop and value is not None and not addition:
                found.append(Echo(CONSTANT, target, value))
                value = (
                    None if (target, value) in self._literals else value
                )  # repeating the program claims nothing
            claimed, at = (None, addition.end()) if addition else (value, end)
            onward = _ONWARD.match(line, at)
            if not onward or (claimed is not None and "(" in onward[0]):
                break
            if (
                (following := self._name.match(line, onward.end()))
                and _LINK.match(line, following.end())
                and claimed is not None
            ):
                break
            at = onward.end()
        return [*found, *([] if claimed is None else [_Claim(target, claimed)])], at

    def _echoed_sentences(self, line: str) -> Iterator[tuple[int, int, Echo]]:
        for match in self._swap.finditer(line):
            first, second = (self._register(name) or 0 for name in match.groups() if name)
            yield match.start(), match.end(), Echo(SWAP, first, second)
        for kind, pattern in self._sentences:
            for match in pattern.finditer(line):
                fields = match.groupdict()
                argument = (
                    self._register(fields["source"])
                    if kind == COPY
                    else self._exact.get(fields.get("value", "").casefold())
                )
                if (target := self._register(fields["target"])) is not None:
                    yield match.start(), match.end(), Echo(kind, target, argument or 0)

    def _prose(self, line: str) -> list[tuple[int, Echo | _Claim]]:
        found: list[tuple[int, Echo | _Claim]] = []
        masked = list(line)
        for start, end, echo in self._echoed_sentences(line):
            found.append((start, echo))
            masked[start:end] = ";" * (end - start)
        line, at = (
            _ASIDE.sub(lambda aside: ";" * len(aside[0]), "".join(masked) if found else line),
            0,
        )
        while name := self._name.search(line, at):
            events, at = self._after_name(line, self._register(name[0]) or 0, name.end())
            found += [(name.start(), event) for event in events]
        return sorted(found, key=lambda event: event[0])

    def _row(self, line: str) -> list[tuple[int, Echo | _Claim]] | None:
        """A table's header is remembered, and its rows are read by it. So is `(a, b, c) = (1, 2, 3)`."""
        groups = re.findall(r"[(\[]([^()\[\]]{3,2000}+)[)\]]", line) if "|" not in line else []
        lists = [group.split(",") for group in groups if "," in group]
        events: list[tuple[int, Echo | _Claim]] | None = None
        for cells in lists or [
            re.split(r"\|" if "|" in line else "," if "," in line else " ", line)
        ]:
            registers = (
                list(map(self._register, cells))
                if len(cells) <= self._trace.num_registers + 6
                else []
            )
            named = [register for register in registers if register is not None]
            if len(set(named)) == len(named) >= max(2, self._trace.num_variables) and not re.search(
                r"=|<-|←", "".join(cells)
            ):
                self._header, events = registers, []
            elif len(cells) == len(self._header):
                values = [self._cell(cell) for cell in cells]
                claims = [
                    _Claim(x, value)
                    for x, value in zip(self._header, values, strict=True)
                    if x is not None and value is not None
                ]
                others = (
                    line.partition(f"{','.join(cells)}")[0]
                    if lists
                    else " ; ".join(
                        c for c, x in zip(cells, self._header, strict=True) if x is None
                    )
                )
                if claims and (
                    "|" in line or len(claims) == len(self._header) - self._header.count(None)
                ):
                    echoes = [event for event in self._prose(others) if isinstance(event[1], Echo)]
                    events = [*echoes, *((len(line), claim) for claim in claims)]
        return events

    def _as_claims(self, line: str) -> str:
        """A row of a table of changes, or an answer that lists only values, with its names written out."""
        cells = [cell.strip() for cell in line.split("|")]
        lowered = [cell.lower() for cell in cells]
        new = [
            at
            for at, cell in enumerate(lowered)
            if re.fullmatch("(?:new|after)(?: value)?|value", cell)
        ]
        if "variable" in lowered and new:
            self._change_columns = lowered.index("variable"), new[-1]
        elif self._change_columns and len(cells) > max(self._change_columns):
            name, value = self._change_columns
            return " ; ".join([" | ".join(cells[:name]), f"{cells[name]} = {cells[value]}"])
        elif _FINAL.match(line) and (bare := _BARE_ANSWER.fullmatch(line)):
            values = re.split("[,;] ?", bare[1])
            if len(values) == len(self._asked) and None not in map(self._cell, values):
                return "answer: " + ", ".join(
                    map(" = ".join, zip(self._asked, values, strict=True))
                )
        return line

    def _has_unknown_word(self, line: str) -> bool:
        words = filter(
            None, (_NO_VALUE.match(line, name.end()) for name in self._name.finditer(line))
        )
        stated = (word[0].strip(" =:,;.") for word in words)
        return not self._numeric and any(
            self._cell(x) is None and self._register(x) is None for x in stated
        )

    def _cell(self, cell: str) -> int | None:
        return self._value_at(re.split("→|--?>", cell)[-1].strip(), 0, True)[0]

    def steps(self, line: str, number: int) -> list[Step]:
        """A line is one step, unless it goes on to another statement or gives a register a second value.

        Within one statement, such a second value shows that the first was the old one, or a sum not yet reduced.
        """
        if self._digits > 4 and self._numeric:
            line = re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", line)
        line = self._as_claims(re.sub(r"\b(\w{1,30}+) ?\+=", r"\1 = \1 +", line))
        label = _LABEL.match(line)
        events = self._row(line)
        if events is None:
            events = self._prose(line)
        elif self._header[:1] != [None] and "|" not in line and not re.search(r"[(\[]", line):
            label = None  # the first number is a value
        if (
            not label
            and events
            and self._header[:1] == [None]
            and (first := re.match(r"(?P<bare>\d{1,8})[, ]", line))
        ):
            label = first
        cues = [cue.start() for cue in replies.CORRECTION.finditer(line)]
        steps = [
            Step(
                int(label[label.lastgroup or 0].replace(",", "")) if label else None,
                final=bool(_FINAL.match(line)),
            )
        ]
        next_cue = 0
        for at, event in events:
            corrects = next_cue < len(cues) and cues[next_cue] < at
            while next_cue < len(cues) and cues[next_cue] < at:
                next_cue += 1
            step = steps[-1]
            repeats = isinstance(event, _Claim) and event.register in step.values and not corrects
            if repeats and (
                step.echoes or step.label is not None or UNKNOWN_VALUE in step.values.values()
            ):
                step.values, step.lines = {}, {}
            if step.values and (
                corrects or isinstance(event, Echo) or event.register in step.values
            ):
                steps.append(step := Step(final=step.final))
            step.corrects |= corrects
            if isinstance(event, Echo):
                step.echoes.append(event)
            else:
                step.values[event.register], step.lines[event.register] = event.value, number
        steps[0].corrects |= bool(cues) and not events
        steps[-1].unreadable = bool(events) and self._has_unknown_word(line)
        return steps
