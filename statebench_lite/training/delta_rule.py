"""Gated DeltaNet's memory: a compiled loop on CPUs, and chunks of matrix products on GPUs.

Shapes: B sequences, T steps, H heads of size K, D = H K, N chunks of C steps.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from statebench_lite.training import delta_loop

_CHUNK = 64
_WIDEST_IN_REGISTERS = 128


def read_memory(
    projected: Tensor, taps: Tensor, beta: Tensor, log_decay: Tensor, memory: Tensor | None = None
) -> Tensor:
    """Mixes each step's q, k and v with the two steps before, and runs the memory on them.

    projected: (B, T, 3D); taps: (3, 3D); beta, log_decay: (B, T, H). Returns (B, T, D). Outside
    training, `memory` (B, H, K, K) is what to start from, and is left as the last step left it.
    """
    is_plain = projected.device.type == "cpu" and projected.dtype == torch.float32
    if is_plain and projected.shape[-1] <= 3 * beta.shape[-1] * _WIDEST_IN_REGISTERS:
        by_head = (x.unflatten(-1, (3, beta.shape[-1], -1)) for x in (projected, taps))
        return _Loop.apply(*by_head, beta, log_decay.exp(), memory).flatten(2)
    return in_chunks(projected, taps, beta, log_decay, memory)


def convolve(projected: Tensor, taps: Tensor) -> Tensor:
    """Each channel of (B, T, channels) mixed with its two steps before. The last tap is now."""
    return F.conv1d(F.pad(projected.mT, (2, 0)), taps.T[:, None], groups=taps.shape[1]).mT


def in_chunks(
    projected: Tensor, taps: Tensor, beta: Tensor, log_decay: Tensor, memory: Tensor | None = None
) -> Tensor:
    """`read_memory` in torch's own operations: S <- decay (I - beta k k') S + beta k v'."""
    batch, steps, heads = beta.shape
    chunk = min(_CHUNK, steps)

    def cut(x: Tensor) -> Tensor:  # (B, T, H, any) -> (BH, N, C, any)
        padded = F.pad(x.transpose(1, 2), (0, 0, 0, -steps % chunk))
        return padded.reshape(batch * heads, -1, chunk, x.shape[-1])

    q, k, v = map(cut, convolve(projected, taps).unflatten(-1, (3, heads, -1)).unbind(2))
    q, k = (x * (x.square().sum(-1, keepdim=True) + float(delta_loop.TINY)).rsqrt() for x in (q, k))
    size, beta, total = k.shape[-1], cut(beta[..., None]), cut(log_decay[..., None]).cumsum(2)
    between = (total - total.mT).clamp(-30, 0).exp().tril()  # (BH, N, C, C): decay from j to i
    since_start, until_end = total.exp(), between[:, :, -1].unsqueeze(-1)
    # Each step writes `fresh - recalled @ S`, where S is the memory at the start of its chunk.
    overlap = (k * beta) @ k.mT * between
    wanted = torch.cat([v, k * since_start], -1) * beta
    solved = torch.linalg.solve_triangular(overlap, wanted, upper=False, unitriangular=True)
    added, erased = ((k * until_end).mT @ solved).split(size, -1)  # (BH, N, K, K)
    kept = since_start[:, :, -1:] * torch.eye(size, device=q.device) - erased
    memories = [torch.zeros_like(added[:, 0]) if memory is None else memory.flatten(0, 1)]
    for add, keep in zip(added.unbind(1), kept.unbind(1), strict=True):
        memories.append(torch.baddbmm(add, keep, memories[-1]))
    fresh, recalled = ((q @ k.mT * between) @ solved).split(size, -1)
    read = fresh + (q * since_start - recalled) @ torch.stack(memories[:-1], 1)
    if memory is not None:
        memory.copy_(memories[-1].view_as(memory))
    return read.reshape(batch, heads, -1, size)[:, :, :steps].transpose(1, 2).flatten(2)


class _Loop(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *arguments: Any) -> Tensor:
        *inputs, memory = arguments
        batch, _, _, heads, size = inputs[0].shape
        context.inputs = [x.detach().contiguous().numpy() for x in inputs]
        context.lanes = (0,) * size
        start = torch.zeros(batch, heads, size, size) if memory is None else memory
        return torch.from_numpy(delta_loop.forward(*context.inputs, start.numpy(), context.lanes))

    @staticmethod
    def backward(context: Any, d_read: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        arrays = [*context.inputs, d_read.contiguous().numpy()]
        return *map(torch.from_numpy, delta_loop.backward(*arrays, context.lanes)), None
