"""One network's training and test, which a worker process can do alone."""

import math
import sys
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

from tqdm.auto import tqdm

from statebench_lite.errors import InputError
from statebench_lite.records import Item, Reply, Row, derive_seed, trained_name
from statebench_lite.store import run_name
from statebench_lite.training import behaviour, checkpoints, own_layer
from statebench_lite.training.architectures import Architecture
from statebench_lite.training.fitting import Fitting
from statebench_lite.training.networks import Network
from statebench_lite.training.recipe import VERSION, Recipe
from statebench_lite.training.repeating import repeatable
from statebench_lite.training.slot_training import attempts, coached, is_good_enough
from statebench_lite.training.tasks import Cell, Task

SECONDS_BETWEEN_SAVES = 60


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
    recipe: Recipe
    seed: int
    data: Path
    device: str = "cpu"
    rates: tuple[float, ...] = ()  # among which the recipe's is chosen
    cells: tuple[Cell, ...] = ()
    copy: int = 1  # it is higher if an earlier copy left results, but no weights to add to them

    @property
    def model(self) -> str:
        """The name of its results."""
        return trained_name(self.architecture.label, self.task.condition)

    @property
    def settings(self) -> Row:
        """What its run records."""
        own = {"recipe": VERSION, "architecture": self.architecture.label, "seed": self.seed}
        own |= {"learning_rates": list(self.rates or [self.recipe.learning_rate])}
        return asdict(self.recipe) | self.task.identity | self.architecture.identity | own

    @property
    def run_id(self) -> str:
        """It is known before the learning rate is chosen."""
        label = f"{self.architecture.label}-{self.task.condition}-seed-{self.seed}"
        return run_name(
            label, self.settings | {"learning_rate": None, "behaviour": None}, self.copy
        )

    @property
    def checkpoint(self) -> str:
        """The name of its weights' file."""
        return checkpoints.name_of(self.settings, self.task.condition)

    @property
    def facts(self) -> Row:
        """What tells the network from others of its name. The usual recipe goes without saying."""
        settings, usual = self.settings, asdict(self.task.usual_recipe) | self.task.usual
        usual["learning_rates"] = [usual.pop("learning_rate")]
        facts = {key: settings[key] for key in usual if settings[key] != usual[key]}
        facts |= {key: settings.get(key) for key in ("code", "objective", "recipe")}
        facts |= {"copy": self.copy if self.copy > 1 else None}
        facts |= {"layer": self.architecture.source if self.architecture.is_renamed else None}
        for name, value in self.architecture.options.items():
            is_taken = name in {*facts, *settings}
            facts[f"option_{name}" if is_taken else name] = "none" if value in (None, "") else value
        return facts

    def at_rate(self, rate: float) -> "Job":
        """The same job with another learning rate."""
        return replace(self, recipe=replace(self.recipe, learning_rate=rate))

    def trial(self, rate: float) -> "Job":
        """The job that tries a learning rate on this one's behalf."""
        return replace(self.at_rate(rate), task=self.task.for_search(), seed=0, cells=(), copy=1)

    def portable(self) -> "Job":
        """As another process can take it. That process finds a user's layer for itself."""
        architecture = self.architecture
        return (
            replace(self, architecture=replace(architecture, source=None))
            if architecture.place
            else self
        )

    def _arrived(self) -> "Job":
        """Undoes `portable`, and makes sure that the layer is the one that was planned."""
        architecture = self.architecture
        if architecture.source is not None or not (architecture.place and architecture.behaviour):
            return self
        source = own_layer.without_options(own_layer.find(architecture.place))[0]
        found = replace(architecture, source=source)
        if not behaviour.is_same(
            found.behaviour_now(self.recipe, self.device), architecture.behaviour
        ):
            raise InputError(
                f"{architecture.place} or a file that it imports was edited meanwhile. Run the "
                "command again, or restart the kernel"
            )
        return replace(self, architecture=found)

    def _untrained(self, seed: int) -> Network:
        network = self.architecture.network(self.recipe, self.task.words, self.task.outputs, seed)
        network.task = self.task
        return network.to(self.device)

    def trained(self) -> Network:
        """The network, from its checkpoint if there is one."""
        if path := checkpoints.find(self.data, self.checkpoint):
            return checkpoints.load(self._untrained(self.seed), path, self.recipe.steps)
        has_slots, history = self.architecture.source == "slots", list[Row]()
        plan = attempts(self.recipe) if has_slots else [self.recipe]
        for attempt, recipe in enumerate(plan):
            seed = derive_seed("attempt", attempt, self.seed) if attempt else self.seed
            network = self._fitted(recipe, seed, has_slots)
            spent = {key: history[-1][key] if history else 0 for key in ("step", "tokens")}
            history += [x | {key: x[key] + spent[key] for key in spent} for x in network.history]
            if attempt + 1 < len(plan) and is_good_enough(network, self.task, recipe):
                break
        network.history = history
        checkpoints.save(network, self.data, self.checkpoint)
        return network

    def _fitted(self, recipe: Recipe, seed: int, has_slots: bool) -> Network:
        network, name = self._untrained(seed), f"{self.checkpoint}.{seed}"
        # On a CPU, only our own wide layers are known to gain from bfloat16.
        gains = self.architecture.is_built_in and self.task.kind == "next-token"
        fitting = Fitting(network, recipe, self.task.validation(), gains or self.device != "cpu")
        checkpoints.resume(fitting, self.data, name)
        steps = fitting.steps(self.task.batches(recipe, seed, fitting.step))
        steps = coached(fitting, steps) if has_slots else steps
        title, saved_at = f"{self.model}, seed {self.seed}", time.monotonic()
        pause = 1 if sys.stderr.isatty() or "ipykernel" in sys.modules else 30
        bar = tqdm(steps, title, recipe.steps, False, mininterval=pause, initial=fitting.step)
        for is_recorded in bar:
            if is_recorded:
                losses = "loss {training}, validation {validation}".format(**fitting.history[-1])
                bar.set_postfix_str(losses, refresh=False)
            if time.monotonic() - saved_at > SECONDS_BETWEEN_SAVES:
                checkpoints.save_progress(fitting, self.data, name)
                saved_at = time.monotonic()
        network.history = fitting.history
        return network

    @repeatable()
    def validation_loss(self) -> float:
        """After the last step. A network that diverged has an infinite one."""
        loss = self._arrived().trained().history[-1]["validation"]
        return math.inf if loss is None else loss

    @repeatable()
    def tested(self) -> Tested:
        """Trains the network if need be, and asks it the items of `cells`."""
        network, answers = self._arrived().trained(), []
        for cell in self.cells:
            items = self.task.items(cell, self.seed)
            for item, replies in zip(items, self.task.replies(network, items), strict=True):
                answers += [(item, replies[mode]) for mode in self.task.stored_modes]
        return Tested(answers, sum(x.numel() for x in network.parameters()), network.history)
