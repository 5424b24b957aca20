"""Intervals, bins, scores and verdicts, against values worked by hand or by a plain loop."""

import math
from itertools import combinations, product

import numpy as np
import polars as pl
import pytest
from scipy import optimize
from scipy import stats as scipy_stats

import statebench_lite as sb
from statebench_lite import stats
from statebench_lite.stats import bins
from statebench_lite.stats.conclusions import in_words

Z = scipy_stats.norm.ppf(0.975)


def score_interval(share, n, z=Z):
    """Wilson's interval from its definition: the shares that a score test does not reject."""

    def excess(p):
        return abs(share - p) - z * math.sqrt(p * (1 - p) / n)

    return optimize.brentq(excess, 0, share), optimize.brentq(excess, share, 1)


@pytest.mark.parametrize(
    "sources",
    [
        [(50, 20), (50, 30)],
        [(10, 0), (10, 0), (10, 1), (10, 1), (10, 10)],
        [(4, 4), (30, 9), (12, 2), (20, 15)],
    ],
)
def test_shared_sources_are_worth_what_all_their_resamples_say(sources):
    count = len(sources)
    shares = [
        sum(hits for _, hits in drawn) / sum(n for n, _ in drawn)
        for drawn in product(sources, repeat=count)
    ]
    frame = pl.DataFrame(sources, ["n", "correct"], orient="row")
    share = frame["correct"].sum() / frame["n"].sum()
    worth = share * (1 - share) / (np.var(shares) * count / (count - 1))
    expected = score_interval(share, worth, scipy_stats.t.ppf(0.975, count - 1))
    found = stats.accuracy(frame.with_columns(source_id=pl.Series(list("abcde"[:count]))))
    assert found["sources", "low", "high"].row(0) == pytest.approx((count, *expected), abs=0.008)


def test_replies_without_a_source_each_count_as_one():
    frame = pl.DataFrame({"source_id": ["a", None], "n": [2, 398], "correct": [1, 99]})
    found = stats.accuracy(frame)["sources", "low", "high"].row(0)
    assert found == pytest.approx((399, *score_interval(0.25, 400)), abs=0.002)


def test_a_score_between_right_and_wrong_has_wilsons_interval():
    frame = pl.DataFrame({"score": [0.5, 0.25, 1, 0, 0.25, 1, 1, None]})
    found = stats.accuracy(frame, value="score")["n", "sources", "correct", "low", "high"]
    assert found.row(0) == pytest.approx((7, 7, 4, *score_interval(4 / 7, 7)))

    marks = pl.DataFrame({"source_id": list("abcd"), "mark": [3, 4, 8, 5]})
    low, high = score_interval(0.4, 4)
    found = stats.mean_interval(marks, "mark", 3, 8)["mark", "low", "high"]
    assert found.row(0) == pytest.approx((5, 3 + 5 * low, 3 + 5 * high))


def test_chance_is_the_mean_over_the_replies_that_have_one():
    frame = pl.DataFrame({"n": [30, 10, 60], "correct": 5, "chance": [0.2, 0.5, None]})
    assert stats.accuracy(frame)["chance"].item() == pytest.approx(11 / 40)


def test_a_rule_beats_chance_only_with_its_whole_interval():
    scores = pl.DataFrame({"rule": ["a", "b", "c"], "n": 100, "score": [28, 27, 5], "chance": 0.2})
    assert score_interval(0.27, 100)[0] < 0.2 < score_interval(0.28, 100)[0]
    assert stats.audit_table(scores, [])["beats_chance"].to_list() == [True, False, False]


def paired(sources):
    """Each source is a list of pairs of verdicts."""
    frame = pl.DataFrame(
        {"source_id": str(at), "length": length, "model": model, "correct": pair[model]}
        for at, pairs in enumerate(sources)
        for length, pair in enumerate(pairs)
        for model in (0, 1)
    )
    return stats.paired(frame, "model", 0, 1).row(0, named=True)


def test_the_paired_interval_is_agresti_and_mins():
    """Their 2005 interval is Wald's, after half a pair is added to each of the four cells."""
    row = paired([[(1, 1)]] * 10 + [[(1, 0)]] * 9 + [[(0, 1)]] * 2 + [[(0, 0)]] * 4)
    b, c, n = 9.5, 2.5, 27
    error = math.sqrt(b + c - (b - c) ** 2 / n) / n
    assert [row[name] for name in ("a", "b", "low", "high", "spread")] == pytest.approx(
        [19 / 25, 12 / 25, 7 / n - Z * error, 7 / n + Z * error, error * math.sqrt(n)]
    )
    sure, doomed = paired([[(1, 0)]] * 3), paired([[(0, 1)]] * 3)
    assert (sure["high"], doomed["low"], doomed["high"]) == (1, -1, -sure["low"])


def test_several_pairs_a_source_get_a_test_of_all_signs_and_students_interval():
    wins = [3, 2, 2, 1, 1, -1, 0, -2, 3]
    row = paired(
        [[(1, 0) if x > 0 else (0, 1)] * abs(x) + [(1, 1)] * (3 - abs(x)) for x in wins],
    )
    sums = np.array(list(product((-1, 1), repeat=len(wins)))) @ wins
    assert row["p_value"] == pytest.approx((abs(sums) >= sum(wins)).mean(), abs=0.01)

    # The four half pairs weigh a third as much, since a source has three pairs.
    gaps, weights = [*np.divide(wins, 3), 1, -1, 0, 0], [1] * 9 + [1 / 6] * 4
    centre = np.average(gaps, weights=weights)
    variance = np.average((gaps - centre) ** 2, weights=weights)
    expected = scipy_stats.t.interval(0.95, 8, centre, math.sqrt(variance / sum(weights)))
    assert (row["low"], row["high"]) == pytest.approx(expected)


def test_the_sources_needed_grow_with_the_square_of_the_spread():
    assert [stats.sources_needed(0.1, spread) for spread in (0.01, 0.3, 0.6)] == [2, 35, 139]


@pytest.mark.parametrize(
    ("axis", "groups"),
    [
        ("length", [[8], [9], [16]]),
        ("padding", [[0.0], [0.05], [0.1], [0.5]]),
        ("resets", [[0], [1, 2, 4], [5, 16], [17, 64], [65]]),
        ("dependency", [[0], [1], [2], [3, 4], [5, 6, 8], [9, 16], [17]]),
        ("sensitivity", [[0.0, 0.02, 0.1], [0.11, 0.2], [0.21, 0.3], [0.7], [0.91, 1.0]]),
        ("tokens", [[1], [100], [512, 1023], [1024, 2047], [2048], [65_535]]),
        ("tokens", [[1, 100, 2047], [2048, 4095], [4096], [65_536]]),
    ],
)
def test_the_edges_of_the_reports_bins(axis, groups):
    frame = pl.DataFrame({bins.AXES[axis]: [x for group in groups for x in group] * 3})
    found = stats.accuracy(bins.as_in_report(frame, axis).with_columns(correct=True), "x")
    assert found["x", "n"].rows() == [(np.median(group), 3 * len(group)) for group in groups]


def places(axis, **columns):
    frame = pl.DataFrame({"model": "m", "filler_proportion": 0.0} | columns)
    return bins.positioned(frame, axis, ["model"])["x"].to_list()


def test_a_small_grid_keeps_its_lengths_and_a_large_one_is_binned():
    assert places("length", length=[8, 12]) == [8, 12]
    assert places("length", length=range(8, 32)) == list(range(8, 32))
    assert places("length", length=[0, *range(8, 32)]) == [0] + [11] * 8 + [23] * 16
    assert places("tokens", length=range(8), tokens=range(64, 72)) == list(range(64, 72))
    assert places("tokens", length=range(9), tokens=range(64, 73)) == [68] * 9


def test_a_bin_of_assignments_stands_at_each_curves_own_value():
    values, models = [16, 31, 20, 32, 24], list("aaaab")
    assert places("assignments", model=models, num_assignments=values) == [20, 20, 20, 32, 24]
    assert places("resets", model=["a", "a", "b"], num_resets=[5, 6, 16]) == [6, 6, 6]


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        (["abc", "d", "ef", "ghi"], [0, 1, 1, 3]),
        (["abc", "def", "ghi", "j"], [0, 1, 2, 2]),
        (["abc", "ab"], [0, 0]),
        (["ab", "ab", "c", "def"], [0, 0, 0, 3]),
        (["a", "b"], [0, 0]),
    ],
)
def test_thin_bins_are_merged_until_they_hold_three_sources(sources, expected):
    frame = pl.DataFrame(
        {"model": "m", "bin": float(at), "max_dependency_length": at, "source_id": source}
        for at, own in enumerate(sources)
        for source in own
    )
    found = bins.merged(frame, "dependency", ["model"], 3)
    assert dict(found["max_dependency_length", "bin"].rows()) == dict(enumerate(expected))


def samples(items):
    """A letter is an answer, of which `r` is the right one. A dash is an unreadable reply."""
    return pl.DataFrame(
        {"item_id": str(at), "correct": x == "r", "prediction": [x]}
        | {"status": "unparsed" if x == "-" else "ok"}
        for at, answers in enumerate(items)
        for x in answers
    )


@pytest.mark.parametrize("k", [1, 3, 16])
def test_pass_at_k_is_the_share_of_subsets_with_a_right_answer(k, capsys):
    items = ["r" + "w" * 17, "rrr" + "w" * 14, "w" * 16]
    expected = np.mean([np.mean(["r" in own for own in combinations(x, k)]) for x in items])
    assert stats.pass_at_k(samples(items), k)["accuracy"].item() == pytest.approx(expected)
    assert not capsys.readouterr().err


def test_pass_at_k_says_which_items_have_too_few_samples(capsys):
    frame = samples(["rww", "www", "rr", "r", "w"])
    assert stats.pass_at_k(frame, 3)["n", "accuracy"].row(0) == (2, 0.5)
    assert "3 items have fewer than 3" in capsys.readouterr().err
    with pytest.raises(sb.InputError, match="none has more than 3"):
        stats.pass_at_k(frame, 4)


@pytest.mark.parametrize(
    ("answers", "credit"), [("rrab", 1), ("raa", 0), ("rab", 1 / 3), ("r--", 1), ("--", 0)]
)
def test_a_vote_shares_a_tie_and_passes_over_unreadable_replies(answers, credit):
    assert stats.majority_vote(samples([answers]))["accuracy"].item() == pytest.approx(credit)


def test_on_track_counts_a_reply_at_the_steps_that_its_trace_reaches():
    frame = pl.DataFrame(
        {
            "source_id": list("abcde"),
            "num_assignments": [10, 10, 20, 20, 20],
            "lost_at": [None, 8, None, 5, 17],
        }
    )
    expected = [(4, 5, 5), (8, 5, 3), (10, 5, 3), (16, 3, 2), (20, 3, 1)]
    assert stats.on_track(frame)["x", "n", "correct"].rows() == expected


def test_mistakes_that_explain_one_answer_share_it():
    kinds = [["skip"], ["skip", "swap"], ["skip", "swap", "stop", "wrap"], ["wrap"], ["swap"]]
    wrong = pl.DataFrame({"model": "m", "length": [8, 8, 8, 8, 64], "mistakes": kinds})
    assert stats.mistake_shares(wrong, ["model"])["x", "n", "mistake", "share"].rows() == [
        (8, 4, "skip", 7 / 16),
        (8, 4, "stop", 1 / 16),
        (8, 4, "swap", 3 / 16),
        (8, 4, "wrap", 5 / 16),
        (64, 1, "swap", 1),
    ]


@pytest.mark.parametrize(
    ("policy", "n", "rows", "exact_mean", "row_mean"),
    [("wrong", 6, 24, (2 / 4 + 0) / 2, (12 / 20 + 1 / 4) / 2), ("left-out", 5, 19, 1 / 3, 0.525)],
)
def test_a_leaderboard_by_hand(policy, n, rows, exact_mean, row_mean):
    """The published counts are those of the replies, so both must score the same."""
    replies = pl.DataFrame(
        {
            "model": "m",
            "origin": "measured",
            "item_id": list("abcdef"),
            "source_id": list("abcdef"),
            "family": list("xxxxyy"),
            "status": ["ok", "ok", "ok", "truncated", "ok", "ok"],
            "parts_correct": [5, 5, 2, 0, 1, 0],
            "parts_total": [5, 5, 5, 5, 2, 2],
            "output_tokens": [10, 20, 40, 900, 60, 70],
        }
    ).with_columns(correct=pl.col("parts_correct") == pl.col("parts_total"))
    counts = {"n": [4, 2], "exact_items": [2, 0], "rows_correct": [12, 1], "rows_total": [20, 4]}
    published = pl.DataFrame(
        {"model": "p", "task": list("xy"), "truncated": [1, 0], "gen_tokens_median": 50} | counts
    )
    expected = {"n": n, "asked": 6, "truncated": 1, "exact": 2 / n, "per_row": 13 / rows}
    expected |= {"exact_task_mean": exact_mean, "per_row_task_mean": row_mean}
    expected |= {"median_tokens": 50, "rows_per_1000_tokens": 13_000 / 300}
    expected |= dict(zip(("exact_low", "exact_high"), score_interval(2 / n, n), strict=True))
    own, theirs = stats.leaderboard(replies, published, policy).to_dicts()
    for row in own, theirs:
        assert {name: row[name] for name in expected} == pytest.approx(expected)

    cut_off = published.with_columns(truncated="n", exact_items=0, gen_tokens_median=0)
    costs = stats.leaderboard(replies, cut_off, policy).filter(model="p")["rows_per_1000_tokens"]
    assert list(costs) == ([None] if policy == "wrong" else [])

    counted = replies if policy == "wrong" else replies.filter(status="ok")
    by_source = stats.accuracy(counted.with_columns(n="parts_total", correct="parts_correct"))
    assert (own["per_row_low"], own["per_row_high"]) == by_source["low", "high"].row(0)


HORIZON = {"x50": None, "x50_low": None, "x50_high": 2100.2, "x50_bound": None, "poor_fit": False}


@pytest.mark.parametrize(
    ("changes", "ending"),
    [
        ({"chance": 0.2}, ", above chance (20%)."),
        ({"chance": 0.4}, ", not clearly different from chance (40%)."),
        ({"shortcut": 0.39}, "; clearly above the best shortcut (39%)."),
        ({"shortcut": 0.4}, "; not clearly above the best shortcut (40%), so no sign of tracking."),
        (
            {"shortcut_rule": "items unknown"},
            "; the items are unknown, so chance is not the floor.",
        ),
        (HORIZON, "."),
        (HORIZON | {"x50": 1500.4}, ". x50 is 1,500 (beyond the data to 2,100)."),
        (
            HORIZON | {"x50_bound": "below 1024", "poor_fit": True},
            ". x50 is below 1,024, the shortest length tested, but the curve fits poorly.",
        ),
        (
            HORIZON | {"x50_bound": "above 8", "chance": None},
            "; its chance level is unknown. "
            "x50 is above 8, the longest length tested, with chance taken as 0.",
        ),
        (
            HORIZON | {"poor_fit": True},
            ". It has no x50: accuracy does not fall steadily with length.",
        ),
    ],
)
def test_an_estimate_in_words(changes, ending):
    row = {"accuracy": 0.5, "n": 1200, "low": 0.4, "high": 0.6, "chance": 0.0} | changes
    assert in_words(row) == "50% of 1,200 (40% to 60%)" + ending


def test_evidence_gives_the_estimate_its_interval_and_what_it_rests_on():
    row = {"who": "m", "difference": -0.0001, "low": -0.125, "high": 0.1, "sources": 1200}
    assert stats.evidence(row, "gap") == "m: gap 0.0% (-12.5% to 10.0%), 1,200 sources"
    row = {"accuracy": 1, "low": 0.2, "high": 1, "sources": 1}
    assert stats.evidence(row) == "100.0% (20.0% to 100.0%), 1 source"
