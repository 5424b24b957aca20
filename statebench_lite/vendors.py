"""What the vendors' and Inspect's fields mean. `run` and every reader go through here, so they cannot disagree."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from statebench_lite.records import Reply, Row, without_secrets

_STOPS = {
    "ok": "stop completed success succeeded end_turn stop_sequence eos eos_token "
    "tool_calls tool_use function_call unknown",
    "truncated": "max_tokens length max_output_tokens incomplete model_context_window_exceeded pause_turn",
    "refused": "content_filter refusal safety recitation blocklist prohibited_content spii "
    "language guardrail_intervened",
    "too_long": "model_length context_length_exceeded",
    "error": "error errored abort aborted failed cancelled canceled expired timeout other malformed_function_call",
}
STOP_STATUSES = {word: status for status, words in _STOPS.items() for word in words.split()}
_OVERFLOW = re.compile(
    r"context_length_exceeded|prompt is too long|maximum (?:context|model) length"
    r"|context (?:length|window|size) (?:is|of)"
    r"|exceeds? the (?:available |model's |model )?(?:maximum )?context|input token count .{0,40}exceeds",
    re.I,
)
_THINKING = ("thinking", "reasoning", "redacted_thinking", "reasoning_text", "summary_text")


def status_of(stop: object, wrote: bool = False) -> str:
    """How a request ended. `wrote` tells whether any output had begun: then a full context cuts a reply short."""
    status = STOP_STATUSES.get(str(stop).lower().rpartition(".")[2], "ok")
    return "truncated" if status == "too_long" and wrote else status


def failure(error: object) -> Reply:
    """A request that gave no reply. One that the model's context could not hold is not worth another try."""
    while isinstance(error, dict) and isinstance(error.get("error"), dict):
        error = error["error"]
    text = error if isinstance(error, str) else json.dumps(error)
    return Reply(
        "",
        reply_status="too_long" if _OVERFLOW.search(text) else "error",
        error=without_secrets(text),
    )


def _first(record: Row, *names: str) -> Any:
    return next((record[name] for name in names if record.get(name) is not None), None)


def tokens(usage: Row | None) -> Row:
    """Input tokens with the cached ones, and output tokens with the reasoning, however the vendor splits them."""
    usage = usage or {}
    given = _first(usage, "input_tokens", "prompt_tokens", "promptTokenCount", "prompt_token_count")
    apart = (
        "cache_creation_input_tokens",
        "cache_read_input_tokens",
        "input_tokens_cache_write",
        "input_tokens_cache_read",
    )
    read = None if given is None else given + sum(usage.get(name) or 0 for name in apart)
    written = _first(
        usage,
        "output_tokens",
        "completion_tokens",
        "candidatesTokenCount",
        "candidates_token_count",
    )
    details = _first(usage, "completion_tokens_details", "output_tokens_details") or usage
    reasoning = _first(details, "reasoning_tokens", "thinking_tokens")
    if thoughts := _first(usage, "thoughtsTokenCount", "thoughts_token_count"):
        written, reasoning = (written or 0) + thoughts, thoughts
    elif reasoning and usage.get("total_tokens") == (read or 0) + (written or 0) + reasoning:
        written = (written or 0) + reasoning
    return {"input_tokens": read, "output_tokens": written, "reasoning_tokens": reasoning}


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(filter(None, map(_text, content)))
    if isinstance(content, dict):
        if content.get("redacted"):  # the text is encrypted
            return _text(content.get("summary"))
        return _text(
            content.get("text")
            or _first(content, "thinking", "reasoning", "content")
            or content.get("summary")
        )
    return content if isinstance(content, str) else ""


def message_reply(message: Row, stop: object = None, usage: Row | None = None) -> Reply:
    """One message, whose content is text or a list of parts."""
    content = _first(message, "content", "parts")
    parts: list[Row] = [
        x if isinstance(x, dict) else {"text": x}
        for x in (content if isinstance(content, list) else [content])
    ]
    thoughts = [part for part in parts if part.get("type") in _THINKING or part.get("thought")]
    refusals = [x["refusal"] for x in (*parts, message) if x.get("refusal")]
    said = _text([part for part in parts if part not in thoughts]) or _text(refusals)
    reasoning = _text([_first(message, "reasoning_content", "reasoning"), *thoughts])
    reply = Reply("", response=said, reasoning=reasoning or None, **tokens(usage))
    reply.reply_status = (
        "refused" if refusals else status_of(stop, bool(said or reasoning or reply.output_tokens))
    )
    if reply.reply_status == "error":
        reply.error = f"the service ended the request with {stop!r}"
    return reply


def _samples(choices: Iterable[tuple[Row, object]], usage: Row | None) -> list[Reply]:
    listed = list(choices)
    if len(listed) == 1:
        return [message_reply(*listed[0], usage)]
    read = tokens(usage)[
        "input_tokens"
    ]  # the output count is their sum, so it belongs to none of them
    return [replace(message_reply(*choice), input_tokens=read) for choice in listed] or [
        failure("the reply was empty")
    ]


def replies(body: Row) -> list[Reply]:
    """A response body of OpenAI's, Anthropic's or Gemini's, or Inspect's model output: one reply for each choice."""
    if body.get("error") and not body.get("choices"):
        return [failure(body["error"])]
    usage = _first(body, "usage", "usageMetadata", "usage_metadata")
    if "choices" in body:
        return _samples(
            (
                (
                    choice.get("message") or {"content": choice.get("text")},
                    _first(choice, "finish_reason", "stop_reason"),
                )
                for choice in body["choices"] or []
            ),
            usage,
        )
    if blocked := _first(
        _first(body, "promptFeedback", "prompt_feedback") or {}, "blockReason", "block_reason"
    ):
        return [Reply("", response="", reply_status="refused", error=str(blocked), **tokens(usage))]
    if "candidates" in body:
        return _samples(
            (
                (x.get("content") or {}, _first(x, "finishReason", "finish_reason"))
                for x in body["candidates"]
            ),
            usage,
        )
    if "output" in body:  # OpenAI's Responses shape
        parts = [
            part
            for block in body["output"]
            for part in (block["content"] if block.get("type") == "message" else [block])
        ]
        stop = (body.get("incomplete_details") or {}).get("reason") or body.get("status")
        return [message_reply({"content": parts}, stop, usage)]
    return [message_reply({"content": body["content"]}, body.get("stop_reason"), usage)]


def inspect_replies(output: Row) -> list[Reply]:
    """Inspect reports a prompt that did not fit as a reply whose text is the service's message."""
    found = replies(output)
    for reply, choice in zip(found, output.get("choices") or [], strict=False):
        if choice.get("stop_reason") == "model_length" and not reply.output_tokens:
            reply.reply_status, reply.error, reply.response = "too_long", reply.response, None
    return found
