"""Plain tables, with one row an answer, one row a cell of counts, or one column for each length.

A column is parsed by its distinct values, so the work in Python does not grow with the number of rows.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import polars as pl

from statebench_lite import vendors
from statebench_lite.errors import InputError, unknown
from statebench_lite.readers import cells, headers
from statebench_lite.readers.grids import LINE, Grid, grids
from statebench_lite.readers.source import Batch, Source
from statebench_lite.readers.upstream_items import item_of, stated_values
from statebench_lite.records import STATUSES, Reply, Row
from statebench_lite.suites import measure_columns
from statebench_lite.variants import VARIANT_HEADERS

NAME = "table"
_WHOLE = ("length", "n", "num_choices", "input_tokens", "output_tokens", "reasoning_tokens", "lost_at")
_SHARES = ("chance", "filler_proportion", "sensitivity_coverage")
_IDS = ("item_id", "example_id")
_SETTING = re.compile(
    "prompt|config|setting|setup|effort|version|shot|condition|method|strategy|think|quant|^top_|^step$"
)
_MOST_SETTINGS = 12
_WARNINGS = {
    "failed": "{count:,} rows state a verdict although their request failed, and the verdict counts. "
    "Use --set failed=left-out to leave them out, or --set failed=counted",
    "small percentages": "column {header!r} is read as percentages, but none is above 1. "
    "Use --set scale=share if 0.85 means 85%, or --set scale=percent",
    "answers": "column {header!r} stands beside ids and verdicts, so each row is read as one answer, not as counts. "
    "Use --column n={header} for counts, or --column num_variables={header}",
    "counts": "rows have ids, but column {header!r} makes them counts. "
    "Use --column n={header} if they are, or map it to what it is, as in --column num_variables={header}",
    "truth": "column {header!r} is taken as the right answer, though another could be. Choose with --column answer=HEADER",
    "setting": "rows that differ in column {header!r} are pooled. "
    "Use --column variant={header} to keep them apart, or --column sample={header} if they are repeats",
}
_NOTES = {"missing": "{count:,} rows have no value in column {header!r}, and are left out"}


class NotATableError(InputError):
    """The file has none of the columns that we look for. In a folder, such a file is passed over."""


def recognises(source: Source) -> bool:
    return source.kind != "zip" or source.suffix != ".eval"


def read(source: Source) -> Iterator[Batch]:
    tally: Counter[tuple[str, str]] = Counter()  # a kind of doubt and its header -> rows
    found = False
    for grid in grids(source):
        table = _Table(source, grid, tally)
        if not found:
            table.check_shape()
        found = True
        yield table.counts() if "n" in table.mapping else table.answers()
        source.place = f", sheet {grid.sheet}" if grid.sheet else ""
    if not found:
        raise NotATableError(_NO_TABLE)
    for (kind, header), count in (+tally).items():
        told = source.notes if kind in _NOTES else source.own_warnings if kind == "truth" else source.warnings
        told.append((_NOTES | _WARNINGS)[kind].format(header=header, count=count))


_NO_TABLE = (
    "found no rows under headers that we know. A table needs item_id or example_id with response; or model, "
    "family, length and correct (with n, for counts). Map other headers with --column OURS=THEIRS"
)


class _Table:
    def __init__(self, source: Source, grid: Grid, tally: Counter[tuple[str, str]]) -> None:
        self.source, self.grid, self.tally, self.given = source, grid, tally, source.options.values
        self.cells = grid.cells
        self.mapping = headers.mapping(self._headers(), source.options.columns)
        self.wide = not {"length", "correct", "accuracy", "response"} & self.mapping.keys() and self._unpivot()
        for name in self.given.keys() & {"n", "length", "family", "num_choices"} - self.mapping.keys():
            if name == "n" or not self.mapping.keys() & set(_IDS):
                self.mapping[name] = f"--set {name}"
                self.cells = self.cells.with_columns(pl.lit(self.given[name]).alias(self.mapping[name]))
        self._tell_counts_from_answers()

    def _headers(self) -> list[str]:
        return [header for header in self.cells.columns if header != LINE]

    def _unpivot(self) -> bool:
        if lengths := list(filter(headers.is_length, self._headers())):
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
        if "n" in mapping and "n" not in self.source.options.columns and mapping.keys() & {*_IDS, "response"}:
            verdicts = self.cells[mapping["correct"]].unique() if "correct" in mapping else []
            one_each = "accuracy" not in mapping and all(cells.is_missing(x) or _is_verdict(x) for x in verdicts)
            self.tally["answers" if one_each else "counts", mapping["n"]] += 1
            if one_each:
                del mapping["n"]
        if "correct" in mapping or ("n" not in mapping and "response" in mapping):
            mapping.pop("accuracy", None)
        if "n" in mapping:  # among counts, it would be a standard error
            mapping.pop("error", None)

    def check_shape(self) -> None:
        if headers.recognised(self.grid.cells.columns, self.source.options) < 2:
            raise NotATableError(_NO_TABLE)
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
            "a column a length" if self.wide else "a row a cell of counts" if "n" in self.mapping else "a row an answer"
        )
        renamed = [
            f"{x} as {name}" for name, x in self.mapping.items() if headers.plain(x) != name and x in self.grid.cells
        ]
        self.source.reading += [kind, *renamed]

    def _refuse(self, rows: pl.DataFrame, cause: str) -> InputError:
        """The error for the first of `rows`."""
        self.source.place = f"{f', sheet {self.grid.sheet}' if self.grid.sheet else ''}, row {rows[LINE][0]}"
        return InputError(cause)

    def _column(self, name: str, parse: Callable[[str], Any], kind: Any) -> pl.Series:
        header = self.mapping[name]
        parsed = {}
        for text in self.cells[header].unique(maintain_order=True):
            try:
                parsed[text] = None if cells.is_missing(text) else parse(text)
            except InputError as error:
                raise self._refuse(
                    self.cells.filter(self.cells[header] == text), f"column {header!r}: {error}"
                ) from None
        return self.cells[header].replace_strict(parsed, return_dtype=kind).alias(name)

    def _parsed(self, **special: tuple[Callable[[str], Any], Any]) -> pl.DataFrame:
        """Every mapped column under our name and in our type, with `place` and `extra`."""
        whole = partial(cells.whole, decimal_comma=self.grid.decimal_comma)
        measure = partial(cells.measure, decimal_comma=self.grid.decimal_comma)
        by_type: Row = {
            "BIGINT": (whole, pl.Int64),
            "DOUBLE": (measure, pl.Float64),
            "BOOLEAN": (cells.boolean, pl.Boolean),
        }
        parsers: Row = {name: by_type[kind] for name, kind in measure_columns().items() if kind in by_type}
        parsers |= dict.fromkeys(_WHOLE, by_type["BIGINT"]) | dict.fromkeys(_SHARES, (cells.share, pl.Float64))
        parsers |= dict.fromkeys(VARIANT_HEADERS, (_setting, pl.String))
        parsers |= {"mode": (_mode, pl.String), "sample": (cells.sample, pl.Int64), **special}
        columns = [
            self._column(name, *parsers[name]) if name in parsers else self.cells[header].replace("", None).alias(name)
            for name, header in self.mapping.items()
        ]
        rows = pl.DataFrame([self.cells[LINE], *columns]).with_columns(extra=self._extra())
        if "num_choices" in rows.columns:
            guessed = 1 / pl.col("num_choices").replace(0, None)
            rows = rows.with_columns(chance=pl.coalesce("chance", guessed) if "chance" in rows.columns else guessed)
        sheet = f", sheet {self.grid.sheet}" if self.grid.sheet else ""
        rows = rows.rename({name: f"variant_{name}" for name in VARIANT_HEADERS if name in rows.columns})
        return rows.with_columns(place=pl.lit(f"{sheet}, row ") + pl.col(LINE).cast(pl.String))

    def _extra(self) -> pl.Series:
        taken = [header for name, header in self.mapping.items() if name not in headers.KEPT_IN_EXTRA]
        others = sorted(header for header in self._headers() if header not in taken)
        if not others or self.grid.records:
            return pl.repeat(None, self.cells.height, dtype=pl.String, eager=True)
        for header in set(others) - set(self.mapping.values()):
            values = self.cells[header].unique()
            if _SETTING.search(headers.plain(header)) and 1 < len(values) <= min(_MOST_SETTINGS, self.cells.height / 2):
                self.tally["setting", header] += max(map(len, values)) <= 100 and "token" not in header
        shared = Counter(map(headers.plain, others))  # two headers with one plain name keep their own spellings
        keys = {header: headers.plain(header) if shared[headers.plain(header)] == 1 else header for header in others}
        pairs = [
            pl.when(self.cells[header] != "").then(
                pl.lit(f"{json.dumps(key, ensure_ascii=False)}: ")
                + pl.struct(self.cells[header].alias("x")).struct.json_encode().str.slice(5).str.strip_suffix("}")
            )
            for header, key in keys.items()
        ]
        joined = pl.concat_str(pairs, separator=", ", ignore_nulls=True).replace("", None)
        return self.cells.select(pl.lit("{") + joined + pl.lit("}")).to_series()

    def _require(self, rows: pl.DataFrame, *names: str) -> None:
        for name in names if rows.height else ():
            if name not in self.mapping:
                ways = f"If it has another header, add --column {name}=HEADER. Or give it with --set {name}=VALUE"
                raise self._refuse(rows, f"there is no column {name!r}. {ways}")
            if (empty := rows.filter(pl.col(name).is_null())).height and name not in self.given:
                raise self._refuse(empty, f"column {self.mapping[name]!r} is empty")

    def _scale(self) -> str:
        """Whether a bare number among the accuracies is a share, a percentage or a count."""
        header = self.mapping["accuracy"]
        if scale := self.given.get("scale"):
            return scale
        bare = self._column("accuracy", lambda text: None if "%" in text else cells.number(text), pl.Float64)
        largest = max(bare.drop_nulls(), default=0)
        if re.search("%|percent", header, re.I):
            self.tally["small percentages", header] += 0 < largest <= 1
            return "percent"
        if largest <= 1:
            return "share"
        n = self._column("n", cells.whole, pl.Int64)
        if self.wide and ((bare != bare.round()) | (bare > n)).any() | (n == 100).all():
            return "percent"
        above = self.cells.filter(bare > 1)
        cause = (
            f"{above[header][0]!r} is not between 0 and 1. Say what it is with --set scale=percent or --set scale=count"
        )
        raise self._refuse(above, f"column {header!r}: {cause}")

    def counts(self) -> Batch:
        score = "accuracy" if "accuracy" in self.mapping else "correct"
        if score == "accuracy" and (scale := self._scale()) == "count":
            self.mapping["correct"], score = self.mapping.pop("accuracy"), "correct"
        whole = partial(cells.whole, decimal_comma=self.grid.decimal_comma)
        rows = self._parsed(
            correct=(whole, pl.Int64),
            accuracy=(lambda text: cells.share(f"{text.rstrip('%')}%" if scale == "percent" else text), pl.Float64),
        )
        if score not in self.mapping:
            self._require(rows, score)
        header = self.mapping[score]
        self.tally["missing", header] += rows[score].null_count()
        rows = rows.drop_nulls(score)
        self._require(rows, "family", "length", "n")
        if score == "accuracy":
            exact = pl.col("accuracy") * pl.col("n")
            rows = rows.with_columns(correct=exact.round().cast(pl.Int64))
            # More than rounding to whole percent explains:
            if (odd := rows.filter((exact - pl.col("correct")).abs() > 0.00501 * pl.col("n"))).height:
                cause = f"{odd['accuracy'][0]:.1%} of {odd['n'][0]} is not a whole number of answers"
                raise self._refuse(odd, f"column {header!r}: {cause}")
        if (odd := rows.filter((pl.col("n") == 0) | (pl.col("correct") > pl.col("n")))).height:
            raise self._refuse(
                odd, f"column {header!r}: {odd['correct'][0]} correct out of {odd['n'][0]} is not possible"
            )
        return Batch("counts", rows.drop(LINE))

    def answers(self) -> Batch:
        rows = self._parsed(correct=(cells.boolean, pl.Boolean), status=(_status, pl.String), error=(_error, pl.String))
        absent = [name for name in (*_IDS, "response", "answer", "status", "error") if name not in rows.columns]
        rows = rows.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
        rows = rows.with_columns(
            key=pl.coalesce(_IDS), their_correct="correct" if "correct" in self.mapping else pl.lit(None, pl.Boolean)
        )
        rows = self._with_status(self._with_messages(rows))
        if "response" in self.mapping and "correct" not in self.mapping:
            unanswerable = rows.filter(pl.col("key").is_null() & pl.col("answer").is_null())
            self._require(unanswerable, "example_id" if "example_id" in self.mapping else "item_id")
        self._require(rows.filter(pl.col("key").is_null()), "family", "length")
        if "response" in self.mapping:  # an empty reply is still a reply, unless a verdict stands in for it
            rows = rows.with_columns(
                pl.col("response").fill_null(pl.when(pl.col("their_correct").is_null()).then(pl.lit("")))
            )
        elif "correct" not in self.mapping:
            self._require(rows.filter(reply_status="ok"), "correct")
        else:
            unjudged = pl.col("their_correct").is_null() & (pl.col("reply_status") == "ok")
            self.tally["missing", self.mapping["correct"]] += rows.filter(unjudged).height
            rows = rows.with_columns(reply_status=pl.when(unjudged).then(pl.lit("error")).otherwise("reply_status"))
        items = [item for record in self.grid.records if (item := item_of(record))]
        rows = rows.drop("answer") if items else self._with_truth(rows)
        return Batch("results", rows.drop(LINE, "item_id", "status", "correct", strict=False), items)

    def _with_messages(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A reply that is a chat message or a vendor's whole response is read as such, not as text."""
        wrapped = pl.col("response").str.contains(r'^\{.*"(content|choices|candidates)": ').fill_null(False)
        found = {text: reply for text in rows.filter(wrapped)["response"].unique() if (reply := _message(text))}
        if not found:
            return rows
        fields = {"response": "response", "reasoning": "reasoning", "status": "reply_status"}
        fields |= {name: name for name in ("input_tokens", "output_tokens", "reasoning_tokens")}
        columns = []
        for name, field in fields.items():
            values = {text: getattr(reply, field) for text, reply in found.items()}
            own = pl.col("response").replace_strict(
                values, default=None, return_dtype=pl.Int64 if "tokens" in name else pl.String
            )
            order = [own, name] if name == "response" else [name, own] if name in rows.columns else [own]
            columns.append(pl.coalesce(order).alias(name))
        return rows.with_columns(columns)

    def _with_status(self, rows: pl.DataFrame) -> pl.DataFrame:
        failures = {text: vendors.failure(text).reply_status for text in rows["error"].drop_nulls().unique()}
        by_error = pl.col("error").replace_strict(failures, default=None, return_dtype=pl.String)
        wrote, judged = pl.col("response").is_not_null(), pl.col("their_correct").is_not_null()
        silent = ~wrote if "response" in self.mapping else ~judged
        status = pl.coalesce("status", pl.when(silent).then(by_error), pl.lit("ok"))
        status = pl.when(wrote & (status == "too_long")).then(pl.lit("truncated")).otherwise(status)
        doubtful = judged & status.is_in(["error", "too_long"])
        if "failed" not in self.given:
            self.tally["failed", ""] += rows.filter(doubtful).height
        counted = (
            judged & (status == "failed")
            if self.given.get("failed") == "left-out"
            else doubtful | judged & (status == "failed")
        )
        return rows.with_columns(
            reply_status=pl.when(counted).then(pl.lit("ok")).otherwise(status.replace("failed", "error"))
        )

    def _with_truth(self, rows: pl.DataFrame) -> pl.DataFrame:
        rivals = [x for x in self._headers() if headers.plain(x) in ("answer", "label", "reference", *headers.TRUTHS)]
        rivals = [header for header in rivals if header not in self.mapping.values()]
        if rivals and "answer" in self.mapping.keys() - self.source.options.columns.keys():
            self.tally["truth", self.mapping["answer"]] += any(
                (self.cells[header] != self.cells[self.mapping["answer"]]).any() for header in rivals
            )
        named = pl.col("answer").str.contains("?=", literal=True)
        stated = {text: stated_values(text) or {"answer": [text]} for text in rows.filter(named)["answer"].unique()}
        lists = {
            name: pl.DataFrame(
                {"answer": list(stated), f"fallback_{name}": [x.get(name) for x in stated.values()]},
                {"answer": pl.String, f"fallback_{name}": pl.List(pl.String)},
            )
            for name in ("answer", "answer_names")
        }
        for frame in lists.values():
            rows = rows.join(frame, "answer", "left", maintain_order="left")
        bare = pl.when(pl.col("answer").is_not_null()).then(pl.concat_list("answer"))
        return rows.with_columns(pl.coalesce("fallback_answer", bare)).drop("answer")


def _message(text: str) -> Reply | None:
    try:
        body = json.loads(text)
        if "choices" in body or "candidates" in body:
            (reply,) = vendors.replies(body)
            return reply
        if "content" in body and (isinstance(body["content"], str) or "role" in body):
            return vendors.message_reply(body, body.get("stop_reason"), body.get("usage"))
    except json.JSONDecodeError:
        pass
    return None


def _is_verdict(text: str) -> bool:
    try:
        cells.boolean(text)
    except InputError:
        return False
    return True


def _setting(text: str) -> str:
    """0.70, 0,7 and 0.7 are one setting."""
    return f"{cells.number(text):g}" if re.fullmatch(r"\d{1,3}[.,]\d{1,2}", text) else text


def _error(text: str) -> str | None:
    return None if headers.plain(text) in ("false", "no", "0", "") else text


def _status(text: str) -> str:
    """`failed` stays as it is for now: beside a verdict, it says that the answer was wrong."""
    word = headers.plain(text).removeprefix("finish_reason_")
    if word in ("failed", "fail", "failure"):
        return "failed"
    if word in ("pass", "passed"):
        return "ok"
    if (status := vendors.STOP_STATUSES.get(word, word)) not in STATUSES:
        raise InputError(f"{unknown('status', text[:40], STATUSES)}. To ignore the column, rename it")
    return status


def _mode(text: str) -> str:
    if (mode := headers.plain(text)) not in ("choice", "generate", "unknown"):
        raise unknown("mode", text[:40], ("choice", "generate"))
    return mode
