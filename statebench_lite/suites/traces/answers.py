"""Reads the final values out of a reply.

"so ANSWER: a ?= 07; b = 3, TMP: 3"  ->  ["7", "3", "3"]
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from string import Template
from typing import NamedTuple

from statebench_lite.records import Item
from statebench_lite.suites import OWN_PROMPT, Answer, replies
from statebench_lite.suites.traces.formatting import load_format
from statebench_lite.suites.traces.items import item_rendering

_SIGNS = r"\?=|\? =|=>|==?|:=?|→|->|[|–—]|-(?= )|, value ?:"
_ARROWS = "<-|←"  # the program's own sign, which states an answer only where one is announced
_VERBS = (
    r"(?:is|are|equals?|holds?|ha(?:s|ve)|contains?|shows?|ends?(?: up)?|remains?|stays?)(?: both| all)?"
    r"(?: now| still| also)?(?: equal to| set to| painted| in| on| at| as| with)?(?: the)?"
    r"(?: (?:value|colou?r|magic number))?"
)
_DIGITS = r"\d{1,18}+"
_NUMBER = (
    rf"-?{_DIGITS}(?:\.0++)?(?!\w|\.\d| ?[+%×]| mod\b| or \d)"  # a sum is working, and "or" a hedge
)
_THOUSANDS = re.compile(r"(?<=\d)[, ](?=\d{3}(?!\d))")
_ONE_THOUSANDS = re.compile(r"([=:] ?\d{1,3}),(\d{3})(?![\d,])")
_BARE_TUPLES = re.compile(r"^((?:[\w ]++,)++[\w ]++)\??= ?([\w ,]++)", re.M)
_TUPLES = re.compile(r"[(\[]([^()\[\]\n]++)[)\]] ?\??= ?[(\[]([^()\[\]\n]++)[)\]]")
_HEDGED = re.compile(
    r" ?\??[=:] ?(?:\d{1,18}+(?:\.\d| or )|\?|<value>)"
)  # stated, but as no single value
_AND = re.compile(r",? and |, ")
_FINAL_COLUMN = re.compile(r"\b(?:final|end|ends|ending|after|result|last)\b", re.I)
_POSITION_COLUMN = re.compile(
    r"\b(?:at|in|on) (?:step|line|statement)\b|^ ?(?:step|line|statement) ?$", re.I
)
_ASIDE = re.compile(r" ?(?:\([^()\n]{0,80}|# [^\n]{0,80})")  # from a value into a remark on it
_AMENDMENT = re.compile(r"\b(?:correction|oops|i meant?|second thought)\W{0,4}$", re.I)
_SUPPOSITION = re.compile(r"\bif\b[^.\n]{0,200}\bwould\b[^.\n]{0,60}$", re.I)
_FILLER_WORDS = re.compile(
    r"\([^()]{0,60}\)|\b(?:and|the|final|value|magic|number|of|for|variable)\b|[\W\d_]", re.I
)
_BARE_LIST = re.compile(rf"[\s\[(]*+({_DIGITS}(?:\s*+[,;]\s*+{_DIGITS})++)[\s\]).;]*+")


class _Pair(NamedTuple):
    register: int
    value: str
    start: int
    end: int


def alternatives(words: Iterable[str]) -> str:
    """A pattern for any of the words, the longest first."""
    return (
        "(?:"
        + "|".join(map(re.escape, sorted(set(words), key=lambda word: (-len(word), word))))
        + ")"
    )


def spellings(names: Sequence[str], fold: Callable[[str], str]) -> dict[str, int]:
    """Each way to write a name -> its register. `cell A1` may also be `A1` or `cell_A1`."""
    registers = {fold(replies.plain(name) or name): register for register, name in enumerate(names)}
    shared = set.intersection(*(set(name.split()) for name in registers))
    for name, register in list(registers.items()):
        short = " ".join(word for word in name.split() if word not in shared)
        if short and not short.isdigit():
            registers.setdefault(short, register)
        registers.setdefault(name.replace(" ", "_"), register)
    return registers


def _working(any_name: str, value: str) -> str:
    """What may stand between a sign and the final value: `3 → 9 → ` or `b = 3 + 4 = `."""
    earlier_value = rf"{value} ?(?:→|->) ?(?={value})"
    term = rf"(?:{any_name}|{_DIGITS})"
    sum_ = rf"\(?{term}(?: ?[+-] ?{_DIGITS})?\)?"
    modulus = rf"(?: ?(?:mod|%) ?{_DIGITS})?"
    return rf"(?:{earlier_value})*+(?:{sum_}{modulus} ?= ?){{0,4}}"


class _Reader:
    def __init__(
        self,
        names: tuple[str, ...],
        values: tuple[str, ...],
        sentences: tuple[str, ...],
        arrows: bool,
    ) -> None:
        """`values` is empty where they are numbers. `sentences` are the format's own, with \\1 and \\2 as slots."""
        self.count = len(names)
        case_matters = len({name.casefold() for name in names}) < len(names)
        self.fold = str if case_matters else str.casefold
        self.registers = spellings(names, self.fold)
        self.values = {replies.plain(value).casefold(): value for value in values}
        compiled = partial(re.compile, flags=0 if case_matters else re.I)

        any_name = alternatives(self.registers)
        name = rf"(?<!\w)(?P<name>{any_name})(?!\w)"
        known_value = rf"{alternatives(self.values)}(?!\w)" if values else _NUMBER
        any_value = rf"{known_value}|(?!(?:the|now|in|on|at)\b)[^\W\d]++" if values else _NUMBER
        sign = f"(?:{_ARROWS}|{_SIGNS})" if arrows else f"(?:{_SIGNS})"
        working = _working(any_name, known_value if values else _DIGITS)
        lead_in = rf"(?:[io]n |at )?(?:the )?{working}(?:<(?={known_value}))?"
        own_sentences = [
            re.escape(text).replace("\1", name, 1).replace("\2", f"(?P<value>{any_value})", 1)
            for text in sentences
        ]
        self.patterns = [
            compiled(rf"{name}(?= ?{sign} ?{lead_in}(?P<value>{any_value}))"),  # a = 7
            compiled(rf"{name} {_VERBS}:? (?P<value>{known_value})"),  # a holds 7
            *map(compiled, own_sentences),
        ]
        several_names = (
            rf"(?<!\w)(?P<names>{any_name}(?:(?:{_AND.pattern}){any_name}(?!\w)){{1,32}}+)"
        )
        several_values = (
            rf"(?P<values>{known_value}(?:(?:{_AND.pattern})(?:the )?{known_value}){{0,32}}+)"
        )
        self.group = compiled(
            rf"{several_names}(?: both| all)?(?: {_VERBS}:?| ?\??=) {several_values}"
        )
        self.any_name, self.known_value = compiled(name), compiled(rf"(?<![\w.]){known_value}")

    def pairs(self, text: str) -> list[_Pair]:
        found = {}
        for pattern in self.patterns:
            for match in pattern.finditer(text):
                value = match["value"].casefold()
                value = (
                    self.values.get(value, value)
                    if self.values
                    else str(int(value.partition(".")[0]))
                )
                if (register := self.registers.get(self.fold(match["name"]))) is not None:
                    found[match.start("name")] = _Pair(
                        register, value, match.start(), max(match.end(), match.end("value"))
                    )
        pairs: list[_Pair] = []
        for pair in (found[start] for start in sorted(found)):
            if not (pairs and _ASIDE.fullmatch(text, pairs[-1].end, pair.start)):
                pairs.append(pair)
        return pairs

    def _zipped(self, names: list[str], values: list[str]) -> str | None:
        """`a = 7, b = 3`, if `names` hold every register."""
        named = {self.registers.get(self.fold(name.strip())) for name in names} - {None}
        if len(names) == len(values) and len(named) == self.count:
            return ", ".join(
                f"{name.strip()} = {value.strip()}"
                for name, value in zip(names, values, strict=True)
            )
        return None

    def _ungrouped(self, match: re.Match[str]) -> str:
        """Writes out `a and b are both 7`, and `a and b are 7 and 3`."""
        names, values = _AND.split(match["names"]), _AND.split(match["values"])
        if len(values) == 1 and " and " in match["names"] and "=" not in match[0]:
            values *= len(names)
        return (
            ", ".join(map(" = ".join, zip(names, values, strict=True)))
            if len(names) == len(values)
            else match[0]
        )

    def _as_pairs(self, text: str) -> str:
        """Writes out tuples, groups, and tables with a column or a row for each register."""
        for pattern in _TUPLES, _BARE_TUPLES:
            text = pattern.sub(
                lambda match: self._zipped(match[1].split(","), match[2].split(",")) or match[0],
                text,
            )
        if " and " in text or " are " in text:
            text = self.group.sub(self._ungrouped, text)
        lines = text.split("\n")
        header: list[str] = []
        for at, cells in enumerate(line.split("|") for line in lines):
            if len(cells) < 3:
                header = []
            elif not header or self._zipped(cells, cells):
                header = cells
            elif len(cells) == len(header):
                lines[at] = (
                    self._zipped(header, cells) or self._final_cell(header, cells) or lines[at]
                )
        return "\n".join(lines)

    def _final_cell(self, header: list[str], cells: list[str]) -> str | None:
        """A register's row of a table, reduced to the column that is headed as final, or else to its last value."""
        name = next((cell for cell in cells if cell.strip()), "").strip()
        holding = [at for at, cell in enumerate(cells) if self.known_value.match(cell.strip())]
        holding = [at for at in holding if not _POSITION_COLUMN.search(header[at])]
        headed = [at for at in holding if _FINAL_COLUMN.search(header[at])]
        headed = headed or [
            at for at in holding if re.fullmatch(r" ?(?:value|colou?r) ?", header[at], re.I)
        ]
        return (
            f"{name} = {cells[(headed or holding)[-1]].strip()}"
            if holding and self.fold(name) in self.registers
            else None
        )

    def _lists(self, text: str, pairs: list[_Pair]) -> list[list[_Pair]]:
        """The pairs in runs that nothing but filler words interrupts."""
        lists: list[list[_Pair]] = []
        for pair in pairs:
            if not lists or _FILLER_WORDS.sub("", text[lists[-1][-1].end : pair.start]):
                lists.append([])
            lists[-1].append(pair)
        return lists

    def _is_full(self, listed: list[_Pair]) -> bool:
        return len({pair.register for pair in listed}) == self.count

    def _as_corrected(self, text: str, lists: list[list[_Pair]]) -> list[_Pair]:
        """The first list, unless a correction leads to another whole one, or amends some of its values."""
        chosen, since = list(lists[0]), lists[0][-1].end
        for before, later in pairwise(lists):
            lead_in = text[max(before[-1].end, later[0].start - 300) : later[0].start]
            if self._is_full(later):
                if replies.CORRECTION.search(
                    text, since, later[0].start
                ) and not _SUPPOSITION.search(lead_in):
                    chosen = list(later)
                since = later[-1].end
            elif _AMENDMENT.search(lead_in):
                chosen += later
        return chosen

    def read(self, text: str, marked: bool) -> Answer | None:
        """The list that names every register or, if there is none, the last value given for each."""
        text = self._as_pairs(text)
        if not (pairs := self.pairs(text)):
            bare = _BARE_LIST.fullmatch(text)
            numbers: Answer = (
                [str(int(number)) for number in re.findall(r"\d+", bare[1])] if bare else []
            )
            return numbers if len(numbers) == self.count else None
        lists = self._lists(text, pairs)
        full = list(filter(self._is_full, lists))
        chosen = pairs
        if (
            full
            and marked
            and full[0] is lists[0]
            and not _FILLER_WORDS.sub("", text[: pairs[0].start])
        ):
            chosen = self._as_corrected(text, lists)  # it stands right after the marker
        elif full and (
            marked or len({pair.register for pair in pairs if pair.start > full[-1][-1].start}) < 2
        ):
            chosen = full[
                -1
            ]  # a remark after it does not undo it, but unmarked working that goes on does
        final = {pair.register: pair.value for pair in chosen}
        return [final.get(register) for register in range(self.count)]

    def drops_values(self, text: str, answer: Answer) -> bool:
        """Whether a register that got no value stands on a line with a value that no pair took."""
        if None not in answer:
            return False
        for line in self._as_pairs(text).split("\n"):
            for pair in reversed(self.pairs(line) if len(line) < 20_000 else []):
                line = f"{line[: pair.start]};{line[pair.end :]}"
            unread = [
                x
                for x in self.any_name.finditer(line)
                if answer[self.registers.get(self.fold(x["name"]), 0)] is None
            ]
            is_claim = any(
                not _HEDGED.match(line, name.end()) for name in unread
            ) or line.lstrip().startswith("|")
            if is_claim and self.known_value.search(line):
                return True
        return False


_reader = lru_cache(256)(_Reader)


def _sentence(text: str) -> str:
    """A clause reduced to the part from its first slot to its last."""
    slots = [text.find("\1"), text.find("\2")]
    return replies.plain(text[min(slots) : max(slots) + 1]) if min(slots) >= 0 else ""


@lru_cache(64)
def _wording(format: str) -> tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]:
    """A format's values, its answer clauses and its constant statements."""
    loaded = load_format(json.loads(format))
    answers, constants = (
        tuple(
            Template(v["text"]).safe_substitute(variable="\1", target="\1", value="\2")
            for v in loaded.variants(name)
        )
        for name in ("state_assertion", "assign_constant")
    )
    return (
        tuple(loaded.spec["vocabulary"]["values"]),
        tuple(filter(None, map(_sentence, answers))),
        constants,
    )


def read(item: Item, text: str) -> Answer | None:
    names, truth = item.answer_names, item.answer or []
    if not names:
        return None
    recipe = json.loads(item.recipe) if item.recipe else {}
    values, sentences, constants = _wording(json.dumps(recipe.get("format", "integer-code")))
    if recipe.get(OWN_PROMPT) or not recipe:
        values = tuple(recipe["words"][1]) if "words" in recipe else values
        if (
            item.choices and item.correct_choice_index is not None
        ):  # learn the sentence from the right choice
            clause = item.choices[item.correct_choice_index]
            for slot, word in (("\1", names[0]), ("\2", truth[0])):
                clause = re.sub(rf"(?<!\w){re.escape(word)}(?!\w)", slot, clause, count=1)
            sentences = (*sentences, *filter(None, [_sentence(clause)]))
    numeric = all(part.isdecimal() for part in truth)
    if numeric and all(
        len(part) > 4 for part in truth
    ):  # among smaller values, such a comma makes a list
        text = _THOUSANDS.sub("", text)
    elif numeric:
        text = _ONE_THOUSANDS.sub(r"\1\2", text)
    reader = partial(
        _reader, tuple(names), () if numeric else tuple(sorted({*values, *truth})), sentences
    )
    answer, read_from = _marked_answer(reader(True), replies.marked_sections(text))
    if not answer:
        sample = replies.plain(" ".join(constants).replace("\1", names[0]).replace("\2", truth[0]))
        if reader(False).pairs(sample):  # this format's statements look like answers
            text = _without_echo(item, text)
        answer, read_from = _marked_answer(
            reader(True), replies.marked_sections(text, headings=True)[-1:]
        )
        if not answer or None in answer:
            answer, read_from = reader(False).read(text, marked=False), text
    if answer and reader(False).drops_values(read_from, answer):
        return None
    if answer and numeric:  # a format may pad its numbers
        return [
            real if part == str(int(real)) else part
            for part, real in zip(answer, truth, strict=True)
        ]
    return answer


def _marked_answer(reader: _Reader, sections: list[str]) -> tuple[Answer | None, str]:
    """The last marked answer, and its text. Where each value has a marker of its own, they are put together."""
    answer, used = None, ""
    for section in reversed(sections):
        earlier = reader.read(section, marked=True)
        if answer and not (
            earlier and all(None in pair for pair in zip(answer, earlier, strict=True))
        ):
            # A remark on a few values, such as "the answer is right as a = 7", does not undo a whole answer.
            agrees = (
                earlier
                and None not in earlier
                and all(own in (None, x) for own, x in zip(answer, earlier, strict=True))
            )
            return (earlier, section) if agrees else (answer, used)
        if earlier:
            answer = [own or other for own, other in zip(answer or earlier, earlier, strict=True)]
            used = f"{section}\n{used}"
        if answer and None not in answer:
            break
    return answer, used


def _without_echo(item: Item, text: str) -> str:
    prompt, text = (
        " ".join(part.split())
        for part in (replies.plain(item.prompt or item_rendering(item).prompt()), text)
    )
    return "" if text in prompt else text.replace(prompt, "")
