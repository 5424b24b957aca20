"""Result files of OpenAI's, Anthropic's and Gemini's batch APIs.

A request's id is an item_id or an example_id. `run --batch-file` adds the sample and a tag for the
model's settings: `ITEM-s2-1a2b3c4d`.
"""

import re
from collections.abc import Iterator

from statebench_lite.loading import vendors
from statebench_lite.loading.readers.source import Entry, Source
from statebench_lite.records import Reply, Row

NAME = "batch"
FAILURES_COME_APART = True  # in a second file, which names no model
_OUR_ID = re.compile(r"(?P<item>.+)-s(?P<sample>\d{1,9})-(?P<tag>[0-9a-f]{8})")


def _key(row: Row) -> object:
    metadata = row["metadata"] if isinstance(row.get("metadata"), dict) else {}
    return row.get("custom_id", row.get("key", metadata.get("key")))


def recognises(source: Source) -> bool:
    """By a request's id beside its outcome."""
    row = source.first
    return _key(row) is not None and any(
        isinstance(row.get(x), dict) for x in ("response", "result", "error", "status")
    )


def read(source: Source) -> Iterator[Entry]:
    """A reply for each choice of each request."""
    # A failed request names no model, so it takes the name from the first one that succeeded.
    model = next(filter(None, (_replies(row)[0] for row in source.records())), None)
    for row in source.records():
        if (key := _key(row)) is None:
            raise KeyError("custom_id")
        named, replies = _replies(row)
        ours = _OUR_ID.fullmatch(str(key))
        first = (int(ours["sample"]) - 1) * len(replies) + 1 if ours else 1
        item, variant = (
            (ours["item"], {}) if ours else (str(key), {"reasoning_effort": _effort(row)})
        )
        for sample, reply in enumerate(replies, first):
            columns = {"sample": sample, "request_tag": ours and ours["tag"]}
            yield Entry(named or model, item, reply=reply, columns=columns, variant=variant)


def _effort(row: Row) -> str | None:
    """OpenAI's Responses API repeats it in each response."""
    body = (row.get("response") or {}).get("body") or {}
    return (body.get("reasoning") or {}).get("effort")


def _replies(row: Row) -> tuple[str | None, list[Reply]]:
    response = row.get("response") or {}
    if result := row.get("result"):
        if result["type"] != "succeeded":
            return None, [vendors.failure(result.get("error") or result["type"])]
        body = result["message"]
    else:
        body = response.get("body", response) or {}
        if row.get("error") or not body or response.get("status_code", 200) != 200:
            error = row.get("error") or body or row.get("status") or "no response"
            return None, [vendors.failure(error)]
    model = body.get("model") or body.get("modelVersion") or body.get("model_version")
    return model, vendors.replies(body)
