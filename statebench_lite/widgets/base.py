"""What the explorers share: a chart that redraws offline, safe HTML, and a box that follows its controls."""

import base64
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
from IPython.display import display

from statebench_lite.charts import theme
from statebench_lite.errors import InputError
from statebench_lite.records import Row

STILL = "statebench-still"
# While an explorer is live, the picture that it leaves for later is hidden. A label is not a place to type.
_CSS = f""".jp-OutputArea:has(.statebench-explorer) .jp-OutputArea-child:has(.{STILL}) {{ display: none }}
.statebench-explorer .statebench-fixed .widget-readout {{ pointer-events: none; min-width: 102px; max-width: 102px }}
.statebench-explorer .widget-tab-contents {{ padding: 4px; height: 410px; overflow: auto }}
.statebench-explorer .statebench-chart svg {{ max-height: var(--statebench-height, none) }}
.statebench-explorer .widget-tab {{ --statebench-height: 372px; --jp-widgets-horizontal-tab-width: 130px }}
.statebench-explorer .widget-html-content {{ line-height: 1.4 }}"""
# Once its kernel is gone, JupyterLab puts an error in the widget's place. The picture stands for it then.
_HIDE_DEAD_WIDGET = f""".jp-OutputArea-child:has(> .jupyter-widgets):not(:has(.statebench-explorer)):has(+ * .{STILL})
{{ display: none }}"""
MARKED = "background:#F28F3B55;font-weight:bold"


@cache
def _script() -> str:
    import vl_convert

    return vl_convert.javascript_bundle((Path(__file__).parent / "live_chart.js").read_text())


class LiveChart(anywidget.AnyWidget):
    content = traitlets.Unicode().tag(sync=True)
    watches = traitlets.Bool().tag(
        sync=True
    )  # whether it sends an empty click every few seconds while it is on screen
    _css = _CSS

    def __init__(self, on_click: Callable[[Row], None] | None = None) -> None:
        self._esm, self._version = _script(), 0
        super().__init__()
        self.say("")
        if on_click:
            self.on_msg(lambda _, datum, __: on_click(datum))

    def draw(self, spec: Row, signals: Row | None = None, **rows: list[Row]) -> None:
        """`rows` fill the spec's named data sets, and `signals` set Vega's signals of those names."""
        self._version += 1
        self.spec = spec | {"datasets": spec.get("datasets", {}) | rows}
        self.content = json.dumps(
            {"spec": spec, "rows": rows, "signals": signals or {}, "version": self._version}
        )

    def say(self, text: str) -> None:
        self.draw(theme.spec_of(theme.message(text)))


def text(value: object, tag: str = "span", style: str = "") -> str:
    """Whatever it holds, `value` is shown as text. The class keeps MathJax away from it."""
    return f'<{tag} class="mathjax_ignore tex2jax_ignore" style="{style}">{html.escape(str(value))}</{tag}>'


def block(heading: str, value: object, lines: int = 13) -> str:
    style = f"white-space:pre-wrap;word-break:normal;max-height:{lines}em;overflow:auto;line-height:1.35;padding:6px"
    return text(heading, "b") + text(value, "pre", style + ";background:#8881")


def grid(
    header: Iterable[object], rows: Iterable[Iterable[object]], marked: Callable[[int, int], object]
) -> str:
    """A table in which `marked(row, column)` picks the cells that stand out."""
    cell = "padding:1px 7px;text-align:left;line-height:1.3;white-space:nowrap;"
    body = "".join(
        f"<tr>{''.join(text(value, 'td', cell + MARKED if marked(r, c) else cell) for c, value in enumerate(row))}</tr>"
        for r, row in enumerate(rows)
    )
    head = "".join(text(name, "th", cell + "border-bottom:1px solid #999") for name in header)
    return f'<table style="border-collapse:collapse;margin:4px 0"><tr>{head}</tr>{body}</table>'


def row_of(*controls: w.Widget) -> w.Widget:
    return w.HBox(controls, layout={"flex_flow": "row wrap"})


def narrow(control: w.Widget, width: int = 200) -> w.Widget:
    control.layout.width, control.style.description_width = f"{width}px", "initial"
    return control


def choice_slider(label: str, options: Iterable[Any], value: Any, width: int = 282) -> w.Widget:
    return narrow(
        w.SelectionSlider(options=list(options), value=value, description=label), width
    ).add_class("statebench-fixed")


def number_slider(
    label: str, options: Iterable[int], value: int, width: int = 200
) -> tuple[w.Widget, w.Widget]:
    """A slider over `options`, and the row that holds it with a box. A number typed there joins the options."""
    slider = narrow(
        w.SelectionSlider(
            options=sorted({*options, value}), value=value, description=label, readout=False
        ),
        width,
    )
    box = w.IntText(value, layout={"width": "76px"})

    def typed(_: object) -> None:
        wanted = box.value
        if wanted not in slider.options:
            slider.unobserve(follow, "value")
            slider.options = sorted({*slider.options, wanted})
            slider.observe(follow, "value")
        slider.value = wanted

    def follow(_: object) -> None:
        box.value = slider.value

    box.observe(typed, "value")
    slider.observe(follow, "value")
    return slider, w.HBox([slider, box])


def tabs(pages: dict[str, w.Widget]) -> w.Widget:
    return w.Tab(list(pages.values()), titles=list(pages))


def stepper(label: str, value: int = 0) -> tuple[w.Widget, w.Widget]:
    """A slider, and the row that holds it with its play button."""
    slider = w.IntSlider(value, min=0, max=value, description=label, layout={"width": "440px"})
    play = w.Play(value, min=0, max=value, interval=400)
    for name in ("max", "value"):
        w.link((slider, name), (play, name))
    return slider, row_of(slider, play)


class Explorer(w.VBox):
    """Subclasses write `draw`. A choice that cannot be drawn is explained in `notice`."""

    def __init__(
        self, children: list[w.Widget], controls: Iterable[w.Widget], chart: LiveChart
    ) -> None:
        self.notice, self.chart = w.HTML(), chart
        self._lock, self._drawing = threading.RLock(), False
        super().__init__([self.notice, *children])
        self.add_class("statebench-explorer")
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

    def _ipython_display_(self) -> None:
        """The live widget, and then a picture for whoever opens the saved notebook."""
        svg = theme.picture(self.chart.spec)
        image = f'<img alt="A still picture" src="data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}">'
        note = f"<p>This is a still picture. Run this cell to use the {type(self).__name__}.</p>"
        still = f'<style>{_HIDE_DEAD_WIDGET}</style><div class="{STILL}">{note}{image}</div>'
        display(super()._repr_mimebundle_() | {"text/plain": type(self).__name__}, raw=True)
        display({"text/html": still, "image/svg+xml": svg}, raw=True)

    def _repr_mimebundle_(self, **options: Any) -> Row:
        return super()._repr_mimebundle_(**options) | {
            "text/plain": type(self).__name__,
            "image/svg+xml": theme.picture(self.chart.spec),
        }
