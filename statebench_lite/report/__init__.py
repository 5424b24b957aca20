"""What notebooks share: showing a figure with its caption, saving it, and cited numbers."""

import json
import os
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl
from IPython.display import HTML, display

from statebench_lite import files
from statebench_lite.charts import message, shells, theme
from statebench_lite.charts.style import Style, colour_key, styled
from statebench_lite.charts.wording import Wording, legend_names, with_texts
from statebench_lite.database import Database, captions
from statebench_lite.database.estimates import Estimates
from statebench_lite.database.selection import Selection
from statebench_lite.errors import InputError, check_choice, warn
from statebench_lite.files import BUILD_FILE, REMARKS_FILE
from statebench_lite.records import Row
from statebench_lite.report import classes, exports

_CAPTION_WIDTH = 150
_chosen: dict[str, Path | None] = {"folder": None}


def save_to(folder: str | Path) -> None:
    """Figures and tables are also written to `folder`. An empty name leaves that to a rebuild."""
    _chosen["folder"] = Path(folder).expanduser() if folder else None


def listed(names: str | Sequence[str], known: Iterable[str], kind: str = "figure") -> list[str]:
    """A parameter as a list of known names. It may be one text, with commas between the names."""
    parts = names.split(",") if isinstance(names, str) else names
    chosen = [name.strip(" []'\"") if isinstance(names, str) else name for name in parts]
    for name in chosen:
        check_choice(kind, name, known)
    return chosen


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


def _write(path: Path, content: bytes) -> None:
    with files.replacing(path) as temporary:
        temporary.write_bytes(content)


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


def provenance(db: Database, rows: pl.DataFrame, estimates: pl.DataFrame | None = None) -> str:
    """Where numbers come from: each origin with its models, and the replies per point."""
    return captions.caption(Selection(rows.with_columns(parameters=None, run_id=None)), estimates)


@dataclass(repr=False)
class Figure:
    """What `figure` has drawn."""

    name: str
    title: str
    caption: str
    numbers: pl.DataFrame
    spec: Row = field(default_factory=dict)

    def _wording(self, style: Style) -> Wording:
        return Wording(style.labels, legend_names(self.spec))

    def _drawn(self, style: Style | None) -> tuple[Row, str]:
        if style:
            return styled(self.spec, style, self._wording(style))
        caption = self.caption if self.numbers.height else ""
        lines = textwrap.wrap(caption, _CAPTION_WIDTH, break_on_hyphens=False)
        spec = self.spec | {"title": {"text": self.title, "subtitle": lines}}
        return spec, theme.picture(spec)

    def _table(self, kind: str, style: Style | None) -> bytes:
        wording = self._wording(style) if style else None
        return (exports.csv if kind == "csv" else exports.latex)(self.numbers, wording)

    def _unused(self, style: Style) -> list[str]:
        """The names in a style's labels and colours that this figure does not have."""
        wording = self._wording(style)
        with_texts([self.spec, {"text": [self.title, self.caption]}], wording.relabelled)
        exports.worded(self.numbers, wording.relabelled)
        coloured = {colour_key(x, style) for names in legend_names(self.spec) for x in names}
        return sorted({*style.labels} - wording.used | {*style.colours} - coloured)

    def caption_text(self, style: str | Path | Style | None = None) -> str:
        """The title and the caption as one paragraph, in a style's words."""
        text = f"{self.title}{'' if self.title.endswith(('?', '.')) else '.'} {self.caption}"
        return self._wording(Style.named(style)).prose(text) if style else text

    def save(self, path: str | Path, style: str | Path | Style | None = None) -> Path:
        """Writes the picture as .svg, .png or .pdf, or its numbers as .csv or .tex.

        With a style, such as `paper`, the caption goes into a file beside the picture.
        """
        path, own = Path(path).expanduser(), Style.named(style) if style else None
        kind = path.suffix[1:].lower()
        check_choice("kind of file", kind, ("svg", "png", "pdf", "csv", "tex"))
        if kind in ("csv", "tex"):
            _write(path, self._table(kind, own))
            return path
        _write(path, exports.converted(self._drawn(own)[1], kind))
        if own:
            _write(path.with_suffix(".caption.txt"), f"{self.caption_text(own)}\n".encode())
            if unused := self._unused(own):
                warn(f"the style names {', '.join(unused)}, which {self.name} does not have")
        return path

    def _ipython_display_(self) -> None:
        """`figure` has already shown it."""


def _style(given: str | Path | Style | None = None) -> Style | None:
    """The one that is given, or else the rebuild's."""
    settings = _output()[1].get("style")
    return Style.named(given) if given else Style(**settings) if settings else None


def _keep(made: Figure, style: Style | None, svg: str = "", **remarks: Any) -> None:
    """Writes to the output, if there is one. A rebuild gets every form, and takes what it needs."""
    folder, build = _output()
    if not folder:
        return
    contents = {"csv": made._table("csv", style)} | ({"svg": svg.encode()} if svg else {})
    if svg and (style or build):
        contents["caption.txt"] = f"{made.caption_text(style)}\n".encode()
    if build:
        contents["tex"] = made._table("tex", style)
        remarks |= {"name": made.name, "unused": made._unused(style) if style else []}
        with (folder / REMARKS_FILE).open("a", encoding="utf-8") as file:
            file.write(json.dumps(remarks) + "\n")
    for kind, content in contents.items():
        _write(folder / f"{made.name}.{kind}", content)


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
    build, own = _output()[1], _style(style)
    caption = " ".join(f"{caption} {build.get('note', '')}".split())
    made = Figure(name, title, caption, numbers, theme.spec_of(chart))
    if not wanted(name):
        return made
    spec, svg = made._drawn(own)
    mistyped = source.mistyped if source is not None else {}
    _keep(made, own, svg, empty=numbers.is_empty() and caption, mistyped=mistyped)
    about = {"name": name, "caption": own and made.caption_text(own)}
    display(theme.bundle(spec, svg), raw=True, metadata={"statebench": about})
    if own and not build:
        print(made.caption_text(own))
    return made


def hierarchy(name: str = "fig1", title: str = "Four classes of state tracking") -> Figure:
    """Shows the report's Figure 1: the four classes, and what it says of each."""
    chart = shells(classes.TABLE, classes.FOOTNOTE)
    return figure(name, chart, classes.TABLE, title, classes.CAPTION)


def table(name: str, numbers: pl.DataFrame, if_empty: str = "") -> None:
    """Shows a table whole. If there is an output, it is saved, and a rebuild's gallery has it.

    `if_empty` is what to say where it has no rows.
    """
    if not wanted(name):
        return
    style = _style()
    if lack := numbers.is_empty() and if_empty:
        print(lack)
    _keep(Figure(name, "", "", numbers), style, empty=lack)
    shown = exports.html_table(numbers, Wording(style.labels) if style else None)
    display(HTML(shown), metadata={"statebench": {"name": name}})
