"""The report's six architectures at toy size: one backbone, with attention or Gated DeltaNet as each layer's mixer.

Shapes: B traces, T statements, D width, H heads, K = D / H, M marked positions.
"""

from collections.abc import Iterable
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from statebench_lite.training.delta_rule import read_memory


class GatedDeltaNet(nn.Module):
    """With `max_beta` 2 the memory's update can have negative eigenvalues, so one step can be a swap."""

    def __init__(self, width: int, heads: int, max_beta: float, decay_margin: float) -> None:
        super().__init__()
        self.heads, self.max_beta, self.decay_margin = heads, max_beta, decay_margin
        self.taps = nn.Parameter(
            torch.randn(3, 3 * width) * 0.3 + torch.tensor([[0.0], [0.0], [1.0]])
        )
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.gates = nn.Linear(width, 2 * heads)
        self.out = nn.Linear(width, width, bias=False)
        with torch.no_grad():
            self.gates.bias[heads:] = -5.0  # start by forgetting almost nothing

    def forward(self, x: Tensor) -> Tensor:
        write, forget = self.gates(x).chunk(2, -1)  # (B, T, H)
        beta = self.max_beta * (1.2 * write.sigmoid() - 0.1).clamp(
            0, 1
        )  # stretched, so that it reaches its ends
        log_decay = (self.decay_margin - F.softplus(forget)).clamp(
            max=0
        )  # with a margin, it can reach exactly 0
        return self.out(read_memory(self.qkv(x), self.taps, beta, log_decay))


@lru_cache(16)
@torch.inference_mode(False)  # training may come to use what a test has cached
def _turns(steps: int, size: int, device: torch.device) -> Tensor:
    angles = torch.outer(
        torch.arange(steps).double(), 10_000 ** -(torch.arange(0, size, 2).double() / size)
    )
    return torch.polar(torch.ones_like(angles), angles).to(device, torch.complex64)


def _rotate(x: Tensor) -> Tensor:
    turns = _turns(x.shape[-2], x.shape[-1], x.device)
    return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * turns).flatten(-2)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, rotary: bool) -> None:
        super().__init__()
        self.heads, self.rotary = heads, rotary
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (
            self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        )  # (B, H, T, K)
        if self.rotary:
            q, k = _rotate(q), _rotate(k)
        return self.out(
            F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        )


def built_in_mixers(
    architecture: str, width: int, heads: int, layers: int, decay_margin: float
) -> list[nn.Module]:
    kind, _, option = architecture.partition("-")

    def mixer(depth: int) -> nn.Module:
        # As in the report, a hybrid's last layer and every fifth before it are attention without positions.
        if kind == "transformer" or (kind == "hybrid" and (layers - depth) % 5 == 1):
            return Attention(width, heads, rotary=option == "rope")
        return GatedDeltaNet(width, heads, 2.0 if option == "pm" else 1.0, decay_margin)

    return [mixer(depth) for depth in range(layers)]


class Layer(nn.Module):
    def __init__(self, mixer: nn.Module, width: int) -> None:
        super().__init__()
        self.mixer, self.norm = mixer, nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 2 * width),
            nn.ReLU(inplace=True),
            nn.Linear(2 * width, width),
        )

    def forward(self, x: Tensor, at: Tensor | None = None) -> Tensor:
        """(B, T, D) or, with `at`, only those M rows of the flattened batch."""
        rows = (x + self.mixer(self.norm(x))).flatten(0, 1)
        if at is None:
            return (rows + self.mlp(rows)).view_as(x)
        rows = rows.index_select(0, at)
        return rows + self.mlp(rows)


class Network(nn.Module):
    """Reads one token a statement, and predicts every variable's value."""

    def __init__(
        self, mixers: Iterable[nn.Module], num_variables: int, num_values: int, width: int
    ) -> None:
        super().__init__()
        self.num_variables, self.num_values = num_variables, num_values
        self.operands = 3 * max(num_values, num_variables + 1)
        self.target = nn.Embedding(num_variables + 1, width)
        self.operand = nn.Embedding(self.operands, width)
        self.joint = nn.Embedding((num_variables + 1) * self.operands, width)
        self.layers = nn.ModuleList(Layer(mixer, width) for mixer in mixers)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, num_variables * num_values))

    def forward(self, programs: Tensor, marks: Tensor) -> Tensor:
        """Logits (M, variables, values) at the M positions that `marks` (B, T) picks from `programs` (B, T, 3)."""
        kind, target, argument = programs.unbind(-1)
        table = self.joint.weight + (self.target.weight[:, None] + self.operand.weight).flatten(
            0, 1
        )
        x = F.embedding(target * self.operands + 3 * argument + kind, table)  # (B, T, D)
        *early, last = self.layers
        for layer in early:
            x = layer(x)
        x = last(x, marks.flatten().nonzero()[:, 0])  # (M, D)
        return self.head(x).unflatten(-1, (self.num_variables, self.num_values))
