"""What the two objectives on traces share: their conditions, their traces and the curriculum."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from statebench_lite.records import FAMILIES, Item, Row, derive_seed
from statebench_lite.suites.generate import items
from statebench_lite.suites.traces.making.strict import StrictSource
from statebench_lite.suites.traces.making.trace import RESETS, Trace, matched_traces
from statebench_lite.training.fitting import Batch
from statebench_lite.training.recipe import Recipe
from statebench_lite.training.tasks import Cell, Task

CURRICULUM = "periodic-curriculum"
STRICT = "solvable-strict"
CONDITIONS = (*FAMILIES, CURRICULUM, STRICT)
_BUCKETS = 16


class Draw(NamedTuple):
    """All that decides a source."""

    seed: int
    num_variables: int
    length: int


Rows = list[list[Draw]]  # the sources in each sequence of a batch


@dataclass(frozen=True, kw_only=True)
class TraceTask(Task):
    """Training on one family, on the curriculum, or on strict Soluble traces."""

    num_variables: int | None
    num_values: int
    train_length: int = 256

    @property
    def identity(self) -> Row:
        sizes = {"num_variables": self.num_variables, "num_values": self.num_values}
        return {"objective": self.kind, "train_length": self.train_length, **sizes}

    @property
    def family(self) -> str:
        """The family of the training traces."""
        return {CURRICULUM: "periodic", STRICT: "solvable"}.get(self.condition, self.condition)

    def for_search(self) -> Self:
        return replace(self, condition="periodic")

    def source(self, draw: Draw) -> dict[str, Trace]:
        """One source in its four families."""
        size = (draw.seed, draw.num_variables, self.num_values, draw.length)
        if self.condition == STRICT:
            return StrictSource(*size, RESETS, 0).traces
        return matched_traces(*size)

    @abstractmethod
    def packing(self, length: int, rng: np.random.Generator) -> list[int]:
        """The number of variables of each trace in one sequence."""

    @abstractmethod
    def batch(self, rows: Rows) -> Batch:
        """The tokens and labels of these sources."""

    def rows(self, length: int, count: int, *seed_parts: object) -> Rows:
        """The sources of `count` sequences."""
        rng = np.random.default_rng(derive_seed(self.kind, *seed_parts))
        return [
            [Draw(int(rng.integers(2**63)), n, length) for n in self.packing(length, rng)]
            for _ in range(count)
        ]

    def validation(self) -> Batch:
        return self.batch(self.rows(self.train_length, 16, "validation"))

    def batches(self, recipe: Recipe, seed: int, start: int = 0) -> Iterator[Batch]:
        lengths = self.lengths(recipe.steps, seed)

        def planned(first: int) -> Iterator[Rows]:
            for step, length in enumerate(lengths[first:], first):
                count = max(1, recipe.batch_tokens // self.size(length))
                yield self.rows(length, count, "train", seed, step)

        others = self._by_sensitivity(planned(0), seed) if self.condition == CURRICULUM else {}
        for rows in planned(start):
            yield self.batch([[others.get(draw, draw) for draw in row] for row in rows])

    def _by_sensitivity(self, plan: Iterator[Rows], seed: int) -> dict[Draw, Draw]:
        """The curriculum deals out the plain run's traces of each size from low to high."""
        pools, rng = defaultdict(list), np.random.default_rng(derive_seed(CURRICULUM, seed))
        for draw in (draw for rows in plan for row in rows for draw in row):
            pools[draw.num_variables, draw.length].append(draw)
        dealt: dict[Draw, Draw] = {}
        for pool in pools.values():
            coverage = [self.source(draw)[self.family].sensitivity_coverage for draw in pool]
            buckets = np.array_split(np.argsort(coverage, kind="stable"), _BUCKETS)
            order = np.concatenate([rng.permutation(bucket) for bucket in buckets])
            dealt |= {draw: pool[index] for draw, index in zip(pool, order, strict=True)}
        return dealt


def cell_items(cell: Cell, **options: Any) -> list[Item]:
    """A cell's items without their prompts. `options` are its set's."""
    options |= {"family": cell.family, "lengths": cell.length, "samples": cell.sources}
    options |= {} if cell.resets is None else {"resets": cell.resets}
    return items(cell.item_set, prompts=False, **options)
