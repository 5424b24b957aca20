"""Reads, joins and grades one file, and writes it as a run in the staging folder."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import polars as pl
import pyarrow as pa

from statebench_lite import store
from statebench_lite.errors import InputError
from statebench_lite.loading import batching, doubts, graded_rows, matching
from statebench_lite.loading.outcome import FileReport
from statebench_lite.readers import Reader
from statebench_lite.readers.source import Batch, Source
from statebench_lite.records import GRADER_VERSION, REPLY_COLUMNS, Row, digest
from statebench_lite.store import folders
from statebench_lite.suites import stored_row

_RUN_COLUMNS = {
    "model": "VARCHAR",
    "variant": "VARCHAR",
    "sample": "BIGINT",
    "chance": "DOUBLE",
    "mode": "VARCHAR",
}


class NoModelError(InputError):
    pass


class StagedFile:
    def __init__(
        self,
        source: Source,
        reader: Reader,
        catalogue: matching.Catalogue,
        db: store.Store,
        staging: Path,
    ) -> None:
        self.source, self.reader, self.catalogue, self.db, self.staging = (
            source,
            reader,
            catalogue,
            db,
            staging,
        )
        self.report = FileReport(
            source.path, reader.NAME, reading=source.reading, notes=source.notes
        )
        self.given = batching.typed_values(source.options.values)
        self.models: list[str] = []
        self._folder_hash = digest(source.path.resolve().parent, size=12)
        self._checksum = folders.checksum(source.path)
        self._own_models: set[str] = set()
        self._lettered: list[
            float
        ] = []  # each batch's share of lettered replies, where the file names no mode
        self._content: Counter[str] = Counter()

    def stage(self, fallback_model: str | None, options: dict[str, str]) -> FileReport:
        """Spools the rows, judges them as a whole, and writes the run unless the store has it."""
        source, report = self.source, self.report
        spooled: list[Path] = []
        seen = []
        with source.located():
            for batch in batching.batches(source, self.reader.read(source)):
                if report.rows and batch.table != report.table:
                    raise InputError(
                        f"some rows hold {batch.table}, and the rows before them hold {report.table}"
                    )
                report.table = batch.table
                rows = self._completed(batch, fallback_model)
                seen += [doubts.facts(rows, batch.table)] if batch.table != "items" else []
                report.rows += rows.height
                spooled.append(self._spool(rows, len(spooled)))
            whole = pl.concat(seen) if seen else None
            if whole is not None and report.rows:
                doubts.judge(whole, source, self._lettered)
        if report.rows:
            self._write(spooled, whole, options)
        for path in spooled:
            path.unlink()
        return report

    def _spool(self, rows: pl.DataFrame, number: int) -> Path:
        columns = store.columns_of(self.report.table)
        rows = rows.select(
            name for name in columns if name in rows and rows[name].null_count() < rows.height
        )
        self._content.update({name: rows[name].count() for name in rows.columns})
        marks = [
            name
            for name in ("item_id", "model", "variant", "mode", "status", "correct", "length")
            if name in rows
        ]
        self._content["rows"] += int((rows.select(marks).hash_rows() % 2**31).sum()) if marks else 0
        rows.write_ipc(path := self.staging / f"{number}.arrow")
        return path

    def _completed(self, batch: Batch, fallback_model: str | None) -> pl.DataFrame:
        if batch.table == "items":
            self.catalogue.add(batch.items)
            return batching.frame_of(list(map(stored_row, batch.items)), store.columns_of("items"))
        rows = batching.tidied(batching.with_columns_of(batch.rows, _RUN_COLUMNS))
        rows = self._named(
            self._with_requests(rows.with_columns(origin=pl.lit("imported"))), fallback_model
        )
        if batch.table == "counts":
            rows = matching.with_suite(
                self._filled(batching.with_columns_of(rows, store.columns_of("counts")))
            )
            return batching.with_variant(
                rows.with_columns(pl.coalesce("chance", graded_rows.usual_chance()))
            )
        rows = batching.with_columns_of(rows, REPLY_COLUMNS).with_columns(
            attempt=pl.int_range(1, pl.len() + 1) + self.report.rows,
            file_tag=pl.lit(self._checksum[:12]),
        )
        given = batching.tidied(pl.DataFrame([self.given])).row(0, named=True) if self.given else {}
        rows = self._with_mode(
            self._filled(matching.joined(rows, self.catalogue, batch.items, given, self.source))
        )
        signs = {
            "choice_tokens": "likelihood",
            "logprobs": "summed likelihood",
            "response": "letter",
        }
        scoring = pl.coalesce(
            pl.when(pl.col(name).is_not_null()).then(pl.lit(way)) for name, way in signs.items()
        )
        # A failed request has no reply to tell by, so it goes with the others.
        rows = rows.with_columns(variant_scoring=pl.when(pl.col("mode") == "choice").then(scoring))
        failed = pl.when((pl.col("mode") == "choice") & (pl.col("reply_status") != "ok"))
        rows = rows.with_columns(
            pl.col("variant_scoring").fill_null(failed.then(pl.col("variant_scoring").max()))
        )
        return graded_rows.graded(
            batching.with_variant(rows), self.reader.NAME, self.source.options.match
        )

    def _with_requests(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Results of `run --batch-file` take their model, variant, mode and origin from the record of the requests."""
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
            for name, place in (
                rows.drop_nulls("model")
                .unique("model", keep="first", maintain_order=True)["model", "place"]
                .rows()
            ):
                self._own_models.add(name)
                if len(self._own_models) > 1:
                    self.source.place = place
                    named = " and ".join(map(repr, sorted(self._own_models)))
                    raise InputError(f"--model would merge {named}. Load this file without --model")
            rows = rows.with_columns(model=pl.lit(self.given["model"]))
        rows = rows.with_columns(pl.col("model").fill_null(pl.lit(fallback_model, pl.String)))
        if (nameless := rows.filter(pl.col("model").is_null())).height:
            self.source.place = nameless["place"][0]
            if nameless.height < rows.height:
                raise InputError(
                    "this row names no model, and others do. Fill it in, also where cells are merged"
                )
            raise NoModelError("no model is named. Give one with --model NAME")
        return rows

    def _filled(self, rows: pl.DataFrame) -> pl.DataFrame:
        """--set fills in what rows leave unsaid. A variant that the user gives stands for whatever the file says."""
        given: Row = (
            batching.tidied(pl.DataFrame([self.given])).row(0, named=True) if self.given else {}
        )
        if "variant" in given:
            rows = rows.drop(name for name in rows.columns if name.startswith("variant"))
        if "mode" in given:
            rows = rows.with_columns(pl.col("mode").replace("unknown", None))
        for name, value in given.items():
            if (
                name in rows
                and (rows[name] != value).any()
                and (note := f"rows that state their own {name} keep it") not in self.source.notes
            ):
                self.source.notes.append(note)
        return rows.with_columns(
            pl.col(name).fill_null(value) if name in rows else pl.lit(value).alias(name)
            for name, value in given.items()
        )

    def _with_mode(self, rows: pl.DataFrame) -> pl.DataFrame:
        unstated = rows.filter(pl.col("mode").is_null())
        if unstated.height and (share := graded_rows.lettered_share(unstated)) is not None:
            self._lettered.append(share)
        guess = (
            "unknown" if not self._lettered else "choice" if self._lettered[0] > 0.5 else "generate"
        )
        if (
            len(self._lettered) == 1
            and (said := f"mode {guess}, by the replies") not in self.source.reading
        ):
            self.source.reading.append(said)
        mode = pl.col("mode").fill_null(guess)
        return rows.with_columns(
            mode=pl.when((mode == "unknown") & pl.col("response").is_not_null())
            .then(pl.lit("generate"))
            .otherwise(mode)
        )

    def _write(
        self, spooled: list[Path], seen: pl.DataFrame | None, options: dict[str, str]
    ) -> None:
        source, report = self.source, self.report
        details: Row = {}
        if seen is not None:
            self.models = seen["model"].unique(maintain_order=True).to_list()
            details = {
                "states_samples": seen["sample"].count() > 0,
                "repeated_rows": doubts.repeated_rows(seen),
            }
        if seen is not None and report.table == "results":
            report.matched, report.statuses = (
                int(seen["matched"].sum()),
                Counter(dict(seen["status"].value_counts().rows())),
            )
        if source.kind in ("text", "json") and not source.encoding.lower().startswith("utf"):
            source.reading.append(f"encoding {source.encoding}")
        # Another release may read the same file better, and then its reading is another run.
        read_as = self._folder_hash, source.name, options, GRADER_VERSION, folders.FORMAT_VERSION
        place = () if report.table == "items" else read_as
        run_id = report.run_id = store.run_name(
            f"loaded {report.table}", self._checksum, place, self._content
        )
        folder = self.staging / run_id
        if self.db.holds(run_id) or folder.exists():
            return
        folder.mkdir()
        folders.write_part(folder, report.table, self._tables(spooled, seen, run_id))
        details |= {
            "source": source.name,
            "source_folder": self._folder_hash,
            "source_checksum": self._checksum,
        }
        details |= {"settings": {"shape": self.reader.NAME}, "options": options, "job": source.job}
        warnings = [f"{source.name}: {warning}" for warning in source.warnings]
        folders.write_run(
            folder,
            store.describe_run(run_id, self.models, "imported", warnings=warnings, **details),
        )

    def _tables(
        self, spooled: list[Path], seen: pl.DataFrame | None, run_id: str
    ) -> Iterator[pa.Table]:
        """Where a file does not number its samples, the repeats of a question are numbered in turn."""
        counted = pl.col("sample").fill_null(pl.int_range(1, pl.len() + 1).over("question"))
        if seen is not None:
            samples = seen.select(
                counted
                if seen["question"].n_unique() < seen.height
                else pl.col("sample").fill_null(1)
            )
        done = 0
        for path in spooled:
            rows = pl.read_ipc(path.read_bytes())
            if seen is not None:
                rows = rows.with_columns(
                    samples["sample"][done : done + rows.height], run_id=pl.lit(run_id)
                )
            done += rows.height
            yield rows.to_arrow(compat_level=pl.CompatLevel.oldest())
