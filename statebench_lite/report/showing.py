"""Showing a figure or table in a notebook, keeping it for a rebuild, and shipped numbers."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import polars as pl
from IPython.display import HTML, display

from statebench_lite import files, readable
from statebench_lite.charts import grids, message, theme
from statebench_lite.charts.style import Style
from statebench_lite.database import captions
from statebench_lite.database.estimates import Estimates
from statebench_lite.database.selection import Selection
from statebench_lite.errors import InputError, check_choice
from statebench_lite.files import BUILD_FILE
from statebench_lite.records import Row
from statebench_lite.report import exports, written
from statebench_lite.report.saving import Figure

_chosen: dict[str, Path | None] = {"folder": None}


def save_to(folder: str | Path) -> None:
    """Figures and tables are also written to `folder`. An empty name leaves that to a rebuild."""
    _chosen["folder"] = Path(folder).expanduser() if folder else None


def listed(given: Any, kind: type = str, known: Iterable[str] | None = None) -> list[Any]:
    """A parameter as a list. Papermill's `-p` gives one value, or a text with commas."""
    values = given if isinstance(given, list | tuple) else readable.parts_of(str(given))
    if known is not None:
        for value in values:
            check_choice("name", value, known)
    return [readable.whole(str(value)) if kind is int else kind(value) for value in values]


def _output() -> tuple[Path | None, Row]:
    """Where to write, and what the rebuild asks for, if this is one."""
    scratch = os.environ.get(files.OUTPUT_VARIABLE)
    folder = _chosen["folder"] or (Path(scratch) if scratch else None)
    if folder and (folder / BUILD_FILE).is_file():
        return folder, json.loads((folder / BUILD_FILE).read_bytes())
    return folder, {}


def wanted(*names: str) -> bool:
    """False only while `statebench-lite figures` builds other figures and tables than these.

    if report.wanted("fig3", "findings"):
        curves = db.estimates(...)
    """
    only = _output()[1].get("only")
    return not only or any(name in only for name in names)


def _shipped(kind: str, name: str) -> pl.DataFrame:
    for folder in (files.data_folder(), files.starter_folder() / "data"):
        if (path := folder / kind / f"{name}.csv").is_file():
            return pl.read_csv(path, infer_schema_length=None, glob=False)
    raise InputError(f"there is no {kind} table {name!r}")


def published(name: str) -> pl.DataFrame:
    """A table of cited numbers, from the store's `published` folder or else the package's."""
    return _shipped("published", name)


def computed(name: str) -> pl.DataFrame:
    """A table that `data/summarise.py` made, from the store's `computed` folder or else ours."""
    return _shipped("computed", name)


def _style(given: str | Path | Style | None = None) -> Style | None:
    """The one that is given, or else the rebuild's."""
    settings = _output()[1].get("style")
    return Style.named(given) if given else Style(**settings) if settings else None


def _keep(made: Figure, style: Style | None, svg: str = "", **remarks: Any) -> Row:
    """Writes to the output, if there is one. Returns metadata that tells a rebuild of it."""
    folder, build = _output()
    if folder:
        kinds = ["csv", *build.get("kinds", ["caption.txt"] if style and svg else [])]
        contents = made.texts(kinds, style) | ({"svg": svg.encode()} if svg else {})
        written.write(folder, {f"{made.name}.{kind}": x for kind, x in contents.items()})
    about = {
        "name": made.name,
        "title": made.worded(made.title, style),
        "caption": made.worded(made.caption, style),
        "notes": made.notes,
        "unused": made.unused(style) if style else [],
    }
    return {"statebench": about | remarks}


def figure(
    name: str,
    chart: Any,
    numbers: pl.DataFrame | Estimates,
    title: str,
    caption: str = "",
    *,
    source: Selection | None = None,
    style: str | Path | Style | None = None,
) -> Figure:
    """Shows a chart under its title and caption. If there is an output, saves it and its `numbers`.

    Estimates write their own caption, which `caption` continues. So does a table's `source`.

        report.figure("mine", charts.curves(curve), curve, "Mine").save("mine.pdf", style="paper")
    """
    if isinstance(numbers, Estimates):
        source, numbers = numbers, numbers.table.drop("bin", strict=False)
    if source is not None:
        caption = captions.caption(source, numbers, caption)
    if numbers.is_empty():
        caption = (source.reason if source is not None else "") or "No results match."
        chart = message(f"Nothing to draw. {caption}")
    notes = source.notes if source is not None and numbers.height else []
    build, own = _output()[1], _style(style)
    title = f"{title} ({build['batch']})" if build.get("batch") else title
    made = Figure(name, title, " ".join(caption.split()), numbers, theme.spec_of(chart), notes)
    if not wanted(name):
        return made
    spec, svg = made.drawn(own)
    mistyped = source.mistyped if source is not None else {}
    about = _keep(made, own, svg, empty=numbers.is_empty() and caption, mistyped=mistyped)
    display(theme.bundle(spec, svg), raw=True, metadata=about)
    if not build and (said := [made.caption_text(own), *made.notes] if own else made.notes):
        print(*said, sep="\n")
    return made


def table(
    name: str,
    numbers: pl.DataFrame,
    if_empty: str = "",
    *,
    title: str = "",
    caption: str = "",
    rows: str = "",
    columns: str = "",
    value: str = "mean",
    spread: str = "sd",
) -> Figure:
    """Shows a table whole, or says `if_empty`. If there is an output, it is saved.

    With `rows` and `columns`, its LaTeX has the share `value` ± `spread` in each cell, and the best
    of each column in bold.

        report.table("seeds", scores, rows="layer", columns="task").save("seeds.tex")
    """
    made = Figure(
        name, title or name.replace("-", " ").capitalize(), " ".join(caption.split()), numbers
    )
    if (rows or columns) and numbers.height:
        for column in rows, columns, value:
            check_choice("column", column, numbers.columns)
        made.grids = grids.crossed(theme.labelled(numbers), rows, columns, value, spread)
    if not wanted(name):
        return made
    style = _style()
    if lack := numbers.is_empty() and (if_empty or "The table has no rows."):
        print(lack)
    worded = exports.worded(numbers, lambda text: made.worded(text, style)) if style else numbers
    shown = exports.html_table(exports.as_grid(worded))
    display(HTML(shown), metadata=_keep(made, style, empty=lack))
    return made
