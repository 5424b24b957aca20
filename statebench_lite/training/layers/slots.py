"""Slots: a memory that only moves values, and so has no error to add up.

Addresses depend on the last few tokens alone. In training they are softmaxes of noisy logits, and
afterwards argmaxes. Shapes: B sequences, T tokens, D width, N slots, H heads.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from statebench_lite.errors import check_range
from statebench_lite.training.kernels import slot_loop
from statebench_lite.training.kernels.slot_loop import SOURCE, WRITE
from statebench_lite.training.layers.base import Past, Resumable, rows_at, with_earlier

WINDOW = 3
# AdamW moves every weight by about its rate. The taps have far to go. The addresses of all slots
# must move slowly, or they harden before they are right.
_TAP_SPEED, _ADDRESS_SPEED = 4, 0.9


class Slots(nn.Module):
    """What its two forms share."""

    noise: float
    hard_from: float  # from here on, training uses argmaxes too, with the softmaxes' gradients
    progress = 0.0  # the share of training that is done

    def addresses(self, logits: Tensor, noise: Tensor, dim: int) -> Tensor:
        """As training uses them."""
        soft = torch.add(logits.float(), noise, alpha=self.noise).softmax(dim)
        if self.progress < self.hard_from:
            return soft
        return soft + ((soft == soft.amax(dim, keepdim=True)).float() - soft).detach()


def _windows(whole: Tensor) -> list[Tensor]:
    return [whole[:, at : whole.shape[1] - WINDOW + 1 + at] for at in range(WINDOW)]


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().contiguous().numpy()


class OneMove(Slots, Resumable):
    """Each token may copy one slot or a new value into one slot, and then reads one.

    A token has one key, which is a logit for each slot. The addresses to write and to read both
    weigh the keys of the last three tokens. So from the start, a word tends to read where it wrote.
    """

    hard_from = 0.5

    def __init__(self, width: int, slots: int = 48, size: int = 32, noise: float = 0.3) -> None:
        super().__init__()
        check_range("slots", slots, 1, 1024)
        check_range("size", size, 1, 128)
        self.slots, self.noise = slots, noise
        self.key = nn.Linear(width, slots, bias=False)
        self.taps = nn.Parameter(torch.full((2, WINDOW), 1 / _TAP_SPEED))
        self.source, self.spare = nn.Linear(WINDOW * width, slots), nn.Linear(WINDOW * width, 3)
        self.value = nn.Linear(WINDOW * width, size)
        self.out = nn.Sequential(nn.RMSNorm(size, 1e-6), nn.Linear(size, width, bias=False))
        with torch.no_grad():  # it starts by writing at every other token, and mostly a new value
            self.spare.bias[[WRITE, SOURCE]] = math.log(slots) + torch.tensor([2.0, 1.0])

    def logits_and_values(self, x: Tensor, past: Past | None = None) -> tuple[Tensor, Tensor]:
        """The logits (B, T, 3, N + 1) of the slots to write, copy and read, and the values."""
        whole = with_earlier(x, WINDOW - 1, past)
        keys = self.key(whole)
        windows = torch.cat(_windows(whole), -1)
        taps = _TAP_SPEED * self.taps.to(keys.dtype)
        write, query = torch.tensordot(taps, torch.stack(_windows(keys)), 1)
        logits = torch.stack([write, self.source(windows), query], 2)
        return torch.cat([logits, self.spare(windows)[..., None]], -1), self.value(windows).to(
            x.dtype
        )

    def forward(self, x: Tensor, past: Past | None = None, at: Tensor | None = None) -> Tensor:
        held = past["slots"] if past else None
        logits, values = self.logits_and_values(x, past)
        if self.training:
            noise = torch.randn_like(logits[0])  # it is slow to draw, so sequences share it
            read = _OneMove.apply(self.addresses(logits, noise, -1), values.float())
            return self.out(rows_at(read.to(x.dtype), at))
        if held is None:
            held = values.new_zeros(len(x), self.slots + 1, values.shape[-1])
        kept, read = np.tile(np.arange(self.slots + 1), (len(x), 1)), np.empty(x.shape[:2], int)
        slot_loop.follow_one_move(_array(logits.float()).argmax(-1), kept, read)
        origins, sequences = torch.cat([held, values], 1), np.arange(len(x))[:, None]
        if past is not None:
            past["slots"] = origins[sequences, kept]
        return self.out(rows_at(origins[sequences, read], at))


class AllMove(Slots):
    """The first token fills the slots. Each later one sends every slot's values to some slot.

    Values that meet stay together, and are read as their sum. So any machine fits into as many
    slots as it has states, which is not so if each slot picks a source.
    """

    hard_from = 0.6

    def __init__(
        self, width: int, slots: int = 12, heads: int = 16, size: int = 1, noise: float = 0.3
    ) -> None:
        super().__init__()
        for name, count in ("slots", slots), ("heads", heads), ("size", size):
            check_range(name, count, 1, 128)
        self.slots, self.heads, self.noise = slots, heads, noise
        self.address = nn.Linear(width, slots * slots * heads)
        self.address.weight._no_weight_decay = True  # type: ignore[attr-defined]  # nor Muon
        self.value = nn.Linear(width, slots * size * heads)
        self.out = nn.Linear(slots * size * heads, width, bias=False)
        self.is_filled = nn.Buffer(torch.ones(slots, 1, heads))
        with torch.no_grad():  # a slot starts by keeping what it has
            self.address.weight /= _ADDRESS_SPEED
            self.address.bias.view(slots, slots, heads).add_(torch.eye(slots)[..., None])

    def logits(self, x: Tensor) -> Tensor:
        """For each row, the logits (N, N, H) of going from a slot to a slot."""
        return self.address(_ADDRESS_SPEED * x).unflatten(-1, (self.slots, self.slots, self.heads))

    def values(self, x: Tensor) -> Tensor:
        """For each row, what it would fill the slots with: (N, size, H)."""
        return self.value(x).unflatten(-1, (self.slots, -1, self.heads)) * self.is_filled

    def read(self, values: Tensor, places: Tensor) -> Tensor:
        """The output, when the values (..., N, size, H) have moved to the places (..., N, H)."""
        values, places = torch.broadcast_tensors(values, places[..., None, :])
        return self.out(values.new_zeros(values.shape).scatter_add(-3, places, values).flatten(-3))

    def forward(self, x: Tensor) -> Tensor:
        # In a first layer, equal rows are one token. So one of them can stand for all.
        rows = _array(x.flatten(0, 1).float())
        _, first, kinds = np.unique(rows.view(f"V{rows[0].nbytes}"), True, True)
        logits, values = self.logits(x.flatten(0, 1)[first]), self.values(x[:, 0])
        kinds = kinds.reshape(x.shape[:2])
        if self.training:
            moves = self.addresses(logits, torch.randn_like(logits), 2)
            held = _AllMove.apply(kinds, moves, values.float()).to(x.dtype)
            # Moves that spread their values cannot become hard. Growing noise drowns them.
            blur = self.noise * max(0, 2 * self.progress - 0.5) * values[0].detach().std()
            return self.out((held + blur * torch.randn_like(held[0])).flatten(-3))
        places = np.empty((*kinds.shape, self.slots, self.heads), np.int64)
        slot_loop.follow_all_moves(kinds, _array(logits.argmax(2)), places)
        return self.read(values[:, None], torch.from_numpy(places).to(x.device))


class _OneMove(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, addresses: Tensor, values: Tensor) -> Tensor:
        (_, steps, size), slots = values.shape, addresses.shape[-1] - 1
        memories = np.empty((steps + 1, slots, size), np.float32)
        memories[0] = 0
        context.given = (
            _array(addresses),
            _array(values),
            memories,
            np.empty_like(_array(values[0])),
        )
        slot_loop.one_move(*context.given, read := np.empty_like(context.given[1]), (0,) * size)
        return torch.from_numpy(read).to(values.device)

    @staticmethod
    def backward(context: Any, d_read: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        addresses, values, memories, _ = context.given
        d_memories = np.zeros((len(values), *memories.shape[1:]), np.float32)
        d, lanes = (np.zeros_like(addresses), np.zeros_like(values)), (0,) * values.shape[-1]
        slot_loop.one_move_backwards(*context.given, _array(d_read), *d, d_memories, lanes)
        return tuple(torch.from_numpy(x).to(d_read.device) for x in d)


class _AllMove(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, kinds: np.ndarray, moves: Tensor, values: Tensor) -> Tensor:
        memories = torch.empty(*kinds.shape, *values.shape[1:])
        memories[:, 0] = values
        context.given = kinds, _array(moves), memories.numpy()
        slot_loop.all_move(*context.given, (0,) * values.shape[-1])
        return memories.to(values.device)

    @staticmethod
    def backward(context: Any, d_held: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        d_memories, d_moves = _array(d_held.clone()), np.zeros_like(context.given[1])
        slot_loop.all_move_backwards(*context.given, d_memories, d_moves, (0,) * d_held.shape[-1])
        return None, *(torch.from_numpy(x).to(d_held.device) for x in (d_moves, d_memories[:, 0]))
