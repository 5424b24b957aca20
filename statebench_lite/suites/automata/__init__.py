"""Cellular automata: run the machine, and report its exact final state."""

from statebench_lite.suites import Declaration

DECLARATION = Declaration(
    item_sets=("automata",),
    measures={"dies_out": "BOOLEAN", "cycles": "BOOLEAN"},
    length_title="Steps",
)
