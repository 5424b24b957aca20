"""The backbone that every layer shares. Architectures differ only in each layer's mixer.

Shapes: B sequences, T tokens, D width, M chosen positions.
"""

from collections.abc import Iterable
from typing import cast

from torch import Tensor, nn

from statebench_lite.errors import InputError
from statebench_lite.training.layers.base import Past, Resumable, rows_at
from statebench_lite.training.layers.slots import AllMove
from statebench_lite.training.networks import Endings, Network

_PIECE = 2**12  # tokens


def mixed(mixer: nn.Module, x: Tensor) -> Tensor:
    """Calls a mixer that may keep to another floating type, or return a tuple."""
    kinds = {weight.dtype for weight in mixer.parameters() if weight.is_floating_point()}
    y = mixer(x.to(kinds.pop()) if len(kinds) == 1 else x)
    y = y[0] if isinstance(y, tuple | list) and y else y
    if isinstance(y, Tensor) and y.shape == x.shape and y.is_floating_point():
        return y.to(x.dtype)
    given = (
        f"{y.dtype} of the shape {tuple(y.shape)}" if isinstance(y, Tensor) else type(y).__name__
    )
    raise InputError(
        f"{type(mixer).__name__} must return real numbers in its input's shape, {tuple(x.shape)}, "
        f"and it returned {given}"
    )


class Layer(nn.Module):
    """A mixer, and then a small network at each position. Both add to their input."""

    def __init__(self, mixer: nn.Module, width: int) -> None:
        super().__init__()
        self.mixer = mixer
        # A norm that learns would shift all tokens' addresses together, and harden them early.
        self.norm = nn.LayerNorm(width, elementwise_affine=not isinstance(mixer, AllMove))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 2 * width),
            nn.ReLU(inplace=True),
            nn.Linear(2 * width, width),
        )

    def forward(self, x: Tensor, at: Tensor | None = None, past: Past | None = None) -> Tensor:
        """(B, T, D) or, with `at`, only those M rows of the flattened batch."""
        if isinstance(self.mixer, Resumable):
            return self.finish(rows_at(x, at) + self.mixer(self.norm(x), past=past, at=at))
        return self.finish(rows_at(x + mixed(self.mixer, self.norm(x)), at))

    def finish(self, x: Tensor) -> Tensor:
        """All that follows the mixer."""
        rows = x.flatten(0, -2)  # the in-place ReLU is slow on a view
        return (rows + self.mlp(rows)).view_as(x)


class Backbone(Network):
    """An embedding, a layer for each mixer, and a head.

    net.layers[0].mixer.register_forward_hook(...)
    """

    def __init__(self, mixers: Iterable[nn.Module], width: int, words: int, outputs: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, width)
        self.layers = nn.ModuleList(Layer(mixer, width) for mixer in mixers)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, outputs))

    def forward(
        self, tokens: Tensor, at: Tensor | None = None, past: list[Past] | None = None
    ) -> Tensor:
        x = self.embedding(tokens)
        for depth, layer in enumerate(self.layers):
            x = layer(x, at if depth == len(self.layers) - 1 else None, past and past[depth])
        return self.head(x)

    def after(self, prompts: Tensor) -> Endings:
        """Reads the prompts once if its mixers can go on, and in pieces if they need no cache."""
        mixers = [cast(Layer, layer).mixer for layer in self.layers]
        if not all(isinstance(mixer, Resumable) for mixer in mixers):
            return super().after(prompts)
        past, nowhere = [Past() for _ in mixers], prompts.new_zeros(0)
        in_pieces = all(mixer.has_fixed_memory for mixer in mixers)
        for piece in prompts.split(_PIECE, 1) if in_pieces else [prompts]:
            self(piece, nowhere, past)

        def logits(endings: Tensor) -> Tensor:
            count = endings.shape[1]
            copies = [{k: v.repeat_interleave(count, 0) for k, v in own.items()} for own in past]
            return self(endings.flatten(0, 1), past=copies).unflatten(0, endings.shape[:2])

        return logits
