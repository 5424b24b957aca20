"""One copy of many small parts, in `cache/`, since a query pays for every file that it opens."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from statebench_lite.store import folders

_SMALL_BYTES = 2**21
_LOOSE_PARTS = 32  # so many may come or go before a pack is worth making
_GROUP_ROWS = 2**14


@dataclass(frozen=True)
class Pack:
    """A file with the rows of some parts, each under its part's `name_of`."""

    path: Path
    parts: frozenset[str]


def name_of(part: Path) -> str:
    """It holds the part's checksum, so a pack never stands in for other rows."""
    return f"{part.parent.name}/{part.name}"


def pack_for(cache: Path, parts: dict[str, list[Path]], last: Pack | None) -> Pack | None:
    """A pack of most of the runs that have one small part of results, if there are many."""
    lone = (own[0] for own in parts.values() if len(own) == 1 and own[0].match("results-*"))
    small = {name_of(part): part for part in lone if part.stat().st_size <= _SMALL_BYTES}
    if len(small) <= _LOOSE_PARTS:
        return None
    with suppress(OSError, pl.exceptions.PolarsError):  # a store may be read-only
        found = sorted(cache.glob("pack-*.parquet"))
        for path in found:
            pack = last if last and last.path == path else _read(path)
            if pack and len(pack.parts ^ small.keys()) <= _LOOSE_PARTS + len(small) // 10:
                return pack
        for path in found:
            path.unlink(missing_ok=True)
        return _written(cache, small)
    return None


def _read(path: Path) -> Pack | None:
    if not folders.verified(path):
        return None
    return Pack(path, frozenset(pl.read_parquet(path, columns=["part"], glob=False)["part"]))


def _written(cache: Path, parts: dict[str, Path]) -> Pack:
    rows = (
        pl.scan_parquet(path, glob=False).with_columns(part=pl.lit(name))
        for name, path in parts.items()
    )
    whole = pl.concat(rows, how="diagonal_relaxed")
    cache.mkdir(exist_ok=True)
    path = folders.write_checksummed(
        cache / "pack",
        lambda path: whole.sink_parquet(path, compression="lz4", row_group_size=_GROUP_ROWS),
    )
    return Pack(path, frozenset(parts))
