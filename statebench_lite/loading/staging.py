"""Reads, joins and grades one file, and writes it as a run in the staging folder."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

import polars as pl
import pyarrow as pa

from statebench_lite import store
from statebench_lite.errors import InputError
from statebench_lite.loading import batching, doubts, graded_rows, labels, matching
from statebench_lite.loading.load_report import FRAMES, FileReport
from statebench_lite.loading.readers import reader_for
from statebench_lite.loading.readers.cells import plain
from statebench_lite.loading.readers.source import UNREAD, Batch, Source
from statebench_lite.records import GRADER_VERSION, REPLY_COLUMNS, Row, digest
from statebench_lite.store import folders
from statebench_lite.store.roles import OUTER
from statebench_lite.suites import stored_row

_RUN_COLUMNS = dict.fromkeys(("model", "variant", "variant_scoring", "mode"), "VARCHAR")
_RUN_COLUMNS |= {"sample": "BIGINT", "chance": "DOUBLE"}
_SCORING = {"choice_tokens": "likelihood", "logprobs": "summed likelihood", "response": "letter"}
# The files around a file, and the items that are known, can change these without changing it.
_MARKS = ("model", "variant", "mode", "status", "correct", "length")


class NoModelError(InputError):
    """No row of the file names a model."""


@dataclass
class Stage:
    """What the files of one load share."""

    db: store.Store
    catalogue: matching.Catalogue
    folder: Path
    taken: set[tuple[str | None, str | None]] | None  # paths that a further run must not have


class StagedFile:
    """One file on its way to becoming a run."""

    def __init__(self, source: Source, stage: Stage) -> None:
        self.source, self.catalogue, self.db = source, stage.catalogue, stage.db
        self.staging, self.taken = stage.folder, stage.taken
        reader = reader_for(source)
        vars(source).pop("first", None)  # it can be a whole log
        self.reader, source.place = reader, ""
        self.report = FileReport(source.shown, reader.NAME, source.reading, source.notes)
        self.given = batching.typed_values(source.options.values)
        self.models: list[str] = []
        self._checksum = source.name if source.is_frame else folders.checksum(source.path)
        self._labels = labels.Labels()
        self._lettered: list[float] = []  # each batch's share of letters, where no mode is named
        self._content: Counter[str] = Counter()

    def stage(self, fallback_model: str | None = None) -> FileReport:
        """Spools the rows, judges them as a whole, and writes the run unless the store has it."""
        source, report = self.source, self.report
        spooled: list[Path] = []
        seen = []
        with source.located():
            for batch in batching.batches(source, self.reader.read(source)):
                if report.rows and batch.table != report.table:
                    raise InputError(
                        f"some rows hold {batch.table}, and those before {report.table}"
                    )
                report.table = batch.table
                rows = self._completed(batch, fallback_model)
                seen += [doubts.facts(rows, batch.table)] if batch.table != "items" else []
                report.rows += rows.height
                spooled.append(self._spool(rows, len(spooled)))
            whole = pl.concat(seen, how="diagonal") if seen else None
            if whole is not None and report.rows:
                doubts.judge(whole, source, self._lettered)
                self._labels = labels.judge(whole, source, report.table == "counts")
                if (variants := self._labels.variants) is not None:
                    question = pl.struct("question", "variant").hash()
                    whole = whole.with_columns(variant=variants).with_columns(question)
        report.warnings = source.warnings
        if report.rows:
            self._write(spooled, whole)
        return report

    def _spool(self, rows: pl.DataFrame, number: int) -> Path:
        columns = store.columns_of(self.report.table)
        rows = rows.select(x for x in columns if x in rows and rows[x].null_count() < rows.height)
        self._content.update({name: rows[name].count() for name in rows.columns})
        if marks := [name for name in _MARKS if name in rows]:
            self._content.update({str(x[:-1]): x[-1] for x in rows.group_by(marks).len().rows()})
        rows.write_ipc(path := self.staging / f"{number}.arrow")  # the next file overwrites it
        return path

    def _completed(self, batch: Batch, fallback_model: str | None) -> pl.DataFrame:
        if batch.table == "items":
            self.catalogue.add(batch.items)
            return batching.frame_of(list(map(stored_row, batch.items)), store.columns_of("items"))
        rows = batching.tidied(batching.with_columns_of(batch.rows, _RUN_COLUMNS))
        rows = self._with_requests(rows.with_columns(origin=pl.lit("imported")))
        rows = self._named(rows, fallback_model)
        outer = {UNREAD + OUTER + plain(x): str(value) for x, value in self.source.outer.items()}
        rows = rows.with_columns(pl.lit(value).alias(name) for name, value in outer.items())
        if batch.table == "counts":
            rows = self._filled(batching.with_columns_of(rows, store.columns_of("counts")))
            chance = pl.coalesce("chance", graded_rows.usual_chance())
            return batching.with_variant(matching.with_suite(rows).with_columns(chance))
        rows = batching.with_columns_of(rows, REPLY_COLUMNS).with_columns(
            attempt=pl.int_range(1, pl.len() + 1) + self.report.rows,
            file_tag=pl.lit(self._checksum.removeprefix("frame-")[:12]),
        )
        rows = matching.joined(rows, self.catalogue, batch.items, self.given, self.source)
        rows = batching.with_variant(_with_scoring(self._with_mode(self._filled(rows))))
        return graded_rows.graded(rows, self.reader.NAME, self.source.options)

    def _with_requests(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Results of `run --batch-file` take their model, variant and mode from its record."""
        for tag in rows["request_tag"].drop_nulls().unique() if "request_tag" in rows else ():
            if (path := self.db.path / "requests" / f"{tag}.json").is_file():
                asked = json.loads(path.read_bytes())
                own = pl.when(pl.col("request_tag") == tag)
                rows = rows.with_columns(
                    own.then(pl.lit(asked[x], pl.String)).otherwise(x).alias(x) for x in asked
                )
        return rows

    def _named(self, rows: pl.DataFrame, fallback_model: str | None) -> pl.DataFrame:
        if "model" in self.given:
            named = rows.drop_nulls("model").unique("model", keep="first", maintain_order=True)
            for name, place in named["model", "place"].rows():
                if (first := self.source.outer.setdefault("model_in_file", name)) != name:
                    self.source.place = place
                    both = f"{first!r} and {name!r}"
                    raise InputError(f"--model would merge {both}. Load this file without --model")
            rows = rows.with_columns(model=pl.lit(self.given["model"]))
        rows = rows.with_columns(pl.col("model").fill_null(pl.lit(fallback_model, pl.String)))
        if (nameless := rows.filter(pl.col("model").is_null())).height:
            self.source.place = nameless["place"][0]
            if nameless.height < rows.height:
                raise InputError("this row names no model, and others do. Fill in merged cells too")
            raise NoModelError("no model is named. Give one with --model NAME")
        return rows

    def _filled(self, rows: pl.DataFrame) -> pl.DataFrame:
        """--set fills in what rows leave unsaid. Only a variant stands for what the file says."""
        if "variant" in self.given:
            own = {x for x in rows.columns if x.startswith("variant")} - {"variant_scoring"}
            # Where they differ within the file, they still keep its rows apart.
            rows = rows.rename({x: UNREAD + x.removeprefix("variant_") for x in own})
        if "mode" in self.given:
            rows = rows.with_columns(pl.col("mode").replace("unknown", None))
        for name, value in self.given.items():
            note = f"rows that state their own {name} keep it"
            if name in rows and (rows[name] != value).any() and note not in self.source.notes:
                self.source.notes.append(note)
        return rows.with_columns(
            pl.col(name).fill_null(value) if name in rows else pl.lit(value).alias(name)
            for name, value in self.given.items()
        )

    def _with_mode(self, rows: pl.DataFrame) -> pl.DataFrame:
        unstated, guess = rows.filter(pl.col("mode").is_null()), "unknown"
        if unstated.height and (share := graded_rows.lettered_share(unstated)) is not None:
            self._lettered.append(share)
        if self._lettered:
            guess = "choice" if self._lettered[0] > 0.5 else "generate"
            if (said := f"mode {guess}, by the replies") not in self.source.reading:
                self.source.reading.append(said)
        mode = pl.col("mode").fill_null(guess)
        is_written = (mode == "unknown") & pl.col("response").is_not_null()
        return rows.with_columns(mode=pl.when(is_written).then(pl.lit("generate")).otherwise(mode))

    def _write(self, spooled: list[Path], seen: pl.DataFrame | None) -> None:
        source, report = self.source, self.report
        folder_hash = FRAMES if source.is_frame else digest(source.path.resolve().parent, size=12)
        # Under a name of its own, a further run of the same rows is no copy or version of them.
        names = chain([source.name], (f"{source.name} ({number})" for number in count(2)))
        name = next(x for x in names if self.taken is None or (folder_hash, x) not in self.taken)
        if self.taken is not None:
            self.taken.add((folder_hash, name))
        options = {x: batching.private(value) for x, value in source.options.said().items()}
        details: Row = {"source": name, "source_folder": folder_hash}
        details |= {"source_checksum": self._checksum, "options": options}
        # Another release may read the same file better, and then its reading is another run.
        read_as = () if seen is None else (dict(details), GRADER_VERSION, folders.FORMAT_VERSION)
        details |= {"pooled": self._labels.pooled, "constants": self._labels.constants}
        details["implied"] = self._labels.implied
        if seen is not None:
            self.models = seen["model"].unique(maintain_order=True).to_list()
            details["states_samples"] = seen["sample"].count() > 0
            details["repeated_rows"] = doubts.repeated_rows(seen)
        if seen is not None and report.table == "results":
            report.matched = int(seen["matched"].sum())
            report.statuses = Counter(dict(seen["status"].value_counts().rows()))
        if source.kind in ("text", "json") and not source.encoding.lower().startswith("utf"):
            source.reading.append(f"encoding {source.encoding}")
        run_id = store.run_name(f"loaded {report.table}", self._checksum, read_as, self._content)
        report.run_id, folder = run_id, self.staging / run_id
        if self.db.holds(run_id) or folder.exists():
            return
        folder.mkdir()
        folders.write_part(folder, report.table, _tables(spooled, seen, run_id))
        details |= {"settings": {"shape": self.reader.NAME}, "job": source.job}
        details["warnings"] = [f"{source.name}: {warning}" for warning in source.warnings]
        folders.write_run(folder, store.describe_run(run_id, self.models, "imported", **details))


def _with_scoring(rows: pl.DataFrame) -> pl.DataFrame:
    """How a choice was scored is part of its variant. A failed request goes with the others."""
    signs = (pl.when(pl.col(x).is_not_null()).then(pl.lit(way)) for x, way in _SCORING.items())
    is_choice = pl.col("mode") == "choice"
    scoring = pl.coalesce("variant_scoring", pl.when(is_choice).then(pl.coalesce(signs)))
    of_failures = pl.when(is_choice & (pl.col("reply_status") != "ok")).then(scoring.max())
    return rows.with_columns(variant_scoring=scoring.fill_null(of_failures))


def _tables(spooled: list[Path], seen: pl.DataFrame | None, run_id: str) -> Iterator[pa.Table]:
    """Where a file does not number its samples, the repeats of a question are numbered in turn."""
    if seen is not None:
        has_repeats = seen["question"].n_unique() < seen.height
        turn = pl.int_range(1, pl.len() + 1).over("question") if has_repeats else pl.lit(1)
        samples = seen.select(pl.col("sample").fill_null(turn)).to_series()
    done = 0
    for path in spooled:
        rows = pl.read_ipc(path.read_bytes())
        own = slice(done, done + rows.height)
        if seen is not None:
            rows = rows.with_columns(samples[own], seen["variant"][own], run_id=pl.lit(run_id))
        done += rows.height
        yield rows.to_arrow(compat_level=pl.CompatLevel.oldest())
