"""What charts of estimates share: a label and a look for each series, and panels in order."""

import json
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import altair as alt
import polars as pl

from statebench_lite.charts.theme import PALETTE, colour_of
from statebench_lite.records import ARCHITECTURES, FAMILY_LABELS, clean_name, short_name

_ORDER = [*FAMILY_LABELS.values(), *ARCHITECTURES.values()]
_LEVELS = ("default", "none", "minimal", "easy", "low", "medium", "hard", "high", "xhigh", "max")
_NUMBER = re.compile(r"((?:^-)?\d+(?:\.\d+)?(?:e-\d+)?)")
_TRIANGLES = [f"triangle-{way}" for way in ("down", "left", "right")]
_SHAPES = ("circle", "square", "triangle-up", "diamond", "cross", *_TRIANGLES)
# From the colour map viridis, light to dark.
_RAMP = "#BDDF26 #86D549 #52C569 #2AB07F #1E9B8A #25858E #2D708E #38588C #433E85 #482173 #440154"
_DASHES = ([6, 2], [2, 2], [8, 2, 2, 2], [1, 3])
_SPARE_COLOURS = (*PALETTE, "#117733", "#AA4499", "#6E2C00", "#777777")
_GREYS = ("#222222", "#777777", "#AAAAAA", "#4D4D4D")
_ALWAYS_SAID = "prefill=yes"  # a part of a variant that changes what is measured
_LEGEND_CHARACTERS = 125  # in one row
_ROW_HEADING_CHARACTERS = 18  # in one line, which must fit the height of a panel


def ordered(values: pl.Series) -> list[Any]:
    """Families and architectures in the report's order, then the rest by size, then baselines."""

    def rank(value: Any) -> tuple[int, int, Any]:
        text = str(value).lower().removeprefix("trained on ")
        known = [at for at, name in enumerate(_ORDER) if text.startswith(name.lower())]
        group = known[0] if known else len(_ORDER) + text.startswith("baseline/")
        level = _LEVELS.index(text) if text in _LEVELS else len(_LEVELS)
        if not isinstance(value, str):
            return group, level, value
        parts = _NUMBER.split(value)  # so that step 200 comes before step 1000
        return group, level, ([float(x) if at % 2 else x for at, x in enumerate(parts)], value)

    return sorted(values.drop_nulls().unique(), key=rank)


def _is_graded(values: Sequence[Any]) -> bool:
    """Whether these are amounts, such as steps or efforts, which mean nothing without a name."""
    return all(x is None or x in _LEVELS or _NUMBER.fullmatch(str(x)) for x in values)


def _title(column: str) -> str:
    return column.removeprefix("variant_").replace("_", " ").capitalize()


def _variant_details(variants: list[str | None]) -> dict[str | None, list[str]]:
    """For each of one model's variants, the parts that tell it from the others."""
    parts = {variant: variant.split(", ") if variant else [] for variant in variants}
    shared = set.intersection(*map(set, parts.values())) - {_ALWAYS_SAID}
    return {
        variant: [part.removesuffix("=yes") for part in own if part not in shared]
        for variant, own in parts.items()
    }


def with_series(table: pl.DataFrame, column: str, apart: Sequence[str]) -> pl.DataFrame:
    """Adds `series`: the name in `column`, its origin, and what of `apart` tells it from others."""
    names = table[column].drop_nulls().unique().to_list()
    shorten = column == "model" and len(set(map(short_name, names))) == len(names)
    keys = [column, *(name for name in apart if name in table and name != column)]
    series = table.select(keys).unique()
    labels = []
    for row in series.iter_rows(named=True):
        same_name = series.filter(pl.col(column).eq_missing(row[column]))
        details = []
        for key in keys[1:]:
            rivals = series if key in ("mode", "stored_as", "model", "network") else same_name
            if key == "variant":
                details += _variant_details(same_name[key].unique().to_list())[row[key]]
            elif key == "origin" or rivals[key].n_unique() > 1:
                details.append(f"no {key}" if row[key] is None else row[key])
        name = short_name(row[column]) if shorten else clean_name(str(row[column]))
        labels.append(f"{name} ({', '.join(map(str, details))})" if details else name)
    series = series.with_columns(series=pl.Series(labels, dtype=pl.String))
    table = table.drop("series", strict=False)
    return table.join(series, keys, "left", nulls_equal=True, maintain_order="left")


@dataclass
class Looks:
    """The series' labels in their order, and the channels that tell them apart."""

    labels: list[str]
    colour: alt.Color
    shape: alt.Shape
    dash: alt.StrokeDash
    title: str | None  # what the series are amounts of, if they are amounts


def _colours(names: list[Any], column: str) -> list[str]:
    ramp = _RAMP.split()
    if 2 < len(set(names)) == len(names) <= len(ramp) and _is_graded(names):
        return [ramp[at * (len(ramp) - 1) // (len(names) - 1)] for at in range(len(names))]
    has_own = column in ("model", "architecture") or set(names) <= set(FAMILY_LABELS.values())
    wishes = [colour_of(name) if has_own else None for name in names]
    colours: list[str] = []
    for at, (name, wish) in enumerate(zip(names, wishes, strict=True)):
        first = _GREYS if str(name).startswith("baseline/") else [wish] if wish else []
        unwished = [colour for colour in _SPARE_COLOURS if colour not in wishes[at:]]
        colours.append(min([*first, *unwished, *_SPARE_COLOURS], key=colours.count))
    return colours


def _shapes(names: list[Any], column: str, colours: list[str]) -> list[str]:
    shapes: list[str] = []
    for at, name in enumerate(names):
        wish = _SHAPES[at % len(_SHAPES)]
        if column == "architecture":
            wish = _SHAPES[2 + at % (len(_SHAPES) - 2)]
            if name in ARCHITECTURES.values() and len(set(names)) == len(names):
                wish = "square" if "RoPE" in name or "±" in name else "circle"  # as in the report
        taken = [x for x, colour in zip(shapes, colours, strict=False) if colour == colours[at]]
        shapes.append(min([wish, *_SHAPES], key=taken.count))
    return shapes


def looks(table: pl.DataFrame, column: str) -> Looks:
    """No two series share a colour while colours last, and never both a colour and a mark."""
    order = ordered(table[column])
    pairs = table.select(name=column, label="series").drop_nulls().unique().rows()
    pairs.sort(key=lambda pair: (order.index(pair[0]), pair[1]))
    names, labels = [name for name, _ in pairs], [label for _, label in pairs]
    colours = _colours(names, column)
    shapes = _shapes(names, column, colours)
    patterns = cycle(_DASHES)
    dashes = [next(patterns) if str(name).startswith("baseline/") else [1, 0] for name in names]
    columns = max(1, min(4, _LEGEND_CHARACTERS // (max(map(len, labels), default=0) + 6)))
    title = _title(column) if _is_graded(names) else None
    legend = alt.Legend(title=title, columns=columns, symbolOpacity=1, symbolSize=70)
    return Looks(
        labels,
        alt.Color("series:N", scale=alt.Scale(domain=labels, range=colours), legend=legend),
        alt.Shape("series:N", scale=alt.Scale(domain=labels, range=shapes), legend=legend),
        alt.StrokeDash("series:N", scale=alt.Scale(domain=labels, range=dashes), legend=None),
        title,
    )


def panels_across(table: pl.DataFrame, column: str | None, row: str | None) -> int:
    """How many panels stand side by side. A long row of them is wrapped."""
    count = table[column].n_unique() if column and column in table else 1
    return 4 if count > 5 and not (row and row in table) else count


def _in_lines(heading: str) -> str | list[str]:
    lines = textwrap.wrap(
        heading, _ROW_HEADING_CHARACTERS, break_long_words=False, break_on_hyphens=False
    )
    return lines if len(lines) > 1 else heading


def _headings(column: str, values: list[Any]) -> list[str]:
    shorten = column == "model" and len({short_name(x or "") for x in values}) == len(values)
    name = short_name if shorten else clean_name
    texts = ["not stated" if value is None else name(str(value)) for value in values]
    return [f"{_title(column)}: {text}" for text in texts] if _is_graded(values) else texts


def faceted(
    chart: Any, table: pl.DataFrame, column: str | None, row: str | None, **header: Any
) -> Any:
    """`chart` on `table`, in panels.

    Panels go by a number, and their headings are looked up by it. Given a list to sort by,
    Vega-Lite moves curves under the wrong headings as soon as one panel is empty.
    """
    facets: dict[str, Any] = {}
    for kind, name in (("column", column), ("row", row)):
        if name and name in table:
            values = ordered(table[name]) + ([None] if table[name].has_nulls() else [])
            headings = _headings(name, values)
            place = pl.Series(f"panel_{kind}", map(values.index, table[name]), pl.Int64)
            table = table.with_columns(place)
            texts = [_in_lines(text) for text in headings] if kind == "row" else headings
            heading = alt.Header(labelExpr=f"{json.dumps(texts)}[datum.value]", **header)
            facets[kind] = {"shorthand": f"{place.name}:O", "title": None, "header": heading}
    if not facets:
        return chart.properties(data=table)
    if set(facets) == {"column"} and panels_across(table, column, row) < len(values):
        return chart.facet(alt.Facet(**facets["column"]), data=table, columns=4, spacing=14)
    kinds = {"column": alt.Column, "row": alt.Row}
    channels = {kind: kinds[kind](**own) for kind, own in facets.items()}
    return chart.facet(**channels, data=table, spacing=14)
