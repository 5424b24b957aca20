"""Gated DeltaNet as in OLMo's hybrid, and DeltaProduct.

Shapes: B sequences, T tokens, H heads with keys of size K and values of size V, and N updates for
each token.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from statebench_lite.errors import check_range
from statebench_lite.training.kernels.delta_loop import TAPS
from statebench_lite.training.layers.base import Past, Resumable, first_taps, rows_at, with_earlier
from statebench_lite.training.layers.delta_rule import gated, in_chunks, parts_of, read_memory


class Memory(nn.Module):
    """`read_memory` as a module, so that a hook can see and change the keys and the gates."""

    def __init__(self, heads: int, keys: int, values: int) -> None:
        super().__init__()
        self.shape, self.scale = (heads, keys, values), nn.Parameter(torch.ones(values))

    def forward(
        self, projected: Tensor, taps: Tensor, beta: Tensor, log_decay: Tensor, *, start: Tensor
    ) -> tuple[Tensor, Tensor]:
        return read_memory(projected, taps, beta, log_decay, self.scale, start)

    def parts(self, projected: Tensor, taps: Tensor) -> list[Tensor]:
        """The queries, keys and values (B, T, N, H, size) that the compiled loop never shows."""
        return parts_of(projected, taps, *self.shape)

    def from_parts(
        self,
        projected: Tensor,
        parts: list[Tensor],
        beta: Tensor,
        log_decay: Tensor,
        start: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """What `forward` gives, from `parts` that a hook may have changed."""
        q, k, v = parts
        start = v.new_zeros(len(v), *self.shape) if start is None else start
        read, memory = in_chunks(q, k, v, beta, log_decay, start)
        return self._output(read, projected), memory

    def _output(self, read: Tensor, projected: Tensor) -> Tensor:
        return gated(read, projected, self.scale)


class GatedDeltaNet(Resumable):
    """Each token forgets once, takes `reflections` steps of the delta rule, and then reads.

    With `max_beta` 2 an update can have a negative eigenvalue, so one step can be a swap.
    """

    def __init__(self, width: int, max_beta: float, heads: int = 2, reflections: int = 1) -> None:
        super().__init__()
        check_range("heads", heads, 1, width * 2 // 3)
        check_range("reflections", reflections, 1, 64)
        keys = width * 2 // 3 // heads  # OLMo has 3/4, which at our widths fills no whole vector
        self.shape, self.max_beta = (heads, keys, 2 * keys), max_beta
        self.taps = first_taps(TAPS, heads * keys * (1 + 3 * reflections))
        with torch.no_grad():
            # A swap's key is the difference of two others. SiLU lets that through only near 0.
            self.taps[:, : heads * keys * (1 + reflections)] *= 0.1
        self.project = nn.Linear(width, self.taps.shape[1] + heads * 2 * keys, bias=False)
        self.gates = nn.Linear(width, (reflections + 1) * heads, bias=False)
        self.log_rate = nn.Parameter(torch.zeros(heads))
        self.decay_bias = nn.Parameter(torch.full((heads,), -5.0))  # it starts by forgetting little
        self.memory = Memory(*self.shape)
        self.out = nn.Linear(heads * 2 * keys, width, bias=False)

    def gate_values(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Beta (B, T, N H), and the logarithm of what is kept (B, T, H)."""
        gates = self.gates(x).to(torch.promote_types(x.dtype, torch.float32))
        write, forget = gates.tensor_split([-self.shape[0]], -1)
        log_decay = -self.log_rate.exp() * F.softplus(forget + self.decay_bias)
        return self.max_beta * write.sigmoid(), log_decay

    def forward(self, x: Tensor, past: Past | None = None, at: Tensor | None = None) -> Tensor:
        projected, gates, earlier = self.project(x), self.gate_values(x), 0
        start = past["memory"] if past else gates[0].new_zeros(len(x), *self.shape)
        if past:  # the convolution needs the tokens before, which here change nothing
            earlier = len(self.taps) - 1
            projected = with_earlier(projected, earlier, past)
            gates = F.pad(gates[0], (0, 0, earlier, 0)), F.pad(gates[1], (0, 0, earlier, 0))
        elif past is not None:
            with_earlier(projected[:, -TAPS:], len(self.taps) - 1, past)
        read, memory = self.memory(projected, self.taps, *gates, start=start)
        if past is not None:
            past["memory"] = memory
        return self.out(rows_at(read[:, earlier:] if earlier else read, at))


class DeltaProduct(GatedDeltaNet):
    """GDN± with several updates for each token."""

    def __init__(self, width: int, heads: int = 2, reflections: int = 2) -> None:
        super().__init__(width, 2.0, heads, reflections)
