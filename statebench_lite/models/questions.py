"""The items that a run is given, checked before any time or money is spent."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from statebench_lite.errors import InputError, check_choice
from statebench_lite.loading.readers import read_items
from statebench_lite.records import Item, derive_seed
from statebench_lite.suites import Suite, suite_named, verified


def _can_be_lettered(item: Item) -> bool:
    return 0 < len(item.choices or ()) <= 26


class _Facts(NamedTuple):
    suite: str
    has_choices: bool
    has_prompt: bool


class Questions:
    """The items of a file or a list, less repeats and other shards. A file is read each time."""

    def __init__(self, items: str | Path | Iterable[Item], shard: tuple[int, int]) -> None:
        self._given = Path(items) if isinstance(items, str | Path) else list(items)
        self._shard = shard
        self.facts = {
            item.item_id: _Facts(
                item.suite, _can_be_lettered(item), bool(item.prompt or item.recipe)
            )
            for item in self
        }
        self.suites = {facts.suite for facts in self.facts.values()}
        if not self.facts and shard[1] == 1:
            source = self._given if isinstance(self._given, Path) else "the list"
            raise InputError(f"{source} holds no items")

    def __iter__(self) -> Iterator[Item]:
        seen, (part, parts) = set(), self._shard
        given = read_items(self._given) if isinstance(self._given, Path) else self._given
        for item in map(verified, given):
            in_shard = derive_seed(item.source_id or item.item_id) % parts == part
            if in_shard and item.item_id not in seen:
                seen.add(item.item_id)
                yield item

    def mode(self, given: str | None, prefers_choice: bool) -> str:
        """The mode that was given, or the usual one. Every item must allow it."""
        all_have_choices = all(facts.has_choices for facts in self.facts.values())
        mode = given or ("choice" if all_have_choices and prefers_choice else "generate")
        check_choice("mode", mode, ("choice", "generate"))
        for item_id, facts in self.facts.items():
            if not facts.has_prompt:
                raise InputError(f"item {item_id} has no prompt")
            if mode == "choice" and not facts.has_choices:
                raise InputError(
                    f"item {item_id} has no choices, or more than 26. Use --mode generate"
                )
        return mode

    def usual_max_tokens(self) -> int:
        """The largest output budget among the items' suites."""
        return max(((suite_named(name) or Suite).max_tokens for name in self.suites), default=1)
