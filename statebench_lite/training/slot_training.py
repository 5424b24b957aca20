"""What a slot network needs beside the common loop. All of it is decided on validation data.

Its addresses become hard partway through. A slot that it can do without is then left empty,
which keeps a proof small. If a short first attempt is not perfect, a second has the steps left.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import torch
from torch import Tensor, nn

from statebench_lite.records import derive_seed
from statebench_lite.training.fitting import NO_LABEL, Batch, Fitting, logits_and_labels
from statebench_lite.training.layers.slots import AllMove, Slots
from statebench_lite.training.recipe import Recipe
from statebench_lite.training.tasks import Task

_FIRST_ATTEMPT = 1500  # steps
_FRESH_BATCHES = 1000
_PRUNE_UNTIL = 0.9  # of an attempt. The rest lets the head adapt


def attempts(recipe: Recipe) -> list[Recipe]:
    """Together they have the recipe's budget."""
    if recipe.steps < 2 * _FIRST_ATTEMPT:
        return [recipe]
    return [replace(recipe, steps=x) for x in (_FIRST_ATTEMPT, recipe.steps - _FIRST_ATTEMPT)]


@torch.no_grad()
def is_perfect(network: nn.Module, validation: Batch) -> bool:
    """Whether every label is the likeliest, with hard addresses and no noise."""
    was_training = network.training
    logits, labels = logits_and_labels(network.eval(), validation)
    network.train(was_training)
    return bool(((logits.argmax(-1) == labels) | (labels == NO_LABEL)).all())


def is_good_enough(network: nn.Module, task: Task, recipe: Recipe) -> bool:
    """Whether an attempt is perfect on so much fresh data that even a rare fault would show."""
    fresh = task.batches(replace(recipe, steps=_FRESH_BATCHES), derive_seed("validation"))
    return all(is_perfect(network, batch) for batch in chain([task.validation()], fresh))


def coached(fitting: Fitting, steps: Iterator[bool]) -> Iterator[bool]:
    """The same steps, with the network's slots tended between them."""
    (slots,) = (module for module in fitting.network.modules() if isinstance(module, Slots))
    slots.progress = fitting.step / fitting.recipe.steps
    for is_recorded in steps:
        slots.progress = fitting.step / fitting.recipe.steps
        is_due = is_recorded and slots.hard_from < slots.progress <= _PRUNE_UNTIL
        if is_due and isinstance(slots, AllMove):
            _prune(slots.is_filled, fitting)
        yield is_recorded


def _prune(is_filled: Tensor, fitting: Fitting) -> None:
    """Tries to do without each head, and then without each slot."""
    if not is_perfect(fitting.network, fitting.validation):
        return
    heads = is_filled.unbind(-1)
    for part in (*heads, *(slot for head in heads for slot in head)):
        if (before := part.clone()).any():
            part.zero_()
            if not is_perfect(fitting.network, fitting.validation):
                part.copy_(before)
