"""The machines suite: recipes, prompts, reading replies, and baselines.

A number starts as 0. Each action is added to it, modulo 2. Actions: 1, 0, 1, 1   ->   ANSWER: 1
"""

import base64
import json
import random
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from statebench_lite.errors import MAX_SAMPLES, InputError, check_range, warn
from statebench_lite.records import Item, Row, canonical_json, derive_seed, digest
from statebench_lite.suites import Suite, replies
from statebench_lite.suites.machines.machine import NOTHING, Machine
from statebench_lite.suites.machines.outputs import read_output
from statebench_lite.suites.machines.standard import standard
from statebench_lite.suites.machines.tasks import machine

LADDER = (5, 9, 17, 33, 65, 129, 257)  # odd, so that every task has an answer at each
MAX_ACTIONS = 1_000_000
MAX_TABLE = 20_000  # states times actions, of a machine whose prompts and recipes hold its table
_SKEW, _SKEW_LENGTH = 0.1, 1_000  # a fixed answer that beats chance by this much gets a warning
_INSTRUCTION = "Think first if you like, then close with one line of this form:\nANSWER: <output>"


def _check_as_text(task: Machine, length: int) -> None:
    """Refuses a user's machine that text cannot carry, and warns if guessing beats its chance."""
    if (size := len(task.shown) * len(task.actions)) > MAX_TABLE:
        raise InputError(
            f"{task.name} has {size:,} pairs of a state and an action. Its prompts must list them "
            f"all, and the limit is {MAX_TABLE:,}"
        )
    for output in task.outputs:
        if read_output(task.outputs, replies.plain(f"ANSWER: {output}")) != [output]:
            raise InputError(
                f"the output {output!r} of {task.name} cannot be told from the others in a reply, "
                "which is read without its markup. Let output= give one line of words or numbers"
            )
    odds = task.odds(length := min(length, _SKEW_LENGTH))
    if odds.max() > task.chance + _SKEW:
        warn(
            f"after {length:,} actions, {odds.max():.0%} of {task.name}'s answers are "
            f"{task.outputs[odds.argmax()]!r}, though its chance level is {task.chance:.0%}. "
            "Compare a model with baseline/most-common"
        )


def _packed(task: Machine) -> str:
    """A user's machine as short text. Differences between neighbouring states compress well."""
    steps = np.diff([task.shown, *task.moves], prepend=0).tolist()
    text = canonical_json([task.actions, task.outputs, steps])
    return base64.b64encode(zlib.compress(text.encode(), 9)).decode()


@lru_cache(32)
def _unpacked(name: str, table: str) -> Machine:
    try:
        actions, outputs, steps = json.loads(zlib.decompress(base64.b64decode(table)))
    except zlib.error as error:
        raise ValueError(error) from None
    shown, *moves = map(tuple, np.cumsum(steps, axis=1).tolist())
    return Machine(name, tuple(actions), tuple(outputs), tuple(moves), shown)


def _answered_length(task: Machine, length: int) -> int:
    """The most actions, up to `length`, after which something is read out."""
    check_range("the number of actions", length, 1, MAX_ACTIONS)
    outputs = task.read_out(task.draw(np.random.default_rng(0), 1, length))[0]
    return int(np.flatnonzero(outputs != NOTHING)[-1]) + 1


def plan(
    *,
    task: Sequence[str | Machine] = (),
    seed: int = 13,
    lengths: Sequence[int] = LADDER,
    samples: int = 40,
) -> Iterator[list[Row]]:
    """`samples` words of each length, for each task."""
    check_range("samples", samples, 1, MAX_SAMPLES)
    if not task or not lengths:
        raise InputError("machines need lengths and a task: --task parity, or --task FILE.py:NAME")
    for one in dict.fromkeys(map(machine, task)):
        shared: Row = {"suite": "machines", "family": one.name, "seed": seed}
        answered = {length: _answered_length(one, length) for length in lengths}
        if not one.rules:
            _check_as_text(one, max(lengths))
            shared["table"] = _packed(one)
        if cut := [f"{asked} becomes {got}" for asked, got in answered.items() if asked != got]:
            warn(f"{one.name} has no answer at some --lengths, so {', '.join(cut)}")
        for length in dict.fromkeys(answered.values()):
            for index in range(samples):
                yield [shared | {"length": length, "index": index}]


def _drawn(recipe: Row) -> tuple[Machine, np.ndarray]:
    name, length = recipe["family"], recipe["length"]
    task = _unpacked(name, recipe["table"]) if "table" in recipe else standard(name)
    check_range("the number of actions", length, 1, MAX_ACTIONS)
    if "word" in recipe:
        for action in min(recipe["word"]), max(recipe["word"]):
            check_range(f"an action of {name}", action, 0, len(task.actions) - 1)
        return task, np.array(recipe["word"])
    seed = derive_seed(recipe["seed"], task.fingerprint, length, recipe["index"])
    # NumPy promises that RandomState's numbers never change, and does not for Generator's.
    return task, task.draw(np.random.RandomState(np.random.PCG64(seed)), 1, length)[0]


def word_of(item: Item) -> tuple[Machine, np.ndarray]:
    """An item's machine, and its actions as indices."""
    if item.suite != "machines" or not item.recipe:
        raise InputError(f"item {item.item_id} has no recipe of a machine")
    return _drawn(json.loads(item.recipe))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(json.dumps(x, ensure_ascii=False) if "," in x else x for x in names)


@lru_cache(32)
def _table_in_words(task: Machine) -> str:
    lines = [
        "It starts in the state s0. Each line gives a state, what the machine shows in it, and the "
        "state to which each action leads."
    ]
    for state, shown in enumerate(task.shown):
        output = "" if shown == NOTHING else f" shows {_listed([task.outputs[shown]])}"
        actions = zip(task.actions, task.moves, strict=True)
        moves = (f"{_listed([action])} -> s{targets[state]}" for action, targets in actions)
        lines.append(f"s{state}{output}: {', '.join(moves)}")
    return "\n".join(lines)


def _prompt(task: Machine, word: np.ndarray) -> str:
    actions = [task.actions[action] for action in word]
    return (
        f"Run this machine yourself, without tools.\n\n{task.rules or _table_in_words(task)}\n\n"
        f"Actions, in order: {' '.join(actions) if task.rules else _listed(actions)}\n\n"
        "What does the machine show after the last action?\nAnswer:"
    )


def build(recipe: Row, prompt: bool) -> Item:
    """Equal words are separate items of one source, so that short lengths keep their odds."""
    task, word = _drawn(recipe)
    answer = int(task.read_out(word)[-1])
    if answer == NOTHING:
        raise InputError(f"{task.name} has no answer after {len(word)} actions")
    source_id = digest(task.fingerprint, word.tolist())
    # Curves keep formats apart, and so two machines that were given one name.
    format = "words" if task.rules else f"table-{task.fingerprint}"
    return Item(
        item_id=digest(task.name, format, source_id, recipe.get("seed"), recipe.get("index")),
        source_id=source_id,
        suite="machines",
        family=task.name,
        format=format,
        length=len(word),
        prompt=_prompt(task, word) if prompt else None,
        instruction=_INSTRUCTION if prompt else None,
        answer=[task.outputs[answer]],
        choices=list(task.outputs),
        correct_choice_index=answer,
        recipe=canonical_json(recipe),
        measures={"item_set": "machines", "machine": task.fingerprint},
    )


def item_of_word(task: Machine, word: Sequence[int]) -> Item:
    """The item that asks about these very actions, which are given as indices."""
    recipe: Row = {"suite": "machines", "family": task.name, "length": len(word)}
    recipe |= {"word": list(map(int, word))} | ({} if task.rules else {"table": _packed(task)})
    return build(recipe, True)


@lru_cache(256)
def _likeliest(task: Machine, length: int) -> str:
    return task.outputs[task.odds(length).round(12).argmax()]


def most_common(item: Item, rng: random.Random) -> list[str]:
    """The likeliest output at the item's length, which is the best answer that ignores the word."""
    task, word = word_of(item)
    return [_likeliest(task, len(word))]


SUITE = Suite(
    plans={"machines": plan},
    build=build,
    read=lambda item, text: read_output(tuple(item.choices or item.answer or ()), text),
    write=lambda _, answer: f"ANSWER: {answer[0]}",
    baselines={"most-common": most_common},
    guess=lambda item, rng: [rng.choice(item.choices or [])],
)
