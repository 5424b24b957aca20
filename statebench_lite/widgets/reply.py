"""One stored reply: its prompt, its text, what explains it, and the braid to step along."""

from dataclasses import replace
from typing import Any

import ipywidgets as w

from statebench_lite.records import Item, Reply, Row
from statebench_lite.suites import Inspection, completed, grading, suite_named
from statebench_lite.widgets.base import MARKED, LiveChart, block, grid, stepper, text
from statebench_lite.widgets.braid import draw_braid

_SHOWN_CHARACTERS, _LINES_AROUND = 20_000, 3


def _excerpt(value: str) -> str:
    half = _SHOWN_CHARACTERS // 2
    if len(value) <= 2 * half:
        return value
    return f"{value[:half]}\n[… {len(value) - 2 * half:,} characters are not shown here …]\n{value[-half:]}"


def _reply_text(item: Item, row: Row) -> str:
    if not row["logprobs"]:
        return _excerpt(
            row["response"] or row["error"] or f"(no text; the verdict is from {row['graded_by']})"
        )
    tokens = row["choice_tokens"] or [1] * len(row["logprobs"])
    choices = zip(row["logprobs"], tokens, item.choices or [""] * len(tokens), strict=False)
    return "\n".join(
        f"{'▶' if at == row['choice_index'] else ' '} {score / count:8.3f}  {choice}"
        for at, (score, count, choice) in enumerate(choices)
    )


def around_line(working: str, wrong: int) -> str:
    """The first wrong line, marked, with a few lines on each side."""
    lines = list(enumerate(working.split("\n")))[
        max(0, wrong - _LINES_AROUND) : wrong + _LINES_AROUND + 1
    ]
    style = "font-family:monospace;font-size:11px;overflow-wrap:anywhere;"
    return "".join(
        text(f"{at}  {line[:300]}", "div", style + MARKED if at == wrong else style)
        for at, line in lines
    )


class ReplyView:
    def __init__(self) -> None:
        self.detail, self.beside, self.braid = (
            w.HTML(),
            w.HTML(layout={"flex": "0 0 260px"}),
            LiveChart(),
        )
        self.step, stepping = stepper("Step")
        chart = w.Box([self.braid], layout={"flex": "1 1 0", "min_width": "0"})
        self.braid_page = w.VBox([stepping, w.HBox([chart, self.beside])])
        self._inspection: Inspection | None = None
        self.step.observe(lambda _: self._draw(), "value")

    def _draw(self) -> None:
        if self._inspection and self._inspection.rendering:
            draw_braid(
                self.braid,
                self._inspection.rendering,
                max(1, self.step.value),
                None,
                self._inspection.suspects,
            )

    def clear(self, reason: str = "") -> None:
        self._inspection, self.detail.value, self.beside.value = None, reason and text(reason), ""
        self.braid.say("Choose a reply to a trace under Replies.")

    def show(self, row: Row) -> None:
        self.clear()
        item, reply = completed(Item.from_row(row)), Reply.from_row(row)
        stated = row["prediction"] or grading.grade(item, reply).prediction
        parts = [block(f"Reply of {row['model']} ({row['status']})", _reply_text(item, row), 8)]
        if item.answer:
            rows: list[list[Any]] = [
                ["Right", *item.answer],
                ["Stated", *(part or "—" for part in stated or [None] * len(item.answer))],
            ]
            parts.append(
                grid(
                    ["", *(item.answer_names or [""])],
                    rows,
                    lambda r, c: r and c and rows[0][c] != rows[1][c],
                )
            )
        if item.recipe and (suite := suite_named(item.suite)):
            working = "\n".join(filter(None, (reply.reasoning, reply.response)))
            if suite.inspect:
                self._inspect(suite.inspect(item, stated, working), working, reply.lost_at)
            if not row["correct"]:
                kinds = (
                    (", ".join(suite.diagnose(item, stated)) or "unexplained")
                    if stated
                    else "There is no answer to explain."
                )
                parts.append(
                    block(
                        "Single mistakes that give this reply",
                        self._inspection.text if self._inspection and stated else kinds,
                        8,
                    )
                )
        if reply.reasoning:
            parts.append(block("Reasoning", _excerpt(reply.reasoning), 8))
        self.detail.value = "".join(
            [*parts, block("Prompt", _excerpt(item.prompt or "(not stored)"), 8)]
        )

    def _inspect(self, found: Inspection, working: str, lost_at: int | None) -> None:
        self._inspection = replace(found, suspects=[lost_at]) if lost_at else found
        suspects = self._inspection.suspects
        if found.wrong_line is not None:
            self.beside.value = text("The first wrong line", "b") + around_line(
                working, found.wrong_line
            )
        elif lost_at:
            self.beside.value = text(
                f"The network's state is first wrong after statement {lost_at:,}."
            )
        self.step.max = len(found.rendering.trace)
        self.step.value = suspects[-1] if suspects else self.step.max
        self._draw()
