"""Format files in upstream's YAML schema: reading them, and telling what they can express."""

import json
import re
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from pathlib import Path
from string import Template
from typing import Any

import yaml

from statebench_lite.errors import MAX_FORMAT_BYTES, MAX_NESTING, InputError, check_choice, unknown
from statebench_lite.records import Row, canonical_json, digest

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
FILLER_LEVELS = ("easy", "medium", "hard")
STATEMENT_TEMPLATES = ("assign_constant", "assign_reference", "assign_increment")  # by kind
_FOLDER = Path(__file__).parent / "formats"
_ANYWHERE = {"num_variables", "num_values", "num_assignments", "complexity", "query_count", "query_variables"}
_IN_FILLER = {"filler_index", "filler_dots", "filler_text", "variable", "value"}
_PLACEHOLDERS = {
    "task_description": set(),
    "assign_constant": {"target", "value"},
    "assign_reference": {"target", "source"},
    "assign_increment": {"target", "delta", "modulus"},
    "answer_prompt": set(),
    "state_assertion": {"variable", "value"},
    **{f"filler_{level}": _IN_FILLER for level in FILLER_LEVELS},
}
_BLOCKS = ["task_description", "program", "answer_prompt"]
_SEPARATORS = {"block_separator": "\n\n", "instruction_separator": " ", "completion_separator": " "}
# The numeric built-in formats go on past their lists, so that any size of trace has a format.
_FURTHER_NAMES = {"integer-code": "v{}", "spreadsheet-cells": "cell A{}"}


@dataclass(frozen=True)
class Vocabulary:
    """The words for one trace's registers (TMP last) and values."""

    names: tuple[str, ...]
    values: tuple[str, ...]

    def register(self, name: str) -> int:
        check_choice("variable", name, self.names)
        return self.names.index(name)

    def value(self, index: int) -> str:
        return self.values[index] if index >= 0 else ""


@dataclass(eq=False)
class Format:
    """A checked format file. In `spec`, defaults are filled in and every template is a list of variants."""

    spec: Row
    built_in: bool = False
    memo: dict[Any, Any] = field(default_factory=dict, repr=False)

    @property
    def name(self) -> str:
        return self.spec["name"]

    @cached_property
    def config_hash(self) -> str:
        return digest(canonical_json(self.spec), size=20)

    @property
    def reference(self) -> str | Row:
        """What a recipe keeps: a built-in name, or the whole of a user's file, which may not be there later."""
        return self.name if self.built_in else self.spec

    @cached_property
    def draws_vocabulary(self) -> bool:
        words = self.spec["vocabulary"]
        return words["variable_selection"] != "prefix" or words["value_selection"] != "prefix"

    @cached_property
    def has_variants(self) -> bool:
        return any(len(self.variants(name)) > 1 for name in _PLACEHOLDERS)

    @cached_property
    def corpus(self) -> list[str]:
        """The sentences that `$filler_text` runs through."""
        if not self.spec["filler_corpus_path"]:
            return []
        path = _FOLDER / self.spec["filler_corpus_path"]  # a user's path is absolute by now
        return re.split(r"(?<=[.!?]) ", " ".join(_read_text(path, "filler corpus").split()))

    def variants(self, template: str) -> list[Row]:
        return self.spec["templates"][template] or []

    def names(self, count: int) -> list[str]:
        """The pool of variable names, extended to `count` where the format allows."""
        listed = self.spec["vocabulary"]["variables"]
        pattern = self._further_names()
        return listed + [pattern.format(i + 1) for i in range(len(listed), count)] if pattern else listed

    def values(self, count: int) -> list[str]:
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
            return f"has only {len(self.names(0))} variable names, and the trace needs {num_variables}"
        if not drawn_values and len(self.values(num_values)) < num_values:
            return f"has only {len(self.values(num_values))} values, and the trace needs {num_values}"
        if family == "periodic" and not self.variants("assign_reference"):
            return "cannot express the periodic family: it has no copy statement"
        if family == "solvable" and not self.variants("assign_increment"):
            return "cannot express the solvable family: it has no increment statement"
        if family == "solvable" and (drawn_values or self.values(num_values) != [str(i) for i in range(num_values)]):
            return f"cannot express the solvable family: its values do not read 0 to {num_values - 1}"
        return None

    def require(self, family: str, num_variables: int, num_values: int) -> None:
        if obstacle := self.obstacle(family, num_variables, num_values):
            able = [name for name in BUILT_IN if not load_format(name).obstacle(family, num_variables, num_values)]
            raise InputError(f"the format {self.name!r} {obstacle}. Use {' or '.join(able[:2])}")


class _TextLoader(yaml.SafeLoader):
    """Keeps `no`, `on` and `007` as the words they are. Only null and merge keys are recognised."""


_TextLoader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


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
    spec = _read_spec(path)
    if spec["filler_corpus_path"]:
        spec["filler_corpus_path"] = _find_corpus(path, spec["filler_corpus_path"])
    return Format(spec)


@cache
def _built_in(name: str) -> Format:
    return Format(_read_spec(_FOLDER / f"{name}.yaml"), built_in=True)


@lru_cache(16)
def _from_recipe(spec: str) -> Format:
    return Format(json.loads(spec))


def _find_corpus(format_file: Path, corpus: str) -> str:
    """Upstream's files may name their corpus from the top of their repository, so look upwards too."""
    places = [folder / corpus for folder in format_file.resolve().parents]
    return str(next((place for place in places if place.is_file()), places[0]))


def _read_text(path: Path, what: str) -> str:
    try:
        if path.stat().st_size > MAX_FORMAT_BYTES:
            raise InputError(f"{path}: a {what} may have at most {MAX_FORMAT_BYTES >> 20} MB")
        data = path.read_bytes()
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8. Save the {what} as UTF-8") from None


def _read_spec(path: Path) -> Row:
    text = _read_text(path, "format file")
    try:
        return _checked_spec(yaml.load(text, _TextLoader))
    except RecursionError:
        raise InputError(f"{path}: nested more than {MAX_NESTING} levels deep") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path}: {error}") from None


def _section(value: Any, name: str, keys: list[str]) -> Row:
    if not isinstance(value, dict):
        raise InputError(f"{name} must be a mapping with the keys {', '.join(keys)}")
    for key in value:
        check_choice(f"key in {name}", key, keys)
    return value


def _text(value: Any, name: str, allowed: tuple[str, ...] = ()) -> str:
    if not isinstance(value, str):
        raise InputError(f"{name} must be text" if value is not None else f"{name} is missing")
    if "\0" in value or "\1" in value:  # rendering marks its slots with these
        raise InputError(f"{name} holds the control character 0 or 1")
    if allowed:
        check_choice(name, value, allowed)
    return value


def _words(value: Any, name: str) -> list[str]:
    if not isinstance(value, list):
        raise InputError(f"{name} must be a list")
    words = [_text(word, f"each entry of {name}") for word in value]
    if len(set(words)) < len(words) or "" in words:
        raise InputError(f"{name} has an empty or repeated entry")
    return words


def _variants(value: Any, name: str) -> list[Row] | None:
    if value is None:
        return None
    listed = [{"text": value}] if isinstance(value, str) else _section(value, name, ["choices"]).get("choices")
    if not isinstance(listed, list) or not listed:
        raise InputError(f"{name}.choices must be a list of text and weight")
    variants = []
    for entry in listed:
        text = _text(_section(entry, f"{name}.choices", ["text", "weight"]).get("text"), f"{name}.text")
        weight = _text(entry.get("weight", "1"), f"{name}.weight")
        if not re.fullmatch(r"\d*\.?\d+(e-?\d{1,2})?", weight) or not float(weight):
            raise InputError(f"{name}.weight must be a positive number, not {weight!r}")
        if not Template(text).is_valid():
            raise InputError(f"{name} has a stray $. Write $$ for a dollar sign")
        for placeholder in Template(text).get_identifiers():
            check_choice(f"placeholder in {name}", placeholder, sorted(_PLACEHOLDERS[name] | _ANYWHERE))
        variants.append({"text": text, "weight": float(weight)})
    return variants


def _checked_spec(document: Any) -> Row:
    keys = ["schema_version", "name", "renderer", "filler_corpus_path", "vocabulary", "templates", "layout"]
    top = _section(document, "a format file", keys)
    _text(top.get("schema_version", "1"), "schema_version", ("1",))
    _text(top.get("renderer", "template"), "renderer", ("template",))
    keys = ["variables", "temporary_variable", "values", "variable_selection", "value_selection"]
    words = _section(top.get("vocabulary"), "vocabulary", keys)
    templates = _section(top.get("templates"), "templates", list(_PLACEHOLDERS))
    layout = _section(top.get("layout") or {}, "layout", ["prompt_blocks", *_SEPARATORS, "trailing_newline"])
    variables = _words(words.get("variables"), "vocabulary.variables")
    temporary = _text(words.get("temporary_variable", "TMP"), "vocabulary.temporary_variable")
    if temporary in variables:
        raise InputError(f"vocabulary.temporary_variable {temporary!r} is also among the variables")
    for name in ("assign_constant", "state_assertion"):
        if templates.get(name) is None:
            raise InputError(f"templates.{name} is missing")
    blocks = _words(layout.get("prompt_blocks", _BLOCKS), "layout.prompt_blocks")
    if "program" not in blocks:
        raise InputError("layout.prompt_blocks must include program")
    newline = _text(layout.get("trailing_newline", "false"), "layout.trailing_newline").lower()
    yes, no = ("true", "yes", "on"), ("false", "no", "off")
    corpus = top.get("filler_corpus_path")
    return {
        "name": _text(top.get("name"), "name"),
        "filler_corpus_path": corpus and _text(corpus, "filler_corpus_path"),
        "vocabulary": {
            "variables": variables,
            "temporary_variable": temporary,
            "values": _words(words.get("values") or [], "vocabulary.values"),
            **{
                key: _text(words.get(key, "prefix"), key, ("prefix", other))
                for key, other in (
                    ("variable_selection", "sample-without-replacement"),
                    ("value_selection", "random-seven-digit"),
                )
            },
        },
        "templates": {name: _variants(templates.get(name), name) for name in _PLACEHOLDERS},
        "layout": {
            "prompt_blocks": [_text(block, "prompt block", tuple(_BLOCKS)) for block in blocks],
            "trailing_newline": _text(newline, "layout.trailing_newline", yes + no) in yes,
            **{key: _text(layout.get(key, default), f"layout.{key}") for key, default in _SEPARATORS.items()},
        },
    }
