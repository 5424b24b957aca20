"""What a rebuild writes for people to read: a gallery in Markdown, and one self-contained HTML page."""

import base64
import csv
import html
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from statebench_lite import files
from statebench_lite.rebuild.manifest import Entry, shown
from statebench_lite.rebuild.runner import Target

PAGE = "report.html"
_STYLE = """body { font: 16px/1.5 sans-serif; max-width: 56em; margin: 2em auto; padding: 0 1em; color: #222 }
img { max-width: 100% } table { border-collapse: collapse; font-size: 14px } h1 { margin-top: 2em }
td, th { padding: 2px 10px; border-bottom: 1px solid #ddd; text-align: left } .anchor-link, .prompt { display: none }
pre { white-space: pre-wrap; background: #f6f6f6; padding: 8px; font-size: 13px } details { overflow-x: auto }"""


def _rows(path: Path) -> list[list[str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def _markdown_table(path: Path) -> list[str]:
    def text(cell: str) -> str:
        return re.sub(r"([|\[\]*`\\])", r"\\\1", html.escape(" ".join(cell.split()), quote=False))

    rows = [list(map(text, row)) for row in _rows(path)]
    return (
        [f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]]
        if rows
        else []
    )


def _heading(entry: Entry) -> str:
    batch = "; ".join(f"{key} = {shown(value)}" for key, value in entry.batch.items())
    return f"{entry.title} ({html.escape(batch)})" if batch else entry.title


def write_gallery(target: Target, entries: list[Entry]) -> None:
    folder = target.folder
    lines = [
        "# Figures",
        "",
        "`statebench-lite figures` writes this page. Each figure states where its numbers come from.",
        "",
    ]
    for entry in entries:
        own = []
        for name in (f"{name}{entry.suffix}" for name in entry.outputs):
            if (folder / f"{name}.svg").exists():
                caption = folder / f"{name}.caption.txt"
                own += [f"![{name}]({quote(name)}.svg)", ""]
                own += (
                    [html.escape(caption.read_text("utf-8"), quote=False)]
                    if target.style and caption.exists()
                    else []
                )
                own += [f"[{name}.csv]({quote(name)}.csv)", ""]
        for name in (f"{name}{entry.suffix}" for name in entry.tables):
            if (folder / f"{name}.csv").exists():
                own += [
                    f"[{name}.csv]({quote(name)}.csv)",
                    "",
                    *_markdown_table(folder / f"{name}.csv"),
                    "",
                ]
        link = quote(Path(os.path.relpath(entry.notebook, folder)).as_posix())
        lines += (
            [f"## {_heading(entry)}", "", f"From [{entry.notebook.name}]({link}).", "", *own]
            if own
            else []
        )
    with files.replacing(folder / "README.md") as temporary:
        temporary.write_text("\n".join(lines), "utf-8")


def _picture(output: Any, entry: Entry, folder: Path) -> str:
    """A figure as an image of its own, so that two cannot share ids, with its numbers folded away beneath it."""
    name = output.metadata.get("statebench", {}).get("name", "")
    encoded = base64.b64encode(output.data["image/svg+xml"].encode()).decode()
    image = (
        f'<img alt="{html.escape(name or "A chart")}" src="data:image/svg+xml;base64,{encoded}">'
    )
    if not (path := folder / f"{name}{entry.suffix}.csv").is_file():
        return image
    rows = "".join(
        f"<tr>{''.join(f'<td>{html.escape(cell)}</td>' for cell in row)}</tr>"
        for row in _rows(path)
    )
    return f"{image}<details><summary>The numbers</summary><table>{rows}</table></details>"


def _for_readers(entry: Entry, target: Target) -> Any:
    """The executed notebook without what needs Python: widgets, warnings, and links to other notebooks."""
    import nbformat

    notebook = nbformat.read(target.executed(entry), 4)
    notebook.metadata.pop("widgets", None)
    notebook.cells[0].source = notebook.cells[0].source.replace(entry.title, _heading(entry), 1)
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = re.sub(r"\[([^\]]+)\]\((?!https?:)[^)]+\)", r"\1", cell.source)
            continue
        live = "application/vnd.jupyter.widget-view+json"
        cell.outputs = [
            x for x in cell.outputs if x.get("name") != "stderr" and live not in x.get("data", {})
        ]
        for output in (x for x in cell.outputs if "image/svg+xml" in x.get("data", {})):
            output.data = {"text/html": _picture(output, entry, target.folder)}
    return notebook


def write_page(target: Target, entries: list[Entry]) -> None:
    from nbconvert import HTMLExporter

    exporter = HTMLExporter(
        template_name="basic",
        exclude_input=True,
        exclude_input_prompt=True,
        exclude_output_prompt=True,
    )
    bodies = [exporter.from_notebook_node(_for_readers(entry, target))[0] for entry in entries]
    head = f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>State tracking</title><style>{_STYLE}</style>'
    with files.replacing(target.folder / PAGE) as temporary:
        temporary.write_text("\n".join([head, "<body>", *bodies, "</body></html>"]), "utf-8")
