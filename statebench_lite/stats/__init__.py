"""Frames in, estimates out. Every interval is 95%, and every bootstrap is seeded."""

from statebench_lite.stats.bins import binned, shared_axis
from statebench_lite.stats.horizon import x50
from statebench_lite.stats.intervals import accuracy, audit_table, mean_interval, wilson
from statebench_lite.stats.leaderboard import leaderboard
from statebench_lite.stats.paired import paired, sources_needed
from statebench_lite.stats.regression import compare_predictors, extrapolate, regression_table, slip_rate

__all__ = [
    "accuracy",
    "audit_table",
    "binned",
    "compare_predictors",
    "extrapolate",
    "leaderboard",
    "mean_interval",
    "paired",
    "regression_table",
    "shared_axis",
    "slip_rate",
    "sources_needed",
    "wilson",
    "x50",
]
