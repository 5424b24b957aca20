"""An easier objective: one token a statement, and every value as a label after each step."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from statebench_lite.errors import InputError, check_range
from statebench_lite.records import FAMILIES, Item, Row
from statebench_lite.suites.traces.items import closing_line, rendering_of
from statebench_lite.suites.traces.making.trace import RESETS, Trace, check_size
from statebench_lite.suites.traces.rendering.formatting import DEFAULT_FORMAT
from statebench_lite.training.fitting import Batch
from statebench_lite.training.networks import Network
from statebench_lite.training.tasks import LONGEST_WITH_ATTENTION, Cell
from statebench_lite.training.tasks.traces import CURRICULUM, STRICT, Rows, TraceTask, cell_items

_LENGTHS = (16, 64, 256, 512, 1024, 4096, 16_384, 64_000)
_SIDE_LENGTHS = (16, 64, 256, 1024)  # for other families, and for the strict set
_LONGEST_WITHOUT_RESETS = 16_384
_SOURCES, _SIDE_SOURCES = 34, 16  # for each seed. Three seeds give a point 102 sources, or 48
Example = tuple[Trace, np.ndarray]  # a trace, and where its swaps and resets finish


@dataclass(frozen=True, kw_only=True)
class States(TraceTask):
    """The network is told the right state all along."""

    num_variables: int = 5
    num_values: int = 10

    kind = "states"

    def __post_init__(self) -> None:
        check_size(self.num_variables, self.num_values, self.train_length, RESETS)
        few = "(with fewer than 5, swaps form a solvable group)"
        check_range(f"the number of variables {few}", self.num_variables, 5, 64)
        check_range("the number of values", self.num_values, 2, 1000)

    @property
    def outputs(self) -> int:
        return self.num_variables * self.num_values

    @property
    def words(self) -> int:
        """One for each target, kind of statement and argument."""
        return (self.num_variables + 1) * 3 * max(self.num_values, self.num_variables + 1)

    def size(self, length: int) -> int:
        return self.num_variables + 1 + length

    def packing(self, length: int, rng: np.random.Generator) -> list[int]:
        return [self.num_variables]

    def batch(self, rows: Rows) -> Batch:
        sources = [self.source(draw) for (draw,) in rows]
        return self._labelled([(x[self.family], x["periodic"].settled()) for x in sources])

    def _tokens(self, trace: Trace) -> np.ndarray:
        kind, target, argument = trace.program.T
        return target * (self.words // (self.num_variables + 1)) + 3 * argument + kind

    def _labelled(self, examples: Sequence[Example]) -> Batch:
        """Traces of one length, with the state at each of their marks."""
        tokens = np.stack([self._tokens(trace) for trace, _ in examples])
        states = np.concatenate([trace.states()[1:][marks, :-1] for trace, marks in examples])
        return Batch.of(tokens, np.stack([marks for _, marks in examples]), states)

    def cells(self, longest: int | None, is_linear: bool) -> list[Cell]:
        longest = longest or (_LENGTHS[-1] if is_linear else LONGEST_WITH_ATTENTION)
        lengths, side = (sorted({min(n, longest) for n in x}) for x in (_LENGTHS, _SIDE_LENGTHS))
        cells = [Cell("traces", self.family, length, _SOURCES) for length in lengths]
        if self.condition not in (CURRICULUM, STRICT):
            short = [length for length in lengths if length <= _LONGEST_WITHOUT_RESETS]
            cells += [Cell("traces", self.family, length, _SIDE_SOURCES, 0) for length in short]
        others = [] if self.condition == STRICT else [x for x in FAMILIES if x != self.family]
        cells += [Cell("traces", other, n, _SIDE_SOURCES) for other in others for n in side]
        if self.family == "solvable":
            cells += [Cell("strict", self.family, length, _SIDE_SOURCES) for length in side]
        return cells

    def items(self, cell: Cell, seed: int) -> list[Item]:
        return _items(cell, self.num_variables, self.num_values, seed)

    def _example(self, item: Item) -> Example:
        size = [item.measures.get(name) for name in ("num_variables", "num_values")]
        fits = size == [self.num_variables, self.num_values] and item.format == DEFAULT_FORMAT
        if not (fits and item.recipe and len(item.answer_names or ()) == self.num_variables):
            raise InputError(
                f"this network cannot read item {item.item_id}. It takes sb.items('traces', "
                f"num_variables={self.num_variables}, num_values={self.num_values}, "
                "ask_temporary=False)"
            )
        recipe = json.loads(item.recipe)
        marks = rendering_of(recipe | {"family": "periodic"}).trace.settled()
        return rendering_of(recipe).trace, marks

    def tokens(self, item: Item) -> np.ndarray:
        return self._tokens(self._example(item)[0])

    def answer(self, network: Network, items: list[Item], tokens: Tensor) -> Iterator[Row | None]:
        """The likeliest value of each variable, and the likelihood of each choice.

        `lost_at` is the first statement with a wrong state, among those that training labels.
        """
        examples = [self._example(item) for item in items]
        batch, sizes = self._labelled(examples), [int(marks.sum()) for _, marks in examples]
        logits = network(tokens, batch.at.to(tokens.device)).cpu().view(*batch.labels.shape, -1)
        wrong = torch.from_numpy((logits.numpy().argmax(-1) != batch.labels.numpy()).any(-1))
        by_item = zip(items, examples, logits.split(sizes), wrong.split(sizes), strict=True)
        for item, (_, marks), own, missed in by_item:
            scores, lost = own[-1].log_softmax(-1).numpy(), np.flatnonzero(marks)[missed.numpy()]
            if not np.isfinite(scores).all():
                yield None
                continue
            stated = [[int(word[:-1]) for word in x.split()[2::3]] for x in item.choices or []]
            logprobs = [round(float(scores[range(len(x)), x].sum()), 3) for x in stated]
            response = closing_line(item.answer_names or [], list(map(str, scores.argmax(-1))))
            lost_at = int(lost[0]) + 1 if len(lost) else None
            yield {
                "generate": {"response": response, "lost_at": lost_at},
                "choice": {"logprobs": logprobs, "lost_at": lost_at},
            }


@lru_cache(40)
def _items(cell: Cell, num_variables: int, num_values: int, seed: int) -> list[Item]:
    size = {"num_variables": [num_variables], "num_values": num_values}
    return cell_items(cell, seed=1000 + seed, ask_temporary=False, **size)
