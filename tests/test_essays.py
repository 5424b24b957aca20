"""The notebooks on the benchmark, on mistakes and on other benchmarks say what is true."""

import json
import random
import re

import pytest
from conftest import ROOT
from oracles import write_lines
from running import run_cells

import statebench_lite as sb


@pytest.fixture
def run(db, tmp_path, monkeypatch):
    def run(number, folder=ROOT / "notebooks", **parameters):
        (path,) = folder.glob(f"{number}-*.ipynb")
        return run_cells(path, db.path, tmp_path / "out", monkeypatch, **parameters)

    return run


def test_the_start_page_draws_the_trace_of_its_parameters(run):
    ran = run("00", seed=5, num_variables=3, length=256, interactive=False)
    drawn = ran.numbers("four-families").filter(family="periodic")["statement"].to_list()
    assert drawn == sb.traces(5, 3, 256)["periodic"].render().statements()[:20]


def test_a_slipper_is_predicted_by_relevant_statements_and_a_drifter_by_length(run, db, tmp_path):
    items = sb.items("traces", family=["aperiodic", "periodic"], lengths=[16, 256], samples=40)
    sb.run("baseline/slip-0.01", items, data=db.path, mode="generate", progress=False)
    rng = random.Random(0)
    rows = [
        {"model": "drifter", "item_id": x.item_id, "correct": rng.random() < 12 / x.length}
        for x in items
    ]
    db.load(write_lines(tmp_path / "drifter.jsonl", rows), mode="choice")

    # A function is pasted into the notebook as a user would, with its backslashes.
    notebook = json.loads((ROOT / "notebooks/03-sensitivity.ipynb").read_bytes())
    for cell in notebook["cells"]:
        cell["source"] = "".join(cell["source"]).replace("return total\n", 'return "\\n" * total\n')
    (tmp_path / "03-pasted.ipynb").write_text(json.dumps(notebook))
    models = ["slip-0.01", "drifter", "driftr"]
    ran = run("03", tmp_path, models=models, samples=2, sweep_length=20, call="f([2])")
    assert sb.code_sensitivity(ran.names["source"], "f([2])").result == repr("\n\n")
    assert "slip-0.01: relevant statements" in ran.printed and "drifter: length" in ran.printed
    assert "Did you mean 'drifter'?" in ran.printed and "shortcut" in ran.printed
    assert ran.numbers("coverage-by-resets")["x"].max() == 16


def test_mistakes_are_counted_and_placed_as_the_store_has_them(run, db, tmp_path):
    items = sb.items("traces", family="periodic", lengths=64, samples=20)
    sb.run("baseline/slip-aloud-0.02", items, data=db.path, mode="generate", progress=False)
    rows = [{"model": "mine", "item_id": x.item_id, "correct": False} for x in items]
    db.load(write_lines(tmp_path / "mine.jsonl", rows), mode="choice")
    ran = run("07", models=["mine", "slip-aloud-0.02"], interactive=False)
    assert "mine: 0 of 0 wrong answers fit a single mistake. 20 more are verdicts" in ran.printed
    replies = db.sql("select item_id, response from results where response is not null").rows()
    flawless = 0
    for item_id, response in replies:
        trace = sb.parse(db.item(item_id).prompt)
        true = [
            state[at] for state, at in zip(trace.states()[1:], trace.program[:, 1], strict=True)
        ]
        flawless += true == [int(line.split()[-1][:-1]) for line in response.split("\n")[:-1]]
    assert 0 < flawless < 20
    assert ran.numbers("lost-track").sort("x")["correct"][-1] == flawless
    cubes = sb.report.computed("cube_slips")
    first = ran.numbers("first-slips").filter(outcome="Slips at turn 1")
    assert first["replies"].sum() == cubes.filter(turn=1)["replies"].sum()


def test_a_story_score_follows_the_penalty(run, db):
    sb.run("baseline/last-mention", sb.items("stories", lengths=24, samples=6), data=db.path)
    share = db.sql("select avg(correct::int) from results").item()
    scores = run("13", penalty=3.0, interactive=False).numbers("stories-score")
    assert scores["score"].mean() == pytest.approx(share - 3 * (1 - share), abs=1e-3)


def test_frontier_evidence_draws_the_models_that_are_named(run):
    ran = run("15", models="gpt-5")
    assert set(ran.numbers("locodiff-length")["model"]) == {"gpt-5"}
    assert "Commits: 0.56" in ran.printed


def test_a_list_may_be_typed_with_commas_as_papermill_passes_it_on(run):
    assert sb.report.listed("GDN+ [periodic], b") == ["GDN+ [periodic]", "b"]
    assert [sb.report.listed(x, int) for x in (16, "16,4k", [1], "")] == [[16], [16, 4000], [1], []]
    ran = run("15", models="gpt-5,claude-opus-4.1")
    assert set(ran.numbers("locodiff-length")["model"]) == {"gpt-5", "claude-opus-4.1"}


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda x: x.stem)
def test_every_list_among_a_notebooks_parameters_is_read_as_one(path):
    sources = ["".join(cell["source"]) for cell in json.loads(path.read_bytes())["cells"]]
    code = "\n".join(sources)
    for name in set(re.findall(r"^(\w+): list\[", code, re.M)) - {
        "paths"
    }:  # a path may have commas
        assert re.search(rf"report\.listed(\(|, \([\w, ]*){name}\b", code), name
