"""Options and output that several commands share."""

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import CallbackParam, Option

from statebench_lite.errors import InputError, check_range

if TYPE_CHECKING:
    import polars as pl

Data = Annotated[
    Path | None, Option(help="The store's folder. Default: $STATEBENCH_LITE_DATA, or ./data.")
]


def listed(help: str | None = None, metavar: str = "A,B", kind: type = str) -> Any:
    """An option that becomes a list of its parts between commas."""

    def split(param: CallbackParam, text: str | None) -> list[Any] | None:
        try:
            return None if text is None else [kind(part.strip()) for part in text.split(",")]
        except ValueError:
            numbers = "whole numbers" if kind is int else "numbers"
            cause = f"takes {numbers} separated by commas, not {text!r}"
            raise InputError(f"{param.opts[0]} {cause}") from None

    return Option(help=help, metavar=metavar, parser=str, callback=split)


def pairs(entries: list[str] | None, option: str, shape: str = "KEY=VALUE") -> dict[str, str]:
    """A repeated option as a dictionary."""
    for entry in entries or []:
        if "=" not in entry:
            raise InputError(f"{option} takes {shape}, not {entry!r}")
    return dict(entry.split("=", 1) for entry in entries or [])


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"--shard takes I/N with I from 0 to N - 1, such as 0/4, not {text!r}")
    return int(match[1]), int(match[2])


def _cores(jobs: int | None) -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    check_range("--jobs", 1 if jobs is None else jobs, 1, 10_000)
    return jobs or usable or 1


_PART = "Do only part I of N, counted from 0."
_PROCESSES = "Processes to use. Default: one for each core."
Shard = Annotated[Any, Option(metavar="I/N", help=_PART, parser=str, callback=_shard)]
Jobs = Annotated[Any, Option(metavar="N", help=_PROCESSES, parser=int, callback=_cores)]


def given(**options: Any) -> dict[str, Any]:
    """The options that are not None, so that the others keep their defaults."""
    return {name: value for name, value in options.items() if value is not None}


def print_table(frame: "pl.DataFrame") -> None:
    """Aligned on a terminal, and as CSV when piped."""
    import polars as pl

    from statebench_lite.files import csv_text

    if not sys.stdout.isatty():
        sys.stdout.write(csv_text(frame))
        return
    # No terminal escapes.
    readable = frame.with_columns(pl.col(pl.String).str.replace_all(r"\p{Cc}", " "))
    style: Any = {
        "tbl_hide_column_data_types": True,
        "tbl_hide_dataframe_shape": True,
        "tbl_formatting": "NOTHING",
    }
    with pl.Config(
        tbl_rows=200,
        tbl_cols=-1,
        tbl_width_chars=-1,
        fmt_str_lengths=60,
        float_precision=3,
        **style,
    ):
        print(readable)
