"""A Jupyter kernel in which papermill runs one notebook after another.

Importing the libraries takes longer than most notebooks do, so a kernel is cleared and used again
until one fails.
"""

import json
import logging
import os
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from statebench_lite import files
from statebench_lite.records import Row
from statebench_lite.report.workspace import from_here

# Optional imports that a rebuild has no use for. The first, which jsonschema takes to check a kind
# of web address, builds grammars for two seconds. The others are for a person at the keyboard.
_UNUSED_MODULES = ("rfc3987_syntax", "debugpy", "jedi")
# The same for this process: papermill's clients for the clouds, and a second guesser of encodings.
_UNUSED_HERE = ("rfc3987_syntax", "boto3", "pyarrow.fs", "chardet")
_START = f"""
import gc, sys
sys.modules.update(dict.fromkeys({_UNUSED_MODULES}))
gc.set_threshold(100_000)  # searching the libraries for garbage is slow
from ipykernel.kernelapp import launch_new_instance
launch_new_instance()
"""
# What survives a reset is the libraries, which the next reset then need not search again.
_CLEAR = "%reset -f\n__import__('gc').freeze()\n__import__('os').chdir({root!r})"
# There is a kernel for each core, so a library's own threads would only wait for each other.
_ONE_THREAD = dict.fromkeys(("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"), "1")


@cache
def _papermill() -> Any:
    hidden = [name for name in _UNUSED_HERE if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        import papermill
    finally:
        for name in hidden:
            del sys.modules[name]
    # The parameters are checked by now. Papermill takes an = inside a string for an error.
    logging.getLogger("papermill").setLevel(logging.ERROR)
    return papermill


class NotebookFailed(Exception):
    """Says where, and why."""


class Kernel:
    """Its notebooks work in `root`, read the store `data`, and write to `outputs`."""

    def __init__(self, root: Path, data: Path, alone: bool) -> None:
        self.root = root
        self.scratch = Path(tempfile.mkdtemp())
        self.outputs = self.scratch / "outputs"
        folders = {files.DATA_VARIABLE: str(data), files.OUTPUT_VARIABLE: str(self.outputs)}
        self.variables = {**({} if alone else _ONE_THREAD), **os.environ, **folders}
        self.manager: Any = None

    def _start(self) -> None:
        from jupyter_client.manager import AsyncKernelManager
        from jupyter_core.utils import run_sync

        # Kernels that start together can race for a port, so use socket files where they exist.
        has_sockets = os.name == "posix" and len(str(self.scratch)) < 80
        sockets = {"transport": "ipc", "ip": str(self.scratch / "kernel")} if has_sockets else {}
        self.manager = AsyncKernelManager(kernel_name="python3", **sockets)
        options = ["-f", "{connection_file}", "--HistoryManager.enabled=False"]
        self.manager.kernel_spec.argv = [sys.executable, "-P", "-c", _START, *options]
        run_sync(self.manager.start_kernel)(cwd=self.root, env=self.variables)

    def _clear(self) -> None:
        from jupyter_client.blocking.client import BlockingKernelClient

        client = BlockingKernelClient()
        client.load_connection_info(self.manager.get_connection_info())
        client.start_channels(iopub=False, stdin=False, hb=False, control=False)
        client.execute(_CLEAR.format(root=str(self.root)), silent=True, reply=True, timeout=60)
        client.stop_channels()

    def stop(self) -> None:
        """Ends the process. The next notebook starts another."""
        from jupyter_core.utils import run_sync

        if manager := self.manager:
            self.manager = None
            run_sync(manager.shutdown_kernel)(now=True)

    def execute(self, notebook: Path, executed: Path, parameters: Row, build: Row) -> list[Row]:
        """Runs a notebook, which finds `build` in `outputs`. Returns all that its cells showed."""
        if not (is_used := bool(self.manager)):
            self._start()  # it gets ready while papermill is imported
        papermill = _papermill()
        shutil.rmtree(self.outputs, ignore_errors=True)
        self.outputs.mkdir()
        (self.outputs / files.BUILD_FILE).write_text(json.dumps(build), "utf-8")
        quiet = {"progress_bar": False, "request_save_on_cell_execute": False}
        try:
            if is_used:
                self._clear()
            done = papermill.execute_notebook(
                notebook, executed, parameters, kernel_name="python3", km=self.manager, **quiet
            )
        except papermill.PapermillExecutionError as error:
            self.stop()
            raise NotebookFailed(f"{_cell(notebook, error)}\n  See {from_here(executed)}") from None
        except (RuntimeError, TimeoutError) as error:
            self.stop()
            raise NotebookFailed(f"its kernel: {error}") from None
        return [output for cell in done.cells for output in cell.get("outputs", [])]


def _cell(notebook: Path, error: Any) -> str:
    """The failing cell by its place in the notebook itself, to which papermill has added cells."""
    sources = ["".join(cell["source"]) for cell in json.loads(notebook.read_bytes())["cells"]]
    number = sources.index(error.source) + 1 if error.source in sources else error.cell_index
    start = error.source.partition("\n")[0]
    return f"cell {number} (`{start}`): {error.ename}: {error.evalue}"
