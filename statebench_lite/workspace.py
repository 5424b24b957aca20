"""A folder to work in: laying one out, finding it, and opening JupyterLab on it."""

import os
import shutil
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


def find_root(marker: str) -> Path:
    """The nearest folder, from here upwards, that holds `marker`."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / marker).exists():
            return folder
    raise InputError(
        f"there is no {marker} here. Lay out a workspace with `statebench-lite init DIR`, and go there"
    )


def lay_out(folder: Path) -> tuple[int, int]:
    """Copies in the files that are missing. Returns how many were written, and how many were there."""
    starter = files.starter_folder()
    wanted = [source for pattern in _STARTER_FILES for source in sorted(starter.glob(pattern))]
    missing = [
        source for source in wanted if not os.path.lexists(folder / source.relative_to(starter))
    ]
    for source in missing:
        with files.replacing(folder / source.relative_to(starter)) as temporary:
            shutil.copyfile(source, temporary)
    return len(missing), len(wanted) - len(missing)


def open_lab(data: Path | None, arguments: list[str]) -> None:
    root = find_root("notebooks")
    os.environ[files.DATA_VARIABLE] = str(files.data_folder(data))
    options = [f"--ServerApp.root_dir={root}", f"--LabApp.default_url=/lab/tree/{START_NOTEBOOK}"]
    options = [
        option
        for option in options
        if not any(given.startswith(option.partition("=")[0]) for given in arguments)
    ]
    if (
        hasattr(os, "geteuid") and os.geteuid() == 0 and "--allow-root" not in arguments
    ):  # as in most containers
        options.append("--allow-root")
    from jupyterlab.labapp import main

    main(
        [*options, *arguments]
    )  # in this process: on Windows, os.execv would detach from the terminal
