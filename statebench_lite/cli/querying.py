"""The commands that read the store."""

import sys
from typing import Annotated

from typer import Option

from statebench_lite.cli.options import Data, print_table, split, text_option


def sql(query: str, data: Data = None) -> None:
    """Query the views runs, items, results and counts. Prints CSV when piped."""
    from statebench_lite.store import Store

    print_table(Store(data).sql(query))


def summary(
    by: Annotated[
        str, Option(metavar="A,B", help="Columns, or keys of a variant, to group by.")
    ] = "model,family",
    where: Annotated[str | None, Option(metavar="SQL", help="A condition on the rows.")] = None,
    leave_out: Annotated[
        str, Option(metavar="A,B", help="Every status that should not count.")
    ] = "too_long,error",
    pool: Annotated[
        str | None, text_option("Add up what is otherwise kept apart, such as variant.")
    ] = None,
    variant: Annotated[
        str | None, text_option("Only variants with these facts, such as checkpoint=2000.")
    ] = None,
    data: Data = None,
) -> None:
    """Accuracy and x50, with 95% intervals and a count of each status."""
    from statebench_lite.database import Database

    groups, statuses = ([part for part in split(text) or [] if part] for text in (by, leave_out))
    table = Database(data).summary(groups, where, statuses, split(pool), variant)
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
