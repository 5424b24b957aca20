"""Brings what any reader yields into frames with the same columns, with the user's options applied."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import polars as pl

from statebench_lite import files
from statebench_lite.errors import InputError
from statebench_lite.readers import cells
from statebench_lite.readers.source import Batch, Entry, Source
from statebench_lite.records import Item, Row, clean_name, known_family, without_secrets
from statebench_lite.store import columns_of
from statebench_lite.variants import VARIANT_HEADERS, variant_text

# What --set may say about the reading of a file, as against a column. None allows any value.
READING_CHOICES = {
    "cut": ("kept", "left-out"),
    "failed": ("counted", "left-out"),
    "filter": None,
    "pass_mark": None,
    "scale": ("share", "percent", "count"),
}
_ROWS, _CHARACTERS = 5_000, 2**24


@cache
def polars_type(kind: str) -> Any:
    return pl.DataFrame(files.arrow_table([], {"x": kind})).dtypes[0]


def frame_of(rows: list[Row], columns: dict[str, str]) -> pl.DataFrame:
    return pl.DataFrame(files.arrow_table(rows, columns))


def with_columns_of(rows: pl.DataFrame, columns: dict[str, str]) -> pl.DataFrame:
    """The rows, with an empty column for each that they lack."""
    return rows.with_columns(
        pl.lit(None, polars_type(kind)).alias(x) for x, kind in columns.items() if x not in rows
    )


def mapped(column: pl.Series, change: Callable[[Any], Any], kind: Any = pl.String) -> pl.Series:
    """`change` applied once to each distinct value."""
    changed = {value: change(value) for value in column.drop_nulls().unique()}
    return (
        column.replace_strict(changed, default=None, return_dtype=kind)
        if changed
        else column.cast(kind)
    )


def _flat(entry: Entry, source: Source, columns: dict[str, str]) -> Row:
    row = entry.described | vars(entry.reply) | entry.columns | {"model": entry.model}
    files.check_types(row, columns)
    files.check_types(entry.fallback, columns)
    row |= {f"fallback_{name}": value for name, value in entry.fallback.items()}
    row |= {
        f"variant_{name}": (variant_text(x=value) or "")[2:] or None
        for name, value in entry.variant.items()
    }
    return row | {
        "key": entry.item.item_id if entry.item else entry.key,
        "place": source.place,
        "mode": row["mode"] or None,
    }


def batches(source: Source, pieces: Iterable[Entry | Batch]) -> Iterator[Batch]:
    """Gathers a reader's entries into batches."""
    columns = columns_of("results")
    rows: list[Row] = []
    items: list[Item] = []
    size = 0

    def gathered() -> Batch:
        names = sorted(set().union(*rows))
        kinds = {name: columns.get(name.removeprefix("fallback_"), "VARCHAR") for name in names}
        return Batch("results" if rows else "items", frame_of(rows, kinds), items)

    for piece in pieces:
        if isinstance(piece, Batch):
            yield piece
            continue
        if piece.item:
            items.append(piece.item)
            size += len(piece.item.prompt or "")
        if piece.reply:
            rows.append(_flat(piece, source, columns))
            size += len(piece.reply.response or "") + len(piece.reply.reasoning or "")
        if max(len(rows), len(items)) >= _ROWS or size >= _CHARACTERS:
            yield gathered()
            rows, items, size = [], [], 0
    if rows or items:
        yield gathered()


def typed_values(values: dict[str, str]) -> Row:
    """What --set gives, under the frames' column names and in their types."""
    parsers = {
        "BIGINT": cells.whole,
        "DOUBLE": cells.number,
        "BOOLEAN": cells.boolean,
        "VARCHAR": clean_name,
    }
    kinds = columns_of("results")
    typed: Row = {}
    for name, text in values.items():
        try:
            if name in VARIANT_HEADERS:
                typed[f"variant_{name}"] = clean_name(text)
            elif name == "num_choices":
                typed["chance"] = 1 / max(1, cells.whole(text))
            elif name in kinds:
                typed[name] = cells.share(text) if name == "chance" else parsers[kinds[name]](text)
        except InputError as error:
            raise InputError(f"--set {name}: {error}") from None
    return typed


def tidied(rows: pl.DataFrame) -> pl.DataFrame:
    """Names in one spelling, and errors without secrets."""
    changes: dict[str, Callable[[str], str | None]] = {"error": without_secrets}
    changes |= dict.fromkeys(
        ("model", "variant", "suite", "format", "architecture"), lambda x: clean_name(x) or None
    )
    changes |= dict.fromkeys(
        ("family", "fallback_family", "trained_on"), lambda x: known_family(x) or clean_name(x)
    )
    return rows.with_columns(
        mapped(rows[name], change) for name, change in changes.items() if name in rows
    )


def with_variant(rows: pl.DataFrame) -> pl.DataFrame:
    """Joins the file's own `variant` and each `variant_` column into one text."""
    facts = sorted(name for name in rows.columns if name.startswith("variant_"))
    pairs = [pl.lit(f"{name.removeprefix('variant_')}=") + pl.col(name) for name in facts]
    joined = pl.concat_str(["variant", *pairs], separator=", ", ignore_nulls=True).replace("", None)
    if "scoring" in "".join(facts):  # a store's own export already says it
        said = pl.col("variant").str.contains("scoring=")
        joined = pl.when(said).then("variant").otherwise(joined)
    return rows.with_columns(variant=joined)
