"""Finds which of our columns a block of text has, and parses them.

A column is parsed by its distinct values, so the work in Python does not grow with the rows.
"""

import json
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import polars as pl

from statebench_lite import readable
from statebench_lite.errors import InputError
from statebench_lite.loading.readers import cells, headers
from statebench_lite.loading.readers.source import UNREAD, NotResultsError, ShapeError, Source
from statebench_lite.loading.readers.table_text import LINE, Block, text_of
from statebench_lite.records import Row
from statebench_lite.store import columns_of
from statebench_lite.store.roles import OUTER
from statebench_lite.store.variants import VARIANT_HEADERS
from statebench_lite.suites import measure_columns

_WHOLE = ("length", "n", "num_choices", "lost_at")
_TOKENS = ("input_tokens", "output_tokens", "reasoning_tokens")
_SHARES = ("chance", "filler_proportion", "sensitivity_coverage")
_MAY_BE_NONE = ("reasoning_effort", "prompt")  # where `none` is a choice, and not the default
_MOST_FIELDS = 100  # beyond which an object is a table of its own
IDS = ("item_id", "example_id")
_SUMMARY_ROW = re.compile(
    r"(?:(?:grand|sub|macro|micro|weighted|overall)_?)?(?:totals?|average|avg|mean|overall|all)"
    r"(?:_(?:of|over|all|tasks|families|models|lengths|score|accuracy|macro|micro))*"
)
# Elsewhere these may name a task.
_STATISTIC = r"std(?:_?dev|err)?|stdev|sd|sem?|var|median|min|max|ci\d*"
_OVER_SEEDS = re.compile(rf"{_SUMMARY_ROW.pattern}|{_STATISTIC}")
_INDEX = ("column 1", "Unnamed: 0", "__index_level_0__")  # as pandas and R head their rows
NO_TABLE = (
    "found no rows under headers that we know. A table needs item_id or example_id with response; "
    "or family, length and correct (with n, for counts). Map headers with --column OURS=THEIRS"
)


class Table:
    """A block of text with its `mapping` from our columns to its headers. Doubts go in `tally`."""

    def __init__(self, source: Source, block: Block, tally: Counter[tuple[str, str]]) -> None:
        self.source, self.block, self.tally = source, block, tally
        self.given = source.options.values
        self.cells = block.cells
        self.mapping = headers.mapping(self.headers(), source.options.columns)
        self._read_index()
        self._drop_summary_rows()
        self._tell_reasoning_from_a_setting()
        self._drop_foreign_columns()
        if header := self.mapping.get("temperature"):  # it stays in `extra`, which copies share
            spellings = {text: cells.plain_number(text) for text in self.cells[header].unique()}
            self.cells = self.cells.with_columns(self.cells[header].replace(spellings))
        is_long = {"length", "correct", "accuracy", "response"} & self.mapping.keys()
        self.wide = not is_long and self._unpivot()
        for name in {"n", "length", "family", "num_choices"} & self.given.keys():
            if name not in self.mapping and (name == "n" or not self.mapping.keys() & set(IDS)):
                self.mapping[name] = header = f"--set {name}"
                self.cells = self.cells.with_columns(pl.lit(self.given[name]).alias(header))
        self._tell_counts_from_answers()

    def headers(self) -> list[str]:
        """All of them, mapped or not."""
        return [header for header in self.cells.columns if header != LINE]

    def _is_guessed(self, name: str) -> bool:
        return name in self.mapping and name not in self.source.options.columns

    def _drop_foreign_columns(self) -> None:
        """A header may mean something else in another tool. Then what the user set stands."""
        parsers: Row = {"mode": _mode, "length": readable.whole}
        for name, parse in parsers.items():
            if name in self.given and self._is_guessed(name):
                texts = self.cells[self.mapping[name]].unique()
                if not any(_parses(parse, text) for text in texts):
                    self.tally["foreign", self.mapping.pop(name)] += 1

    def _read_index(self) -> None:
        """A first column without a header numbers the rows, or else names their family or model."""
        for header in set(_INDEX) & set(self.headers()) - set(self.mapping.values()):
            said = self.mapping.keys() | self.given.keys()
            if self.cells[header].str.contains(r"^\d+$").all():
                self.cells = self.cells.drop(header)
            elif lacking := [x for x in ("family", "model") if not said & {x, *IDS}]:
                self.mapping[lacking[0]] = header

    def _drop_summary_rows(self) -> None:
        """Among answers, `mean` may name a task, so a total is a lone row among larger cells."""
        if self.given.get("totals") == "counted":
            return
        said = self.mapping.keys() | self.given.keys()
        named = ("model", "family", "length", "sample")
        places = {self.mapping[x]: x for x in named if x in self.mapping}
        cell = [header for header, name in places.items() if name != "sample"]
        size = pl.len().over(cell) if cell else pl.len()
        are_counts = "n" in said and not said & set(IDS)
        may_be = pl.lit(are_counts) | ((size == 1) & (size.max() > 1))
        for header, name in places.items():
            pattern = _OVER_SEEDS if name == "sample" else _SUMMARY_ROW
            names = self.cells[header].unique()
            if sums := [x for x in names if pattern.fullmatch(cells.plain(x[:40]))]:
                kept = self.cells.filter(~(pl.col(header).is_in(sums) & may_be))
                if kept.height:
                    self.tally["summary", header] += self.cells.height - kept.height
                    self.cells = kept

    def _tell_reasoning_from_a_setting(self) -> None:
        """A column `thinking` may hold `on` and `off`, not text."""
        if self._is_guessed("reasoning"):
            texts = self.cells[self.mapping["reasoning"]]
            if (texts != "").all() and texts.str.contains(r"^\w{1,8}$").all():
                del self.mapping["reasoning"]

    def _unpivot(self) -> bool:
        if lengths := {x: length for x in self.headers() if (length := headers.length_in(x))}:
            self.mapping |= {"length": "the headers", "accuracy": "of each length"}
            others = [header for header in self.cells.columns if header not in lengths]
            self.cells = self.cells.unpivot(
                list(lengths),
                index=others,
                variable_name="the headers",
                value_name="of each length",
            ).with_columns(pl.col("the headers").replace(lengths))
        return bool(lengths)

    def _tell_counts_from_answers(self) -> None:
        mapping = self.mapping
        if "n" in mapping and "%" in mapping.get("correct", ""):
            mapping["accuracy"] = mapping.pop("correct")
        if self._is_guessed("n") and mapping.keys() & {*IDS, "response"}:
            verdicts = (
                self.cells[mapping["correct"]].unique() if "correct" in mapping else pl.Series()
            )
            one_each = "accuracy" not in mapping and all(
                cells.is_missing(x) or _parses(cells.boolean, x) for x in verdicts
            )
            self.tally["answers" if one_each else "counts", mapping["n"]] += 1
            if one_each:
                del mapping["n"]
        if {"n", "accuracy"} <= mapping.keys() and self._is_guessed("correct"):
            self.tally["contradicted", mapping["accuracy"]] += self._contradictions()
        if "correct" in mapping or ("n" not in mapping and "response" in mapping):
            mapping.pop("accuracy", None)
        if "n" in mapping:  # among counts, it would be a standard error
            mapping.pop("error", None)

    def _contradictions(self) -> int:
        """Rows whose accuracy, as a share or a percentage, is far from their count's."""
        texts = (self.cells[self.mapping[name]] for name in ("n", "correct", "accuracy"))
        n, correct, stated = (x.str.strip_suffix("%").cast(pl.Float64, strict=False) for x in texts)
        as_share, as_percentage = (correct / n - stated).abs(), (100 * correct / n - stated).abs()
        return int(((as_share > 0.051) & (as_percentage > 0.51)).sum())

    def check_shape(self) -> None:
        """Refuses a table that holds no results, and else tells the report how it is read."""
        if not self.wide and headers.recognised(self.block.cells.columns, self.source.options) < 2:
            raise NotResultsError(NO_TABLE)
        if "accuracy" in self.mapping and "n" not in self.mapping:
            raise NotResultsError(
                "there is no column 'n', and an accuracy means little without the number of "
                "answers behind it. Give it with --set n=100, or map it with --column n=HEADER"
            )
        are_failures = "error" in self.mapping and (self.cells[self.mapping["error"]] != "").all()
        outcomes = {"correct", "accuracy", "response", "status"} & self.mapping.keys()
        if not (outcomes or are_failures):
            cause = "there is no column 'correct' or 'response'"
            if len(numbered := [x for x in self.headers() if re.search(r"\d", x)]) > 1:
                cause += f", and {', '.join(numbered[:5])} are not headed as lengths are, like 4k"
            raise NotResultsError(f"{cause}. Map one with --column correct=HEADER")
        kind = "a row a cell of counts" if "n" in self.mapping else "a row an answer"
        self.source.reading.append("a column a length" if self.wide else kind)
        for name, header in self.mapping.items():
            if cells.plain(header) != name and header in self.block.cells:
                self.source.reading.append(f"{header} as {name}")

    @property
    def _place(self) -> str:
        return f", sheet {self.block.sheet}, row " if self.block.sheet else ", row "

    def refuse(self, rows: pl.DataFrame, cause: str, kind: type = InputError) -> InputError:
        """The error for the first of `rows`."""
        self.source.place = f"{self._place}{rows[LINE][0]}"
        return kind(cause)

    def column(self, name: str, parse: Callable[[str], Any], kind: Any) -> pl.Series:
        """One of our columns, parsed. If none of its values can be, it means something else."""
        header = self.mapping[name]
        texts, parsed = self.cells[header].unique(maintain_order=True), {}
        for text in texts:
            is_setting = name in _MAY_BE_NONE and text.lower() == "none"
            try:
                parsed[text] = parse(text) if is_setting or not cells.is_missing(text) else None
            except InputError as error:
                fault = InputError if any(_parses(parse, x) for x in texts) else ShapeError
                rows = self.cells.filter(self.cells[header] == text)
                raise self.refuse(rows, f"column {header!r}: {error}", fault) from None
        return self.cells[header].replace_strict(parsed, return_dtype=kind).alias(name)

    def parsed(self, **special: tuple[Callable[[str], Any], Any]) -> pl.DataFrame:
        """Every mapped column under our name and in our type, with `place` and `extra`."""
        whole = partial(readable.whole, decimal_comma=self.block.decimal_comma)
        measure = partial(cells.measure, decimal_comma=self.block.decimal_comma)
        by_type: Row = {"BIGINT": (whole, pl.Int64), "DOUBLE": (measure, pl.Float64)}
        by_type["BOOLEAN"] = cells.boolean, pl.Boolean
        parsers = {x: by_type[kind] for x, kind in measure_columns().items() if kind in by_type}
        parsers |= dict.fromkeys(_WHOLE + _TOKENS, by_type["BIGINT"])
        parsers |= dict.fromkeys(_SHARES, (cells.share, pl.Float64))
        parsers |= dict.fromkeys(VARIANT_HEADERS, (str, pl.String))
        parsers |= {"mode": (_mode, pl.String), "sample": (cells.sample, pl.Int64), **special}
        columns = [
            self.column(name, *parsers[name])
            if name in parsers
            else self.cells[header].replace("", None).alias(name)
            for name, header in self.mapping.items()
        ]
        rows = pl.DataFrame([self.cells[LINE], *columns]).with_columns(extra=self._extra())
        rows = rows.with_columns(self._unread())
        if "num_choices" in rows.columns:
            guessed = 1 / pl.col("num_choices").replace(0, None)
            chance = pl.coalesce("chance", guessed) if "chance" in rows.columns else guessed
            rows = rows.with_columns(chance=chance)
        rows = rows.rename({x: f"variant_{x}" for x in VARIANT_HEADERS if x in rows.columns})
        return rows.with_columns(place=pl.lit(self._place) + pl.col(LINE).cast(pl.String))

    def _doubt_unread(self, header: str) -> None:
        """Tallies what a column that we do not read may have meant."""
        name, values = cells.plain(header), self.cells[header].unique()
        if name in ("count", "freq", "frequency") and not self.mapping.keys() & {*IDS, "n"}:
            self.tally["weights", header] += 1
        taken = cells.plain(self.mapping.get("length", ""))
        if taken in ("steps", "events") and self._is_guessed("length") and not name.endswith("id"):
            self.tally["length", self.mapping["length"]] += all(
                _parses(readable.whole, x) for x in values
            )

    def _keys(self) -> dict[str, str]:
        """The name in `extra` of each header that goes there. Two alike keep their spellings."""
        taken = [x for name, x in self.mapping.items() if name not in headers.KEPT_IN_EXTRA]
        others = sorted(header for header in self.headers() if header not in taken)
        uses = Counter(map(cells.plain, others))
        return {x: cells.plain(x) if uses[cells.plain(x)] == 1 else x for x in others}

    def _unread(self) -> list[pl.Series]:
        """The columns that rows would be pooled over. An object's fields are columns too."""
        read = [header for name, header in self.mapping.items() if name != "sample"]
        # What is in our own files of items or of results is no news to us.
        read += columns_of("items") if "recipe" in self.cells else []
        read += [*columns_of("results"), "stored_as"] if "graded_by" in self.cells else []
        found = []
        for header, key in self._keys().items():
            if header not in read:
                name = header if header.startswith(OUTER) else key
                found += _fields(self.cells[header].alias(UNREAD + name))
        return [x.replace("", None) for x in found if (x != "").any()]

    def _extra(self) -> pl.Series:
        keys = {x: key for x, key in self._keys().items() if not x.startswith(OUTER)}
        if not keys or self.block.records:
            return pl.repeat(None, self.cells.height, dtype=pl.String, eager=True)
        pairs = []
        for header, key in keys.items():
            if header not in self.mapping.values():
                self._doubt_unread(header)
            pair = pl.struct(self.cells[header].alias(key)).struct.json_encode()
            pair = pair.str.slice(1).str.strip_suffix("}").str.replace('":"', '": "', literal=True)
            pairs.append(pl.when(self.cells[header] != "").then(pair))
        joined = pl.concat_str(pairs, separator=", ", ignore_nulls=True).replace("", None)
        return self.cells.select(pl.lit("{") + joined + pl.lit("}")).to_series()

    def require(self, rows: pl.DataFrame, *names: str) -> None:
        """Refuses rows that lack one of these columns."""
        for name in names if rows.height else ():
            if name not in self.mapping:
                ways = f"Map a header with --column {name}=HEADER, or use --set {name}=VALUE"
                raise self.refuse(rows, f"there is no column {name!r}. {ways}", ShapeError)
            if (empty := rows.filter(pl.col(name).is_null())).height and name not in self.given:
                raise self.refuse(empty, f"column {self.mapping[name]!r} is empty")


def _fields(column: pl.Series) -> list[pl.Series]:
    """The column or, if it holds JSON objects, a column for each of their fields."""
    objects = None
    if column.str.contains(r'^(\{".*|)$').all():
        with suppress(json.JSONDecodeError):
            objects = {text: json.loads(text or "{}") for text in column.unique()}
    keys = sorted(set().union(*(objects or {}).values()))
    if not objects or not 0 < len(keys) <= _MOST_FIELDS:
        return [column]
    found = {}
    for key in keys:
        values = {text: text_of(fields.get(key)) for text, fields in objects.items()}
        name = f"{column.name}.{cells.plain(key)}"
        found[name] = column.replace_strict(values, return_dtype=pl.String).alias(name)
    return [part for field in found.values() for part in _fields(field)]


def _parses(parse: Callable[[str], Any], text: str) -> bool:
    try:
        parse(text)
    except InputError:
        return False
    return True


def _mode(text: str) -> str:
    if (mode := cells.plain(text)) not in ("choice", "generate", "unknown"):
        raise InputError(f"{text[:40]!r} is not choice or generate. Say which with --mode")
    return mode
