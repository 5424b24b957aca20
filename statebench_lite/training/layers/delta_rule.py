"""Gated DeltaNet's memory: a compiled loop on CPUs, and chunks of matrix products elsewhere.

Shapes: B sequences, T tokens, H heads with keys of size K and values of size V, N updates for each
token, and chunks of C updates.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from statebench_lite.errors import InputError
from statebench_lite.training.kernels import delta_loop
from statebench_lite.training.layers.base import convolve

_CHUNK = 64
_WIDEST_IN_REGISTERS = 128


def read_memory(
    projected: Tensor, taps: Tensor, beta: Tensor, log_decay: Tensor, scale: Tensor, memory: Tensor
) -> tuple[Tensor, Tensor]:
    """The heads' gated outputs (B, T, H V), and the memory after the last token.

    `kernels/delta_loop.py` has the shapes. Gates of any shape that broadcasts will do.
    """
    (batch, steps, channels), (heads, keys, values) = projected.shape, memory.shape[1:]
    updates = max(1, channels // (heads * (keys + values)) - 1)
    convolved = heads * (keys + updates * (keys + values))
    projected = _fitted("the projection", projected, batch, steps, convolved + heads * values)
    given = (
        _fitted("the convolution", taps, delta_loop.TAPS, convolved),
        _fitted("beta", beta, batch, steps, updates * heads),
        _fitted("the decay", log_decay, batch, steps, heads),
        _fitted("the norm's scale", scale, values),
        _fitted("the memory", memory, batch, heads, keys, values),
    )
    is_compiled = projected.is_cpu and projected.dtype in (torch.float32, torch.bfloat16)
    if is_compiled and max(keys, values) <= _WIDEST_IN_REGISTERS:
        return _Loop.apply(projected, *(x.float() for x in given))
    kind = torch.promote_types(projected.dtype, torch.float32)
    with torch.autocast(projected.device.type, enabled=False):
        out, memory = in_torch(*(x.to(kind) for x in (projected, *given)))
    return out.to(projected.dtype), memory


def _fitted(name: str, tensor: Tensor, *shape: int) -> Tensor:
    if tensor.shape == shape:
        return tensor
    try:
        return tensor.expand(shape)
    except RuntimeError:
        raise InputError(f"{name} must have the shape {shape}, not {tuple(tensor.shape)}") from None


def in_torch(
    projected: Tensor, taps: Tensor, beta: Tensor, log_decay: Tensor, scale: Tensor, memory: Tensor
) -> tuple[Tensor, Tensor]:
    """`read_memory` in torch's own operations."""
    q, k, v = parts_of(projected, taps, *memory.shape[1:])
    read, memory = in_chunks(q, k, v, beta, log_decay, memory)
    return gated(read, projected, scale), memory


def parts_of(projected: Tensor, taps: Tensor, heads: int, keys: int, values: int) -> list[Tensor]:
    """The queries, keys and values, as `in_chunks` takes them."""
    updates = taps.shape[1] // (heads * (keys + values))
    sizes = [heads * keys, updates * heads * keys, updates * heads * values]
    q, k, v = F.silu(convolve(projected[..., : taps.shape[1]], taps)).split(sizes, -1)
    q, k = (unit(x.unflatten(-1, (-1, heads, keys)), delta_loop.KEY_EPSILON) for x in (q, k))
    return [q / keys**0.5, k, v.unflatten(-1, (-1, heads, values))]


def gated(read: Tensor, projected: Tensor, scale: Tensor) -> Tensor:
    """Each head's reading (B, T, H, V) with an RMS of 1, times its gate."""
    normed = F.rms_norm(read, scale.shape, scale, float(delta_loop.OUTPUT_EPSILON)).flatten(2)
    return normed * F.silu(projected[..., -normed.shape[-1] :])


def unit(x: Tensor, epsilon: float | np.floating) -> Tensor:
    """Each vector with a length of 1."""
    return x * (x.square().sum(-1, keepdim=True) + float(epsilon)).rsqrt()


def in_chunks(
    q: Tensor, k: Tensor, v: Tensor, beta: Tensor, log_decay: Tensor, memory: Tensor
) -> tuple[Tensor, Tensor]:
    """Each token decays S, takes N steps S <- (I - beta k k') S + beta k v', and reads q' S.

    k and v are (B, T, N, H, size), and q is (B, T, 1, H, K). Returns (B, T, H, V), and the last S.
    """
    batch, tokens, updates, heads, keys = k.shape
    steps = tokens * updates
    chunk = min(_CHUNK, steps)

    def cut(x: Tensor) -> Tensor:  # (B, T, N, H, any) -> (BH, chunks, C, any)
        padded = F.pad(x.flatten(1, 2).transpose(1, 2), (0, 0, 0, -steps % chunk))
        return padded.reshape(batch * heads, -1, chunk, x.shape[-1])

    q, k, v = cut(q.expand_as(k)), cut(k), cut(v)
    beta = cut(beta.unflatten(-1, (updates, heads, 1)))
    total = cut(F.pad(log_decay[:, :, None], (0, 0, 0, updates - 1))[..., None]).cumsum(2)
    between = (total - total.mT).tril().exp().tril()  # (BH, chunks, C, C): the decay from j to i
    since_start, until_end = total.exp(), between[:, :, -1].unsqueeze(-1)
    # Each step writes `fresh - recalled @ S`, where S is the memory at the start of its chunk.
    overlap = (k * beta) @ k.mT * between
    wanted = torch.cat([v, k * since_start], -1) * beta
    solved = torch.linalg.solve_triangular(overlap, wanted, upper=False, unitriangular=True)
    added, erased = ((k * until_end).mT @ solved).split([v.shape[-1], keys], -1)
    kept = since_start[:, :, -1:] * torch.eye(keys, device=q.device) - erased
    memories = [memory.flatten(0, 1)]
    for add, keep in zip(added.unbind(1), kept.unbind(1), strict=True):
        memories.append(torch.baddbmm(add, keep, memories[-1]))
    fresh, recalled = ((q @ k.mT * between) @ solved).split([v.shape[-1], keys], -1)
    read = fresh + (q * since_start - recalled) @ torch.stack(memories[:-1], 1)
    read = read.reshape(batch, heads, -1, v.shape[-1])[:, :, updates - 1 : steps : updates]
    return read.transpose(1, 2), memories[-1].view(memory.shape)


def _array(tensor: Tensor) -> np.ndarray:
    plain = tensor.detach().contiguous()
    return (plain.view(torch.int16) if plain.dtype == torch.bfloat16 else plain).numpy()


def _arguments(tensors: Any) -> tuple[delta_loop.Inputs, delta_loop.Work, list[tuple[int, ...]]]:
    projected, taps, beta, log_decay, scale, memory = tensors
    given = delta_loop.Inputs(*map(_array, (projected, taps, beta, log_decay.exp(), scale, memory)))
    return given, delta_loop.Work.of(given), [(0,) * size for size in memory.shape[2:]]


class _Loop(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        given, work, lanes = _arguments(tensors)
        (batch, steps, heads), values = given.decay.shape, len(given.scale)
        chunks = -(-steps // delta_loop.CHUNK)
        context.starts = torch.empty(batch, chunks + 1, *given.memory.shape[1:]).numpy()
        out = tensors[0].new_empty(batch, steps, heads * values)
        delta_loop.forward(given, work, context.starts, _array(out), *lanes)
        context.save_for_backward(*tensors)
        return out, torch.from_numpy(context.starts[:, -1].copy())

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, d_out: Tensor, d_memory: Tensor) -> tuple[Tensor, ...]:
        projected, *others, _ = tensors = context.saved_tensors
        given, work, lanes = _arguments(tensors)
        d = [projected.new_empty(projected.shape), *(x.new_zeros(x.shape) for x in others)]
        d.append(d_memory.clone(memory_format=torch.contiguous_format))
        gradients = delta_loop.Inputs(*map(_array, d))
        delta_loop.backward(given, work, context.starts, _array(d_out), gradients, *lanes)
        return tuple(d)
