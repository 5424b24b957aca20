"""The commands that lay out, open and run the notebooks."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from statebench_lite.cli.options import Data, Jobs, listed, pairs


def figures(
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME...]", help="Entries or figures of figures.toml.")
    ] = None,
    parameter: Annotated[list[str] | None, Option("--parameter", "-p", metavar="KEY=VALUE")] = None,
    each: Annotated[
        list[str] | None, Option(metavar="KEY=A,B", help="Run once for each value. Repeatable.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="Write here, and leave figures/ alone.", metavar="DIR")
    ] = None,
    style: Annotated[
        str | None,
        Option(help="For print: no title or caption inside a figure.", metavar="paper|FILE.toml"),
    ] = None,
    formats: Annotated[Any, listed(metavar="svg,png,pdf,tex,html")] = "svg",
    force: Annotated[bool, Option("--force", help="Rebuild even what is up to date.")] = False,
    overwrite: Annotated[
        bool,
        Option("--overwrite", help="Replace files even if they are not as a rebuild left them."),
    ] = False,
    jobs: Jobs = None,
    data: Data = None,
) -> None:
    """Rebuild the figures by running their notebooks."""
    from statebench_lite.report.rebuild import rebuild

    overrides, batches = pairs(parameter, "-p"), pairs(each, "--each", "KEY=A,B")
    built = rebuild(
        names or [], overrides, formats, force, jobs, data, batches, out, style, overwrite
    )
    raise typer.Exit(0 if built else 1)


def lab(context: typer.Context, data: Data = None) -> None:
    """Open JupyterLab on the start notebook. Other options go to JupyterLab."""
    from statebench_lite.report.workspace import open_lab

    open_lab(data, context.args)


def init(folder: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Lay out notebooks, data and figures in a folder, without overwriting anything."""
    from statebench_lite.report.workspace import lay_out

    written, kept = lay_out(folder)
    print(f"Wrote {written} files to {folder} and kept {kept} that were there.")
    print("In that folder, run `statebench-lite lab` or `statebench-lite figures`.")
