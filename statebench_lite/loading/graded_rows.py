"""Grades loaded rows: a bare verdict by column, and a reply one by one."""

import time

import polars as pl

from statebench_lite.loading.batching import frame_of, with_columns_of
from statebench_lite.records import (
    GRADE_COLUMNS,
    GRADER_VERSION,
    LEFT_OUT,
    REPLY_COLUMNS,
    Item,
    Reply,
)
from statebench_lite.suites import completed, declarations, replies
from statebench_lite.suites.grading import can_grade, read_answer, stored_grade

UNGRADABLE = "not graded: its item is unknown, or its choices are. Load it again with --items"
_ANSWER = ("answer", "answer_names", "choices", "correct_choice_index")
_FOR_GRADING = ("item_id", "suite", "family", "prompt", "instruction", "recipe", *_ANSWER)
_MODE_SAMPLE = 400


def _pairs(rows: pl.DataFrame) -> list[tuple[Item, Reply]]:
    items = (
        completed(Item.from_row(row), prompt=False)
        for row in rows.select(_FOR_GRADING).iter_rows(named=True)
    )
    return list(
        zip(
            items,
            map(Reply.from_row, rows.select(list(REPLY_COLUMNS)).iter_rows(named=True)),
            strict=True,
        )
    )


def lettered_share(rows: pl.DataFrame) -> float | None:
    """The share of replies that name a letter and state no answer in full. The sample does not depend on row order."""
    written = rows.filter(pl.col("response") != "")
    letters = 0
    for item, reply in _pairs(
        sample := written.sort(pl.col("response").hash()).gather_every(
            written.height // _MODE_SAMPLE + 1
        )
    ):
        text = replies.plain(replies.visible(reply.response or "")[0][-2000:])
        if replies.read_letter(text, 26, loose=False) is not None:
            letters += bool(item.choices and len(text) < 12) or (
                not (item.answer_names and read_answer(item, text))
                and (bool(item.choices or item.answer_names) or not item.answer)
            )
    return letters / sample.height if sample.height else None


def usual_chance() -> pl.Expr:
    """The chance level that a row's suite and mode imply."""
    known = [
        (name, mode, x.usual_chance(mode))
        for name, x in declarations().items()
        for mode in ("choice", "generate")
    ]
    levels = {f"{name} {mode}": chance for name, mode, chance in known if chance is not None}
    return pl.concat_str("suite", "mode", separator=" ").replace_strict(
        levels, default=None, return_dtype=pl.Float64
    )


def graded(rows: pl.DataFrame, their_name: str, match: str | None) -> pl.DataFrame:
    """The rows with their grades. `near_miss` marks a wrong reply to another benchmark that contains its answer."""
    is_reply = pl.col("response").is_not_null() | pl.col("logprobs").is_not_null()
    parts = (
        [_verdicts(rows.filter(~is_reply), their_name)]
        if not rows.select(is_reply.all()).item()
        else []
    )
    if rows.select(is_reply.any()).item():
        parts.append(_replies(rows.filter(is_reply), their_name, match))
    rows = parts[0] if len(parts) == 1 else pl.concat(parts, how="diagonal").sort("attempt")
    return rows.with_columns(replied_at=time.time(), graded_at=time.time())


def _verdicts(rows: pl.DataFrame, their_name: str) -> pl.DataFrame:
    ungradable = (pl.col("reply_status") == "ok") & pl.col("their_correct").is_null()
    status = pl.when(ungradable).then(pl.lit("error")).otherwise("reply_status")
    closed = [name for name, declared in declarations().items() if declared.closed_answers]
    by_choices = pl.when((pl.col("mode") == "choice") | pl.col("suite").is_in(closed)).then(
        1 / pl.col("choices").list.len()
    )
    rows = rows.with_columns(
        reply_status=status,
        status=status,
        error=pl.when(ungradable).then(pl.lit(UNGRADABLE)).otherwise("error"),
        correct=pl.when(~status.is_in(LEFT_OUT)).then(
            (status == "ok") & pl.col("their_correct").fill_null(False)
        ),
        chance=pl.coalesce("chance", by_choices, usual_chance()),
        graded_by=pl.lit(their_name),
        grader_version=pl.lit(GRADER_VERSION, pl.Int64),
        near_miss=False,
    )
    return with_columns_of(rows, GRADE_COLUMNS)


def _replies(rows: pl.DataFrame, their_name: str, match: str | None) -> pl.DataFrame:
    grades = []
    for item, reply in _pairs(rows):
        if (
            reply.reply_status == "ok"
            and reply.their_correct is None
            and not can_grade(item, reply, match)
        ):
            reply.reply_status, reply.error = "error", UNGRADABLE
        grade = stored_grade(item, reply, their_name, match)
        doubtful = not (
            match
            or item.answer_names
            or grade["correct"] is not False
            or grade["graded_by"] == their_name
        )
        near_miss = doubtful and bool(stored_grade(item, reply, their_name, "contains")["correct"])
        grades.append(
            grade
            | {"reply_status": reply.reply_status, "error": reply.error, "near_miss": near_miss}
        )
    frame = frame_of(
        grades,
        GRADE_COLUMNS | {"reply_status": "VARCHAR", "error": "VARCHAR", "near_miss": "BOOLEAN"},
    )
    return rows.with_columns(
        *frame.drop("chance"), chance=pl.col("chance").fill_null(frame["chance"])
    )
