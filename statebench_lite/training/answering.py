"""A trained network as a model that `sb.run` can ask."""

import hashlib
from collections.abc import Iterable
from itertools import islice

from torch import nn

from statebench_lite.errors import InputError, warn
from statebench_lite.models import Deliver, Model, Request, Settings
from statebench_lite.models.fingerprints import fingerprint
from statebench_lite.store.variants import variant_text
from statebench_lite.training.checkpoints import arrays_of
from statebench_lite.training.jobs import repeatable
from statebench_lite.training.networks import Network

_ITEMS_AT_ONCE = 64


def as_model(network: Network, settings: Settings) -> Model:
    """Its variant names its weights and hooks, so a changed network never gets old replies."""
    if settings.meter.price or settings.working or settings.prefill:
        raise InputError("a trained network has no price, and writes nothing but its answer")

    @repeatable()
    def answer(requests: Iterable[Request], deliver: Deliver) -> None:
        pending, was_training, formats = iter(requests), network.training, set()
        try:
            while asked := list(islice(pending, _ITEMS_AT_ONCE)):
                replies = network.task.replies(network.eval(), [one.item for one in asked])
                deliver([(x, own[settings.mode]) for x, own in zip(asked, replies, strict=True)])
                formats |= {one.item.format for one in asked}
        finally:
            network.train(was_training)
        if (usual := network.task.format) and formats - {usual}:
            warn(
                f"{network.name} was trained on another format, so some of these words are new to "
                f"it. For its own, make the items with format={usual!r}"
            )

    facts = network.facts | {"weights": _state_of(network), "hooks": _hooks_of(network)}
    return Model(
        network.name,
        "measured",
        facts,
        answer,
        count_parameters=lambda: sum(weights.numel() for weights in network.parameters()),
        reads_prompts=False,
        packages=["torch"],
        varies=False,
        columns={"variant": variant_text(**facts)},
    )


def _state_of(network: Network) -> str:
    """A hash of the weights, of which modules hold them, and of those modules' plain settings."""
    state = hashlib.sha256()
    for array in arrays_of(network).values():
        state.update(array.tobytes())
    for module in network.modules():
        plain = {k: v for k, v in vars(module).items() if isinstance(v, int | float)}
        state.update(repr((type(module).__name__, plain | {"training": None})).encode())
    return state.hexdigest()[:8]


def _hooks_of(network: nn.Module) -> str | None:
    hooks = [
        (name, place, hook)
        for name, module in network.named_modules()
        for place in ("_forward_pre_hooks", "_forward_hooks")
        for hook in getattr(module, place).values()
    ]
    return fingerprint(hooks) if hooks else None
