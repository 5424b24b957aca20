"""Items and a model in, graded replies in the store out. A rerun asks only for what is missing or failed."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from statebench_lite import files, store
from statebench_lite.errors import InputError, check_choice, check_range, unknown, warn
from statebench_lite.models import Model, Request, Settings, load_model
from statebench_lite.models import batch_file as batches
from statebench_lite.models.cost import Meter
from statebench_lite.readers import read_items
from statebench_lite.records import (
    CUT_PROMPT,
    Item,
    Reply,
    Row,
    clean_name,
    cut_prompts_warning,
    derive_seed,
    digest,
)
from statebench_lite.store import folders
from statebench_lite.suites import Suite, completed, stored_row, suite_named, verified
from statebench_lite.suites.grading import chat_prompt, result_row
from statebench_lite.variants import run_variant

_CUT_SHARE = 0.8  # a server that reports less than this share of a prompt's fewest possible tokens has cut it
_SHORTEST_CUT = 500


class Estimate(NamedTuple):
    characters: int
    most_output_tokens: int
    fewest_input_tokens: int
    most_input_tokens: int


@dataclass
class RunReport:
    run_id: str
    model: str
    stored_before: int
    requests: int
    statuses: Counter[str] = field(default_factory=Counter)
    correct: int = 0
    last_error: str | None = None
    estimate: Estimate | None = None  # of a dry run or a batch file
    meter: Meter = field(default_factory=Meter)
    batch_file: Path | None = None

    @property
    def spent(self) -> float:
        return self.meter.spent

    def _forecast(self, estimate: Estimate) -> str:
        tokens = f"{estimate.fewest_input_tokens:,} to {estimate.most_input_tokens:,}"
        text = f"{self.requests:,} requests, {tokens} input tokens"
        text += f" ({estimate.characters:,} characters) and at most {estimate.most_output_tokens:,} output tokens."
        if self.meter.price:
            least = self.meter.dollars(estimate.fewest_input_tokens, 0)
            most = self.meter.dollars(estimate.most_input_tokens, estimate.most_output_tokens)
            text += f" That costs from {_dollars(least)}, for the input alone, to {_dollars(most)}."
        if self.batch_file:
            return f"Wrote {self.batch_file}: {text} Load its results into this store with `statebench-lite load`."
        return f"Dry run: {text} Nothing was sent."

    def __str__(self) -> str:
        head = f"{self.model}: {self.stored_before:,} already stored"
        if self.estimate:
            return f"{head}. {self._forecast(self.estimate)}"
        statuses = "".join(
            f", {count:,} {status}" for status, count in sorted(self.statuses.items())
        )
        lines = [
            f"{head}, {self.statuses.total():,} new ({self.correct:,} correct{statuses}) in run {self.run_id}"
        ]
        if self.meter.price:
            guessed = f" {self.meter.estimated} requests gave no token counts, and are charged at their bound."
            lines.append(f"Spent {_dollars(self.spent)}.{guessed if self.meter.estimated else ''}")
        if self.meter.stopped:
            lines.append(
                f"Stopped with {self.requests - self.statuses.total():,} requests left, since the next could pass the "
                "budget if it used all of --max-tokens. Run it again to go on."
            )
        if self.statuses["error"]:
            lines += [f"Last error: {self.last_error}", "Run it again to retry the errors."]
        return "\n".join(lines)

    __repr__ = __str__


def _dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 else f"${amount:.4f}"


class _Questions:
    """The items of a file or a list, less repeats and other shards. A file is read anew each time."""

    def __init__(self, items: str | Path | Iterable[Item], shard: tuple[int, int]) -> None:
        self._given = Path(items) if isinstance(items, str | Path) else list(items)
        self._shard = shard
        # The whole file is checked before any time or money is spent.
        self.facts = {
            item.item_id: (item.suite, bool(item.choices), bool(item.prompt or item.recipe))
            for item in self
        }
        if not self.facts and shard[1] == 1:
            raise InputError(
                f"{self._given if isinstance(self._given, Path) else 'the list'} holds no items"
            )

    def __iter__(self) -> Iterator[Item]:
        seen, (part, parts) = set(), self._shard
        for item in map(
            verified, read_items(self._given) if isinstance(self._given, Path) else self._given
        ):
            if (
                item.item_id not in seen
                and derive_seed(item.source_id or item.item_id) % parts == part
            ):
                seen.add(item.item_id)
                yield item

    def mode(self, given: str | None, prefers_choice: bool) -> str:
        all_have_choices = all(has_choices for _, has_choices, _ in self.facts.values())
        mode = given or ("choice" if all_have_choices and prefers_choice else "generate")
        check_choice("mode", mode, ("choice", "generate"))
        for item_id, (_, has_choices, has_prompt) in self.facts.items():
            if not has_prompt or (mode == "choice" and not has_choices):
                raise InputError(
                    f"item {item_id} has no {'choices. Use --mode generate' if has_prompt else 'prompt'}"
                )
        return mode

    def usual_max_tokens(self) -> int:
        return max(
            ((suite_named(suite) or Suite).max_tokens for suite, _, _ in self.facts.values()),
            default=1,
        )


def run(
    model: str | Callable[[str], str],
    items: str | Path | Iterable[Item],
    *,
    data: str | Path | None = None,
    mode: str | None = None,
    name: str | None = None,
    repeats: int = 1,
    shard: tuple[int, int] = (0, 1),
    dry_run: bool = False,
    max_tokens: int | None = None,
    price: tuple[float, float] | None = None,
    budget: float | None = None,
    batch_file: str | Path | None = None,
    progress: bool = True,
    **settings: Any,
) -> RunReport:
    """Asks a model, `repeats` times, every item that the store does not hold its answer to.

    `model` is a name as `statebench-lite run` takes it, or a function from a prompt to a reply. `settings` are that
    command's other options.

        sb.run(lambda prompt: "ANSWER: a ?= 1;", sb.items("traces", samples=2), name="mine", repeats=3)
    """
    check_range("repeats", repeats, 1, 100_000)
    for option in settings.keys() - Settings.__annotations__.keys():
        raise unknown("option", option, Settings.__annotations__)
    if callable(model) and not name:
        raise InputError(
            "a function needs a name for its results, as in sb.run(function, items, name='mine')"
        )
    if callable(model) and (
        max_tokens or settings.keys() & {"temperature", "reasoning_effort", "context", "prefill"}
    ):
        raise InputError(
            "a function gets only the prompt, so set its temperature, token limit and the like inside it"
        )
    if not (callable(model) or isinstance(model, str)):
        raise InputError(
            f"a model is a name such as 'hf/ID', or a function from a prompt to a reply, not {model!r}"
        )
    if batch_file:
        batches.check(model, Path(batch_file))
    questions, meter = _Questions(items, shard), Meter(price, budget)
    scores = isinstance(model, str) and model.startswith(("hf/", "baseline/", "vllm-completions/"))
    mode = questions.mode(mode, prefers_choice=scores and not settings.get("prefill"))
    chosen = Settings(
        mode,
        questions.usual_max_tokens() if max_tokens is None else max_tokens,
        meter=meter,
        **settings,
    )
    db, loaded = store.Store(data), load_model(model, chosen)
    if repeats > 1 and not loaded.varies:
        raise InputError(
            f"{loaded.name} gives the same reply every time, so --repeats would add nothing"
        )

    label = clean_name(name or loaded.name)
    called = label if callable(model) else model if loaded.origin == "measured" else loaded.name
    identity = {"model": called, "mode": mode} | loaded.settings
    variant = run_variant(identity, loaded.revision) if loaded.origin == "measured" else None
    run_id = store.run_name(label, loaded.revision, identity)
    answered = """select item_id, sample from results where reply_status <> 'error' and (run_id = $run
        or (run_id like 'loaded-%' and model = $model and mode = $mode and variant = $variant))"""  # a batch's results
    done = set(
        db.sql(answered, {"run": run_id, "model": label, "mode": mode, "variant": variant}).rows()
    )
    missing = {
        (item_id, sample) for item_id in questions.facts for sample in range(1, repeats + 1)
    } - done
    report = RunReport(
        run_id, label, len(questions.facts) * repeats - len(missing), len(missing), meter=meter
    )

    def pending(with_prompts: bool = True) -> Iterator[Request]:
        for item in questions:
            if samples := [
                sample for sample in range(1, repeats + 1) if (item.item_id, sample) in missing
            ]:
                whole = completed(item, with_prompts)
                yield from (Request(whole, sample) for sample in samples)

    if dry_run or batch_file:
        report.estimate = _estimate(loaded, chosen, pending())
        if batch_file and not dry_run:
            report.batch_file = _write_batch(
                db, Path(batch_file), str(model), report, variant, chosen, pending
            )
    elif missing:
        files.check_writable(db.path / "runs")
        shared = {"model": label, "origin": loaded.origin, "variant": variant}
        _ask(loaded, chosen, pending(loaded.reads_prompts), db, identity, shared, report, progress)
    db.compact(run_id)
    return report


def _estimate(model: Model, settings: Settings, requests: Iterable[Request]) -> Estimate:
    characters = written = fewest = most = 0
    for request in requests:
        texts = model.prompts(request.item, settings.mode)
        for text in texts:
            low, high = settings.count_tokens(text)
            characters, fewest, most = characters + len(text), fewest + low, most + high
            written += settings.output_budget(text) if len(texts) == 1 else 1
    return Estimate(characters, written, fewest, most)


def _write_batch(
    db: store.Store,
    path: Path,
    model: str,
    report: RunReport,
    variant: str | None,
    settings: Settings,
    pending: Callable[[], Iterator[Request]],
) -> Path:
    """Also leaves the items and the model's settings in the store, since a batch's results repeat neither."""
    if settings.meter.budget is not None and report.estimate:
        most = settings.meter.dollars(
            report.estimate.most_input_tokens, report.estimate.most_output_tokens
        )
        if most > settings.meter.budget:
            raise InputError(
                f"this batch could cost {_dollars(most)}, more than the budget. Use --shard or a lower --max-tokens"
            )
    tag = digest(report.run_id, size=8)
    batches.write(path, model, pending(), settings, tag)
    asked = {"model": report.model, "variant": variant, "mode": settings.mode, "origin": "measured"}
    with files.replacing(db.path / "requests" / f"{tag}.json") as temporary:
        temporary.write_text(json.dumps(asked), "utf-8")
    if rows := list(
        {request.item.item_id: stored_row(request.item) for request in pending()}.values()
    ):
        items_id = store.run_name("batch items", [row["item_id"] for row in rows])
        folders.write_run(db.run_folder(items_id), store.describe_run(items_id, [], "imported"))
        folders.write_part(
            db.run_folder(items_id), "items", [files.arrow_table(rows, store.columns_of("items"))]
        )
    return path


def _ask(
    model: Model,
    settings: Settings,
    requests: Iterable[Request],
    db: store.Store,
    identity: Row,
    shared: Row,
    report: RunReport,
    progress: bool,
) -> None:
    def describe() -> store.Run:
        details = {
            "revision": model.revision,
            "parameters": model.count_parameters(),
            "settings": identity,
        }
        return store.describe_run(
            report.run_id, [report.model], model.origin, model.packages, **details
        )

    def deliver(answered: list[tuple[Request, Reply]]) -> None:
        rows = [
            result_row(request.item, replace(reply, attempt=request.sample)) | shared
            for request, reply in answered
        ]
        for row, (request, reply) in zip(rows, answered, strict=True):
            if "base_url" in identity and _was_cut(request.item, reply, settings):
                cut.append(row)
                row["error"] = CUT_PROMPT
            report.statuses[row["status"]] += 1
            report.correct += bool(row["correct"])
            report.last_error = row["error"] if row["status"] == "error" else report.last_error
        writer.append(rows)
        bar.update(len(rows))

    cut: list[Row] = []
    writer, total = (
        store.RunWriter(db, report.run_id, describe),
        report.requests + report.stored_before,
    )
    with tqdm(
        total=total,
        initial=report.stored_before,
        desc=report.model,
        unit="item",
        mininterval=1,
        disable=not progress,
    ) as bar:
        model.answer(requests, deliver)
    if cut:
        warn(cut_prompts_warning(len(cut)))


def _was_cut(item: Item, reply: Reply, settings: Settings) -> bool:
    """Ollama drops the start of a prompt that does not fit, and answers the rest."""
    if not reply.input_tokens or reply.response is None:
        return False
    fewest = settings.count_tokens(chat_prompt(item, settings.mode))[0]
    return fewest > _SHORTEST_CUT and reply.input_tokens < _CUT_SHARE * fewest
