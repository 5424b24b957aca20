"""Files of items as `generate` writes them."""

import json
from collections.abc import Iterator

from statebench_lite import files
from statebench_lite.errors import InputError
from statebench_lite.loading.readers.source import Entry, Source
from statebench_lite.records import CORE_COLUMNS, Item, Row
from statebench_lite.suites import measure_columns

NAME = "items"
REPLY_FIELDS = {"response", "correct", "output", "reply"}


def _is_item(row: Row) -> bool:
    return "item_id" in row and ("recipe" in row or ("prompt" in row and "answer" in row))


def recognises(source: Source) -> bool:
    """By an item's fields without a reply's."""
    return _is_item(source.first) and not REPLY_FIELDS & source.first.keys()


def read(source: Source) -> Iterator[Entry]:
    """The items, checked."""
    for row in source.records():
        if not _is_item(row):
            raise InputError("this row is no item: that needs an item_id, and a recipe or a prompt")
        yield Entry(item=checked(row))


def item_of(row: Row) -> Item | None:
    """The item that a row spells out, if it does."""
    return checked(row) if _is_item(row) else None


def checked(row: Row) -> Item:
    """The item among a row's columns."""
    columns = CORE_COLUMNS | measure_columns()
    own = {name: value for name, value in row.items() if name in columns and value is not None}
    if isinstance(own.get("answer"), str):
        own["answer"] = [own["answer"]]
    for name, value in own.items():  # pandas writes 8.0 in a column that has gaps
        if columns[name] == "BIGINT" and isinstance(value, float) and value.is_integer():
            own[name] = int(value)
    files.check_types(own, columns)
    item = Item.from_row(own)
    if item.recipe and not isinstance(json.loads(item.recipe), dict):
        raise InputError("column 'recipe' is not a JSON object")
    if (index := item.correct_choice_index) is not None and not 0 <= index < len(
        item.choices or ()
    ):
        raise InputError(f"column 'correct_choice_index': {index} is not one of the choices")
    return item
