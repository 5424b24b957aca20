"""The budget, and agreement with the services: what is sent, how often, and how a reply ended."""

import base64
import json
import random

import mock_service
import pytest
from oracles import read_lines

import statebench_lite as sb
from statebench_lite.loading import vendors
from statebench_lite.models import batch_file
from statebench_lite.store.variants import without_addresses

pytest.importorskip("inspect_ai")
LOCAL, CLAUDE = "openai-api/local/mock", "anthropic/claude-sonnet-4-5"
GPT, GEMINI = "openai/gpt-5", "google/gemini-2.5-pro"
PRICE = (10, 100)


@pytest.fixture
def mock(monkeypatch):
    server = mock_service.stand_in(monkeypatch, "sk-not-a-real-key-0123456789")
    yield server
    server.shutdown()


@pytest.fixture(scope="module")
def items():
    return sb.items("traces", lengths=16, num_variables=4, samples=8, family="periodic")


def billed(mock):
    return sum(PRICE[0] * read + PRICE[1] * written for read, written in mock.billed) / 1e6


# Claude's replies are streamed from 8,192 tokens on.
@pytest.mark.parametrize(
    ("model", "max_tokens"),
    [(LOCAL, 500), ("vllm/m", 500), (GPT, 500), (CLAUDE, 500), (CLAUDE, 9000), (GEMINI, 500)],
)
def test_whatever_fails_the_bill_is_within_what_is_reported_and_the_budget(
    mock, items, tmp_path, model, max_tokens
):
    events = [400, 429, 500, 503, 504, "hang up", "half", "no usage", "pause", "pause", "stop"]
    mock.delay, stopped = 0, 0
    for seed in range(2):
        rng = random.Random(f"{model} {max_tokens} {seed}")
        mock.scripts = {item.prompt: rng.choices(events, k=rng.randint(0, 4)) for item in items}
        mock.writes, mock.billed = (max_tokens // 3 if seed else max_tokens), []
        budget = rng.uniform(2, 9) * max_tokens * PRICE[1] / 1e6
        options = {"max_tokens": max_tokens, "retries": 3, "concurrency": rng.choice([1, 3, 8])}
        report = sb.run(
            model, items, data=tmp_path / str(seed), price=PRICE, budget=budget, **options
        )
        assert 0 < billed(mock) <= report.spent + 1e-9 and report.spent <= budget
        assert report.meter.reserved == pytest.approx(0)
        stopped += report.meter.stopped
    assert stopped


@pytest.mark.parametrize("thinks", [90, 250])
def test_thinking_that_shows_only_in_the_total_is_paid_for(mock, db, items, thinks, capsys):
    mock.thinks, options = thinks, {"max_tokens": 100, "concurrency": 1}
    report = sb.run(LOCAL, items, data=db.path, price=PRICE, budget=0.075, **options)
    assert report.meter.stopped and report.spent == pytest.approx(billed(mock))
    assert report.spent <= 0.075 and ("bills more" in capsys.readouterr().err) == (thinks > 100)


def test_nothing_stored_holds_a_secret_of_the_address(mock, db, items):
    mock.scripts = {items[0].prompt: [404]}
    address = mock.address.replace("//", "//me:p@ss9word@") + "/T0KEN/v1"
    assert sb.run(LOCAL, items[:2], data=db.path, base_url=address).statuses == {
        "ok": 1,
        "error": 1,
    }
    stored = db.sql("from results, (from runs)").write_json()
    basic = base64.b64encode(b"me:p@ss9word").decode()
    assert "refused for" in stored and not any(x in stored for x in ("ss9word", "T0KEN", basic))


@pytest.mark.parametrize(
    ("model", "called", "effort"),
    [
        ("openai/azure/gpt-5", "gpt-5", "high"),
        ("openai/gpt-5.6", "gpt-5.6", "xhigh"),
        ("openai/gpt-4o", "gpt-4o", None),
        ("openai-api/local/org/m", "org/m", "max"),
        ("vllm/org/m", "org/m", "max"),
    ],
)
def test_a_batch_names_the_model_and_the_effort_as_its_service_takes_them(
    mock, db, items, tmp_path, model, called, effort
):
    path = tmp_path / "batch.jsonl"
    report = sb.run(model, items[:1], data=db.path, reasoning_effort="max", batch_file=path)
    (written,) = read_lines(path)
    assert (written["body"]["model"], written["body"].get("reasoning_effort")) == (called, effort)
    assert report.model == (f"{model} ({effort})" if effort else model) and not mock.bodies


@pytest.mark.parametrize("model", [CLAUDE, GEMINI])
def test_continuations_and_refusals_cost_what_was_billed(mock, db, items, model):
    mock.scripts = {items[0].prompt: [429, "pause", "pause"], items[1].prompt: [400]}
    options = {"data": db.path, "price": PRICE, "max_tokens": 1000}
    report = sb.run(model, items[:2], **options)
    assert report.statuses == {"ok": 1, "error": 1} and len(mock.billed) == 3
    assert report.spent == pytest.approx(billed(mock)) and not report.meter.estimated

    mock.scripts, mock.billed, mock.writes = {items[1].prompt: ["pause"] * 50}, [], 1000
    assert "1 requests left" in str(sb.run(model, items[:2], budget=0.3, **options))
    assert len(mock.billed) == 2


@pytest.mark.parametrize("model", [LOCAL, "vllm/m", GPT, CLAUDE, GEMINI])
def test_a_failing_request_is_sent_once_and_once_for_each_retry(mock, db, items, model):
    mock.scripts = {items[0].prompt: ["hang up", *[504] * 50]}
    report = sb.run(model, items[:1], data=db.path, retries=2, max_tokens=1000, price=(0, 100))
    assert len(mock.bodies) == 3 and report.spent == pytest.approx(0.3)
    assert "gateway" in report.last_error


def test_a_stream_that_breaks_off_is_an_error_and_costs_its_bound(mock, db, items):
    mock.scripts = {items[0].prompt: ["half"]}
    report = sb.run(CLAUDE, items[:1], data=db.path, price=(0, 100), max_tokens=9000, retries=0)
    assert report.statuses == {"error": 1} and report.spent == pytest.approx(0.9)


def test_a_server_that_is_down_costs_nothing(mock, db, items):
    mock.shutdown()
    mock.socket.close()
    report = sb.run(LOCAL, items[:1], data=db.path, retries=1, price=PRICE)
    assert report.statuses == {"error": 1} and report.spent == 0


@pytest.mark.parametrize("model", [LOCAL, GPT, CLAUDE, GEMINI])
def test_a_stop_reason_that_we_do_not_know_is_an_error(mock, db, items, model):
    mock.scripts = {items[0].prompt: ["some_new_reason"]}
    report = sb.run(model, items[:2], data=db.path, max_tokens=99)
    assert report.statuses == {"ok": 1, "error": 1}
    assert "some_new_reason" in report.last_error.lower()


def test_of_the_sdks_stop_reasons_only_the_natural_ends_are_ok():
    from anthropic.types import StopReason
    from google.genai.types import FinishReason

    reasons = [*StopReason.__args__, *(reason.name for reason in FinishReason)]
    whole = {reason for reason in reasons if vendors.status_of(reason) == "ok"}
    assert whole == {"end_turn", "stop_sequence", "tool_use", "STOP"}


@pytest.mark.parametrize("model", [LOCAL, GPT, "openai/gpt-4o", CLAUDE, GEMINI])
def test_a_temperature_is_recorded_only_if_it_was_sent(mock, db, items, model, capsys):
    sb.run(model, items[:1], data=db.path, temperature=0.25, max_tokens=99, dry_run=True)
    assert not mock.bodies
    sb.run(model, items[:1], data=db.path, temperature=0.25, max_tokens=99)
    was_sent = '"temperature": 0.25' in json.dumps(mock.bodies)
    assert ("0.25" in db.sql("select variant from results").item()) == was_sent
    assert ("does not send --temperature" in capsys.readouterr().err) != was_sent
    assert was_sent == (model not in (GPT, CLAUDE))


@pytest.mark.parametrize("model", [CLAUDE, "anthropic/claude-opus-4-6"])
def test_an_anthropic_batch_asks_as_a_live_request_does(mock, db, items, tmp_path, model):
    options = {"data": db.path, "temperature": 0.5, "reasoning_effort": "low", "max_tokens": 8000}
    sb.run(model, items[:1], batch_file=tmp_path / "batch.jsonl", **options)
    sb.run(model, items[:1], **options)
    (written,), (sent,) = read_lines(tmp_path / "batch.jsonl"), mock.bodies
    for name in "temperature", "thinking", "output_config", "max_tokens":
        assert written["params"].get(name) == sent.get(name)
    assert sent["thinking"]["type"] == ("enabled" if model == CLAUDE else "adaptive")
    with pytest.raises(sb.InputError, match="--max-tokens must be larger"):
        sb.run(CLAUDE, items, **options | {"max_tokens": 1000})


@pytest.mark.parametrize(("most_requests", "most_bytes"), [(3, 10**6), (100, 2500)])
def test_a_batch_is_split_at_the_limits(
    mock, db, items, tmp_path, monkeypatch, most_requests, most_bytes
):
    sb.run(GPT, items, data=db.path, batch_file=tmp_path / "whole.jsonl")
    small = batch_file.SERVICES["openai"]._replace(
        most_requests=most_requests, most_bytes=most_bytes
    )
    monkeypatch.setitem(batch_file.SERVICES, "openai", small)
    report = sb.run(GPT, items, data=db.path, batch_file=tmp_path / "split.jsonl")
    parts = [path.read_bytes() for path in report.batch_files]
    assert b"".join(parts) == (tmp_path / "whole.jsonl").read_bytes() and 1 < len(parts) < 8
    assert all(0 < x.count(b"\n") <= most_requests and len(x) <= most_bytes for x in parts)
    assert "split.part2.jsonl" in str(report)


def test_what_fits_llama_server_alone_is_answered(mock, db, items, capsys):
    mock.is_llama, mock.delay = True, 0.1
    assert sb.run(LOCAL, items[:4], data=db.path).statuses == {"ok": 4}
    assert len(mock.bodies) <= 8 and "one at a time" in capsys.readouterr().err
    mock.window = 50  # a slot's share
    assert sb.run(LOCAL, items[4:5], data=db.path, context=4096).statuses == {"error": 1}
    assert sb.run(LOCAL, items[4:5], data=db.path).statuses == {"too_long": 1}
    assert "--parallel" in capsys.readouterr().err
    mock.refusal, mock.bodies = "the request exceeds the available context size", []
    assert sb.run(LOCAL, items[5:6], data=db.path).statuses == {"too_long": 1}
    assert len(mock.bodies) == 1


@pytest.mark.parametrize("model", [LOCAL, "vllm/m"])
def test_servers_are_apart_unless_the_user_says_otherwise(mock, db, items, model):
    other = mock_service.started()
    first, second = f"{mock.address}/v1", f"{other.address}/v1"

    def asked(address, **options):
        return sb.run(model, items[:1], data=db.path, base_url=address, **options).requests

    assert [asked(first), asked(second, server=first), asked(second)] == [1, 0, 1]
    assert [asked(first, server="lab"), asked(second, server="lab")] == [1, 0]
    other.shutdown()
    shown = {without_addresses(x) for x in db.sql("select variant from results")["variant"]}
    assert len(shown) == 3 and "max_tokens=16384, server=lab" in shown
    assert all("max_tokens=16384" in x and "127.0.0.1" not in x for x in shown)
