"""Reads one cell of a table as people write it. What could mean two things is refused."""

import math
import re
from functools import lru_cache

from statebench_lite.errors import InputError
from statebench_lite.records import derive_seed

_TRUE = {"true", "t", "yes", "y", "1", "correct", "c", "right", "pass", "✓", "✔", "✅"}
_TRUE |= {"wahr", "ja", "vrai", "oui", "verdadero"}
_FALSE = {"false", "f", "no", "n", "0", "incorrect", "wrong", "i", "fail", "✗", "✘", "❌"}
_FALSE |= {"falsch", "nein", "faux", "non", "falso"}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—"}


@lru_cache(4096)
def plain(header: str) -> str:
    """`Model Name` and `modelName` are `model_name`."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", header).lower()).strip("_")


def is_missing(text: str) -> bool:
    """Whether a cell is empty, or holds a word such as NA."""
    return text.strip().lower() in _MISSING


def boolean(text: str) -> bool:
    """A verdict, in any of its usual spellings."""
    word = re.sub(r"^([01])[.,]0+$", r"\1", text.lower()).removesuffix("\ufe0f")
    if word not in _TRUE and word not in _FALSE:
        raise InputError(f"{text[:40]!r} is not true or false, yes or no, 1 or 0")
    return word in _TRUE


def sample(text: str) -> int:
    """A sample's number. One that has a name instead gets a number that stands for it."""
    digits = re.fullmatch(r"(\d{1,18})(?:\.0)?", text)
    return int(digits[1]) if digits else derive_seed(text) >> 33


def number(text: str) -> float:
    """0.25, 0,25 and 25%. A margin, as in 0.25 ± 0.03, is passed over."""
    written = re.sub(r"±[\d.,]+(?=%?$)", "", re.sub(r"\s", "", text)).replace("%%", "%")
    try:
        amount = float(written.removesuffix("%").replace(",", "."))
        parsed = amount / (100 if written.endswith("%") else 1)
    except ValueError:
        parsed = math.nan
    if not math.isfinite(parsed):
        raise InputError(f"{written[:40]!r} is not a number")
    return parsed


def plain_number(text: str) -> str:
    """0.70, 0,7 and .7 are all 0.7. Other text stays as it is."""
    return f"{number(text):g}" if re.fullmatch(r"\d{0,3}[.,]?\d{1,20}", text) else text


def measure(text: str, decimal_comma: bool = False) -> float:
    """A number with no upper bound, in which a comma may therefore group thousands."""
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text) and not decimal_comma:
        either = f"{text.replace(',', '.')} or {text.replace(',', '')}"
        raise InputError(f"{text!r} could be {either}. Write one of those")
    grouped = re.fullmatch(r"[1-9]\d{0,2}(?:(?:,\d{3})+\.\d+|(?:,\d{3}){2,})", text)
    return number(text.replace(",", "") if grouped else text)


def share(text: str) -> float:
    """A number from 0 to 1."""
    if not 0 <= (parsed := number(text)) <= 1:
        raise InputError(f"{text!r} is not between 0 and 1. Write a percentage with its % sign")
    return parsed
