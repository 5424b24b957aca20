"""Fits a figure to a page: its width, its smallest text, and the author's labels and colours."""

import copy
import re
import tomllib
from itertools import product
from pathlib import Path
from typing import Any

import altair as alt
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from statebench_lite.charts import theme
from statebench_lite.charts.looks import recoloured
from statebench_lite.charts.specs import parts, with_texts, with_titles_wrapped
from statebench_lite.charts.wording import Wording
from statebench_lite.errors import InputError
from statebench_lite.files import read_text

PIXELS_AN_INCH = 96
_NARROWEST_PANEL = 60
_TRIES = 8
_TEXT_SIZE = 11  # in pixels, where the theme gives none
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
        if not Path(name).is_file():
            raise InputError(f"a style is `paper` or a TOML file, and {name} is neither")
        text = read_text(Path(name), "style")
        try:
            settings = tomllib.loads(text)
            return cls(**{key.replace("colors", "colours"): x for key, x in settings.items()})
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


def _dressed(spec: dict[str, Any], style: Style) -> dict[str, Any]:
    """Without its title, and in the style's font and colours."""
    spec = copy.deepcopy({key: part for key, part in spec.items() if key != "title"})
    config = spec["config"] = spec.get("config", {}) | {"padding": 2}
    for part, key in product(("axis", "legend"), ("labelFontSize", "titleFontSize")):
        config.setdefault(part, {}).setdefault(key, _TEXT_SIZE)
    config.setdefault("text", {}).setdefault("fontSize", _TEXT_SIZE)
    if style.font:  # the exporter drops text in a font that it lacks, so ours stands behind it
        config["font"] = f"{style.font}, {theme.FONT}"
    for scale in parts(spec):
        if isinstance(scale.get("domain"), list) and str(scale.get("range")).startswith("['#"):
            keys = (colour_key(name, style) or "" for name in scale["domain"])
            scale["range"] = recoloured(scale["range"], list(map(style.colours.get, keys)))
    return spec


def _resized(spec: dict[str, Any], shrink: float, smallest: float, columns: int) -> dict[str, Any]:
    """Panels narrower by `shrink`, legends of at most `columns`, and no text under `smallest`."""
    spec = copy.deepcopy(spec)
    for part in parts(spec):
        for key in (key for key in part if key.lower().endswith("fontsize")):
            part[key] = part[key] if isinstance(part[key], dict) else max(part[key], smallest)
        if isinstance(part.get("width"), int | float) and part["width"] > _NARROWEST_PANEL:
            part["width"] = max(_NARROWEST_PANEL, int(part["width"] * shrink))
        if "columns" in (legend := part.get("legend") or {}):
            legend["columns"] = min(legend["columns"], columns)
    return with_titles_wrapped(spec, max(smallest, _TEXT_SIZE))


def _width_of(svg: str) -> float:
    return float(re.findall(r'<svg[^>]* width="([\d.]+)"', svg)[0])


def narrowed(spec: dict[str, Any], room: float, smallest: float = 0) -> tuple[dict[str, Any], str]:
    """The spec and its SVG, with panels and legends narrowed to `room` pixels if they can be."""
    shrink, columns, last_width = 1.0, 4, float("inf")
    for _ in range(_TRIES):
        fitted = _resized(spec, shrink, smallest, columns)
        svg = theme.picture(fitted)
        if (width := _width_of(svg)) <= room or (width >= last_width and columns == 1):
            break
        is_the_legend = width > last_width - 0.3 * (last_width - room)  # that does not fit
        if is_the_legend and columns > 1:
            columns, last_width = columns - 1, float("inf")
        else:
            shrink, last_width = shrink * (room / width) ** 1.25 - 0.005, width
    return fitted, svg


def _too_large(style: Style) -> InputError:
    page = f"{style.width:g} inches with text of {style.font_size:g} points"
    return InputError(f"this figure does not fit {page}. Draw less, or set a wider style")


def styled(spec: dict[str, Any], style: Style, wording: Wording) -> tuple[dict[str, Any], str]:
    """The spec without its title and caption, and its SVG. Panels shrink before text does."""
    spec = with_texts(with_titles_wrapped(_dressed(spec, style), 0), wording.name)
    room, smallest = style.width * PIXELS_AN_INCH, style.font_size * PIXELS_AN_INCH / 72 + 0.02
    if own_size := spec.get("usermeta", {}).get(theme.RIGID):
        svg = theme.picture(spec)
        if own_size * (factor := room / _width_of(svg)) < smallest:
            raise _too_large(style)
        return spec, scaled(svg, min(factor, max(1, smallest / own_size)))
    spec, svg = narrowed(spec, room, smallest)
    if (width := _width_of(svg)) <= room:
        return spec, svg
    # What cannot be narrowed further is scaled down whole, with larger text to make up for that.
    for _ in range(_TRIES):
        needed = 1.03 * smallest * width / room
        svg = theme.picture(fitted := _resized(spec, 1, needed, 4))
        if smallest * (width := _width_of(svg)) / room <= needed:
            return fitted, scaled(svg, room / width)
    raise _too_large(style)


def scaled(svg: str, factor: float) -> str:
    """The same drawing at another size."""
    head, _, rest = svg.partition(">")
    sizes = r' (width|height)="([\d.]+)"'
    head = re.sub(sizes, lambda size: f' {size[1]}="{float(size[2]) * factor:.6g}"', head)
    return f"{head}>{rest}"
