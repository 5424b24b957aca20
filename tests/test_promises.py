"""What was written against a release, and what was stored with it, keeps working."""

import json
import shutil

import duckdb
import pytest
from conftest import ROOT
from interface import interface
from running import run_cells

import statebench_lite as sb
from statebench_lite.rebuild.manifest import read_manifest

RELEASES = sorted((ROOT / "tests/fixtures/released").iterdir())
NOTEBOOKS = [path for release in RELEASES for path in sorted(release.glob("notebooks/*.ipynb"))]
OLD_STORE = ROOT / "tests/fixtures/store-v1"


@pytest.fixture(scope="module")
def today():
    return interface(ROOT)


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def promised(request):
    return json.loads((request.param / "interface.json").read_text())


@pytest.mark.parametrize("kind", ["commands", "views", "notebooks", "figures"])
def test_no_released_name_is_gone(today, promised, kind):
    gone = {
        name: set(names) - set(today[kind].get(name, [])) for name, names in promised[kind].items()
    }
    assert promised[kind].keys() <= today[kind].keys() and not any(gone.values()), gone


def test_every_released_call_still_binds(today, promised):
    def bare(names):
        return [name.strip("*!") or "**" for name in names]

    broken = {}
    for name, old in promised["callables"].items():
        new = today["callables"].get(name)
        by_place = bare(x for x in old if x[0] != "*")
        if (
            new is None
            or bare(x for x in new if x[0] != "*")[: len(by_place)] != by_place
            or not (set(bare(old)) <= set(bare(new)) or "**" in new)
            or not set(bare(x for x in new if x[-1] == "!"))
            <= set(bare(x for x in old if x[-1] == "!"))
        ):
            broken[name] = old, new
    assert not broken


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: f"{path.parts[-3]}/{path.stem}")
def test_a_released_notebook_still_runs(path, first_seeds, tmp_path, monkeypatch):
    (entry,) = [entry for entry in read_manifest(path.parents[1]) if entry.notebook == path] or [
        None
    ]
    quick = {"samples": 3, "strict_samples": 3} if path.stem == "13-audit" else {}
    parameters = quick | (entry.parameters if entry else {})
    ran = run_cells(path, first_seeds, tmp_path / "out", monkeypatch, **parameters)
    made = entry.outputs + entry.tables if entry else []
    assert [name for name in made if ran.numbers(name).is_empty()] == []


def test_a_store_of_format_1_opens_whole_and_stays_as_it_is(tmp_path):
    data = shutil.copytree(OLD_STORE, tmp_path / "data")
    db, expected = sb.open(data), json.loads((ROOT / "tests/fixtures/store-v1.json").read_text())
    assert {
        view: db.sql(f"select count(*) from {view}").item() for view in expected["rows"]
    } == expected["rows"]
    assert {item_id: db.item(item_id).prompt for item_id in expected["prompts"]} == expected[
        "prompts"
    ]
    for view in "results", "counts":
        stored = duckdb.sql(f"from '{OLD_STORE}/runs/*/{view}-*.parquet' order by all").pl()
        assert db.sql(
            f"""select "{'", "'.join(stored.columns)}" from {view} order by all"""
        ).equals(stored)

    before = db.summary()
    assert (
        sb.run("baseline/first-value", sb.items("traces", samples=1, lengths=8), data=data).requests
        == 4
    )
    for old in OLD_STORE.glob("runs/*/*"):
        assert (data / old.relative_to(OLD_STORE)).read_bytes() == old.read_bytes()
    assert db.regrade() == 0 and db.summary(where="model <> 'baseline/first-value'").equals(before)
