"""A user's file, whatever its compression or encoding, and the entries that readers make of it."""

import gzip
import io
import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, cast

from statebench_lite import files
from statebench_lite.errors import MAX_DOCUMENT_BYTES, MAX_NESTING, InputError
from statebench_lite.records import Item, Reply, Row

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa

UNREAD = "unread:"  # in a batch, before the name of a column that is none of ours
FAILED = (
    "{count:,} rows state a verdict although their request failed, and the verdict counts. "
    "Use --set failed=left-out to leave them out, or --set failed=counted"
)
_BLOCK = 2**23
_TOO_LARGE = f"a line or a JSON document may have {MAX_DOCUMENT_BYTES >> 30} GB. Save it as JSONL"


@dataclass(frozen=True)
class Options:
    """What the user has said about how to read a file."""

    columns: dict[str, str] = field(default_factory=dict)  # ours -> the file's
    values: dict[str, str] = field(default_factory=dict)  # from --set
    match: str | None = None
    encoding: str | None = None
    items: str | None = None  # the name of their file

    def said(self) -> dict[str, str]:
        """All of them, as a run records them."""
        flags = {"match": self.match, "encoding": self.encoding, "items": self.items}
        columns = {f"column {ours}": theirs for ours, theirs in self.columns.items()}
        return self.values | columns | {name: value for name, value in flags.items() if value}


@dataclass
class Entry:
    """One row of a file: an item, or a reply to one."""

    model: str | None = None
    key: str | None = None  # an item_id or example_id to look up
    item: Item | None = None  # where the file spells the whole item out
    described: Row = field(default_factory=dict)  # what the file says about the item
    fallback: Row = field(default_factory=dict)  # the same, but used only if the item is not found
    reply: Reply | None = None
    variant: Row = field(default_factory=dict)  # the facts that make one
    columns: Row = field(default_factory=dict)  # further columns of `results`


@dataclass
class Batch:
    """Many rows at once, in the store's columns, with `place`, `key` and `fallback_` columns."""

    table: str
    rows: "pl.DataFrame"
    items: list[Item] = field(default_factory=list)  # those that the file spells out


class ShapeError(InputError):
    """The rows are not in a shape that we read. The loader adds the way on."""


class NotResultsError(ShapeError):
    """Nothing in the file looks like results. In a folder, such a file is passed over."""


class Source:
    """`place` follows the reading, so that any error can say where it happened."""

    def __init__(self, path: Path, options: Options | None = None, is_frame: bool = False) -> None:
        self.path, self.options, self.place = path, options or Options(), ""
        self.is_frame = is_frame  # then `path` is a scratch copy of it
        self.shown = Path(path.name) if is_frame else path
        self.name = path.name.removesuffix(".gz")
        self.suffix = Path(self.name).suffix.lower()
        # For the report of the load:
        self.reading: list[str] = []  # how the file was understood
        self.notes: list[str] = []
        self.warnings: list[str] = []  # each names the option that settles it
        self.their_warnings: list[str] = []  # these hold only if the file's verdicts are used
        self.own_warnings: list[str] = []  # and these only if we grade against the file's answers
        self.if_ungraded: str | None = None  # a refusal, unless we can grade the replies ourselves
        self.job: tuple[str, str] | None = None
        self.outer: Row = {}  # what the file says of all its rows, apart from what we read

    @contextmanager
    def located(self) -> Iterator[None]:
        """Turns whatever is wrong with the content into an error that names the file and place."""
        try:
            yield
        except InputError as error:
            if not str(error).startswith(str(self.shown)):
                error.args = (f"{self.shown}{self.place}: {error}",)
            raise
        except RecursionError:
            cause = f"nested more than {MAX_NESTING} levels deep"
        except KeyError as error:
            cause = f"the field {error} is missing"
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            cause = f"the compressed data is damaged or cut off ({error})"
        except UnicodeError:
            cause = f"it is not all {self.encoding} text. Save it as UTF-8, or use --encoding"
        except (ValueError, TypeError, AttributeError, IndexError, OverflowError) as error:
            cause = f"unexpected content ({error})"
        else:
            return
        raise InputError(f"{self.shown}{self.place}: {cause}") from None

    @cached_property
    def is_zipped(self) -> bool:
        """By its content, whatever its name."""
        with self.path.open("rb") as file:
            return file.read(2) == b"\x1f\x8b"

    def open(self) -> IO[bytes]:
        """The file's bytes, unzipped."""
        return cast(IO[bytes], gzip.open(self.path)) if self.is_zipped else self.path.open("rb")

    @cached_property
    def head(self) -> bytes:
        """The first few bytes."""
        with self.open() as file:
            return file.read(4096)

    @cached_property
    def encoding(self) -> str:
        """The one that the user named, or else the first of the usual ones that fits."""
        if self.options.encoding:
            return self.options.encoding
        with self.open() as file:
            start = file.read(_BLOCK)
        return files.encoding_of(start if len(start) < _BLOCK else start.rpartition(b"\n")[0])

    def lines(self) -> Iterator[str]:
        """The text, a line at a time, with its line ends."""
        with io.TextIOWrapper(self.open(), self.encoding, newline="") as file:
            while line := file.readline(MAX_DOCUMENT_BYTES):
                if len(line) == MAX_DOCUMENT_BYTES:
                    raise InputError(_TOO_LARGE)
                yield line.removeprefix("\ufeff")

    @cached_property
    def kind(self) -> str:
        """parquet, zip, json or text, by content."""
        if self.head[:4] in (b"PAR1", b"PK\x03\x04"):
            return "parquet" if self.head[:4] == b"PAR1" else "zip"
        if self.head.startswith(b"\xd0\xcf\x11\xe0"):
            raise InputError("this is an old or encrypted Excel file. Save it as .xlsx or CSV")
        start = self.head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
        looks_like_json = start[:1] in (b"{", b"[") and self.suffix not in (".csv", ".tsv")
        is_json = looks_like_json or self.suffix in (".json", ".jsonl", ".ndjson")
        return "json" if is_json else "text"

    @cached_property
    def first(self) -> Row:
        """The first record of a JSON or Parquet file, by which readers recognise it."""
        return next(self.records(), {}) if self.kind in ("json", "parquet") else {}

    def records(self) -> Iterator[Row]:
        """The rows of a Parquet file, or the objects of a JSON file."""
        if self.kind == "parquet":
            values: Iterable[Any] = (batch.to_pylist() for batch in self.parquet_batches(1000))
        else:
            values = self.json_values()
        listed = 0
        for value in values:
            for record in value if isinstance(value, list) else [value]:
                listed += 1
                self.place = f", row {listed}" if isinstance(value, list) else self.place
                if not isinstance(record, dict):
                    raise InputError(f"expected an object, found {json.dumps(record)[:40]}")
                yield record
        self.place = ""

    def parquet_batches(self, most_rows: int) -> Iterator["pa.RecordBatch"]:
        """The rows of a Parquet file, in batches of a few megabytes."""
        import pyarrow.parquet as pq

        with self.open() as file:
            try:
                parquet = pq.ParquetFile(file)
                for group in range(parquet.num_row_groups):
                    facts = parquet.metadata.row_group(group)
                    fitting = 1 + _BLOCK * facts.num_rows // max(facts.total_byte_size, 1)
                    yield from parquet.iter_batches(min(most_rows, fitting), [group])
            except (OSError, ValueError) as error:
                raise InputError(f"the Parquet file is damaged or cut off ({error})") from None

    def json_values(self) -> Iterator[Any]:
        """JSON lines are streamed. Anything else is one document."""
        lines = ((number, line) for number, line in enumerate(self.lines(), 1) if line.strip())
        for position, (number, line) in enumerate(lines):
            self.place = f", row {number}"
            try:
                value = json.loads(line)
            except json.JSONDecodeError as error:
                if position or error.pos < len(line.rstrip()):
                    cause = f"not valid JSON: {error.msg} at character {error.pos + 1}"
                    raise InputError(cause) from None
                yield self._document()
                return
            yield value

    def _document(self) -> Any:
        self.place = ""
        with io.TextIOWrapper(self.open(), self.encoding) as file:
            text = file.read(MAX_DOCUMENT_BYTES)
        if len(text) == MAX_DOCUMENT_BYTES:
            raise InputError(_TOO_LARGE)
        try:
            return json.loads(text.removeprefix("\ufeff"))
        except json.JSONDecodeError as error:
            raise InputError(f"not valid JSON: {error.msg} near line {error.lineno}") from None


def read_json(path: Path) -> list[Row] | None:
    """A small file that goes with the one being read, or None if it is not there."""
    for candidate in (path, path.with_name(path.name + ".gz")):
        if candidate.is_file():
            source = Source(candidate)
            with source.located():
                return list(source.records())
    return None
