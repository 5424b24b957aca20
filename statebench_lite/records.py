"""Items, replies and grades, and the columns of the tables that hold them."""

import hashlib
import json
import os
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from statebench_lite.errors import unknown

Row = dict[str, Any]

FAMILIES = ("r-trivial", "aperiodic", "solvable", "periodic")
FAMILY_LABELS = dict(
    zip(FAMILIES, ("R-trivial", "Aperiodic", "Soluble", "General finite"), strict=True)
)
TRAINING_LABELS = FAMILY_LABELS | {
    "periodic-curriculum": "General finite, in order",
    "periodic-shuffled": "General finite, shuffled",
    "solvable-strict": "Soluble, strict",
}
STATUSES = ("ok", "unparsed", "abstained", "refused", "truncated", "too_long", "error")
LEFT_OUT = ("too_long", "error")
# A reply's `error`, whatever its status.
CUT_PROMPT = "the server reported far too few input tokens for this prompt"
OUR_GRADER = "statebench-lite"
# Raise it whenever some reply would be read otherwise, so that stores say when `regrade` is due.
GRADER_VERSION = 3
ARCHITECTURES = {
    "transformer-rope": "Transformer (RoPE)",
    "transformer-nope": "Transformer (NoPE)",
    "hybrid-plus": "Hybrid+",
    "hybrid-pm": "Hybrid±",
    "gdn-plus": "GDN+",
    "gdn-pm": "GDN±",
}
_FAMILY_SPELLINGS = {
    re.sub("[^a-z]", "", text.lower()): key
    for key in FAMILIES
    for text in (key, FAMILY_LABELS[key])
}
_ADDRESS = re.compile(
    r"""(?P<scheme>\b[a-z][a-z\d+]{1,15}://)
    (?: [^\s/:@\[]*+ : (?!\d++(?![^/?\#\s'",)])) [^\n@]{0,256}+ @ (?:\S{0,256}@)?  # any password
      | [^\s/?\#]{0,2048} @ )?
    (?P<host>[^\s/?\#'"]*+) (?P<path>[^\s?\#'"]*+) (?:[?\#][^\s'"]*+)?""",
    re.I | re.X,
)
# A part of an address's path that is no token: a short word, a version, or the hash of another.
_PLAIN_PART = re.compile(r"(?:[a-z]{0,12}|v\d[a-z\d]{0,6}|~[0-9a-f]{8})[.,;:)]*")
_KEY_NAME = re.compile("KEY|TOKEN|SECRET|PASSW", re.I)
_LONG_KEY = 8  # characters, from which on a key is not met by chance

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
# Any suite or file may give these. A suite's own measures are in its `Declaration`.
SHARED_MEASURES = {
    "item_set": "VARCHAR",
    "example_id": "VARCHAR",
    "token_length": "BIGINT",
    "extra": "VARCHAR",
}
RUN_COLUMNS = {"run_id": "VARCHAR", "model": "VARCHAR", "origin": "VARCHAR", "variant": "VARCHAR"}
REPLY_COLUMNS = {
    "mode": "VARCHAR",
    "attempt": "BIGINT",
    "response": "VARCHAR",
    "reasoning": "VARCHAR",
    "lost_at": "BIGINT",
    "max_tokens": "BIGINT",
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
    "grader_version": "BIGINT",
}
# What a row of `results` holds apart from its item.
ANSWER_COLUMNS = (
    {"architecture": "VARCHAR", "trained_on": "VARCHAR", "sample": "BIGINT"}
    | REPLY_COLUMNS
    | GRADE_COLUMNS
    | {"replied_at": "DOUBLE", "graded_at": "DOUBLE"}
)
_NOT_MEASURES = frozenset({*CORE_COLUMNS, *RUN_COLUMNS, *ANSWER_COLUMNS})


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
        """The item as a table's row, with a column for each measure."""
        return {name: getattr(self, name) for name in CORE_COLUMNS} | self.measures

    @classmethod
    def from_row(cls, row: Row) -> "Item":
        """From a table's row, whose empty columns keep their defaults."""
        core = {name: row[name] for name in CORE_COLUMNS if row.get(name) is not None}
        measures = {
            name: value
            for name, value in row.items()
            if value is not None and name not in _NOT_MEASURES
        }
        return cls(**core, measures=measures)


@dataclass
class Reply:
    """What a model gave. `reply_status` is how the request ended, before its text has been read."""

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
    lost_at: int | None = None  # the first statement, from 1, that left a network's state wrong
    max_tokens: int | None = None  # the output budget that an API got, once fitted to its context

    @classmethod
    def from_row(cls, row: Row) -> "Reply":
        """From a table's row, whose empty columns keep their defaults."""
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
    graded_by: str = OUR_GRADER
    grader_version: int = GRADER_VERSION


_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def canonical_json(value: Any) -> str:
    """JSON with sorted keys and no spaces, so that equal values hash alike."""
    return _encode(value)


def digest(*parts: object, size: int = 24) -> str:
    """A hex prefix of SHA-256 over the parts joined with NUL, as upstream forms its ids."""
    return hashlib.sha256("\0".join(map(str, parts)).encode(errors="replace")).hexdigest()[:size]


def derive_seed(*parts: object) -> int:
    """A seed of 64 bits that depends on every part."""
    return int(digest(*parts, size=16), 16)


def known_family(name: str) -> str | None:
    """The stored name of a trace family under any of its spellings, or None for another name."""
    return _FAMILY_SPELLINGS.get(re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).lower()))


def trace_family(name: str) -> str:
    """As `known_family`, but another name is refused."""
    if family := known_family(name):
        return family
    raise unknown("family", name, FAMILIES)


def clean_name(name: str) -> str:
    """Less colour codes, invisible characters and odd spaces, which would make a second name."""
    visible = re.sub(
        r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0e-\x1f\x7f-\x9f\xad\u200b\u200e\u200f\u2060\ufeff]",
        "",
        name,
    )
    return " ".join(unicodedata.normalize("NFC", visible).split())


def cut_prompts_warning(count: int) -> str:
    return (
        f"{count:,} replies report far too few input tokens for their prompts, so the server has "
        "probably cut those, as Ollama does. They count as answered. Raise the server's window "
        "(Ollama: OLLAMA_CONTEXT_LENGTH), take the run out with `statebench-lite remove`, and run "
        "it again"
    )


def short_name(model: str) -> str:
    """`hf/EleutherAI/pythia-160m` is `pythia-160m`."""
    return clean_name(model.rpartition("/")[2] or model)


def facts_of(variant: str | None) -> list[str]:
    """The parts of a variant, which are mostly of the form `key=value`."""
    return variant.split(", ") if variant else []


def unshared(facts: list[list[str]]) -> list[list[str]]:
    """Each list of facts, less those that all of them have. What is left tells them apart."""
    shared = set.intersection(*map(set, facts))
    return [[fact for fact in own if fact not in shared] for own in facts]


def trained_name(architecture: str, trained_on: str) -> str:
    return f"{architecture} [{trained_on}]"


def without_home(text: str) -> str:
    """The text with `~` for the user's home folder, whose name is often the user's own."""
    if len((home := Path.home()).parts) < 2:
        return text
    spelled = r"[\\/]+".join(map(re.escape, re.split(r"[\\/]", str(home))))
    return re.sub(rf"(?<![\w.~-]){spelled}(?![\w-]|\.\w)", "~", text)


def _plain_address(found: re.Match[str]) -> str:
    """A hash stands for what may be a token in its path, so that two addresses stay apart."""
    parts = found["path"].split("/")
    path = (x if _PLAIN_PART.fullmatch(x) else f"~{digest(x, size=8)}" for x in parts)
    return found["scheme"] + found["host"] + "/".join(path)


def _secrets_in(address: str) -> set[str]:
    pieces = (re.split("[/:@?&=#]", x) for x in (address, _ADDRESS.sub(_plain_address, address)))
    return set(next(pieces)) - set(next(pieces))


def without_secrets(text: str, address: str = "") -> str:
    """Hides the home folder, the keys in the environment, and all of an address that may be secret.

    A server may repeat a part of its `address` by itself, and that is hidden too.
    """
    keys = _secrets_in(address) | {
        value
        for name, value in os.environ.items()
        if _KEY_NAME.search(name)
        and (len(value) >= _LONG_KEY or re.search("(KEY|TOKEN|SECRET|PASSWORD)$", name, re.I))
    }
    for key in sorted(keys, key=len, reverse=True):
        if len(key) >= _LONG_KEY:
            text = text.replace(key, "[hidden]")
    # A short key is often a word such as `ollama`, and an address must stay what it is.
    short = [re.escape(key) for key in keys if 0 < len(key) < _LONG_KEY] or ["(?!)"]
    either = re.compile(rf"(\w+://\S*)|(?<![^\W_])(?:{'|'.join(short)})(?![^\W_])")
    text = either.sub(lambda found: found[1] or "[hidden]", _ADDRESS.sub(_plain_address, text))
    if "@" in address:  # a client sends these credentials encoded
        text = re.sub(r"\bBasic [\w+/]+=*", "Basic [hidden]", text)
    return without_home(text)
