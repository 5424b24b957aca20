"""What a load tells the user about each file."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from statebench_lite.store import Store
from statebench_lite.store.roles import kept_apart

SHOWN_FILES = 30
FRAMES = "frames"  # in place of a folder


@dataclass
class FileReport:
    """What became of one file. `matched` rows found their item, and `added` ones are new."""

    path: Path
    shape: str
    reading: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    table: str = "results"
    rows: int = 0
    matched: int = 0
    added: int = 0
    statuses: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    pooled: list[str] = field(default_factory=list)  # unread columns that its rows differ in
    run_id: str | None = None

    @property
    def outcome(self) -> str:
        """The counts, in words."""
        if not self.rows:
            return "nothing loaded"
        parts = [f"{self.rows:,} rows read"]
        if self.table == "results":
            counts = sorted(self.statuses.items())
            statuses = ", ".join(f"{count:,} {status}" for status, count in counts)
            parts += [
                f"{self.matched:,} matched",
                f"{self.rows - self.matched:,} unmatched ({statuses})",
            ]
        added = f"{self.added:,} added to {self.table}"
        if not self.added:
            hint = " (--keep-both adds them as a further run)" if self.table != "items" else ""
            added = f"already loaded{hint}"
        return ", ".join([*parts, added])

    def __str__(self) -> str:
        reading = f". Read as: {'; '.join(self.reading)}" if self.reading else ""
        pooled = f". Pooled over: {', '.join(self.pooled)}" if self.pooled else ""
        head = f"{self.path} [{self.shape}]: {self.outcome}{reading}{pooled}"
        return "\n  ".join([head, *self.notes])


@dataclass
class LoadReport:
    """What `db.load` returns."""

    files: list[FileReport]

    @property
    def added(self) -> int:
        """The number of rows that did not count before."""
        return sum(file.added for file in self.files)

    @property
    def warnings(self) -> list[str]:
        """Those of all the files, each once."""
        return list(dict.fromkeys(warning for file in self.files for warning in file.warnings))

    def _shown(self) -> list[FileReport]:
        told = {column for file in self.files[:SHOWN_FILES] for column in file.pooled}
        later = (x for x in self.files[SHOWN_FILES:] if x.notes or not told.issuperset(x.pooled))
        return [*self.files[:SHOWN_FILES], *later]

    def _total(self) -> str:
        rows = sum(file.rows for file in self.files)
        return f"In all: {rows:,} rows read from {len(self.files):,} files, {self.added:,} added"

    def without_warnings(self) -> str:
        """The text for the command line, which prints warnings apart."""
        total = [self._total()] if len(self.files) > 1 else []
        return "\n".join([*map(str, self._shown()), *total])

    def __str__(self) -> str:
        warnings = (f"warning: {warning}" for warning in self.warnings)
        return "\n".join([self.without_warnings(), *warnings])

    __repr__ = __str__


def counted_rows(db: Store, reports: list[FileReport]) -> dict[str, int]:
    """How many rows count, of each run that is among the reports or that others may overlap."""
    loaded = {x: load.rows.height for x, load in db.overlap.loads.items()}
    sizes = dict.fromkeys(db.runs, 0) | loaded
    sizes |= {report.run_id: report.rows for report in reports if report.run_id}
    return {x: rows - len(db.overlap.hidden[x]) for x, rows in sizes.items() if db.holds(x)}


def tell_of_overlaps(
    db: Store, reports: list[FileReport], before: dict[str, int], replacing: bool
) -> None:
    """Adds to each report what its load changed, given what `counted_rows` said before it."""
    now, earlier = counted_rows(db, reports), before.keys() - {x.run_id for x in reports}
    for report in reports:
        if not (run_id := report.run_id):
            continue
        hidden, copies = db.overlap.hidden[run_id], db.overlap.copies[run_id]
        if run_id in before:
            report.added = max(0, now[run_id] - before[run_id])
        else:  # of two copies, the first to be loaded is the one that was added
            old = sum(any(x in before for x in holders) for holders in copies.values())
            report.added = now[run_id] + len(hidden.keys() & copies.keys()) - old
        before[run_id] = now[run_id]
        report.warnings, report.pooled = db.run_warnings(run_id), db.pooled_columns(run_id)
        if 0 < report.added < report.rows:
            old_rows = f"{report.rows - report.added:,} of its rows are not new"
            report.notes.append(f"{old_rows}. If they are a further run, add --keep-both")
        gained = (db.overlap.between.facts[run_id, x] for x in db.listing.runs[run_id].models)
        for key in sorted(set().union(*gained)):
            if (note := kept_apart(key)) not in report.warnings:
                report.notes.append(note)
        for other in sorted({*earlier, *hidden.values()} - {run_id}):
            _tell_of(db, report, run_id, other, replacing)


def _tell_of(db: Store, report: FileReport, run_id: str, other: str, replacing: bool) -> None:
    """What a load did to another, or the other to it."""
    own, theirs, overlap = db.listing.runs[run_id], db.listing.runs[other], db.overlap
    if count := overlap.displaced(other, run_id):
        report.notes.append(f"it takes the place of {count:,} rows of the earlier {theirs.source}")
    if count := overlap.displaced(run_id, other):
        stands = f"a load of {theirs.source} stands for {count:,} of its rows"
        report.notes.append(f"{stands}. To prefer these, add --replace")
    if other not in db.runs:
        return
    if run_id not in db.runs:
        is_rival = own.path == theirs.path or other in overlap.hidden[run_id].values()
        report.warnings += db.run_warnings(other) if is_rival and not report.warnings else []
    elif own.path != theirs.path and not (replacing and _may_correct(db, run_id, other)):
        return
    elif report.added or replacing:  # they may be under a mistyped name or length
        is_unexpected = replacing and theirs.options.items() <= own.options.items()
        told = report.warnings if is_unexpected else report.notes
        told.append(
            f"some rows of the earlier {theirs.source} ({', '.join(theirs.models[:3])}) still "
            f"count. To set them aside, use `statebench-lite remove {other}`"
        )


def _may_correct(db: Store, run_id: str, other: str) -> bool:
    """Frames have no names, so one may be a new version of any of its model's, or of the last."""
    loaded_at = {
        x: max((decision.at for decision in db.listing.decisions[x]), default=0)
        for x, run in db.runs.items()
        if run.source_folder == FRAMES
    }
    if loaded_at.pop(run_id, None) is None or other not in loaded_at:
        return False
    is_last = loaded_at[other] == max(loaded_at.values())
    replaced_any = any(run_id in rows.values() for rows in db.overlap.hidden.values())
    shares_a_model = not set(db.runs[run_id].models).isdisjoint(db.runs[other].models)
    return shares_a_model or (is_last and not replaced_any)
