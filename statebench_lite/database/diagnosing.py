"""Stored replies, diagnosed: the mistakes behind wrong answers, and where working went wrong."""

from dataclasses import replace

import polars as pl

from statebench_lite.database.selection import Selection
from statebench_lite.records import Item, Reply, Row
from statebench_lite.store import Store, among
from statebench_lite.suites import completed, grading, suite_named

# Whether an empty `lost_at` means "never wrong". `train` records it where it labels every step.
RECORDS_LOST_AT = pl.col("lost_at").is_not_null().any().over("model", "variant") | (
    (pl.col("origin") == "measured")
    & pl.col("variant").str.contains("recipe=")
    & ~pl.col("variant").str.contains("objective=next-token")
).fill_null(False)
_REPLY = ["run_id", "item_id", "mode", "attempt"]
_ORDER = "order by model, item_id, mode, attempt"


def _behind(db: Store, chosen: Selection, where: str) -> pl.DataFrame:
    """A selection's rows of `results` that also meet `where`, each with its `who`."""
    runs = among("run_id", chosen.rows["run_id"].unique())
    stored = db.sql(f"from results where {runs} and {where} {_ORDER}")
    return stored.join(chosen.rows.select(*_REPLY, "who"), _REPLY, maintain_order="left")


def _kinds_of_mistake(row: Row) -> list[str]:
    item, suite = completed(Item.from_row(row), prompt=False), suite_named(row["suite"])
    prediction = row["prediction"] or grading.grade(item, Reply.from_row(row)).prediction
    if not (suite and prediction):
        return ["no answer stored"]
    return suite.diagnose(item, prediction) or ["unexplained"]


def mistakes(db: Store, where: str | Selection, parameters: object) -> pl.DataFrame:
    """`Database.mistakes`."""
    is_wrong = "status = 'ok' and not correct and recipe is not null"
    if isinstance(where, Selection):
        wrong = _behind(db, where, is_wrong)
    else:
        wrong = db.sql(f"from results where {is_wrong} and ({where}) {_ORDER}", parameters)
    kinds = map(_kinds_of_mistake, wrong.iter_rows(named=True))
    return wrong.with_columns(mistakes=pl.Series(list(kinds), dtype=pl.List(pl.String)))


def _followed(row: Row) -> tuple[str | None, int | None]:
    suite, item = suite_named(row["suite"]), Item.from_row(row)
    return suite.follow(item, row["text"]) if suite and suite.follow else (None, None)


def with_working(db: Store, chosen: Selection) -> Selection:
    """`Database.working`."""
    is_long = "regexp_matches(concat(reasoning, response), '\\n|.{200}')"
    written = _behind(db, chosen, f"recipe is not null and trained_on is null and {is_long}")
    text = pl.concat_str("reasoning", "response", separator="\n", ignore_nulls=True)
    written = written.with_columns(text=text)
    followed = list(map(_followed, written.iter_rows(named=True)))
    verdicts = pl.DataFrame(followed, {"working": pl.String, "found_at": pl.Int64}, orient="row")
    rows = chosen.rows.drop("working", strict=False)  # a variant may have that key
    found = written.select(*_REPLY, *verdicts, "text")
    rows = rows.join(found, _REPLY, "left", maintain_order="left")
    kept_track = pl.col("lost_at").is_null()
    recorded = pl.when(kept_track).then(pl.lit("tracked rightly")).otherwise(pl.lit("lost track"))
    read = pl.col("working").fill_null("no working")
    verdict = pl.when(RECORDS_LOST_AT).then(recorded).otherwise(read)
    rows = rows.with_columns(working=verdict, lost_at=pl.coalesce("lost_at", "found_at"))
    return replace(chosen, rows=rows.drop("found_at"))
