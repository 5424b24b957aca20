"""Takes variants apart, so that a key such as `checkpoint` can serve as a column does."""

import json
import re
from collections.abc import Collection, Mapping
from functools import cache
from weakref import WeakKeyDictionary

import polars as pl

from statebench_lite.readable import natural, words_and_numbers
from statebench_lite.records import facts_of
from statebench_lite.store import Store, columns_of, quoted
from statebench_lite.store.variants import variant_text, without_addresses

UNSTATED = "default"
Wanted = str | Mapping[str, object] | None
# A key that is named like a column of a selection or of an estimate gets `variant_` before it.
_OURS = "n stored_as tokens stale cut who network bin x sources accuracy low high series replies"
_OURS += " training_budget item_key is_seed audited shortcut"
# Two trained networks had the same budget if they agree in all of these.
BUDGET_KEYS = ["objective", "recipe", "steps", "batch_tokens", "train_length", "width", "layers"]
BUDGET_KEYS += ["num_variables", "num_values"]
_ALWAYS_KEYS = ("parameters", "train_length")
# Each store's table of keys, with the listing of files that it was made from.
_TABLES: WeakKeyDictionary[Store, tuple[object, tuple[str, list[str]]]] = WeakKeyDictionary()


def _name(key: str) -> str:
    return re.sub(r"\W", "_", key.strip().lower())


@cache
def column_of(key: str) -> str:
    """The column that holds the values of a variant's key."""
    is_taken = _name(key) in (*columns_of("results"), *_OURS.split()) or _name(key)[:1] == "_"
    return f"variant_{_name(key)}" if is_taken else _name(key)


def values_of(variant: str | None) -> dict[str, str]:
    """The column of each key that a variant states, and its value."""
    pairs = (fact.partition("=") for fact in facts_of(variant))
    return {column_of(key): value for key, _, value in pairs if key and value}


def _sql_type(values: list[str]) -> str:
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", value) for value in values):
        return "BIGINT"
    numbers = pl.Series(values).cast(pl.Float64, strict=False)
    # Digits can be a hash or a version: 1.10 is not 1.1.
    is_exact = not numbers.has_nulls() and numbers.n_unique() == len(set(values))
    return "DOUBLE" if is_exact and numbers.is_finite().all() else "VARCHAR"


def key_table(db: Store) -> tuple[str, list[str]]:
    """SQL for a table with a column for each key of the store's variants, and those columns.

    A value that goes without saying, such as the usual width, comes from the run's settings.
    So do the columns `parameters`, `train_length` and `training_budget`, which are always there.
    """
    db.refresh()
    if db not in _TABLES or _TABLES[db][0] is not db.listing:
        _TABLES[db] = db.listing, _key_table(db)
    return _TABLES[db][1]


def _key_table(db: Store) -> tuple[str, list[str]]:
    query = "select run_id, variant from results union select run_id, variant from counts"
    stored = db.sql(query).rows()
    texts = sorted({text for _, text in stored if text})
    spelling = {frozenset(facts_of(text)): text for text in texts}  # facts come in any order
    shown = {text: without_addresses(spelling[frozenset(facts_of(text))]) for text in texts}
    stated = {text: values_of(own) for text, own in shown.items()}
    keys = sorted({key for values in stated.values() for key in values} | {*_ALWAYS_KEYS})
    rows = []
    for run_id, text in stored:
        run = db.runs[run_id]
        settings = run.settings if run.origin == "measured" else {}
        settings = settings | {"parameters": run.parameters}
        wanted = {key: settings[key] for key in (*keys, *BUDGET_KEYS) if key in settings}
        values = values_of(without_addresses(variant_text(**wanted) or "")) | stated.get(text, {})
        budget = variant_text(**{key: values.get(column_of(key)) for key in BUDGET_KEYS})
        rows.append(
            {"_run": run_id, "_stored": text, "_shown": shown.get(text), "training_budget": budget}
            | {key: values[key] for key in keys if key in values}
        )
    kinds = dict.fromkeys(("_run", "_stored", "_shown", "training_budget"), "VARCHAR")
    kinds |= {key: _sql_type([row[key] for row in rows if key in row]) for key in keys}
    entries = f"from_json({quoted(json.dumps(rows))}, {quoted(json.dumps([kinds]))})"
    return f"(select unnest({entries}, recursive := true))", [*keys, "training_budget"]


def _has(rows: pl.DataFrame, key: str, value: object) -> pl.Expr:
    column, variants = column_of(key), rows["variant"].drop_nulls().unique()
    text = (variant_text(x=value) or f"x={UNSTATED}").removeprefix("x=")
    if text == UNSTATED:
        others = [own for own in variants if values_of(own).get(column, text) != text]
        return ~pl.col("variant").is_in(others).fill_null(False)
    if column not in rows:
        return pl.lit(False)
    if rows.schema[column].is_numeric():
        number = pl.lit(str(value)).cast(pl.Float64, strict=False)
        return (pl.col(column) == number).fill_null(False)
    return pl.col(column).eq_missing(text)


def matching(rows: pl.DataFrame, wanted: Wanted) -> pl.Expr:
    """Whether a row's variant has all the wanted facts: `"steps=300, objective=default"`.

    In a mapping, a value may be a list of those that will do.
    """
    conditions = [pl.lit(True)]
    if isinstance(wanted, str):
        facts = [fact.strip() for fact in without_addresses(wanted).split(",") if fact.strip()]
        variants = rows["variant"].drop_nulls().unique()
        for key, equals, value in (fact.partition("=") for fact in facts):
            named = pl.col("variant").is_in([own for own in variants if key in facts_of(own)])
            conditions.append(_has(rows, key, value.strip()) if equals else named.fill_null(False))
    else:
        for key, own in (wanted or {}).items():
            values = own if isinstance(own, list | tuple | set) else [own]
            conditions.append(pl.any_horizontal(False, *(_has(rows, key, x) for x in values)))
    return pl.all_horizontal(conditions)


def without_keys(rows: pl.DataFrame, columns: Collection[str]) -> pl.DataFrame:
    """The rows, with what is left of each variant once these keys are taken out."""
    rest = {
        text: ", ".join(x for x in facts_of(text) if not values_of(x).keys() & columns) or None
        for text in rows["variant"].drop_nulls().unique()
    }
    return rows.with_columns(pl.col("variant").replace(rest))


def stated_keys(rows: pl.DataFrame) -> list[str]:
    """The columns of the keys that some row's variant states."""
    return sorted({key for text in rows["variant"].unique() for key in values_of(text)})


def places(values: pl.Series) -> tuple[dict[object, float], bool]:
    """Where each value lies on an axis, and whether that is only its rank.

    `step2000` lies at 2,000 if the others differ from it only in their number.
    """
    distinct = values.drop_nulls().unique().sort().to_list()
    if values.dtype.is_numeric():
        return {value: float(value) for value in distinct}, False
    parts = [words_and_numbers(str(value)) for value in distinct]
    if all(len(own) == 3 for own in parts) and len({(own[0], own[2]) for own in parts}) == 1:
        numbers = [float(own[1]) for own in parts]
        if len(set(numbers)) == len(distinct):
            return dict(zip(distinct, numbers, strict=True)), False
    in_order = sorted(distinct, key=lambda value: natural(str(value)))
    return {value: float(at) for at, value in enumerate(in_order, 1)}, True
