"""What a load tells the user about each file."""

import difflib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from statebench_lite.records import FAMILIES, Row

SHOWN_FILES = 30
UNGRADABLE = "not graded: its item is unknown, or its choices are. Load it again with --items"
_NO_MODE = "name no mode. The report's figures need --mode choice (P1 to P8) or --mode generate (F1)"
_CELL = ("model", "family", "format", "length", "num_variables")


@dataclass
class Doubts:
    """Tallies the rows that load, but may not be what the user meant."""

    ungraded: int = 0
    lengthless: int = 0
    modeless: int = 0
    other_families: set[str] = field(default_factory=set)
    cells: Counter[tuple] = field(default_factory=Counter)

    def _see(self, row: Row) -> None:
        self.modeless += row["family"] in FAMILIES and row["mode"] in (None, "unknown")
        if row["suite"] == "other" and row["family"]:
            self.other_families.add(row["family"])

    def see_count(self, row: Row) -> None:
        self._see(row)
        self.cells[tuple(map(row.get, _CELL))] += 1

    def see_result(self, row: Row) -> None:
        self._see(row)
        self.lengthless += row["length"] is None
        self.ungraded += row["error"] == UNGRADABLE

    def notes(self) -> list[str]:
        notes = [f"{self.modeless:,} rows {_NO_MODE}"] * bool(self.modeless)
        for family in sorted(self.other_families):
            for close in difflib.get_close_matches(family.lower(), FAMILIES, 1, 0.8):
                notes.append(f"{family!r} is kept as another benchmark's family. Did you mean {close!r}?")
        if self.ungraded:
            notes.append(f"{self.ungraded:,} replies are kept as errors, {UNGRADABLE}")
        if self.lengthless:
            notes.append(f"{self.lengthless:,} rows have no length, so curves and x50 leave them out")
        if repeated := sum(count > 1 for count in self.cells.values()):
            notes.append(
                f"{repeated:,} cells appear more than once, and summaries add them up. If another column tells them "
                "apart, group by it: --by \"model,family,extra->>'HEADER'\""
            )
        return notes


@dataclass
class FileReport:
    path: Path
    shape: str
    table: str = "results"
    rows: int = 0
    matched: int = 0
    added: int = 0
    statuses: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        parts = [f"{self.rows:,} rows read"] * bool(self.rows)
        if self.rows and self.table == "results":
            parts += [f"{self.matched:,} matched", f"{self.rows - self.matched:,} unmatched"]
            parts[-1] += f" ({', '.join(f'{count:,} {status}' for status, count in sorted(self.statuses.items()))})"
        parts += [f"{self.added:,} added to {self.table}" if self.added else "already loaded"] * bool(self.rows)
        return "\n  ".join([f"{self.path} [{self.shape}]: {', '.join(parts) or 'nothing loaded'}", *self.notes])


@dataclass
class LoadReport:
    files: list[FileReport]

    @property
    def added(self) -> int:
        return sum(file.added for file in self.files)

    def __str__(self) -> str:
        shown = [str(file) for index, file in enumerate(self.files) if index < SHOWN_FILES or file.notes]
        rows = sum(file.rows for file in self.files)
        total = f"In all: {rows:,} rows read from {len(self.files):,} files, {self.added:,} added"
        return "\n".join(shown + [total] * (len(self.files) > 1))

    __repr__ = __str__
