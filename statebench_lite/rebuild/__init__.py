"""Runs the notebooks that `figures/figures.toml` names, and keeps each figure until its successor is whole."""

import csv
import hashlib
import html
import re
import sys
from pathlib import Path

from statebench_lite import files
from statebench_lite.errors import check_choice
from statebench_lite.rebuild.manifest import FORMATS, MANIFEST, Entry, read_manifest, selected
from statebench_lite.rebuild.runner import run_all
from statebench_lite.records import digest
from statebench_lite.workspace import data_for, find_root


def _hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""


def _shared_inputs(data: Path) -> str:
    """The package's source, and the store's listing. A part's name is its checksum."""
    package = Path(__file__).parent.parent
    code = [_hash(path) for suffix in ("py", "yaml", "toml", "txt") for path in sorted(package.rglob(f"*.{suffix}"))]
    stored = sorted(str(path.relative_to(data)) for path in data.glob("runs/*/[!.]*"))
    return digest(code, stored, [_hash(path) for path in sorted(data.glob("published/*"))])


def _has_no_rows(path: Path) -> bool:
    return path.is_file() and path.read_bytes().count(b"\n") <= 1


def _markdown_table(path: Path) -> list[str]:
    with path.open(newline="", encoding="utf-8") as file:
        rows = [
            [re.sub(r"([|\[\]*`\\])", r"\\\1", html.escape(" ".join(cell.split()), quote=False)) for cell in row]
            for row in csv.reader(file)
        ]
    return [f"| {' | '.join(row)} |" for row in [*rows[:1], ["---"] * len(rows[0]), *rows[1:]]] if rows else []


def _write_gallery(root: Path, entries: list[Entry]) -> None:
    folder = root / "figures"
    lines = [
        "# Figures",
        "",
        "`statebench-lite figures` writes this page. Each figure states where its numbers come from.",
        "",
    ]
    for entry in entries:
        lines += [f"## {entry.title}", "", f"From [{entry.notebook.name}](../notebooks/{entry.notebook.name}).", ""]
        for name in entry.outputs:
            if (folder / f"{name}.svg").exists():
                lines += [f"![{name}]({name}.svg)", "", f"[{name}.csv]({name}.csv)", ""]
        for name in entry.tables:
            if (folder / f"{name}.csv").exists():
                lines += [f"[{name}.csv]({name}.csv)", "", *_markdown_table(folder / f"{name}.csv"), ""]
    with files.replacing(folder / "README.md") as temporary:
        temporary.write_text("\n".join(lines), "utf-8")


def rebuild(
    names: list[str], overrides: dict[str, str], formats: list[str], force: bool, jobs: int, data: Path | None
) -> bool:
    """Rebuilds what is out of date, and tells whether every notebook succeeded."""
    for kind in formats:
        check_choice("figure format", kind, FORMATS)
    root = find_root(MANIFEST)
    entries, data = read_manifest(root), data_for(root, data)
    chosen, shared, stamps = selected(entries, names, overrides), _shared_inputs(data), root / "figures" / ".build"
    files.check_writable(stamps)
    if not any(data.glob("runs/*")):
        print(f"warning: the store {data} has no runs, so figures of results will be empty", file=sys.stderr)
    inputs = {entry.name: digest(shared, _hash(entry.notebook), entry.parameters) for entry in chosen}

    def stamp(entry: Entry, kind: str) -> tuple[Path, str]:
        outputs = [_hash(root / "figures" / name) for name in entry.expected([kind])]
        return stamps / f"{digest(entry.name, kind, size=12)}.stamp", digest(inputs[entry.name], outputs)

    def is_current(entry: Entry) -> bool:
        return all(
            path.is_file() and path.read_text() == text for path, text in (stamp(entry, kind) for kind in formats)
        )

    stale = [entry for entry in chosen if force or not is_current(entry)]
    failed = 0
    for entry, problem, seconds in run_all(stale, root, data, formats, jobs):
        if problem:
            failed += 1
            print(f"{entry.name}: {entry.notebook.name} failed at {problem}", file=sys.stderr)
            continue
        empty = [name for name in entry.outputs if _has_no_rows(root / "figures" / f"{name}.csv")]
        note = f"; no results match in {', '.join(empty)}" * bool(empty)
        print(f"{entry.name}: built in {seconds:.0f} s{note}", flush=True)
        for path, text in (stamp(entry, kind) for kind in {"svg", *formats}):
            path.write_text(text)
    _write_gallery(root, entries)
    print(f"{len(stale) - failed} built, {len(chosen) - len(stale)} up to date, {failed} failed. See figures/README.md")
    return not failed
