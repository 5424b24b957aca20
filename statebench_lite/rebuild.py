"""Runs the notebooks that `figures/figures.toml` names, and keeps each figure until its successor is whole."""

import ast
import csv
import hashlib
import html
import json
import os
import re
import shutil
import sys
import tempfile
import time
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from statebench_lite import files, parallel
from statebench_lite.errors import InputError, unknown
from statebench_lite.records import Row, digest
from statebench_lite.workspace import data_for, find_root

MANIFEST = "figures/figures.toml"
FORMATS = ("svg", "png", "pdf")


@dataclass
class Entry:
    name: str
    notebook: Path
    title: str
    defaults: Row
    parameters: Row
    outputs: list[str]
    tables: list[str]
    overridden: bool = False

    def expected(self, formats: list[str]) -> list[str]:
        pictures = [f"{name}.{kind}" for name in self.outputs for kind in dict.fromkeys(["svg", *formats])]
        return pictures + [f"{name}.csv" for name in self.outputs + self.tables]


def _read_entry(root: Path, name: str, settings: Any) -> Entry:
    keys = ("notebook", "parameters", "outputs", "tables")
    if not isinstance(settings, dict) or "notebook" not in settings:
        raise InputError("it names no notebook")
    for key in settings.keys() - set(keys):
        raise unknown("key", key, keys)
    path = root / "notebooks" / settings["notebook"]
    cells = json.loads(path.read_bytes())["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if "parameters" in cell["metadata"].get("tags", []))
    assignments = [node for node in ast.parse(code).body if isinstance(node, ast.Assign)]
    defaults = {ast.unparse(node.targets[0]): ast.literal_eval(node.value) for node in assignments}
    parameters = settings.get("parameters", {})
    for key, value in parameters.items():
        if key not in defaults:
            raise unknown("parameter", key, defaults)
        if not isinstance(value, int | float if type(defaults[key]) is float else type(defaults[key])):
            raise InputError(f"the parameter {key} is like {defaults[key]!r}, not {value!r}")
    title = "".join(cells[0]["source"]).partition("\n")[0].lstrip("# ")
    return Entry(
        name, path, title, defaults, parameters, list(settings.get("outputs", [])), list(settings.get("tables", []))
    )


def read_manifest(root: Path) -> list[Entry]:
    entries, place = [], MANIFEST
    try:
        for name, settings in tomllib.loads((root / MANIFEST).read_text("utf-8-sig")).items():
            place = f"{MANIFEST}, [{name}]"
            entries.append(_read_entry(root, name, settings))
    except (ValueError, SyntaxError, KeyError, TypeError, IndexError, AttributeError, OSError) as error:
        raise InputError(f"{place}: {error}") from None
    return entries


def typed(key: str, text: str, default: Any) -> Any:
    """`text` as a value of the default's type. A list is `a,b` or `[a, b]`."""
    if isinstance(default, list):
        inner = text.strip()[1:-1] if text.strip().startswith("[") and text.strip().endswith("]") else text
        parts = [part.strip().strip("'\"") for part in inner.split(",") if part.strip()]
        return [typed(key, part, default[0] if default else "") for part in parts]
    try:
        if isinstance(default, bool):
            return {"true": True, "false": False}[text.lower()]
        return type(default)(text) if isinstance(default, int | float) else text
    except (KeyError, ValueError):
        kind = {bool: "true or false", int: "a whole number", float: "a number"}[type(default)]
        raise InputError(f"the parameter {key} takes {kind}, not {text!r}") from None


def _selected(entries: list[Entry], names: list[str], overrides: dict[str, str]) -> list[Entry]:
    aliases = {
        entry.name: {
            entry.name,
            *(
                alias
                for out in entry.outputs + entry.tables
                for alias in (out, out.split("-")[0])
                if alias == out or re.fullmatch(r"[A-Z]\d+", alias)
            ),
        }
        for entry in entries
    }
    for name in set(names).difference(*aliases.values()):
        raise unknown("figure", name, aliases)
    chosen = [entry for entry in entries if not names or aliases[entry.name] & set(names)]
    for key, text in overrides.items():
        if not (takers := [entry for entry in chosen if key in entry.defaults]):
            raise unknown("parameter", key, sorted({name for entry in chosen for name in entry.defaults}))
        for entry in takers:
            entry.parameters[key], entry.overridden = typed(key, text, entry.defaults[key]), True
    return chosen


def _hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""


def _shared_inputs(data: Path) -> str:
    """The package's source, and the store's listing. A part's name is its checksum."""
    package = Path(__file__).parent
    code = [_hash(path) for suffix in ("py", "yaml", "toml", "txt") for path in sorted(package.rglob(f"*.{suffix}"))]
    stored = sorted(str(path.relative_to(data)) for path in data.glob("runs/*/[!.]*"))
    return digest(code, stored, [_hash(path) for path in sorted(data.glob("published/*"))])


def _execute(task: tuple[Entry, Path, Path, list[str]]) -> tuple[str | None, float]:
    """Runs one notebook and publishes its outputs. Returns what went wrong, if anything, and the seconds taken."""
    import papermill
    from traitlets.config import Config

    entry, root, data, formats = task
    started, executed = (
        time.monotonic(),
        root / "figures" / ".build" / f"{digest(entry.name, size=6)}-{entry.notebook.name}",
    )
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(
            {files.DATA_VARIABLE: str(data), files.OUTPUT_VARIABLE: scratch, files.FORMATS_VARIABLE: ",".join(formats)}
        )
        # Kernels that start together can race for a port, so where there are socket files, use those.
        sockets = {"transport": "ipc", "ip": f"{scratch}/kernel"} if os.name == "posix" and len(scratch) < 80 else {}
        options = {"config": Config(KernelManager=sockets), "extra_arguments": ["--HistoryManager.enabled=False"]}
        try:
            papermill.execute_notebook(
                entry.notebook, executed, entry.parameters, kernel_name="python3", cwd=root, progress_bar=False,
                request_save_on_cell_execute=False, shutdown_kernel="immediate", **options,
            )  # fmt: skip
        except papermill.PapermillExecutionError as error:
            cells = json.loads(entry.notebook.read_bytes())["cells"]
            number = next(
                (i for i, cell in enumerate(cells, 1) if "".join(cell["source"]) == error.source), error.cell_index
            )
            first_line = error.source.partition("\n")[0]
            return (
                f"cell {number} (`{first_line}`): {error.ename}: {error.evalue}\n  See {executed.relative_to(root)}",
                0,
            )
        except RuntimeError as error:  # the kernel died
            return f"its kernel: {error}", 0
        made = {path.name: path for path in Path(scratch).iterdir() if path.suffix[1:] in (*FORMATS, "csv")}
        if not entry.overridden and (missing := sorted(set(entry.expected(formats)) - made.keys())):
            return f"its end: it did not make {', '.join(missing)}", 0
        for name, path in made.items():
            with files.replacing(root / "figures" / name) as temporary:
                shutil.copyfile(path, temporary)
    return None, time.monotonic() - started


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
    for kind in set(formats) - set(FORMATS):
        raise unknown("figure format", kind, FORMATS)
    root = find_root(MANIFEST)
    entries, data = read_manifest(root), data_for(root, data)
    chosen, shared, stamps = _selected(entries, names, overrides), _shared_inputs(data), root / "figures" / ".build"
    files.check_writable(stamps)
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
    outcomes = parallel.in_order(_execute, [(entry, root, data, formats) for entry in stale], jobs, len(stale))
    for entry, (problem, seconds) in zip(stale, outcomes, strict=True):
        if problem:
            failed += 1
            print(f"{entry.name}: {entry.notebook.name} failed at {problem}", file=sys.stderr)
            continue
        print(f"{entry.name}: built in {seconds:.0f} s", flush=True)
        for path, text in (stamp(entry, kind) for kind in {"svg", *formats}):
            path.write_text(text)
    _write_gallery(root, entries)
    print(f"{len(stale) - failed} built, {len(chosen) - len(stale)} up to date, {failed} failed. See figures/README.md")
    return not failed
