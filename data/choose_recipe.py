"""Trains one network under a candidate recipe, and scores it on validation data alone.

    python data/choose_recipe.py gdn-pm solvable steps=3000 width=64 heads=2
    python data/choose_recipe.py lstm cycle learning_rate=0.003

A setting is `seed`, `lengths`, a field of the recipe, or else an option of the layer.
"""

import ast
import sys
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

import statebench_lite as sb
from statebench_lite.records import Item, Row
from statebench_lite.suites.grading import grade
from statebench_lite.training.architectures import Architecture
from statebench_lite.training.jobs import Job
from statebench_lite.training.repeating import repeatable
from statebench_lite.training.tasks import Cell, Task
from statebench_lite.training.tasks.machines import Words
from statebench_lite.training.tasks.next_token import NextToken
from statebench_lite.training.tasks.traces import cell_items

SEED = 100  # none of the seeds whose networks are tested


def validation_items(task: Task, lengths: list[int] | None) -> dict[int, list[Item]]:
    """32 items of each length, from seeds that no test uses."""
    if isinstance(task, NextToken):
        options = {"seed": 500, "format": [task.format], "num_variables": task.counts}
        cells = [Cell("traces", task.family, n, 8) for n in lengths or (64, 256, 1024)]
        return {cell.length: cell_items(cell, **options) for cell in cells}
    cells = [Cell("machines", task.condition, n, 32) for n in lengths or (39, 255, 1023)]
    return {cell.length: task.items(cell, SEED) for cell in cells}


def score(layer: str, name: str, settings: Row) -> None:
    if name in sb.FAMILY_LABELS:
        task: Task = NextToken(condition=name)
    else:
        task = Words(condition=name, machine=sb.machine(name))
    seed, started = settings.pop("seed", SEED), time.process_time()
    lengths = settings.pop("lengths", None)
    budget = {key: settings.pop(key) for key in asdict(task.usual_recipe) if key in settings}
    architecture = Architecture.of(layer, task.kind).given(settings)
    with tempfile.TemporaryDirectory() as folder:
        job = Job(architecture, task, replace(task.usual_recipe, **budget), seed, Path(folder))
        network = job.trained()
    print(f"{time.process_time() - started:.0f} CPU seconds")
    for length, items in validation_items(task, lengths).items():
        pairs = list(zip(items, task.replies(network, items), strict=True))
        for mode in task.stored_modes:
            right = np.mean([grade(item, replies[mode]).correct for item, replies in pairs])
            print(f"{length}, {mode}: {right:.0%}")


if __name__ == "__main__":
    given = dict(pair.split("=") for pair in sys.argv[3:])
    with repeatable():
        score(*sys.argv[1:3], {key: ast.literal_eval(text) for key, text in given.items()})
