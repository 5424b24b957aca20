"""The delta rule and its gradient as compiled loops, for CPUs.

Shapes: B sequences, T steps, H heads of size K. `projected` is (B, T, 3, H, K), for q, k and v,
and `taps` is (3, 3, H, K). Row i of a memory is the value stored under the i-th unit key.
`d_x` is the loss's gradient with respect to x.
"""

from typing import Any

import numpy as np
from numba import njit

from statebench_lite.training.vectors import load, save, total, zeros

TINY = np.float32(1e-12)
_Q, _K, _V = range(3)
_compiled: Any = njit(cache=True, fastmath=True, error_model="numpy")
# Compiled apart, a helper rounds in one way when it is new, and in another from the cache.
_inlined: Any = njit(inline="always")
Array = np.ndarray
Lanes = tuple[int, ...]


@_inlined
def _mix(projected: Array, taps: Array, head: int, qkv: Array, scales: Array, lanes: Lanes) -> None:
    """Fills one head's `qkv` (T, 3, K), and the `scales` (T, 3) that gave q and k a length of 1."""
    for t in range(len(projected)):
        for part in range(3):
            mixed = zeros(lanes)
            for back in range(min(3, t + 1)):
                tap = load(taps, (2 - back, part, head), lanes)
                mixed += tap * load(projected, (t - back, part, head), lanes)
            length = np.float32(1) if part == _V else np.sqrt(total(mixed * mixed) + TINY)
            scales[t, part] = scale = np.float32(1) / length
            save(qkv, (t, part), scale * mixed)


@_inlined
def _run_head(
    qkv: Array, beta: Array, decay: Array, head: int, memories: Array, read: Array, lanes: Lanes
) -> None:
    """Fills `read` (T, H, K). `memories` has one slot to overwrite, or T + 1 to keep every step."""
    advance = int(len(memories) > 1)
    for t in range(len(qkv)):
        old, new, kept = t * advance, (t + 1) * advance, decay[t, head]
        recalled = found = zeros(lanes)
        for i in range(len(lanes)):
            recalled += qkv[t, _K, i] * load(memories, (old, i), lanes)
        written = beta[t, head] * (load(qkv, (t, _V), lanes) - kept * recalled)
        for i in range(len(lanes)):
            cells = kept * load(memories, (old, i), lanes) + qkv[t, _K, i] * written
            found += qkv[t, _Q, i] * cells
            save(memories, (new, i), cells)
        save(read, (t, head), found)


@_compiled
def forward(
    projected: Array, taps: Array, beta: Array, decay: Array, memory: Array, lanes: Lanes
) -> Array:
    """What is read at each step, as (B, T, H, K). `memory` (B, H, K, K) is updated in place."""
    batch, steps, _, heads, size = projected.shape
    read = np.empty((batch, steps, heads, size), np.float32)
    qkv, scales = np.empty((steps, 3, size), np.float32), np.empty((steps, 3), np.float32)
    for b, head in np.ndindex(batch, heads):
        _mix(projected[b], taps, head, qkv, scales, lanes)
        _run_head(qkv, beta[b], decay[b], head, memory[b, head : head + 1], read[b], lanes)
    return read


@_inlined
def _run_head_backwards(
    qkv: Array,
    beta: Array,
    decay: Array,
    head: int,
    memories: Array,
    d_read: Array,
    d_qkv: Array,
    d_beta: Array,
    d_decay: Array,
    lanes: Lanes,
) -> None:
    """The chain rule through `_run_head`, last step first."""
    d_memory = np.zeros((len(lanes), len(lanes)), np.float32)
    for t in range(len(qkv) - 1, -1, -1):
        kept, strength, d_found = decay[t, head], beta[t, head], load(d_read, (t, head), lanes)
        recalled = d_written = d_kept = zeros(lanes)
        for i in range(len(lanes)):
            d_cells = load(d_memory, (i,), lanes) + qkv[t, _Q, i] * d_found
            recalled += qkv[t, _K, i] * load(memories, (t, i), lanes)
            d_written += qkv[t, _K, i] * d_cells
            save(d_memory, (i,), d_cells)
            d_qkv[t, _Q, i] = total(d_found * load(memories, (t + 1, i), lanes))
        surprise = load(qkv, (t, _V), lanes) - kept * recalled
        written, d_surprise = strength * surprise, strength * d_written
        d_erased = kept * d_surprise
        for i in range(len(lanes)):
            cells, d_cells = load(memories, (t, i), lanes), load(d_memory, (i,), lanes)
            d_kept += d_cells * cells
            save(d_memory, (i,), kept * d_cells - qkv[t, _K, i] * d_erased)
            d_qkv[t, _K, i] = total(d_cells * written - cells * d_erased)
        save(d_qkv, (t, _V), d_surprise)
        d_beta[t, head] = total(d_written * surprise)
        d_decay[t, head] = total(d_kept - d_surprise * recalled)


@_inlined
def _mix_backwards(
    projected: Array,
    taps: Array,
    head: int,
    qkv: Array,
    scales: Array,
    d_qkv: Array,
    d_projected: Array,
    d_taps: Array,
    lanes: Lanes,
) -> None:
    """The chain rule through `_mix`. It overwrites `d_qkv`."""
    for t in range(len(qkv) - 1, -1, -1):
        for part in (_Q, _K):
            unit, d_unit = load(qkv, (t, part), lanes), load(d_qkv, (t, part), lanes)
            save(d_qkv, (t, part), scales[t, part] * (d_unit - total(d_unit * unit) * unit))
        for part in range(3):
            given, d_given = load(projected, (t, part, head), lanes), zeros(lanes)
            for ahead in range(min(3, len(qkv) - t)):
                d_mixed, tap = load(d_qkv, (t + ahead, part), lanes), (2 - ahead, part, head)
                d_given += load(taps, tap, lanes) * d_mixed
                save(d_taps, tap, load(d_taps, tap, lanes) + given * d_mixed)
            save(d_projected, (t, part, head), d_given)


@_compiled
def backward(
    projected: Array, taps: Array, beta: Array, decay: Array, d_read: Array, lanes: Lanes
) -> tuple[Array, Array, Array, Array]:
    """The gradients of the first four arguments, for a memory that starts empty.

    Each head is run again, since one head's memories fit in the cache and a batch's do not.
    """
    batch, steps, _, heads, size = projected.shape
    d_projected, d_taps = np.empty_like(projected), np.zeros_like(taps)
    d_beta, d_decay, read = np.empty_like(beta), np.empty_like(decay), np.empty_like(d_read[0])
    qkv, scales = np.empty((steps, 3, size), np.float32), np.empty((steps, 3), np.float32)
    d_qkv, memories = np.empty_like(qkv), np.empty((steps + 1, size, size), np.float32)
    memories[0] = 0
    for b, head in np.ndindex(batch, heads):
        _mix(projected[b], taps, head, qkv, scales, lanes)
        _run_head(qkv, beta[b], decay[b], head, memories, read, lanes)
        _run_head_backwards(
            qkv, beta[b], decay[b], head, memories, d_read[b], d_qkv, d_beta[b], d_decay[b], lanes
        )
        _mix_backwards(projected[b], taps, head, qkv, scales, d_qkv, d_projected[b], d_taps, lanes)
    return d_projected, d_taps, d_beta, d_decay
