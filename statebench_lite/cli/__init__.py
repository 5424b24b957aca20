"""The `statebench-lite` command. Each subcommand imports what it needs, so `--help` is quick."""

import io
import sys
import warnings

import typer

from statebench_lite.cli import generating, loading, notebooks, querying, running, training
from statebench_lite.errors import InputError

app = typer.Typer(
    help="A workbench for studying how language models track state over long inputs.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    generating.sample,
    generating.generate,
    running.run,
    loading.load,
    loading.remove,
    querying.sql,
    querying.summary,
    querying.regrade,
    notebooks.figures,
    generating.audit,
    training.train,
    notebooks.init,
):
    app.command()(command)
_PASSES_OPTIONS_ON = {"allow_extra_args": True, "ignore_unknown_options": True}
app.command(context_settings=_PASSES_OPTIONS_ON)(notebooks.lab)


def main() -> None:
    """Runs the command. A user's mistake ends it with a message, and no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # model names come in any script
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    try:
        app(prog_name="statebench-lite")
    except InputError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {place}{error.strerror or error}")
    except KeyboardInterrupt:
        sys.exit(130)
    except MemoryError:
        sys.exit("error: out of memory. Try shorter traces, a smaller batch or --shard")
