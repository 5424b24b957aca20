"""A workbench for studying how language models track state over long inputs.

Names load on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_PUBLIC = {
    "InputError": "errors",
    "Trace": "suites.traces.trace",
    "traces": "suites.traces.trace",
    "parse": "suites.traces.parse",
    "diagnose": "suites.traces.diagnosis",
    "audit": "suites.traces.audit",
    "items": "generate",
    "open": "database",
    "run": "evaluate",
    "train": "training",
}
_MODULES = ("charts", "report", "stats", "widgets")
__all__ = [name for name in (*_PUBLIC, *_MODULES) if name != "open"]  # a star import must not hide the built-in


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_PUBLIC[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*_PUBLIC, *_MODULES]
