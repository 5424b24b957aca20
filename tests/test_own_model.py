"""A user's own model, repeats, lengths in tokens, text for a trainer, and the breaking point."""

import itertools
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from conftest import ROOT
from oracles import interpret, read_lines
from running import run_cells

import statebench_lite as sb
from statebench_lite import stats
from statebench_lite.models import Model
from statebench_lite.records import Reply
from statebench_lite.suites import suite_named
from statebench_lite.suites.tokens import token_range
from statebench_lite.suites.traces.rendering.formatting import BUILT_IN

TOKENIZER = "HuggingFaceTB/SmolLM2-135M"


def solver(prompt):
    return "ANSWER: " + " ".join(f"{name} ?= {value};" for name, value in interpret(prompt).items())


@pytest.fixture(scope="module")
def items():
    return sb.items("traces", lengths=16, num_variables=4, samples=4, family="periodic")


@pytest.fixture(scope="module")
def count():
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_pretrained(TOKENIZER)
    except Exception as error:
        pytest.skip(f"the tokenizer cannot be downloaded: {error}")
    return lambda text: len(tokenizer.encode(text).ids)


def test_a_function_is_stored_graded_and_resumed(db, items):
    calls = []

    def flaky(prompt):
        calls.append(prompt)
        return 1 / 0 if len(calls) == 2 else None if len(calls) == 3 else solver(prompt)

    assert sb.run(flaky, items, name="mine", data=db.path).statuses == {"ok": 2, "error": 2}
    assert set(db.sql("select error from results where status = 'error'")["error"]) == {
        "ZeroDivisionError: division by zero",
        "TypeError: the function must return a str, not NoneType",
    }
    assert [
        sb.run(flaky, items, name="mine", data=db.path, repeats=k).requests for k in (1, 3, 2)
    ] == [2, 8, 0]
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
        return Model("net", "measured", {"width": 7}, self.answer, "r1", columns=self.columns)


def test_an_object_makes_its_own_model(db, items):
    net = Network(variant="steps=5", architecture="GDN+", sample=3)
    assert [sb.run(net, items, data=db.path).requests for _ in range(2)] == [4, 0]
    assert net.mode == "choice"
    stored = "select distinct model, variant, architecture, sample, correct from results"
    assert db.sql(stored).rows() == [("net", "steps=5", "GDN+", 3, True)]
    assert sb.run(Network(variant="steps=6"), items, data=db.path).requests == 4
    sb.run(Network(), items, data=db.path, name="again")
    (variant,) = db.sql("select distinct variant from results where model = 'again'")["variant"]
    assert "revision=r1" in variant and "width=7" in variant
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


def test_training_text_is_right_and_disjoint_from_the_test_sets(cli, tmp_path):
    size = {"lengths": 8, "num_variables": 4, "samples": 50}
    cli(
        "generate",
        "training",
        "--out",
        "text.jsonl",
        "--lengths",
        8,
        "--num-variables",
        4,
        "--samples",
        50,
    )
    rows = read_lines(tmp_path / "text.jsonl")
    for row in rows:
        assert row["text"] == row["prompt"] + row["completion"]
        assert set(row["completion"].strip().split(";")) >= {
            f" b ?= {interpret(row['prompt'])['b']}"
        }
    tested = {item.prompt for name in ("traces", "release") for item in sb.items(name, **size)}
    assert len(rows) == 200 and not tested & {row["prompt"] for row in rows}


def test_the_search_brackets_a_planted_cliff_and_a_rerun_is_free(db):
    calls = []

    def breaks_at_100(prompt):
        calls.append(prompt)
        return solver(prompt) if prompt.count("<-") - 9 <= 100 else "I give up"

    search = stats.Search(longest=512)
    found = sb.find_break(breaks_at_100, search, data=db.path)
    last, asked = found.rounds.row(-1, named=True), len(calls)
    assert last["stage"] == "fresh items" and 50 < last["x50_low"] <= 100 <= last["x50_high"] < 200
    assert sb.find_break(breaks_at_100, search, data=db.path).rounds.equals(found.rounds)
    assert len(calls) == len(set(calls)) == asked == last["items"]


def test_the_notebook_takes_a_function(db, tmp_path, monkeypatch):
    notebook = ROOT / "notebooks/21-breaking-point.ipynb"
    ran = run_cells(notebook, db.path, tmp_path / "out", monkeypatch, model=solver, longest=16)
    assert "outside these lengths" in ran.printed and "fresh batch alone" not in ran.printed
    assert db.sql("select distinct model, correct from results").rows() == [("solver", True)]


def test_the_shipped_simulation_covers_and_saves():
    table = (
        sb.report.computed("search_simulation")
        .group_by("design")
        .agg(pl.sum("mean_items", "covered", "trials"))
    )
    designs = {row["design"]: row for row in table.to_dicts()}
    assert designs["confirmed"]["covered"] / designs["confirmed"]["trials"] >= 0.92
    assert designs["confirmed"]["mean_items"] < designs["even grid"]["mean_items"]
