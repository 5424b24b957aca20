"""Scores for a model that was asked each item several times."""

from collections import Counter
from collections.abc import Sequence
from math import comb

import polars as pl

from statebench_lite.errors import InputError, check_choice, check_range, warn
from statebench_lite.stats.groups import APART, Names, Replies, as_list
from statebench_lite.stats.intervals import accuracy


def _kept_apart(replies: Replies, by: Names) -> tuple[pl.DataFrame, list[str]]:
    """The rows, and the groups that were asked for, after those that must be told apart."""
    frame = replies if isinstance(replies, pl.DataFrame) else replies.rows
    apart = ["model", *APART] if isinstance(replies, pl.DataFrame) else replies.apart
    varying = [name for name in apart if name in frame and frame[name].n_unique() > 1]
    return frame, list(dict.fromkeys([*varying, *as_list(by)]))


def _by_item(frame: pl.DataFrame, by: Sequence[str], **columns: pl.Expr) -> pl.DataFrame:
    """One row for each item and each thing that answered it."""
    check_choice("column", "item_id", frame.columns)
    apart = [name for name in ("source_id", "model", "variant", "mode") if name in frame.columns]
    graded = frame.drop_nulls("correct").with_columns(pl.col("correct").cast(pl.Boolean))
    return graded.group_by(list(dict.fromkeys([*by, "item_id", *apart]))).agg(**columns)


def pass_at_k(replies: Replies, k: int, by: Names = ()) -> pl.DataFrame:
    """The chance that one of k samples is right, unbiased as in Chen et al. (2021)."""
    check_range("k", k, 1, 10**6)
    frame, by = _kept_apart(replies, by)
    items = _by_item(frame, by, asked=pl.len(), right=pl.col("correct").sum())
    enough = items.filter(pl.col("asked") >= k)
    if items.height and enough.is_empty():
        raise InputError(
            f"pass@{k} needs {k} samples of an item, "
            f"and none has more than {items['asked'].max()!s}"
        )
    if enough.height < items.height:
        warn(
            f"{items.height - enough.height:,} items have fewer than {k} graded samples, "
            f"and are left out of pass@{k}"
        )
    counts = enough["asked", "right"].rows()
    scores = [1 - comb(asked - right, k) / comb(asked, k) for asked, right in counts]
    scored = enough.with_columns(score=pl.Series(scores, dtype=pl.Float64))
    return accuracy(scored, by, "score").drop("chance")


def majority_vote(replies: Replies, by: Names = ()) -> pl.DataFrame:
    """The accuracy of each item's commonest readable answer. A tie shares the credit."""
    frame, by = _kept_apart(replies, by)
    if "prediction" not in frame:
        raise InputError(
            "a vote needs the answers, which are in the column prediction. "
            "Pass db.whole_rows(selection)"
        )
    stated = pl.col("prediction").list.eval(pl.element().fill_null("")).list.join("\0")
    if "choice_index" in frame.columns:
        stated = pl.coalesce(stated, pl.col("choice_index").cast(pl.String))
    has_answer = pl.col("correct") | stated.is_not_null()
    is_read = pl.col("status") == "ok" if "status" in frame.columns else has_answer
    frame = frame.with_columns(pl.col("correct").cast(pl.Boolean))
    ballot = pl.when(pl.col("correct")).then(pl.lit("\0right")).otherwise(stated)
    frame = frame.with_columns(vote=ballot)
    if frame.filter(is_read & pl.col("vote").is_null() & pl.col("correct").is_not_null()).height:
        raise InputError(
            "a vote needs the wrong answers themselves, and some rows hold only a verdict"
        )
    items = _by_item(frame, by, votes=pl.col("vote").filter(is_read))
    scores = []
    for votes in map(Counter[str], items["votes"].to_list()):
        leaders = [vote for vote, count in votes.items() if count == max(votes.values())]
        scores.append(1 / len(leaders) if "\0right" in leaders else 0.0)
    scored = items.with_columns(score=pl.Series(scores, dtype=pl.Float64))
    return accuracy(scored, by, "score").drop("chance")
