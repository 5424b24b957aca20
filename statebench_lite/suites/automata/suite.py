"""The automata suite: its frozen set, ladders of steps, prompts and baselines.

Rule 90, start 00100, 1 step   ->   ROW1: 01010
"""

import json
import random
import re
import tomllib
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from statebench_lite.errors import InputError, check_range
from statebench_lite.records import Item, Row, canonical_json, derive_seed, digest
from statebench_lite.suites import Answer, Suite
from statebench_lite.suites.automata.boards import read_grid
from statebench_lite.suites.automata.rules import Rule, explanations, to_board, to_rows

MANIFEST = tomllib.loads((Path(__file__).parent / "manifest.toml").read_text())
MAX_SIDE = 1_024
MAX_STEPS = 100_000
_MAX_SAMPLES = 10_000  # beyond this, the published seeding would run into the next task's boards


def _task(name: str, size: str | None, density: float | None) -> Row:
    """A task of the manifest, or another rule with the shape and steps of the nearest one."""
    name = name.upper() if name.upper() in MANIFEST["tasks"] else Rule.named(name).name
    task = MANIFEST["tasks"].get(name)
    if task is None:
        nearest = MANIFEST["tasks"]["ECA30" if Rule.named(name).on_ring else "LIFE"]
        task = nearest | {"rule": name, "order": None}
    task = task | {"family": name} | ({} if density is None else {"density": density})
    check_range("the density", task["density"], 0, 1)
    if size is not None:
        on_ring = Rule.named(task["rule"]).on_ring
        match = re.fullmatch(r"(\d{1,9})(?:x(\d{1,9}))?", str(size))
        if not match or (on_ring and match[2]):
            raise InputError(
                f"the size for {name} is like {'40' if on_ring else '9x9'}, not {size!r}"
            )
        for side in filter(None, match.groups()):
            check_range("a side of the board", int(side), 3, MAX_SIDE)
        task["shape"] = [1 if on_ring else int(match[1]), int(match[2] or match[1])]
    return task


def plan(
    *,
    seed: int = MANIFEST["seed"],
    family: Sequence[str] = tuple(MANIFEST["tasks"]),
    lengths: Sequence[int] = (),
    samples: int = MANIFEST["items_a_task"],
    size: str | None = None,
    density: float | None = None,
) -> Iterator[list[Row]]:
    """`samples` boards for each rule, each run for every count of steps in `lengths`."""
    check_range("samples", samples, 1, _MAX_SAMPLES)
    check_range("the seed", seed, 0, 2**63)
    for steps in lengths:
        check_range("the number of steps", steps, 1, MAX_STEPS)
    tasks = {task["family"]: task for task in (_task(name, size, density) for name in family)}
    for task in tasks.values():
        shared = {key: value for key, value in task.items() if key != "steps"}
        shared |= {"suite": "automata", "seed": seed}
        ladder = dict.fromkeys(lengths or [task["steps"]])
        for index in range(samples):
            yield [shared | {"index": index, "length": steps} for steps in ladder]


def start_of(recipe: Row) -> np.ndarray:
    """The board that a recipe gives, or that its seed draws."""
    if "start" in recipe:
        return to_board(recipe["start"])
    seed, order, index = recipe["seed"], recipe["order"], recipe["index"]
    if order is None:
        rng = random.Random(derive_seed(seed, recipe["rule"], index))
    else:  # the published seeding
        rng = random.Random(seed * 1_000_000 + order * 10_000 + index)
    rows, columns = recipe["shape"]
    cells = [[rng.random() < recipe["density"] for _ in range(columns)] for _ in range(rows)]
    return np.array(cells, np.uint8)


def _item_set(recipe: Row) -> str:
    task = MANIFEST["tasks"].get(recipe["family"])
    if (
        not task
        or "start" in recipe
        or task != {key: recipe["length" if key == "steps" else key] for key in task}
    ):
        return "custom"
    is_frozen = recipe["seed"] == MANIFEST["seed"] and recipe["index"] < MANIFEST["items_a_task"]
    return "frozen" if is_frozen else "holdout"


def build(recipe: Row, prompt: bool) -> Item:
    """A recipe may give `start`, a list of rows, in place of a seed."""
    rule, start, steps = Rule.named(recipe["rule"]), start_of(recipe), recipe["length"]
    seen = set()
    for final in rule.evolution(start, steps):
        seen.add(hash(final.tobytes()))
    board, names = "\n".join(to_rows(start)), [f"ROW{row + 1}" for row in range(len(start))]
    template = "\n".join(f"{name}: <{start.shape[1]} digits>" for name in names)
    text = (
        "Run this cellular automaton yourself, without tools. Every cell is 0 or 1.\n\n"
        f"{rule.describe(start.shape)}\n\nIt starts as:\n{board}\n\n"
        f"Give its state after exactly {steps} {'step' if steps == 1 else 'steps'}. "
        f"Think first if you like, then close with this form:\n{template}"
    )
    return Item(
        item_id=digest(recipe["family"], text),
        source_id=digest(rule.name, board),
        suite="automata",
        family=recipe["family"],
        format="rows",
        length=steps,
        prompt=text if prompt else None,
        answer=to_rows(final),
        answer_names=names,
        recipe=canonical_json(recipe),
        measures={
            "item_set": _item_set(recipe),
            "dies_out": not final.any(),
            "cycles": len(seen) <= steps,
        },
    )


@cache
def _frozen_set() -> dict[str, Item]:
    return {item.item_id: item for item in (build(recipe, False) for (recipe,) in plan())}


def mistakes(item: Item, prediction: Answer) -> list[tuple[str, str]]:
    """The single mistakes that would end in the predicted board, as kinds and details."""
    recipe = json.loads(item.recipe or "{}")
    start = start_of(recipe)
    if any(len(row or "") != start.shape[1] for row in prediction):
        return [("wrong shape", "a row is missing or has the wrong length")]
    stated = to_board([row or "" for row in prediction])
    return explanations(Rule.named(recipe["rule"]), start, recipe["length"], stated)


def _filled(item: Item, digits: str, rng: random.Random) -> list[str]:
    return ["".join(rng.choices(digits, k=len(row))) for row in item.answer or []]


SUITE = Suite(
    plans={"automata": plan},
    build=build,
    find=lambda key, _: _frozen_set().get(key),
    read=lambda item, text: (
        read_grid(text, len(item.answer), len(item.answer[0])) if item.answer else None
    ),
    write=lambda _, rows: "\n".join(f"ROW{number}: {row}" for number, row in enumerate(rows, 1)),
    diagnose=lambda item, prediction: list(
        dict.fromkeys(kind for kind, _ in mistakes(item, prediction))
    ),
    baselines={
        "all-zero": lambda item, rng: _filled(item, "0", rng),
        "all-one": lambda item, rng: _filled(item, "1", rng),
        "unchanged": lambda item, _: to_rows(start_of(json.loads(item.recipe))),
    },
    guess=lambda item, rng: _filled(item, "01", rng),
    stores_answers=False,
    max_tokens=96_000,
)
