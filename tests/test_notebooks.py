"""Every notebook runs on stores unlike the shipped one, and concludes what is true of each."""

import nbformat
import polars as pl
import pytest
from conftest import ROOT
from oracles import write_lines
from running import run_cells

import statebench_lite as sb

NOTEBOOKS = {path.name[:2]: path for path in sorted((ROOT / "notebooks").glob("*.ipynb"))}
READ_THE_STORE = [number for number, path in NOTEBOOKS.items() if "sb.open(" in path.read_text()]
QUICK = {"samples": 2, "strict_samples": 2, "search_model": ""}
# What is planted in the stores below, in the words of a notebook or of its figures.
EXPECTED = {
    "empty": dict.fromkeys(["01", "02", "04", "06", "08", "09"], "The store has no results"),
    "one model": {
        "01": "Exact match on released rows with 4 variables",
        "02": "agrees: 12",
        "04": "mine (choice) on General finite: 50% of 60",
        "06": "The store has no model 'hf/EleutherAI/pythia-160m'. It has mine.",
        "09": "The store has no results with suite machines",
    },
    "counts": {"04": "mine on General finite: 15% of 3,000 (14% to 16%), below chance"},
    "ragged": {"04": "Each curve keeps to the format with its most replies. That leaves out"},
}


def one_model():
    """Right on R-trivial, and on General finite only while the trace is short."""
    items = sb.items(
        "release", family=["r-trivial", "periodic"], num_variables=4, lengths=[16, 256], samples=30
    )
    for item in items:
        right = item.family == "r-trivial" or item.length == 16
        shared = {"model": "mine", "example_id": item.measures["example_id"]}
        yield shared | {"mode": "choice", "correct": right}
        yield shared | {
            "mode": "generate",
            "response": item.choices[item.correct_choice_index - (not right)],
        }


def counts():
    for family, correct in ("r-trivial", 900), ("periodic", 150):
        for length in 8, 64, 512:
            yield {
                "model": "mine",
                "mode": "choice",
                "family": family,
                "length": length,
                "n": 1000,
                "correct": correct,
            }


def ragged():
    cells = [
        ("mine", "periodic", "code", 8),
        ("mine", "periodic", "code", 64),
        ("mine", "periodic", "ruler", 512),
    ]
    for model, family, format, length in [*cells, ("other", "aperiodic", "code", 5)]:
        row = {"model": model, "family": family, "format": format, "length": length}
        yield row | {"mode": "choice", "correct": length < 10}


def reversed_results():
    """The model wins that loses in the shipped store."""
    for item in sb.items("release", family="periodic", num_variables=4, lengths=512, samples=24):
        shared = {"example_id": item.measures["example_id"], "mode": "choice"}
        yield shared | {"model": "hf/HuggingFaceTB/SmolLM2-135M", "correct": False}
        yield shared | {"model": "hf/EleutherAI/pythia-160m", "correct": True}


@pytest.fixture(autouse=True)
def fewer_released_traces(monkeypatch):
    """No store changes the released set, so a few of its traces will do here."""
    coverage, few = sb.tables.coverage, {"samples": 2, "lengths": [8, 32]}
    monkeypatch.setattr(sb.tables, "coverage", lambda name, **more: coverage(name, **(more or few)))


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    tables = {"one model": one_model(), "counts": counts(), "ragged": ragged()}
    for name, rows in (tables | {"reversed": reversed_results()}).items():
        assert sb.open(folder / name).load(write_lines(folder / f"{name}.jsonl", list(rows))).added
    return folder


def said(ran):
    return " ".join([ran.printed, *(ran.words(path.stem) for path in ran.folder.glob("*.svg"))])


def parameters_of(number):
    (cell,) = (
        x
        for x in nbformat.read(NOTEBOOKS[number], 4).cells
        if "parameters" in x.metadata.get("tags", [])
    )
    exec(cell.source, {}, names := {})
    return names


def run(number, store, folder, monkeypatch, **parameters):
    fixed = {"fig1", "fig2", "fig4", "table-1", "audit-released", "audit-strict"}  # in any store
    monkeypatch.setattr("statebench_lite.report.showing.wanted", lambda *x: not fixed & {*x})
    quick = {name: value for name, value in QUICK.items() if name in parameters_of(number)}
    return run_cells(NOTEBOOKS[number], store, folder / "out", monkeypatch, **quick | parameters)


@pytest.mark.parametrize("store", EXPECTED)
@pytest.mark.parametrize("number", READ_THE_STORE)
def test_a_notebook_concludes_what_the_store_holds(number, store, stores, tmp_path, monkeypatch):
    text = said(run(number, stores / store, tmp_path, monkeypatch))
    assert EXPECTED[store].get(number, "") in text
    assert "SmolLM2-135M (" not in text  # nothing is credited that the store lacks


@pytest.mark.parametrize(
    ("number", "store", "parameters", "words"),
    [
        ("02", "one model", {"frontier_models": "mien"}, "Did you mean 'mine'?"),
        ("04", "one model", {"models": ["mien"]}, "Did you mean 'mine'?"),
        ("04", "one model", {"models": "mine (imported, choice)"}, "on R-trivial: 100%"),
        ("04", "empty", {"search_model": "baseline/slip-0", "longest": 64}, "lies outside"),
        ("06", "reversed", {}, "24 items that both answered: 0.0% and 100.0%"),
    ],
)
def test_other_parameters(number, store, parameters, words, stores, tmp_path, monkeypatch):
    ran = run(number, stores / store, tmp_path, monkeypatch, **parameters)
    assert words in " ".join([said(ran), *(x.read_text() for x in ran.folder.glob("*.csv"))])


@pytest.mark.parametrize("form", [lambda frame, path: frame, lambda frame, path: [path, frame]])
def test_the_accuracy_notebook_loads_frames_and_files(form, tmp_path, monkeypatch):
    paths = form(pl.DataFrame(counts()), write_lines(tmp_path / "a.jsonl", list(counts())))
    ran = run("04", tmp_path / "data", tmp_path, monkeypatch, paths=paths)
    assert "mine on R-trivial: 90% of 3,000" in ran.printed


@pytest.mark.parametrize("number", NOTEBOOKS)
def test_a_notebook_is_an_essay_on_public_names(number):
    cells = nbformat.read(NOTEBOOKS[number], 4).cells
    assert cells[0].source.partition("\n")[0].endswith("?") and not any(
        cell.get("outputs") for cell in cells
    )
    assert "output" in parameters_of(number)
    assert not any("statebench_lite." in cell.source for cell in cells if cell.cell_type == "code")
