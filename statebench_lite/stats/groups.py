"""What must never be added up unless that is asked for, and how an estimate respects it."""

import re
from collections.abc import Sequence
from typing import Protocol

import polars as pl

from statebench_lite.errors import check_choice

# Rows of one model that differ in any of these are different kinds of evidence.
APART = ("suite", "origin", "mode", "stored_as", "variant")
Names = str | Sequence[str] | None
_NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:e-?\d+)?(?:[kKMBT]\b)?)")
_SCALES = {"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "T": 1e12}


class Selected(Protocol):
    """What `db.select` returns. `apart` names the columns that it has not been told to pool."""

    rows: pl.DataFrame
    apart: list[str]


Replies = pl.DataFrame | Selected


def as_list(names: Names) -> list[str]:
    """No name, one name or several, as a list."""
    return [] if not names else [names] if isinstance(names, str) else list(names)


def facts_of(variant: str | None) -> list[str]:
    """The parts of a variant, which are mostly of the form `key=value`."""
    return variant.split(", ") if variant else []


def natural(text: str) -> list[str | float]:
    """Words and numbers in turn, so that step=900 sorts before step=2000, and 135M before 7B."""
    return [
        float(part.rstrip("kKMBT")) * _SCALES.get(part[-1], 1) if at % 2 else part
        for at, part in enumerate(_NUMBER.split(text))
    ]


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
