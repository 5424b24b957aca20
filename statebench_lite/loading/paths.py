"""Finds the files that paths, folders and globs stand for."""

import glob
from collections.abc import Iterable
from pathlib import Path

from statebench_lite.errors import InputError
from statebench_lite.readers.source import Source
from statebench_lite.store.folders import DECISION, PART

_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".json", ".jsonl", ".ndjson", ".eval")
_STORE_FOLDERS = ("runs", "removed", "staging", "published", "cache", "requests")
_LM_EVAL_SUMMARY = "results_????-??-??T*.json"
# Files that a reader consults, and that hold no results of their own.
_COMPANIONS = (
    "metrics.json",
    "all_results.json",
    "manifest.json",
    _LM_EVAL_SUMMARY,
    "*-requests.jsonl",
    "doc_metadata/*",
    "samples/*/*__seed*.jsonl",
)


def _is_stored(file: Path, store: Path) -> bool:
    """Whether the file is this store's own, or belongs to a run of any store."""
    in_a_run = file.name == "run.json" or PART.fullmatch(file.name) or DECISION.fullmatch(file.name)
    if in_a_run and any(PART.fullmatch(other.name) for other in file.parent.iterdir()):
        return True
    return any(file.resolve().is_relative_to(store.resolve() / name) for name in _STORE_FOLDERS)


def expand(paths: Iterable[str | Path], store: Path) -> dict[Path, bool]:
    """Each file, and whether it was named outright. One that was merely found may be passed over."""
    found: dict[Path, bool] = {}
    for given in paths:
        path = Path(given).expanduser()
        matches = (
            [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))
        )
        if not matches:
            raise InputError(f"{given}: no such file or folder")
        for match in matches:
            if match.is_dir():
                inside = (
                    file
                    for file in sorted(match.rglob("*"))
                    if not any(p[0] == "." for p in file.relative_to(match).parts)
                )
                found = {
                    file: False
                    for file in inside
                    if file.is_file() and Source(file).suffix in _SUFFIXES
                } | found
            elif match.match(_LM_EVAL_SUMMARY):  # it stands for its samples
                found |= dict.fromkeys(
                    sorted(
                        match.parent.glob(f"samples_*_{match.stem.removeprefix('results_')}.jsonl*")
                    ),
                    True,
                )
            else:
                found[match] = match == path or found.get(match, False)
    return {
        file: named
        for file, named in found.items()
        if named
        or not (
            any(map(Path(str(file).removesuffix(".gz")).match, _COMPANIONS))
            or _is_stored(file, store)
        )
    }
