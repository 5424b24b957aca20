"""Gated DeltaNet's memory, computed in two ways: a compiled loop for CPUs, and chunks of matrix products for GPUs.

Shapes: B traces, T statements, H heads of size K, D = H K, N chunks of C statements.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.nn import functional as F

CHUNK = 16
_TINY = np.float32(1e-12)
_compiled = njit(cache=True, fastmath=True, error_model="numpy")


def read_memory(projected: Tensor, taps: Tensor, beta: Tensor, log_decay: Tensor) -> Tensor:
    """Mixes each step's q, k and v with the two steps before, and runs the memory on them.

    projected: (B, T, 3D); taps: (3, 3D); beta, log_decay: (B, T, H). Returns (B, T, D).
    """
    if projected.device.type == "cpu" and projected.dtype == torch.float32:
        return _Loop.apply(projected, taps, beta, log_decay.exp())
    return in_chunks(projected, taps, beta, log_decay)


def in_chunks(projected: Tensor, taps: Tensor, beta: Tensor, log_decay: Tensor) -> Tensor:
    """`read_memory` in torch's own operations."""
    mixed = F.conv1d(F.pad(projected.mT, (2, 0)), taps.T[:, None], groups=taps.shape[1]).mT
    q, k, v = mixed.unflatten(-1, (3, beta.shape[-1], -1)).permute(2, 0, 3, 1, 4)  # (B, H, T, K)
    q, k = (x * (x.square().sum(-1, keepdim=True) + float(_TINY)).rsqrt() for x in (q, k))
    return chunked(q, k, v, beta.mT, log_decay.mT).transpose(1, 2).flatten(2)


def chunked(q: Tensor, k: Tensor, v: Tensor, beta: Tensor, log_decay: Tensor) -> Tensor:
    """Reads q from a memory S <- decay * (I - beta k k') S + beta k v', one chunk of steps at a time.

    q, k, v: (B, H, T, K); beta, log_decay: (B, H, T).
    """
    batch, heads, steps, size = q.shape
    padding = -steps % CHUNK
    q, k, v = (
        F.pad(x, (0, 0, 0, padding)).reshape(batch * heads, -1, CHUNK, size) for x in (q, k, v)
    )  # (BH, N, C, K)
    beta, log_decay = (
        F.pad(x, (0, padding)).reshape(batch * heads, -1, CHUNK, 1) for x in (beta, log_decay)
    )
    total = log_decay.cumsum(2)  # (BH, N, C, 1)
    between = (
        (total - total.mT).clamp(-30, 0).exp().tril()
    )  # (BH, N, C, C): the decay from step j to step i
    since_start, until_end = total.exp(), between[:, :, -1].unsqueeze(-1)
    # Each step writes `fresh - recalled @ S`, where S is the memory at the start of its chunk.
    overlap = (k * beta) @ k.mT * between
    wanted = torch.cat([v, k * since_start], -1) * beta
    solved = torch.linalg.solve_triangular(
        overlap, wanted, upper=False, unitriangular=True
    )  # (BH, N, C, 2K)
    added, erased = ((k * until_end).mT @ solved).split(size, -1)  # (BH, N, K, K)
    kept = since_start[:, :, -1:] * torch.eye(size, device=q.device) - erased
    memories = [torch.zeros_like(added[:, 0])]
    for add, keep in zip(added.unbind(1)[:-1], kept.unbind(1)[:-1], strict=True):
        memories.append(torch.baddbmm(add, keep, memories[-1]))
    fresh, recalled = ((q @ k.mT * between) @ solved).split(size, -1)
    read = fresh + (q * since_start - recalled) @ torch.stack(memories, 1)
    return read.reshape(batch, heads, -1, size)[:, :, :steps]


class _Loop(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, projected: Tensor, taps: Tensor, beta: Tensor, decay: Tensor
    ) -> Tensor:
        context.inputs = [x.detach().contiguous().numpy() for x in (projected, taps, beta, decay)]
        return torch.from_numpy(_forward(*context.inputs))

    @staticmethod
    def backward(context: Any, d_read: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        arrays = [*context.inputs, d_read.contiguous().numpy()]
        return tuple(map(torch.from_numpy, _backward(*arrays)))


@_compiled
def _mixed(projected: np.ndarray, taps: np.ndarray, heads: int) -> tuple[np.ndarray, np.ndarray]:
    """One trace's q, k and v as (T, 3, H, K), and the factors that gave q and k a length of 1."""
    steps, channels = projected.shape
    flat = np.zeros_like(projected)
    for t in range(steps):
        for back in range(min(3, t + 1)):
            for c in range(channels):
                flat[t, c] += taps[2 - back, c] * projected[t - back, c]
    qkv = flat.reshape(steps, 3, heads, channels // (3 * heads))
    scales = np.empty((steps, 2, heads), np.float32)
    for t, part, head in np.ndindex(scales.shape):
        square = _TINY
        for i in range(qkv.shape[3]):
            square += qkv[t, part, head, i] * qkv[t, part, head, i]
        scales[t, part, head] = scale = np.float32(1) / np.sqrt(square)
        for i in range(qkv.shape[3]):
            qkv[t, part, head, i] *= scale
    return qkv, scales


@_compiled
def _run_head(
    qkv: np.ndarray,
    beta: np.ndarray,
    decay: np.ndarray,
    head: int,
    memories: np.ndarray,
    read: np.ndarray,
) -> None:
    """Fills `read` (T, H, K). `memories` is a ring: 2 slots are enough to read, and T + 1 keep every step."""
    size = qkv.shape[3]
    memories[0] = 0
    for t in range(len(qkv)):
        old, new = t % len(memories), (t + 1) % len(memories)
        kept = decay[t, head]
        for j in range(size):
            recalled = total = np.float32(0)
            for i in range(size):
                recalled += memories[old, j, i] * qkv[t, 1, head, i]
            written = beta[t, head] * (qkv[t, 2, head, j] - kept * recalled)
            for i in range(size):
                memories[new, j, i] = cell = (
                    kept * memories[old, j, i] + written * qkv[t, 1, head, i]
                )
                total += cell * qkv[t, 0, head, i]
            read[t, head, j] = total


@_compiled
def _forward(
    projected: np.ndarray, taps: np.ndarray, beta: np.ndarray, decay: np.ndarray
) -> np.ndarray:
    batch, steps, heads = beta.shape
    size = projected.shape[2] // (3 * heads)
    read, memories = (
        np.empty((batch, steps, heads, size), np.float32),
        np.empty((2, size, size), np.float32),
    )
    for b in range(batch):
        qkv, _ = _mixed(projected[b], taps, heads)
        for head in range(heads):
            _run_head(qkv, beta[b], decay[b], head, memories, read[b])
    return read.reshape(batch, steps, heads * size)


@_compiled
def _run_head_backwards(
    qkv: np.ndarray,
    beta: np.ndarray,
    decay: np.ndarray,
    head: int,
    memories: np.ndarray,
    d_read: np.ndarray,
    d_qkv: np.ndarray,
    d_beta: np.ndarray,
    d_decay: np.ndarray,
) -> None:
    """The chain rule through `_run_head`, last step first. `d_x` is the loss's gradient with respect to x."""
    size = qkv.shape[3]
    d_memory = np.zeros((size, size), np.float32)
    for t in range(len(qkv) - 1, -1, -1):
        kept, strength = decay[t, head], beta[t, head]
        for j in range(size):
            recalled = d_written = d_kept = np.float32(0)
            d_total = d_read[t, head * size + j]
            for i in range(size):
                d_memory[j, i] = d_cell = d_memory[j, i] + d_total * qkv[t, 0, head, i]
                recalled += memories[t, j, i] * qkv[t, 1, head, i]
                d_written += d_cell * qkv[t, 1, head, i]
                d_kept += d_cell * memories[t, j, i]
            surprise = qkv[t, 2, head, j] - kept * recalled
            d_qkv[t, 2, head, j] = d_surprise = d_written * strength
            d_beta[t, head] += d_written * surprise
            d_decay[t, head] += d_kept - d_surprise * recalled
            for i in range(size):
                d_qkv[t, 0, head, i] += d_total * memories[t + 1, j, i]
            for i in range(size):
                d_qkv[t, 1, head, i] += (
                    strength * surprise * d_memory[j, i] - d_surprise * kept * memories[t, j, i]
                )
            for i in range(size):
                d_memory[j, i] = kept * (d_memory[j, i] - d_surprise * qkv[t, 1, head, i])


@_compiled
def _backward(
    projected: np.ndarray, taps: np.ndarray, beta: np.ndarray, decay: np.ndarray, d_read: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    batch, steps, heads = beta.shape
    channels = projected.shape[2]
    size = channels // (3 * heads)
    d_projected, d_taps = np.zeros_like(projected), np.zeros_like(taps)
    d_beta, d_decay = np.zeros_like(beta), np.zeros_like(decay)
    read, memories = (
        np.empty((steps, heads, size), np.float32),
        np.empty((steps + 1, size, size), np.float32),
    )
    for b in range(batch):
        qkv, scales = _mixed(projected[b], taps, heads)
        d_qkv = np.zeros_like(qkv)
        for head in range(heads):
            _run_head(qkv, beta[b], decay[b], head, memories, read)
            _run_head_backwards(
                qkv, beta[b], decay[b], head, memories, d_read[b], d_qkv, d_beta[b], d_decay[b]
            )
        for t, part, head in np.ndindex(scales.shape):
            along = np.float32(0)
            for i in range(size):
                along += d_qkv[t, part, head, i] * qkv[t, part, head, i]
            for i in range(size):
                across = d_qkv[t, part, head, i] - along * qkv[t, part, head, i]
                d_qkv[t, part, head, i] = across * scales[t, part, head]
        d_mixed = d_qkv.reshape(steps, channels)
        for t in range(steps):
            for back in range(min(3, t + 1)):
                for c in range(channels):
                    d_projected[b, t - back, c] += taps[2 - back, c] * d_mixed[t, c]
                    d_taps[2 - back, c] += projected[b, t - back, c] * d_mixed[t, c]
    return d_projected, d_taps, d_beta, d_decay
