"""Runs the notebooks that `figures/figures.toml` names, and keeps each figure until its successor is whole."""

import hashlib
import os
import sys
from pathlib import Path

from statebench_lite import files
from statebench_lite.errors import InputError, check_choice, warn
from statebench_lite.rebuild import pages
from statebench_lite.rebuild.manifest import FORMATS, Entry, expanded, read_manifest, selected
from statebench_lite.rebuild.runner import Outcome, Target, run_all
from statebench_lite.records import Row, digest
from statebench_lite.workspace import find_root


def _hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""


def _shared_inputs(target: Target) -> str:
    """The package's source, the style, and the store's listing. A part's name is its checksum."""
    package, data = Path(__file__).parent.parent, target.data
    code = [
        _hash(path)
        for suffix in ("py", "yaml", "toml", "txt")
        for path in sorted(package.rglob(f"*.{suffix}"))
    ]
    stored = sorted(str(path.relative_to(data)) for path in data.glob("runs/*/[!.]*"))
    tables = [
        _hash(path)
        for folder in ("published", "computed")
        for path in sorted(data.glob(f"{folder}/*"))
    ]
    return digest(code, stored, tables, target.style)


def _style(name: str | None) -> Row | None:
    if not name:
        return None
    from statebench_lite.charts.style import Style

    return Style.named(name).model_dump()


def _empty_figures(entry: Entry, outcome: Outcome, folder: Path) -> str:
    tables = {name: folder / f"{name}{entry.suffix}.csv" for name in entry.outputs}
    empty = [
        name
        for name, path in tables.items()
        if path.name in outcome.made and path.read_bytes().count(b"\n") <= 1
    ]
    reasons = dict.fromkeys(outcome.empty[name] for name in empty if name in outcome.empty)
    return (
        f"; no results match in {', '.join(empty)}. {' '.join(reasons)}".rstrip() if empty else ""
    )


def rebuild(
    names: list[str],
    overrides: dict[str, str],
    formats: list[str],
    force: bool,
    jobs: int,
    data: Path | None,
    each: dict[str, str] | None = None,
    out: Path | None = None,
    style: str | None = None,
) -> bool:
    """Rebuilds what is out of date, and tells whether every notebook succeeded."""
    for kind in formats:
        check_choice("figure format", kind, FORMATS)
    root, overrides = find_root(files.MANIFEST), dict(overrides)
    folder = Path(overrides.pop("output", "") or out or root / "figures").expanduser().absolute()
    target = Target(root, files.data_folder(data), folder, formats, _style(style))
    entries = read_manifest(root)
    if any("output" in (*entry.parameters, *entry.each, *(each or ())) for entry in entries):
        raise InputError(
            "a rebuild sets the parameter `output` itself. Choose the folder with --out"
        )
    listed, chosen = expanded(entries), selected(entries, names, overrides, each or {})
    files.check_writable(folder / ".build")
    if not any(target.data.glob("runs/*")):
        warn(f"the store {target.data} has no runs, so figures of results will be empty")
    shared = _shared_inputs(target)
    inputs = {
        entry.name: digest(shared, _hash(entry.notebook), entry.parameters) for entry in chosen
    }

    def stamp(entry: Entry, kind: str) -> tuple[Path, str]:
        outputs = [_hash(folder / name) for name in entry.expected([kind])]
        return folder / ".build" / f"{digest(entry.name, kind, size=12)}.stamp", digest(
            inputs[entry.name], outputs
        )

    def is_current(entry: Entry) -> bool:
        stamps = (stamp(entry, kind) for kind in formats)
        return target.executed(entry).is_file() and all(
            path.is_file() and path.read_text() == x for path, x in stamps
        )

    stale, failed = [entry for entry in chosen if force or not is_current(entry)], []
    writers: dict[str, str] = {}
    for entry, outcome, seconds in run_all(stale, target, jobs):
        if clash := [
            name for name in outcome.made if writers.setdefault(name, entry.name) != entry.name
        ]:
            outcome.problem = f"its end: it overwrote {clash[0]} of [{writers[clash[0]]}]. Make them one entry with `each`"
        if outcome.problem:
            failed.append(entry)
            stamp(entry, "html")[0].unlink(
                missing_ok=True
            )  # the page is made from the notebook that has just failed
            print(
                f"{entry.name}: {entry.notebook.name} failed at {outcome.problem}", file=sys.stderr
            )
            continue
        print(
            f"{entry.name}: built in {seconds:.0f} s{_empty_figures(entry, outcome, folder)}",
            flush=True,
        )
        for path, text in (stamp(entry, kind) for kind in {"svg", *formats}):
            path.write_text(text)
    pages.write_gallery(target, list({entry.name: entry for entry in (*listed, *chosen)}.values()))
    if "html" in formats and not failed:
        pages.write_page(target, chosen)
    index = os.path.relpath(
        folder / (pages.PAGE if "html" in formats and not failed else "README.md")
    )
    print(
        f"{len(stale) - len(failed)} built, {len(chosen) - len(stale)} up to date, {len(failed)} failed. See {index}"
    )
    return not failed
