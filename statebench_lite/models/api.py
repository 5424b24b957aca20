"""Any model that Inspect reaches: OpenAI, Anthropic, Gemini, vLLM, Ollama, or another OpenAI-compatible server."""

import asyncio
import math
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from statebench_lite import vendors
from statebench_lite.errors import InputError, missing_extra
from statebench_lite.models import Deliver, Model, Request, Settings
from statebench_lite.models.function import run_to_end
from statebench_lite.records import Item, Reply, Row, without_secrets
from statebench_lite.suites.grading import chat_prompt
from statebench_lite.tokens import shared_prefix

try:
    from inspect_ai.model import GenerateConfig, get_model
except ImportError:
    raise missing_extra("api", "running a model behind an API") from None

_GIVE_UP_AFTER = (
    10  # errors with no reply at all: the key, the address or the model's name is wrong
)
_RANKING_PROVIDER = "vllm-completions/"
# How servers state their window, and the size of a prompt that they turn down.
_WINDOW = re.compile(
    r"(?:maximum (?:context|model) length (?:is|of)|context length is only|max_model_len=(?:\w+=)?) ?(\d+)"
)
_PROMPT_SIZE = re.compile(
    r"(\d+) (?:in the messages|in (?:the|your) prompt|input tokens|tokens in the messages)"
)
_MENTIONS_OUTPUT = re.compile(
    r"max_tokens|max_completion_tokens|in the completion|for the completion|output tokens"
)


def _cause(error: Any) -> str:
    while (attempt := getattr(error, "last_attempt", None)) or (
        error.__cause__ and not str(error)
    ):  # Inspect's retries
        error = attempt.exception() if attempt else error.__cause__
    text = re.sub(
        r"\[/?(?:bold|blue|red)[a-z ]*\]", "", " ".join(without_secrets(str(error)).split())
    )
    return f"{type(error).__name__}: {text if len(text) < 700 else f'{text[:100]} … {text[-600:]}'}"


def _never_retry_timeouts(client: Any, seconds: int) -> None:
    """A request that timed out may still be billed, and Inspect would send it again where the meter cannot see."""
    generate = client.api.generate

    async def generate_in_time(*arguments: Any, **options: Any) -> Any:
        try:
            return await asyncio.wait_for(generate(*arguments, **options), seconds)
        except Exception as error:
            if "Timeout" not in type(error).__name__:  # every provider has its own kind
                raise
        raise RuntimeError(
            f"timeout: no reply within {seconds} seconds, or within the provider's own limit"
        )

    client.api.generate = generate_in_time


def _keep_raw_response(client: Any) -> None:
    """Inspect maps a stop reason it does not know, such as vLLM's `abort`, to `unknown`. The raw one tells more."""
    generate = client.api.generate

    async def generate_and_keep(*arguments: Any, **options: Any) -> Any:
        result = await generate(*arguments, **options)
        if isinstance(result, tuple) and not isinstance(result[0], Exception):
            choices = (result[1].response or {}).get("choices") or [{}]
            result[0].metadata = (result[0].metadata or {}) | {
                "finish_reason": choices[0].get("finish_reason")
            }
        return result

    client.api.generate = generate_and_keep


class _Asker:
    def __init__(self, client: Any, settings: Settings) -> None:
        self.client, self.settings = client, settings

    async def _send(self, text: str, **config: Any) -> tuple[Reply, Any]:
        try:
            output = await self.client.generate(
                text, tools=[], cache=False, config=GenerateConfig(**config)
            )
        except Exception as error:  # every provider has its own kinds
            return vendors.failure(_cause(error)), None
        body = output.model_dump()
        for choice in body["choices"]:
            if choice["stop_reason"] == "unknown":
                choice["stop_reason"] = (output.metadata or {}).get("finish_reason")
        return vendors.inspect_replies(body)[0], output

    async def write(self, item: Item) -> Reply:
        """A prompt that fits is never too long: if the output budget is what overflows, it is cut to the room left."""
        text = chat_prompt(item, self.settings.mode)
        budget = self.settings.output_budget(text)
        while True:
            reply, _ = await self._send(text, max_tokens=budget)
            message = reply.error or ""
            window, size = _WINDOW.search(message), _PROMPT_SIZE.search(message)
            overflowed = reply.reply_status == "too_long" or (
                window and _MENTIONS_OUTPUT.search(message)
            )
            if not overflowed:
                return replace(reply, max_tokens=budget)
            room = (
                int(window[1]) - int(size[1])
                if window and size and "at least" not in message
                else budget // 2
            )
            if budget == 1 or room < 1 or not _MENTIONS_OUTPUT.search(message):
                return replace(reply, reply_status="too_long", max_tokens=budget)
            budget = min(room, budget - 1) if room < budget else budget // 2

    async def rank(self, item: Item) -> Reply:
        """The report's ranking: each choice's log-probability after the prompt, from vLLM's `prompt_logprobs`."""
        scored = []
        for text in _ranking_prompts(item):
            reply, output = await self._send(text, max_tokens=1, prompt_logprobs=1)
            if reply.reply_status in ("error", "too_long"):
                return reply
            if not (found := output.choices[0].prompt_logprobs):
                return vendors.failure(
                    "the server gave no prompt_logprobs, which ranking by likelihood needs"
                )
            scored.append(found.content)
            self.settings.meter.spent += self.settings.meter.dollars(reply.input_tokens or 0, 1)
        prompt, *wholes = scored
        start = shared_prefix(*([token.token for token in tokens] for tokens in scored))
        sums = [sum(token.logprob for token in whole[start:]) for whole in wholes]
        if not all(map(math.isfinite, sums)):
            return vendors.failure("the server's scores are not finite numbers")
        # The first token has no log-probability, so it is not among these.
        return Reply(
            logprobs=sums,
            choice_tokens=[len(whole) - start for whole in wholes],
            input_tokens=len(prompt) + 1,
        )


def _ranking_prompts(item: Item, mode: str = "choice") -> list[str]:
    """The prompt alone, which tells where the choices begin, and then with each choice."""
    return [
        (item.prompt or "").rstrip(),
        *(f"{item.prompt} {choice}" for choice in item.choices or []),
    ]


async def _ask_all(
    client: Any, ranks: bool, settings: Settings, requests: Iterable[Request], deliver: Deliver
) -> None:
    asker, meter, waiting = _Asker(client, settings), settings.meter, iter(requests)
    flying: set[asyncio.Task[None]] = set()
    errors = answered = 0

    async def ask(request: Request, most: float) -> None:
        nonlocal errors, answered
        reply = replace(
            await (asker.rank if ranks else asker.write)(request.item), mode=settings.mode
        )
        if ranks:  # each of its requests is charged as it comes back
            meter.reserved -= most
        else:
            meter.settle(most, reply, may_be_billed="timeout" in (reply.error or "").lower())
        deliver([(request, reply)])
        errors += reply.reply_status == "error"
        answered += reply.reply_status != "error"

    async def one_lands() -> None:
        landed, _ = await asyncio.wait(flying, return_when=asyncio.FIRST_COMPLETED)
        flying.difference_update(landed)
        for task in landed:
            task.result()

    try:
        for request in waiting:
            texts = (
                _ranking_prompts(request.item)
                if ranks
                else [chat_prompt(request.item, settings.mode)]
            )
            most = sum(
                meter.dollars(settings.token_bound(text), 1 if ranks else settings.max_tokens)
                for text in texts
                if meter.price
            )
            while len(flying) >= settings.concurrency:
                await one_lands()
            while not (has_room := meter.reserve(most)) and flying:
                await one_lands()
            meter.stopped = not has_room
            if meter.stopped or (errors >= _GIVE_UP_AFTER and not answered):
                break
            flying.add(asyncio.create_task(ask(request, most)))
        while flying:
            await one_lands()
    finally:
        for task in flying:
            task.cancel()
        await client.api.aclose()


def load(name: str, settings: Settings) -> Model:
    if settings.prefill or not settings.bos:
        raise InputError("--prefill and --no-bos are for hf/ models")
    ranks = name.startswith(_RANKING_PROVIDER) and settings.mode == "choice"
    chosen: Row = {
        key: getattr(settings, key) for key in ("max_tokens", "reasoning_effort", "temperature")
    }
    limits = {
        "max_retries": settings.retries,
        "attempt_timeout": None if settings.meter.price else settings.timeout,
        "max_connections": settings.concurrency,
    }
    try:  # No prompt is sent twice in a row, and Anthropic charges a quarter more for writing one to its cache.
        config = GenerateConfig(**chosen, **limits, cache_prompt=False)
    except ValueError as error:
        raise InputError(f"the settings are not valid: {_cause(error)}") from None

    def connect(api_key: str | None = None) -> Any:
        try:
            return get_model(
                name, config=config, base_url=settings.base_url, api_key=api_key, memoize=False
            )
        except Exception as error:
            raise InputError(f"cannot use the model {name}: {_cause(error)}") from None

    def answer(requests: Iterable[Request], deliver: Deliver) -> None:
        _keep_raw_response(client := connect())
        if settings.meter.price:
            _never_retry_timeouts(client, settings.timeout)
        run_to_end(_ask_all(client, ranks, settings, requests, deliver))

    # Two servers may offer different models under one name. A dry run needs neither a key nor an address.
    try:
        address = connect("placeholder").api.base_url
    except InputError as error:
        if "BASE_URL" not in str(error):
            raise
        address = None
    if name.startswith(
        _RANKING_PROVIDER
    ):  # its client learns the address only with the first request
        address = address or settings.base_url or os.environ.get("VLLM_BASE_URL")
    identity = ({} if ranks else chosen) | {"base_url": address and without_secrets(address)}
    identity |= {"context": settings.context} if settings.context and not ranks else {}
    label = f"{name} ({settings.reasoning_effort})" if settings.reasoning_effort else name
    model = Model(label, "measured", identity, answer, packages=["inspect-ai"], varies=not ranks)
    return replace(model, prompts=_ranking_prompts) if ranks else model
