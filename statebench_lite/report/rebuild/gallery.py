"""A page in Markdown that shows every figure and table of a folder."""

import contextlib
import csv
import html
import re
from collections import Counter
from os.path import lexists, relpath
from pathlib import Path
from urllib.parse import quote

from statebench_lite.report import written
from statebench_lite.report.rebuild.manifest import Entry, in_words
from statebench_lite.report.rebuild.runner import Target

_UNGROUPED = "Other figures"
_ABOUT = "`statebench-lite figures` writes this page. Captions say where the numbers come from."


def _as_text(text: str) -> str:
    """So that Markdown shows it as it is."""
    return re.sub(r"([|\[\]*`\\])", r"\\\1", html.escape(" ".join(text.split()), quote=False))


def _markdown_table(path: Path) -> str:
    with path.open(newline="", encoding="utf-8") as file:
        rows = [list(map(_as_text, row)) for row in csv.reader(file)]
    rows[1:1] = [["---"] * len(header) for header in rows[:1]]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _section(entry: Entry, target: Target) -> list[str]:
    """The paragraphs for those of an entry's figures and tables that are there."""
    folder, paragraphs = target.folder, []
    for name in entry.outputs + entry.tables:
        stem = name + entry.suffix
        numbers, caption = folder / f"{stem}.csv", folder / f"{stem}.caption.txt"
        link = f"[{stem}.csv]({quote(stem)}.csv)"
        if name in entry.outputs and written.is_ours(folder / f"{stem}.svg"):
            paragraphs.append(f"![{stem}]({quote(stem)}.svg)")
            paragraphs += [_as_text(caption.read_text("utf-8"))] if written.is_ours(caption) else []
            paragraphs.append(link)
        elif name in entry.tables and written.is_ours(numbers):
            paragraphs += [link, _markdown_table(numbers)]
    source = entry.notebook.name
    if entry.notebook.is_relative_to(target.root / "notebooks"):
        with contextlib.suppress(ValueError):  # on Windows, no link leads to another drive
            link = Path(relpath(entry.notebook, folder)).as_posix()
            source = f"[{source}]({quote(link)})"
    return [f"From {source}.", *paragraphs] if paragraphs else []


def write_gallery(target: Target, entries: list[Entry]) -> Path:
    """The contents, then each group where the manifest first names it.

    It is README.md, or gallery.md where the folder has a README of its own.
    """
    groups: dict[str, dict[str, list[str]]] = {}
    for entry in sorted(entries, key=lambda entry: not entry.group):
        if section := _section(entry, target):
            own = groups.setdefault(_as_text(entry.group) or _UNGROUPED, {})
            batch = f" ({_as_text(in_words(entry.batch))})" if entry.batch else ""
            own.setdefault(entry.title + batch, []).extend(section)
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
    path = target.folder / "README.md"
    is_replaced = target.overwrite and path.is_file() and _ABOUT.encode() in path.read_bytes()
    if lexists(path) and not (is_replaced or written.is_ours(path)):
        path = path.with_name("gallery.md")
    text = "\n\n".join(["# Figures", _ABOUT, "\n".join(contents), *body])
    written.write(target.folder, {path.name: f"{text}\n".encode()}, target.overwrite)
    return path
