"""Reads one cell of a table as people write it. What could mean two things is refused."""

import math
import re
from decimal import Decimal
from typing import Any

from statebench_lite.errors import InputError
from statebench_lite.records import derive_seed

_TRUE = {"true", "t", "yes", "y", "1", "correct", "c", "right", "pass", "✓", "✔", "✅"}
_TRUE |= {"wahr", "ja", "vrai", "oui", "verdadero"}
_FALSE = {"false", "f", "no", "n", "0", "incorrect", "wrong", "i", "fail", "✗", "✘", "❌"}
_FALSE |= {"falsch", "nein", "faux", "non", "falso"}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—"}
_SCALES = {"": 1, "k": 1_000, "m": 1_000_000}
_WHOLE = re.compile(r"\+?(\d[\d.,]{0,30}?(?:e\+?\d{1,2})?)([km]?)")
_GROUPED = re.compile(r"([1-9]\d{0,2}([.,])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,]0+)?")


def text(value: Any) -> str:
    """Ids keep their spelling. A spreadsheet's 12.0 is the 12 that was typed."""
    if isinstance(value, list | dict):
        raise InputError("expected one value, found a list or object")
    is_whole = isinstance(value, float) and value.is_integer()
    return str(int(value)) if is_whole else str(value).strip("\0").strip()


def is_missing(value: Any) -> bool:
    """Whether a cell is empty, or holds a word such as NA."""
    if isinstance(value, str):
        return value.strip().lower() in _MISSING
    return value is None or (isinstance(value, float) and math.isnan(value))


def boolean(value: Any) -> bool:
    """A verdict, in any of its usual spellings."""
    word = re.sub(r"^([01])[.,]0+$", r"\1", text(value).lower()).removesuffix("\ufe0f")
    if word not in _TRUE and word not in _FALSE:
        raise InputError(f"{str(value)[:40]!r} is not true or false, yes or no, 1 or 0")
    return word in _TRUE


def whole(value: Any, decimal_comma: bool = False) -> int:
    """4096, 4,096, 4 096, 4k and 1.5M. A k is 1,000."""
    written = text(value)
    if len(written) < 19 and written.isascii() and written.isdigit():
        return int(written)
    match = _WHOLE.fullmatch(re.sub(r"[\s'’_]", "", written.lower())) if len(written) < 40 else None
    if match:
        digits, scale = match[1], _SCALES[match[2]]
        grouped = _GROUPED.fullmatch(digits)
        if grouped and re.fullmatch(r"\d+\.\d+", digits) and not decimal_comma:
            if scale == 1 and isinstance(value, str):
                either = f"{float(digits):g} or {digits.replace('.', '')}"
                raise InputError(f"{written!r} could be {either}. Write it without a dot")
            grouped = None
        digits = re.sub("[.,]", "", grouped[1]) if grouped else digits.replace(",", ".")
        number = Decimal(digits) * scale if digits.count(".") < 2 else None
        if number is not None and number == int(number) and number < 2**62:
            return int(number)
    raise InputError(
        f"{written[:40]!r} is not a whole number of 0 or more, such as 4096, 4,096 or 4k"
    )


def sample(value: Any) -> int:
    """A sample's number. One that has a name instead gets a number that stands for it."""
    written = text(value)
    return int(written) if re.fullmatch(r"\d{1,18}", written) else derive_seed(written) >> 33


def number(value: Any) -> float:
    """0.25, 0,25 and 25%. A margin, as in 0.25 ± 0.03, is passed over."""
    written = re.sub(r"±[\d.,]+(?=%?$)", "", re.sub(r"\s", "", text(value))).replace("%%", "%")
    try:
        amount = float(written.removesuffix("%").replace(",", "."))
        parsed = amount / (100 if written.endswith("%") else 1)
    except ValueError:
        parsed = math.nan
    if not math.isfinite(parsed):
        raise InputError(f"{written[:40]!r} is not a number")
    return parsed


def plain_number(written: str) -> str:
    """0.70, 0,7 and .7 are all 0.7. Other text stays as it is."""
    return f"{number(written):g}" if re.fullmatch(r"\d{0,3}[.,]?\d{1,20}", written) else written


def measure(value: Any, decimal_comma: bool = False) -> float:
    """A number with no upper bound, in which a comma may therefore group thousands."""
    written = text(value)
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", written) and not decimal_comma:
        either = f"{written.replace(',', '.')} or {written.replace(',', '')}"
        raise InputError(f"{written!r} could be {either}. Write one of those")
    grouped = re.fullmatch(r"[1-9]\d{0,2}(?:(?:,\d{3})+\.\d+|(?:,\d{3}){2,})", written)
    return number(written.replace(",", "") if grouped else written)


def share(value: Any) -> float:
    """A number from 0 to 1."""
    if not 0 <= (parsed := number(value)) <= 1:
        raise InputError(
            f"{text(value)!r} is not between 0 and 1. Write a percentage with its % sign"
        )
    return parsed
