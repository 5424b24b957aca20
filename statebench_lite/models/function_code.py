"""The fingerprint of a function that serves as a model: its code and its settings, not its state.

Unlike a layer, such a function often counts its calls, fills a cache or holds a client. And it is
read from bytecode, since a lambda's source is the whole line around it, and a file can be edited
after it was imported.
"""

import dis
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from statebench_lite.models.fingerprints import code_objects, is_users
from statebench_lite.records import digest

_CHANGING_METHODS = {
    *("append", "extend", "insert", "add", "update", "setdefault", "sort", "reverse"),
    *("pop", "popitem", "remove", "discard", "clear"),
}
_READS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR")
_REBINDS = ("STORE_GLOBAL", "STORE_ATTR")
_CONSTRUCTORS = ("__init__", "__post_init__")


def _changed_names(code: CodeType) -> Iterator[str]:
    """The outer variables and attributes that this code assigns to, stores into or appends to."""
    # The steps of an expression such as `self.calls.append` all begin at one place in the source.
    last_read: dict[object, str] = {}
    for step in dis.get_instructions(code):
        place = step.positions and (step.positions.lineno, step.positions.col_offset)
        is_attribute = step.opname in ("LOAD_ATTR", "LOAD_METHOD")
        is_subscript = step.opname in ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")
        if is_subscript or (is_attribute and step.argval in _CHANGING_METHODS):
            yield last_read.get(place, "")
        elif step.opname in _REBINDS or (
            step.opname == "STORE_DEREF" and step.argval in code.co_freevars
        ):
            yield step.argval
        elif step.opname in _READS:
            last_read[place] = step.argval


def _outer_values(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """What a function's closure holds, and the globals that it names."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # nothing was assigned to it yet
            yield name, cell.cell_contents
    names = {
        step.argval
        for code in code_objects(function.__code__)
        for step in dis.get_instructions(code)
        if step.opname == "LOAD_GLOBAL"
    }
    yield from ((x, function.__globals__[x]) for x in sorted(names & function.__globals__.keys()))


class FunctionCode:
    """`fingerprint` covers all that the function reaches, apart from the names in `left_out`."""

    def __init__(self, function: object) -> None:
        self._root: str | None = None  # the package of the first function that is met
        self._state: set[str] = set()
        for _ in range(2):  # the first pass learns what the code changes
            self._seen: dict[int, object] = {}  # holding them keeps their ids from being reused
            self.left_out: set[str] = set()
            self.fingerprint = digest(*self._parts(function, type(function).__name__), size=8)

    def _is_users(self, thing: type | ModuleType) -> bool:
        name = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
        return not name.startswith("statebench_lite") and is_users(thing, self._root or "")

    def _named(self, values: Iterable[tuple[str, Any]]) -> Iterator[str]:
        for name, value in values:
            if name in self._state:
                self.left_out.add(name)
            else:
                yield name
                yield from self._parts(value, name)

    def _parts(self, thing: Any, name: str) -> Iterator[str]:
        kind = type(thing)
        yield kind.__name__
        if kind in (dict, list) or isinstance(thing, tuple):
            if isinstance(thing, tuple) or self._is_new(thing):
                for part in (*thing, *thing.values()) if kind is dict else thing:
                    yield from self._parts(part, name)
            yield "end"
        elif isinstance(thing, set | frozenset):
            yield from sorted(digest(*self._parts(part, name)) for part in thing)
        elif isinstance(thing, CodeType):
            yield repr((thing.co_code, thing.co_exceptiontable, thing.co_names, thing.co_varnames))
            yield from self._parts(thing.co_consts, name)
        elif isinstance(thing, FunctionType):
            yield from self._function(thing)
        elif isinstance(thing, MethodType):
            yield from self._parts([thing.__func__, thing.__self__], name)
        elif isinstance(thing, partial):
            yield from self._parts([thing.func, thing.args], name)
            yield from self._named(thing.keywords.items())
        elif isinstance(thing, property):
            yield from self._parts(thing.fget, name)
        elif isinstance(thing, type | ModuleType):
            yield thing.__name__
            if isinstance(thing, type) and self._is_users(thing) and self._is_new(thing):
                yield from self._parts(thing.__bases__, name)
                yield from self._attributes(vars(thing))
        else:
            yield from self._instance(thing, name)

    def _is_new(self, thing: object) -> bool:
        is_new = id(thing) not in self._seen
        self._seen[id(thing)] = thing
        return is_new

    def _attributes(self, own: Mapping[str, Any]) -> Iterator[str]:
        return self._named(
            (name, value)
            for name, value in own.items()
            if callable(value) or not name.startswith(("__", "_abc_"))
        )

    def _function(self, function: FunctionType) -> Iterator[str]:
        home = function.__globals__.get("__name__", "")  # `__module__` may be a wrapped function's
        self._root = self._root or home.partition(".")[0]
        if not self._is_users(sys.modules.get(home) or ModuleType("__main__")):
            yield function.__qualname__
            yield from self._parts(getattr(function, "__wrapped__", None), function.__name__)
            return
        if not self._is_new(function):
            return
        codes = list(code_objects(function.__code__))
        if function.__name__ not in _CONSTRUCTORS:
            self._state.update(name for code in codes for name in _changed_names(code))
        yield from self._parts(function.__code__, function.__name__)
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        yield from self._parts(defaults, f"a default of {function.__name__}")
        attributes = sorted({name for code in codes for name in code.co_names})
        for name, value in _outer_values(function):
            yield from self._named([(name, value)])
            if isinstance(value, ModuleType) and self._is_users(value):
                yield from self._named((x, vars(value)[x]) for x in attributes if x in vars(value))

    def _instance(self, thing: Any, name: str) -> Iterator[str]:
        kind = type(thing)
        if inspect.getattr_static(thing, "__wrapped__", None):  # a cache, or a static method
            yield from self._parts(thing.__wrapped__, name)
        elif kind.__hash__ not in (None, object.__hash__) and " at 0x" not in repr(thing):
            yield repr(thing)  # a value, such as a number, a text, a path or a pattern
            yield from self._parts(kind, name)
        elif kind is SimpleNamespace or self._is_users(kind):
            if self._is_new(thing):
                slots = {x: getattr(thing, x, None) for x in getattr(kind, "__slots__", ())}
                yield from self._parts(kind, name)
                yield from self._attributes(slots | getattr(thing, "__dict__", {}))
        elif thing is not None and not inspect.isdatadescriptor(thing):
            self.left_out.add(name)  # a library's object, such as a client or a network
