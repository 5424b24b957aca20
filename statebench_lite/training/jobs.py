"""One network's training and test, which a worker process can do alone."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch

from statebench_lite import files, store
from statebench_lite.errors import InputError
from statebench_lite.fingerprints import fingerprint
from statebench_lite.records import ARCHITECTURES, Row
from statebench_lite.training import own_layer, testing
from statebench_lite.training.fitting import Architecture, Budget, fit
from statebench_lite.training.networks import Network

RECIPE = 2  # raise it when a change to the networks or the loop makes older weights and results another thing


@dataclass(frozen=True)
class Entrant:
    """An architecture in the experiment."""

    source: Architecture  # a built-in name, FILE.py:CLASS, or a class
    label: str
    code: str | None = None  # the fingerprint of a user's layer

    def architecture(self) -> Architecture:
        if not isinstance(self.source, str) or self.source in ARCHITECTURES:
            return self.source
        mixer = own_layer.from_file(self.source)
        if fingerprint(mixer) != self.code:
            raise InputError(f"{self.source} was edited during the training. Run the command again")
        return mixer

    @property
    def identity(self) -> Row:
        """What the weights depend on, apart from the budget, the traces and the learning rate."""
        return {"recipe": RECIPE} | (
            {"code": self.code} if self.code else {"built_in": self.source}
        )


@contextmanager
def _repeatable() -> Iterator[None]:
    """One thread gives a sum one order, whatever --jobs is. A notebook gets its settings back afterwards."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        torch.set_flush_denormal(False)


@dataclass(frozen=True)
class Job:
    entrant: Entrant
    condition: str
    seed: int
    learning_rate: float
    budget: Budget
    data: Path
    device: str = "cpu"
    cells: tuple[testing.Cell, ...] = ()

    def trained(self) -> tuple[Network, float]:
        """The network and its validation loss, from its checkpoint if there is one."""
        architecture = self.entrant.architecture()
        identity = (self.entrant.identity, self.seed, self.learning_rate, asdict(self.budget))
        path = (
            self.data
            / "checkpoints"
            / f"{store.run_name(f'{self.entrant.label}-{self.condition}', *identity)}.pt"
        )
        if not path.exists():
            network, loss = fit(
                architecture,
                self.condition,
                self.budget,
                self.learning_rate,
                self.seed,
                self.device,
            )
            with files.replacing(path) as temporary, temporary.open("wb") as file:
                torch.save({"weights": network.state_dict(), "loss": loss}, file)
        torch.manual_seed(self.seed)  # a layer may draw tensors that it does not register
        network = self.budget.network(architecture)
        try:
            saved = torch.load(path, "cpu", weights_only=True)
            network.load_state_dict(saved["weights"])
        except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, OSError):
            raise InputError(
                f"{path} is not a checkpoint of plain weights. Delete it to train again"
            ) from None
        return network.to(self.device).eval(), saved["loss"]

    @_repeatable()
    def validation_loss(self) -> float:
        loss = self.trained()[1]
        return round(loss, 6) if np.isfinite(loss) else 1e9

    @_repeatable()
    def results(self) -> tuple[list[Row], int]:
        """The graded replies to this job's cells, and the network's size."""
        network, _ = self.trained()
        rows = [
            row
            for cell in self.cells
            for row in testing.answers(network, cell, self.budget, self.seed)
        ]
        return rows, sum(weights.numel() for weights in network.parameters())
