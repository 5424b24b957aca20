"""Fits a figure to a page: its width, its smallest text, and the author's labels and colours."""

import re
import textwrap
import tomllib
from pathlib import Path
from typing import Any

import altair as alt
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from statebench_lite.charts import theme
from statebench_lite.charts.wording import Wording, with_texts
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
_COLOUR = re.compile(r"#(?:[0-9a-f]{3,4}|[0-9a-f]{6}|[0-9a-f]{8})|(?:rgb|hsl)a?\([\d\s.,%]+\)")


class Style(BaseModel):
    """The defaults are the style `paper`."""

    model_config = ConfigDict(extra="forbid")
    width: float = Field(default=7.0, ge=2, le=40)  # inches, at most
    font: str | None = None
    font_size: float = Field(default=7.0, ge=4, le=36)  # points, at least
    labels: dict[str, str] = {}  # a name or title -> what to print in its place
    colours: dict[str, str] = {}  # a series or family -> its colour

    @field_validator("colours")
    @classmethod
    def _are_colours(cls, colours: dict[str, str]) -> dict[str, str]:
        """Vega would draw anything else in black, or not at all."""
        names = alt.ColorName.resolve_references()["enum"]
        for name, colour in colours.items():
            if not _COLOUR.fullmatch(colour.lower()) and colour.lower() not in names:
                like = f"#{colour}" if _COLOUR.fullmatch(f"#{colour.lower()}") else "#0072B2"
                raise ValueError(f"{name} has {colour!r}, which is no colour. Write it as {like!r}")
        return colours

    @classmethod
    def named(cls, name: "str | Path | Style") -> "Style":
        """The style `paper`, or the one in a TOML file."""
        if isinstance(name, Style) or name == "paper":
            return name if isinstance(name, Style) else cls()
        try:
            settings = tomllib.loads(Path(name).read_text("utf-8-sig"))
            return cls(**{key.replace("colors", "colours"): x for key, x in settings.items()})
        except OSError as error:
            problem = f"{name} cannot be read: {error.strerror}"
            raise InputError(f"a style is `paper` or a TOML file, and {problem}") from None
        except ValidationError as error:
            first = error.errors()[0]
            place, problem = ".".join(map(str, first["loc"])), first["msg"]
            if first["type"] == "extra_forbidden":
                problem = f"unknown key. The keys are {', '.join(cls.model_fields)}"
            raise InputError(f"{name}: {place}: {problem.removeprefix('Value error, ')}") from None
        except ValueError as error:
            raise InputError(f"{name}: {error}") from None


def colour_key(name: object, style: Style) -> str | None:
    """The key in `colours` for a series: its name or its label, less any details in brackets."""
    names = (str(name), Wording(style.labels).relabelled(str(name)))
    keys = (key for key in style.colours for x in names if f"{x} (".startswith(f"{key} ("))
    return max(keys, key=len, default=None)


def _recoloured(node: Any, style: Style) -> Any:
    if isinstance(node, list):
        return [_recoloured(part, style) for part in node]
    if not isinstance(node, dict):
        return node
    if isinstance(node.get("domain"), list) and str((node.get("range") or [""])[0])[:1] == "#":
        keys = (colour_key(name, style) or "" for name in node["domain"])
        pairs = zip(keys, node["range"], strict=False)
        return node | {"range": [style.colours.get(key, old) for key, old in pairs]}
    return {key: x if key in _DATA else _recoloured(x, style) for key, x in node.items()}


def _resized(node: Any, shrink: float, smallest: float, columns: int) -> Any:
    """Panels narrower by `shrink`, legends of at most `columns`, and no text under `smallest`."""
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
    """With each x title in lines that fit its panel, so that neighbours do not run together."""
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


def _too_large(style: Style) -> InputError:
    page = f"{style.width:g} inches with text of {style.font_size:g} points"
    return InputError(f"this figure does not fit {page}. Draw less, or set a wider style")


def styled(spec: dict[str, Any], style: Style, wording: Wording) -> tuple[dict[str, Any], str]:
    """The spec without its title and caption, and its SVG. Panels shrink before text does."""
    spec = with_texts(_recoloured(_with_font(spec, style.font), style), wording.name)
    room, smallest = style.width * PIXELS_AN_INCH, style.font_size * PIXELS_AN_INCH / 72 + 0.02
    if own_size := spec.get("usermeta", {}).get(theme.RIGID):
        svg = theme.picture(spec)
        if own_size * (factor := room / _width_of(svg)) < smallest:
            raise _too_large(style)
        return spec, scaled(svg, min(factor, max(1, smallest / own_size)))
    shrink, columns, last_width = 1.0, 4, float("inf")
    for _ in range(_TRIES):
        fitted = _titles_wrapped(_resized(spec, shrink, smallest, columns), max(smallest, 11))
        svg = theme.picture(fitted)
        if (width := _width_of(svg)) <= room:
            return fitted, svg
        is_the_legend = width > last_width - 0.3 * (last_width - room)  # that does not fit
        if is_the_legend and columns > 1:
            columns, last_width = columns - 1, float("inf")
        else:
            shrink, last_width = shrink * (room / width) ** 1.25 - 0.005, width
    # What cannot be narrowed further is scaled down whole, with larger text to make up for that.
    for _ in range(_TRIES):
        needed = smallest * width / room
        fitted = _titles_wrapped(_resized(spec, shrink, 1.03 * needed, columns), max(needed, 11))
        svg = theme.picture(fitted)
        if smallest * (width := _width_of(svg)) / room <= 1.03 * needed:
            return fitted, scaled(svg, room / width)
    raise _too_large(style)


def scaled(svg: str, factor: float) -> str:
    """The same drawing at another size."""
    head, _, rest = svg.partition(">")
    sizes = r' (width|height)="([\d.]+)"'
    head = re.sub(sizes, lambda size: f' {size[1]}="{float(size[2]) * factor:.6g}"', head)
    return f"{head}>{rest}"
