"""Writes Table 1's row of tokens, which is too slow to count in a notebook.

python data/summarise_release.py [--tokenizer ID]
"""

import argparse
from collections import Counter
from functools import cache
from pathlib import Path

import polars as pl

import statebench_lite as sb
from statebench_lite.suites.tokens import counter
from statebench_lite.suites.traces import plans
from statebench_lite.suites.traces.items import rendering_of

COMPUTED = Path(__file__).parent / "computed"


def release_tokens(tokenizer: str) -> pl.DataFrame:
    """Table 1's row of tokens. Prompts repeat a few words, so each is tokenized once."""
    whole = counter(tokenizer)
    alone, rows = cache(whole), []
    for source in (x for x in plans.release_sources() if x["condition"] < 2):
        for family in sb.FAMILY_LABELS:
            format = "integer-code-modular" if family == "solvable" else "integer-code"
            prompt = rendering_of(source | {"family": family, "format": format}).prompt()
            first, *words = prompt.split(" ")
            count = alone(first) + sum(n * alone(f" {word}") for word, n in Counter(words).items())
            if len(rows) % 37 == 0 and source["length"] < 1000 and count != whole(prompt):
                raise SystemExit(f"{tokenizer} has tokens that span words, so this would miscount")
            rows.append({"family": family, "tokens": count})
    spread = {"median": pl.median("tokens"), "low": pl.min("tokens"), "high": pl.max("tokens")}
    table = pl.DataFrame(rows).group_by("family", maintain_order=True).agg(**spread)
    named = f"{tokenizer.rpartition('/')[2]}, on integer code"
    return table.with_columns(quantity=pl.lit("Prompt tokens"), tokenizer=pl.lit(named))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M")
    release_tokens(parser.parse_args().tokenizer).write_csv(COMPUTED / "release_tokens.csv")
