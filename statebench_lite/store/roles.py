"""What a column that we do not read probably is, going by its name and its values.

These are hints. A column that none of them fits is judged by how it divides the rows.
"""

import re
from collections.abc import Collection
from typing import Literal

from statebench_lite.store.variants import SAMPLE_HEADERS, VARIANT_HEADERS

OUTER = "outer."  # before the name of a field that stands outside the rows
CHECKPOINT = r"(?:step|ckpt|checkpoint|epoch)[-_=]?\d+|\d+(?:\.\d+)?b"
_OF_A_MODEL = re.compile(
    r"(?:(?:n|num|model|train|training|hidden)_)?"
    r"(?:size|params|parameters|layers?|width|step|epochs?|arch|lr|learning_rate)"
    r"|train(?:ing)?_steps|tokens_seen|model(?:_name|_id|_path|_in_file)?|(?:checkpoint|ckpt)_\w+"
    r"|variant|provider|backend|engine|cot|top_[pk]|"
    + "|".join(name for names in VARIANT_HEADERS.values() for name in names)
)
_OF_A_REPEAT = ("run", "rep", "repetition", "attempt", "shard", "fold", "part", "chunk", "worker")
_OF_A_ROW = re.compile(
    r"(?:\w+_)?(?:(?:question|prompt|doc|problem|puzzle|request|response|trace|example|instance)_id|qid|uuid|index"
    r"|idx|row|line|question|query|input|text|label|items|difficulty|category|topic|subject"
    r"|prediction|predicted|pred|answer|response|output|completion|explanation|notes?|comments?"
    r"|correct|parsed|scores?|reward|logprobs?|confidence|loss|acc|accuracy|n|count|total|mean|avg"
    r"|average|stderr|std|low|high|status|error|reason|latency|time|timestamp|date|created|at"
    r"|duration|elapsed|seconds|s|ms|cost|usd|(?<=_)tokens|batch_size|device|limit"
    r"|(?:api)?key|token|secret|password|passwd|auth|authorization|headers|credentials|cookies?)"
)


def role_of(column: str, values: Collection[str]) -> Literal["model", "repeat", "detail"] | None:
    """Whether a column tells models or checkpoints apart, numbers repeats, or describes a row."""
    name = column.rpartition(".")[2]
    if _OF_A_MODEL.fullmatch(name) or all(re.fullmatch(CHECKPOINT, x, re.I) for x in values):
        return "model"
    if name in SAMPLE_HEADERS or (name in _OF_A_REPEAT and all(map(str.isdecimal, values))):
        return "repeat"
    return "detail" if _OF_A_ROW.fullmatch(name) else None


def key_of(column: str) -> str:
    """The column's name in a variant, a report and an option."""
    return re.sub(r"\W", "_", column.removeprefix(OUTER))


def kept_apart(column: str) -> str:
    """What to say of a column that has become a part of the variant without anyone asking."""
    key = key_of(column)
    return (
        f"results that differ in column {key!r} are kept apart, as they may be of different "
        f"models. Load with --set apart={key} if they are, or --set pool={key} to add them up"
    )
