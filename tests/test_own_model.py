"""A user's own model, repeats, lengths in tokens, and text for a trainer."""

import itertools
import json
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from commands import command
from oracles import interpret, read_lines

import statebench_lite as sb
from statebench_lite import stats
from statebench_lite.models import Model
from statebench_lite.records import Reply
from statebench_lite.suites import suite_named
from statebench_lite.suites.tokens import counter, token_range
from statebench_lite.suites.traces.rendering.formatting import BUILT_IN

TOKENIZER = "HuggingFaceTB/SmolLM2-135M"


def solver(prompt):
    return "ANSWER: " + " ".join(f"{name} ?= {value};" for name, value in interpret(prompt).items())


@pytest.fixture(scope="module")
def items():
    return sb.items("traces", lengths=16, num_variables=4, samples=4, family="periodic")


@pytest.fixture(scope="module")
def count():
    try:
        return counter(TOKENIZER)
    except sb.InputError as error:
        pytest.skip(f"the tokenizer cannot be downloaded: {error}")


def test_a_function_is_stored_graded_and_resumed(db, items):
    calls = []

    def flaky(prompt):
        calls.append(prompt)
        return 1 / 0 if len(calls) == 2 else None if len(calls) == 3 else solver(prompt)

    options = {"name": "mine", "revision": "v1", "data": db.path}
    assert sb.run(flaky, items, **options).statuses == {"ok": 2, "error": 2}
    assert set(db.sql("select error from results where status = 'error'")["error"]) == {
        "ZeroDivisionError: division by zero",
        "TypeError: the function must return a str, not NoneType",
    }
    assert [sb.run(flaky, items, repeats=k, **options).requests for k in (1, 3, 2)] == [2, 8, 0]
    assert db.sql(
        "select sample, count(*) from results where correct group by 1 order by 1"
    ).rows() == [(sample, 4) for sample in (1, 2, 3)]
    assert db.summary("model").select("n", "sources").row(0) == (12, 4)
    with pytest.raises(sb.InputError, match="needs a name"):
        sb.run(solver, items, data=db.path)


class Network:
    """Callable, as a torch module is."""

    def __init__(self, **columns):
        self.columns, self.asked = columns, []

    def __call__(self, tensor):
        raise AssertionError("it was taken for a function")

    def answer(self, requests, deliver):
        self.asked += (requests := list(requests))
        deliver(
            [(x, Reply("choice", response="ABCDE"[x.item.correct_choice_index])) for x in requests]
        )

    def as_model(self, settings):
        self.mode = settings.mode
        return Model("net", "measured", {"width": 7}, self.answer, columns=self.columns)


def test_an_object_makes_its_own_model(db, items):
    net = Network(variant="steps=5", architecture="GDN+", sample=3)
    assert [sb.run(net, items, data=db.path, revision="r1").requests for _ in range(2)] == [4, 0]
    assert net.mode == "choice"
    stored = "select distinct model, variant, architecture, sample, correct from results"
    assert db.sql(stored).rows() == [("net", "revision=r1, steps=5", "GDN+", 3, True)]
    assert sb.run(Network(variant="steps=6"), items, data=db.path, revision="r1").requests == 4
    sb.run(Network(), items, data=db.path, name="again")
    (variant,) = db.sql("select distinct variant from results where model = 'again'")["variant"]
    assert "revision=auto-" in variant and "width=7" in variant
    with pytest.raises(sb.InputError, match="Linear is a torch module"):
        sb.run(pytest.importorskip("torch").nn.Linear(1, 1), items, name="x", data=db.path)


def test_working_rewords_the_request_and_not_the_item(db, items, tmp_path):
    asking = suite_named("traces").ask_for_working
    own = [replace(x, prompt=f"{x.prompt}\n") for x in items]  # so the store keeps their text
    for working in None, 4, 5:
        sb.run(lambda prompt: prompt, own, name="echo", data=db.path, working=working)
    rows = db.sql("select * from results")
    assert set(rows["instruction"]) == {items[0].instruction} and rows["item_id"].n_unique() == 4
    echoed = rows.filter(pl.col("variant").str.contains("working=4"))["response"]
    assert set(echoed) == {f"{x.prompt}\n\n{asking(x, 4)}" for x in own}
    for options, cause in ({"mode": "choice"}, "mode choice"), ({"prefill": True}, "prefill"):
        with pytest.raises(sb.InputError, match=f"--working .* --{cause}"):
            sb.run("hf/any", items, data=db.path, working=4, **options)
    with pytest.raises(sb.InputError, match="'stories' has no fixed form"):
        sb.run("baseline/chance", sb.items("stories", samples=1), data=db.path, working=4)
    sb.run("baseline/chance", items, data=db.path, working=4)
    baseline = "select distinct mode, variant from results where origin = 'baseline'"
    assert db.sql(baseline).rows() == [("generate", "working=4")]
    pytest.importorskip("inspect_ai")
    sb.run("openai/m", items, data=db.path, working=3, batch_file=tmp_path / "batch.jsonl")
    assert [x["body"]["messages"][0]["content"] for x in read_lines(tmp_path / "batch.jsonl")] == [
        f"{x.prompt}\n\n{asking(x, 3)}" for x in items
    ]


def test_pass_at_k_is_the_mean_over_all_subsets():
    rng = random.Random(0)
    samples = [[rng.random() < 0.3 for _ in range(5)] for _ in range(30)]
    frame = pl.DataFrame(
        {"item_id": str(at), "source_id": str(at // 3), "correct": right}
        for at, own in enumerate(samples)
        for right in own
    )
    for k in 1, 2, 5:
        expected = np.mean(
            [any(subset) for own in samples for subset in itertools.combinations(own, k)]
        )
        assert stats.pass_at_k(frame, k).select("accuracy", "sources").row(0) == pytest.approx(
            (expected, 10)
        )
    with pytest.raises(sb.InputError, match="none has more than 5"):
        stats.pass_at_k(frame, 6)


@pytest.mark.parametrize(
    ("answers", "score"), [("RRa", 1), ("RRabc", 1), ("RRaaa", 0), ("Ra", 0.5), ("R--", 1)]
)
def test_the_majority_votes_on_answers_not_on_verdicts(answers, score):
    rows = [
        {"prediction": None if x == "-" else [x], "correct": x == "R", "item_id": "i"}
        for x in answers
    ]
    assert stats.majority_vote(pl.DataFrame(rows))["accuracy"].item() == score


@pytest.mark.parametrize("format", BUILT_IN)
def test_prompts_land_on_their_tokens_and_inside_the_estimated_range(count, format, recwarn):
    filler = {
        "filler_proportion": [0, 0.5],
        "filler_distraction": ["easy", "hard"],
        "num_variables": 4,
    }
    for item in sb.items(
        "traces", tokens="2k", tokenizer=TOKENIZER, format=format, samples=1, **filler
    ):
        low, high = token_range(item.prompt)
        assert 1900 <= count(item.prompt) == item.measures["token_length"] <= 2100
        assert low <= count(item.prompt) <= high


def test_tokens_are_counted_whole_whatever_the_file_asks_for(tmp_path):
    words = {"type": "WordLevel", "vocab": {"a": 0, "?": 1}, "unk_token": "?"}
    cut = {"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0}
    padded = {"strategy": {"Fixed": 4}, "direction": "Right", "pad_token": "?"}
    padded |= {"pad_id": 1, "pad_type_id": 0}
    saved = {"version": "1.0", "model": words, "pre_tokenizer": {"type": "Whitespace"}}
    saved |= {"truncation": cut, "padding": padded, "added_tokens": []}
    (tmp_path / "tokenizer.json").write_text(json.dumps(saved))
    assert [counter(str(tmp_path))("a " * size) for size in (1, 9)] == [1, 9]


def test_tokens_need_no_torch_and_unmatched_families_are_said(count):
    code = f"""import sys, statebench_lite as sb
sb.items('traces', tokens=1000, tokenizer={TOKENIZER!r}, samples=1)
assert 'torch' not in sys.modules"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "cannot be paired" in done.stdout + done.stderr


def test_lengths_as_people_give_them():
    lengths = [*np.array([8, 16]), "4k"]
    assert [
        item.length for item in sb.items("traces", lengths=lengths, family="periodic", samples=1)
    ] == [8, 16, 4000]
    with pytest.raises(sb.InputError, match=r"could be 4\.096 or 4096"):
        sb.items("traces", lengths="4.096")
    for unclear in "1.0005k", -8, 8.5:
        with pytest.raises(sb.InputError, match="not a whole number"):
            sb.items("traces", lengths=unclear)


def test_training_text_is_right_and_disjoint_from_the_test_sets(tmp_path):
    size = {"lengths": 8, "num_variables": 4, "samples": 50}
    options = "--lengths 8 --num-variables 4 --samples 50 --out text.jsonl"
    command(tmp_path, "generate", "training", *options.split())
    rows = read_lines(tmp_path / "text.jsonl")
    for row in rows:
        assert row["text"] == row["prompt"] + row["completion"]
        assert set(row["completion"].strip().split(";")) >= {
            f" b ?= {interpret(row['prompt'])['b']}"
        }
    tested = {item.prompt for name in ("traces", "release") for item in sb.items(name, **size)}
    assert len(rows) == 200 and not tested & {row["prompt"] for row in rows}
