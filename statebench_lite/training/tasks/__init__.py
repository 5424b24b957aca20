"""A task gives sequences of tokens and labels to train on, and items to be tested on."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from itertools import groupby
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from statebench_lite.records import Item, Reply, Row

if TYPE_CHECKING:
    from statebench_lite.training.networks import Network

MODES = ("generate", "choice")
LONGEST_WITH_ATTENTION = 4_096  # its cost grows with the square of the length
_TOKENS_A_PASS = {"cuda": 2**18}


class Batch(NamedTuple):
    """B sequences of T tokens, and labels for M of those B T positions."""

    tokens: Tensor
    at: Tensor
    labels: Tensor

    @classmethod
    def of(cls, tokens: np.ndarray, marks: np.ndarray, labels: np.ndarray) -> "Batch":
        """`marks` (B, T) says which positions the labels belong to."""
        parts = (tokens, np.flatnonzero(marks), labels)
        return cls(*(torch.from_numpy(part.astype(np.int32)) for part in parts))


class Cell(NamedTuple):
    """A part of a test. Which cells there are, and how large, is fixed before any is run."""

    item_set: str
    family: str
    length: int
    sources: int
    resets: int | None = None  # of a trace. By default they are drawn, as in the report


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """Apart from `condition`, its fields are the budget that every architecture gets alike."""

    condition: str  # what results call `trained_on`
    train_length: int
    steps: int
    width: int
    heads: int = 4
    layers: int = 2
    label_smoothing: float = 0.1

    objective: ClassVar[str | None] = None  # the default goes without saying
    stored_modes: ClassVar[tuple[str, ...]] = MODES
    learning_rates: ClassVar[tuple[float, ...]]
    shortest: ClassVar[int] = 8
    head_norm: ClassVar[bool] = True

    @property
    def budget(self) -> Row:
        """The fields that are numbers."""
        return {one.name: getattr(self, one.name) for one in fields(self) if one.type is not str}

    @property
    def usual_budget(self) -> Row:
        """What the budget is, unless a user changes it."""
        return {one.name: one.default for one in fields(self) if one.name in self.budget}

    @property
    def format(self) -> str | None:
        """The format of its training text, if a network reads text."""
        return None

    @property
    def identity(self) -> Row:
        """What tells this task from others of the same condition and budget."""
        return {"objective": self.objective} if self.objective else {}

    def lengths(self, rng: np.random.Generator) -> np.ndarray:
        """Each step's length: `shortest` or a doubling, under a cap that grows for 60% of steps."""
        ladder = np.unique(np.minimum(self.shortest << np.arange(24), self.train_length))
        progress = np.minimum(np.arange(1, self.steps + 1) / (0.6 * self.steps), 1)
        return ladder[rng.integers(np.ceil(progress * len(ladder)))]

    @property
    @abstractmethod
    def outputs(self) -> int:
        """How many logits a position has."""

    @abstractmethod
    def embedding(self) -> nn.Module:
        """A new module from tokens to vectors."""

    @abstractmethod
    def size(self, length: int) -> int:
        """The most tokens that a sequence of this length has."""

    @abstractmethod
    def batches(self, seed: int) -> list[Batch]:
        """One for each step of training."""

    @abstractmethod
    def validation(self) -> Batch:
        """Sequences that neither training nor the test uses."""

    @abstractmethod
    def for_search(self) -> Self:
        """The task on which a learning rate is chosen for this one."""

    @abstractmethod
    def cells(self, longest: int | None, is_linear: bool) -> list[Cell]:
        """The test, up to the length that the user asked for or that the layer's cost allows."""

    @abstractmethod
    def items(self, cell: Cell, seed: int) -> list[Item]:
        """A cell's questions. Every architecture with one seed gets the same."""

    @abstractmethod
    def tokens(self, item: Any) -> np.ndarray:
        """What a network reads for an item. It refuses an item that is not of this task."""

    @abstractmethod
    def answer(self, network: "Network", items: list[Item], tokens: Tensor) -> Iterator[Row | None]:
        """For each item of a batch, its reply's fields by mode. None if its scores overflowed."""

    @torch.inference_mode()
    def replies(self, network: "Network", items: Sequence[Item]) -> list[dict[str, Reply]]:
        """Each item's reply in each mode."""
        replies = []
        for alike, tokens in self._passes(items, _TOKENS_A_PASS.get(network.device.type, 2**13)):
            for found in self.answer(network, alike, tokens.to(network.device)):
                # Leaving these out would keep only the items on which the network stayed finite.
                failed = {"reply_status": "unparsed", "error": "its scores are not finite"}
                own = found or dict.fromkeys(MODES, failed)
                size = tokens.shape[1]
                replies.append({mode: Reply(mode, input_tokens=size, **own[mode]) for mode in own})
        return replies

    def _passes(self, items: Sequence[Item], most: int) -> Iterator[tuple[list[Item], Tensor]]:
        """Neighbours of one shape, as batches of at most `most` tokens."""

        def shape(pair: tuple[Item, np.ndarray]) -> tuple[int, ...]:
            return len(pair[1]), len(pair[0].choices or ()), len(pair[0].answer or ())

        for (size, *_), run in groupby(((x, self.tokens(x)) for x in items), shape):
            alike, at_once = list(run), max(1, most // size)
            for start in range(0, len(alike), at_once):
                chosen, tokens = zip(*alike[start : start + at_once], strict=True)
                yield list(chosen), torch.from_numpy(np.stack(tokens))


@lru_cache(1)  # the architectures of one task and seed follow one another
def training_batches(task: Task, seed: int) -> list[Batch]:
    """`task.batches`, made once."""
    return task.batches(seed)
