"""Items, replies and grades, and the columns of the tables that hold them."""

import hashlib
import json
import os
import re
from dataclasses import dataclass, field
from typing import Any

from statebench_lite.errors import unknown

Row = dict[str, Any]

FAMILIES = ("r-trivial", "aperiodic", "solvable", "periodic")
FAMILY_LABELS = dict(zip(FAMILIES, ("R-trivial", "Aperiodic", "Soluble", "General finite"), strict=True))
STATUSES = ("ok", "unparsed", "abstained", "refused", "truncated", "too_long", "error")
LEFT_OUT = ("too_long", "error")
ARCHITECTURES = {
    "transformer-rope": "Transformer (RoPE)",
    "transformer-nope": "Transformer (NoPE)",
    "hybrid-plus": "Hybrid+",
    "hybrid-pm": "Hybrid±",
    "gdn-plus": "GDN+",
    "gdn-pm": "GDN±",
}
_FAMILY_SPELLINGS = {re.sub("[^a-z]", "", text.lower()): key for key in FAMILIES for text in (key, FAMILY_LABELS[key])}

# Column types are DuckDB's.
CORE_COLUMNS = {
    "item_id": "VARCHAR",
    "source_id": "VARCHAR",
    "suite": "VARCHAR",
    "family": "VARCHAR",
    "format": "VARCHAR",
    "length": "BIGINT",
    "prompt": "VARCHAR",
    "instruction": "VARCHAR",
    "answer": "VARCHAR[]",
    "answer_names": "VARCHAR[]",
    "choices": "VARCHAR[]",
    "correct_choice_index": "BIGINT",
    "recipe": "VARCHAR",
}
MEASURE_COLUMNS = {
    "item_set": "VARCHAR",
    "example_id": "VARCHAR",
    "source_example_id": "VARCHAR",
    "source_instance_id": "VARCHAR",
    "instance_id": "VARCHAR",
    "num_variables": "BIGINT",
    "num_values": "BIGINT",
    "num_assignments": "BIGINT",
    "num_resets": "BIGINT",
    "final_state": "BIGINT[]",
    "final_dependency_lengths": "BIGINT[]",
    "max_dependency_length": "BIGINT",
    "mean_dependency_length": "DOUBLE",
    "modal_dependency_length": "BIGINT",
    "sensitivity_state_count": "BIGINT",
    "sensitivity_output_count": "BIGINT",
    "sensitivity_density": "DOUBLE",
    "sensitivity_coverage": "DOUBLE",
    "mean_live_fanout": "DOUBLE",
    "relevant_statements": "BIGINT",
    "recall_distance": "BIGINT",
    "filler_proportion": "DOUBLE",
    "filler_distraction": "VARCHAR",
    "num_filler_lines": "BIGINT",
    "token_length": "BIGINT",
    "num_people": "BIGINT",
    "irrelevant_share": "DOUBLE",
    "false_belief": "BOOLEAN",
    "wrong_penalty": "DOUBLE",
    "dies_out": "BOOLEAN",
    "cycles": "BOOLEAN",
    "extra": "VARCHAR",
}
ITEM_COLUMNS = CORE_COLUMNS | MEASURE_COLUMNS
RUN_COLUMNS = {"run_id": "VARCHAR", "model": "VARCHAR", "origin": "VARCHAR", "variant": "VARCHAR"}
REPLY_COLUMNS = {
    "mode": "VARCHAR",
    "attempt": "BIGINT",
    "response": "VARCHAR",
    "reasoning": "VARCHAR",
    "lost_at": "BIGINT",
    "logprobs": "DOUBLE[]",
    "choice_tokens": "BIGINT[]",
    "input_tokens": "BIGINT",
    "output_tokens": "BIGINT",
    "reasoning_tokens": "BIGINT",
    "reply_status": "VARCHAR",
    "error": "VARCHAR",
    "their_correct": "BOOLEAN",
}
GRADE_COLUMNS = {
    "status": "VARCHAR",
    "correct": "BOOLEAN",
    "prediction": "VARCHAR[]",
    "choice_index": "BIGINT",
    "parts_correct": "BIGINT",
    "parts_total": "BIGINT",
    "variable_accuracy": "DOUBLE",
    "chance": "DOUBLE",
    "graded_by": "VARCHAR",
}
RESULT_COLUMNS = (
    RUN_COLUMNS
    | {"architecture": "VARCHAR", "trained_on": "VARCHAR", "sample": "BIGINT"}
    | ITEM_COLUMNS
    | REPLY_COLUMNS
    | GRADE_COLUMNS
    | {"replied_at": "DOUBLE", "graded_at": "DOUBLE"}
)
COUNT_COLUMNS = RUN_COLUMNS | {
    **{name: ITEM_COLUMNS[name] for name in ("suite", "family", "format", "length", "num_variables")},
    "mode": "VARCHAR",
    "n": "BIGINT",
    "correct": "BIGINT",
    "chance": "DOUBLE",
    "extra": "VARCHAR",
}


@dataclass
class Item:
    """One question. `recipe` is JSON from which its suite rebuilds it, prompt included."""

    item_id: str
    source_id: str | None = None
    suite: str = "other"
    family: str | None = None
    format: str | None = None
    length: int | None = None
    prompt: str | None = None
    instruction: str | None = None  # follows the prompt when the model writes its answer
    answer: list[str] | None = None
    answer_names: list[str] | None = None
    choices: list[str] | None = None
    correct_choice_index: int | None = None
    recipe: str | None = None
    measures: Row = field(default_factory=dict)

    def row(self) -> Row:
        return {name: getattr(self, name) for name in CORE_COLUMNS} | self.measures

    @classmethod
    def from_row(cls, row: Row) -> "Item":
        core = {name: row[name] for name in CORE_COLUMNS if row.get(name) is not None}
        return cls(**core, measures={name: row[name] for name in MEASURE_COLUMNS if row.get(name) is not None})


@dataclass
class Reply:
    """What a model gave. `reply_status` is how the request ended, before anyone has read the text."""

    mode: str = "generate"
    attempt: int = 1
    response: str | None = None
    logprobs: list[float] | None = None  # summed over each choice's tokens
    choice_tokens: list[int] | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    reply_status: str = "ok"
    error: str | None = None
    their_correct: bool | None = None  # the verdict of the tool that a reply was imported from
    reasoning: str | None = None
    lost_at: int | None = None  # the first statement, counted from 1, after which a network's state was wrong

    @classmethod
    def from_row(cls, row: Row) -> "Reply":
        return cls(**{name: row[name] for name in REPLY_COLUMNS if row.get(name) is not None})


@dataclass
class Grade:
    status: str
    correct: bool | None = False
    prediction: list[str | None] | None = None
    choice_index: int | None = None
    parts_correct: int | None = None
    parts_total: int | None = None
    variable_accuracy: float | None = None
    chance: float | None = None
    graded_by: str = "statebench-lite"


_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def canonical_json(value: Any) -> str:
    return _encode(value)


def digest(*parts: object, size: int = 24) -> str:
    """A hex prefix of SHA-256 over the parts joined with NUL, which is how upstream forms its ids."""
    return hashlib.sha256("\0".join(map(str, parts)).encode(errors="replace")).hexdigest()[:size]


def derive_seed(*parts: object) -> int:
    return int(digest(*parts, size=16), 16)


def known_family(name: str) -> str | None:
    """The stored name of a trace family under any of its spellings, or None for another name."""
    return _FAMILY_SPELLINGS.get(re.sub(r"[\s_-]", "", name.lower()))


def trace_family(name: str) -> str:
    if family := known_family(name):
        return family
    raise unknown("family", name, FAMILIES)


def trained_name(architecture: str, trained_on: str) -> str:
    return f"{architecture} [{trained_on}]"


# The stop reasons of Inspect, OpenAI and Anthropic that mean anything but a finished reply.
STOP_STATUSES = {
    **dict.fromkeys(
        ("max_tokens", "length", "max_output_tokens", "incomplete", "model_context_window_exceeded"), "truncated"
    ),
    **dict.fromkeys(("content_filter", "refusal"), "refused"),
    "model_length": "too_long",
}


def without_secrets(text: str) -> str:
    """Blanks the values of key-like environment variables, and the credentials and queries of URLs."""
    for name, value in os.environ.items():
        if len(value) >= 8 and re.search("KEY|TOKEN|SECRET|PASSWORD", name.upper()):
            text = text.replace(value, "[hidden]")
    return re.sub(r"(https?://)(?:[^\s/@]{1,512}@)?([^\s?'\"]*)(?:\?[^\s'\"]*)?", r"\1\2", text)
