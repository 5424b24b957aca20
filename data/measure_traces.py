"""Writes the two tables about single traces that are too slow to compute in a notebook.

python data/measure_traces.py [shortcuts] [release]

Run the first again after adding runs on new items, which are otherwise scored on first use.
"""

import sys
from pathlib import Path

import polars as pl

import statebench_lite as sb
from statebench_lite.database import shortcuts

DATA = Path(__file__).parent


def score_shortcuts() -> None:
    """The audit's rules on every trace item on which a shipped run made a choice."""
    db = sb.open(DATA)
    keys = db.sql(f"select distinct {shortcuts.ITEM_KEY} from results").to_series().drop_nulls()
    shortcuts.scored(db, keys.to_list()).sort("item_key").write_parquet(shortcuts.SHIPPED)


def measure_release() -> None:
    """The size and the sensitivity of every trace of the released set."""
    table = sb.tables.coverage("release").drop("source_id", "length", "num_resets")
    table.with_columns(pl.col("coverage").round(6)).write_csv(DATA / "computed/release_traces.csv")


if __name__ == "__main__":
    jobs = {"shortcuts": score_shortcuts, "release": measure_release}
    for name in sys.argv[1:] or jobs:
        jobs[name]()
