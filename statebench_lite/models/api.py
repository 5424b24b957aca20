"""Any model that Inspect reaches: OpenAI, Anthropic, Gemini, vLLM, Ollama, or another OpenAI-compatible server."""

import asyncio
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from statebench_lite.errors import InputError, missing_extra
from statebench_lite.models import Deliver, Model, Settings
from statebench_lite.records import STOP_STATUSES, Item, Reply, without_secrets
from statebench_lite.suites.grading import chat_prompt

try:
    from inspect_ai.model import GenerateConfig, get_model
except ImportError:
    raise missing_extra("api", "running a model behind an API") from None

_GIVE_UP_AFTER = 10  # errors with no reply at all: the key, the address or the model's name is wrong


def _cause(error: Any) -> str:
    while (attempt := getattr(error, "last_attempt", None)) or (
        error.__cause__ and not str(error)
    ):  # Inspect's retries
        error = attempt.exception() if attempt else error.__cause__
    text = re.sub(r"\[/?(?:bold|blue|red)[a-z ]*\]", "", " ".join(without_secrets(str(error)).split()))
    return f"{type(error).__name__}: {text if len(text) < 500 else f'{text[:100]} … {text[-400:]}'}"


async def _ask(client: Any, item: Item, mode: str) -> Reply:
    try:
        output = await client.generate(chat_prompt(item, mode), tools=[], cache=False)
    except Exception as error:  # every provider has its own kinds
        return Reply(mode, reply_status="error", error=_cause(error))
    if not output.choices:
        return Reply(mode, reply_status="error", error=without_secrets(output.error or "the reply was empty"))
    reply = Reply(mode, response=output.completion, reply_status=STOP_STATUSES.get(output.stop_reason, "ok"))
    if any(getattr(part, "refusal", False) for part in output.message.content):
        reply.reply_status = "refused"
    if usage := output.usage:
        reply.input_tokens = (
            usage.input_tokens + (usage.input_tokens_cache_read or 0) + (usage.input_tokens_cache_write or 0)
        )
        reply.output_tokens, reply.reasoning_tokens = usage.output_tokens, usage.reasoning_tokens
    if reply.reply_status == "too_long" and reply.output_tokens:  # the context ran out while it wrote
        reply.reply_status = "truncated"
    return reply


def load(name: str, settings: Settings) -> Model:
    chosen = {key: getattr(settings, key) for key in ("max_tokens", "reasoning_effort", "temperature")}
    limits = {
        "max_retries": settings.retries,
        "attempt_timeout": settings.timeout,
        "max_connections": settings.concurrency,
    }
    try:
        config = GenerateConfig(**chosen, **limits)
    except ValueError as error:
        raise InputError(f"the settings are not valid: {_cause(error)}") from None

    def connect(api_key: str | None = None) -> Any:
        try:
            return get_model(name, config=config, base_url=settings.base_url, api_key=api_key, memoize=False)
        except Exception as error:
            raise InputError(f"cannot use the model {name}: {_cause(error)}") from None

    async def ask_all(items: Iterable[Item], deliver: Deliver) -> None:
        client, waiting = connect(), iter(items)
        errors = answered = 0

        async def work() -> None:
            nonlocal errors, answered
            for item in waiting:
                reply = await _ask(client, item, settings.mode)
                deliver([(item, reply)])
                errors += reply.reply_status == "error"
                answered += reply.reply_status != "error"
                if errors >= _GIVE_UP_AFTER and not answered:
                    return

        try:
            await asyncio.gather(*(work() for _ in range(settings.concurrency)))
        finally:
            await client.api.aclose()

    def answer(items: Iterable[Item], deliver: Deliver) -> None:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return asyncio.run(ask_all(items, deliver))
        with ThreadPoolExecutor(1) as thread:  # a notebook already runs a loop
            return thread.submit(asyncio.run, ask_all(items, deliver)).result()

    # Two servers may offer different models under one name. A placeholder key lets a dry run work without one.
    address = connect("placeholder").api.base_url
    identity = chosen | {"base_url": address and without_secrets(address)}
    label = f"{name} ({settings.reasoning_effort})" if settings.reasoning_effort else name
    return Model(label, "measured", identity, answer, packages=["inspect-ai"])
