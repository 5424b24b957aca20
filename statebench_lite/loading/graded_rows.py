"""Grades loaded rows: a bare verdict by column, and a reply one by one."""

import time
from collections.abc import Iterator

import polars as pl

from statebench_lite.loading.batching import frame_of, with_columns_of
from statebench_lite.loading.readers.source import Options
from statebench_lite.records import (
    GRADE_COLUMNS,
    GRADER_VERSION,
    LEFT_OUT,
    REPLY_COLUMNS,
    Item,
    Reply,
)
from statebench_lite.store.columns import usual_chances
from statebench_lite.suites import completed, declarations, replies
from statebench_lite.suites.grading import can_grade, read_answer, stored_grade

UNGRADABLE = "not graded: its item is unknown, or its choices are. Load it again with --items"
_ANSWER = ("answer", "answer_names", "choices", "correct_choice_index")
_FOR_GRADING = ("item_id", "suite", "family", "prompt", "instruction", "recipe", *_ANSWER)
_WITH_A_GRADE = {"reply_status": "VARCHAR", "error": "VARCHAR", "near_miss": "BOOLEAN"}
_MODE_SAMPLE = 400


def _pairs(rows: pl.DataFrame) -> Iterator[tuple[Item, Reply]]:
    for row in rows.select(*_FOR_GRADING, *REPLY_COLUMNS).iter_rows(named=True):
        yield completed(Item.from_row(row), prompt=False), Reply.from_row(row)


def lettered_share(rows: pl.DataFrame) -> float | None:
    """The share of replies that name a letter and state no answer in full, in any row order."""
    written = rows.filter(pl.col("response") != "")
    sample = written.sort("response").gather_every(len(written) // _MODE_SAMPLE + 1)
    letters = 0
    for item, reply in _pairs(sample):
        text = replies.plain(replies.visible(reply.response or "")[0][-2000:])
        if replies.read_letter(text, 26, loose=False) is not None:
            letters += bool(item.choices and len(text) < 12) or (
                not (item.answer_names and read_answer(item, text))
                and (bool(item.choices or item.answer_names) or not item.answer)
            )
    return letters / sample.height if sample.height else None


def usual_chance() -> pl.Expr:
    """The chance level that a row's suite and mode imply."""
    levels = {f"{suite} {mode}": chance for (suite, mode), chance in usual_chances().items()}
    key = pl.concat_str("suite", "mode", separator=" ")
    return key.replace_strict(levels, default=None, return_dtype=pl.Float64)


def graded(rows: pl.DataFrame, their_name: str, options: Options) -> pl.DataFrame:
    """The rows with their grades. `near_miss` marks a wrong reply that contains its answer."""
    # Such a reply may be whole, or cut short by something that the service calls by a new name.
    stopped = (pl.col("reply_status") == "error") & (pl.col("response") != "")
    stopped &= pl.col("error").str.starts_with("the service ended")
    counted = stopped & (options.values.get("failed") == "counted")
    status = pl.when(counted).then(pl.lit("ok")).otherwise("reply_status")
    rows = rows.with_columns(stopped=stopped, reply_status=status)
    is_reply = pl.col("response").is_not_null() | pl.col("logprobs").is_not_null()
    bare, written = rows.filter(~is_reply), rows.filter(is_reply)
    parts = [_verdicts(bare, their_name)] if bare.height else []
    parts += [_replies(written, their_name, options.match)] if written.height else []
    rows = parts[0] if len(parts) == 1 else pl.concat(parts, how="diagonal").sort("attempt")
    return rows.with_columns(replied_at=time.time(), graded_at=time.time())


def _verdicts(rows: pl.DataFrame, their_name: str) -> pl.DataFrame:
    ungradable = (pl.col("reply_status") == "ok") & pl.col("their_correct").is_null()
    status = pl.when(ungradable).then(pl.lit("error")).otherwise("reply_status")
    closed = [name for name, declared in declarations().items() if declared.closed_answers]
    is_choice = (pl.col("mode") == "choice") | pl.col("suite").is_in(closed)
    by_choices = pl.when(is_choice).then(1 / pl.col("choices").list.len())
    is_right = (status == "ok") & pl.col("their_correct").fill_null(False)
    rows = rows.with_columns(
        reply_status=status,
        status=status,
        error=pl.when(ungradable).then(pl.lit(UNGRADABLE)).otherwise("error"),
        correct=pl.when(~status.is_in(LEFT_OUT)).then(is_right),
        chance=pl.coalesce("chance", by_choices, usual_chance()),
        graded_by=pl.lit(their_name),
        grader_version=pl.lit(GRADER_VERSION, pl.Int64),
        near_miss=False,
    )
    return with_columns_of(rows, GRADE_COLUMNS)


def _replies(rows: pl.DataFrame, their_name: str, match: str | None) -> pl.DataFrame:
    grades = []
    for item, reply in _pairs(rows):
        is_unjudged = reply.reply_status == "ok" and reply.their_correct is None
        if is_unjudged and not can_grade(item, reply, match):
            reply.reply_status, reply.error = "error", UNGRADABLE
        grade = stored_grade(item, reply, their_name, match)
        we_failed_it = grade["correct"] is False and grade["graded_by"] != their_name
        if we_failed_it and not (match or item.answer_names):
            grade["near_miss"] = stored_grade(item, reply, their_name, "contains")["correct"]
        grades.append(grade | {"reply_status": reply.reply_status, "error": reply.error})
    frame = frame_of(grades, GRADE_COLUMNS | _WITH_A_GRADE)
    chance = pl.col("chance").fill_null(frame["chance"])
    return rows.with_columns(*frame.drop("chance"), chance=chance)
