"""A figure's words as a paper prints them: the author's labels, and no hashes or `(measured)`."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from statebench_lite.errors import InputError

_HASH = re.compile(
    r"\b(?:(?:code|revision|server|weights|hooks)=|\w+=(?=\d*[a-f]))[0-9a-f]{7,}(?![\w.-]*\w)"
)
_TEXT_KEYS = ("title", "subtitle", "text", "equal", "datum")
_LIST_KEYS = ("domain", "sort", "oneOf")
_EXPRESSION_KEYS = ("labelExpr", "filter", "calculate")
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|(?<!\[)'([^'\\]*)'|\['[^']*'""")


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
    return change(node) if key in (*_TEXT_KEYS, "values") else node


def legend_names(node: Any) -> list[list[str]]:
    """Each list of names that a spec shows in a legend, along an axis or over its panels."""
    if isinstance(node, list):
        return [names for part in node for names in legend_names(part)]
    if not isinstance(node, dict):
        return []
    lists = [node[key] for key in ("domain", "sort") if isinstance(node.get(key), list)]
    lists += [re.findall(r'"((?:[^"\\]|\\.)*)"', node["labelExpr"])] if "labelExpr" in node else []
    inner = [part for key, part in node.items() if key not in ("datasets", "data")]
    return [[x for x in names if isinstance(x, str)] for names in lists] + legend_names(inner)


def _without(part: str, text: str) -> str:
    """`text` less the pattern `part` where that is an item of a list, and less emptied brackets."""
    for pattern in (f"{part}, ", f"[,;] {part}", f"{part}; ", rf" \({part}\)", f"^{part}$"):
        text = re.sub(pattern, "", text)
    return text


class Wording:
    """Names that differ stay different: a hash that tells two apart is numbered, as `code 2`."""

    def __init__(self, labels: Mapping[str, str], legends: Iterable[list[str]] = ()) -> None:
        self.labels, legends = labels, list(legends)
        self.used: set[str] = set()  # the labels' keys that have been met
        self._numbered: dict[str, str] = {}
        names = [name for legend in legends for name in legend]
        self._telling = {part for name in names for part in _HASH.findall(name)}
        for name in names:
            _HASH.sub(self._number, name)
        self._origins = "measured|imported"  # the caption says those
        if self._merged(legends, self._without_origin):
            self._origins = "measured"
        if shared := self._merged(legends, self.name):
            raise InputError(f"the style's labels give two series the one name {shared!r}")

    @staticmethod
    def _merged(legends: list[list[str]], change: Callable[[str], str]) -> str | None:
        changed = ([change(name) for name in set(legend)] for legend in legends)
        return next((x for names in changed for x in names if names.count(x) > 1), None)

    def _number(self, found: re.Match[str]) -> str:
        key = found[0].partition("=")[0]
        earlier = sum(part.startswith(f"{key}=") for part in self._numbered)
        return self._numbered.setdefault(found[0], f"{key} {earlier + 1}")

    def _without_origin(self, text: str) -> str:
        return re.sub(rf" \((?:{self._origins})\)|(?<=\()(?:{self._origins}), ", "", text)

    def relabelled(self, text: str) -> str:
        """With the author's labels. One for a model also stands for its full name."""
        if not self.labels:
            return text
        keys = "|".join(map(re.escape, sorted(self.labels, key=len, reverse=True)))

        def label(found: re.Match[str]) -> str:
            self.used.add(found[1])
            return self.labels[found[1]]

        return re.sub(rf"(?<![\w/.-])(?:[\w.-]+/)*?({keys})(?![\w+±/-]|\.\w)", label, text)

    def name(self, text: str) -> str:
        """A text inside a figure."""
        return self.relabelled(_HASH.sub(self._number, self._without_origin(text)))

    def prose(self, text: str) -> str:
        """A caption or a table's cell, which keeps only the hashes that a legend has."""
        for part in set(_HASH.findall(text)) - self._telling:
            text = _without(re.escape(part), text)
        return self.name(text)
