"""The networks that ship, and the three notebooks about networks with other parameters."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
from conftest import ROOT
from running import run_cells

import statebench_lite as sb

torch = pytest.importorskip("torch")

SHORT = sb.traces(1, 4, 10, resets=1)["periodic"]


@pytest.mark.parametrize("model", ["GDN± [periodic]", "GDN+ [solvable]", "Slots [periodic]"])
def test_a_shipped_network_gives_its_stored_results_again(model, db):
    network = sb.network(model, objective="next-token", data=db.path)
    family = network.task.family
    format = "integer-code-modular" if family == "solvable" else "integer-code"
    items = sb.items("release", family=family, format=format, lengths=[64, 1024], samples=2)
    for mode in "choice", "generate":
        sb.run(network, items, name="again", mode=mode, data=db.path, progress=False)
    query = """select item_id, mode, response, logprobs, correct from results
        where variant like '%next-token%' and model = ? and (sample = 0 or model = 'again')"""
    both = db.sql(query, ["again"]).join(
        sb.open(ROOT / "data").sql(query, [model]), ["item_id", "mode"]
    )
    assert both.height == 32 and (both["correct"] != both["correct_right"]).sum() <= 1
    assert (both["response"] != both["response_right"]).sum() <= 1  # a near tie, on another CPU
    again, stored = (both[name].drop_nulls().explode() for name in ("logprobs", "logprobs_right"))
    assert np.allclose(again, stored, atol=0.02)


def test_a_changed_network_is_asked_again_and_a_vague_name_lists_the_networks(db):
    with pytest.raises(sb.InputError, match=r"(?s)not among.*GDN\+ \[solvable\], seed 0"):
        sb.network("GDN", data=db.path)
    network = sb.network("Slots [periodic]", data=db.path)
    items = sb.items("traces", family="periodic", format="integer-code", lengths=32, samples=6)

    class Scale:
        def __init__(self, factor):
            self.factor = factor

        def hook(self, module, given, read):
            return self.factor * read

    for factor in 1, 1, 0:
        with network.layers[0].mixer.register_forward_hook(Scale(factor).hook):
            sb.run(network, items, mode="generate", data=db.path, progress=False)
    right = db.sql("select sum(correct::int) as n from results group by variant order by n")
    assert right["n"].to_list() == [0, 6]
    with pytest.raises(sb.InputError, match="no token for"):
        sb.run(network, sb.items("traces", format="ruler", samples=1), data=db.path)


@pytest.mark.parametrize("prompts", [True, False])
@pytest.mark.parametrize("format", ["integer-code", "integer-code-modular"])
def test_a_network_reads_every_value_in_both_code_formats(format, prompts, db):
    network = sb.network("Slots [periodic]", data=db.path)
    size = {"num_variables": 16, "lengths": 8, "samples": 60, "prompts": prompts}
    items = sb.items("traces", family="periodic", format=format, **size)
    assert len({value for item in items for value in item.answer}) == 100
    for mode in "choice", "generate":
        assert sb.run(network, items, mode=mode, data=db.path, progress=False).correct == 60


def test_the_shipped_measurements_are_those_of_the_shipped_networks(db):
    probe = sb.inside.DeltaProbe(sb.network("GDN± [periodic]", data=db.path), 8, 1)
    gates, stored = pl.DataFrame(probe.gates(SHORT)), sb.report.computed("inside_gates")
    assert np.allclose(gates["beta", "alpha"], stored["beta", "alpha"], atol=2e-3)
    moves = sb.inside.slot_moves(sb.network("Slots [periodic]", data=db.path), SHORT)
    assert moves["target", "source"].equals(sb.report.computed("slots_moves")["target", "source"])


def test_an_edit_that_changes_nothing_gives_the_compiled_loops_output():
    from statebench_lite.training.layers.delta import DeltaProduct

    layer, x = DeltaProduct(16), torch.randn(2, 30, 16)
    expected = layer(x)
    layer.memory.register_forward_hook(
        lambda own, given, _: own.from_parts(given[0], own.parts(*given[:2]), *given[2:])
    )
    assert torch.allclose(layer(x), expected, atol=1e-4)


@pytest.mark.parametrize("variables", [2, 4])
def test_the_look_inside_follows_its_parameters_and_writes_nothing(
    variables, db, tmp_path, monkeypatch
):
    small = {"lengths": [64, 2048], "samples": 2, "variables": variables}
    path = ROOT / "notebooks/11-inside-a-network.ipynb"
    ran = run_cells(path, db.path, tmp_path / "out", monkeypatch, **small)
    table = ran.numbers("inside-corrections")
    assert set(table["x"]) == {64, 2048} and set(table["n"]) == {2}
    far = dict(table.filter(x=2048)["change", "accuracy"].rows())
    assert variables == 2 or far["One exact reflection"] == 1 > far["Control"]
    assert not list(db.path.glob("computed/*"))


def test_a_workspace_loads_the_shipped_weights_for_the_shipped_runs_alone(db):
    (run,) = (ROOT / "data/runs").glob("slots-periodic-seed-0-*")
    shutil.copytree(run, copy := db.run_folder(run.name))
    assert sb.network("Slots [periodic]", data=db.path).name == "Slots [periodic]"
    described = json.loads((copy / "run.json").read_bytes())
    described["settings"]["losses"][-1]["validation"] += 1  # as if it had been trained again here
    (copy / "run.json").write_text(json.dumps(described))
    with pytest.raises(sb.InputError, match="has results but no weights"):
        sb.network("Slots [periodic]", data=db.path)
