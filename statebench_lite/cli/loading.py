"""The commands that add to the store and take from it."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from statebench_lite.cli.options import Data, given, pairs


def load(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Files, folders or globs.")],
    model: Annotated[
        str | None, Option(help="The model's name, in place of what the files say.")
    ] = None,
    items: Annotated[Path | None, Option(help="The items that the replies answer.")] = None,
    column: Annotated[
        list[str] | None, Option(metavar="OURS=THEIRS", help="Map a header. Repeatable.")
    ] = None,
    format: Annotated[str | None, Option(help="The format of rows that name none.")] = None,
    mode: Annotated[
        str | None, Option(help="The mode of rows that name none.", metavar="choice|generate")
    ] = None,
    suite: Annotated[
        str | None, Option(help="The benchmark of rows that name none, if it is not ours.")
    ] = None,
    values: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="COLUMN=VALUE",
            help="For rows that state none, or as a warning asks. Repeatable.",
        ),
    ] = None,
    match: Annotated[
        str | None,
        Option(help="How another benchmark's replies are graded.", metavar="exact|contains"),
    ] = None,
    encoding: Annotated[
        str | None,
        Option(help="Default: UTF-8, UTF-16 or Windows-1252, whichever fits.", metavar="NAME"),
    ] = None,
    replace: Annotated[
        bool, Option("--replace", help="These rows correct earlier ones in the same cells.")
    ] = False,
    keep_both: Annotated[
        bool, Option("--keep-both", help="These rows are a further run, even if they repeat one.")
    ] = False,
    data: Data = None,
) -> None:
    """Load result files or items into the store: all of them, or none."""
    from statebench_lite.database import Database

    db = Database(data)
    named = given(model=model, items=items, format=format, mode=mode, suite=suite)
    named |= given(match=match, encoding=encoding, columns=pairs(column, "--column", "OURS=THEIRS"))
    named["set"] = pairs(values, "--set", "COLUMN=VALUE")
    print(db.load(*paths, replace=replace, keep_both=keep_both, **named).without_warnings())


def remove(
    run_id: Annotated[str, Argument(help="From the `runs` view.")], data: Data = None
) -> None:
    """Undo a run or a load. Its files are set aside, and what it replaced counts again."""
    from statebench_lite.store import Store

    db = Store(data)
    hidden = [x for x, rows in db.overlap.hidden.items() if x != run_id and run_id in rows.values()]
    print(f"Moved to {db.remove(run_id)}. To undo, move what it holds back into runs/.")
    db.refresh()
    for other in sorted(db.runs.keys() & hidden):
        print(f"The rows of {db.runs[other].source} that it stood for count again ({other}).")
