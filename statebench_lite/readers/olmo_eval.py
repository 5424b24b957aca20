"""The olmo-eval folders of the StateBench authors. A prediction row names no model or task: the files around it do."""

import glob
import json
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from statebench_lite.errors import InputError
from statebench_lite.readers.source import Entry, Source, read_json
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
_JOB_ID = re.compile("[0-9A-Z]{26}")
_CHECKPOINT = re.compile(r"/(\d+(?:\.\d+)?[MB])/([^/]+)/[^/]+?--([^/]+)/Cx\d+/")


def recognises(source: Source) -> bool:
    return {"native_id", "model_output"} <= source.first.keys() and isinstance(
        source.first["model_output"], list
    )


def _superseded(main: Path, model: str, task: str) -> bool:
    """Whether this job failed, or a newer one succeeded on the same model and task. Job ids sort by time."""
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
            f"the model and task are named in {main / 'metrics.json'}, which is missing or lacks this task"
        )
    model, data = metrics["config"]["provider"]["model"], tasks[0]["config"]["data_source"]
    if _superseded(main, model, name):
        source.notes.append("passed over, because its job failed or a newer job repeats it")
        return
    if _JOB_ID.fullmatch(
        main.parent.name
    ):  # the store then prefers a newer job, in whatever group or load
        source.job = digest(model, name.removesuffix("_10pct")), main.parent.name
    columns: Row = {}
    variant = {"revision": metrics["config"]["provider"].get("revision")}
    if checkpoint := _CHECKPOINT.search(model):
        size, key, trained_on = checkpoint.groups()
        architecture = f"{ARCHITECTURES.get(_ARCHITECTURES.get(key, key), key)} {size}"
        columns = {
            "architecture": architecture,
            "trained_on": _TRAINING_SETS.get(trained_on, trained_on),
        }
        run = model[checkpoint.start() :]
        budget, seed, step = (
            re.search(rf"/{word}(\d+)", run) for word in ("Cx", "init_seed", "step")
        )
        variant |= {"checkpoint": step and step[1], "budget": budget and f"Cx{budget[1]}"}
        model = trained_name(**columns)
        columns["sample"] = seed and int(seed[1])
    sidecars = [
        *(main / "requests" / path.parent.name).glob(
            f"{glob.escape(name)}_{task_hash}-requests.jsonl*"
        )
    ]
    sidecars += (main.parent.parent.parent / "doc_metadata").glob(
        f"*__{glob.escape(data['subset'])}__{data['split']}__*"
    )
    documents = [_documents(sidecar, sidecar.stat().st_mtime_ns) for sidecar in sidecars]
    format, _, family = data["subset"].rpartition("--")

    for row in source.records():
        outputs, verdict = (
            row["model_output"],
            row.get("instance_metrics", {}).get("accuracy", {}).get("logprob"),
        )
        reply = Reply("choice", their_correct=None if verdict is None else bool(verdict))
        if all("sum_logits" in output for output in outputs):
            reply.logprobs = [float(output["sum_logits"]) for output in outputs]
            reply.choice_tokens = [output["num_tokens"] for output in outputs]
            reply.input_tokens = (
                outputs[0].get("num_tokens_all", reply.choice_tokens[0]) - reply.choice_tokens[0]
                or None
            )
        described = {
            key: value
            for found in documents
            for key, value in found.get(row["native_id"], {}).items()
        }
        described |= {
            "suite": "traces",
            "format": format,
            "family": family,
            "correct_choice_index": row["label"],
        }
        described |= {"choices": [output["text"].strip() for output in outputs]}
        described["extra"] = json.dumps({"tier": data["split"].removeprefix("test__")})
        yield Entry(
            model,
            row["native_id"],
            described=described,
            reply=reply,
            variant=variant,
            columns=columns,
        )
