"""Plain tables, with one row an answer, one row a cell of counts, or one column for each length."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import polars as pl

from statebench_lite import vendors
from statebench_lite.errors import InputError, unknown
from statebench_lite.readers import cells, headers
from statebench_lite.readers.source import Batch, Source
from statebench_lite.readers.table_columns import IDS, NO_TABLE, NotATableError, Table
from statebench_lite.readers.table_text import LINE, blocks
from statebench_lite.readers.upstream_items import item_of, stated_values
from statebench_lite.records import STATUSES, Reply, Row

NAME = "table"
_WARNINGS = {
    "failed": "{count:,} rows state a verdict although their request failed, and the verdict counts. "
    "Use --set failed=left-out to leave them out, or --set failed=counted",
    "small percentages": "column {header!r} is read as percentages, but none is above 1. "
    "Use --set scale=share if 0.85 means 85%, or --set scale=percent",
    "answers": "column {header!r} stands beside ids and verdicts, so each row is read as one answer, not as counts. "
    "Use --column n={header} for counts, or --column num_variables={header}",
    "counts": "rows have ids, but column {header!r} makes them counts. "
    "Use --column n={header} if they are, or map it to what it is, as in --column num_variables={header}",
    "truth": "column {header!r} is taken as the right answer, though another could be. "
    "Choose with --column answer=HEADER",
    "setting": "rows that differ in column {header!r} are pooled. "
    "Use --column variant={header} to keep them apart, or --column sample={header} if they are repeats",
    "shares": "column {header!r} is read as counts, but holds only 0.0 and 1.0. "
    "Use --column accuracy={header} if they are shares, or --column correct={header}",
    "contradicted": "in {count:,} rows, column {header!r} contradicts the count of right answers, which is used. "
    "Choose with --column correct=HEADER",
    "weights": "each row is read as one answer, whatever column {header!r} says. "
    "If it counts answers, give columns n and correct in its place. If not, rename it",
    "several truths": "in {count:,} rows, column {header!r} lists several answers, and a reply must give them all. "
    "If any one will do, give each row's verdict in a column correct",
}
_NOTES = {
    "missing": "{count:,} rows have no value in column {header!r}, and are left out",
    "summary": "{count:,} rows of averages or totals, by column {header!r}, are left out",
}


def recognises(source: Source) -> bool:
    return source.kind != "zip" or source.suffix != ".eval"


def read(source: Source) -> Iterator[Batch]:
    tally: Counter[tuple[str, str]] = Counter()  # a kind of doubt and its header -> rows
    found = False
    sheets: dict[tuple, set[str]] = defaultdict(
        set
    )  # a model, family and length -> the sheets that have answers to it
    for block in blocks(source):
        table = Table(source, block, tally)
        if not found:
            table.check_shape()
        found = True
        yield _counts(table) if "n" in table.mapping else _answers(table)
        if "sheet" in table.cells and not {"sheet", table.mapping.get("n")} & set(
            table.mapping.values()
        ):
            naming = [
                table.mapping[name]
                for name in ("model", "variant", "family", "length")
                if name in table.mapping
            ]
            for cell in table.cells[naming].unique().rows() if naming else [()]:
                sheets[cell].add(block.sheet)
        source.place = f", sheet {block.sheet}" if block.sheet else ""
    if not found:
        raise NotATableError(NO_TABLE)
    tally["setting", "sheet"] += any(len(names) > 1 for names in sheets.values())
    for (kind, header), count in (+tally).items():
        told = (
            source.notes
            if kind in _NOTES
            else source.own_warnings
            if "truth" in kind
            else source.warnings
        )
        told.append((_NOTES | _WARNINGS)[kind].format(header=header, count=count))


def _scale(table: Table) -> str:
    """Whether a bare number among the accuracies is a share, a percentage or a count."""
    header = table.mapping["accuracy"]
    if scale := table.given.get("scale"):
        return scale
    bare = table.column(
        "accuracy", lambda text: None if "%" in text else cells.number(text), pl.Float64
    )
    largest = max(bare.drop_nulls(), default=0)
    if re.search("%|percent", header, re.I):
        table.tally["small percentages", header] += 0 < largest <= 1
        return "percent"
    if largest <= 1:
        return "share"
    n = table.column("n", cells.whole, pl.Int64)
    if table.wide and ((bare != bare.round()) | (bare > n)).any() | (n == 100).all():
        return "percent"
    above = table.cells.filter(bare > 1)
    cause = f"{above[header][0]!r} is not between 0 and 1. Say what it is with --set scale=percent or --set scale=count"
    raise table.refuse(above, f"column {header!r}: {cause}")


def _counts(table: Table) -> Batch:
    score = "accuracy" if "accuracy" in table.mapping else "correct"
    if score == "accuracy" and (scale := _scale(table)) == "count":
        table.mapping["correct"], score = table.mapping.pop("accuracy"), "correct"
    whole = partial(cells.whole, decimal_comma=table.block.decimal_comma)
    rows = table.parsed(
        correct=(whole, pl.Int64),
        accuracy=(
            lambda text: cells.share(f"{text.rstrip('%')}%" if scale == "percent" else text),
            pl.Float64,
        ),
    )
    if score not in table.mapping:
        table.require(rows, score)
    header = table.mapping[score]
    if score == "correct" and "correct" not in table.source.options.columns and "n" in rows:
        as_written = table.cells[header]
        are_shares = as_written.str.contains(r"^[01][.,]0+$").all() and (rows["n"] > 1).any()
        table.tally["shares", header] += are_shares
    table.tally["missing", header] += rows[score].null_count()
    rows = rows.drop_nulls(score)
    table.require(rows, "family", "length", "n")
    if score == "accuracy":
        exact = pl.col("accuracy") * pl.col("n")
        rows = rows.with_columns(correct=exact.round().cast(pl.Int64))
        # More than rounding to whole percent explains:
        if (odd := rows.filter((exact - pl.col("correct")).abs() > 0.00501 * pl.col("n"))).height:
            cause = f"{odd['accuracy'][0]:.1%} of {odd['n'][0]} is not a whole number of answers"
            raise table.refuse(odd, f"column {header!r}: {cause}")
    if (odd := rows.filter((pl.col("n") == 0) | (pl.col("correct") > pl.col("n")))).height:
        raise table.refuse(
            odd,
            f"column {header!r}: {odd['correct'][0]} correct out of {odd['n'][0]} is not possible",
        )
    return Batch("counts", rows.drop(LINE))


def _answers(table: Table) -> Batch:
    verdict = partial(_verdict, pass_mark=table.given.get("pass_mark"))
    rows = table.parsed(
        correct=(verdict, pl.Boolean), status=(_status, pl.String), error=(_error, pl.String)
    )
    absent = [
        name for name in (*IDS, "response", "answer", "status", "error") if name not in rows.columns
    ]
    rows = rows.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
    rows = rows.with_columns(
        key=pl.coalesce(IDS),
        their_correct="correct" if "correct" in table.mapping else pl.lit(None, pl.Boolean),
    )
    rows = _with_status(table, _with_messages(table, rows))
    if "response" in table.mapping and "correct" not in table.mapping:
        unanswerable = rows.filter(pl.col("key").is_null() & pl.col("answer").is_null())
        table.require(unanswerable, "example_id" if "example_id" in table.mapping else "item_id")
    table.require(rows.filter(pl.col("key").is_null()), "family", "length")
    if (
        "response" in table.mapping
    ):  # an empty reply is still a reply, unless a verdict stands in for it
        rows = rows.with_columns(
            pl.col("response").fill_null(
                pl.when(pl.col("their_correct").is_null()).then(pl.lit(""))
            )
        )
    elif "correct" not in table.mapping:
        table.require(rows.filter(reply_status="ok"), "correct")
    else:
        unjudged = pl.col("their_correct").is_null() & (pl.col("reply_status") == "ok")
        table.tally["missing", table.mapping["correct"]] += rows.filter(unjudged).height
        rows = rows.with_columns(
            reply_status=pl.when(unjudged).then(pl.lit("error")).otherwise("reply_status")
        )
    items = [item for record in table.block.records if (item := item_of(record))]
    rows = rows.drop("answer") if items else _with_truth(table, rows)
    return Batch("results", rows.drop(LINE, "item_id", "status", "correct", strict=False), items)


def _with_messages(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """A reply that is a chat message or a vendor's whole response is read as such, not as text."""
    wrapped = (
        pl.col("response").str.contains(r'^\{.*"(content|choices|candidates)": ').fill_null(False)
    )
    found = {
        text: reply
        for text in rows.filter(wrapped)["response"].unique()
        if (reply := _message(text))
    }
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
        order = (
            [own, name] if name == "response" else [name, own] if name in rows.columns else [own]
        )
        columns.append(pl.coalesce(order).alias(name))
    return rows.with_columns(columns)


def _with_status(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    failures = {
        text: vendors.failure(text).reply_status for text in rows["error"].drop_nulls().unique()
    }
    by_error = pl.col("error").replace_strict(failures, default=None, return_dtype=pl.String)
    placeholder = pl.col("error").is_not_null() & pl.col("response").str.contains(
        r"(?i)^(?:n/?a|nan|none|null|error|-)$"
    )
    rows = rows.with_columns(response=pl.when(placeholder).then(None).otherwise("response"))
    wrote, judged = pl.col("response").is_not_null(), pl.col("their_correct").is_not_null()
    silent = ~wrote if "response" in table.mapping else ~judged
    status = pl.coalesce("status", pl.when(silent).then(by_error), pl.lit("ok"))
    status = pl.when(wrote & (status == "too_long")).then(pl.lit("truncated")).otherwise(status)
    doubtful = judged & status.is_in(["error", "too_long"])
    if "failed" not in table.given:
        table.tally["failed", ""] += rows.filter(doubtful).height
    counted = (
        judged & (status == "failed")
        if table.given.get("failed") == "left-out"
        else doubtful | judged & (status == "failed")
    )
    return rows.with_columns(
        reply_status=pl.when(counted)
        .then(pl.lit("ok"))
        .otherwise(status.replace("failed", "error"))
    )


def _with_truth(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    rivals = [
        x
        for x in table.headers()
        if headers.plain(x) in ("answer", "label", "reference", *headers.TRUTHS)
    ]
    rivals = [header for header in rivals if header not in table.mapping.values()]
    if rivals and "answer" in table.mapping.keys() - table.source.options.columns.keys():
        table.tally["truth", table.mapping["answer"]] += any(
            (table.cells[header] != table.cells[table.mapping["answer"]]).any() for header in rivals
        )
    has_parts = pl.col("answer").str.contains(r'\?=|^\[".*"\]$')
    stated = {text: _truth(text) for text in rows.filter(has_parts)["answer"].unique()}
    several = [
        text
        for text, truth in stated.items()
        if len(truth["answer"]) > 1 and "answer_names" not in truth
    ]
    table.tally["several truths", table.mapping.get("answer", "")] += int(
        rows["answer"].is_in(several).sum()
    )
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


def _truth(text: str) -> Row:
    """An answer that names its values, or one that is a list."""
    with suppress(json.JSONDecodeError):
        return {"answer": list(map(str, json.loads(text)))}
    return stated_values(text) or {"answer": [text]}


def _verdict(text: str, pass_mark: str | None) -> bool:
    if pass_mark is not None:
        return cells.number(text) >= cells.number(pass_mark)
    try:
        return cells.boolean(text)
    except InputError as error:
        hint = (
            ". If these are marks, use --set pass_mark=N" if re.fullmatch(r"[\d.,]+", text) else ""
        )
        raise InputError(f"{error}{hint}") from None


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
        raise InputError(
            f"{unknown('status', text[:40], STATUSES)}. To ignore the column, rename it"
        )
    return status
