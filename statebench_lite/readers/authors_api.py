"""The `predictions.jsonl` that the StateBench authors' script for frontier models writes."""

import json
from collections.abc import Iterator
from string import ascii_uppercase

from statebench_lite.readers.source import Entry, Source
from statebench_lite.records import STOP_STATUSES, Reply

NAME = "StateBench API script"


def recognises(source: Source) -> bool:
    return {"config", "tier", "example_id", "gold"} <= source.first.keys()


def read(source: Source) -> Iterator[Entry]:
    for row in source.records():
        reply = Reply(
            row.get("task_format") or "choice", response=row.get("output_text"), their_correct=row.get("correct")
        )
        reply.input_tokens, reply.output_tokens = row.get("input_tokens"), row.get("output_tokens")
        reply.reasoning_tokens, reply.error = row.get("reasoning_tokens"), row.get("error")
        reply.reply_status = "error" if reply.error else STOP_STATUSES.get(row.get("status") or "", "ok")
        described = {name: row.get(name) for name in ("num_variables", "num_assignments", "max_dependency_length")}
        described |= {"format": row["config"].rpartition("--")[0], "family": row["complexity"], "suite": "traces"}
        described |= {"token_length": row.get("token_length"), "extra": json.dumps({"tier": row["tier"]})}
        if reply.mode == "choice":  # the file keeps the letter, not the choices' text
            letters = list(ascii_uppercase[: row["num_choices"]])
            described |= {"choices": letters, "correct_choice_index": letters.index(row["gold"])}
        else:
            described |= {"answer_names": list(row["gold"]), "answer": [str(value) for value in row["gold"].values()]}
        effort = f" ({row['reasoning_effort']})" if row.get("reasoning_effort") else ""
        yield Entry(row["model"] + effort, row["example_id"], described=described, reply=reply)
