"""Rules that pass trace items without tracking state.

Each scores the five choices, and ties are split evenly.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from statebench_lite.errors import InputError
from statebench_lite.records import Item
from statebench_lite.suites import completed, replies
from statebench_lite.suites.traces.items import item_rendering
from statebench_lite.suites.traces.making.generator import INCREMENT
from statebench_lite.suites.traces.making.trace import Trace
from statebench_lite.suites.traces.measuring import measures
from statebench_lite.suites.traces.reading import answers

TAIL = 64
WHOLE_ANSWER = "D: whole answer from the tail"
_UNASKED = -1


@dataclass
class View:
    trace: Trace
    choices: np.ndarray  # one row a choice, one column a register

    def agreement(self, state: np.ndarray) -> np.ndarray:
        """For each choice, how many variables it gives as `state` does."""
        return (self.choices == state)[:, : self.trace.num_variables].sum(axis=1)


def consensus(choices: np.ndarray) -> np.ndarray:
    return (choices[:, None] == choices).sum(axis=(1, 2))


def last_target(view: View) -> np.ndarray:
    """A swap ends by copying TMP, so the last target and TMP end up equal."""
    return (view.choices[:, view.trace.program[-1, 1]] == view.choices[:, -1]).astype(int)


def last_two(view: View) -> np.ndarray:
    """In a swap written as increments, the first variable's delta is the gap between the two."""
    (kind, left, delta), (_, right, _) = view.trace.program[-2:]
    gap = (view.choices[:, left] - view.choices[:, right]) % view.trace.num_values
    return last_target(view) + ((gap == delta) & (kind == INCREMENT))


def replayed_tail(view: View) -> np.ndarray:
    """Starts from the last literals and runs only the tail."""
    tail, start = view.trace.program[-TAIL:], view.trace.last_literals()
    return view.agreement(measures.replay(tail, start, view.trace.num_values)[-1])


def parity(view: View) -> np.ndarray:
    """Each swap flips the permutation's sign, so without resets the length alone tells the sign."""
    n = view.trace.num_variables
    states = np.vstack([view.choices, view.trace.starting_state()])[:, :n]
    signs = np.triu(states[:, :, None] > states[:, None, :]).sum(axis=(1, 2)) % 2
    swaps = (len(view.trace) - len(view.trace.literals)) // 3
    return (signs[:-1] == (signs[-1] + swaps) % 2).astype(int)


def whole_answer(view: View) -> float:
    """Reads the last 3n increments as swaps, which gives every value up to one offset.

    The literals fix the offset.
    """
    trace, n = view.trace, view.trace.num_variables
    tail, relative = trace.program[-3 * n :], {n: 0}
    at = 0
    while at + 2 < len(tail):
        if (tail[at : at + 3, 0] == INCREMENT).all() and tail[at, 1] == n != tail[at + 1, 1]:
            relative[n] = relative[tail[at + 2, 1]] = relative[n] + tail[at, 2]
            relative[tail[at + 1, 1]] = relative[n] + tail[at + 1, 2]
            at += 2
        at += 1
    if len(relative) <= n:
        return 0.0
    literals, shape = trace.literals[:, 2], np.array([relative[register] for register in range(n)])
    # The last literal is still held by someone.
    states = (shape + (literals[-1] - shape)[:, None]) % trace.num_values
    fitting = np.unique(states[np.isin(states, literals).all(axis=1)], axis=0)
    return float((fitting == trace.final_state[:n]).all(axis=1).mean()) if len(fitting) else 0.0


CHOICE_RULES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "A: most like the other choices": consensus,
    "least like the other choices": lambda choices: -consensus(choices),
}
PROGRAM_RULES: dict[str, Callable[[View], np.ndarray]] = {
    "B: last target equals TMP": last_target,
    "B, then A": lambda view: last_target(view) * 10**9 + consensus(view.choices),
    "C: last two statements": last_two,
    "last literal": lambda view: view.agreement(view.trace.last_literals()),
    "starting state": lambda view: view.agreement(np.array(view.trace.starting_state())),
    f"replay the last {TAIL}": replayed_tail,
    "parity of the swaps": parity,
}


def _credit(scores: np.ndarray, right: int) -> float:
    best = scores == scores.max()
    return best[right] / best.sum()


def _stated(item: Item, right: int) -> list[list[str | None]]:
    """Each choice's values. One that is the right choice with other numbers needs no scanner."""
    choices = item.choices or []
    split = [re.split(r"(0|[1-9]\d*)", choice) for choice in choices]
    words = split[right][::2] if split[right][1::2] == list(item.answer or []) else None
    return [
        parts[1::2] if parts[::2] == words else answers.read(item, replies.plain(choice)) or [None]
        for choice, parts in zip(choices, split, strict=True)
    ]


def audit(items: Iterable[Item]) -> pl.DataFrame:
    """One row for each item and rule, with the rule's expected score on it.

    sb.stats.audit_table(sb.audit(sb.items("traces", family="periodic", lengths=256)))
    """
    rows = []
    for item in items:
        if item.suite != "traces" or not item.choices or item.correct_choice_index is None:
            raise InputError(
                f"item {item.item_id} is not a trace with choices, so there is nothing to audit"
            )
        right, item = int(item.correct_choice_index), completed(item, prompt=False)
        stated = _stated(item, right)
        if any(None in answer for answer in stated):
            raise InputError(f"item {item.item_id} has a choice that does not state every value")
        scores = {
            name: _credit(rule(np.array(stated)), right) for name, rule in CHOICE_RULES.items()
        }
        if item.recipe:  # otherwise the program is not known
            rendering = item_rendering(item)
            trace = rendering.trace
            index = {word: i for i, word in enumerate(rendering.vocabulary.values)}
            view = View(trace, np.full((len(stated), trace.num_registers), _UNASKED))
            view.choices[:, trace.query] = [
                [index.get(word or "", _UNASKED) for word in answer] for answer in stated
            ]
            scores |= {name: _credit(rule(view), right) for name, rule in PROGRAM_RULES.items()}
            scores |= {WHOLE_ANSWER: whole_answer(view)} if item.family == "solvable" else {}
        row = item.row()
        columns = {x: row.get(x) for x in ("item_id", "source_id", "item_set", "family", "format")}
        columns |= {"length": item.length, "num_variables": item.measures.get("num_variables")}
        for rule, score in scores.items():
            chance = (rule != WHOLE_ANSWER) / len(stated)
            rows.append(columns | {"rule": rule, "score": float(score), "chance": chance})
    if not rows:
        raise InputError("there are no items to audit")
    return pl.DataFrame(rows, infer_schema_length=None)
