"""An import path of release 0.1. Replies are diagnosed in `reading.diagnosis`."""

from statebench_lite.suites.traces.measuring.interventions import intervention_sensitivity

__all__ = ["intervention_sensitivity"]
