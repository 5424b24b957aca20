"""A figure or table that has been made, and the files that it can become."""

import copy
import re
import textwrap
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import polars as pl

from statebench_lite import files
from statebench_lite.charts.grids import Grid, carried
from statebench_lite.charts.specs import legend_names, with_texts, with_titles_wrapped
from statebench_lite.charts.style import Style, colour_key, narrowed, styled
from statebench_lite.charts.wording import Wording
from statebench_lite.errors import check_choice, warn
from statebench_lite.records import Row
from statebench_lite.report import exports, tabular

SCREEN = 800  # pixels that JupyterLab leaves for an output, in a window of 1280
_TITLE_LETTERS, _CAPTION_LETTERS = 90, 150  # in a line
_BOOKKEEPING = ("suite", "origin", "mode", "stored_as", "variant", "chance", "seeds", "lengths")


@dataclass(repr=False)
class Figure:
    """What `report.figure` has drawn or, without a `spec`, what `report.table` has shown."""

    name: str
    title: str
    caption: str
    numbers: pl.DataFrame
    spec: Row = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # details, for the CSV
    grids: list[Grid] = field(default_factory=list)  # a table's layout for a paper

    def _wording(self, style: Style) -> Wording:
        names = legend_names(with_titles_wrapped(copy.deepcopy(self.spec), 0))
        return Wording(style.labels, names)

    def worded(self, text: str, style: Style | None) -> str:
        """A text in a style's words."""
        return self._wording(style).name(text) if style else text

    def drawn(self, style: Style | None) -> tuple[Row, str]:
        """The spec and its SVG, for a style's page or else for the screen."""
        if style:
            return styled(self.spec, style, self._wording(style))
        caption = self.caption if self.numbers.height else ""
        lines = textwrap.wrap(caption, _CAPTION_LETTERS, break_on_hyphens=False)
        title = {"text": textwrap.wrap(self.title, _TITLE_LETTERS), "subtitle": lines}
        return narrowed(self.spec | {"title": title}, SCREEN)

    def printed(self, style: Style | None) -> list[Grid]:
        """The table for a paper: the chart's own, or else the numbers as they are."""
        numbers = self.numbers.rename(style.labels if style else {}, strict=False)
        grids = self.grids or carried(self.spec) or [exports.as_grid(numbers, _BOOKKEEPING)]
        if not style:
            return grids
        name = self._wording(style).name
        return [Grid(**with_texts(asdict(grid), name, "values")) for grid in grids]

    def unused(self, style: Style) -> list[str]:
        """The names in a style's labels and colours that this figure does not have."""
        wording = self._wording(style)
        texts = [self.title, self.caption, *self.numbers.columns, *map(asdict, self.printed(None))]
        with_texts([self.spec, {"values": {"texts": texts}}], wording.relabelled)
        exports.worded(self.numbers, wording.relabelled)
        coloured = {colour_key(x, style) for names in legend_names(self.spec) for x in names}
        return sorted({*style.labels} - wording.used | {*style.colours} - coloured)

    def caption_text(self, style: str | Path | Style | None = None) -> str:
        """The title and the caption as one paragraph, in a style's words."""
        text = f"{self.title}{'' if self.title.endswith(('?', '.')) else '.'} {self.caption}"
        return self.worded(text.strip(), Style.named(style) if style else None)

    def texts(self, kinds: Iterable[str], style: Style | None) -> dict[str, bytes]:
        """Each ending of a file -> its content, for `csv`, `tex` and `caption.txt`."""
        texts = {}
        if "csv" in kinds:
            numbers = self.numbers
            if self.notes and numbers.height:
                notes = pl.when(pl.int_range(pl.len()) == 0).then(pl.lit(" ".join(self.notes)))
                numbers = numbers.with_columns(notes=notes)
            texts["csv"] = exports.csv(numbers, self._wording(style) if style else None)
        if "tex" in kinds:
            line = min(tabular.LINE, 72 * style.width) if style else tabular.LINE
            texts["tex"] = tabular.latex(self.printed(style), line).encode()
            # LaTeX numbers its own figures.
            own = re.sub(
                r"^(?:Figure|Table) \w+[:.] (.)", lambda x: x[1].upper(), self.caption_text(style)
            )
            texts["caption.tex"] = f"{tabular.breakable(own, line / 2)}\n".encode()
        if "caption.txt" in kinds:
            texts["caption.txt"] = f"{self.caption_text(style)}\n".encode()
        return texts

    def save(self, path: str | Path, style: str | Path | Style | None = None) -> Path:
        """Writes the picture as .svg, .png or .pdf, the numbers as .csv, or a table as .tex.

        The caption goes into a file beside a .tex, and beside a picture in a style such as `paper`.
        """
        path, own = Path(path).expanduser(), Style.named(style) if style else None
        kind, pictures = path.suffix[1:].lower(), ("svg", "png", "pdf") if self.spec else ()
        check_choice("kind of file", kind, (*pictures, "csv", "tex"))
        contents = self.texts([kind, "caption.txt" if own and kind in pictures else ""], own)
        if kind in pictures:
            contents[kind] = exports.converted(self.drawn(own)[1], kind)
        for ending, content in contents.items():
            files.write(path if ending == kind else path.with_suffix(f".{ending}"), content)
        if own and (unused := self.unused(own)):
            warn(f"the style names {', '.join(unused)}, which {self.name} does not have")
        return path

    def _ipython_display_(self) -> None:
        """It was shown when it was made."""
