"""Fitted models against SciPy's and statsmodels' fits, and a search's plan against one by hand."""

import math

import numpy as np
import polars as pl
import pytest
from scipy import optimize
from scipy import stats as scipy_stats
from scipy.special import expit, xlogy
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM

from statebench_lite import stats
from statebench_lite.records import derive_seed
from statebench_lite.stats import logistic, search
from statebench_lite.stats.regression import regression_table

Z = scipy_stats.norm.ppf(0.975)
LENGTHS = 2 ** np.arange(3, 10)
PREDICTORS = {
    "length": "length",
    "dependency depth": "max_dependency_length",
    "sensitivity coverage": "sensitivity_coverage",
    "relevant statements": "relevant_statements",
}


def log_likelihoods(p, correct, n=1):
    return xlogy(correct, p) + xlogy(n - correct, 1 - p)


def x50(correct, n=100, chance=0.0, lengths=LENGTHS):
    columns = {"length": lengths[: len(correct)], "n": n, "correct": correct, "chance": chance}
    return stats.x50(pl.DataFrame(columns)).row(0, named=True)


def glm(correct, n=100, lengths=LENGTHS):
    """Statsmodels' curve over log length, and where it crosses one half."""
    correct = np.array(correct)
    design = np.column_stack([np.ones(len(correct)), np.log(lengths[: len(correct)])])
    fit = GLM(np.column_stack([correct, n - correct]), design, Binomial()).fit()
    return fit, math.exp(-fit.params[0] / fit.params[1])


def test_the_curve_is_the_logistic_above_chance():
    logits = np.linspace(-29.5, 25, 12)
    for floor in 0, 0.25:
        found = logistic.predict(np.ones(1), logits[:, None], np.full(12, floor))
        assert found == pytest.approx(floor + (1 - floor) * expit(logits), rel=1e-9, abs=0)


@pytest.mark.parametrize("form", ["counts", "replies", "each reply thrice"])
def test_x50_and_its_interval_are_those_of_the_delta_method(form):
    correct = [190, 176, 139, 88, 47, 18, 9]
    fit, centre = glm(correct, 200)
    gradient = np.array([1, math.log(centre)]) / fit.params[1]
    half = scipy_stats.norm.ppf(0.98) * math.sqrt(gradient @ fit.cov_params() @ gradient)
    replies = pl.DataFrame(
        {"source_id": f"{length}-{at}", "length": int(length), "correct": at < right}
        for length, right in zip(LENGTHS, correct, strict=True)
        for at in range(200)
    )
    frame = pl.concat([replies] * (1 if form == "replies" else 3))
    row = x50(correct, 200) if form == "counts" else stats.x50(frame).row(0, named=True)
    assert row["x50"] == pytest.approx(centre, rel=1e-4) and row["poor_fit"] is False
    assert math.log(row["x50_high"] / row["x50_low"]) == pytest.approx(2 * half, rel=0.07)


def test_a_fit_is_poor_where_the_deviance_test_rejects_it_at_one_percent():
    curves = [[95, 88, 70, 44, 24, 10, last] for last in (15, 17)]
    passed, failed = (scipy_stats.chi2.sf(glm(own)[0].deviance, 5) for own in curves)
    assert 0.02 > passed > 0.01 > failed > 0.002
    assert [x50(own)["poor_fit"] for own in curves] == [False, True]


def test_x50_of_many_lengths_is_hardly_moved_by_their_bins():
    lengths, n = np.arange(5, 305), np.tile([5, 40], 150)
    correct = np.round(n * expit(2 * np.log(70 / lengths))).astype(int)
    found = x50(correct, n, lengths=lengths)["x50"]
    assert found == pytest.approx(glm(correct, n, lengths)[1], rel=0.002)


def test_no_x50_is_stated_from_a_handful_of_items():
    def stated(items, repeats):
        rows = [
            {"source_id": str(at), "length": 8 * 2 ** (at % 2), "correct": at % 2 == 0}
            for at in range(items)
        ]
        return any(stats.x50(pl.DataFrame(rows * repeats))["x50", "x50_bound"].row(0))

    assert [stated(3, 1), stated(19, 1), stated(4, 50), stated(20, 1)] == [False] * 3 + [True]


def test_halfway_lies_between_chance_and_perfect():
    bounds = [x50(own, 101, 0.2)["x50_bound"] for own in ([30, 50, 60], [61, 70, 90])]
    assert bounds == ["below 8", "above 32"]


def test_x50_gives_each_reply_its_own_chance_and_each_group_its_row():
    lengths, chance = np.tile(LENGTHS[:4], 2), np.repeat([0, 0.5], 4)
    correct = np.array([90, 70, 30, 10, 99, 95, 85, 70])

    def loss(theta):
        p = chance + (1 - chance) * expit(theta[1] * (theta[0] - np.log(lengths)))
        return -log_likelihoods(p, correct, 100).sum()

    centre = math.exp(optimize.minimize(loss, [3, 1]).x[0])
    cells = pl.DataFrame({"length": lengths, "n": 100, "correct": correct, "chance": chance})
    frame = pl.concat(cells.with_columns(pl.col("length") * k, scale=k) for k in (2, 1))
    assert list(stats.x50(frame, "scale")["x50"]) == pytest.approx([centre, 2 * centre], rel=1e-3)


def test_x50_is_found_where_the_last_length_is_just_under_halfway():
    assert x50([11, 7, 5], 11)["x50"] == pytest.approx(glm([11, 7, 5], 11)[1], rel=1e-3)


@pytest.mark.parametrize(
    ("correct", "bound"),
    [
        ([90, 90, 90, 80, 50], "above 128"),
        ([100, 100, 95, 45, 90], "above 128"),
        ([90, 90, 90, 90, 45], None),
        ([50, 20, 10, 10, 10], "below 8"),
        ([10, 55, 5, 0, 0], "below 8"),
        ([55, 10, 10, 10, 10], None),
    ],
)
def test_a_crossing_outside_the_lengths_is_a_bound_if_that_end_bears_it_out(correct, bound):
    assert not 8 <= glm(correct)[1] <= 128
    row = x50(correct)
    assert (row["x50"], row["x50_bound"]) == (None, bound) and (bound or row["poor_fit"])


@pytest.mark.parametrize(
    ("correct", "chance", "gap"),
    [
        ([100, 0, 0], 0.0, (8, 16)),
        ([100, 100, 0], 0.0, (16, 32)),
        ([100, 100, 9, 9], 0.2, (16, 32)),
    ],
)
def test_the_interval_of_a_cliff_spans_it(correct, chance, gap):
    row = x50(correct, chance=chance)
    assert (row["x50_low"], row["x50_high"]) == pytest.approx(gap)


@pytest.fixture(scope="module")
def replies():
    """Forty sources at four lengths. Some sources are far harder than others."""
    rng = np.random.default_rng(0)
    source, length = np.repeat(np.arange(40), 4), np.tile([8, 16, 32, 64], 40)
    steps = rng.integers(1, length + 1)
    slip = np.where(source % 2, 0.2, 0.01)
    return pl.DataFrame(
        {
            "model": np.where(source % 3, "a", "b"),
            "source_id": source.astype(str),
            "length": length,
            "num_variables": rng.choice([4, 8, 16], 160),
            "max_dependency_length": steps + rng.integers(1, 30, 160),
            "sensitivity_coverage": rng.random(160),
            "relevant_statements": steps,
            "chance": 0.2,
            "correct": rng.random(160) < 0.2 + 0.8 * (1 - slip) ** steps,
        }
    )


def plain_slip_rate(frame):
    """The likeliest slip, and each reply's log-likelihood as a function of the slip."""
    steps, correct = frame["relevant_statements"].to_numpy(), frame["correct"].to_numpy() * 1

    def each(slip):
        return log_likelihoods(0.2 + 0.8 * (1 - slip) ** steps, correct)

    return optimize.minimize_scalar(lambda x: -each(x).sum(), bounds=(1e-4, 0.5)).x, each


@pytest.mark.parametrize("copies", [1, 4])
def test_the_slip_rates_interval_is_the_likelihoods_widened_by_the_sandwich(replies, copies):
    frame = pl.concat([replies] * copies)
    best, each = plain_slip_rate(frame)
    scores, sources = each(best + 1e-7) - each(best - 1e-7), frame["source_id"].to_numpy()
    inflation = sum(scores[sources == x].sum() ** 2 for x in set(sources)) / (scores**2).sum()
    assert inflation > 1.3 * copies

    def excess(slip):
        return 2 * (each(best) - each(slip)).sum() - Z**2 * inflation

    ends = optimize.brentq(excess, 1e-4, best), optimize.brentq(excess, best, 0.5)
    found = stats.slip_rate(frame)["n", "slip", "low", "high"].row(0)
    assert found == pytest.approx((160 * copies, best, *ends), rel=0.013)  # its grid's step


def test_a_model_that_never_or_always_slips_has_a_rate_of_0_or_1():
    frame = pl.DataFrame({"correct": [50, 0], "n": 50, "relevant_statements": 1, "chance": 0.0})
    never, always = (stats.slip_rate(frame[at]) for at in (0, 1))
    assert (never["slip", "low"].row(0), always["slip", "high"].row(0)) == ((0, 0), (1, 1))


def plain_predictions(frame, columns, training):
    design = [np.ones(frame.height)]
    for name in "num_variables", *columns:
        values = frame[name].to_numpy()
        values = values if name == "sensitivity_coverage" else np.log(1 + values)
        design.append((values - values[training].mean()) / values[training].std())
    correct = frame["correct"].to_numpy() * 1

    def predicted(weights):
        return 0.2 + 0.8 * expit(weights @ design)

    def loss(weights):
        return (
            0.01 * weights @ weights - log_likelihoods(predicted(weights), correct)[training].sum()
        )

    return predicted(optimize.minimize(loss, np.zeros(len(design))).x)


def test_predictors_are_compared_on_sources_that_were_held_out(replies):
    sources, correct = replies["source_id"].to_numpy(), replies["correct"].to_numpy() * 1
    folds = np.array([derive_seed(source) % 5 for source in sources])

    def held_out(*columns):
        fits = [plain_predictions(replies, columns, folds != fold) for fold in range(5)]
        return log_likelihoods(np.choose(folds, fits), correct)

    def margin(values):
        sums = [(values - values.mean())[sources == x].sum() for x in set(sources)]
        return Z * math.hypot(*sums) / len(values)

    baseline = held_out()
    gains = {name: held_out(column) - baseline for name, column in PREDICTORS.items()}
    best, table = max(gains.values(), key=np.mean), stats.compare_predictors(replies)
    for row, (name, own) in zip(table.rows(), gains.items(), strict=True):
        interval = own.mean() - margin(own), own.mean() + margin(own)
        is_rival = bool((best - own).mean() <= margin(best - own))
        assert row == pytest.approx((name, 160, own.mean(), *interval, is_rival), abs=1e-4)
    assert set(table["rivals_best"]) == {True, False}


def test_predictors_need_twenty_sources(replies):
    number = pl.col("source_id").cast(pl.Int64)
    frame = replies.filter(number < 39).with_columns(few=number >= 20)
    assert stats.compare_predictors(frame, "few")["few", "n"].rows() == [(False, 80)] * 4


def clustered_odds(frame, *columns):
    groups = {"groups": frame["source_id"].cast(pl.Int64).to_numpy()}
    model = GLM(frame["correct"].to_numpy() * 1, np.column_stack(columns) * 1.0, Binomial())
    fit = model.fit(cov_type="cluster", cov_kwds=groups)
    return np.column_stack([np.exp(fit.params), np.exp(fit.conf_int()), fit.pvalues])


def test_odds_ratios_are_statsmodels(replies):
    estimates = ["odds_ratio", "low", "high", "p_value"]
    ones, is_b = np.ones(160), replies["model"] == "b"
    perfect = replies.with_columns(model=pl.lit("c"), correct=True)
    found = stats.odds_per_doubling(pl.concat([replies, perfect]), ["length"])
    expected = clustered_odds(replies, replies["length"].log(2), ones, is_b)[:1]
    assert found[estimates].to_numpy() == pytest.approx(expected)
    assert found["n", "sources"].row(0) == (160, 40)

    depth = scipy_stats.zscore(np.log(1 + replies["max_dependency_length"].to_numpy()))
    terms, facts = regression_table(replies.with_columns(num_assignments=9), ["model"])
    assert terms[estimates].to_numpy() == pytest.approx(clustered_odds(replies, ones, is_b, depth))
    assert facts["references"] == ["model: a"]
    assert facts["dropped"] == ["token_length", "num_assignments", "num_filler_lines"]


def test_a_rank_correlation_has_bonett_and_wrights_interval():
    """The squared differences of the ranks add up to 16, so rho is 1 - 6 * 16 / (7 * 48)."""
    frame = pl.DataFrame({"x": [1, 2, 4, 8, 16, 32, 64, 9], "y": [3, 1, 2, 6, 4, 7, 5, None]})
    rho = 5 / 7
    half = Z * math.sqrt((1 + rho**2 / 2) / 4)
    ends = (math.tanh(math.atanh(rho) + sign * half) for sign in (-1, 1))
    assert stats.rank_correlation(frame, ["x"], "y").row(0) == pytest.approx(("x", 7, rho, *ends))


GRID = dict.fromkeys([8, 16, 32, 64, 128, 256, 512], 4)


def estimate(centre=None, low=None, high=None, bound=None):
    return {"x50": centre, "x50_low": low, "x50_high": high, "x50_bound": bound}


def searched(monkeypatch, estimates, **options):
    """What a search asks for, and its last round, if its fits come out as `estimates`."""
    asked, fits = [], iter(estimates)
    monkeypatch.setattr(search, "x50", lambda _: pl.DataFrame([next(fits)]))

    def ask(wanted):
        asked.append(wanted)
        return pl.DataFrame({"length": list(wanted)})

    *_, last = stats.Search(8, 512, within=2, **options).rounds(ask)
    assert asked[0] == GRID and last["items"] == sum(sum(x.values()) for x in asked)
    return asked[1:], last["stopped"]


@pytest.mark.parametrize(
    ("high", "most_items", "fresh"),
    [
        # Of 58 items, 42 were not at the far ends. 1.5 * 42 * log2(3.8) ** 2 is 233.7.
        (190, 600, [46, 47, 47, 47, 47]),
        (100, 600, [18] * 5),  # 63 would do, but three batches are the least
        (200, 158, [20] * 5),
        (190, 88, [6] * 5),
        (190, 87, None),
    ],
)
def test_a_search_closes_in_and_then_asks_a_fresh_batch(monkeypatch, high, most_items, fresh):
    estimates = [estimate(100, 50, 201), estimate(90, 50, high), estimate(95)]
    asked, stopped = searched(monkeypatch, estimates, most_items=most_items)
    assert asked[0] == {64: 10, 91: 10, 128: 10}
    assert asked[1:] == ([dict(zip([30, 56, 90, 144, 270], fresh, strict=True))] if fresh else [])
    assert stopped == ("its fresh batch is done" if fresh else "the items are used up")


def test_a_search_gives_up_after_three_bounds_in_a_row(monkeypatch):
    above, below = estimate(bound="above 512"), estimate(bound="below 8")
    asked, stopped = searched(monkeypatch, [below, estimate(500), above, above, above, above])
    assert asked == [{8: 15, 16: 15}, {362: 15, 512: 15}, *[{256: 15, 512: 15}] * 2]
    assert stopped == "the break lies outside these lengths"


def test_an_extrapolation_is_the_plain_fit_to_the_short_traces(replies):
    short = (replies["length"] <= 16).to_numpy()
    slip = plain_slip_rate(replies.filter(short))[0]
    expected = {name: plain_predictions(replies, [x], short) for name, x in PREDICTORS.items()}
    expected["slip rate"] = 0.2 + 0.8 * (1 - slip) ** replies["relevant_statements"].to_numpy()
    table = stats.extrapolate(replies, 16)
    for name, predicted in expected.items():
        means = predicted.reshape(40, 4).mean(axis=0)
        assert list(table.filter(predictor=name)["predicted"]) == pytest.approx(means, abs=0.002)
