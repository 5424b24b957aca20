"""Options and output that several commands share."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from statebench_lite.errors import InputError

if TYPE_CHECKING:
    import polars as pl

Data = Annotated[
    Path | None, Option(help="The store's folder. Default: $STATEBENCH_LITE_DATA, or ./data.")
]
Shard = Annotated[str, Option(metavar="I/N", help="Do only part I of N, counted from 0.")]
Jobs = Annotated[int | None, Option(min=1, help="Processes to use. Default: one for each core.")]


def text_option(help: str, metavar: str = "A,B") -> Any:
    return Option(help=help, metavar=metavar, show_default=False)


def split(
    text: str | None, option: str = "", convert: Callable[[str], Any] = str
) -> list[Any] | None:
    """An option's parts between commas, or None if it was not given."""
    if text is None:
        return None
    try:
        return [convert(part.strip()) for part in text.split(",")]
    except ValueError:
        kind = "whole numbers" if convert is int else "numbers"
        raise InputError(f"--{option} takes {kind} separated by commas, not {text!r}") from None


def shard_of(text: str) -> tuple[int, int]:
    """`1/4` is (1, 4)."""
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"--shard takes I/N with I from 0 to N - 1, such as 0/4, not {text!r}")
    return int(match[1]), int(match[2])


def pairs(entries: list[str] | None, option: str, shape: str) -> dict[str, str]:
    """A repeated KEY=VALUE option as a dictionary."""
    for entry in entries or []:
        if "=" not in entry:
            raise InputError(f"{option} takes {shape}, not {entry!r}")
    return dict(entry.split("=", 1) for entry in entries or [])


def given(**options: Any) -> dict[str, Any]:
    """The options that are not None, so that the others keep their defaults."""
    return {name: value for name, value in options.items() if value is not None}


def cores(jobs: int | None) -> int:
    return jobs or (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )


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
