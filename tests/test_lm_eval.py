"""lm-eval's logs: what its verdicts are about, and which settings it really used."""

import pytest
from oracles import read_lines, write_lines
from test_cases import CASES, load, score

import statebench_lite as sb


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("l1_vote", {}, (4, 4, None, "filter=maj3 of 3")),
        ("l1_vote", {"match": "exact"}, (8, 12, None, None)),
        ("l2_one_continuation", {}, (2, 6, None, "scoring=greedy")),
        ("l3_acc_norm", {}, (4, 4, 0.5, "scoring=acc_norm")),
    ],
)
def test_the_verdict_is_about_what_the_harness_scored(db, name, options, expected):
    assert not load(db, name, **options).warnings
    assert db.summary().select("correct", "n", "chance", "variant").rows() == [expected]


def log(folder, case, changes, **results):
    """The samples of a case with some fields changed, and a results file."""
    rows = [row | changes for row in read_lines(next((CASES / "files" / case).glob("samples*")))]
    write_lines(folder / "results_1.json", [{"model_name": "m", **results}])
    return write_lines(folder / "samples_cups_1.jsonl", rows)


def test_a_verdict_that_the_sums_do_not_give_stands(db, tmp_path):
    db.load(log(tmp_path, "l3_acc_norm", {"acc": 1.0, "target": "[0, 1]"}))
    assert score(db) == (4, 4)
    with pytest.raises(sb.InputError, match="perplexity"):
        db.load(log(tmp_path, "l1_vote", {"word_perplexity": [-3.0, 2]}))


def generated(folder, backend, sent, text="2", arguments="", **results):
    changes = {"resps": [[text]], "arguments": {"gen_args_0": {"arg_0": "a " * 99, "arg_1": sent}}}
    return log(
        folder, "l1_vote", changes, config={"model": backend, "model_args": arguments}, **results
    )


@pytest.mark.parametrize(
    ("backend", "sent", "variant"),
    [
        ("hf", {"do_sample": False, "temperature": 0.7}, "max_tokens=256"),
        (
            "local-completions",
            {"do_sample": False, "temperature": 0.7},
            "max_tokens=256, temperature=0.7",
        ),
        (
            "vllm",
            {"temperature": 1, "max_tokens": 9, "max_new_tokens": 64},
            "max_tokens=64, temperature=1",
        ),
        ("vllm", {"do_sample": True, "max_gen_toks": 64}, "do_sample=yes, max_tokens=64"),
    ],
)
def test_the_variant_has_the_settings_that_took_effect(db, tmp_path, backend, sent, variant):
    db.load(generated(tmp_path, backend, sent))
    assert db.summary()["variant"].item() == variant


def test_the_default_limit_cuts_replies_and_prompts(db, tmp_path):
    path = generated(tmp_path, "hf", {}, "and so " * 128, max_length=300)
    prompts, replies = db.load(path).warnings
    assert "off 4 prompts" in prompts and "4 replies may have been cut off" in replies
    assert not db.load(path, set={"cut": "kept"}).warnings and score(db) == (4, 4)


@pytest.mark.parametrize(
    ("backend", "arguments", "is_cut"),
    [
        ("local-completions", "", True),
        ("local-completions", "tokenized_requests=False", False),
        ("local-completions", {"tokenizer_backend": None}, False),
        ("local-chat-completions", "", False),
        ("vllm", "tokenized_requests=False", True),
    ],
)
def test_only_a_prompt_that_is_sent_as_tokens_is_cut(db, tmp_path, backend, arguments, is_cut):
    report = db.load(generated(tmp_path, backend, {}, arguments=arguments, max_length=300))
    assert bool(report.warnings) == is_cut and db.summary()["too_long"].item() == 4 * is_cut


def test_the_same_samples_are_read_anew_when_the_file_beside_them_changes(db, tmp_path):
    for backend, variant in ("hf", "max_tokens=256"), ("api", "max_tokens=256, temperature=1"):
        db.load(generated(tmp_path, backend, {"do_sample": False, "temperature": 1}))
        assert db.summary()["variant"].item() == variant
