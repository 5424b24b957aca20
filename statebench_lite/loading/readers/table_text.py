"""The cells of a plain table as blocks of text, from CSV, Markdown, xlsx, Parquet or JSON."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import polars as pl

from statebench_lite.errors import MAX_DOCUMENT_BYTES, InputError
from statebench_lite.loading.readers.headers import recognised
from statebench_lite.loading.readers.nesting import flat_records
from statebench_lite.loading.readers.source import Source
from statebench_lite.records import Row

LINE = "\0line"  # the column of row numbers, under a name that no header has
_SEPARATORS = [";", "\t", "|", ","]  # a header may hold a comma without being separated by commas
_TITLE_ROWS = 50
_ROWS, _CHARACTERS = 200_000, 2**24  # in one block
_IS_EMPTY = pl.all_horizontal(pl.exclude(LINE) == "")
Rows = Iterator[tuple[int, list[str]]]  # each with its number


@dataclass
class Block:
    """Some rows of a table, with every cell as text. No type is guessed."""

    cells: pl.DataFrame
    sheet: str = ""
    decimal_comma: bool = False
    records: list[Row] = field(default_factory=list)  # only where they spell out items


def text_of(value: Any) -> str:
    """A value as a cell. A list or an object is JSON."""
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    return "" if value is None else str(value).encode(errors="replace").decode()


def _frame(headers: Iterable[str], rows: list[Any], lines: list[int]) -> pl.DataFrame:
    frame = pl.DataFrame(rows, dict.fromkeys(headers, pl.String), orient="row")
    return frame.select(pl.all().str.strip_chars("\0").str.strip_chars(), pl.Series(LINE, lines))


def _under_header(rows: Rows, source: Source, padded: bool) -> Iterator[pl.DataFrame]:
    """The rows under the header, which may have a title above it. `padded` rows may be short."""
    top = list(islice(rows, _TITLE_ROWS))
    start = max(
        range(len(top)), key=lambda index: recognised(top[index][1], source.options), default=0
    )
    if not top or recognised(top[start][1], source.options) < 2:
        return
    width = max(at for at, cell in enumerate(top[start][1], 1) if cell.strip())
    headers = [
        cell.strip("\0").strip() or f"column {at}"
        for at, cell in enumerate(top[start][1][:width], 1)
    ]
    if repeated := [header for header in headers if headers.count(header) > 1]:
        raise InputError(f"the header {repeated[0]!r} appears twice")
    is_header = pl.all_horizontal(pl.nth(at) == header for at, header in enumerate(headers))
    remaining = chain(top[start + 1 :], rows)
    while True:
        kept, lines, size = [], [], 0
        for line, row in remaining:
            if len(row) != width:
                if not "".join(row).strip("\0 \t`"):  # empty, or the end of a code fence
                    continue
                row = _fitted(row, width, padded, source, line)
            kept.append(tuple(row))  # the garbage collector stops watching a tuple of texts
            lines.append(line)
            size += len("".join(row))
            if size >= _CHARACTERS or len(kept) >= _ROWS:
                break
        if not kept:
            return
        if (frame := _frame(headers, kept, lines).filter(~(_IS_EMPTY | is_header))).height:
            yield frame


def _fitted(row: list[str], width: int, padded: bool, source: Source, line: int) -> list[str]:
    if "".join(row[width:]).strip() or (len(row) < width and not padded):
        source.place = f"{source.place.partition(', row')[0]}, row {line}"
        is_split = len(row) > width and not padded
        hint = " Put quotes around text or numbers that hold the separator" if is_split else ""
        raise InputError(f"it has {len(row)} cells, and the header has {width}.{hint}")
    return [*row, *[""] * width][:width]


def _csv_rows(source: Source, separator: str) -> Rows:
    csv.field_size_limit(MAX_DOCUMENT_BYTES)
    reader = csv.reader(source.lines(), delimiter=separator, skipinitialspace=True, strict=True)
    line = 0
    try:
        for row in reader:
            yield line + 1, row
            line = reader.line_num
    except csv.Error as error:
        source.place = f", row {line + 1}"
        raise InputError(f"a quotation mark is unclosed or misplaced ({error})") from None


def _markdown_rows(source: Source) -> Rows:
    for number, line in enumerate(source.lines(), 1):
        if "|" in line and not re.fullmatch(r"[\s|:-]*", line):
            row = re.split(r"(?<!\\)\|", line.strip().removeprefix("|").removesuffix("|"))
            yield number, [cell.replace("\\|", "|").strip().strip("*`") for cell in row]


def separator_of(source: Source) -> str:
    """That of the line of a text file that looks most like a header."""
    top = [x[:10_000] for x in islice(source.lines(), _TITLE_ROWS) if set(x) & set(_SEPARATORS)]
    header = max(top, key=lambda x: recognised(re.split("[,;\t|]", x), source.options), default="")
    unquoted = re.sub('"[^"]*"', "", header)
    return next((separator for separator in _SEPARATORS if separator in unquoted), ",")


def top_rows(source: Source) -> Iterator[tuple[str, int, list[str]]]:
    """The first rows that have several cells, each with its sheet and its number."""
    tables = {"": _text_rows(source)} if source.kind == "text" else _sheet_rows(source)
    for sheet, rows in tables.items():
        filled = ((line, list(filter(None, row))) for line, row in islice(rows, _TITLE_ROWS))
        yield from ((sheet, line, row) for line, row in filled if len(row) > 1)


def is_markdown(source: Source) -> bool:
    """By its name, or by the rule under its header."""
    top = islice(source.lines(), _TITLE_ROWS)
    has_rule = any(re.fullmatch(r"[\s|:]*-+[\s:-]*\|[\s|:-]*", line[:10_000]) for line in top)
    return has_rule or source.suffix in (".md", ".markdown")


def _text_rows(source: Source) -> Rows:
    return (
        _markdown_rows(source) if is_markdown(source) else _csv_rows(source, separator_of(source))
    )


def _text_blocks(source: Source) -> Iterator[Block]:
    decimal_comma = separator_of(source) == ";" and not is_markdown(source)
    for frame in _under_header(_text_rows(source), source, padded=False):
        yield Block(frame, decimal_comma=decimal_comma)


def _sheet_rows(source: Source) -> dict[str, Rows]:
    import openpyxl

    with source.open() as file:
        try:
            book = openpyxl.load_workbook(io.BytesIO(file.read()), data_only=True)
        except (zipfile.BadZipFile, KeyError, OSError):
            cause = "this archive is not a workbook or an Inspect log"
            raise InputError(f"{cause}. Unpack it and load the folder") from None
    for sheet in book.worksheets:
        for merged in list(sheet.merged_cells.ranges):  # a value holds for all the rows it spans
            sheet.unmerge_cells(merged.coord)
            value = sheet.cell(merged.min_row, merged.min_col).value
            for row, column in merged.left:
                sheet.cell(row, column, value)
    return {
        x.title: enumerate(([*map(text_of, row)] for row in x.values), 1) for x in book.worksheets
    }


def _sheet_blocks(source: Source) -> Iterator[Block]:
    found = []
    for title, rows in _sheet_rows(source).items():
        source.place = f", sheet {title}"
        found += [Block(frame, title) for frame in _under_header(rows, source, padded=True)]
    for block in found:
        if len({other.sheet for other in found}) > 1 and "sheet" not in block.cells.columns:
            block.cells = block.cells.with_columns(sheet=pl.lit(block.sheet))
        yield block


def _record_blocks(source: Source) -> Iterator[Block]:
    """Records with the same keys share a frame."""
    records = enumerate(flat_records(source), 1)
    while True:
        groups: dict[tuple[str, ...], tuple[list[Any], list[int], list[Row]]] = {}
        size = 0
        for count, (number, record) in enumerate(records, 1):
            rows, lines, spelled = groups.setdefault(tuple(record), ([], [], []))
            rows.append([text_of(value) for value in record.values()])
            lines.append(int(source.place.rpartition(" ")[2] or number))
            if "recipe" in record and isinstance(record.get("answer"), list):
                spelled.append(record)
            size += sum(map(len, rows[-1]))
            if size >= _CHARACTERS or count >= _ROWS:
                break
        if not groups:
            return
        for keys, (rows, lines, spelled) in groups.items():
            yield Block(
                _frame(keys, rows, lines), records=spelled if len(spelled) == len(rows) else []
            )


def as_text(frame: pl.DataFrame) -> pl.DataFrame:
    """Each cell as a CSV file of the frame would have it."""

    def text(column: pl.Series) -> pl.Series:
        if column.dtype.is_integer() or column.dtype in (pl.String, pl.Categorical):
            return column.cast(pl.String).fill_null("").str.strip_chars()
        if column.dtype.is_float():  # by way of text, so that 0.7 in 32 bits stays 0.7
            column = column.cast(pl.String).cast(pl.Float64).fill_nan(None)
        return pl.Series(column.name, list(map(text_of, column.to_list())), pl.String)

    return pl.DataFrame([text(column) for column in frame])


def _parquet_blocks(source: Source) -> Iterator[Block]:
    done = 0
    for batch in source.parquet_batches(_ROWS):
        frame = pl.DataFrame(batch).rename(str.strip)
        spelled = "recipe" in frame.columns and frame.schema.get("answer") == pl.List(pl.String)
        texts = as_text(frame).with_row_index(LINE, done + 1)
        if (texts := texts.filter(~_IS_EMPTY)).height:
            yield Block(texts, records=frame.to_dicts() if spelled else [])
        done += frame.height


def blocks(source: Source) -> Iterator[Block]:
    """The table or tables of a file, in blocks that fit in memory."""
    readers = {"text": _text_blocks, "zip": _sheet_blocks, "json": _record_blocks}
    return readers.get(source.kind, _parquet_blocks)(source)
