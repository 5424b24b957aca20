"""Finds which of our columns a block of text has, and parses them.

A column is parsed by its distinct values, so the work in Python does not grow with the number of rows.
"""

import json
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import polars as pl

from statebench_lite.errors import InputError, unknown
from statebench_lite.readers import cells, headers
from statebench_lite.readers.source import Source
from statebench_lite.readers.table_text import LINE, Block
from statebench_lite.records import Row
from statebench_lite.suites import measure_columns
from statebench_lite.variants import VARIANT_HEADERS, names_a_setting

_WHOLE = (
    "length",
    "n",
    "num_choices",
    "input_tokens",
    "output_tokens",
    "reasoning_tokens",
    "lost_at",
)
_SHARES = ("chance", "filler_proportion", "sensitivity_coverage")
IDS = ("item_id", "example_id")
_MOST_SETTINGS = 12
_SUMMARY_ROWS = ("average", "avg", "mean", "total", "overall")
_INDEX = ("column 1", "Unnamed: 0")  # as pandas and R write their row numbers
NO_TABLE = (
    "found no rows under headers that we know. A table needs item_id or example_id with response; or model, "
    "family, length and correct (with n, for counts). Map other headers with --column OURS=THEIRS"
)


class NotATableError(InputError):
    """The file has none of the columns that we look for. In a folder, such a file is passed over."""


class Table:
    def __init__(self, source: Source, block: Block, tally: Counter[tuple[str, str]]) -> None:
        self.source, self.block, self.tally, self.given = (
            source,
            block,
            tally,
            source.options.values,
        )
        self.cells = block.cells
        self.mapping = headers.mapping(self.headers(), source.options.columns)
        self._drop_row_numbers()
        self._drop_summary_rows()
        self._tell_reasoning_from_a_setting()
        self.wide = (
            not {"length", "correct", "accuracy", "response"} & self.mapping.keys()
            and self._unpivot()
        )
        for name in (
            self.given.keys() & {"n", "length", "family", "num_choices"} - self.mapping.keys()
        ):
            if name == "n" or not self.mapping.keys() & set(IDS):
                self.mapping[name] = f"--set {name}"
                self.cells = self.cells.with_columns(
                    pl.lit(self.given[name]).alias(self.mapping[name])
                )
        self._tell_counts_from_answers()

    def headers(self) -> list[str]:
        return [header for header in self.cells.columns if header != LINE]

    def _drop_row_numbers(self) -> None:
        for header in set(_INDEX) & set(self.headers()) - set(self.mapping.values()):
            if self.cells[header].str.contains(r"^\d+$").all():
                self.cells = self.cells.drop(header)

    def _drop_summary_rows(self) -> None:
        """Only counts have averages among them. Among single answers, `mean` is the name of a task or a model."""
        if "n" not in self.mapping.keys() | self.given.keys() or self.mapping.keys() & set(IDS):
            return
        for name in ("model", "family", "length"):
            if header := self.mapping.get(name):
                sums = [
                    x for x in self.cells[header].unique() if headers.plain(x[:20]) in _SUMMARY_ROWS
                ]
                kept = self.cells.filter(~self.cells[header].is_in(sums))
                if sums and kept.height:
                    self.tally["summary", header] += self.cells.height - kept.height
                    self.cells = kept

    def _tell_reasoning_from_a_setting(self) -> None:
        """A column `thinking` may hold `on` and `off`, not text."""
        if "reasoning" in self.mapping.keys() - self.source.options.columns.keys():
            texts = self.cells[self.mapping["reasoning"]]
            if (texts != "").all() and texts.str.contains(r"^\w{1,8}$").all():
                del self.mapping["reasoning"]

    def _unpivot(self) -> bool:
        if lengths := list(filter(headers.is_length, self.headers())):
            self.mapping |= {"length": "the headers", "accuracy": "of each length"}
            others = [header for header in self.cells.columns if header not in lengths]
            self.cells = self.cells.unpivot(
                lengths, index=others, variable_name="the headers", value_name="of each length"
            )
        return bool(lengths)

    def _tell_counts_from_answers(self) -> None:
        mapping = self.mapping
        if "n" in mapping and "%" in mapping.get("correct", ""):
            mapping["accuracy"] = mapping.pop("correct")
        if (
            "n" in mapping
            and "n" not in self.source.options.columns
            and mapping.keys() & {*IDS, "response"}
        ):
            verdicts = (
                self.cells[mapping["correct"]].unique().to_list() if "correct" in mapping else []
            )
            one_each = "accuracy" not in mapping and all(
                cells.is_missing(x) or _is_verdict(x) for x in verdicts
            )
            self.tally["answers" if one_each else "counts", mapping["n"]] += 1
            if one_each:
                del mapping["n"]
        if {
            "n",
            "correct",
            "accuracy",
        } <= mapping.keys() and "correct" not in self.source.options.columns:
            self.tally["contradicted", mapping["accuracy"]] += self._contradictions()
        if "correct" in mapping or ("n" not in mapping and "response" in mapping):
            mapping.pop("accuracy", None)
        if "n" in mapping:  # among counts, it would be a standard error
            mapping.pop("error", None)

    def _contradictions(self) -> int:
        """Rows whose accuracy, as a share or a percentage, is far from their count's."""
        texts = (
            self.cells[self.mapping[name]].str.strip_suffix("%")
            for name in ("n", "correct", "accuracy")
        )
        n, correct, stated = (text.cast(pl.Float64, strict=False) for text in texts)
        return int(
            (
                ((correct / n - stated).abs() > 0.051) & ((100 * correct / n - stated).abs() > 0.51)
            ).sum()
        )

    def _varies_within_a_model(self, header: str) -> bool:
        models = [self.mapping["model"]] if "model" in self.mapping else []
        pairs = self.cells[[*models, header]].unique()
        return pairs.height > (pairs[models].n_unique() if models else 1)

    def check_shape(self) -> None:
        if headers.recognised(self.block.cells.columns, self.source.options) < 2:
            raise NotATableError(NO_TABLE)
        if "accuracy" in self.mapping and "n" not in self.mapping:
            raise NotATableError(
                "there is no column 'n', and an accuracy means little without the number of answers behind it. "
                "Give it with --set n=100, or map its header with --column n=HEADER"
            )
        if not {"correct", "accuracy", "response", "status"} & self.mapping.keys():
            raise NotATableError(
                "there is no column 'correct' or 'response'. Map another header with --column correct=HEADER"
            )
        kind = (
            "a column a length"
            if self.wide
            else "a row a cell of counts"
            if "n" in self.mapping
            else "a row an answer"
        )
        renamed = [
            f"{x} as {name}"
            for name, x in self.mapping.items()
            if headers.plain(x) != name and x in self.block.cells
        ]
        self.source.reading += [kind, *renamed]

    def refuse(self, rows: pl.DataFrame, cause: str) -> InputError:
        """The error for the first of `rows`."""
        self.source.place = (
            f"{f', sheet {self.block.sheet}' if self.block.sheet else ''}, row {rows[LINE][0]}"
        )
        return InputError(cause)

    def column(self, name: str, parse: Callable[[str], Any], kind: Any) -> pl.Series:
        header = self.mapping[name]
        parsed = {}
        for text in self.cells[header].unique(maintain_order=True):
            try:
                parsed[text] = None if cells.is_missing(text) else parse(text)
            except InputError as error:
                raise self.refuse(
                    self.cells.filter(self.cells[header] == text), f"column {header!r}: {error}"
                ) from None
        return self.cells[header].replace_strict(parsed, return_dtype=kind).alias(name)

    def parsed(self, **special: tuple[Callable[[str], Any], Any]) -> pl.DataFrame:
        """Every mapped column under our name and in our type, with `place` and `extra`."""
        whole = partial(cells.whole, decimal_comma=self.block.decimal_comma)
        measure = partial(cells.measure, decimal_comma=self.block.decimal_comma)
        by_type: Row = {
            "BIGINT": (whole, pl.Int64),
            "DOUBLE": (measure, pl.Float64),
            "BOOLEAN": (cells.boolean, pl.Boolean),
        }
        parsers: Row = {
            name: by_type[kind] for name, kind in measure_columns().items() if kind in by_type
        }
        parsers |= dict.fromkeys(_WHOLE, by_type["BIGINT"]) | dict.fromkeys(
            _SHARES, (cells.share, pl.Float64)
        )
        parsers |= dict.fromkeys(VARIANT_HEADERS, (_setting, pl.String))
        parsers |= {"mode": (_mode, pl.String), "sample": (cells.sample, pl.Int64), **special}
        columns = [
            self.column(name, *parsers[name])
            if name in parsers
            else self.cells[header].replace("", None).alias(name)
            for name, header in self.mapping.items()
        ]
        rows = pl.DataFrame([self.cells[LINE], *columns]).with_columns(extra=self._extra())
        if "num_choices" in rows.columns:
            guessed = 1 / pl.col("num_choices").replace(0, None)
            rows = rows.with_columns(
                chance=pl.coalesce("chance", guessed) if "chance" in rows.columns else guessed
            )
        sheet = f", sheet {self.block.sheet}" if self.block.sheet else ""
        rows = rows.rename(
            {name: f"variant_{name}" for name in VARIANT_HEADERS if name in rows.columns}
        )
        return rows.with_columns(place=pl.lit(f"{sheet}, row ") + pl.col(LINE).cast(pl.String))

    def _extra(self) -> pl.Series:
        taken = [
            header for name, header in self.mapping.items() if name not in headers.KEPT_IN_EXTRA
        ]
        others = sorted(header for header in self.headers() if header not in taken)
        if not others or self.block.records:
            return pl.repeat(None, self.cells.height, dtype=pl.String, eager=True)
        for header in set(others) - set(self.mapping.values()):
            values = self.cells[header].unique()
            is_few = len(values) <= min(_MOST_SETTINGS, self.cells.height / 2)
            if names_a_setting(headers.plain(header)) and is_few and max(map(len, values)) <= 100:
                self.tally["setting", header] += self._varies_within_a_model(header)
            if headers.plain(header) in (
                "count",
                "freq",
                "frequency",
            ) and not self.mapping.keys() & {*IDS, "n"}:
                self.tally["weights", header] += 1
        shared = Counter(
            map(headers.plain, others)
        )  # two headers with one plain name keep their own spellings
        keys = {
            header: headers.plain(header) if shared[headers.plain(header)] == 1 else header
            for header in others
        }
        pairs = [
            pl.when(self.cells[header] != "").then(
                pl.lit(f"{json.dumps(key, ensure_ascii=False)}: ")
                + pl.struct(self.cells[header].alias("x"))
                .struct.json_encode()
                .str.slice(5)
                .str.strip_suffix("}")
            )
            for header, key in keys.items()
        ]
        joined = pl.concat_str(pairs, separator=", ", ignore_nulls=True).replace("", None)
        return self.cells.select(pl.lit("{") + joined + pl.lit("}")).to_series()

    def require(self, rows: pl.DataFrame, *names: str) -> None:
        for name in names if rows.height else ():
            if name not in self.mapping:
                ways = f"If it has another header, add --column {name}=HEADER. Or give it with --set {name}=VALUE"
                raise self.refuse(rows, f"there is no column {name!r}. {ways}")
            if (empty := rows.filter(pl.col(name).is_null())).height and name not in self.given:
                raise self.refuse(empty, f"column {self.mapping[name]!r} is empty")


def _is_verdict(text: str) -> bool:
    try:
        cells.boolean(text)
    except InputError:
        return False
    return True


def _setting(text: str) -> str:
    """0.70, 0,7 and 0.7 are one setting."""
    return f"{cells.number(text):g}" if re.fullmatch(r"\d{1,3}[.,]\d{1,2}", text) else text


def _mode(text: str) -> str:
    if (mode := headers.plain(text)) not in ("choice", "generate", "unknown"):
        raise unknown("mode", text[:40], ("choice", "generate"))
    return mode
