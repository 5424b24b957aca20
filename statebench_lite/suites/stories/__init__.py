"""Narrated stories about locations, counts, beliefs and corrections."""

from statebench_lite.suites import Declaration

DECLARATION = Declaration(
    item_sets=("stories",),
    measures={
        "num_people": "BIGINT",
        "irrelevant_share": "DOUBLE",
        "false_belief": "BOOLEAN",
        "wrong_penalty": "DOUBLE",
    },
    length_title="Events",
    closed_answers=True,
)
