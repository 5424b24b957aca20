"""The searches behind the training recipes: a task's control under each candidate.

The candidate that is most often right on validation data wins. Each search takes under 10 CPU
minutes.

    python data/choose_recipe.py states|next-token|machines
"""

import sys
import tempfile
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np

import statebench_lite as sb
from statebench_lite.suites.grading import grade
from statebench_lite.training.architectures import Architecture
from statebench_lite.training.jobs import Job, repeatable
from statebench_lite.training.networks import Network
from statebench_lite.training.tasks import Cell, Task
from statebench_lite.training.tasks.machines import Words
from statebench_lite.training.tasks.next_token import NextToken
from statebench_lite.training.tasks.states import States, labelled
from statebench_lite.training.tasks.traces import cell_items

SEED = 100  # none of the seeds whose networks are tested


def trained(task: Task, layer: str = "gdn-pm", **options: float) -> Network:
    rate = median(task.learning_rates)
    with tempfile.TemporaryDirectory() as folder:
        return Job(Architecture.of(layer, None, options), task, SEED, rate, Path(folder)).trained()


def states() -> None:
    lengths = (256, 1024, 4096, 16_384)
    print("family,label_smoothing,decay_margin", *lengths, sep=",")
    for family, smoothing, margin in product(("periodic", "solvable"), (0.1, 0.0), (0.0, 0.005)):
        task = States(condition=family, label_smoothing=smoothing, decay_margin=margin)
        network, exact = trained(task).requires_grad_(False), []
        for length in lengths:
            batches = (labelled([x]) for x in task.examples(length, 24, "validation", length))
            last = [(network(x.tokens, x.at[-1:]), x.labels[-1]) for x in batches]
            right = [(own.view(len(truth), -1).argmax(1) == truth).all() for own, truth in last]
            exact.append(f"{np.mean(right):.2f}")
        print(family, smoothing, margin, *exact, sep=",", flush=True)


def next_token() -> None:
    print("loss on,length,five choices,exact match")
    for all_tokens in True, False:
        task = NextToken(condition="periodic", all_tokens=all_tokens)
        network = trained(task)
        for length in 64, 256, 1024:
            cell = Cell("traces", "periodic", length, 12)
            items = cell_items(cell, seed=500, format=["integer-code"], num_variables=task.counts)
            pairs = list(zip(items, task.replies(network, items), strict=True))
            shares = (
                np.mean([grade(item, replies[mode]).correct for item, replies in pairs])
                for mode in ("choice", "generate")
            )
            loss_on = "every token" if all_tokens else "the answer's values"
            print(loss_on, length, *(f"{share:.2f}" for share in shares), sep=",", flush=True)


def machines() -> None:
    lengths = (39, 255)
    print("task,steps,width,dropout", *lengths, sep=",")
    budgets = [(1000, 32), (3000, 48)]
    for name, (steps, width), dropout in product(("cycle", "arithmetic"), budgets, (0, 0.2)):
        task = Words.on(sb.machine(name), steps=steps, width=width)
        network, shares = trained(task, "lstm", dropout=dropout), []
        for length in lengths:
            items = task.items(Cell("machines", name, length, 200), SEED)
            pairs = zip(items, task.replies(network, items), strict=True)
            shares.append(np.mean([grade(item, x["generate"]).correct for item, x in pairs]))
        print(name, steps, width, dropout, *(f"{x:.2f}" for x in shares), sep=",", flush=True)


if __name__ == "__main__":
    with repeatable():
        {"states": states, "next-token": next_token, "machines": machines}[sys.argv[1]]()
