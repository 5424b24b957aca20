"""Loads files into the store, all of them or none. Each file becomes one run."""

import codecs
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import cast

from statebench_lite import files, store
from statebench_lite.errors import InputError, check_choice
from statebench_lite.loading.batching import READING_CHOICES, typed_values
from statebench_lite.loading.matching import Catalogue
from statebench_lite.loading.outcome import (
    SHOWN_FILES,
    FileReport,
    LoadReport,
    counted_rows,
    tell_of_overlaps,
)
from statebench_lite.loading.paths import expand
from statebench_lite.loading.staging import NoModelError, StagedFile
from statebench_lite.readers import read_items, reader_for
from statebench_lite.readers.headers import known_columns
from statebench_lite.readers.source import Options, Source
from statebench_lite.readers.table_columns import NotATableError
from statebench_lite.store.folders import Decision, Settlement, write_decision

_PER_ROW = (
    "item_id",
    "example_id",
    "response",
    "reasoning",
    "answer",
    "correct",
    "accuracy",
    "status",
    "error",
)


def _check(options: Options) -> None:
    settable = [*(name for name in known_columns() if name not in _PER_ROW), *READING_CHOICES]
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
        raise InputError(
            f"unknown encoding {options.encoding!r}. Try utf-8, cp1252, latin-1 or shift_jis"
        ) from None


def load(
    db: store.Store,
    given: Iterable[str | Path | Iterable[str | Path]],
    items: str | Path | None,
    options: Options,
    settle: str | None,
) -> LoadReport:
    """`settle` is `replace` or `keep-both`, for rows that an earlier load also has."""
    _check(options)
    paths = [one for path in given for one in ([path] if isinstance(path, str | Path) else path)]
    sources = [(Source(path, options), named) for path, named in expand(paths, db.path).items()]
    said = options.values | {f"column {ours}": theirs for ours, theirs in options.columns.items()}
    flags = {
        "match": options.match,
        "encoding": options.encoding,
        "items": items and Path(items).name,
    }
    said |= {name: str(value) for name, value in flags.items() if value}
    files.check_writable(db.path / "staging")
    staging = Path(tempfile.mkdtemp(dir=db.path / "staging"))
    try:
        catalogue = Catalogue(db)
        for path in expand([items] if items else [], db.path):
            catalogue.add(read_items(path))
        reports = list(_stage_all(sources, catalogue, db, staging, said))
        if not any(report.rows for report in reports):
            raise InputError(
                "\n".join(["found no results or items to load", *map(str, reports[:SHOWN_FILES])])
            )
        before = counted_rows(db, reports)
        _commit(db, staging, reports, cast(Settlement | None, settle))
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    tell_of_overlaps(db, reports, before, settle == "replace")
    return LoadReport(reports)


def _stage_all(
    sources: list[tuple[Source, bool]],
    catalogue: Catalogue,
    db: store.Store,
    staging: Path,
    said: dict[str, str],
) -> Iterator[FileReport]:
    """Items go first, so that replies find them. Files that name no model go last, and borrow their siblings'."""
    readers = []
    for source, named in sources:
        if (reader := reader_for(source)) is None:
            raise InputError(f"{source.path}: not a shape that we know")
        readers.append((source, named, reader))
        vars(source).pop("first", None)  # it can be a whole log
    nameless, models = [], {reader.NAME: set[str]() for _, _, reader in readers}
    for source, named, reader in sorted(readers, key=lambda entry: entry[2].NAME != "items"):
        staged = StagedFile(source, reader, catalogue, db, staging)
        try:
            yield staged.stage(None, said)
        except NotATableError as error:
            if named:
                raise
            cause = str(error).removeprefix(str(source.path)).partition(": ")[2]
            yield FileReport(source.path, "unknown", notes=[f"passed over: {cause}"])
        except NoModelError as error:
            nameless.append((source, reader, error))
        models[reader.NAME].update(staged.models)
        vars(source).pop("first", None)
    for source, reader, unnamed in nameless:
        if len(models[reader.NAME]) != 1 or not getattr(reader, "FAILURES_COME_APART", False):
            raise unnamed
        yield StagedFile(source, reader, catalogue, db, staging).stage(
            min(models[reader.NAME]), said
        )


def _commit(
    db: store.Store, staging: Path, reports: list[FileReport], settle: Settlement | None
) -> None:
    """Moves the staged runs in, and records what the user said about the loads that they meet."""
    loaded = {report.run_id for report in reports if report.run_id and report.table != "items"}
    versions = Counter(run.path for run in db.listing.runs.values())
    for run_id in loaded:
        if (staging / run_id).exists():
            write_decision(staging / run_id, Decision("loaded"))
        elif versions[db.listing.runs[run_id].path] > 1:  # the file has gone back to this version
            write_decision(db.run_folder(run_id), Decision("loaded"))
    for folder in [folder for folder in staging.iterdir() if folder.is_dir()]:
        db.adopt(folder)
    db.refresh()
    for run_id in sorted(loaded):
        for decision in db.overlap.decisions(run_id, settle, loaded):
            write_decision(db.run_folder(run_id), decision)
    db.refresh()
