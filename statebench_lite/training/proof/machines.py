"""The proof for a machine: every pair of its state and the network's that any word can reach.

With hard addresses, the network's state is the place of each value that the first token gave it.
Slots that start empty add nothing to what is read, so they are not followed.
"""

from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor

from statebench_lite.suites.machines.machine import NOTHING, Machine
from statebench_lite.suites.machines.suite import item_of_word
from statebench_lite.training.proof.evidence import Proof, Twins, lead, past_limit, refuted

_CASES_AT_ONCE = 4096
_COST = 20  # a case takes a pass through the network, so it counts for more than one of a trace


def _words(network: Any) -> Tensor:
    """What the mixer gets for each token. Token 0 fills the slots, and the others are actions."""
    return network.layers[0].norm(network.embedding.weight)


class _Values:
    """The values that the slots start with, in a row. A state gives the place of each."""

    def __init__(self, twins: Twins) -> None:
        logits = twins.logits(lambda network: network.layers[0].mixer.logits(_words(network)[1:]))
        self.targets, self.leads = logits.argmax(2), lead(logits, 2)  # (actions, N, H)
        self.start, self.head = np.nonzero(twins.own.layers[0].mixer.is_filled[:, 0].numpy())
        self.least_lead = np.inf  # of the moves made so far

    def after(self, places: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The next state, for each row of `places` and its action."""
        moves = actions[:, None], places, self.head
        self.least_lead = self.leads[moves].min(initial=self.least_lead)
        return self.targets[moves]

    def outputs(self, network: Any, places: np.ndarray, actions: np.ndarray) -> Tensor:
        """The network's logits in these states, just after these actions."""
        layer, every = network.layers[0], np.zeros((len(places), *self.targets.shape[1:]), np.int64)
        every[:, self.start, self.head] = places
        read = layer.mixer.read(layer.mixer.values(_words(network)[0]), torch.from_numpy(every))
        return network.head(layer.finish(network.embedding.weight[actions + 1] + read))


def _allowed(machine: Machine, phase: int) -> tuple[list[int], int]:
    """The actions that can be drawn in this phase of a word, and the phase after it."""
    if not machine.weights:
        return list(range(len(machine.actions))), 0
    following = phase + 1 if phase + 1 < len(machine.weights) else 1
    return np.flatnonzero(machine.weights[phase]).tolist(), following


def prove(twins: Twins, most_cases: int) -> Proof:
    """Breadth first, so a counterexample is a shortest one."""
    machine, values = twins.task.machine, _Values(twins)
    scope = f"every word of {machine.name} that can be drawn, of any length."
    queue: deque[tuple[int, int, np.ndarray, tuple[int, ...]]] = deque([(0, 0, values.start, ())])
    seen, cases, least_lead = set(), 0, np.inf
    while queue:
        if _COST * cases > most_cases:
            return _by_sampling(twins, scope, cases) or past_limit(scope, cases)
        steps: list[Any] = []
        while queue and len(steps) < _CASES_AT_ONCE:
            state, phase, places, word = queue.popleft()
            allowed, following = _allowed(machine, phase)
            steps += [(machine.moves[x][state], following, places, (*word, x)) for x in allowed]
        states, phases, before, words = zip(*steps, strict=True)
        actions, cases = np.array([word[-1] for word in words]), cases + len(steps)
        after = values.after(np.array(before), actions)
        logits = twins.logits(lambda network: values.outputs(network, after, actions))  # noqa: B023
        truth = np.array(machine.shown)[list(states)]
        leads = np.where(logits.argmax(1) == truth, lead(logits), 0)[truth != NOTHING]
        least_lead = min(least_lead, leads.min(initial=np.inf))
        for index in np.flatnonzero(truth != NOTHING)[leads == 0][:3]:
            if twins.is_wrong(item := item_of_word(machine, words[index])):
                return refuted(item, scope, cases)
        for state, phase, places, word in zip(states, phases, after, words, strict=True):
            if (key := (state, phase, places.tobytes())) not in seen:
                seen.add(key)
                queue.append((state, phase, places, word))
    if min(least_lead, values.least_lead) > twins.margin:
        return twins.proved(scope, cases)
    why = f"Some case hangs on logits within {twins.margin:.2g}, so rounding might decide it."
    return _by_sampling(twins, scope, cases) or Proof(None, why, scope, cases)


def _by_sampling(twins: Twins, scope: str, cases: int) -> Proof | None:
    """The shortest wrong start of some random words, if there is one."""
    machine = twins.task.machine
    words = machine.draw(np.random.default_rng(0), 64, 512)
    stated = twins.own(torch.from_numpy(np.insert(words + 1, 0, 0, 1)))[:, 1:].argmax(-1).numpy()
    truth = machine.read_out(words)
    for place, row in np.argwhere(((stated != truth) & (truth != NOTHING)).T)[:3]:
        if twins.is_wrong(item := item_of_word(machine, words[row, : place + 1].tolist())):
            return refuted(item, scope, cases)
    return None
