"""Finds, for each item, the length at which its prompt has a given number of tokens."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from statebench_lite.errors import MAX_LENGTH, InputError, check_range, warn
from statebench_lite.records import Row
from statebench_lite.suites import Suite
from statebench_lite.suites.tokens import counter

_PROMISED, _GOOD_ENOUGH = 0.05, 0.015  # how far a prompt may be from its target
_FIRST_LENGTH = 256  # one that every set of items can be made at
_TRIES = 12
_UNMATCHED = (
    "each prompt has its own length, since families and formats differ in tokens per step (Soluble "
    "takes up to three times General finite's). So they no longer share a trace, and cannot be "
    "paired. Use --lengths for matched families"
)


def sized_sources(
    suite: Suite, item_set: str, options: Row, targets: list[int] | None, tokenizer: str | None
) -> Iterator[Callable[[], list[Row]]]:
    """For each source, a function that gives its recipes, so that a shard counts only its own."""
    if not (targets and tokenizer) or "lengths" in options:
        raise InputError("--tokens and --tokenizer go together, in place of --lengths")
    if suite.at_length is None or item_set == "release":
        raise InputError(
            f"the set {item_set} cannot be sized in tokens. --tokens is for `traces` and `strict`"
        )
    for target in targets:
        check_range("a number of tokens", target, 1, 20 * MAX_LENGTH)
    search = _Search(suite, counter(tokenizer))
    plan = partial(suite.plans[item_set], lengths=[_FIRST_LENGTH], **options)
    if any(len(recipes) > 1 for recipes in islice(plan(), 1)):
        warn(_UNMATCHED)
    distinct = dict.fromkeys(targets)
    return (partial(search.all_at, recipes, target) for target in distinct for recipes in plan())


class _Search:
    def __init__(self, suite: Suite, count: Callable[[str], int]) -> None:
        self._suite, self._count = suite, count

    def all_at(self, recipes: list[Row], target: int) -> list[Row]:
        """Each recipe, at the length that comes nearest to the target."""
        return [self._at(recipe, target) for recipe in recipes]

    def _measured(self, recipe: Row, length: int) -> Row:
        assert self._suite.at_length
        resized = self._suite.at_length(recipe, length)
        prompt = self._suite.build(resized, True).prompt or ""
        return resized | {"token_length": self._count(prompt)}

    def _at(self, recipe: Row, target: int) -> Row:
        """Tokens grow almost in proportion to length, so a few corrections come near the target."""
        tried: dict[int, Row] = {}
        length = _FIRST_LENGTH
        for _ in range(_TRIES):
            tried[length] = self._measured(recipe, length)
            tokens = tried[length]["token_length"]
            if abs(tokens - target) <= _GOOD_ENOUGH * target:
                break
            wanted = max(3, round(length * target / tokens))
            near = range(max(3, wanted - _TRIES), wanted + _TRIES)
            length = min((x for x in near if x not in tried), key=lambda x: abs(x - wanted))
        best = min(tried.values(), key=lambda found: abs(found["token_length"] - target))
        if abs(best["token_length"] - target) > _PROMISED * target:
            raise InputError(
                f"no {recipe['family']} prompt comes within 5% of {target:,} tokens: "
                f"the nearest has {best['token_length']:,}. "
                "Ask for more tokens, or for fewer variables or less filler"
            )
        return best
