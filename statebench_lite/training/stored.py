"""`sb.network`: finds a trained network among the stored runs, and loads its weights."""

import json
from dataclasses import fields, replace
from pathlib import Path
from typing import NamedTuple

import torch

from statebench_lite import files, store
from statebench_lite.errors import InputError, check_choice
from statebench_lite.records import Item, Row, clean_name
from statebench_lite.store.variants import variant_text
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


class _Stored(NamedTuple):
    """A run of `train`, with all the facts that tell it from others of its name."""

    job: Job
    facts: Row

    @property
    def pairs(self) -> list[str]:
        return (variant_text(**self.facts) or "").split(", ")

    @property
    def path(self) -> Path | None:
        return checkpoints.find(self.job.data, self.job.checkpoint)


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
    code = Architecture.of(architecture, "layer", {}).code if architecture else None
    pairs = {pair.strip() for pair in (variant or "").split(",")} - {""}

    def fitting(networks: list[_Stored]) -> list[_Stored]:
        found = [
            one
            for one in networks
            if (one.job.model, one.job.seed) == (clean_name(model), seed)
            and objective in (None, one.job.task.objective or "states")
            and code in (None, one.job.architecture.code)
            and pairs <= set(one.pairs)
        ]
        return [one for one in found if pairs == set(one.pairs)] or found

    known = _stored_in(files.data_folder(data))
    if not (matching := fitting(known)):
        known += [one for one in _stored_in(files.starter_folder() / "data") if one.path]
        matching = fitting(known)
    if len(matching) > 1:
        raise InputError(
            f"{model} with seed {seed} fits several networks. Choose with objective= or "
            f"variant=:\n{_listing(matching)}"
        )
    namesakes = [one for one in known if one.job.model == clean_name(model)]
    if code and namesakes and all(one.job.architecture.code != code for one in namesakes):
        raise InputError(
            f"{model} was trained with other code than this class's ({code}). Give the class as "
            f"it was then, or train this one:\n{_listing(namesakes)}"
        )
    if not matching or not (path := matching[0].path):
        cause = "has results but no weights here" if matching else "is not among the networks"
        raise InputError(
            f"{model}, as you describe it, {cause}. `statebench-lite train --data NEW_FOLDER` "
            f"makes weights. These can be loaded:\n{_listing([x for x in known if x.path])}"
        )
    return _loaded(matching[0], path, architecture)


def _loaded(stored: _Stored, path: Path, source: Source | None) -> Network:
    architecture, job = stored.job.architecture, stored.job
    if architecture.code:
        if source is None:
            raise InputError(f"{job.model} has your own layer. Give its class as architecture=")
        architecture = replace(architecture, source=source)
    with torch.random.fork_rng([]):
        loaded = checkpoints.load(architecture.network(job.task, job.seed), path)
    loaded.name, loaded.facts = job.model, stored.facts
    return loaded


def _stored_in(folder: Path) -> list[_Stored]:
    found = []
    for row in store.Store(folder).sql(_TRAINED).to_dicts():
        said = json.loads(row["settings"])
        if "recipe" not in said:  # release 0.1's networks were of another design
            continue
        source, options = said.get("built_in", ""), said.get("options", {})
        made = Architecture(source, said["architecture"], said.get("code"), options)
        job = Job(made, _task(row, said), said["seed"], said["learning_rate"], folder)
        facts = variant_facts(job, said["learning_rates"]) | job.task.identity
        found.append(_Stored(job, facts))
    return found


def _task(row: Row, settings: Row) -> Task:
    kind = Words if row["recipe"] else OBJECTIVES[settings.get("objective", "states")]
    given = {one.name: settings[one.name] for one in fields(kind) if one.name in settings}
    if row["recipe"]:
        given["machine"] = word_of(Item("", suite="machines", recipe=row["recipe"]))[0]
    return kind(condition=row["trained_on"], **given)


def _listing(networks: list[_Stored]) -> str:
    lines = (f"  {x.job.model}, seed {x.job.seed}: {', '.join(x.pairs)}" for x in networks)
    return "\n".join(dict.fromkeys(lines)) or "  none"
