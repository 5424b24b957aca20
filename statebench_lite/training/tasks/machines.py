"""A state machine as a task: one token an action, and its output as a label after each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from torch import Tensor, nn

from statebench_lite.errors import InputError, check_range
from statebench_lite.records import Item, Row, derive_seed
from statebench_lite.suites.machines.machine import NOTHING, Machine
from statebench_lite.suites.machines.suite import SUITE, word_of
from statebench_lite.training.networks import Network
from statebench_lite.training.tasks import Batch, Cell, Task

_LENGTHS = (20, 40, 64, 100, 160, 256)
_WORDS = 48  # for each length and seed
# Standard machines that the control does not learn with the smaller budget, or that are as large.
_HARDER = ("cycle", "arithmetic", "S5-swaps", "S4", "Z60", "A4xZ5", "A5", "S5")


@dataclass(frozen=True, kw_only=True)
class Words(Task):
    """Every prefix of a word is labelled, so training covers all lengths up to `train_length`."""

    machine: Machine
    train_length: int = 40
    steps: int = 1000
    width: int = 32
    batch_tokens: int = 640

    shortest = 5
    stored_modes = ("generate",)
    learning_rates = (0.003, 0.01, 0.03)

    def __post_init__(self) -> None:
        check_range("the training length", self.train_length, 1, 100_000)

    @property
    def budget(self) -> Row:
        return {name: value for name, value in super().budget.items() if name != "machine"}

    @property
    def usual_budget(self) -> Row:
        more = {"steps": 3000, "width": 48} if self.condition in _HARDER else {}
        return super().usual_budget | more

    @classmethod
    def on(cls, machine: Machine, **budget: Any) -> Self:
        """With the machine's usual budget, apart from what is given."""
        task = cls(condition=machine.name, machine=machine)
        return replace(task, **task.usual_budget | budget)

    @property
    def identity(self) -> Row:
        return {"machine": self.machine.fingerprint}

    @property
    def outputs(self) -> int:
        return len(self.machine.outputs)

    def embedding(self) -> nn.Module:
        return nn.Embedding(1 + len(self.machine.actions), self.width)

    def size(self, length: int) -> int:
        return 1 + length

    def _batch(self, rng: np.random.Generator, count: int, length: int) -> Batch:
        words = self.machine.draw(rng, count, length)
        labels = np.insert(self.machine.read_out(words), 0, NOTHING, axis=1)
        return Batch.of(_tokens(words), labels != NOTHING, labels[labels != NOTHING])

    def batches(self, seed: int) -> list[Batch]:
        rng = np.random.default_rng(derive_seed("train", seed))
        return [self._batch(rng, max(1, self.batch_tokens // n), n) for n in self.lengths(rng)]

    def validation(self) -> Batch:
        """Twice the training length: within it, most learning rates are equally perfect."""
        rng = np.random.default_rng(derive_seed("validation"))
        return self._batch(rng, 64, 2 * self.train_length)

    def for_search(self) -> Self:
        return self

    def cells(self, longest: int | None, is_linear: bool) -> list[Cell]:
        longest = longest or max(_LENGTHS[-1], self.train_length)
        word = self.machine.draw(np.random.default_rng(0), 1, longest)
        answered = np.flatnonzero(self.machine.read_out(word)[0] != NOTHING) + 1
        wanted = (*_LENGTHS, self.train_length, longest)
        lengths = sorted({int(answered[answered <= length][-1]) for length in wanted})
        return [Cell("machines", self.condition, length, _WORDS) for length in lengths]

    def items(self, cell: Cell, seed: int) -> list[Item]:
        options = {"lengths": [cell.length], "samples": cell.sources, "seed": 1000 + seed}
        sources = SUITE.plans["machines"](task=[self.machine], **options)
        return [SUITE.build(recipe, False) for recipes in sources for recipe in recipes]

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
