"""A suite needs one package and one entry in the table. This one counts the dots in a line."""

import json
import random
import sys
import types
from collections.abc import Sequence

import pytest

import statebench_lite as sb
from statebench_lite import charts, report, suites
from statebench_lite.records import Item, digest
from statebench_lite.suites import generate


def plan(*, samples: int = 3, lengths: Sequence[int] = (4, 8)):
    for index in range(samples):
        yield [{"suite": "dots", "index": index, "length": length} for length in lengths]


def build(recipe, prompt):
    line = "".join(random.Random(f"{recipe['index']}").choices(".-", k=recipe["length"]))
    return Item(
        item_id=digest(line, recipe["index"]),
        source_id=str(recipe["index"]),
        suite="dots",
        family="counting",
        length=recipe["length"],
        prompt=f"How many dots? {line}" if prompt else None,
        answer=[str(line.count("."))],
        recipe=json.dumps(recipe),
        measures={"num_dashes": line.count("-")},
    )


@pytest.fixture
def dots(monkeypatch):
    package, module = types.ModuleType("dots"), types.ModuleType("dots.suite")
    package.DECLARATION = suites.Declaration(
        ("dots",), {"num_dashes": "BIGINT"}, length_title="Marks in the line"
    )
    module.SUITE = suites.Suite(
        plans={"dots": plan},
        build=build,
        read=lambda item, text: text.split()[-1:] or None,
        write=lambda item, answer: answer[0],
        diagnose=lambda item, answer: (
            ["counted the dashes"] if answer == [str(item.measures["num_dashes"])] else []
        ),
    )
    monkeypatch.setitem(sys.modules, "dots", package)
    monkeypatch.setitem(sys.modules, "dots.suite", module)
    monkeypatch.setitem(suites.SUITES, "dots", "dots")


def test_from_generate_to_a_figure(dots, tmp_path):
    def model(prompt):
        line = prompt.split()[3]
        return f"I see {line.count('.' if len(line) < 5 else '-')}"

    options = {"samples": 20, "lengths": [4, 9]}
    assert generate.write("dots", tmp_path / "dots.parquet", False, (0, 1), 1, **options) == 40
    sb.run(model, tmp_path / "dots.parquet", name="tires", data=tmp_path / "data")
    db = sb.open(tmp_path / "data")
    curve = db.estimates(suite="dots")
    assert curve.table.select("x", "n", "accuracy").rows() == [(4, 20, 1), (9, 20, 0)]
    assert db.sql("select bool_and(num_dashes + answer[1]::int = length) from results").item()
    assert db.mistakes()["mistakes"].to_list() == [["counted the dashes"]] * 20
    saved = report.figure("dots", charts.curves(curve), curve, "Dots").save(tmp_path / "dots.svg")
    assert "Marks in the line" in saved.read_text() and "tires" in saved.read_text()
