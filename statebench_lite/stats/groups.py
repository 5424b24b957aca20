"""What must never be added up unless that is asked for, and how an estimate respects it."""

from collections.abc import Sequence
from typing import Protocol

import polars as pl

from statebench_lite.errors import check_choice
from statebench_lite.readable import natural

# Rows of one model that differ in any of these are different kinds of evidence.
APART = ("suite", "origin", "mode", "stored_as", "variant")
Names = str | Sequence[str] | None


class Selected(Protocol):
    """What `db.select` returns. `apart` names the columns that it has not been told to pool."""

    rows: pl.DataFrame
    apart: list[str]


Replies = pl.DataFrame | Selected


def as_list(names: Names) -> list[str]:
    """No name, one name or several, as a list."""
    return [] if not names else [names] if isinstance(names, str) else list(names)


def in_order(table: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """Sorted by these columns, with the numbers inside a text in numerical order."""
    if table.height < 2 or not by:
        return table
    ranks = []
    for column in map(table.get_column, by):
        texts = sorted(set(column) - {None}) if column.dtype == pl.String else []
        ranks.append(column.cast(pl.Enum(sorted(texts, key=natural))) if texts else column)
    return table.sort(map(pl.lit, ranks), nulls_last=True, maintain_order=True)


def grouped(replies: Replies, by: Names) -> tuple[pl.DataFrame, list[str]]:
    """The rows and their groups. A selection adds its own groups to `by`, and a frame adds none."""
    if isinstance(replies, pl.DataFrame):
        return replies, as_list(by)
    for name in as_list(by):
        check_choice("column", name, replies.rows.columns)
    return replies.rows, list(dict.fromkeys(["who", *replies.apart, *as_list(by)]))
