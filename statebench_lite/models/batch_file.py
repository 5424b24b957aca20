"""Requests in the shape of OpenAI's or Anthropic's batch API. `load` takes their results back."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from statebench_lite import files
from statebench_lite.errors import InputError
from statebench_lite.models import Request, Settings
from statebench_lite.records import Row
from statebench_lite.suites.grading import chat_prompt


def _openai(model: str, messages: list[Row], settings: Settings) -> Row:
    body = {"model": model, "messages": messages, "max_completion_tokens": settings.max_tokens}
    chosen = {"reasoning_effort": settings.reasoning_effort, "temperature": settings.temperature}
    body |= {name: value for name, value in chosen.items() if value is not None}
    return {"method": "POST", "url": "/v1/chat/completions", "body": body}


def _anthropic(model: str, messages: list[Row], settings: Settings) -> Row:
    params = {"model": model, "messages": messages, "max_tokens": settings.max_tokens}
    if settings.temperature is not None:
        params["temperature"] = settings.temperature
    if settings.reasoning_effort:
        params |= {
            "thinking": {"type": "adaptive"},
            "output_config": {"effort": settings.reasoning_effort},
        }
    return {"params": params}


_SHAPES = {"openai": _openai, "openai-api": _openai, "vllm": _openai, "anthropic": _anthropic}


def check(name: object, path: Path) -> None:
    if str(name).partition("/")[0] not in _SHAPES:
        raise InputError(
            f"--batch-file is for models named {', '.join(f'{kind}/…' for kind in _SHAPES)}, not {name}"
        )
    if path.suffix != ".jsonl":
        raise InputError(f"{path}: a batch file's name must end in .jsonl")


def write(path: Path, name: str, requests: Iterable[Request], settings: Settings, tag: str) -> None:
    provider, _, model = name.partition("/")
    model = model.partition("/")[2] if provider == "openai-api" else model
    with (
        files.replacing(path) as temporary,
        temporary.open("w", encoding="utf-8", newline="\n") as file,
    ):
        for request in requests:
            custom_id = f"{request.item.item_id}-s{request.sample}-{tag}"
            if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", custom_id):
                raise InputError(
                    f"the id {request.item.item_id} is too long for a batch, or has more than letters, digits, _ and -"
                )
            text = chat_prompt(request.item, settings.mode)
            fitted = replace(settings, max_tokens=settings.output_budget(text))
            body = _SHAPES[provider](model, [{"role": "user", "content": text}], fitted)
            file.write(json.dumps({"custom_id": custom_id, **body}) + "\n")
