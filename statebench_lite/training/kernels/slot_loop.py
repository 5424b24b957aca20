"""Slots as compiled loops: with soft addresses and their gradients, and with hard ones.

Shapes: B sequences, T tokens, N slots, and H heads. An address is a weight for each slot, and last
for the spare place. `d_x` is the loss's gradient with respect to x.
"""

from typing import Any

import numpy as np

from statebench_lite.training.kernels.vectors import (
    Lanes,
    compiled,
    inlined,
    load,
    save,
    total,
    zeros,
)

WRITE, SOURCE, QUERY = range(3)
Array = np.ndarray


@inlined
def _run_moves(
    addresses: Array, values: Array, memories: Array, moved: Array, read: Array, lanes: Lanes
) -> None:
    """One sequence: addresses (T, 3, N + 1), values (T, size) and memories (T + 1, N, size)."""
    slots = memories.shape[1]
    for t in range(len(values)):
        value, found = addresses[t, SOURCE, slots] * load(values, (t, 0), lanes), zeros(lanes)
        for i in range(slots):
            value += addresses[t, SOURCE, i] * load(memories, (t, i, 0), lanes)
        for i in range(slots):
            held = load(memories, (t, i, 0), lanes)
            held += addresses[t, WRITE, i] * (value - held)
            found += addresses[t, QUERY, i] * held
            save(memories, (t + 1, i, 0), held)
        save(moved, (t, 0), value)
        save(read, (t, 0), found)


@compiled
def one_move(
    addresses: Array, values: Array, memories: Array, moved: Array, read: Array, lanes: Lanes
) -> None:
    """Fills `read` (B, T, size). `memories[0]` is 0, and the rest and `moved` are room to work."""
    for b in range(len(values)):
        _run_moves(addresses[b], values[b], memories, moved, read[b], lanes)


@compiled
def one_move_backwards(
    addresses: Array,
    values: Array,
    memories: Array,
    moved: Array,
    d_read: Array,
    d_addresses: Array,
    d_values: Array,
    d_memories: Array,
    lanes: Lanes,
) -> None:
    """Fills the last three, which start at 0. `d_memories` is (B, N, size)."""
    slots = memories.shape[1]
    for b in range(len(values)):
        _run_moves(addresses[b], values[b], memories, moved, d_values[b], lanes)
        address, d_address, d_memory = addresses[b], d_addresses[b], d_memories[b]
        for t in range(values.shape[1] - 1, -1, -1):
            value, d_found = load(moved, (t, 0), lanes), load(d_read, (b, t, 0), lanes)
            d_value = zeros(lanes)
            if total(d_found * d_found):  # most tokens have no label
                for i in range(slots):
                    d_address[t, QUERY, i] = total(d_found * load(memories, (t + 1, i, 0), lanes))
                    d_held = load(d_memory, (i, 0), lanes) + address[t, QUERY, i] * d_found
                    save(d_memory, (i, 0), d_held)
            for i in range(slots):
                d_value += address[t, WRITE, i] * load(d_memory, (i, 0), lanes)
            for i in range(slots):
                held, d_held = load(memories, (t, i, 0), lanes), load(d_memory, (i, 0), lanes)
                d_address[t, WRITE, i] = total(d_held * (value - held))
                d_address[t, SOURCE, i] = total(d_value * held)
                d_held = d_held - address[t, WRITE, i] * d_held
                save(d_memory, (i, 0), d_held + address[t, SOURCE, i] * d_value)
            d_address[t, SOURCE, slots] = total(d_value * load(values, (b, t, 0), lanes))
            save(d_values, (b, t, 0), address[t, SOURCE, slots] * d_value)


@compiled
def follow_one_move(addresses: Array, held: Array, read: Array) -> None:
    """Says where each value comes from, under hard addresses (B, T, 3). No number is computed.

    Origins 0 to N - 1 are the slots at the start, N is nothing, and N + 1 + t is token t's value.
    `held` (B, N + 1) has the origins in the slots, and `read` (B, T) gets those that are read.
    """
    spare = held.shape[1] - 1
    for b in range(len(read)):
        for t in range(read.shape[1]):
            target, source = addresses[b, t, WRITE], addresses[b, t, SOURCE]
            if target != spare:
                held[b, target] = spare + 1 + t if source == spare else held[b, source]
            read[b, t] = held[b, addresses[b, t, QUERY]]


@compiled
def all_move(kinds: Array, moves: Array, memories: Array, heads: Lanes) -> None:
    """Fills `memories` (B, T, N, size, H) from its first token on.

    `kinds` (B, T) gives each token's row in `moves` (kinds, N, N, H), which has the share that goes
    from slot j to slot i. The heads lie side by side in one vector.
    """
    batch, steps, slots, size, _ = memories.shape
    for b, t, i, c in np.ndindex(batch, steps - 1, slots, size):
        held, kind = zeros(heads), kinds[b, t + 1]
        for j in range(slots):
            held += load(moves, (kind, j, i, 0), heads) * load(memories, (b, t, j, c, 0), heads)
        save(memories, (b, t + 1, i, c, 0), held)


@inlined
def _add(array: Array, index: Any, row: Any, lanes: Lanes) -> None:
    save(array, index, load(array, index, lanes) + row)


@compiled
def all_move_backwards(
    kinds: Array, moves: Array, memories: Array, d_memories: Array, d_moves: Array, heads: Lanes
) -> None:
    """Fills `d_moves`, which starts at 0, and adds to `d_memories` what later tokens make of it."""
    batch, steps, slots, size, _ = memories.shape
    for b, back, i, c in np.ndindex(batch, steps - 1, slots, size):
        t = steps - 1 - back
        kind, d_held = kinds[b, t], load(d_memories, (b, t, i, c, 0), heads)
        for j in range(slots):
            move, before = (kind, j, i, 0), (b, t - 1, j, c, 0)
            _add(d_memories, before, load(moves, move, heads) * d_held, heads)
            _add(d_moves, move, load(memories, before, heads) * d_held, heads)


@compiled
def follow_all_moves(kinds: Array, targets: Array, places: Array) -> None:
    """Fills `places` (B, T, N, H) with the slot that each slot's first value has got to."""
    for b, t, i, head in np.ndindex(places.shape):
        places[b, t, i, head] = targets[kinds[b, t], places[b, t - 1, i, head], head] if t else i
