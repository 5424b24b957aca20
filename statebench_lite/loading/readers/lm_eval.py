"""lm-evaluation-harness logs, written with --log_samples."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from statebench_lite.errors import check_choice
from statebench_lite.loading.readers.scores import Cuts, Scores
from statebench_lite.loading.readers.source import Entry, NotResultsError, Source, read_json
from statebench_lite.loading.readers.upstream_items import item_of, stated_values
from statebench_lite.records import Reply, Row, digest
from statebench_lite.suites.tokens import token_range

NAME = "lm-eval"
_SETTINGS = ("load_in_4bit", "load_in_8bit", "quantization")
_WEIGHTS = ("peft", "delta", "gguf_file", "subfolder", "lora_local_path")
_THINKING = ("enable_thinking", "reasoning_effort")
_LIMITS = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")  # first wins
_DEFAULT_LIMIT = 256
_OBEY_DO_SAMPLE = ("hf", "huggingface", "vllm")  # its API clients go by the temperature alone
_SEND_TOKENS = ("local-completions", "openai-completions", "sglang-generate")  # unless told not to


def recognises(source: Source) -> bool:
    """By the fields of a sample."""
    return {"doc", "resps"} <= source.first.keys()


def _by_length(row: Row) -> bool:
    """RULER's tasks have a metric for each length, and -1 in all but the row's own."""
    return str(row["doc"].get("max_length")) in row


def _metric(row: Row, named: str | None) -> str:
    """The one whose score is the verdict."""
    if named:
        check_choice("metric", named, row.get("metrics") or row)
    usual = (named, str(row["doc"].get("max_length")), "acc", "acc_norm", "exact_match")
    others = row.get("metrics") or []
    if not _is_generated(row):  # such as perplexity, which is no verdict
        others = [name for name in others if name.startswith("acc")]
    return next((name for name in (*usual, *others) if name in row), "")


def _requests(row: Row) -> list[list]:
    """Each request's prompt, with its continuation or its settings. Older logs list them."""
    requests = row.get("arguments") or [["", {}]]
    return [list(x.values()) for x in requests.values()] if isinstance(requests, dict) else requests


def _is_generated(row: Row) -> bool:
    return isinstance(row["resps"][0][0], str)


def _settings(results: Row, task: str, row: Row) -> Row:
    """The model's arguments, and over them those of generation, from the most general on."""
    config, own = results.get("config") or {}, (results.get("configs") or {}).get(task) or {}
    settings: Row = {}
    sent = _requests(row)[0][-1] if _is_generated(row) else None
    arguments = config.get("model_args"), own.get("generation_kwargs"), config.get("gen_kwargs")
    for given in (*arguments, sent):
        if isinstance(given, str):
            given = dict(pair.partition("=")[::2] for pair in given.split(","))
        stated: Row = given or {}
        limit = next((stated[name] for name in _LIMITS if stated.get(name)), None)
        settings |= stated | ({"limit": int(limit)} if limit else {})
    return settings | {"shots": own.get("num_fewshot")}


def _variant(results: Row, settings: Row, is_generated: bool) -> Row:
    config = results.get("config") or {}
    revision = config.get("model_revision") or settings.get("revision")
    dtype = str(config.get("model_dtype") or "").removeprefix("torch.")
    prompting = [results.get(name) for name in ("system_instruction", "chat_template")]
    facts: Row = {
        name: str(settings[name]) for name in _SETTINGS + _WEIGHTS + _THINKING if settings.get(name)
    }
    facts |= {
        "revision": revision if revision not in (None, "main") else config.get("model_sha"),
        "dtype": dtype if dtype != "float32" else None,
        "shots": settings["shots"] or None,
        "prompt": f"chat-{digest(prompting, size=6)}" if any(prompting) else None,
    }
    if not is_generated:
        return facts
    facts["max_tokens"] = settings.get("limit", _DEFAULT_LIMIT if config else None)
    obeyed = str(config.get("model", "hf")).startswith(_OBEY_DO_SAMPLE)
    do_sample = str(settings.get("do_sample")).lower() if obeyed else None
    if do_sample != "false" and float(settings.get("temperature") or 0):
        facts |= {name: settings.get(name) for name in ("temperature", "top_p", "top_k")}
    elif do_sample == "true" and "temperature" not in settings:
        facts["do_sample"] = True  # at the backend's own temperature
    return facts


def _prompt_tokens(row: Row) -> tuple[int, int]:
    """The fewest and most tokens that the prompt may have had. The log does not count them."""
    stated = row["doc"].get("length") if _by_length(row) else row["doc"].get("token_length")
    return (stated, stated) if isinstance(stated, int) else token_range(str(_requests(row)[0][0]))


def _window(results: Row, settings: Row, is_generated: bool) -> int | None:
    """The tokens that prompts were cut to. Sent as text to be continued, a prompt is never cut."""
    backend = str((results.get("config") or {}).get("model"))
    is_api = backend in _SEND_TOKENS or re.search("chat|completions|litellm", backend)
    as_tokens = str(settings.get("tokenized_requests", backend in _SEND_TOKENS)).lower() == "true"
    has_tokenizer = str(settings.get("tokenizer_backend", "")).lower() != "none"
    if is_api and is_generated and not (as_tokens and has_tokenizer):
        return None
    return window if isinstance(window := results.get("max_length"), int) else None


def read(source: Source) -> Iterator[Entry]:
    """The samples of one task, under one filter. The file beside them names the model."""
    task, _, time = source.name.removeprefix("samples_").removesuffix(".jsonl").rpartition("_")
    (results,) = read_json(source.path.with_name(f"results_{time}.json")) or [{}]
    if {"word_perplexity", "byte_perplexity", "bits_per_byte"} & source.first.keys():
        raise NotResultsError("it measures perplexity, and has no right or wrong answers")
    named, cut = source.options.columns.get("correct"), source.options.values.get("cut")
    scores = Scores(source, "filter", "--set filter", source.options.values.get("filter"))
    for row in source.records():  # a document appears once for each filter
        scores.see(str(row.get("filter")), row.get(_metric(row, named)))
    scores.settle()
    settings, is_generated = _settings(results, task, source.first), _is_generated(source.first)
    variant = _variant(results, settings, is_generated)
    window, limit = _window(results, settings, is_generated), variant.get("max_tokens") or 0
    cuts, long_replies = Cuts(source), 0
    for row in (row for row in source.records() if str(row.get("filter")) == scores.name):
        fewest, most = _prompt_tokens(row)
        room = window - limit if window else most
        for entry in _entries(row, task, _metric(row, named), scores, source):
            assert entry.reply
            cuts.see(entry.reply, fewest > room, most > room)
            long_replies += 0 < limit <= token_range(entry.reply.response or "")[1]
            yield replace(entry, model=results.get("model_name"), variant=variant | entry.variant)
    cuts.tell(NAME)
    if long_replies:  # a limit that nobody chose deserves a warning
        told = source.notes if cut or limit != _DEFAULT_LIMIT else source.warnings
        told.append(
            f"{long_replies:,} replies may have been cut off at lm-eval's limit of {limit:,} "
            "tokens, and count as they stand. Raise max_gen_toks, or accept with --set cut=kept"
        )


def _entries(row: Row, task: str, metric: str, scores: Scores, source: Source) -> Iterator[Entry]:
    doc, target = row["doc"], str(row.get("target", ""))
    key = str(doc.get("item_id") or doc.get("example_id") or f"{task}-{row['doc_id']}")
    entry, verdict = Entry(key=key, item=item_of(doc)), scores.verdict(row.get(metric))
    entry.described = {"format": doc["formatter"]} if "formatter" in doc else {}
    family = doc.get("family") or doc.get("complexity") or task
    entry.fallback = {"family": family, "length": doc.get("length")}
    if _by_length(row):
        entry.fallback |= {"length": doc["max_length"], "token_length": doc.get("length")}
    if not _is_generated(row):
        yield _ranked(entry, row, metric, verdict)
        return
    entry.fallback |= stated_values(target) or {"answer": [target]}
    texts = row["resps"][0]
    if len(texts) > 1 and verdict is not None and not (entry.item or source.options.match):
        # The verdict is on the one answer that the filter made of all the repeats, as by a vote.
        answer = row["filtered_resps"][0]
        texts = [str(answer[0] if answer and isinstance(answer, list) else answer)]
        entry.variant = {"filter": f"{scores.name} of {len(row['resps'][0])}"}
        if (
            said := "a filter's one answer for all repeats (--match grades each)"
        ) not in source.reading:
            source.reading.append(said)
    for sample, text in enumerate(texts, 1):
        reply = Reply(response=text, their_correct=verdict if len(texts) == 1 else None)
        yield replace(entry, reply=reply, columns={"sample": sample})


def _ranked(entry: Entry, row: Row, metric: str, verdict: bool | None) -> Entry:
    """A row of log-likelihoods. They are kept unless the verdict rests on more than their sums."""
    scored, requests, target = row["filtered_resps"], _requests(row), str(row.get("target", ""))
    if len(scored) == 1:  # no choice: would greedy decoding have written this continuation?
        is_greedy = str(scored[0][1]) == "True" if verdict is None else verdict
        return replace(entry, reply=Reply(their_correct=is_greedy), variant={"scoring": "greedy"})
    if "acc_mutual_info" in row:  # each choice is then scored again, without the prompt
        scored = scored[: len(scored) // 2]
    logprobs = [float(pair[0]) for pair in scored]
    choices = [str(request[-1]).strip() for request in requests[: len(scored)]]
    index = choices.index(target) if target in choices else None
    index = int(target) if target.isdecimal() and int(target) < len(scored) else index
    if entry.item:
        index = entry.item.correct_choice_index
    else:
        choices_known = len(choices) == len(scored)
        stated = choices if choices_known else None
        entry.described |= {"choices": stated, "correct_choice_index": index}
    by_sum = verdict is None or metric == "acc"
    agrees = verdict in (None, logprobs.index(max(logprobs)) == index)
    scores = logprobs if by_sum and agrees else None
    entry.reply = Reply("choice", logprobs=scores, their_correct=verdict)
    entry.variant = {"scoring": "summed likelihood" if by_sum else metric}
    if by_sum:
        entry.described["extra"] = json.dumps({"ranked_by": "summed log-likelihood"})
    return entry
