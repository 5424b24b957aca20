"""Brings what any reader yields into frames with the same columns and the same spellings."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from statebench_lite import files, readable
from statebench_lite.errors import InputError
from statebench_lite.loading.readers import cells
from statebench_lite.loading.readers.source import Batch, Entry, Source
from statebench_lite.records import (
    Item,
    Row,
    clean_name,
    known_family,
    without_home,
    without_secrets,
)
from statebench_lite.store import columns_of
from statebench_lite.store.variants import VARIANT_HEADERS, variant_text

# What --set may say about the reading of a file, as against a column. None allows any value.
READING_CHOICES = {
    "apart": None,
    "cut": ("kept", "left-out"),
    "failed": ("counted", "left-out"),
    "filter": None,
    "pass_mark": None,
    "pool": None,
    "scale": ("share", "percent", "count"),
    "totals": ("counted", "left-out"),
}
_ROWS, _CHARACTERS = 5_000, 2**24
_FRACTION = re.compile(r"\b(temperature|top_p)=([\d.,]+?)(?=, |$)")
_COUNT = re.compile(
    r"\b(max_tokens|shots|checkpoint|top_k|reasoning_effort)=(\d+(?:,\d{3})*)(?:\.00?)?(?=, |$)"
)


@cache
def _polars_type(kind: str) -> Any:
    return pl.DataFrame(files.arrow_table([], {"x": kind})).dtypes[0]


def frame_of(rows: list[Row], columns: dict[str, str]) -> pl.DataFrame:
    """The rows in exactly these columns, whose types are DuckDB's."""
    return pl.DataFrame(files.arrow_table(rows, columns))


def with_columns_of(rows: pl.DataFrame, columns: dict[str, str]) -> pl.DataFrame:
    """The rows, with an empty column for each that they lack."""
    return rows.with_columns(
        pl.lit(None, _polars_type(kind)).alias(x) for x, kind in columns.items() if x not in rows
    )


def mapped(
    column: pl.Series, change: Callable[[str], str | None], among: pl.Series | None = None
) -> pl.Series:
    """`change` applied once to each distinct value, or to each that is `among` some."""
    values = (column if among is None else among).drop_nulls().unique()
    changed = {value: change(value) for value in values}
    return column.cast(pl.String).replace(changed) if changed else column.cast(pl.String)


def private(text: str) -> str:
    """A name or a setting without the home folder, or the secrets of an address."""
    return without_secrets(text) if "://" in text else without_home(text)


def _flat(entry: Entry, source: Source, columns: dict[str, str]) -> Row:
    row = entry.described | vars(entry.reply) | entry.columns | {"model": entry.model}
    files.check_types(row, columns)
    files.check_types(entry.fallback, columns)
    row |= {f"fallback_{name}": value for name, value in entry.fallback.items()}
    row |= {f"variant_{x}": (variant_text(x=y) or "")[2:] or None for x, y in entry.variant.items()}
    key = entry.item.item_id if entry.item else entry.key
    return row | {"key": key, "place": source.place, "mode": row["mode"] or None}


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
            yield from [piece] if piece.rows.height else []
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
    parsers: Row = {"BIGINT": readable.whole, "DOUBLE": cells.number, "BOOLEAN": cells.boolean}
    parsers["VARCHAR"] = clean_name
    kinds = columns_of("results")
    typed: Row = {}
    for name, given in values.items():
        text = given.strip()
        try:
            if name in VARIANT_HEADERS:
                typed[f"variant_{name}"] = clean_name(text)
            elif name == "num_choices":
                typed["chance"] = 1 / max(1, readable.whole(text))
            elif name in kinds:
                typed[name] = cells.share(text) if name == "chance" else parsers[kinds[name]](text)
        except InputError as error:
            raise InputError(f"--set {name}: {error}") from None
    return tidied(pl.DataFrame([typed])).row(0, named=True) if typed else {}


def tidied(rows: pl.DataFrame) -> pl.DataFrame:
    """Names in one spelling and without the home folder, and errors without secrets."""
    changes: dict[str, Callable[[str], str | None]] = {"error": without_secrets}
    for name in "model", "variant", "suite", "format", "architecture":
        changes[name] = lambda text: private(clean_name(text)) or None
    for name in "family", "fallback_family", "trained_on":
        changes[name] = lambda text: known_family(text) or clean_name(text)
    if "extra" in rows:
        may_tell = rows["extra"].filter(rows["extra"].str.contains_any([Path.home().name, "://"]))
        rows = rows.with_columns(mapped(rows["extra"], private, among=may_tell))
    return rows.with_columns(mapped(rows[x], change) for x, change in changes.items() if x in rows)


def _with_plain_numbers(variant: str) -> str:
    """0.70, 0,7 and .7 are one setting, and so are 4,096 and 4096.0. A revision is no number."""
    variant = _FRACTION.sub(lambda found: f"{found[1]}={cells.plain_number(found[2])}", variant)
    return _COUNT.sub(lambda found: f"{found[1]}={found[2].replace(',', '')}", variant)


def with_variant(rows: pl.DataFrame) -> pl.DataFrame:
    """Joins the file's own `variant` and each `variant_` column into one text."""
    is_said = pl.col("variant").str.contains("scoring=")  # as in a store's own export
    scoring = pl.when(is_said).then(None).otherwise("variant_scoring")
    rows = rows.with_columns(variant_scoring=scoring)
    facts = sorted(name for name in rows.columns if name.startswith("variant_"))
    pairs = [pl.lit(f"{name.removeprefix('variant_')}=") + pl.col(name) for name in facts]
    joined = pl.concat_str(["variant", *pairs], separator=", ", ignore_nulls=True).replace("", None)
    variants = mapped(rows.select(joined).to_series(), _with_plain_numbers)
    return rows.with_columns(mapped(variants, private))
