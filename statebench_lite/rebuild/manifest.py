"""Reads `figures/figures.toml`, and checks names and parameters against the notebooks."""

import ast
import json
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from statebench_lite.errors import InputError, check_choice, unknown
from statebench_lite.records import Row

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
    for key in settings:
        check_choice("key", key, keys)
    path = root / "notebooks" / settings["notebook"]
    cells = json.loads(path.read_bytes())["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if "parameters" in cell["metadata"].get("tags", []))
    assignments = [node for node in ast.parse(code).body if isinstance(node, ast.Assign)]
    defaults = {ast.unparse(node.targets[0]): ast.literal_eval(node.value) for node in assignments}
    parameters = settings.get("parameters", {})
    for key, value in parameters.items():
        check_choice("parameter", key, defaults)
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


def selected(entries: list[Entry], names: list[str], overrides: dict[str, str]) -> list[Entry]:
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
