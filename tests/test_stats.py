import re

import numpy as np
import polars as pl
import pytest
from oracles import write_lines
from scipy import optimize
from scipy import stats as scipy_stats
from scipy.special import expit

import statebench_lite as sb
from statebench_lite import stats
from statebench_lite.stats.conclusions import in_words
from statebench_lite.stats.regression import PREDICTORS, regression_table

LENGTHS = np.array([8, 16, 32, 64, 128, 256, 512])
SOURCES = 25


def curve(correct, n=100, chance=0.0, lengths=LENGTHS):
    return pl.DataFrame(
        {"length": lengths[: len(correct)], "n": n, "correct": correct, "chance": chance}
    )


def covers(tables, truth, low="low", high="high"):
    table = pl.concat(tables)
    return (
        (table[low].fill_null(-np.inf) <= truth) & (truth <= table[high].fill_null(np.inf))
    ).mean()


@pytest.mark.parametrize(("correct", "n"), [(0, 10), (3, 24), (24, 24), (500, 1000)])
def test_wilson_is_scipys(correct, n):
    expected = scipy_stats.binomtest(correct, n).proportion_ci(method="wilson")
    assert stats.accuracy(pl.DataFrame({"n": n, "correct": correct})).select("low", "high").row(
        0
    ) == pytest.approx(tuple(expected))


def test_copies_of_a_reply_do_not_narrow_the_interval():
    once = pl.DataFrame({"source_id": list("abcdefghijklmnopqrst"), "correct": [True, False] * 10})
    assert stats.accuracy(pl.concat([once] * 9))["low"].item() <= stats.accuracy(once)["low"].item()


@pytest.mark.parametrize(("mean", "rows"), [(0.5, 1), (0.5, 4), (0.85, 4)])
def test_accuracy_intervals_cover(mean, rows):
    rng = np.random.default_rng(1)
    skill = rng.beta(2 * mean, 2 * (1 - mean), (600, SOURCES))
    trial, source = np.indices(skill.shape).reshape(2, -1)
    frame = pl.DataFrame(
        {
            "trial": trial,
            "source_id": source.astype(str),
            "n": rows,
            "correct": rng.binomial(rows, skill).ravel(),
        }
    )
    assert 0.92 <= covers([stats.accuracy(frame, ["trial"])], mean) <= 0.98


@pytest.mark.parametrize("families", [1, 4])
def test_paired_intervals_cover(families):
    rng, shape = np.random.default_rng(2), (600, SOURCES, families, 2)
    skill = rng.uniform(0.2, 0.8, (*shape[:2], 1, 1)) + np.array([0.1, -0.05])
    trial, source, family, model = np.indices(shape).reshape(4, -1)
    frame = pl.DataFrame(
        {
            "trial": trial,
            "source_id": source.astype(str),
            "family": family,
            "model": model,
            "correct": (rng.random(shape) < skill).ravel(),
        }
    )
    assert 0.92 <= covers([stats.paired(frame, "model", 0, 1, ["trial"])], 0.15) <= 0.98


def test_repeats_of_two_models_are_not_pooled(db):
    items = sb.items("traces", lengths=8, samples=3, family="periodic")
    for rule in "slip-0", "chance":
        sb.run(f"baseline/{rule}", items, data=db.path, mode="generate", repeats=2)
    for table in (
        stats.pass_at_k(db.select(), 2, by="family"),
        stats.majority_vote(db.sql("from results")),
    ):
        assert dict(table["model", "accuracy"].rows()) == {
            "baseline/chance": 0,
            "baseline/slip-0": 1,
        }


def test_the_paired_test_is_mcnemars():
    from statsmodels.stats.contingency_tables import mcnemar

    pairs = [(1, 1)] * 10 + [(1, 0)] * 9 + [(0, 1)] * 2 + [(0, 0)] * 4
    frame = pl.DataFrame(
        {"source_id": str(i), "model": m, "correct": bool(pair[m])}
        for i, pair in enumerate(pairs)
        for m in (0, 1)
    )
    unshared = pl.DataFrame({"source_id": "alone", "model": 0, "correct": True})
    row = stats.paired(pl.concat([frame, unshared], how="vertical_relaxed"), "model", 0, 1).row(
        0, named=True
    )
    assert (row["sources"], row["difference"], row["p_value"]) == pytest.approx(
        (25, 0.28, mcnemar([[10, 9], [2, 4]]).pvalue)
    )
    assert stats.sources_needed(0.05) == 385


def test_x50_is_the_maximum_likelihood_fit():
    correct = np.array([97, 95, 81, 66, 40, 31, 19])

    def loss(theta):
        return -scipy_stats.binom.logpmf(
            correct, 100, 0.2 + 0.8 * expit(theta[1] * (theta[0] - np.log(LENGTHS)))
        ).sum()

    expected = np.exp(
        optimize.minimize(loss, [4, 1], method="Nelder-Mead", options={"xatol": 1e-7}).x[0]
    )
    row = stats.x50(curve(correct, chance=0.2)).row(0, named=True)
    assert row["x50"] == pytest.approx(expected, rel=1e-3) and not row["poor_fit"]


@pytest.mark.parametrize("chance", [0.0, 0.2])
def test_x50_intervals_cover(chance):
    rng = np.random.default_rng(3)
    p = chance + (1 - chance) * expit(1.5 * np.log(60 / LENGTHS))
    tables = [stats.x50(curve(rng.binomial(SOURCES, p), SOURCES, chance)) for _ in range(300)]
    assert 0.92 <= covers(tables, 60, "x50_low", "x50_high") <= 0.98


def test_x50_is_never_extrapolated():
    assert stats.x50(curve([100, 95, 80, 60])).select("x50", "x50_bound").row(0) == (
        None,
        "above 64",
    )
    assert stats.x50(curve([55, 40, 25], chance=0.2)).select("x50", "x50_bound").row(0) == (
        None,
        "below 8",
    )
    cliff = stats.x50(curve([100, 100, 0, 0])).row(0, named=True)
    assert (
        cliff["x50_low"] == pytest.approx(16)
        and cliff["x50_high"] == pytest.approx(32)
        and 16 < cliff["x50"] < 32
    )
    assert stats.x50(curve([990, 900, 600, 330, 300, 310, 300], 1000))["poor_fit"].item()


def test_the_regression_finds_planted_odds_and_clusters_its_errors():
    rng, size = np.random.default_rng(4), 4000
    flexible, length = rng.random(size) < 0.5, rng.choice(LENGTHS, size)
    frame = pl.DataFrame(
        {
            "source_id": np.arange(size).astype(str),
            "architecture": np.where(flexible, "GDN±", "Transformer (RoPE)"),
            "family": "periodic",
            "num_assignments": length,
            "token_length": length,
        }
    )
    frame = frame.with_columns(
        correct=rng.random(size) < expit(np.log(3) * flexible - np.log(length / 64) / 2)
    )
    terms, facts = regression_table(frame)
    row = terms.filter(term="architecture: GDN±").row(0, named=True)
    assert row["odds_ratio"] == pytest.approx(3, rel=0.2) and "num_assignments" in facts["dropped"]
    assert regression_table(pl.concat([frame] * 3))[0]["low"].to_list() == pytest.approx(
        terms["low"].to_list(), rel=1e-3
    )


def test_a_level_that_is_always_right_is_left_out_of_the_regression():
    right = {"r-trivial": 40, "aperiodic": 30, "periodic": 10}
    rows = [
        {"family": name, "source_id": str(i), "correct": i < count}
        for name, count in right.items()
        for i in range(40)
    ]
    terms, facts = regression_table(pl.DataFrame(rows), ["family"])
    assert facts["separated"] == ["family: r-trivial"] and terms[
        "odds_ratio"
    ].to_list() == pytest.approx([3, 1 / 9])


def test_x50_intervals_cover_where_lengths_share_their_sources():
    """A source is easier or harder at every length, by symmetric shifts, so x50 is still 60."""
    rng, trials = np.random.default_rng(5), 150
    shift = rng.normal(0, 1.2, (trials, SOURCES, 1))
    right = rng.random((trials, SOURCES, len(LENGTHS))) < expit(2 * np.log(60 / LENGTHS) + shift)
    trial, source, at = np.indices(right.shape).reshape(3, -1)
    columns = {
        "trial": trial,
        "source_id": source.astype(str),
        "length": LENGTHS[at],
        "correct": right.ravel(),
    }
    frame = pl.DataFrame(columns | {"chance": 0.0})
    assert 0.9 <= covers([stats.x50(frame, ["trial"])], 60, "x50_low", "x50_high") <= 0.99
    assert covers([stats.x50(frame.drop("source_id"), ["trial"])], 60, "x50_low", "x50_high") < 0.9


def test_a_verdict_needs_the_whole_interval():
    def verdict(correct, n, **level):
        return stats.verdict(stats.accuracy(pl.DataFrame({"n": n, "correct": correct})), **level)

    assert [verdict(9, 10, above=0.8), verdict(900, 1000, above=0.8)] == ["cannot tell", "agrees"]
    assert [verdict(900, 1000, below=0.8), verdict(0, 100, below=0.13)] == ["disagrees", "agrees"]


@pytest.mark.parametrize(
    ("intervals", "levels", "expected"),
    [
        ([(0.5, 0.7)], {"above": 0.5}, "cannot tell"),
        ([(0.5, 0.7)], {"below": 0.7}, "cannot tell"),
        ([(0.5, 0.7)], {"above": 0.4, "below": 0.8}, "agrees"),
        ([(0.5, 0.7)], {"above": 0.2, "below": 0.4}, "disagrees"),
        ([(0.1, 0.2), (-0.1, 0.2)], {"above": 0}, "cannot tell"),
        ([(0.1, 0.2), (-0.3, -0.2), (-0.1, 0.2)], {"above": 0}, "disagrees"),
        ([(None, None)], {"above": 0}, "cannot tell"),
        ([], {"below": 0}, "cannot tell"),
    ],
)
def test_one_verdict_on_several_intervals(intervals, levels, expected):
    table = pl.DataFrame(intervals, {"low": pl.Float64, "high": pl.Float64}, orient="row")
    assert stats.verdict(table, **levels) == expected
    with pytest.raises(sb.InputError, match="needs a level"):
        stats.verdict(table)


def networks(db, folder, right, items=100):
    """For each architecture, how many of the same items each of its seeds gets right."""
    rows = [
        {"model": name, "architecture": name, "sample": seed, "correct": bool(at < count)}
        | {"family": "periodic", "length": 8, "mode": "choice"}
        | dict.fromkeys(("item_id", "source_id"), str(at))
        for name, counts in right.items()
        for seed, count in enumerate(counts)
        for at in range(items)
    ]
    db.load(write_lines(folder / "seeds.jsonl", rows))
    return db.select()


def test_seeds_are_the_unit_as_in_students_tests(db, tmp_path):
    first, second = np.array([90, 50, 70]), np.array([30, 45, 35, 99])
    chosen = networks(db, tmp_path, {"A": first, "B": second, "C": [80]})
    a, _, c = stats.over_seeds(chosen).to_dicts()
    interval = scipy_stats.ttest_1samp(first / 100, 0).confidence_interval()
    assert [a[name] for name in ("seeds", "n", "mean", "sd", "worst", "best", "low", "high")] == (
        pytest.approx([3, 300, 0.7, 0.2, 0.5, 0.9, interval.low, 1])
    )
    assert (c["mean"], c["sd"], c["low"], c["high"]) == (0.8, None, None, None)
    assert stats.evidence(c, "mean").startswith("C: mean 80.0% (no interval), 1 seed;")

    (row,) = stats.paired_seeds(chosen, "architecture", "A", "B").to_dicts()
    test = scipy_stats.ttest_rel(first / 100, second[:3] / 100)
    assert [
        row[name] for name in ("seeds", "a", "b", "difference", "low", "p_value")
    ] == pytest.approx([3, 0.7, 1.1 / 3, 1 / 3, test.confidence_interval().low, test.pvalue])
    assert stats.evidence(row).startswith("A less B: 33.3% (-35.1% to 100.0%), 3 seeds;")
    by_items = stats.paired(chosen, "architecture", "A", "B", seeds="matched")
    assert (
        stats.verdict(by_items, above=0) == "agrees"
        and stats.verdict(row, above=0) == "cannot tell"
    )
    lone = stats.paired_seeds(chosen, "architecture", "A", "C")
    assert lone["seeds", "low", "high", "p_value"].rows() == [(1, None, None, None)]


def test_seeds_that_agree_are_no_surer_than_their_items(db, tmp_path):
    chosen = networks(db, tmp_path, {"A": [5, 5], "B": [0, 0], "C": [0, 0]}, items=5)
    wilson = scipy_stats.binomtest(5, 5).proportion_ci(method="wilson")
    assert stats.over_seeds(chosen)["low"][0] == pytest.approx(wilson.low)
    apart, alike = (
        stats.paired_seeds(chosen, "model", name, "C").row(0, named=True) for name in "AB"
    )
    assert (apart["difference"], apart["p_value"]) == pytest.approx((1, 2 / 2**5))
    assert apart["low"] < 0.9 and alike["p_value"] == 1 and alike["low"] < 0 < alike["high"]


def test_a_selection_weighs_pairs_and_a_frame_weighs_sources(db, tmp_path):
    """The first source has three pairs, all won by `a`. The second has one, which `b` wins."""
    rows = [
        {"model": model, "source_id": source, "item_id": source + format, "format": format}
        | {"family": "periodic", "length": 8, "correct": model == winner}
        for source, formats, winner in (("s", "xyz", "a"), ("t", "x", "b"))
        for format in formats
        for model in "ab"
    ]
    db.load(write_lines(tmp_path / "pairs.jsonl", rows), mode="choice")
    columns = ["a", "b", "difference", "sources"]
    assert db.compare("a", "b", by=None).table[columns].rows() == [(0.75, 0.25, 0.5, 2)]
    assert stats.paired(db.select().rows, "model", "a", "b")[columns].rows() == [(0.5, 0.5, 0, 2)]


def test_an_unpaired_difference_is_newcombes():
    from statsmodels.stats.proportion import confint_proportions_2indep

    first, second = pl.DataFrame({"n": 70, "correct": 56}), pl.DataFrame({"n": 80, "correct": 48})
    expected = confint_proportions_2indep(56, 70, 48, 80, method="newcomb")
    assert stats.difference(first, second).select("low", "high").row(0) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("correct", "words"),
    [
        ([15] * 7, "below chance"),
        ([22], "not clearly different from chance"),
        ([99, 97, 95, 90], "x50 is above 64, the longest length tested"),
        ([99, 97, 20, 99, 98, 97, 20], "no x50|fits poorly"),
    ],
)
def test_a_curve_in_words(correct, words):
    rows = curve(correct, chance=0.2)
    assert re.search(
        words,
        in_words(stats.accuracy(rows).row(0, named=True) | stats.x50(rows).row(0, named=True)),
    )


def test_a_search_covers_the_true_break():
    rng = np.random.default_rng(0)

    def ask(wanted):
        lengths, n = np.array(list(wanted.items())).T
        return curve(rng.binomial(n, 1 / (1 + (lengths / 600) ** 3)), n, lengths=lengths)

    ends = [pl.DataFrame([*stats.Search(most_items=3000).rounds(ask)][-1:]) for _ in range(20)]
    table = pl.concat(end["x50_low", "x50_high"].cast(pl.Float64) for end in ends)
    assert covers([table], 600, "x50_low", "x50_high") >= 0.85
    assert (table["x50_high"] / table["x50_low"]).median() < 1.8


def test_a_term_that_nearly_repeats_another_is_left_out_of_the_regression():
    rng = np.random.default_rng(0)
    lengths = 2 ** rng.integers(4, 14, 600)
    frame = pl.DataFrame(
        {"source_id": map(str, range(600)), "family": "periodic", "num_assignments": lengths}
        | {"token_length": 3 * lengths + 7, "correct": rng.random(600) < 12 / np.log(lengths) ** 2}
    )
    terms, facts = regression_table(frame, ["family"])
    assert "num_assignments" in facts["dropped"] and 0.1 < terms["odds_ratio"][-1] < 1


def test_nothing_predicts_the_mistakes_of_a_model_that_makes_none():
    measures = dict.fromkeys(["num_variables", *PREDICTORS.values()], range(2, 42))
    frame = pl.DataFrame({"source_id": map(str, range(40)), "chance": 0.0, **measures})
    assert stats.compare_predictors(frame.with_columns(correct=True)).is_empty()
    assert stats.compare_predictors(frame.with_columns(correct=pl.col("length") < 20)).height == 4
