"""The store: a folder of runs, each a `run.json` with immutable Parquet parts, read through in-memory DuckDB views.

Nothing is locked. A part appears by rename, and is deleted only once a merged part holds its rows. The views drop
the duplicates that exist in between, and a query that loses a file to a merge looks again.
"""

import glob
import hashlib
import json
import os
import re
import shlex
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import polars as pl
import pyarrow as pa

from statebench_lite import __version__, files
from statebench_lite.errors import InputError, check_choice
from statebench_lite.records import (
    COUNT_COLUMNS,
    ITEM_COLUMNS,
    RESULT_COLUMNS,
    Row,
    canonical_json,
    digest,
    without_secrets,
)

FORMAT_VERSION = 2
TABLES = {"results": RESULT_COLUMNS, "counts": COUNT_COLUMNS, "items": ITEM_COLUMNS}
_RUNS_VIEW = {
    **dict.fromkeys(("run_id", "model", "origin", "revision", "settings", "versions", "command"), "VARCHAR"),
    **dict.fromkeys(("source", "created_at"), "VARCHAR"),
    **dict.fromkeys(("parameters", "format_version"), "BIGINT"),
}
_PART = re.compile(rf"({'|'.join(TABLES)})-([0-9a-f]{{16}})\.parquet")
# One row for each request: its first reply that is not an error, with that reply's newest grade.
_LATEST = """qualify row_number() over (
    partition by run_id, model, mode, item_id, attempt order by reply_status = 'error', replied_at, graded_at desc
) = 1"""
_ALWAYS_VERIFIED_BYTES = 8 * 2**20
_ATTEMPTS = 20
T = TypeVar("T")


class DamagedFileWarning(UserWarning):
    pass


def data_folder(path: str | Path | None = None) -> Path:
    if chosen := path or os.environ.get(files.DATA_VARIABLE):
        return Path(chosen).expanduser().absolute()
    here = Path.cwd()
    return (here.parent if here.name == "notebooks" and not (here / "data").exists() else here) / "data"


def quoted(text: str) -> str:
    """`text` as an SQL string."""
    return "'" + text.replace("'", "''") + "'"


def scan(paths: Iterable[Path]) -> str:
    listed = ", ".join(quoted(glob.escape(str(path))) for path in paths)
    return f"select * from read_parquet([{listed}], hive_partitioning = false)"


def run_name(label: str, *identity: Any) -> str:
    """A folder name that is safe whatever the label holds, and differs when the identity does."""
    slug = re.sub("[^a-z0-9]+", "-", label.lower().replace("±", "-pm").replace("+", "-plus")).strip("-")[-48:]
    return f"{slug.strip('-') or 'run'}-{digest(label, canonical_json(identity), size=12)}"


def describe_run(run_id: str, models: list[str], origin: str, packages: Iterable[str] = (), **details: Any) -> Row:
    """The contents of a `run.json`."""
    from_command_line = Path(sys.argv[0]).stem in ("statebench-lite", "__main__") and "ipykernel" not in sys.modules
    arguments = [without_secrets(argument) for argument in sys.argv[1:]]
    return {
        "format_version": FORMAT_VERSION,
        "run_id": run_id,
        "model": models[0] if len(models) == 1 else None,
        "models": models,
        "origin": origin,
        "versions": {"statebench-lite": __version__} | {name: metadata.version(name) for name in packages},
        "command": shlex.join(["statebench-lite", *arguments]) if from_command_line else None,
        "created_at": datetime.now(UTC).isoformat(timespec="seconds"),
    } | details


def write_run(folder: Path, run: Row) -> None:
    with files.replacing(folder / "run.json") as temporary:
        temporary.write_text(json.dumps(run, indent=1, ensure_ascii=False) + "\n", "utf-8", errors="replace")


def write_part(folder: Path, table: str, chunks: Iterable[pa.Table]) -> Path:
    """Writes one part, named after its checksum."""
    temporary = files.temporary_beside(folder / table)
    try:
        files.write_parquet(temporary, chunks, TABLES[table])
        path = folder / f"{table}-{_checksum(temporary)}.parquet"
        files.publish(temporary, path)
    finally:
        if temporary.exists():
            temporary.unlink()
    return path


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _is_whole(path: Path, thorough: bool) -> bool:
    if thorough or path.stat().st_size <= _ALWAYS_VERIFIED_BYTES:
        return path.stem.endswith(_checksum(path))
    with path.open("rb") as file:
        file.seek(-4, os.SEEK_END)
        return file.read() == b"PAR1"


def arrow_chunks(cursor: duckdb.DuckDBPyConnection, query: str, rows: int = 10_000) -> Iterator[pa.Table]:
    relation = cursor.sql(query)
    reader = getattr(relation, "to_arrow_reader", None) or relation.fetch_arrow_reader  # renamed in DuckDB 1.5
    return (pa.Table.from_batches([batch]) for batch in reader(rows))


def merge_parts(parts: list[Path]) -> None:
    """Replaces result parts of one run with a single part. Gives way if another process is doing the same."""
    if len(parts) < 2:
        return
    try:
        with duckdb.connect() as connection:
            query = f"{scan(parts)} {_LATEST} order by source_id, item_id, model, mode, attempt"
            merged = write_part(parts[0].parent, "results", arrow_chunks(connection, query))
    except (duckdb.Error, OSError, pa.ArrowException):
        if all(part.exists() for part in parts):
            raise
        return
    for part in parts:
        if part != merged:
            part.unlink(missing_ok=True)


class Store:
    """The views `runs`, `items`, `results` and `counts`, which follow the folder as it changes."""

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = data_folder(path)
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, and the store is a folder")
        self.runs: dict[str, Row] = {}
        self.parts: dict[str, list[Path]] = {}
        self._superseded: set[str] = set()
        self._connection = duckdb.connect()
        self._connection.execute("set enable_progress_bar = false")
        self._lock = threading.Lock()
        self._checked: dict[Path, tuple[tuple[int, int], Any]] = {}
        self.refresh(force=True)

    def run_folder(self, run_id: str) -> Path:
        return self.path / "runs" / run_id

    def sql(self, query: str, parameters: Any = None) -> pl.DataFrame:
        """Runs a query on what the folder holds now. `parameters` fill `?` or `$name`."""

        def fetch(cursor: duckdb.DuckDBPyConnection) -> pl.DataFrame:
            relation = cursor.sql(query, params=parameters)
            return pl.DataFrame() if relation is None else relation.pl()

        frame = self.with_cursor(fetch)
        decimals = {name: kind for name, kind in frame.schema.items() if isinstance(kind, pl.Decimal)}
        return frame.cast({name: pl.Float64 if kind.scale else pl.Int64 for name, kind in decimals.items()})

    def with_cursor(self, action: Callable[[duckdb.DuckDBPyConnection], T]) -> T:
        self.refresh()
        for _ in range(_ATTEMPTS):
            seen = self.parts
            try:
                with self._connection.cursor() as cursor:  # threads must not share one
                    return action(cursor)
            except (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException) as error:
                raise InputError(str(error)) from None
            except (duckdb.Error, UnicodeError, pa.ArrowException) as error:
                self.refresh()
                if self.parts == seen:
                    self.refresh(thorough=True)
                if self.parts == seen:
                    raise InputError(str(error)) from None
        raise InputError(f"{self.path} kept changing during the query. Try again")

    def holds(self, run_id: str) -> bool:
        """Whether the run is here and whole, or was replaced by one that has its rows."""
        return bool(self.parts.get(run_id)) or run_id in self._superseded

    def adopt(self, folder: Path) -> None:
        """Moves a finished run into the store. Over a damaged copy of the same run, it moves file by file."""
        target = self.run_folder(folder.name)
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            folder.rename(target)
        except OSError:
            self.refresh()
            if not target.is_dir():
                raise
            if not self.parts.get(folder.name):  # otherwise another process has just loaded the same file
                for file in sorted(folder.iterdir()):
                    file.replace(target / file.name)

    def remove(self, run_id: str) -> Path:
        """Moves a run, and those that it took the place of, to a new folder under `removed`. Returns that folder."""
        self.refresh()
        check_choice("run", run_id, self.runs)
        (self.path / "removed").mkdir(exist_ok=True)
        target = Path(tempfile.mkdtemp(prefix=f"{datetime.now(UTC):%Y-%m-%d}-", dir=self.path / "removed"))

        def move(name: str) -> None:
            for older in (_read_run(self.run_folder(name) / "run.json") or {}).get("supersedes", []):
                if older in os.listdir(self.path / "runs") and older != name:
                    move(older)
            self.run_folder(name).rename(target / name)

        move(run_id)
        return target

    def compact(self, run_id: str) -> None:
        self.refresh()
        merge_parts([part for part in self.parts.get(run_id, []) if part.name.startswith("results")])

    def refresh(self, force: bool = False, thorough: bool = False) -> None:
        with self._lock:
            for attempts_left in reversed(range(_ATTEMPTS)):
                try:
                    runs, parts = self._list(thorough)
                    if force or (runs, parts) != (self.runs, self.parts):
                        self._create_views(runs, parts)
                        self.runs, self.parts = runs, parts
                    return
                except (FileNotFoundError, duckdb.IOException):  # a merge took a file that was just listed
                    if not attempts_left:
                        raise

    def _check(self, path: Path, read: Callable[[Path], Any], again: bool = False) -> Any:
        """What `read` makes of a file, remembered until the file changes. A false value means damage."""
        status = path.stat()
        stamp = (status.st_size, status.st_mtime_ns)
        known = self._checked.get(path)
        if not known or known[0] != stamp or (again and known[1]):
            try:
                value = read(path)
            except PermissionError:
                value = None
            self._checked[path] = known = (stamp, value)
            if not value:
                warnings.warn(f"{path} is damaged or unreadable, and is left out", DamagedFileWarning, stacklevel=1)
        return known[1]

    def _list(self, thorough: bool) -> tuple[dict[str, Row], dict[str, list[Path]]]:
        runs, parts = {}, {}
        root = self.path / "runs"
        for folder in sorted(root.iterdir()) if root.is_dir() else []:
            names = sorted(os.listdir(folder)) if folder.is_dir() else []
            listed = [folder / name for name in names if _PART.fullmatch(name)]
            if "run.json" not in names:
                if listed:
                    warnings.warn(f"{folder} has no run.json, and is left out", DamagedFileWarning, stacklevel=1)
            elif run := self._check(folder / "run.json", _read_run):
                whole = [part for part in listed if self._check(part, lambda p: _is_whole(p, thorough), thorough)]
                runs[folder.name], parts[folder.name] = run, whole
        self._superseded = {old for name, run in runs.items() if parts[name] for old in run.get("supersedes", [])}
        current = [name for name in runs if name not in self._superseded]
        return {name: runs[name] for name in current}, {name: parts[name] for name in current}

    def _create_views(self, runs: dict[str, Row], parts: dict[str, list[Path]]) -> None:
        def union(table: str) -> str:
            by_run = [[part for part in listed if part.name.startswith(table)] for listed in parts.values()]
            # A lone part has no duplicates, so a finished store is read at the speed of its bare files.
            alone = [part for listed in by_run if len(listed) == 1 or table != "results" for part in listed]
            several = [part for listed in by_run if len(listed) > 1 and table == "results" for part in listed]
            selects = [scan(alone)] * bool(alone) + [f"({scan(several)} {_LATEST})"] * bool(several)
            empty = ", ".join(f'null::{kind} as "{name}"' for name, kind in TABLES[table].items())
            return " union all ".join(selects) or f"select {empty} where false"

        rows = [
            run | {"model": model} | {key: json.dumps(run.get(key) or {}) for key in ("settings", "versions")}
            for run in runs.values()
            for model in run["models"] or [None]
        ]
        item_columns = ", ".join(f'"{name}"' for name in ITEM_COLUMNS)
        with self._connection.cursor() as cursor:
            cursor.register("listed_runs", files.arrow_table(rows, _RUNS_VIEW))
            cursor.execute(f"""
                begin;
                create or replace table runs as select * from listed_runs;
                create or replace view results as {union("results")};
                create or replace view counts as {union("counts")};
                create or replace view loaded_items as {union("items")};
                create or replace view items as
                    select * from (select * from loaded_items union all select {item_columns} from results)
                    qualify row_number() over (partition by item_id order by answer is null, choices is null) = 1;
                commit""")


def _read_run(path: Path) -> Row | None:
    try:
        run = json.loads(path.read_bytes())
        if run["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has store format {run['format_version']}, and this statebench-lite reads up to "
                f"{FORMAT_VERSION}. Upgrade statebench-lite, or move that run out of the store"
            )
        files.arrow_table(
            [{name: run.get(name) for name in _RUNS_VIEW if name not in ("settings", "versions")}], _RUNS_VIEW
        )
        return run if all(isinstance(name, str) for name in (run["origin"], *run["models"])) else None
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
