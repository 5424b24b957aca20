"""A score among choices stands beside the best audited rule on the very same rows."""

import random

import polars as pl
import pytest
from conftest import ROOT
from oracles import write_lines

import statebench_lite as sb
from statebench_lite import stats
from statebench_lite.database import shortcuts

ITEMS = sb.items("traces", num_variables=8, lengths=[8, 256], samples=12, prompts=False)


def best_rule(items, lettered=False):
    """By the audit itself, less the rules that are no shortcuts for these items."""
    barred = ["replay the last 64"]
    if not lettered:
        barred += ["A: most like the other choices", "least like the other choices", "B, then A"]
    if items[0].family in ("r-trivial", "aperiodic"):
        barred += ["last literal", "starting state", "parity of the swaps"]
    scores = sb.audit(items).filter(~pl.col("rule").is_in(barred))
    return max(0.2, *scores.group_by("rule").agg(pl.mean("score"))["score"])


def load(db, folder, model, items, is_right=lambda item: True, **more):
    rows = [{"model": model, "item_id": x.item_id, "correct": is_right(x)} | more for x in items]
    path = write_lines(folder / "items.jsonl", [item.row() for item in ITEMS])
    db.load(pl.DataFrame(rows), items=path, mode="choice")


def test_each_point_has_the_best_rule_on_its_own_rows(db, tmp_path):
    asked = {name: random.Random(name).sample(ITEMS, 60) for name in ("likelihood", "letter")}
    for name, items in asked.items():
        load(db, tmp_path, name, items, variant=f"scoring={name}")
    table = db.estimates().table
    assert table.height == 16
    for model, family, length, shortcut in table["model", "family", "x", "shortcut"].rows():
        own = [x for x in asked[model] if (x.family, x.length) == (family, length)]
        assert shortcut == pytest.approx(best_rule(own, lettered=model == "letter"))
    shared = [x for x in asked["letter"] if x in asked["likelihood"] and x.family == "periodic"]
    gap = db.compare("likelihood", "letter", family="periodic").table
    assert gap["shortcut"].item() == pytest.approx(best_rule(shared, lettered=True))


def test_a_gain_that_a_rule_explains_is_not_called_tracking(db, tmp_path):
    items = [item for item in ITEMS if item.family == "solvable"]
    load(db, tmp_path, "tuned", items, lambda item: item is not items[0])
    load(db, tmp_path, "base", items, lambda item: False)
    gaps = db.compare("tuned", "base")
    assert stats.verdict(gaps.table, above=0) == "agrees"
    for text in gaps.findings(), db.estimates("tuned").findings():
        assert "no sign of tracking" in text and "; clearly above" not in text


def test_unknown_items_have_no_floor_and_written_answers_need_none(db):
    cell = {"model": "m", "family": "periodic", "length": 8, "n": 100, "correct": 70}
    db.load(pl.DataFrame([cell | {"mode": mode} for mode in ("choice", "generate")]))
    for mode, is_said in ("choice", True), ("generate", False):
        found = db.estimates(mode=mode)
        assert {"not the floor" in x for x in (found.caption, found.findings())} == {is_said}


def test_an_item_is_scored_once_and_a_damaged_cache_is_made_again(db, tmp_path, monkeypatch):
    load(db, tmp_path, "m", ITEMS[:8])
    first = db.estimates().table
    (cache,) = db.path.glob("cache/shortcuts*")
    cache.write_bytes(b"damaged")
    assert db.estimates().table.equals(first)
    monkeypatch.delattr(shortcuts, "scored")
    assert sb.open(db.path).estimates().table.equals(first)


def test_the_shipped_scores_are_todays():
    db, shipped = sb.open(ROOT / "data"), pl.read_parquet(shortcuts.SHIPPED)
    shipped = shipped.select("item_key", *shortcuts.RULES)
    query = f"select distinct {shortcuts.ITEM_KEY} as item_key from results where length < 300"
    sample = shipped.join(db.sql(query), "item_key", "semi").sort("item_key").head(60)
    assert shortcuts.scored(db, list(sample["item_key"])).sort("item_key").equals(sample)
    assert all(sample[rule].count() for rule in shortcuts.RULES)
