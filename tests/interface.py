"""Lists what a program can depend on. In a release's checkout, it prints its `interface.json`."""

import inspect
import json
import tempfile
from importlib import import_module
from pathlib import Path

import typer

import statebench_lite as sb
from statebench_lite import cli
from statebench_lite.rebuild.manifest import read_manifest

MODULES = ("charts", "report", "stats", "widgets", "suites.traces.algebra", "suites.traces.tables")


def _is_ours(value):
    is_error = isinstance(value, type) and issubclass(value, Exception)
    return (
        callable(value)
        and not is_error
        and getattr(value, "__module__", "").startswith("statebench_lite")
    )


def _parameters(function):
    """In order. A star marks one that can only be passed by name, and `!` one that is needed."""
    names = []
    for one in inspect.signature(function).parameters.values():
        if one.kind == one.VAR_KEYWORD:
            names.append("**")
        elif one.name != "self":
            needed = one.default is one.empty and one.kind != one.VAR_POSITIONAL
            names.append(
                f"{'*' if one.kind == one.KEYWORD_ONLY else ''}{one.name}{'!' if needed else ''}"
            )
    return names


def _callables():
    named = {name: getattr(sb, name) for name in dir(sb) if name not in MODULES}
    for module in MODULES:
        own = import_module(f"statebench_lite.{module}")
        defined = [
            name
            for name, value in vars(own).items()
            if getattr(value, "__module__", "") == own.__name__
        ]
        named |= {
            f"{module}.{name}": getattr(own, name)
            for name in getattr(own, "__all__", defined)
            if name[0] != "_"
        }
    with tempfile.TemporaryDirectory() as folder:
        classes = {
            "Database": type(sb.open(folder)),
            "Trace": sb.Trace,
            "Rendering": type(sb.traces()["periodic"].render()),
        }
    for title, kind in classes.items():
        named |= {f"{title}.{name}": getattr(kind, name) for name in dir(kind) if name[0] != "_"}
    return {name: _parameters(value) if _is_ours(value) else [] for name, value in named.items()}


def interface(root):
    commands = typer.main.get_command(cli.app).commands
    with tempfile.TemporaryDirectory() as folder:
        views = {
            view: sb.open(folder).sql(f"describe {view}")
            for view in ("runs", "items", "results", "counts")
        }
    notebooks = {}
    for path in sorted((root / "notebooks").glob("*.ipynb")):
        (cell,) = (
            x
            for x in json.loads(path.read_bytes())["cells"]
            if "parameters" in x["metadata"].get("tags", [])
        )
        exec("".join(cell["source"]), {}, parameters := {})
        notebooks[path.name] = [name for name in parameters if name[0] != "_"]
    return {
        "callables": _callables(),
        "commands": {
            name: [flag for one in x.params for flag in (*one.opts, *one.secondary_opts)]
            for name, x in commands.items()
        },
        "views": {
            view: [" ".join(row) for row in x["column_name", "column_type"].rows()]
            for view, x in views.items()
        },
        "notebooks": notebooks,
        "figures": {entry.name: entry.outputs + entry.tables for entry in read_manifest(root)},
    }


if __name__ == "__main__":
    sections = (
        f' "{title}": {{\n'
        + ",\n".join(f"  {json.dumps(name)}: {json.dumps(x)}" for name, x in own.items())
        + "\n }"
        for title, own in interface(Path.cwd()).items()
    )
    print("{\n" + ",\n".join(sections) + "\n}")
