"""Trains one small network on one family's traces."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from statebench_lite.records import derive_seed
from statebench_lite.suites.traces.strict import StrictSource
from statebench_lite.suites.traces.trace import RESETS, Trace, matched_traces
from statebench_lite.training.networks import Network, built_in_mixers

CURRICULUM = "periodic-curriculum"
STRICT = "solvable-strict"
_BUCKETS = 16
Example = tuple[Trace, np.ndarray]  # a trace, and where its swaps and resets finish
Architecture = str | type[nn.Module]  # one of the six, or a user's mixer


@dataclass(frozen=True)
class Budget:
    """What every architecture gets alike. `data/choose_recipe.py` chose the defaults on validation traces."""

    num_variables: int = 5
    num_values: int = 10
    train_length: int = 256
    steps: int = 4800
    batch: int = 16
    batch_statements: int = 512  # a batch of long traces has fewer of them
    width: int = 48
    heads: int = 4
    layers: int = 2
    label_smoothing: float = 0.1
    decay_margin: float = 0.0

    def network(self, architecture: Architecture) -> Network:
        if isinstance(architecture, str):
            mixers = built_in_mixers(
                architecture, self.width, self.heads, self.layers, self.decay_margin
            )
        else:
            mixers = [architecture(self.width) for _ in range(self.layers)]
        return Network(mixers, self.num_variables, self.num_values, self.width)


class Batch(NamedTuple):
    programs: Tensor  # (B, T, 3)
    marks: Tensor  # (B, T): the M places where a swap or reset has finished
    states: Tensor  # (M, variables)

    @classmethod
    def of(cls, examples: Sequence[Example]) -> "Batch":
        programs = np.stack([trace.program for trace, _ in examples])
        states = np.concatenate([trace.states()[1:][marks, :-1] for trace, marks in examples])
        return cls(
            *map(torch.from_numpy, (programs, np.stack([marks for _, marks in examples]), states))
        )

    def logits(self, network: Network) -> Tensor:
        device = network.joint.weight.device
        return network(self.programs.to(device), self.marks.to(device))


def family_of(condition: str) -> str:
    return {CURRICULUM: "periodic", STRICT: "solvable"}.get(condition, condition)


def _example(condition: str, budget: Budget, length: int, *seed_parts: object) -> Example:
    size = (derive_seed(*seed_parts), budget.num_variables, budget.num_values, length)
    traces = StrictSource(*size, RESETS, 0).traces if condition == STRICT else matched_traces(*size)
    return traces[family_of(condition)], traces["periodic"].settled()


def _lengths(budget: Budget, rng: np.random.Generator) -> np.ndarray:
    """Each step's length: 8, 16, ... up to a cap that grows over the first 60% of training."""
    ladder = np.unique(np.minimum(8 << np.arange(24), budget.train_length))
    progress = np.minimum(np.arange(1, budget.steps + 1) / (0.6 * budget.steps), 1)
    return ladder[rng.integers(np.ceil(progress * len(ladder)))]


def training_examples(condition: str, budget: Budget, seed: int) -> list[list[Example]]:
    """The curriculum has the plain run's traces and lengths, dealt out from low to high sensitivity."""
    rng = np.random.default_rng(seed)
    lengths = _lengths(budget, rng)
    batches: list[list[Example]] = [[] for _ in lengths]
    for length in np.unique(lengths).tolist():
        steps = np.flatnonzero(lengths == length)
        size = max(1, min(budget.batch, budget.batch_statements // length))
        pool = [
            _example(condition, budget, length, "train", seed, length, i)
            for i in range(len(steps) * size)
        ]
        order = np.arange(len(pool))
        if condition == CURRICULUM:
            ranked = np.argsort([trace.sensitivity_coverage for trace, _ in pool], kind="stable")
            order = np.concatenate(
                [rng.permutation(bucket) for bucket in np.array_split(ranked, _BUCKETS)]
            )
        for step, members in zip(steps, order.reshape(-1, size), strict=True):
            batches[step] = [pool[i] for i in members]
    return batches


@lru_cache(1)  # the architectures of one condition and seed follow one another
def _training_batches(condition: str, budget: Budget, seed: int) -> list[Batch]:
    return [Batch.of(examples) for examples in training_examples(condition, budget, seed)]


def validation_batch(condition: str, budget: Budget, length: int, count: int) -> Batch:
    """Traces that neither training nor the test uses."""
    return Batch.of(
        [_example(condition, budget, length, "validation", length, i) for i in range(count)]
    )


def loss_on(network: Network, batch: Batch, smoothing: float = 0.0) -> Tensor:
    logits = (
        batch.logits(network).permute(2, 0, 1).flatten(1)
    )  # (values, M variables): a short last axis is slow
    truth = batch.states.to(logits.device).long().view(1, -1)
    logprobs = F.log_softmax(logits.contiguous(), 0)
    return -(1 - smoothing) * logprobs.gather(0, truth).mean() - smoothing * logprobs.mean()


def fit(
    architecture: Architecture,
    condition: str,
    budget: Budget,
    learning_rate: float,
    seed: int,
    device: str = "cpu",
) -> tuple[Network, float]:
    """The trained network, and its loss on validation traces of the longest training length."""
    torch.manual_seed(seed)
    network = budget.network(architecture).to(device)
    weights = list(network.parameters())
    optimizer = torch.optim.AdamW(
        weights, learning_rate, betas=(0.9, 0.95), weight_decay=0.01, fused=True
    )
    for step, batch in enumerate(_training_batches(condition, budget, seed)):
        warm_up = min(1, (step + 1) / (0.05 * budget.steps))
        optimizer.param_groups[0]["lr"] = (
            learning_rate * warm_up * (1 + math.cos(math.pi * step / budget.steps)) / 2
        )
        optimizer.zero_grad()
        loss_on(network, batch, budget.label_smoothing).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        optimizer.step()
    with torch.no_grad():
        return network, loss_on(
            network.eval(), validation_batch(condition, budget, budget.train_length, 64)
        ).item()
