"""Compresses the results of these runs harder, which keeps the committed data under 30 MB.

    python data/repack.py data/runs/NEW_RUN...

It saves about a quarter and changes no value. The store does not do it, as it is slow.
"""

import sys
from pathlib import Path

from statebench_lite.store.folders import merge_parts

if __name__ == "__main__":
    for folder in sys.argv[1:]:
        parts = sorted(Path(folder).glob("results-*.parquet"))
        merge_parts(parts, compression_level=19, use_dictionary=False)
