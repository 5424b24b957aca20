"""Tests a trained network on unseen traces. Which traces, and how many, is fixed before any result is seen."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from statebench_lite import generate
from statebench_lite.records import FAMILIES, Item, Reply, Row
from statebench_lite.suites.grading import result_row
from statebench_lite.suites.traces.items import closing_line, rendering_of
from statebench_lite.training.fitting import CURRICULUM, STRICT, Batch, Budget, Example, family_of
from statebench_lite.training.networks import Network

LENGTHS = (16, 64, 256, 512, 1024, 4096, 16_384, 64_000)
_SIDE_LENGTHS = (16, 64, 256, 1024)  # for other families, and for the strict set
_LONGEST_WITHOUT_RESETS = 16_384
# For each seed. Three seeds give a point 102 sources, or 48.
_SOURCES, _SIDE_SOURCES = 34, 16
_STATEMENTS_A_PASS = 8_192


class Cell(NamedTuple):
    item_set: str
    family: str
    length: int
    sources: int
    resets: int | None = None  # by default drawn from 1 to 64, as in the report


def cells(condition: str, longest: int) -> list[Cell]:
    family = family_of(condition)
    lengths, side_lengths = (
        sorted({min(length, longest) for length in both}) for both in (LENGTHS, _SIDE_LENGTHS)
    )
    planned = [Cell("traces", family, length, _SOURCES) for length in lengths]
    if condition not in (CURRICULUM, STRICT):
        planned += [
            Cell("traces", family, n, _SIDE_SOURCES, 0)
            for n in lengths
            if n <= _LONGEST_WITHOUT_RESETS
        ]
    others = [] if condition == STRICT else [other for other in FAMILIES if other != family]
    planned += [
        Cell("traces", other, length, _SIDE_SOURCES) for other in others for length in side_lengths
    ]
    if family == "solvable":
        planned += [Cell("strict", family, length, _SIDE_SOURCES) for length in side_lengths]
    return planned


@lru_cache(40)  # every architecture with one seed gets the same traces
def _questions(cell: Cell, budget: Budget, seed: int) -> tuple[list[Item], list[Example]]:
    items = generate.items(
        cell.item_set,
        prompts=False,
        seed=1000 + seed,
        family=cell.family,
        lengths=cell.length,
        samples=cell.sources,
        resets=cell.resets if cell.resets is None else [cell.resets],
        num_variables=budget.num_variables,
        num_values=budget.num_values,
        ask_temporary=False,
    )
    recipes = [json.loads(item.recipe or "") for item in items]
    return items, [
        (rendering_of(recipe).trace, rendering_of(recipe | {"family": "periodic"}).trace.settled())
        for recipe in recipes
    ]


@torch.inference_mode()
def read_out(network: Network, examples: list[Example]) -> Iterator[tuple[np.ndarray, int | None]]:
    """For each trace, its final log-probabilities (variables, values) and the first statement with a wrong state.

    The state is read where training supervises it: after the opening, and after each swap or reset.
    """
    at_once = max(1, _STATEMENTS_A_PASS // len(examples[0][0]))
    for start in range(0, len(examples), at_once):
        batch = Batch.of(examples[start : start + at_once])
        sizes = batch.marks.sum(1).tolist()
        logits = batch.logits(network).cpu()
        wrong = (logits.numpy().argmax(-1) != batch.states.numpy()).any(-1)
        for own, missed, marks in zip(
            logits.split(sizes), torch.from_numpy(wrong).split(sizes), batch.marks, strict=True
        ):
            lost = marks.nonzero()[missed]
            yield own[-1].log_softmax(-1).numpy(), int(lost[0]) + 1 if len(lost) else None


def answers(network: Network, cell: Cell, budget: Budget, seed: int) -> Iterator[Row]:
    """Two rows an item: the likeliest value of each variable, and the likelihood of each of the five choices."""
    items, examples = _questions(cell, budget, seed)
    for item, (scores, lost_at) in zip(items, read_out(network, examples), strict=True):
        names, shared = item.answer_names or [], {"input_tokens": item.measures["num_assignments"]}
        if np.isfinite(scores).all():
            stated = [
                [int(word[:-1]) for word in choice.split()[2::3]] for choice in item.choices or []
            ]
            logprobs = [round(float(scores[range(len(names)), state].sum()), 3) for state in stated]
            response = closing_line(names, [str(value) for value in scores.argmax(-1)])
            yield result_row(item, Reply("generate", response=response, lost_at=lost_at, **shared))
            yield result_row(item, Reply("choice", logprobs=logprobs, lost_at=lost_at, **shared))
        else:  # leaving these out would keep only the traces on which the network stayed finite
            failed: Row = {
                "reply_status": "unparsed",
                "error": "its scores are not finite",
                "lost_at": lost_at,
            }
            yield from (
                result_row(item, Reply(mode, **failed, **shared)) for mode in ("generate", "choice")
            )
