"""Builds sets of items, in memory or streamed to a file on all cores."""

import inspect
import json
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from statebench_lite import files, parallel
from statebench_lite.errors import InputError, unknown
from statebench_lite.records import ITEM_COLUMNS, Item, Row
from statebench_lite.suites import ITEM_SETS, Suite, suite_named

# Work is counted in statements, events or steps. An item's fixed cost is worth about this many.
_ITEM_WORK = 4_000
_CHUNK_WORK = 400_000
_CHUNKS_WORTH_A_POOL = 40


def _suite(item_set: str) -> Suite:
    if item_set in ITEM_SETS and (suite := suite_named(ITEM_SETS[item_set])):
        return suite
    raise unknown("set of items", item_set, ITEM_SETS)


def _recipes(item_set: str, shard: tuple[int, int], options: Row) -> Iterator[Row]:
    plan = _suite(item_set).plans[item_set]
    accepted = inspect.signature(plan).parameters
    for name, value in options.items():
        if name not in accepted:
            raise unknown(f"option for {item_set}", name.replace("_", "-"), [key.replace("_", "-") for key in accepted])
        takes_list = "Sequence" in str(accepted[name].annotation)
        if takes_list and isinstance(value, str | int | float | Path):
            options[name] = [value]
    return chain.from_iterable(islice(plan(**options), shard[0], None, shard[1]))


def items(item_set: str, *, prompts: bool = True, **options: Any) -> list[Item]:
    """The items that `statebench-lite generate` would write, with the same options."""
    return [_suite(item_set).build(recipe, prompts) for recipe in _recipes(item_set, (0, 1), options)]


def _chunks(recipes: Iterable[Row]) -> Iterator[list[Row]]:
    chunk: list[Row] = []
    work = 0
    for recipe in recipes:
        if work >= _CHUNK_WORK and (work >= 4 * _CHUNK_WORK or recipe.get("source") != chunk[-1].get("source")):
            yield chunk
            chunk, work = [], 0
        chunk.append(recipe)
        work += _ITEM_WORK + recipe["length"]
    if chunk:
        yield chunk


def _build(item_set: str, prompts: bool, as_lines: bool, recipes: list[Row]) -> tuple[int, Any]:
    rows = [_suite(item_set).build(recipe, prompts).row() for recipe in recipes]
    if as_lines:
        return len(rows), "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()
    return len(rows), rows  # as Arrow, they would cost each worker 90 MB of libraries


def write(item_set: str, out: Path, prompts: bool, shard: tuple[int, int], jobs: int, options: Row) -> int:
    """Writes the set to a JSONL or Parquet file, and returns how many items it has."""
    if out.suffix not in (".jsonl", ".parquet"):
        raise InputError(f"{out}: the file's name must end in .jsonl or .parquet")
    build = partial(_build, item_set, prompts, out.suffix == ".jsonl")
    total = 0

    def pieces() -> Iterator[Any]:
        nonlocal total
        chunks = _chunks(_recipes(item_set, shard, options))
        first = list(islice(chunks, _CHUNKS_WORTH_A_POOL))
        processes = jobs if len(first) == _CHUNKS_WORTH_A_POOL else 1
        with tqdm(unit=" items", disable=None, leave=False) as progress:
            for count, piece in parallel.in_order(build, chain(first, chunks), processes, ahead=2 * jobs):
                total += count
                progress.update(count)
                yield piece

    with files.replacing(out) as temporary:
        if out.suffix == ".parquet":
            files.write_parquet(temporary, (files.arrow_table(rows, ITEM_COLUMNS) for rows in pieces()), ITEM_COLUMNS)
        else:
            with temporary.open("wb") as file:
                file.writelines(pieces())
    return total
