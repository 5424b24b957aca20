"""The columns of the store's tables, with DuckDB's types. Suites declare some of them."""

from statebench_lite.records import ANSWER_COLUMNS, CORE_COLUMNS, RUN_COLUMNS
from statebench_lite.suites import declarations, measure_columns

TABLES = ("results", "counts", "items")
RUNS_VIEW = dict.fromkeys(("run_id", "model", "origin", "revision", "settings"), "VARCHAR")
RUNS_VIEW |= dict.fromkeys(("versions", "command", "source", "created_at"), "VARCHAR")
RUNS_VIEW |= dict.fromkeys(("parameters", "format_version"), "BIGINT")
# The views begin with format 1's columns, in their order, for programs that go by position.
_FORMAT_1_MEASURES = """item_set example_id source_example_id source_instance_id instance_id
    num_variables num_values num_assignments num_resets final_state final_dependency_lengths
    max_dependency_length mean_dependency_length modal_dependency_length sensitivity_state_count
    sensitivity_output_count sensitivity_density sensitivity_coverage mean_live_fanout
    relevant_statements recall_distance filler_proportion filler_distraction num_filler_lines
    token_length num_people irrelevant_share false_belief wrong_penalty dies_out cycles extra"""
_ADDED_IN_FORMAT_2 = ("variant", "sample", "reasoning", "lost_at", "max_tokens", "grader_version")
_COUNTED = "suite family format length num_variables mode n correct chance extra sample"


def usual_chances() -> dict[tuple[str, str], float]:
    """The chance level that a suite and a mode imply, where they do."""
    modes = ("choice", "generate")
    levels = {
        (x, mode): own.usual_chance(mode) for x, own in declarations().items() for mode in modes
    }
    return {key: chance for key, chance in levels.items() if chance is not None}


def columns_of(table: str) -> dict[str, str]:
    """The columns of `results`, `counts` or `items`, in their order."""
    kinds = RUN_COLUMNS | CORE_COLUMNS | measure_columns() | ANSWER_COLUMNS
    item = [*CORE_COLUMNS, *_FORMAT_1_MEASURES.split()]
    later = [name for name in measure_columns() if name not in item]
    if table == "items":
        return {name: kinds[name] for name in (*item, *later)}
    names = [*RUN_COLUMNS, "architecture", "trained_on", *item, *ANSWER_COLUMNS, *later]
    if table == "counts":
        names = [*RUN_COLUMNS, *_COUNTED.split()]
        kinds |= {"n": "BIGINT", "correct": "BIGINT"}
    in_order = sorted(names, key=lambda name: name in _ADDED_IN_FORMAT_2)
    if table == "counts":
        in_order += ["architecture", "trained_on"]  # added in format 3
    return {name: kinds[name] for name in in_order}
