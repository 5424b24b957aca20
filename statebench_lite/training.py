"""The from-scratch experiment: search a learning rate for each architecture, train, test, and store the replies.

Trained weights are kept under `checkpoints/` in the store and each network's results are stored at once, so a rerun
takes up where the last one stopped.
"""

import pickle
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from statebench_lite import files, generate, parallel, store
from statebench_lite.errors import MAX_LENGTH, InputError, check_choice, check_range, missing_extra
from statebench_lite.evaluate import RunWriter
from statebench_lite.records import ARCHITECTURES, FAMILIES, Item, Reply, Row, known_family, trained_name
from statebench_lite.stats import wilson
from statebench_lite.suites.grading import result_row
from statebench_lite.suites.traces.items import closing_line, item_rendering
from statebench_lite.suites.traces.trace import RESETS, check_size

try:
    import torch
except ImportError:
    raise missing_extra("models", "`train`") from None

from statebench_lite.models.fitting import CURRICULUM, STRICT, Budget, fit
from statebench_lite.models.networks import MIXERS, Network

LEARNING_RATES = (3e-3, 6e-3, 1e-2)
CONDITIONS = (*FAMILIES, CURRICULUM, STRICT)
_STRICT_ARCHITECTURES = ("gdn-plus", "gdn-pm")  # by default
# Test length -> sources for each seed, with resets and again without.
_TEST_SOURCES = {16: 12, 64: 12, 256: 12, 512: 12, 1024: 12, 4096: 8, 16_384: 4, 64_000: 3}
_TRANSFER_LENGTHS = (16, 64, 256, 1024)
_STATEMENTS_A_PASS = 8_192


@dataclass(frozen=True)
class Job:
    architecture: str
    condition: str
    seed: int
    learning_rate: float
    budget: Budget
    data: Path

    def trained(self) -> tuple[Network, float]:
        """The network and its validation loss, from its checkpoint if there is one."""
        torch.set_num_threads(1)  # a sum then has one order, whatever --jobs is
        torch.set_flush_denormal(True)
        label = f"{self.architecture}-{self.condition}"
        path = (
            self.data
            / "checkpoints"
            / f"{store.run_name(label, self.seed, self.learning_rate, asdict(self.budget))}.pt"
        )
        if not path.exists():
            network, loss = fit(self.architecture, self.condition, self.budget, self.learning_rate, self.seed)
            with files.replacing(path) as temporary, temporary.open("wb") as file:
                torch.save({"weights": network.state_dict(), "loss": loss}, file)
        try:
            saved, network = torch.load(path, weights_only=True), self.budget.network(self.architecture)
            network.load_state_dict(saved["weights"])
        except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, OSError):
            raise InputError(f"{path} is not a checkpoint of plain weights. Delete it to train again") from None
        return network.eval(), saved["loss"]

    def test_items(self, family: str, length: int, item_set: str = "traces", **options: object) -> list[Item]:
        """Unseen traces, which every architecture with this seed shares. TMP is not asked for."""
        sources = min(count for limit, count in _TEST_SOURCES.items() if limit <= max(length, 16))
        size = {"num_variables": self.budget.num_variables, "num_values": self.budget.num_values, "samples": sources}
        fixed = {"seed": 1000 + self.seed, "family": family, "lengths": length, "ask_temporary": False}
        return generate.items(item_set, prompts=False, **(size | fixed | options))


@torch.inference_mode()
def _answers(network: Network, items: list[Item]) -> Iterator[Row]:
    """Two rows an item: the likeliest value of each variable, and the likelihood of each of the five choices."""
    programs = torch.from_numpy(np.stack([item_rendering(item).trace.program for item in items])).long()
    passes = programs.split(max(1, _STATEMENTS_A_PASS // programs.shape[1]))
    scores = torch.cat([network(part) for part in passes]).log_softmax(-1).numpy()  # (items, variables, values)
    for item, score in zip(items, scores, strict=True):
        names, tokens = item.answer_names or [], programs.shape[1]
        values = [str(value) for value in score.argmax(-1)]
        yield result_row(item, Reply(response=closing_line(names, values), input_tokens=tokens))
        stated = [[int(word[:-1]) for word in choice.split()[2::3]] for choice in item.choices or []]
        logprobs = [round(float(score[range(len(names)), state].sum()), 3) for state in stated]
        yield result_row(item, Reply("choice", logprobs=logprobs, input_tokens=tokens))


def _at_chance(rows: list[Row]) -> bool:
    """Whether no answer was exact and the five-choice interval reaches down to chance."""
    picks = [row for row in rows if row["mode"] == "choice"]
    low, _ = wilson(sum(row["correct"] for row in picks), len(picks))
    return low <= picks[0]["chance"] and not any(row["correct"] for row in rows if row["mode"] == "generate")


def _test(job: Job, test_length: int) -> list[Row]:
    network, _ = job.trained()
    family = {CURRICULUM: "periodic", STRICT: "solvable"}.get(job.condition, job.condition)
    rows: list[Row] = []
    failures = 0
    for length in sorted({min(length, test_length) for length in _TEST_SOURCES}):
        answered = list(_answers(network, job.test_items(family, length) + job.test_items(family, length, resets=0)))
        rows += answered
        failures = failures + 1 if _at_chance(answered) else 0
        if failures == 2 and not MIXERS[job.architecture][0].startswith("gdn"):  # its cost grows with length squared
            break
    for length in sorted({min(length, test_length) for length in _TRANSFER_LENGTHS}):
        for other in [name for name in FAMILIES if name != family and job.condition != STRICT]:
            rows += _answers(network, job.test_items(other, length, samples=8))
        if family == "solvable":
            rows += _answers(network, job.test_items(family, length, "strict"))
    return rows


def _validation_loss(job: Job) -> float:
    loss = job.trained()[1]
    return round(loss, 6) if np.isfinite(loss) else 1e9


def _test_job(task: tuple[Job, int]) -> list[Row]:
    return _test(*task)


def experiment(
    architectures: list[str] | None,
    conditions: list[str] | None,
    seeds: list[int],
    learning_rates: list[float] | None,
    budget_options: Row,
    test_length: int,
    processes: int,
    data: Path | None,
) -> None:
    budget, rates = Budget(**budget_options), learning_rates or list(LEARNING_RATES)
    names = list(dict.fromkeys(architectures or ARCHITECTURES))
    chosen = list(dict.fromkeys(known_family(name) or name for name in conditions or CONDITIONS))
    for kind, given, known in (("architecture", names, ARCHITECTURES), ("family", chosen, CONDITIONS)):
        for name in given:
            check_choice(kind, name, known)
    check_size(budget.num_variables, budget.num_values, budget.train_length, RESETS)
    for name, values, low, high in (
        ("the number of variables (with fewer than 5, swaps form a solvable group)", [budget.num_variables], 5, 64),
        ("the number of values", [budget.num_values], 2, 1000),
        ("steps", [budget.steps], 1, 10**7),
        ("the test length", [test_length], 3, MAX_LENGTH),
        ("a learning rate", rates, 1e-6, 1),
        ("a seed", seeds, 0, 2**31),
    ):
        for value in values:
            check_range(name, value, low, high)
    db = store.Store(data)
    files.check_writable(db.path / "runs")

    settings = asdict(budget) | {"learning_rates": rates, "test_length": test_length}
    run_ids = {(name, seed): store.run_name(f"{name}-seed-{seed}", settings) for seed in seeds for name in names}
    done = set(db.sql("select distinct run_id, trained_on from results where trained_on is not null").rows())
    wanted = [
        (name, seed, condition)
        for (name, seed), condition in product(run_ids, chosen)
        if (run_ids[name, seed], condition) not in done
        and (conditions or condition != STRICT or name in _STRICT_ARCHITECTURES)
    ]

    trials = [Job(name, "periodic", 0, rate, budget, db.path) for name in names for rate in rates]
    trials = [job for job in trials if len(rates) > 1 and any(name == job.architecture for name, _, _ in wanted)]
    losses: dict[str, dict[float, float]] = {name: {} for name in names}
    searched = parallel.in_order(_validation_loss, trials, processes, len(trials))
    for job, loss in tqdm(zip(trials, searched, strict=True), "learning rates", len(trials), disable=not trials):
        losses[job.architecture][job.learning_rate] = loss
    best = {name: min(tried, key=tried.__getitem__, default=rates[0]) for name, tried in losses.items()}

    jobs = [Job(name, condition, seed, best[name], budget, db.path) for name, seed, condition in wanted]
    tested = parallel.in_order(_test_job, [(job, test_length) for job in jobs], processes, len(jobs))
    for job, rows in tqdm(zip(jobs, tested, strict=True), "networks", len(jobs), disable=not jobs):
        name, label, run_id = job.architecture, ARCHITECTURES[job.architecture], run_ids[job.architecture, job.seed]
        own = {"architecture": label, "seed": job.seed, "learning_rate": best[name], "validation_loss": losses[name]}
        run = store.describe_run(
            run_id,
            [trained_name(label, condition) for condition in CONDITIONS],
            "measured",
            ["torch"],
            parameters=sum(weights.numel() for weights in budget.network(name).parameters()),
            settings=settings | own,
        )
        shared = {"model": trained_name(label, job.condition), "architecture": label, "trained_on": job.condition}
        RunWriter(db, run_id, run.copy).append([row | shared | {"origin": "measured"} for row in rows])
    for run_id in run_ids.values():
        db.compact(run_id)
    print(f"Trained and tested {len(jobs)} networks. Draw them with `statebench-lite figures trained`.")
