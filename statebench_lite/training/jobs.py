"""One network's training and test, which a worker process can do alone."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch
from tqdm.auto import tqdm

from statebench_lite.records import Item, Reply, Row, trained_name
from statebench_lite.store import run_name
from statebench_lite.training import checkpoints
from statebench_lite.training.architectures import Architecture
from statebench_lite.training.fitting import fitting
from statebench_lite.training.networks import Network
from statebench_lite.training.tasks import Cell, Task, training_batches


@contextmanager
def repeatable() -> Iterator[None]:
    """One thread gives a sum one order, whatever --jobs is. A notebook gets its settings back."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        torch.set_flush_denormal(False)


class Tested(NamedTuple):
    """What a job found."""

    answers: list[tuple[Item, Reply]]
    parameters: int
    history: list[Row]


@dataclass(frozen=True)
class Job:
    """All that decides a network's weights, and the part of its test that is still to do."""

    architecture: Architecture
    task: Task
    seed: int
    learning_rate: float
    data: Path
    device: str = "cpu"
    cells: tuple[Cell, ...] = ()

    @property
    def model(self) -> str:
        """The name of its results."""
        return trained_name(self.architecture.label, self.task.condition)

    @property
    def identity(self) -> Row:
        """Of its architecture and its task."""
        return self.architecture.identity | self.task.identity

    @property
    def checkpoint(self) -> str:
        """The name of its weights' file."""
        label = f"{self.architecture.label}-{self.task.condition}"
        return run_name(label, self.identity, self.seed, self.learning_rate, self.task.budget)

    def trial(self, learning_rate: float) -> "Job":
        """The job that tries a learning rate on this one's behalf."""
        task = self.task.for_search()
        return replace(self, task=task, seed=0, learning_rate=learning_rate, cells=())

    def trained(self) -> Network:
        """The network, from its checkpoint if there is one."""
        network = self.architecture.network(self.task, self.seed)
        if path := checkpoints.find(self.data, self.checkpoint):
            return checkpoints.load(network, path).to(self.device)
        batches = training_batches(self.task, self.seed)
        steps = fitting(network.to(self.device), batches, self.learning_rate)
        title = f"{self.model}, seed {self.seed}, rate {self.learning_rate:g}"
        pause = 1 if sys.stderr.isatty() or "ipykernel" in sys.modules else 30
        for _ in (bar := tqdm(steps, title, len(batches), leave=False, mininterval=pause)):
            if network.history:
                losses = "loss {training}, validation {validation}".format(**network.history[-1])
                bar.set_postfix_str(losses, refresh=False)
        checkpoints.save(network, self.data, self.checkpoint)
        return network

    @repeatable()
    def validation_loss(self) -> float:
        """After the last step. A network that diverged has an infinite one."""
        loss = self.trained().history[-1]["validation"]
        return math.inf if loss is None else loss

    @repeatable()
    def tested(self) -> Tested:
        """Trains the network if need be, and asks it the items of `cells`."""
        network, answers = self.trained(), []
        for cell in self.cells:
            items = self.task.items(cell, self.seed)
            for item, replies in zip(items, self.task.replies(network, items), strict=True):
                answers += [(item, replies[mode]) for mode in self.task.stored_modes]
        return Tested(answers, sum(x.numel() for x in network.parameters()), network.history)
