"""Loads files into the store, all of them or none. Each file becomes one run."""

import codecs
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from statebench_lite import files, store
from statebench_lite.errors import InputError, check_choice
from statebench_lite.loading.batching import READING_CHOICES, typed_values
from statebench_lite.loading.matching import Catalogue
from statebench_lite.loading.outcome import SHOWN_FILES, FileReport, LoadReport
from statebench_lite.loading.paths import expand
from statebench_lite.loading.staging import NoModelError, StagedFile
from statebench_lite.readers import read_items, reader_for
from statebench_lite.readers.headers import known_columns
from statebench_lite.readers.source import Options, Source
from statebench_lite.readers.table_columns import NotATableError
from statebench_lite.store.folders import Decision, write_decision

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
    flags["keep_both"] = "yes" if settle == "keep-both" else None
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
        before = _counted_rows(db, reports)
        _commit(db, staging, reports, settle)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    _tell(db, reports, before)
    if settle == "replace":
        _tell_of_survivors(db, reports)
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


def _commit(db: store.Store, staging: Path, reports: list[FileReport], settle: str | None) -> None:
    loaded = list(
        dict.fromkeys(
            report.run_id for report in reports if report.run_id and report.table != "items"
        )
    )
    runs = db.listing.runs
    for run_id in loaded:
        if (staging / run_id).exists():
            write_decision(staging / run_id, Decision("loaded"))
        elif (
            sum(_same_file(run, runs[run_id]) for run in runs.values()) > 1
        ):  # the file has gone back to this version
            write_decision(db.run_folder(run_id), Decision("loaded"))
    for folder in [folder for folder in staging.iterdir() if folder.is_dir()]:
        db.adopt(folder)
    db.refresh()
    runs = db.listing.runs
    for run_id in loaded if settle else ():
        if settle == "keep-both":
            met = (
                db.overlap.met
            )  # a copy was compared with nothing after its original, so it takes on that one's
            others = met.get(run_id, set()).union(
                *(met[x] - {run_id, x} for x in met.get(run_id, ()))
            )
        else:  # files that come in one command do not replace one another
            versions = {
                x
                for x, run in runs.items()
                if _same_file(run, runs[run_id]) and set(run.models) & set(runs[run_id].models)
            }
            doubted = db.overlap.doubted.get(run_id, set())
            others = (doubted | versions) - set(loaded) | doubted & {run_id}
        if others:
            write_decision(db.run_folder(run_id), Decision(settle, tuple(sorted(others))))  # type: ignore[arg-type]
    db.refresh()


def _same_file(run: store.Run, other: store.Run) -> bool:
    return (run.source, run.source_folder) == (other.source, other.source_folder)


def _tell_of_survivors(db: store.Store, reports: list[FileReport]) -> None:
    """--replace leaves the rows that a file has none in place of, such as those under a mistyped name or length."""
    loaded = {report.run_id for report in reports}
    for report in (
        report for report in reports if report.run_id in db.runs and report.table != "items"
    ):
        own = db.runs[str(report.run_id)]
        for run_id, run in db.runs.items():
            is_version = _same_file(run, own)
            if run_id not in loaded and (
                is_version or run_id in db.overlap.doubted.get(own.run_id, ())
            ):
                told = report.warnings if is_version or report.table == "counts" else report.notes
                told.append(
                    f"some rows of the earlier {run.source} ({', '.join(run.models[:3])}) still count, as this file "
                    f"has none in their place. To set them aside, use `statebench-lite remove {run_id}`"
                )


def _counted_rows(db: store.Store, reports: list[FileReport]) -> dict[str, int]:
    """How many rows of each file count."""
    counted = {report.run_id: report.rows for report in reports if report.run_id}
    return {
        run_id: rows - len(db.overlap.hidden.get(run_id, ())) if run_id in db.runs else 0
        for run_id, rows in counted.items()
    }


def _tell(db: store.Store, reports: list[FileReport], before: dict[str, int]) -> None:
    now = _counted_rows(db, reports)
    for report in reports:
        if not (run_id := report.run_id):
            continue
        report.added, before[run_id] = max(0, now[run_id] - before[run_id]), now[run_id]
        if run_id in db.overlap.copies:  # whichever of the two is the one that counts
            report.added = 0
        earlier = [
            old for old, new in db.overlap.covered_by.items() if new == run_id and old not in now
        ]
        standing_in = db.overlap.covered_by.get(run_id)
        report.warnings = db.run_warnings(run_id)
        if report.added and earlier:
            report.notes.append(
                "it takes the place of "
                + ", ".join(sorted({f"the earlier {db.listing.runs[x].source}" for x in earlier}))
            )
        if (
            standing_in
            and _same_file(db.listing.runs[standing_in], db.listing.runs[run_id])
            and not report.warnings
        ):
            report.warnings = db.run_warnings(standing_in)
            report.notes.append(
                "another load of this file stands for it. To prefer this one, add --replace"
            )
        elif 0 < now[run_id] < report.rows:
            report.notes.append(f"{report.rows - now[run_id]:,} of its rows are already counted")
