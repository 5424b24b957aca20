"""The command that trains networks."""

from typing import Annotated

from typer import Option

from statebench_lite.cli.options import Data, Jobs, cores, given, split, text_option


def train(
    architecture: Annotated[
        str | None,
        text_option(
            "transformer-rope, transformer-nope, hybrid-plus, hybrid-pm, gdn-plus, gdn-pm, or FILE.py:CLASS."
        ),
    ] = None,
    family: Annotated[
        str | None, text_option("Families, periodic-curriculum or solvable-strict. Default: all.")
    ] = None,
    seeds: Annotated[str, Option(metavar="0,1,2")] = "0",
    name: Annotated[str | None, Option(help="What to call the architecture in results.")] = None,
    learning_rates: Annotated[
        str | None, text_option("One rate, or several to search. Default: 0.01.")
    ] = None,
    steps: Annotated[int | None, Option(help="Default: 4,800.")] = None,
    width: Annotated[int | None, Option(help="Default: 48.")] = None,
    layers: Annotated[int | None, Option(help="Default: 2.")] = None,
    num_variables: int | None = None,
    num_values: int | None = None,
    train_length: int | None = None,
    test_length: Annotated[
        int | None, Option(help="The longest test trace. Default: 4,096; GDNs, 64,000.")
    ] = None,
    device: Annotated[str, Option(help="cpu, cuda, mps or auto.")] = "cpu",
    jobs: Jobs = None,
    data: Data = None,
) -> None:
    """Train small networks from scratch, by default the report's six, and store their test results. Resumes."""
    from statebench_lite import training

    options = given(
        steps=steps, width=width, layers=layers, num_variables=num_variables, num_values=num_values
    )
    options |= given(
        train_length=train_length, test_length=test_length, name=name, family=split(family)
    )
    options |= given(
        seeds=split(seeds, "seeds", int),
        learning_rates=split(learning_rates, "learning-rates", float),
    )
    print(
        training.train(split(architecture), device=device, jobs=cores(jobs), data=data, **options)
    )
