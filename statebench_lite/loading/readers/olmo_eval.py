"""The StateBench authors' olmo-eval folders. The files around a prediction name its model."""

import glob
import json
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from statebench_lite.errors import InputError
from statebench_lite.loading.readers.scores import Cuts
from statebench_lite.loading.readers.source import Entry, Source, read_json
from statebench_lite.records import ARCHITECTURES, Reply, Row, digest, trained_name
from statebench_lite.suites import measure_columns

NAME = "olmo-eval"
_ARCHITECTURES = {
    "hybrid": "hybrid-pm",
    "hybrid-sdp": "hybrid-plus",
    "gdn-full": "gdn-pm",
    "gdn-sdp": "gdn-plus",
}
_TRAINING_SETS = {
    "solvable-v2": "solvable",
    "solvable": "solvable-superseded",
    "periodic--sens-curriculum": "periodic-curriculum",
    "periodic--sens-shuffled": "periodic-shuffled",
}
_SPARE = 2  # tokens that a backend keeps free in its window
_JOB_ID = re.compile("[0-9A-Z]{26}")
_CHECKPOINT = re.compile(r"/(\d+(?:\.\d+)?[MB])/([^/]+)/[^/]+?--([^/]+)/Cx\d+/")


def recognises(source: Source) -> bool:
    """By the fields of a prediction."""
    first = source.first
    return "native_id" in first and isinstance(first.get("model_output"), list)


def _superseded(main: Path, model: str, task: str) -> bool:
    """Whether this job failed, or a newer one repeats it. Job ids sort by time."""
    jobs = read_json(main.parent.parent / "all_results.json") or []
    return any(
        job["status"] != "succeeded"
        if job["experiment_id"] == main.parent.name
        else job["status"] == "succeeded"
        and job["model"] == model
        and job["experiment_id"] > main.parent.name
        and task.removesuffix("_10pct")
        in [other["task"].removesuffix("_10pct") for other in job["tasks"]]
        for job in jobs
    )


@lru_cache(4)
def _documents(path: Path, stamp: int) -> dict[str, Row]:
    """id -> measures, from a requests file or a doc_metadata file."""
    source = Source(path)
    with source.located():
        docs = (row.get("doc", row) for row in source.records())
        measures = measure_columns()
        return {doc["id"]: {name: doc[name] for name in measures if name in doc} for doc in docs}


def read(source: Source) -> Iterator[Entry]:
    """One task's predictions, with the measures that the files around them give."""
    path = source.path.absolute()
    main = path.parent.parent.parent
    name, _, task_hash = source.name.removesuffix("-predictions.jsonl").rpartition("_")
    (metrics,) = read_json(main / "metrics.json") or [{"tasks": []}]
    tasks = [
        task
        for task in metrics["tasks"]
        if task["task"] == name and task["task_hash"].endswith(task_hash)
    ]
    if not tasks:
        raise InputError(
            f"{main / 'metrics.json'} names its model, but is missing or lacks its task"
        )
    model, data = metrics["config"]["provider"]["model"], tasks[0]["config"]["data_source"]
    if _superseded(main, model, name):
        source.notes.append("passed over, because its job failed or a newer job repeats it")
        return
    if _JOB_ID.fullmatch(main.parent.name):  # the store then prefers a newer job, from any load
        source.job = digest(model, name.removesuffix("_10pct")), main.parent.name
    model, columns, variant = _checkpoint(model)
    variant["revision"] = metrics["config"]["provider"].get("revision")
    requests = main / "requests" / path.parent.name
    sidecars = [*requests.glob(f"{glob.escape(name)}_{task_hash}-requests.jsonl*")]
    shared = main.parent.parent.parent / "doc_metadata"
    sidecars += shared.glob(f"*__{glob.escape(data['subset'])}__{data['split']}__*")
    documents = [_documents(sidecar, sidecar.stat().st_mtime_ns) for sidecar in sidecars]
    format, _, family = data["subset"].rpartition("--")
    extra = json.dumps({"tier": data["split"].removeprefix("test__")})
    window, cuts = _window(source, metrics["config"]["provider"]), Cuts(source)
    for row in source.records():
        key = row["native_id"]
        described = {x: value for found in documents for x, value in found.get(key, {}).items()}
        described |= {"suite": "traces", "format": format, "family": family, "extra": extra}
        described["choices"] = [output["text"].strip() for output in row["model_output"]]
        described["correct_choice_index"] = row["label"]
        reply = _reply(row)
        cuts.see(reply, _was_cut(row, reply.input_tokens, described.get("token_length"), window))
        yield Entry(model, key, None, described, reply=reply, variant=variant, columns=columns)
    cuts.tell(NAME)


def _longest(row: Row) -> int:
    """The tokens of the prompt and the longest choice, after any cut."""
    return max(output.get("num_tokens_all", 0) for output in row["model_output"])


def _window(source: Source, provider: Row) -> int | None:
    """The one that is stated, or else a round number of tokens at which the longest rows end."""
    if stated := provider.get("max_model_len") or provider.get("max_length"):
        return int(stated)
    longest = max(map(_longest, source.records()))
    return longest if longest > _SPARE and -longest % 1024 <= _SPARE else None


def _was_cut(row: Row, read: int | None, length: int | None, window: int | None) -> bool:
    """`read` tokens reached the model, of a prompt whose `length` another tokenizer counted."""
    if read is None:
        return bool(window and length and length > window)
    is_full = window is not None and _longest(row) >= window - _SPARE
    return is_full if length is None else read < length * (1 if is_full else 0.5)


def _checkpoint(model: str) -> tuple[str, Row, Row]:
    """The name, the further columns and the variant that a trained model's path gives."""
    if not (checkpoint := _CHECKPOINT.search(model)):
        return model, {}, {}
    size, key, trained_on = checkpoint.groups()
    architecture = f"{ARCHITECTURES.get(_ARCHITECTURES.get(key, key), key)} {size}"
    trained_on, run = _TRAINING_SETS.get(trained_on, trained_on), model[checkpoint.start() :]
    budget, seed, step = (re.search(rf"/{x}(\d+)", run) for x in ("Cx", "init_seed", "step"))
    columns = {
        "architecture": architecture,
        "trained_on": trained_on,
        "sample": seed and int(seed[1]),
    }
    variant = {"checkpoint": step and step[1], "budget": budget and f"Cx{budget[1]}"}
    return trained_name(architecture, trained_on), columns, variant


def _reply(row: Row) -> Reply:
    outputs = row["model_output"]
    verdict = row.get("instance_metrics", {}).get("accuracy", {}).get("logprob")
    reply = Reply("choice", their_correct=None if verdict is None else bool(verdict))
    if all("sum_logits" in output for output in outputs):
        reply.logprobs = [float(output["sum_logits"]) for output in outputs]
        reply.choice_tokens = [output["num_tokens"] for output in outputs]
        own = reply.choice_tokens[0]
        reply.input_tokens = outputs[0].get("num_tokens_all", own) - own or None
    return reply
