"""A recipe is the optimiser and its budget. Every architecture gets the same on a kind of task."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

# Raise it when a change to the networks or the loop makes older weights and results another thing.
VERSION = 3
_MUON_RATE = 10 / 3  # times AdamW's
_DECAY = 0.01
_SMALLEST_MATRIX = 16
_SMALL_PRODUCT = 64  # up to this size, the fixed cost of bfloat16 outweighs its speed


@dataclass(frozen=True)
class Recipe:
    """`learning_rate` is AdamW's at its peak. `width` and `layers` are the backbone's."""

    steps: int
    batch_tokens: int
    width: int
    layers: int = 2
    learning_rate: float = 0.003
    label_smoothing: float = 0.1

    def rate(self, step: int) -> float:
        """At a step, counted from 0: a short warm-up, and then half a cosine."""
        warm_up = min(1, (step + 1) / (0.05 * self.steps))
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * step / self.steps)) / 2


# `data/choose_recipe.py` compares candidates on validation data.
RECIPES = {
    "next-token": Recipe(steps=4000, batch_tokens=1800, width=96),
    "states": Recipe(steps=3000, batch_tokens=1024, width=48),
    "machines": Recipe(steps=1000, batch_tokens=640, width=48, learning_rate=0.005),
    "large machines": Recipe(steps=3000, batch_tokens=640, width=48, learning_rate=0.01),
}


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies matrices faster in that type."""
    if device.type == "cpu":
        return torch.cpu._is_avx512_bf16_supported()
    return device.type != "cuda" or torch.cuda.is_bf16_supported(including_emulation=False)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, made nearly orthogonal (Jordan et al., github.com/KellerJordan/Muon).

    Torch's own always works in bfloat16, which is many times slower on a CPU that lacks it.
    """

    def __init__(self, matrices: list[nn.Parameter]) -> None:
        super().__init__([{"params": matrices}], {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        rate, alike = _MUON_RATE * self.param_groups[0]["lr"], defaultdict(list)
        for weight in self.param_groups[0]["params"]:
            if weight.grad is not None:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                ahead = weight.grad.lerp(momentum.lerp_(weight.grad, 0.05), 0.95)
                alike[_wide(weight).shape].append((weight, _wide(ahead).float()))
        for pairs in alike.values():
            weights, directions = zip(*pairs, strict=True)
            for weight, update in zip(weights, _orthogonal(torch.stack(directions)), strict=True):
                size = rate * max(1, weight.shape[0] / weight.shape[1]) ** 0.5
                _wide(weight).mul_(1 - rate * _DECAY).add_(update, alpha=-size)


def _wide(matrix: Tensor) -> Tensor:
    return matrix.T if matrix.shape[0] > matrix.shape[1] else matrix


def _orthogonal(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which take every singular value to about 1."""
    x = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    if x.shape[1] > _SMALL_PRODUCT and has_bfloat16(x.device):
        x = x.bfloat16()
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def optimisers(network: nn.Module) -> list[torch.optim.Optimizer]:
    """Muon for the matrices between the embedding and the head, and AdamW for the rest."""
    modules = list(network.modules())
    ends: list[Any] = [x for x in modules if isinstance(x, nn.Embedding)]
    ends += [x for x in modules if isinstance(x, nn.Linear)][-1:]
    at_ends = {id(module.weight) for module in ends}
    matrices, decayed, free = [], [], []
    for weight in network.parameters():
        is_matrix = weight.ndim == 2 and min(weight.shape) >= _SMALLEST_MATRIX
        if weight.ndim < 2 or getattr(weight, "_no_weight_decay", False):  # mamba-ssm's mark
            free.append(weight)
        elif is_matrix and weight.is_floating_point() and id(weight) not in at_ends:
            matrices.append(weight)
        else:
            decayed.append(weight)
    groups = [{"params": decayed, "weight_decay": _DECAY}, {"params": free, "weight_decay": 0.0}]
    fused = all(x.is_floating_point() and (x.is_cpu or x.is_cuda) for x in decayed + free)
    return [Muon(matrices), torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=fused)]
