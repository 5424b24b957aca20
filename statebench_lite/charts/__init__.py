"""Estimates in, Altair charts out. Importing this turns on the project's theme, and a renderer that works offline."""

from statebench_lite.charts.braid import braid, braid_with_overview
from statebench_lite.charts.curves import curves, intervals, stacked
from statebench_lite.charts.grids import board, leaderboard, timeline
from statebench_lite.charts.theme import (
    FAMILY_COLOURS,
    PALETTE,
    colour_of,
    family_colour,
    labelled,
    message,
    short_name,
)

__all__ = [
    "FAMILY_COLOURS",
    "PALETTE",
    "board",
    "braid",
    "braid_with_overview",
    "colour_of",
    "curves",
    "family_colour",
    "intervals",
    "labelled",
    "leaderboard",
    "message",
    "short_name",
    "stacked",
    "timeline",
]
