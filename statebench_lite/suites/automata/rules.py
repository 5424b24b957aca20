"""Life-like rules on a torus, and Wolfram's rules on a ring.

A board is an array of 0 and 1, and a ring is a board with one row.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from statebench_lite.errors import InputError

WRONG_BOUNDARIES = {"dead edges": "constant", "repeated edges": "edge"}  # numpy's names for them
_MAX_FLIP_WORK = 2 * 10**9


@dataclass(frozen=True)
class Rule:
    """A table of new values: by a ring's three cells, or by 9 * cell + live neighbours."""

    name: str
    table: tuple[int, ...]

    @classmethod
    def named(cls, name: str) -> "Rule":
        """The rule for a name like `B3/S23`, `ECA110` or `30`."""
        wolfram = re.fullmatch(r"(?:ECA|RULE|W)?(\d{1,3})", name.upper())
        if wolfram and (number := int(wolfram[1])) < 256:
            return cls(f"ECA{number}", tuple(number >> pattern & 1 for pattern in range(8)))
        if life := re.fullmatch(r"B([0-8]{0,9})/S([0-8]{0,9})", name.upper()):
            born, survive = ("".join(sorted(set(counts))) for counts in life.groups())
            table = tuple(int(str(n) in counts) for counts in (born, survive) for n in range(9))
            return cls(f"B{born}/S{survive}", table)
        raise InputError(
            f"unknown automaton {name!r}. "
            "Use LIFE, DAYNIGHT, a rule like B36/S23, or ECA0 to ECA255"
        )

    @property
    def on_ring(self) -> bool:
        """Whether it is one of Wolfram's rules."""
        return len(self.table) == 8

    def step(self, boards: np.ndarray, boundary: str = "wrap") -> np.ndarray:
        """One step of a board, or of a stack of them."""
        rows, columns = boards.shape[-2:]
        margins = [(0, 0)] * (boards.ndim - 2) + [(0, 0) if self.on_ring else (1, 1), (1, 1)]
        padded = np.pad(boards, margins, boundary)  # type: ignore[call-overload]
        if self.on_ring:
            index = 4 * padded[..., :-2] + 2 * boards + padded[..., 2:]
        else:
            shifts = product(range(3), repeat=2)
            index = 8 * boards + sum(padded[..., r : r + rows, c : c + columns] for r, c in shifts)
        return np.array(self.table, np.uint8)[index]

    def evolution(
        self, board: np.ndarray, steps: int, boundary: str = "wrap"
    ) -> Iterator[np.ndarray]:
        """The board after 0, 1, ... `steps` steps."""
        yield board
        for _ in range(steps):
            yield (board := self.step(board, boundary))

    def describe(self, shape: tuple[int, ...]) -> str:
        """The rule in the words of a prompt, for a board of this shape."""
        if self.on_ring:
            table = ", ".join(
                f"{pattern:03b} -> {self.table[pattern]}" for pattern in reversed(range(8))
            )
            return (
                f"A ring of {shape[1]} cells is written as one row, so its first and last cells "
                "are neighbours. In one step all cells change at once. Read a cell's left "
                f"neighbour, the cell and its right neighbour, and look up its new value:\n{table}"
            )
        born, survive = (", ".join(counts[1:]) or "(none)" for counts in self.name.split("/"))
        return (
            f"A grid has {shape[0]} rows and {shape[1]} columns. It wraps around: the top row "
            "touches the bottom row, and the first column touches the last. In one step all cells "
            "change at once. Count the 1s among a cell's eight neighbours.\n"
            f"A 0 becomes 1 if the count is one of: {born}.\n"
            f"A 1 stays 1 if the count is one of: {survive}.\nEvery other cell becomes 0."
        )


def to_rows(board: np.ndarray) -> list[str]:
    """A board as one string of digits for each row."""
    return [(row + ord("0")).tobytes().decode() for row in board]


def to_board(rows: list[str]) -> np.ndarray:
    """The board whose rows are these strings of digits."""
    return np.array([list(map(int, row)) for row in rows], np.uint8)


def explanations(
    rule: Rule, start: np.ndarray, steps: int, stated: np.ndarray
) -> list[tuple[str, str]]:
    """Every single mistake that ends in `stated`, as its kind and its details."""
    found = [
        ("earlier step" if step < steps else "later step", f"the state after {step} steps")
        for step, board in enumerate(rule.evolution(start, 2 * steps))
        if step != steps and np.array_equal(board, stated)
    ]
    for name, boundary in WRONG_BOUNDARIES.items():
        *_, final = rule.evolution(start, steps, boundary)
        if np.array_equal(final, stated):
            found.append(("wrong boundary", name))
    if (start.size * (steps + 1)) ** 2 > _MAX_FLIP_WORK:
        return [*found, ("too large to search for a flipped cell", "")]
    flips = np.eye(start.size, dtype=np.uint8).reshape(-1, *start.shape)
    flawed = flips[:0]
    for board in rule.evolution(start, steps):
        flawed = np.concatenate([rule.step(flawed) if len(flawed) else flawed, board ^ flips])
    for index in np.flatnonzero((flawed == stated).all(axis=(1, 2))):
        step, row, column = np.unravel_index(index, (steps + 1, *start.shape))
        found.append(
            ("one flipped cell", f"row {row + 1}, column {column + 1}, after {step} steps")
        )
    return found
