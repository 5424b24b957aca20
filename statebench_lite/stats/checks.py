"""Judges a claim cell by cell, and says why. It agrees only if it holds in every cell."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from statebench_lite.records import FAMILY_LABELS, Row
from statebench_lite.stats.conclusions import verdict
from statebench_lite.stats.shortcuts import beside_shortcut

AGREES, DISAGREES, OPEN = "agrees", "disagrees", "cannot tell"


class Check(NamedTuple):
    """A verdict on one cell. The lower its `slack`, the more it speaks against the claim."""

    verdict: str
    why: str
    slack: float = 0.0


def level_text(above: float | None, below: float | None, unit: str = "%") -> str:
    """`above 80%`, `below 30%`, or `between` the two."""
    low, high = (f"{100 * (level or 0):g}{unit}" for level in (above, below))
    if above is not None and below is not None:
        return f"between {low} and {high}"
    return f"below {high}" if above is None else f"above {low}"


def _subject(row: Row) -> str:
    family = f" on {FAMILY_LABELS[row['family']]}" if row.get("family") else ""
    length = f" at length {row['length']:,}" if row.get("length") else ""
    return f"{row.get('who', '')}{family}{length}".strip()


def _check(row: Row, above: float | None, below: float | None) -> Check:
    """A success counts only above the shortcut, and a failure only where there is no `doubt`.

    For a difference, it is the agreement that a doubt leaves open.
    """
    is_gap = "difference" in row
    value, unit = (row["difference"], " points") if is_gap else (row["accuracy"], "%")
    if row["low"] is None:
        return Check(OPEN, f"{100 * value:z.0f}{unit} from a single seed, which gives no interval")
    found, wanted = verdict(row, above=above, below=below), level_text(above, below, unit)
    side = {AGREES: "is", DISAGREES: "is clearly not", OPEN: "may or may not be"}[found]
    interval = f"{100 * row['low']:z.0f} to {100 * row['high']:z.0f}"
    why = f"{100 * value:z.0f}{unit} ({interval}) {side} {wanted}"
    slack = min(1 if above is None else value - above, 1 if below is None else below - value)
    is_success = not is_gap and found == (DISAGREES if above is None else AGREES)
    if is_success and row.get("shortcut") and row["low"] <= row["shortcut"]:
        return Check(OPEN, f"{why}, but a rule that tracks nothing gets {row['shortcut']:.0%}", -1)
    if row.get("doubt") and (found == AGREES if is_gap else found != OPEN and not is_success):
        return Check(OPEN, f"{why}, but {row['doubt']}", -1)
    floor = beside_shortcut(row) if is_success else ""
    return Check(found, f"{why}; {floor}" if floor else why, slack)


def cell_checks(
    table: pl.DataFrame, above: float | None = None, below: float | None = None
) -> list[Check]:
    """One for each `who`, `family` and `length`. The seeds of a cell must be of one mind."""
    cells: dict[str, list[Check]] = {}
    for row in table.to_dicts():
        cells.setdefault(_subject(row), []).append(_check(row, above, below))
    checks = []
    for subject, seeds in cells.items():
        worst, verdicts = min(seeds, key=lambda x: x.slack), {x.verdict for x in seeds}
        if len(verdicts) > 1:
            agreeing = sum(x.verdict == AGREES for x in seeds)
            subject += f", where {agreeing} of {len(seeds)} seeds agree"
            worst = min((x for x in seeds if x.verdict != AGREES), key=lambda x: x.slack)
        elif len(seeds) > 1:
            subject += f", in the least favourable of {len(seeds)} seeds"
        elif "sample" in table:
            subject += ", in its one seed"
        shared = verdicts.pop() if len(verdicts) == 1 else OPEN
        checks.append(Check(shared, f"{subject}: {worst.why}.", worst.slack))
    return checks


def overall(checks: Sequence[Check]) -> tuple[str, str]:
    """The verdict on all the checks, and the one that decides it in words."""
    found = next(x for x in (DISAGREES, OPEN, AGREES) if any(y.verdict == x for y in checks))
    deciding = min((x for x in checks if x.verdict == found), key=lambda x: x.slack)
    holding = sum(x.verdict == AGREES for x in checks)
    tally = f" It holds in {holding} of {len(checks)} checks." if len(checks) > 1 else ""
    return found, deciding.why + (tally if holding else "")
