"""Watches the HTTP requests under Inspect, so that none is sent without the meter's leave.

One reply can take many: Inspect's retries, its continuations of a paused reply, and the resends of
a vendor's own client. The last are turned off, so that `--retries` is the only count.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import httpx
from inspect_ai.model import GenerateConfig

from statebench_lite.errors import warn
from statebench_lite.loading import vendors
from statebench_lite.models import Settings
from statebench_lite.records import Reply, Row

Hook = Callable[[Any], Awaitable[None]]
# Statuses with which a service turns a request down unread. After any other, it may have worked.
_TURNED_DOWN = {400, 401, 402, 403, 404, 405, 413, 415, 422, 429}
_NEVER_CONNECTED = {"ConnectError", "ConnectTimeout"}
_JOINING_TOKENS = 200  # what Inspect may add to a prompt when it goes on with a reply


class NoRetry(Exception):
    """A failure that Inspect does not know, and so does not send again."""


class OutOfBudget(NoRetry):
    """The budget has no room for another request."""


def _watch(api: Any, on_request: Hook, on_response: Hook | None = None) -> Any:
    """Hooks the provider's HTTP client, and returns it. None if it is out of reach so far."""
    if type(api).__name__ == "GoogleGenAIAPI":  # it makes a client for each call, or takes ours
        http: Any = httpx.AsyncClient()
        make, retries = api.model_client, api.should_retry
        ours = {"httpx_async_client": http}
        api.model_client = lambda options: make(options.model_copy(update=ours))
        api.should_retry = lambda error: isinstance(error, httpx.TransportError) or retries(error)
    elif hasattr(http := getattr(getattr(api, "client", None), "_client", None), "event_hooks"):
        api.client.max_retries = 0
    else:
        return None
    http.event_hooks["request"].append(on_request)
    http.event_hooks["response"] += [on_response] if on_response else []
    return http


async def rehearse(client: Any, **options: Any) -> Row | None:
    """The body that Inspect would send with these options, or None if it cannot be seen unsent."""
    bodies = []

    async def stop(request: Any) -> None:
        bodies.append(request.content)
        raise NoRetry

    if not (http := _watch(client.api, stop)):
        return None
    config = GenerateConfig(**options, max_retries=0, reasoning_summary="none")
    with suppress(Exception):  # each client wraps our refusal in its own way
        await client.generate("?", config=config)
    await http.aclose()
    return json.loads(bodies[0]) if bodies and bodies[0] else None


@dataclass
class Call:
    """All the requests for one reply."""

    input_bound: int
    output_bound: int
    failure: Exception | None = None  # of the latest try that was sent
    raw: Row | None = None  # the service's own response


@dataclass
class _Try:
    """One of Inspect's tries, and the latest of its requests."""

    call: Call
    sent: int = 0
    held: float | None = None  # the reservation
    status: int | None = None
    usage: Row | None = None


class Gate:
    """Sends for one client of Inspect's. A request costs its bound unless it is shown cheaper."""

    def __init__(self, client: Any, settings: Settings) -> None:
        self._client, self._meter, self._timeout = client, settings.meter, settings.timeout
        self._call: ContextVar[Call] = ContextVar("call")
        self._try: ContextVar[_Try] = ContextVar("try")
        self._holders, self._settled, self._warned = 0, asyncio.Event(), False
        self._overrun = 0  # the most output tokens of a reply that passed its bound
        api = client.api
        self._generate, api.generate = api.generate, self._one_try
        self._initialize, api.initialize = api.initialize, self._reconnect
        self._http = _watch(api, self._on_request, self._on_response)

    def _reconnect(self) -> None:
        """vLLM's provider makes its client only with the first request."""
        self._initialize()
        self._http = _watch(self._client.api, self._on_request, self._on_response)

    async def send(self, call: Call, text: str, **options: Any) -> Any:
        """Inspect's output for one prompt, after whatever retries the budget has room for."""
        self._call.set(call)
        config = GenerateConfig(max_tokens=call.output_bound, **options)
        return await self._client.generate(text, tools=[], cache=False, config=config)

    async def close(self) -> None:
        """Ends the connections."""
        await self._client.api.aclose()
        if self._http:
            await self._http.aclose()

    async def _reserve(self, attempt: _Try) -> None:
        """Waits for room. A continuation also reads all that was written before it."""
        call, meter = attempt.call, self._meter
        read = call.input_bound + attempt.sent * (call.output_bound + _JOINING_TOKENS)
        while not meter.stopped:
            # Some services bill thinking beyond the bound, and will do so again.
            most = meter.dollars(read, max(call.output_bound, self._overrun))
            if meter.reserve(most):
                attempt.held, attempt.status, attempt.usage = most, None, None
                self._holders += 1
                return
            if self._holders:
                self._settled.clear()
                await self._settled.wait()
            else:
                meter.stopped = True
        raise OutOfBudget

    def _settle(self, attempt: _Try, cost: float | None) -> None:
        if attempt.held is not None:
            self._meter.settle(attempt.held, cost)
            attempt.held = None
            self._holders -= 1
            self._settled.set()

    def _cost(self, reply: Reply) -> float | None:
        if not reply.input_tokens or reply.output_tokens is None:
            return None
        if reply.output_tokens > max(self._call.get().output_bound, self._overrun):
            if not self._overrun and self._meter.budget is not None:
                warn("this service bills more than --max-tokens, so the budget may be passed")
            self._overrun = reply.output_tokens
        return self._meter.dollars(reply.input_tokens, reply.output_tokens)

    def _seen_cost(self, attempt: _Try) -> float | None:
        """What the latest response shows that its request cost."""
        if attempt.status in _TURNED_DOWN:
            return 0.0
        return self._cost(Reply(**vendors.tokens(attempt.usage)))

    async def _on_request(self, request: Any) -> None:
        if request.method == "POST" and (attempt := self._try.get(None)):
            if attempt.sent:
                self._settle(attempt, self._seen_cost(attempt))
                await self._reserve(attempt)
            attempt.sent += 1

    async def _on_response(self, response: Any) -> None:
        if response.request.method == "POST" and (attempt := self._try.get(None)):
            attempt.status = response.status_code
            if response.is_success and "json" in response.headers.get("content-type", ""):
                with suppress(ValueError, AttributeError):  # the client will say what is wrong
                    attempt.usage = vendors.usage_of(json.loads(await response.aread()))

    async def _one_try(self, *arguments: Any, **options: Any) -> Any:
        attempt, cost = _Try(self._call.get()), None
        self._try.set(attempt)
        await self._reserve(attempt)
        try:
            async with asyncio.timeout(self._timeout if self._meter.price else None):
                result = await self._generate(*arguments, **options)
            cost = self._cost_of(attempt, *(result if isinstance(result, tuple) else (result,)))
            return result
        except Exception as error:
            attempt.call.failure = error
            kinds = {type(error).__name__, type(error.__cause__).__name__}
            cost = 0.0 if kinds & _NEVER_CONNECTED else self._seen_cost(attempt)
            gave_up = "Timeout" in type(error).__name__ and attempt.status in (None, 200)
            if gave_up and self._meter.price:  # another try would likely be paid for in vain too
                limit = f"{self._timeout} seconds, or within the provider's own limit"
                raise NoRetry(f"timeout: no reply within {limit}") from None
            if self._meter.stopped:
                attempt.call.failure = error if attempt.held is not None else None
                raise OutOfBudget from None
            if vendors.is_crowded_out(str(error)):
                raise NoRetry(str(error)) from None
            raise
        finally:
            self._settle(attempt, cost)

    def _cost_of(self, attempt: _Try, output: Any, record: Any = None) -> float | None:
        """What a try's last request cost, given what Inspect made of it."""
        if not attempt.sent and self._meter.budget is not None and not self._warned:
            self._warned = True
            warn("the budget cannot see whether this provider's client sends a request again")
        if isinstance(output, Exception):
            return self._seen_cost(attempt)
        attempt.call.raw = record and record.response
        reply = vendors.inspect_replies(output.model_dump(), attempt.call.raw)[0]
        if reply.reply_status == "refused" and attempt.status in _TURNED_DOWN:
            return None  # a filter may have stopped a reply that was already written
        # Inspect's counts may be a sum over requests, or those of a stream that broke off.
        is_whole = attempt.sent <= 1 and reply.reply_status != "error"
        seen = self._seen_cost(attempt)
        return self._cost(reply) if seen is None and is_whole else seen
