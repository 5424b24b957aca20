"""Which of a table's headers means which of our columns."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from statebench_lite.errors import InputError, check_choice
from statebench_lite.loading.readers.source import Options, ShapeError
from statebench_lite.store.variants import SAMPLE_HEADERS, VARIANT_HEADERS
from statebench_lite.suites import measure_columns

# Other names for the right answer. `answer` itself may also be the model's.
TRUTHS: tuple[str, ...] = (
    "target",
    "gold",
    "expected",
    "expected_answer",
    "gold_answer",
    "correct_answer",
)
TRUTHS += ("ground_truth", "truth")
# Our column, then other headers that mean it. Our own name wins where a table has both.
_SYNONYMS = {
    "model": ("model_name", "model_id"),
    "item_id": ("id", "custom_id"),
    "example_id": ("native_id",),
    "source_id": ("source_example_id",),
    "suite": ("benchmark",),
    "family": ("complexity", "task"),
    "format": ("formatter",),
    "length": ("num_extra_assignments", "extra_assignments", "context_length", "steps", "events"),
    "response": ("reply", "output", "output_text", "model_output", "raw_response"),
    "reasoning": ("reasoning_content", "thinking"),
    "answer": TRUTHS,
    "correct": ("is_correct", "n_correct", "num_correct"),
    "n": ("total", "n_total", "num_samples"),
    "accuracy": ("acc", "percent_correct"),
    "status": ("finish_reason", "stop_reason"),
    "error": ("error_message",),
    "input_tokens": ("prompt_tokens",),
    "output_tokens": ("completion_tokens",),
    **dict.fromkeys(("chance", "num_choices", "mode", "architecture", "trained_on"), ()),
    **dict.fromkeys(("reasoning_tokens", "lost_at", "variant"), ()),
}
_OURS = {other: name for name, others in _SYNONYMS.items() for other in (name, *others)}
# These also stay in `extra`, and where a table has two of a kind, the first named here is taken.
KEPT_IN_EXTRA = {"sample": SAMPLE_HEADERS, **VARIANT_HEADERS}


@lru_cache(4096)
def plain(header: str) -> str:
    """`Model Name` and `modelName` are `model_name`."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", header).lower()).strip("_")


def known_columns() -> list[str]:
    """The columns that a header or `--column` can name."""
    measures = [
        name for name, kind in measure_columns().items() if "[" not in kind and name not in _OURS
    ]
    return [*_SYNONYMS, *(name for name in measures if name != "extra"), *KEPT_IN_EXTRA]


def ours_for(header: str) -> str | None:
    """The column that a header means, if any."""
    name = plain(header[:100])
    return _OURS.get(name) or (name if name in measure_columns() else None)


def is_length(header: str) -> bool:
    """Whether a header is like `4096` or `4k`."""
    return bool(re.fullmatch(r"\d[\d,. ]{0,14}[km]?", header.strip().lower()))


def recognised(row: Iterable[str], options: Options) -> int:
    """How many of a row's cells look like headers. Columns that are lengths count as one."""
    row, named = list(row), {plain(header) for header in options.columns.values()}
    known = len({plain(cell[:100]) for cell in row if ours_for(cell) or plain(cell[:100]) in named})
    return (
        known + (known > 0 and sum(map(is_length, row)) > 1) + (known > 0 and bool(options.values))
    )


def mapping(headers: Sequence[str], overrides: dict[str, str]) -> dict[str, str]:
    """Our column -> the table's header."""
    mapped = {}
    for ours, theirs in overrides.items():
        check_choice("column", ours, known_columns())
        found = [x for x in headers if x == theirs]
        found = found or [x for x in headers if plain(x) == plain(theirs)]
        if not found:
            raise ShapeError(f"--column {ours}={theirs}: there is no such header")
        mapped[ours] = found[0]
    free = [header for header in headers if header not in mapped.values()]
    for ours in (name for name in known_columns() if name not in mapped):
        found = _candidates(ours, free)
        if len(found) > 1:
            cause = f"both {found[0]!r} and {found[1]!r} could be {ours}"
            raise InputError(f"{cause}. Choose with --column {ours}=HEADER")
        mapped |= {ours: found[0]} if found else {}
    if "example_id" in mapped and plain(mapped.get("item_id", "")) == "id":
        del mapped["item_id"]
    return mapped


def _candidates(ours: str, headers: list[str]) -> list[str]:
    def named(*names: str) -> list[str]:
        return [header for name in names for header in headers if plain(header) == name]

    if ours in KEPT_IN_EXTRA:
        return named(*KEPT_IN_EXTRA[ours])[:1]
    if ours == "answer" and len(named(ours)) < 2:
        return named(*TRUTHS, ours)[:1]
    return named(ours) or named(*_SYNONYMS.get(ours, ()))
