"""The proof for a machine: every pair of its state and the network's that any word can reach.

With hard addresses, a slot holds the value that some token gave to some slot, so the network has
finitely many states. Only the slots that are read, or that can reach one that is, are followed.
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


def _tables(network: Any) -> tuple[Tensor, Tensor]:
    """For each token: its addresses' logits (N + 1, N, H), and its values (N, size, H)."""
    layer = network.layers[0]
    return layer.mixer.logits_and_values(layer.norm(network.embedding.weight))


class _Slots:
    """The slots that matter, in a row. A state gives each the number of a token and of a slot."""

    def __init__(self, twins: Twins) -> None:
        logits = twins.logits(lambda network: _tables(network)[0])[1:]  # token 0 fills all slots
        sources, self.count = logits.argmax(1), logits.shape[2]  # (actions, N, H)
        matters = np.pad(twins.own.layers[0].mixer.is_read[:, 0].numpy() != 0, [(0, 1), (0, 0)])
        for _ in range(self.count):
            slot, head = np.nonzero(matters[:-1])
            matters[sources[:, slot, head], head] = True
        self.slot, self.head = np.nonzero(matters[:-1])
        self.least_lead = lead(logits, 1)[:, self.slot, self.head].min(initial=np.inf)
        if not _tables(twins.own)[1].isfinite().all():  # it would spoil even an unread slot
            self.least_lead = 0
        place = np.full(matters.shape, -1)
        place[self.slot, self.head] = range(len(self.slot))
        self.sources = place[sources[:, self.slot, self.head], self.head]  # -1 for a new value

    def after(self, held: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The next state, for each row of `held` and its action."""
        sources, new = self.sources[actions], (actions[:, None] + 1) * self.count + self.slot
        return np.where(sources < 0, new, np.take_along_axis(held, sources, 1))

    def outputs(self, network: Any, held: np.ndarray, actions: np.ndarray) -> Tensor:
        """The network's logits in these states, just after these actions."""
        values, layer = _tables(network)[1], network.layers[0]
        memory = values.new_zeros(len(held), *values.shape[1:]).permute(0, 1, 3, 2)
        memory[:, self.slot, self.head] = values.flatten(0, 1).mT[held, self.head]
        x = network.embedding.weight[actions + 1] + layer.mixer.read(memory.mT)
        return network.head(layer.finish(x))


def _allowed(machine: Machine, phase: int) -> tuple[list[int], int]:
    """The actions that can be drawn in this phase of a word, and the phase after it."""
    if not machine.weights:
        return list(range(len(machine.actions))), 0
    following = phase + 1 if phase + 1 < len(machine.weights) else 1
    return np.flatnonzero(machine.weights[phase]).tolist(), following


def prove(twins: Twins, most_cases: int) -> Proof:
    """Breadth first, so a counterexample is a shortest one."""
    machine, slots = twins.task.machine, _Slots(twins)
    scope = f"every word of {machine.name} that can be drawn, of any length."
    queue: deque[tuple[int, int, np.ndarray, tuple[int, ...]]] = deque([(0, 0, slots.slot, ())])
    seen, cases, least_lead = set(), 0, slots.least_lead
    while queue:
        if _COST * cases > most_cases:
            return _by_sampling(twins, scope, cases) or past_limit(scope, cases)
        steps: list[Any] = []
        while queue and len(steps) < _CASES_AT_ONCE:
            state, phase, held, word = queue.popleft()
            allowed, following = _allowed(machine, phase)
            steps += [(machine.moves[x][state], following, held, (*word, x)) for x in allowed]
        states, phases, before, words = zip(*steps, strict=True)
        actions, cases = np.array([word[-1] for word in words]), cases + len(steps)
        after = slots.after(np.array(before), actions)
        logits = twins.logits(lambda network: slots.outputs(network, after, actions))  # noqa: B023
        truth = np.array(machine.shown)[list(states)]
        leads = np.where(logits.argmax(1) == truth, lead(logits), 0)[truth != NOTHING]
        least_lead = min(least_lead, leads.min(initial=np.inf))
        for index in np.flatnonzero(truth != NOTHING)[leads == 0][:3]:
            if twins.is_wrong(item := item_of_word(machine, words[index])):
                return refuted(item, scope, cases)
        for state, phase, held, word in zip(states, phases, after, words, strict=True):
            if (key := (state, phase, held.tobytes())) not in seen:
                seen.add(key)
                queue.append((state, phase, held, word))
    if least_lead > twins.margin:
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
