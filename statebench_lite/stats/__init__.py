"""Frames in, estimates out. Every interval is 95%, and every bootstrap is seeded."""

from statebench_lite.stats.bins import binned, shared_axis
from statebench_lite.stats.conclusions import (
    claim,
    difference,
    evidence,
    in_words,
    shorter_less_longer,
    side_of,
    verdict,
)
from statebench_lite.stats.horizon import x50
from statebench_lite.stats.intervals import accuracy, audit_table, mean_interval, wilson
from statebench_lite.stats.leaderboard import leaderboard
from statebench_lite.stats.mistakes import mistake_shares, on_track
from statebench_lite.stats.paired import paired, sources_needed, versus
from statebench_lite.stats.regression import (
    compare_predictors,
    extrapolate,
    forecasts,
    odds_per_doubling,
    predictors_by,
    rank_correlation,
    regression_table,
    report_regression,
    slip_rate,
)
from statebench_lite.stats.repeats import majority_vote, pass_at_k
from statebench_lite.stats.search import Search
from statebench_lite.stats.seeds import over_seeds, paired_seeds

__all__ = [
    "Search",
    "accuracy",
    "audit_table",
    "binned",
    "claim",
    "compare_predictors",
    "difference",
    "evidence",
    "extrapolate",
    "forecasts",
    "in_words",
    "leaderboard",
    "majority_vote",
    "mean_interval",
    "mistake_shares",
    "odds_per_doubling",
    "on_track",
    "over_seeds",
    "paired",
    "paired_seeds",
    "pass_at_k",
    "predictors_by",
    "rank_correlation",
    "regression_table",
    "report_regression",
    "shared_axis",
    "shorter_less_longer",
    "side_of",
    "slip_rate",
    "sources_needed",
    "verdict",
    "versus",
    "wilson",
    "x50",
]
