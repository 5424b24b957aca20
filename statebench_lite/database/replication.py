"""Which of a store's results stand for the report's three experiments."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from statebench_lite.database.findings import SIX, Rules
from statebench_lite.database.networks import Networks
from statebench_lite.database.selection import Selection
from statebench_lite.errors import check_range
from statebench_lite.readable import listing
from statebench_lite.records import TRAINING_LABELS
from statebench_lite.store import among

if TYPE_CHECKING:
    from statebench_lite.database import Database

_USUAL = "item_set is distinct from 'strict'"
_TRAINED = """trained_on is not null and coalesce(filler_proportion, 0) <= 0.25
    and coalesce(filler_distraction, 'easy') = 'easy'
    and (variant like '%objective=next-token%' or origin = 'imported')"""
_OF_NETWORKS = "results of networks that were trained by next-token prediction"
_PRETRAINED = "origin <> 'baseline' and trained_on is null"
_IS_OWN_LAYER = "coalesce(variant like '%code=%', false)"
_IS_ONE_OF_SIX = among("architecture", SIX)


def _of_five(chosen: Selection) -> Selection:
    return chosen.without((pl.col("chance") - 0.2).abs() > 1e-9, "to items without five choices")


def _released_first(chosen: Selection) -> Selection:
    is_released = pl.col("item_set").eq_missing("release")
    why = "to our own draws, of models that also have released rows"
    return chosen.without(~is_released & is_released.any().over("model"), why)


@dataclass
class Replication:
    """What `db.replication` returns. Each experiment's rows are chosen on first use."""

    db: "Database"
    frontier_models: Sequence[str]
    where: str

    def _where(self, *conditions: str) -> str:
        return " and ".join(f"({condition})" for condition in (*conditions, _USUAL, self.where))

    def _lack(self, what: str) -> str:
        condition = "" if self.where == "true" else f" where {self.where}"
        return f"The store has no {what}{condition}."

    @cached_property
    def trained(self) -> Selection:
        """The report's six architectures, a user's own layers, and loaded networks.

        `training` is a heading that says what each was trained on.
        """
        is_foreign = "coalesce(variant not like '%objective=%', true)"  # not made by `train`
        named = f"{_IS_ONE_OF_SIX} or {_IS_OWN_LAYER} or {is_foreign}"
        chosen = self.db.select(suite="traces", mode="choice", where=self._where(_TRAINED, named))
        if not chosen:
            chosen.reason = self._lack(_OF_NETWORKS)
        labels = pl.col("trained_on").replace(TRAINING_LABELS)
        return _of_five(chosen).with_columns(training=pl.format("Trained on {}", labels))

    @cached_property
    def choices(self) -> Selection:
        """All the choices of pretrained models on three families, with any filler."""
        where = self._where(_PRETRAINED, "family <> 'solvable'")
        twins = {"format": "replace(format, '-modular', '')"}
        chosen = self.db.select(suite="traces", mode="choice", where=where, define=twins)
        if not chosen:
            chosen.reason = self._lack("results of a pretrained model among five choices")
        return _of_five(chosen)

    @cached_property
    def pretrained(self) -> Selection:
        """The choices without added filler. A model that has released rows keeps only those."""
        chosen = _released_first(self.choices).without_added_filler()
        if chosen.rows.filter(pl.max("num_variables").over("model") <= 4).height:
            chosen.cautions.append("swaps of four variables or fewer form only a soluble group")
        return chosen

    @cached_property
    def written(self) -> Selection:
        """Written answers of the frontier models or, if none is named, of any pretrained model."""
        where = self._where(_PRETRAINED)
        chosen = self.db.select(self.frontier_models, suite="traces", mode="generate", where=where)
        if not chosen and not self.frontier_models:
            chosen.reason = self._lack("written answers of a pretrained model")
        return _released_first(chosen)

    @staticmethod
    def items_behind(chosen: Selection) -> str:
        """What the rows are, to end a sentence: whose draws, how many variables and formats."""
        parts = []
        for (item_set,), rows in chosen.rows.sort("item_set").group_by(
            "item_set", maintain_order=True
        ):
            source = {"release": "released rows", "traces": "our own draws"}.get(item_set)
            sizes = rows["num_variables"].drop_nulls().unique()
            formats = rows.group_by("model").agg(pl.n_unique("format"))["format"]
            text = source or "other items"
            text += f" with {listing(sizes.sort())} variables" if len(sizes) else ""
            fewest, most = min(formats), max(formats)
            count = f"{most} format{'s' if most > 1 else ''}"
            span = count if fewest == most else f"{fewest} to {count}, depending on the model"
            parts.append(f"{text} in {span}")
        return listing(parts)

    def networks(self, learned: float = 0.8) -> Networks:
        """On each task, the budget that most of the six share, and each without any options."""
        where = self._where(_TRAINED, _IS_ONE_OF_SIX, f"not {_IS_OWN_LAYER}")
        chosen = self.db.networks(suite="traces", mode="choice", where=where, learned=learned)
        chosen = chosen.with_rows(_of_five(chosen).rows)
        if not chosen:
            chosen.reason = self._lack(_OF_NETWORKS)
        trial = ["task", "origin", "training_budget"]
        sizes = chosen.rows.group_by(trial).agg(
            pl.n_unique("architecture"), pl.max("tokens_read"), pl.sum("n")
        )
        ranked = sizes.sort(
            "architecture", "tokens_read", "n", *trial, descending=True, nulls_last=True
        )
        rows = chosen.rows.join(
            ranked.unique("task", keep="first"), trial, "semi", nulls_equal=True
        )
        stated = pl.col("variant").str.count_matches("=").fill_null(0)
        return chosen.with_rows(rows.filter(stated == stated.min().over("task", "architecture")))

    def findings(
        self,
        sensitivity: pl.DataFrame,
        high: float = 0.8,
        perfect: float = 0.9,
        margin: float = 0.1,
    ) -> pl.DataFrame:
        """A verdict on each finding. `sensitivity` has the `coverage` of each `family`'s traces.

        Accuracy over `high` is doing well, and two within `margin` of each other are alike.
        """
        for name, level in ("high", high), ("perfect", perfect), ("margin", margin):
            check_range(f"the level `{name}`", level, 0, 1)
        frontier = self.written
        if not self.frontier_models:
            frontier = frontier.filter(pl.lit(False))
            frontier.reason = "No frontier model was run, or none is named in frontier_models."
        best = self.db.estimates(self.pretrained, by=["family", "format"]).best("format")
        results = (self.networks(high), self.pretrained, best, frontier, sensitivity)
        return Rules(*results, high, perfect, margin).table()
