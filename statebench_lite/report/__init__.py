"""What notebooks share: showing a figure with its caption, saving it, and numbers from elsewhere."""

import json
import os
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl
from IPython.display import HTML, display

from statebench_lite import files
from statebench_lite.charts import labelled, message, theme
from statebench_lite.charts.style import Style, styled
from statebench_lite.database import Database, captions
from statebench_lite.database.estimates import Estimates
from statebench_lite.database.selection import Selection, model_sizes
from statebench_lite.errors import InputError, check_choice
from statebench_lite.files import BUILD_FILE, REMARKS_FILE
from statebench_lite.records import Row
from statebench_lite.report import exports

_CAPTION_WIDTH = 150
_chosen: dict[str, Path | None] = {"folder": None}


def save_to(folder: str | Path) -> None:
    """From now on, figures and tables are also written to `folder`. An empty name leaves that to a rebuild."""
    _chosen["folder"] = Path(folder).expanduser() if folder else None


def listed(names: str | Sequence[str], known: Iterable[str], kind: str = "figure") -> list[str]:
    """A parameter as a list of known names. It may be one name, or names with commas between them."""
    chosen = (
        [name.strip(" []'\"") for name in names.split(",")]
        if isinstance(names, str)
        else list(names)
    )
    for name in chosen:
        check_choice(kind, name, known)
    return chosen


def _output() -> tuple[Path | None, Row]:
    scratch = os.environ.get(files.OUTPUT_VARIABLE)
    folder = _chosen["folder"] or (Path(scratch) if scratch else None)
    return folder, json.loads((folder / BUILD_FILE).read_bytes()) if folder and (
        folder / BUILD_FILE
    ).is_file() else {}


def _write(path: Path, content: bytes) -> None:
    with files.replacing(path) as temporary:
        temporary.write_bytes(content)


def _shipped(kind: str, name: str) -> pl.DataFrame:
    for folder in (files.data_folder(), files.starter_folder() / "data"):
        if (path := folder / kind / f"{name}.csv").is_file():
            return pl.read_csv(path, infer_schema_length=None, glob=False)
    raise InputError(f"there is no {kind} table {name!r}")


def published(name: str) -> pl.DataFrame:
    """A table of cited numbers, from the store's `published` folder or else from the package's."""
    return _shipped("published", name)


def computed(name: str) -> pl.DataFrame:
    """A table that `data/summarise.py` has computed, from the store's `computed` folder or else from the package's."""
    return _shipped("computed", name)


def provenance(db: Database, rows: pl.DataFrame, estimates: pl.DataFrame | None = None) -> str:
    """Where a figure's numbers come from: each origin with its models and their sizes, and the replies per point."""
    return captions.provenance(rows, estimates, model_sizes(db))


@dataclass(repr=False)
class Figure:
    """What `figure` has drawn."""

    name: str
    title: str
    caption: str
    numbers: pl.DataFrame
    spec: Row = field(default_factory=dict)

    def _drawn(self, style: str | Path | Style | None) -> tuple[Row, str]:
        if style:
            return styled(self.spec, Style.named(style))
        lines = (
            textwrap.wrap(self.caption, _CAPTION_WIDTH, break_on_hyphens=False)
            if self.numbers.height
            else []
        )
        spec = self.spec | {"title": {"text": self.title, "subtitle": lines}}
        return spec, theme.picture(spec)

    def caption_text(self, style: str | Path | Style | None = None) -> str:
        text = f"{self.title}{'' if self.title.endswith(('?', '.')) else '.'} {self.caption}"
        for old, new in Style.named(style).labels.items() if style else ():
            text = re.sub(rf"(?<![\w-]){re.escape(old)}(?![\w-])", lambda _, new=new: new, text)  # type: ignore[misc]
        return text

    def save(self, path: str | Path, style: str | Path | Style | None = None) -> Path:
        """Writes the picture as .svg, .png or .pdf, or its numbers as .csv or .tex.

        With a style, such as `paper`, the caption goes into a file beside the picture.
        """
        path = Path(path).expanduser()
        check_choice(
            "kind of file", kind := path.suffix[1:].lower(), ("svg", "png", "pdf", "csv", "tex")
        )
        if kind in ("csv", "tex"):
            _write(
                path,
                exports.csv(self.numbers)
                if kind == "csv"
                else exports.latex(labelled(self.numbers)),
            )
            return path
        svg = self._drawn(style)[1]
        _write(path, svg.encode() if kind == "svg" else exports.converted(svg, kind))
        if style:
            _write(
                path.with_name(f"{path.stem}.caption.txt"), f"{self.caption_text(style)}\n".encode()
            )
        return path

    def _ipython_display_(self) -> None:
        """`figure` has already shown it."""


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
    """Shows a chart under its title and caption, and saves it as `name`, with its `numbers`, if there is an output.

    Estimates write their own caption, which `caption` then continues. So does the `source` of a plain table.

        report.figure("mine", charts.curves(curve), curve, "My model").save("mine.pdf", style="paper")
    """
    if isinstance(numbers, Estimates):
        source, caption, numbers = (
            numbers,
            f"{numbers.caption} {caption}",
            numbers.table.drop("bin", strict=False),
        )
    elif source is not None:
        notes = [*source.left_out, *(f"Warning: {warning}." for warning in source.warnings)]
        caption = " ".join(
            [captions.provenance(source.rows, numbers, source.sizes), caption, *notes]
        )
    folder, build = _output()
    if numbers.is_empty():
        caption = (source.reason if source is not None else "") or "No results match."
        chart = message(f"Nothing to draw. {caption}")
    drawn = Figure(
        name,
        title,
        " ".join(f"{caption} {build.get('note', '')}".split()),
        numbers,
        theme.spec_of(chart),
    )
    style = style or (Style(**build["style"]) if build.get("style") else None)
    spec, svg = drawn._drawn(style)
    if folder:
        _write(folder / f"{name}.svg", svg.encode())
        for kind in ("csv", *({"tex"} & {*build.get("formats", ())})):
            drawn.save(folder / f"{name}.{kind}")
        if style:
            _write(folder / f"{name}.caption.txt", f"{drawn.caption_text(style)}\n".encode())
    if build and folder:
        remarks = {
            "empty": numbers.is_empty() and caption,
            "mistyped": source.mistyped if source is not None else {},
        }
        with (folder / REMARKS_FILE).open("a", encoding="utf-8") as file:
            file.write(json.dumps({"name": name, **remarks}) + "\n")
    display(
        theme.bundle(spec, svg),
        raw=True,
        metadata={"statebench": {"name": name, "caption": style and drawn.caption_text(style)}},
    )
    if style:
        print(drawn.caption_text(style))
    return drawn


def table(name: str, numbers: pl.DataFrame) -> None:
    """Shows a table whole. If there is an output, it is saved as `name`, and a rebuild prints it in the gallery."""
    folder, build = _output()
    if folder:
        _write(folder / f"{name}.csv", exports.csv(numbers))
        if "tex" in build.get("formats", ()):
            _write(folder / f"{name}.tex", exports.latex(numbers))
    plain: Any = {"tbl_hide_column_data_types": True, "tbl_hide_dataframe_shape": True}
    with pl.Config(tbl_rows=-1, tbl_cols=-1, fmt_str_lengths=400, float_precision=3, **plain):
        display(
            HTML(
                numbers._repr_html_().replace("&quot;</td>", "</td>").replace("<td>&quot;", "<td>")
            )
        )
