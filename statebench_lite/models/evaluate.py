"""Items and a model in, graded replies in the store out. A rerun asks only for what is missing."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from statebench_lite import files, store
from statebench_lite.errors import InputError, check_choice, check_range
from statebench_lite.models import (
    IN_MEMORY,
    AnyModel,
    Model,
    Settings,
    kind_of,
    label,
    labels,
    load_model,
)
from statebench_lite.models import batch_file as batches
from statebench_lite.models.cost import Meter
from statebench_lite.models.failures import answer_all
from statebench_lite.models.job import Job
from statebench_lite.models.questions import Questions
from statebench_lite.models.reuse import Trial, listed
from statebench_lite.models.run_report import RunReport
from statebench_lite.records import Item, Row, clean_name, without_home

_PREFER_CHOICE = ("object", "transformers", "hf", "baseline", "vllm-completions")
_SET_INSIDE_A_FUNCTION = {"temperature", "reasoning_effort", "context", "prefill", "max_tokens"}
_OPTIONS = [name for name in Settings.__annotations__ if name not in ("meter", "is_batch")]


def run(
    model: AnyModel,
    items: str | Path | Iterable[Item],
    *,
    data: str | Path | None = None,
    mode: str | None = None,
    name: str | None = None,
    variant: Mapping[str, object] | None = None,
    revision: str | None = None,
    repeats: int = 1,
    shard: tuple[int, int] = (0, 1),
    dry_run: bool = False,
    max_tokens: int | None = None,
    price: tuple[float, float] | None = None,
    budget: float | None = None,
    batch_file: str | Path | None = None,
    progress: bool = True,
    **settings: Any,
) -> RunReport:
    """Asks a model, `repeats` times, every item that the store does not hold its answer to.

    `model` is a name as `statebench-lite run` takes it, a function from a prompt to a reply, a
    transformers model with its `tokenizer=`, or a trained network. All but a name are asked again,
    unless `revision` vouches that they are unchanged. `variant` labels the run, as in
    `{"step": 2000}`. `settings` are the command's other options, such as `working=8`.

        sb.run(lambda prompt: "ANSWER: a ?= 1;", sb.items("traces", samples=2), name="mine")
    """
    check_range("repeats", repeats, 1, 100_000)
    kind = kind_of(model)
    _check_options(kind, name, settings | ({"max_tokens": max_tokens} if max_tokens else {}))
    if batch_file:
        batches.check(model, Path(batch_file))
    own_keys, questions = labels(variant), Questions(items, shard)
    must_write = settings.get("prefill") or settings.get("working") is not None
    chosen = Settings(
        questions.mode(mode, prefers_choice=kind in _PREFER_CHOICE and not must_write),
        questions.usual_max_tokens() if max_tokens is None else max_tokens,
        revision=None if revision is None else label("--revision", revision),
        meter=Meter(price, budget),
        is_batch=bool(batch_file),
        **settings,
    )
    db, loaded = store.Store(data), load_model(model, chosen)
    if repeats > 1 and not loaded.varies:
        raise InputError(
            f"{loaded.name} gives the same reply every time, so --repeats would add nothing"
        )
    trial = Trial(db) if kind in IN_MEMORY and revision is None else None
    shown = without_home(clean_name(name or loaded.name))
    called = model if isinstance(model, str) and loaded.origin == "measured" else loaded.name
    loaded = _identified(loaded, kind, shown, trial.revision if trial else chosen.revision)
    if kind in ("hf", "transformers", "object"):
        loaded.answer = partial(answer_all, loaded.answer, mode=chosen.mode)

    job = Job(
        db, loaded, chosen, questions, shown, shown if kind in IN_MEMORY else called, own_keys
    )
    report = job.plan(repeats)
    if dry_run or batch_file:
        report.estimate = job.estimate()
        if batch_file and not dry_run:
            report.batch_files = job.write_batch(Path(batch_file), report.estimate)
    else:
        report.revision = loaded.revision if kind in IN_MEMORY else None
        _ask(job, report, trial, progress)
    return report


def _check_options(kind: str, name: str | None, given: Row) -> None:
    for option in given:
        check_choice("option", option, _OPTIONS)
    if kind in ("function", "transformers") and not name:
        what = "a function" if kind == "function" else "a model in memory"
        raise InputError(f"{what} needs a name for its results, as in sb.run(..., name='mine')")
    if kind == "function" and given.keys() & _SET_INSIDE_A_FUNCTION:
        raise InputError(
            "a function gets only the prompt, "
            "so set its temperature, token limit and the like inside it"
        )
    if kind == "transformers" and given.keys() & {"device", "dtype"}:
        raise InputError("a model in memory runs on its own device and in its own type")


def _identified(model: Model, kind: str, shown: str, revision: str | None) -> Model:
    """The model with what tells it from any other under the name that it is `shown` by."""
    if kind == "hf":  # its revision follows its weights
        return model
    is_renamed = kind not in IN_MEMORY and shown != model.name
    return replace(model, revision=revision, labels={"model_id": model.name} if is_renamed else {})


def _ask(job: Job, report: RunReport, trial: Trial | None, progress: bool) -> None:
    if trial and progress and (stored := trial.rivals(job.label, job.identity)):
        way_on = f"If it is unchanged, {listed(stored[:1])} reuses its replies"
        print(f"{job.label} is asked again. {way_on}.", file=sys.stderr)
    if report.requests:
        files.check_writable(job.db.path / "runs")
        try:
            job.ask(report, progress)
        except BaseException as cause:
            if report.statuses or isinstance(cause, KeyboardInterrupt):
                report.interrupted(cause)
            raise
    job.db.compact(report.run_id)
    if trial:
        trial.settle(report)
