"""Plain tables: a row for each answer, or for each cell of counts, or a column for each length."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import polars as pl

from statebench_lite import readable
from statebench_lite.errors import InputError, unknown
from statebench_lite.loading import vendors
from statebench_lite.loading.readers import cells, headers
from statebench_lite.loading.readers.source import FAILED, Batch, NotResultsError, Source
from statebench_lite.loading.readers.table_columns import IDS, NO_TABLE, Table
from statebench_lite.loading.readers.table_text import LINE, blocks
from statebench_lite.loading.readers.upstream_items import item_of, stated_values
from statebench_lite.records import STATUSES, Reply, Row
from statebench_lite.store.roles import CHECKPOINT

NAME = "table"
_WARNINGS = {
    "failed": FAILED,
    "unfinished": "{count:,} rows are left out, as column {header!r} does not say that their run "
    "finished. Use --set failed=counted to count them, or --set failed=left-out",
    "length": "column {header!r} is taken as the length, though it may count training steps and "
    "another column holds whole numbers too. Choose with --column length=HEADER",
    "small percentages": "column {header!r} is read as percentages, but none is above 1. "
    "Use --set scale=share if 0.85 means 85%, or --set scale=percent",
    "answers": "column {header!r} stands beside ids and verdicts, so each row is read as one "
    "answer, not as counts. Use --column n={header} for counts, or --column num_variables={header}",
    "counts": "rows have ids, but column {header!r} makes them counts. Use --column n={header} if "
    "they are, or map it to what it is, as in --column num_variables={header}",
    "truth": "column {header!r} is taken as the right answer, though another could be. "
    "Choose with --column answer=HEADER",
    "sums": "{count:,} rows are left out, as they are the sums of the other rows, by column "
    "{header!r}. Use --set totals=counted if that is by chance, or --set totals=left-out",
    "shares": "column {header!r} is read as counts, but holds only 0.0 and 1.0. "
    "Use --column accuracy={header} if they are shares, or --column correct={header}",
    "contradicted": "in {count:,} rows, column {header!r} contradicts the count of right answers, "
    "which is used. Choose with --column correct=HEADER",
    "weights": "each row is read as one answer, whatever column {header!r} says. "
    "If it counts answers, give columns n and correct in its place. If not, rename it",
    "several truths": "in {count:,} rows, column {header!r} lists several answers, and a reply "
    "must give them all. If any one will do, give each row's verdict in a column correct",
}
_NOTES = {
    "missing": "{count:,} rows have no value in column {header!r}, and are left out",
    "summary": "{count:,} rows of averages or totals, by column {header!r}, are left out. "
    "To keep them, use --set totals=counted",
    "foreign": "column {header!r} holds none of our values, so what you set stands in its place",
}
_CELL = ("model", "architecture", "trained_on", "mode", "format", "length", "sample")
_STATUSES = dict(zip(STATUSES, STATUSES, strict=True)) | vendors.STOP_STATUSES
_STATUSES |= dict.fromkeys(("pass", "passed", "finished", "done"), "ok")
# Beside a verdict, `failed` says that the answer was wrong. It stays as it is until we know.
_STATUSES |= dict.fromkeys(("failed", "fail", "failure"), "failed")
_STATUSES |= dict.fromkeys(("crashed", "killed", "running"), "error")


def recognises(source: Source) -> bool:
    """Anything may be a table."""
    return True


def read(source: Source) -> Iterator[Batch]:
    """The rows of all the file's tables. What is in doubt goes into the source's warnings."""
    tally: Counter[tuple[str, str]] = Counter()  # a kind of doubt and its header -> rows
    near = "/".join(source.path.absolute().parts[-2:])
    if checkpoints := re.findall(rf"(?i)(?<![a-z\d])(?:{CHECKPOINT})(?![a-z\d])", near):
        source.outer["file"] = checkpoints[-1]
    table = None
    for number, block in enumerate(blocks(source)):
        table = Table(source, block, tally)
        if not number:
            table.check_shape()
        yield _counts(table) if "n" in table.mapping else _answers(table)
        source.place = f", sheet {block.sheet}" if block.sheet else ""
    if not table:
        raise NotResultsError(NO_TABLE)
    for (kind, header), count in (+tally).items():
        told = source.own_warnings if "truth" in kind else source.warnings
        told = source.notes if kind in _NOTES else told
        told.append((_NOTES | _WARNINGS)[kind].format(header=header, count=count))


def _drop_unfinished(table: Table) -> None:
    """A tracker also exports the runs that failed, and their accuracy is no result."""
    names = [x for x in table.headers() if cells.plain(x) == "state"]
    for header in filter(None, [table.mapping.get("status"), *names]):
        statuses = {x: _STATUSES.get(cells.plain(x)) for x in table.cells[header].unique()}
        if any(statuses.values()) and table.given.get("failed") != "counted":
            stopped = [x for x in statuses if x and statuses[x] != "ok"]
            unfinished = table.cells[header].is_in(stopped)
            table.tally["unfinished", header] += (
                0 if "failed" in table.given else int(unfinished.sum())
            )
            table.cells = table.cells.filter(~unfinished)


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
    n = table.column("n", readable.whole, pl.Int64)
    if table.wide and ((bare != bare.round()) | (bare > n)).any() | (n == 100).all():
        return "percent"
    above = table.cells.filter(bare > 1)
    cause = f"column {header!r}: {above[header][0]!r} is not between 0 and 1"
    raise table.refuse(
        above, f"{cause}. Say what it is with --set scale=percent or --set scale=count"
    )


def _counts(table: Table) -> Batch:
    _drop_unfinished(table)
    if table.cells.is_empty():
        return Batch("counts", table.cells)
    score = "accuracy" if "accuracy" in table.mapping else "correct"
    if score == "accuracy" and (scale := _scale(table)) == "count":
        table.mapping["correct"], score = table.mapping.pop("accuracy"), "correct"

    def share(text: str) -> float:
        return cells.share(f"{text.rstrip('%')}%" if scale == "percent" else text)

    whole = partial(readable.whole, decimal_comma=table.block.decimal_comma)
    rows = table.parsed(correct=(whole, pl.Int64), accuracy=(share, pl.Float64))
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
        cause = f"{odd['correct'][0]} correct out of {odd['n'][0]} is not possible"
        raise table.refuse(odd, f"column {header!r}: {cause}")
    return Batch("counts", _without_sums(table, rows).drop(LINE))


def _without_sums(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """A family that is everywhere the sum of two or more others is a total, whatever its name."""
    if table.given.get("totals") == "counted":
        return rows
    cell = [x for x in rows.columns if x in _CELL or x.startswith("variant")]
    is_sum = pl.all_horizontal(
        2 * pl.col(x) == pl.col(x).sum().over(cell) for x in ("n", "correct")
    )
    marked = rows.with_columns(is_sum=is_sum & (pl.col("family").n_unique().over(cell) > 2))
    is_total = marked.select(pl.col("is_sum").all().over("family")).to_series()
    if "totals" not in table.given:
        table.tally["sums", table.mapping["family"]] += int(is_total.sum())
    return rows.filter(~is_total)


def _answers(table: Table) -> Batch:
    verdict = partial(_verdict, pass_mark=table.given.get("pass_mark"))
    rows = table.parsed(
        correct=(verdict, pl.Boolean), status=(_status, pl.String), error=(_error, pl.String)
    )
    texts = (*IDS, "response", "answer", "status", "error")
    rows = rows.with_columns(pl.lit(None, pl.String).alias(x) for x in texts if x not in rows)
    their_verdict = "correct" if "correct" in table.mapping else pl.lit(None, pl.Boolean)
    rows = rows.with_columns(key=pl.coalesce(IDS), their_correct=their_verdict)
    rows = _with_status(table, _with_messages(table, rows))
    if "response" in table.mapping and "correct" not in table.mapping:
        unanswerable = rows.filter(pl.col("key").is_null() & pl.col("answer").is_null())
        table.require(unanswerable, "example_id" if "example_id" in table.mapping else "item_id")
    table.require(rows.filter(pl.col("key").is_null()), "family", "length")
    if "response" in table.mapping:  # an empty reply is still one, unless it has a verdict
        empty = pl.when(pl.col("their_correct").is_null()).then(pl.lit(""))
        rows = rows.with_columns(pl.col("response").fill_null(empty))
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
    wrapped = rows.filter(pl.col("response").str.contains(r'^\{.*"(content|choices|candidates)": '))
    found = {text: reply for text in wrapped["response"].unique() if (reply := _message(text))}
    if not found:
        return rows

    def own(name: str, kind: type[pl.DataType] = pl.String) -> pl.Expr:
        values = {text: getattr(reply, name) for text, reply in found.items()}
        return pl.col("response").replace_strict(values, default=None, return_dtype=kind)

    filled = {name: own(name, pl.Int64) for name in vendors.tokens(None)}
    filled |= {"reasoning": own("reasoning"), "status": own("reply_status")}
    filled = {x: pl.coalesce(x, value) if x in rows else value for x, value in filled.items()}
    return rows.with_columns(**filled, response=pl.coalesce(own("response"), "response"))


def _with_status(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    errors = rows["error"].drop_nulls().unique()
    failures = {text: vendors.failure(text).reply_status for text in errors}
    by_error = pl.col("error").replace_strict(failures, default=None, return_dtype=pl.String)
    is_blank = pl.col("response").str.contains(r"(?i)^(?:n/?a|nan|none|null|error|-)$")
    placeholder = pl.col("error").is_not_null() & is_blank
    rows = rows.with_columns(response=pl.when(placeholder).then(None).otherwise("response"))
    wrote, judged = pl.col("response").is_not_null(), pl.col("their_correct").is_not_null()
    silent = ~wrote if "response" in table.mapping else ~judged
    status = pl.coalesce("status", pl.when(silent).then(by_error), pl.lit("ok"))
    status = pl.when(wrote & (status == "too_long")).then(pl.lit("truncated")).otherwise(status)
    doubtful = judged & status.is_in(["error", "too_long"])
    if "failed" not in table.given:
        table.tally["failed", ""] += rows.filter(doubtful).height
    counted = judged & (status == "failed")
    counted |= doubtful if table.given.get("failed") != "left-out" else False
    status = pl.when(counted).then(pl.lit("ok")).otherwise(status.replace("failed", "error"))
    return rows.with_columns(reply_status=status)


def _with_truth(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    header = table.mapping.get("answer", "")
    if header and "answer" not in table.source.options.columns:
        names = ("answer", "label", "reference", *headers.TRUTHS)
        unread = set(table.headers()) - set(table.mapping.values())
        rivals = (table.cells[x] for x in unread if cells.plain(x) in names)
        table.tally["truth", header] += any((x != table.cells[header]).any() for x in rivals)
    truths = [_truth(text) | {"text": text} for text in rows["answer"].drop_nulls().unique()]
    several = [x["text"] for x in truths if len(x["answer"]) > 1 and "answer_names" not in x]
    table.tally["several truths", header] += int(rows["answer"].is_in(several).sum())
    lists = dict.fromkeys(("answer", "answer_names"), pl.List(pl.String))
    known = pl.DataFrame(truths, {"text": pl.String, **lists})
    known = known.rename({"text": "answer"} | {name: f"fallback_{name}" for name in lists})
    return rows.join(known, "answer", "left", maintain_order="left").drop("answer")


def _truth(text: str) -> Row:
    """An answer that is a list, one that names its values, or else the text."""
    with suppress(json.JSONDecodeError):
        if text.startswith('["'):
            return {"answer": list(map(str, json.loads(text)))}
    return stated_values(text) or {"answer": [text]}


def _verdict(text: str, pass_mark: str | None) -> bool:
    if pass_mark is not None:
        return cells.number(text) >= cells.number(pass_mark)
    try:
        return cells.boolean(text)
    except InputError as error:
        hint = ". If these are marks, use --set pass_mark=N" if text[0].isdigit() else ""
        raise InputError(f"{error}{hint}") from None


def _message(text: str) -> Reply | None:
    with suppress(json.JSONDecodeError):
        body = json.loads(text)
        if "choices" in body or "candidates" in body:
            (reply,) = vendors.replies(body)
            return reply
        if "content" in body and (isinstance(body["content"], str) or "role" in body):
            return vendors.message_reply(body, body.get("stop_reason"), body.get("usage"))
    return None


def _error(text: str) -> str | None:
    return None if cells.plain(text) in ("false", "no", "0", "") else text


def _status(text: str) -> str:
    if not (status := _STATUSES.get(cells.plain(text).removeprefix("finish_reason_"))):
        raise InputError(
            f"{unknown('status', text[:40], STATUSES)}. To ignore the column, rename it"
        )
    return status
