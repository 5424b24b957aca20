"""What the vendors' and Inspect's fields mean. `run` and every reader go through here."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from statebench_lite.records import Reply, Row, without_secrets

_STOPS = {
    "ok": "ok stop complete completed success succeeded end_turn stop_sequence eos eos_token "
    "tool_calls tool_use function_call unknown",
    "truncated": "max_tokens length max_output_tokens incomplete model_context_window_exceeded "
    "pause_turn continuation",
    "refused": "content_filter content_filtered refusal safety recitation blocklist spii language "
    "prohibited_content guardrail_intervened escalation model_armor image_safety "
    "image_prohibited_content image_recitation",
    "too_long": "model_length context_length_exceeded",
    "error": "error errored abort aborted failed cancelled canceled expired timeout other "
    "malformed_function_call",
}
STOP_STATUSES = {word: status for status, words in _STOPS.items() for word in words.split()}
_OVERFLOW = re.compile(
    r"context_length_exceeded|prompt is too long|maximum (?:context|model) length"
    r"|context (?:length|window|size) (?:is|of)|input token count .{0,40}exceeds"
    r"|exceeds? the (?:available |model's |model )?(?:maximum )?context",
    re.I,
)
_THINKING = ("thinking", "reasoning", "redacted_thinking", "reasoning_text", "summary_text")


def status_of(stop: object, wrote: bool = False) -> str:
    """How a request ended. A reason that we do not know is no proof of a whole reply: an error.

    `wrote` tells whether any output had begun: then a full context cuts a reply short.
    """
    status = STOP_STATUSES.get(str(stop or "stop").lower().rpartition(".")[2], "error")
    return "truncated" if status == "too_long" and wrote else status


def is_crowded_out(error: str) -> bool:
    """Whether llama-server ran out of the one context that its parallel requests share."""
    return "context size has been exceeded" in error.lower()


def failure(error: object) -> Reply:
    """A request that gave no reply. One that the context could not hold is worth no other try."""
    while isinstance(error, dict) and isinstance(error.get("error"), dict):
        error = error["error"]
    text = error if isinstance(error, str) else json.dumps(error)
    status = "too_long" if _OVERFLOW.search(text) else "error"
    return Reply("", reply_status=status, error=without_secrets(text))


def _first(record: Row, *names: str) -> Any:
    return next((record[name] for name in names if record.get(name) is not None), None)


def usage_of(body: Row) -> Row | None:
    """The token counts in a response body, as the vendor wrote them."""
    return _first(body, "usage", "usageMetadata", "usage_metadata")


def tokens(usage: Row | None) -> Row:
    """Input tokens with the cached ones, and output tokens with the reasoning, for any vendor."""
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
    # Services differ in whether their output count has the reasoning, so take the larger reading.
    if (total := _first(usage, "total_tokens", "totalTokenCount", "total_token_count")) and read:
        written = max(written or 0, total - read)
    if reasoning and reasoning > (written or 0):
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
    listed = content if isinstance(content, list) else [content]
    parts: list[Row] = [x if isinstance(x, dict) else {"text": x} for x in listed]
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
    read = tokens(usage)["input_tokens"]  # the output count is their sum, so it is nobody's
    found = [replace(message_reply(*choice), input_tokens=read) for choice in listed]
    return found or [failure("the reply was empty")]


def _stop(record: Row) -> object:
    """The reason that a choice, a candidate or a whole message gives for its end."""
    own = _first(record, "finish_reason", "finishReason", "stop_reason", "stopReason")
    return own or (record.get("incomplete_details") or {}).get("reason") or record.get("status")


def replies(body: Row) -> list[Reply]:
    """One reply for each choice in a body of OpenAI's, Anthropic's, Gemini's or Inspect's."""
    if body.get("error") and not body.get("choices"):
        return [failure(body["error"])]
    usage = usage_of(body)
    if "choices" in body:
        choices = body["choices"] or []
        said = [(x.get("message") or {"content": x.get("text")}, _stop(x)) for x in choices]
        return _samples(said, usage)
    feedback = _first(body, "promptFeedback", "prompt_feedback") or {}
    if blocked := _first(feedback, "blockReason", "block_reason"):
        return [Reply("", response="", reply_status="refused", error=str(blocked), **tokens(usage))]
    if "candidates" in body:
        return _samples(((x.get("content") or {}, _stop(x)) for x in body["candidates"]), usage)
    if "output" in body:  # OpenAI's Responses shape
        parts = [
            part
            for block in body["output"]
            for part in (block["content"] if block.get("type") == "message" else [block])
        ]
        return [message_reply({"content": parts}, _stop(body), usage)]
    return [message_reply({"content": body["content"]}, _stop(body), usage)]


def _own_stop(mapped: object, raw: Row) -> object:
    """Inspect calls a reason that it does not know `unknown`, or `stop` in the Responses shape."""
    if mapped != "unknown" and not raw.get("incomplete_details"):
        return mapped
    last = (raw.get("responses") or [raw])[-1]  # of Gemini's continuations
    if last.get("type") == "message":  # Anthropic gives a reason for every whole message
        return _stop(last) or "a stream that broke off"
    return _stop((_first(last, "choices", "candidates") or [last])[0])


def inspect_replies(output: Row, raw: Row | None = None) -> list[Reply]:
    """The replies in Inspect's output. `raw` is the service's own response, if Inspect kept it.

    Inspect reports a prompt that did not fit as a reply whose text is the service's message.
    """
    choices = output.get("choices") or []
    if isinstance(raw, dict) and len(choices) == 1:
        stop = _own_stop(choices[0].get("stop_reason"), raw)
        output = output | {"choices": [choices[0] | {"stop_reason": stop}]}
    found = replies(output)
    for reply, choice in zip(found, choices, strict=False):
        if choice.get("stop_reason") == "model_length" and not reply.output_tokens:
            reply.reply_status, reply.error, reply.response = "too_long", reply.response, None
    return found
