"""Tells when a user's code has been edited, so that its old results are not reused."""

import dis
import inspect
import sys
import textwrap
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, ModuleType

from statebench_lite.records import digest


def fingerprint(code: object) -> str:
    """A hash of a layer's code, and of the user's functions, classes and constants it names."""
    return digest(*_parts(code, set()), size=8)


def is_users(thing: type | FunctionType | ModuleType, root: str) -> bool:
    """Installed libraries are left out, unless the code itself comes from one."""
    name = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__ or ""
    package, file = name.partition(".")[0], getattr(sys.modules.get(name), "__file__", None) or ""
    return package == root or not (
        package in sys.stdlib_module_names or "-packages" in file or package == "torch"
    )


def _parts(thing: object, seen: set[int], root: str = "") -> Iterator[str]:
    thing = inspect.unwrap(thing) if callable(thing) else thing
    if isinstance(thing, type | FunctionType):
        root = root or thing.__module__.partition(".")[0]
        yield thing.__name__
        if id(thing) in seen or not is_users(thing, root):
            return
        seen.add(id(thing))
    inner: list[object] = []
    if isinstance(thing, type):
        own = {
            key: value
            for key, value in vars(thing).items()
            if callable(value) or not key.startswith("__")
        }
        inner = [*thing.__bases__, *own.items()]
    elif isinstance(thing, FunctionType):
        yield _text_of(thing)
        inner = [thing.__defaults__, thing.__kwdefaults__, *_named_by(thing, root)]
    elif isinstance(thing, property):
        inner = [thing.fget]
    elif isinstance(thing, partial):
        inner = [thing.func, thing.args, thing.keywords]
    elif isinstance(thing, dict | list | tuple):
        inner = list(thing.items() if isinstance(thing, dict) else thing)
    elif hasattr(thing, "tolist") and hasattr(thing, "shape"):
        yield repr(thing.tolist())  # an array or a tensor
    elif isinstance(thing, set | frozenset):
        yield repr(sorted(map(repr, thing)))
    elif " at 0x" not in repr(thing):
        yield repr(thing)
    elif id(thing) not in seen:
        seen.add(id(thing))
        inner = [type(thing), getattr(thing, "__dict__", None)]
    for part in inner:
        yield from _parts(part, seen, root)


def code_objects(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_objects(constant)


def _text_of(function: FunctionType) -> str:
    """Source reads the same under every Python. Code typed at a prompt has only its bytecode."""
    try:
        return textwrap.dedent(inspect.getsource(function)).strip()
    except OSError:
        codes = list(code_objects(function.__code__))
        constants = [
            value for code in codes for value in code.co_consts if not isinstance(value, CodeType)
        ]
        return repr([constants, *((code.co_code, code.co_names) for code in codes)])


def _named_by(function: FunctionType, root: str) -> Iterator[object]:
    """A function's closure, the globals that it names, and what it takes from users' modules."""
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    codes = list(code_objects(function.__code__))
    loads = [
        step.argval
        for code in codes
        for step in dis.get_instructions(code)
        if step.opname == "LOAD_GLOBAL"
    ]
    attributes = sorted({name for code in codes for name in code.co_names})
    for name in sorted(set(loads) & function.__globals__.keys()):
        value = function.__globals__[name]
        if not isinstance(value, ModuleType):
            yield value
        elif is_users(value, root):
            taken = [vars(value).get(attribute) for attribute in attributes]
            yield [part for part in taken if part is not None and not isinstance(part, ModuleType)]
