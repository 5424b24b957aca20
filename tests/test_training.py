"""The one trainer on its three kinds of task, and trained networks as objects."""

import json
import shutil
from collections import Counter
from itertools import islice

import numpy as np
import polars as pl
import pytest
from conftest import ROOT

import statebench_lite as sb

torch = pytest.importorskip("torch")

from statebench_lite.training import checkpoints, jobs, recipe  # noqa: E402
from statebench_lite.training.architectures import Architecture  # noqa: E402
from statebench_lite.training.fitting import Fitting  # noqa: E402
from statebench_lite.training.recipe import Recipe  # noqa: E402
from statebench_lite.training.tasks import Cell, next_token  # noqa: E402
from statebench_lite.training.tasks.machines import Words  # noqa: E402
from statebench_lite.training.tasks.next_token import VOCABULARY, NextToken  # noqa: E402
from statebench_lite.training.tasks.states import States  # noqa: E402

SMALL = {"family": "periodic", "steps": 3, "train_length": 8, "test_length": 16, "width": 16}
TINY = {"steps": 3, "train_length": 6, "test_length": 8, "width": 16}
FLIP_FLOP = Words(condition="flip-flop", machine=sb.machine("flip-flop"), train_length=12)


def job(name, task, folder, steps, rate=0.01):
    own = Recipe(steps, 400, 16, learning_rate=rate)
    return jobs.Job(Architecture.of(name, task.kind), task, own, 0, folder)


def untrained(task, name="gdn-pm"):
    return job(name, task, None, 1)._untrained(0).eval()


def documents(task, steps):
    """Each training document, as its words."""
    batches = task.batches(Recipe(steps, 1800, 16), 0)
    text = " ".join(VOCABULARY[token] for batch in batches for token in batch.tokens.flatten())
    return [document.split() for document in text.split("<task>") if document.strip()]


@pytest.mark.parametrize("family", sb.FAMILY_LABELS)
@pytest.mark.parametrize("variables", [2, 16])
def test_a_training_document_is_the_text_of_a_prompt_and_its_completion(family, variables):
    trace = sb.traces(variables, variables, 64)[family]
    text = trace.render("integer-code-modular" if family == "solvable" else "integer-code")
    expected = NextToken(condition=family).tokens(f"{text.prompt()} {text.completion()}")
    assert next_token.document(trace).tolist() == expected.tolist()


def test_every_label_is_the_next_word_and_every_answer_is_right():
    task = NextToken(condition="periodic", train_length=16)
    for tokens, at, labels in task.batches(Recipe(6, 1800, 16), 0):
        within = at % tokens.shape[1] < tokens.shape[1] - 1
        assert torch.equal(tokens.flatten()[at[within] + 1], labels[within])
        assert len(at) == (tokens == VOCABULARY.index("?=")).sum()
    sizes = set()
    for words in documents(task, 6):
        state = {}
        for name, sign, value in zip(words[::3], words[1::3], words[2::3], strict=False):
            if sign == "<-":
                state[name] = state.get(value[:-1], value)
            else:
                assert state[name] == value
        sizes.add(len(state) - 1)
    assert sizes == {2, 4, 8, 16}


def test_the_curriculum_only_reorders_from_low_to_high_sensitivity():
    budget = {"train_length": 32, "num_variables": 4}
    plain, ordered = (
        [words for words in documents(NextToken(condition=x, **budget), 30) if len(words) > 120]
        for x in ("periodic", "periodic-curriculum")
    )
    assert plain != ordered and Counter(map(tuple, plain)) == Counter(map(tuple, ordered))
    programs = [sb.parse(" ".join(words[: 3 * 37])) for words in ordered]
    coverage = [program.sensitivity_coverage for program in programs]
    third = len(coverage) // 3
    assert max(coverage[:third]) < min(coverage[-third:])


@pytest.mark.parametrize("name", ["hybrid-pm", "lstm", "slots"])
def test_choices_and_written_answers_equal_plain_decoding(name):
    task = NextToken(condition="solvable")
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
    assert all(4 * cell.sources >= (96 if cell.length <= 1024 else 48) for cell in cells)
    items = task.items(cells[0], seed=0)
    released = sb.items("release", family="solvable", lengths=cells[0].length, prompts=False)
    assert {item.item_id for item in items} < {item.item_id for item in released}
    assert len(items) == 96 and not any(item.measures["num_filler_lines"] for item in items)


@pytest.mark.parametrize("item_set", ["release", "strict"])
@pytest.mark.parametrize("family", ["solvable", "periodic"])
def test_an_item_has_the_same_tokens_with_and_without_its_text(item_set, family):
    task = NextToken(condition=family)
    options = {"family": family, "format": task.format, "lengths": 32, "samples": 2}
    written, unwritten = (sb.items(item_set, prompts=x, **options) for x in (True, False))
    for one, other in zip(written, unwritten, strict=True):
        if not one.measures["num_filler_lines"]:
            assert task.tokens(one).tolist() == task.tokens(other).tolist()


@pytest.mark.parametrize("task", [NextToken(condition="periodic"), States(condition="aperiodic")])
def test_batches_are_streamed_from_any_step(task):
    endless = Recipe(10**6, 500, 16)
    (later,) = islice(task.batches(endless, 0, start=2), 1)
    assert torch.equal(later.tokens, list(islice(task.batches(endless, 0), 3))[2].tokens)
    assert not torch.equal(later.tokens, next(task.batches(endless, 1, start=2)).tokens)


@pytest.mark.parametrize(
    ("task", "steps", "most"),
    [
        (States(condition="r-trivial", train_length=8), 700, 1.6),  # guessing costs 2.3
        (FLIP_FLOP, 80, 0.3),  # and here 0.69
    ],
)
def test_training_learns(tmp_path, task, steps, most):
    own = job("deltaproduct", task, tmp_path, steps, 0.02)
    losses = own.trained().losses
    assert losses["step"][-1] == steps and losses["validation"][-1] < most
    assert losses["training"][-1] < losses["training"][0] and losses.equals(own.trained().losses)


def test_the_loop_takes_any_module_from_tokens_to_logits():
    task = Words(
        condition="last",
        machine=sb.machine(start=0, actions={"a": lambda _: 0, "b": lambda _: 1}),
        train_length=4,
    )
    plain = torch.nn.Sequential(torch.nn.Embedding(3, 8), torch.nn.Linear(8, 2))
    fitting = Fitting(plain, own := Recipe(40, 50, 8, learning_rate=0.1), task.validation(), False)
    assert len(list(fitting.steps(task.batches(own, 0)))) == 40
    assert fitting.history[-1]["validation"] < 0.1


@pytest.mark.parametrize("shape", [(40, 16), (16, 24)])
def test_muon_takes_the_steps_of_torchs_own(shape):
    if not hasattr(torch.optim, "Muon"):
        pytest.skip("this torch has no Muon")
    torch.manual_seed(0)
    ours, theirs = (torch.nn.Parameter(torch.zeros(shape)) for _ in range(2))
    both = [recipe.Muon([ours]), torch.optim.Muon([theirs], 0.01, weight_decay=0.01)]
    both[0].param_groups[0]["lr"] = 0.003
    for gradient in torch.randn(5, *shape):
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        for optimiser in both:
            optimiser.step()
    assert (ours - theirs).norm() < 0.03 * theirs.norm()


@pytest.mark.parametrize("name", ["lstm", "slots"])  # these draw random numbers as they train
def test_a_stopped_run_goes_on_as_if_it_had_not_stopped(name, tmp_path, monkeypatch):
    whole = job(name, FLIP_FLOP, tmp_path / "whole", 12).trained()
    saved, save = [], checkpoints.save_progress

    def save_and_stop(fitting, *place):
        save(fitting, *place)
        saved.append(fitting.step)
        if fitting.step == 7:
            raise KeyboardInterrupt

    monkeypatch.setattr(jobs, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(checkpoints, "save_progress", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        job(name, FLIP_FLOP, tmp_path, 12).trained()
    resumed = job(name, FLIP_FLOP, tmp_path, 12).trained()
    assert saved == list(range(1, 13)) and resumed.history == whole.history
    assert all(map(torch.equal, resumed.parameters(), whole.parameters()))
    assert [path.suffix for path in tmp_path.glob("checkpoints/*")] == [".npz"]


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
    ("arguments", "cause"),
    [
        ({"architecture": "lstm", "name": "GDN±"}, "name of a built-in"),
        ({"device": "cuda:99"}, "'cuda:99' is not available"),
        ({"task": "parity", "family": "periodic"}, "does not go with"),
        ({"num_variables": 5}, "released set"),
        ({"architecture": "lstm", "options": {"reflections": 2}}, "unknown option for LSTM"),
        ({"architecture": "deltaproduct", "options": {"reflections": 0}}, "between 1 and"),
        ({"architecture": "deltaproduct", "options": {"reflections": "two"}}, "cannot take"),
        ({"architecture": "transformer-rope", "options": {"heads": 5}}, "5 heads"),
        ({"steps": 2.5}, "steps must be a whole number"),
        ({"seeds": []}, "at least one seed"),
        ({"shard": (2, 2)}, "shard"),
    ],
)
def test_bad_arguments_are_refused_before_training(db, arguments, cause):
    with pytest.raises(sb.InputError, match=cause):
        sb.train(data=db.path, **arguments)
    assert not db.path.exists()


def test_only_an_unusual_recipe_shows_in_the_variant(db):
    def variant(**changes):
        task = Words(condition="x", machine=sb.machine("cycle"), train_length=40)
        own = recipe.Recipe(**vars(recipe.RECIPES["machines"]) | changes)
        facts = jobs.Job(Architecture.of("gdn-pm", task.kind), task, own, 0, db.path).facts
        return {key: value for key, value in facts.items() if value}

    assert variant() == {"recipe": 3}
    assert variant(steps=7, width=20) == {"recipe": 3, "steps": 7, "width": 20}


def test_seeds_are_samples_and_may_be_numpys(db):
    numbers = {"seeds": np.arange(2), "steps": np.int64(3), "layers": np.int32(1)}
    sb.train("lstm", objective="states", data=db.path, **SMALL | numbers)
    choice = {"mode": "generate", "family": "periodic", "where": "num_resets > 0"}
    table = db.estimates(series="architecture", **choice).table
    assert table["architecture", "sources", "seeds"].rows() == [("LSTM", 68, 2)]
    assert table.select(pl.col("variant").str.contains("layers=1.*steps=3.*width=16").all()).item()


def test_two_built_in_layers_under_one_name_are_two_variants(db):
    for layer in "diagonal-plus", "diagonal-pm":
        sb.train(layer, task="parity", name="Mine", data=db.path, **TINY)
    assert db.sql("select count(distinct variant), count(distinct model) from results").row() == (
        2,
        1,
    )


def test_a_longer_test_adds_to_a_run_only_with_its_own_weights(db):
    def variants(length):
        sb.train("lstm", task="parity", data=db.path, **TINY | {"test_length": length})
        return db.sql("select count(distinct variant) from results").item()

    assert [variants(8), variants(9)] == [1, 1]
    shutil.rmtree(db.path / "checkpoints")
    assert [variants(9), variants(10), variants(10), variants(11)] == [1, 2, 2, 2]


def test_training_in_a_new_store_takes_no_shipped_weights(db, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    assert sb.network("Slots [periodic]", data=db.path).losses.height
    monkeypatch.setattr(Fitting, "steps", stop)
    with pytest.raises(KeyboardInterrupt):
        sb.train("slots", family="periodic", data=db.path)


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
def test_the_search_keeps_the_best_rate_and_warns_at_an_edge(db, monkeypatch, rates, best, warns):
    door = sb.machine(start="shut", actions={"push": lambda _: "open", "pull": lambda _: "shut"})
    more = {"learning_rates": rates, "steps": 20}
    if not warns:  # so simple a task survives any rate, so the highest is made to diverge
        usual = Recipe.rate
        monkeypatch.setattr(
            Recipe, "rate", lambda x, step: usual(x, step) * (1e30 if x.learning_rate == 1 else 1)
        )
    sb.train("lstm", task=door, seeds=1, data=db.path, **TINY | more)
    settings = json.loads(db.sql("select settings from runs").item())
    assert settings["learning_rate"] == best and len(settings["validation_loss"]) == 3
    assert ("edge" in db.estimates().caption) == warns
    rows = db.sql("select distinct suite, family, mode, correct from results").rows()
    assert rows == [("machines", door.name, "generate", True)]
    network = sb.network(f"LSTM [{door.name}]", seed=1, data=db.path)
    assert network.losses.to_dicts() == settings["losses"]
    assert sb.run(network, sb.items("machines", task=door, samples=3), data=db.path).correct == 21


@pytest.mark.parametrize("release", ["trained-v2", "trained-v3"])
def test_a_network_of_an_earlier_release_gives_its_results_again(release, tmp_path):
    db = sb.open(shutil.copytree(ROOT / "tests/fixtures" / release, tmp_path / "data"))
    runs = db.sql("select distinct model, variant from results").rows()
    for model, variant in runs:
        own = {"architecture": f"{db.path}/mine.py:Mine"} if "code=" in variant else {}
        network = sb.network(model, variant=variant, data=db.path, **own)
        stored = db.sql(f"from results where model = '{model}' order by item_id limit 24")
        items = [db.item(item_id) for item_id in stored["item_id"]]
        for row, replies in zip(
            stored.to_dicts(), network.task.replies(network, items), strict=True
        ):
            reply = replies[row["mode"]]
            assert (reply.response, reply.lost_at) == (row["response"], row["lost_at"])
            assert np.allclose(reply.logprobs or [], row["logprobs"] or [], atol=0.005)
    assert len(runs) == {"trained-v2": 1, "trained-v3": 5}[release]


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
