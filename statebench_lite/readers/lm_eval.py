"""lm-evaluation-harness logs, written with --log_samples."""

import json
from collections.abc import Iterator
from dataclasses import replace

from statebench_lite.errors import check_choice
from statebench_lite.readers.scores import Scores
from statebench_lite.readers.source import Entry, Source, read_json
from statebench_lite.readers.upstream_items import item_of, stated_values
from statebench_lite.records import Reply, Row, digest
from statebench_lite.tokens import token_range

NAME = "lm-eval"
_SETTINGS = (
    "load_in_4bit",
    "load_in_8bit",
    "quantization",
    "peft",
    "enable_thinking",
    "reasoning_effort",
)


def recognises(source: Source) -> bool:
    return {"doc", "resps"} <= source.first.keys()


def _by_length(row: Row) -> bool:
    """RULER's tasks have a metric for each length, and -1 in all but the row's own."""
    return str(row["doc"].get("max_length")) in row


def _score(row: Row, metric: str | None) -> object:
    if metric:
        check_choice("metric", metric, row.get("metrics") or row)
    names = [
        metric,
        str(row["doc"].get("max_length")),
        "acc",
        "exact_match",
        *(row.get("metrics") or []),
    ]
    return next((row[name] for name in names if name in row), None)


def _variant(results: Row, task: str) -> Row:
    config, own = results.get("config") or {}, (results.get("configs") or {}).get(task) or {}
    overrides = config.get("gen_kwargs")
    asked = (own.get("generation_kwargs") or {}) | (
        overrides if isinstance(overrides, dict) else {}
    )
    arguments = config.get("model_args") or {}
    if isinstance(arguments, str):
        arguments = dict(pair.partition("=")[::2] for pair in arguments.split(","))
    revision = config.get("model_revision") or arguments.get("revision")
    dtype = str(config.get("model_dtype") or "").removeprefix("torch.")
    prompting = [results.get(name) for name in ("system_instruction", "chat_template")]
    passed = {
        name: str(value)
        for name, value in (arguments | asked).items()
        if name in _SETTINGS and value
    }
    return passed | {
        "revision": revision if revision not in (None, "main") else config.get("model_sha"),
        "dtype": dtype if dtype != "float32" else None,
        "shots": own.get("num_fewshot") or None,
        "temperature": asked.get("temperature") or None,
        "max_tokens": asked.get("max_gen_toks"),
        "prompt": f"chat-{digest(prompting, size=6)}" if any(prompting) else None,
    }


def _prompt_tokens(row: Row) -> tuple[int, int]:
    """The fewest and most tokens that the prompt may have had. The log does not count them."""
    stated = row["doc"].get("length") if _by_length(row) else row["doc"].get("token_length")
    if isinstance(stated, int):
        return stated, stated
    requests = row.get("arguments") or [[""]]
    first = (
        next(iter(requests.values())).get("arg_0") if isinstance(requests, dict) else requests[0][0]
    )
    return token_range(str(first))


def read(source: Source) -> Iterator[Entry]:
    task, _, time = source.name.removeprefix("samples_").removesuffix(".jsonl").rpartition("_")
    (results,) = read_json(source.path.with_name(f"results_{time}.json")) or [{}]
    metric, cut = source.options.columns.get("correct"), source.options.values.get("cut")
    scores = Scores(source, "filter", "--set filter", source.options.values.get("filter"))
    for row in source.records():  # a document appears once for each filter
        scores.see(str(row.get("filter")), _score(row, metric))
    scores.settle()
    variant, window = _variant(results, task), results.get("max_length")
    surely_cut = perhaps_cut = 0
    for row in source.records():
        if str(row.get("filter")) == scores.name:
            fewest, most = _prompt_tokens(row)
            room = window - (variant["max_tokens"] or 0) if isinstance(window, int) else most
            surely_cut, perhaps_cut = surely_cut + (fewest > room), perhaps_cut + (most > room)
            for entry in _entries(row, task, scores.verdict(_score(row, metric))):
                if entry.reply and metric:  # the metric that was named has done the ranking
                    entry.reply.logprobs = None
                if entry.reply and cut == "left-out" and fewest > room:
                    entry.reply.reply_status = "too_long"
                yield replace(entry, model=results.get("model_name"), variant=variant)
    if perhaps_cut and not cut:
        count = (
            f"{surely_cut:,}" if surely_cut == perhaps_cut else f"{surely_cut:,} to {perhaps_cut:,}"
        )
        source.warnings.append(
            f"lm-eval cut the start off {count} prompts that exceed its max_length of {window:,} tokens, "
            "and they count "
            "as answered. Use --set cut=left-out to store those that surely do as too_long, or --set cut=kept"
        )


def _entries(row: Row, task: str, verdict: bool | None) -> Iterator[Entry]:
    doc, target = row["doc"], str(row.get("target", ""))
    entry = Entry(
        key=str(doc.get("item_id") or doc.get("example_id") or f"{task}-{row['doc_id']}"),
        item=item_of(doc),
    )
    entry.described = {"format": doc["formatter"]} if "formatter" in doc else {}
    entry.fallback = {
        "family": doc.get("family") or doc.get("complexity") or task,
        "length": doc.get("length"),
    }
    if _by_length(row):
        entry.fallback |= {"length": doc["max_length"], "token_length": doc.get("length")}
    if isinstance(row["resps"][0][0], str):
        entry.fallback |= stated_values(target) or {"answer": [target]}
        for sample, response in enumerate(
            row["resps"][0], 1
        ):  # the harness scores only one of several repeats
            reply = Reply(response=response, their_correct=verdict if sample == 1 else None)
            yield replace(entry, reply=reply, columns={"sample": sample})
        return
    entry.reply = Reply(
        "choice", logprobs=[float(pair[0]) for pair in row["filtered_resps"]], their_correct=verdict
    )
    if not entry.item:
        requests = row["arguments"]
        choices = (
            [pair["arg_1"].strip() for pair in requests.values()]
            if isinstance(requests, dict)
            else []
        )
        index = (
            int(target)
            if target.isdecimal()
            else choices.index(target)
            if target in choices
            else None
        )
        entry.described |= {"choices": choices or None, "correct_choice_index": index}
    entry.described["extra"] = json.dumps(
        {"ranked_by": "summed log-likelihood"}
    )  # the log has no token counts
    yield entry
