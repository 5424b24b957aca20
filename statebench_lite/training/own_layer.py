"""A user's mixer: finding it in a file, checking it against the contract, and telling when it has been edited."""

import dis
import importlib.util
import inspect
import math
import sys
import textwrap
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import numpy as np
import torch
from torch import nn

from statebench_lite.errors import InputError, unknown
from statebench_lite.records import digest

_PROBE_LENGTHS = (7, 38)
_MOST_CUTS = 40
_OPENING = 6  # statements beyond a trace's length, with the usual five variables


def from_file(spec: str) -> type[nn.Module]:
    """The class that `FILE.py:CLASS` names. The file may import its neighbours."""
    file, _, name = spec.rpartition(":")
    path = Path(file).expanduser().absolute()
    found = importlib.util.spec_from_file_location(f"own_layer_{digest(path)}", path)
    if not found or not path.is_file():
        raise InputError(
            f"{spec}: an architecture of your own is FILE.py:CLASS, and {file or name} is no such file"
        )
    module = sys.modules[found.name] = importlib.util.module_from_spec(found)
    sys.path.insert(0, str(path.parent))
    try:
        exec(
            compile(path.read_bytes(), path, "exec"), vars(module)
        )  # cached bytecode could hide a quick edit
    except Exception as error:
        raise InputError(f"{file} does not run: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(path.parent))
    classes: dict[str, type] = {
        key: value for key, value in vars(module).items() if inspect.isclass(value)
    }
    if name not in classes:
        raise unknown(f"class in {file}", name, classes)
    return classes[name]


def check(mixer: object, width: int, train_length: int, test_length: int) -> None:
    """Refuses a mixer that does not map (B, T, width) to the same shape, each trace alone and causally."""
    if not (inspect.isclass(mixer) and issubclass(mixer, nn.Module)):
        raise InputError(
            f"an architecture is a subclass of torch.nn.Module (not an instance of one), not {mixer!r}"
        )
    torch.manual_seed(0)
    try:
        layer = mixer(width)
    except Exception as error:
        raise InputError(
            f"{mixer.__name__}({width}) failed: {type(error).__name__}: {error}"
        ) from error
    with torch.no_grad():
        _output(
            layer, torch.randn(3, _PROBE_LENGTHS[0], width)
        )  # a lazy layer has no weights until it is used
        _output(layer.eval(), torch.randn(1, test_length + _OPENING, width))
        for weights in layer.parameters():
            weights.add_(
                0.05 * torch.randn_like(weights)
            )  # a branch that starts at zero would hide what it reads
        for training in (True, False):
            for steps in (
                *_PROBE_LENGTHS,
                train_length + _OPENING,
            ):  # a scan in chunks may leak only in a full one
                _check_causal(layer.train(training), torch.randn(3, steps, width))


def _output(layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    name, shape = type(layer).__name__, tuple(x.shape)
    torch.manual_seed(1)  # the same dropout each time
    try:
        y = layer(x.clone())
    except Exception as error:
        raise InputError(
            f"{name} failed on an input of shape {shape}: {type(error).__name__}: {error}"
        ) from error
    if not isinstance(y, torch.Tensor) or y.shape != x.shape:
        given = (
            f"the shape {tuple(y.shape)}"
            if isinstance(y, torch.Tensor)
            else f"a {type(y).__name__}"
        )
        raise InputError(
            f"{name} must return a tensor of its input's shape, {shape}, and it returned {given}"
        )
    return y


def _check_causal(layer: nn.Module, x: torch.Tensor) -> None:
    name, y = type(layer).__name__, _output(layer, x)
    if y.dtype != x.dtype or (x.shape[1] in _PROBE_LENGTHS and not y.isfinite().all()):
        raise InputError(f"{name} must return finite {x.dtype} numbers")
    tolerance = 1e-5 * y.abs().max()  # an FFT spreads its rounding over all positions
    for cut in range(1, x.shape[1], math.ceil(x.shape[1] / _MOST_CUTS)):
        changed = x.clone()
        changed[0, cut:] = 3 * torch.randn_like(changed[0, cut:])
        moved = (_output(layer, changed) - y).abs() > tolerance
        if moved[0, :cut].any():
            raise InputError(
                f"{name} looks ahead: its output before position {cut} changed with the input from there"
            )
        if moved[1:].any():
            raise InputError(
                f"{name} mixes the traces of a batch. Its input is (B, T, width), so use batch_first=True"
            )


def fingerprint(mixer: type[nn.Module]) -> str:
    """A hash of the class's code, and of the user's functions, classes and constants that this code names."""
    return digest(*_parts(mixer, set()), size=8)


def _is_users(thing: type | FunctionType | ModuleType, root: str) -> bool:
    """Installed libraries are left out, unless the mixer itself comes from one."""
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
        if id(thing) in seen or not _is_users(thing, root):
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
    elif isinstance(thing, torch.Tensor | np.ndarray):
        yield repr(thing.tolist())
    elif isinstance(thing, set | frozenset):
        yield repr(sorted(map(repr, thing)))
    elif " at 0x" not in repr(thing):
        yield repr(thing)
    elif id(thing) not in seen:
        seen.add(id(thing))
        inner = [type(thing), getattr(thing, "__dict__", None)]
    for part in inner:
        yield from _parts(part, seen, root)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _text_of(function: FunctionType) -> str:
    """Source reads the same under every version of Python. Code typed at a prompt has only its bytecode."""
    try:
        return textwrap.dedent(inspect.getsource(function)).strip()
    except OSError:
        codes = list(_codes(function.__code__))
        constants = [
            value for code in codes for value in code.co_consts if not isinstance(value, CodeType)
        ]
        return repr([constants, *((code.co_code, code.co_names) for code in codes)])


def _named_by(function: FunctionType, root: str) -> Iterator[object]:
    """What a function's closure holds, the globals that it names, and what it takes from the user's other modules."""
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    codes = list(_codes(function.__code__))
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
        elif _is_users(value, root):
            taken = [vars(value).get(attribute) for attribute in attributes]
            yield [part for part in taken if part is not None and not isinstance(part, ModuleType)]
