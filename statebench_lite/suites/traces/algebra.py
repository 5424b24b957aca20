"""The algebra behind the four families, computed on small cases. A map is a tuple: state i goes to map[i]."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import combinations, product
from math import comb, perm
from operator import itemgetter

from statebench_lite.errors import InputError, check_range
from statebench_lite.records import FAMILY_LABELS, Row, trace_family

Map = tuple[int, ...]
_MOST_WORK = 90_000_000  # functions times states times statements, which takes about half a minute


def _then(first: Map, second: Map) -> Map:
    return itemgetter(*first)(second) if len(first) > 1 else first


def closure(generators: Iterable[Map], size: int) -> tuple[set[Map], list[Map]]:
    """Everything that the generators compose to, and those of them that were needed."""
    elements, needed = {tuple(range(size))}, []
    for generator in generators:
        if generator not in elements:
            needed.append(generator)
            frontier = set(elements)
            while (
                frontier := {_then(element, step) for element in frontier for step in needed}
                - elements
            ):
                elements |= frontier
    return elements, needed


def is_solvable(generators: Iterable[Map], size: int) -> bool:
    """Whether taking commutators again and again brings a permutation group down to the identity."""

    def inverse(permutation: Map) -> Map:
        return tuple(sorted(range(size), key=permutation.__getitem__))

    group, needed = closure(generators, size)
    while len(group) > 1:
        commutators = (_then(_then(g, s), inverse(_then(s, g))) for g in group for s in needed)
        smaller, needed_next = closure(commutators, size)
        if len(smaller) == len(group):
            return False
        group, needed = smaller, needed_next
    return True


def check_size(family: str, n: int, num_values: int) -> None:
    """Refuses a monoid that is too large to list. Its size is known in advance."""
    check_range("the number of variables", n, 1, 64)
    check_range("the number of values", num_values, 2, 10_000)
    functions = {
        "solvable": (2 * num_values) ** n,
        "periodic": sum(comb(n, k) * perm(n, k) * num_values ** (n - k) for k in range(n + 1)),
    }
    count, states = (
        functions.get(family, (num_values + 1) ** n),
        (num_values + (family == "r-trivial")) ** n,
    )
    if count * states * n * num_values > _MOST_WORK:
        raise InputError(
            f"with {n} variables and {num_values} values, {FAMILY_LABELS[family]} "
            f"has {count:,} functions on {states:,} states, "
            "which are too many to list. Up to 5 variables with 2 values, or 3 variables with 5 values, work"
        )


def statement_maps(family: str, n: int, num_values: int) -> list[Map]:
    """What each of the family's steps does to the state. A swap counts as one step, so TMP drops out."""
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
        maps = [tuple(index[_then(swap, state)] for state in states) for swap in swaps(n)] + maps
    return maps


def classify(maps: list[Map]) -> Row:
    """The size of the transition monoid, its largest subgroup, and the lowest of the four classes that holds it."""
    monoid, needed = closure(maps, len(maps[0]))
    groups = defaultdict(
        list
    )  # maps that permute their own image form a group with those that share image and kernel
    for element in monoid:
        image = sorted(set(element))
        if len({element[point] for point in image}) == len(image):
            kernel = tuple(map(element.index, element))
            groups[tuple(image), kernel].append(
                tuple(image.index(element[point]) for point in image)
            )
    largest = max(map(len, groups.values()))
    if not all(is_solvable(group, len(group[0])) for group in groups.values()):
        kind = "not solvable"
    else:
        kind = (
            "solvable"
            if largest > 1
            else "aperiodic"
            if _can_return(monoid, needed)
            else "R-trivial"
        )
    return {"monoid_size": len(monoid), "largest_group": largest, "class": kind}


def _can_return(monoid: set[Map], generators: list[Map]) -> bool:
    """Whether further steps can leave some element and come back to it, which an R-trivial monoid forbids."""
    try:
        TopologicalSorter(
            {one: {_then(one, step) for step in generators} - {one} for one in monoid}
        ).prepare()
    except CycleError:
        return True
    return False


def swaps(n: int) -> list[Map]:
    return [tuple({a: b, b: a}.get(i, i) for i in range(n)) for a, b in combinations(range(n), 2)]


def rounds(n: int) -> list[Map]:
    """The whole rounds of upstream's balanced schedule, for even n: each pairs every variable with another."""

    def matchings(free: list[int]) -> Iterator[dict[int, int]]:
        if not free:
            yield {}
        for other in free[1:]:
            for rest in matchings([point for point in free[1:] if point != other]):
                yield rest | {free[0]: other, other: free[0]}

    return [tuple(matching[i] for i in range(n)) for matching in matchings(list(range(n)))]
