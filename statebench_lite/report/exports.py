"""A figure or table as files: CSV, LaTeX, PNG and PDF."""

import re

import polars as pl

from statebench_lite import files
from statebench_lite.charts.style import PIXELS_AN_INCH, scaled

_LATEX = {char: rf"\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "★": r"$\star$",
    **{
        letter: rf"$\{name}$"
        for letter, name in zip(
            "αβγδε", ("alpha", "beta", "gamma", "delta", "epsilon"), strict=True
        )
    },
}
_BOOKKEEPING = (
    "suite",
    "origin",
    "mode",
    "stored_as",
    "variant",
    "chance",
    "seeds",
)  # a page has no room for repeats


def rounded(numbers: pl.DataFrame) -> pl.DataFrame:
    """So that a rebuild on another machine writes the same bytes. Whole numbers stay whole."""
    exact = pl.col(pl.Float64).round(9)
    return numbers.with_columns(
        pl.when(exact == exact.round()).then(exact).otherwise(exact.round_sig_figs(4)) + 0.0
    )


def csv(numbers: pl.DataFrame) -> bytes:
    return files.csv_text(rounded(numbers)).encode()


def latex_text(value: object) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):
        text = (
            f"{value:,.0f}" if abs(value) >= 1000 and abs(value) != float("inf") else f"{value:.3g}"
        )
        return re.sub("^-", "$-$", text)
    return "" if value is None else " ".join(str(value).split()).translate(str.maketrans(_LATEX))


def latex(numbers: pl.DataFrame) -> bytes:
    """A `tabular` for the package booktabs. Columns of sentences wrap."""
    shared = [name for name in _BOOKKEEPING if name in numbers and numbers[name].n_unique() == 1]
    comments = [f"% {name}: {latex_text(numbers[name][0])}" for name in shared]
    numbers = numbers.drop(shared)
    longest = {
        name: max((len(str(value)) for value in numbers[name]), default=0)
        for name in numbers.columns
    }
    long = [name for name, size in longest.items() if size > 45]
    kinds = [
        "r"
        if kind.is_numeric()
        else rf"p{{{0.76 / len(long):.2f}\linewidth}}"
        if name in long
        else "l"
        for name, kind in numbers.schema.items()
    ]
    header, *rows = (
        " & ".join(map(latex_text, row)) + r" \\"
        for row in [[x.replace("_", " ") for x in numbers.columns], *numbers.rows()]
    )
    lines = [
        *comments,
        rf"\begin{{tabular}}{{{''.join(kinds) or 'l'}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
        "",
    ]
    return "\n".join(lines).encode()


def converted(svg: str, kind: str) -> bytes:
    import vl_convert

    if kind == "png":
        return vl_convert.svg_to_png(svg, scale=2)
    return vl_convert.svg_to_pdf(
        scaled(svg, 72 / PIXELS_AN_INCH)
    )  # the converter takes a pixel for a point
