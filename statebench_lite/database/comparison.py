"""Two models on the same sources."""

from itertools import product

import polars as pl

from statebench_lite import stats
from statebench_lite.database.estimates import Estimates
from statebench_lite.database.selection import Selection, find_models, listing
from statebench_lite.records import short_name
from statebench_lite.store import Store

_MATCHED = ("suite", "mode", "family", "format", "length")


def _side(chosen: Selection, db: Store, name: str) -> pl.DataFrame:
    """One model's rows. A name such as `m (temperature=0)`, as a legend has it, picks among its variants."""
    models = find_models(db, name)[name]
    rows = chosen.rows.filter(pl.col("model").is_in(models))
    details = (
        name.rpartition(" (")[2].rstrip(")").split(", ")
        if name not in map(short_name, models)
        else []
    )
    for fact in (detail for detail in details if detail and name not in models):
        having = rows.filter(
            (pl.lit(", ") + pl.col("variant") + pl.lit(",")).str.contains(
                f", {fact},", literal=True
            )
        )
        rows = having if having.height else rows
    return rows


def _obstacle(sides: dict[str, pl.DataFrame]) -> str:
    """Why two sets of replies have no pairs."""
    for name, rows in sides.items():
        if not rows["source_id"].count():
            return f"The results of {short_name(name)} have no ids, so they cannot be paired. Load them with item_id."
    first, second = sides.values()
    for count in range(1, len(_MATCHED) + 1):
        if first.join(second, list(_MATCHED[:count]), "semi", nulls_equal=True).is_empty():
            column = _MATCHED[count - 1]
            each = [
                f"{short_name(x)} has {listing(rows[column].unique().sort())}"
                for x, rows in sides.items()
            ]
            return f"They have no {column} in common: {', and '.join(each)}. Run both on one file of items, in one mode."
    return "These two models share no sources. Run both on one file of items."


def compare(chosen: Selection, db: Store, first: str, second: str, by: list[str]) -> Estimates:
    sides = {name: _side(chosen, db, name) for name in (first, second)}
    found = Estimates(**vars(chosen), axis=None, by=by)
    found.rows = chosen.rows.clear()
    if len(sides) < 2 or any(rows.is_empty() for rows in sides.values()):
        found.reason = chosen.reason or " ".join(chosen.left_out) or "Name two different models."
        return found
    # Each pair of variants is a comparison of its own, and so is each mode.
    parts, used = [], []
    for own, other in product(
        *(rows.partition_by("model", "variant", "origin") for rows in sides.values())
    ):
        rows = pl.concat([own.with_columns(side=0), other.with_columns(side=1)])
        table = stats.paired(
            rows.drop("model"), "side", 0, 1, list(dict.fromkeys(["suite", "mode", *by]))
        )
        labels = {
            name: pl.lit(x[0], pl.String)
            for name, x in (("first", own["variant"]), ("second", other["variant"]))
        }
        parts.append(table.with_columns(**labels))
        shared = own.join(other, ["source_id", *_MATCHED], "semi", nulls_equal=True).select(
            "source_id", *_MATCHED
        )
        used.append(
            rows.drop("side").join(
                shared.drop_nulls("source_id"), shared.columns, "semi", nulls_equal=True
            )
        )
    found.table = pl.concat(parts).sort("first", "second", "suite", "mode", maintain_order=True)
    if found.table.is_empty():
        found.reason = _obstacle(sides)
        return found
    differing = [
        name for name in ("suite", "mode", "first", "second") if found.table[name].n_unique() > 1
    ] or ["mode"]
    found.table = found.table.with_columns(
        comparison=pl.concat_str(differing, separator="; ", ignore_nulls=True)
    )
    found.rows = pl.concat(used).unique(
        ["run_id", "item_id", "mode", "attempt"], maintain_order=True
    )
    if unpaired := sum(rows.height for rows in sides.values()) - found.rows.height:
        found.left_out = [
            *found.left_out,
            f"Left out: {unpaired:,} replies to items that the other model did not answer.",
        ]
    return found
