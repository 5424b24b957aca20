"""A user's layer as it is: finding it, and building it by the convention that it follows."""

import inspect
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from torch import nn

from statebench_lite.errors import InputError, unknown
from statebench_lite.files import run_file
from statebench_lite.records import Row

Maker = Callable[..., nn.Module]
_WIDTHS = ("hidden_size", "d_model", "width", "dim", "embed_dim", "n_embd", "input_size")
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def find(place: str) -> Any:
    """What `FILE.py:NAME` or `package.module:NAME` names. A file may import its neighbours."""
    where, _, name = place.rpartition(":")
    if place.endswith(".py") or (where.endswith(".py") and not Path(where).expanduser().is_file()):
        cause = f"{where} is no such file" if where.endswith(".py") else "this names no class"
        raise InputError(f"{place}: an architecture of your own is FILE.py:CLASS, and {cause}")
    defined = run_file(where) if where.endswith(".py") else _imported(where, name)
    if name not in defined:
        raise unknown(f"class in {where}", name, (k for k, v in defined.items() if callable(v)))
    return defined[name]


def _imported(module: str, name: str) -> Row:
    usual = sys.path
    sys.path = [*usual, str(Path.cwd())]  # as `python -m` has it, and a command does not
    try:
        found = import_module(module)
        return {name: getattr(found, name)} if hasattr(found, name) else vars(found)
    except Exception as error:
        raise InputError(f"{module} cannot be imported: {type(error).__name__}: {error}") from error
    finally:
        sys.path = usual


def without_options(maker: Maker) -> tuple[Maker, Row]:
    """A partial's plain keywords are options, so that results show them."""
    if not isinstance(maker, partial):
        return maker, {}
    plain = int | float | str | list | None
    options = {k: v for k, v in maker.keywords.items() if isinstance(v, plain) and k not in _WIDTHS}
    rest = {key: value for key, value in maker.keywords.items() if key not in options}
    return partial(maker.func, *maker.args, **rest), options


def name_of(maker: Maker) -> str:
    """What its author calls it."""
    inner = maker.func if isinstance(maker, partial) else maker
    return getattr(inner, "__name__", type(inner).__name__).replace("<lambda>", "Layer")


def _signatures(maker: Maker) -> Iterator[Maker]:
    """What may name its arguments. A constructor can hand them to a parent's, or be wrapped."""
    yield maker
    for kind in getattr(maker, "__mro__", ())[:-1]:
        wrapped = [cell.cell_contents for cell in getattr(kind.__init__, "__closure__", None) or ()]
        constructors = [x for x in wrapped if getattr(x, "__name__", "") == "__init__"]
        yield from (partial(x, None) for x in (kind.__init__, *constructors))


def _parameters(maker: Maker) -> dict[str, inspect.Parameter]:
    """Those that are still to be given."""
    given = maker if isinstance(maker, partial) else partial(maker)
    for function in _signatures(given.func):
        if any(x.kind in _BY_NAME for x in inspect.signature(function).parameters.values()):
            break
    parameters = inspect.signature(partial(function, *given.args)).parameters
    return {name: x for name, x in parameters.items() if name not in given.keywords}


def _configuration(maker: Maker) -> Any:
    """The class of the configuration that a layer from transformers asks for, if it does."""
    asked = getattr(_parameters(maker).get("config"), "annotation", None)
    return asked if hasattr(asked, "model_type") else None


def defaults(maker: Maker) -> Row:
    """The options that it names, and their usual values."""
    named = {k: v.default for k, v in _parameters(maker).items() if v.kind in _BY_NAME}
    configuration = _configuration(maker)
    return (configuration().to_dict() if configuration else {}) | named


def build(maker: Maker, width: int, depth: int, options: Row) -> nn.Module:
    """The layer, told its width and its place under the names that it has for them."""
    parameters, given = _parameters(maker), dict(options)
    if configuration := _configuration(maker):
        settings = {key: given.pop(key) for key in options if key not in parameters}
        given["config"] = configuration(**{"hidden_size": width} | settings)
    if "layer_idx" in parameters:
        given.setdefault("layer_idx", depth)
    free = [x for x in parameters.values() if x.name not in given and x.kind != x.VAR_KEYWORD]
    required = [x.name for x in free if x.default is x.empty and x.kind != x.VAR_POSITIONAL]
    widths = [name for name in required if name in _WIDTHS]
    if not required:
        widths = [x.name for x in free if x.name in _WIDTHS][:1]
    is_told = configuration or getattr(maker, "args", ()) or _has_width(maker, options)
    by_place = []
    if widths:
        given |= dict.fromkeys(widths, width)
    elif free and free[0].name == next(iter(parameters)) and (required or not is_told):
        if free[0].kind == free[0].KEYWORD_ONLY:
            given[free[0].name] = width
        else:
            by_place = [width]
    call = ", ".join([*map(str, by_place), *(f"{k}={v!r:.20}" for k, v in given.items())])
    try:
        layer = maker(*by_place, **given)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"{name_of(maker)}({call}) failed: {cause}") from error
    if not isinstance(layer, nn.Module):
        kind = type(layer).__name__
        raise InputError(f"{name_of(maker)}({call}) made a {kind}, and not a torch.nn.Module")
    return layer


def _has_width(maker: Maker, options: Row) -> bool:
    return any(name in _WIDTHS for name in options | getattr(maker, "keywords", {}))
