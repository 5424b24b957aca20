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
from statebench_lite.files import MANIFEST, read_text
from statebench_lite.readable import parts_of
from statebench_lite.records import Row

FORMATS = ("svg", "png", "pdf", "tex", "html")
_KEYS = ("notebook", "group", "parameters", "each", "outputs", "tables", "also", "primer", "prose")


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
    group: str = ""  # its heading in the gallery
    also: list[str] = field(default_factory=list)  # the entries that its name builds too
    primer: bool = False  # whether its page opens with traces to step through
    prose: bool = True  # whether its page has the notebook's fixed prose
    overridden: Row = field(default_factory=dict)  # the parameters that the command line gave
    batch: Row = field(default_factory=dict)  # this run's values from `each`
    only: list[str] = field(default_factory=list)  # what was asked for, unless that is everything

    @property
    def suffix(self) -> str:
        """What a run of a batch adds to its files' names."""
        texts = (re.sub(r"[^\w.+±]+", "-", shown(value)) for value in self.batch.values())
        return "".join(f"-{text.strip('-.')[-60:] or 'none'}" for text in texts)

    def expected(self, formats: list[str]) -> list[str]:
        """The files that this run must write."""
        numbers = ["csv", *(["tex", "caption.tex"] if "tex" in formats else [])]
        pictures = ["svg", *(kind for kind in formats if kind in ("png", "pdf"))]
        return [
            f"{name}{self.suffix}.{kind}"
            for name in self.only or self.outputs + self.tables
            for kind in (pictures + numbers if name in self.outputs else numbers)
        ]


def shown(value: Any) -> str:
    """A parameter's value as the command line would give it."""
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def in_words(parameters: Row) -> str:
    """Parameters as `a = 1; b = x, y`."""
    return "; ".join(f"{key} = {shown(value)}" for key, value in parameters.items())


def _defaults(cells: list[Row]) -> Row:
    """The names that the parameters cell sets. One that it computes has the default None."""
    tagged = (cell for cell in cells if "parameters" in cell["metadata"].get("tags", []))
    defaults: Row = {}
    for node in ast.parse("\n".join("".join(cell["source"]) for cell in tagged)).body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            name = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
            defaults[name] = None
            with contextlib.suppress(ValueError):
                defaults[name] = ast.literal_eval(node.value)
    return defaults


def _checked(key: str, value: Any, defaults: Row) -> Any:
    """A value of the manifest. One name may stand for a list of one."""
    check_choice("parameter", key, defaults)
    default = defaults[key]
    value = _as_list(value) if isinstance(default, list) else value
    kind = int | float if type(default) is float else type(default)
    if default is not None and not isinstance(value, kind):
        raise InputError(f"the parameter {key} is like {default!r}, not {value!r}")
    return value


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _read_entry(root: Path, name: str, settings: Any) -> Entry:
    if not isinstance(settings, dict) or "notebook" not in settings:
        raise InputError("it names no notebook")
    for key in settings:
        check_choice("key", key, _KEYS)
    path = root / "notebooks" / settings["notebook"]
    cells = json.loads(path.read_bytes())["cells"]
    defaults, title = _defaults(cells), "".join(cells[0]["source"]).partition("\n")[0].lstrip("# ")
    given = settings.get("parameters", {}).items()
    parameters = {key: _checked(key, value, defaults) for key, value in given}
    each = {}
    for key, values in settings.get("each", {}).items():
        if not isinstance(values, list) or not values:
            raise InputError(f'each takes a list of values, as in each = {{ {key} = ["a", "b"] }}')
        each[key] = [_checked(key, value, defaults) for value in values]
    outputs, tables, also = (_as_list(settings.get(x, [])) for x in ("outputs", "tables", "also"))
    group = settings.get("group", "")
    if not all(isinstance(text, str) for text in (group, *outputs, *tables)):
        raise InputError("the group and the names of outputs and tables must be texts in quotes")
    page = {key: settings[key] for key in ("primer", "prose") if key in settings}
    if not all(isinstance(value, bool) for value in page.values()):
        raise InputError("primer and prose are true or false")
    return Entry(
        name, path, title, defaults, parameters, outputs, tables, each, group, also, **page
    )


def read_manifest(root: Path) -> list[Entry]:
    """The entries of the workspace `root`, in their order."""
    entries, place, text = [], MANIFEST, read_text(root / MANIFEST, "list of figures")
    try:
        for name, settings in tomllib.loads(text).items():
            place = f"{MANIFEST}, [{name}]"
            entries.append(_read_entry(root, name, settings))
    except (ValueError, SyntaxError, LookupError, TypeError, AttributeError, OSError) as error:
        raise InputError(f"{place}: {error}") from None
    return entries


def typed(key: str, text: str, default: Any) -> Any:
    """`text` as a value of the default's type. A list is `a,b` or `[a, b]`."""
    if isinstance(default, list):
        return [typed(key, part, default[0] if default else "") for part in parts_of(text)]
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


def _plain(name: str) -> str:
    return name.casefold().replace("-", "")


def _named(entries: list[Entry], names: list[str]) -> list[Entry]:
    """A name is an entry, or else one figure or table, whose capitals and hyphens do not matter."""
    names = names + [other for entry in entries if entry.name in names for other in entry.also]
    made = [name for entry in entries for name in entry.outputs + entry.tables]
    single = set()
    for name in set(names) - {entry.name for entry in entries}:
        if not (meant := [own for own in made if _plain(own) == _plain(name)]):
            raise unknown("figure", name, [*(entry.name for entry in entries), *made])
        single.add(name if name in meant else meant[0])
    chosen = []
    for entry in entries:
        if not names or entry.name in names:
            chosen.append(replace(entry))
        elif only := [name for name in entry.outputs + entry.tables if name in single]:
            chosen.append(replace(entry, only=only))
    return chosen


def selected(
    entries: list[Entry], names: list[str], overrides: dict[str, str], each: dict[str, str]
) -> list[Entry]:
    """The named entries with the command line's parameters, once for each run of a batch."""
    chosen = _named(entries, names)
    known = sorted({name for entry in chosen for name in entry.defaults})
    for key in (*overrides, *each):
        check_choice("parameter", key, known)
    for key in overrides.keys() & each.keys():
        raise InputError(f"{key} is given both by -p and by --each")
    for entry in chosen:
        own = entry.defaults
        entry.overridden = {
            key: typed(key, text, own[key]) for key, text in overrides.items() if key in own
        }
        entry.parameters = entry.parameters | entry.overridden
        entry.each = {key: values for key, values in entry.each.items() if key not in overrides}
        for key in (key for key in each if key in own):
            values = [typed(key, text.strip(), own[key]) for text in each[key].split(",")]
            entry.each[key] = entry.overridden[key] = values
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
