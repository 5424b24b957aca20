"""The proof for traces. It assumes no layout of the slots, and works back from each question.

A claim says: at this place in any program, this slot reads as this register's value. The step
before it turns it into an earlier claim, or settles it by writing one constant to both. If every
claim that the questions lead to is so turned or settled, then all hold, since a program opens by
writing a constant to every register. Any other outcome is a lead on a wrong answer.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import permutations, product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from statebench_lite.records import Item
from statebench_lite.suites.traces.items import build, program_recipe
from statebench_lite.suites.traces.making.generator import CONSTANT, COPY, INCREMENT
from statebench_lite.suites.traces.making.trace import Trace
from statebench_lite.training.kernels import slot_loop
from statebench_lite.training.proof.evidence import Proof, Twins, lead, past_limit, refuted
from statebench_lite.training.tasks import next_token as words

_ANSWER = 3  # a fourth kind of statement, `a ?= 3;`
_VALUES, _MOST_TRIES = 100, 300
# Where a register's or a slot's content comes from is an earlier register or slot, if it is 0 or
# more. Otherwise it is unknown, or it is `_SETTLED - token` for the number that it reads as.
_UNKNOWN, _SETTLED = -1, -2
_PROGRAMS = {
    "periodic": "an opening of constants, any loads of TMP, and then any swaps and resets that end "
    "in a swap",
    "solvable": "constants and increments",
}


class _Claim(NamedTuple):
    part: str | int  # of the program that lies before it, or how many answers do
    register: int
    slot: int | None  # None for whatever the question reads
    following: tuple[int, int]  # the next statement's first two tokens, which share its windows


class _Moves:
    """What the network does at each window of three tokens that a text can have."""

    def __init__(self, twins: Twins) -> None:
        names, signs = range(words.NAME, words.SOURCE), (words.ASSIGN, words.ADD, words.ASK)
        parts = (names, signs, range(words.SOURCE, len(words.VOCABULARY)))
        windows = np.array([x for i in range(3) for x in product(*parts[i:], *parts[:i])])
        self.index = np.zeros([len(words.VOCABULARY)] * 3, np.int32)
        self.index[*windows.T] = range(len(windows))

        @cache
        def inside(network: Any) -> list[Tensor]:
            x = network.layers[0].norm(network.embedding(torch.from_numpy(windows)))
            return [part[:, -1] for part in network.layers[0].mixer.logits_and_values(x)]

        def answers(network: Any) -> Tensor:
            x = network.embedding.weight[words.ASK] + network.layers[0].mixer.out(
                inside(network)[1]
            )
            return network.head(network.layers[0].finish(x))[:, words.NUMBER :]

        logits, stated = twins.logits(lambda network: inside(network)[0]), twins.logits(answers)
        spare, chosen = logits.shape[-1] - 1, logits.argmax(-1)
        sure = np.where(lead(logits) > twins.margin, chosen, _UNKNOWN)
        new = np.where(
            lead(stated) > twins.margin, _SETTLED - words.NUMBER - stated.argmax(-1), _UNKNOWN
        )
        source, query = sure[:, slot_loop.SOURCE], sure[:, slot_loop.QUERY]
        self.read = np.where(query == spare, _UNKNOWN, query)
        written = np.where(
            sure[:, slot_loop.WRITE] < 0, _UNKNOWN, np.where(source == spare, new, source)
        )
        write = logits[:, slot_loop.WRITE]
        is_spared = write < write.max(-1, keepdims=True) - twins.margin
        self.origin = np.where(is_spared, np.arange(spare + 1), written[:, None])

    def before(self, slots: np.ndarray | None, text: np.ndarray) -> np.ndarray:
        """Where each row's slot had its content from, before the windows of that row of text."""
        windows = self.index[text[:, :-2], text[:, 1:-1], text[:, 2:]].T
        origins = self.read[windows[-1]] if slots is None else slots
        for window in windows[::-1]:
            origins = np.where(origins < 0, origins, self.origin[window, origins.clip(0)])
        return origins


@cache
def _steps_before(part: str | int, family: str, n: int) -> list[tuple[np.ndarray, str | int]]:
    """The steps that can come just before, as (steps, statements, 3), and the part before each."""

    def each(kind: int, targets: Any, arguments: Any) -> np.ndarray:
        return np.array(list(product([kind], targets, arguments)))[:, None]

    if isinstance(part, int) and part > 0:
        return [(each(_ANSWER, [part - 1], range(_VALUES)), part - 1)]
    constants = each(CONSTANT, range(n + 1), range(_VALUES))
    if family == "solvable":
        return [(constants, "body"), (each(INCREMENT, range(n + 1), range(_VALUES)), "body")]
    if family != "periodic" or part == "opening":
        return [(constants, "opening")]
    loads = each(COPY, [n], range(n))
    if part == "loads":
        return [(loads, "loads"), (constants, "opening")]
    pairs = permutations(range(n), 2)
    swaps = np.array([[(COPY, n, a), (COPY, a, b), (COPY, b, n)] for a, b in pairs])
    resets, opening = np.split(constants, [n * _VALUES])
    others = [(resets, "body"), (loads, "loads"), (opening, "opening")]
    return [(swaps, "body"), *(others if part == "body" else [])]


def _text(steps: np.ndarray, family: str, n: int) -> np.ndarray:
    kind, target, argument = np.moveaxis(steps, -1, 0)
    names = np.append(np.arange(n), words.TEMPORARY)
    sign = np.array([words.ASSIGN, words.ASSIGN, words.ADD, words.ASK])[kind]
    number = words.first_number(family) + argument
    last = np.where(kind == COPY, words.SOURCE + names[argument.clip(0, n)], number)
    return np.stack([words.NAME + names[target], sign, last], -1).reshape(len(steps), -1)


def _register_before(register: int, steps: np.ndarray, family: str) -> np.ndarray:
    origins = np.full(len(steps), register)
    for kind, target, argument in steps.transpose(1, 2, 0)[::-1]:
        settled = _SETTLED - words.first_number(family) - argument
        origin = np.select([kind == CONSTANT, kind == COPY], [settled, argument], _UNKNOWN)
        origins = np.where((target == origins) & (kind != _ANSWER), origin, origins)
    return origins


def _search(moves: _Moves, family: str, n: int) -> Iterator[tuple[int, list[Any] | None]]:
    """Breadth first: how many cases each claim has, and the end of a program where one fails."""
    asked = [(words.NAME + name, words.ASK) for name in (*range(n), words.TEMPORARY)]
    endings: dict[_Claim, list[Any]] = {_Claim(k, k, None, x): [] for k, x in enumerate(asked)}
    queue, rng = deque(endings), np.random.default_rng(0)
    while queue:
        claim = queue.popleft()
        for steps, part in _steps_before(claim.part, family, n):
            text = np.hstack([_text(steps, family, n), np.tile(claim.following, (len(steps), 1))])
            slots = moves.before(
                None if claim.slot is None else np.full(len(steps), claim.slot), text
            )
            registers = _register_before(claim.register, steps, family)
            is_turned = (registers >= 0) & (slots >= 0)
            failed = np.flatnonzero(~is_turned & ((registers != slots) | (slots == _UNKNOWN)))
            yield len(steps), [*steps[rng.choice(failed)], *endings[claim]] if len(failed) else None
            turned = np.column_stack([registers, slots, text[:, :2]])[is_turned]
            for index in np.unique(turned @ 2 ** np.array([0, 12, 24, 36]), return_index=True)[1]:
                register, slot, name, sign = turned[index].tolist()
                if (earlier := _Claim(part, register, slot, (name, sign))) not in endings:
                    endings[earlier] = [*steps[is_turned][index], *endings[claim]]
                    queue.append(earlier)


def _item(ending: list[Any], task: Any, n: int, rng: np.random.Generator) -> Item:
    """A program with this end, after an opening of random values."""
    statements = [tuple(x) for x in ending if x[0] != _ANSWER]
    opening = [(CONSTANT, *x) for x in enumerate(rng.choice(_VALUES, n + 1, replace=False))]
    trace = Trace.checked(task.family, opening + statements, n, _VALUES, range(n + 1), True)
    item = build(program_recipe(trace) | {"format": task.format}, True)
    # Only its written answer is known to be wrong, so it offers no choices.
    return replace(item, choices=[], correct_choice_index=None)


def prove(twins: Twins, most_cases: int) -> Proof:
    """Goes through each number of variables that the network was trained on, the least first."""
    task, moves, rng = twins.task, _Moves(twins), np.random.default_rng(0)
    programs = _PROGRAMS.get(task.family, "constants")
    scope = (
        f"every {task.format} program without filler that has {', '.join(map(str, task.counts))} "
        f"variables and consists of {programs}, of any length. It includes all that the generator "
        "draws, and the strict set."
    )
    cases = leads = 0
    for n in task.counts:
        tries = 0
        for count, ending in _search(moves, task.family, n):
            cases, tries = cases + count, tries + bool(ending)
            if ending and twins.is_wrong(item := _item(ending, task, n, rng)):
                return refuted(item, scope, cases)
            if cases > most_cases:
                return past_limit(scope, most_cases)
            if tries == _MOST_TRIES:
                break
        leads += tries
    if leads:
        why = f"{leads:,} cases cannot be shown to be right, though a program for each came out so."
        return Proof(None, why, scope, cases)
    return twins.proved(scope, cases)
