"""A chat service on loopback, in four vendors' shapes, that keeps its own bill.

Its window, error texts and log-probabilities follow vLLM's source, and llama-server's real replies.
A script says what happens to each request for a prompt: an HTTP status, one of `MISHAPS`, `pause`
for a reply that must be continued, or else the stop reason to give. A status below 500 comes
before the work, and any other after it.
"""

import json
import re
import threading
import time
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from oracles import interpret

MISHAPS = ("hang up", "half", "no usage", "slow")


def tokens_of(text):
    return re.findall(r" ?[A-Za-z]+| ?\d| ?[^\w\s]+|\s", text)


def logprob_of(tokens, at):
    return -1 - zlib.crc32(repr(tokens[at - 1 : at + 1]).encode()) % 1000 / 100


def _error(status, message):
    return status, {"error": {"message": message, "type": "Error", "param": None, "code": status}}


def _overflow(server, size, budget):
    window = server.window
    start = f"This model's maximum context length is {window} tokens"
    if server.is_llama and size >= window:
        return server.refusal.format(size=size, window=window)
    if size >= window:
        return f"{start}. However, your request has {size} input tokens. Shorten the input."
    if size + budget > window and not server.is_llama:
        return (
            f"'max_tokens' or 'max_completion_tokens' is too large: {budget}. {start} "
            f"and your request has {size} input tokens ({budget} > {window} - {size})."
        )


def _first_text(part):
    if isinstance(part, list):
        return _first_text(part[0])
    if isinstance(part, dict):
        names = ("messages", "input", "contents", "prompt", "content", "parts", "text")
        return _first_text(next(part[name] for name in names if name in part))
    return part


def _anthropic(text, stop, read, written):
    stop = {"stop": "end_turn", "pause": "pause_turn"}.get(stop, stop)
    message = {"id": "1", "type": "message", "role": "assistant", "model": "mock"}
    usage = {"input_tokens": read, "output_tokens": written}
    return message | {
        "content": [{"type": "text", "text": text}],
        "stop_reason": stop,
        "usage": usage,
    }


def _events(message):
    """Anthropic's stream, whose last events have the stop reason and the output's size."""
    begun = {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    text = {"type": "text_delta", "text": message["content"][0]["text"]}
    end = {"delta": {"stop_reason": message["stop_reason"]}, "usage": message["usage"]}
    events = {
        "message_start": {"message": message | begun},
        "content_block_start": {"index": 0, "content_block": {"type": "text", "text": ""}},
        "content_block_delta": {"index": 0, "delta": text},
        "content_block_stop": {"index": 0},
        "message_delta": end,
        "message_stop": {},
    }
    return [f"event: {k}\ndata: {json.dumps(x | {'type': k})}\n\n" for k, x in events.items()]


def _gemini(text, stop, read, written):
    end = {"finishReason": stop.upper()}
    if stop == "pause":
        end = {"finishReason": "CONTINUATION", "continuationToken": "bW9yZQ=="}
    return {
        "candidates": [{"content": {"role": "model", "parts": [{"text": text}]}} | end],
        "usageMetadata": {"promptTokenCount": read, "candidatesTokenCount": written},
    }


def _responses(text, stop, read, written):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"id": "1", "type": "message", "role": "assistant", "status": "completed"}
    usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
    end = {"status": "incomplete", "incomplete_details": {"reason": stop}}
    return {"id": "1", "model": "mock", "output": [message | {"content": content}]} | {
        "usage": usage,
        **({"status": "completed"} if stop == "stop" else end),
    }


def _chat(choice, stop, read, written):
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    head = {"id": "1", "object": "chat.completion", "created": 0, "model": "mock"}
    return head | {"choices": [choice | {"index": 0, "finish_reason": stop}], "usage": usage}


def _scores(tokens):
    scored = [
        {str(zlib.crc32(x.encode())): {"logprob": logprob_of(tokens, at), "decoded_token": x}}
        for at, x in enumerate(tokens[1:], 1)
    ]
    return {"text": " ", "logprobs": None, "prompt_logprobs": [None, *scored]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = _first_text(body)
        with server.lock:
            server.bodies.append(body)
            server.flying += 1
            server.most = max(server.most, server.flying)
            script = next(
                (x for start, x in server.scripts.items() if prompt.startswith(start)), []
            )
            behaviour = script.pop(0) if script else "stop"
        time.sleep(server.delay)
        status, payload = self.answer(body, prompt, behaviour)
        time.sleep(8 if behaviour == "slow" else 0)
        with server.lock:
            server.flying -= 1
        if behaviour in ("slow", "hang up"):
            return
        streams = status == 200 and body.get("stream")
        if behaviour == "no usage" and not streams:
            payload = {name: x for name, x in payload.items() if not name.startswith("usage")}
        parts = _events(payload) if streams else json.dumps(payload)
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
        self.end_headers()
        self.wfile.write(
            "".join(parts[: len(parts) // 2] if behaviour == "half" else parts).encode()
        )

    def answer(self, body, prompt, behaviour):
        server, tokens = self.server, tokens_of(prompt)
        if isinstance(behaviour, int) and behaviour < 500:
            return _error(behaviour, f"refused for {self.headers['Authorization']} at {self.path}")
        limit = re.search(r'"max\w*[tT]okens": (\d+)', json.dumps(body))
        budget = int(limit[1]) if limit else 10**6
        if message := _overflow(server, len(tokens), budget):
            return _error(400, message)
        if server.is_llama and server.flying > 1:
            return _error(500, "Context size has been exceeded.")
        written = min(budget, server.writes)
        read = min(len(tokens), server.cuts_at) + written * len(body.get("messages", [])[1:])
        with server.lock:
            server.billed.append((read, written + server.thinks))
        if isinstance(behaviour, int):
            return _error(behaviour, "the gateway gave up")
        values = " ".join(f"{name} ?= {value};" for name, value in interpret(prompt).items())
        text, end = (
            f"ANSWER: {values}",
            ("stop" if behaviour in MISHAPS else behaviour, read, written),
        )
        shapes = {"/messages": _anthropic, ":generateContent": _gemini, "/responses": _responses}
        for path, shape in shapes.items():
            if path in self.path:
                return 200, shape(text, *end)
        message = {"role": "assistant", "content": text, "reasoning_content": server.reasoning}
        reply = _chat({"message": message} if "messages" in body else _scores(tokens), *end)
        reply["usage"]["total_tokens"] += server.thinks
        return 200, reply

    def log_message(self, *_):
        pass


def started():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    vars(server).update(lock=threading.Lock(), bodies=[], billed=[], scripts={}, flying=0, most=0)
    vars(server).update(delay=0.02, window=10**9, cuts_at=10**9, writes=7, reasoning=None)
    server.address, server.is_llama = f"http://127.0.0.1:{server.server_port}", False
    server.thinks = 0  # tokens that are billed, and show only in the total
    server.refusal = "request ({size} tokens) exceeds the available context size ({window} tokens)"
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    return server


def stand_in(monkeypatch, key):
    """A started service that every provider in these tests is pointed at. Retries do not wait."""
    from inspect_ai.model import ModelAPI
    from inspect_ai.model._providers.vllm import VLLMAPI
    from tenacity import wait_none

    server = started()
    paths = {"LOCAL": "/v1", "VLLM": "/v1", "OPENAI": "/v1", "ANTHROPIC": "", "GOOGLE": ""}
    for service, path in paths.items():
        monkeypatch.setenv(f"{service}_API_KEY", key)
        monkeypatch.setenv(f"{service}_BASE_URL", server.address + path)
    for provider in ModelAPI, VLLMAPI:
        monkeypatch.setattr(provider, "retry_wait", lambda _: wait_none())
    return server
