"""What may be wrong with a file that loads. Each warning names the option that settles it."""

import difflib

import polars as pl

from statebench_lite.errors import InputError
from statebench_lite.loading.graded_rows import UNGRADABLE
from statebench_lite.loading.labels import shortened
from statebench_lite.loading.readers.source import UNREAD, Source
from statebench_lite.records import OUR_GRADER
from statebench_lite.suites import SUITES, declarations

_WHO = ("model", "variant", "architecture", "trained_on")
_ASKED = ("mode", "suite", "family", "format", "length", "num_variables")
_REPLY = ("response", "their_correct", "reply_status", "extra", "sample")
_MIXED_MODES = 0.1
_WARNINGS = {  # a column of `facts` -> what to say of the rows that it marks
    "ungraded": "{:,} replies are left out as errors, " + UNGRADABLE,
    "stopped": "{:,} replies ended for a reason that is no proof of a whole reply (see `error`), "
    "and are left out. Use --set failed=counted to grade them, or --set failed=left-out",
    "near_miss": "replies are graded by exact match, and {:,} of the wrong ones contain their "
    "answer. Use --match contains to count those as right, or --match exact",
    "other_length": "in {:,} rows the length is not that of the item that the id names, and the "
    "item's is used. Check the ids or, if it counts tokens, use --column token_length=HEADER",
    "unread": "{:,} replies cannot be read in the default format, and the file names none. "
    "Name the one that the model saw with --format",
}


def facts(rows: pl.DataFrame, table: str) -> pl.DataFrame:
    """The little that has to be kept of every row in order to judge the file as a whole."""
    who, asked = ([name for name in names if name in rows] for names in (_WHO, _ASKED))
    is_ours = pl.col("suite").is_in(list(SUITES))
    modeless = is_ours & (pl.col("mode").fill_null("unknown") == "unknown")
    shared = {
        "variant": pl.col("variant"),
        "modeless": modeless & pl.col("chance").is_null() if table == "counts" else modeless,
        "foreign_family": pl.when(pl.col("suite") == "other").then("family"),
        "who": pl.struct(who).hash(),
        "cell": pl.struct(*who, *asked).hash(),
        **{x.name: pl.lit(shortened(x)) for x in rows if x.name.startswith(UNREAD)},
    }
    if table == "counts":
        return rows.select(
            "model", "family", "sample", **shared, item=None, question=shared["cell"]
        )
    is_guessed = pl.col("matched") & pl.col("asked_format").is_null()
    guessed_format = is_guessed & (pl.col("key") != pl.col("item_id"))
    return rows.select(
        *("model", "family", "sample", "status", "matched", "near_miss", "stopped"),
        **shared,
        item=pl.when(pl.col("source_id").is_not_null()).then(pl.struct(*asked, "item_id").hash()),
        question=pl.struct(*who, *asked, "item_id").hash(),
        reply=pl.struct(*_REPLY, pl.col("logprobs").list.sum()).hash(),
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
    if "status" not in seen:
        return seen.group_by("question", "sample").len().filter(pl.col("len") > 1).height
    answered = seen.filter(pl.col("item").is_not_null(), pl.col("status") != "error")
    return answered.height - answered.select(pl.struct("question", "reply").n_unique()).item()


def judge(seen: pl.DataFrame, source: Source, lettered: list[float]) -> None:
    """Adds to the source's notes and warnings, or refuses the file."""
    source.place = ""
    if count := seen["modeless"].sum():
        source.warnings.append(
            f"{count:,} rows name no mode, so their chance level is unknown and the report's "
            "figures leave them out. Use --mode choice or --mode generate"
        )
    ours = [family for declared in declarations().values() for family in declared.families]
    for family in sorted(seen["foreign_family"].drop_nulls().unique()):
        for close in difflib.get_close_matches(family.lower(), ours, 1, 0.8):
            source.warnings.append(
                f"{family!r} is kept as another benchmark's family. If you meant {close!r}, "
                "correct the file and remove this load; if not, name the benchmark with --suite"
            )
    if "status" in seen:
        _judge_results(seen, source, lettered)


def _judge_results(seen: pl.DataFrame, source: Source, lettered: list[float]) -> None:
    ungraded, by_files_answer = seen["ungraded"].any(), seen["by_files_answer"].any()
    if source.if_ungraded and not source.options.match and (ungraded or by_files_answer):
        raise InputError(source.if_ungraded)
    if ungraded and (seen["ungraded"] | (seen["status"] == "too_long")).all():
        format = source.options.values.get("format")
        cause = "no reply can be graded: their items are unknown, or their choices are"
        hint = f", or check the format {format!r}" if format else ""
        raise InputError(f"{cause}. Add --items FILE{hint}")
    source.warnings += source.their_warnings if seen["theirs"].any() else []
    source.warnings += source.own_warnings if by_files_answer else []
    counts = {name: seen[name].sum() for name in _WARNINGS}
    if 2 * counts["unread"] <= seen["unread"].count():
        del counts["unread"]
    if "failed" in source.options.values:
        del counts["stopped"]
    source.warnings += [_WARNINGS[name].format(count) for name, count in counts.items() if count]
    if lettered and not (max(lettered) <= _MIXED_MODES or min(lettered) > 0.5 + _MIXED_MODES):
        source.warnings.append(
            "some replies are letters and some are not, so the mode is a guess. "
            "Use --mode choice or --mode generate"
        )
    if count := seen["lengthless"].sum():
        source.notes.append(f"{count:,} rows have no length, so curves and x50 leave them out")
