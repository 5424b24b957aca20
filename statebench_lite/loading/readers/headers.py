"""Which of a table's headers means which of our columns."""

import re
from collections.abc import Iterable, Sequence

from statebench_lite.errors import InputError, check_choice
from statebench_lite.loading.readers.cells import plain
from statebench_lite.loading.readers.source import Options, ShapeError
from statebench_lite.store.variants import SAMPLE_HEADERS, VARIANT_HEADERS
from statebench_lite.suites import measure_columns

# Other names for the right answer. `answer` itself may also be the model's.
TRUTHS: tuple[str, ...] = ("target", "gold", "expected", "expected_answer", "gold_answer")
TRUTHS += ("correct_answer", "ground_truth", "truth")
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
_LENGTH = re.compile(r"(?:(?:l|len|length|ctx|context)[ _=]*)?(\d[\d,. ]{0,14}[km]?)(?: ?tokens)?")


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


def length_in(header: str) -> str | None:
    """The length in a header such as `4096`, `4k` or `L8`."""
    found = _LENGTH.fullmatch(header.strip().lower())
    return found[1] if found else None


def recognised(row: Iterable[str], options: Options) -> int:
    """How many of a row's cells look like headers. Columns that are lengths count as one."""
    row, named = list(row), {plain(header) for header in options.columns.values()}
    known = len({plain(cell[:100]) for cell in row if ours_for(cell) or plain(cell[:100]) in named})
    has_lengths = sum(length_in(cell) is not None for cell in row) > 1
    known += has_lengths and not row[0].strip()  # a corner, as pandas leaves it over its index
    return known + has_lengths + bool(options.values) if known else 0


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
