"""Runs notebooks through papermill, several at a time.

Importing the libraries takes longer than most notebooks do, so a kernel is cleared and used again until one fails.
"""

import json
import logging
import os
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from statebench_lite import files
from statebench_lite.rebuild.manifest import Entry, shown
from statebench_lite.records import Row, digest


@dataclass(frozen=True)
class Target:
    """Where a rebuild reads and writes, and in what form."""

    root: Path
    data: Path
    folder: Path
    formats: list[str]
    style: Row | None

    def executed(self, entry: Entry) -> Path:
        return self.folder / ".build" / f"{digest(entry.name, size=6)}-{entry.notebook.name}"


@dataclass
class Outcome:
    problem: str | None = None  # where it went wrong
    made: list[str] = field(default_factory=list)
    empty: dict[str, str] = field(default_factory=dict)  # a figure with nothing to draw -> why


class Kernel:
    def __init__(self, target: Target) -> None:
        self.target, self.root = target, target.root
        self.scratch = Path(tempfile.mkdtemp())
        self.outputs = self.scratch / "outputs"
        self.variables = {
            files.DATA_VARIABLE: str(target.data),
            files.OUTPUT_VARIABLE: str(self.outputs),
        }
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
            sockets = (
                {"transport": "ipc", "ip": str(self.scratch / "kernel")} if has_sockets else {}
            )
            self.manager = AsyncKernelManager(kernel_name="python3", **sockets)
            arguments = ["--HistoryManager.enabled=False"]
            run_sync(self.manager.start_kernel)(
                cwd=self.root, env=os.environ | self.variables, extra_arguments=arguments
            )
            return
        client = BlockingKernelClient()
        client.load_connection_info(self.manager.get_connection_info())
        client.start_channels()
        client.execute(
            f"%reset -f\n__import__('os').chdir({str(self.root)!r})",
            silent=True,
            reply=True,
            timeout=60,
        )
        client.stop_channels()

    def stop(self) -> None:
        from jupyter_core.utils import run_sync

        if manager := self.manager:
            self.manager = None
            run_sync(manager.shutdown_kernel)(now=True)

    def _export(self, suffix: str) -> None:
        """Makes the formats that were asked for, and those that exist already and would otherwise be out of date."""
        for svg, kind in product(sorted(self.outputs.glob("*.svg")), ("png", "pdf")):
            if (
                kind in self.target.formats
                or (self.target.folder / f"{svg.stem}{suffix}.{kind}").exists()
            ):
                from statebench_lite.report.exports import converted

                svg.with_suffix(f".{kind}").write_bytes(converted(svg.read_text("utf-8"), kind))

    def _execute(self, entry: Entry) -> str | None:
        """Returns where the notebook went wrong, if it did."""
        import papermill

        executed = self.target.executed(entry)
        note = "; ".join(f"{key} = {shown(value)}" for key, value in entry.batch.items())
        build = {
            "style": self.target.style,
            "formats": self.target.formats,
            "note": note and f"Parameters: {note}.",
        }
        try:
            self._prepare()
            (self.outputs / files.BUILD_FILE).write_text(json.dumps(build), "utf-8")
            quiet = {"progress_bar": False, "request_save_on_cell_execute": False}
            papermill.execute_notebook(
                entry.notebook,
                executed,
                entry.parameters,
                kernel_name="python3",
                km=self.manager,
                **quiet,
            )
        except papermill.PapermillExecutionError as error:
            self.stop()
            sources = [
                "".join(cell["source"]) for cell in json.loads(entry.notebook.read_bytes())["cells"]
            ]
            number = (
                sources.index(error.source) + 1 if error.source in sources else error.cell_index
            )
            start = error.source.partition("\n")[0]
            return f"cell {number} (`{start}`): {error.ename}: {error.evalue}\n  See {os.path.relpath(executed)}"
        except (RuntimeError, TimeoutError) as error:
            self.stop()
            return f"its kernel: {error}"
        return None

    def run(self, entry: Entry) -> Outcome:
        """Runs one notebook and, if all went well, publishes its outputs."""
        if problem := self._execute(entry):
            return Outcome(problem)
        path = self.outputs / files.REMARKS_FILE
        remarks = (
            [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []
        )
        for name, message in (pair for remark in remarks for pair in remark["mistyped"].items()):
            if any(
                name == x or (isinstance(x, list) and name in x)
                for x in map(entry.parameters.get, entry.overridden)
            ):
                return Outcome(f"its parameters: {message}")
        self._export(entry.suffix)
        named = (
            (path, re.fullmatch(r"([^.].*?)(\.(?:svg|png|pdf|csv|tex|caption\.txt))", path.name))
            for path in self.outputs.iterdir()
        )
        made = {f"{parts[1]}{entry.suffix}{parts[2]}": path for path, parts in named if parts}
        wanted = entry.expected([kind for kind in self.target.formats if kind != "tex"])
        if not entry.overridden and (missing := sorted(set(wanted) - made.keys())):
            return Outcome(f"its end: it did not make {', '.join(missing)}")
        for name, path in made.items():
            with files.replacing(self.target.folder / name) as temporary:
                shutil.copyfile(path, temporary)
        return Outcome(
            None,
            sorted(made),
            {remark["name"]: remark["empty"] for remark in remarks if remark["empty"]},
        )


def run_all(
    entries: list[Entry], target: Target, jobs: int
) -> Iterator[tuple[Entry, Outcome, float]]:
    """Yields each entry as it finishes, with its outcome and the seconds that it took."""
    kernels: dict[int, Kernel] = {}
    # Parameters are checked by now. Papermill's own check takes an = inside a string for an error.
    logging.getLogger("papermill").setLevel(logging.ERROR)

    def work(entry: Entry) -> tuple[Entry, Outcome, float]:
        started, thread = time.monotonic(), threading.get_ident()
        if thread not in kernels:
            kernels[thread] = Kernel(target)
        return entry, kernels[thread].run(entry), time.monotonic() - started

    pool = ThreadPoolExecutor(jobs)
    try:
        largest_first = sorted(
            entries, key=lambda entry: -len(entry.outputs)
        )  # so that the cores finish together
        for finished in as_completed([pool.submit(work, entry) for entry in largest_first]):
            yield finished.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for kernel in list(kernels.values()):
            kernel.stop()
            shutil.rmtree(kernel.scratch, ignore_errors=True)
