"""The searches behind the two training recipes: GDN± under each candidate, on validation traces.

The candidate with the highest mean exact match wins. Each search takes under 10 CPU minutes.

    python data/choose_recipe.py states|next-token
"""

import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np

from statebench_lite.suites.grading import grade
from statebench_lite.training.architectures import Architecture
from statebench_lite.training.jobs import Job, repeatable
from statebench_lite.training.networks import Network
from statebench_lite.training.tasks import Cell, Task
from statebench_lite.training.tasks.next_token import NextToken
from statebench_lite.training.tasks.states import States, labelled
from statebench_lite.training.tasks.traces import cell_items

SEED = 100  # none of the seeds whose networks are tested


def trained(task: Task) -> Network:
    with tempfile.TemporaryDirectory() as folder:
        architecture = Architecture.of("gdn-pm", None, {})
        return Job(architecture, task, SEED, task.learning_rates[0], Path(folder)).trained()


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


if __name__ == "__main__":
    with repeatable():
        {"states": states, "next-token": next_token}[sys.argv[1]]()
