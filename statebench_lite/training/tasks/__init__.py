"""A task gives batches of tokens and labels to train on, and items to be tested on."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import MISSING, dataclass, fields
from itertools import groupby, islice
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from statebench_lite.records import Item, Reply, Row, derive_seed
from statebench_lite.training.fitting import Batch
from statebench_lite.training.networks import Network
from statebench_lite.training.recipe import RECIPES, Recipe

MODES = ("generate", "choice")
LONGEST_WITH_ATTENTION = 4_096  # its cost grows with the square of the length
_GROWTH = 0.6  # the share of steps over which the lengths grow
_TOKENS_A_PASS = {"cpu": 2**12, "cuda": 2**18, "mps": 2**13}


class Cell(NamedTuple):
    """A part of a test. Which cells there are, and how large, is fixed before any is run."""

    item_set: str
    family: str
    length: int
    sources: int
    resets: int | None = None  # of a trace. By default they are drawn, as in the report


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """It knows no architecture."""

    condition: str  # what results call `trained_on`
    train_length: int

    kind: ClassVar[str]
    stored_modes: ClassVar[tuple[str, ...]] = MODES
    shortest: ClassVar[int] = 8

    @property
    def usual_recipe(self) -> Recipe:
        """What every architecture gets on it, unless a user changes that."""
        return RECIPES[self.kind]

    @property
    def usual(self) -> Row:
        """Its sizes, unless a user changes them."""
        return {one.name: one.default for one in fields(self) if one.default is not MISSING}

    @property
    @abstractmethod
    def identity(self) -> Row:
        """What tells it from other tasks of the same condition."""

    @property
    @abstractmethod
    def words(self) -> int:
        """How many tokens there are."""

    @property
    @abstractmethod
    def outputs(self) -> int:
        """How many logits a position has."""

    @abstractmethod
    def size(self, length: int) -> int:
        """The most tokens that a sequence of this length has."""

    def lengths(self, steps: int, seed: int) -> list[int]:
        """Each step's length: `shortest` or a doubling, under a cap that grows."""
        ladder = np.unique(np.minimum(self.shortest << np.arange(24), self.train_length))
        progress = np.minimum(np.arange(1, steps + 1) / (_GROWTH * steps), 1)
        rng = np.random.default_rng(derive_seed("lengths", seed))
        return ladder[rng.integers(np.ceil(progress * len(ladder)))].tolist()

    @abstractmethod
    def batches(self, recipe: Recipe, seed: int, start: int = 0) -> Iterator[Batch]:
        """One for each step from `start` on, made as it is needed."""

    @abstractmethod
    def validation(self) -> Batch:
        """Sequences that neither training nor the test uses."""

    def for_search(self) -> Self:
        """The task on which a learning rate is chosen for this one."""
        return self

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
    def answer(self, network: Network, items: list[Item], tokens: Tensor) -> Iterator[Row | None]:
        """For each item of a batch, its reply's fields by mode. None if its scores overflowed."""

    @torch.inference_mode()
    def replies(self, network: Network, items: Sequence[Item]) -> list[dict[str, Reply]]:
        """Each item's reply in each mode."""
        replies = []
        for alike, tokens in self._passes(items, _TOKENS_A_PASS[network.device.type]):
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
            while batch := list(islice(run, max(1, most // size))):
                chosen, tokens = zip(*batch, strict=True)
                yield list(chosen), torch.from_numpy(np.stack(tokens)).long()
