"""Two models on the same items."""

import re

import polars as pl

from statebench_lite import stats
from statebench_lite.database.estimates import Estimates
from statebench_lite.database.selection import Selection, with_who
from statebench_lite.readable import listing
from statebench_lite.records import FAMILY_LABELS, short_name
from statebench_lite.stats.groups import in_order
from statebench_lite.stats.paired import MATCHED_ON, rivals, versus
from statebench_lite.stats.seeds import over_seed_pairs


class Comparison(Estimates):
    """`table` has a row for each difference between two models."""

    def overall(self) -> pl.DataFrame:
        """The table, whose rows already cover all the lengths that were not asked for apart."""
        return self.table

    def findings(self, baselines: bool = False) -> str:
        """A sentence for each difference, and for each score that stands beside a shortcut."""
        lines = []
        for table in self.table, stats.accuracy(self, self.by):
            for row in table.to_dicts():
                if "difference" in row or row.get("shortcut_rule"):
                    place = ", ".join(FAMILY_LABELS.get(row[x], str(row[x])) for x in self.by)
                    lines.append(f"{stats.evidence(row, place and f'on {place},')}.")
        return "\n".join([*lines, *self.notes])


def _side(chosen: Selection, name: str, models: list[str]) -> Selection:
    """One model's rows. A name as a legend has it, like `m (temperature=0)`, picks among them."""
    own = chosen.filter(model=models)
    if any(name == x or name in (short_name(x), x.partition(" [")[0]) for x in models):
        return own
    for fact in name.rpartition(" (")[2].rstrip(")").split(", "):
        having = own.filter(pl.any_horizontal(pl.col("origin", "mode") == fact))
        having = having or own.of_variant(fact)
        if having or "=" in fact:
            own = own.with_rows(own.rows.join(having.rows, own.apart, "semi", nulls_equal=True))
            own.reason = having.reason
    return own


def _obstacle(sides: dict[str, Selection]) -> str:
    """Why two sets of replies have no pairs."""
    for name, own in sides.items():
        if not own.rows["source_id"].count():
            lack = f"The results of {short_name(name)} have no ids"
            return f"{lack}, so they cannot be paired. Load them with item_id."
    first, second = (own.rows for own in sides.values())
    for count, column in enumerate(MATCHED_ON, 1):
        if first.join(second, list(MATCHED_ON[:count]), "semi", nulls_equal=True).is_empty():
            each = ", and ".join(
                f"{short_name(name)} has {listing(own.rows[column].unique().sort())}"
                for name, own in sides.items()
            )
            step = "Run both on one file of items, in one mode."
            return f"They have no {column} in common: {each}. {step}"
    if first.join(second, "source_id", "semi").is_empty():
        return "These two models share no sources. Run both on one file of items."
    each = "; ".join(
        f"{who} has {budget or 'no stated budget'} and the seeds {listing(seeds)}"
        for rows in (first, second)
        for who, budget, seeds in rows.group_by("who", "training_budget", maintain_order=True)
        .agg(pl.col("sample").unique().sort())
        .rows()
    )
    return f"Trained networks are paired only on one budget and seed: {each}."


def _labelled(table: pl.DataFrame) -> pl.DataFrame:
    """With the column `comparison`, which holds whatever tells the comparisons apart."""
    names = ["suite", "mode", "first", "second"]
    names = ["who"] if table["who"].n_unique() > table.select(names).n_unique() else names
    differing = [name for name in names if table[name].n_unique() > 1] or ["who"]
    label = pl.concat_str(differing, separator="; ", ignore_nulls=True)
    return in_order(table, names).with_columns(comparison=label)


def compare(chosen: Selection, models: dict[str, list[str]], by: list[str]) -> Estimates:
    """`models` has two names, each with the stored models that it stands for."""
    sides = {name: _side(chosen, name, own) for name, own in models.items()}
    nothing = Estimates(**vars(chosen.filter(pl.lit(False))), axis=None, by=by)
    if len(sides) < 2 or not all(sides.values()):
        lacks = [own.reason for name, own in sides.items() if chosen.filter(model=models[name])]
        nothing.reason = chosen.reason or " ".join(filter(None, lacks)) or " ".join(chosen.left_out)
        nothing.reason = nothing.reason or "Name two different models."
        return nothing
    rows = pl.concat(own.rows.with_columns(_side=at) for at, own in enumerate(sides.values()))
    both = chosen.with_rows(with_who(rows, chosen.apart))
    named_keys = re.findall(r"(\w+)=", " ".join(models))  # in which the budgets are meant to differ
    pairs = rivals(both, "_side", 0, 1, named_keys)
    if rows["trained_on"].has_nulls():
        table = versus(pairs, by, "correct", "pooled")
    else:
        table = over_seed_pairs(pairs, by, "correct")
    if table.is_empty():
        nothing.reason = _obstacle(sides)
        return nothing
    reply = ["run_id", "item_id", "mode", "attempt", "_side"]
    used = pl.concat(own for pair in pairs for own in pair).unique(reply, maintain_order=True)
    kept = both.with_rows(used.drop("_side"))
    remarks = ["Both accuracies, and so their difference, rest only on items that both answered."]
    if unpaired := rows.height - used.height:
        lack = "replies to items that the other model did not answer"
        kept.left_out.append(f"Left out: {unpaired:,} {lack}.")
    repeats = used.group_by("who", "source_id", *MATCHED_ON).len()
    if repeats.select("who", "len").n_unique() > repeats["who"].n_unique():
        remarks.append("An item counts once, however often it was asked.")
    return Comparison(**vars(kept), table=_labelled(table), axis=None, by=by, remarks=remarks)
