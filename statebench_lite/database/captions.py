"""Says where a figure's numbers come from, going by what is drawn."""

from collections.abc import Iterable, Mapping

import polars as pl

from statebench_lite.database.variant_keys import facts_of
from statebench_lite.records import short_name
from statebench_lite.store.variants import without_addresses

_NAMED_MODELS = 4
_HEADINGS = {
    "measured": "Measured",
    "imported": "Imported",
    "baseline": "Baseline rules, not models",
}


def listing(values: Iterable[object], most: int = 8) -> str:
    """`a, b and c`, cut short if it is long."""
    names = [str(value) for value in values]
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _size(parameters: int) -> str:
    parameters = int(float(f"{parameters:.3g}"))  # so that 999.9M is 1B
    units = ((1e9, "B"), (1e6, "M"), (1e3, "k"), (1, ""))
    scale, unit = next(pair for pair in units if parameters >= pair[0])
    return f"{parameters / scale:.3g}{unit}"


def _span(values: Iterable[str]) -> str:
    return " to ".join(dict.fromkeys(values))


def _models(rows: pl.DataFrame, origin: str, sizes: Mapping[str, int]) -> str:
    stated = pl.col("variant").drop_nulls().unique().sort()
    variants = rows.group_by("model").agg(stated).sort("model").rows()
    if len(variants) > _NAMED_MODELS and origin != "baseline":
        known = sorted(sizes[model] for model, _ in variants if model in sizes)
        size = f" of {_span(map(_size, (known[0], known[-1])))} parameters" if known else ""
        text = f"{len(variants)} models" + (size)
        shared = set.intersection(*(set(facts_of(text)) for text in rows["variant"].unique()))
        return f"{text} ({', '.join(sorted(shared))})" if shared else text
    names = []
    for model, own in variants:
        facts = [f"{_size(sizes[model])} parameters"] if model in sizes else []
        facts += own if len(own) <= 2 else [f"{len(own)} variants"]
        names.append(f"{short_name(model)} ({'; '.join(facts)})" if facts else short_name(model))
    return listing(names, most=12)


def provenance(rows: pl.DataFrame, table: pl.DataFrame | None, sizes: Mapping[str, int]) -> str:
    """Each origin with those of its models that have a point, and how much stands behind one."""
    if table is not None and "model" in table:
        rows = rows.join(table.select("model"), "model", "semi")
    rows = rows if "variant" in rows else rows.with_columns(variant=pl.lit(None, pl.String))
    origins = sorted(rows["origin"].unique(), reverse=True)
    sentences = [
        f"{_HEADINGS.get(x, x.capitalize())}: {_models(rows.filter(origin=x), x, sizes)}."
        for x in origins
    ]
    sentences = list(map(without_addresses, sentences))
    if table is None or table.is_empty():
        return " ".join(sentences)
    column, unit = ("n", "replies") if "n" in table else ("sources", "paired sources")
    if column in table and (counts := table[column].drop_nulls().sort()).len():
        sentences.append(f"{_span(f'{count:,}' for count in counts[[0, -1]])} {unit} per point.")
    if "low" in table:
        sentences.append("Intervals are 95%.")
    if "seeds" in table:
        seeds = _span(map(str, table["seeds"].drop_nulls().sort()[[0, -1]]))
        sentences.append(
            f"{seeds} seeds are pooled, and a whisker runs from the worst to the best."
        )
    return " ".join(sentences)
