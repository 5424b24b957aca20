"""Spends items where they tell most about x50: a few everywhere, and the rest near the estimate.

An interval that is watched until it looks narrow covers too seldom. So the search only finds the
place roughly, and the result comes from a batch of fresh items whose size is fixed before any of
them is asked.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from statebench_lite.errors import check_range
from statebench_lite.records import Row
from statebench_lite.stats.horizon import x50

_FIRST_ITEMS = 4  # at each length of the opening grid
_AROUND = (2**-0.5, 1, 2**0.5)
_CONFIRMING = (1 / 3, 1 / 1.6, 1, 1.6, 3)
_MARGIN = 1.5  # the search stopped at a moment when its interval happened to be narrow
_FOUND = "the interval is narrow enough"
# Asks for so many new items at each length. Returns their results, or None if money has run out.
Ask = Callable[[dict[int, int]], pl.DataFrame | None]


@dataclass(frozen=True)
class Search:
    """A plan for finding x50 between two lengths, with at most `most_items` items."""

    shortest: int = 8
    longest: int = 4096  # of the search. Confirming a break near it can take 3 times this length
    within: float = 1.6  # the aim: an interval whose upper end is this many times its lower end
    most_items: int = 600
    batch: int = 30

    def __post_init__(self) -> None:
        check_range("the shortest length", self.shortest, 3, self.longest - 1)
        check_range("`within`", self.within, 1, 1000)
        check_range("the batch", self.batch, len(_AROUND), 10**6)
        check_range("the most items", self.most_items, _FIRST_ITEMS * len(self.grid()), 10**7)

    def grid(self) -> list[int]:
        """Lengths from the shortest to the longest, each about twice the one before."""
        count = math.ceil(math.log2(self.longest / self.shortest)) + 1
        lengths = np.geomspace(self.shortest, self.longest, count)
        return sorted({round(length) for length in lengths})

    def _near(self, estimate: Row, count: int) -> dict[int, int]:
        """`count` items around the estimate, at the end that a bound points to, or all over."""
        lengths = self.grid()
        if estimate["x50"]:
            # Few distinct lengths make a readable curve.
            centre = 2 ** (round(2 * math.log2(estimate["x50"])) / 2)
            around = (round(centre * factor) for factor in _AROUND)
            lengths = sorted({min(max(length, self.shortest), self.longest) for length in around})
        elif estimate["x50_bound"]:
            lengths = lengths[-2:] if estimate["x50_bound"].startswith("above") else lengths[:2]
        return _shared_out(count, lengths)

    def _search(self, ask: Ask) -> Iterator[Row]:
        wanted, bounded, seen = dict.fromkeys(self.grid(), _FIRST_ITEMS), 0, []
        spent = 0
        while (results := ask(wanted)) is not None and results.height:
            seen.append(results)
            spent += sum(wanted.values())
            estimate = x50(pl.concat(seen)).row(0, named=True)
            bounded = bounded + 1 if estimate["x50_bound"] else 0
            reasons = {
                _FOUND: _ratio(estimate) <= self.within**2,
                "the break lies outside these lengths": bounded == 3,
                "the items are used up": spent >= self.most_items,
            }
            stopped = next((reason for reason, holds in reasons.items() if holds), None)
            yield {"stage": "search", "items": spent, **estimate, "stopped": stopped}
            if stopped:
                return
            wanted = self._near(estimate, min(self.batch, self.most_items - spent))

    def _fresh_batch(self, rough: Row) -> dict[int, int]:
        """Lengths well to both sides of the estimate. An interval narrows with the items' root."""
        far_ends = _FIRST_ITEMS * (len(self.grid()) - 3)  # of the opening grid, which told little
        telling = rough["items"] - far_ends
        needed = telling * (math.log(_ratio(rough)) / math.log(max(self.within, 1.01))) ** 2
        enough = max(3 * self.batch, math.ceil(_MARGIN * needed))
        count = min(enough, self.most_items - rough["items"])
        lengths = sorted({max(3, round(rough["x50"] * factor)) for factor in _CONFIRMING})
        return _shared_out(count, lengths) if count >= self.batch else {}

    def rounds(self, ask: Ask) -> Iterator[Row]:
        """Each round's estimate, with the `items` spent so far. The last says why it `stopped`."""
        for estimate in self._search(ask):
            if estimate["stopped"] != _FOUND:
                yield estimate
            elif not (wanted := self._fresh_batch(estimate)):
                yield estimate | {"stopped": "the items are used up"}
            else:
                yield estimate | {"stopped": None}
                if (fresh := ask(wanted)) is not None and fresh.height:
                    items = estimate["items"] + sum(wanted.values())
                    total = {"stage": "fresh items", "items": items}
                    last = x50(fresh).row(0, named=True)
                    yield total | last | {"stopped": "its fresh batch is done"}


def _ratio(estimate: Row) -> float:
    low, high = estimate["x50_low"], estimate["x50_high"]
    return high / low if low and high else math.inf


def _shared_out(count: int, lengths: list[int]) -> dict[int, int]:
    return {
        length: share
        for at, length in enumerate(lengths)
        if (share := (count + at) // len(lengths))
    }
