"""What a refusal of an unknown shape says: the columns found, and the polars that leads on."""

import re
from collections.abc import Iterator
from itertools import islice
from textwrap import shorten
from typing import Any

import polars as pl

from statebench_lite.loading.readers.source import Source
from statebench_lite.loading.readers.table_text import is_markdown, separator_of, top_rows

_SELECT = 'frame = frame.select(family=pl.lit("TASK"), length=LENGTH, correct="COLUMN")'
_LOAD = 'db.load(frame, model="MODEL")'
_LATEX = r"""rows = [re.sub(r"\\\w*|[{{}}$]", "", x).split("&") for x in open({path}) if "&" in x]
frame = pl.DataFrame(rows[1:], schema=rows[0], orient="row")
db.load(frame, set={{"family": "TASK", "n": ANSWERS_PER_CELL, "scale": "percent"}})"""


def way_on(source: Source) -> str:
    """The lines that follow the cause of the refusal."""
    path = repr(str(source.path))
    if source.kind == "text" and any(r"\begin{tabular" in x for x in islice(source.lines(), 200)):
        advice = "LaTeX is not read. Make a frame of it"
        lines = _LATEX.format(path=path).split("\n")
    else:
        columns, reading = _opened(source, path)
        if not columns:
            return ""
        listed = shorten(", ".join(columns), 1000, placeholder=" ...")
        advice = f"Its columns are: {listed}.\nYou can also shape it yourself"
        lines = [*([] if source.is_frame else [f"frame = {reading}"]), _SELECT, _LOAD]
    imports = [name for name in ("gzip", "json", "re") if re.search(rf"\b{name}\.\w+\(", lines[0])]
    given = ", ".join([*imports, "polars as pl"])
    advice += f", after `import {given}` and `db = sb.open()`. Fill in the capitals:"
    return "\n    ".join([f"\n{advice}", *lines])


def _opened(source: Source, path: str) -> tuple[list[str], str]:
    """The file's columns, and the code that gives a frame with them."""
    opener = "gzip.open" if source.is_zipped else "open"
    if source.kind == "parquet":
        if source.is_frame:
            return list(source.first), ""
        record, rows = source.first, f"pl.read_parquet({path}).to_dicts()"
    elif source.kind == "json":
        encoding = source.encoding.replace("utf_8", "utf_8_sig")
        text = f'{opener}({path}, "rt", encoding="{encoding}")'
        if len(list(islice(source.json_values(), 2))) > 1:
            record, rows = source.first, f"[json.loads(x) for x in {text} if x.strip()]"
        else:
            places = _row_lists(next(source.json_values(), {}), f"json.load({text})")
            _, record, rows = max(places, key=lambda place: place[0])
    else:
        return _opened_table(source, path)
    columns = pl.json_normalize([record], strict=False).columns if record else []
    return columns, f"pl.json_normalize({rows}, strict=False)"


def _opened_table(source: Source, path: str) -> tuple[list[str], str]:
    """The header is the first row with several cells."""
    sheet, line, columns = next(top_rows(source), ("", 0, []))
    if source.kind == "zip":
        return columns, f'pl.read_excel({path}, sheet_name={sheet!r}, engine="openpyxl")'
    if is_markdown(source):
        cells = '[y.strip() for y in x.strip().strip("|").split("|")]'
        rows = f'[{cells} for x in open({path}, encoding="{source.encoding}") if "|" in x]'
        return columns, f'pl.DataFrame({rows}[2:], schema={columns}, orient="row")'
    options = f"separator={separator_of(source)!r}, skip_lines={line - 1}, infer_schema=False"
    options += "" if source.encoding == "utf_8" else f', encoding="{source.encoding}"'
    return columns, f"pl.read_csv({path}, {options})"


def _row_lists(value: Any, code: str) -> Iterator[tuple[int, Any, str]]:
    """Each place in a JSON document that may hold the rows: its size, its first row, and code."""
    yield 0, value if isinstance(value, dict) else {}, f"[{code}]"
    parts = list(value.values()) if isinstance(value, dict) else value
    if parts and all(isinstance(part, dict) for part in parts):
        listed = f"list({code}.values())" if isinstance(value, dict) else code
        yield len(parts) * len(parts[0]), parts[0], listed
    for key, part in value.items() if isinstance(value, dict) else ():
        if isinstance(part, dict | list):
            yield from _row_lists(part, f"{code}[{key!r}]")
