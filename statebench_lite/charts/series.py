"""What charts of estimates share: names in order, a label for each series, and panels."""

import json
from collections.abc import Sequence
from typing import Any

import altair as alt
import polars as pl

from statebench_lite.readable import LEVELS, NUMBER, natural, rounded_size
from statebench_lite.records import (
    ARCHITECTURES,
    FAMILY_LABELS,
    clean_name,
    facts_of,
    short_name,
    unshared,
)

SHORTCUT = "Best shortcut"
_ORDER = [*FAMILY_LABELS.values(), *ARCHITECTURES.values()]
_ALWAYS_SAID = "prefill=yes"  # a part of a variant that changes what is measured


def ordered(values: pl.Series) -> list[Any]:
    """Families and architectures in the report's order, then the rest by size, then baselines."""

    def rank(value: Any) -> tuple[int, Any]:
        if not isinstance(value, str):
            return 0, value
        text = value.lower().removeprefix("trained on ")
        known = [at for at, name in enumerate(_ORDER) if text.startswith(name.lower())]
        return known[0] if known else len(_ORDER) + text.startswith("baseline/"), natural(value)

    return sorted(values.drop_nulls().unique(), key=rank)


def amount_title(column: str, values: Sequence[Any]) -> str | None:
    """What the values are amounts of, if they are steps, efforts or the like, which need a name."""
    if all(x is None or x in LEVELS or NUMBER.fullmatch(str(x)) for x in values):
        return column.removeprefix("variant_").replace("_", " ").capitalize()
    return None


def _names(values: pl.Series) -> dict[Any, str]:
    """Each value, in order -> its name, which is short unless two would then be the same."""
    names = {value: clean_name(str(value)) for value in ordered(values)}
    short = names
    if values.name == "model":
        short = {value: short_name(value) for value in names}
    elif values.name == "parameters" and values.dtype.is_numeric():
        short = {value: rounded_size(value) for value in names}
    names = short if len(set(short.values())) == len(short) else names
    return names | ({None: "not stated"} if values.has_nulls() else {})


def _variant_details(own: str | None, variants: pl.Series) -> list[str]:
    """The parts of one of a model's variants that tell it from the others."""
    telling, *_ = unshared([facts_of(variant) for variant in (own, *variants)])
    said = (fact for fact in facts_of(own) if fact in (*telling, _ALWAYS_SAID))
    return [fact.removesuffix("=yes") for fact in said]


def with_series(table: pl.DataFrame, column: str, apart: Sequence[str]) -> pl.DataFrame:
    """Adds `series`: the name in `column`, and what of `apart` tells it from the others."""
    names = _names(table[column])
    keys = [column, *(name for name in apart if name in table and name != column)]
    series = table.select(keys).unique()
    labels = []
    for row in series.iter_rows(named=True):
        same_name = series.filter(pl.col(column).eq_missing(row[column]))
        details = []
        for key in keys[1:]:
            is_shared = key in ("origin", "mode", "stored_as", "model", "network")
            if key == "variant":
                details += _variant_details(row[key], same_name[key])
            elif (series if is_shared else same_name)[key].n_unique() > 1:
                details.append(f"no {key}" if row[key] is None else row[key])
        name = names[row[column]]
        labels.append(f"{name} ({', '.join(map(str, details))})" if details else name)
    series = series.with_columns(series=pl.Series(labels, dtype=pl.String))
    table = table.drop("series", strict=False)
    return table.join(series, keys, "left", nulls_equal=True, maintain_order="left")


def panels_across(table: pl.DataFrame, column: str | None, row: str | None) -> int:
    """How many panels stand side by side. A long row of them is wrapped."""
    count = table[column].n_unique() if column and column in table else 1
    return 4 if count > 5 and not (row and row in table) else count


def headings(values: pl.Series) -> dict[Any, str]:
    """Each panel's value, in order -> its heading."""
    names = _names(values)
    title = amount_title(values.name, list(names))
    return {value: f"{title}: {name}" for value, name in names.items()} if title else names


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
            texts = headings(table[name])
            place = pl.Series(f"panel_{kind}", map(list(texts).index, table[name]), pl.Int64)
            table = table.with_columns(place)
            lookup = f"{json.dumps(list(texts.values()))}[datum.value]"
            heading = alt.Header(labelExpr=lookup, **header)
            facets[kind] = {"shorthand": f"{place.name}:O", "title": None, "header": heading}
    if not facets:
        return chart.properties(data=table)
    if set(facets) == {"column"}:
        across = panels_across(table, column, row)
        return chart.facet(alt.Facet(**facets["column"]), data=table, columns=across, spacing=14)
    kinds = {"column": alt.Column, "row": alt.Row}
    channels = {kind: kinds[kind](**own) for kind, own in facets.items()}
    return chart.facet(**channels, data=table, spacing=14)
