"""Frames in, estimates out. Every interval is 95%, and every bootstrap is seeded."""

from statebench_lite.stats.conclusions import difference, evidence, side_of, verdict
from statebench_lite.stats.horizon import x50
from statebench_lite.stats.intervals import accuracy, audit_table, mean_interval
from statebench_lite.stats.leaderboard import leaderboard
from statebench_lite.stats.mistakes import mistake_shares, on_track
from statebench_lite.stats.paired import paired, sources_needed
from statebench_lite.stats.regression import (
    compare_predictors,
    extrapolate,
    odds_per_doubling,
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
    "compare_predictors",
    "difference",
    "evidence",
    "extrapolate",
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
    "rank_correlation",
    "regression_table",
    "report_regression",
    "side_of",
    "slip_rate",
    "sources_needed",
    "verdict",
    "x50",
]
