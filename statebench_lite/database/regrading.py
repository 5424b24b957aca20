"""Grades stored replies again. No reply is edited: a newer grade is written beside the old one."""

import time
from collections.abc import Iterator
from itertools import groupby, islice

import duckdb
import pyarrow as pa

from statebench_lite import files, store
from statebench_lite.records import GRADE_COLUMNS, GRADER_VERSION, OUR_GRADER, Item, Reply, Row
from statebench_lite.store import folders, views
from statebench_lite.suites import completed, grading

_COMPARED = ("status", "correct", "prediction", "choice_index", "parts_correct")


def regrade(db: store.Store) -> int:
    """One pass over the store, so that its cost grows with the replies and not with the runs."""
    db.refresh()
    runs = {
        run_id: run
        for run_id, run in db.runs.items()
        if any(x.name.startswith("results") for x in db.listing.parts[run_id])
    }
    columns, changed, touched = store.columns_of("results"), 0, []

    def fresh_grades(cursor: duckdb.DuckDBPyConnection) -> Iterator[Row]:
        nonlocal changed
        query = f"""from ({views.stored("results", runs, db.listing.parts)})
            where response is not null or logprobs is not null order by run_id"""
        for chunk in folders.arrow_chunks(cursor, query, 2048):
            for row in chunk.drop("position").to_pylist():
                if new := _new_grade(row, runs[row["run_id"]].options.get("match")):
                    changed += any(new[name] != row[name] for name in _COMPARED)
                    yield new

    def tables(rows: Iterator[Row]) -> Iterator[pa.Table]:
        while chunk := list(islice(rows, 2048)):
            yield files.arrow_table(chunk, columns)

    def write(cursor: duckdb.DuckDBPyConnection) -> None:
        for run_id, rows in groupby(fresh_grades(cursor), key=lambda row: row["run_id"]):
            folders.write_part(db.run_folder(run_id), "results", tables(rows))
            touched.append(run_id)

    db.with_cursor(write)
    for run_id in touched:
        db.compact(run_id)
    return changed


def _new_grade(row: Row, match: str | None) -> Row | None:
    """The row with today's grade, unless it has that already."""
    item, reply = completed(Item.from_row(row), prompt=False), Reply.from_row(row)
    if grading.can_grade(item, reply, match):
        new = grading.stored_grade(item, reply, match=match)
    else:
        new = row | {"grader_version": GRADER_VERSION}
    is_ours = row["graded_by"] == OUR_GRADER and reply.response is not None
    is_stale = is_ours and row["grader_version"] != GRADER_VERSION
    if not is_stale and all(new[name] == row[name] for name in _COMPARED):
        return None
    grade = {name: new[name] for name in GRADE_COLUMNS if name != "chance"}
    return row | grade | {"graded_at": time.time()}
