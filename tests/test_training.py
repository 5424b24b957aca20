"""The from-scratch experiment, and a user's own layer in it."""

import numpy as np
import polars as pl
import pytest

import statebench_lite as sb
from statebench_lite.records import ARCHITECTURES

torch = pytest.importorskip("torch")

from statebench_lite.training import delta_rule, fitting, testing  # noqa: E402
from statebench_lite.training.jobs import Entrant, Job  # noqa: E402

SMALL = {"family": "periodic", "steps": 3, "train_length": 8, "test_length": 16, "width": 16}
LAYER = """
import torch
from torch import nn

SCALE = {scale}

class Mine(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.out = nn.Linear(width, width)

    def forward(self, x):
        return {body}
"""


@pytest.mark.parametrize("steps", [1, 15, 16, 50])
def test_the_chunked_delta_rule_is_the_recurrence(steps):
    torch.manual_seed(steps)
    q, k, v = torch.nn.functional.normalize(
        torch.randn(3, 2, 2, steps, 6, dtype=torch.float64), dim=-1
    )
    beta, log_decay = 2 * torch.rand(2, 2, steps).double(), -torch.rand(2, 2, steps).double() / 5
    memory, expected = torch.zeros(2, 2, 6, 6, dtype=torch.float64), []
    for t in range(steps):
        key, strength = k[:, :, t, :, None], beta[:, :, t, None, None]
        kept = log_decay[:, :, t, None, None].exp() * (memory - strength * key @ (key.mT @ memory))
        memory = kept + strength * key @ v[:, :, t, None]
        expected.append(q[:, :, t, None] @ memory)
    assert torch.allclose(
        delta_rule.chunked(q, k, v, beta, log_decay), torch.cat(expected, 2), atol=1e-9
    )


@pytest.mark.parametrize("steps", [2, 37])
def test_the_compiled_loop_has_autograds_values_and_gradients(steps):
    torch.manual_seed(steps)
    inputs = [
        torch.randn(2, steps, 36),
        torch.randn(3, 36),
        2 * torch.rand(2, steps, 2),
        -torch.rand(2, steps, 2) / 5,
    ]
    weights, found = torch.randn(2, steps, 12), []
    for function in delta_rule.read_memory, delta_rule.in_chunks:
        own = [tensor.clone().requires_grad_() for tensor in inputs]
        output = function(*own)
        found.append([output, *torch.autograd.grad((output * weights).sum(), own)])
    for compiled, plain in zip(*found, strict=True):
        assert torch.allclose(compiled, plain, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_networks_are_causal(architecture):
    network = fitting.Budget().network(architecture)
    program = torch.from_numpy(sb.traces(1, 5, 40, num_values=10)["periodic"].program).long()[None]
    marks = torch.ones(program.shape[:2], dtype=torch.bool)
    assert torch.allclose(
        network(program, marks)[20], network(program[:, :21], marks[:, :21])[20], atol=1e-4
    )


def test_training_learns_and_the_curriculum_only_reorders():
    budget = fitting.Budget(steps=160, train_length=16)
    assert fitting.fit("gdn-pm", "aperiodic", budget, 1e-2, 0)[1] < 1.2  # guessing costs 2.3
    plain, ordered = (
        [
            trace
            for batch in fitting.training_examples(name, budget, 0)
            for trace, _ in batch
            if len(trace) == 22
        ]
        for name in ("periodic", fitting.CURRICULUM)
    )
    assert sorted(trace.instance_id for trace in plain) == sorted(
        trace.instance_id for trace in ordered
    )
    coverage = [trace.sensitivity_coverage for trace in ordered]
    assert max(coverage[:40]) < min(coverage[-40:])


@pytest.mark.parametrize("wrong_from", [None, 0, 4])
def test_lost_at_is_the_first_checked_statement_with_a_wrong_state(wrong_from):
    trace = sb.traces(3, 5, 40, num_values=10)["periodic"]
    marks = trace.settled()
    stated = trace.states()[1:][marks, :-1].copy()
    if wrong_from is not None:
        stated[wrong_from, 2] = (
            stated[wrong_from, 2] + 1
        ) % 10  # it recovers at once, and is lost all the same

    class Planted:
        joint = torch.nn.Embedding(1, 1)

        def __call__(self, programs, marks):
            return torch.nn.functional.one_hot(torch.from_numpy(stated).long(), 10).float()

    ((scores, lost_at),) = testing.read_out(Planted(), [(trace, marks)])
    assert scores.argmax(-1).tolist() == trace.final_state[:-1]
    assert lost_at == (None if wrong_from is None else np.flatnonzero(marks)[wrong_from] + 1)


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Touches:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    job = Job(
        Entrant("gdn-pm", "GDN±"),
        "periodic",
        0,
        0.01,
        fitting.Budget(steps=1, train_length=8),
        tmp_path,
    )
    job.trained()
    torch.save(Touches(), next(tmp_path.glob("checkpoints/*")))
    with pytest.raises(sb.InputError, match="plain weights"):
        job.trained()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("self.out(x.flip(1))", "looks ahead"),
        ("x - x.mean(1, keepdim=True)", "looks ahead"),
        ("x + 1e-3 * x.roll(-1, 1)", "looks ahead"),
        ("x + x[:, 63:64] if x.shape[1] > 64 else x", "looks ahead"),
        ("x + torch.zeros(300, 16)[: x.shape[1]]", r"failed on an input of shape \(1, 4"),
        ("x.cumsum(0)", "mixes the traces"),
        ("x[:, -1]", r"input's shape, \(3, 7, 16\), and it returned the shape \(3, 16\)"),
        ("x, x", "returned a tuple"),
        ("x @ torch.ones(3, 3)", "failed on an input of shape"),
    ],
)
def test_a_layer_that_breaks_the_contract_is_refused_before_training(db, tmp_path, body, cause):
    (tmp_path / "mine.py").write_text(LAYER.format(scale=1, body=body))
    with pytest.raises(sb.InputError, match=cause):
        sb.train(
            f"{tmp_path}/mine.py:Mine",
            data=db.path,
            **SMALL | {"train_length": 128, "test_length": 400},
        )
    assert not db.path.exists()


def test_a_layer_that_overflows_is_reported(db, tmp_path):
    (tmp_path / "mine.py").write_text(LAYER.format(scale=1, body="x if x.shape[1] < 50 else x / 0"))
    sb.train(f"{tmp_path}/mine.py:Mine", data=db.path, **SMALL | {"test_length": 64})
    assert "not finite" in db.estimates(mode="generate").caption


def test_an_edited_layer_or_another_budget_shares_nothing(db, tmp_path):
    def train(scale, **options):
        (tmp_path / "mine.py").write_text(
            LAYER.format(scale=scale, body="SCALE * self.out(x.cumsum(1))")
        )
        return sb.train(f"{tmp_path}/mine.py:Mine", data=db.path, **SMALL | options).tested

    assert [train(1), train(1), train(2), train(2, steps=4)] == [1, 0, 1, 1]
    assert len(list(db.path.glob("checkpoints/*"))) == 3
    assert db.sql("select distinct model from runs").rows() == [("Mine [periodic]",)]
    curves = db.estimates(
        mode="choice", family="periodic", where="num_resets > 0", series="architecture"
    )
    assert curves.table.select("architecture", "n").rows() == [("Mine", 34)] * 3


def test_a_class_trains_beside_a_built_in_and_seeds_are_samples(db):
    class Sums(torch.nn.Module):
        def __init__(self, width):
            super().__init__()

        def forward(self, x):
            return x.cumsum(1)

    sb.train([Sums, "gdn-pm"], seeds=[0, 1], layers=1, data=db.path, **SMALL)
    table = db.estimates(
        mode="generate", family="periodic", where="num_resets > 0", series="architecture"
    ).table
    assert table.select("architecture", "sources", "seeds").rows() == [
        ("GDN±", 68, 2),
        ("Sums", 68, 2),
    ]
    assert table.select(pl.col("variant").str.contains("layers=1.*steps=3.*width=16").all()).item()
    with pytest.raises(sb.InputError, match="name of a built-in"):
        sb.train(Sums, name="GDN±", data=db.path, **SMALL)
    with pytest.raises(sb.InputError, match="'cuda:99' is not available"):
        sb.train(Sums, device="cuda:99", data=db.path, **SMALL)
