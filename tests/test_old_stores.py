"""What was stored with a release opens, whole, in every later one."""

import json
import shutil

import duckdb
import pytest
from conftest import ROOT

import statebench_lite as sb

OLD_STORE = ROOT / "tests/fixtures/store-v1"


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


@pytest.mark.parametrize("version", [2, 3])
def test_a_later_store_keeps_its_counts(tmp_path, version):
    """Each model in it went through another sequence of loads under the release that wrote it."""
    old = ROOT / f"tests/fixtures/store-v{version}"
    db = sb.open(shutil.copytree(old, tmp_path / "data"))
    rows = db.summary("model", pool="variant").select("model", "correct", "n").rows()
    assert list(map(list, rows)) == json.loads(old.with_suffix(".json").read_text())
