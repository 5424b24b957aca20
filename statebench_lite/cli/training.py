"""The command that trains networks."""

import ast
from typing import Annotated, Any

from typer import Option

from statebench_lite.cli.options import Data, Jobs, Shard, listed, pairs

_ARCHITECTURES = (
    "transformer-rope, transformer-nope, hybrid-plus, hybrid-pm, gdn-plus, gdn-pm, slots, lstm, "
    "deltaproduct, diagonal-plus, diagonal-pm, FILE.py:CLASS or package.module:Class."
)
_FAMILIES = "Families, periodic-curriculum or solvable-strict. Default: all but the last."
_TASKS = "In place of traces: state machines such as parity or S3, or FILE.py:NAME."
_RATES = "AdamW's rate, or several to search. Muon's is 10/3 of it."
_LONGEST = "The longest test. Default: 4,096, or 64,000 for GDNs and slots; for a machine, 256."


def _value(text: str) -> object:
    """`2` is a number, `true` is True, and `relu` is text."""
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text.strip(), text.strip()))
    except (SyntaxError, ValueError):
        return text.strip()


def train(
    architecture: Annotated[Any, listed(_ARCHITECTURES)] = None,
    family: Annotated[Any, listed(_FAMILIES)] = None,
    objective: Annotated[
        str | None, Option(metavar="next-token|states", help="For traces. Default: next-token.")
    ] = None,
    task: Annotated[Any, listed(_TASKS)] = None,
    option: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="For the layers that take it. Repeatable."),
    ] = None,
    seeds: Annotated[Any, listed(metavar="0,1,2", kind=int)] = "0",
    name: Annotated[str | None, Option(help="What to call the architecture in results.")] = None,
    learning_rates: Annotated[Any, listed(_RATES, kind=float)] = None,
    steps: int | None = None,
    width: int | None = None,
    layers: int | None = None,
    num_variables: int | None = None,
    num_values: int | None = None,
    train_length: int | None = None,
    test_length: Annotated[int | None, Option(help=_LONGEST)] = None,
    device: Annotated[str, Option(help="cpu, cuda, mps or auto.")] = "cpu",
    shard: Shard = "0/1",
    jobs: Jobs = None,
    data: Data = None,
) -> None:
    """Train small networks from scratch, and store their test results. Resumes."""
    arguments: dict[str, Any] = dict(locals())
    texts = pairs(arguments.pop("option"), "--option")
    options = {key.strip(): _value(text) for key, text in texts.items()}
    from statebench_lite import training

    print(training.train(**arguments, options=options))
