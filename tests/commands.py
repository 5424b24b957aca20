"""The command line in this process, which spares a test the time that a new one takes to start."""

from contextlib import chdir

from typer.testing import CliRunner

from statebench_lite.cli import app


def command(folder, *arguments):
    """What the command prints when it is run in the folder. It must succeed."""
    with chdir(folder):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout
