"""The sensitivity of a real Python function: the share of its variables that are live, on average.

The method is the report's: github.com/allenai/sensitivity-estimate. `docs/traces.md` describes it.
"""

import ast
import json
import math
import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from textwrap import dedent
from typing import Any, NamedTuple

from statebench_lite.errors import InputError, check_range, warn
from statebench_lite.readable import html_table

_SHOWN_LINES = 60
Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass
class _Effect:
    writes: set[str] = field(default_factory=set)
    reads: set[str] = field(default_factory=set)
    returns: bool = False


class Line(NamedTuple):
    """One executed line."""

    number: int
    text: str
    live: tuple[str, ...]  # the variables that the result depends on, just before this line


@dataclass(repr=False)
class CodeSensitivity:
    """The result of `sb.code_sensitivity`. `warnings` say what the method could not see."""

    variables: tuple[str, ...]
    lines: list[Line]  # as executed, less those that neither read nor write
    result: str
    returned: bool = True  # a value other than None
    warnings: list[str] = field(default_factory=list)

    @property
    def sensitivity_coverage(self) -> float:
        """The mean share of live variables, or NaN where there was nothing to measure."""
        cells = len(self.lines) * len(self.variables)
        live = sum(len(line.live) for line in self.lines)
        return live / cells if cells and (live or self.returned) else math.nan

    def __repr__(self) -> str:
        counts = f"{len(self.variables)} variables, {len(self.lines):,} lines executed"
        coverage = self.sensitivity_coverage
        shown = "could not be measured" if math.isnan(coverage) else f"{coverage:.2f}"
        warnings = "".join(f". Warning: {text}" for text in self.warnings)
        return f"Sensitivity coverage {shown}: {counts}, result {self.result}{warnings}"

    def _repr_html_(self) -> str:
        rows = [
            [line.number, line.text, *("●" if name in line.live else "" for name in self.variables)]
            for line in self.lines[-_SHOWN_LINES:]
        ]
        as_code = "text-align:left;white-space:pre;font-family:monospace"
        table = html_table(["line", "", *self.variables], rows, style=as_code)
        cut = f" The last {_SHOWN_LINES} are shown." if len(self.lines) > _SHOWN_LINES else ""
        return f"<p>{escape(repr(self))}.{cut}</p>{table}"


def _names(*nodes: ast.AST | None) -> set[str]:
    return {
        part.id for node in nodes if node for part in ast.walk(node) if isinstance(part, ast.Name)
    }


def _base(node: ast.AST) -> set[str]:
    """The `x` of `x[i].a`."""
    while isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return {node.id} if isinstance(node, ast.Name) else set()


def _store(effect: _Effect, target: ast.AST) -> None:
    if isinstance(target, ast.Tuple | ast.List):
        for part in target.elts:
            _store(effect, part)
    elif isinstance(target, ast.Starred):
        _store(effect, target.value)
    else:
        effect.writes |= _base(target)
        effect.reads |= set() if isinstance(target, ast.Name) else _base(target)


def _add(effect: _Effect, node: ast.AST) -> None:
    """Adds what one statement writes and reads, apart from the statements inside it."""
    match node:
        case (
            ast.Assign(targets, value)
            | ast.For(target=targets, iter=value)
            | ast.AnnAssign(target=targets, value=value)
        ):
            for target in targets if isinstance(targets, list) else [targets]:
                _store(effect, target)
            effect.reads |= _names(value)
        case ast.AugAssign(target=target, value=value):
            _store(effect, target)
            effect.reads |= _names(value) | _base(target)
        case ast.Delete(targets):
            for target in targets:
                _store(effect, target)
        case ast.Expr(value):
            calls = [part.func for part in ast.walk(value) if isinstance(part, ast.Call)]
            receivers = (_base(call.value) for call in calls if isinstance(call, ast.Attribute))
            effect.writes.update(*receivers)
            effect.reads |= _names(value)
        case ast.With(items):
            for item in items:
                bound = [item.optional_vars] if item.optional_vars else []
                _add(effect, ast.Assign(bound, item.context_expr))
        case ast.If(test) | ast.While(test) | ast.Match(test):
            effect.reads |= _names(test)
        case ast.Assert() | ast.Raise() | ast.Return():
            effect.reads |= _names(node)
            effect.returns |= isinstance(node, ast.Return)
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            effect.writes.add(name)
            effect.reads |= _names(node)
        case ast.ExceptHandler(name=str(name)):
            effect.writes.add(name)


def _statements(node: ast.AST) -> Iterator[ast.stmt | ast.ExceptHandler]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt | ast.ExceptHandler):
            yield child
        if not isinstance(child, Function | ast.ClassDef | ast.expr):
            yield from _statements(child)


def _called_function(source: str, call: str) -> Function:
    try:
        module = ast.parse(source, "the source")
        expression = ast.parse(call, "the call", "eval").body
    except SyntaxError as error:
        problem = f"{error.filename}, line {error.lineno}: {error.msg}"
        if "unterminated string" in error.msg:
            problem += ". If it was pasted between quotes, put r before them, so that \\n stays"
        raise InputError(problem) from None
    functions = {node.name: node for node in module.body if isinstance(node, Function)}
    called = [ast.unparse(node.func) for node in ast.walk(expression) if isinstance(node, ast.Call)]
    if not (name := next((name for name in called if name in functions), None)):
        raise InputError(
            "the call must use a function of the source "
            f"({', '.join(functions) or 'it defines none'}), as in f([1, 2])"
        )
    return functions[name]


def _run(task: dict[str, object], seconds: float, python: str) -> dict[str, Any]:
    command = [python, "-P", str(Path(__file__).with_name("worker.py"))]
    steady = os.environ | {"PYTHONHASHSEED": "0"}  # the order of a set can decide which lines run
    try:
        done = subprocess.run(
            command,
            input=json.dumps(task),
            capture_output=True,
            text=True,
            timeout=seconds,
            env=steady,
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"the call did not finish within {seconds:g} seconds") from None
    except OSError as error:
        raise InputError(f"cannot run {python}: {error.strerror}") from None
    if not done.stdout:
        raise InputError(
            f"the call ended its process, or {python} did. {done.stderr[:300]}".strip()
        )
    outcome = json.loads(done.stdout)
    if "error" in outcome:
        raise InputError(outcome["error"])
    return outcome


def _blind_spots(found: CodeSensitivity, function: Function, printed: bool) -> Iterator[str]:
    """The method sees only data that reaches a `return` by name, so a zero is never plain."""
    if not found.lines:
        yield "no line of the function that reads or writes anything was run"
    elif not found.variables:
        yield "the function has no variables to measure"
    elif math.isnan(found.sensitivity_coverage):
        yield (
            "the function returned nothing, and the method follows only what is returned. "
            "Return what it prints, yields or changes"
        )
    elif not found.sensitivity_coverage:
        yield (
            "no variable's data reaches the returned value, so the method gives 0. It does not see "
            "what a branch decides, or what the function prints or changes"
        )
    elif printed:
        yield "the method does not follow what the function prints, so this coverage may be too low"
    if any(isinstance(x, ast.Yield | ast.YieldFrom | ast.NamedExpr) for x in ast.walk(function)):
        yield "the method does not follow values through `yield` or `:=`, so it may miss variables"


def code_sensitivity(
    source: str,
    call: str,
    *,
    seconds: float = 5,
    most_lines: int = 200_000,
    python: str = sys.executable,
) -> CodeSensitivity:
    """Runs `call` on `source` in another process, and finds the live variables at each line.

    The code runs with your rights, so pass only code that you trust. `python` names another
    interpreter to run it in.

        sb.code_sensitivity("def f(xs):\\n    total = sum(xs)\\n    return total", "f([1, 2])")
    """
    check_range("seconds", seconds, 0.01, 86_400)
    source, call = dedent(source.lstrip("\ufeff")), call.strip()
    function = _called_function(source, call)
    effects: dict[int, _Effect] = defaultdict(_Effect)
    for statement in _statements(function):
        _add(effects[statement.lineno], statement)
    task = {"source": source, "call": call, "name": function.name, "most_lines": most_lines}
    outcome = _run(task, seconds, python)
    counted = [number for number in outcome["lines"] if effects[number] != _Effect()]
    parameters = [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
    written = [name for number in counted for name in sorted(effects[number].writes)]
    variables = tuple(dict.fromkeys(parameters + written))

    texts, lines = re.split(r"\r\n?|\n", source), []
    live: set[str] = set()
    for number in reversed(counted):
        effect = effects[number]
        if effect.returns:
            live |= effect.reads
        elif effect.writes & live:
            live = live - effect.writes | effect.reads
        alive = tuple(name for name in variables if name in live)
        lines.append(Line(number, texts[number - 1], alive))
    found = CodeSensitivity(variables, lines[::-1], outcome["result"], outcome["returned"])
    found.warnings += _blind_spots(found, function, outcome["printed"])
    for text in found.warnings:
        warn(text)
    return found
