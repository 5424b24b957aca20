"""`sb.network`: finds a trained network among the stored runs, and loads its weights."""

import json
from dataclasses import fields, replace
from pathlib import Path

import torch

from statebench_lite import files, store
from statebench_lite.errors import InputError, check_choice
from statebench_lite.records import Item, Row, clean_name
from statebench_lite.suites.machines.suite import word_of
from statebench_lite.training import checkpoints
from statebench_lite.training.architectures import Architecture, Source
from statebench_lite.training.experiment import OBJECTIVES, variant_facts
from statebench_lite.training.jobs import Job
from statebench_lite.training.networks import Network
from statebench_lite.training.tasks import Task
from statebench_lite.training.tasks.machines import Words

_TRAINED = """select * from (
        select run_id, model, min(variant) as variant, min(trained_on) as trained_on,
            min(recipe) filter (suite = 'machines') as recipe
        from results where origin = 'measured' and trained_on is not null group by all
    ) join (select run_id, settings from runs) using (run_id) order by model, variant, run_id"""


def network(
    model: str,
    *,
    objective: str | None = None,
    seed: int = 0,
    variant: str | None = None,
    architecture: Source | None = None,
    data: str | Path | None = None,
) -> Network:
    """A trained network, as a `torch.nn.Module` on the CPU. `net.losses` is its loss curve.

    Where a name fits several, `objective` and `variant` choose: `variant` is any of its pairs, such
    as "steps=2000, reflections=4". For a layer of your own, give its class as `architecture`.

        net = sb.network("GDN± [periodic]", objective="next-token", seed=0)
    """
    if objective is not None:
        check_choice("objective", objective, OBJECTIVES)
    folder = files.data_folder(data)
    known = _jobs(folder, folder)
    known += _jobs(files.starter_folder() / "data", folder)
    known = list({job.checkpoint: (job, row) for job, row in reversed(known)}.values())[::-1]
    pairs = {pair.strip() for pair in (variant or "").split(",")} - {""}
    matching = [
        (job, row)
        for job, row in known
        if (job.model, job.seed) == (clean_name(model), seed)
        and objective in (None, job.task.objective or "states")
        and pairs <= set(row["variant"].split(", "))
    ]
    if architecture is not None:
        code = Architecture.of(architecture, "layer", {}).code
        matching = [(job, row) for job, row in matching if job.architecture.code == code]
    if len(matching) > 1:
        raise InputError(
            f"{model} with seed {seed} fits several networks. Choose with objective= or "
            f"variant=:\n{_listing(matching)}"
        )
    if not matching or not (path := checkpoints.find(folder, matching[0][0].checkpoint)):
        cause = "has results but no weights here" if matching else "is not among the networks"
        loadable = [pair for pair in known if checkpoints.find(folder, pair[0].checkpoint)]
        raise InputError(
            f"{model}, as you describe it, {cause}. `statebench-lite train --data NEW_FOLDER` "
            f"makes weights. These can be loaded:\n{_listing(loadable) or 'none'}"
        )
    return _loaded(*matching[0], path, architecture)


def _loaded(job: Job, row: Row, path: Path, source: Source | None) -> Network:
    if job.architecture.code:
        if source is None:
            raise InputError(
                f"{job.model} has a layer of your own. Give its class as architecture="
            )
        job = replace(job, architecture=replace(job.architecture, source=source))
    with torch.random.fork_rng([]):
        loaded = checkpoints.load(job.architecture.network(job.task, job.seed), path)
    loaded.name = job.model
    loaded.facts = variant_facts(job, json.loads(row["settings"])["learning_rates"])
    return loaded


def _jobs(folder: Path, data: Path) -> list[tuple[Job, Row]]:
    """The jobs behind a store's trained networks. Release 0.1's were of another design."""
    found = []
    for row in store.Store(folder).sql(_TRAINED).to_dicts():
        said = json.loads(row["settings"])
        if "recipe" in said:
            source, options = said.get("built_in", ""), said.get("options", {})
            made = Architecture(source, said["architecture"], said.get("code"), options)
            found.append(
                (Job(made, _task(row, said), said["seed"], said["learning_rate"], data), row)
            )
    return found


def _task(row: Row, settings: Row) -> Task:
    kind = Words if row["recipe"] else OBJECTIVES[settings.get("objective", "states")]
    given = {one.name: settings[one.name] for one in fields(kind) if one.name in settings}
    if row["recipe"]:
        given["machine"] = word_of(Item("", suite="machines", recipe=row["recipe"]))[0]
    return kind(condition=row["trained_on"], **given)


def _listing(networks: list[tuple[Job, Row]]) -> str:
    return "\n".join(f"  {job.model}, seed {job.seed}: {row['variant']}" for job, row in networks)
