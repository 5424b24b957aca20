"""The command that asks a model."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from statebench_lite.cli.options import Data, Shard, listed, pairs


def run(
    model: Annotated[
        str,
        Argument(help="baseline/NAME, hf/ID, hf/FOLDER, or an Inspect name such as openai/gpt-5."),
    ],
    items: Annotated[Path, Argument(help="A file from `generate`, or one of upstream's.")],
    mode: Annotated[
        str | None,
        Option(
            help="Default: choice for hf/ and baseline/, if the items have choices.",
            metavar="choice|generate",
        ),
    ] = None,
    name: Annotated[str | None, Option(help="What to call the model in results.")] = None,
    variant: Annotated[
        list[str] | None,
        Option(help="Labels the run, as step=2000 does. Repeatable.", metavar="KEY=VALUE"),
    ] = None,
    repeats: Annotated[
        int, Option(help="Samples of each item. Raising it asks only for the new ones.")
    ] = 1,
    max_tokens: Annotated[
        int | None, Option(help="Output budget. Default: 16,384, or 96,000 for automata.")
    ] = None,
    working: Annotated[
        int | None,
        Option(help="Ask for the whole state after every so many statements.", metavar="EVERY"),
    ] = None,
    seed: Annotated[int, Option(help="For baselines.")] = 0,
    device: Annotated[str, Option(help="hf/: cpu, cuda, mps or auto.")] = "cpu",
    dtype: Annotated[str, Option(help="hf/: float32, bfloat16 or float16.")] = "float32",
    batch_size: Annotated[int, Option(help="hf/: prompts generated from at once.")] = 8,
    revision: Annotated[
        str | None, Option(help="On the hub: a branch, tag or commit. Elsewhere: a label.")
    ] = None,
    trust_remote_code: Annotated[
        bool, Option("--trust-remote-code", help="hf/: run the model's own code.")
    ] = False,
    context: Annotated[
        int | None, Option(help="The model's window in tokens. hf/: may exceed its own.")
    ] = None,
    prefill: Annotated[
        bool, Option("--prefill", help="hf/: write the answer's template for the model.")
    ] = False,
    bos: Annotated[
        bool, Option(help="hf/: add BOS where the tokenizer does. The report's authors do not.")
    ] = True,
    reasoning_effort: Annotated[
        str | None, Option(help="APIs: low, medium, high and so on.")
    ] = None,
    temperature: Annotated[float | None, Option(help="APIs. Default: the provider's.")] = None,
    base_url: Annotated[str | None, Option(help="APIs: the server's address.")] = None,
    server: Annotated[
        str | None,
        Option(help="APIs: the server's name, whatever its address is today.", metavar="NAME"),
    ] = None,
    concurrency: Annotated[int, Option(help="APIs: requests in flight.")] = 4,
    retries: Annotated[
        int, Option(help="APIs: further tries after a rate limit, server error or time-out.")
    ] = 5,
    timeout: Annotated[int, Option(help="APIs: seconds to wait for one try.")] = 1800,
    price: Annotated[Any, listed("APIs: dollars per million tokens.", "IN,OUT", kind=float)] = None,
    budget: Annotated[
        float | None,
        Option(help="APIs: stop before this command could spend more.", metavar="DOLLARS"),
    ] = None,
    tokenizer: Annotated[
        str | None,
        Option(help="APIs: count tokens with this Hugging Face tokenizer.", metavar="ID"),
    ] = None,
    batch_file: Annotated[
        Path | None,
        Option(help="APIs: write the requests here, and send nothing.", metavar="FILE.jsonl"),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Count requests and tokens, and send nothing.")
    ] = False,
    shard: Shard = "0/1",
    data: Data = None,
) -> None:
    """Ask a model every item that the store has no answer to yet."""
    arguments: dict[str, Any] = locals() | {"variant": pairs(variant, "--variant")}
    from statebench_lite.models import evaluate

    report = evaluate.run(**arguments)
    print(report)
    raise typer.Exit(1 if report.statuses["error"] else 0)
