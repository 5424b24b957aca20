"""A workbench for studying how language models track state over long inputs.

Names load on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.4.0"

if TYPE_CHECKING:  # what an editor sees
    from statebench_lite import charts, report, stats, widgets
    from statebench_lite.database import open as open
    from statebench_lite.errors import InputError
    from statebench_lite.loading.readers import read_items
    from statebench_lite.models.breaking_point import find_break
    from statebench_lite.models.evaluate import run
    from statebench_lite.records import FAMILY_LABELS
    from statebench_lite.suites.generate import items
    from statebench_lite.suites.machines.tasks import machine
    from statebench_lite.suites.real_code import code_sensitivity
    from statebench_lite.suites.traces import tables
    from statebench_lite.suites.traces.making.trace import Trace, traces
    from statebench_lite.suites.traces.measuring.audit import audit
    from statebench_lite.suites.traces.reading.diagnosis import diagnose
    from statebench_lite.suites.traces.rendering.parse import parse
    from statebench_lite.training import inside as inside
    from statebench_lite.training import network as network
    from statebench_lite.training import prove as prove
    from statebench_lite.training import train as train

# A star import must neither hide the built-in `open`, nor need torch for `train` and its kin.
__all__ = [
    "FAMILY_LABELS",
    "InputError",
    "Trace",
    "audit",
    "charts",
    "code_sensitivity",
    "diagnose",
    "find_break",
    "items",
    "machine",
    "parse",
    "read_items",
    "report",
    "run",
    "stats",
    "tables",
    "traces",
    "widgets",
]
_NAMES = {
    "FAMILY_LABELS": "records",
    "InputError": "errors",
    "Trace": "suites.traces.making.trace",
    "audit": "suites.traces.measuring.audit",
    "code_sensitivity": "suites.real_code",
    "diagnose": "suites.traces.reading.diagnosis",
    "find_break": "models.breaking_point",
    "items": "suites.generate",
    "machine": "suites.machines.tasks",
    "network": "training",
    "open": "database",
    "parse": "suites.traces.rendering.parse",
    "prove": "training",
    "read_items": "loading.readers",
    "run": "models.evaluate",
    "traces": "suites.traces.making.trace",
    "train": "training",
}
_MODULES = {name: name for name in ("charts", "report", "stats", "widgets")}
_MODULES |= {"inside": "training.inside", "tables": "suites.traces.tables"}

if not TYPE_CHECKING:  # to a type checker, a mistyped name is then an error

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return import_module(f"{__name__}.{_MODULES[name]}")
        if name not in _NAMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_NAMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return [*_NAMES, *_MODULES]
