"""Reading and rewriting a finished Vega-Lite spec."""

import json
import re
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

from statebench_lite.records import Row

_TEXT_KEYS = ("title", "subtitle", "text", "equal", "datum", "values")
_LIST_KEYS = ("domain", "sort", "oneOf")
_EXPRESSION_KEYS = ("labelExpr", "filter", "calculate")
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|(?<!\[)'([^'\\]*)'|\['[^']*'""")
_LOOKUP = "[datum.value]"  # how the expression for a panel's heading ends
_LETTER_WIDTH, _BOLD_WIDTH = 0.5, 0.62  # in units of the font's size


def parts(node: Any) -> Iterator[Row]:
    """Every dictionary in a spec, but for its data."""
    if isinstance(node, dict):
        yield node
        node = [part for key, part in node.items() if key not in ("datasets", "data", "params")]
    for part in node if isinstance(node, list) else ():
        yield from parts(part)


def with_texts(node: Any, change: Callable[[str], str], key: str = "") -> Any:
    """A spec with `change` applied to its data and titles, and to whatever refers to those."""
    if isinstance(node, dict):
        is_data = key in ("datasets", "values")
        return {
            name: with_texts(part, change, "values" if is_data else name)
            for name, part in node.items()
        }
    if isinstance(node, list):
        return [with_texts(part, change, "text" if key in _LIST_KEYS else key) for part in node]
    if not isinstance(node, str):
        return node

    def quoted(found: re.Match[str]) -> str:
        text = json.loads(found[0]) if found[0][0] == '"' else found[1]
        return found[0] if text is None else json.dumps(change(text))

    if key in _EXPRESSION_KEYS:
        return _QUOTED.sub(quoted, node)
    return change(node) if key in _TEXT_KEYS else node


def with_titles_wrapped(spec: Row, size: float = 11) -> Row:
    """Breaks each panel's headings and x title into lines that fit it, so that none overprint.

    It is done in place, and can be done again for another width. A `size` of 0 joins the lines.
    """

    def lines(text: str | list[str], room: float, letter: float) -> str | list[str]:
        text = text if isinstance(text, str) else "".join(text)
        most = max(8, int(room / letter)) if size else len(text) + 1
        # A word is broken only where it would reach the next panel.
        is_long = any(len(word) > most + 2 for word in text.split())
        broken = textwrap.wrap(text, most, break_long_words=is_long, break_on_hyphens=is_long)
        # Each line keeps its closing space, which is not drawn, so that they can be joined again.
        broken = [f"{line} " if f"{line} " in text else line for line in broken]
        return broken if len(broken) > 1 else text

    for whole in (part for part in parts(spec) if _LOOKUP in str(part.get("facet"))):
        facet, panel = whole["facet"], whole["spec"]
        rooms = [(facet, "width"), (facet.get("column"), "width"), (facet.get("row"), "height")]
        for channel, side in rooms:
            header = (channel or {}).get("header") or {}
            if header.get("labelExpr", "").endswith(_LOOKUP):
                room = panel[side] if isinstance(panel.get(side), int) else 130
                texts = json.loads(header["labelExpr"].removesuffix(_LOOKUP))
                broken = [lines(text, room + 10, _BOLD_WIDTH * max(size, 12)) for text in texts]
                header["labelExpr"] = json.dumps(broken) + _LOOKUP
        for x in (part["encoding"].get("x", {}) for part in parts(panel) if "encoding" in part):
            if x.get("title") and isinstance(panel.get("width"), int):
                x["title"] = lines(x["title"], panel["width"] + 6, _LETTER_WIDTH * size)
    return spec


def legend_names(spec: Row) -> list[list[str]]:
    """Each list of names that a spec shows in a legend, along an axis or over its panels."""
    lists = [x[key] for x in parts(spec) for key in ("domain", "sort") if key in x]
    expressions = (x["labelExpr"] for x in parts(spec) if "labelExpr" in x)
    lists += [re.findall(r'"((?:[^"\\]|\\.)*)"', expression) for expression in expressions]
    return [[x for x in names if isinstance(x, str)] for names in lists if isinstance(names, list)]
