"""Runs notebooks through papermill, several at a time.

Importing the libraries takes longer than most notebooks do, so a kernel is cleared and used again until one fails.
"""

import json
import logging
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import product
from pathlib import Path
from typing import Any

from statebench_lite import files
from statebench_lite.rebuild.manifest import FORMATS, Entry
from statebench_lite.records import digest


class Kernel:
    def __init__(self, root: Path, data: Path, formats: list[str]) -> None:
        self.root, self.formats = root, formats
        self.scratch = Path(tempfile.mkdtemp())
        self.outputs = self.scratch / "outputs"
        self.variables = {files.DATA_VARIABLE: str(data), files.OUTPUT_VARIABLE: str(self.outputs)}
        self.manager: Any = None

    def _prepare(self) -> None:
        from jupyter_client.blocking.client import BlockingKernelClient
        from jupyter_client.manager import AsyncKernelManager
        from jupyter_core.utils import run_sync

        shutil.rmtree(self.outputs, ignore_errors=True)
        self.outputs.mkdir()
        if self.manager is None:
            # Kernels that start together can race for a port, so where there are socket files, use those.
            has_sockets = os.name == "posix" and len(str(self.scratch)) < 80
            sockets = {"transport": "ipc", "ip": str(self.scratch / "kernel")} if has_sockets else {}
            self.manager = AsyncKernelManager(kernel_name="python3", **sockets)
            arguments = ["--HistoryManager.enabled=False"]
            run_sync(self.manager.start_kernel)(
                cwd=self.root, env=os.environ | self.variables, extra_arguments=arguments
            )
            return
        client = BlockingKernelClient()
        client.load_connection_info(self.manager.get_connection_info())
        client.start_channels()
        client.execute(f"%reset -f\n__import__('os').chdir({str(self.root)!r})", silent=True, reply=True, timeout=60)
        client.stop_channels()

    def stop(self) -> None:
        from jupyter_core.utils import run_sync

        if manager := self.manager:
            self.manager = None
            run_sync(manager.shutdown_kernel)(now=True)

    def _export(self) -> None:
        """Makes the formats that were asked for, and those that exist already and would otherwise be out of date."""
        for svg, kind in product(sorted(self.outputs.glob("*.svg")), ("png", "pdf")):
            path = svg.with_suffix(f".{kind}")
            if kind in self.formats or (self.root / "figures" / path.name).exists():
                import vl_convert

                text = svg.read_text("utf-8")
                path.write_bytes(vl_convert.svg_to_png(text, scale=2) if kind == "png" else vl_convert.svg_to_pdf(text))

    def run(self, entry: Entry) -> str | None:
        """Runs one notebook and publishes its outputs. Returns where it went wrong, if it did."""
        import papermill

        executed = self.root / "figures" / ".build" / f"{digest(entry.name, size=6)}-{entry.notebook.name}"
        try:
            self._prepare()
            quiet = {"progress_bar": False, "request_save_on_cell_execute": False}
            papermill.execute_notebook(
                entry.notebook, executed, entry.parameters, kernel_name="python3", km=self.manager, **quiet
            )
        except papermill.PapermillExecutionError as error:
            self.stop()
            sources = ["".join(cell["source"]) for cell in json.loads(entry.notebook.read_bytes())["cells"]]
            number = sources.index(error.source) + 1 if error.source in sources else error.cell_index
            start = error.source.partition("\n")[0]
            return f"cell {number} (`{start}`): {error.ename}: {error.evalue}\n  See {executed.relative_to(self.root)}"
        except (RuntimeError, TimeoutError) as error:
            self.stop()
            return f"its kernel: {error}"
        self._export()
        made = {path.name: path for path in self.outputs.iterdir() if path.suffix[1:] in (*FORMATS, "csv")}
        if not entry.overridden and (missing := sorted(set(entry.expected(self.formats)) - made.keys())):
            return f"its end: it did not make {', '.join(missing)}"
        for name, path in made.items():
            with files.replacing(self.root / "figures" / name) as temporary:
                shutil.copyfile(path, temporary)
        return None


def run_all(
    entries: list[Entry], root: Path, data: Path, formats: list[str], jobs: int
) -> Iterator[tuple[Entry, str | None, float]]:
    """Yields each entry as it finishes, with its problem, if any, and the seconds that it took."""
    kernels: dict[int, Kernel] = {}
    # Parameters are checked by now. Papermill's own check takes an = inside a string for an error.
    logging.getLogger("papermill").setLevel(logging.ERROR)

    def work(entry: Entry) -> tuple[Entry, str | None, float]:
        started, thread = time.monotonic(), threading.get_ident()
        if thread not in kernels:
            kernels[thread] = Kernel(root, data, formats)
        return entry, kernels[thread].run(entry), time.monotonic() - started

    pool = ThreadPoolExecutor(jobs)
    try:
        largest_first = sorted(
            entries, key=lambda entry: -entry.notebook.stat().st_size
        )  # so the cores finish together
        for finished in as_completed([pool.submit(work, entry) for entry in largest_first]):
            yield finished.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for kernel in list(kernels.values()):
            kernel.stop()
            shutil.rmtree(kernel.scratch, ignore_errors=True)
