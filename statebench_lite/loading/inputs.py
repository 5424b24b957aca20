"""Turns what a user gives to `load` into files: paths, folders, globs and frames."""

import glob
import hashlib
import json
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from statebench_lite.errors import InputError
from statebench_lite.loading.readers.source import Options, Source
from statebench_lite.loading.readers.table_text import as_text
from statebench_lite.store.folders import DECISION, PART

_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".json", ".jsonl", ".ndjson", ".eval")
_STORE_FOLDERS = ("runs", "removed", "staging", "published", "cache", "requests")
_LM_EVAL_SUMMARY = "results_????-??-??T*.json"
# Files that a reader consults, and that hold no results of their own.
_COMPANIONS = ("metrics.json", "all_results.json", "manifest.json", _LM_EVAL_SUMMARY)
_SIDECARS = ("*-requests.jsonl", "doc_metadata/*", "samples/*/*__seed*.jsonl")


def sources(
    given: Iterable[Any], options: Options, store: Path, scratch: Path
) -> dict[Source, bool]:
    """Each file or frame, and whether it was named outright."""
    inputs = list(given)
    paths = expand((x for x in inputs if isinstance(x, str | os.PathLike)), store)
    frames = [_saved(x, scratch) for x in inputs if not isinstance(x, str | os.PathLike)]
    found = {Source(path, options): named for path, named in paths.items()}
    return found | {Source(path, options, is_frame=True): True for path in frames}


def flattened(given: Iterable[Any]) -> Iterator[Any]:
    """The paths and frames in any nesting of lists."""
    pandas = sys.modules.get("pandas")  # whoever has such a frame has imported it
    frames = (pl.DataFrame, pl.LazyFrame, *([pandas.DataFrame] if pandas else []))
    for value in given:
        if isinstance(value, (str, os.PathLike, *frames)):
            yield value
        elif isinstance(value, Iterable) and not isinstance(value, dict):
            yield from flattened(value)
        else:
            kind = type(value).__name__
            raise InputError(
                f"load takes paths and frames, not the type {kind}. Try pl.DataFrame(rows)"
            )


def _saved(frame: Any, scratch: Path) -> Path:
    """A frame as a Parquet file, which is named after its content and then read as any other."""
    path = scratch / "frame"
    try:
        if not isinstance(frame, pl.DataFrame | pl.LazyFrame):
            is_numbered = not any(frame.index.names) and frame.index.dtype.kind in "iu"
            if not any(frame.index.names) and frame.index.nlevels == 1:
                frame = frame.rename_axis("column 1")  # as it is read from the frame's CSV file
            # A column of objects may mix numbers and text, and a table's cells are text anyway.
            frame = pl.from_pandas(frame.reset_index(drop=is_numbered).apply(_as_one_type))
        frame = frame.lazy().collect()
        frame.write_parquet(path)
    except (pl.exceptions.PolarsError, pa.ArrowException, ValueError, TypeError) as error:
        raise InputError(f"the frame cannot be read as a table: {error}") from None
    # Of the cells, as the bytes of a Parquet file change with the library that wrote it.
    content = hashlib.sha256()
    for column in frame:
        content.update(json.dumps(as_text(column.to_frame()).to_dict(as_series=False)).encode())
    return path.replace(scratch / f"frame-{content.hexdigest()[:12]}")


def _as_one_type(column: Any) -> Any:
    is_mixed = column.dtype == object and column.dropna().map(type).nunique() > 1
    return column.map(str, na_action="ignore") if is_mixed else column


def _is_stored(file: Path, store: Path) -> bool:
    """Whether the file is this store's own, or belongs to a run of any store."""
    in_a_run = file.name == "run.json" or PART.fullmatch(file.name) or DECISION.fullmatch(file.name)
    if in_a_run and any(PART.fullmatch(other.name) for other in file.parent.iterdir()):
        return True
    return any(file.resolve().is_relative_to(store.resolve() / name) for name in _STORE_FOLDERS)


def expand(paths: Iterable[str | os.PathLike], store: Path) -> dict[Path, bool]:
    """Each file, and whether it was named outright. One that was only found may be passed over."""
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
                found = dict.fromkeys(sorted(_files_in(match)), False) | found
            elif match.match(_LM_EVAL_SUMMARY):  # it stands for its samples
                samples = f"samples_*_{match.stem.removeprefix('results_')}.jsonl*"
                found |= dict.fromkeys(sorted(match.parent.glob(samples)), True)
            else:
                found[match] = match == path or found.get(match, False)
    return {file: named for file, named in found.items() if named or not _is_aside(file, store)}


def _files_in(folder: Path) -> Iterator[Path]:
    for file in folder.rglob("*"):
        is_hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
        if not is_hidden and file.is_file() and Source(file).suffix in _SUFFIXES:
            yield file


def _is_aside(file: Path, store: Path) -> bool:
    unzipped = Path(str(file).removesuffix(".gz"))
    return any(map(unzipped.match, _COMPANIONS + _SIDECARS)) or _is_stored(file, store)
