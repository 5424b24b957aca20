"""Writing files whole or not at all, as Parquet or as CSV."""

import json
import math
import os
import secrets
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from statebench_lite.errors import MAX_FORMAT_BYTES, InputError
from statebench_lite.records import Row, digest

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa

DATA_VARIABLE = "STATEBENCH_LITE_DATA"
OUTPUT_VARIABLE = "STATEBENCH_LITE_OUTPUT"  # a rebuild's scratch folder
BUILD_FILE = ".build.json"  # in that folder: the style, the formats and a note for the captions
MANIFEST = "figures/figures.toml"  # it marks a workspace
_GROUP_ROWS = 120_000
_GROUP_BYTES = 32 * 2**20


def data_folder(path: str | Path | None = None) -> Path:
    """The store: `path`, the variable's, this workspace's `data`, or else `./data`."""
    if chosen := path or os.environ.get(DATA_VARIABLE):
        return Path(chosen).expanduser().absolute()
    here = Path.cwd()
    if (here / "data").exists():
        return here / "data"
    workspaces = (folder for folder in here.parents if (folder / MANIFEST).is_file())
    return next(workspaces, here.parent if here.name == "notebooks" else here) / "data"


def temporary_beside(path: Path) -> Path:
    """A hidden name in the same folder, from which a rename cannot fail halfway."""
    return path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.tmp")


def publish(temporary: Path, path: Path) -> None:
    """Gives a finished file its name, once its bytes are on the disk."""
    with temporary.open("r+b") as file:
        os.fsync(file.fileno())
    os.replace(temporary, path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which becomes `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = temporary_beside(path)
    try:
        yield temporary
        publish(temporary, path)
    except OSError as error:
        if error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        if temporary.exists():
            temporary.unlink()


def write(path: Path, content: bytes | str) -> None:
    """Writes the file whole or not at all. Text is UTF-8."""
    encoded = content.encode(errors="replace") if isinstance(content, str) else content
    with replacing(path) as temporary:
        temporary.write_bytes(encoded)


def arrow_schema(columns: dict[str, str]) -> "pa.Schema":
    """Arrow's types for DuckDB's."""
    import pyarrow as pa

    plain = {
        "VARCHAR": pa.string(),
        "BIGINT": pa.int64(),
        "DOUBLE": pa.float64(),
        "BOOLEAN": pa.bool_(),
    }
    types = plain | {f"{name}[]": pa.list_(kind) for name, kind in plain.items()}
    return pa.schema([(name, types[kind]) for name, kind in columns.items()])


def arrow_table(rows: list[Row], columns: dict[str, str]) -> "pa.Table":
    """The rows in exactly these columns."""
    import pyarrow as pa

    schema = arrow_schema(columns)
    present = set().union(*rows)

    def column(field: "pa.Field") -> "pa.Array":
        if field.name not in present:
            return pa.nulls(len(rows), field.type)
        values = [row.get(field.name) for row in rows]
        try:
            return pa.array(values, field.type)
        except UnicodeEncodeError:  # a reply that is cut off can end in half a surrogate pair
            return pa.array([x and x.encode(errors="replace").decode() for x in values], field.type)

    return pa.Table.from_arrays([column(field) for field in schema], schema=schema)


def write_parquet(
    path: Path, tables: Iterable["pa.Table"], columns: dict[str, str], **packing: Any
) -> None:
    """Streams small tables into large row groups. A column that a table lacks is empty."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = arrow_schema(columns)
    indexed = [name for name in ("model", "suite", "family", "length") if name in columns]
    packing |= {"compression": "zstd", "write_statistics": indexed, "store_schema": False}
    with pq.ParquetWriter(path, schema, **packing) as writer:
        waiting: list[pa.Table] = []
        rows = size = 0
        for table in tables:
            present = [
                table[x.name].cast(x.type)
                if x.name in table.schema.names
                else pa.nulls(len(table), x.type)
                for x in schema
            ]
            waiting.append(pa.Table.from_arrays(present, schema=schema))
            rows, size = rows + len(table), size + table.get_total_buffer_size()
            if rows >= _GROUP_ROWS or size >= _GROUP_BYTES:
                writer.write_table(pa.concat_tables(waiting))
                waiting, rows, size = [], 0, 0
        if waiting:
            writer.write_table(pa.concat_tables(waiting))


def csv_text(frame: "pl.DataFrame") -> str:
    """CSV with lists as JSON, and an apostrophe before what a spreadsheet would run."""
    import polars as pl

    for name, kind in frame.schema.items():
        if kind.is_nested() or kind in (pl.Binary, pl.Duration, pl.Object):
            encode: Any = (
                partial(json.dumps, ensure_ascii=False, default=str) if kind.is_nested() else str
            )
            texts = [None if value is None else encode(value) for value in frame[name].to_list()]
            frame = frame.with_columns(pl.Series(name, texts, pl.String))
    frame = frame.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
    frame = frame.with_columns(pl.col(pl.String).str.replace(r"^(\s*[=+\-@]|[\t\r])", "'$1"))
    return frame.rename(lambda x: f"'{x}" if x.startswith(tuple("=+-@")) else x).write_csv()


def check_writable(folder: Path) -> None:
    """Fails now, and not after the first reply has been paid for."""
    folder.mkdir(parents=True, exist_ok=True)
    probe = temporary_beside(folder / "probe")
    try:
        probe.write_bytes(b"\0")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(folder)) from None
    finally:
        if probe.exists():
            probe.unlink()


def fits(value: object, kind: str) -> bool:
    """Whether a Python value can be stored in a column of the DuckDB type `kind`."""
    if kind.endswith("[]"):
        return isinstance(value, list) and all(x is None or fits(x, kind[:-2]) for x in value)
    if kind == "BIGINT":
        return type(value) is int and abs(value) < 2**63
    return type(value) in {"VARCHAR": (str,), "DOUBLE": (int, float), "BOOLEAN": (bool,)}[kind]


def check_types(row: Row, columns: dict[str, str]) -> None:
    """Refuses a value that its column cannot hold."""
    for name, value in row.items():
        if value is not None and name in columns and not fits(value, columns[name]):
            raise InputError(
                f"column {name!r}: {str(value)[:40]!r} is not of the type {columns[name].lower()}"
            )


def encoding_of(start: bytes) -> str:
    """The first of UTF-8, UTF-16 and Windows-1252 that fits the text which begins so."""
    import charset_normalizer

    usual = [json.detect_encoding(start).removesuffix("-sig"), "cp1252"]
    fits = charset_normalizer.from_bytes(start, cp_isolation=usual, threshold=math.inf)
    # The best fit by the library's lights can be Windows-1252 for UTF-8 text with emoji.
    return next((fit.encoding for fit in fits if fit.encoding != "cp1252"), "cp1252")


def read_text(path: Path, what: str) -> str:
    """A small file that a user wrote. `what` is its kind, for an error."""
    try:
        if path.stat().st_size > MAX_FORMAT_BYTES:
            raise InputError(f"{path}: a {what} may have at most {MAX_FORMAT_BYTES >> 20} MB")
        content = path.read_bytes()
        return content.decode(encoding_of(content)).removeprefix("\ufeff")
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is in an unknown encoding. Save the {what} as UTF-8") from None


def run_file(file: str) -> dict[str, Any]:
    """Runs a user's Python file, which may import its neighbours, and returns what it defines."""
    path = Path(file).expanduser().absolute()
    module = ModuleType(f"users_file_{digest(path)}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    sys.path.insert(0, str(path.parent))
    try:
        # Compiled afresh, since cached bytecode could hide a quick edit.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        raise InputError(f"{file} does not run: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(path.parent))
    return vars(module)


def starter_folder() -> Path:
    """The notebooks, data and figures that ship with the package."""
    package = Path(__file__).parent
    return package / "starter" if (package / "starter").is_dir() else package.parent
