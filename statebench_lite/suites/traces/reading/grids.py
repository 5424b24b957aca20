"""Writes a reply's tables out as ordinary lines, each under the number of the line it came from.

"| Step | a | b |", "| 3 | 7 | 1 |"   ->   "3 ; a = 7, b = 1"
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from statebench_lite.suites.traces.reading.words import Words

Row = tuple[int, list[str]]  # a line's number, and its cells
_LAST = re.compile(r"\b(?:final|end|ends|ending|result|last|new)\b|^after$|^value$", re.I)
_PLACE = re.compile(r"\b(?:at|in|on) (?:step|line|statement)$|^(?:step|line|statement)$", re.I)


def unfolded(lines: Sequence[str], words: Words) -> Iterator[tuple[int, str]]:
    """The numbered lines, with each table of states written out."""
    for is_table, group in groupby(enumerate(lines), lambda line: "|" in line[1]):
        if is_table:
            rows = [
                (number, [cell.strip() for cell in text.strip().removeprefix("|").split("|")])
                for number, text in group
                if text.strip("|-:+= ")
            ]
            yield from _table(rows, words)
        else:
            yield from group


def _table(rows: list[Row], words: Words) -> Iterator[tuple[int, str]]:
    most = max(2, len(words.names) - 1)  # a table may leave out the temporary
    header = rows[0][1] if rows else []
    named = [_named(header, cells[0], words) for _, cells in rows]
    entries = [row for row, name in zip(rows, named, strict=True) if name is not None]
    if len(set(named) - {None}) == len(entries) >= most and None not in named[1:]:
        headings = [""] * len(header) if named[0] is not None else header
        if columns := _value_columns(headings, entries[0][1], 0, words):
            for column in columns:
                yield rows[0][0], f"{headings[column]}:"
                for number, cells in entries:
                    name = words.names[_named(header, cells[0], words) or 0]
                    yield number, _entry(name, cells, column, words)
            return
    registers: list[int | None] = []
    for number, cells in rows:
        own = [words.register(cell) for cell in cells]
        holds_values = any(_is_value(cell, words) for cell in cells)
        if len(set(own) - {None}) >= most and not holds_values:
            registers = own
        elif registers:
            yield number, _state(registers, cells, words)
        else:
            yield number, _change(header, cells, words)


def _named(header: list[str], cell: str, words: Words) -> int | None:
    """A bare number names a variable only under a heading such as `Cube`."""
    return words.register(f"{header[0]} {cell}" if cell.isdecimal() else cell)


def _is_value(cell: str, words: Words) -> bool:
    return bool(re.match(":l*V", words.shape(f": {cell}")))


def _value_columns(header: list[str], cells: list[str], name: int, words: Words) -> list[int]:
    """The columns after the name's that hold values, ending with any that is headed as last."""
    columns = [
        at
        for at in range(name + 1, min(len(header), len(cells)))
        if _is_value(cells[at], words) and not _PLACE.search(header[at])
    ]
    return sorted(columns, key=lambda at: bool(_LAST.search(header[at])))


def _entry(name: str, cells: list[str], column: int, words: Words) -> str:
    remarks = [cell for cell in cells[column + 1 :] if cell and not _is_value(cell, words)]
    return " # ".join([f"{name} = {''.join(cells[column : column + 1])}", *remarks])


def _state(registers: list[int | None], cells: list[str], words: Words) -> str:
    """A row of a table that has a column for each variable."""
    pairs = list(zip(registers, cells, strict=False))
    others = [cell for register, cell in pairs if register is None and cell]
    stated = [f"{words.names[at]} = {cell}" for at, cell in pairs if at is not None and cell]
    return " ; ".join([*others, ", ".join(stated)])


def _change(header: list[str], cells: list[str], words: Words) -> str:
    """A row that names one variable and its new value. Any other row stays as it is."""
    for at, cell in enumerate(cells):
        is_name = not cell.isdecimal() and words.register(cell) is not None
        if is_name and (columns := _value_columns(header, cells, at, words)):
            return " ; ".join([*cells[:at], _entry(cell, cells, columns[-1], words)])
    return " | ".join(["", *cells])
