"""Lays out grids as LaTeX tables that fit an article's page. They need only booktabs."""

import math
from collections.abc import Sequence

from statebench_lite.charts.grids import Grid
from statebench_lite.report.tex import escaped

LINE = 345.0  # in points, as all widths here: the line of the class `article`
_PAGE = 42  # lines, which leaves room for a caption
_GAP = 8  # between two columns
_START = r"{\fontsize{8}{9.5}\selectfont\setlength{\tabcolsep}{4pt}\noindent"
# A float cannot go over the page, so where this file stands in one, another is begun.
_NEXT_PAGE = (
    r"\def\statebenchfloat{table}\expandafter\ifx\csname @currenvir\endcsname\statebenchfloat"
    r"\end{table}\begin{table}\centering\fi"
)
_WIDTHS = {
    **dict.fromkeys(map(chr, range(32, 127)), 6.7),
    **dict.fromkeys("0123456789abcdeghknopqsuvxyz/–", 4.6),
    **dict.fromkeys(" fijlrtI.,:;'!()[]-", 3.2),
    **dict.fromkeys("mwMW%@", 8.8),
    **dict.fromkeys("±−×≤≥", 6.7),
}


def _width(text: str) -> float:
    """A little more than the text takes, so that it has room to be bold."""
    return 1.08 * sum(_WIDTHS.get(char) or min(42, 3 * len(escaped(char)) + 3) for char in text)


def breakable(text: str, room: float) -> str:
    """As LaTeX, in which a word that is wider than `room` can break anywhere."""
    words = (
        r"\allowbreak{}".join(map(escaped, x)) if _width(x) > room else escaped(x)
        for x in text.split()
    )
    return " ".join(words)


def _cell(text: str, room: float, is_numeric: bool = False, place: str = "t") -> tuple[str, int]:
    """The cell, wrapped if need be, and about how many lines it has."""
    if _width(text) <= room + 0.01:
        return escaped(text), 1
    side = r"\raggedleft" if is_numeric else r"\raggedright"
    box = rf"\parbox[{place}]{{{room:.1f}pt}}{{{side}\strut {breakable(text, room)}\strut}}"
    return box, math.ceil(1.1 * _width(text) / room)


def _parts(grid: Grid, line: float) -> list[dict[int, float]]:
    """As few tables as will do, each as its columns' widths. The columns of names are in all."""
    columns = list(zip(*(row["cells"] for row in grid.rows), strict=True))
    wanted = [
        max(map(_width, ["", *name.split(), *own]))
        for name, own in zip(grid.header, columns, strict=True)
    ]
    least = [min(width, line / 3.6) for width in wanted]
    has_two = len(columns) > 2 and not grid.numeric[1] and len(set(columns[0])) < len(grid.rows)
    names, others = [0, 1][: 1 + has_two], range(1 + has_two, len(columns))
    for count in range(1, len(columns) + 1):
        size = math.ceil(len(others) / count) or 1
        parts = [[*names, *others[at : at + size]] for at in range(0, len(others) or 1, size)]
        if all(sum(least[at] + _GAP for at in part) - _GAP <= line for part in parts):
            break
    tables = []
    for part in parts:
        spare = line + _GAP - sum(least[at] + _GAP for at in part)
        widths = {at: least[at] for at in part}
        # The shortest texts are served first, and then the headers.
        for wish in wanted, [max(x) for x in zip(wanted, map(_width, grid.header), strict=True)]:
            short = sorted((at for at in part if wish[at] > widths[at]), key=wish.__getitem__)
            for served, at in enumerate(short):
                more = min(wish[at] - widths[at], spare / (len(short) - served))
                widths[at], spare = widths[at] + more, spare - more
        tables.append(widths)
    return tables


def _line(
    grid: Grid,
    widths: dict[int, float],
    texts: Sequence[str],
    bold: Sequence[int] = (),
    place: str = "t",
) -> tuple[str, int]:
    cells = {at: _cell(texts[at], room, grid.numeric[at], place) for at, room in widths.items()}
    shown = (rf"\textbf{{{text}}}" if at in bold else text for at, (text, _) in cells.items())
    return " & ".join(shown) + r" \\", max(height for _, height in cells.values())


def _tabulars(grid: Grid, widths: dict[int, float], whole: float) -> list[tuple[str, int]]:
    """One part of a grid, in pieces that each fit a page, with the lines that each takes."""
    kinds = "".join("r" if grid.numeric[at] else "l" for at in widths)
    start = rf"\begin{{tabular*}}{{{whole:.1f}pt}}{{@{{\extracolsep{{\fill}}}}{kinds}@{{}}}}"
    header, top = _line(grid, widths, grid.header, place="b")
    pieces: list[list[tuple[str, int]]] = []
    heading = None
    for row in grid.rows:
        line = _line(grid, widths, row["cells"], row["bold"])
        if not pieces or sum(height for _, height in [*pieces[-1], line]) > _PAGE - 3:
            pieces.append([(f"{start}\n\\toprule\n{header}", top + 2)])
            heading = None
        if row["heading"] != heading:
            heading = row["heading"]
            text, height = _cell(heading, whole)
            over = rf"\multicolumn{{{len(widths)}}}{{@{{}}l@{{}}}}{{\itshape {text}}} \\"
            pieces[-1].append((f"\\midrule\n{over}", height + 1) if heading else (r"\midrule", 0))
        pieces[-1].append(line)
    end = "\n\\bottomrule\n\\end{tabular*}"
    return [
        ("\n".join(text for text, _ in x) + end, sum(height for _, height in x)) for x in pieces
    ]


def latex(grids: Sequence[Grid], line: float = LINE) -> str:
    """In ASCII. What is too wide becomes several tables, and what is too tall several pages."""
    parts = [_parts(grid, line) if grid.rows else [] for grid in grids]
    needed = (sum(widths.values()) + _GAP * (len(widths) - 1) for own in parts for widths in own)
    whole = max([line / 2, *needed])  # all are equally wide
    paragraphs, used = [], 0
    for grid, own in zip(grids, parts, strict=True):
        for text, height in (piece for widths in own for piece in _tabulars(grid, widths, whole)):
            if used and used + height > _PAGE:
                paragraphs.append(_NEXT_PAGE)
                used = 0
            paragraphs.append(f"{_START}\n{text}\\par}}\\smallskip")
            used += height
        if grid.note:
            paragraphs.append(f"{_START}\\sloppy {breakable(grid.note, line / 2)}\\par}}")
    return "\n".join([*paragraphs, ""])
