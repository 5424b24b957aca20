"""A trained network as a model that `sb.run` can ask."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from statebench_lite.errors import InputError
from statebench_lite.models import Deliver, Model, Request, Settings
from statebench_lite.store.variants import variant_text
from statebench_lite.training.repeating import repeatable

_ITEMS_AT_ONCE = 64


def as_model(network: Any, settings: Settings) -> Model:
    """The network as it is now, with any hooks."""
    if settings.meter.price or settings.working or settings.prefill:
        raise InputError("a trained network has no price, and writes nothing but its answer")

    @repeatable()
    def answer(requests: Iterable[Request], deliver: Deliver) -> None:
        pending, was_training = iter(requests), network.training
        try:
            while asked := list(islice(pending, _ITEMS_AT_ONCE)):
                replies = network.task.replies(network.eval(), [one.item for one in asked])
                deliver([(x, own[settings.mode]) for x, own in zip(asked, replies, strict=True)])
        finally:
            network.train(was_training)

    return Model(
        network.name,
        "measured",
        network.facts,
        answer,
        count_parameters=lambda: sum(weights.numel() for weights in network.parameters()),
        reads_prompts=False,
        packages=["torch"],
        varies=False,
        columns={"variant": variant_text(**network.facts)},
    )
