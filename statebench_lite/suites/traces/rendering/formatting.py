"""Formats: finding one, its words and templates, and what it can express."""

import json
import re
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

from statebench_lite.errors import InputError, check_choice, unknown
from statebench_lite.files import read_text
from statebench_lite.records import Row, canonical_json, digest, without_home
from statebench_lite.suites.traces.rendering.format_file import PLACEHOLDERS, read_spec

DEFAULT_FORMAT = "integer-code-modular"
BUILT_IN = (
    "integer-code-modular",
    "integer-code",
    "spreadsheet-cells-modular",
    "spreadsheet-cells",
    "cube-painting",
    "status-lights",
    "people-in-rooms",
    "ruler",
)
STATEMENT_TEMPLATES = ("assign_constant", "assign_reference", "assign_increment")  # by kind
_FOLDER = Path(__file__).parent.parent / "formats"
# The numeric built-in formats go on past their lists, so that any size of trace has a format.
_FURTHER_NAMES = {"integer-code": "v{}", "spreadsheet-cells": "cell A{}"}


@dataclass(frozen=True)
class Vocabulary:
    """The words for one trace's registers (TMP last) and values."""

    names: tuple[str, ...]
    values: tuple[str, ...]

    def register(self, name: str) -> int:
        """The register that has this name. An unknown name is refused."""
        check_choice("variable", name, self.names)
        return self.names.index(name)

    def value(self, index: int) -> str:
        """The word for a value, and nothing for a register that is unset."""
        return self.values[index] if index >= 0 else ""


@dataclass(eq=False)
class Format:
    """A checked format file.

    In `spec`, defaults are filled in and every template is a list of variants.
    """

    spec: Row
    built_in: bool = False
    memo: dict[Any, Any] = field(default_factory=dict, repr=False)

    @property
    def name(self) -> str:
        return self.spec["name"]

    @cached_property
    def config_hash(self) -> str:
        """A hash of the whole spec, so that an edited format gives new item ids."""
        return digest(canonical_json(self.spec), size=20)

    @property
    def reference(self) -> str | Row:
        """What a recipe keeps: a built-in name, or the whole of a user's file, which may vanish."""
        return self.name if self.built_in else self.spec

    @cached_property
    def draws_vocabulary(self) -> bool:
        """Whether names or values are drawn anew for each trace."""
        words = self.spec["vocabulary"]
        return words["variable_selection"] != "prefix" or words["value_selection"] != "prefix"

    @cached_property
    def has_variants(self) -> bool:
        """Whether any template has several wordings to draw from."""
        return any(len(self.variants(name)) > 1 for name in PLACEHOLDERS)

    @cached_property
    def corpus(self) -> list[str]:
        """The sentences that `$filler_text` runs through."""
        if not self.spec["filler_corpus_path"]:
            return []
        # A user's path is absolute by now.
        path = _FOLDER / Path(self.spec["filler_corpus_path"]).expanduser()
        return re.split(r"(?<=[.!?]) ", " ".join(read_text(path, "filler corpus").split()))

    def variants(self, template: str) -> list[Row]:
        """A template's wordings with their weights. Empty if the format lacks it."""
        return self.spec["templates"][template] or []

    def names(self, count: int) -> list[str]:
        """The pool of variable names, extended to `count` where the format allows."""
        listed = self.spec["vocabulary"]["variables"]
        pattern = self._further_names()
        if not pattern:
            return listed
        return listed + [pattern.format(i + 1) for i in range(len(listed), count)]

    def values(self, count: int) -> list[str]:
        """The first `count` values, continued by counting where the format allows."""
        listed = self.spec["vocabulary"]["values"]
        if self._further_names() and count > len(listed):
            return [str(int(listed[0]) + i) for i in range(count)]
        return listed[:count]

    def _further_names(self) -> str | None:
        return _FURTHER_NAMES.get(self.name.removesuffix("-modular")) if self.built_in else None

    def obstacle(self, family: str, num_variables: int, num_values: int) -> str | None:
        """Why this format cannot write such a trace, or None if it can."""
        key = (family, num_variables, num_values)
        if key not in self.memo:
            self.memo[key] = self._find_obstacle(*key)
        return self.memo[key]

    def _find_obstacle(self, family: str, num_variables: int, num_values: int) -> str | None:
        drawn_values = self.spec["vocabulary"]["value_selection"] != "prefix"
        if len(self.names(num_variables)) < num_variables:
            return (
                f"has only {len(self.names(0))} variable names, and the trace needs {num_variables}"
            )
        if not drawn_values and len(self.values(num_values)) < num_values:
            return (
                f"has only {len(self.values(num_values))} values, and the trace needs {num_values}"
            )
        if family == "periodic" and not self.variants("assign_reference"):
            return "cannot express the periodic family: it has no copy statement"
        if family == "solvable" and not self.variants("assign_increment"):
            return "cannot express the solvable family: it has no increment statement"
        if family == "solvable" and (
            drawn_values or self.values(num_values) != [str(i) for i in range(num_values)]
        ):
            return (
                f"cannot express the solvable family: its values do not read 0 to {num_values - 1}"
            )
        return None

    def require(self, family: str, num_variables: int, num_values: int) -> None:
        """Refuses a trace that this format cannot write, and names formats that can."""
        if obstacle := self.obstacle(family, num_variables, num_values):
            able = [
                name
                for name in BUILT_IN
                if not load_format(name).obstacle(family, num_variables, num_values)
            ]
            raise InputError(f"the format {self.name!r} {obstacle}. Use {' or '.join(able[:2])}")


def load_format(format: "str | Path | Row | Format") -> Format:
    """A built-in format by name, a YAML file by path, or the spec that a recipe kept."""
    if isinstance(format, Format):
        return format
    if isinstance(format, dict):
        return _from_recipe(canonical_json(format))
    if format in BUILT_IN:
        return _built_in(format)
    path = Path(format)
    if path.suffix.lower() not in (".yaml", ".yml") and not path.is_file():
        raise unknown("format", str(format), [*BUILT_IN, "FILE.yaml"])
    spec = read_spec(path)
    if spec["filler_corpus_path"]:
        spec["filler_corpus_path"] = without_home(_find_corpus(path, spec["filler_corpus_path"]))
    return Format(spec)


@cache
def _built_in(name: str) -> Format:
    return Format(read_spec(_FOLDER / f"{name}.yaml"), built_in=True)


@lru_cache(16)
def _from_recipe(spec: str) -> Format:
    return Format(json.loads(spec))


def _find_corpus(format_file: Path, corpus: str) -> str:
    """Upstream's files may name their corpus from the top of their repository, so look up too."""
    places = [folder / corpus for folder in format_file.resolve().parents]
    return str(next((place for place in places if place.is_file()), places[0]))
