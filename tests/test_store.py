import json
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import COMMAND, ROOT
from oracles import write_lines

import statebench_lite as sb
from statebench_lite.records import Item
from statebench_lite.store.listing import DamagedFileWarning
from statebench_lite.suites import replies


@pytest.fixture(scope="module")
def items():
    return sb.items("traces", samples=3, lengths=[8, 64], num_variables=4)


def count(db):
    return db.sql("select count(*) from results").item()


def test_baselines_do_what_they_say(db, items):
    for name in "first-value", "last-literal", "slip-0", "slip-1":
        sb.run(f"baseline/{name}", items, data=db.path, mode="generate")
    perfect = db.sql(
        "select model[10:], list(distinct family order by family) from results "
        "where correct group by model"
    )
    assert dict(perfect.rows()) == {
        "first-value": ["r-trivial"],
        "last-literal": ["aperiodic", "r-trivial"],
        "slip-0": sorted(sb.traces()),
    }


def test_a_rerun_adds_only_what_is_missing(db, items):
    assert sb.run("baseline/chance", items[:10], data=db.path).requests == 10
    assert sb.run("baseline/chance", items, data=db.path).requests == 14
    assert sb.run("baseline/chance", items, data=db.path, seed=1).requests == 24
    edited = Item.from_row(items[0].row() | {"prompt": "Be careful. " + items[0].prompt})
    assert sb.run("baseline/chance", [edited, items[0]], data=db.path).requests == 1
    assert (
        db.sql("select count(prompt) from results").item() == 1
        and db.item(items[3].item_id).prompt == items[3].prompt
    )


def test_a_damaged_recipe_is_named(db, items):
    with pytest.raises(sb.InputError, match=f"recipe of item {items[0].item_id}"):
        sb.run("baseline/chance", [Item.from_row(items[0].row() | {"recipe": "{}"})], data=db.path)


def test_shards_in_separate_stores_merge_by_copying(db, items, tmp_path):
    for index in range(2):
        sb.run("baseline/chance", items, data=tmp_path / str(index), shard=(index, 2))
        shutil.copytree(tmp_path / str(index), db.path, dirs_exist_ok=True)
    sb.run("baseline/chance", items, data=tmp_path / "whole")
    query = "select run_id, item_id, response from results order by all"
    assert db.sql(query).equals(sb.open(tmp_path / "whole").sql(query))


def test_two_writers_and_readers(db, tmp_path):
    items = sb.items("traces", samples=300, lengths=8, num_variables=4, prompts=False)
    path = write_lines(tmp_path / "items.jsonl", [item.row() for item in items])
    writers = [
        subprocess.Popen(
            [*COMMAND, "run", "baseline/chance", path, "--data", db.path], stderr=subprocess.DEVNULL
        )
        for _ in range(2)
    ]

    def watch(_):
        seen = 0
        while any(writer.poll() is None for writer in writers):
            rows, distinct = db.sql("select count(*), count(distinct item_id) from results").row(0)
            assert seen <= rows == distinct
            seen = rows
            time.sleep(0.1)

    list(ThreadPoolExecutor(2).map(watch, range(2)))
    assert [writer.returncode for writer in writers] == [0, 0] and count(db) == 1200


@pytest.mark.parametrize("damage", ["cut", "flipped", "run.json"])
def test_a_damaged_file_is_named_and_takes_nothing_with_it(db, items, damage):
    sb.run("baseline/first-value", items, data=db.path)
    folder = db.run_folder(sb.run("baseline/chance", items, data=db.path).run_id)
    path = folder / "run.json" if damage == "run.json" else next(folder.glob("*.parquet"))
    content = path.read_bytes()
    path.write_bytes(
        content[:99] + bytes([content[99] ^ 1]) + content[100:]
        if damage == "flipped"
        else content[:50]
    )
    with pytest.warns(DamagedFileWarning, match=path.name):
        assert count(db) == 24
        sb.run("baseline/chance", items, data=db.path)
        assert count(db) == 48


def test_a_newer_format_is_refused(db, items):
    path = db.run_folder(sb.run("baseline/chance", items, data=db.path).run_id) / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 4}))
    with pytest.raises(sb.InputError, match=r"format 4.*Upgrade"):
        sb.open(db.path)


@pytest.mark.parametrize(
    "name", ["o'brien\"; drop table runs --", "../../up", "模型 <b>x</b>", "a/b\\c *"]
)
def test_odd_names_stay_text(tmp_path, items, name):
    db = sb.open(tmp_path / "it's [a] x=1 store*")
    sb.run("baseline/chance", items, data=db.path, name=name)
    assert (
        db.summary("model")["model"].to_list()
        == [name]
        == db.sql("select model from runs")["model"].to_list()
    )
    assert (
        len([path for path in tmp_path.rglob("*") if path.is_file()])
        == len(list(db.path.glob("runs/*/*")))
        == 3
    )


def test_regrading_changes_grades_and_not_replies(db, items, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr(replies, "plain", lambda text: "")
        sb.run("baseline/slip-0", items, data=db.path, mode="generate")
    before = db.sql("select item_id, response, status from results order by all")
    assert (db.regrade(), db.regrade()) == (24, 0)
    after = db.sql("select item_id, response, status from results order by all")
    assert (set(before["status"]), set(after["status"])) == ({"unparsed"}, {"ok"}) and before[
        "response"
    ].equals(after["response"])


def test_the_committed_store_is_current(tmp_path):
    db = sb.open(ROOT / "data")
    assert sum(path.stat().st_size for path in ROOT.glob("data/runs/*/*")) < 30e6
    assert (
        db.sql(
            "select count(answer) + count(prediction) from results where suite = 'automata'"
        ).item()
        == 0
    )
    for row in db.sql(
        "select distinct on (suite, item_set, format, family) * from results order by item_id"
    ).to_dicts():
        rebuilt = sb.suites.suite_named(row["suite"]).build(json.loads(row["recipe"]), False)
        assert (rebuilt.item_id, rebuilt.choices) == (row["item_id"], row["choices"])
