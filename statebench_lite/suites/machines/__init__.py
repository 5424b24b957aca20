"""Finite state machines: follow a word of actions, and say what the machine then shows."""

from statebench_lite.suites import Declaration

DECLARATION = Declaration(
    item_sets=("machines",),
    measures={"machine": "VARCHAR"},  # its fingerprint, which tells apart two of one name
    length_title="Actions",
    conditions=("machine",),
    identity="machine",
    closed_answers=True,
)
