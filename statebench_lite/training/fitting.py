"""The one training loop. It takes any module from tokens to logits."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from statebench_lite.records import Row
from statebench_lite.training.networks import Network
from statebench_lite.training.recipe import Recipe, has_bfloat16, optimisers

_RECORDS = 20  # points on a loss curve
_ROUND = 32
NO_LABEL = -100  # as torch has it


class Batch(NamedTuple):
    """B sequences of T tokens, and labels for M of those B T positions."""

    tokens: Tensor
    at: Tensor
    labels: Tensor

    @classmethod
    def of(cls, tokens: np.ndarray, marks: np.ndarray, labels: np.ndarray) -> "Batch":
        """`marks` (B, T) says which positions the labels belong to."""
        parts = (tokens, np.flatnonzero(marks), labels)
        return cls(*(torch.from_numpy(part.astype(np.int64)) for part in parts))


def logits_and_labels(network: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
    """A row of logits for each label."""
    tokens, at, labels = (part.to(next(network.parameters()).device) for part in batch)
    # Each new shape costs a compilation in bfloat16, so the rows are filled up to a round number.
    rows = torch.arange(-(-len(at) // _ROUND) * _ROUND, device=at.device)
    at, labels = at[rows % len(at)], labels[rows % len(at)]
    labels[len(batch.at) :] = NO_LABEL
    is_sparing = isinstance(network, Network)
    logits = network(tokens, at) if is_sparing else network(tokens).flatten(0, 1)[at]
    return logits.reshape(labels.numel(), -1).float(), labels.flatten()


class Fitting:
    """Trains a network in place. `history` is its loss curve so far.

    With `autocast`, products are in bfloat16 where the device has it.
    """

    def __init__(
        self, network: nn.Module, recipe: Recipe, validation: Batch, autocast: bool
    ) -> None:
        self.network, self.recipe, self.validation = network, recipe, validation
        self.weights, self.optimisers = list(network.parameters()), optimisers(network)
        self.autocast = autocast and has_bfloat16(self.weights[0].device)
        self.step, self.tokens = 0, 0
        self.history: list[Row] = []
        self.recent: list[Tensor] = []

    def steps(self, batches: Iterable[Batch]) -> Iterator[bool]:
        """Pauses after each batch, and says whether it has just added to the history."""
        self.network.train()
        for batch in batches:
            self.network.zero_grad()
            with torch.autocast(self.weights[0].device.type, torch.bfloat16, self.autocast):
                logits, labels = logits_and_labels(self.network, batch)
            loss = F.cross_entropy(logits, labels, label_smoothing=self.recipe.label_smoothing)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.weights, 1.0)
            for optimiser in self.optimisers:
                for group in optimiser.param_groups:
                    group["lr"] = self.recipe.rate(self.step)
                optimiser.step()
            self.step, self.tokens = self.step + 1, self.tokens + batch.tokens.numel()
            self.recent.append(loss.detach())
            is_due = self.step % math.ceil(self.recipe.steps / _RECORDS) == 0
            if is_due := is_due or self.step == self.recipe.steps:
                self._record()
            yield is_due
        self.network.eval()

    @torch.no_grad()
    def _record(self) -> None:
        validation = F.cross_entropy(*logits_and_labels(self.network.eval(), self.validation))
        losses = {"training": torch.stack(self.recent).mean(), "validation": validation}
        numbers = {k: round(v.item(), 6) if v.isfinite() else None for k, v in losses.items()}
        self.history.append({"step": self.step, "tokens": self.tokens, **numbers})
        self.recent = []
        self.network.train()

    def snapshot(self) -> dict[str, Any]:
        """All that `resume` needs in order to go on as if there had been no stop."""
        own = {name: getattr(self, name) for name in ("step", "tokens", "history", "recent")}
        parts = [self.network.state_dict(), *(one.state_dict() for one in self.optimisers)]
        return {"own": own, "parts": parts, "random": torch.get_rng_state()}

    def resume(self, snapshot: dict[str, Any]) -> None:
        """Goes back to a snapshot."""
        parts: list[Any] = [self.network, *self.optimisers]
        for part, state in zip(parts, snapshot["parts"], strict=True):
            part.load_state_dict(state)
        vars(self).update(snapshot["own"])
        self.recent = [loss.to(self.weights[0].device) for loss in self.recent]
        torch.set_rng_state(snapshot["random"])
