"""The layers of networks that were stored before release 0.4. They load, and are never trained."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from statebench_lite.training.layers.base import Resumable, convolve, stretched_sigmoid
from statebench_lite.training.layers.delta import GatedDeltaNet, Memory
from statebench_lite.training.layers.delta_rule import unit


class _Memory(Memory):
    def __init__(self, shape: tuple[int, int, int], head_norm: bool) -> None:
        nn.Module.__init__(self)
        self.shape, self.head_norm = shape, head_norm

    def forward(
        self, projected: Tensor, taps: Tensor, beta: Tensor, log_decay: Tensor, *, start: Tensor
    ) -> tuple[Tensor, Tensor]:
        return self.from_parts(projected, self.parts(projected, taps), beta, log_decay, start)

    def parts(self, projected: Tensor, taps: Tensor) -> list[Tensor]:
        mixed = convolve(projected, taps).unflatten(-1, (-1, *self.shape[:2]))  # q, k, v, k, v ...
        return [unit(mixed[:, :, :1], 1e-12), unit(mixed[:, :, 1::2], 1e-12), mixed[:, :, 2::2]]

    def _output(self, read: Tensor, projected: Tensor) -> Tensor:
        return (F.rms_norm(read, read.shape[-1:], eps=1e-6) if self.head_norm else read).flatten(2)


class EarlierDeltaNet(GatedDeltaNet):
    """It has three taps and no SiLU, a beta that reaches its ends, and no output gate."""

    def __init__(
        self,
        width: int,
        max_beta: float,
        heads: int,
        head_norm: bool,
        decay_margin: float = 0.0,
        reflections: int = 1,
    ) -> None:
        Resumable.__init__(self)
        self.shape, self.max_beta = (heads, width // heads, width // heads), max_beta
        self.decay_margin = decay_margin
        self.taps = nn.Parameter(torch.zeros(3, (1 + 2 * reflections) * width))
        self.project = nn.Linear(width, self.taps.shape[1], bias=False)
        self.gates = nn.Linear(width, (reflections + 1) * heads)
        self.memory = _Memory(self.shape, head_norm)
        self.out = nn.Linear(width, width, bias=False)

    def gate_values(self, x: Tensor) -> tuple[Tensor, Tensor]:
        write, forget = self.gates(x).tensor_split([-self.shape[0]], -1)
        log_decay = (self.decay_margin - F.softplus(forget)).clamp(max=0)
        return self.max_beta * stretched_sigmoid(write), log_decay
