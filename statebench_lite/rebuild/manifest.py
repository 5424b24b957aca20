"""Reads `figures/figures.toml`, and checks names and parameters against the notebooks."""

import ast
import contextlib
import json
import re
import tomllib
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from statebench_lite.errors import InputError, check_choice, unknown
from statebench_lite.files import MANIFEST
from statebench_lite.records import Row

FORMATS = ("svg", "png", "pdf", "tex", "html")


@dataclass
class Entry:
    """One run of a notebook."""

    name: str
    notebook: Path
    title: str
    defaults: Row
    parameters: Row
    outputs: list[str]
    tables: list[str]
    each: dict[str, list[Any]] = field(default_factory=dict)
    overridden: Row = field(default_factory=dict)  # the parameters that the command line gave
    batch: Row = field(default_factory=dict)  # this run's values from `each`

    @property
    def suffix(self) -> str:
        """What a run of a batch adds to its files' names."""
        slugs = (
            re.sub(r"[^\w.+±]+", "-", shown(value)).strip("-.")[-60:]
            for value in self.batch.values()
        )
        return "".join(f"-{slug or 'none'}" for slug in slugs)

    def expected(self, formats: list[str]) -> list[str]:
        kinds = dict.fromkeys(kind for kind in ["svg", *formats] if kind not in ("tex", "html"))
        numbers = ["csv", "tex"] if "tex" in formats else ["csv"]
        pictures = [f"{name}{self.suffix}.{kind}" for name in self.outputs for kind in kinds]
        return pictures + [
            f"{name}{self.suffix}.{kind}" for name in self.outputs + self.tables for kind in numbers
        ]


def shown(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _defaults(cells: list[Row]) -> Row:
    code = "\n".join(
        "".join(cell["source"])
        for cell in cells
        if "parameters" in cell["metadata"].get("tags", [])
    )
    defaults = {}
    for node in ast.parse(code).body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            defaults[ast.unparse(target)] = ast.literal_eval(node.value)
    return defaults


def _checked(key: str, value: Any, defaults: Row) -> Any:
    """A value of the manifest. One name may stand for a list of one."""
    check_choice("parameter", key, defaults)
    default = defaults[key]
    value = [value] if isinstance(default, list) and not isinstance(value, list) else value
    if default is not None and not isinstance(
        value, int | float if type(default) is float else type(default)
    ):
        raise InputError(f"the parameter {key} is like {default!r}, not {value!r}")
    return value


def _read_entry(root: Path, name: str, settings: Any) -> Entry:
    if not isinstance(settings, dict) or "notebook" not in settings:
        raise InputError("it names no notebook")
    for key in settings:
        check_choice("key", key, ("notebook", "parameters", "each", "outputs", "tables"))
    path = root / "notebooks" / settings["notebook"]
    cells = json.loads(path.read_bytes())["cells"]
    defaults, title = _defaults(cells), "".join(cells[0]["source"]).partition("\n")[0].lstrip("# ")
    parameters = {
        key: _checked(key, value, defaults) for key, value in settings.get("parameters", {}).items()
    }
    each = {}
    for key, values in settings.get("each", {}).items():
        if not isinstance(values, list) or not values:
            raise InputError(f'each takes a list of values, as in each = {{ {key} = ["a", "b"] }}')
        each[key] = [_checked(key, value, defaults) for value in values]
    outputs, tables = (
        [names] if isinstance(names := settings.get(key, []), str) else list(names)
        for key in ("outputs", "tables")
    )
    return Entry(name, path, title, defaults, parameters, outputs, tables, each)


def read_manifest(root: Path) -> list[Entry]:
    entries, place = [], MANIFEST
    try:
        for name, settings in tomllib.loads((root / MANIFEST).read_text("utf-8-sig")).items():
            place = f"{MANIFEST}, [{name}]"
            entries.append(_read_entry(root, name, settings))
    except (
        ValueError,
        SyntaxError,
        KeyError,
        TypeError,
        IndexError,
        AttributeError,
        OSError,
    ) as error:
        raise InputError(f"{place}: {error}") from None
    return entries


def typed(key: str, text: str, default: Any) -> Any:
    """`text` as a value of the default's type. A list is `a,b` or `[a, b]`."""
    if isinstance(default, list):
        inner = (
            text.strip()[1:-1]
            if text.strip().startswith("[") and text.strip().endswith("]")
            else text
        )
        parts = [part.strip().strip("'\"") for part in inner.split(",") if part.strip()]
        return [typed(key, part, default[0] if default else "") for part in parts]
    try:
        if isinstance(default, bool):
            return {"true": True, "false": False}[text.lower()]
        if default is None:  # its type is not known, so it is read as TOML would read it
            with contextlib.suppress(ValueError):
                return json.loads(text)
        return type(default)(text) if isinstance(default, int | float) else text
    except (KeyError, ValueError):
        kind = {bool: "true or false", int: "a whole number", float: "a number"}[type(default)]
        raise InputError(f"the parameter {key} takes {kind}, not {text!r}") from None


def _aliases(entry: Entry) -> set[str]:
    """The entry's name, its figures' names, and their labels in the report, such as T1."""
    made = entry.outputs + entry.tables
    return {
        entry.name,
        *made,
        *(label for name in made if re.fullmatch(r"[A-Z]\d+", label := name.split("-")[0])),
    }


def selected(
    entries: list[Entry], names: list[str], overrides: dict[str, str], each: dict[str, str]
) -> list[Entry]:
    """The chosen entries with the command line's parameters, once for each run of their batches."""
    for name in set(names).difference(*map(_aliases, entries)):
        raise unknown("figure", name, [entry.name for entry in entries])
    chosen = [replace(entry) for entry in entries if not names or _aliases(entry) & set(names)]
    for key in {*overrides, *each} - {name for entry in chosen for name in entry.defaults}:
        raise unknown(
            "parameter", key, sorted({name for entry in chosen for name in entry.defaults})
        )
    for key in overrides.keys() & each.keys():
        raise InputError(f"{key} is given both by -p and by --each")
    for entry in chosen:
        own = entry.defaults
        entry.overridden = {
            key: typed(key, text, own[key]) for key, text in overrides.items() if key in own
        }
        entry.parameters = entry.parameters | entry.overridden
        entry.each = {key: values for key, values in entry.each.items() if key not in overrides}
        for key in each.keys() & own.keys():
            entry.each[key] = entry.overridden[key] = [
                typed(key, text.strip(), own[key]) for text in each[key].split(",")
            ]
    return expanded(chosen)


def expanded(entries: list[Entry]) -> list[Entry]:
    """One entry for each run. Two that would write the same file are refused."""
    runs = []
    writers: dict[str, str] = {}
    for entry in entries:
        for values in product(*entry.each.values()):
            batch = dict(zip(entry.each, values, strict=True))
            run = replace(entry, parameters=entry.parameters | batch, batch=batch, each={})
            run.name += run.suffix
            for file in run.expected([]):
                if file.casefold() in writers:  # some file systems ignore case
                    raise InputError(
                        f"[{writers[file.casefold()]}] and [{run.name}] would both write {file}. "
                        "Make them one entry with `each`, whose runs get names of their own"
                    )
                writers[file.casefold()] = run.name
            runs.append(run)
    return runs
