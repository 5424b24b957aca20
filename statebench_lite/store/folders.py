"""A run on disk: its `run.json`, its immutable Parquet parts, and the user's decisions on it."""

import glob
import hashlib
import json
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

import duckdb
import pyarrow as pa
from pydantic import TypeAdapter, ValidationError

from statebench_lite import __version__, files
from statebench_lite.errors import InputError
from statebench_lite.records import Row, canonical_json, digest, without_secrets
from statebench_lite.store.columns import TABLES, columns_of

FORMAT_VERSION = 3
PART = re.compile(rf"({'|'.join(TABLES)})-([0-9a-f]{{16}})\.parquet")
DECISION = re.compile(r"decision-[0-9a-f]{16}\.json")
# One row for each request: its first reply that is not an error, with that reply's newest grade.
LATEST = """qualify row_number() over (
    partition by run_id, model, mode, item_id, attempt
    order by reply_status = 'error', replied_at, graded_at desc
) = 1"""
RECEIPT = ".written"  # an empty file beside each part, which shows when the part has gone
_FOLDERS = re.compile(r"(?:^|(?<=[=,]))(?:~|[A-Za-z]:)?[/\\](?:[^/\\,]+[/\\])*(?!$)")
Settlement = Literal["replace", "keep-both"]


@dataclass
class Run:
    """The contents of a `run.json`."""

    format_version: int
    run_id: str
    models: list[str]
    origin: str
    model: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    command: str | None = None
    created_at: str | None = None
    revision: str | None = None
    parameters: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # Of a loaded file:
    source: str | None = None  # its name
    source_folder: str | None = None  # a hash, which keeps the folder's name private
    source_checksum: str | None = None  # of its bytes
    options: dict[str, str] = field(default_factory=dict)  # those that it was read with
    states_samples: bool = False  # its rows say which sample or seed they are
    repeated_rows: int = 0  # or, among counts, repeated cells
    pooled: list[str] = field(default_factory=list)  # the unread columns that its rows differ in
    # For each model, the unread columns that have one value, or None where they are in the variant.
    constants: dict[str, dict[str, str | None]] = field(default_factory=dict)
    # For each model and variant, the other unread columns whose value that variant implies.
    implied: dict[str, dict[str, dict[str, str]]] = field(default_factory=dict)
    job: tuple[str, str] | None = None  # what a harness measured, and an id that sorts by time
    supersedes: list[str] = field(default_factory=list)  # format 1 only

    @property
    def path(self) -> tuple[str | None, str | None]:
        """What all the versions of a loaded file share."""
        return self.source_folder, self.source


@dataclass(frozen=True)
class Decision:
    """When a run's file was loaded, and what the user then said about the `others` that it met."""

    kind: Literal["loaded"] | Settlement
    others: tuple[str, ...] = ()
    at: float = field(default_factory=time.time)


_RUN, _DECISION = TypeAdapter(Run), TypeAdapter(Decision)


def quoted(text: str) -> str:
    """`text` as an SQL string."""
    return "'" + text.replace("'", "''") + "'"


def among(column: str, values: Iterable[object]) -> str:
    """SQL for whether a column is one of the values."""
    return f"{column}::varchar in ({', '.join(quoted(str(value)) for value in values) or 'null'})"


def scan(paths: Iterable[Path], options: str = "") -> str:
    """SQL that reads Parquet files as one table."""
    listed = ", ".join(quoted(glob.escape(str(path))) for path in paths)
    options = f"hive_partitioning = false, union_by_name = true{options}"
    return f"select * from read_parquet([{listed}], {options})"


def run_name(label: str, *identity: Any) -> str:
    """A folder name that is safe whatever the label holds, and differs when the identity does."""
    words = label.lower().replace("±", "-pm").replace("+", "-plus")
    slug = re.sub("[^a-z0-9]+", "-", words).strip("-")[-48:]
    return f"{slug.strip('-') or 'run'}-{digest(label, canonical_json(identity), size=12)}"


def describe_run(
    run_id: str, models: list[str], origin: str, packages: Iterable[str] = (), **details: Any
) -> Run:
    """A new run, with the versions and the command that made it."""
    is_ours = Path(sys.argv[0]).stem in ("statebench-lite", "__main__")
    from_command_line = is_ours and "ipykernel" not in sys.modules
    # A path would name the user's folders, and a store is meant to be shared.
    arguments = [_FOLDERS.sub("", without_secrets(argument)) for argument in sys.argv[1:]]
    return Run(
        FORMAT_VERSION,
        run_id,
        models,
        origin,
        model=models[0] if len(models) == 1 else None,
        versions={"statebench-lite": __version__}
        | {name: metadata.version(name) for name in packages},
        command=shlex.join(["statebench-lite", *arguments]) if from_command_line else None,
        created_at=datetime.now(UTC).isoformat(timespec="seconds"),
        **details,
    )


def _write_json(path: Path, content: Any) -> None:
    files.write(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def write_run(folder: Path, run: Run) -> None:
    """Writes the `run.json`."""
    _write_json(folder / "run.json", _RUN.dump_python(run, exclude_defaults=True))


def write_decision(folder: Path, decision: Decision) -> None:
    """Adds a decision to a run. Earlier ones stay."""
    _write_json(folder / f"decision-{digest(decision, size=16)}.json", asdict(decision))


def read_run(path: Path) -> Run | None:
    """None if the file is damaged."""
    try:
        content = json.loads(path.read_bytes())
        newer = content["format_version"] > FORMAT_VERSION
        run = None if newer else _RUN.validate_python(content)
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    if newer:
        raise InputError(
            f"{path} has store format {content['format_version']}, and this statebench-lite reads "
            f"up to {FORMAT_VERSION}. Upgrade statebench-lite, or move that run out of the store"
        )
    return run


def read_decision(path: Path) -> Decision | None:
    """None if the file is damaged."""
    try:
        return _DECISION.validate_json(path.read_bytes())
    except ValidationError:
        return None


def write_part(
    folder: Path, table: str, chunks: Iterable[pa.Table], columns: Row | None = None, **packing: Any
) -> Path:
    """Writes one part, and then its receipt. `packing` goes to Parquet's writer."""
    columns = columns or columns_of(table)
    write = partial(files.write_parquet, tables=chunks, columns=columns, **packing)
    path = write_checksummed(folder / table, write)
    path.with_suffix(RECEIPT).touch()
    return path


def write_checksummed(stem: Path, write: Callable[[Path], object]) -> Path:
    """Names the Parquet file that `write` makes after its checksum."""
    temporary = files.temporary_beside(stem)
    try:
        write(temporary)
        path = stem.with_name(f"{stem.name}-{checksum(temporary)}.parquet")
        files.publish(temporary, path)
    finally:
        if temporary.exists():
            temporary.unlink()
    return path


def checksum(path: Path) -> str:
    """The start of a file's SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def verified(path: Path) -> Path | None:
    """The path, if the file has the checksum that its name states."""
    return path if path.stem.endswith(checksum(path)) else None


def arrow_chunks(
    cursor: duckdb.DuckDBPyConnection, query: str, rows: int = 10_000
) -> Iterator[pa.Table]:
    """A query's result, a few rows at a time."""
    relation = cursor.sql(query)
    # It was renamed in DuckDB 1.5.
    reader = getattr(relation, "to_arrow_reader", None) or relation.fetch_arrow_reader
    return (pa.Table.from_batches([batch]) for batch in reader(rows))


def merge_parts(parts: list[Path], **packing: Any) -> None:
    """Replaces parts of one run with a single part, unless another process is doing so."""
    if len(parts) < 2 and not packing:
        return
    try:
        with duckdb.connect() as connection:
            query = f"{scan(parts)} {LATEST} order by source_id, item_id, model, mode, attempt"
            described = connection.execute(f"describe {scan(parts)}").fetchall()
            columns = {name: kind for name, kind, *_ in described}
            chunks = arrow_chunks(connection, query)
            merged = write_part(parts[0].parent, "results", chunks, columns, **packing)
    except (duckdb.Error, OSError, pa.ArrowException):
        if all(part.exists() for part in parts):
            raise
        return
    for part in parts:
        if part != merged:
            part.with_suffix(RECEIPT).unlink(missing_ok=True)
            part.unlink(missing_ok=True)
