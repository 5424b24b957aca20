"""The store: a folder of runs with immutable Parquet parts, read through in-memory DuckDB views.

Nothing is locked. A part appears by rename, and is deleted only once a merged part holds its rows.
The views drop the duplicates that exist in between, and a query that loses a file looks again.
"""

import shutil
import tempfile
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import polars as pl
import pyarrow as pa

from statebench_lite import files
from statebench_lite.errors import InputError, check_choice
from statebench_lite.parallel import result_of
from statebench_lite.records import Row
from statebench_lite.store import folders, views
from statebench_lite.store.columns import RUNS_VIEW, columns_of
from statebench_lite.store.folders import Run, among, describe_run, quoted, run_name
from statebench_lite.store.listing import Lister, Listing
from statebench_lite.store.overlap import Overlap
from statebench_lite.store.pack import Pack, pack_for
from statebench_lite.store.pairs import Load

__all__ = ["Run", "RunWriter", "Store", "among", "columns_of", "describe_run", "quoted", "run_name"]

_ATTEMPTS = 20
_MERGE_EVERY = 200  # parts
_HIDDEN_COLUMNS = {"run_id": "VARCHAR", "positions": "BIGINT[]"}
_BAD_QUERIES = (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException)
T = TypeVar("T")


class Store:
    """The views `runs`, `items`, `results` and `counts`, which follow the folder as it changes."""

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = files.data_folder(path)
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, and the store is a folder")
        self.runs: dict[str, Run] = {}  # those with rows that count
        self.overlap = Overlap([])
        self.listing = Listing()
        self._connection = duckdb.connect()
        self._connection.execute(
            "set enable_progress_bar = false; set parquet_metadata_cache = true"
        )
        self._lock = threading.Lock()
        self._lister = Lister(self.path / "runs")
        self._pack: Pack | None = None
        self._compared: dict[tuple[Path, ...], pl.DataFrame] = {}
        self.refresh()
        if not self.listing.runs:
            self._create_views(self.listing)

    def run_folder(self, run_id: str) -> Path:
        """Where a run's files are, or will be."""
        return self.path / "runs" / run_id

    def sql(self, query: str, parameters: Any = None) -> pl.DataFrame:
        """Runs a query on what the folder holds now. `parameters` fill `?` or `$name`.

        db.sql("select model, avg(correct::int) from results where length = ? group by all", [64])
        """

        def fetch(cursor: duckdb.DuckDBPyConnection) -> pl.DataFrame:
            relation = cursor.sql(query, params=parameters)
            return pl.DataFrame() if relation is None else _frame(relation)

        return self.with_cursor(fetch)

    def with_cursor(self, action: Callable[[duckdb.DuckDBPyConnection], T]) -> T:
        """Runs `action` on the views, and again if a file is merged away under it."""
        self.refresh()
        for _ in range(_ATTEMPTS):
            seen = self.listing, self._pack
            try:
                with self._connection.cursor() as cursor:  # threads must not share one
                    return _interruptible(action, cursor)
            except _BAD_QUERIES as error:
                raise InputError(str(error)) from None
            except (duckdb.Error, RuntimeError, UnicodeError, pa.ArrowException) as error:
                self.refresh()
                if (self.listing, self._pack) == seen:
                    raise InputError(str(error)) from None
        raise InputError(f"{self.path} kept changing during the query. Try again")

    def holds(self, run_id: str) -> bool:
        """Whether the run is here and whole, even if other loads now stand for its rows."""
        return bool(self.listing.parts.get(run_id))

    def run_warnings(self, run_id: str) -> list[str]:
        """What is still in doubt about a run that counts."""
        own = self.runs[run_id].warnings if run_id in self.runs else []
        return [*own, *self.overlap.warnings.get(run_id, [])]

    def pooled_columns(self, run_id: str) -> list[str]:
        """The columns of a loaded file whose differences its results are added up over."""
        own = self.runs[run_id].pooled if run_id in self.runs else []
        return sorted({*own, *self.overlap.between.pooled[run_id]})

    def adopt(self, folder: Path, run_id: str) -> None:
        """Moves a new run into the store. Beside a copy of it, it moves file by file."""
        target = self.run_folder(run_id)
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            folder.rename(target)
        except OSError:
            if not target.is_dir():
                raise
            for file in sorted(folder.iterdir()):
                file.replace(target / file.name)

    def remove(self, run_id: str) -> Path:
        """Moves a run to a new folder under `removed`, and returns that folder.

        Whatever the run had replaced counts again.
        """
        self.refresh()
        check_choice("run", run_id, self.listing.runs)
        (removed := self.path / "removed").mkdir(exist_ok=True)
        target = Path(tempfile.mkdtemp(prefix=f"{datetime.now(UTC):%Y-%m-%d}-", dir=removed))
        self.run_folder(run_id).rename(target / run_id)
        return target

    def compact(self, run_id: str) -> None:
        """Merges a run's parts, at a cost that does not grow with the store."""
        found = sorted(self.run_folder(run_id).glob("results-*.parquet"))
        try:
            whole = [part for part in found if len(found) > 1 and folders.verified(part)]
        except FileNotFoundError:  # another process is merging them
            return
        folders.merge_parts(whole)

    def refresh(self) -> None:
        """Brings the views up to date."""
        with self._lock:
            for attempts_left in reversed(range(_ATTEMPTS)):
                try:
                    listing = self._lister.listing()
                    if listing != self.listing or (self._pack and not self._pack.path.exists()):
                        self._create_views(listing)
                        self.listing = listing
                    return
                except (FileNotFoundError, duckdb.IOException):  # a merge took a listed file
                    if not attempts_left:
                        raise

    def _loads(self, listing: Listing, runs: dict[str, Run]) -> list[Load]:
        """The loads that the rule on overlaps has to look at. Each is read only once."""
        parts = {x: tuple(listing.parts[x]) for x, run in runs.items() if run.origin == "imported"}
        tables = {x: own[0].name.partition("-")[0] for x, own in parts.items() if own}
        holders = Counter((tables[x], model) for x in tables for model in runs[x].models)
        wanted = [
            x
            for x, table in tables.items()
            if runs[x].repeated_rows or any(holders[table, model] > 1 for model in runs[x].models)
        ]
        for table in ("results", "counts"):
            new = {
                x: runs[x] for x in wanted if tables[x] == table and parts[x] not in self._compared
            }
            if new:
                with self._connection.cursor() as cursor:
                    rows = cursor.sql(views.for_comparison(table, new, listing.parts)).pl()
                by_run = rows.sort("position").partition_by("run_id", as_dict=True)
                self._compared |= {parts[x]: by_run.get((x,), rows.clear()) for x in new}
        return [
            Load(runs[x], tables[x], listing.decisions[x], self._compared[parts[x]]) for x in wanted
        ]

    def _create_views(self, listing: Listing) -> None:
        superseded = {
            old for x, run in listing.runs.items() if listing.parts[x] for old in run.supersedes
        }
        runs = {name: run for name, run in listing.runs.items() if name not in superseded}
        overlap = Overlap(self._loads(listing, runs))
        runs = {name: run for name, run in runs.items() if not overlap.is_covered(name)}
        hidden = [{"run_id": name, "positions": list(overlap.hidden[name])} for name in runs]
        rows = [
            {name: getattr(run, name) for name in RUNS_VIEW} | {"model": model}
            for run in runs.values()
            for model in run.models or (None,)
        ]
        pack = pack_for(self.path / "cache", listing.parts, self._pack)
        view = partial(views.counted, runs=runs, parts=listing.parts, overlap=overlap, pack=pack)
        item_columns = ", ".join(f'"{name}"' for name in columns_of("items"))
        with self._connection.cursor() as cursor:
            cursor.execute(f"""
                begin;
                create or replace table runs as {views.literal(rows, RUNS_VIEW)};
                create or replace table hidden_rows as select run_id, unnest(positions) as position
                    from ({views.literal(hidden, _HIDDEN_COLUMNS)});
                create or replace view results as {view("results")};
                create or replace view counts as {view("counts")};
                create or replace view loaded_items as {view("items")};
                create or replace view items as
                    from (from loaded_items union all select {item_columns} from results)
                    qualify row_number()
                        over (partition by item_id order by answer is null, choices is null) = 1;
                commit""")
        self.runs, self.overlap, self._pack = runs, overlap, pack


def _interruptible(
    action: Callable[[duckdb.DuckDBPyConnection], T], cursor: duckdb.DuckDBPyConnection
) -> T:
    """DuckDB misses Ctrl-C while the calling thread works on the query, so this one only waits."""
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(action, cursor)
        try:
            return result_of(running)
        except KeyboardInterrupt:
            while not wait([running], 0.05).done:  # the query may not have begun yet
                cursor.interrupt()
            raise


def _frame(relation: duckdb.DuckDBPyRelation) -> pl.DataFrame:
    """The result in polars. Types that it lacks become text, and sums ordinary numbers."""
    kinds = [str(kind) for kind in relation.types]
    foreign = ("INTERVAL", "HUGEINT", "BIGNUM", "VARINT", "UNION", "BIT", "TIME WITH TIME ZONE")
    as_text = [
        any(name in kind for name in foreign) and not kind.startswith("ENUM") for kind in kinds
    ]
    if any(as_text):
        names = ['"' + name.replace('"', '""') + '"' for name in relation.columns]
        casts = ["::varchar" if text else "" for text in as_text]
        columns = enumerate(zip(casts, names, strict=True), 1)
        relation = relation.project(", ".join(f"#{at}{cast} as {x}" for at, (cast, x) in columns))
    frame = relation.pl()
    for column, kind in zip(frame.get_columns(), kinds, strict=True):
        if kind.endswith("HUGEINT") or isinstance(column.dtype, pl.Decimal):
            number_type = pl.Float64 if getattr(column.dtype, "scale", 0) else pl.Int64
            number = column.cast(number_type, strict=False)
            if number.null_count() == column.null_count():
                frame = frame.with_columns(number)
    return frame


class RunWriter:
    """Appends graded replies to one run. Its folder appears with the first of them."""

    def __init__(self, db: Store, run_id: str, describe: Callable[[], Run]) -> None:
        self._db, self._run_id, self._describe = db, run_id, describe
        self._folder = db.run_folder(run_id)
        self._recent: list[Path] = []

    def append(self, rows: list[Row]) -> None:
        """Writes the rows as a new part."""
        columns = columns_of("results")
        if undeclared := set().union(*rows) - columns.keys():
            raise InputError(
                f"the measure {min(undeclared)!r} would be lost: add it to its suite's DECLARATION"
            )
        table = files.arrow_table([row | {"run_id": self._run_id} for row in rows], columns)
        if (self._folder / "run.json").exists() and (self._recent or self._run_id in self._db.runs):
            self._recent.append(folders.write_part(self._folder, "results", [table]))
        else:
            self._begin(table)
        if len(self._recent) >= _MERGE_EVERY:
            folders.merge_parts(self._recent)
            self._recent = []

    def _begin(self, table: pa.Table) -> None:
        """A run appears together with its first part, or it would seem to have lost its rows."""
        scratch = files.temporary_beside(self._folder)
        try:
            folders.write_run(scratch, self._describe())
            part = folders.write_part(scratch, "results", [table])
            self._db.adopt(scratch, self._run_id)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        self._recent.append(self._folder / part.name)
