"""The backbone that every architecture shares. Architectures differ only in each layer's mixer.

Shapes: B sequences, T tokens, D width, M chosen positions.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

import polars as pl
import torch
from torch import Tensor, nn

from statebench_lite.records import Row
from statebench_lite.training.layers import Past, Resumable, for_each_ending, rows_at

if TYPE_CHECKING:
    from statebench_lite.models import Model, Settings
    from statebench_lite.training.tasks import Task


class Layer(nn.Module):
    """A mixer, and then a small network at each position. Both add to their input."""

    def __init__(self, mixer: nn.Module, width: int) -> None:
        super().__init__()
        self.mixer, self.norm = mixer, nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 2 * width),
            nn.ReLU(inplace=True),
            nn.Linear(2 * width, width),
        )

    def forward(self, x: Tensor, at: Tensor | None = None, past: Past | None = None) -> Tensor:
        """(B, T, D) or, with `at`, only those M rows of the flattened batch."""
        x = rows_at(x, at) + self._mix(self.norm(x), at, past)
        rows = x.flatten(0, -2)  # the in-place ReLU is slow on a view
        return (rows + self.mlp(rows)).view_as(x)

    def remember(self, x: Tensor, past: Past) -> None:
        """Fills `past`, where the output is not needed."""
        if isinstance(self.mixer, Resumable):
            self.mixer.remember(self.norm(x), past)
        else:
            past["prompt"] = self.norm(x)

    def _mix(self, x: Tensor, at: Tensor | None, past: Past | None) -> Tensor:
        if isinstance(self.mixer, Resumable):
            return self.mixer(x, past=past, at=at)
        if past:  # any other mixer has to read the prompt again before each ending
            whole = torch.cat([for_each_ending(past["prompt"], x), x], 1)
            return rows_at(self.mixer(whole)[:, -x.shape[1] :], at)
        if past is not None:
            past["prompt"] = x
        return rows_at(self.mixer(x), at)


class Network(nn.Module):
    """A network for a task. `sb.network` gives a trained one, which `sb.run` can ask.

    logits = net(net.tokens(item))
    net.layers[0].mixer.register_forward_hook(...)
    """

    def __init__(self, task: "Task", mixers: Iterable[nn.Module]) -> None:
        super().__init__()
        self.task, self.embedding = task, task.embedding()
        self.layers = nn.ModuleList(Layer(mixer, task.width) for mixer in mixers)
        self.head = nn.Sequential(nn.LayerNorm(task.width), nn.Linear(task.width, task.outputs))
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
        return next(self.head.parameters()).device

    def tokens(self, item: object) -> Tensor:
        """What it reads for an item, as a batch of one. A language model takes text too."""
        return torch.as_tensor(self.task.tokens(item), device=self.device)[None]

    def forward(
        self, tokens: Tensor, at: Tensor | None = None, past: list[Past] | None = None
    ) -> Tensor:
        """Logits (B, T, outputs) or, with `at`, (M, outputs). `past` comes from `remember`."""
        x = self.embedding(tokens)
        for depth, layer in enumerate(self.layers):
            x = layer(x, at if depth == len(self.layers) - 1 else None, past and past[depth])
        return self.head(x)

    def remember(self, prompts: Tensor) -> list[Past]:
        """Reads prompts once. `forward` can then take this `past` with any endings for them."""
        *early, last = cast(list[Layer], self.layers)
        x, past = self.embedding(prompts), [Past() for _ in self.layers]
        for layer, own in zip(early, past, strict=False):
            x = layer(x, past=own)
        last.remember(x, past[-1])
        return past

    def as_model(self, settings: "Settings") -> "Model":
        """What `sb.run` asks."""
        from statebench_lite.training.answering import as_model

        return as_model(self, settings)
