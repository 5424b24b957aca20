"""Reads and checks a format file in upstream's YAML schema."""

from pathlib import Path
from string import Template
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from statebench_lite.errors import MAX_NESTING, InputError, check_choice
from statebench_lite.files import read_text
from statebench_lite.records import Row

FILLER_LEVELS = ("easy", "medium", "hard")
_ANYWHERE = {
    "num_variables",
    "num_values",
    "num_assignments",
    "complexity",
    "query_count",
    "query_variables",
}
_IN_FILLER = {"filler_index", "filler_dots", "filler_text", "variable", "value"}
PLACEHOLDERS = {
    "task_description": set(),
    "assign_constant": {"target", "value"},
    "assign_reference": {"target", "source"},
    "assign_increment": {"target", "delta", "modulus"},
    "answer_prompt": set(),
    "state_assertion": {"variable", "value"},
    **{f"filler_{level}": _IN_FILLER for level in FILLER_LEVELS},
}


def _without_slot_marks(text: str) -> str:
    if "\0" in text or "\1" in text:  # rendering marks its slots with these
        raise InputError("it holds the control character 0 or 1")
    return text


def _distinct(words: list[str]) -> list[str]:
    if len(set(words)) < len(words) or "" in words:
        raise InputError("it has an empty or repeated entry")
    return words


Text = Annotated[str, AfterValidator(_without_slot_marks)]
Words = Annotated[list[Text], AfterValidator(_distinct)]
Block = Literal["task_description", "program", "answer_prompt"]


class _Section(BaseModel):
    model_config = ConfigDict(defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        """A mistyped key gets a suggestion, and one that is left empty gets its default."""
        if not isinstance(given, dict):
            raise InputError(f"it must be a mapping with the keys {', '.join(cls.model_fields)}")
        for key in given:
            check_choice("key", key, cls.model_fields)
        return {key: value for key, value in given.items() if value is not None}


class _Vocabulary(_Section):
    variables: Words
    temporary_variable: Text = "TMP"
    values: Words = []
    variable_selection: Literal["prefix", "sample-without-replacement"] = "prefix"
    value_selection: Literal["prefix", "random-seven-digit"] = "prefix"

    @model_validator(mode="after")
    def _temporary_is_apart(self) -> Self:
        if self.temporary_variable in self.variables:
            raise InputError(
                f"temporary_variable {self.temporary_variable!r} is also among the variables"
            )
        return self


class _Variant(_Section):
    text: Text
    weight: float = Field(default=1.0, gt=0, allow_inf_nan=False)


class _Template(_Section):
    choices: list[_Variant] = Field(min_length=1)


class _Layout(_Section):
    prompt_blocks: Annotated[list[Block], AfterValidator(_distinct)] = [
        "task_description",
        "program",
        "answer_prompt",
    ]
    trailing_newline: bool = False
    block_separator: Text = "\n\n"
    instruction_separator: Text = " "
    completion_separator: Text = " "

    @model_validator(mode="after")
    def _has_program(self) -> Self:
        if "program" not in self.prompt_blocks:
            raise InputError("prompt_blocks must include program")
        return self


class _FormatFile(_Section):
    schema_version: Literal["1"] = "1"
    renderer: Literal["template"] = "template"
    name: Text
    filler_corpus_path: Text | None = None
    vocabulary: _Vocabulary
    templates: dict[str, _Template | None]
    layout: _Layout = Field(default_factory=_Layout)

    @field_validator("templates", mode="before")
    @classmethod
    def _text_is_one_variant(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {
            name: {"choices": [{"text": own}]} if isinstance(own, str) else own
            for name, own in given.items()
        }

    @model_validator(mode="after")
    def _templates_can_be_filled(self) -> Self:
        for name in ("assign_constant", "state_assertion"):
            if not self.templates.get(name):
                raise InputError(f"templates.{name} is missing")
        for name, template in self.templates.items():
            check_choice("key in templates", name, PLACEHOLDERS)
            variants = template.choices if template else []
            for text in (Template(variant.text) for variant in variants):
                if not text.is_valid():
                    raise InputError(f"{name} has a stray $. Write $$ for a dollar sign")
                for placeholder in text.get_identifiers():
                    known = sorted(PLACEHOLDERS[name] | _ANYWHERE)
                    check_choice(f"placeholder in {name}", placeholder, known)
        return self


class _TextLoader(yaml.SafeLoader):
    """Keeps `no`, `on` and `007` as the words they are. Only null and merge keys are recognised."""


_TextLoader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


def read_spec(path: Path) -> Row:
    """The file with its defaults filled in, and every template as a list of variants.

    Item ids are hashes of this.
    """
    text = read_text(path, "format file")
    try:
        checked = _FormatFile.model_validate(yaml.load(text, _TextLoader))
        spec = checked.model_dump(exclude={"schema_version", "renderer"})
    except RecursionError:
        raise InputError(f"{path}: nested more than {MAX_NESTING} levels deep") from None
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ")
        parts = str(path), ".".join(map(str, first["loc"])), problem
        raise InputError(": ".join(filter(None, parts))) from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path}: {error}") from None
    templates = spec["templates"]
    choices = {name: templates.get(name) and templates[name]["choices"] for name in PLACEHOLDERS}
    return spec | {"templates": choices}
