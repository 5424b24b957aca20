"""Keeps apart the loads of one model that differ in a column which each gives a single value.

No file can show alone that such a column matters, so this follows the store as the overlap does.
"""

from collections import defaultdict

import polars as pl

from statebench_lite.store.pairs import LABELS, Load
from statebench_lite.store.roles import kept_apart, key_of, role_of


class Between:
    """The facts that each load's variants gain, and the columns that loads are pooled over."""

    def __init__(self, loads: list[Load]) -> None:
        self.facts: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)  # by run and model
        self.pooled: dict[str, set[str]] = defaultdict(set)
        self.warnings: dict[str, set[str]] = defaultdict(set)
        stated: dict[tuple[str, str], dict[Load, str | None]] = defaultdict(dict)
        for load in loads:
            for model, constants in load.run.constants.items():
                for column, value in constants.items():
                    stated[model, column][load] = value
        for (model, column), values in sorted(stated.items()):
            if len(set(values.values())) > 1:
                self._judge(model, column, values)

    def tells_apart(self, first: Load, second: Load) -> bool:
        """Whether the two have no variant in common, for the facts that they have gained."""
        shared = set(first.run.models) & set(second.run.models)
        return all(self.facts[first.id, x] != self.facts[second.id, x] for x in shared)

    def _judge(self, model: str, column: str, values: dict[Load, str | None]) -> None:
        """A value of None says that a load's own rows differ in the column, and are kept apart."""
        single = {load: value for load, value in values.items() if value is not None}
        is_known = len(single) < len(values)
        names_a_model = role_of(column, single.values()) == "model"
        # Another column may only follow the family or the length, or a file as it grows.
        cell = ["variant"] if names_a_model else [*LABELS, "family", "length"]
        rows = pl.concat(
            load.rows.filter(model=model).select(*cell, value=pl.lit(value)).unique()
            for load, value in single.items()
        )
        clash = rows.select(pl.col("value").n_unique().over(cell).max()).item() > 1
        is_one_file = len({load.run.path for load in values}) == 1
        for load, value in single.items():
            if is_known or (clash and (names_a_model or not is_one_file)):
                self.facts[load.id, model][key_of(column)] = value
                if not (is_known or names_a_model):
                    self.warnings[load.id].add(kept_apart(column))
            elif clash or not names_a_model:
                self.pooled[load.id].add(key_of(column))
