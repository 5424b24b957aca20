"""One HTML file with live charts, made from the executed notebooks. It needs no network."""

import re
from html import escape
from pathlib import Path
from typing import Any

import nbformat
import polars as pl
import vl_convert
from nbconvert import HTMLExporter

from statebench_lite.charts import theme
from statebench_lite.report import exports, live, primer, written
from statebench_lite.report.rebuild.manifest import Entry, in_words
from statebench_lite.report.rebuild.runner import Target

_WIDGET = "application/vnd.jupyter.widget-view+json"
_HOW_TO_RUN = re.compile("statebench-lite |papermill|Run All")


def _about(output: Any) -> dict[str, Any]:
    return output.get("metadata", {}).get("statebench", {})


def _is_empty(output: Any) -> bool:
    return _about(output).get("empty") or theme.is_message(
        output.get("data", {}).get(theme.LIVE, {})
    )


def _is_for_readers(output: Any, entry: Entry, with_prose: bool) -> bool:
    """Without the prose, only what explains itself is: figures, tables and printed sentences."""
    if _is_empty(output) or _WIDGET in output.get("data", {}) or output.get("name") == "stderr":
        return False
    if entry.only:
        return _about(output).get("name") in entry.only
    return with_prose or bool(_about(output)) or output.get("name") == "stdout"


def _enliven(output: Any, entry: Entry, folder: Path) -> None:
    spec, about = output.data[theme.LIVE], _about(output)
    if not about:
        output.data = {"text/html": live.embedded(spec)}
        return
    numbers = pl.read_csv(
        folder / f"{about['name']}{entry.suffix}.csv", infer_schema=False, glob=False
    )
    table = exports.html_table(exports.as_grid(numbers.drop("notes", strict=False)))
    notes = escape(" ".join(about["notes"]))
    below = f"<details><summary>The numbers and notes</summary>{table}<p>{notes}</p></details>"
    output.data = {"text/html": live.figure(about["title"], spec, about["caption"], below)}


def _for_readers(entry: Entry, target: Target) -> Any:
    """The executed notebook, less what needs Python. Its prose stays only if all is drawn."""
    notebook = nbformat.read(target.executed(entry), 4)
    notebook.metadata.pop("widgets", None)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    is_whole = not entry.only and not any(_is_empty(x) for cell in code for x in cell.outputs)
    with_prose = entry.prose and is_whole
    for cell in code:
        cell.outputs = [x for x in cell.outputs if _is_for_readers(x, entry, with_prose)]
        for output in (x for x in cell.outputs if theme.LIVE in x.get("data", {})):
            _enliven(output, entry, target.folder)
    notebook.cells = notebook.cells if with_prose else code
    for cell in (cell for cell in notebook.cells if cell.cell_type == "markdown"):
        text = re.sub(r"\A# .*|\[([^\]]+)\]\((?!https?:)[^)]+\)", r"\1", cell.source)
        cell.source = "\n\n".join(x for x in text.split("\n\n") if not _HOW_TO_RUN.search(x))
    return notebook


def write_page(target: Target, entries: list[Entry]) -> Path:
    """Writes report.html. An entry none of whose figures and tables has results only says so."""
    exporter = HTMLExporter(template_name="basic", exclude_input=True, exclude_output_prompt=True)
    parts = []
    if any(entry.primer and not entry.only for entry in entries):
        chart = live.embedded(theme.spec_of(primer.chart()))
        parts.append(f"<h1>{primer.TITLE}</h1><p>{primer.TEXT}</p>{chart}")
    for entry in entries:
        given = {key: entry.parameters[key] for key in entry.overridden} | entry.batch
        title = f"{entry.title} ({in_words(given)})" if given else entry.title
        notebook = _for_readers(entry, target)
        body = exporter.from_notebook_node(notebook)[0]
        shown = (x for cell in notebook.cells for x in cell.get("outputs", []))
        if (entry.outputs or entry.tables) and not any(map(_about, shown)):
            body = "<p>There are no results to show.</p>"
        parts.append(f"<h1>{escape(title)}</h1>{body}")
    parts.append(f"<script>{vl_convert.javascript_bundle()}</script>")  # type: ignore[call-arg]
    frame = Path(__file__).with_suffix(".html").read_text("utf-8")
    page = frame.replace("<!-- contents -->", "\n".join(parts))
    written.write(target.folder, {"report.html": page.encode()}, target.overwrite)
    return target.folder / "report.html"
