"""Finds which of our columns a block of text has, and parses them.

A column is parsed by its distinct values, so the work in Python does not grow with the rows.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import polars as pl

from statebench_lite.errors import InputError
from statebench_lite.loading.readers import cells, headers
from statebench_lite.loading.readers.source import NotResultsError, ShapeError, Source
from statebench_lite.loading.readers.table_text import LINE, Block
from statebench_lite.records import Row
from statebench_lite.store.variants import VARIANT_HEADERS, names_a_setting
from statebench_lite.suites import measure_columns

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
_MAY_BE_NONE = ("reasoning_effort", "prompt")  # where `none` is a choice, and not the default
IDS = ("item_id", "example_id")
_MOST_SETTINGS = 12
_SUMMARY_ROWS = ("average", "avg", "mean", "total", "overall")
_INDEX = ("column 1", "Unnamed: 0")  # as pandas and R write their row numbers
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
        self._drop_row_numbers()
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
        parsers: Row = {"mode": _mode, "length": cells.whole}
        for name, parse in parsers.items():
            if name in self.given and self._is_guessed(name):
                texts = self.cells[self.mapping[name]].unique()
                if not any(_parses(parse, text) for text in texts):
                    self.tally["foreign", self.mapping.pop(name)] += 1

    def _drop_row_numbers(self) -> None:
        for header in set(_INDEX) & set(self.headers()) - set(self.mapping.values()):
            if self.cells[header].str.contains(r"^\d+$").all():
                self.cells = self.cells.drop(header)

    def _drop_summary_rows(self) -> None:
        """Only counts have averages among them. Among answers, `mean` names a task or a model."""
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
        if self._is_guessed("reasoning"):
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

    def _varies_within_a_model(self, header: str) -> bool:
        models = [self.mapping["model"]] if "model" in self.mapping else []
        pairs = self.cells[[*models, header]].unique()
        return pairs.height > (pairs[models].n_unique() if models else 1)

    def doubt_epochs(self) -> None:
        """Inspect calls a repeat an epoch, but among counts it may as well be one of training."""
        if (
            self._is_guessed("sample")
            and headers.plain(header := self.mapping["sample"]) == "epoch"
        ):
            self.tally["setting", header] += self._varies_within_a_model(header)

    def check_shape(self) -> None:
        """Refuses a table that holds no results, and else tells the report how it is read."""
        if headers.recognised(self.block.cells.columns, self.source.options) < 2:
            raise NotResultsError(NO_TABLE)
        if "accuracy" in self.mapping and "n" not in self.mapping:
            raise NotResultsError(
                "there is no column 'n', and an accuracy means little without the number of "
                "answers behind it. Give it with --set n=100, or map it with --column n=HEADER"
            )
        if not {"correct", "accuracy", "response", "status"} & self.mapping.keys():
            raise NotResultsError(
                "there is no column 'correct' or 'response'. Map one with --column correct=HEADER"
            )
        kind = "a row a cell of counts" if "n" in self.mapping else "a row an answer"
        self.source.reading.append("a column a length" if self.wide else kind)
        for name, header in self.mapping.items():
            if headers.plain(header) != name and header in self.block.cells:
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
        whole = partial(cells.whole, decimal_comma=self.block.decimal_comma)
        measure = partial(cells.measure, decimal_comma=self.block.decimal_comma)
        by_type: Row = {"BIGINT": (whole, pl.Int64), "DOUBLE": (measure, pl.Float64)}
        by_type["BOOLEAN"] = cells.boolean, pl.Boolean
        parsers = {x: by_type[kind] for x, kind in measure_columns().items() if kind in by_type}
        parsers |= dict.fromkeys(_WHOLE, by_type["BIGINT"])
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
        if "num_choices" in rows.columns:
            guessed = 1 / pl.col("num_choices").replace(0, None)
            chance = pl.coalesce("chance", guessed) if "chance" in rows.columns else guessed
            rows = rows.with_columns(chance=chance)
        rows = rows.rename({x: f"variant_{x}" for x in VARIANT_HEADERS if x in rows.columns})
        return rows.with_columns(place=pl.lit(self._place) + pl.col(LINE).cast(pl.String))

    def _doubt_unread(self, header: str) -> None:
        """Tallies what a column that we do not read may have meant."""
        name, values = headers.plain(header), self.cells[header].unique()
        is_few = len(values) <= min(_MOST_SETTINGS, self.cells.height / 2)
        if (names_a_setting(name) or name == "mode") and is_few and max(map(len, values)) <= 100:
            self.tally["setting", header] += self._varies_within_a_model(header)
        if name in ("count", "freq", "frequency") and not self.mapping.keys() & {*IDS, "n"}:
            self.tally["weights", header] += 1
        taken = headers.plain(self.mapping.get("length", ""))
        if taken in ("steps", "events") and self._is_guessed("length") and not name.endswith("id"):
            self.tally["length", self.mapping["length"]] += all(
                _parses(cells.whole, x) for x in values
            )

    def _extra(self) -> pl.Series:
        taken = [x for name, x in self.mapping.items() if name not in headers.KEPT_IN_EXTRA]
        others = sorted(header for header in self.headers() if header not in taken)
        if not others or self.block.records:
            return pl.repeat(None, self.cells.height, dtype=pl.String, eager=True)
        uses, pairs = Counter(map(headers.plain, others)), []
        for header in others:
            if header not in self.mapping.values():
                self._doubt_unread(header)
            # Two headers with one plain name keep their own spellings.
            key = headers.plain(header) if uses[headers.plain(header)] == 1 else header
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


def _parses(parse: Callable[[str], Any], text: str) -> bool:
    try:
        parse(text)
    except InputError:
        return False
    return True


def _mode(text: str) -> str:
    if (mode := headers.plain(text)) not in ("choice", "generate", "unknown"):
        raise InputError(f"{text[:40]!r} is not choice or generate. Say which with --mode")
    return mode
