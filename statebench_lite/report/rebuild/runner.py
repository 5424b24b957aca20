"""Runs entries, several at a time, and publishes the files of each that went well."""

import re
import shutil
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path

from statebench_lite.errors import InputError
from statebench_lite.records import Row, digest
from statebench_lite.report import written
from statebench_lite.report.rebuild.kernel import Kernel, NotebookFailed
from statebench_lite.report.rebuild.manifest import Entry, in_words

_FILE_NAME = re.compile(r"([^.].*?)\.(svg|png|pdf|csv|tex|caption\.txt|caption\.tex)")
_PUBLISHING = threading.Lock()


@dataclass(frozen=True)
class Target:
    """Where a rebuild reads and writes, and in what form."""

    root: Path
    data: Path
    folder: Path
    formats: list[str]
    style: Row | None
    overwrite: bool = False  # whether files that are not ours may be replaced

    def executed(self, entry: Entry) -> Path:
        """The copy of an entry's notebook that holds the outputs of its last run."""
        return self.folder / ".build" / f"{digest(entry.name, size=6)}-{entry.notebook.name}"

    def takes(self, stem: str, kind: str) -> bool:
        """Whether a file was asked for, or is one of ours that would otherwise be out of date."""
        asked = ["svg", "csv", *self.formats, *(["caption.txt"] if self.style else [])]
        is_asked = kind.replace("caption.tex", "tex") in asked
        return is_asked or written.is_ours(self.folder / f"{stem}.{kind}")


@dataclass
class Outcome:
    """What came of running an entry."""

    problem: str | None = None  # where it went wrong
    made: list[str] = field(default_factory=list)
    remarks: list[Row] = field(default_factory=list)  # one from each figure and table


def _mistyped(entry: Entry, remarks: list[Row]) -> str | None:
    """What a figure said of a name that the command line gave, and that is no model's."""
    values = [entry.parameters[key] for key in entry.overridden]
    given = [x for value in values for x in (value if isinstance(value, list) else [value])]
    said = {name: text for x in remarks for name, text in x.get("mistyped", {}).items()}
    return next((text for name, text in said.items() if name in given), None)


def _contents(entry: Entry, target: Target, scratch: Path) -> dict[str, bytes]:
    """Each file to publish, whether the manifest lists it or not. Pictures are converted here."""
    found = {}
    for parts in filter(None, (_FILE_NAME.fullmatch(path.name) for path in scratch.iterdir())):
        stem, kind, content = parts[1] + entry.suffix, parts[2], (scratch / parts[0]).read_bytes()
        if entry.only and parts[1] not in entry.only:
            continue
        for form in ("svg", "png", "pdf") if kind == "svg" else [kind]:
            if target.takes(stem, form):
                found[f"{stem}.{form}"] = content if form == kind else _converted(content, form)
    return found


def _converted(svg: bytes, kind: str) -> bytes:
    from statebench_lite.report.exports import converted

    return converted(svg.decode(), kind)


def _run(entry: Entry, target: Target, kernel: Kernel) -> Outcome:
    with_tex = "tex" in target.formats or any(target.folder.glob("*.tex"))
    kinds = ["caption.txt", *(["tex"] if with_tex else [])]
    build = {
        "style": target.style,
        "batch": in_words(entry.batch),
        "only": entry.only,
        "kinds": kinds,
    }
    parameters = entry.parameters | ({"output": ""} if entry.defaults.get("output") else {})
    try:
        outputs = kernel.execute(entry.notebook, target.executed(entry), parameters, build)
    except NotebookFailed as error:
        return Outcome(str(error))
    remarks = [about for x in outputs if (about := x.get("metadata", {}).get("statebench"))]
    if message := _mistyped(entry, remarks):
        return Outcome(f"its parameters: {message}")
    made = _contents(entry, target, kernel.outputs)
    missing = [name for name in entry.expected([]) if name not in made]
    if missing and (entry.only or not entry.overridden):
        names = ", ".join(dict.fromkeys(name.rpartition(".")[0] for name in missing))
        advice = "Do its parameters leave that out? If so, change them, or name only what it makes"
        return Outcome(f"its end: it did not make {names}. {advice}")
    try:
        with _PUBLISHING:
            written.write(target.folder, made, target.overwrite)
    except InputError as error:
        return Outcome(f"its end: {error}")
    return Outcome(None, sorted(made), remarks)


def run_all(
    entries: list[Entry], target: Target, jobs: int
) -> Iterator[tuple[Entry, Outcome, float]]:
    """Yields each entry as it finishes, with its outcome and the seconds that it took."""
    kernels: dict[int, Kernel] = {}

    def work(entry: Entry) -> tuple[Entry, Outcome, float]:
        started, thread = time.monotonic(), threading.get_ident()
        if thread not in kernels:
            kernels[thread] = Kernel(target.root, target.data, alone=min(jobs, len(entries)) == 1)
        return entry, _run(entry, target, kernels[thread]), time.monotonic() - started

    pool = ThreadPoolExecutor(jobs)
    try:
        # So that the cores finish together.
        largest_first = sorted(entries, key=lambda entry: -len(entry.outputs))
        for finished in as_completed([pool.submit(work, entry) for entry in largest_first]):
            yield finished.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for kernel in list(kernels.values()):
            kernel.stop()
            shutil.rmtree(kernel.scratch, ignore_errors=True)
