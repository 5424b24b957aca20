"""Cuts a line into tokens, and gives it a shape: one character for each token.

"Step 2: the top side is now red (was blue)"   ->   wD:lNwvlV(pV)

    N  a variable's name      V  a value            D  another number     w  any other word
    v  a verb of holding      m  the same, plural   l  a word on the way to a value
    p  a word for the past    n  a negation         i  if                 h  would
    s  swap                   u  unchanged          o  or                 r  which, it, so
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from statebench_lite.suites import replies

_WORDS = {
    "v": "is be has holds becomes gets shows contains equals stays remains ends goes moves comes "
    "changes gives got became",
    "m": "are have hold contain show equal stay remain end become",
    "l": "now still also then up the a an in on at to into with as of set painted both all value "
    "values colour color magic number 's ’s",
    "p": "was were had old original originally previous previously former formerly from before",
    "n": "not never no cannot isn't doesn't don't",
    "i": "if suppose assuming unless",
    "h": "would",
    "s": "swap swaps swapped swapping switch switches exchange exchanges trade trades",
    "u": "unchanged same",
    "o": "or",
    "r": "which it so",
    "&": "and /",
    "+": "+ % × plus minus mod modulo",
    "=": "= == ?= := ≡",
    ":": ": – —",
    ">": "→ -> --> =>",
    "<": "← <-",
    "x": "↔ <->",
    "(": "( [",
    ")": ") ]",
    ";": "; . ! ? |",
    **{sign: sign for sign in ",-#"},
}
_KINDS = {word: kind for kind, words in _WORDS.items() for word in words.split()}
_COUNTING = (
    "one two three four five six seven eight nine ten eleven twelve",
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth",
)
_COUNTS = {word: at for words in _COUNTING for at, word in enumerate(words.split(), 1)}
_SIGN = r"<->|<-|--?>|=>|\? ?=|[:=]=|[=:→←↔≡–—]"
# What shows a number to be a share or a count.
_NO_VALUE = re.compile(
    r"%(?! ?\d)|(?= (?:of|more|times?|changes?|variables|steps?|swaps"
    r"|statements?|lines|assignments|instructions|operations)\b(?! ?\d))"
)
_BEFORE_SIGN, _CLAUSE_END = re.compile(rf" ?(?:{_SIGN})"), re.compile(r" ?(?:[,;.|)]|$)")


class Token(NamedTuple):
    """`meaning` is a name's register, a value as the format writes it, or a count's digits."""

    kind: str
    text: str
    meaning: str
    start: int


def _any_of(phrases: Iterable[str]) -> str:
    longest_first = sorted(phrases, key=lambda phrase: (-len(phrase), phrase))
    return "|".join(map(re.escape, longest_first)) or "(?!)"


def _unambiguous(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    distinct = set(pairs)
    owners = Counter(text for text, _ in distinct)
    return {text: meaning for text, meaning in distinct if owners[text] == 1}


def _beginnings(spellings: dict[str, str], shortest: int) -> dict[str, str]:
    return _unambiguous(
        (text[:size], meaning)
        for text, meaning in spellings.items()
        for size in range(shortest, len(text))
        if text[:size] not in _KINDS or size == 1
    )


class Words:
    """One trace's names and values, and the shorter ways to write them that fit only one."""

    def __init__(self, names: Sequence[str], values: Sequence[str]) -> None:
        self.names = [replies.plain(name) or name for name in names]
        self.numeric = all(value.isdecimal() for value in values)
        self._largest = max(map(int, values)) if self.numeric else None
        case_matters = len({name.casefold() for name in names}) < len(names)
        self._fold = str if case_matters else str.casefold
        self._learn_names()
        self._learn_values(values)
        gap = "[, ]" if self.numeric and min(map(len, values)) > 4 else ","
        self.any_name, self.any_value = _any_of(self._names), _any_of(self._values)
        self._token = re.compile(
            rf"(?:{self.any_name}|(?i:{self.any_value}))(?!\w|['’](?!s\b))|['’]s\b"
            rf"|(?P<number>(?<!\d,)\d{{1,3}}(?:{gap}\d{{3}}){{1,5}}(?!\d|,\d)"
            r"|(?:(?<![\w)])-)?\d{1,18}+(?!\d))(?:\.0++(?!\d))?(?P<suffix>\.\d++|[^\W\d]\w*+)?"
            rf"|\w++(?:['’-][^\W\d]++)*+@?|{_SIGN}|[-+%×/()\[\],;.!?|#]",
            0 if case_matters else re.I,
        )

    def is_too_large(self, value: str | None) -> bool:
        """Whether it is a number beyond all of the trace's values."""
        return (
            self._largest is not None
            and (value or "").isdecimal()
            and int(value or 0) > self._largest
        )

    def _learn_names(self) -> None:
        full = {self._fold(name): str(register) for register, name in enumerate(self.names)}
        shared = set.intersection(*(set(name.split()) for name in full))
        self._names = dict(full)
        self._short_names: dict[str, str] = {}
        for name, register in full.items():
            own = " ".join(word for word in name.split() if word not in shared) or name
            table = self._short_names if own.isdecimal() else self._names
            for spelling in own, name.replace(" ", "_"), name.replace(" ", ""):
                table.setdefault(spelling, register)
            if " " in name:
                self._short_names[name[0] + name.split()[-1]] = register
        self._short_names |= _beginnings(self._names, 1)
        if self.names[-1] in ("TMP", "temporary"):
            self._short_names.pop("t", None)  # which counts the time
            self._names = dict.fromkeys(("tmp", "temp"), str(len(self.names) - 1)) | self._names

    def _learn_values(self, values: Sequence[str]) -> None:
        whole = {} if self.numeric else {replies.plain(value).casefold(): value for value in values}
        parts = _unambiguous(
            (" ".join(words[first:last]), value)
            for text, value in whole.items()
            for words in [re.split("[ -]", text)]
            for first in range(len(words))
            for last in range(first + 1, len(words) + 1)
            if not all(word in _KINDS or word.isdecimal() for word in words[first:last])
        )
        self._values = {text: value for text, value in (parts | whole).items() if text}
        self._short_values = _beginnings(self._values, 3)

    def register(self, text: str) -> int | None:
        """The register that a table's cell names, however shortly."""
        found = self._names.get(self._fold(text), self._short_names.get(self._fold(text)))
        return None if found is None else int(found)

    def tokens(self, line: str) -> list[Token]:
        """The line's tokens. A shortened word could be any word, so it needs a sign beside it."""
        found: list[Token] = []
        for match in self._token.finditer(line):
            kind, meaning = self._classified(match, found[-1].kind if found else "")
            found.append(Token(kind, match[0].casefold(), meaning, match.start()))
            if len(found) > 1 and found[-2].kind == "N" and _is_english(*found[-2:]):
                found[-2] = found[-2]._replace(kind="l")
        return found

    def shape(self, line: str) -> str:
        """The kinds of the line's tokens."""
        return "".join(token.kind for token in self.tokens(line))

    def _classified(self, match: re.Match[str], before: str) -> tuple[str, str]:
        line, end, word = match.string, match.end(), match[0].casefold()
        if register := self._names.get(self._fold(match[0])):
            return "N", register
        if word in self._values:
            return "V", self._values[word]
        if match["number"]:
            is_value = self.numeric and not (match["suffix"] or _NO_VALUE.match(line, end))
            return "V" if is_value else "D", str(int(re.sub("[, ]", "", match["number"])))
        if (short := self._short_names.get(self._fold(match[0]))) and _BEFORE_SIGN.match(line, end):
            return "N", short
        if word in self._short_values and before in ("=", ":") and _CLAUSE_END.match(line, end):
            return "V", self._short_values[word]
        if word in _COUNTS:
            return "D", str(_COUNTS[word])
        return _KINDS.get(word.replace(" ", ""), "l" if word.endswith("ing") else "w"), ""


def _is_english(name: Token, following: Token) -> bool:
    """Whether the name is the `a` of `a swap`, or the `I` of `I have`."""
    is_word = following.kind in "wsmh" or following.text in ("value", "got")
    return name.text in ("a", "i") and is_word
