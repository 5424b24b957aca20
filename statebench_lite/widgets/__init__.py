"""Explorers for JupyterLab. Each is a box of controls, and leaves a picture in the notebook."""

from statebench_lite.widgets.automata import AutomatonExplorer, Leaderboard
from statebench_lite.widgets.results import ResultsExplorer
from statebench_lite.widgets.stories import StoryExplorer
from statebench_lite.widgets.traces import TraceExplorer
from statebench_lite.widgets.working import WorkingExplorer

__all__ = [
    "AutomatonExplorer",
    "Leaderboard",
    "ResultsExplorer",
    "StoryExplorer",
    "TraceExplorer",
    "WorkingExplorer",
]
