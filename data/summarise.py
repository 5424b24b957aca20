"""Computes the tables in `data/computed/`. Its README gives the commands.

Only summaries are written: no row or text of another project's data.
"""

import argparse
import json
import sys
from bisect import bisect_left
from pathlib import Path

import polars as pl

import statebench_lite as sb
from statebench_lite import stats
from statebench_lite.report.exports import csv

DRIVERS = ["prompt_tokens", "num_commits", "expected_tokens"]
BINS = 4  # of 50 cases each


def locodiff_results(clone: Path) -> pl.DataFrame:
    """One row for each model and case, with the case's sizes."""
    (listing,) = clone.glob("*/prompts/metadata.json")
    cases = pl.DataFrame(
        [case for run in json.loads(listing.read_bytes()) for case in run["benchmark_cases_added"]]
    )
    runs = [
        json.loads(path.read_bytes())
        for path in sorted(listing.parent.parent.glob("results/*/*/*/metadata.json"))
    ]
    answered = [run for run in runs if not run.get("api_error")]
    rows = pl.DataFrame(
        {"model": x["model"], "source_id": x["benchmark_case"], "correct": x["success"]}
        for x in answered
    )
    rows = rows.unique(
        ["model", "source_id"], keep="last", maintain_order=True
    )  # a later run repeats an earlier one
    return rows.join(
        cases.select(*DRIVERS, source_id="benchmark_case_prefix").unique(),
        "source_id",
        validate="m:1",
    )


def locodiff(clone: Path) -> dict[str, pl.DataFrame]:
    """Each model's accuracy by length, and what else about a case goes with failure."""
    rows = locodiff_results(clone).with_columns(length="prompt_tokens", chance=0.0)
    cases = rows.unique("source_id").sort("source_id")
    quarter = (pl.col("length").rank("ordinal") - 1) * BINS // pl.len()
    positions = cases.with_columns(quarter=quarter).select(
        "source_id", x=pl.col("length").quantile(0.5, "lower").over("quarter")
    )
    alone = [
        stats.odds_per_doubling(rows, [name]).with_columns(fit=pl.lit("alone")) for name in DRIVERS
    ]
    together = stats.odds_per_doubling(rows, DRIVERS).with_columns(
        fit=pl.lit("with the other two held")
    )
    return {
        "locodiff_curves": stats.accuracy(rows.join(positions, "source_id"), ["model", "x"]),
        "locodiff_models": stats.accuracy(rows, ["model"])
        .join(stats.x50(rows, ["model"]), "model")
        .sort("model"),
        "locodiff_odds": pl.concat([*alone, together]),
        "locodiff_overlap": stats.rank_correlation(cases, DRIVERS[1:], DRIVERS[0]),
    }


def cruxeval(
    functions: Path, counts: Path, python: str = sys.executable
) -> dict[str, pl.DataFrame]:
    """`counts` has `model`, `id`, `correct` and `n`: the right predictions of each output."""
    measured = []
    for row in pl.read_ndjson(functions).iter_rows(named=True):
        found = sb.code_sensitivity(row["code"], f"f({row['input']})", python=python, seconds=60)
        sizes = {"lines": len(found.lines), "variables": len(found.variables)}
        measured.append({"id": row["id"], "coverage": found.sensitivity_coverage, **sizes})
    measures = pl.DataFrame(measured)
    scores = (
        pl.read_csv(counts)
        .select("model", "id", accuracy=pl.col("correct") / pl.col("n"))
        .join(measures, "id")
    )
    by_model = [
        stats.rank_correlation(own, ["coverage", "lines"], "accuracy").with_columns(
            model=pl.lit(model)
        )
        for (model,), own in scores.group_by("model")
    ]
    means = scores.group_by("id").agg(pl.col("accuracy").mean().round(9), models=pl.len())
    return {
        "cruxeval_functions": measures.join(means, "id", maintain_order="left"),
        "cruxeval_models": pl.concat(by_model).sort("term", "model"),
    }


def first_slip(program: str, reply: str) -> dict[str, object]:
    """The verdict on one reply's working, and the turn of the cube at which it was lost."""
    trace = sb.parse(program)
    working = sb.diagnose(trace, reply).working
    turn_ends = trace.step_ends[trace.num_variables - 1 :]  # the first is that of the opening
    turn = bisect_left(turn_ends, working.lost_at) if working.lost_at else None
    return {"verdict": working.verdict, "turn": turn}


def cubes(replies: Path) -> dict[str, pl.DataFrame]:
    """Each model's replies by verdict and turn, on the puzzles whose turns all name their axis."""
    rows = pl.read_ndjson(replies, infer_schema_length=None).filter(~pl.col("has_ambiguous_move"))
    found = pl.DataFrame(
        [first_slip(*row) for row in rows["program", "reply"].rows()],
        {"verdict": pl.String, "turn": pl.Int64},
    )
    counts = found.with_columns(rows["model"]).group_by("model", "verdict", "turn").len("replies")
    return {"cube_slips": counts.sort("model", "verdict", "turn")}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--locodiff", type=Path, metavar="CLONE")
    parser.add_argument("--cruxeval", type=Path, nargs=2, metavar=("FUNCTIONS.jsonl", "COUNTS.csv"))
    parser.add_argument(
        "--python", default=sys.executable, help="for --cruxeval: Python 3.12 or later"
    )
    parser.add_argument("--cubes", type=Path, metavar="REPLIES.jsonl")
    given = parser.parse_args()
    tables = locodiff(given.locodiff) if given.locodiff else {}
    tables |= cruxeval(*given.cruxeval, given.python) if given.cruxeval else {}
    tables |= cubes(given.cubes) if given.cubes else {}
    for name, table in tables.items():
        (Path(__file__).parent / "computed" / f"{name}.csv").write_bytes(csv(table))
        print(f"Wrote {name}.csv")
