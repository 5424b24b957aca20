"""Items and a model in, graded replies in the store out. A rerun asks only for what is missing."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from statebench_lite import files, store
from statebench_lite.errors import InputError, check_choice, check_range, unknown, warn
from statebench_lite.loading.readers import read_items
from statebench_lite.models import AnyModel, Model, Request, Settings, kind_of, load_model
from statebench_lite.models import batch_file as batches
from statebench_lite.models.cost import Meter, as_dollars
from statebench_lite.models.run_report import Estimate, RunReport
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
from statebench_lite.store.variants import run_variant, variant_text
from statebench_lite.suites import Suite, completed, stored_row, suite_named, verified
from statebench_lite.suites.grading import chat_prompt, result_row

# A server that reports less than this share of a prompt's fewest possible tokens has cut it.
_CUT_SHARE = 0.8
_SHORTEST_CUT = 500
_PREFER_CHOICE = ("object", "hf", "baseline", "vllm-completions")
_SET_INSIDE_A_FUNCTION = {"temperature", "reasoning_effort", "context", "prefill"}


def _can_be_lettered(item: Item) -> bool:
    return 0 < len(item.choices or ()) <= 26


class _Facts(NamedTuple):
    suite: str
    has_choices: bool
    has_prompt: bool


class _Questions:
    """The items of a file or a list, less repeats and other shards. A file is read each time."""

    def __init__(self, items: str | Path | Iterable[Item], shard: tuple[int, int]) -> None:
        self._given = Path(items) if isinstance(items, str | Path) else list(items)
        self._shard = shard
        # The whole file is checked before any time or money is spent.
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


def run(
    model: AnyModel,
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

    `model` is a name as `statebench-lite run` takes it, a function from a prompt to a reply, or a
    trained network. `settings` are that command's other options, such as `working=8`.

        sb.run(lambda prompt: "ANSWER: a ?= 1;", sb.items("traces", samples=2), name="mine")
    """
    check_range("repeats", repeats, 1, 100_000)
    for option in settings.keys() - Settings.__annotations__.keys():
        raise unknown("option", option, Settings.__annotations__)
    kind = kind_of(model)
    if kind == "function" and not name:
        raise InputError(
            "a function needs a name for its results, as in sb.run(function, items, name='mine')"
        )
    if kind == "function" and (max_tokens or settings.keys() & _SET_INSIDE_A_FUNCTION):
        raise InputError(
            "a function gets only the prompt, "
            "so set its temperature, token limit and the like inside it"
        )
    if batch_file:
        batches.check(model, Path(batch_file))
    questions = _Questions(items, shard)
    must_write = settings.get("prefill") or settings.get("working") is not None
    chosen_mode = questions.mode(mode, prefers_choice=kind in _PREFER_CHOICE and not must_write)
    limit = questions.usual_max_tokens() if max_tokens is None else max_tokens
    chosen = Settings(chosen_mode, limit, meter=Meter(price, budget), **settings)
    if chosen.working:  # so that a refusal comes before anything is sent
        for item in questions:
            _with_working(completed(item, prompt=False), chosen.working)
    db, loaded = store.Store(data), load_model(model, chosen)
    if repeats > 1 and not loaded.varies:
        raise InputError(
            f"{loaded.name} gives the same reply every time, so --repeats would add nothing"
        )

    label = clean_name(name or loaded.name)
    called = model if isinstance(model, str) and loaded.origin == "measured" else loaded.name
    job = _Job(db, loaded, chosen, questions, label, label if kind == "function" else called)
    report = job.plan(repeats)
    if kind == "function":
        job.warn_of_other_code()
    if dry_run or batch_file:
        report.estimate = job.estimate()
        if batch_file and not dry_run:
            report.batch_files = job.write_batch(Path(batch_file), report.estimate)
    elif report.requests:
        files.check_writable(db.path / "runs")
        job.ask(report, progress)
    db.compact(report.run_id)
    return report


def _with_working(item: Item, every: int | None) -> Item:
    """The item as it is put to the model."""
    if not every:
        return item
    suite = suite_named(item.suite)
    if not (suite and suite.ask_for_working):
        raise InputError(
            f"--working does not go with item {item.item_id}: "
            f"the suite {item.suite!r} has no fixed form for a model's working"
        )
    return replace(item, instruction=suite.ask_for_working(item, every))


@dataclass
class _Job:
    """One model, set up in one way, and the questions that it has not answered yet."""

    db: store.Store
    model: Model
    settings: Settings
    questions: _Questions
    label: str  # its name in results
    called: str  # its name as the user gave it

    def __post_init__(self) -> None:
        model, working = self.model, self.settings.working
        self.identity: Row = {"model": self.called, "mode": self.settings.mode} | model.settings
        self.identity |= {"working": working} if working else {}
        own = [model.columns] if model.columns else []
        self.run_id = store.run_name(self.label, model.revision, self.identity, *own)
        variant = run_variant(self.identity, model.revision)
        if model.origin != "measured" or "variant" in model.columns:
            parts = model.columns.get("variant"), variant_text(working=working)
            variant = ", ".join(filter(None, parts)) or None
        self.columns: Row = {"model": self.label, "origin": model.origin} | model.columns
        self.columns["variant"] = variant
        self.missing: dict[str, list[int]] = {}  # item id -> samples

    def plan(self, repeats: int) -> RunReport:
        """Finds what the store lacks. A loaded batch's results count as this run's."""
        answered = """select item_id, if(run_id = $run, attempt, sample) from results
            where reply_status <> 'error' and (run_id = $run or (run_id like 'loaded-%'
                and model = $model and mode = $mode and variant = $variant))"""
        key = {"run": self.run_id, "model": self.label, "mode": self.settings.mode}
        done = set(self.db.sql(answered, key | {"variant": self.columns["variant"]}).rows())
        self.missing = {
            item_id: [sample for sample in range(1, repeats + 1) if (item_id, sample) not in done]
            for item_id in self.questions.facts
        }
        count = sum(map(len, self.missing.values()))
        stored = len(self.missing) * repeats - count
        report = RunReport(self.run_id, self.label, stored, count, meter=self.settings.meter)
        report.caveat = self.model.caveat if stored else ""
        return report

    def warn_of_other_code(self) -> None:
        """Says so when a function begins a new run under a name that has replies."""
        others = """select count(*) from results where model = $model and origin = 'measured'
            and not contains(coalesce(variant, ''), 'code=' || $code)"""
        if self.run_id in self.db.runs or not (code := self.identity.get("code")):
            return
        if count := self.db.sql(others, {"model": self.label, "code": code}).item():
            warn(
                f"{count:,} stored replies of {self.label} came from other code, or from code that "
                f"was not recorded. They stay, apart from the new variant code={code}. To keep one "
                "variant across edits, pass revision='NAME'"
            )

    def requests(self, with_prompts: bool = True) -> Iterator[Request]:
        """What is missing, one item in memory at a time."""
        for item in self.questions:
            if samples := self.missing.get(item.item_id):
                whole = completed(item, with_prompts)
                asked = _with_working(whole, self.settings.working)
                yield from (Request(asked, sample, whole) for sample in samples)

    def estimate(self) -> Estimate:
        """Counts what would be sent."""
        characters = written = fewest = most = 0
        for request in self.requests():
            texts = self.model.prompts(request.item, self.settings.mode)
            for text in texts:
                low, high = self.settings.count_tokens(text)
                characters, fewest, most = characters + len(text), fewest + low, most + high
                written += self.settings.output_budget(text) if len(texts) == 1 else 1
        return Estimate(characters, written, fewest, most)

    def write_batch(self, path: Path, size: Estimate) -> list[Path]:
        """Also stores the items and the settings, since a batch's results repeat neither."""
        settings, meter = self.settings, self.settings.meter
        if meter.budget is not None:
            texts = (chat_prompt(request.item, settings.mode) for request in self.requests())
            most = meter.dollars(sum(map(settings.token_bound, texts)), size.most_output_tokens)
            if most > meter.budget:
                raise InputError(
                    f"this batch could cost {as_dollars(most)}, more than the budget. "
                    "Use --shard or a lower --max-tokens"
                )
        tag = digest(self.run_id, size=8)
        lines = batches.lines(self.called, self.model, self.requests(), self.settings, tag)
        paths = batches.write(path, self.called, lines)
        with files.replacing(self.db.path / "requests" / f"{tag}.json") as temporary:
            temporary.write_text(json.dumps(self.columns | {"mode": self.settings.mode}), "utf-8")
        if rows := {x.item.item_id: stored_row(x.as_stored) for x in self.requests()}:
            items_id = store.run_name("batch items", list(rows))
            folder = self.db.run_folder(items_id)
            folders.write_run(folder, store.describe_run(items_id, [], "imported"))
            table = files.arrow_table(list(rows.values()), store.columns_of("items"))
            folders.write_part(folder, "items", [table])
        return paths

    def _describe(self) -> store.Run:
        return store.describe_run(
            self.run_id,
            [self.label],
            self.model.origin,
            self.model.packages,
            revision=self.model.revision,
            parameters=self.model.count_parameters(),
            settings=self.identity,
        )

    def ask(self, report: RunReport, progress: bool) -> None:
        """Grades and stores each reply as it arrives, and counts it in `report`."""
        writer, cut = store.RunWriter(self.db, self.run_id, self._describe), 0

        def deliver(answered: list[tuple[Request, Reply]]) -> None:
            nonlocal cut
            rows = []
            for request, reply in answered:
                row = result_row(request.as_stored, replace(reply, attempt=request.sample))
                if self._was_cut(request.item, reply):
                    cut, row["error"] = cut + 1, CUT_PROMPT
                if row["status"] == "error":
                    report.last_error = row["error"]
                report.statuses[row["status"]] += 1
                report.correct += bool(row["correct"])
                rows.append(row | self.columns)
            writer.append(rows)
            bar.update(len(rows))

        with tqdm(
            total=report.requests + report.stored_before,
            initial=report.stored_before,
            desc=report.model,
            unit="item",
            mininterval=1,
            disable=not progress,
        ) as bar:
            self.model.answer(self.requests(self.model.reads_prompts), deliver)
        if cut:
            warn(cut_prompts_warning(cut))

    def _was_cut(self, item: Item, reply: Reply) -> bool:
        """Ollama drops the start of a prompt that does not fit, and answers the rest."""
        if "base_url" not in self.identity or not reply.input_tokens or reply.response is None:
            return False
        fewest = self.settings.count_tokens(chat_prompt(item, self.settings.mode))[0]
        return fewest > _SHORTEST_CUT and reply.input_tokens < _CUT_SHARE * fewest
