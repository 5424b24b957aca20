"""The table that a paper prints for a chart. The chart carries it, and so its names and order."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import altair as alt
import polars as pl

from statebench_lite.charts.series import SHORTCUT, headings
from statebench_lite.records import Row, digest

SCORES = ("accuracy", "mean")  # the values beside which a shortcut stands
_CARRIER = "printed_"  # how the name of the constant that holds a chart's grids begins
_MISSING = "–"


@dataclass
class Grid:
    """Texts in rows. A row has `cells`, a `heading` over it, and the places of its `bold` cells."""

    header: list[str]
    rows: list[Row]
    numeric: list[bool]  # for each column
    note: str = ""  # what the numbers are


def decimals(values: Iterable[float | None]) -> int:
    """Enough to give a column exactly, or else for three digits of its largest number."""
    sizes = [abs(x) for x in values if x and math.isfinite(x)]
    largest = max(sizes, default=1)
    most = min(6, max(3 if largest <= 1 else 0, 2 - math.floor(math.log10(largest))))
    exact = (n for n in range(most + 1) if all(math.isclose(x, round(x, n)) for x in sizes))
    return next(exact, most)


def number(value: float, places: int) -> str:
    """With that many decimals, unless next to nothing of it would be left."""
    value = round(value, 12) + 0.0
    if value % 1 and abs(value) < 10 and not (places and round(value, places)):
        places = max(3, -math.floor(math.log10(abs(value))))
    return f"{value:,.{places}f}".replace("-", "−")


def places(keys: Iterable[Any], names: Iterable[Any]) -> pl.Series:
    """Names that sort by their keys."""
    pairs = list(zip(keys, map(str, names), strict=True))
    order = dict.fromkeys(name for _, name in sorted(pairs))
    return pl.Series([name for _, name in pairs], dtype=pl.Enum(list(order)))


def panels(table: pl.DataFrame, *columns: str | None, otherwise: str = "") -> pl.Series:
    """The headings of each point's panel, which sort as the panels do."""
    named = {name: headings(table[name]) for name in columns if name and name in table}
    points = table.to_dicts()
    keys = ([list(own).index(x[name]) for name, own in named.items()] for x in points)
    texts = (", ".join(own[x[name]] for name, own in named.items()) or otherwise for x in points)
    return places(keys, texts)


def _texts(table: pl.DataFrame, columns: list[str], percent: bool) -> list[tuple[str, str]]:
    """Each point's value, and its spread as ± one number or as an interval."""
    own = decimals(table[columns[0]])

    def text(x: float) -> str:
        return number(round(100 * x, 1), 1) if percent else number(x, own)

    texts = []
    for value, *spread in zip(*(table[x].cast(float).fill_nan(None) for x in columns), strict=True):
        if value is None or not spread or None in spread:
            texts.append((_MISSING if value is None else text(value), ""))
        else:
            ends = ", ".join(map(text, spread))
            texts.append((text(value), f"±{ends}" if len(spread) == 1 else f" [{ends}]"))
    return texts


def grids(
    table: pl.DataFrame,
    value: str,
    measure: str,
    *,
    blocks: pl.Series,
    rows: pl.Series,
    columns: pl.Series,
    corner: str = "",
    spread: Sequence[str] = (),
    percent: bool = True,
    ranked: bool = False,
) -> list[Grid]:
    """`value` by block, row and column. Blocks that have the same columns share a grid.

    `spread` names a standard deviation, or an interval's two ends. If `ranked`, the highest of each
    column is bold, where baselines do not compete. A column `shortcut` becomes a last row.
    """
    spread = spread if all(name in table and table[name].count() for name in spread) else ()
    cells = pl.DataFrame(_texts(table, [value, *spread], percent), ["text", "rest"], orient="row")
    is_rule = table["origin"].eq_missing("baseline") if "origin" in table else pl.lit(False)
    score = pl.when(~is_rule & ranked).then(table[value].cast(float).fill_nan(None))
    cells = cells.with_columns(
        block=blocks,
        row=rows.cast(str),
        column=columns,
        score=score,
        place=rows.to_physical().cast(int),
    )
    if value in SCORES and "shortcut" in table:
        floors = cells.with_columns(table["shortcut"]).drop_nulls("shortcut")
        floors = floors.group_by("block", "column").agg(pl.max("shortcut"))
        texts = pl.Series(
            [text for text, _ in _texts(floors, ["shortcut"], percent)], dtype=pl.String
        )
        floors = floors.with_columns(
            text=texts, rest=pl.lit(""), row=pl.lit(SHORTCUT), place=rows.len()
        )
        cells = pl.concat([cells, floors], how="diagonal_relaxed")
    best = pl.col("text").sort_by("score").last().over("block", "column")
    has_rivals = pl.col("score").count().over("block", "column") > 1
    cells = cells.sort("block", "place", "column", maintain_order=True).with_columns(
        bold=has_rivals & pl.col("score").is_not_null() & (pl.col("text") == best),
        nth=pl.int_range(pl.len()).over("block", "row", "column"),  # a second point gets a new row
    )
    notes = [f"{measure}, in percent." if percent else f"{measure}."]
    notes += ["± is the standard deviation over seeds."] if len(spread) == 1 else []
    notes += ["Brackets hold the figure's intervals."] if len(spread) == 2 else []
    notes += ["Intervals are in the CSV."] if len(spread) < 2 and "low" in table else []
    notes += ["The best of a column is bold."] if cells["bold"].any() else []
    found: list[Grid] = []
    for (heading,), block in cells.group_by("block", maintain_order=True):
        names = block["column"].unique().sort().to_list()
        if not found or found[-1].header[1:] != names:
            found.append(Grid([corner, *names], [], [False, *(True for _ in names)]))
        for (name, _), own in block.group_by("row", "nth", maintain_order=True):
            shown = {x["column"]: x["text"] + x["rest"] for x in own.to_dicts()}
            bold = [1 + names.index(column) for column in own.filter("bold")["column"]]
            line = [name, *(shown.get(column, _MISSING) for column in names)]
            found[-1].rows.append({"heading": heading, "cells": line, "bold": bold})
    found[-1].note = " ".join(notes)
    return found


def crossed(table: pl.DataFrame, rows: str, columns: str, value: str, spread: str) -> list[Grid]:
    """Shares by the values of `rows` and of `columns`, in the order that charts give them."""
    measure = value.replace("_", " ").capitalize()
    return grids(
        table,
        value,
        measure,
        blocks=panels(table),
        rows=panels(table, rows),
        columns=panels(table, columns),
        spread=[spread],
        ranked=True,
    )


def carrying(chart: Any, printed: list[Grid]) -> Any:
    """Altair takes a chart's constants along into whatever the chart is joined to."""
    value = list(map(asdict, printed))
    name = f"{_CARRIER}{digest(value, size=8)}x"
    chart.params = [alt.VariableParameter(name=name, value=value)]
    if isinstance(chart, alt.FacetChart):  # which Altair then joins only if it has a named part
        first = chart.spec.layer[0] if isinstance(chart.spec, alt.LayerChart) else chart.spec
        first.name = f"{name}_first"
    return chart


def carried(spec: Row) -> list[Grid]:
    """The grids of all the charts in a spec."""
    constants = (x for x in spec.get("params", []) if x["name"].startswith(_CARRIER))
    return [Grid(**grid) for constant in constants for grid in constant["value"]]
