"""A caption, in at most three sentences: what is shown, on how many, and what could mislead."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import polars as pl

from statebench_lite.readable import listing, rounded_size
from statebench_lite.records import short_name
from statebench_lite.stats.shortcuts import NO_FLOOR, UNKNOWN

if TYPE_CHECKING:
    from statebench_lite.database.selection import Selection

_NAMED_MODELS = 4
_QUOTED_WARNINGS = 2


def _span(values: Iterable[str]) -> str:
    return " to ".join(dict.fromkeys(values))


def _models(rows: pl.DataFrame, origin: str, sizes: Mapping[str, int]) -> str:
    models = rows["model"].unique().sort()
    if origin == "baseline":
        return f"baseline rules, not models: {listing(map(short_name, models))}"
    if len(models) > _NAMED_MODELS:
        known = sorted(sizes[model] for model in models if model in sizes)
        size = f" of {_span(map(rounded_size, (known[0], known[-1])))} parameters" if known else ""
        return f"{origin}: {len(models)} models{size}"
    names = (
        short_name(x) + (f" ({rounded_size(sizes[x])} parameters)" if x in sizes else "")
        for x in models
    )
    return f"{origin}: {listing(names)}"


def _amounts(table: pl.DataFrame) -> list[str]:
    def span(column: str) -> str:
        return _span(f"{count:,}" for count in table[column].drop_nulls().sort()[[0, -1]])

    parts = []
    column, unit = ("n", "replies") if "n" in table else ("sources", "paired sources")
    if column in table and table[column].count():
        parts.append(f"{span(column)} {unit} per point")
    if "low" in table:
        parts.append("with 95% intervals")
    if "seeds" in table and table["seeds"].count():
        whiskers = ", whose range is a whisker" if "seed_low" in table else ""
        parts.append(f"from {span('seeds')} seeds{whiskers}")
    return parts


def _cautions(chosen: "Selection", table: pl.DataFrame) -> list[str]:
    parts = [f"pooled over {listing(chosen.pooled_over, 100)}"] if chosen.pooled_over else []
    parts += chosen.cautions
    if "shortcut_rule" in table and UNKNOWN in table["shortcut_rule"]:
        parts.append(NO_FLOOR)
    if chosen.left_out:
        parts.append("some results are left out, as the notes say")
    causes = list(dict.fromkeys(re.split(r"\. (?=[A-Z`])", x)[0] for x in chosen.warnings))
    parts += [f"warning: {cause}" for cause in causes[:_QUOTED_WARNINGS]]
    if len(causes) > _QUOTED_WARNINGS:
        parts.append("the notes have more warnings")
    return parts


def caption(chosen: "Selection", table: pl.DataFrame | None = None, note: str = "") -> str:
    """`table` has the points that are drawn, and `note` is one sentence on what they show.

    The details and any advice are in the selection's `notes`.
    """
    if not chosen:
        return chosen.reason
    rows, table = chosen.rows, pl.DataFrame() if table is None else table
    if "model" in table:
        rows = rows.join(table.select("model"), "model", "semi")
    origins = sorted(rows["origin"].unique(), reverse=True)
    who = "; ".join(_models(rows.filter(origin=x), x, chosen.sizes) for x in origins)
    amounts, cautions = ", ".join(_amounts(table)), "; ".join(_cautions(chosen, table))
    if note := " ".join(note.split()).removesuffix("."):
        who, amounts = note, "; ".join(filter(None, [who, amounts]))
    return " ".join(f"{x[0].upper()}{x[1:]}." for x in (who, amounts, cautions) if x)
