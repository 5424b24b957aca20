"""Finds the items that loaded replies answer, and joins them on."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import polars as pl

from statebench_lite import store
from statebench_lite.errors import InputError
from statebench_lite.loading.batching import frame_of, with_columns_of
from statebench_lite.loading.readers.source import Source
from statebench_lite.records import Item, Row, digest
from statebench_lite.store import folders
from statebench_lite.suites import SUITES, declarations, stored_row, suite_named

_CONTENT = ("answer", "choices", "correct_choice_index", "answer_names")
_ASKED = {"key": "VARCHAR", "asked_format": "VARCHAR"}
Shelf = dict[str, dict[str, Item]]  # either kind of id -> item_id -> item


class Catalogue:
    """Looks among the items given with the load, then in the store, then in the standard sets."""

    def __init__(self, db: store.Store) -> None:
        self._db, self._columns = db, _ASKED | store.columns_of("items")
        self._given: Shelf = defaultdict(dict)
        self._earlier: Shelf = defaultdict(dict)  # from earlier loads
        self._found = frame_of([], self._columns)  # in the store or a standard set
        # Regenerating the released set takes many seconds, so what has been built once is kept.
        self._cache = db.path / "cache"
        cached = sorted(self._cache.glob("items-*.parquet"))
        self._unread = list(filter(folders.verified, cached))
        self.add(map(Item.from_row, db.sql("from loaded_items").to_dicts()), self._earlier)

    def add(self, items: Iterable[Item], shelf: Shelf | None = None) -> None:
        """Makes the items known under both their ids."""
        for item in items:
            slim = replace(Item.from_row(stored_row(item)), answer=item.answer)
            for key in {item.item_id, item.measures.get("example_id") or item.item_id}:
                (self._given if shelf is None else shelf)[key][item.item_id] = slim

    def _listed(self, key: str, format: str | None) -> Item | None:
        for listed in (self._given.get(key, {}), self._earlier.get(key, {})):
            found = [x for x in listed.values() if x.item_id == key or format in (None, x.format)]
            if len({(item.format, str(item.answer)) for item in found}) > 1:
                formats = ", ".join(sorted({str(item.format) for item in found}))
                cause = f"the id {key} belongs to several items ({formats})"
                raise InputError(f"{cause}. Use item_id, or give --format")
            if any(item.choices != found[0].choices for item in found):  # a letter is unclear
                return replace(found[0], choices=None, correct_choice_index=None)
            if found:
                return found[0]
        return None

    def _rows(self, asked: pl.DataFrame, find: Callable[[str, Any], Item | None]) -> pl.DataFrame:
        found = ((key, x, item) for key, x in asked.rows() if (item := find(key, x)))
        rows = [stored_row(item) | {"key": key, "asked_format": x} for key, x, item in found]
        return frame_of(rows, self._columns)

    def _missing(self, asked: pl.DataFrame) -> pl.DataFrame:
        return _without(asked, self._found)

    def _keep(self, rows: pl.DataFrame) -> None:
        rows = with_columns_of(rows, self._columns).select(list(self._columns))
        self._found = pl.concat([self._found, rows]).unique(list(_ASKED), keep="first")

    def _search(self, asked: pl.DataFrame) -> None:
        while self._unread and self._missing(asked).height:
            self._keep(pl.read_parquet(self._unread.pop(), glob=False))
        if (missing := self._missing(asked)).height and self._db.runs:
            names = ", ".join(f'"{name}"' for name in store.columns_of("items") if name != "extra")
            query = f"""select distinct on (item_id) {names} from results
                where item_id in (from wanted) and (recipe is not null or origin <> 'imported')
                order by item_id, choices is null"""
            wanted = missing.select("key").to_arrow()
            stored = self._db.with_cursor(lambda x: x.register("wanted", wanted).sql(query).pl())
            self._keep(missing.join(stored, left_on="key", right_on="item_id", coalesce=False))
        # Only a hash can be one of our ids, so another benchmark's rows load no suite.
        missing = self._missing(asked).filter(pl.col("key").str.contains("^[0-9a-f]{24}$"))
        if (built := self._rows(missing, _standard)).height:
            self._keep(built)
            self._cache.mkdir(exist_ok=True)
            tables = [built.to_arrow(compat_level=pl.CompatLevel.oldest())]
            folders.write_part(self._cache, "items", tables, self._columns)

    def items_for(self, asked: pl.DataFrame, spelled_out: list[Item]) -> pl.DataFrame:
        """A row for each pair of `key` and `asked_format` that names a known item."""
        own = {item.item_id: item for item in spelled_out}
        named = asked.filter(pl.col("key").is_in([*own, *self._given, *self._earlier]))
        listed = self._rows(named, lambda key, format: own.get(key) or self._listed(key, format))
        self._search(others := _without(asked, listed))
        return pl.concat([listed, self._found.join(others, list(_ASKED), "semi", nulls_equal=True)])


def _without(asked: pl.DataFrame, found: pl.DataFrame) -> pl.DataFrame:
    return asked.join(found, list(_ASKED), "anti", nulls_equal=True, maintain_order="left")


def _standard(key: str, format: str | None) -> Item | None:
    found = (suite.find(key, format) for name in SUITES if (suite := suite_named(name)))
    return next(filter(None, found), None)


def joined(
    rows: pl.DataFrame, catalogue: Catalogue, spelled_out: list[Item], given: Row, source: Source
) -> pl.DataFrame:
    """The rows with their items' columns, `matched`, and the file's own `stated_length`.

    A known item says what it is. Another is what the file says, or else what was `given`.
    """
    names = [name for name in store.columns_of("items") if name != "item_id"]
    needed = {"key": "VARCHAR", "format": "VARCHAR", "family": "VARCHAR", "length": "BIGINT"}
    rows = with_columns_of(rows, needed)
    default = pl.lit(given.get("format"), pl.String)
    rows = rows.with_columns(asked_format=pl.col("format").fill_null(default))
    asked = rows.select(list(_ASKED)).drop_nulls("key").unique(maintain_order=True)
    prefixed = {name: f"known_{name}" for name in names}
    known = catalogue.items_for(asked, spelled_out).rename(prefixed)
    rows = rows.join(known, list(_ASKED), "left", nulls_equal=True, maintain_order="left")
    rows = rows.with_columns(matched=pl.col("item_id").is_not_null(), stated_length="length")
    if (odd := rows.filter(pl.col("family") != pl.col("known_family"))).height:
        source.place = odd["place"][0]
        said, key, known_family = odd.select("family", "key", "known_family").row(0)
        raise InputError(f"column 'family' says {said}, but the item {key} is {known_family}")
    rows = _as_shown(rows)

    def value(name: str) -> pl.Expr:
        order: list[str | pl.Expr] = [f"known_{name}", *([name] if name in rows else [])]
        if name in (*_CONTENT, "extra"):
            order.reverse()
        if f"fallback_{name}" in rows:
            order.append(pl.when(~pl.col("matched")).then(f"fallback_{name}"))
        return pl.coalesce(*order, *([pl.lit(given[name])] if name in given else [])).alias(name)

    rows = rows.with_columns(map(value, names)).drop(f"known_{name}" for name in names)
    return _with_own_ids(with_suite(rows))


def _as_shown(rows: pl.DataFrame) -> pl.DataFrame:
    """Where the model saw other choices or words than ours, the item gets another id."""
    stated = [name for name in _CONTENT if name in rows]
    if not stated:
        return rows
    ids = []
    for row in rows.select("item_id", *stated, *(f"known_{x}" for x in stated)).to_dicts():
        shown = sorted((x, row[x]) for x in stated if row[x] not in (None, row[f"known_{x}"]))
        ids.append(digest(row["item_id"], shown) if shown and row["item_id"] else row["item_id"])
    return rows.with_columns(item_id=pl.Series(ids, dtype=pl.String))


def with_suite(rows: pl.DataFrame) -> pl.DataFrame:
    """Fills in the suite from the family, and the length from the measures that add up to it."""
    owners = {
        family: name for name, declared in declarations().items() for family in declared.families
    }
    by_family = pl.col("family").replace_strict(owners, default="other", return_dtype=pl.String)
    lengths = []
    for weights, constant in filter(None, (x.length_terms for x in declarations().values())):
        if set(weights) <= set(rows.columns):
            terms = [pl.col(name) * weight for name, weight in weights.items()]
            lengths.append(pl.sum_horizontal(terms, ignore_nulls=False) + constant)
    suite = pl.coalesce("suite", by_family, pl.lit("other"))
    return rows.with_columns(suite, pl.coalesce("length", *lengths))


def _with_own_ids(rows: pl.DataFrame) -> pl.DataFrame:
    """An unknown item goes by the file's id, or by its source, or else by its row."""
    if rows["matched"].all():
        return rows
    long_keys = rows.filter(pl.col("key").str.len_chars() > 64)["key"].unique()
    long = {key: digest(key) for key in long_keys}
    own = pl.col("key").replace(long) if long else pl.col("key")
    cell = ["family", "format", "length"]
    source_and_cell = pl.concat_str("source_id", *cell, separator="/", ignore_nulls=True)
    by_source = pl.when(pl.col("source_id").is_not_null()).then(source_and_cell)
    by_row = pl.concat_str(pl.lit("row"), "attempt", "file_tag", separator="-")
    item_id = pl.coalesce("item_id", own, by_source, by_row)
    return rows.with_columns(item_id=item_id, source_id=pl.coalesce("source_id", own))
