"""One model and its questions: what identifies their run, what is missing, and asking for that."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tqdm.auto import tqdm

from statebench_lite import files, store
from statebench_lite.errors import InputError, warn
from statebench_lite.models import Model, Request, Settings
from statebench_lite.models import batch_file as batches
from statebench_lite.models.cost import as_dollars
from statebench_lite.models.questions import Questions
from statebench_lite.models.run_report import Estimate, RunReport
from statebench_lite.records import (
    CUT_PROMPT,
    Item,
    Reply,
    Row,
    cut_prompts_warning,
    digest,
    facts_of,
)
from statebench_lite.store import folders
from statebench_lite.store.variants import run_variant, variant_text
from statebench_lite.suites import completed, stored_row, suite_named
from statebench_lite.suites.grading import chat_prompt, result_row

# A server that reports less than this share of a prompt's fewest possible tokens has cut it.
_CUT_SHARE = 0.8
_SHORTEST_CUT = 500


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
class Job:
    """One model, set up in one way, and the questions that it has not answered yet."""

    db: store.Store
    model: Model
    settings: Settings
    questions: Questions
    label: str  # its name in results
    called: str  # its name as the user gave it
    labels: dict[str, str]  # the user's keys of its variant

    def __post_init__(self) -> None:
        model, working = self.model, self.settings.working
        self.identity: Row = {"model": self.called, "mode": self.settings.mode} | model.settings
        further = {"working": working, "labels": self.labels, "columns": model.columns}
        self.identity |= {key: value for key, value in further.items() if value}
        self.run_id = store.run_name(self.label, model.revision, self.identity)
        self.columns: Row = {"model": self.label, "origin": model.origin} | model.columns
        self.columns["variant"] = self._variant()
        self.missing: dict[str, list[int]] = {}  # item id -> samples
        if working:  # so that a refusal comes before anything is sent
            for item in self.questions:
                _with_working(completed(item, prompt=False), working)

    def _variant(self) -> str | None:
        if self.run_id in self.db.runs:  # a run has one variant for good
            stored = "select any_value(variant) from results where run_id = ?"
            if variant := self.db.sql(stored, [self.run_id]).item():
                return variant
        model = self.model
        usual = run_variant(self.identity, None) if model.origin == "measured" else None
        more = variant_text(revision=model.revision, working=self.settings.working, **model.labels)
        stated = ", ".join(filter(None, [model.columns.get("variant", usual), more]))
        facts = {fact.partition("=")[0]: fact for fact in facts_of(stated)}
        if taken := facts.keys() & self.labels:
            raise InputError(
                f"--variant: this run has {facts[min(taken)]} already. Use another key"
            )
        facts |= {key: f"{key}={value}" for key, value in self.labels.items()}
        return ", ".join(facts[key] for key in sorted(facts)) or None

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
        return RunReport(self.run_id, self.label, stored, count, meter=self.settings.meter)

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
        asked = json.dumps(self.columns | {"mode": settings.mode})
        files.write(self.db.path / "requests" / f"{tag}.json", asked)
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
            desc=f"{self.label}, revision={report.revision!r}" if report.revision else self.label,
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
