"""Paste a program and a reply, and see the line that is blamed beside the braid."""

import ipywidgets as w

from statebench_lite.suites.traces.reading.diagnosis import diagnose
from statebench_lite.suites.traces.rendering.parse import parse_with_format
from statebench_lite.widgets.base import MARKED, Explorer, beside, stepper, text
from statebench_lite.widgets.braid import clickable_braid, draw_braid

_PROGRAM = 'Ann = "red"; Bo = "blue"; Cy = "green"\nAnn, Bo = Bo, Ann\nBo, Cy = Cy, Bo'
_REPLY = """Start: Ann: red, Bo: blue, Cy: green
Ann and Bo swap: Ann: blue, Bo: red, Cy: green
Bo and Cy swap: Ann: green, Bo: red, Cy: blue"""
_LINES_AROUND = 6
_LINE = "font-family:monospace;font-size:11px;overflow-wrap:anywhere;"
_AS_TYPED = "white-space:pre-wrap"
_UNREAD = "font-style:italic;background:#8883"


class WorkingExplorer(Explorer):
    """Checks the working in a pasted `reply` against a pasted `program`, as `sb.diagnose` does.

    The program is code or a prompt in a built-in format. The blamed line and its statement are
    shaded in orange, and lines that were not read in grey.
    """

    def __init__(self, program: str = _PROGRAM, reply: str = _REPLY) -> None:
        box = {"width": "auto", "height": "110px"}
        self.program = w.Textarea(program, continuous_update=False, layout=box)
        self.reply = w.Textarea(reply, continuous_update=False, layout=box)
        self.verdict, self.lines = w.HTML(), w.HTML(layout={"flex": "0 0 300px"})
        self.step, stepping = stepper("Statement")
        self._checked: tuple[str, str] | None = None
        chart = clickable_braid(self.step)
        boxes = [
            w.VBox([w.HTML(text(title, "b")), area], layout={"flex": "1 1 0"})
            for title, area in (("Program", self.program), ("Reply", self.reply))
        ]
        # Leaving a box sends its text, so the button only has to be somewhere to click.
        check = w.Button(description="Check")
        children = [w.HBox(boxes), w.HBox([check, stepping]), self.verdict]
        controls = [self.program, self.reply, self.step]
        super().__init__([*children, beside(chart, self.lines)], controls, chart)

    def draw(self) -> None:
        """Checks the texts if they have changed, and draws the braid at the slider's statement."""
        if self._checked != (self.program.value, self.reply.value):
            self._check()
        lost_at = self.found.lost_at
        draw_braid(self.chart, self._rendering, max(1, self.step.value), -1, [lost_at or 0])

    def _check(self) -> None:
        self._checked, self.verdict.value, self.lines.value = None, "", ""
        trace, format = parse_with_format(self.program.value)
        self._rendering = trace.render(format)
        self.found = diagnose(trace, self.reply.value, format)
        working = self.found.working
        self.verdict.value = text(working if working.claims else self.found, "div", _AS_TYPED)
        focus = working.first_wrong_line
        focus = next(iter(working.unread_lines), 0) if focus is None else focus
        first = max(0, focus - _LINES_AROUND)
        looks = dict.fromkeys(working.unread_lines, _UNREAD) | {working.first_wrong_line: MARKED}
        shown = self.reply.value.split("\n")[first : focus + _LINES_AROUND + 1]
        self.lines.value = "".join(
            text(f"{at} │ {line[:300]}", "div", _LINE + looks.get(at, ""))
            for at, line in enumerate(shown, first)
        )
        self.step.max = len(trace)
        self.step.value = working.lost_at or working.right_until or len(trace)
        self._checked = self.program.value, self.reply.value
