"""Makes any chart answer to a reader: numbers on pointing, a legend to click, and controls."""

import json
from html import escape
from typing import Any

import polars as pl

from statebench_lite.charts.series import SHORTCUT, ordered
from statebench_lite.charts.specs import parts
from statebench_lite.records import Row

_FADED = 0.08  # what is left of a series that was not picked


def _menu(name: str, label: str, values: list[Any]) -> Row:
    texts = [x if isinstance(x, str) else f"{x:,.0f}" for x in values]
    choices = {"options": [None, *values], "labels": ["any", *texts]}
    return {"name": name, "value": None, "bind": {"input": "select", "name": label, **choices}}


def _length(spec: Row, rows: pl.DataFrame) -> tuple[str, str]:
    """The column that holds a length, in whatever unit, and its title."""
    for x in (part["encoding"].get("x", {}) for part in parts(spec) if "encoding" in part):
        if x.get("field") == "x" and (x.get("scale") or {}).get("type") in ("log", "symlog"):
            return "x", "".join(x.get("title") or "Length")
    return "length" if rows.schema.get("length", pl.String).is_numeric() else "", "Length"


def _add_controls(spec: Row) -> None:
    """For the family and a range of lengths. They choose among the rows, and compute nothing."""
    owners = [x for x in parts(spec) if (x.get("data") or {}).get("name") in spec["datasets"]]
    menus: dict[str, Row] = {}
    for owner in owners:
        rows = pl.DataFrame(
            spec["datasets"][owner["data"]["name"]], infer_schema_length=None, strict=False
        )
        length, title = _length(owner, rows)
        controls = [
            ("only_family", "Family ", "family", "=="),
            ("shortest", f"{title} from ", length, ">="),
            ("longest", "to ", length, "<="),
        ]
        for name, label, column, test in controls:
            if column in rows and len(values := ordered(rows[column])) > 1:
                menus.setdefault(name, _menu(name, label, values))
                kept = {"filter": f"!isValid({name}) || datum.{column} {test} {name}"}
                owner["transform"] = [kept, *owner.get("transform", [])]
    spec["params"] += menus.values()


def _add_picking(spec: Row) -> None:
    """A click on the first legend of colours fades the rest, but for the shortcut."""
    units = [x for x in parts(spec) if "mark" in x and "color" in x.get("encoding", {})]
    colours = (unit["encoding"]["color"] for unit in units)
    with_legend = (x for x in colours if x.get("legend", True) and x.get("scale", True))
    if not (
        field := next((x.get("field") for x in with_legend if x.get("type") == "nominal"), None)
    ):
        return
    same = [x for x in units if x["encoding"]["color"].get("field") == field]
    selection = {"type": "point", "fields": [field]}
    same[-1]["params"] = [{"name": "picked", "select": selection, "bind": "legend"}]
    for unit in same:
        own = unit["mark"].get("opacity", 1) if isinstance(unit["mark"], dict) else 1
        stays = {"or": [{"param": "picked"}, f"datum.series == '{SHORTCUT}'"]}
        fading = {"condition": {"test": stays, "value": own}, "value": own * _FADED}
        unit["encoding"].setdefault("opacity", fading)


def embedded(spec: Row) -> str:
    """A chart as HTML, for the script of page.html to draw."""
    spec = json.loads(json.dumps(spec), parse_constant=lambda _: None)  # a copy, without NaN
    spec = {"datasets": {}, "params": [], "config": {}} | spec
    spec.pop("$schema", None)
    if not any("bind" in own or "select" in own for own in spec["params"]):  # or it is live already
        spec["config"]["mark"] = spec["config"].get("mark", {}) | {"tooltip": True}
        _add_controls(spec)
        _add_picking(spec)
    text = json.dumps(spec, separators=(",", ":")).replace("<", r"\u003c")
    holder = f'<script type="application/json">{text}</script>'
    return f'<div class="live">{holder}<div class="controls"></div><div class="chart"></div></div>'


def figure(title: str, spec: Row, caption: str, below: str = "") -> str:
    """A chart under its title and over its caption, which are text and so fit any screen."""
    chart = embedded({key: part for key, part in spec.items() if key != "title"})
    words = f"<figcaption>{escape(caption)}</figcaption>"
    return f"<figure><h3>{escape(title)}</h3>{chart}{words}{below}</figure>"
