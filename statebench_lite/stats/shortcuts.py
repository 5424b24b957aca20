"""The floor under a score among choices: the best rule that tracks nothing, on the same rows."""

from collections.abc import Sequence

import polars as pl

from statebench_lite.records import Row

RULE = "rule: "  # begins the name of each column that holds a rule's score on a row's item
UNKNOWN = "items unknown"
NO_FLOOR = "the items are unknown, so chance is not the floor"


def _best_rule(rows: pl.DataFrame, by: list[str]) -> pl.DataFrame:
    """A group of several families takes the best rule of each, and is named after the largest."""
    rules = [name for name in rows.columns if name.startswith(RULE)]
    cell = list(dict.fromkeys([*by, "family"]))
    sums = rows.group_by(cell).agg(
        pl.col(*rules, "n").sum(), is_known=pl.col("audited").fill_null(False).all()
    )
    best = sums.unpivot(rules, index=[*cell, "n", "is_known"], variable_name="_rule")
    best = best.sort("value", "_rule", descending=[True, False]).unique(cell, keep="first")
    known = pl.when(pl.col("is_known").all())
    name = pl.col("_rule").sort_by("n", "_rule").last().str.strip_prefix(RULE)
    return best.group_by(by).agg(
        shortcut=known.then((pl.col("value").sum() / pl.col("n").sum()).round(9)),
        shortcut_rule=known.then(name).otherwise(pl.lit(UNKNOWN)),
    )


def with_shortcuts(table: pl.DataFrame, by: Sequence[str], *sides: pl.DataFrame) -> pl.DataFrame:
    """Adds `shortcut` and `shortcut_rule`, if the rows behind the table have been `audited`.

    Of two sides of a comparison, the one with the higher shortcut counts.
    """
    if not all("audited" in rows and rows["audited"].count() for rows in sides):
        return table
    keys, applies = [*by, "_all"], pl.col("audited").is_not_null().any()
    found = (_best_rule(x.with_columns(_all=0).filter(applies.over(keys)), keys) for x in sides)
    higher = pl.concat(found).sort("shortcut", descending=True, nulls_last=True)
    higher = higher.unique(keys, keep="first")
    table = table.with_columns(_all=0)
    return table.join(higher, keys, "left", nulls_equal=True, maintain_order="left").drop("_all")


def beside_shortcut(row: Row) -> str:
    """How an estimate stands to its shortcut, as a clause. It is empty where none applies."""
    if row.get("shortcut") is None:
        return NO_FLOOR if row.get("shortcut_rule") == UNKNOWN else ""
    score = f"{row['shortcut']:.0%}"
    if "difference" in row:
        return f"they score {row['a']:.0%} and {row['b']:.0%}, and the best shortcut {score}"
    if row["low"] is None:
        return f"the best shortcut scores {score}"
    if row["low"] > row["shortcut"]:
        return f"clearly above the best shortcut ({score})"
    return f"not clearly above the best shortcut ({score}), so no sign of tracking"
