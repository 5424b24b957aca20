"""The one trainer on its three kinds of task, a user's own layer, and networks as objects."""

import json
import shutil
from collections import Counter

import numpy as np
import polars as pl
import pytest
from conftest import ROOT

import statebench_lite as sb

torch = pytest.importorskip("torch")

from statebench_lite.store.variants import variant_text  # noqa: E402
from statebench_lite.training.architectures import Architecture  # noqa: E402
from statebench_lite.training.experiment import variant_facts  # noqa: E402
from statebench_lite.training.jobs import Job  # noqa: E402
from statebench_lite.training.tasks import Cell, next_token  # noqa: E402
from statebench_lite.training.tasks.machines import Words  # noqa: E402
from statebench_lite.training.tasks.next_token import VOCABULARY, NextToken  # noqa: E402
from statebench_lite.training.tasks.states import States  # noqa: E402

SMALL = {"family": "periodic", "steps": 3, "train_length": 8, "test_length": 16, "width": 16}
TINY = {"steps": 3, "train_length": 6, "test_length": 8, "width": 16, "learning_rates": 0.01}
LAYER = """
import torch
from torch import nn

SCALE = {scale}

class Mine(nn.Module):
    def __init__(self, width, gain=1):
        super().__init__()
        self.out, self.gain = nn.Linear(width, width), gain

    def forward(self, x):
        return {body}
"""


class Sums(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.turn = torch.nn.Parameter(torch.ones(width, dtype=torch.complex64))

    def forward(self, x):
        return (self.turn * x.cumsum(1)).real


def layer_file(folder, body="SCALE * self.gain * self.out(x.cumsum(1))", scale=1):
    (folder / "mine.py").write_text(LAYER.format(scale=scale, body=body))
    return f"{folder}/mine.py:Mine"


def untrained(task, name="gdn-pm"):
    return Architecture.of(name, None, {}).network(task, 0).eval()


def documents(task):
    """Each training document, as its words."""
    rows = (row.tolist() for batch in task.batches(0) for row in batch.tokens)
    text = " ".join(VOCABULARY[token] for row in rows for token in row)
    return [document.split() for document in text.split("<task>") if document.strip()]


@pytest.mark.parametrize("family", sb.FAMILY_LABELS)
@pytest.mark.parametrize("variables", [2, 16])
def test_a_training_document_is_the_text_of_a_prompt_and_its_completion(family, variables):
    trace = sb.traces(variables, variables, 64)[family]
    text = trace.render("integer-code-modular" if family == "solvable" else "integer-code")
    expected = NextToken(condition=family).tokens(f"{text.prompt()} {text.completion()}")
    assert next_token.document(trace).tolist() == expected.tolist()


def test_every_label_is_the_next_word_and_every_answer_is_right():
    task = NextToken(condition="periodic", steps=6, train_length=16)
    for tokens, at, labels in task.batches(0):
        within = at % tokens.shape[1] < tokens.shape[1] - 1
        assert torch.equal(tokens.flatten()[at[within] + 1], labels[within])
        assert len(at) == (tokens == VOCABULARY.index("?=")).sum()
    sizes = set()
    for words in documents(task):
        state = {}
        for name, sign, value in zip(words[::3], words[1::3], words[2::3], strict=False):
            if sign == "<-":
                state[name] = state.get(value[:-1], value)
            else:
                assert state[name] == value
        sizes.add(len(state) - 1)
    assert sizes == {2, 4, 8, 16}


def test_the_curriculum_only_reorders_from_low_to_high_sensitivity():
    budget = {"steps": 30, "train_length": 32, "num_variables": 4}
    plain, ordered = (
        [words for words in documents(NextToken(condition=x, **budget)) if len(words) > 120]
        for x in ("periodic", "periodic-curriculum")
    )
    assert plain != ordered and Counter(map(tuple, plain)) == Counter(map(tuple, ordered))
    programs = [sb.parse(" ".join(words[: 3 * 37])) for words in ordered]
    coverage = [program.sensitivity_coverage for program in programs]
    third = len(coverage) // 3
    assert max(coverage[:third]) < min(coverage[-third:])


@pytest.mark.parametrize("name", ["hybrid-pm", "lstm"])
def test_choices_and_written_answers_equal_plain_decoding(name):
    task = NextToken(condition="solvable", width=16)
    network, items = untrained(task, name), task.items(Cell("release", "solvable", 16, 2), 0)
    for weights in network.parameters():  # so that each value depends on those before it
        torch.nn.init.normal_(weights)
    for item, replies in zip(items[:6], task.replies(network, items[:6]), strict=True):
        text = " ".join(VOCABULARY[token] for token in task.tokens(item)[1:])
        for choice, score in zip(item.choices, replies["choice"].logprobs, strict=True):
            tokens = network.tokens(f"{text} {choice}").long()
            each = network(tokens)[0, :-1].log_softmax(-1).gather(1, tokens[0, 1:, None])[:, 0]
            values = each[len(each) - 3 * len(item.answer) + 2 :: 3]
            assert values.sum().item() == pytest.approx(score, abs=0.05)
        first, written = VOCABULARY.index("0;"), ""
        for variable in item.answer_names:
            logits = network(network.tokens(f"{text}{written} {variable} ?="))[0, -1, first:]
            written += f" {variable} ?= {logits.argmax()};"
        assert replies["generate"].response == f"ANSWER:{written}"


def test_the_next_token_test_is_the_released_rows_without_filler():
    task = NextToken(condition="solvable")
    cells = task.cells(None, is_linear=True)
    assert max(cell.length for cell in cells) == 64_000
    assert max(cell.length for cell in task.cells(None, is_linear=False)) == 4096
    assert all(4 * cell.sources >= (96 if cell.length <= 4096 else 48) for cell in cells)
    items = task.items(cells[0], seed=0)
    released = sb.items("release", family="solvable", lengths=cells[0].length, prompts=False)
    assert {item.item_id for item in items} < {item.item_id for item in released}
    assert len(items) == 96 and not any(item.measures["num_filler_lines"] for item in items)


@pytest.mark.parametrize(
    ("task", "most"),
    [
        (States(condition="aperiodic", steps=160, train_length=16), 1.2),  # guessing costs 2.3
        (Words(condition="x", machine=sb.machine("flip-flop"), steps=80, width=16), 0.3),  # 0.69
    ],
)
def test_training_learns(tmp_path, task, most):
    job = Job(Architecture.of("deltaproduct", None, {}), task, 0, 0.02, tmp_path)
    losses = job.trained().losses
    assert losses["step"][-1] == task.steps and losses["validation"][-1] < most
    assert losses["training"][-1] < losses["training"][0] and losses.equals(job.trained().losses)


@pytest.mark.parametrize("wrong_from", [None, 0, 4])
def test_lost_at_is_the_first_checked_statement_with_a_wrong_state(wrong_from):
    task = States(condition="periodic")
    (item,) = task.items(Cell("traces", "periodic", 40, 1, resets=2), 0)
    trace, marks = task._example(item)
    stated = trace.states()[1:][marks, :-1].copy()
    if wrong_from is not None:  # it recovers at once, and is lost all the same
        stated[wrong_from, 2] = (stated[wrong_from, 2] + 1) % 10
    network = untrained(task)
    logits = torch.nn.functional.one_hot(torch.from_numpy(stated).long(), 10).flatten(1).float()
    network.head.register_forward_hook(lambda *_: logits)
    (replies,) = task.replies(network, [item])
    assert np.argmax(replies["choice"].logprobs) == item.correct_choice_index
    assert replies["generate"].response == f"ANSWER: {item.choices[item.correct_choice_index]}"
    expected = None if wrong_from is None else np.flatnonzero(marks)[wrong_from] + 1
    assert replies["generate"].lost_at == expected


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("self.out(x.flip(1))", "looks ahead"),
        ("x + 1e-3 * x.roll(-1, 1)", "looks ahead"),
        ("x + x[:, 63:64] if x.shape[1] > 64 else x", "looks ahead"),
        ("x + torch.zeros(300, 16)[: x.shape[1]]", r"failed on an input of shape \(1, 4"),
        ("x.cumsum(0)", "mixes the traces"),
        ("x[:, -1]", r"input's shape, \(3, 7, 16\), and it returned the shape \(3, 16\)"),
        ("x, x", "returned a tuple"),
    ],
)
def test_a_layer_that_breaks_the_contract_is_refused_before_training(db, tmp_path, body, cause):
    lengths = {"train_length": 128, "test_length": 400}
    with pytest.raises(sb.InputError, match=cause):
        sb.train(layer_file(tmp_path, body), data=db.path, **SMALL | lengths)
    assert not db.path.exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"architecture": Sums, "name": "GDN±"}, "name of a built-in"),
        ({"device": "cuda:99"}, "'cuda:99' is not available"),
        ({"task": "parity", "family": "periodic"}, "does not go with"),
        ({"objective": "next-token", "num_variables": 5}, "released set"),
        ({"architecture": "lstm", "options": {"reflections": 2}}, "unknown option for lstm"),
        ({"architecture": "deltaproduct", "options": {"reflections": 0}}, "between 1 and"),
        ({"architecture": "gdn-pm", "options": {"heads": 5}}, "5 heads"),
        ({"architecture": Sums, "options": {"rank": 2}}, r"Sums\(48, rank=2\) failed"),
        ({"shard": (2, 2)}, "shard"),
    ],
)
def test_bad_arguments_are_refused_before_training(db, arguments, cause):
    with pytest.raises(sb.InputError, match=cause):
        sb.train(data=db.path, **arguments)
    assert not db.path.exists()


def test_a_layer_that_overflows_is_reported(db, tmp_path):
    layer = layer_file(tmp_path, "x if x.shape[1] < 50 else x / 0")
    sb.train(layer, task="parity", data=db.path, **TINY | {"test_length": 64})
    assert "not finite" in db.estimates(mode="generate").caption
    assert db.sql("select bool_or(correct) from results where length = 64").item() is False


def test_an_edit_an_option_or_another_budget_shares_nothing(db, tmp_path):
    def train(scale, **more):
        layer = layer_file(tmp_path, scale=scale)
        return sb.train(layer, task="parity", data=db.path, **TINY | more).tested

    gain = {"options": {"gain": 0}}
    assert [train(1), train(1), train(2), train(2, steps=4), train(2, **gain)] == [1, 0, 1, 1, 1]
    assert len(list(db.path.glob("checkpoints/*"))) == 4
    assert db.sql("select count(distinct variant), count(distinct model) from results").row() == (
        4,
        1,
    )
    network = sb.network(
        "Mine [parity]", variant="gain=0", architecture=layer_file(tmp_path, scale=2), data=db.path
    )
    assert network.layers[1].mixer.gain == 0
    with pytest.raises(sb.InputError, match="trained with other code"):
        sb.network("Mine [parity]", architecture=layer_file(tmp_path, scale=3), data=db.path)


def test_a_machine_s_usual_budget_makes_no_variant_and_any_other_does(db):
    def variant(name, **budget):
        task = Words.on(sb.machine(name), **budget)
        job = Job(Architecture.of("gdn-pm", None, {}), task, 0, 0.01, db.path)
        return task.steps, variant_text(**variant_facts(job, list(task.learning_rates)))

    assert [variant("parity"), variant("cycle")] == [(1000, "recipe=2"), (3000, "recipe=2")]
    assert variant("parity", steps=3000) == (3000, "recipe=2, steps=3000")
    assert variant("cycle", steps=1000, width=32) == (1000, "recipe=2, steps=1000, width=32")


def test_a_class_trains_beside_a_built_in_and_seeds_are_samples(db):
    sb.train([Sums, "gdn-pm"], seeds=[0, 1], layers=1, data=db.path, **SMALL)
    choice = {"mode": "generate", "family": "periodic", "where": "num_resets > 0"}
    table = db.estimates(series="architecture", **choice).table
    assert table["architecture", "sources", "seeds"].rows() == [("GDN±", 68, 2), ("Sums", 68, 2)]
    assert table.select(pl.col("variant").str.contains("layers=1.*steps=3.*width=16").all()).item()


def test_shards_split_the_work_and_merge_by_copying(tmp_path):
    def train(folder, **more):
        layers = ["lstm", "diagonal-pm"]
        return sb.train(layers, task="cycle", seeds=[0, 1], data=tmp_path / folder, **TINY | more)

    assert [train(f"part{i}", shard=(i, 3)).tested for i in range(3)] == [2, 1, 1]
    for i in range(3):
        shutil.copytree(tmp_path / f"part{i}", tmp_path / "merged", dirs_exist_ok=True)
    assert (train("merged").tested, train("whole").tested) == (0, 4)
    query = "select run_id, item_id, response from results order by all"
    assert sb.open(tmp_path / "merged").sql(query).equals(sb.open(tmp_path / "whole").sql(query))


@pytest.mark.parametrize(
    ("rates", "best", "warns"), [([1e-6, 1e-5, 0.03], 0.03, True), ([1e-6, 0.03, 1], 0.03, False)]
)
def test_the_search_keeps_the_best_rate_and_warns_at_an_edge(db, cli, rates, best, warns):
    door = sb.machine(start="shut", actions={"push": lambda _: "open", "pull": lambda _: "shut"})
    more = {"learning_rates": rates, "steps": 20}
    sb.train("lstm", task=door, seeds=1, data=db.path, **TINY | more)
    settings = json.loads(db.sql("select settings from runs").item())
    assert settings["learning_rate"] == best and len(settings["validation_loss"]) == 3
    assert ("edge" in db.estimates().caption) == warns
    rows = db.sql("select distinct suite, family, mode, correct from results").rows()
    assert rows == [("machines", door.name, "generate", True)]
    network = sb.network(f"LSTM [{door.name}]", seed=1, data=db.path)
    assert network.losses.to_dicts() == settings["losses"]
    assert sb.run(network, sb.items("machines", task=door, samples=3), data=db.path).correct == 21


def test_the_released_networks_are_still_taken_as_done():
    report = sb.train(seeds=[0, 1, 2], data=ROOT / "data")
    assert (report.tested, report.stored_before) == (0, 96)


def test_a_checkpoint_of_release_0_2_gives_its_results_again(tmp_path):
    data = shutil.copytree(ROOT / "tests/fixtures/trained-v2", tmp_path / "data")
    network = sb.network("GDN± [periodic]", data=data)
    db, task = sb.open(data), network.task
    sb.run(network, task.items(Cell("traces", "periodic", 16, 34), 0), name="again", data=data)
    pairs = db.sql("""select old.logprobs as old, new.logprobs as new from results old
        join results new using (item_id, mode)
        where new.model = 'again' and old.model <> 'again'""")
    assert pairs.height == 34 and np.allclose(*(x.to_list() for x in pairs), atol=0.005)


def test_a_checkpoint_cannot_run_code_and_damage_is_named(db, tmp_path):
    class Touches:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    sb.train("lstm", task="parity", data=db.path, **TINY)
    (path,) = db.path.glob("checkpoints/*")
    whole = path.read_bytes()
    np.savez(path, **{"history.json": np.array([Touches()])})
    middle = len(whole) // 2
    flipped = whole[:middle] + bytes(byte ^ 1 for byte in whole[middle : middle + 200])
    for content in path.read_bytes(), b"", whole[:-50], flipped + whole[middle + 200 :], b"text":
        path.write_bytes(content)
        with pytest.raises(sb.InputError, match="is damaged"):
            sb.network("LSTM [parity]", data=db.path)
    assert not (tmp_path / "ran").exists()
