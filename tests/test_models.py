"""Local models. Most tests use a tiny random network with a real tokenizer."""

import re
import shutil
import subprocess
import sys

import pytest
import tiny_models
from conftest import ROOT
from oracles import read_lines, write_lines

import statebench_lite as sb
from statebench_lite.records import Item, Reply
from statebench_lite.suites.grading import grade

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SMOL = "HuggingFaceTB/SmolLM2-135M"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    tokenizer = transformers.AutoTokenizer.from_pretrained(f"{SMOL}-Instruct", add_bos_token=True)
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer), max_position_embeddings=700, initializer_range=0.3, **sizes
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def test_scores_agree_with_lm_evals_log(db, reference):
    sb.run(f"hf/{SMOL}", reference / "logs/items.jsonl", data=db.path)
    ours = dict(db.sql("select example_id, logprobs from results").rows())
    for row in read_lines(next(reference.glob("logs/lm-eval/*/samples_statebench_choice*"))):
        assert ours[row["doc"]["example_id"]] == pytest.approx(
            [float(pair[0]) for pair in row["filtered_resps"]], abs=1e-3
        )


def test_a_shared_prompt_scores_as_separate_passes_do(tiny, db):
    network = transformers.AutoModelForCausalLM.from_pretrained(tiny)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny)
    # Its join falls inside a token.
    spanning = Item("x", prompt="The answer is ", choices=["a cat", "dogs"], correct_choice_index=0)
    items = [*sb.items("stories", lengths=6, samples=1), *sb.items("traces", lengths=8, samples=1)]
    sb.run(f"hf/{tiny}", [*items, spanning], data=db.path)
    stored = db.sql("select item_id, logprobs, choice_tokens from results").rows_by_key("item_id")
    for item in *items, spanning:
        for choice, score, count in zip(item.choices, *stored[item.item_id][0], strict=True):
            tokens = tokenizer(f"{item.prompt} {choice}", return_tensors="pt")["input_ids"]
            assert tokens[0, 0] == tokenizer.bos_token_id
            assert tokenizer.decode(tokens[0, -count:]).strip() == choice
            logprobs = network(tokens, logits_to_keep=count + 1).logits[0, :-1].log_softmax(-1)
            expected = logprobs.gather(1, tokens[0, -count:, None]).sum()
            assert score == pytest.approx(expected.item(), abs=1e-3)


def test_batching_changes_nothing_and_long_prompts_are_not_cut(tiny, tmp_path):
    items, query = (
        sb.items("traces", lengths=[4, 20, 400], samples=1),
        "select item_id, response, status, length from results order by all",
    )
    for size in 1, 12:
        sb.run(
            f"hf/{tiny}",
            items,
            data=tmp_path / str(size),
            mode="generate",
            max_tokens=6,
            batch_size=size,
        )
    rows = sb.open(tmp_path / "1").sql(query)
    assert rows.equals(sb.open(tmp_path / "12").sql(query)) and rows["response"].n_unique() > 4
    assert set(rows.select("length", "status").rows()) == {
        (4, "truncated"),
        (20, "truncated"),
        (400, "too_long"),
    }
    assert sb.run(f"hf/{tiny}", items[-1:], data=tmp_path / "1").statuses == {"too_long": 1}
    with pytest.raises(sb.InputError, match="not available"):
        sb.run(f"hf/{tiny}", items, data=tmp_path / "1", device="abacus")


def test_the_lm_eval_recipe(tiny, db, tmp_path):
    pytest.importorskip("lm_eval")
    items = sb.items("traces", lengths=8, samples=1)
    write_lines(tmp_path / "items.jsonl", [item.row() for item in items])
    options = f"--model hf --model_args pretrained={tiny},dtype=float32 --device cpu"
    options += " --tasks statebench_choice --log_samples --output_path logs"
    subprocess.run(
        [
            sys.executable,
            "-m",
            "lm_eval",
            *options.split(),
            "--include_path",
            ROOT / "docs/recipes",
        ],
        cwd=tmp_path,
        check=True,
    )
    db.load(tmp_path / "logs")
    sb.run(f"hf/{tiny}", items, data=db.path)
    pairs = db.sql("select list(logprobs) from results group by item_id").to_series().to_list()
    assert len(pairs) == 4 and all(
        ours == pytest.approx(theirs, abs=1e-3) for ours, theirs in pairs
    )


def test_missing_weights_and_broken_scores(tiny, db, tmp_path):
    from safetensors.torch import load_file, save_file

    items, folder = (
        sb.items("traces", lengths=4, samples=1),
        shutil.copytree(tiny, tmp_path / "model"),
    )
    weights, name = load_file(f"{tiny}/model.safetensors"), "model.layers.1.mlp.up_proj.weight"
    save_file(
        {key: value for key, value in weights.items() if key != name}, folder / "model.safetensors"
    )
    with pytest.raises(sb.InputError, match=name):
        sb.run(f"hf/{folder}", items, data=db.path)
    save_file(weights | {name: weights[name] * torch.nan}, folder / "model.safetensors")
    for mode in "choice", "generate":
        assert sb.run(f"hf/{folder}", items, data=db.path, mode=mode, max_tokens=2).statuses == {
            "error": 4
        }
    assert grade(items[0], Reply("choice", logprobs=[float("nan")] * 5)).status == "error"


def test_context_bos_and_prefill_are_variants(tiny, db, tmp_path):
    (long,) = sb.items("traces", lengths=200, samples=1, family="periodic")
    assert [
        set(sb.run(f"hf/{tiny}", [long], data=db.path, **x).statuses)
        for x in ({}, {"context": 2000})
    ] == [
        {"too_long"},
        {"ok"},
    ]
    sb.run(f"hf/{tiny}", [long], data=db.path, context=2000, bos=False)
    assert (
        db.sql(
            "select max(input_tokens) - min(input_tokens) from results where status = 'ok'"
        ).item()
        == 1
    )
    items = [
        *sb.items("traces", lengths=4, samples=1, num_variables=2),
        *sb.items("automata", family="ECA90", size=6, samples=1),
    ]
    sb.run(f"hf/{tiny}", items, data=db.path, prefill=True)
    for response in db.sql("select response from results where mode = 'generate'")["response"]:
        assert re.fullmatch(r"ANSWER: a \?= ?\d*; b \?= ?\d*; TMP \?= ?\d*;|ROW1: ?\d*", response)
    variants = [
        re.sub(r", revision=[\w-]+|^revision=[\w-]+, ", "", x)
        for x in db.sql("select distinct variant from results")["variant"]
    ]
    assert sorted(variants) == [
        "bos=no, context=2000, scoring=likelihood",
        "context=2000, scoring=likelihood",
        "prefill=yes",
        "scoring=likelihood",
    ]
    learned = tiny_models.saved(tiny_models.network("gpt2", n_positions=64), tmp_path / "gpt2")
    with pytest.raises(sb.InputError, match="learned table of 64 positions"):
        sb.run(learned, [long], data=db.path, context=9000)
