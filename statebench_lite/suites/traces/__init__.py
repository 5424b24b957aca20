"""StateBench: programs of assignments in four matched families.

`plans` lists a set's recipes, `items` and `choices` build a question from each, and `suite` offers
them to shared code. `tables` serves the notebooks. The work is done in the subpackages
`making`, `rendering`, `measuring` and `reading`.
"""

from statebench_lite.records import FAMILIES
from statebench_lite.suites import Declaration

DECLARATION = Declaration(
    item_sets=("traces", "release", "strict", "training"),
    measures={
        "source_example_id": "VARCHAR",
        "source_instance_id": "VARCHAR",
        "instance_id": "VARCHAR",
        "num_variables": "BIGINT",
        "num_values": "BIGINT",
        "num_assignments": "BIGINT",
        "num_resets": "BIGINT",
        "final_state": "BIGINT[]",
        "final_dependency_lengths": "BIGINT[]",
        "max_dependency_length": "BIGINT",
        "mean_dependency_length": "DOUBLE",
        "modal_dependency_length": "BIGINT",
        "sensitivity_state_count": "BIGINT",
        "sensitivity_output_count": "BIGINT",
        "sensitivity_density": "DOUBLE",
        "sensitivity_coverage": "DOUBLE",
        "mean_live_fanout": "DOUBLE",
        "relevant_statements": "BIGINT",
        "recall_distance": "BIGINT",
        "filler_proportion": "DOUBLE",
        "filler_distraction": "VARCHAR",
        "num_filler_lines": "BIGINT",
    },
    length_title="Extra assignments",
    families=FAMILIES,
    conditions=("num_variables", "filler_proportion", "filler_distraction"),
    usual_choices=5,
    length_terms=({"num_assignments": 1, "num_variables": -1}, -1),
)
