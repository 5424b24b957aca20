"""Every notebook runs on stores unlike the shipped one, and concludes what is true of each."""

import shutil
from itertools import product

import nbformat
import pytest
from conftest import ROOT
from oracles import write_lines
from running import run_cells

import statebench_lite as sb

NOTEBOOKS = {path.name[:2]: path for path in sorted((ROOT / "notebooks").glob("*.ipynb"))}
READ_THE_STORE = [number for number, path in NOTEBOOKS.items() if "sb.open(" in path.read_text()]
QUICK = {"samples": 2, "strict_samples": 2}
# What is planted in the stores below, in the words of a notebook or of its figures.
NO_RESULTS = "The store has no results"
EXPECTED = {
    "empty": dict.fromkeys(
        ["04", "06", "07", "08", "09", "10", "11", "12", "13", "15", "16", "18", "22", "23"],
        NO_RESULTS,
    )
    | {"17": "cannot tell: 12"},
    "one model": {
        "04": "mine (choice) on General finite: 50% of 60",
        "06": "mine (generate) on R-trivial: 100% of 60",
        "07": "The store has no model 'hf/EleutherAI/pythia-160m'. It has mine.",
        "08": "mine on R-trivial: 100% of 60",
        "09": "mine on General finite: 50% of 60",
        "10": "The store has no results where trained_on is not null",
        "11": "mine (generate): ",
        "12": "30 more are verdicts without an answer",
        "15": "The store has no results with suite stories, only with traces",
        "17": "agrees: 1",
    },
    "counts": {
        "04": "mine on General finite: 15% of 3,000 (14% to 16%), below chance",
        "06": "mine on R-trivial: 90% of 3,000",
        "08": "below chance",
        "09": "no results with mode generate, only with choice",
        "11": "mine has only counts",
        "12": "mine has only counts",
        "17": "agrees: 2",
    },
    "ragged": {
        "04": "Each curve keeps to the format with its most replies. That leaves out",
        "06": "mine (ruler) on General finite: 0% of 1 ",
        "08": "other on Aperiodic: 100% of 1 ",
        "17": "cannot tell",
    },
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
    """Those win that lose in the shipped store. Another objective and suite must change nothing."""
    items = sb.items("release", family="periodic", num_variables=4, lengths=512, samples=24)
    winners = {"GDN+": True, "GDN±": False, "Transformer (RoPE)": True}
    for at, item in enumerate(items):
        shared = {"example_id": item.measures["example_id"], "mode": "choice"}
        yield shared | {"model": "hf/HuggingFaceTB/SmolLM2-135M", "correct": False}
        yield shared | {"model": "hf/EleutherAI/pythia-160m", "correct": True}
        for (name, wins), seed in product(winners.items(), (0, 1)):
            network = {"architecture": name, "trained_on": "periodic", "sample": seed}
            network |= shared | {"model": f"{name} [periodic]"}
            yield network | {"correct": wins}
            yield network | {"correct": not wins, "variant": "objective=next-token"}
        machine = {"suite": "machines", "family": "S3", "trained_on": "S3", "architecture": "GDN±"}
        yield machine | {
            "model": "GDN± [S3]",
            "length": 500 + at % 2,
            "mode": "choice",
            "correct": True,
        }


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


@pytest.mark.parametrize("store", EXPECTED)
@pytest.mark.parametrize("number", READ_THE_STORE)
def test_a_notebook_concludes_what_the_store_holds(number, store, stores, tmp_path, monkeypatch):
    parameters = {name: value for name, value in QUICK.items() if name in parameters_of(number)}
    parameters |= {"models": "mine", "where": "true"} if number in ("11", "12") else {}
    text = said(
        run_cells(NOTEBOOKS[number], stores / store, tmp_path / "out", monkeypatch, **parameters)
    )
    assert EXPECTED[store].get(number, "") in text
    assert (
        "Measured: " not in text and "SmolLM2-135M (" not in text
    )  # nothing is credited that the store lacks


@pytest.mark.parametrize(
    ("number", "parameters", "words"),
    [
        ("04", {"models": ["mien"]}, "Did you mean 'mine'?"),
        ("04", {"models": "mine (imported, choice)"}, "on R-trivial: 100%"),
        ("07", {"first": "mine", "second": "mien"}, "Did you mean 'mine'?"),
        ("11", {"models": ["mien"]}, "Did you mean 'mine'?"),
        ("12", {"models": ["mien"]}, "Did you mean 'mine'?"),
        ("17", {"frontier_models": "mien"}, "Did you mean 'mine'?"),
        ("17", {"frontier_models": "mine"}, "agrees: 4"),
        ("01", {"num_variables": 3, "extra_assignments": 256, "seed": 5}, "256 extra assignments"),
        ("02", {"family": "aperiodic", "sample": 3}, "The answer is"),
        ("19", {"source": "def g(a, b):\n    return a", "call": "g(1, 2)"}, "clearly negative for"),
        ("20", {"models": "gpt-5"}, "Commits: 0.56"),
        ("21", {"model": "baseline/slip-0", "longest": 64}, "the break lies outside these lengths"),
    ],
)
def test_other_parameters(number, parameters, words, stores, tmp_path, monkeypatch):
    ran = run_cells(
        NOTEBOOKS[number], stores / "one model", tmp_path / "out", monkeypatch, **parameters
    )
    assert words in said(ran)


@pytest.mark.parametrize(
    ("number", "parameters", "sentences"),
    [
        ("04", {"models": "pythia-160m"}, ["on General finite: 100% of 24"]),
        ("06", {}, ["Your results on machines against length:\nGDN± [S3] on S3: 100% of 24"]),
        ("07", {}, ["less pythia-160m: -100.0%", "24 items that both answered: 0.0% and 100.0%"]),
        ("08", {"where": "model like '%pythia%'", "figures": "P1"}, ["Imported: pythia-160m. "]),
        (
            "10",
            {"figures": "T1"},
            ["choices: GDN+ [periodic], Transformer (RoPE) [periodic].", "sign hurts"],
        ),
        ("10", {"figures": [], "high_accuracy": 0.95}, ["above 95% by five choices: none."]),
        (
            "10",
            {"figures": [], "variant": "objective=next-token"},
            ["choices: GDN± [periodic].", "sign helps"],
        ),
        ("11", {"models": "GDN± [periodic]"}, ["48 replies from GDN± [periodic]."]),
    ],
)
def test_reversed_results_reverse_the_words(
    number, parameters, sentences, stores, tmp_path, monkeypatch
):
    ran = run_cells(
        NOTEBOOKS[number], stores / "reversed", tmp_path / "out", monkeypatch, **parameters
    )
    assert [text for text in sentences if text not in said(ran)] == []


def test_a_loaded_network_gets_a_verdict_of_its_own(first_seeds, tmp_path, monkeypatch):
    data = shutil.copytree(first_seeds, tmp_path / "data")
    network = {"model": "mine", "architecture": "Transformer (RoPE)", "trained_on": "periodic"}
    row = network | {"family": "periodic", "length": 1024, "mode": "choice", "correct": True}
    rows = [row | {"item_id": str(at)} for at in range(500)]
    db = sb.open(data)
    db.load(write_lines(tmp_path / "mine.jsonl", rows))
    measured = db.sql("""select avg(correct::int) from results
        where architecture like 'Transformer%' and origin = 'measured' and mode = 'choice'
        and family = 'periodic' and trained_on = family and length > 256
        and variant not like '%objective%'""").item()
    claims = run_cells(NOTEBOOKS["17"], data, tmp_path / "out", monkeypatch).numbers("claims")
    mine, shipped = claims.filter(claim="Transformers fail on General finite").to_dicts()[::-1]
    assert "mine (imported): accuracy 100.0%" in mine["our runs"] and mine["verdict"] == "disagrees"
    assert f"accuracy {measured:.1%}" in shipped["our runs"]


@pytest.mark.parametrize("parameters", [{"variable_counts": [8]}, {"num_values": 100}])
def test_too_large_an_algebra_is_refused(parameters, tmp_path, monkeypatch):
    with pytest.raises(sb.InputError, match="functions on"):
        run_cells(NOTEBOOKS["14"], tmp_path, tmp_path / "out", monkeypatch, **parameters)


@pytest.mark.parametrize("number", NOTEBOOKS)
def test_a_notebook_is_an_essay_on_public_names(number):
    cells = nbformat.read(NOTEBOOKS[number], 4).cells
    assert cells[0].source.partition("\n")[0].endswith("?") and not any(
        cell.get("outputs") for cell in cells
    )
    assert "output" in parameters_of(number)
    assert not any("statebench_lite." in cell.source for cell in cells if cell.cell_type == "code")
