"""Only equal budgets are paired, and a failure counts only beside a control."""

import random
from itertools import product

import numpy as np
import polars as pl
import pytest
from conftest import ROOT
from running import run_cells
from scipy.stats import ttest_rel

import statebench_lite as sb
from statebench_lite import stats

LAYERS = {"A±": ("A±", ""), "A+": ("A+", ""), "Mine": ("Mine", "code=1a, ")}
LAYERS |= {f"Mine (rank={x})": ("Mine", f"code={x}b, rank={x}, ") for x in (8, 24)}
# Steps, each with its training length.
BUDGETS = {60: 10, 600: 40, 4800: 40}
ITEMS = 20


def generated(seed):
    """For a random share of the tasks, budgets and layers: each seed's right answers by length."""
    rng, right = random.Random(seed), {}
    for cell in product(["parity", "S3"], BUDGETS, LAYERS):
        if rng.random() < 0.7:
            learns = rng.random() < 0.3
            right[cell] = [
                {10: rng.choice([ITEMS, 9]), 40: ITEMS if learns else 12, 128: rng.randrange(ITEMS)}
                for _ in range(3)
            ]
    return right


@pytest.fixture(scope="module", params=[0, 1])
def store(request, tmp_path_factory):
    db, right = sb.open(tmp_path_factory.mktemp("budgets")), generated(request.param)
    rows = [
        {"model": f"{LAYERS[layer][0]} [{task}]", "architecture": LAYERS[layer][0]}
        | {"variant": f"{LAYERS[layer][1]}steps={steps}, train_length={BUDGETS[steps]}"}
        | {"trained_on": task, "family": task, "sample": seed, "length": length}
        | dict.fromkeys(("item_id", "source_id"), f"{task}-{seed}-{length}-{at}")
        | {"correct": at < count}
        for (task, steps, layer), seeds in right.items()
        for seed, counts in enumerate(seeds)
        for (length, count), at in product(counts.items(), range(ITEMS))
    ]
    db.load(pl.DataFrame(rows), suite="machines", mode="generate")
    return db, right


def steps_of(row):
    return int(row["budget"].partition("steps=")[2].partition(",")[0])


def far(seeds):
    return np.array([counts[128] for counts in seeds]) / ITEMS


def test_a_control_learned_the_same_task_on_the_same_budget_at_its_own_length(store):
    db, right = store
    rows = db.networks(layers="A+").scores(128).to_dicts()
    assert len(rows) == sum(layer == "A+" for *_, layer in right)
    for row in rows:
        trial = row["task"], steps_of(row)
        learners = [
            layer
            for layer in sorted(LAYERS)
            if any(own[BUDGETS[trial[1]]] == ITEMS for own in right.get((*trial, layer), []))
        ]
        assert row["control"] == (", ".join(learners) or None)
        assert row["mean"] == pytest.approx(far(right[(*trial, "A+")]).mean())
    assert "failures show nothing" in db.networks(learned=0.99).findings()


def test_every_pair_is_on_one_budget_and_none_is_missed(store):
    db, right = store
    networks = db.networks()
    for table, pairs in (
        (networks.pair("A±", "A+", 128), [("A±", "A+")]),
        (networks.pair("Mine (rank=24)", "A+", 128), [("Mine (rank=24)", "A+")]),
        (networks.ablations(128), [(f"Mine (rank={x})", "Mine") for x in (8, 24)]),
    ):
        found = {(x["task"], steps_of(x), x["first"], x["second"]): x for x in table.to_dicts()}
        assert len(found) == table.height and found.keys() == {
            (task, steps, a, b)
            for (task, steps, layer), (a, b) in product(right, pairs)
            if layer == a and (task, steps, b) in right
        }
        for (*trial, a, b), row in found.items():
            first, second = (far(right[(*trial, name)]) for name in (a, b))
            assert row["difference"] == pytest.approx((first - second).mean())
            assert row["p_value"] >= ttest_rel(first, second).pvalue - 1e-9
    plain = stats.paired_seeds(db.select(where="length = 128"), "architecture", "A±", "A+")
    assert (
        plain.height == networks.pair("A±", "A+").height
        and (plain["first"] == plain["second"]).all()
    )


def test_what_matches_nothing_is_an_error_that_lists_what_exists(store):
    db, _ = store
    with pytest.raises(sb.InputError, match=r"Mine \(rank=8\), Mine \(rank=24\)"):
        db.networks().pair("Mien", "A+")
    with pytest.raises(sb.InputError, match="Choose from: S3, parity"):
        db.networks("S4")
    where = "(architecture = 'A+') = (steps = 60)"
    with pytest.raises(sb.InputError, match=r"(?s)share no.*steps=60.*steps=4800"):
        db.networks(where=where).pair("A±", "A+")
    with pytest.raises(sb.InputError, match=r"(?s)share no.*steps=60"):
        stats.paired_seeds(db.select(where=where), "architecture", "A±", "A+")
    assert "only on one budget" in db.compare("A±", "A+", where=where).reason
    assert "budgets differ in steps" in db.estimates(where=where, series="architecture").caption


def test_budgets_are_paired_where_they_are_what_is_compared(store):
    db, _ = store
    chosen = db.select("Mine", where="length = 128")
    assert stats.paired_seeds(chosen, "steps", 4800, 600).height
    assert stats.paired(chosen, "steps", 4800, 60).is_empty()  # their training lengths differ too


@pytest.mark.parametrize("store", [0], indirect=True)
def test_the_notebook_keeps_to_ones_tasks_and_draws_no_hopeless_trial(store, tmp_path, monkeypatch):
    db, right = store
    path = ROOT / "notebooks/09-your-machine.ipynb"
    ran = run_cells(path, db.path, tmp_path, monkeypatch, tasks="S3", pairs="A+ vs Mine")
    seeds, paired = ran.numbers("machines-seeds"), ran.numbers("machines-paired")
    assert seeds.height == sum(task == "S3" for task, *_ in right) and set(seeds["control"]) == {
        True,
        False,
    }
    assert {("A±", "A+"), ("A+", "Mine"), ("Mine (rank=8)", "Mine")} <= {
        *paired["first", "second"].rows()
    }
    drawn = ran.numbers("machines-by-length")["variant"].str.extract(r"steps=(\d+)").cast(int)
    assert set(drawn) == {steps_of(row) for row in seeds.filter("control").to_dicts()}


def test_a_control_vouches_only_for_its_own_version_of_a_machine(db):
    cell = {"trained_on": "lamp", "family": "lamp", "variant": "train_length=8", "length": 8}
    rows = [
        cell
        | {"model": model, "machine": machine, "item_id": f"{machine}{at}", "correct": is_right}
        for model, machine, is_right in (
            ("A", "old", True),
            ("B", "old", False),
            ("B", "new", False),
        )
        for at in range(ITEMS)
    ]
    db.load(pl.DataFrame(rows), suite="machines", mode="generate")
    table = db.networks(layers="B").scores(8)
    assert table["task", "control"].rows() == [("lamp new", None), ("lamp old", "A")]


def test_a_budget_and_a_training_length_come_from_the_runs_settings():
    db = sb.open(ROOT / "data")
    rows = db.networks("parity").rows["run_id", "training_budget", "train_length"].unique()
    assert rows.height
    for run_id, budget, length in rows.rows():
        said = db.runs[run_id].settings
        assert {f"{key}={said[key]}" for key in ("steps", "batch_tokens")} <= {*budget.split(", ")}
        assert length == said["train_length"]
