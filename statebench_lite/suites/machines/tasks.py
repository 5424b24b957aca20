"""`sb.machine`: a standard task by its name, or a user's own from functions or from a file."""

import ast
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from statebench_lite.errors import InputError, unknown
from statebench_lite.files import run_file
from statebench_lite.records import clean_name, known_family
from statebench_lite.suites.machines.machine import Machine
from statebench_lite.suites.machines.standard import TASKS, standard
from statebench_lite.suites.machines.tabulation import Function, tabulate

_NOT_GIVEN: Any = object()  # None is a fine state


def machine(
    task: str | Machine | None = None,
    *,
    start: Any = _NOT_GIVEN,
    actions: Mapping[Any, Function] | None = None,
    output: Function = str,
    name: str | None = None,
) -> Machine:
    """A state machine as a task: a standard one, the one that `FILE.py:NAME` names, or a new one.

    sb.machine("S3")
    sb.machine(start=0, actions={"up": lambda n: (n + 1) % 6}, output=lambda n: n % 2, name="odd")

    Each action maps a state to the next. The answer is the text of `output` of the last state.
    """
    if task is None:
        return _own(start, actions, output, name)
    if start is not _NOT_GIVEN or actions is not None or output is not str or name is not None:
        raise InputError("give either a task, or start=, actions=, output= and name=, but not both")
    if isinstance(task, Machine):
        return task
    if not isinstance(task, str):
        raise InputError(f"a task is a name, FILE.py:NAME or a result of sb.machine, not {task!r}")
    if ":" in task or task.endswith(".py"):
        return _from_file(task)
    spellings = {known.lower(): known for known in TASKS}
    if known := spellings.get(task.strip().lower().replace("_", "-").replace("×", "x")):
        return standard(known)
    raise unknown("task", task, [*TASKS, "FILE.py:NAME"])


def _text(value: Any) -> str:
    if isinstance(value, set | frozenset):  # their order differs between processes
        value = f"{{{', '.join(sorted(map(_text, value)))}}}" if value else ""
    if " at 0x" in str(value):
        raise ValueError(f"{value} has no text that a model could give")
    return _with_sorted_sets(str(value)) or "(empty)"


def _with_sorted_sets(text: str) -> str:
    """For the text of a tuple or a record that holds sets."""
    if "frozenset({" not in text:
        return text
    try:
        tree = ast.parse(text)
    except SyntaxError:
        raise ValueError("its text holds a set, whose order may change. Sort the set") from None
    for node in reversed(list(ast.walk(tree))):  # the innermost first
        if isinstance(node, ast.Set):
            node.elts.sort(key=ast.unparse)
    return ast.unparse(tree)


def _own(start: Any, actions: Any, output: Function, name: str | None) -> Machine:
    if start is _NOT_GIVEN or not isinstance(actions, Mapping) or not actions:
        raise InputError(
            "a machine needs start=, a state, and actions=, a dictionary from names to functions"
        )
    named = {clean_name(str(key)): action for key, action in actions.items()}
    if len(named) < len(actions) or "" in named:
        raise InputError(f"each action needs a name of its own, but they are {list(actions)}")
    if name is not None and (not clean_name(str(name)) or known_family(str(name))):
        raise InputError(f"a machine's name must not be empty or a family of traces: {name!r}")
    made = tabulate(
        "", start, named, _text if output is str else lambda state: _text(output(state))
    )
    return replace(made, name=clean_name(str(name or f"machine-{made.fingerprint}")))


def _from_file(spec: str) -> Machine:
    file, _, name = spec.rpartition(":")
    if not Path(file).expanduser().is_file():
        raise InputError(f"a task of your own is FILE.py:NAME, and {spec} names no such file")
    machines = {key: value for key, value in run_file(file).items() if isinstance(value, Machine)}
    if name not in machines:
        raise unknown(f"machine in {file}", name, machines)
    return machines[name]
