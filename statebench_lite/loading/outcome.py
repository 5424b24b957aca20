"""What a load tells the user about each file."""

from collections import Counter
from dataclasses import dataclass, field
from html import escape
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
    reading: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    run_id: str | None = None

    @property
    def outcome(self) -> str:
        if not self.rows:
            return "nothing loaded"
        parts = [f"{self.rows:,} rows read"]
        if self.table == "results":
            statuses = ", ".join(
                f"{count:,} {status}" for status, count in sorted(self.statuses.items())
            )
            parts += [
                f"{self.matched:,} matched",
                f"{self.rows - self.matched:,} unmatched ({statuses})",
            ]
        return ", ".join(
            [*parts, f"{self.added:,} added to {self.table}" if self.added else "already loaded"]
        )

    def __str__(self) -> str:
        reading = f". Read as: {'; '.join(self.reading)}" if self.reading else ""
        return "\n  ".join([f"{self.path} [{self.shape}]: {self.outcome}{reading}", *self.notes])


@dataclass
class LoadReport:
    files: list[FileReport]

    @property
    def added(self) -> int:
        return sum(file.added for file in self.files)

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(warning for file in self.files for warning in file.warnings))

    def _shown(self) -> list[FileReport]:
        return [file for index, file in enumerate(self.files) if index < SHOWN_FILES or file.notes]

    def _total(self) -> str:
        rows = sum(file.rows for file in self.files)
        return f"In all: {rows:,} rows read from {len(self.files):,} files, {self.added:,} added"

    def without_warnings(self) -> str:
        return "\n".join(
            [*map(str, self._shown()), *([self._total()] if len(self.files) > 1 else [])]
        )

    def __str__(self) -> str:
        return "\n".join(
            [self.without_warnings(), *(f"warning: {warning}" for warning in self.warnings)]
        )

    __repr__ = __str__

    def _repr_html_(self) -> str:
        def line(tag: str, texts: list[str]) -> str:
            return (
                "<tr>"
                + "".join(
                    f'<{tag} style="text-align:left">{escape(text)}</{tag}>' for text in texts
                )
                + "</tr>"
            )

        rows = [line("th", ["File", "Read as", "Outcome", "Remarks"])]
        for file in self._shown():
            remarks = [*file.notes, *(f"warning: {warning}" for warning in file.warnings)]
            rows.append(
                line(
                    "td",
                    [
                        file.path.name,
                        "; ".join([file.shape, *file.reading]),
                        file.outcome,
                        ". ".join(remarks),
                    ],
                )
            )
        return f"<table>{''.join(rows)}</table>" + (
            f"<p>{self._total()}</p>" if len(self.files) > 1 else ""
        )
