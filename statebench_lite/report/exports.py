"""A figure or table as files: CSV, HTML, LaTeX, PNG and PDF."""

import html
import math
import re
from collections.abc import Callable

import polars as pl

from statebench_lite import files
from statebench_lite.charts.style import PIXELS_AN_INCH, scaled
from statebench_lite.charts.theme import labelled
from statebench_lite.charts.wording import Wording
from statebench_lite.records import FAMILY_LABELS
from statebench_lite.report.tex import escaped

# A page has no room for one of these if all rows agree on it.
_BOOKKEEPING = ("suite", "origin", "mode", "stored_as", "variant", "chance", "seeds", "lengths")
_P_VALUE = re.compile(r"(?i)(.+[_ ])?p([_ -]?value)?|p_(?:adjusted|holm)")
_LONGEST_CELL = 45  # in characters, before its column wraps
_LINE = 70  # about as many characters as an article's line holds


def worded(numbers: pl.DataFrame, change: Callable[[str], str]) -> pl.DataFrame:
    """The table with `change` applied to every text in it."""
    texts = numbers.select(pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String))
    return numbers.with_columns(
        column.replace({x: change(x) for x in column.drop_nulls().unique(maintain_order=True)})
        for column in texts
    )


def _rounded(name: str) -> pl.Expr:
    """So that a rebuild on another machine writes the same bytes. Whole numbers stay whole."""
    column = pl.col(name)
    if _P_VALUE.fullmatch(name):  # which is never 0, however small
        tiny = column.clip(1e-300).map_elements(lambda p: float(f"{p:.0e}"), pl.Float64)
        return pl.when(column.abs() < 1e-9).then(tiny).otherwise(column.round_sig_figs(4))
    exact = column.round(9)
    return pl.when(exact == exact.round()).then(exact).otherwise(exact.round_sig_figs(4)) + 0.0


def csv(numbers: pl.DataFrame, wording: Wording | None = None) -> bytes:
    """The numbers to four digits. Of a style, only the labels apply: this is the full record."""
    if wording and wording.labels:
        if numbers.schema.get("family") == pl.String:
            named = {key: x for key, x in FAMILY_LABELS.items() if x in wording.labels}
            numbers = numbers.with_columns(pl.col("family").replace(named))
        numbers = worded(numbers, wording.relabelled)
    floats = [name for name, kind in numbers.schema.items() if kind == pl.Float64]
    return files.csv_text(numbers.with_columns(map(_rounded, floats))).encode()


def _cell(value: object, column: str) -> str:
    """A value as a reader sees it. A number that is not 0 never reads as 0."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        parts = value if isinstance(value, list) else [value]
        return ", ".join(" ".join(str(x).split()) for x in parts if x is not None)
    if _P_VALUE.fullmatch(column) and 0 <= value < 0.001:
        return "< 0.001"
    is_large = math.isfinite(value) and abs(value) >= 999.5
    return f"{value:,.0f}" if is_large else f"{round(value, 12) + 0.0:.3g}"


def _for_reading(numbers: pl.DataFrame, wording: Wording | None) -> dict[str, list[str]]:
    """Each column's name -> its cells as texts."""
    if numbers.schema.get("family") == pl.String:
        numbers = labelled(numbers)
    if wording:
        plain = worded(numbers, wording.prose)
        keeps_apart = plain.select(pl.col(pl.String)).n_unique() if pl.String in plain.dtypes else 0
        if keeps_apart and keeps_apart < numbers.select(pl.col(pl.String)).n_unique():
            plain = worded(numbers, wording.name)  # some rows differ only by a hash
        numbers = plain
    return {x.name: [_cell(value, x.name) for value in x.to_list()] for x in numbers}


def _header(name: str, wording: Wording | None) -> str:
    return (wording.labels.get(name, name) if wording else name).replace("_", " ")


def html_table(numbers: pl.DataFrame, wording: Wording | None = None) -> str:
    """The whole table, for a notebook."""
    columns = _for_reading(numbers, wording)
    head = "".join(f"<th>{html.escape(_header(name, wording))}</th>" for name in columns)
    rows = zip(*columns.values(), strict=True)
    cells = ("".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in rows)
    body = "".join(f"<tr>{row}</tr>" for row in cells)
    # Without these classes, Jupyter would take text between two dollar signs for a formula.
    start = '<table class="dataframe tex2jax_ignore mathjax_ignore">'
    return f"{start}<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def latex(numbers: pl.DataFrame, wording: Wording | None = None) -> bytes:
    """A `tabular` for the package booktabs, in ASCII. Columns of sentences wrap."""
    columns = _for_reading(numbers, wording)
    shared = [name for name in _BOOKKEEPING if len(set(columns.get(name, []))) == 1]
    comments = [f"% {name}: {escaped(columns.pop(name)[0])}" for name in shared]
    long = [name for name, own in columns.items() if any(len(x) > _LONGEST_CELL for x in own)]
    kinds = {name: "r" if numbers[name].dtype.is_numeric() else "l" for name in columns}
    taken = sum(2.5 + (0 if x in long else max(map(len, [x, *own]))) for x, own in columns.items())
    share = max(0.2, (1 - taken / _LINE) / max(1, len(long)))
    kinds |= dict.fromkeys(long, rf"p{{{share:.2f}\linewidth}}")
    texts = [[_header(name, wording) for name in columns], *zip(*columns.values(), strict=True)]
    header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in texts)
    start = rf"\begin{{tabular}}{{{''.join(kinds.values()) or 'l'}}}"
    lines = [start, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    return "\n".join([*comments, *lines, ""]).encode()


def converted(svg: str, kind: str) -> bytes:
    """A picture as `svg`, `png` or `pdf`."""
    import vl_convert

    if kind == "pdf":  # the converter takes a pixel for a point
        return vl_convert.svg_to_pdf(scaled(svg, 72 / PIXELS_AN_INCH))
    return vl_convert.svg_to_png(svg, scale=2) if kind == "png" else svg.encode()
