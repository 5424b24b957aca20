"""The error for a user's mistake, and the limits past which input is refused."""

import difflib
import sys
from collections.abc import Iterable

MAX_LENGTH = 10_000_000
MAX_VARIABLES = 1_024
MAX_VALUES = 1_000_000
MAX_FILLER_LINES = 20_000_000
MAX_SAMPLES = 10_000_000
MAX_FORMAT_BYTES = 16 * 2**20
MAX_DOCUMENT_BYTES = 2**30  # a file that cannot be streamed, or one line of a file that can
MAX_NESTING = 200  # always read; Python's parsers give up somewhere beyond


class InputError(ValueError):
    """Something that the user can mend. The command line prints it without a traceback."""

    def _render_traceback_(self) -> list[str]:
        return [f"error: {self}"]  # and so does Jupyter


def warn(message: str) -> None:
    """For an input with two readings. Unlike `warnings`, this prints it every time."""
    print(f"warning: {message}", file=sys.stderr)


def check_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InputError(f"{name} must be between {low:,} and {high:,}, not {value:,}")


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the likeliest correction."""
    known = list(known)
    close = difflib.get_close_matches(name, known, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"unknown {kind} {name!r}.{hint} Choose from: {', '.join(known) or 'none'}")


def check_choice(kind: str, name: object, known: Iterable[object]) -> None:
    """Refuses a name that is not among `known`, and suggests the nearest."""
    if name not in (known := list(known)):
        raise unknown(kind, str(name), map(str, known))


def missing_extra(extra: str, purpose: str) -> InputError:
    return InputError(
        f'{purpose} needs the `{extra}` extra. In the project\'s folder: pip install ".[{extra}]"'
    )
