"""A figure's words as a paper prints them: the author's labels, and no hashes."""

import re
from collections.abc import Iterable, Mapping

from statebench_lite.errors import InputError

_HASH = re.compile(
    r"\b(?:(?:code|revision|server|weights|hooks)=|\w+=(?=\d*[a-f]))[0-9a-f]{7,}(?![\w.-]*\w)"
)


class Wording:
    """Names that differ stay different: a hash is numbered, as in `code 2`."""

    def __init__(self, labels: Mapping[str, str], legends: Iterable[list[str]] = ()) -> None:
        self.labels = labels
        self.used: set[str] = set()  # the labels' keys that have been met
        self._numbered: dict[str, str] = {}
        for legend in legends:
            names = [self.name(name) for name in dict.fromkeys(legend)]
            for name in (name for name in names if names.count(name) > 1):
                raise InputError(f"the style's labels give two series the one name {name!r}")

    def _number(self, found: re.Match[str]) -> str:
        key = found[0].partition("=")[0]
        earlier = sum(part.startswith(f"{key}=") for part in self._numbered)
        return self._numbered.setdefault(found[0], f"{key} {earlier + 1}")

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
        """With the author's labels, and its hashes numbered."""
        return self.relabelled(_HASH.sub(self._number, text))
