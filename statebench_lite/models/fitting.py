"""Trains one small network on one family's traces."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from statebench_lite.models.networks import Network
from statebench_lite.records import derive_seed
from statebench_lite.suites.traces.strict import StrictSource
from statebench_lite.suites.traces.trace import RESETS, Trace, matched_traces

CURRICULUM = "periodic-curriculum"
STRICT = "solvable-strict"
_BUCKETS = 16
Example = tuple[Trace, np.ndarray]  # a trace, and where its swaps and resets finish


@dataclass(frozen=True)
class Budget:
    """What every architecture gets alike."""

    num_variables: int = 5
    num_values: int = 10
    train_length: int = 256
    steps: int = 1200
    batch: int = 24
    batch_statements: int = 1024  # a batch of long traces has fewer of them
    width: int = 48
    heads: int = 4

    def network(self, architecture: str) -> Network:
        return Network(architecture, self.num_variables, self.num_values, self.width, self.heads)


def _example(condition: str, budget: Budget, length: int, *seed_parts: object) -> Example:
    size = (derive_seed(*seed_parts), budget.num_variables, budget.num_values, length)
    traces = StrictSource(*size, RESETS, 0).traces if condition == STRICT else matched_traces(*size)
    family = {CURRICULUM: "periodic", STRICT: "solvable"}.get(condition, condition)
    return traces[family], traces["periodic"].settled()


def _lengths(budget: Budget, rng: np.random.Generator) -> np.ndarray:
    """Each step's length: 8, 16, ... up to a cap that grows over the first 60% of training."""
    ladder = np.unique(np.minimum(8 << np.arange(24), budget.train_length))
    progress = np.minimum(np.arange(1, budget.steps + 1) / (0.6 * budget.steps), 1)
    return ladder[rng.integers(np.ceil(progress * len(ladder)))]


def training_batches(condition: str, budget: Budget, seed: int) -> list[list[Example]]:
    """The curriculum has the plain run's traces and lengths, dealt out from low to high sensitivity."""
    rng = np.random.default_rng(seed)
    lengths = _lengths(budget, rng)
    batches: list[list[Example]] = [[] for _ in lengths]
    for length in np.unique(lengths).tolist():
        steps = np.flatnonzero(lengths == length)
        size = max(1, min(budget.batch, budget.batch_statements // length))
        pool = [_example(condition, budget, length, "train", seed, length, i) for i in range(len(steps) * size)]
        order = np.arange(len(pool))
        if condition == CURRICULUM:
            ranked = np.argsort([trace.sensitivity_coverage for trace, _ in pool], kind="stable")
            order = np.concatenate([rng.permutation(bucket) for bucket in np.array_split(ranked, _BUCKETS)])
        for step, members in zip(steps, order.reshape(-1, size), strict=True):
            batches[step] = [pool[i] for i in members]
    return batches


def _loss(network: Network, examples: list[Example]) -> Tensor:
    programs = torch.from_numpy(np.stack([trace.program for trace, _ in examples])).long()  # (B, T, 3)
    settled = torch.from_numpy(np.stack([marks for _, marks in examples]))  # (B, T)
    states = np.concatenate([trace.states()[1:][marks, :-1] for trace, marks in examples])  # (M, variables)
    return F.cross_entropy(network(programs, settled).mT, torch.from_numpy(states).long())


def fit(architecture: str, condition: str, budget: Budget, learning_rate: float, seed: int) -> tuple[Network, float]:
    """The trained network, and its loss on validation traces of the longest training length."""
    torch.manual_seed(seed)
    network = budget.network(architecture)
    optimizer = torch.optim.AdamW(network.parameters(), learning_rate, betas=(0.9, 0.95), weight_decay=0.01, fused=True)
    for step, examples in enumerate(training_batches(condition, budget, seed)):
        warm_up = min(1, (step + 1) / (0.05 * budget.steps))
        optimizer.param_groups[0]["lr"] = learning_rate * warm_up * (1 + math.cos(math.pi * step / budget.steps)) / 2
        optimizer.zero_grad()
        _loss(network, examples).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        optimizer.step()
    with torch.no_grad():
        validation = [_example(condition, budget, budget.train_length, "validation", i) for i in range(64)]
        return network, _loss(network, validation).item()
