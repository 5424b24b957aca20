"""Items and a model in, graded replies in the store out. A rerun asks only for what is missing or failed."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from statebench_lite import files, store
from statebench_lite.errors import InputError, check_choice
from statebench_lite.models import Settings, load_model
from statebench_lite.readers import read_items
from statebench_lite.records import RESULT_COLUMNS, Item, Reply, Row, derive_seed
from statebench_lite.suites import Suite, completed, suite_named, verified
from statebench_lite.suites.grading import chat_prompt, result_row
from statebench_lite.variants import run_variant

_MERGE_EVERY = 200  # parts
_CHARACTERS_A_TOKEN = 2  # programs tokenise far worse than prose, so this errs on the dear side


@dataclass
class RunReport:
    run_id: str
    model: str
    stored_before: int
    requests: int
    statuses: Counter[str] = field(default_factory=Counter)
    correct: int = 0
    last_error: str | None = None
    estimate: tuple[int, int] | None = None  # of a dry run: prompt characters, and the most output tokens

    def __str__(self) -> str:
        head = f"{self.model}: {self.stored_before:,} already stored"
        if self.estimate:
            characters, most = self.estimate
            return (
                f"{head}. Dry run: {self.requests:,} requests, about {characters // _CHARACTERS_A_TOKEN:,} input "
                f"tokens ({characters:,} characters) and at most {most:,} output tokens. Nothing was sent."
            )
        statuses = "".join(f", {count:,} {status}" for status, count in sorted(self.statuses.items()))
        failed = f"\nLast error: {self.last_error}\nRun it again to retry the errors." if self.statuses["error"] else ""
        return (
            f"{head}, {self.statuses.total():,} new ({self.correct:,} correct{statuses}) in run {self.run_id}{failed}"
        )

    __repr__ = __str__


class RunWriter:
    """Appends graded replies to one run. Its folder appears with the first of them."""

    def __init__(self, db: store.Store, run_id: str, describe: Callable[[], Row]) -> None:
        self.db, self.run_id, self._describe = db, run_id, describe
        self._folder = db.run_folder(run_id)
        self._recent: list[Path] = []

    def append(self, rows: list[Row]) -> None:
        if not (self._folder / "run.json").exists() or (not self._recent and self.run_id not in self.db.runs):
            store.write_run(self._folder, self._describe())
        table = files.arrow_table([row | {"run_id": self.run_id} for row in rows], RESULT_COLUMNS)
        self._recent.append(store.write_part(self._folder, "results", [table]))
        if len(self._recent) >= _MERGE_EVERY:
            store.merge_parts(self._recent)
            self._recent = []


def run(
    model: str,
    items: str | Path | Iterable[Item],
    *,
    data: str | Path | None = None,
    mode: str | None = None,
    name: str | None = None,
    shard: tuple[int, int] = (0, 1),
    dry_run: bool = False,
    max_tokens: int | None = None,
    **settings: Any,
) -> RunReport:
    """Asks `model` every item that the store does not hold its answer to. `settings` are `models.Settings`."""
    if mode is not None:
        check_choice("mode", mode, ("choice", "generate"))
    listed = None if isinstance(items, str | Path) else list(items)

    def selected() -> Iterator[Item]:
        seen = set()
        for item in map(verified, read_items(Path(str(items))) if listed is None else listed):
            if item.item_id not in seen and derive_seed(item.source_id or item.item_id) % shard[1] == shard[0]:
                seen.add(item.item_id)
                yield item

    # The whole file is checked before any time or money is spent.
    facts = {item.item_id: (item.suite, bool(item.choices), bool(item.prompt or item.recipe)) for item in selected()}
    if not facts and shard[1] == 1:
        raise InputError(f"{items if listed is None else 'the list'} holds no items")
    all_have_choices = all(has_choices for _, has_choices, _ in facts.values())
    mode = mode or ("choice" if all_have_choices and not settings.get("prefill") and model.startswith(("hf/", "baseline/")) else "generate")
    for item_id, (_, has_choices, has_prompt) in facts.items():
        if not has_prompt or (mode == "choice" and not has_choices):
            raise InputError(f"item {item_id} has no {'choices. Use --mode generate' if has_prompt else 'prompt'}")
    if max_tokens is None:
        suites = {suite for suite, _, _ in facts.values()}
        max_tokens = max(((suite_named(suite) or Suite).max_tokens for suite in suites), default=1)

    db = store.Store(data)
    loaded = load_model(model, Settings(mode, max_tokens, **settings))
    identity = {"model": model if loaded.origin == "measured" else loaded.name, "mode": mode} | loaded.settings
    label = name or loaded.name
    run_id = store.run_name(label, loaded.revision, identity)
    done = db.sql("select item_id from results where run_id = ? and reply_status <> 'error'", [run_id])["item_id"]
    missing = facts.keys() - set(done)
    report = RunReport(run_id, label, len(facts) - len(missing), len(missing))
    pending = (completed(item, loaded.reads_prompts or dry_run) for item in selected() if item.item_id in missing)
    if dry_run:
        report.estimate = (sum(len(chat_prompt(item, mode)) for item in pending), len(missing) * max_tokens)
        return report

    shared = {"model": label, "origin": loaded.origin}
    if loaded.origin == "measured":
        shared["variant"] = run_variant(identity, loaded.revision)

    def describe() -> Row:
        details = {"revision": loaded.revision, "parameters": loaded.count_parameters(), "settings": identity}
        return store.describe_run(run_id, [label], loaded.origin, loaded.packages, **details)

    def deliver(answered: list[tuple[Item, Reply]]) -> None:
        rows = [result_row(item, reply) | shared for item, reply in answered]
        writer.append(rows)
        for row in rows:
            report.statuses[row["status"]] += 1
            report.correct += bool(row["correct"])
            report.last_error = row["error"] if row["status"] == "error" else report.last_error
        progress.update(len(rows))

    if missing:
        files.check_writable(db.path / "runs")
        writer = RunWriter(db, run_id, describe)
        with tqdm(total=len(facts), initial=report.stored_before, desc=label, unit="item", mininterval=1) as progress:
            loaded.answer(pending, deliver)
    db.compact(run_id)
    return report
