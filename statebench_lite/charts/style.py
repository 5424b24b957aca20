"""Fits a figure to a page: its width in inches, its smallest text in points, and the author's labels and colours."""

import json
import re
import textwrap
import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from statebench_lite.charts import theme
from statebench_lite.errors import InputError

PIXELS_AN_INCH = 96
_NARROWEST_PANEL = 60
_TRIES = 8
_LETTER_WIDTH = 0.48  # on average, in units of the font's size
_DATA = ("datasets", "data")
_DEFAULT_SIZES = {
    "axis": ("labelFontSize", "titleFontSize"),
    "legend": ("labelFontSize", "titleFontSize"),
    "text": ("fontSize",),
}
_NOT_TEXT = ("field", "type", "as", "op", "name", "groupby")


class Style(BaseModel):
    """The defaults are the style `paper`."""

    model_config = ConfigDict(extra="forbid")
    width: float = Field(default=7.0, ge=2, le=40)  # inches, at most
    font: str | None = None
    font_size: float = Field(default=7.0, ge=4, le=36)  # points, at least
    labels: dict[str, str] = {}  # a name or title -> what to print in its place
    colours: dict[str, str] = {}  # a series or family -> its colour

    @classmethod
    def named(cls, name: "str | Path | Style") -> "Style":
        if isinstance(name, Style) or name == "paper":
            return name if isinstance(name, Style) else cls()
        try:
            settings = tomllib.loads(Path(name).read_text("utf-8-sig"))
            return cls(
                **{"colours" if key == "colors" else key: value for key, value in settings.items()}
            )
        except OSError as error:
            raise InputError(
                f"a style is `paper` or a TOML file, and {name} cannot be read: {error.strerror}"
            ) from None
        except ValidationError as error:
            first = error.errors()[0]
            keys = ", ".join(cls.model_fields)
            raise InputError(
                f"{name}: {'.'.join(map(str, first['loc']))}: {first['msg']}. The keys are {keys}"
            ) from None
        except ValueError as error:
            raise InputError(f"{name}: {error}") from None


def _own(text: object, table: dict[str, str]) -> str | None:
    """The key that names a label, which may go on with its origin in brackets."""
    return next((key for key in table if text == key or str(text).startswith(f"{key} (")), None)


def _renamed(node: Any, style: Style, key: str = "") -> Any:
    if isinstance(node, dict):
        if isinstance(node.get("domain"), list) and str((node.get("range") or [""])[0]).startswith(
            "#"
        ):
            pairs = zip(node["domain"], node["range"], strict=False)
            node = node | {
                "range": [
                    style.colours.get(_own(name, style.colours) or "", old) for name, old in pairs
                ]
            }
        return {
            name: part if name in _NOT_TEXT else _renamed(part, style, name)
            for name, part in node.items()
        }
    if isinstance(node, list):
        return [_renamed(part, style) for part in node]
    if isinstance(node, str) and key in ("labelExpr", "filter"):
        for old, new in style.labels.items():
            node = node.replace(json.dumps(old), json.dumps(new)).replace(
                f"'{old}'", json.dumps(new)
            )
    elif isinstance(node, str) and (old := _own(node, style.labels) or ""):
        return style.labels[old] + node[len(old) :]
    return node


def _resized(node: Any, shrink: float, smallest: float, columns: int) -> Any:
    """Panels narrower by `shrink`, legends of at most `columns`, and no text under `smallest` pixels."""
    if isinstance(node, list):
        return [_resized(part, shrink, smallest, columns) for part in node]
    if not isinstance(node, dict):
        return node
    changed = {
        key: part if key in _DATA else _resized(part, shrink, smallest, columns)
        for key, part in node.items()
    }
    for key, part in node.items():
        if key.lower().endswith("fontsize"):
            changed[key] = max(part, smallest)
        elif key == "width" and isinstance(part, int | float) and part > _NARROWEST_PANEL:
            changed[key] = max(_NARROWEST_PANEL, int(part * shrink))
        elif key == "legend" and isinstance(part, dict) and "columns" in part:
            changed[key] = changed[key] | {"columns": min(part["columns"], columns)}
    return changed


def _titles_wrapped(node: Any, size: float, width: float = float("inf")) -> Any:
    """With each x title in lines that fit its panel, so that those of neighbouring panels do not run together."""
    if isinstance(node, list):
        return [_titles_wrapped(part, size, width) for part in node]
    if not isinstance(node, dict):
        return node
    width = node["width"] if isinstance(node.get("width"), int) else width
    changed = {
        key: part if key in _DATA else _titles_wrapped(part, size, width)
        for key, part in node.items()
    }
    title = changed["x"].get("title") if isinstance(changed.get("x"), dict) else None
    if isinstance(title, str) and len(title) > (fitting := width / (_LETTER_WIDTH * size)):
        changed["x"] |= {"title": textwrap.wrap(title, int(fitting), break_long_words=False)}
    return changed


def _width_of(svg: str) -> float:
    return float(re.findall(r'<svg[^>]* width="([\d.]+)"', svg)[0])


def _with_font(spec: dict[str, Any], font: str | None) -> dict[str, Any]:
    config: dict[str, Any] = dict(spec.get("config", {}), padding=2)
    for part, keys in _DEFAULT_SIZES.items():
        config[part] = dict.fromkeys(keys, 11) | config.get(part, {})
    if font:  # the exporter drops text in a font that it lacks, so ours stands behind it
        config["font"] = f"{font}, {theme.FONT}"
    return {key: value for key, value in spec.items() if key != "title"} | {"config": config}


def styled(spec: dict[str, Any], style: Style) -> tuple[dict[str, Any], str]:
    """The spec without its title and caption, and its SVG. Panels shrink before text does."""
    spec = _renamed(_with_font(spec, style.font), style)
    room, smallest = style.width * PIXELS_AN_INCH, style.font_size * PIXELS_AN_INCH / 72 + 0.02
    shrink, columns, last_width = 1.0, 4, float("inf")
    for _ in range(_TRIES):
        fitted = _titles_wrapped(_resized(spec, shrink, smallest, columns), max(smallest, 11))
        svg = theme.picture(fitted)
        if (width := _width_of(svg)) <= room:
            return fitted, svg
        if (
            width > last_width - 0.3 * (last_width - room) and columns > 1
        ):  # it is the legend that does not fit
            columns, last_width = columns - 1, float("inf")
        else:
            shrink, last_width = shrink * (room / width) ** 1.25 - 0.005, width
    # What cannot be narrowed further is scaled down whole, with its text enlarged to make up for that.
    for _ in range(_TRIES):
        needed = smallest * width / room
        fitted = _titles_wrapped(_resized(spec, shrink, 1.03 * needed, columns), max(needed, 11))
        svg = theme.picture(fitted)
        if smallest * (width := _width_of(svg)) / room <= 1.03 * needed:
            return fitted, scaled(svg, room / width)
    raise InputError(
        f"this figure does not fit {style.width:g} inches with text of {style.font_size:g} points. "
        "Draw less, or set a wider style"
    )


def scaled(svg: str, factor: float) -> str:
    """The same drawing at another size."""
    head, _, rest = svg.partition(">")
    return (
        re.sub(
            r' (width|height)="([\d.]+)"',
            lambda size: f' {size[1]}="{float(size[2]) * factor:.6g}"',
            head,
        )
        + ">"
        + rest
    )
