"""The table of readers. Each is a module with `NAME`, `recognises(source)` and `read(source)`, which yields entries."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType

from statebench_lite.errors import InputError
from statebench_lite.readers.source import Source
from statebench_lite.records import Item

# Tried in this order. Plain tables come last, because they recognise the most.
READERS = ("inspect_log", "lm_eval", "olmo_eval", "authors_api", "batches", "items", "tables")


def reader_for(source: Source) -> ModuleType | None:
    with source.located():
        modules = (import_module(f"{__name__}.{name}") for name in READERS)
        return next((module for module in modules if module.recognises(source)), None)


def read_items(path: Path) -> Iterator[Item]:
    """The items of a file that `generate` wrote, or of one of upstream's."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Make one with `statebench-lite generate`")
    source, reader = Source(path), import_module(f"{__name__}.items")
    with source.located():
        if not (source.kind == "parquet" and not source.first) and source.head.strip():  # a shard may be empty
            if not reader.recognises(source):
                raise InputError("not a file of items. Make one with `statebench-lite generate`")
            yield from (entry.item for entry in reader.read(source))
