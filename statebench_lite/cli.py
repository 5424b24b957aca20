"""The `statebench-lite` command. Each subcommand imports what it needs, so that `--help` is instant."""

import io
import json
import os
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from statebench_lite.errors import InputError

if TYPE_CHECKING:
    import polars as pl

app = typer.Typer(
    help="A workbench for studying how language models track state over long inputs.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
Data = Annotated[Path | None, Option(help="The store's folder. Default: $STATEBENCH_LITE_DATA, or ./data.")]
Shard = Annotated[str, Option(metavar="I/N", help="Do only part I of N, counted from 0.")]
Jobs = Annotated[int | None, Option(min=1, help="Processes to use. Default: one for each core.")]


def _text(help: str, metavar: str = "A,B") -> Any:
    return Option(help=help, metavar=metavar, show_default=False)


def _split(text: str | None, option: str = "", convert: Callable[[str], Any] = str) -> list[Any] | None:
    if text is None:
        return None
    try:
        return [convert(part.strip()) for part in text.split(",")]
    except ValueError:
        kind = "whole numbers" if convert is int else "numbers"
        raise InputError(f"--{option} takes {kind} separated by commas, not {text!r}") from None


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"--shard takes I/N with I from 0 to N - 1, such as 0/4, not {text!r}")
    return int(match[1]), int(match[2])


def _pairs(entries: list[str] | None, option: str, shape: str) -> dict[str, str]:
    for entry in entries or []:
        if "=" not in entry:
            raise InputError(f"{option} takes {shape}, not {entry!r}")
    return dict(entry.split("=", 1) for entry in entries or [])


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _cores(jobs: int | None) -> int:
    return jobs or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def _print(frame: "pl.DataFrame") -> None:
    import polars as pl

    from statebench_lite.files import csv_text

    if not sys.stdout.isatty():
        sys.stdout.write(csv_text(frame))
        return
    readable = frame.with_columns(pl.col(pl.String).str.replace_all(r"\p{Cc}", " "))  # no terminal escapes
    style: Any = {"tbl_hide_column_data_types": True, "tbl_hide_dataframe_shape": True, "tbl_formatting": "NOTHING"}
    with pl.Config(tbl_rows=200, tbl_cols=-1, tbl_width_chars=-1, fmt_str_lengths=60, float_precision=3, **style):
        print(readable)


@app.command()
def sample(
    config: Annotated[str, Argument(metavar="[FORMAT--]FAMILY")],
    seed: int = 13,
    num_variables: int = 8,
    extra_assignments: int = 8,
    num_values: int = 100,
    resets: Annotated[int | None, Option(help="Default: drawn from 1 to 64, as upstream does.")] = None,
    filler_proportion: float = 0.0,
    filler_distraction: Annotated[str | None, _text("easy, medium or hard.", "LEVEL")] = None,
    format: Annotated[str | None, _text("Default: integer-code-modular.", "NAME|FILE.yaml")] = None,
    as_json: Annotated[bool, Option("--json", help="Print upstream's JSON shape.")] = False,
) -> None:
    """Print one trace and its answer."""
    from statebench_lite.records import trace_family
    from statebench_lite.suites.traces import formatting, items, trace

    named_format, _, family = config.rpartition("--")
    loaded = formatting.load_format(format or named_format or formatting.DEFAULT_FORMAT)
    if named_format and format and named_format != loaded.name:
        raise InputError(f"{config} names the format {named_format}, but --format gives {loaded.name}")
    options = _given(num_values=num_values, resets=resets)
    chosen = trace.traces(seed, num_variables, extra_assignments, **options)[trace_family(family)]
    rendering = chosen.render(loaded, filler_proportion, filler_distraction)
    if as_json:
        print(json.dumps(items.preview(chosen, rendering), indent=2))
        return
    print(f"{rendering.prompt()}\n\nAnswer: {rendering.completion()}")
    print(f"Instance {chosen.instance_id}, sensitivity coverage {chosen.sensitivity_coverage:.4f}")
    print(f"Final state: {chosen.final_state}")


@app.command()
def generate(
    item_set: Annotated[str, Argument(metavar="traces|release|strict|training|stories|automata")],
    out: Annotated[Path, Option(metavar="FILE.jsonl|.parquet")],
    seed: int | None = None,
    family: Annotated[str | None, _text("Families, question types, or automata (a task, B3/S23, or ECA90).")] = None,
    format: Annotated[str | None, _text("Format names or YAML files.")] = None,
    num_variables: Annotated[str | None, _text("Counts of variables.", "4,8")] = None,
    lengths: Annotated[str | None, _text("Extra assignments, events or steps.", "8,64,4k")] = None,
    tokens: Annotated[str | None, _text("In place of --lengths: each prompt's size in tokens.", "4k,16k")] = None,
    tokenizer: Annotated[str | None, _text("For --tokens: a Hugging Face id, or a tokenizer.json.", "ID")] = None,
    samples: Annotated[int | None, Option(help="Sources for each cell of the grid.")] = None,
    num_values: int | None = None,
    resets: Annotated[str | None, _text("Counts of resets. Default: drawn from 1 to 64.", "0,4")] = None,
    filler_proportion: Annotated[str | None, _text("Shares of lines that are filler.", "0,0.5")] = None,
    filler_distraction: Annotated[str | None, _text("Filler levels: easy, medium, hard.")] = None,
    retire: Annotated[int | None, Option(help="strict: variables that are left alone early.")] = None,
    reveal_on_entry: Annotated[
        bool, Option("--reveal-on-entry", help="stories: entering shows what is where.")
    ] = False,
    penalty: Annotated[float | None, Option(help="stories: what a wrong answer costs. Default: 1.")] = None,
    size: Annotated[str | None, _text("automata: the board, such as 9x9, or 40 for a ring.", "SIZE")] = None,
    density: Annotated[float | None, Option(help="automata: the share of cells that start live.")] = None,
    prompts: Annotated[bool, Option(help="Without them, `run` rebuilds each prompt from its recipe.")] = True,
    shard: Shard = "0/1",
    jobs: Jobs = None,
) -> None:
    """Write a set of items to a file."""
    from statebench_lite.generate import write

    options = _given(seed=seed, samples=samples, num_values=num_values, retire=retire, penalty=penalty, size=size)
    options |= _given(
        family=_split(family),
        format=_split(format),
        num_variables=_split(num_variables, "num-variables", int),
        lengths=_split(lengths),
        tokens=_split(tokens),
        tokenizer=tokenizer,
        resets=_split(resets, "resets", int),
        filler_proportion=_split(filler_proportion, "filler-proportion", float),
        filler_distraction=_split(filler_distraction),
        reveal_on_entry=reveal_on_entry or None,
        density=density,
    )
    print(f"Wrote {write(item_set, out, prompts, _shard(shard), _cores(jobs), options):,} items to {out}")


@app.command()
def run(
    model: Annotated[str, Argument(help="baseline/NAME, hf/ID, or an Inspect model name such as openai/gpt-5.")],
    items: Annotated[Path, Argument(help="A file from `generate`, or one of upstream's.")],
    mode: Annotated[
        str | None, _text("Default: choice for hf/ and baseline/, if the items have choices.", "choice|generate")
    ] = None,
    name: Annotated[str | None, Option(help="What to call the model in results.")] = None,
    repeats: Annotated[int, Option(help="Samples of each item. Raising it asks only for the new ones.")] = 1,
    max_tokens: Annotated[int | None, Option(help="Output budget. Default: 16,384, or 96,000 for automata.")] = None,
    seed: Annotated[int, Option(help="For baselines.")] = 0,
    device: Annotated[str, Option(help="hf/: cpu, cuda, mps or auto.")] = "cpu",
    dtype: Annotated[str, Option(help="hf/: float32, bfloat16 or float16.")] = "float32",
    batch_size: Annotated[int, Option(help="hf/: prompts generated from at once.")] = 8,
    revision: Annotated[str | None, Option(help="hf/: a branch, tag or commit.")] = None,
    trust_remote_code: Annotated[bool, Option("--trust-remote-code", help="hf/: run the model's own code.")] = False,
    context: Annotated[int | None, Option(help="The model's window in tokens. hf/: may exceed its own.")] = None,
    prefill: Annotated[bool, Option("--prefill", help="hf/: write the answer's template for the model.")] = False,
    bos: Annotated[bool, Option(help="hf/: add BOS where the tokenizer does. The report's authors do not.")] = True,
    reasoning_effort: Annotated[str | None, Option(help="APIs: low, medium, high and so on.")] = None,
    temperature: Annotated[float | None, Option(help="APIs. Default: the provider's.")] = None,
    base_url: Annotated[str | None, Option(help="APIs: the server's address.")] = None,
    concurrency: Annotated[int, Option(help="APIs: requests in flight.")] = 4,
    retries: Annotated[int, Option(help="APIs: further tries after a rate limit, server error or time-out.")] = 5,
    timeout: Annotated[int, Option(help="APIs: seconds to wait for one try.")] = 1800,
    price: Annotated[str | None, _text("APIs: dollars per million tokens.", "IN,OUT")] = None,
    budget: Annotated[float | None, _text("APIs: stop before this command could spend more.", "DOLLARS")] = None,
    tokenizer: Annotated[str | None, _text("APIs: count tokens with this Hugging Face tokenizer.", "ID")] = None,
    batch_file: Annotated[Path | None, _text("APIs: write the requests here, and send nothing.", "FILE.jsonl")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Count requests and tokens, and send nothing.")] = False,
    shard: Shard = "0/1",
    data: Data = None,
) -> None:
    """Ask a model every item that the store has no answer to yet."""
    arguments: dict[str, Any] = dict(locals()) | {"shard": _shard(shard), "price": _split(price, "price", float)}
    from statebench_lite import evaluate

    report = evaluate.run(**arguments)
    print(report)
    raise typer.Exit(1 if report.statuses["error"] else 0)


@app.command()
def load(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Files, folders or globs.")],
    model: Annotated[str | None, Option(help="The model's name, in place of what the files say.")] = None,
    items: Annotated[Path | None, Option(help="The items that the replies answer.")] = None,
    column: Annotated[list[str] | None, Option(metavar="OURS=THEIRS", help="Map a header. Repeatable.")] = None,
    format: Annotated[str | None, Option(help="The format of rows that name none.")] = None,
    mode: Annotated[str | None, _text("The mode of rows that name none.", "choice|generate")] = None,
    suite: Annotated[str | None, Option(help="The benchmark of rows that name none, if it is not ours.")] = None,
    values: Annotated[
        list[str] | None, Option("--set", metavar="COLUMN=VALUE", help="For rows that state none. Repeatable.")
    ] = None,
    match: Annotated[str | None, _text("How another benchmark's replies are graded.", "exact|contains")] = None,
    encoding: Annotated[str | None, _text("Default: UTF-8, UTF-16 or Windows-1252, whichever fits.", "NAME")] = None,
    replace: Annotated[bool, Option("--replace", help="These rows correct those of an earlier load.")] = False,
    keep_both: Annotated[bool, Option("--keep-both", help="These rows add to those of an earlier load.")] = False,
    data: Data = None,
) -> None:
    """Load result files or items into the store: all of them, or none."""
    from statebench_lite.database import Database

    named = _given(model=model, items=items, format=format, mode=mode, suite=suite, match=match, encoding=encoding)
    named |= {"columns": _pairs(column, "--column", "OURS=THEIRS"), "set": _pairs(values, "--set", "COLUMN=VALUE")}
    print(Database(data).load(*paths, replace=replace, keep_both=keep_both, **named).without_warnings())


@app.command()
def remove(run_id: Annotated[str, Argument(help="From the `runs` view.")], data: Data = None) -> None:
    """Take a run or a load out of the store. Its files are set aside, not deleted."""
    from statebench_lite.store import Store

    print(f"Moved to {Store(data).remove(run_id)}. To undo, move what it holds back into runs/.")


@app.command()
def sql(query: str, data: Data = None) -> None:
    """Query the views runs, items, results and counts. Prints CSV when piped."""
    from statebench_lite.store import Store

    _print(Store(data).sql(query))


@app.command()
def summary(
    by: Annotated[str, Option(metavar="A,B", help="Columns to group by.")] = "model,family",
    where: Annotated[str | None, Option(metavar="SQL", help="A condition on the rows.")] = None,
    leave_out: Annotated[str, Option(metavar="A,B", help="Every status that should not count.")] = "too_long,error",
    pool: Annotated[str | None, _text("Add up what is otherwise kept apart, such as variant.")] = None,
    data: Data = None,
) -> None:
    """Accuracy and x50, with 95% intervals and a count of each status."""
    from statebench_lite.database import Database

    groups, statuses = ([part for part in _split(text) or [] if part] for text in (by, leave_out))
    table = Database(data).summary(groups, where, leave_out=statuses, pool=_split(pool))
    _print(table)
    if table.is_empty():
        no_match = "No results match. Families are stored as r-trivial, aperiodic, solvable and periodic."
        print(no_match if where else "The store has no results. Use `run` or `load`.", file=sys.stderr)


@app.command()
def regrade(data: Data = None) -> None:
    """Grade the stored replies again with this version's reader. The replies stay as they are."""
    from statebench_lite.database import Database

    print(f"{Database(data).regrade():,} grades changed")


@app.command()
def figures(
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME...]", help="Entries or figures of figures.toml.")
    ] = None,
    parameter: Annotated[list[str] | None, Option("--parameter", "-p", metavar="KEY=VALUE")] = None,
    each: Annotated[list[str] | None, Option(metavar="KEY=A,B", help="Run once for each value. Repeatable.")] = None,
    out: Annotated[Path | None, _text("Write here, and leave figures/ alone.", "DIR")] = None,
    style: Annotated[str | None, _text("For print: no title or caption inside a figure.", "paper|FILE.toml")] = None,
    formats: Annotated[str, Option(metavar="svg,png,pdf,tex,html")] = "svg",
    force: Annotated[bool, Option("--force", help="Rebuild even what is up to date.")] = False,
    jobs: Jobs = None,
    data: Data = None,
) -> None:
    """Rebuild the figures by running their notebooks."""
    from statebench_lite.rebuild import rebuild

    overrides, batches = _pairs(parameter, "-p", "KEY=VALUE"), _pairs(each, "--each", "KEY=A,B")
    built = rebuild(names or [], overrides, _split(formats) or [], force, _cores(jobs), data, batches, out, style)
    raise typer.Exit(0 if built else 1)


@app.command()
def audit(items: Path, by: Annotated[str, Option(metavar="A,B")] = "family,num_variables", min_length: int = 0) -> None:
    """Score rules that pass trace items without tracking state."""
    from statebench_lite.readers import read_items
    from statebench_lite.stats import audit_table
    from statebench_lite.suites.traces.audit import audit as score

    _print(audit_table(score(item for item in read_items(items) if (item.length or 0) >= min_length), _split(by) or []))


@app.command()
def train(
    architecture: Annotated[
        str | None,
        _text("transformer-rope, transformer-nope, hybrid-plus, hybrid-pm, gdn-plus, gdn-pm, or FILE.py:CLASS."),
    ] = None,
    family: Annotated[str | None, _text("Families, periodic-curriculum or solvable-strict. Default: all.")] = None,
    seeds: Annotated[str, Option(metavar="0,1,2")] = "0",
    name: Annotated[str | None, Option(help="What to call the architecture in results.")] = None,
    learning_rates: Annotated[str | None, _text("One rate, or several to search. Default: 0.01.")] = None,
    steps: Annotated[int | None, Option(help="Default: 4,800.")] = None,
    width: Annotated[int | None, Option(help="Default: 48.")] = None,
    layers: Annotated[int | None, Option(help="Default: 2.")] = None,
    num_variables: int | None = None,
    num_values: int | None = None,
    train_length: int | None = None,
    test_length: Annotated[int | None, Option(help="The longest test trace. Default: 4,096; GDNs, 64,000.")] = None,
    device: Annotated[str, Option(help="cpu, cuda, mps or auto.")] = "cpu",
    jobs: Jobs = None,
    data: Data = None,
) -> None:
    """Train small networks from scratch, by default the report's six, and store their test results. Resumes."""
    from statebench_lite import training

    options = _given(steps=steps, width=width, layers=layers, num_variables=num_variables, num_values=num_values)
    options |= _given(train_length=train_length, test_length=test_length, name=name, family=_split(family))
    options |= _given(seeds=_split(seeds, "seeds", int), learning_rates=_split(learning_rates, "learning-rates", float))
    print(training.train(_split(architecture), device=device, jobs=_cores(jobs), data=data, **options))


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def lab(context: typer.Context, data: Data = None) -> None:
    """Open JupyterLab on the start notebook. Other options go to JupyterLab."""
    from statebench_lite.workspace import open_lab

    open_lab(data, context.args)


@app.command()
def init(folder: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Lay out notebooks, data and figures in a folder, without overwriting anything."""
    from statebench_lite.workspace import lay_out

    written, kept = lay_out(folder)
    print(f"Wrote {written} files to {folder} and kept {kept} that were there.")
    print("In that folder, run `statebench-lite lab` or `statebench-lite figures`.")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # model names come in any script
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    try:
        app(prog_name="statebench-lite")
    except InputError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}")
    except KeyboardInterrupt:
        sys.exit(130)
    except MemoryError:
        sys.exit("error: out of memory. Try shorter traces, a smaller batch or --shard")
