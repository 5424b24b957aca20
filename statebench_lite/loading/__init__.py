"""Loads files into the store, all of them or none. Each file becomes one run."""

import codecs
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from statebench_lite import files, store
from statebench_lite.errors import InputError, check_choice
from statebench_lite.loading import inputs
from statebench_lite.loading.batching import READING_CHOICES, typed_values
from statebench_lite.loading.load_report import (
    SHOWN_FILES,
    FileReport,
    LoadReport,
    counted_rows,
    tell_of_overlaps,
)
from statebench_lite.loading.matching import Catalogue
from statebench_lite.loading.readers import read_items
from statebench_lite.loading.readers.headers import known_columns
from statebench_lite.loading.readers.source import NotResultsError, Options, ShapeError, Source
from statebench_lite.loading.readers.way_on import way_on
from statebench_lite.loading.staging import NoModelError, Stage, StagedFile
from statebench_lite.store.folders import RECEIPT, Decision, Settlement, write_decision

_PER_ROW = ("item_id", "example_id", "response", "reasoning", "answer", "correct", "accuracy")
_NOT_SETTABLE = (*_PER_ROW, "status", "error")


def _check(options: Options) -> None:
    settable = [*(name for name in known_columns() if name not in _NOT_SETTABLE), *READING_CHOICES]
    for name, value in options.values.items():
        check_choice("column for --set", name, settable)
        if choices := (READING_CHOICES | {"mode": ("choice", "generate")}).get(name):
            check_choice(name, value, choices)
        if not value.strip():
            raise InputError(f"--set {name} has no value")
    typed_values(options.values)
    if options.match:
        check_choice("way to match", options.match, ("exact", "contains"))
    try:
        codecs.lookup(options.encoding or "utf-8")
    except LookupError:
        raise InputError(f"unknown encoding {options.encoding!r}. Try utf-8 or cp1252") from None


def load(
    db: store.Store,
    given: Iterable[Any],
    items: str | Path | None,
    options: Options,
    settle: str | None,
) -> LoadReport:
    """Loads paths and frames. `settle` is `replace` or `keep-both`, for rows loaded before."""
    _check(options)
    files.check_writable(db.path / "staging")
    given = list(inputs.flattened(given))
    options = replace(options, items=Path(items).name if items else None)
    if settle != "keep-both":
        return _load(db, given, items, options, cast(Settlement | None, settle), None)
    before = _state(db)
    report = _load(db, given, items, options, "keep-both", set())
    if _state(db) == before:  # nothing was new and nothing in doubt, so the same rows came again
        taken = {run.path for run in db.listing.runs.values()}
        report = _load(db, given, items, options, "keep-both", taken)
        for file in (file for file in report.files if file.added):
            undo = f"`statebench-lite remove {file.run_id}`"
            file.notes.append(
                f"the same rows were loaded before. If this is no further run, {undo}"
            )
    return report


def _state(db: store.Store) -> list[tuple]:
    """What decides which rows count, and what is said of them."""
    return [(x, len(db.overlap.hidden[x]), db.run_warnings(x)) for x in db.runs]


def _load(
    db: store.Store,
    given: list[Any],
    items: str | Path | None,
    options: Options,
    settle: Settlement | None,
    taken: set[tuple[str | None, str | None]] | None,
) -> LoadReport:
    with tempfile.TemporaryDirectory(dir=db.path / "staging", ignore_cleanup_errors=True) as name:
        staging, catalogue = Path(name), Catalogue(db)
        sources = inputs.sources(given, options, db.path, staging)
        for path in inputs.expand([items] if items else [], db.path):
            catalogue.add(read_items(path))
        reports = list(_stage_all(sources, Stage(db, catalogue, staging, taken)))
        if not any(report.rows for report in reports):
            told = [*map(str, reports), *(x for report in reports for x in report.warnings)]
            raise InputError("\n".join(["found no results or items to load", *told[:SHOWN_FILES]]))
        before = counted_rows(db, reports)
        _commit(db, staging, reports, settle)
    tell_of_overlaps(db, reports, before, settle == "replace")
    return LoadReport(reports)


def _stage_all(sources: dict[Source, bool], stage: Stage) -> Iterator[FileReport]:
    """Items go first, so that replies find them. Nameless files go last, and borrow a name."""
    staged = [StagedFile(source, stage) for source in sources]
    nameless = {}
    for file in sorted(staged, key=lambda file: file.reader.NAME != "items"):
        source = file.source
        try:
            yield file.stage()
        except ShapeError as error:
            if sources[source] or not isinstance(error, NotResultsError):
                with source.located():
                    advice = way_on(source) if file.reader.NAME == "table" else ""
                raise InputError(f"{error}{advice}") from None
            cause = str(error).removeprefix(str(source.path)).partition(": ")[2]
            yield FileReport(source.path, "unknown", notes=[f"passed over: {cause}"])
        except NoModelError as error:
            nameless[file] = error
        vars(source).pop("first", None)  # it can be a whole log
    for file, unnamed in nameless.items():
        models = {
            model for other in staged if other.reader is file.reader for model in other.models
        }
        if len(models) != 1 or not getattr(file.reader, "FAILURES_COME_APART", False):
            raise unnamed
        yield StagedFile(file.source, stage).stage(models.pop())


def _commit(
    db: store.Store, staging: Path, reports: list[FileReport], settle: Settlement | None
) -> None:
    """Moves the staged runs in, and records what the user said about the loads that they meet."""
    loaded = {report.run_id for report in reports if report.run_id and report.table != "items"}
    versions = Counter(run.path for run in db.listing.runs.values())
    for run_id in loaded:
        if (staging / run_id).exists():
            write_decision(staging / run_id, Decision("loaded"))
            for receipt in db.run_folder(run_id).glob(f"*{RECEIPT}"):  # of a part that was lost
                receipt.unlink(missing_ok=True)
        elif versions[db.listing.runs[run_id].path] > 1:  # the file has gone back to this version
            write_decision(db.run_folder(run_id), Decision("loaded"))
    for folder in [folder for folder in staging.iterdir() if folder.is_dir()]:
        db.adopt(folder, folder.name)
    db.refresh()
    for run_id in sorted(loaded):
        for decision in db.overlap.decisions(run_id, settle, loaded):
            write_decision(db.run_folder(run_id), decision)
    db.refresh()
