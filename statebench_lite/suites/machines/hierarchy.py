"""Finds the lowest of the report's four classes that holds a machine, and says how to see it."""

from graphlib import CycleError, TopologicalSorter
from itertools import groupby
from typing import TYPE_CHECKING

from statebench_lite.errors import InputError
from statebench_lite.suites.monoids import Map, closure, subgroups, then, unsolvable

if TYPE_CHECKING:
    from statebench_lite.suites.machines.machine import Machine

MAX_MONOID = 100_000
MAX_WORK = 20_000_000  # maps, times states, times the actions that it takes to generate the maps
_LISTED = 12


def level_and_witness(machine: "Machine") -> tuple[str, str]:
    """The name of the class, and sentences in which a word of actions is in square brackets."""
    states = range(len(machine.shown))
    later = {state: {targets[state] for targets in machine.moves} - {state} for state in states}
    try:
        order = list(TopologicalSorter(later).static_order())[::-1]
    except CycleError as error:
        return _Monoid(machine).level_and_witness(*sorted(set(error.args[1]))[:2])
    return "r-trivial", (
        "No state can be left and reached again. Each action keeps the state, or moves it further "
        f"along this list: {_states(machine, order, ', ')}."
    )


def _states(machine: "Machine", states: list[int], separator: str = " -> ") -> str:
    names = [machine.states[state] if machine.states else f"s{state}" for state in states]
    if len(names) > _LISTED:
        names[_LISTED - 2 : -1] = [f"({len(names) - _LISTED + 1:,} more)"]
    return separator.join(names)


class _Monoid:
    """Every map of the states that some word performs, those of shorter words first."""

    def __init__(self, machine: "Machine") -> None:
        self.machine, self.size = machine, len(machine.shown)
        needed = closure(machine.moves, self.size, self._check_size)[1]
        actions = {machine.actions[machine.moves.index(step)]: step for step in needed}
        self.maps: list[Map] = [tuple(range(self.size))]
        self.origins: dict[Map, tuple[Map, str] | None] = {self.maps[0]: None}
        for known in self.maps:
            for action, step in actions.items():
                if (new := then(known, step)) not in self.origins:
                    self.origins[new] = known, action
                    self.maps.append(new)

    def _check_size(self, maps: int, actions: int) -> None:
        if maps > (most := min(MAX_MONOID, MAX_WORK // (self.size * actions))):
            raise InputError(
                f"the level of {self.machine.name} cannot be computed: its monoid has more than "
                f"{most:,} maps of its {self.size:,} states. It is not R-trivial, and it still "
                "works as a task. A smaller version may show its level"
            )

    def word(self, element: Map) -> str:
        """A word that performs the map."""
        actions = []
        while origin := self.origins[element]:
            element, action = origin
            actions.append(action)
        runs = [(action, len(list(run))) for action, run in groupby(reversed(actions))]
        return f"[{', '.join(x if times == 1 else f'{x} ({times} times)' for x, times in runs)}]"

    def path(self, source: int, target: int) -> str:
        """Says which word leads from one state to the other."""
        word = self.word(next(x for x in self.maps if x[source] == target))
        return f"{word} takes {_states(self.machine, [source, target])}"

    def turns(self, element: Map) -> str:
        """Says which states the word of a group's member moves, and where to."""
        cycles = _cycles(element)
        shown = cycles if sum(map(len, cycles)) <= 2 * _LISTED else cycles[:1]
        text = " and ".join(_states(self.machine, cycle) for cycle in shown)
        return f"{self.word(element)} takes {text}{'' if shown == cycles else ', and so on'}"

    def difference(self, one: int, other: int) -> str:
        """Says how the output tells two states apart."""
        shown, outputs = self.machine.shown, (*self.machine.outputs, "nothing")
        test = next(x for x in self.maps if shown[x[one]] != shown[x[other]])
        after = "" if test is self.maps[0] else f"after {self.word(test)}, "
        first, second = (
            f"{_states(self.machine, [state])} shows {outputs[shown[test[state]]]}"
            for state in (one, other)
        )
        return f"The output tells them apart: {after}{first} and {second}."

    def level_and_witness(self, one: int, other: int) -> tuple[str, str]:
        """For a machine in which these two states lead to each other."""
        groups = subgroups(self.maps)
        if group := unsolvable(groups):
            size = len(min(group))
            steps = [group[step] for step in closure(group, size)[1]]
            turns = "; ".join(map(self.turns, steps))
            return "periodic", (
                f"These words rearrange the same {size} states: {turns}. Together they "
                f"make a group of {len(group):,} rearrangements that is not soluble: taking "
                "commutators again and again never brings it down to the identity."
            )
        turning = {x for group in groups for x in group.values() if then(x, x) != x}
        if not turning:
            return "aperiodic", (
                f"A state can be left and reached again: {self.path(one, other)}, and "
                f"{self.path(other, one)}. {self.difference(one, other)} But any word, when it is "
                f"repeated, settles on one state: none of the {len(self.maps):,} maps that words "
                "perform has a cycle."
            )
        turn = next(x for x in self.maps if x in turning)
        return "solvable", (
            f"A word can be repeated without ever settling: {self.turns(turn)}. "
            f"{self.difference(*_cycles(turn)[0][:2])} But every group among "
            f"the {len(self.maps):,} maps that words perform is soluble. The largest has "
            f"{max(map(len, groups)):,}."
        )


def _cycles(element: Map) -> list[list[int]]:
    """The cycles of a group's member. Each ends with the state that it starts with."""
    cycles, left = [], {state for state in element if element[state] != state}
    while left:
        cycle = [min(left)]
        while cycle[-1] in left:
            left.remove(cycle[-1])
            cycle.append(element[cycle[-1]])
        cycles.append(cycle)
    return cycles
