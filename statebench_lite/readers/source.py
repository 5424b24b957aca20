"""A user's file, opened whatever its compression or encoding, and the entries that readers make of it."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from statebench_lite.errors import MAX_DOCUMENT_BYTES, MAX_FILE_BYTES, MAX_NESTING, InputError
from statebench_lite.records import Item, Reply, Row

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa

_BLOCK = 2**20
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


@dataclass(frozen=True)
class Options:
    """What the user has said about how to read a file."""

    columns: dict[str, str] = field(default_factory=dict)  # ours -> the file's
    values: dict[str, str] = field(default_factory=dict)  # from --set
    match: str | None = None
    encoding: str | None = None


@dataclass
class Entry:
    """One row of a file: an item, or a reply to one."""

    model: str | None = None
    key: str | None = None  # an item_id or example_id to look up
    item: Item | None = None  # where the file spells the whole item out
    described: Row = field(
        default_factory=dict
    )  # what the file says about the item, under our column names
    fallback: Row = field(default_factory=dict)  # the same, but used only if the item is not found
    reply: Reply | None = None
    variant: Row = field(default_factory=dict)  # the facts that make one
    columns: Row = field(default_factory=dict)  # further columns of `results`


@dataclass
class Batch:
    """Many rows at once, in the store's columns, with `place`, `key`, and `fallback_` before an `Entry.fallback`."""

    table: str
    rows: "pl.DataFrame"
    items: list[Item] = field(
        default_factory=list
    )  # those that the file spells out; their rows' `key` is their id


class Source:
    """`place` follows the reading, so that any error can say where it happened."""

    def __init__(self, path: Path, options: Options | None = None) -> None:
        self.path, self.options, self.place = path, options or Options(), ""
        self.name = path.name.removesuffix(".gz")
        self.suffix = Path(self.name).suffix.lower()
        # For the report of the load:
        self.reading: list[str] = []  # how the file was understood
        self.notes: list[str] = []
        self.warnings: list[str] = []  # each names the option that settles it
        self.their_warnings: list[str] = []  # these hold only if the file's verdicts are used
        self.own_warnings: list[str] = []  # and these only if we grade against the file's answers
        self.if_ungraded: str | None = (
            None  # a refusal that applies if we cannot grade the replies ourselves
        )
        self.job: tuple[str, str] | None = None

    @contextmanager
    def located(self) -> Iterator[None]:
        """Turns whatever goes wrong with the file's content into an error that names the file and the place."""
        try:
            yield
        except InputError as error:
            if not str(error).startswith(str(self.path)):
                error.args = (f"{self.path}{self.place}: {error}",)
            raise
        except RecursionError:
            cause = f"nested more than {MAX_NESTING} levels deep"
        except KeyError as error:
            cause = f"the field {error} is missing"
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            cause = f"the compressed data is damaged or cut off ({error})"
        except UnicodeError:
            cause = f"it is not all {self.encoding} text. Save it as UTF-8, or name its encoding with --encoding"
        except (ValueError, TypeError, AttributeError, IndexError, OverflowError) as error:
            cause = f"unexpected content ({error})"
        else:
            return
        raise InputError(f"{self.path}{self.place}: {cause}") from None

    def open(self) -> IO[bytes]:
        if self.path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"larger than the limit of {MAX_FILE_BYTES >> 30} GB")
        with self.path.open("rb") as file:
            zipped = file.read(2) == b"\x1f\x8b"
        return gzip.open(self.path) if zipped else self.path.open("rb")  # type: ignore[return-value]

    @cached_property
    def head(self) -> bytes:
        with self.open() as file:
            return file.read(4096)

    @cached_property
    def encoding(self) -> str:
        if self.options.encoding:
            return self.options.encoding
        with (
            self.open() as file
        ):  # plain ASCII tells nothing, so the sample is the first block with anything else
            blocks = iter(
                lambda: file.read(_BLOCK) + (b"" if b"\0" in self.head else file.readline(_BLOCK)),
                b"",
            )
            sample = next(
                (block for block in blocks if not block.isascii() or b"\0" in block[:64]), b""
            )
        as_utf8 = sample.decode(errors="ignore")
        if b"\0" not in sample[:64] and (not sample or not as_utf8.isascii()):
            return "utf-8-sig"
        from charset_normalizer import from_bytes

        found = from_bytes(
            sample, cp_isolation=_ENCODINGS if b"\0" in sample else ["cp1252"], threshold=1
        ).best()
        return found.encoding if found else "utf-8-sig"

    def lines(self) -> Iterator[str]:
        with io.TextIOWrapper(self.open(), self.encoding, newline="") as file:
            while line := file.readline(MAX_DOCUMENT_BYTES):
                if len(line) == MAX_DOCUMENT_BYTES:
                    raise InputError(
                        f"a line is longer than {MAX_DOCUMENT_BYTES >> 30} GB. Save the rows as JSONL"
                    )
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
        return (
            "json" if looks_like_json or self.suffix in (".json", ".jsonl", ".ndjson") else "text"
        )

    @cached_property
    def first(self) -> Row:
        """The first record of a JSON or Parquet file, by which readers recognise it."""
        return next(self.records(), {}) if self.kind in ("json", "parquet") else {}

    def records(self) -> Iterator[Row]:
        for record in self._parquet_rows() if self.kind == "parquet" else self._json_values():
            if not isinstance(record, dict):
                raise InputError(f"expected an object, found {json.dumps(record)[:40]}")
            yield record
        self.place = ""

    def parquet_batches(self, most_rows: int) -> Iterator["pa.RecordBatch"]:
        import pyarrow.parquet as pq

        with self.open() as file:
            try:
                parquet = pq.ParquetFile(file)
                size = sum(
                    parquet.metadata.row_group(i).total_byte_size
                    for i in range(parquet.num_row_groups)
                )
                batch_size = min(
                    most_rows, 1 + 8 * _BLOCK * parquet.metadata.num_rows // max(size, 1)
                )
                for group in range(parquet.num_row_groups):
                    yield from parquet.iter_batches(batch_size, [group])
            except (OSError, ValueError) as error:
                raise InputError(f"the Parquet file is damaged or cut off ({error})") from None

    def _parquet_rows(self) -> Iterator[Row]:
        for number, row in enumerate(
            (row for batch in self.parquet_batches(1000) for row in batch.to_pylist()), 1
        ):
            self.place = f", row {number}"
            yield row

    def _json_values(self) -> Iterator[Any]:
        """JSON lines are streamed. Anything else is one document: an object, or a list of them."""
        lines = ((number, line) for number, line in enumerate(self.lines(), 1) if line.strip())
        for position, (number, line) in enumerate(lines):
            self.place = f", row {number}"
            try:
                value = json.loads(line)
            except json.JSONDecodeError as error:
                if position or error.pos < len(line.rstrip()):
                    raise InputError(
                        f"not valid JSON: {error.msg} at character {error.pos + 1}"
                    ) from None
                value = self._document(number, line, (line for _, line in lines))
            if position == 0 and isinstance(value, list):
                for number, record in enumerate(value, 1):
                    self.place = f", row {number}"
                    yield record
            else:
                yield value

    def _document(self, number: int, first: str, rest: Iterator[str]) -> Any:
        self.place, text = "", io.StringIO()
        text.write(first)
        for line in rest:
            if text.write(line) and text.tell() > MAX_DOCUMENT_BYTES:
                raise InputError(
                    f"one JSON document may have {MAX_DOCUMENT_BYTES >> 30} GB. Save the rows as JSONL"
                )
        try:
            return json.loads(text.getvalue())
        except json.JSONDecodeError as error:
            raise InputError(
                f"not valid JSON: {error.msg} near line {number + error.lineno - 1}"
            ) from None


def read_json(path: Path) -> list[Row] | None:
    """A small file that goes with the one being read, or None if it is not there."""
    for candidate in (path, path.with_name(path.name + ".gz")):
        if candidate.is_file():
            source = Source(candidate)
            with source.located():
                return list(source.records())
    return None
