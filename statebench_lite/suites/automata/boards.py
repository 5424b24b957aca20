"""Reads a board out of a reply: labelled rows, a bare grid, spaced digits or a JSON array."""

import re

from statebench_lite.suites import Answer, replies

_LABELLED = re.compile(r"\brow[ _]?(\d{1,4}+) ?[:=][ \[]{0,3}+([01][01 ,]*+)(?![2-9])", re.I)
_PIECE = re.compile(r"[^\[\]\n/;:]++")
_BITS = re.compile(r"[01 ,|.]++")


def _bits(text: str) -> str:
    return re.sub("[^01]", "", text)


def _bare_grids(text: str, columns: int) -> list[tuple[list[str], int]]:
    """Each run of lines or brackets that hold nothing but bits, with where it ends."""
    grids: list[tuple[list[str], int]] = []
    rows: list[str] = []
    for piece in _PIECE.finditer(text):
        bits = _bits(piece[0]) if _BITS.fullmatch(piece[0]) else None
        if bits and 2 * len(bits) > columns:
            grids = grids if rows else [*grids[-8:], (rows, 0)]
            rows.append(bits)
            grids[-1] = (rows, piece.end())
        elif bits != "":
            rows = []
    return grids


def _read(text: str, rows: int, columns: int, marked: bool) -> Answer | None:
    matches = [match for match in _LABELLED.finditer(text) if 2 * len(_bits(match[2])) > columns]
    labelled = {int(match[1]): _bits(match[2]) for match in matches}
    grids = _bare_grids(text, columns)
    whole = [(grid, end) for grid, end in grids if len(grid) >= rows]
    labels = {match[1] for match in matches if match[0].startswith(f"ROW{match[1]}:")}
    as_asked = len(labels) >= rows
    if whole and not as_asked and (not matches or whole[-1][1] > matches[-1].end() + columns):
        grid = whole[-1][0]
        return list(grid[-rows:] if len(grid) % rows == 0 else grid[:rows])
    first = 0 if 0 in labelled and rows not in labelled else 1
    if any(stated := [labelled.get(first + row) for row in range(rows)]):
        return stated
    if grids and (marked or 2 * len(grids[-1][0]) > rows):
        return [*grids[-1][0], *[None] * rows][:rows]
    # Rows inside a sentence, or a JSON list of strings.
    inline = re.findall(rf"(?<!\d)[01]{{{columns}}}(?!\d)", text)
    return inline[-rows:] if len(inline) >= rows else None


def read_grid(text: str, rows: int, columns: int) -> Answer | None:
    """The last board of this shape that a reply gives, with None for each row that it lacks."""
    text = re.sub(r"(?m)^ ?([01]),\n", r"\1,", text)  # JSON with one cell a line
    text = re.sub(r"(?m)^ ?\d{1,4}[.)] (?=[01]{2})", "", text)  # a numbered list
    text = re.sub(r"It starts as:[01\n]*+", "", text)  # an echo of the prompt
    for section in reversed(replies.marked_sections(text)):
        if answer := _read(section, rows, columns, marked=True):
            if None not in answer:
                return answer
            earlier = (
                _read(text, rows, columns, marked=False) if _LABELLED.search(section) else None
            )
            return earlier or answer  # the last of each label wins, wherever it stands
    return _read(text, rows, columns, marked=False)
