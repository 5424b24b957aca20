"""`sb.train`: plans the networks, chooses their learning rates, and runs those that are new.

Weights and results are stored as each network finishes, so a rerun goes on where the last stopped.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from tqdm.auto import tqdm

from statebench_lite import files, parallel, store
from statebench_lite.errors import MAX_LENGTH, InputError, check_choice, check_range
from statebench_lite.models.devices import pick_device
from statebench_lite.records import ARCHITECTURES, FAMILIES, Row, known_family
from statebench_lite.store.variants import variant_text
from statebench_lite.suites.machines.machine import Machine
from statebench_lite.suites.machines.tasks import machine
from statebench_lite.training import behaviour, keeping
from statebench_lite.training.architectures import Architecture, Source, with_options
from statebench_lite.training.jobs import Job
from statebench_lite.training.recipe import Recipe
from statebench_lite.training.repeating import repeatable
from statebench_lite.training.tasks import Task
from statebench_lite.training.tasks.machines import Words
from statebench_lite.training.tasks.next_token import NextToken
from statebench_lite.training.tasks.states import States
from statebench_lite.training.tasks.traces import CONDITIONS, CURRICULUM

OBJECTIVES: dict[str, type[States | NextToken]] = {"next-token": NextToken, "states": States}
_FOR_MACHINES = (
    *("slots", "lstm", "gdn-plus", "gdn-pm", "diagonal-plus", "diagonal-pm"),
    *("deltaproduct", "transformer-rope"),
)
_LIMITS = {"steps": 10**7, "width": 16_384, "layers": 256}
T = TypeVar("T")


@dataclass
class TrainReport:
    """The result of `sb.train`."""

    models: list[str]
    variants: list[str]
    tested: int
    stored_before: int
    figures: str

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
    objective: str | None = None,
    task: str | Machine | Sequence[str | Machine] | None = None,
    options: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    seeds: int | Iterable[int] = 0,
    name: str | None = None,
    steps: int | None = None,
    width: int | None = None,
    layers: int | None = None,
    num_variables: int | None = None,
    num_values: int | None = None,
    train_length: int | None = None,
    test_length: int | None = None,
    learning_rates: float | Iterable[float] | None = None,
    shard: tuple[int, int] = (0, 1),
    device: str = "cpu",
    jobs: int = 1,
    data: str | Path | None = None,
) -> TrainReport:
    """Trains and tests a network for each architecture, family or task, and seed that is new.

    An architecture is a built-in name, anything that makes a causal layer, its place as
    `FILE.py:CLASS` or `package.module:Class`, or a configuration of transformers. An option goes
    to the architectures that take it, and a list of sets of options trains each set.

        sb.train([MyMixer, "slots"], task="S3", seeds=[0, 1, 2], options=[{}, {"rank": 24}])
        sb.train("gdn-pm", family="periodic")
    """
    sizes = _whole(train_length=train_length, num_variables=num_variables, num_values=num_values)
    tasks = _tasks(family, objective, task, sizes)
    budget = _whole(steps=steps, width=width, layers=layers)
    recipes = {one: replace(one.usual_recipe, **budget) for one in tasks}
    recipe = recipes[tasks[0]]  # they have the same width and layers
    rates = (
        () if learning_rates is None else tuple(sorted(set(map(float, _listed(learning_rates)))))
    )
    seeds = list(dict.fromkeys(_whole(seed=seed)["seed"] for seed in _listed(seeds)))
    longest = _whole(test_length=test_length).get("test_length")
    _check(recipe, rates, seeds, longest, shard)
    usual = _FOR_MACHINES if task else list(ARCHITECTURES)
    sources = _listed(usual if architecture is None else architecture)
    if not sources:
        raise InputError("the list of architectures is empty")
    device, db = str(pick_device(device)), store.Store(data)
    named = [Architecture.of(source, tasks[0].kind, name) for source in sources]
    if name and len({x.source if x.is_built_in else None for x in named}) > 1:
        raise InputError("--name names one architecture. Choose it with --architecture")
    entrants = _entrants(named, _listed(options or {}), tasks, recipe, longest, device, db)
    files.check_writable(db.path / "runs")

    every = (
        Job(
            x,
            one,
            recipes[one],
            seed,
            db.path,
            device,
            rates,
            tuple(one.cells(longest, x.is_linear)),
        )
        for seed, one, x in product(seeds, tasks, entrants)
    )
    distinct = list({job.run_id: job for job in every}.values())
    planned = keeping.with_missing_cells(db, distinct[shard[0] :: shard[1]])
    waiting = [job for job in planned if job.cells]
    losses = _search(waiting, jobs)
    waiting = [
        x.at_rate(min(own, key=own.__getitem__)) for x, own in zip(waiting, losses, strict=True)
    ]
    found = _in_order(Job.tested, waiting, jobs, "networks")
    for job, by_rate, tested in zip(waiting, losses, found, strict=True):
        keeping.keep(db, job, by_rate, tested)
    return TrainReport(
        sorted({job.model for job in planned}),
        sorted({str(variant_text(**job.facts)) for job in planned}),
        len(waiting),
        len(planned) - len(waiting),
        "machines" if task else "paper" if tasks[0].kind == "next-token" else "accuracy",
    )


def _listed(value: Any) -> list[Any]:
    is_one = isinstance(value, str | Mapping) or hasattr(value, "model_type") or callable(value)
    return list(value) if isinstance(value, Iterable) and not is_one else [value]


def _whole(**numbers: Any) -> Row:
    """Those that are given, as Python's own integers."""
    for name, number in numbers.items():
        if number is not None and not hasattr(number, "__index__"):
            raise InputError(f"{name} must be a whole number, not {number!r}")
    return {name: operator.index(number) for name, number in numbers.items() if number is not None}


def _tasks(family: Any, objective: str | None, task: Any, sizes: Row) -> list[Task]:
    check_choice("objective", objective or "next-token", OBJECTIVES)
    if not task:
        conditions = [known_family(x) or x for x in _listed(family or (*FAMILIES, CURRICULUM))]
        for condition in conditions:
            check_choice("family", condition, CONDITIONS)
        return [OBJECTIVES[objective or "next-token"](condition=x, **sizes) for x in conditions]
    if family or objective == "next-token" or sizes.keys() & {"num_variables", "num_values"}:
        raise InputError(
            "--task trains on a machine, so it does not go with the options for traces: "
            "--family, --objective next-token, --num-variables and --num-values"
        )
    return [Words(condition=x.name, machine=x, **sizes) for x in map(machine, _listed(task))]


def _check(
    recipe: Recipe,
    rates: Sequence[float],
    seeds: list[int],
    longest: int | None,
    shard: Sequence[int],
) -> None:
    for name, most in _LIMITS.items():
        check_range(name, getattr(recipe, name), 1, most)
    if not seeds:
        raise InputError("at least one seed is needed")
    for name, values, low, high in (
        ("the test length", [] if longest is None else [longest], 3, MAX_LENGTH),
        ("a learning rate", rates, 1e-6, 1),
        ("a seed", seeds, 0, 2**31),
        ("the shard, counted from 0,", [shard[0]], 0, shard[1] - 1),
    ):
        for value in values:
            check_range(name, value, low, high)


@repeatable()
def _entrants(
    named: list[Architecture],
    option_sets: list[Row],
    tasks: list[Task],
    recipe: Recipe,
    longest: int | None,
    device: str,
    db: store.Store,
) -> list[Architecture]:
    """Refuses any that cannot be built or breaks the contract, before time is spent on training."""
    trained = max(task.size(task.train_length) for task in tasks)
    tested = max(task.size(cell.length) for task in tasks for cell in task.cells(longest, False))
    known, entrants = keeping.known_behaviours(db), []
    for entrant in (x for own in option_sets for x in with_options(named, own, recipe, device)):
        if entrant.is_built_in:
            entrant.probed(recipe, device)
        else:
            behaviour.check(partial(entrant.probed, recipe, device), entrant.label, trained)
            now = entrant.behaviour_now(recipe, device, (trained, tested))
            known.append(identity := behaviour.code_of(now, known))
            entrant = replace(entrant, code=identity[0], behaviour=identity[1])
        entrants.append(entrant)
    return entrants


def _in_order(work: Callable[[Job], T], jobs: list[Job], processes: int, title: str) -> Iterator[T]:
    # Another process cannot import a class from a notebook.
    can_travel = all(job.architecture.is_built_in or job.architecture.place for job in jobs)
    if processes > 1 and len(jobs) > 1 and can_travel:
        found = parallel.in_order(work, map(Job.portable, jobs), processes, len(jobs))
    else:
        found = map(work, jobs)
    yield from tqdm(found, title, len(jobs), disable=not jobs)


def _search(waiting: list[Job], processes: int) -> list[dict[float, float]]:
    """For each job, the validation loss that its architecture reaches at each learning rate."""
    if all(len(job.rates) < 2 for job in waiting):
        return [dict.fromkeys(job.settings["learning_rates"], 0.0) for job in waiting]
    trials = list(dict.fromkeys(job.trial(rate) for job in waiting for rate in job.rates))
    found = _in_order(Job.validation_loss, trials, processes, "learning rates")
    losses = dict(zip(trials, found, strict=True))
    return [{rate: losses[job.trial(rate)] for rate in job.rates} for job in waiting]
