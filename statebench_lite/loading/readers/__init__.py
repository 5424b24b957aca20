"""The table of readers, one for each outside format."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from statebench_lite.errors import InputError
from statebench_lite.loading.readers.source import Batch, Entry, Source
from statebench_lite.records import Item

# Tried in this order. Plain tables come last, because they recognise the most.
_LOGS = ("inspect_log", "lm_eval", "olmo_eval", "authors_api", "batches")
READERS = (*_LOGS, "own_items", "upstream_items", "plain_table")


class Reader(Protocol):
    """What a reader's module offers."""

    NAME: str

    def recognises(self, source: Source) -> bool: ...

    def read(self, source: Source) -> Iterator[Entry | Batch]: ...


def reader_for(source: Source) -> Reader:
    """The first reader that recognises the file."""
    with source.located():
        modules = (cast(Reader, import_module(f"{__name__}.{name}")) for name in READERS)
        return next(module for module in modules if module.recognises(source))


def read_items(path: str | Path) -> Iterator[Item]:
    """The items of a file that `generate` wrote, or of one of upstream's.

    items = list(sb.read_items("items.jsonl"))
    """
    if not (path := Path(path)).is_file():
        raise InputError(f"{path} is not a file. Make one with `statebench-lite generate`")
    source = Source(path)
    with source.located():
        if not source.head.strip() or (source.kind == "parquet" and not source.first):
            return  # a shard may be empty
        reader = reader_for(source)
        if reader.NAME != "items":
            raise InputError("not a file of items. Make one with `statebench-lite generate`")
        yield from (x.item for x in reader.read(source) if isinstance(x, Entry) and x.item)
