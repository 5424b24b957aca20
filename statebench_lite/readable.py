"""Names and numbers as people write and read them: abridged, in order, in a list or in a table."""

import html
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

from statebench_lite.errors import InputError

_IN_ORDER = "default none no off minimal easy low medium hard high xhigh max on yes"
LEVELS = _IN_ORDER.split()
NUMBER = re.compile(r"((?:(?<![^=(\s])-)?\d+(?:\.\d+)?(?:e[-+]?\d+)?(?:[kmbt](?![a-z]))?)", re.I)
MARKED = "background:#F28F3B55;font-weight:bold"
_LEVEL = re.compile(rf"(?<![^=])({'|'.join(LEVELS)})(?=[,)]|$)", re.I)
_UNITS = {"T": 1e12, "B": 1e9, "M": 1e6, "k": 1e3}
_SCALES = {"": 1, "k": 1_000, "m": 1_000_000}
_WHOLE = re.compile(r"\+?(\d[\d.,]{0,30}?(?:e\+?\d{1,2})?)([km]?)")
_GROUPED = re.compile(r"([1-9]\d{0,2}([.,])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,]0+)?")


def whole(text: str, decimal_comma: bool = False) -> int:
    """4096, 4,096, 4 096, 4k and 1.5M. A k is 1,000."""
    if len(text) < 19 and text.isascii() and text.isdigit():
        return int(text)
    match = _WHOLE.fullmatch(re.sub(r"[\s'’_]", "", text.lower())) if len(text) < 40 else None
    if match:
        digits, scale = match[1], _SCALES[match[2]]
        grouped = _GROUPED.fullmatch(digits)
        if grouped and re.fullmatch(r"\d+\.\d+", digits) and not decimal_comma:
            if scale == 1:
                either = f"{float(digits):g} or {digits.replace('.', '')}"
                raise InputError(f"{text!r} could be {either}. Write it without a dot")
            grouped = None
        digits = re.sub("[.,]", "", grouped[1]) if grouped else digits.replace(",", ".")
        number = Decimal(digits) * scale if digits.count(".") < 2 else None
        if number is not None and number == int(number) and number < 2**62:
            return int(number)
    raise InputError(f"{text[:40]!r} is not a whole number of 0 or more, such as 4096, 4,096 or 4k")


def parts_of(text: str) -> list[str]:
    """A list as it is typed: `a,b` or `["a", "b"]`."""
    inner = re.sub(r"^\[(.*)\]$", r"\1", text.strip())
    return [part.strip().strip("'\"") for part in inner.split(",") if part.strip()]


def _amount(text: str) -> float:
    scales = [scale for unit, scale in _UNITS.items() if unit.lower() == text[-1].lower()]
    return float(text[:-1]) * scales[0] if scales else float(text)


def words_and_numbers(text: str) -> list[Any]:
    """In turn, as in `["pythia-", 160e6, ""]`."""
    return [_amount(part) if at % 2 else part for at, part in enumerate(NUMBER.split(text))]


def natural(text: str) -> tuple[list[Any], str]:
    """A key by which step=200 comes before step=1000, 160M before 7B, and low before high."""
    ranked = _LEVEL.sub(lambda found: str(LEVELS.index(found[0].lower()) - len(LEVELS)), text)
    return words_and_numbers(ranked), text


def rounded_size(count: float) -> str:
    """A number of parameters, as 135M."""
    count = float(f"{count:.3g}")  # so that 999.9M is 1B
    unit = next((unit for unit, scale in _UNITS.items() if count >= scale), "")
    return f"{count / _UNITS.get(unit, 1):.3g}{unit}"


def listing(values: Iterable[object], most: int = 8) -> str:
    """`a, b and c`, cut short if it is long."""
    names = [str(value) for value in values]
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def html_table(
    header: Iterable[object],
    rows: Iterable[Iterable[object]],
    marked: Callable[[int, int], object] = lambda row, column: False,
    style: str = "",
) -> str:
    """All its cells are text in this `style`, and those that are `marked` stand out."""

    def cell(value: object, tag: str, is_marked: object = False) -> str:
        look = ";".join(filter(None, [style, MARKED if is_marked else ""]))
        opening = f'{tag} style="{look}"' if look else tag
        return f"<{opening}>{html.escape(str(value))}</{tag}>"

    head = "".join(cell(name, "th") for name in header)
    body = "".join(
        f"<tr>{''.join(cell(x, 'td', marked(at, column)) for column, x in enumerate(row))}</tr>"
        for at, row in enumerate(rows)
    )
    # Without these classes, Jupyter would take text between two dollar signs for a formula.
    start = '<table class="dataframe tex2jax_ignore mathjax_ignore">'
    return f"{start}<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
