"""Steers generation so that we write an answer's template, and the model only its values.

ANSWER: a ?=[ 57]; b ?=[ 3];      the brackets mark what the model chose
"""

import re
from typing import Any

import torch

from statebench_lite.records import Item
from statebench_lite.suites.grading import answer_template

_NUMBER = re.compile(r" ?\d*")
_WORDS = re.compile(r" ?(?:\w[\w '-]*)?")
_VALUE_END = re.compile(r"[;,.\n]")
_CANDIDATES = 200  # likeliest tokens, among which one that can stand in a value is sought
# A value may run this far beyond one token for each character of the longest right one.
_SPARE_TOKENS = 12


def most_tokens(item: Item) -> int:
    """A bound on a filled-in form: a power of two, so that items of one kind share a batch."""
    answer = item.answer or [""]
    for_values = len(answer) * (_SPARE_TOKENS + max(map(len, answer)))
    longest = len("".join(answer_template(item)).encode()) + for_values
    return 2 ** longest.bit_length()


class Form:
    """One reply in the making. The request already holds the template up to the first value.

    A value is digits where the answer has numbers, and otherwise words. Left free,
    small models copy `<value>`.
    """

    def __init__(self, item: Item, tokenizer: Any, ends: set[int]) -> None:
        self._tokenizer, self._ends = tokenizer, ends
        opening, *self._pieces = (piece.rstrip(" ") for piece in answer_template(item))
        self._shape = _NUMBER if all(part.isdecimal() for part in item.answer or []) else _WORDS
        self._longest = _SPARE_TOKENS + max(map(len, item.answer or [""]))
        self._value: list[int] = []
        self._forced: list[int] = []
        self._done = opening

    @property
    def text(self) -> str:
        """The template with the values so far."""
        return self._done + self._tokenizer.decode(self._value)

    def _continuation(self, candidates: list[int]) -> int | None:
        """The likeliest token that goes on with the value, or None if ending it is likelier."""
        begun = bool(self._tokenizer.decode(self._value).strip())
        for token in candidates:
            if token in self._ends or _VALUE_END.match(self._tokenizer.decode([token]).lstrip(" ")):
                if begun:
                    return None
            elif self._shape.fullmatch(self._tokenizer.decode([*self._value, token])):
                return token
        return None

    def next_token(self, candidates: list[int]) -> int:
        """The model's own token while it is writing a value, and otherwise the template's."""
        if not self._forced and self._pieces:
            has_room = len(self._value) < self._longest
            if has_room and (token := self._continuation(candidates)) is not None:
                self._value.append(token)
                return token
            piece = self._pieces.pop(0)
            self._done, self._value = self.text + piece, []
            self._forced = (
                self._tokenizer(piece, add_special_tokens=False)["input_ids"]
                if self._pieces
                else []
            )
        return self._forced.pop(0) if self._forced else min(self._ends, default=0)


class Steering:
    """A logits processor that follows each row's form, if any, and notes scores that overflow."""

    def __init__(self, forms: list[Form]) -> None:
        self._forms, self._step = forms, 0
        self.first_not_finite: dict[int, int] = {}  # row -> step

    def __call__(self, _: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        for row in (~scores.amax(-1).isfinite()).nonzero()[:, 0].tolist():
            self.first_not_finite.setdefault(row, self._step)
        self._step += 1
        if not self._forms:
            return scores
        ranked = scores.topk(min(_CANDIDATES, scores.shape[-1])).indices.tolist()
        pairs = zip(self._forms, ranked, strict=True)
        chosen = [form.next_token(candidates) for form, candidates in pairs]
        forced = torch.full_like(scores, -torch.inf)
        forced[range(len(chosen)), chosen] = 0
        return forced
