"""A network is a module from tokens to logits. This is what the trainer's own add to that.

Shapes: B sequences, T tokens, M chosen positions, and C endings of S tokens for each prompt.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from statebench_lite.records import Item, Reply, Row

if TYPE_CHECKING:
    from statebench_lite.models import Model, Settings

Endings = Callable[[Tensor], Tensor]  # (B, C, S) -> (B, C, S, outputs)


class Reading(Protocol):
    """What a trained network needs of its task."""

    def tokens(self, item: Any) -> np.ndarray: ...
    def replies(self, network: Any, items: Sequence[Item]) -> list[dict[str, Reply]]: ...


class Network(nn.Module):
    """`sb.network` gives a trained one, which `sb.run` can ask.

    `forward(tokens)` gives logits (B, T, outputs), and `forward(tokens, at)` those M rows of the
    flattened batch.

        logits = net(net.tokens(item))
    """

    task: Reading

    def __init__(self) -> None:
        super().__init__()
        self.history: list[Row] = []
        self.name, self.facts = "network", dict[str, object]()  # as results call it; its variant

    @property
    def losses(self) -> pl.DataFrame:
        """By step: the tokens read so far, and the training and the validation loss."""
        columns = {"step": int, "tokens": int, "training": float, "validation": float}
        return pl.DataFrame(self.history, columns)

    @property
    def device(self) -> torch.device:
        """Where its weights are."""
        return next(self.parameters()).device

    def tokens(self, item: object) -> Tensor:
        """What it reads for an item, as a batch of one. A language model takes text too."""
        return torch.as_tensor(self.task.tokens(item), device=self.device)[None]

    def after(self, prompts: Tensor) -> Endings:
        """A function that gives the logits of any endings of these prompts."""

        def logits(endings: Tensor) -> Tensor:
            places = torch.arange(len(prompts) * (prompts.shape[1] + endings.shape[2]))
            at = places.view(len(prompts), -1)[:, prompts.shape[1] :].flatten().to(prompts.device)
            each = [self(torch.cat([prompts, ending], 1), at) for ending in endings.unbind(1)]
            return torch.stack([x.unflatten(0, (len(prompts), -1)) for x in each], 1)

        return logits

    def as_model(self, settings: "Settings") -> "Model":
        """What `sb.run` asks."""
        from statebench_lite.training.answering import as_model

        return as_model(self, settings)
