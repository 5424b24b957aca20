"""The commands that read the store."""

import sys
from typing import Annotated, Any

from typer import Option

from statebench_lite.cli.options import Data, listed, print_table


def sql(query: str, data: Data = None) -> None:
    """Query the views runs, items, results and counts. Prints CSV when piped."""
    from statebench_lite.store import Store

    print_table(Store(data).sql(query))


def summary(
    by: Annotated[Any, listed("Columns, or keys of a variant, to group by.")] = "model,family",
    where: Annotated[str | None, Option(metavar="SQL", help="A condition on the rows.")] = None,
    leave_out: Annotated[Any, listed("Every status that should not count.")] = "too_long,error",
    pool: Annotated[Any, listed("Add up what is otherwise kept apart, such as variant.")] = None,
    variant: Annotated[
        str | None,
        Option(help="Only variants with these facts, such as checkpoint=2000.", metavar="A,B"),
    ] = None,
    data: Data = None,
) -> None:
    """Accuracy and x50, with 95% intervals and a count of each status."""
    from statebench_lite.database import Database

    groups, statuses = (list(filter(None, parts)) for parts in (by, leave_out))
    table = Database(data).summary(groups, where, statuses, pool, variant)
    print_table(table)
    if table.is_empty():
        stored = "Families are stored as r-trivial, aperiodic, solvable and periodic."
        no_match = f"No results match. {stored}"
        why = no_match if where or variant else "The store has no results. Use `run` or `load`."
        print(why, file=sys.stderr)


def regrade(data: Data = None) -> None:
    """Grade the stored replies again with this version's reader. The replies stay as they are."""
    from statebench_lite.database import Database

    print(f"{Database(data).regrade():,} grades changed")
