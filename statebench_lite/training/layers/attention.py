"""Causal softmax attention. Shapes: B sequences, T tokens, D width, H heads of size K = D / H."""

from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from statebench_lite.errors import InputError
from statebench_lite.training.layers.base import Past, Resumable, convolve, first_taps, rows_at


@lru_cache(64)
@torch.inference_mode(False)  # training may come to use what a test has cached
def _turns(steps: int, size: int, device: torch.device) -> Tensor:
    speeds = 10_000 ** -(torch.arange(0, size, 2).double() / size)
    angles = torch.outer(torch.arange(steps).double(), speeds)
    return torch.polar(torch.ones_like(angles), angles).to(torch.complex64).to(device)


def _rotate(x: Tensor, earlier: int) -> Tensor:
    turns = _turns(earlier + x.shape[1], x.shape[-1], x.device)[earlier:, None]
    pairs = x.to(torch.promote_types(x.dtype, torch.float32)).unflatten(-1, (-1, 2))
    return torch.view_as_real(torch.view_as_complex(pairs) * turns).flatten(-2).to(x.dtype)


def _attend_at(q: Tensor, k: Tensor, v: Tensor, at: Tensor) -> Tensor:
    """Causal attention from a few rows of the flattened batch, as (len(at), D)."""
    steps = torch.arange(k.shape[2])
    sequence, step = at // len(steps), at % len(steps)
    slot = F.one_hot(sequence).cumsum(0)[range(len(at)), sequence] - 1  # within its sequence
    asking = step.new_zeros(len(k), int(slot.max()) + 1).index_put((sequence, slot), step)
    asking = asking[:, None, :, None]
    read = F.scaled_dot_product_attention(q.take_along_dim(asking, 2), k, v, steps <= asking)
    return read[sequence, :, slot].flatten(1)


class Attention(Resumable):
    """With rotary positions or with none. Unless `plain`, it convolves its input and norms q and k.

    Without the convolution, two layers cannot bind a value to the name two tokens before it.
    """

    has_fixed_memory = False

    def __init__(self, width: int, rotary: bool, heads: int = 2, plain: bool = False) -> None:
        super().__init__()
        if not isinstance(heads, int) or heads < 1 or width % (2 * heads):
            raise InputError(
                f"the width must split into {heads} heads of even size, unlike {width}"
            )
        self.heads, self.rotary = heads, rotary
        self.taps = None if plain else first_taps(3, width)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.q_norm, self.k_norm = (
            nn.Identity() if plain else nn.LayerNorm(width // heads, bias=False) for _ in "qk"
        )
        self.out = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor, past: Past | None = None, at: Tensor | None = None) -> Tensor:
        earlier = past["k"].shape[2] if past else 0
        mixed = x if self.taps is None else convolve(x, self.taps, past)
        parts = self.qkv(mixed).unflatten(-1, (3, self.heads, -1)).unbind(2)
        q, k, v = (part.to(x.dtype) for part in parts)  # (B, T, H, K)
        q, k = self.q_norm(q), self.k_norm(k)
        if self.rotary:
            q, k = _rotate(q, earlier), _rotate(k, earlier)
        q, k, v = (part.transpose(1, 2) for part in (q, k, v))
        if past is not None:
            if earlier:
                k, v = torch.cat([past["k"], k], 2), torch.cat([past["v"], v], 2)
            past.update(k=k, v=v)
        if not x.is_cpu:
            return self.out(_attend(q, k, v, at))
        with torch.autocast("cpu", enabled=False):  # here bfloat16 is the slower
            read = _attend(q, k, v, at)
        return self.out(read)


def _attend(q: Tensor, k: Tensor, v: Tensor, at: Tensor | None) -> Tensor:
    (batch, heads, steps, size), earlier = q.shape, k.shape[2] - q.shape[2]
    if at is not None and not len(at):
        return q.new_zeros(0, heads * size)
    if at is not None and not earlier and q.is_cpu and 4 * len(at) < batch * steps:
        return _attend_at(q, k, v, at.long())
    mask = q.new_ones(steps, k.shape[2], dtype=torch.bool).tril(earlier) if earlier else None
    read = F.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None)
    return rows_at(read.transpose(1, 2).flatten(2), at)
