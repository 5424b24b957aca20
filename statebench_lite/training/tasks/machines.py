"""A state machine as a task: one token an action, and its output as a label after each."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from statebench_lite.errors import InputError, check_range
from statebench_lite.records import Item, Row, derive_seed
from statebench_lite.suites import generate
from statebench_lite.suites.machines.machine import NOTHING, Machine
from statebench_lite.suites.machines.suite import SUITE, word_of
from statebench_lite.training.fitting import Batch
from statebench_lite.training.networks import Network
from statebench_lite.training.recipe import RECIPES, Recipe
from statebench_lite.training.tasks import Cell, Task

_LENGTHS = (20, 40, 64, 100, 160, 256)
_WORDS = 48  # for each length and seed
_SMALL = 12  # states


@dataclass(frozen=True, kw_only=True)
class Words(Task):
    """Every prefix of a word is labelled, so training covers all lengths up to `train_length`."""

    machine: Machine
    train_length: int = 40

    kind = "machines"
    shortest = 3
    stored_modes = ("generate",)

    def __post_init__(self) -> None:
        check_range("the training length", self.train_length, 1, 100_000)

    @property
    def usual_recipe(self) -> Recipe:
        return RECIPES["large machines" if len(self.machine.shown) > _SMALL else "machines"]

    @property
    def identity(self) -> Row:
        return {"machine": self.machine.fingerprint, "train_length": self.train_length}

    @property
    def outputs(self) -> int:
        return len(self.machine.outputs)

    @property
    def words(self) -> int:
        return 1 + len(self.machine.actions)

    def size(self, length: int) -> int:
        return 1 + length

    def _batch(self, rng: np.random.Generator, count: int, length: int) -> Batch:
        words = self.machine.draw(rng, count, length)
        labels = np.insert(self.machine.read_out(words), 0, NOTHING, axis=1)
        return Batch.of(_tokens(words), labels != NOTHING, labels[labels != NOTHING])

    def batches(self, recipe: Recipe, seed: int, start: int = 0) -> Iterator[Batch]:
        for step, length in enumerate(self.lengths(recipe.steps, seed)[start:], start):
            rng = np.random.default_rng(derive_seed("train", seed, step))
            yield self._batch(rng, max(1, recipe.batch_tokens // self.size(length)), length)

    def validation(self) -> Batch:
        """Twice the training length: within it, most learning rates are equally perfect."""
        rng = np.random.default_rng(derive_seed("validation"))
        return self._batch(rng, 64, 2 * self.train_length)

    def cells(self, longest: int | None, is_linear: bool) -> list[Cell]:
        longest = longest or max(_LENGTHS[-1], self.train_length)
        word = self.machine.draw(np.random.default_rng(0), 1, longest)
        answered = np.flatnonzero(self.machine.read_out(word)[0] != NOTHING) + 1
        wanted = (*_LENGTHS, self.train_length, longest)
        lengths = sorted({int(answered[answered <= length][-1]) for length in wanted})
        return [Cell("machines", self.condition, length, _WORDS) for length in lengths]

    def items(self, cell: Cell, seed: int) -> list[Item]:
        options: Row = {"lengths": cell.length, "samples": cell.sources, "seed": 1000 + seed}
        return generate.items("machines", prompts=False, task=self.machine, **options)

    def tokens(self, item: Item) -> np.ndarray:
        machine, word = word_of(item)
        if (machine.actions, machine.outputs) != (self.machine.actions, self.machine.outputs):
            raise InputError(f"{machine.name} has other actions or outputs than {self.condition}")
        return _tokens(word)

    def answer(self, network: Network, items: list[Item], tokens: Tensor) -> Iterator[Row | None]:
        """The likeliest last output, and the first action after which the likeliest was wrong."""
        logits = network(tokens)[:, 1:].cpu()
        for item, own in zip(items, logits, strict=True):
            machine, word = word_of(item)
            stated, truth = own.argmax(-1).numpy(), machine.read_out(word)
            lost = np.flatnonzero((stated != truth) & (truth != NOTHING))
            lost_at = int(lost[0]) + 1 if len(lost) else None
            response = SUITE.write(item, [machine.outputs[stated[-1]]])
            fields = {
                "generate": {"response": response, "lost_at": lost_at},
                "choice": {"logprobs": own[-1].log_softmax(0).tolist(), "lost_at": lost_at},
            }
            yield fields if own[-1].isfinite().all() else None


def _tokens(words: np.ndarray) -> np.ndarray:
    """Token 0 opens every word, so that a layer can tell where it starts."""
    return np.insert(words + 1, 0, 0, axis=-1)
