"""Models behind an API: a mock on loopback for the failures, and a real server for the rest."""

import json
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import mock_service
import pytest
from commands import command
from conftest import COMMAND, ROOT
from oracles import interpret, read_lines, write_lines
from servers import serving

import statebench_lite as sb

pytest.importorskip("inspect_ai")
KEY = "sk-not-a-real-key-0123456789"
MODEL = "openai-api/local/mock"


@pytest.fixture
def mock(monkeypatch):
    server = mock_service.stand_in(monkeypatch, KEY)
    yield server
    server.shutdown()


@pytest.fixture(scope="module")
def items():
    return sb.items("traces", lengths=16, num_variables=4, samples=12, family="periodic")


def test_failures_are_retried_or_recorded(mock, db, items):
    scripts = [["slow"] * 2, [429], [500], ["length"], ["content_filter"], [500] * 9, [400]]
    mock.scripts = {item.prompt: script for item, script in zip(items, scripts, strict=False)}
    options = {"data": db.path, "retries": 1, "max_tokens": 99, "concurrency": 8}
    assert sb.run(MODEL, items[1:], **options).statuses == {
        "ok": 7,
        "truncated": 1,
        "refused": 1,
        "error": 2,
    }
    # Apart from the others, which a busy machine could otherwise time out too.
    assert sb.run(MODEL, items[:1], timeout=2, **options).statuses == {"error": 1}
    assert all(not body.get("tools") and 99 in body.values() for body in mock.bodies)
    stored = db.sql("select * from results, (select * from runs)").write_json()
    assert "refused for" in stored and KEY not in stored

    mock.scripts, mock.bodies = {}, []
    assert sb.run(MODEL, items, **options).statuses == {"ok": 3} and len(mock.bodies) == 3
    assert db.summary("model").select("n", "correct", "error").row(0) == (12, 10, 0)


def test_settings_never_share_replies_and_a_dry_run_sends_nothing(mock, db, items):
    assert (
        "12 requests" in str(sb.run(MODEL, items, data=db.path, dry_run=True))
        and not mock.bodies
        and not db.path.exists()
    )
    sb.run(MODEL, items, data=db.path, concurrency=3)
    assert 1 < mock.most <= 3
    for model, options in (
        (MODEL, {"max_tokens": 5}),
        (MODEL, {"reasoning_effort": "low"}),
        (MODEL + "2", {}),
        (MODEL, {"mode": "choice"}),
    ):
        assert sb.run(model, items[:2], data=db.path, **options).requests == 2
    assert sb.run(MODEL, items, data=db.path, concurrency=1).requests == 0
    assert sum(body.get("reasoning_effort") == "low" for body in mock.bodies) == 2


def test_after_a_kill_only_the_missing_are_asked(mock, db, items, tmp_path):
    write_lines(tmp_path / "items.jsonl", [item.row() for item in items])
    mock.delay, arguments = 0.3, ["run", MODEL, "items.jsonl", "--concurrency", "1"]
    process = subprocess.Popen([*COMMAND, *arguments], cwd=tmp_path, stderr=subprocess.DEVNULL)
    while len(mock.bodies) < 5 and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert db.sql("select count(*) from results").item() >= 4
    command(tmp_path, *arguments)
    assert db.summary("model")["correct"].item() == 12
    assert sum(Counter(body["messages"][0]["content"] for body in mock.bodies).values()) <= 13


def test_overflows_are_too_long_and_a_prompt_that_fits_never_is(mock, db, items):
    long = sb.items("traces", lengths=512, num_variables=4, samples=12, family="periodic")
    mock.window = 400
    assert sb.run(MODEL, long + items, data=db.path).statuses == {"too_long": 12, "ok": 12}
    assert (
        db.sql("select distinct max_tokens + input_tokens from results where status = 'ok'").item()
        == 400
    )
    assert sb.run(MODEL, long + items, data=db.path).requests == 0

    mock.window, mock.bodies = 8000, []
    assert (
        sb.run(MODEL, items, data=db.path, context=8000).statuses == {"ok": 12}
        and len(mock.bodies) == 12
    )
    assert (
        db.sql("select min(max_tokens) from results where variant like '%context=8000%'").item()
        > 7000
    )


def test_an_abort_is_retried_and_reasoning_is_kept(mock, db, items):
    mock.scripts, mock.reasoning = {items[0].prompt: ["abort"]}, "First, a is 3."
    assert [sb.run(MODEL, items[:2], data=db.path).statuses for _ in range(2)] == [
        {"ok": 1, "error": 1},
        {"ok": 1},
    ]
    assert db.sql("select reasoning, correct from results").rows() == [("First, a is 3.", True)] * 2


def test_a_server_that_cuts_prompts_is_found_out(mock, db, items, recwarn):
    long = sb.items("traces", lengths=2048, num_variables=4, samples=2, family="periodic")
    sb.run(MODEL, long + items[:1], data=db.path, name="whole")
    assert not db.select("whole").warnings
    mock.cuts_at = 2048
    sb.run(MODEL, long + items[:1], data=db.path, name="cut")
    assert "Warning: 2 " in db.estimates("cut").caption


def test_anthropic_is_not_asked_to_cache(mock, db, items):
    assert (
        sb.run("anthropic/claude-sonnet-4-5", items[:1], data=db.path, max_tokens=99).correct == 1
    )
    assert "cache_control" not in json.dumps(mock.bodies)


def test_the_budget_is_never_passed_and_a_rerun_goes_on(mock, db, items):
    def billed():
        return sum(10 * read + 100 * written for read, written in mock.billed) / 1e6

    mock.writes = 1000  # every reply uses all of its tokens, at a little over $0.10 each
    options = {"data": db.path, "price": (10, 100), "max_tokens": 1000, "concurrency": 8}
    first = sb.run(MODEL, items, budget=0.55, **options)
    assert (
        first.statuses == {"ok": 5} and first.spent == pytest.approx(billed()) and billed() <= 0.55
    )
    assert "Spent $0.5" in str(first) and "7 requests left" in str(first)
    assert sb.run(MODEL, items, budget=0.05, **options).statuses == {}
    assert (
        sb.run(MODEL, items, budget=5, **options).statuses == {"ok": 7} and len(mock.bodies) == 12
    )
    with pytest.raises(sb.InputError, match="--budget needs --price"):
        sb.run(MODEL, items, data=db.path, budget=1)


def test_a_request_that_times_out_is_charged_and_not_sent_again(mock, db, items):
    mock.scripts = {item.prompt: ["slow"] * 9 for item in items}
    report = sb.run(
        MODEL, items, data=db.path, price=(0, 100), max_tokens=1000, budget=0.25, timeout=2
    )
    assert (
        report.statuses == {"error": 2}
        and len(mock.bodies) <= 2
        and report.spent == pytest.approx(0.2)
    )


def test_a_batch_fits_the_context_and_can_be_finished_live(mock, db, items, tmp_path):
    options = {"data": db.path, "context": 4096}
    report = sb.run(MODEL, items[:3], batch_file=tmp_path / "batch.jsonl", **options)
    requests = read_lines(tmp_path / "batch.jsonl")
    assert (
        sum(x["body"]["max_completion_tokens"] for x in requests)
        == report.estimate.most_output_tokens
        < 3 * 4096
    )
    body = {"model": "m", "choices": [{"message": {"content": "No."}, "finish_reason": "stop"}]}
    db.load(
        write_lines(
            tmp_path / "out.jsonl",
            [{"custom_id": requests[0]["custom_id"], "response": {"body": body}}],
        )
    )
    assert sb.run(MODEL, items[:3], **options).requests == 2
    assert db.estimates().table.select("origin", "n", "correct").rows() == [("measured", 3, 2)]


def test_a_dry_run_needs_no_key_or_address(db, items, monkeypatch):
    for name in (
        "OPENAI_API_KEY",
        "ANTHROPIC_API_KEY",
        "GOOGLE_API_KEY",
        "LOCAL_API_KEY",
        "LOCAL_BASE_URL",
    ):
        monkeypatch.delenv(name, raising=False)
    for model in "openai/gpt-5", "anthropic/claude-sonnet-4-5", "google/gemini-2.5-pro", MODEL:
        report = sb.run(
            model, items, data=db.path, dry_run=True, price=(0, 10), max_tokens=1000, repeats=2
        )
        assert "24 requests" in str(report) and "to $0.24." in str(report)


def test_choices_rank_by_vllms_prompt_logprobs(mock, db, items):
    sb.run("vllm-completions/mock", items[:3], data=db.path)
    for item in items[:3]:
        start, wholes = (
            len(mock_service.tokens_of(item.prompt)),
            [f"{item.prompt} {x}" for x in item.choices],
        )
        scores = [
            [mock_service.logprob_of(tokens, at) for at in range(start, len(tokens))]
            for tokens in map(mock_service.tokens_of, wholes)
        ]
        row = db.sql("select * from results where item_id = ?", [item.item_id]).row(0, named=True)
        assert (
            row["logprobs"] == pytest.approx(list(map(sum, scores)))
            and "scoring=likelihood" in row["variant"]
        )
        assert row["choice_index"] == max(
            range(5), key=lambda at: sum(scores[at]) / len(scores[at])
        )


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_batch_has_the_sdks_shape_and_loads_back_with_its_repeats(db, items, tmp_path, provider):
    from anthropic.types.messages.batch_create_params import Request
    from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
    from pydantic import TypeAdapter

    path, answers = tmp_path / "batch.jsonl", []
    options = {"data": db.path, "batch_file": path, "reasoning_effort": "high"}
    options |= (
        {"temperature": 1.0} if provider == "openai" else {}
    )  # Anthropic's types no longer have one
    sb.run(f"{provider}/m", items[:2], repeats=2, **options)
    for request in read_lines(path):
        sent = request.get("body", request)
        checked = TypeAdapter(
            CompletionCreateParamsNonStreaming if provider == "openai" else Request
        )
        valid = checked.validate_python(sent)
        body, valid = sent.get("params", sent), valid.get("params", valid)
        assert valid.keys() == body.keys()  # a key that the SDK does not know would be dropped
        text = " ".join(
            f"{name} ?= {value};"
            for name, value in interpret(body["messages"][0]["content"]).items()
        )
        chat = {
            "model": "m-2026",
            "choices": [{"message": {"content": text}, "finish_reason": "stop"}],
        }
        message = {
            "model": "m-2026",
            "content": [{"type": "text", "text": text}],
            "stop_reason": "end_turn",
        }
        shapes = {
            "openai": {"response": {"status_code": 200, "body": chat}},
            "anthropic": {"result": {"type": "succeeded", "message": message}},
        }
        answers.append({"custom_id": request["custom_id"], **shapes[provider]})
    assert not db.load(write_lines(tmp_path / "out.jsonl", answers[:0:-1])).warnings
    assert db.summary("model").select("model", "n", "correct", "sources").rows() == [
        (f"{provider}/m (high)", 3, 3, 2)
    ]
    assert sb.run(f"{provider}/m", items[:2], repeats=3, **options).requests == 3
    assert answers[0]["custom_id"] in [request["custom_id"] for request in read_lines(path)]


def test_the_inspect_recipe(mock, db, items, tmp_path):
    path = write_lines(tmp_path / "items.jsonl", [item.row() for item in items[:3]])
    options = [
        "-T",
        f"items={path}",
        "--model",
        MODEL,
        "--log-dir",
        tmp_path / "logs",
        "--display",
        "none",
    ]
    subprocess.run(
        [sys.executable, "-m", "inspect_ai", "eval", "inspect_task.py", *options],
        cwd=ROOT / "docs/recipes",
        check=True,
    )
    db.load(tmp_path / "logs", items=path)
    assert db.summary("model").select("model", "n", "correct").rows() == [(MODEL, 3, 3)]


def test_a_real_server_answers_as_the_model_does_in_process(db, items, monkeypatch):
    for package in "transformers", "fastapi", "uvicorn":
        pytest.importorskip(package)
    monkeypatch.setenv("LOCAL_API_KEY", KEY)
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    sb.run(f"hf/{name}", items[:2], data=db.path, mode="generate", max_tokens=8)
    options = "--host 127.0.0.1 --port {port} --device cpu --dtype float32"
    with serving(
        [Path(sys.executable).with_name("transformers"), "serve", name, *options.split()]
    ) as address:
        sb.run(
            f"openai-api/local/{name}",
            items[:2],
            data=db.path,
            base_url=f"{address}/v1",
            max_tokens=8,
            temperature=0,
            concurrency=1,
        )
    assert (
        db.sql(
            "select count(*), count(distinct (response, status, input_tokens)) "
            "from results group by item_id"
        ).rows()
        == [(2, 1)] * 2
    )
