import json
import random
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from conftest import COMMAND, ROOT
from oracles import write_lines

import statebench_lite as sb
from statebench_lite.records import Item
from statebench_lite.store import RunWriter, describe_run, pack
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
    items = sb.items("traces", samples=60, lengths=8, num_variables=4, prompts=False)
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
            time.sleep(0.3)

    list(ThreadPoolExecutor(2).map(watch, range(2)))
    assert [writer.returncode for writer in writers] == [0, 0] and count(db) == 240


@pytest.mark.parametrize("damage", ["cut", "flipped", "run.json", "gone"])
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
    if damage == "gone":
        path.unlink()
    with pytest.warns(DamagedFileWarning, match=path.name):
        assert count(db) == 24
        sb.run("baseline/chance", items, data=db.path)
        assert count(db) == 48


def write(db, run_id, *texts):
    """A part for each text."""
    writer = RunWriter(db, run_id, lambda: describe_run(run_id, ["m"], "baseline"))
    for text in texts:
        writer.append([{"model": "m", "item_id": text[:20], "response": text}])
    return sorted(db.run_folder(run_id).glob("*.parquet"))


def test_one_bit_of_a_large_part_is_noticed(db):
    (path,) = write(db, "large", random.Random(0).randbytes(10 * 2**20).hex())
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.warns(DamagedFileWarning, match=path.name):
        assert len(content) > 8 * 2**20 and count(db) == 0


def test_any_part_that_has_gone_is_noticed_but_not_a_merged_one(db, recwarn):
    write(db, "merged", "a", "b"), db.compact("merged")
    assert count(db) == 2 and not recwarn
    for path in write(db, "unmerged", "a", "b", "c"):
        content = path.read_bytes()
        path.unlink()
        with pytest.warns(DamagedFileWarning, match=f"{path.name} has gone"):
            assert count(db) == 4
        path.write_bytes(content)
    for path in db.run_folder("merged").glob("results-*"):  # an older release kept no receipt
        path.unlink()
    with pytest.warns(DamagedFileWarning, match="merged have gone"):
        assert count(db) == 3


@pytest.mark.filterwarnings("ignore::statebench_lite.store.listing.DamagedFileWarning")
def test_the_pack_changes_no_query_whatever_happens_to_the_store(db, monkeypatch):
    monkeypatch.setattr(pack, "_LOOSE_PARTS", 2)
    rng, expected, packs = random.Random(0), {}, set()
    for at in range(30):
        step = rng.choice(["new", "grow", "remove", "damage", "cache"])
        step = step if at % 2 and at > 4 else "new"
        run_id = f"run-{at}" if step == "new" else rng.choice(list(expected))
        if step in ("new", "grow"):
            write(db, run_id, str(at)), db.compact(run_id)
            expected.setdefault(run_id, []).append(str(at))
        elif step == "cache":
            for path in db.path.glob("cache/pack-*"):
                path.write_bytes(path.read_bytes().replace(b"run-", b"ran-"))
            db = sb.open(db.path)
        else:
            next(db.run_folder(run_id).glob("*.parquet")).write_bytes(b"")
            if step == "remove":
                db.remove(run_id)
            del expected[run_id]
        found = db.sql("select run_id, response from results").rows()
        assert sorted(found) == sorted((x, text) for x in expected for text in expected[x])
        packs |= set(db.path.glob("cache/pack-*"))
    shutil.rmtree(db.path / "cache")
    assert len(packs) > 1 and count(db) == len(found)


def test_nothing_stored_names_the_home_folder_or_a_password(db, tmp_path, monkeypatch):
    home, address = tmp_path / "jo-bloggs", "http://me:p@ss9word@host/v1"
    monkeypatch.setenv("HOME", str(home)), monkeypatch.setenv("USERPROFILE", str(home))
    rows = [
        {"model": f"{home}/net", "family": "t", "length": 8, "correct": True, "log": f"{home}/log"}
        | {"checkpoint": f"{home}/last", "server": address, "error": f"no file {home}/x"}
    ]
    path = write_lines(home / "rows.jsonl", rows)
    arguments = ["load", str(path), f"--data={home}", f"hf/{home}/net", f"a,{home}/b.py:C", address]
    monkeypatch.setattr(sys, "argv", ["statebench-lite", *arguments])
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    db.load(path, set={"revision": f"{home}/v2"})
    stored = [path.read_text() for path in db.path.glob("runs/*/*.json")]
    stored += [str(pl.read_parquet(path).rows()) for path in db.path.glob("runs/*/*.parquet")]
    assert not any(secret in text for text in stored for secret in ("bloggs", "ss9word"))
    assert db.sql("select model, command like '%load rows.jsonl%' from runs").row(0) == ("~/net", 1)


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
    shipped = ("runs/*", "networks", "computed", "published")
    assert sum(x.stat().st_size for name in shipped for x in ROOT.glob(f"data/{name}/*")) < 30e6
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
