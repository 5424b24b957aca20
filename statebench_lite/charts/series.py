"""What all charts of estimates share: a label and a look of its own for each series, and panels in order."""

import json
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import altair as alt
import polars as pl

from statebench_lite.charts.theme import PALETTE, colour_of
from statebench_lite.records import ARCHITECTURES, FAMILY_LABELS, clean_name, short_name

_ORDER = [*FAMILY_LABELS.values(), *ARCHITECTURES.values(), "easy", "medium", "hard"]
_SHAPES = (
    "circle",
    "square",
    "triangle-up",
    "diamond",
    "cross",
    "triangle-down",
    "triangle-left",
    "triangle-right",
)
_DASHES = ([6, 2], [2, 2], [8, 2, 2, 2], [1, 3])
_SPARE_COLOURS = (*PALETTE, "#117733", "#AA4499", "#6E2C00", "#777777")
_GREYS = ("#222222", "#777777", "#AAAAAA", "#4D4D4D")
_ALWAYS_SAID = "prefill=yes"  # a part of a variant that changes what is measured
_LEGEND_CHARACTERS = 125  # in one row
_ROW_HEADING_CHARACTERS = 18  # in one line, which must fit the height of a panel


def ordered(values: pl.Series) -> list[Any]:
    """Families and architectures in the report's order, then the rest, then baselines."""

    def rank(value: Any) -> tuple[int, Any]:
        text = str(value).lower().removeprefix("trained on ")
        known = [at for at, name in enumerate(_ORDER) if text.startswith(name.lower())]
        return known[0] if known else len(_ORDER) + text.startswith("baseline/"), value

    return sorted(values.drop_nulls().unique(), key=rank)


def _variant_details(variants: list[str | None]) -> dict[str | None, list[str]]:
    """For each of one model's variants, the parts that tell it from the others."""
    parts = {variant: variant.split(", ") if variant else [] for variant in variants}
    shared = set.intersection(*map(set, parts.values())) - {_ALWAYS_SAID}
    return {
        variant: [part.removesuffix("=yes") for part in own if part not in shared]
        for variant, own in parts.items()
    }


def with_series(table: pl.DataFrame, column: str, apart: Sequence[str]) -> pl.DataFrame:
    """Adds `series`: the name in `column`, its origin, and whichever of `apart` tell it from another."""
    names = table[column].drop_nulls().unique().to_list()
    shorten = column == "model" and len(set(map(short_name, names))) == len(names)
    keys = [column, *(name for name in apart if name in table and name != column)]
    series = table.select(keys).unique()
    labels = []
    for row in series.iter_rows(named=True):
        same_name = series.filter(pl.col(column).eq_missing(row[column]))
        details = []
        for key in keys[1:]:
            rivals = series if key in ("mode", "stored_as") else same_name
            if key == "variant":
                details += _variant_details(same_name[key].unique().to_list())[row[key]]
            elif key == "origin" or rivals[key].n_unique() > 1:
                details.append(row[key] or f"no {key}")
        name = short_name(row[column]) if shorten else clean_name(str(row[column]))
        labels.append(f"{name} ({', '.join(map(str, details))})" if details else name)
    return table.drop("series", strict=False).join(
        series.with_columns(series=pl.Series(labels, dtype=pl.String)),
        keys,
        "left",
        nulls_equal=True,
        maintain_order="left",
    )


@dataclass
class Looks:
    labels: list[str]
    colour: alt.Color
    shape: alt.Shape
    dash: alt.StrokeDash


def looks(table: pl.DataFrame, column: str) -> Looks:
    """No two series share a colour while colours last, and never both a colour and a mark."""
    names = ordered(table[column])
    listed = sorted(
        table.select(column, "series").drop_nulls().unique().rows(),
        key=lambda x: (names.index(x[0]), x[1]),
    )
    has_own = column in ("model", "architecture") or set(names) <= set(FAMILY_LABELS.values())
    wishes = [colour_of(name) if has_own else None for name, _ in listed]
    is_rule = [str(name).startswith("baseline/") for name, _ in listed]
    colours: list[str] = []
    for at, wish in enumerate(wishes):
        pool = [*_GREYS] if is_rule[at] else [] if wish is None else [wish]
        pool += [colour for colour in _SPARE_COLOURS if colour not in wishes[at:]] + [
            *_SPARE_COLOURS
        ]
        colours.append(min(pool, key=colours.count))
    shapes = [_SHAPES[at % len(_SHAPES)] for at in range(len(listed))]
    for at, (name, _) in enumerate(listed):
        if (
            column == "architecture"
            and name in ARCHITECTURES.values()
            and len(listed) == len(names)
        ):  # as in the report
            shapes[at] = "square" if "RoPE" in name or "±" in name else "circle"
        elif column == "architecture":
            shapes[at] = _SHAPES[2 + at % (len(_SHAPES) - 2)]
        taken = [
            shape
            for shape, colour in zip(shapes[:at], colours, strict=False)
            if colour == colours[at]
        ]
        shapes[at] = min([shapes[at], *_SHAPES], key=taken.count)
    dashes = cycle(_DASHES)
    labels = [label for _, label in listed]
    columns = max(1, min(4, _LEGEND_CHARACTERS // (max(map(len, labels), default=0) + 6)))
    legend = alt.Legend(title=None, columns=columns, symbolOpacity=1, symbolSize=70)
    return Looks(
        labels,
        alt.Color("series:N", scale=alt.Scale(domain=labels, range=colours), legend=legend),
        alt.Shape("series:N", scale=alt.Scale(domain=labels, range=shapes), legend=legend),
        alt.StrokeDash(
            "series:N",
            scale=alt.Scale(domain=labels, range=[next(dashes) if x else [1, 0] for x in is_rule]),
            legend=None,
        ),
    )


def panels_across(table: pl.DataFrame, column: str | None, row: str | None) -> int:
    count = table[column].n_unique() if column and column in table else 1
    return 4 if count > 5 and not (row and row in table) else count


def _in_lines(heading: str) -> str | list[str]:
    lines = textwrap.wrap(
        heading, _ROW_HEADING_CHARACTERS, break_long_words=False, break_on_hyphens=False
    )
    return lines if len(lines) > 1 else heading


def faceted(
    chart: Any, table: pl.DataFrame, column: str | None, row: str | None, **header: Any
) -> Any:
    """`chart` on `table`, in panels.

    Panels go by a number, and their headings are looked up by it. Given a list to sort by, Vega-Lite moves curves
    under the wrong headings as soon as one panel is empty.
    """
    facets: dict[str, Any] = {}
    for kind, name in (("column", column), ("row", row)):
        if name and name in table:
            values: list[Any] = [
                *ordered(table[name]),
                *([None] if table[name].has_nulls() else []),
            ]
            shorten = name == "model" and len({short_name(x or "") for x in values}) == len(values)
            headings = [
                "not stated" if x is None else short_name(x) if shorten else clean_name(str(x))
                for x in values
            ]
            place = pl.Series(
                f"panel_{kind}", [values.index(value) for value in table[name]], pl.Int64
            )
            table = table.with_columns(place)
            texts = [_in_lines(text) for text in headings] if kind == "row" else headings
            heading = alt.Header(labelExpr=f"{json.dumps(texts)}[datum.value]", **header)
            facets[kind] = {
                "field": place.name,
                "type": "ordinal",
                "title": None,
                "header": heading,
            }
    if not facets:
        return chart.properties(data=table)
    if (
        set(facets) == {"column"}
        and panels_across(table, column, row) < table[column or ""].n_unique()
    ):
        return chart.facet(alt.Facet(**facets["column"]), data=table, columns=4, spacing=14)
    kinds = {"column": alt.Column, "row": alt.Row}
    return chart.facet(
        **{kind: kinds[kind](**own) for kind, own in facets.items()}, data=table, spacing=14
    )
