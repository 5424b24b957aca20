"""Gives each choice on a trace the scores that the audit's rules get on the same item.

Scoring an item means drawing its trace again. So scores are kept under a hash of the item's
content: for the shipped runs in a table that ships, and for others in the store's cache.
"""

import sys
from contextlib import suppress
from pathlib import Path

import polars as pl

from statebench_lite import files
from statebench_lite.errors import InputError
from statebench_lite.records import CORE_COLUMNS, Item
from statebench_lite.stats.shortcuts import RULE
from statebench_lite.store import Store

SHIPPED = files.starter_folder() / "data" / "computed" / "shortcuts.parquet"
_CACHE = "cache/shortcuts-1.parquet"  # raise the number whenever a rule changes
_SLOW = 2_000  # items
# SQL. It is null where no shortcut applies, and matches nothing where the item is not known.
ITEM_KEY = """if(suite = 'traces' and mode = 'choice', coalesce(
    left(md5(recipe || array_to_string(choices, '|') || correct_choice_index), 16), ''), null)"""

# These compare the choices with each other, which only a lettered prompt allows.
SIDE_BY_SIDE = ("A: most like the other choices", "least like the other choices", "B, then A")
# Where no value ever moves, these read the very values that are asked for.
RECALL = ("last literal", "starting state", "parity of the swaps")
# The audit's replay of the last statements is not here, since it does track them.
RULES = (
    "B: last target equals TMP",
    "C: last two statements",
    "D: whole answer from the tail",
    *RECALL,
    *SIDE_BY_SIDE,
)
_SCHEMA = {"item_key": pl.String} | dict.fromkeys(RULES, pl.Float64)


def scored(db: Store, keys: list[str]) -> pl.DataFrame:
    """Each rule's score on each of these items, less those that the audit cannot read."""
    from statebench_lite.suites.traces.measuring.audit import audit

    if len(keys) > _SLOW:
        print(f"Scoring the shortcuts on {len(keys):,} items. This is done once.", file=sys.stderr)
    columns = ", ".join(name for name in CORE_COLUMNS if name != "prompt")
    query = f"""select distinct on (item_key) {ITEM_KEY} as item_key, {columns} from results
        where item_key in (select unnest(?::varchar[])) order by source_id, item_key"""
    rows = []
    for row in db.sql(query, [keys]).iter_rows(named=True):
        with suppress(InputError):
            scores = audit([Item.from_row(row)])["rule", "score"]
            rows.append({"item_key": row["item_key"], **dict(scores.rows())})
    return pl.DataFrame(rows, _SCHEMA)


def _read(path: Path) -> pl.DataFrame:
    try:
        return pl.read_parquet(path, columns=list(_SCHEMA), glob=False)
    except (OSError, pl.exceptions.PolarsError):
        return pl.DataFrame(schema=_SCHEMA)


def _scores(db: Store, keys: pl.Series) -> pl.DataFrame:
    cached = _read(db.path / _CACHE)
    known = pl.concat([_read(SHIPPED), cached])
    missing = sorted({*keys.drop_nulls().unique()} - {"", *known["item_key"]})
    if missing and (new := scored(db, missing)).height:
        known = pl.concat([known, new])
        with suppress(OSError), files.replacing(db.path / _CACHE) as temporary:  # if it may write
            pl.concat([cached, new]).write_parquet(temporary)
    return known.unique("item_key")


def with_rule_scores(db: Store, rows: pl.DataFrame) -> pl.DataFrame:
    """Replaces `item_key` by the scores of the rules that the row's model could have used.

    `audited` is false where the item is unknown, and null where the row is no choice on a trace.
    """
    if not rows["item_key"].count():
        return rows.drop("item_key")
    scores = _scores(db, rows["item_key"]).rename({rule: RULE + rule for rule in RULES})
    rows = rows.join(scores.with_columns(audited=True), "item_key", "left", maintain_order="left")
    is_lettered = pl.col("stored_variant").str.contains("scoring=letter")
    values_move = ~pl.col("family").is_in(["r-trivial", "aperiodic"])
    return rows.with_columns(
        *(pl.when(is_lettered).then(pl.col(RULE + rule)) for rule in SIDE_BY_SIDE),
        *(pl.when(values_move).then(pl.col(RULE + rule)) for rule in RECALL),
        pl.col("chance").alias(f"{RULE}guessing"),
        audited=pl.when(pl.col("item_key").is_not_null()).then(pl.col("audited").fill_null(False)),
    ).drop("item_key")
