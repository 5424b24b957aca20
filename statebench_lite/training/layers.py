"""The built-in mixers. Each maps (B, T, D) to the same shape, and no position looks ahead.

Shapes: B sequences, T steps, D width, H heads of size K = D / H.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from statebench_lite.errors import InputError, check_range
from statebench_lite.training.delta_rule import convolve, read_memory

Past = dict[str, Tensor]


class Resumable(nn.Module):
    """A mixer that can read a prompt once, and then any number of endings.

    Called with an empty `past`, it fills it. Called with a full one, it takes the batch as an equal
    number of endings for each prompt in turn, and leaves `past` as it is. With `at`, it
    gives only those rows of the flattened batch, which spares the last layer most of its work.
    """

    def remember(self, x: Tensor, past: Past) -> None:
        """Fills `past`, where the output is not needed."""
        self(x, past=past)


def for_each_ending(kept: Tensor, endings: Tensor) -> Tensor:
    """A copy of what was kept of each prompt, for each of its endings."""
    return kept.repeat_interleave(len(endings) // len(kept), 0)


def rows_at(x: Tensor, at: Tensor | None) -> Tensor:
    """(B, T, D) as it is or, with `at`, those rows of the flattened batch."""
    return x if at is None else x.flatten(0, 1).index_select(0, at)


def _check_heads(width: int, heads: int) -> None:
    if not isinstance(heads, int) or heads < 1 or width % (2 * heads):
        raise InputError(f"the width must split into {heads} heads of even size, unlike {width}")


def _stretched_sigmoid(x: Tensor) -> Tensor:
    return (1.2 * x.sigmoid() - 0.1).clamp(0, 1)  # so that a gate can reach its ends


def _first_taps(channels: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(3, channels) * 0.3 + torch.tensor([[0.0], [0.0], [1.0]]))


def _norm_each_head(read: Tensor, heads: int) -> Tensor:
    by_head = read.unflatten(-1, (heads, -1))
    return (by_head * (by_head.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).flatten(-2)


class Memory(nn.Module):
    """`read_memory` as a module, so that a hook can see and change the keys and the gates."""

    def forward(
        self, projected: Tensor, taps: Tensor, beta: Tensor, log_decay: Tensor, **start: Tensor
    ) -> Tensor:
        return read_memory(projected, taps, beta, log_decay, **start)


class GatedDeltaNet(Resumable):
    """With `max_beta` 2 the update can have a negative eigenvalue, so one step can be a swap."""

    def __init__(
        self, width: int, max_beta: float, heads: int, head_norm: bool, decay_margin: float = 0.0
    ) -> None:
        super().__init__()
        _check_heads(width, heads)
        self.heads, self.max_beta, self.head_norm = heads, max_beta, head_norm
        self.decay_margin = decay_margin
        self.taps = _first_taps(3 * width)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.gates = nn.Linear(width, 2 * heads)
        self.memory = Memory()
        self.out = nn.Linear(width, width, bias=False)
        with torch.no_grad():
            self.gates.bias[heads:] = -5.0  # start by forgetting almost nothing

    def forward(self, x: Tensor, past: Past | None = None, at: Tensor | None = None) -> Tensor:
        projected, (write, forget) = self.qkv(x), self.gates(x).chunk(2, -1)  # gates: (B, T, H)
        beta = self.max_beta * _stretched_sigmoid(write)
        log_decay = (self.decay_margin - F.softplus(forget)).clamp(max=0)
        start = {}
        if past:  # the convolution needs the prompt's last two steps, which here change nothing
            projected = torch.cat([for_each_ending(past["projected"], x), projected], 1)
            beta, log_decay = F.pad(beta, (0, 0, 2, 0)), F.pad(log_decay, (0, 0, 2, 0))
            start["memory"] = for_each_ending(past["memory"], x)
        elif past is not None:
            size = x.shape[-1] // self.heads
            past["memory"] = start["memory"] = x.new_zeros(len(x), self.heads, size, size)
            past["projected"] = projected[:, -2:].clone()
        read = self.memory(projected, self.taps, beta, log_decay, **start)[:, -x.shape[1] :]
        read = rows_at(read, at)
        return self.out(_norm_each_head(read, self.heads) if self.head_norm else read)


class DeltaProduct(nn.Module):
    """Each token forgets once, takes `reflections` steps of the delta rule, and then reads."""

    def __init__(self, width: int, heads: int, head_norm: bool, reflections: int) -> None:
        super().__init__()
        _check_heads(width, heads)
        check_range("reflections", reflections, 1, 64)
        self.heads, self.head_norm, self.reflections = heads, head_norm, reflections
        self.taps = _first_taps((1 + 2 * reflections) * width)
        self.qkv = nn.Linear(width, (1 + 2 * reflections) * width, bias=False)
        self.gates = nn.Linear(width, (reflections + 1) * heads)
        self.out = nn.Linear(width, width, bias=False)
        self.unmixed = nn.Buffer(F.pad(torch.ones(1, 3 * width), (0, 0, 2, 0)), persistent=False)
        with torch.no_grad():
            self.gates.bias[-heads:] = -5.0

    def forward(self, x: Tensor) -> Tensor:
        n, width = self.reflections, x.shape[-1]
        q, kv = convolve(self.qkv(x), self.taps).split([width, 2 * n * width], -1)
        steps = torch.cat([q[:, :, None].expand(-1, -1, n, -1), kv.unflatten(-1, (n, -1))], -1)
        write, forget = self.gates(x).unflatten(-1, (n + 1, -1)).split([n, 1], 2)  # (B, T, n, H)
        beta, log_decay = (
            2 * _stretched_sigmoid(write),
            F.pad(-F.softplus(forget), (0, 0, 0, n - 1)),
        )
        steps, beta, log_decay = (part.flatten(1, 2) for part in (steps, beta, log_decay))
        read = read_memory(steps, self.unmixed, beta, log_decay)[:, n - 1 :: n]
        return self.out(_norm_each_head(read, self.heads) if self.head_norm else read)


class Diagonal(nn.Module):
    """h <- a h + b in each channel, with a between `lowest` and 1."""

    def __init__(self, width: int, lowest: float) -> None:
        super().__init__()
        self.lowest = lowest
        self.inner, self.out = nn.Linear(width, 2 * width), nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        keep, h = self.inner(x).chunk(2, -1)
        a = self.lowest + (1 - self.lowest) * _stretched_sigmoid(keep)
        for power in range((x.shape[1] - 1).bit_length()):  # each round doubles what h has seen
            back = (0, 0, 2**power, -(2**power))
            h, a = h + a * F.pad(h, back), a * F.pad(a, back)
        return self.out(h)


class LSTM(nn.Module):
    """Torch's own, whose update is not linear in its state.

    Trained without noise on its input, it settles for a state that drifts on longer sequences.
    """

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.out = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.lstm(self.dropout(x))[0])


@lru_cache(64)
@torch.inference_mode(False)  # training may come to use what a test has cached
def _turns(steps: int, size: int, device: torch.device) -> Tensor:
    speeds = 10_000 ** -(torch.arange(0, size, 2).double() / size)
    angles = torch.outer(torch.arange(steps).double(), speeds)
    return torch.polar(torch.ones_like(angles), angles).to(torch.complex64).to(device)


def _rotate(x: Tensor, earlier: int) -> Tensor:
    turns = _turns(earlier + x.shape[-2], x.shape[-1], x.device)[earlier:]
    return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * turns).flatten(-2)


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
    """Causal softmax attention, with rotary positions or with none."""

    def __init__(self, width: int, rotary: bool, heads: int) -> None:
        super().__init__()
        _check_heads(width, heads)
        self.heads, self.rotary = heads, rotary
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(width, width, bias=False)

    def _project(self, x: Tensor, earlier: int) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return (_rotate(q, earlier), _rotate(k, earlier), v) if self.rotary else (q, k, v)

    def remember(self, x: Tensor, past: Past) -> None:
        _, past["k"], past["v"] = self._project(x, 0)

    def forward(self, x: Tensor, past: Past | None = None, at: Tensor | None = None) -> Tensor:
        earlier, mask = past["k"].shape[2] if past else 0, None
        q, k, v = self._project(x, earlier)  # (B, H, T, K)
        if past:
            k = torch.cat([for_each_ending(past["k"], x), k], 2)
            v = torch.cat([for_each_ending(past["v"], x), v], 2)
            mask = x.new_ones(x.shape[1], k.shape[2], dtype=torch.bool).tril(earlier)
        elif past is not None:
            past.update(k=k, v=v)
        if at is not None and not past and x.is_cpu and 0 < 4 * len(at) < x.shape[:2].numel():
            return self.out(_attend_at(q, k, v, at.long()))
        read = F.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None)
        return self.out(rows_at(read.transpose(1, 2).flatten(2), at))


MIXERS: dict[str, partial[Any]] = {
    "transformer-rope": partial(Attention, rotary=True),
    "transformer-nope": partial(Attention, rotary=False),
    "hybrid-plus": partial(GatedDeltaNet, max_beta=1.0),
    "hybrid-pm": partial(GatedDeltaNet, max_beta=2.0),
    "gdn-plus": partial(GatedDeltaNet, max_beta=1.0),
    "gdn-pm": partial(GatedDeltaNet, max_beta=2.0),
    "lstm": partial(LSTM),
    "deltaproduct": partial(DeltaProduct),
    "diagonal-plus": partial(Diagonal, lowest=0.0),
    "diagonal-pm": partial(Diagonal, lowest=-1.0),
}


def stack_of(architecture: str, layers: int) -> list[Callable[..., nn.Module]]:
    """Each layer's mixer. As in the report, a hybrid's last and every fifth before it attend."""
    attends = range(layers - 1, -1, -5) if architecture.startswith("hybrid") else ()
    return [MIXERS["transformer-nope" if at in attends else architecture] for at in range(layers)]
