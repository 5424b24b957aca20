"""Where filler lines go in a program, and what each may mention."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from statebench_lite.errors import InputError, check_choice
from statebench_lite.suites.traces.making import twister
from statebench_lite.suites.traces.rendering.format_file import FILLER_LEVELS
from statebench_lite.suites.traces.rendering.formatting import Format


class Filler(NamedTuple):
    lines: np.ndarray  # one row a line: how many statements precede it, a register and a value
    corpus_start: int
    rng_after: np.ndarray


def check_filler(format: Format, proportion: float, level: str | None) -> str | None:
    """The filler level to use: none without filler, and easy where none is named."""
    if not 0 <= proportion < 1:
        raise InputError(f"the filler proportion must be at least 0 and below 1, not {proportion}")
    if level is not None:
        check_choice("filler level", level, FILLER_LEVELS)
    if not proportion:
        return None
    level = level or "easy"
    if not format.variants(f"filler_{level}"):
        raise InputError(
            f"the format {format.name!r} has no {level} filler. Every built-in format has, such "
            "as ruler"
        )
    return level


@lru_cache(1)  # the families of a source follow one another, and share their filler
def draw_filler(
    rng_before: bytes,
    count: int,
    statements: int,
    corpus_size: int,
    mentions: tuple[int, int] | None,
) -> Filler:
    """`count` lines among `statements`.

    `mentions` is how many registers and values there are, if lines name them.
    """
    rng = np.frombuffer(rng_before, np.int64).copy()
    lines = np.zeros((count, 3), np.int64)
    corpus_start = 0
    if count:
        corpus_start = twister.below(rng, corpus_size) if corpus_size else 0
        if mentions:
            lines[:, 1:] = twister.pairs_below(rng, count, *mentions)
        is_filler = np.ones(statements + count, bool)
        is_filler[twister.sample(rng, statements + count, statements)] = False
        lines[:, 0] = np.flatnonzero(is_filler) - np.arange(count)
    return Filler(lines, corpus_start, rng)
