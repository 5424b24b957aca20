"""Models behind an API: a mock on loopback for the failures, and a real server for the rest."""

import json
import subprocess
import sys
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from conftest import COMMAND, ROOT
from oracles import interpret, write_lines
from servers import serving

import statebench_lite as sb

pytest.importorskip("inspect_ai")
KEY = "sk-not-a-real-key-0123456789"
MODEL = "openai-api/local/mock"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = body["messages"][0]["content"]
        with server.lock:
            server.bodies.append(body)
            server.flying += 1
            server.most = max(server.most, server.flying)
            script = next((script for start, script in server.scripts.items() if prompt.startswith(start)), [])
            behaviour = script.pop(0) if script else "stop"
        time.sleep(8 if behaviour == "slow" else server.delay)
        text = "ANSWER: " + " ".join(f"{name} ?= {value};" for name, value in interpret(prompt).items())
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": behaviour}
        usage = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
        payload = {
            "id": "1",
            "object": "chat.completion",
            "created": 0,
            "model": "mock",
            "choices": [choice],
            "usage": usage,
        }
        if isinstance(behaviour, int):
            payload = {"error": {"message": f"refused for {self.headers['Authorization']}"}}
        with server.lock:
            server.flying -= 1
        if behaviour != "slow":
            self.send_response(behaviour if isinstance(behaviour, int) else 200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After", "0.01")
            self.end_headers()
            self.wfile.write(json.dumps(payload).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def mock(monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    vars(server).update(lock=threading.Lock(), bodies=[], scripts={}, flying=0, most=0, delay=0.02)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("LOCAL_API_KEY", KEY)
    monkeypatch.setenv("LOCAL_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
    yield server
    server.shutdown()


@pytest.fixture(scope="module")
def items():
    return sb.items("traces", lengths=16, num_variables=4, samples=12, family="periodic")


def test_failures_are_retried_or_recorded(mock, db, items):
    scripts = [["slow"] * 2, [429], [500], ["length"], ["content_filter"], [500] * 9, [400]]
    mock.scripts = {item.prompt: script for item, script in zip(items, scripts, strict=False)}
    options = {"data": db.path, "retries": 1, "max_tokens": 99, "concurrency": 8}
    assert sb.run(MODEL, items[1:], **options).statuses == {"ok": 7, "truncated": 1, "refused": 1, "error": 2}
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


def test_after_a_kill_only_the_missing_are_asked(mock, db, items, cli, tmp_path):
    write_lines(tmp_path / "items.jsonl", [item.row() for item in items])
    mock.delay, arguments = 0.3, ["run", MODEL, "items.jsonl", "--concurrency", "1"]
    process = subprocess.Popen([*COMMAND, *arguments], cwd=tmp_path, stderr=subprocess.DEVNULL)
    while len(mock.bodies) < 5 and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert db.sql("select count(*) from results").item() >= 4
    cli(*arguments)
    assert db.summary("model")["correct"].item() == 12
    assert sum(Counter(body["messages"][0]["content"] for body in mock.bodies).values()) <= 13


def test_the_inspect_recipe(mock, db, items, tmp_path):
    path = write_lines(tmp_path / "items.jsonl", [item.row() for item in items[:3]])
    options = ["-T", f"items={path}", "--model", MODEL, "--log-dir", tmp_path / "logs", "--display", "none"]
    subprocess.run(
        [sys.executable, "-m", "inspect_ai", "eval", "inspect_task.py", *options], cwd=ROOT / "docs/recipes", check=True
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
    with serving([Path(sys.executable).with_name("transformers"), "serve", name, *options.split()]) as address:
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
        db.sql("select count(*), count(distinct (response, status, input_tokens)) from results group by item_id").rows()
        == [(2, 1)] * 2
    )
