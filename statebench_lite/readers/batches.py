"""Result files of OpenAI's and Anthropic's batch APIs. The `custom_id` is an item_id or an example_id."""

import json
from collections.abc import Iterator

from statebench_lite.readers.source import Entry, Source
from statebench_lite.records import STOP_STATUSES, Reply, Row

NAME = "batch"
FAILURES_COME_APART = True  # in a second file, which names no model


def recognises(source: Source) -> bool:
    row = source.first
    return "custom_id" in row and any(isinstance(row.get(name), dict) for name in ("response", "result", "error"))


def read(source: Source) -> Iterator[Entry]:
    # A failed request names no model, so it takes the name from the first one that succeeded.
    model = next(filter(None, (_reply(row)[0] for row in source.records())), None)
    for row in source.records():
        named, reply = _reply(row)
        yield Entry(named or model, str(row["custom_id"]), reply=reply)


def _failed(error: object) -> tuple[None, Reply]:
    while isinstance(error, dict) and isinstance(error.get("error"), dict):
        error = error["error"]
    text = error if isinstance(error, str) else json.dumps(error)
    too_long = "context_length_exceeded" in text or "prompt is too long" in text
    return None, Reply("", reply_status="too_long" if too_long else "error", error=text)


def _reply(row: Row) -> tuple[str | None, Reply]:
    if result := row.get("result"):
        if result["type"] != "succeeded":
            return _failed(result.get("error") or result["type"])
        body = result["message"]
        parts, stop = body["content"], body.get("stop_reason")
    else:
        response = row.get("response") or {}
        body = response.get("body") or {}
        if row.get("error") or response.get("status_code", 200) != 200 or body.get("error"):
            return _failed(row.get("error") or body or f"HTTP {response.get('status_code')}")
        if "choices" in body:
            message, stop = body["choices"][0]["message"], body["choices"][0].get("finish_reason")
            parts = [{"text": message.get("content"), "refusal": message.get("refusal")}]
        else:  # the Responses shape
            parts = [part for block in body["output"] if block.get("type") == "message" for part in block["content"]]
            stop = (body.get("incomplete_details") or {}).get("reason") or body.get("status")
    usage = body.get("usage") or {}
    details = usage.get("completion_tokens_details") or usage.get("output_tokens_details") or {}
    return body.get("model"), Reply(
        "",
        response="\n".join(filter(None, (part.get("text") or part.get("refusal") for part in parts))),
        input_tokens=usage.get("input_tokens", usage.get("prompt_tokens")),
        output_tokens=usage.get("output_tokens", usage.get("completion_tokens")),
        reasoning_tokens=details.get("reasoning_tokens"),
        reply_status="refused" if any(part.get("refusal") for part in parts) else STOP_STATUSES.get(stop, "ok"),
    )
