"""The report's objective: a language model on the text of a prompt and its right completion.

`a <- 3; TMP <- a; a ?= 3; TMP ?= 3;` is twelve words, and so twelve tokens.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from statebench_lite.errors import InputError, check_choice
from statebench_lite.records import Item, Row, derive_seed
from statebench_lite.suites import completed
from statebench_lite.suites.traces.items import closing_line
from statebench_lite.suites.traces.making.generator import COPY, INCREMENT
from statebench_lite.suites.traces.making.trace import RESETS, Trace, check_size
from statebench_lite.suites.traces.plans import RELEASE_VARIABLES
from statebench_lite.training.networks import Network
from statebench_lite.training.tasks import LONGEST_WITH_ATTENTION, Batch, Cell
from statebench_lite.training.tasks.traces import TraceTask, cell_items

_NAMES = (*"abcdefghijklmnop", "TMP")
_NUMBERS = (f"{number};" for number in range(101))
VOCABULARY = ("<task>", "<-", "+=", "?=", *_NAMES, *(f"{name};" for name in _NAMES), *_NUMBERS)
_IDS = {word: index for index, word in enumerate(VOCABULARY)}
_TASK, _ASSIGN, _ADD, _ASK, _NAME, _SOURCE, _NUMBER = (
    _IDS[word] for word in ("<task>", "<-", "+=", "?=", "a", "a;", "0;")
)
_LENGTHS = (16, 64, 256, 512, 1024, 2048, 4096, 16_384, 64_000)
_STRICT_LENGTHS = (16, 64, 256, 1024)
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


def document(trace: Trace) -> np.ndarray:
    """The tokens of a trace's prompt and completion, without the cost of writing their text."""
    names = np.append(np.arange(trace.num_variables), len(_NAMES) - 1)
    first = _NUMBER + (trace.family != "solvable")  # integer-code counts its values from 1
    kind, target, argument = trace.program.T
    tokens = np.full(1 + 3 * (len(trace) + len(trace.query)), _TASK, np.int32)
    program, answer = np.split(tokens[1:].reshape(-1, 3), [len(trace)])
    program[:, 0] = _NAME + names[target]
    program[:, 1] = np.where(kind == INCREMENT, _ADD, _ASSIGN)
    program[:, 2] = first + argument
    program[kind == COPY, 2] = _SOURCE + names[argument[kind == COPY]]
    answer[:, 0], answer[:, 1] = _NAME + names[trace.query], _ASK
    answer[:, 2] = first + np.array(trace.final_state)[trace.query]
    return tokens


def _document_size(num_variables: int, length: int) -> int:
    return 1 + 3 * (length + 2 * (num_variables + 1))


@dataclass(frozen=True, kw_only=True)
class NextToken(TraceTask):
    """`data/choose_recipe.py` chose these defaults on validation traces."""

    num_variables: int | None = None  # by default 2, 4, 8 and 16, as in the report
    num_values: int = 100
    steps: int = 4000
    width: int = 96
    batch_tokens: int = 1800
    all_tokens: bool = False  # whether the loss covers the prompt too

    objective = "next-token"
    learning_rates = (0.003,)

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
        return "integer-code-modular" if self.family == "solvable" else "integer-code"

    @property
    def outputs(self) -> int:
        return len(VOCABULARY)

    def embedding(self) -> nn.Module:
        return nn.Embedding(len(VOCABULARY), self.width)

    def _rows(self, length: int, count: int, *seed_parts: object) -> np.ndarray:
        """`count` rows, each with as many whole documents as fit, and then padding."""
        size, rng = self.size(length), np.random.default_rng(derive_seed(*seed_parts, length))
        places = []  # each document's number of variables, row and start
        for row in range(count):
            start = 0
            while fitting := [n for n in self.counts if start + _document_size(n, length) <= size]:
                places.append((n := fitting[rng.integers(len(fitting))], row, start))
                start += _document_size(n, length)
        rows = np.full((count, size), _TASK, np.int32)
        for n, needed in Counter(n for n, _, _ in places).items():
            seeds = ((self.objective, *seed_parts, n, length, i) for i in range(needed))
            pool = [self.source(n, length, *parts)[self.family] for parts in seeds]
            own = (place for place in places if place[0] == n)
            for (_, row, start), index in zip(own, self.order(pool, rng), strict=True):
                tokens = document(pool[index])
                rows[row, start : start + len(tokens)] = tokens
        return rows

    def size(self, length: int) -> int:
        return _document_size(max(self.counts), length)

    def _batch(self, rows: np.ndarray) -> Batch:
        tokens, following = rows[:, :-1], rows[:, 1:]
        marks = following != _TASK if self.all_tokens else tokens == _ASK
        return Batch.of(tokens, marks, following[marks])

    def batches(self, seed: int) -> list[Batch]:
        lengths, batches = self.lengths(np.random.default_rng(seed)), dict[int, Batch]()
        for length in np.unique(lengths).tolist():
            steps = np.flatnonzero(lengths == length)
            count = len(steps) * max(1, self.batch_tokens // self.size(length))
            rows = np.split(self._rows(length, count, "train", seed), len(steps))
            batches |= dict(zip(steps, map(self._batch, rows), strict=True))
        return [batches[step] for step in range(self.steps)]

    def validation(self) -> Batch:
        return self._batch(self._rows(self.train_length, 32, "validation"))

    def cells(self, longest: int | None, is_linear: bool) -> list[Cell]:
        longest = longest or (_LENGTHS[-1] if is_linear else LONGEST_WITH_ATTENTION)
        cells = [
            Cell("release", self.family, length, _SOURCES if length <= 4096 else _FAR_SOURCES)
            for length in _LENGTHS
        ]
        if self.family == "solvable":
            cells += [Cell("strict", self.family, length, _SOURCES) for length in _STRICT_LENGTHS]
        return [cell for cell in cells if cell.length <= max(longest, _LENGTHS[0])]

    def items(self, cell: Cell, seed: int) -> list[Item]:
        return _items(cell, self.counts, self.format)

    def tokens(self, item: Item | str) -> np.ndarray:
        """The task's sentence, before the first empty line, is one token."""
        prompt = item if isinstance(item, str) else completed(item).prompt or ""
        return encode("<task> " + prompt.split("\n\n", 1)[-1])

    def answer(self, network: Network, items: list[Item], tokens: Tensor) -> Iterator[Row | None]:
        """The likelihood of each choice's values, and the values that greedy decoding writes."""
        if not all(item.choices for item in items):
            raise InputError("a trained language model needs items with choices")
        past = network.remember(tokens)

        def predictions(endings: Tensor) -> Tensor:  # (B, C, S) -> (B, C, registers, words)
            logits = network(endings.flatten(0, 1), past=past)[:, 1::3]
            return logits.log_softmax(-1).unflatten(0, endings.shape[:2])

        choices = np.array([list(map(encode, item.choices or [])) for item in items])
        endings = torch.from_numpy(choices).to(tokens.device).long()
        scores = predictions(endings).gather(-1, endings[..., 2::3, None]).sum((2, 3))
        # Each value follows from those before it. So the one ending that predicts itself is the
        # greedy one, and each round from any start settles at least one more of its values.
        written = endings[range(len(items)), scores.argmax(1), None]
        for _ in range(written.shape[-1] // 3):
            values = _NUMBER + predictions(written)[..., _NUMBER:].argmax(-1)
            if torch.equal(values, written[..., 2::3]):
                break
            written[..., 2::3] = values
        numbers = (written[:, 0, 2::3] - _NUMBER).tolist()
        for item, own, state in zip(items, scores.cpu(), numbers, strict=True):
            response = closing_line(item.answer_names or [], list(map(str, state)))
            logprobs = [round(score, 3) for score in own.tolist()]
            fields = {"generate": {"response": response}, "choice": {"logprobs": logprobs}}
            yield fields if own.isfinite().all() else None


@lru_cache(16)
def _items(cell: Cell, counts: tuple[int, ...], format: str) -> list[Item]:
    """The same for every seed. Of the released rows, these are the first without filler."""
    return cell_items(cell, format=[format], num_variables=counts)
