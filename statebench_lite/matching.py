"""Finds the item that a loaded reply answers."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from statebench_lite import files, store
from statebench_lite.errors import InputError
from statebench_lite.readers.source import Entry
from statebench_lite.records import ITEM_COLUMNS, Item, Row, digest, known_family
from statebench_lite.suites import SUITES, completed, stored_row, suite_named

_CONTENT = ("answer", "choices", "correct_choice_index")


class Catalogue:
    """Looks among the items given with the load, then in the store, then in the suites' standard sets."""

    def __init__(self, db: store.Store) -> None:
        self._db = db
        self._given: dict[str, dict[str, Item]] = defaultdict(dict)  # either kind of id -> item_id -> item
        self._stored: dict[str, Item] = {}
        self._standard = lru_cache(20_000)(self._find_standard)
        for row in db.sql("select * from loaded_items").iter_rows(named=True):
            self.add(Item.from_row(row), earlier=True)

    def add(self, item: Item, earlier: bool = False) -> None:
        """`earlier` items come from an earlier load, and give way to those of this one."""
        slim = replace(Item.from_row(stored_row(item)), answer=item.answer)
        for key in {item.item_id, item.measures.get("example_id") or item.item_id}:
            self._given[f"earlier {key}" if earlier else key][item.item_id] = slim

    def prepare(self, entries: Iterable[Entry]) -> None:
        """Fetches from the store, in one query, the items that a batch of entries may need."""
        keys = list({entry.key for entry in entries if entry.key and not entry.item} - self._given.keys())
        columns = ", ".join(f'"{name}"' for name in ITEM_COLUMNS if name != "extra")
        query = f"""select distinct on (item_id) {columns} from results
            where item_id in (select unnest($keys)) and (recipe is not null or origin <> 'imported')
            order by item_id, choices is null"""
        rows = self._db.sql(query, {"keys": keys}).to_dicts() if keys and self._db.runs else []
        self._stored = {row["item_id"]: Item.from_row(row) for row in rows}

    @staticmethod
    def _find_standard(key: str, format: str | None) -> Item | None:
        if len(key) != 24 or key.strip("0123456789abcdef"):  # so that other benchmarks load no suite
            return None
        return next(filter(None, (suite.find(key, format) for name in SUITES if (suite := suite_named(name)))), None)

    def _find(self, key: str, format: str | None) -> Item | None:
        for listed in (self._given.get(key, {}), self._given.get(f"earlier {key}", {})):
            found = [item for item in listed.values() if item.item_id == key or format in (None, item.format)]
            if len({(item.format, str(item.answer)) for item in found}) > 1:
                formats = ", ".join(sorted({str(item.format) for item in found}))
                raise InputError(f"the id {key} belongs to several items ({formats}). Use item_id, or give --format")
            if found:  # if they differ in their choices, a letter cannot be graded
                agree = all(item.choices == found[0].choices for item in found)
                return found[0] if agree else replace(found[0], choices=None, correct_choice_index=None)
        return self._stored.get(key) or self._standard(key, format)

    def item_for(self, entry: Entry, defaults: Row, position: int) -> tuple[Item, bool]:
        """The item, and whether it is one that we know. Otherwise it is just what the file says of it."""
        said = described(entry.described)
        known = entry.item or (self._find(entry.key, said.get("format") or defaults["format"]) if entry.key else None)
        if known is None:
            said = with_defaults(described(entry.fallback) | said, defaults)
            own_id = entry.key and (entry.key if len(entry.key) <= 64 else digest(entry.key))
            said.setdefault("source_id", own_id)
            item_id = own_id or digest(entry.model, said.get("family"), said.get("length"), position)
            return Item.from_row(said | {"item_id": item_id}), False
        row = completed(known, prompt=False).row()
        if said.get("family", row["family"]) != row["family"]:
            raise InputError(f"column 'family' says {said['family']}, but the item {entry.key} is {row['family']}")
        shown = {name: said[name] for name in (*_CONTENT, "answer_names") if said.get(name, row[name]) != row[name]}
        if shown:  # the model saw other choices or words than ours
            shown["item_id"] = digest(row["item_id"], sorted(shown.items()))
        row |= {name: value for name, value in said.items() if row.get(name) is None or name == "extra"} | shown
        return Item.from_row(row), True


def described(columns: Row) -> Row:
    """What a file says about an item, checked, and with the family's stored spelling."""
    said = {name: value for name, value in columns.items() if value is not None}
    for name, value in said.items():
        if name in ITEM_COLUMNS and not files.fits(value, ITEM_COLUMNS[name]):
            raise InputError(f"column {name!r}: {str(value)[:40]!r} is not of the type {ITEM_COLUMNS[name].lower()}")
    if "family" in said:
        said["family"] = known_family(said["family"]) or said["family"]
    return said


def with_defaults(said: Row, defaults: Row) -> Row:
    inferred = {"suite": defaults["suite"] or ("traces" if known_family(said.get("family", "")) else "other")}
    if "num_assignments" in said and "num_variables" in said:
        inferred["length"] = said["num_assignments"] - said["num_variables"] - 1
    return {"format": defaults["format"]} | inferred | said
