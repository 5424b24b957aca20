"""lm-evaluation-harness logs, written with --log_samples."""

import json
from collections.abc import Iterator
from dataclasses import replace

from statebench_lite.readers.items import item_of, stated_values
from statebench_lite.readers.source import Entry, Source, read_json
from statebench_lite.records import Reply

NAME = "lm-eval"


def recognises(source: Source) -> bool:
    return {"doc", "resps"} <= source.first.keys()


def read(source: Source) -> Iterator[Entry]:
    task, _, time = source.name.removeprefix("samples_").removesuffix(".jsonl").rpartition("_")
    (results,) = read_json(source.path.with_name(f"results_{time}.json")) or [{}]
    for row in source.records():
        if row.get("filter") != source.first.get("filter"):  # a document appears once for each filter
            continue
        doc, target = row["doc"], str(row.get("target", ""))
        key = doc.get("item_id") or doc.get("example_id") or f"{task}-{row['doc_id']}"
        verdict = next((row[name] for name in ("acc", "exact_match") if row.get(name) in (0, 1)), None)
        entry = Entry(results.get("model_name"), str(key), item_of(doc))
        entry.described = {"format": doc["formatter"]} if "formatter" in doc else {}
        entry.fallback = {"family": doc.get("family") or doc.get("complexity") or task, "length": doc.get("length")}
        if isinstance(row["resps"][0][0], str):
            entry.fallback |= stated_values(target) or {"answer": [target]}
            for response in row["resps"][0]:
                reply = Reply(response=response, their_correct=None if verdict is None else bool(verdict))
                yield replace(entry, reply=reply)
            continue
        logprobs = [float(pair[0]) for pair in row["filtered_resps"]]
        entry.reply = Reply("choice", logprobs=logprobs, their_correct=None if verdict is None else bool(verdict))
        if not entry.item:
            requests = row["arguments"]
            choices = [pair["arg_1"].strip() for pair in requests.values()] if isinstance(requests, dict) else []
            index = int(target) if target.isdecimal() else choices.index(target) if target in choices else None
            entry.described |= {"choices": choices or None, "correct_choice_index": index}
        entry.described["extra"] = json.dumps({"ranked_by": "summed log-likelihood"})  # the log has no token counts
        yield entry
