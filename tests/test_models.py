"""Local models. Most tests use a tiny random network with a real tokenizer."""

import subprocess
import sys

import pytest
from conftest import ROOT
from oracles import read_lines, write_lines

import statebench_lite as sb
from statebench_lite.models import Settings
from statebench_lite.records import Item

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
from statebench_lite.models import fitting, networks  # noqa: E402
from statebench_lite.models.huggingface import Runner  # noqa: E402

SMOL = "HuggingFaceTB/SmolLM2-135M"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    tokenizer = transformers.AutoTokenizer.from_pretrained(f"{SMOL}-Instruct", add_bos_token=True)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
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


def test_a_shared_prompt_scores_as_separate_passes_do(tiny):
    runner = Runner(tiny, Settings("choice", 1))
    spanning = Item("x", prompt="The answer is ", choices=["a cat", "dogs"])  # the join falls inside a token
    for item in [*sb.items("stories", lengths=6, samples=1), *sb.items("traces", lengths=8, samples=1), spanning]:
        reply = runner.score(item)
        for choice, score, count in zip(item.choices, reply.logprobs, reply.choice_tokens, strict=True):
            tokens = runner.tokenizer(f"{item.prompt} {choice}", return_tensors="pt")["input_ids"]
            assert (
                tokens[0, 0] == runner.tokenizer.bos_token_id
                and runner.tokenizer.decode(tokens[0, -count:]).strip() == choice
            )
            expected = (
                runner.network(tokens)
                .logits[0, -count - 1 : -1]
                .log_softmax(-1)
                .gather(1, tokens[0, -count:, None])
                .sum()
            )
            assert score == pytest.approx(expected.item(), abs=1e-3)


def test_batching_changes_nothing_and_long_prompts_are_not_cut(tiny, tmp_path):
    items, query = (
        sb.items("traces", lengths=[4, 20, 400], samples=1),
        "select item_id, response, status, length from results order by all",
    )
    for size in 1, 12:
        sb.run(f"hf/{tiny}", items, data=tmp_path / str(size), mode="generate", max_tokens=6, batch_size=size)
    rows = sb.open(tmp_path / "1").sql(query)
    assert rows.equals(sb.open(tmp_path / "12").sql(query)) and rows["response"].n_unique() > 4
    assert set(rows.select("length", "status").rows()) == {(4, "truncated"), (20, "truncated"), (400, "too_long")}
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
        [sys.executable, "-m", "lm_eval", *options.split(), "--include_path", ROOT / "docs/recipes"],
        cwd=tmp_path,
        check=True,
    )
    db.load(tmp_path / "logs")
    sb.run(f"hf/{tiny}", items, data=db.path)
    pairs = db.sql("select list(logprobs) from results group by item_id").to_series().to_list()
    assert len(pairs) == 4 and all(ours == pytest.approx(theirs, abs=1e-3) for ours, theirs in pairs)


@pytest.mark.parametrize("steps", [1, 16, 53])
def test_the_chunked_delta_rule_is_the_recurrence(steps):
    torch.manual_seed(steps)
    q, k, v = torch.nn.functional.normalize(torch.randn(3, 2, 2, steps, 6, dtype=torch.float64), dim=-1)
    beta, log_decay = (
        2 * torch.rand(2, 2, steps, dtype=torch.float64),
        -torch.rand(2, 2, steps, dtype=torch.float64) / 5,
    )
    memory, expected = torch.zeros(2, 2, 6, 6, dtype=torch.float64), []
    for t in range(steps):
        key, strength = k[:, :, t, :, None], beta[:, :, t, None, None]
        memory = (
            log_decay[:, :, t, None, None].exp() * (memory - strength * key @ (key.mT @ memory))
            + strength * key @ v[:, :, t, None]
        )
        expected.append(q[:, :, t, None] @ memory)
    assert torch.allclose(networks.delta_rule(q, k, v, beta, log_decay), torch.cat(expected, 2), atol=1e-9)


@pytest.mark.parametrize("architecture", networks.MIXERS)
def test_networks_are_causal(architecture):
    network = fitting.Budget().network(architecture)
    program = torch.from_numpy(sb.traces(1, 5, 40, num_values=10)["periodic"].program).long()[None]
    everywhere = network(program, torch.ones(program.shape[:2], dtype=torch.bool))
    assert torch.allclose(everywhere[20], network(program[:, :21])[0], atol=1e-4)


def test_training_learns_and_the_curriculum_only_reorders():
    budget = fitting.Budget(steps=120, train_length=16)
    assert fitting.fit("gdn-pm", "aperiodic", budget, 1e-2, 0)[1] < 1.0  # guessing costs 2.3
    plain, ordered = (
        [trace for batch in fitting.training_batches(name, budget, 0) for trace, _ in batch if len(trace) == 22]
        for name in ("periodic", fitting.CURRICULUM)
    )
    assert sorted(trace.instance_id for trace in plain) == sorted(trace.instance_id for trace in ordered)
    assert max(trace.sensitivity_coverage for trace in ordered[:50]) < min(
        trace.sensitivity_coverage for trace in ordered[-50:]
    )


def test_a_checkpoint_cannot_run_code(tmp_path):
    from statebench_lite.training import Job

    class Touches:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    job = Job("gdn-pm", "periodic", 0, 0.01, fitting.Budget(steps=1, train_length=8), tmp_path)
    job.trained()
    torch.save(Touches(), next(tmp_path.glob("checkpoints/*")))
    with pytest.raises(sb.InputError, match="plain weights"):
        job.trained()
    assert not (tmp_path / "ran").exists()
