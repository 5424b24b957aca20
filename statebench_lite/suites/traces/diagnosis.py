"""How much a trace's answer moves when one statement changes."""

import numpy as np

from statebench_lite.records import Row
from statebench_lite.suites.traces.interventions import ALTER, KIND, SKIP, STATEMENT, outcomes_of
from statebench_lite.suites.traces.trace import Trace


def intervention_sensitivity(trace: Trace) -> Row:
    """The shares of statements that matter by structure, if changed, and if dropped."""
    found, structural = outcomes_of(trace), trace.depends_on()
    changed, dropped = (
        np.bincount(found[found[:, KIND] == kind, STATEMENT], minlength=len(trace)) > 0
        for kind in (ALTER, SKIP)
    )
    return {
        "structural": structural.mean(),
        "changed": changed.mean(),
        "dropped": dropped.mean(),
        "changed_agrees": (changed == structural).mean(),
        "dropped_agrees": (dropped == structural).mean(),
    }
