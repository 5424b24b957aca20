"""A state machine as tables, which can be pickled and stored without the functions behind it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from statebench_lite.records import digest
from statebench_lite.suites.machines.hierarchy import level_and_witness

NOTHING = -1  # in place of an output's index, where nothing is read out


@dataclass(frozen=True, repr=False)
class Machine:
    """A minimal machine that starts in state 0. `sb.machine` makes one.

    A word is a row of indices into `actions`. Its first action is drawn by the first row of
    `weights`, and later ones by the other rows in turn. Without weights, all are equally likely.
    """

    name: str
    actions: tuple[str, ...]
    outputs: tuple[str, ...]
    moves: tuple[tuple[int, ...], ...]  # action -> state -> next state
    shown: tuple[int, ...]  # state -> index into `outputs`
    weights: tuple[tuple[int, ...], ...] = ()
    rules: str = ""  # a standard task in words; any other machine is put to a model as a table
    states: tuple[str, ...] = field(default=(), compare=False)  # as their author wrote them

    @cached_property
    def fingerprint(self) -> str:
        """A short hash of what the machine computes, and of how its words are drawn."""
        return digest(self.actions, self.outputs, self.moves, self.shown, self.weights, size=12)

    @property
    def chance(self) -> float:
        """The accuracy of a guess that is uniform over the outputs."""
        return 1 / len(self.outputs)

    @property
    def level(self) -> str:
        """The lowest class that holds it: `r-trivial`, `aperiodic`, `solvable` or `periodic`."""
        return self._classified[0]

    @property
    def witness(self) -> str:
        """Why it has its level: words of actions, in square brackets, and what they do."""
        return self._classified[1]

    @cached_property
    def _classified(self) -> tuple[str, str]:
        return level_and_witness(self)

    def _phases(self, length: int) -> np.ndarray:
        places = np.arange(length)
        return np.where(places == 0, 0, 1 + (places - 1) % max(1, len(self.weights) - 1))

    def odds(self, length: int) -> np.ndarray:
        """The probability of each output after a random word of this length."""
        weights = np.array(self.weights or [[1] * len(self.actions)] * 2)
        shares = np.eye(1, len(self.shown))[0]  # of the states
        for phase in self._phases(length):
            flows = np.outer(weights[phase] / weights[phase].sum(), shares)
            shares = np.bincount(self._table.ravel(), flows.ravel(), len(shares))
        return np.bincount(np.array(self.shown) - NOTHING, shares, len(self.outputs) + 1)[1:]

    def draw(
        self, rng: np.random.Generator | np.random.RandomState, count: int, length: int
    ) -> np.ndarray:
        """Random words, as (count, length)."""
        uniform, phases = rng.random((count, length)), self._phases(length)
        words = (uniform * len(self.actions)).astype(np.int64)
        for phase, weights in enumerate(self.weights):
            bounds, places = np.cumsum(weights) / sum(weights), phases == phase
            words[:, places] = np.searchsorted(bounds, uniform[:, places], side="right")
        return words

    @cached_property
    def _table(self) -> np.ndarray:
        return np.array(self.moves)

    def read_out(self, words: np.ndarray) -> np.ndarray:
        """The index into `outputs` after each action of each word, or -1 where there is none."""
        words = np.asarray(words)
        states, state = np.empty(words.shape, np.int64), np.zeros(words.shape[:-1], np.int64)
        for place in range(words.shape[-1]):
            state = states[..., place] = self._table[words[..., place], state]
        return np.array(self.shown)[states]

    def __repr__(self) -> str:
        sizes = f"{len(self.shown)} states and {len(self.actions)} actions"
        return f"<machine {self.name} ({self.fingerprint}) with {sizes}>"
