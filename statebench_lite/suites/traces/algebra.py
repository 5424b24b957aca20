"""The algebra behind the four families, computed on small cases.

A map is a tuple: state i goes to map[i].
"""

from collections.abc import Callable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import combinations, product
from math import comb, perm

from statebench_lite.errors import InputError, check_range
from statebench_lite.records import FAMILY_LABELS, Row, trace_family
from statebench_lite.suites.monoids import Map, closure, is_solvable, subgroups, then, unsolvable

__all__ = ["check_size", "classify", "closure", "is_solvable", "rounds", "statement_maps", "swaps"]
_MOST_WORK = 90_000_000  # functions times states times statements, which takes about half a minute


def check_size(family: str, n: int, num_values: int) -> None:
    """Refuses a monoid that is too large to list. Its size is known in advance."""
    check_range("the number of variables", n, 1, 64)
    check_range("the number of values", num_values, 2, 10_000)
    functions = {
        "solvable": (2 * num_values) ** n,
        "periodic": sum(comb(n, k) * perm(n, k) * num_values ** (n - k) for k in range(n + 1)),
    }
    count = functions.get(family, (num_values + 1) ** n)
    states = (num_values + (family == "r-trivial")) ** n
    if count * states * n * num_values > _MOST_WORK:
        raise InputError(
            f"with {n} variables and {num_values} values, {FAMILY_LABELS[family]} "
            f"has {count:,} functions on {states:,} states, which are too many to list. "
            "Up to 5 variables with 2 values, or 3 variables with 5 values, work"
        )


def statement_maps(family: str, n: int, num_values: int) -> list[Map]:
    """What each of the family's steps does to the state. A swap is one step, so TMP drops out."""
    family = trace_family(family)
    check_size(family, n, num_values)
    once = family == "r-trivial"  # a variable starts unset, and its first value stays
    states = list(product(range(-once, num_values), repeat=n))
    index = {state: position for position, state in enumerate(states)}

    def writing(target: int, new: Callable[[int], int]) -> Map:
        return tuple(
            index[(*state[:target], new(state[target]), *state[target + 1 :])] for state in states
        )

    def constant(value: int) -> Callable[[int], int]:
        return lambda old: old if once and old >= 0 else value

    maps = [
        writing(target, constant(value)) for target, value in product(range(n), range(num_values))
    ]
    if family == "solvable":
        maps += [writing(target, lambda old: (old + 1) % num_values) for target in range(n)]
    if family == "periodic":
        maps = [tuple(index[then(swap, state)] for state in states) for swap in swaps(n)] + maps
    return maps


def classify(maps: list[Map]) -> Row:
    """The transition monoid's size, its largest subgroup, and the lowest class that holds it."""
    monoid, needed = closure(maps, len(maps[0]))
    groups = subgroups(monoid)
    largest = max(map(len, groups))
    if largest > 1:
        kind = "not solvable" if unsolvable(groups) else "solvable"
    else:
        kind = "aperiodic" if _can_return(monoid, needed) else "R-trivial"
    return {"monoid_size": len(monoid), "largest_group": largest, "class": kind}


def _can_return(monoid: set[Map], generators: list[Map]) -> bool:
    """Whether steps can leave some element and come back, which an R-trivial monoid forbids."""
    try:
        TopologicalSorter(
            {one: {then(one, step) for step in generators} - {one} for one in monoid}
        ).prepare()
    except CycleError:
        return True
    return False


def swaps(n: int) -> list[Map]:
    """Every exchange of two among n places."""
    return [tuple({a: b, b: a}.get(i, i) for i in range(n)) for a, b in combinations(range(n), 2)]


def rounds(n: int) -> list[Map]:
    """The whole rounds of upstream's balanced schedule, for even n. Each pairs all variables."""

    def matchings(free: list[int]) -> Iterator[dict[int, int]]:
        if not free:
            yield {}
        for other in free[1:]:
            for rest in matchings([point for point in free[1:] if point != other]):
                yield rest | {free[0]: other, other: free[0]}

    return [tuple(matching[i] for i in range(n)) for matching in matchings(list(range(n)))]
