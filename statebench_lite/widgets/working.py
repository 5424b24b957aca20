"""Paste a program and a reply, and see the line that is blamed beside the braid."""

import ipywidgets as w

from statebench_lite.suites.traces.reading.diagnosis import diagnose
from statebench_lite.suites.traces.rendering.parse import parse_with_format
from statebench_lite.widgets import base
from statebench_lite.widgets.braid import Braid
from statebench_lite.widgets.reply import around_line

_PROGRAM = 'Ann = "red"; Bo = "blue"; Cy = "green"\nAnn, Bo = Bo, Ann\nBo, Cy = Cy, Bo'
_REPLY = """Start: Ann: red, Bo: blue, Cy: green
Ann and Bo swap: Ann: blue, Bo: red, Cy: green
Bo and Cy swap: Ann: green, Bo: red, Cy: blue"""


class WorkingExplorer(base.Explorer):
    """Checks the working in a pasted `reply` against a pasted `program`, as `sb.diagnose` does.

    The program is code or a prompt in a built-in format. The blamed line and its statement are
    shaded in orange, and lines that were not read in grey.
    """

    def __init__(self, program: str = _PROGRAM, reply: str = _REPLY) -> None:
        box = {"width": "auto", "height": "110px"}
        self.program = w.Textarea(program, continuous_update=False, layout=box)
        self.reply = w.Textarea(reply, continuous_update=False, layout=box)
        self.verdict, self.lines = w.HTML(), w.HTML(layout={"flex": "0 0 300px"})
        self._braid = braid = Braid()
        self.step = braid.step
        self._checked: tuple[str, str] | None = None
        boxes = [
            base.filling(w.HTML(base.text(title, "b")), area)
            for title, area in (("Program", self.program), ("Reply", self.reply))
        ]
        # Leaving a box sends its text, so the button only has to be somewhere to click.
        check = w.Button(description="Check", layout={"width": "80px"})
        children = [w.HBox(boxes), base.row_of(check, braid.controls), self.verdict]
        children.append(w.HBox([base.filling(braid.chart), self.lines]))
        super().__init__(children, [self.program, self.reply, self.step, braid.follow], braid.chart)

    def draw(self) -> None:
        """Checks the texts if they have changed, and draws the braid at the slider's statement."""
        if self._checked != (self.program.value, self.reply.value):
            self._check()
        self._braid.draw(self._rendering, [self.found.lost_at or 0])

    def _check(self) -> None:
        self._checked, self.verdict.value, self.lines.value = None, "", ""
        trace, format = parse_with_format(self.program.value)
        self._rendering = trace.render(format)
        self.found = diagnose(trace, self.reply.value, format)
        working = self.found.working
        said = working if working.claims else self.found
        self.verdict.value = base.text(said, "div", "white-space:pre-wrap")
        wrong, unread = working.first_wrong_line, working.unread_lines
        self.lines.value = around_line(self.reply.value, wrong, unread)
        self._braid.fit(self._rendering, step=working.lost_at or working.right_until or len(trace))
        self._checked = self.program.value, self.reply.value
