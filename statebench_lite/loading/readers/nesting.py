"""Turns nested JSON into rows. What stands outside a list of rows holds for each of them."""

from collections.abc import Iterator

from statebench_lite.errors import InputError
from statebench_lite.loading.readers.cells import plain
from statebench_lite.loading.readers.headers import KEPT_IN_EXTRA, ours_for
from statebench_lite.loading.readers.source import Source
from statebench_lite.records import Row
from statebench_lite.store.roles import OUTER

_RESULTS = {"correct", "accuracy", "response"}
# Outside the rows, these are a summary of them, or say how the whole run went.
_OF_ALL_ROWS = {*_RESULTS, "n", "item_id", "status", "error", "reasoning", "lost_at"}
_OF_ALL_ROWS |= {"input_tokens", "output_tokens", "reasoning_tokens"}
_PER_SAMPLE = ("response", "reasoning", "correct", "status", "output_tokens")
_SETTINGS = {name for names in KEPT_IN_EXTRA.values() for name in names}


def flat_records(source: Source) -> Iterator[Row]:
    """A record for each answer or cell."""
    named = {plain(header): ours for ours, header in source.options.columns.items()}
    for record in source.records():
        yield from _rows(record, named, source)


def _meanings(record: Row, named: dict[str, str]) -> dict[str, str | None]:
    return {key: named.get(plain(key)) or ours_for(key) for key in record}


def _rows(record: Row, named: dict[str, str], source: Source) -> Iterator[Row]:
    ours = _meanings(record, named)
    lists = [
        key for key, x in record.items() if x and isinstance(x, list) and isinstance(x[0], dict)
    ]
    with_results = [x for x in lists if _RESULTS & {*_meanings(record[x][0], named).values()}]
    lists = with_results or lists
    # A reply with its verdicts step by step is one row. A count beside the rows sums them up.
    is_row = "response" in ours.values() or any(
        ours[key] == "correct" and (isinstance(value, bool) or not with_results)
        for key, value in record.items()
    )
    if len(lists) != 1 or is_row:
        yield from _one_reply_each(record, ours)
        return
    outer = {key: value for key, value in record.items() if not isinstance(value, list)}
    for number, inner in enumerate(record[lists[0]], 1):
        source.place = f", row {number}"
        for row in _rows(inner, named, source):
            yield _shared(outer, row, named) | row


def _shared(outer: Row, row: Row, named: dict[str, str]) -> Row:
    """The outer fields. One that is none of our columns, or that the row has too, is unread."""
    ours, own = _meanings(outer, named), set(_meanings(row, named).values())
    shared = {}
    for key, value in outer.items():
        name, meaning = plain(key), ours[key]
        is_size = meaning == "n" and "accuracy" in own
        is_ours = (meaning and meaning not in _OF_ALL_ROWS) or is_size or name in _SETTINGS
        is_stated = key in row or (meaning and meaning in own)
        if not isinstance(value, dict) and (is_ours or name in named) and not is_stated:
            shared[key] = value
        elif row.get(key) != value:
            shared[OUTER + (f"outer.{name}" if key in row else name)] = value
    return shared


def _one_reply_each(record: Row, ours: Row) -> Iterator[Row]:
    """A list of texts as the reply holds several samples. A list beside it has a value for each."""
    lists = {x: y for x, y in record.items() if isinstance(y, list) and ours[x] in _PER_SAMPLE}
    texts = next((value for key, value in lists.items() if ours[key] == "response"), [])
    if not texts or not all(isinstance(text, str) for text in texts):
        yield record
        return
    lists = {key: value for key, value in lists.items() if len(value) == len(texts)}
    if len(texts) > 1 and any(ours[key] == "correct" and key not in lists for key in record):
        raise InputError(f"it has {len(texts)} replies, but not as many verdicts. Give each a row")
    for at in range(len(texts)):
        yield record | {key: value[at] for key, value in lists.items()}
