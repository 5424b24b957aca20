"""Loads files into the store, all of them or none. Each file becomes one run, named after its content."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from types import ModuleType

import pyarrow as pa
import pyarrow.parquet as pq

from statebench_lite import files, store
from statebench_lite.errors import InputError, check_choice
from statebench_lite.matching import Catalogue, described, with_defaults
from statebench_lite.readers import read_items, reader_for
from statebench_lite.readers.outcome import SHOWN_FILES, UNGRADABLE, Doubts, FileReport, LoadReport
from statebench_lite.readers.paths import expand
from statebench_lite.readers.source import Entry, Source
from statebench_lite.readers.tables import NotATableError
from statebench_lite.records import COUNT_COLUMNS, REPLY_COLUMNS, Item, Reply, Row, digest, without_secrets
from statebench_lite.suites import replies, stored_row
from statebench_lite.suites.grading import can_grade, result_row

_BATCH_ROWS, _BATCH_CHARACTERS = 5_000, 2**24
# What makes two loaded rows the same. Grades are left out, since a later version may read a reply better.
_IDENTITY = {
    "results": (
        "model",
        "item_id",
        "family",
        "format",
        "length",
        "mode",
        "response",
        "logprobs",
        "their_correct",
        "extra",
    ),
    "counts": tuple(name for name in COUNT_COLUMNS if name not in ("run_id", "origin")),
    "items": ("item_id",),
}


class _NoModelError(InputError):
    pass


def _batches(source: Source, entries: Iterable[Entry]) -> Iterator[list[tuple[str, Entry]]]:
    batch: list[tuple[str, Entry]] = []
    size = 0
    for entry in entries:
        batch.append((source.place, entry))
        size += len((entry.item and entry.item.prompt) or "") + len((entry.reply and entry.reply.response) or "")
        if len(batch) >= _BATCH_ROWS or size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class Loader:
    def __init__(self, db: store.Store, staging: Path, model: str | None, defaults: Row) -> None:
        self.db, self.staging, self.model, self.defaults = db, staging, model, defaults
        self.catalogue = Catalogue(db)
        self.models_by_shape: dict[str, set[str]] = {}

    def stage(self, source: Source, reader: ModuleType, fallback_model: str | None = None) -> FileReport:
        """Writes one file's run into the staging folder, unless the store has it."""
        report, content = FileReport(source.path, reader.NAME, notes=source.notes), hashlib.sha256()
        models: dict[str, None] = {}
        scratch = self.staging / "scratch.parquet"

        def tables() -> Iterator[pa.Table]:
            for rows in self._rows(source, reader, report, fallback_model):
                identity = (*_IDENTITY[report.table], "reply_status", "source_id", "answer", "chance", "num_variables")
                for row in rows:
                    content.update(repr([row.get(name) for name in identity]).encode(errors="replace"))
                models.update((row["model"], None) for row in rows if "model" in row)
                yield files.arrow_table(rows, store.TABLES[report.table])

        with source.located():
            batches = tables()
            if (first := next(batches, None)) is None:
                return report
            files.write_parquet(scratch, chain([first], batches), store.TABLES[report.table])
        self.models_by_shape.setdefault(reader.NAME, set()).update(models)
        run_id = store.run_name(f"loaded {report.table}", content.hexdigest())
        folder = self.staging / run_id
        if self.db.holds(run_id) or folder.exists():
            return report
        folder.mkdir()
        with pq.ParquetFile(scratch) as parquet:
            groups = map(parquet.read_row_group, range(parquet.num_row_groups))
            named = (
                t if report.table == "items" else t.set_column(0, "run_id", pa.repeat(run_id, len(t))) for t in groups
            )
            part = store.write_part(folder, report.table, named)
        place = digest(source.path.resolve().parent, size=12)  # tells folders apart, and keeps their names private
        older = self._earlier_versions(source, place, report.table, part)
        report.notes += [
            f"an earlier load of this file is still counted. If this one corrects it: statebench-lite remove {other}"
            for other, run in self.db.runs.items()
            if (run.get("source"), run.get("source_folder")) == (source.name, place)
            and other not in older
            and report.table != "items"
        ]
        report.added = report.rows
        report.notes += [f"takes the place of {len(older)} earlier load of this file, whose rows it has"] * bool(older)
        details = {
            "source": source.name,
            "source_folder": place,
            "settings": {"shape": reader.NAME},
            "supersedes": older,
        }
        store.write_run(folder, store.describe_run(run_id, list(models), "imported", **details))
        return report

    def _earlier_versions(self, source: Source, place: str, table: str, part: Path) -> list[str]:
        """Runs loaded from a file of this name that has since grown, or had its errors retried."""
        same_name = [run_id for run_id, run in self.db.runs.items() if run.get("source") == source.name]
        if table == "items":
            return []
        identity = [name for name in _IDENTITY[table] if name != "item_id"]
        columns = ", ".join(f'"{name}"' for name in identity) + ", coalesce(example_id, item_id)" * (table == "results")
        kept = " and reply_status <> 'error'" * (table == "results")
        new = f"({store.scan([part])})"
        query = f"""select count(*) from (select {columns} from {table} where run_id = $run{kept}
            except all select {columns} from {new})"""
        has_ids = same_name and table == "results" and self.db.sql(f"select count(source_id) from {new}").item()
        if not has_ids:  # bare verdicts and counts can match another folder's by luck
            same_name = [run_id for run_id in same_name if self.db.runs[run_id].get("source_folder") == place]
        models = set(self.db.sql(f"select distinct model from {new}")["model"]) if same_name else set()
        related = [run_id for run_id in same_name if models.issuperset(self.db.runs[run_id]["models"] or [None])]
        related = [run_id for run_id in related if any(file.name.startswith(table) for file in self.db.parts[run_id])]
        return [run_id for run_id in related if not self.db.sql(query, {"run": run_id}).item()]

    def _rows(
        self, source: Source, reader: ModuleType, report: FileReport, fallback_model: str | None
    ) -> Iterator[list[Row]]:
        mode, doubts = self.defaults["mode"], Doubts()
        own_names: set[str] = set()
        for batch in _batches(source, reader.read(source)):
            self.catalogue.prepare(entry for _, entry in batch)
            if not mode:
                mode = _likely_mode(
                    [entry.reply.response for _, entry in batch if entry.reply and entry.reply.response]
                )
            rows = []
            for source.place, entry in batch:
                report.rows += 1
                table = "results" if entry.reply else "counts" if entry.count else "items"
                if report.rows > 1 and table != report.table:
                    raise InputError(f"this row holds {table}, and the rows before it hold {report.table}")
                if self.model and isinstance(entry.model, str) and len(own_names := own_names | {entry.model}) > 1:
                    named = " and ".join(map(repr, sorted(own_names)))
                    raise InputError(f"--model would merge {named}. Load this file without --model")
                report.table, entry.model = table, self.model or entry.model or fallback_model
                if table == "items" and entry.item:
                    self.catalogue.add(entry.item)
                    rows.append(stored_row(entry.item))
                    continue
                if not entry.model or not isinstance(entry.model, str):
                    raise _NoModelError("no model is named. Give one with --model NAME")
                run = {"model": entry.model, "origin": "imported"}
                if entry.count:
                    rows.append(
                        {"mode": self.defaults["mode"]} | with_defaults(described(entry.count), self.defaults) | run
                    )
                    doubts.see_count(rows[-1])
                elif entry.reply:
                    item, matched = self.catalogue.item_for(entry, self.defaults, report.rows)
                    reply = _settled(item, entry.reply, mode, report.rows)
                    rows.append(result_row(item, reply, reader.NAME) | entry.columns | run)
                    report.matched += matched
                    report.statuses[rows[-1]["status"]] += 1
                    doubts.see_result(rows[-1])
            yield rows
        source.place = ""
        if doubts.ungraded and doubts.ungraded + report.statuses["too_long"] == report.rows:
            hint = f", or check the format {self.defaults['format']!r}" * bool(self.defaults["format"])
            raise InputError(
                f"no reply can be graded: their items are unknown, or their choices are. Add --items FILE{hint}"
            )
        report.notes += doubts.notes()


def _likely_mode(responses: list[str]) -> str:
    """For files that do not say: lettered choices if most replies are a letter, else written answers."""
    texts = [replies.plain(replies.visible(response)[0]) for response in responses[:200]]
    letters = sum(replies.read_letter(text, 26, loose=False) is not None for text in texts)
    return "" if not texts else "choice" if 2 * letters > len(texts) else "generate"


def _settled(item: Item, reply: Reply, mode: str, position: int) -> Reply:
    reply = replace(reply, mode=reply.mode or mode or "unknown", attempt=position)
    for name, value in vars(reply).items():
        if value is not None and not files.fits(value, REPLY_COLUMNS[name]):
            raise InputError(
                f"the reply's {name} is {str(value)[:40]!r}, which is not of the type {REPLY_COLUMNS[name].lower()}"
            )
    if reply.mode == "unknown" and reply.response is not None:
        reply.mode = "generate"
    reply.error = reply.error and without_secrets(reply.error)
    if reply.reply_status == "ok" and reply.their_correct is None and not can_grade(item, reply):
        reply.reply_status, reply.error = "error", UNGRADABLE
    return reply


def load(
    db: store.Store,
    paths: Iterable[str | Path],
    model: str | None,
    items: str | Path | None,
    columns: dict[str, str],
    defaults: Row,
) -> LoadReport:
    if defaults["mode"] is not None:
        check_choice("mode", defaults["mode"], ("choice", "generate"))
    sources = [(Source(path, columns), named) for path, named in expand(paths).items()]
    files.check_writable(db.path / "staging")
    staging = Path(tempfile.mkdtemp(dir=db.path / "staging"))
    try:
        loader = Loader(db, staging, model, defaults)
        for path in expand([items] if items else []):
            for item in read_items(path):
                loader.catalogue.add(item)
        reports = list(_stage_all(loader, sources))
        if not any(report.rows for report in reports):
            raise InputError("\n".join(["found no results or items to load", *map(str, reports[:SHOWN_FILES])]))
        for folder in [folder for folder in staging.iterdir() if folder.is_dir()]:
            db.adopt(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return LoadReport(reports)


def _stage_all(loader: Loader, sources: list[tuple[Source, bool]]) -> Iterator[FileReport]:
    """Items go first, so that replies find them. Files that name no model go last, and borrow their siblings'."""
    readers = []
    for source, named in sources:
        if (reader := reader_for(source)) is None:
            raise InputError(f"{source.path}: not a shape that we know")
        readers.append((source, named, reader))
        vars(source).pop("first", None)  # it can be a whole log
    nameless = []
    for source, named, reader in sorted(readers, key=lambda entry: entry[2].NAME != "items"):
        try:
            yield loader.stage(source, reader)
        except NotATableError as error:
            if named:
                raise
            yield FileReport(
                source.path,
                "unknown",
                notes=[f"passed over: {str(error).removeprefix(str(source.path)).partition(': ')[2]}"],
            )
        except _NoModelError as error:
            nameless.append((source, reader, error))
        vars(source).pop("first", None)
    for source, reader, unnamed in nameless:
        siblings = loader.models_by_shape.get(reader.NAME, set())
        if len(siblings) != 1 or not getattr(reader, "FAILURES_COME_APART", False):
            raise unnamed
        yield loader.stage(source, reader, next(iter(siblings)))
