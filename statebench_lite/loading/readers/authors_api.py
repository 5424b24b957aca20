"""The `predictions.jsonl` that the StateBench authors' script for frontier models writes."""

import json
from collections.abc import Iterator
from string import ascii_uppercase

from statebench_lite.loading import vendors
from statebench_lite.loading.readers.source import Entry, Source

NAME = "StateBench API script"
_MEASURES = ("num_variables", "num_assignments", "max_dependency_length", "token_length")


def recognises(source: Source) -> bool:
    """By the fields of a row."""
    return {"config", "tier", "example_id", "gold"} <= source.first.keys()


def read(source: Source) -> Iterator[Entry]:
    """The rows, each with the answer or the letters that its model was asked for."""
    for row in source.records():
        stop = row.get("stop_reason") if row.get("status") in (None, "completed") else row["status"]
        reply = vendors.message_reply({"content": row.get("output_text")}, stop, row)
        reply.mode, reply.their_correct = row.get("task_format") or "choice", row.get("correct")
        reply.response = row.get("output_text")
        if row.get("error"):
            reply.reply_status = vendors.failure(row["error"]).reply_status
            reply.error = row["error"]
        described = {name: row.get(name) for name in _MEASURES} | {
            "suite": "traces",
            "family": row["complexity"],
            "format": row["config"].rpartition("--")[0],
            "extra": json.dumps({"tier": row["tier"]}),
        }
        if reply.mode == "choice":  # the file keeps the letter, not the choices' text
            letters = list(ascii_uppercase[: row["num_choices"]])
            described |= {"choices": letters, "correct_choice_index": letters.index(row["gold"])}
        else:
            described["answer_names"] = list(row["gold"])
            described["answer"] = [str(value) for value in row["gold"].values()]
        effort = row.get("reasoning_effort")
        model = f"{row['model']} ({effort})" if effort else row["model"]
        variant = {"reasoning_effort": effort}
        yield Entry(model, row["example_id"], described=described, reply=reply, variant=variant)
