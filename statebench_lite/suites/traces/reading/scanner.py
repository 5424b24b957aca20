"""Finds all that a text says about a trace. No other module looks at a reply's words.

"Step 7: a <- b, so a = 27"   ->   the label 7, an echo of `a <- b`, and the claim that a holds 27

The patterns here match a line's shape, whose letters `words` explains. A value that no pattern
accounts for is reported as unread.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from statebench_lite.suites import replies
from statebench_lite.suites.traces.reading.grids import unfolded
from statebench_lite.suites.traces.reading.words import Words
from statebench_lite.suites.traces.rendering.formatting import STATEMENT_TEMPLATES, Format

_BRACKETS = r"\((?:[^()]|\([^()]{0,40}+\)){0,80}+\)"
_REMARK = rf"(?:{_BRACKETS})?"
_SUM = r"\(?\(?[NV](?:[+-]V){0,8}+\)?(?:,?\+V\)?)?"
# From an old value, a sum or another name on to the value.
_HOP = rf"[lp]{{0,4}}+{_SUM}w?{_REMARK}(?:=|(?:[>:]|,?&?r{{0,2}}l?v)(?![lpw]{{0,4}}N))|pl?V,?(?=l)"
_LINK = r"(?:[=<]|,l:|[:>-](?![lw]{0,4}N[=:><]))"
_GOES_ON = r"[+]|-V|w?[>v]l{0,4}N(?![wl]{0,2}[=:<>v(-])"  # a sum, or where the value goes next
_VALUE = rf"(?P<value>Vol?V|V(?!{_GOES_ON})|u(?![(:,]l?V))"
_END = r"(?=[,;&)#]|$)"
_START = r"(?<![^,;&(:>=L-])"
_VALUES = r"\(?(?:V(?:[,;]?&?l?V){0,1024}+)\)?(?![+=:])"
_PATTERNS = {
    "moved": r"\(?(?P<names>N(?:,N){1,32}+)\)?[=<]\(?N(?:,N){1,32}+\)?",
    "swap": r"s[(:]?(?P<names>N[x,&l]?N)(?![=<])\)?",
    "swapped": r"(?P<names>NxN|N&N(?=s))",
    "group": rf"\(?(?P<names>N(?:(?:,&?|&)N){{1,1024}}+)\)?l?(?P<link>ml{{0,4}}:?|[=:]){_VALUES}",
    "entry": rf"N(?!\([wlv>]{{1,3}}N)(?:[wl]{{0,2}}{_REMARK}(?P<link>{_LINK})"
    rf"|[wl]{{0,8}}{_REMARK}[vmp]:?)"
    rf"(?:{_HOP}){{0,64}}(?:{_BRACKETS}[=>]?)?[lv]{{0,5}}{_VALUE}(?:\(\+V\)|\(pl?V\))?",
    "sourced": rf"(?:{_START}N(?P<link>:)N>|N[wl]{{0,2}}[=:<][lw]{{0,3}}N[wlp]{{0,3}}\(|"
    r"N[wl]{0,2}[=:<v][lwv]{0,3}(?:u|p[lpw]{0,4}N[wl]{0,2})[(,:>-])"
    rf"l?(?P<value>V)\)?{_END}",
    "unknown": r"N(?P<link>[=:])l?(?P<value>D|w[wV]?)(?=[,;(]|$)",
    "statement": r"N[=<]\(?(?P<source>N)(?![=,]N)(?:[+-]V\)?(?:\+V)?)?",
    "beside": rf"{_START}l?(?:Nw?\(V\)|Nw?V|Vw?\(l{{0,2}}Nw?\)|V[:>=-]?l{{0,2}}Nw?){_END}",
    "placed": rf"V\)?w{{0,2}}{_REMARK}l?vl{{0,4}}N(?![=:<>v-])",
    "row": rf"(?<![^;:=>(L]){_VALUES}{_END}",
}
_GRAMMAR = {name: re.compile(pattern) for name, pattern in _PATTERNS.items()}
_ANY = re.compile("|".join(re.sub(r"\?P<\w+>", "?:", pattern) for pattern in _PATTERNS.values()))
_HEADER = re.compile(r"\(N(?:,N)++\)|^[w,]{0,3}+N(?:,?N)++[,w]{0,2}$")
_TOTAL = re.compile(r"N(?:\+N){1,64}+=V")  # says nothing of any one variable
_TRAILING = re.compile(rf"w?(?:{_BRACKETS}|#.*)")
_LIST_NUMBER = re.compile(r"^[-:>(;#]{0,4}+([VD])(?=[;):]|[wlsN]|$)(?!;V)")
_LABEL = re.compile(
    r"(?:^[-:>(;#L)]{0,8}+[wlsvmpr,]{0,6}+(?:(?<=[wlsvmpr,])|(?=D))|(?<=;)w(?=[VD]:))"
    r"[=#]?(?:[VD][-l]?(?=[VD]))?([VD])"
)
_ENDING = re.compile(r"\b(?:(?P<answer>answer)|final|(?:at|in) the end)\b", re.I)
_SLOT = re.compile(r"\$\{?(\w+)\}?")
_LONGEST_LEAD = 400


class Form(Enum):
    """How a claim is made."""

    LISTED = "a = 7"
    TOLD = "a is now 7"
    QUOTED = "a <- 7, which may only repeat the program"
    CHAINED = "the b of a = b = 7"
    ASIDE = "in a remark, about the past, or under a condition"


class Claim(NamedTuple):
    """That a register holds a value. The value is None where it is hedged, as in `7 or 3`."""

    register: int
    value: str | None
    form: Form
    line: int = 0
    order: int = 0  # its place among the text's claims
    lead: str = ""  # the text since the claim before it
    corrects: bool = False  # a word such as "wait" leads to it
    ending: str = ""  # "answer" or "final", if it stands under such a heading

    @property
    def is_firm(self) -> bool:
        """Whether it speaks of the state in the writer's own voice."""
        return self.form in (Form.LISTED, Form.TOLD)


class Label(NamedTuple):
    """`Step 3`, `third turn` or `3.`. Its series is the word beside the number, if any."""

    series: str
    number: int


class Echo(NamedTuple):
    """A statement or a swap as the text repeats it: what it writes, and what it copies."""

    targets: frozenset[int]
    source: int | None = None


class Unread(NamedTuple):
    """The values on a line that belong to no claim, and the names that are left over."""

    line: int
    matters: bool  # it may well say something about the state
    values: frozenset[str] = frozenset()
    names: frozenset[int] = frozenset()
    is_row: bool = False


@dataclass
class Scan:
    """What a text says, in order. Lines count from 0."""

    events: list[Claim | Label | Echo] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    unread: list[Unread] = field(default_factory=list)


Event = tuple[int, int, Claim | Label | Echo]  # with its first token, and the one after its last


class Scanner:
    """Reads texts in one trace's words. A bare list of values is for the `asked` registers.

    `clause` is a further way to state a value, such as `$value sits in $variable`.
    """

    def __init__(
        self,
        format: Format,
        names: tuple[str, ...],
        values: tuple[str, ...],
        asked: tuple[int, ...],
        clause: str = "",
    ) -> None:
        self.words, self.asked = Words(names, values), list(asked)
        self._rewritings = [(re.compile(r"\b(\w{1,30}+) ?\+="), r"\1 = \1 +")]
        constants, copies, increments, clauses = (
            [variant["text"] for variant in format.variants(template)]
            for template in (*STATEMENT_TEMPLATES, "state_assertion")
        )

        def is_claim(template: str) -> bool:
            sample = _SLOT.sub(lambda slot: values[0] if slot[1] == "value" else names[0], template)
            return any(x.form != Form.QUOTED for x in self.scan([replies.plain(sample)]).claims)

        self.statements_read_as_claims = any(map(is_claim, constants))
        for templates, code in (
            ([own for own in (*clauses, clause) if not is_claim(own)], "$variable = $value"),
            (copies, "$target <- $source"),
            (increments, "$target <- $target + $delta"),
            (constants, "$target <- $value"),
        ):
            for template in templates:
                self._learn(template, code)

    def _learn(self, template: str, code: str) -> None:
        """Has one of the format's sentences rewritten as code, unless it is as good as code."""
        slots = _SLOT.findall(template)
        is_code = "<-" in code and not re.search(r"[^\W\d]", _SLOT.sub("", template))
        if is_code or not set(_SLOT.findall(code)) <= set(slots):
            return
        marked = replies.plain(_SLOT.sub("\0", template)).rstrip(".;")
        pattern = re.escape(marked)
        for slot in slots:
            is_name = slot in ("target", "source", "variable")
            words = self.words.any_name if is_name else rf"{self.words.any_value}|\d++"
            group = f"(?P={slot})" if f"<{slot}>" in pattern else f"(?P<{slot}>{words})"
            pattern = pattern.replace("\0", group, 1)
        sentence = re.compile(rf"(?<!\w){pattern}(?!\w)", re.I)
        self._rewritings.append((sentence, _SLOT.sub(r"\\g<\1>", code)))

    def scan(self, lines: Sequence[str], is_answer: bool = False) -> Scan:
        """Reads lines of plain text. With `is_answer`, they follow a marker such as `Answer:`."""
        reader = _Pass(self, is_answer)
        for number, line in unfolded(lines, self.words):
            for sentence, code in self._rewritings:
                line = sentence.sub(code, line)
            reader.read(number, line)
        return reader.scan


scanner_for = lru_cache(256)(Scanner)


class _Pass:
    """One pass over a text, with what carries over from line to line."""

    def __init__(self, scanner: Scanner, is_answer: bool) -> None:
        self.words, self.asked, self.scan = scanner.words, scanner.asked, Scan()
        self.is_answer, self.ending = is_answer, "answer" if is_answer else ""
        self.header: list[int] = []  # the registers that a bare row of values is about
        self.latest: dict[int, str | None] = {}
        self.lead, self.corrects = "", False

    def read(self, number: int, line: str) -> None:
        self.line, self.tokens = line, self.words.tokens(line)
        self.shape = "".join(token.kind for token in self.tokens)  # L marks what is accounted for
        has_name = "N" in self.shape
        for total in _TOTAL.finditer(self.shape):
            self._account_for(*total.span())
        for header in _HEADER.finditer(self.shape):
            if len(named := self._registers(*header.span())) >= len(self.words.names) - 1:
                self.header = named
        events = [*self._labels(), *self._clauses()]
        events.sort(key=lambda event: event[0])
        if events and isinstance(events[0][2], Claim) and isinstance(events[-1][2], Echo):
            events.insert(0, events.pop())  # "a = 7 (a <- b)"
        # A heading such as "Final state:" reaches to the next step, other prose, or its list's end.
        is_step = any(not isinstance(event, Claim) for _, _, event in events)
        is_under_marker = self.is_answer and not self.scan.claims
        is_prose = not events and (line.strip() or (self.lead == "\n" and self.scan.claims))
        if (is_step or is_prose) and not is_under_marker:
            self.ending = ""
        done, last_of = 0, {x.register: x for _, _, x in events if isinstance(x, Claim)}
        for start, end, event in events:
            if isinstance(event, Claim):
                if event is not last_of[event.register] and self.words.is_too_large(event.value):
                    event = event._replace(form=Form.ASIDE)  # a sum that the line goes on to reduce
                last = self.tokens[end - 1]
                first, stop = self.tokens[start].start, last.start + len(last.text)
                self._pass_over(line[done:first])
                event = self._recorded(event._replace(line=number), line[first:stop])
                done = max(done, stop)
            self.scan.events.append(event)
        self._pass_over(line[done:] + "\n")
        if values := self._meanings("V", 0, len(self.shape)):
            names = frozenset(self._registers(0, len(self.shape)))
            matters = has_name or len(values) > 1 + self.words.numeric
            is_row = line.startswith(" | ")
            self.scan.unread.append(Unread(number, matters, frozenset(values), names, is_row))

    def _pass_over(self, text: str) -> None:
        self.lead = (self.lead + text)[-_LONGEST_LEAD:]
        self.corrects = self.corrects or bool(replies.CORRECTION.search(text))
        for word in _ENDING.finditer(text):
            self.ending = "answer" if word["answer"] or self.ending == "answer" else "final"

    def _recorded(self, claim: Claim, text: str) -> Claim:
        corrects = self.corrects or bool(replies.CORRECTION.search(text))
        claim = claim._replace(
            order=len(self.scan.claims), lead=self.lead, corrects=corrects, ending=self.ending
        )
        self.scan.claims.append(claim)
        if claim.is_firm:
            self.latest[claim.register] = claim.value
        self.lead, self.corrects = "", False
        return claim

    def _meanings(self, kind: str, start: int, end: int) -> list[str]:
        return [self.tokens[at].meaning for at in range(start, end) if self.shape[at] == kind]

    def _registers(self, start: int, end: int) -> list[int]:
        return [int(register) for register in self._meanings("N", start, end)]

    def _account_for(self, start: int, end: int) -> None:
        self.shape = self.shape[:start] + "L" * (end - start) + self.shape[end:]

    def _labels(self) -> Iterator[Event]:
        for pattern in _LIST_NUMBER, _LABEL:
            for match in pattern.finditer(self.shape):
                at, number = match.start(1), self.tokens[match.start(1)]
                is_word = not number.text[0].isdecimal()
                if is_word and (number.kind == "V" or pattern is _LIST_NUMBER):
                    continue
                beside = [x.text for x in self.tokens[match.start() : at] if x.kind in "wsvmN"][-1:]
                if beside in ([], ["after"]) or not number.text.isdecimal():
                    beside += [x.text for x in self.tokens[at + 1 : at + 2] if x.kind in "wsvm"]
                series = beside[-1].removesuffix("s") if beside and pattern is _LABEL else ""
                self._account_for(match.start(), at + 1)
                if "p" not in match[0]:  # "before step 3" is about another step
                    yield at, at + 1, Label(series, int(number.meaning))

    def _clauses(self) -> Iterator[Event]:
        shape, at, remark_ends = self.shape, 0, 0
        while candidate := _ANY.search(shape, at):
            start, at = candidate.start(), candidate.start() + 1
            for name, pattern in _GRAMMAR.items():
                if (match := pattern.match(shape, start)) and (events := self._events(name, match)):
                    at = match.end()
                    self._account_for(start, at)
                    for event in events:
                        if isinstance(event, Claim) and (
                            start < remark_ends or _is_of_another_time(event, shape, start)
                        ):
                            event = event._replace(form=Form.ASIDE)
                        yield start, at, event
                    if isinstance(events[-1], Claim) and (remark := _TRAILING.match(shape, at)):
                        remark_ends = max(remark_ends, remark.end())
                    break
            else:
                at = match.end() if match else at  # no part of a row of the wrong length is a row

    def _events(self, name: str, match: re.Match[str]) -> Sequence[Claim | Label | Echo]:
        """What one clause says. Nothing, if it turns out not to fit."""
        registers, values = self._registers(*match.span()), self._meanings("V", *match.span())
        if name in ("moved", "swap", "swapped"):
            return [Echo(frozenset(self._registers(*match.span("names"))))]
        if name == "statement":
            return [_statement(registers, match[0])]
        if name in ("beside", "placed"):  # next to a name, a bare number may be anything
            is_plain = not self.words.numeric or re.search(r"Nw?\(V", match[0])
            return [Claim(registers[-1], values[0], Form.TOLD)] if is_plain else []
        if name not in ("row", "group"):
            return self._entry(match, registers)
        label: list[Claim | Label | Echo] = []
        if name == "row":
            is_answer = self.ending == "answer" or _ENDING.search(self.line)
            registers = self.header or (self.asked if is_answer else [])
            if self.header and len(values) == len(registers) + 1 and values[0].isdecimal():
                label = [Label("", int(values.pop(0)))]
        elif len(values) == 1 and "&" in match["names"] and "m" in match["link"]:
            values *= len(registers)  # "a and b are both 7"
        if len(values) != len(registers):
            return []
        pairs = zip(registers, values, strict=True)
        return [*label, *(Claim(*pair, Form.LISTED) for pair in pairs)]

    def _entry(self, match: re.Match[str], registers: list[int]) -> Sequence[Claim | Echo]:
        """A name, perhaps a chain such as `= b = 3 + 4 =`, and a value."""
        target, stated = registers[0], self.tokens[slice(*match.span("value"))]
        value = {"V": stated[0].meaning, "u": self.latest.get(target)}.get(match["value"])
        if stated[0].kind == "w":
            if self.words.numeric:
                return []
            value = " ".join(token.text for token in stated)
        if re.match(r"N<V(?![+=>-])", match[0]):
            return [Echo(frozenset([target])), Claim(target, value, Form.QUOTED)]
        echo = [_statement(registers, match[0])] if _GRAMMAR["statement"].match(match[0]) else []
        others = registers[1:] if re.fullmatch("(?:N=){2,}V", match[0]) else []
        chained = (Claim(other, value, Form.CHAINED) for other in others)
        is_listed = match["link"] or re.match("N[wl]*[=:<]", match[0])
        told = Form.ASIDE if re.match(rf"N[wl]*{_REMARK}p", match[0]) else Form.TOLD
        return [*echo, *chained, Claim(target, value, Form.LISTED if is_listed else told)]


def _statement(registers: list[int], shape: str) -> Echo:
    is_increment = re.match(r"N.\(?N[+-]", shape)
    return Echo(frozenset(registers[:1]), None if is_increment else registers[1])


def _is_of_another_time(claim: Claim, shape: str, start: int) -> bool:
    """Whether the words before a claim put it in the past, in a sum, or under a condition."""
    sentence = shape[max(0, start - 60) : start].rpartition(";")[2]
    before = r"p[lw]{0,3}|N&|i.*" if claim.form == Form.TOLD else r"pl?|i.*h.*"
    before = rf"(?:{before}|\+|^[-L)]*Nw?>)$"  # in "top → back: red", either may be the new place
    return shape[start] in "Nl" and bool(re.search(before, sentence))
