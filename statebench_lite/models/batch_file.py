"""Requests in the shape of OpenAI's or Anthropic's batch API. `load` takes their results back."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from statebench_lite import files
from statebench_lite.errors import InputError, warn
from statebench_lite.models import Model, Request, Settings
from statebench_lite.records import Row
from statebench_lite.suites.grading import chat_prompt

# Services and models differ in these, so they are taken from the request that Inspect would send.
_AS_SENT = ("model", "temperature", "reasoning_effort", "thinking", "output_config")
_ENVELOPE = 100  # bytes for what a client puts round a file's lines


def _openai(body: Row, max_tokens: int) -> Row:
    body |= {"max_completion_tokens": max_tokens}
    return {"method": "POST", "url": "/v1/chat/completions", "body": body}


def _anthropic(body: Row, max_tokens: int) -> Row:
    if "thinking" in body:  # its other fields may need a beta header, which a file cannot carry
        kept = ("type", "budget_tokens", "display")
        body["thinking"] = {name: x for name, x in body["thinking"].items() if name in kept}
    return {"params": body | {"max_tokens": max_tokens}}


class _Service(NamedTuple):
    shape: Callable[[Row, int], Row]
    most_requests: int  # in one file
    most_bytes: int


_OPENAI = _Service(_openai, 50_000, 200_000_000)
SERVICES = dict.fromkeys(("openai", "openai-api", "vllm"), _OPENAI)
SERVICES["anthropic"] = _Service(_anthropic, 100_000, 256_000_000)


def check(name: object, path: Path) -> None:
    """Refuses a model or a file name that cannot make a batch."""
    if str(name).partition("/")[0] not in SERVICES:
        kinds = ", ".join(f"{kind}/…" for kind in SERVICES)
        raise InputError(f"--batch-file is for models named {kinds}, not {name}")
    if path.suffix != ".jsonl":
        raise InputError(f"{path}: a batch file's name must end in .jsonl")


def lines(
    name: str, model: Model, requests: Iterable[Request], settings: Settings, tag: str
) -> Iterator[bytes]:
    """One line for each request. `tag` ties its result to the run."""
    shape, sample = SERVICES[name.partition("/")[0]].shape, model.sample_request
    if "model" not in sample:
        raise InputError(f"Inspect makes no request for {name} with these settings")
    shared = {field: sample[field] for field in _AS_SENT if field in sample}
    for request in requests:
        custom_id = f"{request.item.item_id}-s{request.sample}-{tag}"
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", custom_id):
            raise InputError(
                f"the id {request.item.item_id} is too long for a batch, "
                "or has more than letters, digits, _ and -"
            )
        text = chat_prompt(request.item, settings.mode)
        body = shared | {"messages": [{"role": "user", "content": text}]}
        shaped = shape(body, settings.output_budget(text))
        yield (json.dumps({"custom_id": custom_id, **shaped}) + "\n").encode()


def _part(path: Path, number: int) -> Path:
    return path.with_stem(f"{path.stem}.part{number}") if number > 1 else path


def write(path: Path, name: str, lines: Iterable[bytes]) -> list[Path]:
    """Writes `NAME.jsonl`, and what the service's limits leave over to `NAME.part2.jsonl`."""
    _, most_requests, most_bytes = SERVICES[name.partition("/")[0]]
    paths: list[Path] = []
    with ExitStack() as stack:  # no file appears unless all do

        def begin() -> Callable[[bytes], int]:
            paths.append(_part(path, len(paths) + 1))
            temporary = stack.enter_context(files.replacing(paths[-1]))
            return stack.enter_context(temporary.open("wb")).write

        add, count, size = begin(), 0, _ENVELOPE
        for line in lines:
            needed = len(line) + 1  # in a JSON list, a comma and a space stand for the line's end
            if _ENVELOPE + needed > most_bytes:
                raise InputError(f"one request is larger than a batch of {most_bytes:,} bytes")
            if count == most_requests or size + needed > most_bytes:
                add, count, size = begin(), 0, _ENVELOPE
            add(line)
            count, size = count + 1, size + needed
    if (stale := _part(path, len(paths) + 1)).exists():
        warn(f"{stale} and any later parts are left from an earlier batch. Do not send them again")
    return paths
