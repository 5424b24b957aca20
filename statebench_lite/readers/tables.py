"""Plain tables in CSV, TSV, xlsx, Parquet, JSON or JSONL, with one row an answer or one row a cell."""

import csv
import json
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from statebench_lite.errors import MAX_DOCUMENT_BYTES, InputError, check_choice, unknown
from statebench_lite.readers import cells
from statebench_lite.readers.items import item_of, stated_values
from statebench_lite.readers.source import Entry, Source
from statebench_lite.records import MEASURE_COLUMNS, STATUSES, STOP_STATUSES, Reply, Row

NAME = "table"
# Our column, then other headers that mean it. Our own name wins where a table has both.
_HEADERS = {
    "model": ("model_name", "model_id"),
    "item_id": ("id", "custom_id"),
    "example_id": ("native_id",),
    "source_id": ("source_example_id",),
    "suite": ("benchmark",),
    "family": ("complexity", "task"),
    "format": ("formatter",),
    "length": ("num_extra_assignments", "extra_assignments", "context_length", "steps", "events"),
    "response": ("reply", "output", "output_text", "model_output", "raw_response"),
    "answer": ("target", "gold"),
    "correct": ("is_correct", "n_correct", "num_correct"),
    "n": ("total", "n_total", "num_samples"),
    "accuracy": ("acc", "percent_correct"),
    "status": ("finish_reason", "stop_reason"),
    "error": ("error_message",),
    **dict.fromkeys(("chance", "num_choices", "mode", "architecture", "trained_on"), ()),
    **dict.fromkeys(("input_tokens", "output_tokens", "reasoning_tokens"), ()),
    **{
        name: ()
        for name, kind in MEASURE_COLUMNS.items()
        if "[" not in kind and name not in ("example_id", "source_example_id", "extra")
    },
}
_OURS = {other: name for name, others in _HEADERS.items() for other in (name, *others)}
_WHOLE = {"length", "n", "num_choices", "input_tokens", "output_tokens", "reasoning_tokens"}
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 50
_STATUS_WORDS = STOP_STATUSES | {"failed": "error"}
_STATUS_WORDS |= dict.fromkeys(("completed", "success", "stop", "end_turn", "stop_sequence", "eos", "tool_calls"), "ok")


def recognises(source: Source) -> bool:
    return source.kind != "zip" or source.suffix != ".eval"


def _plain(header: Any) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(header or "")).lower()).strip("_")


@lru_cache(64)
def _mapping(headers: tuple[str, ...], overrides: tuple[tuple[str, str], ...]) -> dict[str, str]:
    """Our column -> the table's header."""
    mapped = {}
    for ours, theirs in overrides:
        check_choice("column", ours, _HEADERS)
        found = [header for header in headers if header == theirs] or [
            h for h in headers if _plain(h) == _plain(theirs)
        ]
        if not found:
            raise InputError(
                f"--column {ours}={theirs}: there is no such header. There are: {', '.join(headers)[:300]}"
            )
        mapped[ours] = found[0]
    free = [header for header in headers if header not in mapped.values()]
    for ours in _HEADERS.keys() - mapped.keys():
        found = [header for header in free if _plain(header) == ours]
        found = found or [header for header in free if _OURS.get(_plain(header)) == ours]
        if len(found) > 1:
            raise InputError(f"both {found[0]!r} and {found[1]!r} could be {ours}. Choose with --column {ours}=HEADER")
        mapped |= {ours: found[0]} if found else {}
    if "example_id" in mapped and _plain(mapped.get("item_id")) == "id":
        del mapped["item_id"]
    if "n" in mapped and "%" in mapped.get("correct", ""):
        mapped["accuracy"] = mapped.pop("correct")
    if "n" not in mapped or "correct" in mapped:
        mapped.pop("accuracy", None)
    if "n" in mapped:  # among counts, it would be a standard error
        mapped.pop("error", None)
    return mapped


def _score(row: Iterable[Any], source: Source) -> int:
    """How many of a row's cells look like headers."""
    named = {_plain(header) for header in source.columns.values()}
    return len({name for name in (_plain(str(cell)[:100]) for cell in row if cell) if name in _OURS or name in named})


def _grid_records(rows: Iterator[tuple[int, list[Any]]], source: Source, sheet: str = "") -> Iterator[Row]:
    """The rows under the header, which may have a title above it."""
    top = list(islice(rows, _TITLE_ROWS))
    start = max(range(len(top)), key=lambda index: _score(top[index][1], source), default=0)
    if not top or _score(top[start][1], source) < 2:
        return
    headers = [cells.text(cell or "").lstrip("\ufeff") or f"column {i + 1}" for i, cell in enumerate(top[start][1])]
    width = max(i + 1 for i, cell in enumerate(top[start][1]) if cell)
    if repeated := [header for header in headers if headers.count(header) > 1]:
        raise InputError(f"the header {repeated[0]!r} appears twice")
    for number, row in chain(top[start + 1 :], rows):
        source.place = f"{sheet}, row {number}"
        filled = [i for i, cell in enumerate(row) if cell is not None and str(cell).strip()]
        if not filled or [str(cell).strip().lstrip("\ufeff") for cell in row[:width]] == headers[:width]:
            continue
        if filled[-1] >= width or (len(row) < width and not sheet):
            hint = " Put quotes around text or numbers that hold the separator" * (len(row) > width and not sheet)
            raise InputError(f"it has {len(row)} cells, and the header has {width}.{hint}")
        yield dict(zip(headers[:width], [*row, *[None] * width], strict=False))


def _csv_rows(source: Source, delimiter: str) -> Iterator[tuple[int, list[Any]]]:
    csv.field_size_limit(MAX_DOCUMENT_BYTES)
    reader, number = csv.reader(source.lines(), delimiter=delimiter, skipinitialspace=True, strict=True), 0
    try:
        for row in reader:
            yield number + 1, row
            number = reader.line_num
    except csv.Error as error:
        source.place = f", row {number + 1}"
        raise InputError(f"a quotation mark is unclosed or misplaced ({error})") from None


def _delimiter(source: Source) -> str:
    top = [line[:10_000] for line in islice(source.lines(), _TITLE_ROWS)]
    return max(_DELIMITERS, key=lambda mark: max((_score(line.split(mark), source) for line in top), default=0))


def _sheet_records(source: Source) -> Iterator[Row]:
    import openpyxl

    with source.open() as file:
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        except (zipfile.BadZipFile, KeyError, OSError):
            raise InputError(
                "this archive is not a workbook or an Inspect log. Unpack it and load the folder"
            ) from None
        found = {}
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs state them wrongly
            rows = enumerate(map(list, sheet.iter_rows(values_only=True)), 1)
            records = _grid_records(rows, source, f", sheet {sheet.title}")
            if first := next(records, None):
                found[sheet.title] = source.place, chain([first], records)
        for title, (source.place, remaining) in found.items():
            yield from (({"sheet": title} if len(found) > 1 else {}) | record for record in remaining)


def _json_records(source: Source) -> Iterator[Row]:
    for record in source.records():
        wrapped = [
            value for value in record.values() if isinstance(value, list) and value and isinstance(value[0], dict)
        ]
        if len(wrapped) == 1 and _score(record, source) < 2:  # {"model": "m", "results": [...]}
            shared = {
                key: value for key, value in record.items() if _OURS.get(_plain(key)) in ("model", "suite", "format")
            }
            for number, row in enumerate(wrapped[0], 1):
                source.place = f", row {number}"
                yield shared | row
        else:
            yield record


class NotATableError(InputError):
    """The file has none of the columns that we look for. In a folder, such a file is passed over."""


def read(source: Source) -> Iterator[Entry]:
    delimiter = _delimiter(source) if source.kind == "text" else ""
    if delimiter:
        records = _grid_records(_csv_rows(source, delimiter), source)
    else:
        records = _sheet_records(source) if source.kind == "zip" else _json_records(source)
    first = next(records, None)
    if first is None or _score(first, source) < 2:
        raise NotATableError(
            "found no rows under headers that we know. A table needs item_id or example_id with response; or model, "
            "family, length and correct (with n, for counts). Map other headers with --column OURS=THEIRS"
        )
    overrides = tuple(source.columns.items())
    if not {"correct", "accuracy", "response", "status"} & _mapping(tuple(first), overrides).keys():
        raise NotATableError(
            "there is no column 'correct' or 'response'. Map another header with --column correct=HEADER"
        )
    for record in chain([first], records):
        yield _entry(record, _mapping(tuple(record), overrides), delimiter == ";")


def _entry(record: Row, mapping: dict[str, str], decimal_comma: bool) -> Entry:
    def whole(value: Any) -> int:
        return cells.whole(value, decimal_comma)

    by_type: dict[str, Callable[[Any], Any]] = {"BIGINT": whole, "DOUBLE": cells.number, "BOOLEAN": cells.boolean}
    special = {"correct": whole if "n" in mapping else cells.boolean, "status": _status, "mode": _mode}
    special |= dict.fromkeys(("chance", "filler_proportion", "sensitivity_coverage"), cells.share)
    in_percent = re.search("%|percent", mapping.get("accuracy", ""), re.I)
    special["accuracy"] = lambda value: cells.share(f"{cells.text(value).rstrip('%')}%" if in_percent else value)
    row: Row = {}
    for name, header in mapping.items():
        value = record[header]
        if name == "response" and isinstance(value, dict) and isinstance(value.get("content"), str):
            value = value["content"]  # a chat message
        elif name == "error":
            value = None if not value or cells.is_missing(value) else _extra(value)
        parse = special.get(name) or (whole if name in _WHOLE else by_type.get(MEASURE_COLUMNS.get(name, "")))
        try:
            if name in ("response", "answer"):
                row[name] = (
                    json.dumps(value) if isinstance(value, list | dict) else "" if value is None else cells.text(value)
                )
            elif value is not None and not (cells.is_missing(value) if parse else cells.text(value) == ""):
                row[name] = (parse or cells.text)(value)
        except InputError as error:
            raise InputError(f"column {header!r}: {error}") from None

    def require(*names: str) -> None:
        for name in names:
            if name not in row:
                absent = f"there is no column {name!r}. If it has another header, add --column {name}=HEADER"
                raise InputError(f"column {mapping[name]!r} is empty" if name in mapping else absent)

    item = item_of(record) if "recipe" in record and isinstance(record.get("answer"), list) else None
    if not item and (
        others := {key: record[key] for key in record if key not in mapping.values() and record[key] not in (None, "")}
    ):
        row["extra"] = json.dumps(
            {_plain(key): _extra(value) for key, value in sorted(others.items())}, ensure_ascii=False
        )
    if choices := row.pop("num_choices", None):
        row.setdefault("chance", 1 / choices)
    entry = Entry(row.pop("model", None), row.pop("item_id", None) or row.get("example_id"), item, row)
    if "n" in mapping:
        require("family", "length", "n", "accuracy" if "accuracy" in mapping else "correct")
        if "accuracy" in mapping:
            row["correct"] = _count_from(row.pop("accuracy"), row["n"], mapping["accuracy"])
        if not row["n"] or row["correct"] > row["n"]:
            header = mapping.get("correct", mapping["n"])
            raise InputError(f"column {header!r}: {row['correct']} correct out of {row['n']} is not possible")
        entry.count = row
        return entry
    failure = row.pop("error", None)
    never_answered = failure and _plain(failure) not in ("false", "no", "0") and not row.get("response")
    status = row.pop("status", "error" if never_answered and ("response" in row or "correct" not in row) else "ok")
    if not entry.key:
        if "response" in row and "correct" not in mapping and not row.get("answer"):
            require("example_id" if "example_id" in mapping else "item_id")
        require("family", "length")
    if "response" not in row and status == "ok":
        require("correct")
    response, answer = row.pop("response", None), row.pop("answer", "")
    if answer and not entry.key:
        row |= stated_values(answer) or {"answer": [answer]}
    elif answer:
        entry.fallback = stated_values(answer) or {"answer": [answer]}
    tokens = {name: row.pop(name) for name in ("input_tokens", "output_tokens", "reasoning_tokens") if name in row}
    verdict = row.pop("correct", None)
    response = response or (None if verdict is not None else response)
    entry.reply = Reply(row.pop("mode", ""), response=response, reply_status=status, their_correct=verdict, **tokens)
    entry.reply.error = failure
    entry.columns = {name: row.pop(name) for name in ("chance", "architecture", "trained_on") if name in row}
    return entry


def _count_from(accuracy: float, n: int, header: str) -> int:
    correct = round(accuracy * n)
    if abs(accuracy * n - correct) > 0.00501 * n:  # more than rounding to whole percent explains
        raise InputError(f"column {header!r}: {accuracy:.1%} of {n} is not a whole number of answers")
    return correct


def _extra(value: Any) -> str:
    return json.dumps(value, default=str) if isinstance(value, list | dict) else cells.text(value)


def _status(value: Any) -> str:
    word = _plain(value)
    if (status := _STATUS_WORDS.get(word, word)) not in STATUSES:
        raise unknown("status", str(value)[:40], STATUSES)
    return status


def _mode(value: Any) -> str:
    if (mode := _plain(value)) not in ("choice", "generate", "unknown"):
        raise unknown("mode", str(value)[:40], ("choice", "generate"))
    return mode
