"""Runs a notebook's cells in this process, which is many times faster than starting a kernel."""

import ast
import contextlib
import io
import json
import re
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from statebench_lite import report
from statebench_lite.database.selection import Selection


@dataclass
class Ran:
    printed: str
    names: dict
    folder: Path

    def numbers(self, name):
        return pl.read_csv(self.folder / f"{name}.csv", raise_if_empty=False)

    def words(self, name):
        """All the text in a figure."""
        svg = (self.folder / f"{name}.svg").read_text()
        return " ".join(re.findall(r">([^<>]+)</(?:text|tspan)>", svg))


def _run(source, place, names):
    """As in a notebook, the value of a closing expression is shown."""
    module = ast.parse(source)
    last = (
        module.body.pop().value
        if isinstance(module.body[-1], ast.Expr)
        else ast.parse("None", mode="eval").body
    )
    exec(compile(module, place, "exec"), names)
    if (value := eval(compile(ast.Expression(last), place, "eval"), names)) is not None:
        print(value if isinstance(value, Selection) else type(value).__name__)


def run_cells(path, data, folder, monkeypatch, **parameters):
    monkeypatch.setenv("STATEBENCH_LITE_DATA", str(data))
    monkeypatch.setenv("STATEBENCH_LITE_OUTPUT", str(folder))
    folder.mkdir(exist_ok=True)
    report.save_to("")
    monkeypatch.setattr("statebench_lite.report.showing.display", lambda *_, **__: None)
    names, printed = {"__name__": "__main__"}, io.StringIO()
    with contextlib.redirect_stdout(printed):
        for number, cell in enumerate(json.loads(path.read_bytes())["cells"], 1):
            if cell["cell_type"] == "code":
                _run("".join(cell["source"]), f"{path.name}, cell {number}", names)
            if "parameters" in cell["metadata"].get("tags", []):
                assert parameters.keys() <= names.keys()
                names |= parameters
    return Ran(printed.getvalue(), names, folder)
