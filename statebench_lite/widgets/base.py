"""What the explorers share: a live chart, safe HTML, and a box that follows its controls."""

import base64
import html
import json
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets as w
import traitlets
from IPython.display import display

from statebench_lite.charts import theme
from statebench_lite.errors import InputError
from statebench_lite.readable import MARKED
from statebench_lite.records import Row

STILL = "statebench-still"
# An explorer's still picture is hidden while it is live, and stands in its place once its kernel is
# gone. These rules go with the picture, since those of a widget go with the widget.
_LIVE = ".statebench-explorer:not(.jupyter-widgets-disconnected, [data-kernel-gone])"
_ONE_OR_THE_OTHER = f""".jp-OutputArea-child:has({_LIVE}) + :has(.{STILL}),
.jp-OutputArea-child:has(.jupyter-widgets):not(:has({_LIVE})):has(+ * .{STILL})
{{ display: none }}"""


@cache
def _script() -> str:
    import vl_convert

    return vl_convert.javascript_bundle((Path(__file__).parent / "live_chart.js").read_text())


class LiveChart(anywidget.AnyWidget):
    """A Vega-Lite chart that redraws without a network, and passes on what is clicked."""

    content = traitlets.Unicode().tag(sync=True)
    # Whether it sends an empty click every few seconds while it is on screen.
    watches = traitlets.Bool().tag(sync=True)
    _css = (Path(__file__).parent / "explorer.css").read_text()

    def __init__(self, on_click: Callable[[Row], None] | None = None) -> None:
        self._esm, self._version = _script(), 0
        super().__init__()
        self.say("")
        if on_click:
            self.on_msg(lambda _, datum, __: on_click(datum))

    def draw(self, spec: Row, signals: Row | None = None, **rows: list[Row]) -> None:
        """`rows` fill the spec's named data sets, and `signals` set Vega's of those names."""
        self._version += 1
        self.spec = spec | {"datasets": spec.get("datasets", {}) | rows}
        content = {"spec": spec, "rows": rows, "signals": signals or {}, "version": self._version}
        self.content = json.dumps(content)

    def say(self, text: str) -> None:
        """Shows a sentence in the place of a chart."""
        self.draw(theme.spec_of(theme.message(text)))


def text(value: object, tag: str = "span", style: str = "") -> str:
    """Whatever it holds, `value` is shown as text. The class keeps MathJax away from it."""
    shown = html.escape(str(value))
    return f'<{tag} class="mathjax_ignore tex2jax_ignore" style="{style}">{shown}</{tag}>'


def block(heading: str, value: object, lines: int = 13) -> str:
    """A heading over a long text, which scrolls beyond about so many `lines`."""
    style = "white-space:pre-wrap;word-break:normal;line-height:1.35;padding:6px;background:#8881"
    return text(heading, "b") + text(value, "pre", f"{style};max-height:{lines}em;overflow:auto")


def verdict(is_right: object, status: str) -> str:
    """What to call a reply. The status `ok` says only that it could be read."""
    return "right" if is_right else "wrong" if status == "ok" else status.replace("_", " ")


def row_of(*controls: w.Widget) -> w.Widget:
    """Side by side, as far as there is room."""
    return w.HBox(controls, layout={"flex_flow": "row wrap"})


def filling(*children: w.Widget) -> w.Widget:
    """One above the other, in the room that their neighbours in a row leave."""
    return w.VBox(children, layout={"flex": "1 1 0", "min_width": "0"})


def labelled(control: w.Widget, label: str, width: int) -> w.Widget:
    """The control with its whole label, at a width in pixels."""
    control.description = label
    control.layout.width, control.style.description_width = f"{width}px", "initial"
    return control


def menu(label: str, width: int, options: Iterable[Any] = (), **more: Any) -> w.Widget:
    """A menu of `options`, which are values or pairs of a text and a value."""
    return labelled(w.Dropdown(options=list(options), **more), label, width)


def choice_slider(label: str, options: Iterable[Any], value: Any, width: int = 282) -> w.Widget:
    """A slider over `options`, as for a menu."""
    slider = w.SelectionSlider(options=list(options), value=value)
    return labelled(slider, label, width).add_class("statebench-fixed")


def offer(control: w.Widget, options: Sequence[tuple[str, Any]], chosen: object = None) -> None:
    """Gives a control new options, and the value `chosen` or else the first, in one message."""
    values = [value for _, value in options]
    with control.hold_sync():
        if tuple(options) != control.options:
            control.options = options
        if values:
            control.index = values.index(chosen) if chosen in values else 0


def numbered(labels: Iterable[str], start: int = 0) -> list[tuple[str, int]]:
    """Options whose values are their places."""
    return [(label, at) for at, label in enumerate(labels, start)]


class NumberBox(w.IntText):
    """A box for any number, in a `row` with a slider that rests at the nearest `usual` one."""

    value: int

    def __init__(self, label: str, usual: Iterable[int], value: int, width: int = 200) -> None:
        super().__init__(value, layout={"width": "76px"})
        self._usual = sorted(usual)
        self.slider = w.SelectionSlider(options=self._usual, value=self._nearest(), readout=False)
        self.row = w.HBox([labelled(self.slider, label, width), self])
        self.observe(lambda _: setattr(self.slider, "value", self._nearest()), "value")
        self.slider.observe(self._dragged, "value")

    def _nearest(self) -> int:
        return min(self._usual, key=lambda number: abs(number - self.value))

    def _dragged(self, _: object) -> None:
        if self.slider.value != self._nearest():
            self.value = self.slider.value


def tabs(pages: dict[str, w.Widget]) -> w.Widget:
    """Pages under their titles, all of one height."""
    return w.Tab(list(pages.values()), titles=list(pages))


def stepper(label: str, value: int = 0, first: int = 0) -> tuple[w.Widget, w.Widget]:
    """A slider, and the row that holds it with its play button."""
    slider = labelled(w.IntSlider(value, min=first, max=value), label, 440)
    play = w.Play(value, min=first, max=value, interval=400)
    for name in ("max", "value"):
        w.link((slider, name), (play, name))
    return slider, row_of(slider, play)


class Explorer(w.VBox):
    """Subclasses write `draw`. What shows is always what the controls say.

    A choice that cannot be drawn is explained in `notice`. A number is then taken back. Any other
    choice may be a step on the way to a good one, so it stays, over an empty view.
    """

    def __init__(
        self, children: list[w.Widget], controls: Iterable[w.Widget], chart: LiveChart
    ) -> None:
        self.notice, self.chart = w.HTML(), chart
        self._lock, self._drawing, self.is_refused = threading.RLock(), False, False
        super().__init__([self.notice, *children])
        self.add_class("statebench-explorer")
        for control in controls:
            control.observe(self._changed, "value")
        self.refresh()

    def draw(self) -> None:
        """Shows what the controls say, or raises an InputError."""
        raise NotImplementedError

    def _changed(self, change: Any) -> None:
        control, was_refused = change.owner, self.is_refused
        self.refresh()
        is_new_fault = isinstance(change.new, int | float) and not was_refused
        if (
            self.is_refused
            and (is_new_fault or isinstance(control, NumberBox))
            and not self._drawing
        ):
            reason = self.notice.value
            with self.adjusting():
                control.value = change.old
            self.refresh()
            self.notice.value = reason

    @contextmanager
    def adjusting(self) -> Iterator[bool]:
        """Controls set inside this block start no redraw. Yields whether it is the outermost."""
        with self._lock:
            nested, self._drawing = self._drawing, True
            try:
                yield not nested
            finally:
                self._drawing = nested

    def refresh(self) -> None:
        """Draws again, or says why that cannot be done."""
        with self.adjusting() as outermost:
            if not outermost:
                return
            try:
                self.draw()
                self.is_refused, self.notice.value = False, ""
                self.remove_class("statebench-refused")
            except InputError as error:
                self.is_refused = True
                self.notice.value = text(error, "div", MARKED + ";padding:4px 8px")
                self.add_class("statebench-refused")

    def _ipython_display_(self) -> None:
        """The live widget, and then a picture for whoever has the notebook without its kernel."""
        svg, name = theme.picture(self.chart.spec), type(self).__name__
        encoded = base64.b64encode(svg.encode()).decode()
        image = f'<img alt="A still picture" src="data:image/svg+xml;base64,{encoded}">'
        note = f"<p><b>This is a still picture. Run this cell to use the {name}.</b> "
        note += "In a new kernel, choose Run &gt; Run All Cells.</p>"
        still = f'<style>{_ONE_OR_THE_OTHER}</style><div class="{STILL}">{note}{image}</div>'
        display(self._repr_mimebundle_() | {"text/plain": name}, raw=True)
        display({"text/html": still, "image/svg+xml": svg}, raw=True)
