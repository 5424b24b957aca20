"""The field's standard tasks. Stores name them, so a released one must never change.

parity: 1, 0, 1, 1   ->   1          S3: 213, 132   ->   231          arithmetic: 2 + 3 * 4   ->   4
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial
from itertools import combinations, permutations
from typing import Any

from statebench_lite.suites.machines.machine import Machine
from statebench_lite.suites.machines.tabulation import tabulate

_REARRANGING = (
    "A row of digits starts as {start}. Each action lists places, counted from 1, and makes a new "
    "row of the digits that were at those places, in that order. So {action} turns the row {row} "
    "into {result}."
)


def _task(
    rules: str,
    start: Any,
    actions: Iterable[str],
    step: Callable[[str, Any], Any],
    output: Callable[[Any], str | None] = str,
    weights: tuple[tuple[int, ...], ...] = (),
) -> Machine:
    functions = {action: partial(step, action) for action in actions}
    return replace(tabulate("", start, functions, output), rules=rules, weights=weights)


def _ring(size: int, actions: Iterable[str]) -> Machine:
    rules = (
        f"A number starts as 0. Each action is added to it, modulo {size}, so that it stays "
        f"between 0 and {size - 1}. The machine shows the number."
    )
    return _task(rules, 0, actions, lambda action, place: (place + int(action)) % size)


def _even_pairs() -> Machine:
    return _task(
        "Each action is the symbol a or b. The machine shows yes if the first symbol equals the "
        "latest, and otherwise no.",
        "",
        "ab",
        lambda symbol, ends: (ends or symbol)[0] + symbol,
        lambda ends: "no" if ends in ("ab", "ba") else "yes",
    )


def _flip_flop(ignore_percent: int) -> Machine:
    """A word opens with a write, or a short one would mostly have the starting bit for answer."""
    write = (100 - ignore_percent) // 2
    return _task(
        "A memory holds one bit, at first 0. The actions write-0 and write-1 set it, and ignore "
        "leaves it alone. The machine shows the bit.",
        "0",
        ("write-0", "write-1", "ignore"),
        lambda action, bit: bit if action == "ignore" else action[-1],
        weights=((1, 1, 0), (write, write, ignore_percent)),
    )


def _calculated(symbol: str, state: tuple[str, int, int]) -> tuple[str, int, int]:
    """A state is what comes next, the sum of the finished terms, and the product so far."""
    expected, total, term = state
    if expected != ("digit" if symbol.isdigit() else "operator"):
        return "ill-formed", 0, 0
    if symbol.isdigit():
        return "operator", total, term * int(symbol) % 5
    if symbol == "*":
        return "digit", total, term
    return "digit", (total + term) % 5, 1 if symbol == "+" else 4


def _arithmetic() -> Machine:
    digits, operators = (1,) * 5 + (0,) * 3, (0,) * 5 + (1,) * 3
    return _task(
        "The actions spell an expression, in which * is done before + and -, and those from left "
        "to right. The machine shows its value modulo 5, between 0 and 4.",
        ("digit", 0, 1),
        "01234+-*",
        _calculated,
        lambda state: str((state[1] + state[2]) % 5) if state[0] == "operator" else None,
        weights=(digits, operators, digits),
    )


def _rearranged(places: str, row: str) -> str:
    return "".join(row[int(place) - 1] for place in places)


def _rows(size: int, even: bool) -> list[str]:
    rows = ["".join(row) for row in permutations("12345"[:size])]
    return [row for row in rows if not even or sum(a > b for a, b in combinations(row, 2)) % 2 == 0]


def _rearranging(rows: list[str]) -> str:
    action, row = rows[-3], rows[2]
    result = _rearranged(action, row)
    return _REARRANGING.format(start=rows[0], action=action, row=row, result=result)


def _permutations(size: int, even: bool = False, swaps_only: bool = False) -> Machine:
    rows = _rows(size, even)
    if swaps_only:
        rows = [row for row in rows if sum(map(str.__ne__, row, rows[0])) <= 2]
    return _task(f"{_rearranging(rows)} The machine shows the row.", rows[0], rows, _rearranged)


def _a4_by_z5() -> Machine:
    rows = _rows(4, even=True)
    return _task(
        f"{_rearranging(rows)} A number starts as 0. Each action also has a number after a slash, "
        "which is added to it modulo 5. The machine shows the row, a slash and the number.",
        "1234/0",
        [f"{row}/{number}" for row in rows for number in range(5)],
        lambda by, old: f"{_rearranged(by[:4], old)}/{(int(old[-1]) + int(by[-1])) % 5}",
    )


TASKS: dict[str, Callable[[], Machine]] = {
    "parity": partial(_ring, 2, ("0", "1")),
    "even-pairs": _even_pairs,
    "cycle": partial(_ring, 5, ("-1", "0", "+1")),
    "arithmetic": _arithmetic,
    "flip-flop": partial(_flip_flop, 80),
    "flip-flop-hard": partial(_flip_flop, 98),
    "Z60": partial(_ring, 60, [str(number) for number in range(60)]),
    "S3": partial(_permutations, 3),
    "S4": partial(_permutations, 4),
    "A4xZ5": _a4_by_z5,
    "A5": partial(_permutations, 5, even=True),
    "S5": partial(_permutations, 5),
    "S5-swaps": partial(_permutations, 5, swaps_only=True),
}


@cache
def standard(name: str) -> Machine:
    """The task of this name in `TASKS`."""
    return replace(TASKS[name](), name=name)
