"""The columns of the store's tables, with DuckDB's types. Suites declare some of them."""

from statebench_lite.records import ANSWER_COLUMNS, CORE_COLUMNS, RUN_COLUMNS
from statebench_lite.suites import declarations, measure_columns

TABLES = ("results", "counts", "items")
RUNS_VIEW = dict.fromkeys(("run_id", "model", "origin", "revision", "settings"), "VARCHAR")
RUNS_VIEW |= dict.fromkeys(("versions", "command", "source", "created_at"), "VARCHAR")
RUNS_VIEW |= dict.fromkeys(("parameters", "format_version"), "BIGINT")
_COUNTED = """architecture trained_on suite family format length num_variables mode sample n correct
    chance extra"""


def usual_chances() -> dict[tuple[str, str], float]:
    """The chance level that a suite and a mode imply, where they do."""
    modes = ("choice", "generate")
    levels = {
        (x, mode): own.usual_chance(mode) for x, own in declarations().items() for mode in modes
    }
    return {key: chance for key, chance in levels.items() if chance is not None}


def columns_of(table: str) -> dict[str, str]:
    """The columns of `results`, `counts` or `items`, in their order."""
    if table == "items":
        return CORE_COLUMNS | measure_columns()
    kinds = RUN_COLUMNS | CORE_COLUMNS | measure_columns() | ANSWER_COLUMNS
    if table == "results":
        return kinds
    kinds |= {"n": "BIGINT", "correct": "BIGINT"}
    return {name: kinds[name] for name in (*RUN_COLUMNS, *_COUNTED.split())}
