"""The report's six architectures at toy size: one backbone, with attention or Gated DeltaNet as each layer's mixer.

Shapes: B traces, T statements, D width, H heads, K = D / H, N chunks of C statements.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

CHUNK = 16
# As in the report, a hybrid's last layer is attention without positions.
MIXERS = {
    "transformer-rope": ("rope", "rope"),
    "transformer-nope": ("nope", "nope"),
    "hybrid-plus": ("gdn+", "nope"),
    "hybrid-pm": ("gdn±", "nope"),
    "gdn-plus": ("gdn+", "gdn+"),
    "gdn-pm": ("gdn±", "gdn±"),
}


def delta_rule(q: Tensor, k: Tensor, v: Tensor, beta: Tensor, log_decay: Tensor) -> Tensor:
    """Reads q from a memory S <- decay * (I - beta k k') S + beta k v', one chunk of steps at a time.

    q, k, v: (B, H, T, K); beta, log_decay: (B, H, T).
    """
    batch, heads, steps, size = q.shape
    padding = -steps % CHUNK
    q, k, v = (F.pad(x, (0, 0, 0, padding)).reshape(batch * heads, -1, CHUNK, size) for x in (q, k, v))  # (BH, N, C, K)
    beta, log_decay = (F.pad(x, (0, padding)).reshape(batch * heads, -1, CHUNK, 1) for x in (beta, log_decay))
    total = log_decay.cumsum(2)  # (BH, N, C, 1)
    between = (total - total.mT).clamp(-30, 0).exp().tril()  # (BH, N, C, C): the decay from step j to step i
    since_start, until_end = total.exp(), between[:, :, -1].unsqueeze(-1)
    # Each step writes `fresh - recalled @ S`, where S is the memory at the start of its chunk.
    overlap = (k * beta) @ k.mT * between
    wanted = torch.cat([v, k * since_start], -1) * beta
    solved = torch.linalg.solve_triangular(overlap, wanted, upper=False, unitriangular=True)  # (BH, N, C, 2K)
    added, erased = ((k * until_end).mT @ solved).split(size, -1)  # (BH, N, K, K)
    kept = since_start[:, :, -1:] * torch.eye(size, device=q.device) - erased
    memories = [torch.zeros_like(added[:, 0])]
    for add, keep in zip(added.unbind(1)[:-1], kept.unbind(1)[:-1], strict=True):
        memories.append(torch.baddbmm(add, keep, memories[-1]))
    fresh, recalled = ((q @ k.mT * between) @ solved).split(size, -1)
    read = fresh + (q * since_start - recalled) @ torch.stack(memories, 1)
    return read.reshape(batch, heads, -1, size)[:, :, :steps]


class GatedDeltaNet(nn.Module):
    """With `max_beta` 2 the memory's update can have negative eigenvalues, so one step can be a swap."""

    def __init__(self, width: int, heads: int, max_beta: float) -> None:
        super().__init__()
        self.heads, self.max_beta = heads, max_beta
        self.taps = nn.Parameter(torch.randn(3, 3 * width) * 0.3 + torch.tensor([[0.0], [0.0], [1.0]]))
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.gates = nn.Linear(width, 2 * heads)
        self.out = nn.Linear(width, width, bias=False)
        with torch.no_grad():
            self.gates.bias[heads:] = -5.0  # start by forgetting almost nothing

    def forward(self, x: Tensor, last_only: bool) -> Tensor:
        padded = F.pad(self.qkv(x), (0, 0, 2, 0)).mT.unsqueeze(2)  # (B, 3D, 1, T + 2), channels last
        mixed = F.conv2d(padded, self.taps.T[:, None, None], groups=self.taps.shape[1]).squeeze(2).mT  # causal
        q, k, v = mixed.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).contiguous()  # (B, H, T, K)
        write, forget = self.gates(x).mT.chunk(2, 1)  # (B, H, T)
        beta = self.max_beta * (1.2 * write.sigmoid() - 0.1).clamp(0, 1)  # stretched, so that it reaches its ends
        read = delta_rule(_unit(q), _unit(k), v, beta, -F.softplus(forget))
        return self.out((read[:, :, -1:] if last_only else read).transpose(1, 2).flatten(2))


def _unit(x: Tensor) -> Tensor:
    return x * (x.square().sum(-1, keepdim=True) + 1e-12).rsqrt()


def _rotate(x: Tensor) -> Tensor:
    steps, size = x.shape[-2:]
    angles = torch.outer(torch.arange(steps).double(), 10_000 ** -(torch.arange(0, size, 2).double() / size))
    turns = torch.polar(torch.ones_like(angles), angles).to(x.device, torch.complex64)
    return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * turns).flatten(-2)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, rotary: bool) -> None:
        super().__init__()
        self.heads, self.rotary = heads, rotary
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor, last_only: bool) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).contiguous()  # (B, H, T, K)
        if self.rotary:
            q, k = _rotate(q), _rotate(k)
        read = F.scaled_dot_product_attention(q[:, :, -1:] if last_only else q, k, v, is_causal=not last_only)
        return self.out(read.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self, mixer: str, width: int, heads: int) -> None:
        super().__init__()
        self.mixer: nn.Module = (
            GatedDeltaNet(width, heads, 2.0 if mixer == "gdn±" else 1.0)
            if mixer.startswith("gdn")
            else Attention(width, heads, rotary=mixer == "rope")
        )
        self.norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: Tensor, last_only: bool = False) -> Tensor:
        x = (x[:, -1:] if last_only else x) + self.mixer(self.norm(x), last_only)
        return x + self.mlp(x)


class Network(nn.Module):
    """Reads one token a statement, and predicts every variable's value."""

    def __init__(self, architecture: str, num_variables: int, num_values: int, width: int, heads: int) -> None:
        super().__init__()
        self.num_variables, self.num_values = num_variables, num_values
        self.operands = 3 * max(num_values, num_variables + 1)
        self.target = nn.Embedding(num_variables + 1, width)
        self.operand = nn.Embedding(self.operands, width)
        self.joint = nn.Embedding((num_variables + 1) * self.operands, width)
        self.layers = nn.ModuleList(Layer(mixer, width, heads) for mixer in MIXERS[architecture])
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, num_variables * num_values))

    def forward(self, programs: Tensor, at: Tensor | None = None) -> Tensor:
        """Logits (M, variables, values) at the M positions that `at` (B, T) marks or, by default, at each end."""
        kind, target, argument = programs.unbind(-1)  # (B, T)
        table = self.joint.weight + (self.target.weight[:, None] + self.operand.weight).flatten(0, 1)
        x = F.embedding(target * self.operands + 3 * argument + kind, table)  # (B, T, D)
        for layer in self.layers:
            x = layer(x, last_only=at is None and layer is self.layers[-1])
        return self.head(x[:, -1] if at is None else x[at]).unflatten(-1, (self.num_variables, self.num_values))
