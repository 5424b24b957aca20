"""A folder to work in: laying one out, finding it, and opening JupyterLab on it."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from statebench_lite import files
from statebench_lite.errors import InputError

START_NOTEBOOK = "notebooks/00-start.ipynb"
_STARTER_FILES = (
    "notebooks/*.ipynb",
    "data/published/*",
    "data/computed/*",
    "data/runs/*/*.parquet",
    "data/runs/*/run.json",
    "figures/figures.toml",
)


def find_root(marker: str) -> Path | None:
    """The nearest folder, from here upwards, that holds `marker`."""
    return next((x for x in (Path.cwd(), *Path.cwd().parents) if (x / marker).exists()), None)


def from_here(path: Path) -> Path:
    """A path to print: the short one if it lies under the current folder."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def lay_out(folder: Path) -> tuple[int, int]:
    """Copies in the missing files. Returns how many were written, and how many were there."""
    starter = files.starter_folder()
    wanted = [x.relative_to(starter) for kind in _STARTER_FILES for x in sorted(starter.glob(kind))]
    missing = [path for path in wanted if not os.path.lexists(folder / path)]
    for path in missing:
        files.write(folder / path, (starter / path).read_bytes())
    return len(missing), len(wanted) - len(missing)


@contextmanager
def store(data: Path | None, laid_out: bool) -> Iterator[Path]:
    """The user's store or, with neither a workspace nor a store, the runs that ship."""
    own = files.data_folder(data)
    if laid_out:
        yield own
        return
    is_own = data or os.environ.get(files.DATA_VARIABLE) or any(own.glob("runs/*/run.json"))
    print(
        "There is no workspace here, so this runs the package's own notebooks on "
        f"{f'the store {own}' if is_own else 'its own runs'}. "
        "`statebench-lite init DIR` lays out its notebooks and runs for you to edit."
    )
    if is_own:
        yield own
        return
    with tempfile.TemporaryDirectory() as copy:  # a notebook may add to its store
        lay_out(Path(copy))
        yield Path(copy) / "data"


def open_lab(data: Path | None, arguments: list[str]) -> None:
    """Runs JupyterLab on the workspace. `arguments` are its own, and overrule ours."""
    if not (root := find_root("notebooks")):
        raise InputError(
            "there are no notebooks here. "
            "Lay out a workspace with `statebench-lite init DIR`, and go there"
        )
    os.environ[files.DATA_VARIABLE] = str(files.data_folder(data))
    options = [f"--ServerApp.root_dir={root}", f"--LabApp.default_url=/lab/tree/{START_NOTEBOOK}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in most containers
        options.append("--allow-root")
    given = {argument.partition("=")[0] for argument in arguments}
    from jupyterlab.labapp import main

    # In this process: on Windows, os.execv would detach from the terminal.
    main([*(x for x in options if x.partition("=")[0] not in given), *arguments])
