"""The report's notebook and the machines', on planted results; and the networks that ship."""

from functools import cache, partial
from itertools import product

import numpy as np
import polars as pl
import pytest
from conftest import ROOT
from running import run_cells
from scipy.stats import ttest_rel

import statebench_lite as sb
from statebench_lite import report
from statebench_lite.records import ARCHITECTURES

LENGTHS = (64, 1024, 16_384)


def as_the_report_says(architecture, family, length):
    """Whether a network is right, by findings 1 to 9."""
    if architecture.startswith("Transformer"):
        reach = 2560 if "RoPE" in architecture else 256
        return family in ("r-trivial", "aperiodic") and length <= reach
    return family != "periodic" or length <= (2560 if "±" in architecture else 256)


def planted_networks(is_right):
    conditions = [*sb.FAMILY_LABELS, "periodic-curriculum"]
    for name, condition, length in product(ARCHITECTURES.values(), conditions, LENGTHS):
        family = condition.removesuffix("-curriculum")
        cell = {"model": f"{name} [{condition}]", "architecture": name, "trained_on": condition}
        cell |= {"family": family, "length": length, "correct": is_right(name, family, length)}
        for source in (f"{length}-{i}" for i in range(40)):
            yield cell | {"source_id": source, "item_id": f"{source}-{family}"}


@pytest.mark.parametrize(
    ("is_right", "verdicts"),
    [
        (as_the_report_says, ["agrees"] * 10),
        (lambda *cell: not as_the_report_says(*cell), ["disagrees"] * 8 + ["agrees"] * 2),
    ],
)
def test_the_verdicts_follow_the_results(is_right, verdicts, db, tmp_path, monkeypatch):
    db.load(pl.DataFrame(planted_networks(is_right)), mode="choice")
    monkeypatch.setattr(sb.tables, "coverage", partial(sb.tables.coverage, samples=1, lengths=[8]))
    monkeypatch.setattr(report, "wanted", lambda *names: "findings" in names)
    found = run_cells(ROOT / "notebooks/01-report.ipynb", db.path, tmp_path / "out", monkeypatch)
    findings = found.numbers("findings")
    assert findings["finding"].to_list() == list(range(1, 20))
    assert (
        findings.filter(pl.col("finding").is_in([*range(1, 10), 11]))["verdict"].to_list()
        == verdicts
    )
    assert set(findings.filter(pl.col("finding") >= 14)["verdict"]) == {"cannot tell"}


def test_a_finding_needs_each_network_that_it_names(db, tmp_path, monkeypatch):
    """However many results the others have, and also where they come as counts."""
    rows = pl.DataFrame(planted_networks(as_the_report_says)).drop("source_id", "item_id").unique()
    rows = rows.filter(~pl.col("architecture").is_in(["GDN+", "Transformer (NoPE)"]))
    rows = rows.with_columns(n=200, correct=200 * pl.col("correct"))
    for name in "one", "two":
        db.load(rows.with_columns(model=name + pl.col("architecture")), mode="choice")
    pair = {"model": "pair", "family": "periodic", "length": 8, "n": 500, "correct": 250}
    db.load(pl.DataFrame([pair | {"num_choices": 2}]), mode="choice")
    monkeypatch.setattr(sb.tables, "coverage", partial(sb.tables.coverage, samples=1, lengths=[8]))
    monkeypatch.setattr(report, "wanted", lambda *names: bool({"findings", "fig3"} & set(names)))
    found = run_cells(ROOT / "notebooks/01-report.ipynb", db.path, tmp_path / "out", monkeypatch)
    findings = found.numbers("findings").filter(~pl.col("finding").is_in([12, 13]))
    assert set(findings["verdict"]) == {"cannot tell"}
    assert "lacks the results for GDN+ on General finite" in findings["evidence"][6]
    assert found.numbers("fig3")["n"].to_list() == [200] * (2 * 4 * 4 * len(LENGTHS))


def test_table_1_is_the_published_one_as_it_was_rounded():
    table = pl.read_csv(ROOT / "figures/table-1.csv").filter(pl.col("quantity") != "Prompt tokens")
    assert table.height == 16
    for row, column in product(table.to_dicts(), ("median", "low", "high")):
        if (published := row[f"published_{column}"]) is not None:
            assert row[column] == pytest.approx(published, abs=50 if published > 1000 else 0.0051)


def test_the_machines_table_takes_the_seed_as_its_unit(db, tmp_path, monkeypatch):
    right = {"LSTM": [4, 4, 4], "GDN±": [20, 30, 40], "GDN+": [20, 21, 19]}
    db.load(
        pl.DataFrame(
            {"model": f"{name} [parity]", "architecture": name, "sample": seed, "length": length}
            | {"item_id": f"{seed}-{length}-{i}", "source_id": f"{seed}-{length}-{i}"}
            | {"correct": i < counts[seed], "trained_on": "parity", "family": "parity"}
            for name, counts in right.items()
            for seed, length, i in product(range(3), (40, 128), range(40))
        ),
        suite="machines",
        mode="generate",
    )
    ran = run_cells(ROOT / "notebooks/09-your-machine.ipynb", db.path, tmp_path / "out", monkeypatch)
    assert "parity: the control did not clearly learn it" in ran.printed
    assert "90% or more for no layer" in ran.printed
    seeds = ran.numbers("machines-seeds").filter(layer="GDN±")
    assert seeds["seeds", "mean", "sd", "control_passed"].row() == (3, 0.75, 0.25, False)
    expected = ttest_rel(right["GDN±"], right["GDN+"]).pvalue
    (paired,) = ran.numbers("machines-paired").to_dicts()
    assert paired["difference"] == 0.25 and paired["p_value"] == pytest.approx(expected, abs=1e-4)


def test_a_control_vouches_only_for_its_own_machine_and_budget(db, tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")

    class Mine(torch.nn.Linear):
        def __init__(self, width, reflections):
            super().__init__(width, width)

    actions = {"up": lambda _: 1, "down": lambda _: 0}
    lamp = sb.machine(start=0, actions=actions, name="lamp")
    edited = sb.machine(start=0, actions=actions | {"off": lambda _: 2}, name="lamp")
    small = {"learning_rates": [0.03], "train_length": 10, "test_length": 20, "data": db.path}
    sb.train("lstm", task=lamp, steps=30, jobs=1, **small)
    for task, steps in (lamp, 30), (lamp, 2), (edited, 30):
        sb.train(Mine, task=task, steps=steps, options={"reflections": 3}, jobs=1, **small)
    notebook = ROOT / "notebooks/09-your-machine.ipynb"
    ran = run_cells(notebook, db.path, tmp_path / "out", monkeypatch, far=20)
    mine = ran.numbers("machines-seeds").filter(pl.col("layer").str.starts_with("Mine"))
    is_alike = (pl.col("task") == f"lamp {lamp.fingerprint}") & (pl.col("tokens") > 5000)
    assert mine.height == 3 and mine.filter("control_passed").equals(mine.filter(is_alike))
    assert mine.filter(is_alike).height == 1
    assert set(ran.numbers("machines-paired")["task"]) == {f"lamp {lamp.fingerprint}"}
    assert set(ran.numbers("machines-by-length")["architecture"]) == {"LSTM", "Mine"}


@cache
def shipped():
    return sb.open(ROOT / "data")


def test_a_network_that_is_said_to_have_kept_track_has_the_right_answer():
    networks = shipped().select(mode="generate", where="trained_on is not null and length <= 256")
    kept = shipped().working(networks).filter(working="tracked rightly").rows
    assert kept.height > 1000 and kept["correct"].min() == 1


@pytest.mark.parametrize("model", [f"GDN{x} [{y}]" for x in "+±" for y in ("solvable", "periodic")])
def test_a_shipped_network_gives_its_stored_results_again(model, db):
    pytest.importorskip("torch")
    network = sb.network(model, objective="next-token", data=db.path)
    family = network.task.family
    format = "integer-code-modular" if family == "solvable" else "integer-code"
    items = sb.items("release", family=family, format=format, lengths=[64, 1024], samples=2)
    for mode in "choice", "generate":
        sb.run(network, items, name="again", mode=mode, data=db.path, progress=False)
    query = """select item_id, mode, response, logprobs, correct from results
        where variant like '%next-token%' and model = ? and (sample = 0 or model = 'again')"""
    both = db.sql(query, ["again"]).join(shipped().sql(query, [model]), ["item_id", "mode"])
    assert both.height == 32 and (both["correct"] != both["correct_right"]).sum() <= 1
    assert (both["response"] != both["response_right"]).sum() <= 1  # a near tie, on another CPU
    again, stored = (both[name].drop_nulls().explode() for name in ("logprobs", "logprobs_right"))
    assert np.allclose(again, stored, atol=0.02)
    assert network.losses["step"][-1] == 4000


def test_a_hook_or_an_edit_makes_another_variant_and_a_vague_name_lists_the_networks(db, capsys):
    pytest.importorskip("torch")
    with pytest.raises(sb.InputError, match=r"(?s)several.*objective=next-token.*steps=4800"):
        sb.network("GDN± [periodic]", data=ROOT / "data")
    with pytest.raises(sb.InputError, match=r"(?s)not among.*GDN\+ \[solvable\], seed 0"):
        sb.network("GDN", data=ROOT / "data")
    network = sb.network("GDN± [periodic]", objective="next-token", data=ROOT / "data")
    items = sb.items("traces", family="periodic", format="integer-code", lengths=32, samples=6)

    def right():
        done = sb.run(network, items, mode="generate", data=db.path, progress=False)
        return done.requests, done.correct

    assert [right(), right()] == [(6, 6), (0, 0)]
    hook = network.layers[1].mixer.register_forward_hook(lambda _, __, read: 0 * read)
    assert right() == (6, 0)
    hook.remove()
    network.layers[1].mixer.out.weight.data.zero_()
    assert right() == (6, 0)
    assert "another format" not in capsys.readouterr().err
    sb.run(network, sb.items("traces", lengths=8, samples=1), data=db.path)
    assert "format='integer-code'" in capsys.readouterr().err
    with pytest.raises(sb.InputError, match="no token for"):
        sb.run(network, sb.items("traces", format="ruler", samples=1), data=db.path)


def test_the_analysis_of_a_network_runs_with_other_parameters(db, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    small = {"compute": True, "lengths": [64, 2048], "samples": 2, "variables": 4}
    path = ROOT / "notebooks/11-inside-a-network.ipynb"
    ran = run_cells(path, db.path, tmp_path / "out", monkeypatch, **small)
    far = dict(ran.numbers("inside-corrections").filter(x=2048)["change", "accuracy"].rows())
    assert far["One exact reflection"] == 1 > far["Control"]
    assert len(list(db.path.glob("computed/inside_*.csv"))) == 6
