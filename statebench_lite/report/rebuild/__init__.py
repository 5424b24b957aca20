"""Runs the notebooks of `figures/figures.toml`. A figure stays until its successor is whole."""

import sys
from pathlib import Path

from statebench_lite import files
from statebench_lite.errors import InputError, check_choice, warn
from statebench_lite.records import Row
from statebench_lite.report import workspace
from statebench_lite.report.rebuild import gallery
from statebench_lite.report.rebuild.manifest import (
    FORMATS,
    Entry,
    expanded,
    in_words,
    read_manifest,
    selected,
)
from statebench_lite.report.rebuild.runner import Outcome, Target, run_all
from statebench_lite.report.rebuild.stamps import Stamps

_FEW = 3  # entries. The notes on more would bury the lines that say what was built


def _style(name: str | None) -> Row | None:
    if not name:
        return None
    from statebench_lite.charts.style import Style

    return Style.named(name).model_dump()


def _notes(entry: Entry, outcome: Outcome) -> list[str]:
    """Which parameters were not used or name no model, and which figures are empty."""
    notes = []
    shadowed = {
        key: value
        for key, value in entry.parameters.items()
        if value != entry.defaults[key] and key not in (*entry.overridden, *entry.batch)
    }
    if shadowed:
        notes.append(f"figures.toml overrides the notebook with {in_words(shadowed)}")
    if entry.defaults.get("output"):
        notes.append("the notebook's `output` is not used, since --out chooses the folder")
    if unlisted := [
        x["name"] for x in outcome.remarks if x["name"] not in entry.outputs + entry.tables
    ]:
        notes.append(f"it also made {', '.join(unlisted)}")
    notes += {text for x in outcome.remarks for text in x.get("mistyped", {}).values()}
    if empty := {x["name"]: x["empty"] for x in outcome.remarks if x.get("empty")}:
        reasons = " ".join(dict.fromkeys(empty.values()))
        notes.append(f"no results match in {', '.join(empty)}. {reasons}")
    return notes


def _build(stale: list[Entry], target: Target, jobs: int, stamps: Stamps) -> int:
    """Runs the entries, and says what came of each. Returns how many failed."""
    failed = 0
    writers: dict[str, str] = {}
    unused: list[set[str]] = []  # of the names in the style, by each figure
    for entry, outcome, seconds in run_all(stale, target, jobs):
        for name in outcome.made:
            if (writer := writers.setdefault(name, entry.name)) != entry.name:
                advice = "Make them one entry with `each`"
                outcome.problem = f"its end: it overwrote {name} of [{writer}]. {advice}"
        if outcome.problem:
            failed += 1
            message = f"{entry.name}: {entry.notebook.name} failed at {outcome.problem}"
            print(message, file=sys.stderr)
            continue
        built = " ".join(["built", *([", ".join(entry.only)] if entry.only else [])])
        line = f"{entry.name}: {built} in {seconds:.0f} s"
        print(line, *_notes(entry, outcome), sep="; ", flush=True)
        if len(stale) <= _FEW:
            for note in dict.fromkeys(note for x in outcome.remarks for note in x["notes"]):
                print(f"  {note}")
        stamps.record(entry)
        unused += [set(remark["unused"]) for remark in outcome.remarks]
    if unused and (names := sorted(set.intersection(*unused))):
        warn(f"the style names {', '.join(names)}, which nothing that was just built has")
    return failed


def _update(
    entries: list[Entry], chosen: list[Entry], target: Target, force: bool, jobs: int
) -> bool:
    listed = expanded(entries)
    files.check_writable(target.folder / ".build")
    if not any(target.data.glob("runs/*")):
        warn(f"the store {target.data} has no runs, so figures of results will be empty")
    stamps = Stamps(target, chosen)
    stale = [entry for entry in chosen if force or not stamps.is_current(entry)]
    failed = _build(stale, target, jobs, stamps)
    index = gallery.write_gallery(target, list({x.name: x for x in (*listed, *chosen)}.values()))
    if "html" in target.formats and not failed:
        from statebench_lite.report.rebuild.page import write_page

        index = write_page(target, chosen)
    counts = f"{len(stale) - failed} built, {len(chosen) - len(stale)} up to date, {failed} failed"
    print(f"{counts}. See {workspace.from_here(index)}")
    return not failed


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
    overwrite: bool = False,
) -> bool:
    """Rebuilds what is out of date, and tells whether every notebook succeeded."""
    for kind in formats:
        check_choice("figure format", kind, FORMATS)
    overrides = dict(overrides)
    given = overrides.pop("output", "") or out
    root = workspace.find_root(files.MANIFEST)
    here = root or Path.cwd()
    folder = Path(given or here / "figures").expanduser().absolute()
    entries = read_manifest(root or files.starter_folder())
    if any("output" in (*entry.parameters, *entry.each, *(each or ())) for entry in entries):
        raise InputError("a rebuild sets the parameter `output` itself. Choose a folder with --out")
    chosen = selected(entries, names, overrides, each or {})
    with workspace.store(data, laid_out=root is not None) as store:
        target = Target(here, store, folder, formats, _style(style), overwrite)
        return _update(entries, chosen, target, force, jobs)
