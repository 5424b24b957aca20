"""`sb.train`: plans the networks, chooses their learning rates, and stores their test results.

Weights and results are stored as each network finishes, so a rerun goes on where the last stopped.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

import torch
from tqdm.auto import tqdm

from statebench_lite import files, parallel, store
from statebench_lite.errors import MAX_LENGTH, InputError, check_choice, check_range, warn
from statebench_lite.models.devices import pick_device
from statebench_lite.records import ARCHITECTURES, FAMILIES, Row, known_family
from statebench_lite.store.variants import variant_text
from statebench_lite.suites.grading import result_row
from statebench_lite.suites.machines.machine import Machine
from statebench_lite.suites.machines.tasks import machine
from statebench_lite.training import own_layer
from statebench_lite.training.architectures import Architecture, Source
from statebench_lite.training.jobs import Job, Tested
from statebench_lite.training.tasks import Cell, Task
from statebench_lite.training.tasks.machines import Words
from statebench_lite.training.tasks.next_token import NextToken
from statebench_lite.training.tasks.states import States
from statebench_lite.training.tasks.traces import CONDITIONS, CURRICULUM, STRICT

OBJECTIVES: dict[str, type[States | NextToken]] = {"states": States, "next-token": NextToken}
_FOR_MACHINES = (
    *("lstm", "gdn-plus", "gdn-pm", "diagonal-plus", "diagonal-pm"),
    *("deltaproduct", "transformer-rope"),
)
T = TypeVar("T")


@dataclass
class TrainReport:
    """The result of `sb.train`."""

    models: list[str]
    variants: list[str]
    tested: int
    stored_before: int
    figures: str = "trained"

    def __repr__(self) -> str:
        return (
            f"Trained and tested {self.tested} networks, and {self.stored_before} were already "
            f"stored ({'; '.join(self.variants)}). "
            f"Draw them with `statebench-lite figures {self.figures}`."
        )


def train(
    architecture: Source | Sequence[Source] | None = None,
    *,
    family: str | Sequence[str] | None = None,
    objective: str = "states",
    task: str | Machine | Sequence[str | Machine] | None = None,
    options: Mapping[str, Any] | None = None,
    seeds: int | Sequence[int] = 0,
    name: str | None = None,
    steps: int | None = None,
    width: int | None = None,
    layers: int | None = None,
    num_variables: int | None = None,
    num_values: int | None = None,
    train_length: int | None = None,
    test_length: int | None = None,
    learning_rates: float | Sequence[float] | None = None,
    shard: tuple[int, int] = (0, 1),
    device: str = "cpu",
    jobs: int = 1,
    data: str | Path | None = None,
) -> TrainReport:
    """Trains and tests a network for each architecture, family or task, and seed that is new.

    An architecture is a built-in name, `FILE.py:CLASS`, or a `torch.nn.Module` class that is built
    as `Class(width, **options)` and maps (B, T, width) to the same shape, causally.

        sb.train(MyMixer, task="S3", seeds=[0, 1, 2])
        sb.train("gdn-pm", objective="next-token", family="periodic")
    """
    budget = {"steps": steps, "width": width, "layers": layers, "train_length": train_length}
    budget |= {"num_variables": num_variables, "num_values": num_values}
    tasks = _tasks(family, objective, task, {k: v for k, v in budget.items() if v is not None})
    given_rates = tasks[0].learning_rates if learning_rates is None else learning_rates
    rates, seeds = sorted(map(float, _listed(given_rates))), _listed(seeds)
    _check(tasks[0], rates, seeds, test_length, shard)
    usual: Sequence[Source] = _FOR_MACHINES if task else list(ARCHITECTURES)
    sources: list[Source] = _listed(architecture or usual)  # type: ignore[arg-type]
    if name and len(sources) > 1:
        raise InputError("--name names one architecture. Choose it with --architecture")
    entrants = [Architecture.of(source, name, dict(options or {})) for source in sources]
    device, db = str(pick_device(device)), store.Store(data)
    for entrant in entrants:
        _try_out(entrant, tasks[0], test_length, device)
    files.check_writable(db.path / "runs")
    if any(not isinstance(source, str) for source in sources):
        jobs = 1  # another process cannot import a class from a notebook

    planned = [
        Job(entrant, one, seed, rates[0], db.path, device, _cells(entrant, one, test_length))
        for seed, one, entrant in product(seeds, tasks, entrants)
        if family or task or _is_usual(entrant, one)
    ][shard[0] :: shard[1]]
    waiting = _unfinished(db, planned, rates)
    losses = _search(waiting, rates, jobs)
    waiting = [
        replace(job, learning_rate=min(rates, key=x.__getitem__))
        for job, x in zip(waiting, losses, strict=True)
    ]
    found = parallel.in_order(Job.tested, waiting, jobs, len(waiting))
    results = zip(waiting, losses, found, strict=True)
    for job, by_rate, tested in tqdm(results, "networks", len(waiting), disable=not waiting):
        keep(db, job, by_rate, tested)
    return TrainReport(
        sorted({job.model for job in planned}),
        sorted({str(variant_text(**variant_facts(job, rates))) for job in planned}),
        len(waiting),
        len(planned) - len(waiting),
        "machines" if task else "trained" if objective == "states" else "paper",
    )


def _listed(value: T | Sequence[T]) -> list[T]:
    several = isinstance(value, Sequence) and not isinstance(value, str)
    return list(dict.fromkeys(value if several else [value]))  # type: ignore[arg-type, list-item]


def _tasks(family: Any, objective: str, task: Any, budget: Row) -> list[Task]:
    check_choice("objective", objective, OBJECTIVES)
    if not task:
        conditions = [known_family(x) or x for x in _listed(family or CONDITIONS)]
        for condition in conditions:
            check_choice("family", condition, CONDITIONS)
        return [OBJECTIVES[objective](condition=x, **budget) for x in dict.fromkeys(conditions)]
    if family or objective != "states" or budget.keys() & {"num_variables", "num_values"}:
        raise InputError(
            "--task trains on a machine, so it does not go with the options for traces: "
            "--family, --objective next-token, --num-variables and --num-values"
        )
    machines = dict.fromkeys(map(machine, _listed(task)))
    return [Words.on(one, **budget) for one in machines]


def _check(
    task: Task, rates: list[float], seeds: list[int], longest: int | None, shard: tuple[int, int]
) -> None:
    for name, values, low, high in (
        ("steps", [task.steps], 1, 10**7),
        ("the width", [task.width], 1, 16_384),
        ("the number of layers", [task.layers], 1, 256),
        ("the test length", [] if longest is None else [longest], 3, MAX_LENGTH),
        ("a learning rate", rates or [0], 1e-6, 1),
        ("a seed", seeds, 0, 2**31),
        ("the shard, counted from 0,", [shard[0]], 0, shard[1] - 1),
    ):
        for value in values:
            check_range(name, value, low, high)


def _cells(entrant: Architecture, task: Task, longest: int | None) -> tuple[Cell, ...]:
    return tuple(task.cells(longest, entrant.is_linear))


def _try_out(entrant: Architecture, task: Task, longest: int | None, device: str) -> None:
    """Refuses a layer that cannot be built or breaks the contract, before any time is spent."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        layer = entrant.mixers(task)[0]
        if entrant.code:
            farthest = max(cell.length for cell in _cells(entrant, task, longest))
            steps = task.size(task.train_length), task.size(farthest)
            own_layer.check(layer, task.width, *steps, device)


def _is_usual(entrant: Architecture, task: Task) -> bool:
    """Whether a network is trained when no family is named."""
    if task.condition == STRICT:
        return entrant.is_linear and not task.objective
    return task.condition in FAMILIES or (task.condition == CURRICULUM and not entrant.code)


def _settings(job: Job, rates: list[float]) -> Row:
    return job.task.budget | job.identity | {"learning_rates": rates, "seed": job.seed}


def _run_id(job: Job, rates: list[float]) -> str:
    label = f"{job.architecture.label}-{job.task.condition}-seed-{job.seed}"
    return store.run_name(label, _settings(job, rates))


def variant_facts(job: Job, rates: list[float]) -> Row:
    """What tells the network from others of its name. A task's usual budget goes without saying."""
    task, identity, usual = job.task, job.identity, job.task.usual_budget
    facts = {name: value for name, value in task.budget.items() if value != usual[name]}
    facts |= {name: identity.get(name) for name in ("code", "objective", "recipe")}
    if not isinstance(task, Words):  # machines differ in their usual steps, and share figures
        facts |= {"steps": task.steps}
    facts |= {} if rates == list(task.learning_rates) else {"learning_rates": rates}
    for name, value in job.architecture.options.items():
        is_taken = name in {*facts, *usual, "learning_rates", "seed"}
        facts[f"option_{name}" if is_taken else name] = "none" if value in (None, "") else value
    return facts


def _unfinished(db: store.Store, planned: list[Job], rates: list[float]) -> list[Job]:
    """The jobs whose test the store does not hold in full, each with the cells that it lacks."""
    query = """select distinct run_id, item_set, family, length, coalesce(num_resets = 0, false)
        from results where trained_on is not null"""
    stored, waiting = set(db.sql(query).rows()), []
    for job in planned:
        run_id = _run_id(job, rates)
        if cells := [x for x in job.cells if (run_id, *x[:3], x.resets == 0) not in stored]:
            waiting.append(replace(job, cells=tuple(cells)))
    return waiting


def _search(waiting: list[Job], rates: list[float], processes: int) -> list[dict[float, float]]:
    """For each job, the validation loss that its architecture reaches at each learning rate."""
    if len(rates) == 1:
        return [dict.fromkeys(rates, 0.0) for _ in waiting]
    trials = list(dict.fromkeys(job.trial(rate) for job in waiting for rate in rates))
    found = parallel.in_order(Job.validation_loss, trials, processes, len(trials))
    shown = tqdm(found, "learning rates", len(trials), disable=not trials)
    losses = dict(zip(trials, shown, strict=True))
    return [{rate: losses[job.trial(rate)] for rate in rates} for job in waiting]


def keep(db: store.Store, job: Job, by_rate: dict[float, float], tested: Tested) -> None:
    """Grades a job's replies, and stores them as a run."""
    rates, label, warnings = list(by_rate), job.architecture.label, []
    settings = _settings(job, rates) | {"architecture": label, "learning_rate": job.learning_rate}
    settings |= {"device": job.device, "losses": tested.history}
    if len(rates) > 1:
        settings["validation_loss"] = {
            k: v if math.isfinite(v) else None for k, v in by_rate.items()
        }
        if job.learning_rate in (rates[0], rates[-1]):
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
        warn(f"{warning} ({label} on {job.task.condition}, at {job.learning_rate:g})")
    details = {"parameters": tested.parameters, "settings": settings, "warnings": warnings}
    run_id = _run_id(job, rates)
    run = store.describe_run(run_id, [job.model], "measured", ["torch"], **details)
    shared = {"model": job.model, "origin": "measured", "sample": job.seed, "architecture": label}
    shared |= {"variant": variant_text(**variant_facts(job, rates))}
    shared |= {"trained_on": job.task.condition}
    store.RunWriter(db, run_id, lambda: run).append([row | shared for row in rows])
    db.compact(run_id)
