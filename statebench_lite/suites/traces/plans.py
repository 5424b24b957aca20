"""Which sources a set of traces holds: StateBench's released test set, or any other grid.

A plan yields recipes.
"""

import random
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product

from statebench_lite.errors import MAX_SAMPLES, InputError, check_range
from statebench_lite.records import FAMILIES, Row, derive_seed, digest, trace_family
from statebench_lite.suites.traces.items import rendering_of
from statebench_lite.suites.traces.making.strict import check_retired, check_room
from statebench_lite.suites.traces.making.trace import RESETS, check_size
from statebench_lite.suites.traces.rendering.filler import check_filler
from statebench_lite.suites.traces.rendering.format_file import FILLER_LEVELS
from statebench_lite.suites.traces.rendering.formatting import DEFAULT_FORMAT, Format, load_format

RELEASE_SEED = 13
RELEASE_VARIABLES = (2, 4, 8, 16)
RELEASE_LENGTHS = (*(8 << i for i in range(13)), 64_000)
RELEASE_FILLER = (0.0, 0.25, 0.5, 0.75, 0.9)
_DATASET = "state-tracking-long-context-v1"
_SOURCES_A_BLOCK = 340
_CODE_ONLY_CONDITION = 3
Filler = tuple[float, str | None]


def _dealt(kinds: Sequence, count: int, rng: random.Random) -> list:
    """`count` entries in equal shares and shuffled order. Earlier kinds get the remainder."""
    share, remainder = divmod(count, len(kinds))
    entries = [kind for index, kind in enumerate(kinds) for _ in range(share + (index < remainder))]
    rng.shuffle(entries)
    return entries


def _release_block(condition: int, n: int) -> Iterator[tuple[int | None, Filler]]:
    """Each source's target length and filler. Condition 0 has a fixed length, and so no target."""
    length_rng, filler_rng = (
        random.Random(derive_seed(RELEASE_SEED, plan, "test", condition, n))
        for plan in ("assignment-plan", "filler-plan")
    )
    if condition == 0:
        variants = [(0.0, None), *product(RELEASE_FILLER[1:], FILLER_LEVELS)]
        return ((None, filler) for filler in _dealt(variants, _SOURCES_A_BLOCK, filler_rng))
    lengths = _dealt(RELEASE_LENGTHS, _SOURCES_A_BLOCK, length_rng)
    with_filler: list[tuple[float, str | None]] = [(0.25, level) for level in FILLER_LEVELS]
    variants = with_filler if condition == _CODE_ONLY_CONDITION else [(0.0, None)]
    fillers = {
        length: iter(_dealt(variants, lengths.count(length), filler_rng))
        for length in dict.fromkeys(lengths)
    }
    return ((length, next(fillers[length])) for length in lengths)


@cache
def release_sources() -> list[Row]:
    """The test set's 4,080 sources in upstream's order, as recipes without a family or format."""
    sources = []
    for condition, n in product((0, 1, _CODE_ONLY_CONDITION), RELEASE_VARIABLES):
        for index, (target, (proportion, level)) in enumerate(_release_block(condition, n)):
            parts: list[object] = [_DATASET, "test", "periodic-source", n, 100, condition, index]
            parts += [] if target is None else [target]
            parts += [f"{proportion:.17g}", level] if proportion else []
            recipe: Row = {"suite": "traces", "set": "release", "seed": RELEASE_SEED}
            recipe |= {"source": digest(*parts), "condition": condition, "n": n, "values": 100}
            recipe |= {"length": target or 32, "resets": list(RESETS)}
            sources.append(recipe | {"filler": [proportion, level]})
    return sources


@cache
def released_examples() -> dict[str, Row]:
    """Upstream's `example_id` -> its recipe, without a format."""
    return {
        digest(source["source"], family): source | {"family": family}
        for source in release_sources()
        for family in FAMILIES
    }


def _versions(
    family: Sequence[str] | None, format: Sequence[str], n: int, num_values: int
) -> list[tuple[str, Format]]:
    """The pairs of family and format.

    With no family named, each format gets those that it can express.
    """
    pairs = []
    for loaded in map(load_format, format):
        able = [name for name in FAMILIES if not loaded.obstacle(name, n, num_values)]
        for name in dict.fromkeys(map(trace_family, family or able or FAMILIES)):
            loaded.require(name, n, num_values)
            pairs.append((name, loaded))
    return pairs


def plan_release(
    *,
    seed: int = RELEASE_SEED,
    family: Sequence[str] | None = None,
    format: Sequence[str] = (DEFAULT_FORMAT,),
    num_variables: Sequence[int] = RELEASE_VARIABLES,
    lengths: Sequence[int] = RELEASE_LENGTHS,
    filler_proportion: Sequence[float] = RELEASE_FILLER,
    samples: int = MAX_SAMPLES,
) -> Iterator[list[Row]]:
    """The released set, or the part of it that the options select."""
    if seed != RELEASE_SEED:
        raise InputError(
            f"the released set has seed {RELEASE_SEED}. For another seed, use `generate traces`"
        )
    for name, asked, known in (
        ("variables", num_variables, RELEASE_VARIABLES),
        ("length", lengths, RELEASE_LENGTHS),
        ("filler", filler_proportion, RELEASE_FILLER),
    ):
        for value in set(asked) - set(known):
            raise InputError(
                f"the released set has {name} {list(known)}, not {value}. Use `generate traces`"
            )
    check_range("samples", samples, 1, MAX_SAMPLES)
    versions = {n: _versions(family, format, n, 100) for n in num_variables}
    taken = dict.fromkeys(product(num_variables, lengths), 0)
    for source in release_sources():
        cell = (source["n"], source["length"])
        recipes = [
            source | {"family": name, "format": loaded.reference}
            for name, loaded in versions.get(source["n"], [])
            if source["condition"] != _CODE_ONLY_CONDITION or loaded.name.startswith("integer-code")
        ]
        is_asked = source["filler"][0] in filler_proportion
        if recipes and is_asked and taken.get(cell, samples) < samples:
            taken[cell] += 1
            yield recipes
    if not any(taken.values()):
        raise InputError(
            "the released set has no such rows. It has filler at length 32, and elsewhere only "
            "0.25 in the integer-code formats. Use `generate traces`"
        )


def plan_grid(
    item_set: str,
    *,
    seed: int = RELEASE_SEED,
    family: Sequence[str] | None = None,
    format: Sequence[str] = (DEFAULT_FORMAT,),
    num_variables: Sequence[int] = (8,),
    lengths: Sequence[int] = (8, 16, 32, 64, 128, 256),
    samples: int = 25,
    num_values: int = 100,
    resets: Sequence[int] | None = None,
    filler_proportion: Sequence[float] = (0.0,),
    filler_distraction: Sequence[str] = ("easy",),
    retire: int = 0,
    ask_temporary: bool = True,
) -> Iterator[list[Row]]:
    """`samples` sources for each size and count of resets, in every family, format and filler."""
    check_range("samples", samples, 1, MAX_SAMPLES)
    if retire and item_set != "strict":
        raise InputError("only `generate strict` can retire variables")
    ranges = [(k, k) for k in resets] if resets else [RESETS]
    cells = list(dict.fromkeys(product(num_variables, lengths, ranges)))
    for n, length, bounds in cells:
        check_size(n, num_values, length, bounds)
        check_retired(retire, n)
        if item_set == "strict":
            check_room(n, length, bounds[1])
    versions = {
        n: [
            {"family": name, "format": loaded.reference, "filler": [float(proportion), level]}
            for name, loaded in _versions(family, format, n, num_values)
            for proportion, level in dict.fromkeys(
                (p, check_filler(loaded, p, level))
                for p, level in product(filler_proportion, filler_distraction)
            )
        ]
        for n in num_variables
    }
    for n, length, bounds in cells:
        shared: Row = {
            "suite": "traces",
            "set": item_set,
            "seed": seed,
            "n": n,
            "values": num_values,
        }
        shared |= {"length": length, "resets": list(bounds)}
        if item_set == "strict":
            shared |= {"retire": retire}
        elif not ask_temporary:
            shared |= {"ask_temporary": False}
        for index in range(samples):
            source_id = digest(
                "statebench-lite", item_set, seed, n, num_values, length, *bounds, retire, index
            )
            recipes = [shared | {"source": source_id} | version for version in versions[n]]
            is_released_size = n in RELEASE_VARIABLES and length in RELEASE_LENGTHS
            if item_set == "training" and num_values == 100 and is_released_size:
                recipes = [
                    recipe
                    for recipe in recipes
                    if _instance(recipe) not in _released_instances(n, length)
                ]
            yield recipes


def at_length(recipe: Row, length: int) -> Row:
    """The recipe of another length. It is another trace, so it gets a source of its own."""
    check_size(recipe["n"], recipe["values"], length, recipe["resets"])
    if recipe["set"] == "strict":
        check_room(recipe["n"], length, recipe["resets"][1])
    return recipe | {"length": length, "source": digest(recipe["source"], length)}


def _instance(recipe: Row) -> str:
    return rendering_of(recipe).trace.instance_id


@cache
def _released_instances(n: int, length: int) -> frozenset[str]:
    """Training sources have their own seeds, but a short trace may equal a released one by luck."""
    sources = [
        source for source in release_sources() if (source["n"], source["length"]) == (n, length)
    ]
    return frozenset(
        _instance(x | {"family": family, "format": DEFAULT_FORMAT})
        for x in sources
        for family in FAMILIES
    )
