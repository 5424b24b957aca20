"""Reads which of a machine's outputs a reply gives. A reply that offers two gives none."""

import re
from functools import lru_cache

from statebench_lite.suites import Answer, replies

_TOKEN = re.compile(r"-?\d++(?:\.\d++)?(?!\w)|\w++|[^\s,()\[\].!:]")
_EXPLANATION = re.compile(r" \(|[.;] |,? (?:because|since)\b")
_HEDGE = re.compile(r"\b(?:not|or)\b|n['’]t\b", re.I)


class _Spellings:
    """Case, spaces, commas and brackets are free, unless they tell two outputs apart."""

    def __init__(self, outputs: tuple[str, ...]) -> None:
        self.exact = {replies.plain(output): output for output in outputs}
        self.exact.pop("", None)
        self.loose: dict[tuple[str, ...], set[str]] = {}
        one_width = len(set(map(len, outputs))) == 1  # then `2 3 1` can only mean `231`
        for text, output in self.exact.items():
            for tokens in (_tokens(text), _tokens(" ".join(text) if one_width else text)):
                self.loose.setdefault(tokens, set()).add(output)
        self.loose.pop((), None)
        self.widths = sorted(set(map(len, self.loose)), reverse=True)

    def whole(self, text: str) -> set[str]:
        """The outputs of which the whole text is a spelling."""
        exact = self.exact.get(text) or self.exact.get(text.removesuffix("."))
        return {exact} if exact else self.loose.get(_tokens(text), set())

    def mentioned(self, text: str) -> set[str]:
        """The outputs that a sentence names, taking the longest at each place."""
        tokens, found, place = _tokens(text), set(), 0
        while place < len(tokens):
            pieces = (tokens[place : place + width] for width in self.widths)
            piece = next((piece for piece in pieces if piece in self.loose), None)
            found |= self.loose[piece] if piece else set()
            place += len(piece) if piece else 1
        return found

    def stated(self, line: str) -> set[str]:
        """The outputs that a line gives as its result."""
        if found := self.whole(line) or self.whole(_EXPLANATION.split(line, 1)[0]):
            return found
        return set() if _HEDGE.search(line) else self.mentioned(re.split("[=≡→]", line)[-1])


_spellings = lru_cache(32)(_Spellings)


def _tokens(text: str) -> tuple[str, ...]:
    return tuple(_TOKEN.findall(text.casefold()))


def read_output(outputs: tuple[str, ...], text: str) -> Answer | None:
    """The output after the last marker; else one alone on the first line, or in the last line."""
    spellings, sections = _spellings(outputs), replies.marked_sections(text)
    if sections:
        line = next(filter(None, map(str.strip, reversed(sections))), "").split("\n")[0].strip()
        found = spellings.stated(line)
        if not found and len(_tokens(line)) == 1 and replies.last_doubt(line) is None:
            return [line]  # an answer, but none that the machine can show
    else:
        first, last = text.partition("\n")[0].strip(), text.rpartition("\n")[2].strip()
        found = spellings.whole(last) or spellings.whole(first) or spellings.stated(last)
    return [*found] if len(found) == 1 else None
