"""What the two objectives on traces share: their conditions, growing lengths and the curriculum."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from statebench_lite.records import FAMILIES, Item, derive_seed
from statebench_lite.suites.traces.making.strict import StrictSource
from statebench_lite.suites.traces.making.trace import RESETS, Trace, matched_traces
from statebench_lite.suites.traces.suite import SUITE
from statebench_lite.training.tasks import Cell, Task

CURRICULUM = "periodic-curriculum"
STRICT = "solvable-strict"
CONDITIONS = (*FAMILIES, CURRICULUM, STRICT)
_BUCKETS = 16


@dataclass(frozen=True, kw_only=True)
class TraceTask(Task):
    """Training on one family, on the curriculum, or on strict Soluble traces."""

    num_values: int
    train_length: int = 256

    @property
    def family(self) -> str:
        """The family of the training traces."""
        return {CURRICULUM: "periodic", STRICT: "solvable"}.get(self.condition, self.condition)

    def for_search(self) -> Self:
        return replace(self, condition="periodic")

    def source(self, num_variables: int, length: int, *seed_parts: object) -> dict[str, Trace]:
        """One source in its four families."""
        size = (derive_seed(*seed_parts), num_variables, self.num_values, length)
        if self.condition == STRICT:
            return StrictSource(*size, RESETS, 0).traces
        return matched_traces(*size)

    def order(self, pool: Sequence[Trace], rng: np.random.Generator) -> np.ndarray:
        """The curriculum has the plain run's traces, dealt out from low to high sensitivity."""
        if self.condition != CURRICULUM:
            return np.arange(len(pool))
        ranked = np.argsort([trace.sensitivity_coverage for trace in pool], kind="stable")
        return np.concatenate([rng.permutation(x) for x in np.array_split(ranked, _BUCKETS)])


def cell_items(cell: Cell, **options: Any) -> list[Item]:
    """A cell's items without their prompts. `options` are its set's."""
    options |= {"family": [cell.family], "lengths": [cell.length], "samples": cell.sources}
    options |= {} if cell.resets is None else {"resets": [cell.resets]}
    sources = SUITE.plans[cell.item_set](**options)
    return [SUITE.build(recipe, False) for recipes in sources for recipe in recipes]
