"""Writes the tables in `computed/` that come from networks, so that notebooks need no torch.

python data/measure_networks.py inside     # the shipped GDN±, in a few minutes
python data/measure_networks.py slots      # the store's Slots, with the weights that `train` left
python data/measure_networks.py examples   # the shipped Slots' moves, and a half-trained network
"""

import sys
import tempfile
from pathlib import Path

import polars as pl

import statebench_lite as sb
from statebench_lite.records import Row
from statebench_lite.suites.grading import grade
from statebench_lite.training.repeating import repeatable

FOLDER = Path(__file__).parent / "computed"
SHORT = sb.traces(1, 4, 10, resets=1)["periodic"]
HALF_TRAINED = 300  # steps


def write(name: str, table: pl.DataFrame) -> None:
    table.write_csv(FOLDER / f"{name}.csv", float_precision=4)


def inside() -> None:
    model, variables, lengths, samples = "GDN± [periodic]", 8, [256, 1024, 4096, 8192], 32
    asked = pl.lit(f"{model}||0|{variables}|{lengths}|{samples}")  # as the notebook writes it
    probe = sb.inside.DeltaProbe(sb.network(model), variables, samples)
    for name, table in probe.tables(SHORT, lengths).items():
        write(f"inside_{name}", table.with_columns(asked=asked) if name == "gates" else table)


def far_test(network: object, task: str, seed: int) -> Row:
    """Fresh items: a few strict traces, or 48 words."""
    if task == "solvable":
        size = {"lengths": 256, "num_variables": [4, 8, 16]}
    else:
        size = {"lengths": 1_000_000, "num_variables": [4, 16]}
    if task in sb.FAMILY_LABELS:
        items = sb.items("strict", family=task, samples=1, seed=2000 + seed, prompts=False, **size)
    else:
        length = 4095 if task == "arithmetic" else 4096
        items = sb.items("machines", task=task, lengths=length, samples=48, seed=2000 + seed)
    replies = network.task.replies(network, items)
    right = [grade(x, own["generate"]).correct for x, own in zip(items, replies, strict=True)]
    return {"length": items[0].length, "n": len(items), "correct": sum(right)}


def proved(network: object) -> Row:
    proof = sb.prove(network)
    wrong = proof.counterexample and proof.counterexample.prompt
    return {"holds": proof.holds, "said": str(proof), "counterexample": wrong}


def record(rows: list[Row]) -> None:
    """Puts these rows in place of the table's rows on the same networks."""
    old = pl.read_csv(FOLDER / "slots_proofs.csv")
    both = pl.concat([old, pl.DataFrame(rows, infer_schema_length=None)], how="diagonal_relaxed")
    latest = both.unique(["task", "seed", "stopped_at"], keep="last")
    write(
        "slots_proofs",
        latest.sort(~pl.col("task").is_in(list(sb.FAMILY_LABELS)), "task", "seed", "steps"),
    )


def slots() -> None:
    query = "select distinct trained_on, sample from results where architecture = 'Slots'"
    for task, seed in sb.open().sql(query).rows():
        network = sb.network(f"Slots [{task}]", seed=seed)
        row = {"task": task, "seed": seed, "steps": network.history[-1]["step"]}
        row |= far_test(network, task, seed) | proved(network)
        if task not in sb.FAMILY_LABELS:
            row["counterexample"] = None  # a machine's prompt is long, and is not shown
        print(*list(row.values())[:7], flush=True)
        record([row])


def examples() -> None:
    write("slots_moves", sb.inside.slot_moves(sb.network("Slots [periodic]"), SHORT))
    with tempfile.TemporaryDirectory() as folder:
        sb.train("slots", family="periodic", steps=HALF_TRAINED, test_length=16, data=folder)
        half = proved(sb.network("Slots [periodic]", data=folder))
    record([{"task": "periodic", "seed": 0, "stopped_at": HALF_TRAINED} | half])


if __name__ == "__main__":
    with repeatable():
        {"inside": inside, "slots": slots, "examples": examples}[sys.argv[1]]()
