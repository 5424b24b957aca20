"""The report's objective: a language model on the text of a prompt and its right completion.

`a <- 3; TMP <- a; a ?= 3; TMP ?= 3;` is twelve words, and so twelve tokens.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numba import njit
from torch import Tensor

from statebench_lite.errors import InputError, check_choice
from statebench_lite.records import Item, Row
from statebench_lite.suites import OWN_PROMPT, completed
from statebench_lite.suites.traces.items import closing_line, rendering_of
from statebench_lite.suites.traces.making.generator import COPY, INCREMENT
from statebench_lite.suites.traces.making.trace import RESETS, Trace, check_size
from statebench_lite.suites.traces.plans import RELEASE_VARIABLES
from statebench_lite.training.fitting import Batch
from statebench_lite.training.networks import Network
from statebench_lite.training.tasks import LONGEST_WITH_ATTENTION, Cell
from statebench_lite.training.tasks.traces import Rows, TraceTask, cell_items

_NAMES = (*"abcdefghijklmnop", "TMP")
_NUMBERS = (f"{number};" for number in range(101))
VOCABULARY = ("<task>", "<-", "+=", "?=", *_NAMES, *(f"{name};" for name in _NAMES), *_NUMBERS)
_IDS = {word: index for index, word in enumerate(VOCABULARY)}
TASK, ASSIGN, ADD, ASK, NAME, SOURCE, NUMBER = (
    _IDS[word] for word in ("<task>", "<-", "+=", "?=", "a", "a;", "0;")
)
_LENGTHS = (16, 64, 256, 512, 1024, 2048, 4096, 16_384, 64_000)
_STRICT_LENGTHS = (16, 64, 256, 1024)
TEMPORARY = len(_NAMES) - 1
_FORMATS = ("integer-code", "integer-code-modular")
_NEAR = 1024
_SOURCES, _FAR_SOURCES = 24, 12  # for each of four counts of variables, so 96 or 48 for a point


def encode(text: str) -> np.ndarray:
    """A token for each word. `a <- (a + 5) mod 100;` is shortened to `a += 5;` first."""
    words = re.sub(r"\b(\w+) <- \(\1 \+ (\d+)\) mod 100;", r"\1 += \2;", text).split()
    try:
        return np.array([_IDS[word] for word in words], np.int32)
    except KeyError as word:
        raise InputError(
            f"the network has no token for {word}. It reads the two integer-code formats, with "
            "up to 16 variables, 100 values and no filler"
        ) from None


def first_number(family: str) -> int:
    """The token of the value 0, as integer-code counts its values from 1."""
    return NUMBER + (family != "solvable")


def document(trace: Trace) -> np.ndarray:
    """The tokens of a trace's prompt and completion, without the cost of writing their text."""
    first, state = first_number(trace.family), np.array(trace.final_state)
    return _tokens(trace.program, trace.query, state, trace.num_variables, first)


@njit(cache=True)
def _tokens(
    program: np.ndarray, query: np.ndarray, state: np.ndarray, n: int, first: int
) -> np.ndarray:
    tokens = np.full(1 + 3 * (len(program) + len(query)), TASK, np.int32)
    names = np.arange(n + 1)
    names[n] = TEMPORARY
    for at, (kind, target, argument) in enumerate(program):
        tokens[3 * at + 1] = NAME + names[target]
        tokens[3 * at + 2] = ADD if kind == INCREMENT else ASSIGN
        tokens[3 * at + 3] = SOURCE + names[argument] if kind == COPY else first + argument
    for at, register in enumerate(query, len(program)):
        tokens[3 * at + 1], tokens[3 * at + 2] = NAME + names[register], ASK
        tokens[3 * at + 3] = first + state[register]
    return tokens


def _document_size(num_variables: int, length: int) -> int:
    return 1 + 3 * (length + 2 * (num_variables + 1))


@dataclass(frozen=True, kw_only=True)
class NextToken(TraceTask):
    """The loss covers the answer's values."""

    num_variables: int | None = None  # by default 2, 4, 8 and 16, as in the report
    num_values: int = 100

    kind = "next-token"

    def __post_init__(self) -> None:
        for count in self.counts:
            check_choice("number of variables in the released set:", count, RELEASE_VARIABLES)
            check_size(count, self.num_values, self.train_length, RESETS)
        check_choice("number of values in the released set:", self.num_values, [100])

    @property
    def counts(self) -> tuple[int, ...]:
        """The numbers of variables that its traces have."""
        return RELEASE_VARIABLES if self.num_variables is None else (self.num_variables,)

    @property
    def format(self) -> str:
        """The format of its training text."""
        return "integer-code-modular" if self.family == "solvable" else "integer-code"

    @property
    def outputs(self) -> int:
        return len(VOCABULARY)

    @property
    def words(self) -> int:
        return len(VOCABULARY)

    def size(self, length: int) -> int:
        return _document_size(max(self.counts), length)

    def packing(self, length: int, rng: np.random.Generator) -> list[int]:
        """As many whole documents as fit."""
        room, packed = self.size(length), []
        while fitting := [n for n in self.counts if _document_size(n, length) <= room]:
            packed.append(fitting[int(rng.random() * len(fitting))])
            room -= _document_size(packed[-1], length)
        return packed

    def batch(self, rows: Rows) -> Batch:
        padded = np.full((len(rows), self.size(rows[0][0].length)), TASK, np.int32)
        for row, draws in zip(padded, rows, strict=True):
            text = np.concatenate([document(self.source(draw)[self.family]) for draw in draws])
            row[: len(text)] = text
        marks = padded[:, :-1] == ASK
        return Batch.of(padded[:, :-1], marks, padded[:, 1:][marks])

    def cells(self, longest: int | None, is_linear: bool) -> list[Cell]:
        longest = longest or (_LENGTHS[-1] if is_linear else LONGEST_WITH_ATTENTION)
        cells = [
            Cell("release", self.family, length, _SOURCES if length <= _NEAR else _FAR_SOURCES)
            for length in _LENGTHS
        ]
        if self.family == "solvable":
            cells += [Cell("strict", self.family, length, _SOURCES) for length in _STRICT_LENGTHS]
        return [cell for cell in cells if cell.length <= max(longest, _LENGTHS[0])]

    def items(self, cell: Cell, seed: int) -> list[Item]:
        return _items(cell, self.counts, self.format)

    def _shift(self, item: Item) -> int:
        """The two code formats count their values from 1 and from 0. Each value has one token."""
        return first_number(self.family) - NUMBER - (item.format == "integer-code")

    def tokens(self, item: Item | str) -> np.ndarray:
        """The task's sentence, before the first empty line, is one token."""
        if isinstance(item, str):
            return encode("<task> " + item.split("\n\n", 1)[-1])
        if item.prompt is None and (trace := _plain_trace(item)):
            shift = first_number(self.family) - first_number(trace.family)
            return _shifted(document(trace)[: -3 * len(trace.query)], shift)
        return _shifted(self.tokens(completed(item).prompt or ""), self._shift(item))

    def answer(self, network: Network, items: list[Item], tokens: Tensor) -> Iterator[Row | None]:
        """The likelihood of each choice's values, and the values that greedy decoding writes."""
        if not all(item.answer_names for item in items):
            raise InputError("a trained language model needs items that name their variables")
        after = network.after(tokens)

        def predictions(endings: Tensor) -> Tensor:  # (B, C, S) -> (B, C, registers, words)
            return after(endings)[:, :, 1::3].float().log_softmax(-1)

        texts = [list(map(encode, item.choices or [_blank(item)])) for item in items]
        choices = np.array(
            [_shifted(np.array(x), self._shift(y)) for x, y in zip(texts, items, strict=True)]
        )
        endings = torch.from_numpy(choices).to(tokens.device).long()
        scores = predictions(endings).gather(-1, endings[..., 2::3, None]).sum((2, 3))
        # Each value follows from those before it. So the one ending that predicts itself is the
        # greedy one, and each round from any start settles at least one more of its values.
        written = endings[range(len(items)), scores.argmax(1), None]
        for _ in range(written.shape[-1] // 3):
            values = NUMBER + predictions(written)[..., NUMBER:].argmax(-1)
            if torch.equal(values, written[..., 2::3]):
                break
            written[..., 2::3] = values
        numbers = (written[:, 0, 2::3] - NUMBER).tolist()
        for item, own, state in zip(items, scores.cpu(), numbers, strict=True):
            response = closing_line(
                item.answer_names or [], [str(x - self._shift(item)) for x in state]
            )
            logprobs = [round(score, 3) for score in own.tolist()]
            fields = {"generate": {"response": response}, "choice": {"logprobs": logprobs}}
            yield fields if own.isfinite().all() else None


def _shifted(tokens: np.ndarray, shift: int) -> np.ndarray:
    return np.where(tokens < NUMBER, tokens, (tokens + shift).clip(NUMBER, len(VOCABULARY) - 1))


def _blank(item: Item) -> str:
    return " ".join(f"{name} ?= 1;" for name in item.answer_names or ())


def _plain_trace(item: Item) -> Trace | None:
    """The item's trace, if `document` gives the tokens of its text. A long text is slow to read."""
    recipe = json.loads(item.recipe or "{}")
    is_plain = recipe.get("format") in _FORMATS and recipe.get("filler") == [0.0, None]
    if is_plain and not recipe.get(OWN_PROMPT) and recipe["n"] <= 16 and recipe["values"] == 100:
        return rendering_of(recipe).trace
    return None


@lru_cache(16)
def _items(cell: Cell, counts: tuple[int, ...], format: str) -> list[Item]:
    """The same for every seed. Of the released rows, these are the first without filler."""
    return cell_items(cell, format=[format], num_variables=counts)
