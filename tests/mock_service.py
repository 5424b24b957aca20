"""A chat service on loopback. Its window, error texts and log-probabilities follow vLLM's source."""

import json
import re
import threading
import time
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from oracles import interpret


def tokens_of(text):
    return re.findall(r" ?[A-Za-z]+| ?\d| ?[^\w\s]+|\s", text)


def logprob_of(tokens, at):
    return -1 - zlib.crc32(repr(tokens[at - 1 : at + 1]).encode()) % 1000 / 100


def _error(message):
    return {"error": {"message": message, "type": "BadRequestError", "param": None, "code": 400}}


def _overflow(window, size, budget):
    start = f"This model's maximum context length is {window} tokens"
    if size >= window:
        return f"{start}. However, your request has {size} input tokens. Shorten the input."
    if size + budget > window:
        return (
            f"'max_tokens' or 'max_completion_tokens' is too large: {budget}. {start} "
            f"and your request has {size} input tokens ({budget} > {window} - {size})."
        )


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = body["messages"][0]["content"] if "messages" in body else body["prompt"]
        prompt = prompt if isinstance(prompt, str) else prompt[0]["text"]
        with server.lock:
            server.bodies.append(body)
            server.flying += 1
            server.most = max(server.most, server.flying)
            script = next(
                (script for start, script in server.scripts.items() if prompt.startswith(start)), []
            )
            behaviour = script.pop(0) if script else "stop"
        time.sleep(8 if behaviour == "slow" else server.delay)
        status, payload = self.answer(body, prompt, behaviour)
        with server.lock:
            server.flying -= 1
        if behaviour != "slow":
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After", "0.01")
            self.end_headers()
            self.wfile.write(json.dumps(payload).encode())

    def answer(self, body, prompt, behaviour):
        server, tokens = self.server, tokens_of(prompt)
        if isinstance(behaviour, int):
            return behaviour, _error(f"refused for {self.headers['Authorization']}")
        budget = body.get("max_tokens") or body.get("max_completion_tokens") or 100
        if message := _overflow(server.window, len(tokens), budget):
            return 400, _error(message)
        read, written = min(len(tokens), server.cuts_at), min(budget, server.writes)
        with server.lock:
            server.billed.append((read, written))
        text = "ANSWER: " + " ".join(
            f"{name} ?= {value};" for name, value in interpret(prompt).items()
        )
        if self.path.endswith("/messages"):
            message = {
                "id": "1",
                "type": "message",
                "role": "assistant",
                "model": "mock",
                "stop_reason": "end_turn",
            }
            usage = {"input_tokens": read, "output_tokens": written}
            return 200, message | {"content": [{"type": "text", "text": text}], "usage": usage}
        choice = {"index": 0, "finish_reason": behaviour}
        if "messages" in body:
            choice["message"] = {
                "role": "assistant",
                "content": text,
                "reasoning_content": server.reasoning,
            }
        else:
            facts = [
                {"logprob": logprob_of(tokens, at), "rank": 1, "decoded_token": x}
                for at, x in enumerate(tokens)
            ]
            scored = [{str(zlib.crc32(own["decoded_token"].encode())): own} for own in facts[1:]]
            choice |= {"text": " ", "logprobs": None, "prompt_logprobs": [None, *scored]}
        usage = {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
        }
        return 200, {
            "id": "1",
            "object": "chat.completion",
            "created": 0,
            "model": "mock",
            "choices": [choice],
        } | {"usage": usage}

    def log_message(self, *_):
        pass


def started():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    vars(server).update(
        lock=threading.Lock(), bodies=[], billed=[], scripts={}, flying=0, most=0, delay=0.02
    )
    vars(server).update(window=10**9, cuts_at=10**9, writes=7, reasoning=None)
    server.address = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
