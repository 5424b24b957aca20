"""What a load tells the user about each file."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

SHOWN_FILES = 30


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
