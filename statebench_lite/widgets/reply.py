"""One stored reply: its prompt, its text, what explains it, and the braid to step along."""

from collections.abc import Sequence
from dataclasses import replace

import ipywidgets as w

from statebench_lite.readable import MARKED, html_table
from statebench_lite.records import Item, Reply, Row
from statebench_lite.suites import Inspection, completed, grading, suite_named
from statebench_lite.widgets import base
from statebench_lite.widgets.braid import NOTHING, Braid, about_temporary

_SHOWN_CHARACTERS, _LINES_AROUND, _NEIGHBOUR_CHARACTERS = 20_000, 3, 120
_LINES = (
    "font-family:monospace;font-size:11px;overflow-wrap:anywhere;max-height:260px;overflow:auto"
)
_UNREAD = "font-style:italic;background:#8883"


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


def around_line(working: str, wrong: int | None, unread: Sequence[int] = ()) -> str:
    """The `wrong` line, or else the first `unread` one, in full, amid the starts of a few others.

    Both are indices. The reader sees lines counted from 1.
    """
    focus = next(iter(unread), 0) if wrong is None else wrong
    looks = dict.fromkeys(unread, _UNREAD) | {wrong: MARKED}
    start, shown = max(0, focus - _LINES_AROUND), ""
    for at, line in enumerate(working.split("\n")[start : focus + _LINES_AROUND + 1], start):
        is_cut = at != focus and len(line) > _NEIGHBOUR_CHARACTERS
        line = f"{line[:_NEIGHBOUR_CHARACTERS]}…" if is_cut else line
        shown += base.text(f"{at + 1} │ {line}", "div", looks.get(at, ""))
    return f'<div style="{_LINES}">{shown}</div>'


class ReplyView:
    """`detail` is a reply as text, and `braid_page` the trace that it answers."""

    def __init__(self) -> None:
        self.detail = w.HTML(layout={"flex": "1 1 0", "height": "300px", "overflow": "auto"})
        self.beside, self.braid = w.HTML(layout={"flex": "0 0 260px"}), Braid()
        view = w.HBox([base.filling(self.braid.chart), self.beside])
        page = w.VBox([self.braid.controls, self.braid.about, view])
        self.braid_page = page.add_class("statebench-shared")
        for control in (self.braid.step, self.braid.follow):
            control.observe(lambda _: self._draw(), "value")
        self.clear()

    def _draw(self) -> None:
        if (found := self._inspection) and found.rendering:
            self.braid.draw(found.rendering, found.suspects)

    def clear(self) -> None:
        """Shows no reply."""
        self._inspection: Inspection | None = None
        self.detail.value = self.beside.value = self.braid.about.value = ""
        self.braid.chart.say("Choose a reply to a trace under Replies.")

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
            parts.append(html_table(["", *names], rows, lambda r, c: r and c - 1 in wrong))
        if item.recipe and (suite := suite_named(item.suite)):
            working = "\n".join(filter(None, (reply.reasoning, reply.response)))
            if suite.inspect:
                found = suite.inspect(item, stated, working)
                follow = wrong[0] if stated and wrong else NOTHING
                self._inspect(found, working, reply.lost_at, follow)
                if found.rendering:
                    parts.append(base.text(about_temporary(found.rendering), "p"))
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
            verdict = base.text(found.text, "small")
            self.beside.value = around_line(working, found.wrong_line) + verdict
        elif lost_at:
            self.beside.value = base.text(f"The state is first wrong after statement {lost_at:,}.")
        if found.rendering:
            step = found.suspects[-1] if found.suspects else len(found.rendering.trace)
            self.braid.fit(found.rendering, follow, step)
        self._inspection = found  # only now, so that moving the controls above draws nothing
        self._draw()
