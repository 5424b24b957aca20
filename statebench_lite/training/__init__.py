"""The from-scratch experiment: train small networks on traces, test them on longer ones, and store the replies.

Weights are kept under `checkpoints/` in the store and each network's results are stored at once, so a rerun takes up
where the last one stopped.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import TypeVar

from tqdm.auto import tqdm

from statebench_lite import files, parallel, store
from statebench_lite.errors import (
    MAX_LENGTH,
    InputError,
    check_choice,
    check_range,
    missing_extra,
    warn,
)
from statebench_lite.fingerprints import fingerprint
from statebench_lite.records import ARCHITECTURES, FAMILIES, Row, known_family, trained_name
from statebench_lite.suites.traces.trace import RESETS, check_size
from statebench_lite.variants import run_variant

try:
    import torch
except ImportError:
    raise missing_extra("models", "`train`") from None

from statebench_lite.models.devices import pick_device
from statebench_lite.training import own_layer, testing
from statebench_lite.training.fitting import CURRICULUM, STRICT, Architecture, Budget
from statebench_lite.training.jobs import Entrant, Job

LEARNING_RATE = 0.01
CONDITIONS = (*FAMILIES, CURRICULUM, STRICT)
_LONGEST_WITH_ATTENTION = (
    4_096  # its cost grows with the square of the length, and a user's layer may have it too
)
T = TypeVar("T")


@dataclass
class TrainReport:
    models: list[str]
    variants: list[str]
    tested: int
    stored_before: int

    def __repr__(self) -> str:
        return (
            f"Trained and tested {self.tested} networks, and {self.stored_before} were already stored "
            f"({'; '.join(self.variants)}). Draw them with `statebench-lite figures trained`."
        )


def train(
    architecture: Architecture | Sequence[Architecture] | None = None,
    *,
    family: str | Sequence[str] | None = None,
    seeds: int | Sequence[int] = 0,
    name: str | None = None,
    steps: int = Budget.steps,
    width: int = Budget.width,
    layers: int = Budget.layers,
    num_variables: int = Budget.num_variables,
    num_values: int = Budget.num_values,
    train_length: int = Budget.train_length,
    test_length: int | None = None,
    learning_rates: float | Sequence[float] = LEARNING_RATE,
    device: str = "cpu",
    jobs: int = 1,
    data: str | Path | None = None,
) -> TrainReport:
    """Trains and tests a network for each architecture, family and seed that the store does not hold yet.

    An architecture is one of the report's six (by default, all), `FILE.py:CLASS`, or a `torch.nn.Module` class whose
    `__init__` takes the width and whose `forward` maps (B, T, width) to the same shape, causally.

        sb.train(MyMixer, family="periodic", seeds=[0, 1, 2])
    """
    budget = Budget(num_variables, num_values, train_length, steps, width=width, layers=layers)
    rates, seeds = sorted(map(float, _listed(learning_rates))), _listed(seeds)
    families: list[str] = _listed(family) if family else []
    named = [known_family(given) or given for given in families]
    _check(budget, named, rates, seeds, test_length)
    entrants = _entrants(_listed(architecture or list(ARCHITECTURES)), name, budget, test_length)
    device, db = str(pick_device(device)), store.Store(data)
    files.check_writable(db.path / "runs")
    if any(not isinstance(entrant.source, str) for entrant in entrants):
        jobs = 1  # another process cannot import a class from a notebook

    def settings(job: Job) -> Row:
        return asdict(budget) | job.entrant.identity | {"learning_rates": rates, "seed": job.seed}

    def run_id(job: Job) -> str:
        return store.run_name(f"{job.entrant.label}-{job.condition}-seed-{job.seed}", settings(job))

    stored = set(
        db.sql(
            "select distinct run_id, item_set, family, length, num_resets = 0 from results"
        ).rows()
    )
    planned = []
    for seed, condition, entrant in product(seeds, dict.fromkeys(named or CONDITIONS), entrants):
        if named or condition in _usual_conditions(entrant):
            job = Job(entrant, condition, seed, rates[0], budget, db.path, device)
            cells = testing.cells(condition, _longest(entrant, test_length))
            missing = [
                cell for cell in cells if (run_id(job), *cell[:3], cell.resets == 0) not in stored
            ]
            planned.append(replace(job, cells=tuple(missing)))
    waiting = [job for job in planned if job.cells]
    losses = _search(waiting, rates, jobs)
    waiting = [
        replace(job, learning_rate=min(rates, key=losses[job.entrant].__getitem__))
        for job in waiting
    ]

    tested = parallel.in_order(Job.results, waiting, jobs, len(waiting))
    for job, (rows, size) in tqdm(
        zip(waiting, tested, strict=True), "networks", len(waiting), disable=not waiting
    ):
        chosen = {"architecture": job.entrant.label, "learning_rate": job.learning_rate}
        if len(rates) > 1:
            chosen["validation_loss"] = losses[job.entrant]
        _store(db, run_id(job), job, settings(job) | chosen, rows, size)
    models = [trained_name(job.entrant.label, job.condition) for job in planned]
    variants = [str(run_variant(settings(job), None)) for job in planned]
    return TrainReport(
        sorted(set(models)), sorted(set(variants)), len(waiting), len(planned) - len(waiting)
    )


def _listed(value: T | Sequence[T]) -> list[T]:
    several = isinstance(value, Sequence) and not isinstance(value, str)
    return list(dict.fromkeys(value if several else [value]))  # type: ignore[arg-type, list-item]


def _check(
    budget: Budget, conditions: list[str], rates: list[float], seeds: list[int], longest: int | None
) -> None:
    for condition in conditions:
        check_choice("family", condition, CONDITIONS)
    check_size(budget.num_variables, budget.num_values, budget.train_length, RESETS)
    for name, values, low, high in (
        (
            "the number of variables (with fewer than 5, swaps form a solvable group)",
            [budget.num_variables],
            5,
            64,
        ),
        ("the number of values", [budget.num_values], 2, 1000),
        ("steps", [budget.steps], 1, 10**7),
        ("the width", [budget.width], 1, 16_384),
        ("the number of layers", [budget.layers], 1, 256),
        ("the test length", [] if longest is None else [longest], 3, MAX_LENGTH),
        ("a learning rate", rates, 1e-6, 1),
        ("a seed", seeds, 0, 2**31),
    ):
        for value in values:
            check_range(name, value, low, high)


def _entrants(
    sources: list[Architecture], name: str | None, budget: Budget, longest: int | None
) -> list[Entrant]:
    if name and len(sources) > 1:
        raise InputError("--name names one architecture. Choose it with --architecture")
    entrants = []
    for source in sources:
        if isinstance(source, str) and ":" not in source and not source.endswith(".py"):
            check_choice("architecture", source, [*ARCHITECTURES, "FILE.py:CLASS"])
            if budget.width % (2 * budget.heads):
                raise InputError(
                    f"{source} has {budget.heads} heads of even size, so --width is a multiple of 8"
                )
            if source.startswith("hybrid") and budget.layers < 2:
                raise InputError(f"{source} has two kinds of layer, so --layers is at least 2")
            entrants.append(Entrant(source, name or ARCHITECTURES[source]))
        else:
            mixer = own_layer.from_file(source) if isinstance(source, str) else source
            code = fingerprint(mixer)
            with torch.random.fork_rng([]):
                own_layer.check(
                    mixer, budget.width, budget.train_length, longest or _LONGEST_WITH_ATTENTION
                )
            entrants.append(Entrant(source, name or mixer.__name__, code))
    for entrant in entrants:
        if (
            entrant.label in ARCHITECTURES.values()
            and ARCHITECTURES.get(str(entrant.source)) != entrant.label
        ):
            raise InputError(
                f"{entrant.label} is the name of a built-in architecture. Choose another with --name"
            )
    return entrants


def _usual_conditions(entrant: Entrant) -> Sequence[str]:
    if entrant.code:
        return FAMILIES
    return CONDITIONS if str(entrant.source).startswith("gdn") else (*FAMILIES, CURRICULUM)


def _longest(entrant: Entrant, asked: int | None) -> int:
    if entrant.code:
        return asked or _LONGEST_WITH_ATTENTION
    most = testing.LENGTHS[-1] if str(entrant.source).startswith("gdn") else _LONGEST_WITH_ATTENTION
    return min(asked or most, most)


def _search(
    waiting: list[Job], rates: list[float], processes: int
) -> dict[Entrant, dict[float, float]]:
    """Each architecture's validation loss at each learning rate, on general finite with seed 0."""
    examples = {job.entrant: replace(job, condition="periodic", seed=0) for job in waiting}
    losses = {entrant: dict.fromkeys(rates, 0.0) for entrant in examples}
    if len(rates) > 1 and waiting:
        trials = [replace(job, learning_rate=rate) for job in examples.values() for rate in rates]
        found = parallel.in_order(Job.validation_loss, trials, processes, len(trials))
        for job, loss in tqdm(zip(trials, found, strict=True), "learning rates", len(trials)):
            losses[job.entrant][job.learning_rate] = loss
    return losses


def _store(
    db: store.Store, run_id: str, job: Job, settings: Row, rows: list[Row], size: int
) -> None:
    model, warnings = trained_name(job.entrant.label, job.condition), []
    if failed := sum(row["status"] == "unparsed" for row in rows):
        warnings = [
            f"{model} gave scores that are not finite in {failed:,} of {len(rows):,} replies, which count as wrong"
        ]
        warn(warnings[0])
    run = store.describe_run(
        run_id,
        [model],
        "measured",
        ["torch"],
        parameters=size,
        settings=settings,
        warnings=warnings,
    )
    shared = {
        "model": model,
        "origin": "measured",
        "variant": run_variant(settings, None),
        "sample": job.seed,
    }
    shared |= {"architecture": job.entrant.label, "trained_on": job.condition}
    store.RunWriter(db, run_id, lambda: run).append([row | shared for row in rows])
    db.compact(run_id)
