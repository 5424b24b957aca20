"""Monoids of maps on finitely many states. A map is a tuple: state i goes to map[i]."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from operator import itemgetter

Map = tuple[int, ...]


def then(first: Map, second: Map) -> Map:
    """The map that applies `first`, and `second` after it."""
    return itemgetter(*first)(second) if len(first) > 1 else (second[first[0]],)


def closure(
    generators: Iterable[Map], size: int, check: Callable[[int, int], None] | None = None
) -> tuple[set[Map], list[Map]]:
    """Everything that the generators compose to, and those of them that were needed.

    `check` is given the counts of both as they grow, and may raise an error.
    """
    elements, needed = {tuple(range(size))}, []
    for generator in generators:
        if generator in elements:
            continue
        needed.append(generator)
        frontier = {then(element, generator) for element in elements} - elements
        while frontier:
            elements |= frontier
            if check:
                check(len(elements), len(needed))
            frontier = {then(element, step) for element in frontier for step in needed} - elements
    return elements, needed


def is_solvable(generators: Iterable[Map], size: int) -> bool:
    """Whether taking commutators again and again brings a permutation group to the identity."""

    def inverse(permutation: Map) -> Map:
        return tuple(sorted(range(size), key=permutation.__getitem__))

    group, needed = closure(generators, size)
    while any(then(a, b) != then(b, a) for a in needed for b in needed):
        commutators = (then(then(g, s), inverse(then(s, g))) for g in group for s in needed)
        smaller, needed_next = closure(commutators, size)
        if len(smaller) == len(group):
            return False
        group, needed = smaller, needed_next
    return True


def subgroups(monoid: Iterable[Map]) -> list[dict[Map, Map]]:
    """The maximal groups in a monoid. Each takes a permutation of its image to the map behind it.

    A map that permutes its own image forms a group with those that share its image and kernel.
    """
    groups: dict[tuple[Map, Map], dict[Map, Map]] = defaultdict(dict)
    for element in monoid:
        image = tuple(sorted(set(element)))
        moved = then(image, element)
        if len(set(moved)) == len(image):
            places = dict(zip(image, range(len(image)), strict=True))
            last_source = dict(zip(element, range(len(element)), strict=True))
            kernel = tuple(map(last_source.__getitem__, element))
            groups[image, kernel][tuple(map(places.__getitem__, moved))] = element
    return list(groups.values())


def unsolvable(groups: Iterable[dict[Map, Map]]) -> dict[Map, Map] | None:
    """The first of these `subgroups` that is not solvable."""
    return next((group for group in groups if not is_solvable(group, len(min(group)))), None)
