"""Compresses the results of these runs harder, which keeps the committed data under 30 MB.

    python data/repack.py data/runs/NEW_RUN...

It saves about a quarter and changes no value. The store does not do it, as it is slow.
"""

import sys
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from statebench_lite.store.folders import RECEIPT, write_checksummed

PACKING = {"compression": "zstd", "compression_level": 19, "use_dictionary": False}
INDEXED = ["model", "suite", "family", "length"]


def repack(part: Path) -> None:
    table = pq.read_table(part)
    write = partial(pq.write_table, table, write_statistics=INDEXED, store_schema=False, **PACKING)
    packed = write_checksummed(part.with_name("results"), write)
    packed.with_suffix(RECEIPT).touch()
    if packed != part:
        part.with_suffix(RECEIPT).unlink(missing_ok=True)
        part.unlink()


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        for part in sorted(Path(folder).glob("results-*.parquet")):
            repack(part)
