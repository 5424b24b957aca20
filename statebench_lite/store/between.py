"""Keeps apart the loads of one model that differ in a column which each gives a single value.

No file can show alone that such a column matters, so this follows the store as the overlap does.
"""

from collections import defaultdict
from dataclasses import replace

import polars as pl

from statebench_lite.records import facts_of
from statebench_lite.store.pairs import LABELS, Load
from statebench_lite.store.roles import kept_apart, key_of, role_of


def comparable(loads: list[Load]) -> list[Load]:
    """The loads, with each column that is in the variants of one also in those of the others.

    So a file of one checkpoint is seen to be a part of a file of several.
    """
    labels = {
        (model, column)
        for load in loads
        for model, constants in load.run.constants.items()
        for column, value in constants.items()
        if value is None
    }
    return [_with_labels(load, labels) for load in loads] if labels else loads


def _with_labels(load: Load, labels: set[tuple[str, str]]) -> Load:
    variants, run, keys = [], load.run, ["model", "variant"]
    for model, variant in load.rows[keys].unique().rows():
        values = run.constants.get(model, {}) | run.implied.get(model, {}).get(variant or "", {})
        gained = [x for x, value in values.items() if value and (model, x) in labels]
        facts = [*facts_of(variant), *(f"{key_of(x)}={values[x]}" for x in gained)]
        variants.append((model, variant, ", ".join(sorted(facts)) or None))
    whole = pl.DataFrame(variants, dict.fromkeys([*keys, "whole"], pl.String), orient="row")
    rows = load.rows.join(whole, keys, nulls_equal=True, maintain_order="left")
    return replace(load, rows=rows.with_columns(variant="whole").drop("whole"))


class Between:
    """The facts that each load's variants gain, and the columns that loads are pooled over."""

    def __init__(self, loads: list[Load]) -> None:
        self.facts: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)  # by run and model
        self.pooled: dict[str, set[str]] = defaultdict(set)
        self.warnings: dict[str, set[str]] = defaultdict(set)
        self._unseen: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)  # by `comparable`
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
        return all(self._unseen[first.id, x] != self._unseen[second.id, x] for x in shared)

    def _judge(self, model: str, column: str, values: dict[Load, str | None]) -> None:
        """A value of None says that a load's own rows differ in the column, and are kept apart."""
        single = {load: value for load, value in values.items() if value is not None}
        is_known, key = len(single) < len(values), key_of(column)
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
            if is_known:
                self.facts[load.id, model][key] = value
            elif clash and (names_a_model or not is_one_file):
                self.facts[load.id, model][key] = self._unseen[load.id, model][key] = value
                if not names_a_model:
                    self.warnings[load.id].add(kept_apart(column))
            elif clash or not names_a_model:
                self.pooled[load.id].add(key)
