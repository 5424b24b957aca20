"""The algebra behind the four families, computed on small cases. A map is a tuple: state i goes to map[i]."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import combinations, product
from operator import itemgetter

from statebench_lite.records import Row

Map = tuple[int, ...]


def _then(first: Map, second: Map) -> Map:
    return itemgetter(*first)(second) if len(first) > 1 else first


def closure(generators: Iterable[Map], size: int) -> tuple[set[Map], list[Map]]:
    """Everything that the generators compose to, and those of them that were needed."""
    elements, needed = {tuple(range(size))}, []
    for generator in generators:
        if generator not in elements:
            needed.append(generator)
            frontier = set(elements)
            while frontier := {_then(element, step) for element in frontier for step in needed} - elements:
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


def statement_maps(family: str, n: int, num_values: int) -> list[Map]:
    """What each of the family's steps does to the state. A swap counts as one step, so TMP drops out."""
    once = family == "r-trivial"  # a variable starts unset, and its first value stays
    states = list(product(range(-once, num_values), repeat=n))
    index = {state: position for position, state in enumerate(states)}

    def writing(target: int, new: Callable[[int], int]) -> Map:
        return tuple(index[(*state[:target], new(state[target]), *state[target + 1 :])] for state in states)

    def constant(value: int) -> Callable[[int], int]:
        return lambda old: old if once and old >= 0 else value

    maps = [writing(target, constant(value)) for target, value in product(range(n), range(num_values))]
    if family == "solvable":
        maps += [writing(target, lambda old: (old + 1) % num_values) for target in range(n)]
    if family == "periodic":
        maps = [tuple(index[_then(swap, state)] for state in states) for swap in swaps(n)] + maps
    return maps


def classify(maps: list[Map]) -> Row:
    """The size of the transition monoid, its largest subgroup, and the lowest of the four classes that holds it."""
    monoid, needed = closure(maps, len(maps[0]))
    groups = defaultdict(list)  # maps that permute their own image form a group with those that share image and kernel
    for element in monoid:
        image = sorted(set(element))
        if len({element[point] for point in image}) == len(image):
            kernel = tuple(map(element.index, element))
            groups[tuple(image), kernel].append(tuple(image.index(element[point]) for point in image))
    largest = max(map(len, groups.values()))
    if not all(is_solvable(group, len(group[0])) for group in groups.values()):
        kind = "not solvable"
    else:
        kind = "solvable" if largest > 1 else "aperiodic" if _can_return(monoid, needed) else "R-trivial"
    return {"monoid_size": len(monoid), "largest_group": largest, "class": kind}


def _can_return(monoid: set[Map], generators: list[Map]) -> bool:
    """Whether further steps can leave some element and come back to it, which an R-trivial monoid forbids."""
    try:
        TopologicalSorter({one: {_then(one, step) for step in generators} - {one} for one in monoid}).prepare()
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
