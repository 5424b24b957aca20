"""One look for every chart: fonts, colours, and no network."""

import json
import os
import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import altair as alt
import polars as pl

from statebench_lite.charts.specs import with_titles_wrapped
from statebench_lite.files import OUTPUT_VARIABLE
from statebench_lite.records import FAMILY_LABELS

# The exporter bundles the first, and drops text in a font that it lacks.
FONT = "Liberation Sans, Arial, sans-serif"
# In a spec's usermeta: the size of the smallest text, in a drawing that can only be scaled whole.
RIGID = "rigid"
LIVE = "application/vnd.vegalite.v5+json"
# The report's orange, in steps of lightness that survive any colour blindness.
FAMILY_COLOURS = dict(
    zip(FAMILY_LABELS.values(), ("#F8C08A", "#F28F3B", "#C2570A", "#6E2C00"), strict=True)
)
# From the colour-blind-safe sets of Okabe and Ito, and of Paul Tol.
PALETTE = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#D55E00",
    "#332288",
    "#999933",
    "#882255",
    "#44AA99",
)
_INK = "#222"  # every text names its colour, or a dark theme would make it white on our white
_CONFIG: Any = {
    "font": FONT,
    "background": "white",
    "padding": 10,
    "view": {"stroke": None},
    "text": {"color": _INK},
    "rule": {"color": _INK},
    "title": {
        "color": _INK,
        "anchor": "start",
        "fontSize": 15,
        "subtitleFontSize": 10.5,
        "subtitleColor": "#555",
        "offset": 12,
        "subtitlePadding": 5,
    },
    "axis": {
        "labelColor": _INK,
        "titleColor": _INK,
        "gridColor": "#eee",
        "domainColor": "#999",
        "tickColor": "#999",
        "titleFontWeight": "normal",
        "labelFontSize": 10.5,
        "labelLimit": 0,  # with one, the exporter measures each label again, which is slow
    },
    "legend": {
        "labelColor": _INK,
        "titleColor": _INK,
        "orient": "bottom",
        "labelLimit": 420,
        "labelFontSize": 11,
        "titleFontWeight": "normal",
        "columnPadding": 16,
        "symbolStrokeWidth": 0,  # a dashed outline makes a small symbol ragged
    },
    "header": {
        "labelColor": _INK,
        "titleColor": _INK,
        "labelFontSize": 12,
        "labelFontWeight": "bold",
        "labelPadding": 5,
        "title": None,
    },
    "range": {"category": list(PALETTE)},
}


@contextmanager
def unchecked() -> Iterator[None]:
    """Checking each piece of a chart takes longer than drawing it. A user's charts keep that."""
    with alt.utils.schemapi.debug_mode(False):
        yield


def labelled(table: pl.DataFrame) -> pl.DataFrame:
    """The table with families under the names that figures use."""
    named = [name for name in ("family", "task") if table.schema.get(name) == pl.String]
    return table.with_columns(pl.col(named).replace(FAMILY_LABELS))


def message(text: str) -> alt.Chart:
    """Stands in for a chart that has nothing to draw."""
    lines = textwrap.wrap(text, 90) or [""]
    chart = alt.Chart(alt.InlineData([{}]), width=560, height=20 + 17 * len(lines))
    return chart.mark_text(text=lines, fontSize=13, color="#555", y=14, lineHeight=17)


def is_message(spec: dict[str, Any]) -> bool:
    """Whether this is what `message` makes."""
    return [{}] in spec.get("datasets", {}).values()


def spec_of(chart: Any) -> dict[str, Any]:
    """A chart as Vega-Lite, with all of its data inside."""
    with alt.data_transformers.disable_max_rows(), unchecked():
        return with_titles_wrapped(chart.to_dict(validate=False))


def _rounded(coordinates: str) -> str:
    return ",".join(f"{round(float(number), 3) + 0.0:.10g}" for number in coordinates.split(","))


def _without_last_digits(svg: str) -> str:
    """They differ between processors, in positions and in what a screen reader is told."""

    def shortened(label: re.Match[str]) -> str:
        return re.sub(
            r"(: −?)(\d{1,4}\.\d{6,})", lambda found: f"{found[1]}{float(found[2]):.4g}", label[0]
        )

    svg = re.sub(
        r'(transform="translate\(| [xy]2=")([-\d.,e]+)(?=[)"])',
        lambda at: at[1] + _rounded(at[2]),
        svg,
    )
    return re.sub(r' aria-label="[^"]*"', shortened, svg)


def picture(spec: dict[str, Any]) -> str:
    """A spec as SVG. The same spec always gives the same bytes."""
    import vl_convert

    # A control character in a name would make the SVG invalid.
    control = r"(?<!\\)((?:\\\\)*)\\(?:u001b\[[0-9;]*m|u00[01][0-9a-f]|[bf])"
    spec = json.loads(re.sub(control, r"\1", json.dumps(spec)))
    svg = _without_last_digits(vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]))
    numbers: dict[str, str] = {}
    # Vega counts its ids on from one chart to the next, so they are counted afresh.
    return re.sub(
        r'(?<=id=")(?:clip|gradient_)\d+|(?<=url\(#)(?:clip|gradient_)\d+',
        lambda old: numbers.setdefault(old[0], f"part{len(numbers)}"),
        svg,
    )


def bundle(spec: dict[str, Any], svg: str | None = None, **_: Any) -> dict[str, Any]:
    """JupyterLab draws the first without a CDN. The second is for a notebook that is only read."""
    spec = with_titles_wrapped(spec) if svg is None else spec
    live = {LIVE: spec | {"$schema": "https://vega.github.io/schema/vega-lite/v5.json"}}
    if svg is None and OUTPUT_VARIABLE in os.environ:  # a rebuild needs only its figures drawn
        return live
    return live | {"image/svg+xml": svg or picture(spec)}


alt.theme.register("statebench-lite", enable=True)(lambda: {"config": _CONFIG})
alt.renderers.register("statebench-lite", bundle)
alt.renderers.enable("statebench-lite")
