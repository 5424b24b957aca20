"""Inspect logs, as .eval or .json. Reading them does not need Inspect."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from string import ascii_uppercase
from typing import Any

from statebench_lite.errors import MAX_DOCUMENT_BYTES, InputError
from statebench_lite.loading import vendors
from statebench_lite.loading.readers.scores import Scores
from statebench_lite.loading.readers.source import FAILED, Entry, Source
from statebench_lite.loading.readers.upstream_items import stated_values
from statebench_lite.records import Reply, Row, digest
from statebench_lite.store.variants import names_a_setting

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

NAME = "Inspect"
_HEADERS = ("header.json", "_journal/start.json")
_REASONING = ("reasoning_effort", "reasoning_tokens", "effort")
_SETTINGS = (*_REASONING, "temperature", "top_p", "top_k", "max_tokens")


def recognises(source: Source) -> bool:
    """By the log's header."""
    if source.kind != "zip":
        return isinstance(source.first.get("eval"), dict) and "model" in source.first["eval"]
    return next(_members(source, _HEADERS), None) is not None


def _members(source: Source, prefixes: tuple[str, ...]) -> Iterator[Row]:
    try:
        with source.open() as file, zipfile.ZipFile(file) as archive:
            names = sorted(name for name in set(archive.namelist()) if name.endswith(".json"))
            for name in (name for prefix in prefixes for name in names if name.startswith(prefix)):
                if archive.getinfo(name).file_size > MAX_DOCUMENT_BYTES:
                    raise InputError(f"{name} is larger than {MAX_DOCUMENT_BYTES >> 30} GB")
                yield json.loads(archive.read(name))
    except (zipfile.BadZipFile, ZstdError) as error:
        raise InputError(f"the archive is damaged or cut off ({error})") from None


def _samples(source: Source) -> Iterator[Row]:
    if source.kind == "zip":
        return _members(source, ("samples/",))
    samples = source.first.get("samples") or []
    return iter(sorted(samples, key=lambda x: f"{x['id']}_epoch_{x['epoch']}.json"))


def _scores(sample: Row) -> Row:
    """Each scorer's value, or each of its values."""
    found: Row = {}
    for name, scored in (sample.get("scores") or {}).items():
        value = scored.get("value")
        if isinstance(value, dict):
            found |= {f"{name}.{key}": part for key, part in value.items()}
        else:
            found[name] = value
    return found


def _variant(header: Row) -> Row:
    run, plan = header["eval"], header.get("plan") or {}
    config = (run.get("model_generate_config") or {}) | (plan.get("config") or {})
    steps = [(step.get("solver"), step.get("params_passed")) for step in plan.get("steps") or []]
    prompting = [
        step for step in steps if step[0] not in ("generate", "multiple_choice") or step[1]
    ]
    if config.get("system_message"):
        prompting.append(("system", config["system_message"]))
    facts = {name: config.get(name) for name in _SETTINGS}
    facts["revision"] = (run.get("model_args") or {}).get("revision")
    facts["prompt"] = f"{prompting[0][0]}-{digest(prompting, size=6)}" if prompting else None
    for name, value in (run.get("task_args") or {}).items():
        if names_a_setting(name.lower()):
            facts[f"task_{name}"] = value if len(str(value)) <= 40 else digest(value, size=6)
    return facts


def read(source: Source) -> Iterator[Entry]:
    """A reply for each sample and epoch, with the verdict of one scorer."""
    header = next(_members(source, _HEADERS)) if source.kind == "zip" else source.first
    scores = Scores(source, "scorer", "--column correct", source.options.columns.get("correct"))
    for sample in _samples(source):
        for name, score in _scores(sample).items():
            scores.see(name, score)
    scores.settle()
    variant, said = _variant(header), source.options.values.get("failed")
    for part in ("metadata", "task_args", "model_args"):
        fields = (header["eval"].get(part) or {}).items()
        source.outer |= {x: value for x, value in fields if f"task_{x}" not in variant}
    tally: Counter[str] = Counter()
    for sample in _samples(source):
        source.place = f", sample {sample['id']}"
        entry = _entry(source, header["eval"], sample)
        output = _attached(sample.get("output") or {}, sample)
        verdict = scores.verdict(_scores(sample).get(scores.name or ""))
        if sample.get("invalidation"):
            tally["invalidated"] += 1
            replies = [Reply("", reply_status="error", error="the sample was invalidated")]
        elif sample.get("limit") and not (sample.get("error") or output.get("choices")):
            replies = [Reply(response="", reply_status="truncated", their_correct=False)]
        elif sample.get("error") or not output.get("choices"):
            error = (sample.get("error") or {}).get("message") or output.get("error")
            replies = [vendors.failure(error or "no output")]
            if verdict is not None and said != "left-out":
                tally["failed"] += 1
                replies[0].reply_status, replies[0].their_correct = "ok", verdict
        else:
            replies = vendors.inspect_replies(output, _raw_response(sample))
            if output.get("completion"):  # a solver may have set it apart from the message
                replies[0].response = replies[0].response and output["completion"]
            replies[0].their_correct = verdict
        for number, reply in enumerate(replies, (sample["epoch"] - 1) * len(replies) + 1):
            reply.mode = "choice" if "choices" in entry.described else ""
            yield replace(entry, reply=reply, variant=variant, columns={"sample": number})
    if tally["invalidated"]:
        source.notes.append(f"{tally['invalidated']:,} invalidated samples are left out as errors")
    if tally["failed"] and not said:
        source.warnings.append(FAILED.format(count=tally["failed"]))


def _raw_response(sample: Row) -> Row | None:
    """The service's own response, which holds the stop reason that Inspect may call `unknown`."""

    def origin(output: Row) -> tuple[Any, Any]:
        message = (output.get("choices") or [{}])[0].get("message") or {}
        return output.get("model"), message.get("id")

    own = origin(sample["output"])
    for event in reversed(sample.get("events") or []):  # a scorer may have asked a model since
        if event.get("event") == "model" and origin(event.get("output") or {}) == own:
            return (event.get("call") or {}).get("response")
    return None


def _attached(value: Any, sample: Row) -> Any:
    """The value with each long text, which Inspect keeps apart, put back."""
    if isinstance(value, dict):
        return {key: _attached(part, sample) for key, part in value.items()}
    if isinstance(value, list):
        return [_attached(part, sample) for part in value]
    if isinstance(value, str) and value.startswith("attachment://"):
        return (sample.get("attachments") or {}).get(value.removeprefix("attachment://"), value)
    return value


def _input_digest(sample: Row) -> str:
    """Inspect numbers samples from 1, so an id may stand for another question in another log."""
    asked = _attached(sample.get("input"), sample)
    contents = [message.get("content") for message in asked] if isinstance(asked, list) else asked
    return digest(contents, size=8)


def _entry(source: Source, run: Row, sample: Row) -> Entry:
    metadata, target = sample.get("metadata") or {}, sample.get("target")
    key = metadata.get("item_id") or metadata.get("example_id") or sample["id"]
    entry = Entry(run["model"], str(key))
    entry.described = {"format": metadata.get("formatter") or metadata.get("format")}
    extra = {"epoch": sample["epoch"], "input": _input_digest(sample)}
    entry.described["extra"] = json.dumps(extra)
    entry.fallback = {
        "family": metadata.get("family") or metadata.get("complexity") or run.get("task"),
        "length": metadata.get("length") or metadata.get("num_extra_assignments"),
        "num_variables": metadata.get("num_variables"),
    }
    if isinstance(target, list) and len(target) == 1:
        (target,) = target
    if sample.get("choices") and target in list(ascii_uppercase):
        index = ascii_uppercase.index(str(target))
        entry.described |= {"choices": sample["choices"], "correct_choice_index": index}
    elif isinstance(target, str):
        entry.fallback |= stated_values(target) or (
            {"answer": [target]} if source.options.match else {}
        )
    return entry
