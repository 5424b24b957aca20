"""What a store's folder holds. A file that is damaged or has gone is named, and left out."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from statebench_lite.store import folders

Entries = dict[str, os.DirEntry[str]]


class DamagedFileWarning(UserWarning):
    """A file of the store cannot be read, or has gone."""


@dataclass
class Listing:
    """Each run with its whole files."""

    runs: dict[str, folders.Run] = field(default_factory=dict)
    parts: dict[str, list[Path]] = field(default_factory=dict)
    decisions: dict[str, list[folders.Decision]] = field(default_factory=dict)


class Lister:
    """Reads each file once, and again when it changes."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._known: dict[str, tuple[tuple[int, ...], Any]] = {}

    def listing(self) -> Listing:
        """What the folder of runs holds now."""
        listing = Listing()
        for name, folder in _entries(self._root).items():
            entries = _entries(folder)
            parts = [x for x in entries.values() if folders.PART.fullmatch(x.name)]
            decisions = [x for x in entries.values() if folders.DECISION.fullmatch(x.name)]
            if "run.json" not in entries:
                if parts:
                    _warn(f"{folder.path} has no run.json, and is left out")
            elif runs := self._read([entries["run.json"]], folders.read_run):
                listing.runs[name] = runs[0]
                listing.parts[name] = self._read(parts, folders.verified)
                listing.decisions[name] = self._read(decisions, folders.read_decision)
                _warn_of_lost_parts(folder, entries, bool(parts))
        return listing

    def _read(self, entries: list[os.DirEntry[str]], read: Callable[[Path], Any]) -> list[Any]:
        """What `read` makes of the files. It gives None for one that is damaged."""
        for entry in entries:
            status = entry.stat()
            stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns
            if entry.path not in self._known or self._known[entry.path][0] != stamp:
                try:
                    value = read(Path(entry.path))
                except PermissionError:
                    value = None
                self._known[entry.path] = stamp, value
                if not value:
                    _warn(f"{entry.path} is damaged or unreadable, and is left out")
        return [value for entry in entries if (value := self._known[entry.path][1])]


def _warn_of_lost_parts(folder: os.DirEntry[str], entries: Entries, has_parts: bool) -> None:
    for name, receipt in entries.items():
        part = name.replace(folders.RECEIPT, ".parquet")
        # A merge may have been under way during the listing, so the disk has the last word.
        if part not in entries and not Path(folder, part).exists() and Path(receipt).exists():
            _warn(
                f"{Path(folder, part)} has gone, and its rows are missing. Put it back, or run "
                f"its command again and delete {name}"
            )
            return
    if not has_parts and not any(Path(folder).glob("*.parquet")):
        _warn(f"the rows of {folder.path} have gone. Put them back, or run its command again")


def _warn(message: str) -> None:
    warnings.warn(message, DamagedFileWarning, stacklevel=1)


def _entries(folder: Path | os.DirEntry[str]) -> Entries:
    found = os.scandir(folder) if folder.is_dir() else ()
    return dict(sorted((x.name, x) for x in found if not x.name.startswith(".")))
