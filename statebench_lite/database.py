"""What `sb.open()` returns: the store, with loading, summaries and regrading."""

import time
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb
import polars as pl
import pyarrow as pa

from statebench_lite import files, stats, store
from statebench_lite.errors import InputError, check_choice
from statebench_lite.records import GRADE_COLUMNS, LEFT_OUT, RESULT_COLUMNS, STATUSES, Item, Reply, Row
from statebench_lite.suites import completed, grading, suite_named

if TYPE_CHECKING:
    from statebench_lite.readers.outcome import LoadReport

# Rows that differ in any of these are different kinds of evidence, so a summary never adds them up.
_NEVER_POOLED = ("suite", "origin", "mode", "stored_as")
_GRADES = ("status", "correct", "prediction", "choice_index", "parts_correct")


class Database(store.Store):
    def __repr__(self) -> str:
        self.refresh()
        return f"<store with {len(self.runs)} runs; views: runs, items, results, counts>"

    def load(
        self,
        *paths: str | Path | Sequence[str | Path],
        model: str | None = None,
        items: str | Path | None = None,
        columns: dict[str, str] | None = None,
        format: str | None = None,
        mode: str | None = None,
        suite: str | None = None,
    ) -> "LoadReport":
        """Loads files, folders and globs: all of them, or none. The report says what was read, matched and added."""
        from statebench_lite.loading import load

        self.refresh()
        flat = [one for path in paths for one in ([path] if isinstance(path, str | Path) else path)]
        return load(self, flat, model, items, columns or {}, {"format": format, "mode": mode, "suite": suite})

    def graded(self, where: str | None = None, columns: str = "*", leave_out: Sequence[str] = LEFT_OUT) -> pl.DataFrame:
        """Results and counts together, as `stats` takes them: `n` replies of which `correct` were right."""
        return self.sql(f"select {columns} from {_graded(leave_out)} where n > 0 and ({where or 'true'})")

    def summary(
        self,
        by: Sequence[str] | str = ("model", "family"),
        where: str | None = None,
        leave_out: Sequence[str] = LEFT_OUT,
    ) -> pl.DataFrame:
        """Accuracy and x50 for each group. Statuses in `leave_out` do not count; any other but `ok` is wrong."""
        given = [part.strip() for part in (by.split(",") if isinstance(by, str) else by)]
        groups = list(dict.fromkeys([*given, *_NEVER_POOLED]))
        keys = [f"key{index}" for index in range(len(groups))]
        statuses = ", ".join(f"count(*) filter (status = '{status}') as {status}" for status in STATUSES[1:])
        cells = self.sql(f"""
            select {", ".join(f"({group}) as {key}" for group, key in zip(groups, keys, strict=True))},
                source_id, length, chance, sum(n)::bigint as n, sum(correct)::bigint as correct, {statuses}
            from {_graded(leave_out)} where {where or "true"} group by all""")
        counted = cells.filter(pl.col("n") > 0)
        table = cells.group_by(keys).agg(pl.col(STATUSES[1:]).sum())
        for estimates in (stats.accuracy(counted, keys), stats.x50(counted, keys)):
            table = table.join(estimates, keys, "left", nulls_equal=True)
        names = {
            key: group if group not in ("n", "correct", "chance") else f"by {group}"
            for key, group in zip(keys, groups, strict=True)
        }
        first = [*keys[: len(set(given))], "n", "correct", "accuracy", "low", "high", "x50", "x50_low", "x50_high"]
        table = table.sort(keys, nulls_last=True).with_columns(pl.col("n", "correct").fill_null(0))
        return table.select(
            *first, "x50_bound", "poor_fit", "chance", "sources", *STATUSES[1:], *keys[len(set(given)) :]
        ).rename(names)

    def check_models(self, names: Sequence[str]) -> None:
        """Refuses a name that the store does not have, which would otherwise give an empty figure."""
        known = self.sql("select distinct model from runs where model is not null order by model")["model"]
        for name in names:
            check_choice("model", name, known)

    def item(self, item_id: str) -> Item:
        """A stored item, with its prompt and answer rebuilt."""
        for view in ("loaded_items", "results"):
            for row in self.sql(f"select * from {view} where item_id = ? limit 1", [item_id]).to_dicts():
                return completed(Item.from_row(row))
        raise InputError(f"the store has no item {item_id!r}")

    def mistakes(self, where: str = "true", parameters: object = None) -> pl.DataFrame:
        """The wrong answers, each with the kinds of single mistake that explain it, or `unexplained`."""
        query = f"""select * from results where status = 'ok' and not correct and recipe is not null and ({where})
            order by model, item_id, mode, attempt"""
        wrong = self.sql(query, parameters)
        found = []
        for row in wrong.iter_rows(named=True):
            item, suite = completed(Item.from_row(row), prompt=False), suite_named(row["suite"])
            prediction = row["prediction"] or grading.grade(item, Reply.from_row(row)).prediction
            found.append((suite and prediction and suite.diagnose(item, prediction)) or ["unexplained"])
        return wrong.with_columns(mistakes=pl.Series(found, dtype=pl.List(pl.String)))

    def regrade(self) -> int:
        """Grades every stored reply again, and returns how many grades changed. Replies are never edited."""
        self.refresh()
        return sum(self._regrade_run(run_id) for run_id in list(self.runs))

    def _regrade_run(self, run_id: str) -> int:
        changed = 0

        def regraded(cursor: duckdb.DuckDBPyConnection) -> Iterator[pa.Table]:
            nonlocal changed
            for chunk in store.arrow_chunks(
                cursor, f"select * from results where run_id = {store.quoted(run_id)}", 2048
            ):
                rows = [new for new in map(_new_grade, chunk.to_pylist()) if new]
                changed += len(rows)
                if rows:
                    yield files.arrow_table(rows, RESULT_COLUMNS)

        def write(cursor: duckdb.DuckDBPyConnection) -> None:
            chunks = regraded(cursor)
            if (first := next(chunks, None)) is not None:
                store.write_part(self.run_folder(run_id), "results", chain([first], chunks))

        self.with_cursor(write)
        self.compact(run_id)
        return changed


def _new_grade(row: Row) -> Row | None:
    item, reply = completed(Item.from_row(row), prompt=False), Reply.from_row(row)
    if not grading.can_grade(item, reply):
        return None
    new = grading.result_row(item, reply)
    if all(new[name] == row[name] for name in _GRADES):
        return None
    return row | {name: new[name] for name in GRADE_COLUMNS if name != "chance"} | {"graded_at": time.time()}


def _graded(leave_out: Sequence[str]) -> str:
    for status in leave_out:
        check_choice("status", status, STATUSES)
    counts = f"status not in ({', '.join(map(store.quoted, ['', *leave_out]))})"
    return f"""(
        select * exclude (correct), 'results' as stored_as, ({counts})::bigint as n,
            ({counts} and coalesce(correct, false))::bigint as correct from results
        union all by name select *, 'counts' as stored_as from counts)"""


def open(path: str | Path | None = None) -> Database:
    """The store at `path`, or else at $STATEBENCH_LITE_DATA, or else at ./data."""
    return Database(path)
