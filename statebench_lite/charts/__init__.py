"""Estimates in, Altair charts out. Importing this turns on our theme and an offline renderer."""

from statebench_lite.charts.braid import braid, braid_with_overview
from statebench_lite.charts.comparisons import bars, histograms, intervals, stacked
from statebench_lite.charts.curves import curves
from statebench_lite.charts.diagrams import shells, statements, with_choices
from statebench_lite.charts.neighbours import board, leaderboard, timeline
from statebench_lite.charts.theme import labelled, message
from statebench_lite.records import short_name

__all__ = [
    "bars",
    "board",
    "braid",
    "braid_with_overview",
    "curves",
    "histograms",
    "intervals",
    "labelled",
    "leaderboard",
    "message",
    "shells",
    "short_name",
    "stacked",
    "statements",
    "timeline",
    "with_choices",
]
