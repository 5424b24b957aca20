"""Any text as ASCII that pdflatex prints with no package and in its default fonts."""

import re
import unicodedata
from functools import cache

_MATHS = {
    "±": r"\pm",
    "×": r"\times",
    "−": "-",
    "≤": r"\leq",
    "≥": r"\geq",
    "≈": r"\approx",
    "≠": r"\neq",
    "→": r"\rightarrow",
    "←": r"\leftarrow",
    "·": r"\cdot",
    "∞": r"\infty",
    "★": r"\star",
    "†": r"\dagger",
    "°": r"^\circ",
}
_SPELLINGS = (
    {char: rf"\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # which would continue the \\ of the row before
    | {char: f"${command}$" for char, command in _MATHS.items()}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\\": r"\textbackslash{}"}
    | {"~": r"\~{}", "^": r"\^{}", '"': r"\texttt{\char34}", "`": r"\`{}"}
    | {"–": "--", "—": "---", "‘": "{`}", "’": "'", "“": "{``}", "”": "''"}
    | {"ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "ł": r"\l{}", "Ł": r"\L{}", "æ": r"\ae{}"}
)
_COMBINING = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_ACCENTS = dict(zip(_COMBINING, "`'^~=u.\"rHvc", strict=True))
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"


@cache
def _letter(char: str) -> str:
    if char in _SPELLINGS or " " <= char <= "~":
        return _SPELLINGS.get(char, char)
    if char in _GREEK:
        name = unicodedata.name(char).split()[-1].lower().replace("lamda", "lambda")
        return rf"$\{name.capitalize() if char.isupper() else name}$"
    parts = unicodedata.normalize("NFKD", char)
    base, marks = parts[0], parts[1:]
    if base.isascii() and marks in _ACCENTS:
        return rf"\{_ACCENTS[marks]}{{{base}}}"
    if parts == char:
        return f"{{[}}U+{ord(char):04X}{{]}}"  # these fonts do not have it
    script = re.match("<(su(?:per|b))>", unicodedata.decomposition(char))
    plain = "".join(map(_letter, parts))
    return rf"\text{script[1]}script{{{plain}}}" if script else plain


def escaped(text: str) -> str:
    """`text` as LaTeX. A character that cannot be printed appears as its code, as in [U+4E2D]."""
    text = re.sub(r"^-(?=\d)", "−", unicodedata.normalize("NFC", text))
    return "-{}".join("".join(map(_letter, part)) for part in re.split("-(?=-)", text))
