"""What a rebuild writes for people: a gallery in Markdown, and one self-contained HTML page."""

import base64
import csv
import html
import os
import re
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import quote

from statebench_lite import files
from statebench_lite.report.rebuild.manifest import Entry, in_words
from statebench_lite.report.rebuild.runner import Target

_UNGROUPED = "Other figures"
_WIDGET = "application/vnd.jupyter.widget-view+json"
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>State tracking</title><style>
body { font: 16px/1.5 sans-serif; max-width: 56em; margin: 2em auto; padding: 0 1em; color: #222 }
img { max-width: 100% } table { border-collapse: collapse; font-size: 14px } h1 { margin-top: 2em }
td, th { padding: 2px 10px; border-bottom: 1px solid #ddd; text-align: left }
pre { white-space: pre-wrap; background: #f6f6f6; padding: 8px; font-size: 13px }
.anchor-link, .prompt { display: none } details { overflow-x: auto }
</style><body>"""


def _rows(path: Path) -> list[list[str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def _as_text(text: str) -> str:
    """So that Markdown shows it as it is."""
    return re.sub(r"([|\[\]*`\\])", r"\\\1", html.escape(" ".join(text.split()), quote=False))


def _markdown_table(path: Path) -> str:
    rows = [list(map(_as_text, row)) for row in _rows(path)]
    rows[1:1] = [["---"] * len(header) for header in rows[:1]]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _heading(entry: Entry, parameters: dict[str, Any]) -> str:
    return f"{entry.title} ({_as_text(in_words(parameters))})" if parameters else entry.title


def _section(entry: Entry, target: Target) -> list[str]:
    """The paragraphs for those of an entry's figures and tables that are there."""
    folder, paragraphs = target.folder, []
    for name in entry.outputs + entry.tables:
        stem = name + entry.suffix
        numbers, caption = folder / f"{stem}.csv", folder / f"{stem}.caption.txt"
        link = f"[{stem}.csv]({quote(stem)}.csv)"
        if name in entry.outputs and (folder / f"{stem}.svg").exists():
            paragraphs.append(f"![{stem}]({quote(stem)}.svg)")
            paragraphs += [_as_text(caption.read_text("utf-8"))] if caption.exists() else []
            paragraphs.append(link)
        elif name in entry.tables and numbers.exists():
            paragraphs += [link, _markdown_table(numbers)]
    source = entry.notebook.name
    if entry.notebook.is_relative_to(target.root / "notebooks"):
        source = f"[{source}]({quote(Path(os.path.relpath(entry.notebook, folder)).as_posix())})"
    return [f"From {source}.", *paragraphs] if paragraphs else []


def write_gallery(target: Target, entries: list[Entry]) -> Path:
    """Writes README.md: the contents, then each group where the manifest first names it."""
    groups: dict[str, dict[str, list[str]]] = {}
    for entry in sorted(entries, key=lambda entry: not entry.group):
        if section := _section(entry, target):
            own = groups.setdefault(_as_text(entry.group) or _UNGROUPED, {})
            own.setdefault(_heading(entry, entry.batch), []).extend(section)
    anchors = Counter(["figures"])

    def link(heading: str) -> str:
        """To a heading, under the name that GitHub gives it."""
        anchor = re.sub(r"[^\w\- ]", "", html.unescape(heading).lower()).replace(" ", "-")
        repeat = f"-{anchors[anchor]}" if anchors[anchor] else ""
        anchors[anchor] += 1
        return f"[{heading}](#{anchor}{repeat})"

    contents, body = [], []
    for group, sections in groups.items():
        contents.append(f"- **{link(group)}**")
        body.append(f"## {group}")
        for heading, section in sections.items():
            contents.append(f"  - {link(heading)}")
            body += [f"### {heading}", *section]
    about = "`statebench-lite figures` writes this page. Captions say where the numbers come from."
    return _write(target.folder / "README.md", ["# Figures", about, "\n".join(contents), *body])


def _write(path: Path, paragraphs: list[str]) -> Path:
    with files.replacing(path) as temporary:
        temporary.write_text("\n\n".join(paragraphs) + "\n", "utf-8")
    return path


def _picture(output: Any, entry: Entry, folder: Path) -> str:
    """A figure as an image, so that two cannot share ids, with its numbers folded away beneath."""
    name = output.metadata.get("statebench", {}).get("name", "")
    encoded = base64.b64encode(output.data["image/svg+xml"].encode()).decode()
    alternative = html.escape(name or "A chart")
    image = f'<img alt="{alternative}" src="data:image/svg+xml;base64,{encoded}">'
    if not (path := folder / f"{name}{entry.suffix}.csv").is_file():
        return image
    cells = ("".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in _rows(path))
    rows = "".join(f"<tr>{row}</tr>" for row in cells)
    return f"{image}<details><summary>The numbers</summary><table>{rows}</table></details>"


def _for_readers(entry: Entry, target: Target) -> Any:
    """The executed notebook without what needs Python: widgets, and links to other notebooks.

    Of a notebook that has drawn only some figures, only those remain. Its prose is about all.
    """
    import nbformat

    notebook = nbformat.read(target.executed(entry), 4)
    notebook.metadata.pop("widgets", None)
    overridden = {key: entry.parameters[key] for key in entry.overridden}
    heading = _heading(entry, overridden | entry.batch)
    notebook.cells[0].source = notebook.cells[0].source.replace(entry.title, heading, 1)
    if entry.only:
        code = [cell for cell in notebook.cells if cell.cell_type == "code"]
        notebook.cells = [nbformat.v4.new_markdown_cell(f"# {heading}"), *code]
    for cell in notebook.cells:
        if cell.cell_type != "code":
            cell.source = re.sub(r"\[([^\]]+)\]\((?!https?:)[^)]+\)", r"\1", cell.source)
            continue
        cell.outputs = [x for x in cell.outputs if _is_for_readers(x, entry)]
        for output in (x for x in cell.outputs if "image/svg+xml" in x.get("data", {})):
            caption = html.escape(output.metadata.get("statebench", {}).get("caption") or "")
            output.data = {"text/html": f"{_picture(output, entry, target.folder)}<p>{caption}</p>"}
    return notebook


def _is_for_readers(output: Any, entry: Entry) -> bool:
    own = output.get("metadata", {}).get("statebench", {})
    if entry.only:
        return own.get("name") in entry.only
    return output.get("name") != "stderr" and _WIDGET not in output.get("data", {})


def write_page(target: Target, entries: list[Entry]) -> Path:
    """Writes report.html from the entries' executed notebooks, without their code."""
    from nbconvert import HTMLExporter

    exporter = HTMLExporter(template_name="basic", exclude_input=True, exclude_output_prompt=True)
    bodies = [exporter.from_notebook_node(_for_readers(entry, target))[0] for entry in entries]
    return _write(target.folder / "report.html", [_HEAD, *bodies, "</body></html>"])
