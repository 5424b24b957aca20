"""Gated DeltaNet between its two projections, and its gradient, as compiled loops.

Shapes: B sequences, T tokens, H heads with keys of size K and values of size V, and N updates for
each token. Row i of a memory (K, V) is the value under the i-th unit key. A token's channels are
its queries (H, K), keys (N, H, K), values (N, H, V) and output gates (H, V). All but the last are
convolved. Tokens are taken `CHUNK` at a time, so that the work stays in the processor's cache.
`d_x` is the loss's gradient with respect to x.
"""

from typing import NamedTuple

import numpy as np
import torch

from statebench_lite.training.kernels.vectors import (
    Lanes,
    compiled,
    inlined,
    load,
    save,
    sigmoid,
    total,
    zeros,
)

TAPS, CHUNK = 4, 16
KEY_EPSILON, OUTPUT_EPSILON = np.float32(1e-6), np.float32(1e-5)
_ONE = np.float32(1)
Array = np.ndarray


class Inputs(NamedTuple):
    """What the layer computes from, or the gradients of the same."""

    projected: Array  # (B, T, channels)
    taps: Array  # (TAPS, convolved channels). The last is the present token's
    beta: Array  # (B, T, N H)
    decay: Array  # (B, T, H). Its gradient is that of its logarithm
    scale: Array  # (V), of the output's norm
    memory: Array  # (B, H, K, V)


class Work(NamedTuple):
    """Room for one chunk."""

    mixed: Array  # queries, keys and values, as the memory gets them
    slopes: Array  # of their SiLU
    shrunk: Array  # what gave each query and key a length of 1
    read: Array  # from the memories
    memories: Array  # of one head, before and after each update
    surprises: Array  # each update's value, less what was under its key
    d_mixed: Array
    d_read: Array
    d_convolved: Array  # of the latest TAPS tokens, as a ring

    @classmethod
    def of(cls, given: Inputs) -> "Work":
        _, heads, keys, values = given.memory.shape
        updates, channels = CHUNK * given.beta.shape[2] // heads, given.taps.shape[1]
        wide, read = (CHUNK, channels), (CHUNK, heads * values)
        of_head = (updates + 1, keys, values), (updates, values)
        shapes = wide, wide, wide, read, *of_head, wide, read, (TAPS, channels)
        return cls(*(torch.empty(shape).numpy() for shape in shapes))  # torch aligns them


@inlined
def _first_value(given: Inputs, keys: Lanes) -> int:
    return (given.decay.shape[2] + given.beta.shape[2]) * len(keys)


@inlined
def _activate(given: Inputs, work: Work, b: int, t: int, at: int, lanes: Lanes) -> None:
    """Convolves some channels of one token, and applies SiLU."""
    x = zeros(lanes)
    for back in range(min(TAPS, t + 1)):
        tap = load(given.taps, (TAPS - 1 - back, at), lanes)
        x += tap * load(given.projected, (b, t - back, at), lanes)
    share = sigmoid(x)
    save(work.mixed, (t % CHUNK, at), x * share)
    save(work.slopes, (t % CHUNK, at), share + x * share * (_ONE - share))


@inlined
def _mix(given: Inputs, work: Work, b: int, t: int, keys: Lanes, values: Lanes) -> None:
    first_value = _first_value(given, keys)
    for at in range(0, first_value, len(keys)):
        _activate(given, work, b, t, at, keys)
    for at in range(first_value, given.taps.shape[1], len(values)):
        _activate(given, work, b, t, at, values)
    for at in range(0, first_value, len(keys)):
        key = load(work.mixed, (t % CHUNK, at), keys)
        work.shrunk[t % CHUNK, at] = shrink = _ONE / np.sqrt(total(key * key) + KEY_EPSILON)
        save(work.mixed, (t % CHUNK, at), shrink * key)


@inlined
def _run_head(
    given: Inputs, work: Work, b: int, start: int, head: int, keep: int, keys: Lanes, values: Lanes
) -> None:
    """Runs a chunk from `work.memories[0]`. If `keep` is 0 it overwrites that, and if 1 goes on."""
    heads, mixed, memories = given.decay.shape[2], work.mixed, work.memories
    updates, query = given.beta.shape[2] // heads, head * len(keys)
    for t in range(min(CHUNK, given.beta.shape[1] - start)):
        for n in range(updates):
            step, own = t * updates + n, n * heads + head
            key, value = (heads + own) * len(keys), _first_value(given, keys) + own * len(values)
            kept = _ONE if n else given.decay[b, start + t, head]
            recalled = found = zeros(values)
            for i in range(len(keys)):
                recalled += mixed[t, key + i] * load(memories, (step * keep, i, 0), values)
            surprise = load(mixed, (t, value), values) - kept * recalled
            written = given.beta[b, start + t, own] * surprise
            for i in range(len(keys)):
                cells = kept * load(memories, (step * keep, i, 0), values)
                cells += mixed[t, key + i] * written
                found += mixed[t, query + i] * cells
                save(memories, ((step + 1) * keep, i, 0), cells)
            save(work.surprises, (step, 0), surprise)
            save(work.read, (t, head * len(values)), found)


@inlined
def _norm(work: Work, t: int, at: int, keys: Lanes, values: Lanes) -> float:
    """What scales a head's reading to an RMS of 1. Its query should have been 1 / √K as long."""
    read = load(work.read, (t % CHUNK, at), values)
    mean_square = total(read * read) / np.float32(len(values))
    return _ONE / np.sqrt(mean_square + np.float32(len(keys)) * OUTPUT_EPSILON)


@inlined
def _copy(source: Array, target: Array, values: Lanes) -> None:
    for i in range(len(source)):
        save(target, (i, 0), load(source, (i, 0), values))


@compiled
def forward(
    given: Inputs, work: Work, starts: Array, out: Array, keys: Lanes, values: Lanes
) -> None:
    """Fills `out` (B, T, H V), and `starts` (B, chunks + 1, H, K, V) with the memories between."""
    batch, steps, heads = given.decay.shape
    scale, first_gate = load(given.scale, (0,), values), given.taps.shape[1]
    for b in range(batch):
        for head in range(heads):
            _copy(given.memory[b, head], starts[b, 0, head], values)
        for start in range(0, steps, CHUNK):
            for t in range(start, min(steps, start + CHUNK)):
                _mix(given, work, b, t, keys, values)
            for head in range(heads):
                _copy(starts[b, start // CHUNK, head], work.memories[0], values)
                _run_head(given, work, b, start, head, 0, keys, values)
                _copy(work.memories[0], starts[b, start // CHUNK + 1, head], values)
            for t in range(start, min(steps, start + CHUNK)):
                for at in range(0, out.shape[2], len(values)):
                    gate = load(given.projected, (b, t, first_gate + at), values)
                    read = load(work.read, (t % CHUNK, at), values)
                    normed = _norm(work, t, at, keys, values) * read
                    save(out, (b, t, at), normed * scale * gate * sigmoid(gate))


@inlined
def _output_backwards(
    given: Inputs,
    work: Work,
    d: Inputs,
    d_out: Array,
    b: int,
    t: int,
    at: int,
    keys: Lanes,
    values: Lanes,
) -> None:
    place, scale = (b, t, given.taps.shape[1] + at), load(given.scale, (0,), values)
    gate, d_gated = load(given.projected, place, values), load(d_out, (b, t, at), values)
    share, norm = sigmoid(gate), _norm(work, t, at, keys, values)
    normed, d_scaled = norm * load(work.read, (t % CHUNK, at), values), d_gated * gate * share
    save(d.projected, place, d_gated * normed * scale * (share + gate * share * (_ONE - share)))
    save(d.scale, (0,), load(d.scale, (0,), values) + d_scaled * normed)
    along = total(d_scaled * scale * normed) / np.float32(len(values))
    save(work.d_read, (t % CHUNK, at), norm * (d_scaled * scale - along * normed))


@inlined
def _run_head_backwards(
    given: Inputs, work: Work, d: Inputs, b: int, start: int, head: int, keys: Lanes, values: Lanes
) -> None:
    heads, mixed, memories = given.decay.shape[2], work.mixed, work.memories
    updates, query, d_memory = given.beta.shape[2] // heads, head * len(keys), d.memory[b, head]
    for t in range(min(CHUNK, given.beta.shape[1] - start) - 1, -1, -1):
        d_found = load(work.d_read, (t, head * len(values)), values)
        for i in range(len(keys)):
            cells = load(memories, ((t + 1) * updates, i, 0), values)
            work.d_mixed[t, query + i] = total(d_found * cells)
        for n in range(updates - 1, -1, -1):
            step, own = t * updates + n, n * heads + head
            key, value = (heads + own) * len(keys), _first_value(given, keys) + own * len(values)
            kept, beta = (
                _ONE if n else given.decay[b, start + t, head],
                given.beta[b, start + t, own],
            )
            d_written = d_log_decay = zeros(values)
            for i in range(len(keys)):
                d_cells = load(d_memory, (i, 0), values) + mixed[t, query + i] * d_found
                d_written += mixed[t, key + i] * d_cells
                save(d_memory, (i, 0), d_cells)
            surprise, d_found = load(work.surprises, (step, 0), values), zeros(values)
            written, d_surprise = beta * surprise, beta * d_written
            for i in range(len(keys)):
                cells = kept * load(memories, (step, i, 0), values)
                d_cells = load(d_memory, (i, 0), values)
                d_kept = d_cells - mixed[t, key + i] * d_surprise
                d_log_decay += d_kept * cells
                save(d_memory, (i, 0), kept * d_kept)
                work.d_mixed[t, key + i] = total(d_cells * written - cells * d_surprise)
            save(work.d_mixed, (t, value), d_surprise)
            d.beta[b, start + t, own] = total(d_written * surprise)
            d.decay[b, start + t, head] = total(d_log_decay)  # the first update's stays


@inlined
def _activate_backwards(
    given: Inputs, work: Work, d: Inputs, b: int, t: int, at: int, lanes: Lanes
) -> None:
    slope = load(work.slopes, (t % CHUNK, at), lanes)
    save(work.d_convolved, (t % TAPS, at), slope * load(work.d_mixed, (t % CHUNK, at), lanes))
    x, d_x = load(given.projected, (b, t, at), lanes), zeros(lanes)
    for ahead in range(min(TAPS, given.beta.shape[1] - t)):
        d_later, tap = (
            load(work.d_convolved, ((t + ahead) % TAPS, at), lanes),
            (TAPS - 1 - ahead, at),
        )
        d_x += load(given.taps, tap, lanes) * d_later
        save(d.taps, tap, load(d.taps, tap, lanes) + x * d_later)
    save(d.projected, (b, t, at), d_x)


@inlined
def _mix_backwards(
    given: Inputs, work: Work, d: Inputs, b: int, t: int, keys: Lanes, values: Lanes
) -> None:
    first_value = _first_value(given, keys)
    for at in range(0, first_value, len(keys)):
        key, d_key = (
            load(work.mixed, (t % CHUNK, at), keys),
            load(work.d_mixed, (t % CHUNK, at), keys),
        )
        across = d_key - total(d_key * key) * key
        save(work.d_mixed, (t % CHUNK, at), work.shrunk[t % CHUNK, at] * across)
    for at in range(0, first_value, len(keys)):
        _activate_backwards(given, work, d, b, t, at, keys)
    for at in range(first_value, given.taps.shape[1], len(values)):
        _activate_backwards(given, work, d, b, t, at, values)


@compiled
def backward(
    given: Inputs, work: Work, starts: Array, d_out: Array, d: Inputs, keys: Lanes, values: Lanes
) -> None:
    """Fills `d`, whose taps and scale start at 0, and whose memory starts as the last one's.

    Each chunk is run again, since its memories fit in the cache and a sequence's do not.
    """
    batch, steps, heads = given.decay.shape
    for b in range(batch):
        for start in range((steps - 1) // CHUNK * CHUNK, -1, -CHUNK):
            stop = min(steps, start + CHUNK)
            for t in range(start, stop):
                _mix(given, work, b, t, keys, values)
            for head in range(heads):
                _copy(starts[b, start // CHUNK, head], work.memories[0], values)
                _run_head(given, work, b, start, head, 1, keys, values)
                for t in range(start, stop):
                    _output_backwards(given, work, d, d_out, b, t, head * len(values), keys, values)
                _run_head_backwards(given, work, d, b, start, head, keys, values)
            for t in range(stop - 1, start - 1, -1):
                _mix_backwards(given, work, d, b, t, keys, values)
