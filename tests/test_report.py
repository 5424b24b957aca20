"""The report's notebook; and the networks that ship."""

from functools import cache
from itertools import product

import polars as pl
import pytest
from conftest import ROOT
from oracles import write_lines
from running import run_cells

import statebench_lite as sb
from statebench_lite import report

NOTEBOOK = ROOT / "notebooks/01-report.ipynb"


def drawn(db, folder, monkeypatch, *names, **parameters):
    for module in "statebench_lite.report", "statebench_lite.report.showing":
        monkeypatch.setattr(f"{module}.wanted", lambda *asked: bool({*names} & {*asked}))
    return run_cells(NOTEBOOK, db.path, folder / "out", monkeypatch, **parameters)


def test_released_rows_come_first_and_the_caption_says_what_is_drawn(db, tmp_path, monkeypatch):
    size = {"family": "periodic", "lengths": 16, "samples": 2, "prompts": False}
    own = sb.items("traces", num_variables=4, **size)
    released = [
        x for name in ("ruler", "cube-painting") for x in sb.items("release", format=name, **size)
    ]

    def caption(items):
        rows = [{"model": "m", "item_id": x.item_id, "correct": True} for x in items]
        path = tmp_path / f"{len(items)}.jsonl"
        db.load(
            pl.DataFrame(rows), items=write_lines(path, [x.row() for x in items]), mode="choice"
        )
        ran = drawn(db, tmp_path, monkeypatch, "fig10")
        assert ran.numbers("fig10")["n"].sum() == len(items)
        return ran.words("fig10")

    few, every = caption(own), caption(released)
    assert "our own draws with 4 variables in 1 format" in few and "soluble group" in few
    assert "released rows with 2, 4, 8 and 16 variables in 2 formats" in every
    assert "soluble group" not in every


def test_other_designs_come_on_request_and_other_layers_stay_out(db, tmp_path, monkeypatch):
    items = sb.items("release", family="periodic", lengths=[16, 64], samples=2, prompts=False)
    layers = {"GDN±": "", "Slots": "", "Mine": "code=1a, "}
    rows = [
        {"model": f"{name} [periodic]", "architecture": name, "trained_on": "periodic"}
        | {"example_id": item.measures["example_id"], "correct": item.length == 16}
        | {"variant": f"{code}objective=next-token, train_length=32"}
        for (name, code), item in product(layers.items(), items)
    ]
    db.load(pl.DataFrame(rows), mode="choice")
    ran = drawn(db, tmp_path, monkeypatch, "fig3", "T10", "T6", designs="T10")
    assert set(ran.numbers("fig3")["architecture"]) == {"GDN±", "Mine"}
    assert set(ran.numbers("T10")["x"]) == {2, 4, 8, 16} and not list(ran.folder.glob("T6*"))


def test_the_shipped_measures_are_those_of_the_released_set():
    shipped = report.computed("release_traces").filter(condition=1)
    fresh = sb.tables.coverage("release", samples=3, lengths=[64]).select(shipped.columns)
    fresh = fresh.with_columns(pl.col("coverage").round(6)).filter(condition=1)
    assert fresh.height and fresh.join(shipped, shipped.columns, "anti").is_empty()


def test_table_1_is_the_published_one_as_it_was_rounded(db, tmp_path, monkeypatch):
    table = drawn(db, tmp_path, monkeypatch, "table-1").numbers("table-1")
    table = table.filter(pl.col("quantity") != "Prompt tokens")
    assert table.height == 16
    for row, column in product(table.to_dicts(), ("median", "low", "high")):
        if (published := row[f"published_{column}"]) is not None:
            assert row[column] == pytest.approx(published, abs=50 if published > 1000 else 0.0051)


@cache
def shipped():
    return sb.open(ROOT / "data")


def test_a_network_that_is_said_to_have_kept_track_has_the_right_answer():
    networks = shipped().select(mode="generate", where="trained_on is not null and length <= 256")
    kept = shipped().working(networks).filter(working="tracked rightly").rows
    assert kept.height > 1000 and kept["correct"].min() == 1
