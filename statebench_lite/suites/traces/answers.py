"""Reads the final values out of a reply.

"so ANSWER: a ?= 07; b = 3, TMP: 3"  ->  ["7", "3", "3"]
"""

import json
import re
from functools import lru_cache
from string import Template

from statebench_lite.records import Item
from statebench_lite.suites import OWN_PROMPT, Answer, replies
from statebench_lite.suites.traces.formatting import load_format
from statebench_lite.suites.traces.items import item_rendering

_SIGNS = r"\?=|\? =|==?|:=?|→|->|[|–—]"
_VERBS = (
    r"(?:is|equals|holds|has|contains|shows|ends(?: up)?)"
    r"(?: now| still)?(?: equal to| set to| painted| in| on| at| as| with)?(?: the)?"
    r"(?: (?:value|colou?r|magic number))?"
)
_NUMBER = r"-?\d{1,18}+(?:\.0++)?(?!\w|\.\d| ?[+%×]| mod\b| or \d)"  # a sum is working, and "or" a hedge
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_TUPLES = re.compile(r"[(\[]([^()\[\]\n]++)[)\]] ?\??= ?[(\[]([^()\[\]\n]++)[)\]]")
_FILLER_WORDS = re.compile(r"\([^()]{0,60}\)|\b(?:and|the|final|value|magic|number|of|for|variable)\b|[\W\d_]", re.I)
_BARE_LIST = re.compile(r"[\s\[(]*+(\d{1,18}+(?:\s*+[,;]\s*+\d{1,18}+)++)[\s\]).;]*+")
Pair = tuple[int, str, int, int]  # register, value, start, end


def _alternatives(words: list[str]) -> str:
    return "|".join(map(re.escape, sorted(set(words), key=lambda word: (-len(word), word))))


class _Reader:
    def __init__(self, names: tuple[str, ...], values: tuple[str, ...], sentences: tuple[str, ...]) -> None:
        """`values` is empty where they are numbers. `sentences` are the format's own, with \\1 and \\2 as slots."""
        self.count = len(names)
        folded = len({name.casefold() for name in names}) == len(names)
        self.fold = str.casefold if folded else str
        self.registers = {self.fold(replies.plain(name) or name): register for register, name in enumerate(names)}
        shared = set.intersection(*(set(name.split()) for name in self.registers))
        for name, register in list(self.registers.items()):  # `A1` for `cell A1`
            short = " ".join(word for word in name.split() if word not in shared)
            if short and not short.isdigit():
                self.registers.setdefault(short, register)
            self.registers.setdefault(name.replace(" ", "_"), register)
        self.values = {replies.plain(value).casefold(): value for value in values}
        any_name = _alternatives(list(self.registers))
        name = rf"(?<!\w)(?P<name>{any_name})(?!\w)"
        term = rf"(?:{any_name}|\d{{1,18}}+)"
        step = rf"\(?{term}(?: ?[+-] ?\d{{1,18}}+)?\)?(?: ?(?:mod|%) ?\d{{1,18}}+)? ?= ?"
        working = rf"(?:\d{{1,18}}+ ?(?:→|->) ?(?=\d))*+(?:{step}){{0,4}}"  # as in a: 3 → 7, or a = b = 3 + 4 = 7
        known = rf"(?:{_alternatives(list(self.values))})(?!\w)" if values else _NUMBER
        any_value = rf"{known}|(?!(?:the|now)\b)[^\W\d]++" if values else _NUMBER
        patterns = [
            rf"{name}(?= ?(?:{_SIGNS}) ?(?:in )?(?:the )?{working}(?:<(?={known}))?(?P<value>{any_value}))",
            rf"{name} {_VERBS}:? (?P<value>{known})",
            *(re.escape(s).replace("\1", name, 1).replace("\2", rf"(?P<value>{any_value})", 1) for s in sentences),
        ]
        self.patterns = [re.compile(pattern, re.I if folded else 0) for pattern in patterns]

    def pairs(self, text: str) -> list[Pair]:
        found = {}
        for pattern in self.patterns:
            for match in pattern.finditer(text):
                value = match["value"].casefold()
                value = self.values.get(value, value) if self.values else str(int(value.partition(".")[0]))
                if (register := self.registers.get(self.fold(match["name"]))) is not None:
                    found[match.start("name")] = (register, value, match.start(), max(match.end(), match.end("value")))
        return [found[start] for start in sorted(found)]

    def _zipped(self, names: list[str], values: list[str]) -> str | None:
        """`a = 7, b = 3`, if `names` hold every register."""
        named = {self.registers.get(self.fold(name.strip())) for name in names} - {None}
        if len(names) == len(values) and len(named) == self.count:
            return ", ".join(f"{name.strip()} = {value.strip()}" for name, value in zip(names, values, strict=True))
        return None

    def _as_pairs(self, text: str) -> str:
        """Writes out `(a, b) = (7, 3)`, and the rows of a table that has a column for each register."""
        text = _TUPLES.sub(lambda match: self._zipped(match[1].split(","), match[2].split(",")) or match[0], text)
        lines = text.split("\n")
        header: list[str] = []
        for at, cells in enumerate(line.split("|") for line in lines):
            if len(cells) < 3:
                header = []
            elif self._zipped(cells, cells):
                header = cells
            elif len(cells) == len(header):
                lines[at] = self._zipped(header, cells) or lines[at]
        return "\n".join(lines)

    def read(self, text: str, marked: bool) -> Answer | None:
        """The last list that names every register or, if there is none, the last value given for each."""
        text = self._as_pairs(text)
        pairs = self.pairs(text)
        if not pairs:
            bare = _BARE_LIST.fullmatch(text)
            numbers: Answer = [str(int(number)) for number in re.findall(r"\d+", bare[1])] if bare else []
            return numbers if len(numbers) == self.count else None
        lists: list[dict[int, str]] = []
        end = None
        for register, value, start, stop in pairs:
            if end is None or _FILLER_WORDS.sub("", text[end:start]):
                lists.append({})
            lists[-1][register], end = value, stop
        last_full = max((i for i, stated in enumerate(lists) if len(stated) == self.count), default=None)
        final = {register: value for register, value, _, _ in pairs}
        # A remark after a full list does not undo it, but unmarked working that goes on past it does.
        if last_full is not None and (marked or len(set().union(*lists[last_full + 1 :])) < 2):
            final = lists[last_full]
        return [final.get(register) for register in range(self.count)]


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
            Template(v["text"]).safe_substitute(variable="\1", target="\1", value="\2") for v in loaded.variants(name)
        )
        for name in ("state_assertion", "assign_constant")
    )
    return tuple(loaded.spec["vocabulary"]["values"]), tuple(filter(None, map(_sentence, answers))), constants


def read(item: Item, text: str) -> Answer | None:
    names, truth = item.answer_names, item.answer or []
    if not names:
        return None
    recipe = json.loads(item.recipe) if item.recipe else {}
    values, sentences, constants = _wording(json.dumps(recipe.get("format", "integer-code")))
    if recipe.get(OWN_PROMPT) or not recipe:
        values = tuple(recipe["words"][1]) if "words" in recipe else values
        if item.choices and item.correct_choice_index is not None:  # learn the sentence from the right choice
            clause = item.choices[item.correct_choice_index]
            for slot, word in (("\1", names[0]), ("\2", truth[0])):
                clause = re.sub(rf"(?<!\w){re.escape(word)}(?!\w)", slot, clause, count=1)
            sentences = (*sentences, *filter(None, [_sentence(clause)]))
    numeric = all(part.isdecimal() for part in truth)
    if numeric and all(len(part) > 4 for part in truth):  # among smaller values, such a comma makes a list
        text = _THOUSANDS.sub("", text)
    reader = _reader(tuple(names), () if numeric else tuple(sorted({*values, *truth})), sentences)

    for section in reversed(replies.marked_sections(text)):
        if answer := reader.read(section, marked=True):
            break
    else:
        sample = replies.plain(" ".join(constants).replace("\1", names[0]).replace("\2", truth[0]))
        if reader.pairs(sample):  # this format's statements look like answers
            text = _without_echo(item, text)
        answer = reader.read(text, marked=False)
    if answer and numeric:  # a format may pad its numbers
        return [real if part == str(int(real)) else part for part, real in zip(answer, truth, strict=True)]
    return answer


def _without_echo(item: Item, text: str) -> str:
    prompt, text = (
        " ".join(part.split()) for part in (replies.plain(item.prompt or item_rendering(item).prompt()), text)
    )
    return "" if text in prompt else text.replace(prompt, "")
