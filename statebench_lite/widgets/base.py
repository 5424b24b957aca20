"""What the explorers share: a chart that redraws offline, safe HTML, and a box that follows its controls."""

import html
import json
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets as w
import traitlets

from statebench_lite.charts import theme
from statebench_lite.errors import InputError
from statebench_lite.records import Row

MARKED = "background:#F28F3B55;font-weight:bold"


@cache
def _script() -> str:
    import vl_convert

    return vl_convert.javascript_bundle((Path(__file__).parent / "live_chart.js").read_text())


class LiveChart(anywidget.AnyWidget):
    content = traitlets.Unicode().tag(sync=True)

    def __init__(self, on_click: Callable[[Row], None] | None = None) -> None:
        self._esm, self._version = _script(), 0
        super().__init__()
        self.say("")
        if on_click:
            self.on_msg(lambda _, datum, __: on_click(datum))

    def draw(self, spec: Row, **rows: list[Row]) -> None:
        """`rows` fill the spec's named data sets."""
        self._version += 1
        self.spec = spec | {"datasets": spec.get("datasets", {}) | rows}
        self.content = json.dumps({"spec": spec, "rows": rows, "version": self._version})

    def say(self, text: str) -> None:
        self.draw(theme.spec_of(theme.message(text)))


def text(value: object, tag: str = "span", style: str = "") -> str:
    """Whatever it holds, `value` is shown as text. The class keeps MathJax away from it."""
    return f'<{tag} class="mathjax_ignore tex2jax_ignore" style="{style}">{html.escape(str(value))}</{tag}>'


def block(heading: str, value: object) -> str:
    style = "white-space:pre-wrap;word-break:normal;max-height:13em;overflow:auto;line-height:1.35;padding:6px"
    return text(heading, "b") + text(value, "pre", style + ";background:#8881")


def grid(header: Iterable[object], rows: Iterable[Iterable[object]], marked: Callable[[int, int], object]) -> str:
    """A table in which `marked(row, column)` picks the cells that stand out."""
    cell = "padding:1px 9px;text-align:left;line-height:1.5;"
    body = "".join(
        f"<tr>{''.join(text(value, 'td', cell + MARKED * bool(marked(r, c))) for c, value in enumerate(row))}</tr>"
        for r, row in enumerate(rows)
    )
    head = "".join(text(name, "th", cell + "border-bottom:1px solid #999") for name in header)
    return f'<table style="border-collapse:collapse;margin:4px 0"><tr>{head}</tr>{body}</table>'


def row_of(*controls: w.Widget) -> w.Widget:
    return w.HBox(controls, layout={"flex_flow": "row wrap"})


def stepper(label: str, value: int = 0) -> tuple[w.Widget, w.Widget]:
    """A slider, and the row that holds it with its play button."""
    slider = w.IntSlider(value, min=0, max=value, description=label, layout={"width": "620px"})
    play = w.Play(value, min=0, max=value, interval=400)
    for name in ("max", "value"):
        w.link((slider, name), (play, name))
    return slider, row_of(slider, play)


class Explorer(w.VBox):
    """Subclasses write `draw`. A choice that cannot be drawn is explained in `notice`."""

    def __init__(self, children: list[w.Widget], controls: Iterable[w.Widget], chart: LiveChart) -> None:
        self.notice, self.chart = w.HTML(), chart
        self._lock, self._drawing = threading.RLock(), False
        super().__init__([self.notice, *children])
        for control in controls:
            control.observe(lambda _: self.refresh(), "value")
        self.refresh()

    def draw(self) -> None:
        raise NotImplementedError

    @contextmanager
    def adjusting(self) -> Iterator[bool]:
        """Controls that are set inside this block start no redraw. Yields whether it is the outermost one."""
        with self._lock:
            nested, self._drawing = self._drawing, True
            try:
                yield not nested
            finally:
                self._drawing = nested

    def refresh(self) -> None:
        with self.adjusting() as outermost:
            if outermost:
                try:
                    self.draw()
                    self.notice.value = ""
                except InputError as error:
                    self.notice.value = text(error, "div", MARKED + ";padding:4px 8px")

    def _repr_mimebundle_(self, **options: Any) -> Row:
        return super()._repr_mimebundle_(**options) | {
            "text/plain": type(self).__name__,
            "image/svg+xml": theme.picture(self.chart.spec),
        }
