"""Between jobs and the store: what it still lacks, and storing what a job found."""

import json
import math
from dataclasses import replace

from statebench_lite import store
from statebench_lite.errors import warn
from statebench_lite.store.variants import variant_text
from statebench_lite.suites.grading import result_row
from statebench_lite.training import checkpoints
from statebench_lite.training.behaviour import Behaviour
from statebench_lite.training.jobs import Job, Tested


def known_behaviours(db: store.Store) -> list[tuple[str, Behaviour]]:
    """The code and the behaviour of each user's architecture in the store."""
    query = "select settings from runs where settings like '%\"behaviour\"%' order by created_at"
    runs = map(json.loads, db.sql(query)["settings"])
    return [(run["code"], run["behaviour"]) for run in runs if "behaviour" in run]


def with_missing_cells(db: store.Store, planned: list[Job]) -> list[Job]:
    """Each job with only those cells of its test that the store lacks."""
    query = """select distinct run_id, item_set, family, length, coalesce(num_resets = 0, false)
        from results where trained_on is not null"""
    stored = set(db.sql(query).rows())
    runs = dict(db.sql("select run_id, settings from runs").rows())

    def left_of(job: Job) -> Job:
        run_id = job.run_id
        cells = tuple(x for x in job.cells if (run_id, *x[:3], x.resets == 0) not in stored)
        if cells and run_id in runs:
            name = checkpoints.name_of(json.loads(runs[run_id]), job.task.condition)
            # Training again gives other weights on another machine, so it cannot add to this run.
            if not checkpoints.find(db.path, name):
                return left_of(replace(job, copy=job.copy + 1))
        return replace(job, cells=cells)

    return list(map(left_of, planned))


def keep(db: store.Store, job: Job, by_rate: dict[float, float], tested: Tested) -> None:
    """Grades a job's replies, and stores them as a run."""
    rates, label, warnings = job.rates, job.architecture.label, []
    settings = job.settings | {"device": job.device, "losses": tested.history}
    if len(rates) > 1:
        finite = {rate: loss if math.isfinite(loss) else None for rate, loss in by_rate.items()}
        settings["validation_loss"] = finite
        if job.recipe.learning_rate in (rates[0], rates[-1]):
            # It names no network, so that a caption of many says it once.
            warnings.append(
                f"a network did best at an edge of the learning rates tried, {rates[0]:g} to "
                f"{rates[-1]:g}. Widen --learning-rates"
            )
    rows = [result_row(item, reply) for item, reply in tested.answers]
    if failed := sum(row["reply_status"] == "unparsed" for row in rows):
        warnings.append(
            f"{job.model} gave scores that are not finite in {failed:,} of {len(rows):,} replies, "
            "which count as wrong"
        )
    for warning in warnings:
        warn(f"{warning} ({label} on {job.task.condition}, at {job.recipe.learning_rate:g})")
    details = {"parameters": tested.parameters, "settings": settings, "warnings": warnings}
    run = store.describe_run(job.run_id, [job.model], "measured", ["torch"], **details)
    shared = {"model": job.model, "origin": "measured", "sample": job.seed, "architecture": label}
    shared |= {"variant": variant_text(**job.facts), "trained_on": job.task.condition}
    store.RunWriter(db, job.run_id, lambda: run).append([row | shared for row in rows])
    db.compact(job.run_id)
