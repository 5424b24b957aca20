"""The commands that make and check items."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from statebench_lite.cli.options import Jobs, Shard, given, listed, print_table
from statebench_lite.errors import InputError


def sample(
    config: Annotated[str, Argument(metavar="[FORMAT--]FAMILY")],
    seed: int = 13,
    num_variables: int = 8,
    extra_assignments: int = 8,
    num_values: int = 100,
    resets: Annotated[
        int | None, Option(help="Default: drawn from 1 to 64, as upstream does.")
    ] = None,
    filler_proportion: float = 0.0,
    filler_distraction: Annotated[
        str | None, Option(help="easy, medium or hard.", metavar="LEVEL")
    ] = None,
    format: Annotated[
        str | None, Option(help="Default: integer-code-modular.", metavar="NAME|FILE.yaml")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print upstream's JSON shape.")] = False,
) -> None:
    """Print one trace and its answer."""
    from statebench_lite.records import trace_family
    from statebench_lite.suites.traces import items
    from statebench_lite.suites.traces.making import trace
    from statebench_lite.suites.traces.rendering import formatting

    named_format, _, family = config.rpartition("--")
    loaded = formatting.load_format(format or named_format or formatting.DEFAULT_FORMAT)
    if named_format and format and named_format != loaded.name:
        raise InputError(
            f"{config} names the format {named_format}, but --format gives {loaded.name}"
        )
    options = given(num_values=num_values, resets=resets)
    chosen = trace.traces(seed, num_variables, extra_assignments, **options)[trace_family(family)]
    rendering = chosen.render(loaded, filler_proportion, filler_distraction)
    if as_json:
        print(json.dumps(items.preview(chosen, rendering), indent=2))
        return
    print(f"{rendering.prompt()}\n\nAnswer: {rendering.completion()}")
    print(f"Instance {chosen.instance_id}, sensitivity coverage {chosen.sensitivity_coverage:.4f}")
    print(f"Final state: {chosen.final_state}")


def generate(
    item_set: Annotated[
        str, Argument(metavar="traces|release|strict|training|stories|automata|machines")
    ],
    out: Annotated[Path, Option(metavar="FILE.jsonl|.parquet")],
    seed: int | None = None,
    family: Annotated[
        Any, listed("Families, question types, or automata (a task, B3/S23, or ECA90).")
    ] = None,
    format: Annotated[Any, listed("Format names or YAML files.")] = None,
    num_variables: Annotated[Any, listed("Counts of variables.", "4,8", kind=int)] = None,
    lengths: Annotated[
        Any, listed("Extra assignments, events, steps or actions.", "8,64,4k")
    ] = None,
    tokens: Annotated[
        Any, listed("In place of --lengths: each prompt's size in tokens.", "4k,16k")
    ] = None,
    tokenizer: Annotated[
        str | None,
        Option(help="For --tokens: a Hugging Face id, or a tokenizer.json.", metavar="ID"),
    ] = None,
    samples: Annotated[int | None, Option(help="Sources for each cell of the grid.")] = None,
    num_values: int | None = None,
    resets: Annotated[
        Any, listed("Counts of resets. Default: drawn from 1 to 64.", "0,4", kind=int)
    ] = None,
    filler_proportion: Annotated[
        Any, listed("Shares of lines that are filler.", "0,0.5", kind=float)
    ] = None,
    filler_distraction: Annotated[Any, listed("Filler levels: easy, medium, hard.")] = None,
    retire: Annotated[
        int | None, Option(help="strict: variables that are left alone early.")
    ] = None,
    reveal_on_entry: Annotated[
        bool, Option("--reveal-on-entry", help="stories: entering shows what is where.")
    ] = False,
    penalty: Annotated[
        float | None, Option(help="stories: what a wrong answer costs. Default: 1.")
    ] = None,
    size: Annotated[
        str | None,
        Option(help="automata: the board, such as 9x9, or 40 for a ring.", metavar="SIZE"),
    ] = None,
    density: Annotated[
        float | None, Option(help="automata: the share of cells that start live.")
    ] = None,
    task: Annotated[
        Any, listed("machines: standard tasks, or your own.", "NAME|FILE.py:NAME")
    ] = None,
    prompts: Annotated[
        bool, Option(help="Without them, `run` rebuilds each prompt from its recipe.")
    ] = True,
    shard: Shard = "0/1",
    jobs: Jobs = None,
) -> None:
    """Write a set of items to a file."""
    options = given(**locals() | {"reveal_on_entry": reveal_on_entry or None})
    from statebench_lite.suites.generate import write

    print(f"Wrote {write(**options):,} items to {out}")


def audit(
    items: Path,
    by: Annotated[Any, listed()] = "family,num_variables",
    min_length: int = 0,
) -> None:
    """Score rules that pass trace items without tracking state."""
    from statebench_lite.loading.readers import read_items
    from statebench_lite.stats import audit_table
    from statebench_lite.suites.traces.measuring.audit import audit as score

    long_enough = (item for item in read_items(items) if (item.length or 0) >= min_length)
    print_table(audit_table(score(long_enough), by))
