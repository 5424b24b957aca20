"""The results explorer: accuracy against length, and the replies behind each point."""

from pathlib import Path
from typing import Any

import ipywidgets as w
import polars as pl

from statebench_lite import charts, stats
from statebench_lite.charts.theme import spec_of
from statebench_lite.database import Database
from statebench_lite.records import FAMILY_LABELS, Item, Reply, Row
from statebench_lite.store import quoted
from statebench_lite.suites import completed, grading, suite_named
from statebench_lite.suites.traces.diagnosis import explain
from statebench_lite.suites.traces.items import item_rendering
from statebench_lite.widgets.base import Explorer, LiveChart, block, grid, row_of, text
from statebench_lite.widgets.traces import draw_braid

_METRICS = {"Whole answer": "correct", "Per variable or row": "variable_accuracy"}
_SERIES = ["model", "origin", "mode", "family"]
_PICKERS = {
    "model": "Models",
    "family": "Families",
    "format": "Formats",
    "num_variables": "Variables",
    "mode": "Modes",
    "filler_proportion": "Filler",
}
_NONE = "(none)"
_FIRST_MODELS, _LISTED_REPLIES, _SHOWN_CHARACTERS = 4, 200, 20_000


def _excerpt(value: str) -> str:
    half = _SHOWN_CHARACTERS // 2
    return (
        value
        if len(value) <= 2 * half
        else f"{value[:half]}\n[… {len(value) - 2 * half:,} characters are not shown here …]\n{value[-half:]}"
    )


class ResultsExplorer(Explorer):
    def __init__(self, db: Database | str | Path | None = None, models: list[str] | str | None = None) -> None:
        self.db, self._listed_suite = db if isinstance(db, Database) else Database(db), ""
        self._first_models = [models] if isinstance(models, str) else models or []
        self.db.check_models(self._first_models)
        asked = ", ".join(map(quoted, self._first_models or [""]))
        present = self.db.graded(columns=f"distinct suite, model in ({asked}) as asked")
        suites = list(dict.fromkeys(present.sort("asked", "suite", descending=True)["suite"]))
        self.suite = w.Dropdown(options=suites, description="Suite")
        self.metric = w.Dropdown(options=_METRICS, description="Metric")
        self.lengths = w.SelectionRangeSlider(
            options=[0], index=(0, 0), description="Length", layout={"width": "420px"}
        )
        self.pickers = {
            name: w.SelectMultiple(description=label, rows=4, layout={"width": "420px" if name == "model" else "260px"})
            for name, label in _PICKERS.items()
        }
        self.point = w.Dropdown(description="Point", layout={"width": "620px"})
        self.reply = w.Select(description="Replies", rows=5, layout={"width": "620px"})
        self.detail, self.braid, chart = w.HTML(), LiveChart(), LiveChart(self._choose_point)
        self.table = self._replies = pl.DataFrame()
        self.point.observe(lambda _: self._list_replies(), "value")
        self.reply.observe(lambda _: self._show_reply(), "value")
        controls = [self.suite, self.metric, self.lengths, *self.pickers.values()]
        hint = w.HTML(text("Click a point, or choose it below, to read its replies."))
        super().__init__(
            [row_of(*controls), chart, hint, self.point, self.reply, self.detail, self.braid], controls, chart
        )

    def _list_options(self) -> None:
        self._listed_suite = self.suite.value
        columns = ", ".join(f"coalesce({name}::varchar, '{_NONE}') as {name}" for name in _PICKERS)
        present = self.db.graded(
            f"suite = {quoted(self.suite.value)}", f"distinct {columns}, length, origin, trained_on"
        )
        for name, picker in self.pickers.items():
            order = [*FAMILY_LABELS]
            values = sorted(
                present[name].unique(),
                key=lambda value: (
                    order.index(value) if value in order else 9,
                    value.zfill(9) if value.isdigit() else value,
                ),
            )
            picker.options = [(FAMILY_LABELS.get(value, value), value) for value in values]
            unpadded = [value for value in values if name == "filler_proportion" and value in ("0.0", _NONE)]
            picker.value = unpadded or values  # filler is often tried at one length only, where it would bend the curve
        origin, trained = pl.col("origin"), pl.col("trained_on").is_not_null()
        ranked = present.sort(origin != "imported", trained, origin == "baseline", "model")["model"]
        asked = [model for model in self._first_models if model in ranked]
        self.pickers["model"].value = asked or list(dict.fromkeys(ranked))[:_FIRST_MODELS]
        lengths = sorted(present["length"].drop_nulls().unique()) or [0]
        self.lengths.options = lengths
        self.lengths.value = (lengths[0], lengths[-1])

    def _where(self) -> str:
        picked = [
            f"coalesce({name}::varchar, '{_NONE}') in ({', '.join(map(quoted, picker.value)) or 'null'})"
            for name, picker in self.pickers.items()
        ]
        low, high = self.lengths.value
        return " and ".join([f"suite = {quoted(self.suite.value)}", f"length between {low} and {high}", *picked])

    def draw(self) -> None:
        if self.suite.value is None:
            self.chart.say("The store has no results yet. Add some with `run` or `load`.")
            return
        if self.suite.value != self._listed_suite:
            self._list_options()
        metric = self.metric.value
        rows = self.db.graded(self._where(), f"{', '.join(_SERIES)}, length as x, source_id, n, chance, {metric}")
        self.table = stats.accuracy(rows if metric == "correct" else rows.drop("chance"), [*_SERIES, "x"], metric)
        if self.table.is_empty():
            self.chart.say(
                "No results match this selection." + " This metric needs written answers." * (metric != "correct")
            )
        else:
            self.chart.draw(spec_of(charts.curves(self.table, y_title=f"Accuracy: {self.metric.label.lower()}")))
        points = self.table.select(*_SERIES, "x").rows()
        labels = [
            f"{model} ({mode}), {FAMILY_LABELS.get(family, family)}, length {x:,}"
            for model, _, mode, family, x in points
        ]
        self.point.options = [("", None), *zip(labels, points, strict=True)]
        self.point.value = None

    def _choose_point(self, datum: Row) -> None:
        for _, point in self.point.options[1:]:
            model, origin, mode, family, x = point
            if (model, origin, mode, FAMILY_LABELS.get(family, family), x) == tuple(map(datum.get, (*_SERIES, "x"))):
                self.point.value = point

    def _list_replies(self) -> None:
        self.reply.options = []
        self._show_reply()
        if self.point.value is None:
            return
        same = " and ".join(f"{name} is not distinct from ?" for name in (*_SERIES, "length"))
        query = (
            f"select * from results where {self._where()} and {same} order by correct, item_id limit {_LISTED_REPLIES}"
        )
        self._replies = self.db.sql(query, list(self.point.value))
        rows = self._replies.select("correct", "status", "item_id", "format").rows()
        self.reply.options = [
            (f"{'right' if right else 'wrong' if status == 'ok' else status}  {item_id}  {format or ''}", index)
            for index, (right, status, item_id, format) in enumerate(rows)
        ]
        self.reply.value = 0 if rows else None
        if not rows:
            self.detail.value = text("This point comes from a table of counts, so it has no replies.")

    def _show_reply(self) -> None:
        self.braid.layout.display, self.detail.value = "none", ""
        if self.reply.value is None:
            return
        row = self._replies.row(self.reply.value, named=True)
        item, reply = completed(Item.from_row(row)), Reply.from_row(row)
        stated = row["prediction"] or grading.grade(item, reply).prediction
        parts = [
            block("Prompt", _excerpt(item.prompt or "(not stored)")),
            block(f"Reply ({row['status']})", _reply_text(item, row)),
        ]
        if item.answer:
            rows: list[list[Any]] = [
                ["Right", *item.answer],
                ["Stated", *(part or "—" for part in stated or [None] * len(item.answer))],
            ]
            parts.append(
                grid(["", *(item.answer_names or [""])], rows, lambda r, c: r and c and rows[0][c] != rows[1][c])
            )
        if stated and not row["correct"] and item.recipe and (suite := suite_named(item.suite)):
            parts.append(
                block(
                    "Single mistakes that give this reply",
                    self._diagnosis(item, stated)
                    if "num_assignments" in item.measures
                    else ", ".join(suite.diagnose(item, stated)) or "unexplained",
                )
            )
        self.detail.value = "".join(parts)

    def _diagnosis(self, item: Item, stated: list[str | None]) -> str:
        rendering = item_rendering(item)
        diagnosis = explain(rendering, stated)
        suspects = sorted({step for steps in diagnosis.steps.values() for step in steps})
        draw_braid(self.braid, rendering, suspects[-1] if suspects else len(rendering.trace), None, suspects)
        self.braid.layout.display = None
        return str(diagnosis)


def _reply_text(item: Item, row: Row) -> str:
    if not row["logprobs"]:
        return _excerpt(row["response"] or row["error"] or f"(no text; the verdict is from {row['graded_by']})")
    tokens = row["choice_tokens"] or [1] * len(row["logprobs"])
    choices = zip(row["logprobs"], tokens, item.choices or [""] * len(tokens), strict=False)
    return "\n".join(
        f"{'▶' if i == row['choice_index'] else ' '} {score / count:8.3f}  {choice}"
        for i, (score, count, choice) in enumerate(choices)
    )
