"""What may be wrong with a file that loads. Each warning names the option that settles it."""

import difflib

import polars as pl

from statebench_lite.errors import InputError
from statebench_lite.loading.graded_rows import UNGRADABLE
from statebench_lite.readers.source import Source
from statebench_lite.records import OUR_GRADER
from statebench_lite.suites import SUITES, declarations

_SERIES = (
    "model",
    "variant",
    "architecture",
    "trained_on",
    "mode",
    "suite",
    "family",
    "format",
    "length",
)
_MIXED_MODES = 0.1


def facts(rows: pl.DataFrame, table: str) -> pl.DataFrame:
    """The little that has to be kept of every row in order to judge the file as a whole."""
    series = [name for name in (*_SERIES, "num_variables") if name in rows]
    modeless = pl.col("suite").is_in(list(SUITES)) & pl.col("mode").fill_null("unknown").eq(
        "unknown"
    )
    shared = {
        "modeless": modeless & pl.col("chance").is_null() if table == "counts" else modeless,
        "foreign_family": pl.when(pl.col("suite") == "other").then("family"),
    }
    if table == "counts":
        return rows.select("model", "sample", **shared, question=pl.struct(series).hash())
    guessed_format = (
        pl.col("matched") & pl.col("asked_format").is_null() & (pl.col("key") != pl.col("item_id"))
    )
    return rows.select(
        *("model", "sample", "status", "matched", "near_miss"),
        **shared,
        question=pl.struct(*series, "item_id").hash(),
        reply=pl.struct(
            "response",
            "their_correct",
            "reply_status",
            "extra",
            "sample",
            pl.col("logprobs").list.sum(),
        ).hash(),
        has_id=pl.col("source_id").is_not_null(),
        lengthless=pl.col("length").is_null(),
        other_length=pl.col("stated_length") != pl.col("length"),
        ungraded=pl.col("error").eq_missing(UNGRADABLE),
        theirs=(pl.col("graded_by") != OUR_GRADER) & pl.col("correct").is_not_null(),
        by_files_answer=(pl.col("graded_by") == OUR_GRADER) & ~pl.col("matched"),
        unread=pl.when(guessed_format & pl.col("response").is_not_null()).then(
            pl.col("status") == "unparsed"
        ),
    )


def repeated_rows(seen: pl.DataFrame) -> int:
    """Rows with an id that repeat another in everything, or cells of counts that recur."""
    if "has_id" not in seen:
        return seen.group_by("question", "sample").len().filter(pl.col("len") > 1).height
    answered = seen.filter("has_id", pl.col("status") != "error")
    return answered.height - answered.select(pl.struct("question", "reply").n_unique()).item()


def judge(seen: pl.DataFrame, source: Source, lettered: list[float]) -> None:
    """Adds to the source's notes and warnings, or refuses the file."""
    source.place = ""
    if count := seen["modeless"].sum():
        source.warnings.append(
            f"{count:,} rows name no mode, so their chance level is unknown and the report's figures leave them out. "
            "Use --mode choice or --mode generate"
        )
    ours = [family for declared in declarations().values() for family in declared.families]
    for family in sorted(seen["foreign_family"].drop_nulls().unique()):
        for close in difflib.get_close_matches(family.lower(), ours, 1, 0.8):
            source.warnings.append(
                f"{family!r} is kept as another benchmark's family. If you meant {close!r}, correct the file and use "
                "--replace; if not, name that benchmark with --suite"
            )
    if "status" in seen:
        _judge_results(seen, source, lettered)


def _judge_results(seen: pl.DataFrame, source: Source, lettered: list[float]) -> None:
    ungraded = seen["ungraded"].sum()
    if (
        source.if_ungraded
        and not source.options.match
        and (ungraded or seen["by_files_answer"].any())
    ):
        raise InputError(source.if_ungraded)
    if ungraded and (seen["ungraded"] | (seen["status"] == "too_long")).all():
        format = source.options.values.get("format")
        hint = f", or check the format {format!r}" if format else ""
        raise InputError(
            f"no reply can be graded: their items are unknown, or their choices are. Add --items FILE{hint}"
        )
    if ungraded:
        source.warnings.append(f"{ungraded:,} replies are left out as errors, {UNGRADABLE}")
    source.warnings += source.their_warnings if seen["theirs"].any() else []
    source.warnings += source.own_warnings if seen["by_files_answer"].any() else []
    if count := seen["near_miss"].sum():
        source.warnings.append(
            f"replies are graded by exact match, and {count:,} of the wrong ones contain their answer. "
            "Use --match contains to count those as right, or --match exact"
        )
    if count := seen["other_length"].sum():
        source.warnings.append(
            f"in {count:,} rows the length is not that of the item that the id names, and the item's is used. "
            "Check the ids or, if that column counts tokens, use --column token_length=HEADER"
        )
    if 2 * seen["unread"].sum() > seen["unread"].count():
        source.warnings.append(
            f"{seen['unread'].sum():,} replies cannot be read in the default format, and the file names none. "
            "Name the one that the model saw with --format"
        )
    if lettered and not (max(lettered) <= _MIXED_MODES or min(lettered) > 0.5 + _MIXED_MODES):
        source.warnings.append(
            "some replies are letters and some are not, so the mode is a guess. Use --mode choice or --mode generate"
        )
    if count := seen["lengthless"].sum():
        source.notes.append(f"{count:,} rows have no length, so curves and x50 leave them out")
