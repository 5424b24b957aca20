"""What notebooks share: showing and saving figures and tables, and cited numbers.

The names load on first use, so that a rebuild and `init` do not wait for the libraries of charts.
"""

from importlib import import_module
from typing import TYPE_CHECKING

# ruff: noqa: F405
__all__ = [
    "Figure",
    "computed",
    "figure",
    "listed",
    "published",
    "save_to",
    "table",
    "wanted",
]

if TYPE_CHECKING:
    from statebench_lite.report.showing import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.showing"), name)

    def __dir__() -> list[str]:
        return __all__
