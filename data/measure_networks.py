"""Writes the tables in `computed/` that come from networks, so that notebooks need no torch.

python data/measure_networks.py inside     # the shipped GDN±, in a few minutes
python data/measure_networks.py slots      # needs the weights of `bash data/remake.sh slots`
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


def slots() -> None:
    write("slots_moves", sb.inside.slot_moves(sb.network("Slots [periodic]"), SHORT))
    query = """select distinct suite, trained_on, sample from results where architecture = 'Slots'
        order by suite desc, trained_on, sample"""
    rows = []
    for _, task, seed in sb.open().sql(query).rows():
        network = sb.network(f"Slots [{task}]", seed=seed)
        row = {"task": task, "seed": seed, "steps": network.history[-1]["step"], "stopped_at": None}
        rows.append(row | far_test(network, task, seed) | proved(network))
        if task not in sb.FAMILY_LABELS:
            rows[-1]["counterexample"] = None  # a machine's prompt is long, and is not shown
        print(*list(rows[-1].values())[:8], flush=True)
    with tempfile.TemporaryDirectory() as folder:
        sb.train("slots", family="periodic", steps=HALF_TRAINED, test_length=16, data=folder)
        half = proved(sb.network("Slots [periodic]", data=folder))
    rows.append({"task": "periodic", "seed": 0, "stopped_at": HALF_TRAINED} | half)
    write("slots_proofs", pl.DataFrame(rows, infer_schema_length=None))


if __name__ == "__main__":
    with repeatable():
        {"inside": inside, "slots": slots}[sys.argv[1]]()
