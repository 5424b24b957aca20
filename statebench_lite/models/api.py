"""Any model that Inspect reaches: a vendor's, or one on an OpenAI-compatible server."""

import asyncio
import math
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from statebench_lite.errors import InputError, missing_extra, warn
from statebench_lite.loading import vendors
from statebench_lite.models import Deliver, Model, Request, Settings
from statebench_lite.models.function import run_to_end
from statebench_lite.records import Item, Reply, Row, without_secrets
from statebench_lite.store.variants import server_settings
from statebench_lite.suites.grading import chat_prompt
from statebench_lite.suites.tokens import shared_prefix

try:
    from inspect_ai.model import GenerateConfig, get_model
except ImportError:
    raise missing_extra("api", "running a model behind an API") from None

from statebench_lite.models.wire import Call, Gate, NoRetry, OutOfBudget, rehearse

_GIVE_UP_AFTER = 10  # errors with no reply at all: the key, the address or the name is wrong
_RANKING_PROVIDER = "vllm-completions/"
# How servers state their window, and the size of a prompt that they turn down.
_WINDOW = re.compile(
    r"(?:maximum (?:context|model) length (?:is|of)|context length is only"
    r"|max_model_len=(?:\w+=)?|available context size \() ?(\d+)"
)
_PROMPT_SIZE = re.compile(
    r"(\d+) (?:in the messages|in (?:the|your) prompt|input tokens|tokens in the messages"
    r"|tokens\) exceeds)"
)
_MENTIONS_OUTPUT = re.compile(
    r"max_tokens|max_completion_tokens|in the completion|for the completion|output tokens"
)
_SLOTS = (
    "llama-server divides its context among its --parallel slots, so a prompt that it turns down "
    "may fit the model. Start it with --parallel 1 or a larger --ctx-size, and pass that size as "
    "--context"
)


def _cause(error: Any) -> str:
    """An error's text without Inspect's wrapping: that quotes the request, `max_tokens` and all."""
    while (last := getattr(error, "last_attempt", None)) or (
        error.__cause__ and (hasattr(error, "provider_message") or not str(error))
    ):
        error = last.exception() if last else error.__cause__
    text = " ".join(without_secrets(str(error)).split())
    text = re.sub(r"\[/?(?:bold|blue|red)[a-z ]*\]", "", text)
    text = text if len(text) < 700 else f"{text[:100]} … {text[-600:]}"
    return text if isinstance(error, NoRetry) else f"{type(error).__name__}: {text}"


def _ranking_prompts(item: Item, mode: str = "choice") -> list[str]:
    """The prompt alone, which tells where the choices begin, and then with each choice."""
    return [(item.prompt or "").rstrip(), *(f"{item.prompt} {x}" for x in item.choices or [])]


class _Asker:
    def __init__(self, client: Any, settings: Settings, ranks: bool) -> None:
        self.address = settings.base_url or client.api.base_url or ""
        self.gate, self.settings = Gate(client, settings), settings
        self.reply_to = self._rank if ranks else self._write
        self.has_slots = False

    async def _send(self, text: str, max_tokens: int, **options: Any) -> tuple[Reply, Any]:
        meter = self.settings.meter
        call = Call(self.settings.token_bound(text) if meter.price else 0, max_tokens)
        try:
            output = await self.gate.send(call, text, **options)
        except OutOfBudget:
            if not call.failure:  # there is nothing to store
                raise
            return vendors.failure(_cause(call.failure)), None
        except Exception as error:  # every provider has its own kinds
            return vendors.failure(_cause(error)), None
        return vendors.inspect_replies(output.model_dump(), call.raw)[0], output

    async def _write(self, item: Item) -> Reply:
        """If the output budget is what overflows, it is cut to the room that is left."""
        text = chat_prompt(item, self.settings.mode)
        budget = self.settings.output_budget(text)
        while True:
            reply = replace((await self._send(text, budget))[0], max_tokens=budget)
            message = reply.error or ""
            window, size = _WINDOW.search(message), _PROMPT_SIZE.search(message)
            blames_output = _MENTIONS_OUTPUT.search(message)
            if reply.reply_status != "too_long" and not (window and blames_output):
                return reply
            self.has_slots |= "available context size" in message
            if window and size and int(window[1]) <= int(size[1]) < (self.settings.context or 0):
                error = f"the server's window is smaller than --context says: {message}"
                return replace(reply, reply_status="error", error=error)
            room = budget // 2
            if window and size and "at least" not in message:
                room = int(window[1]) - int(size[1])
            if budget == 1 or room < 1 or not blames_output:
                return replace(reply, reply_status="too_long")
            budget = room if room < budget else budget // 2

    async def _rank(self, item: Item) -> Reply:
        """Each choice's log-probability after the prompt, from vLLM's `prompt_logprobs`."""
        scored = []
        for text in _ranking_prompts(item):
            reply, output = await self._send(text, 1, prompt_logprobs=1)
            if reply.reply_status in ("error", "too_long"):
                return reply
            if not (found := output.choices[0].prompt_logprobs):
                return vendors.failure(
                    "the server gave no prompt_logprobs, which ranking by likelihood needs"
                )
            scored.append(found.content)
        prompt, *wholes = scored
        start = shared_prefix(*([token.token for token in tokens] for tokens in scored))
        sums = [sum(token.logprob for token in whole[start:]) for whole in wholes]
        if not all(map(math.isfinite, sums)):
            return vendors.failure("the server's scores are not finite numbers")
        counts = [len(whole) - start for whole in wholes]
        # The first token has no log-probability, so it is not among these.
        return Reply(logprobs=sums, choice_tokens=counts, input_tokens=len(prompt) + 1)


async def _ask_all(asker: _Asker, requests: Iterable[Request], deliver: Deliver) -> None:
    settings, waiting = asker.settings, iter(requests)
    flying: set[asyncio.Task[None]] = set()
    crowded_out: list[Request] = []
    limit, errors, answered = settings.concurrency, 0, 0

    async def ask(request: Request, alone: bool) -> None:
        nonlocal limit, errors, answered
        try:
            reply = await asker.reply_to(request.item)
        except OutOfBudget:
            return
        if vendors.is_crowded_out(reply.error or "") and not alone:
            if limit > 1:
                warn("the server's requests share one context, so the rest go one at a time")
            limit = 1
            crowded_out.append(request)
            return
        error = reply.error and without_secrets(reply.error, asker.address)
        deliver([(request, replace(reply, mode=settings.mode, error=error))])
        errors += reply.reply_status == "error"
        answered += reply.reply_status != "error"

    try:
        while True:
            goes_on = not settings.meter.stopped and (answered or errors < _GIVE_UP_AFTER)
            request = None
            if goes_on and len(flying) < limit:
                request = crowded_out.pop() if crowded_out else next(waiting, None)
            if request:
                flying.add(asyncio.create_task(ask(request, alone=limit == 1)))
            elif flying:
                landed, flying = await asyncio.wait(flying, return_when=asyncio.FIRST_COMPLETED)
                await asyncio.gather(*landed)
            else:
                break
    finally:
        for task in flying:
            task.cancel()
        await asker.gate.close()
    if asker.has_slots:
        warn(_SLOTS)


def _stand_in(name: str) -> tuple[str, Row]:
    """A model and options under which Inspect words a request as the service's batch takes it."""
    provider, _, called = name.partition("/")
    options: Row = {"base_url": "http://localhost"}  # it is never reached
    if provider in ("vllm", "openai-api"):
        return f"openai-api/{name.removeprefix('openai-api/')}", options
    options |= {"responses_api": False} if provider == "openai" else {}
    return f"{provider}/{re.sub('^(azure|bedrock|vertex)/', '', called)}", options


def _as_sent(name: str, connect: Callable[[], Any], chosen: Row) -> tuple[Row, Row]:
    """The settings as Inspect sends them to this model, and a request with them."""
    if not (body := run_to_end(rehearse(connect(), **chosen))):
        return chosen, {}
    for key in "temperature", "reasoning_effort":
        without = chosen | {key: None}
        if without != chosen and run_to_end(rehearse(connect(), **without)) == body:
            option = f"--{key.replace('_', '-')} {chosen[key]}"
            warn(f"Inspect does not send {option} to {name}, so the run is recorded without it")
            chosen = without
    effort = body.get("reasoning_effort") or (body.get("reasoning") or {}).get("effort")
    if effort and chosen["reasoning_effort"] not in (None, effort):
        warn(f"{name} takes no effort {chosen['reasoning_effort']} here, so the run has {effort}")
        chosen = chosen | {"reasoning_effort": effort}
    if (thinking := (body.get("thinking") or {}).get("budget_tokens", 0)) >= chosen["max_tokens"]:
        raise InputError(
            f"at this effort {name} may think for {thinking:,} tokens, "
            "and --max-tokens must be larger than that"
        )
    return chosen, body


def load(name: str, settings: Settings) -> Model:
    """Sends nothing yet, and needs neither a key nor an address until it does."""
    if settings.prefill or not settings.bos:
        raise InputError("--prefill and --no-bos are for hf/ models")
    if settings.base_url and not re.match("https?://", settings.base_url, re.I):
        raise InputError("--base-url must begin with http:// or https://")
    ranks = name.startswith(_RANKING_PROVIDER) and settings.mode == "choice"
    limits: Row = {
        "max_retries": settings.retries,
        "attempt_timeout": None if settings.meter.price else settings.timeout,
        "max_connections": settings.concurrency,
        "cache_prompt": False,  # no prompt is reused, and Anthropic charges more for caching one
    }
    if settings.meter.price and name.startswith("openai/"):
        limits["reasoning_summary"] = "none"  # or Inspect tries it out, with no limit on tokens

    def connect(called: str = name, asked: Row | None = None, **options: Any) -> Any:
        options = {"base_url": settings.base_url, "api_key": "placeholder"} | options
        config = GenerateConfig(**(asked or {}), **limits)
        try:
            return get_model(called, config=config, memoize=False, **options)
        except Exception as error:
            raise InputError(f"cannot use the model {name}: {_cause(error)}") from None

    def answer(requests: Iterable[Request], deliver: Deliver) -> None:
        asker = _Asker(connect(name, chosen, api_key=None), settings, ranks)
        run_to_end(_ask_all(asker, requests, deliver))

    chosen = {x: getattr(settings, x) for x in ("max_tokens", "reasoning_effort", "temperature")}
    try:
        GenerateConfig(**chosen)
    except ValueError as error:
        raise InputError(f"the settings are not valid: {_cause(error)}") from None
    body: Row = {}
    try:
        address = connect().api.base_url
        is_tuned = settings.reasoning_effort or settings.temperature is not None
        if is_tuned and not settings.is_batch:
            chosen, body = _as_sent(name, connect, chosen)
    except InputError as error:
        if "BASE_URL" not in str(error):
            raise
        address = None
    if settings.is_batch:
        stand_in, options = _stand_in(name)
        chosen, body = _as_sent(name, partial(connect, stand_in, **options), chosen)
    if name.startswith(("vllm/", _RANKING_PROVIDER)):  # these learn it with the first request
        address = address or settings.base_url or os.environ.get("VLLM_BASE_URL")
    identity = ({} if ranks else chosen) | server_settings(address, settings.server)
    identity |= {"context": settings.context} if settings.context and not ranks else {}
    effort = chosen["reasoning_effort"]
    model = Model(f"{name} ({effort})" if effort else name, "measured", identity, answer)
    model.packages, model.varies, model.sample_request = ["inspect-ai"], not ranks, body
    return replace(model, prompts=_ranking_prompts) if ranks else model
