"""A figure or table as files: CSV, HTML, PNG and PDF."""

import re
from collections.abc import Callable, Iterable

import polars as pl

from statebench_lite import files, readable
from statebench_lite.charts.grids import Grid, decimals, number
from statebench_lite.charts.style import PIXELS_AN_INCH, scaled
from statebench_lite.charts.theme import labelled
from statebench_lite.charts.wording import Wording
from statebench_lite.records import FAMILY_LABELS

_P_VALUE = re.compile(r"(?i)(.+[_ ])?p([_ -]?value)?|p_(?:adjusted|holm)")


def worded(numbers: pl.DataFrame, change: Callable[[str], str]) -> pl.DataFrame:
    """The table with `change` applied to every text in it."""
    texts = numbers.select(pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String))
    return numbers.with_columns(
        column.replace({x: change(x) for x in column.drop_nulls().unique(maintain_order=True)})
        for column in texts
    )


def _rounded(name: str) -> pl.Expr:
    """So that a rebuild on another machine writes the same bytes. Whole numbers stay whole."""
    column = pl.col(name)
    if _P_VALUE.fullmatch(name):  # which is never 0, however small
        tiny = column.clip(1e-300).map_elements(lambda p: float(f"{p:.0e}"), pl.Float64)
        return pl.when(column.abs() < 1e-9).then(tiny).otherwise(column.round_sig_figs(4))
    exact = column.round(9)
    return pl.when(exact == exact.round()).then(exact).otherwise(exact.round_sig_figs(4)) + 0.0


def csv(numbers: pl.DataFrame, wording: Wording | None = None) -> bytes:
    """The numbers to four digits. Of a style, only the labels apply: this is the full record."""
    if wording and wording.labels:
        if numbers.schema.get("family") == pl.String:
            named = {key: x for key, x in FAMILY_LABELS.items() if x in wording.labels}
            numbers = numbers.with_columns(pl.col("family").replace(named))
        numbers = worded(numbers, wording.relabelled)
    floats = [name for name, kind in numbers.schema.items() if kind == pl.Float64]
    return files.csv_text(numbers.with_columns(map(_rounded, floats))).encode()


def _cells(column: pl.Series) -> list[str]:
    """A column as a reader sees it, with even decimals. A number that is not 0 never reads as 0."""
    if not column.dtype.is_numeric():
        lists = (value if isinstance(value, list) else [value] for value in column.to_list())
        return [", ".join(" ".join(str(x).split()) for x in own if x is not None) for own in lists]
    values = column.cast(float).to_list()
    if _P_VALUE.fullmatch(column.name):
        return ["" if p is None else "< 0.001" if 0 <= p < 0.001 else number(p, 3) for p in values]
    places = decimals(values)
    return ["" if value is None else number(value, places) for value in values]


def as_grid(numbers: pl.DataFrame, shared: Iterable[str] = ()) -> Grid:
    """A frame as it is. Those of the columns `shared` on which all rows agree go into the note."""
    numbers = labelled(numbers)
    columns = {column.name: _cells(column) for column in numbers}
    same = [name for name in shared if len(set(columns.get(name, []))) == 1 < len(columns)]
    facts = [f"{name.replace('_', ' ')}: {text}" for name in same if (text := columns.pop(name)[0])]
    rows = zip(*columns.values(), strict=True)
    return Grid(
        [name.replace("_", " ") for name in columns],
        [{"heading": "", "cells": list(row), "bold": []} for row in rows],
        [numbers[name].dtype.is_numeric() for name in columns],
        f"All rows have {'; '.join(facts)}." if facts else "",
    )


def html_table(grid: Grid) -> str:
    """For a notebook or a page."""
    return readable.html_table(grid.header, (row["cells"] for row in grid.rows))


def converted(svg: str, kind: str) -> bytes:
    """A picture as `svg`, `png` or `pdf`."""
    import vl_convert

    if kind == "pdf":  # the converter takes a pixel for a point
        return vl_convert.svg_to_pdf(scaled(svg, 72 / PIXELS_AN_INCH))
    return vl_convert.svg_to_png(svg, scale=2) if kind == "png" else svg.encode()
