"""One stored reply: its prompt, its text, what explains it, and the braid to step along."""

from dataclasses import replace

import ipywidgets as w

from statebench_lite.records import Item, Reply, Row
from statebench_lite.suites import Inspection, completed, grading, suite_named
from statebench_lite.widgets import base, braid

_SHOWN_CHARACTERS, _LINES_AROUND = 20_000, 3


def _excerpt(value: str) -> str:
    half = _SHOWN_CHARACTERS // 2
    if len(value) <= 2 * half:
        return value
    gap = f"[… {len(value) - 2 * half:,} characters are not shown here …]"
    return f"{value[:half]}\n{gap}\n{value[-half:]}"


def _reply_text(item: Item, row: Row) -> str:
    if not row["logprobs"]:
        lack = f"(no text; the verdict is from {row['graded_by']})"
        return _excerpt(row["response"] or row["error"] or lack)
    tokens = row["choice_tokens"] or [1] * len(row["logprobs"])
    choices = zip(row["logprobs"], tokens, item.choices or [""] * len(tokens), strict=False)
    return "\n".join(
        f"{'▶' if at == row['choice_index'] else ' '} {score / count:8.3f}  {choice}"
        for at, (score, count, choice) in enumerate(choices)
    )


def around_line(working: str, wrong: int) -> str:
    """The first wrong line, marked, with a few lines on each side."""
    start = max(0, wrong - _LINES_AROUND)
    lines = enumerate(working.split("\n")[start : wrong + _LINES_AROUND + 1], start)
    style = "font-family:monospace;font-size:11px;overflow-wrap:anywhere;"
    return "".join(
        base.text(f"{at}  {line[:300]}", "div", style + base.MARKED if at == wrong else style)
        for at, line in lines
    )


class ReplyView:
    """`detail` is a reply as text, and `braid_page` the trace that it answers."""

    def __init__(self) -> None:
        self.beside, self.follow = w.HTML(layout={"flex": "0 0 260px"}), braid.follow_menu()
        self.step, stepping = base.stepper("Step")
        base.narrow(self.step, 440)
        self.detail, self.dependence = w.HTML(), w.HTML()
        self.braid = braid.clickable_braid(self.step)
        page = [
            base.row_of(stepping, self.follow),
            self.dependence,
            base.beside(self.braid, self.beside),
        ]
        self.braid_page = w.VBox(page).add_class("statebench-shared")
        self._inspection: Inspection | None = None
        for control in (self.step, self.follow):
            control.observe(lambda _: self._draw(), "value")

    def _draw(self) -> None:
        if (found := self._inspection) and found.rendering:
            place = max(1, self.step.value), self.follow.value
            about = braid.draw_braid(self.braid, found.rendering, *place, found.suspects)
            self.dependence.value = base.text(about)

    def clear(self, reason: str = "") -> None:
        """Shows no reply, and perhaps why."""
        self._inspection, self.detail.value = None, reason and base.text(reason)
        self.beside.value = self.dependence.value = ""
        self.braid.say("Choose a reply to a trace under Replies.")

    def show(self, row: Row) -> None:
        """Shows a row of the view `results`. The braid follows the first register that is wrong."""
        self.clear()
        item, reply = completed(Item.from_row(row)), Reply.from_row(row)
        stated = row["prediction"] or grading.grade(item, reply).prediction
        heading = f"Reply of {row['model']} ({base.verdict(row['correct'], row['status'])})"
        parts = [base.block(heading, _reply_text(item, row), 8)]
        right, names = list(item.answer or []), item.answer_names or [""]
        given = [part or "—" for part in stated or [None] * len(right)]
        wrong = [at for at, part in enumerate(right) if given[at : at + 1] != [part]]
        if right:
            rows = [["Right", *right], ["Stated", *given]]
            parts.append(base.grid(["", *names], rows, lambda r, c: r and c - 1 in wrong))
        if item.recipe and (suite := suite_named(item.suite)):
            working = "\n".join(filter(None, (reply.reasoning, reply.response)))
            if suite.inspect:
                found = suite.inspect(item, stated, working)
                self._inspect(found, working, reply.lost_at, wrong[0] if stated and wrong else -1)
                if found.rendering:
                    parts.append(base.text(braid.about_temporary(found.rendering), "p"))
            if not row["correct"]:
                kinds = "There is no answer to explain."
                if stated and self._inspection:
                    kinds = self._inspection.text
                elif stated:
                    kinds = ", ".join(suite.diagnose(item, stated)) or "unexplained"
                parts.append(base.block("Single mistakes that give this reply", kinds, 8))
        if reply.reasoning:
            parts.append(base.block("Reasoning", _excerpt(reply.reasoning), 8))
        parts.append(base.block("Prompt", _excerpt(item.prompt or "(not stored)"), 8))
        self.detail.value = "".join(parts)

    def _inspect(self, found: Inspection, working: str, lost_at: int | None, follow: int) -> None:
        found = replace(found, suspects=[lost_at]) if lost_at else found
        if found.wrong_line is not None:
            lines = around_line(working, found.wrong_line)
            self.beside.value = base.text("The first wrong line", "b") + lines
        elif lost_at:
            self.beside.value = base.text(f"The state is first wrong after statement {lost_at:,}.")
        if found.rendering:
            braid.list_registers(self.follow, found.rendering, follow)
            self.step.max = len(found.rendering.trace)
            self.step.value = found.suspects[-1] if found.suspects else self.step.max
        self._inspection = found  # only now, so that moving the controls above draws nothing
        self._draw()
