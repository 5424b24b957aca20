"""Builds sets of items, in memory or streamed to a file on all cores."""

import inspect
import json
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, get_args, get_origin

import numpy as np
from tqdm.auto import tqdm

from statebench_lite import files, parallel
from statebench_lite.errors import InputError, unknown
from statebench_lite.readable import whole
from statebench_lite.records import CORE_COLUMNS, Item, Row
from statebench_lite.suites import Suite, declarations, measure_columns, suite_named
from statebench_lite.suites.token_targets import sized_sources

# Work is counted in statements, events or steps. An item's fixed cost is worth about this many.
_ITEM_WORK = 4_000
_CHUNK_WORK = 400_000
_CHUNKS_WORTH_A_POOL = 40
TRAINING_TEXT = "training"  # this set is written as text for a language-model trainer, not as items
_TRAINING_COLUMNS = dict.fromkeys(
    ("prompt", "completion", "text", "family", "instance_id"), "VARCHAR"
) | {"length": "BIGINT"}


def _suite(item_set: str) -> Suite:
    owners = {own: name for name, declared in declarations().items() for own in declared.item_sets}
    if suite := suite_named(owners.get(item_set)):
        return suite
    raise unknown("set of items", item_set, owners)


def _takes_list(hint: Any) -> bool:
    return any(get_origin(option) is Sequence for option in (hint, *get_args(hint)))


def _plain(name: str, value: Any) -> Any:
    """NumPy's numbers as Python's, which a recipe can hold, and a length like `4k` as a number."""
    value = value.item() if isinstance(value, np.generic) else value
    if name not in ("lengths", "tokens") or value is None:
        return value
    try:
        return whole(str(value))
    except InputError as error:
        raise InputError(f"--{name}: {error}") from None


def _recipes(item_set: str, shard: tuple[int, int], options: Row) -> Iterator[Row]:
    plan = _suite(item_set).plans[item_set]
    accepted = {name: one.annotation for name, one in inspect.signature(plan).parameters.items()}
    accepted |= {"tokens": Sequence[int], "tokenizer": str}
    given: Row = {}
    for name, value in options.items():
        if name not in accepted:
            flags = [key.replace("_", "-") for key in accepted]
            raise unknown(f"option for {item_set}", name.replace("_", "-"), flags)
        if _takes_list(accepted[name]) and value is not None:
            several = isinstance(value, Iterable) and not isinstance(value, str | dict)
            given[name] = [_plain(name, part) for part in (value if several else [value])]
        else:
            given[name] = _plain(name, value)
    targets, tokenizer = given.pop("tokens", None), given.pop("tokenizer", None)
    if targets or tokenizer:
        sources = sized_sources(_suite(item_set), item_set, given, targets, tokenizer)
        own = islice(sources, shard[0], None, shard[1])
        return chain.from_iterable(recipes() for recipes in own)
    return chain.from_iterable(islice(plan(**given), shard[0], None, shard[1]))


def _item(item_set: str, recipe: Row, prompts: bool) -> Item:
    recipe = dict(recipe)
    counted = {"token_length": recipe.pop("token_length")} if "token_length" in recipe else {}
    item = _suite(item_set).build(recipe, prompts)
    item.measures |= counted
    return item


def items(item_set: str, *, prompts: bool = True, **options: Any) -> list[Item]:
    """The items that `statebench-lite generate` would write, with the same options.

    sb.items("traces", family="periodic", lengths=[8, "4k"], samples=10)
    """
    return [_item(item_set, recipe, prompts) for recipe in _recipes(item_set, (0, 1), options)]


def _chunks(recipes: Iterable[Row]) -> Iterator[list[Row]]:
    chunk: list[Row] = []
    work = 0
    for recipe in recipes:
        if work >= _CHUNK_WORK and (
            work >= 4 * _CHUNK_WORK or recipe.get("source") != chunk[-1].get("source")
        ):
            yield chunk
            chunk, work = [], 0
        chunk.append(recipe)
        work += _ITEM_WORK + recipe["length"]
    if chunk:
        yield chunk


def _training_row(item: Item) -> Row:
    completion = (item.choices or [""])[item.correct_choice_index or 0]
    return {
        "prompt": item.prompt,
        "completion": f" {completion}",
        "text": f"{item.prompt} {completion}",
        "family": item.family,
        "length": item.length,
        "instance_id": item.measures["instance_id"],
    }


def _build(item_set: str, prompts: bool, as_lines: bool, recipes: list[Row]) -> tuple[int, Any]:
    as_row = _training_row if item_set == TRAINING_TEXT else Item.row
    rows = [
        as_row(_item(item_set, recipe, prompts or item_set == TRAINING_TEXT)) for recipe in recipes
    ]
    if as_lines:
        lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        return len(rows), "".join(lines).encode()
    return len(rows), rows  # as Arrow, they would cost each worker 90 MB of libraries


def write(
    item_set: str, out: Path, prompts: bool, shard: tuple[int, int], jobs: int, **options: Any
) -> int:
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
            built = parallel.in_order(build, chain(first, chunks), processes, ahead=2 * jobs)
            for count, piece in built:
                total += count
                progress.update(count)
                yield piece

    with files.replacing(out) as temporary:
        if out.suffix == ".parquet":
            columns = (
                _TRAINING_COLUMNS if item_set == TRAINING_TEXT else CORE_COLUMNS | measure_columns()
            )
            tables = (files.arrow_table(rows, columns) for rows in pieces())
            files.write_parquet(temporary, tables, columns)
        else:
            with temporary.open("wb") as file:
                file.writelines(pieces())
    return total
