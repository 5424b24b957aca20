"""The `predictions.jsonl` that the StateBench authors' script for frontier models writes."""

import json
from collections.abc import Iterator
from string import ascii_uppercase

from statebench_lite import vendors
from statebench_lite.readers.source import Entry, Source
from statebench_lite.records import Reply

NAME = "StateBench API script"


def recognises(source: Source) -> bool:
    return {"config", "tier", "example_id", "gold"} <= source.first.keys()


def read(source: Source) -> Iterator[Entry]:
    for row in source.records():
        reply = Reply(
            row.get("task_format") or "choice",
            response=row.get("output_text"),
            their_correct=row.get("correct"),
        )
        reply.input_tokens, reply.output_tokens = row.get("input_tokens"), row.get("output_tokens")
        reply.reasoning_tokens, reply.error = row.get("reasoning_tokens"), row.get("error")
        stops = [
            vendors.status_of(row.get(name), bool(reply.response))
            for name in ("status", "stop_reason")
        ]
        reply.reply_status = next((status for status in stops if status != "ok"), "ok")
        if reply.error:
            reply.reply_status = vendors.failure(reply.error).reply_status
        described = {
            name: row.get(name)
            for name in ("num_variables", "num_assignments", "max_dependency_length")
        }
        described |= {
            "format": row["config"].rpartition("--")[0],
            "family": row["complexity"],
            "suite": "traces",
        }
        described |= {
            "token_length": row.get("token_length"),
            "extra": json.dumps({"tier": row["tier"]}),
        }
        if reply.mode == "choice":  # the file keeps the letter, not the choices' text
            letters = list(ascii_uppercase[: row["num_choices"]])
            described |= {"choices": letters, "correct_choice_index": letters.index(row["gold"])}
        else:
            described |= {
                "answer_names": list(row["gold"]),
                "answer": [str(value) for value in row["gold"].values()],
            }
        effort = f" ({row['reasoning_effort']})" if row.get("reasoning_effort") else ""
        variant = {"reasoning_effort": row.get("reasoning_effort")}
        yield Entry(
            row["model"] + effort,
            row["example_id"],
            described=described,
            reply=reply,
            variant=variant,
        )
