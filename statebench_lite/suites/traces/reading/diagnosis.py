"""Which single mistakes yield a wrong answer, and what a reply's working shows."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace

import numpy as np

from statebench_lite.errors import InputError, check_choice
from statebench_lite.records import Item, canonical_json
from statebench_lite.suites import OWN_PROMPT, Answer, replies
from statebench_lite.suites.traces.making.trace import Trace
from statebench_lite.suites.traces.measuring.interventions import (
    ALTER,
    CHANGES,
    FINGERPRINT,
    KIND,
    STATEMENT,
    fingerprints,
    outcomes_of,
)
from statebench_lite.suites.traces.reading import answers
from statebench_lite.suites.traces.reading.working import NO_WORKING, Working, check_working
from statebench_lite.suites.traces.rendering.formatting import DEFAULT_FORMAT, Format
from statebench_lite.suites.traces.rendering.render import Rendering

_RANDOM_ANSWERS = 400
_NOT_A_VALUE = -2
_LISTED_STEPS = 8


@dataclass
class Diagnosis:
    """`steps` maps each kind of mistake that fits to the statements, from 1, at which it does.

    For stopping early and for a stale line, that is the first statement after the mistake. The two
    rates say how often a wrong answer with no reasoning behind it would get an explanation too.
    """

    correct: bool
    steps: dict[str, list[int]]
    shuffle_explained: float  # the right values in a random order
    random_explained: float  # values drawn at random
    working: Working = field(default_factory=Working)
    is_answered: bool = True  # whether any final value could be read

    @property
    def kinds(self) -> list[str]:
        """The kinds of single mistake that would give the answer."""
        return list(self.steps)

    @property
    def first_wrong_line(self) -> int | None:
        """The index, from 0, of the first line of the text that is surely wrong."""
        return self.working.first_wrong_line

    @property
    def lost_at(self) -> int | None:
        """The first statement, counted from 1, after which the working is known to be wrong."""
        return self.working.lost_at

    def __str__(self) -> str:
        working = [str(self.working)] if self.working.verdict != NO_WORKING else []
        if self.correct:
            return "\n".join(["correct", *working])
        if not self.is_answered:
            return "\n".join([*working, "No final values could be read."])
        lines = [kind + _at_statements(steps) for kind, steps in self.steps.items()]
        caution = (
            f"For comparison, {self.shuffle_explained:.0%} of shuffled answers and "
            f"{self.random_explained:.0%} of random ones would be explained."
        )
        return "\n".join([*working, *(lines or ["unexplained"]), caution])


def _at_statements(steps: list[int]) -> str:
    listed = f" at statement {', '.join(map(str, steps[:_LISTED_STEPS]))}" if steps else ""
    more = len(steps) - _LISTED_STEPS
    return f"{listed} and {more:,} more" if more > 0 else listed


def _as_one_too_many(answers: np.ndarray, truth: np.ndarray, modulus: int) -> np.ndarray:
    """One wrong value shifts all outputs that it reaches alike. Such answers get a shift of 1."""
    shifts = (answers - truth) % modulus
    largest = shifts.max(axis=1, keepdims=True)
    are_values = (answers >= 0) & (answers < modulus)
    alike = (((shifts == 0) | (shifts == largest)) & are_values).all(axis=1)
    return np.where(alike[:, None], (truth + (shifts > 0)) % modulus, _NOT_A_VALUE)


def explain(rendering: Rendering, prediction: Answer) -> Diagnosis:
    """The diagnosis of an answer given in the rendering's words."""
    trace, values = rendering.trace, rendering.vocabulary.values
    if len(prediction) != len(trace.query):
        raise InputError(
            f"the answer has {len(prediction)} values, and the trace asks for {len(trace.query)}"
        )

    def index(word: str | None) -> int:
        if word in values:
            return values.index(word)
        is_unwrapped = values[0] == "0"  # a missed wrap-around gives a number beyond the values
        return int(word) if word and word.isdecimal() and is_unwrapped else _NOT_A_VALUE

    stated = np.array([[index(word) for word in prediction]])
    truth = np.array(trace.final_state)[trace.query]
    found = outcomes_of(trace, rendering.stale_lines())
    any_value = found[:, KIND] == ALTER
    start = fingerprints(np.array([trace.starting_state()])[:, trace.query])
    correct = bool((stated == truth).all())
    is_start = not correct and start == fingerprints(stated)
    steps: dict[str, list[int]] = {"starting values": []} if is_start else {}
    one_too_many = _as_one_too_many(stated, truth, trace.num_values)
    sought = np.where(any_value, fingerprints(one_too_many), fingerprints(stated))
    fitting = found[found[:, FINGERPRINT] == sought]
    for kind in np.unique(fitting[:, KIND]):
        steps[CHANGES[kind]] = np.unique(fitting[fitting[:, KIND] == kind, STATEMENT] + 1).tolist()

    exact = np.sort(np.append(found[~any_value, FINGERPRINT], start))
    shifted = np.sort(found[any_value, FINGERPRINT])

    def share_explained(drawn: np.ndarray) -> float:
        wrong = drawn[(drawn != truth).any(axis=1)]
        fits = _among(exact, wrong)
        fits |= _among(shifted, _as_one_too_many(wrong, truth, trace.num_values))
        return float(fits.mean()) if len(wrong) else 0.0

    rng = np.random.default_rng(0)
    shuffles, ordinary = np.tile(truth, (_RANDOM_ANSWERS, 1)), trace.query < trace.num_variables
    shuffles[:, ordinary] = rng.permuted(shuffles[:, ordinary], axis=1)
    rates = map(share_explained, (shuffles, rng.integers(trace.num_values, size=shuffles.shape)))
    return Diagnosis(correct, steps, next(rates), next(rates), is_answered=any(prediction))


def _among(known: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Which answers have one of the sorted fingerprints."""
    hashed = fingerprints(answers)
    return np.searchsorted(known, hashed, "right") > np.searchsorted(known, hashed)


def diagnose(
    trace: Trace,
    reply: str | Sequence[int | str] | Mapping[str, int | str],
    format: str | Format = DEFAULT_FORMAT,
    filler_proportion: float = 0.0,
    filler_distraction: str | None = None,
) -> Diagnosis:
    """Lists the single mistakes that yield `reply`, and checks the working that a text shows.

    `reply` is a model's text, or values by name or in the order asked.

        sb.diagnose(trace, text).first_wrong_line
    """
    rendering = trace.render(format, filler_proportion, filler_distraction)
    if isinstance(reply, Mapping):
        for name in reply:
            check_choice("variable", name, rendering.answer_names)
        named = [str(reply[name]) if name in reply else None for name in rendering.answer_names]
        return explain(rendering, named)
    if not isinstance(reply, str):
        stated: Answer = [str(value) for value in reply]
        answer, indices = rendering.answer(), [str(trace.final_state[at]) for at in trace.query]
        if stated != answer and stated == indices:
            raise InputError(f"give the values as this format writes them, such as {answer}")
        return explain(rendering, stated)
    item = Item("", answer=rendering.answer(), answer_names=rendering.answer_names)
    item.prompt = rendering.prompt()
    words = {OWN_PROMPT: True, "words": astuple(trace.vocabulary)} if trace.vocabulary else {}
    item.recipe = canonical_json({"format": rendering.format.reference, **words})
    prediction = answers.read(item, replies.plain(replies.visible(reply)[0]))
    working = check_working(rendering, reply)
    unread: Answer = [None] * len(trace.query)
    return replace(explain(rendering, prediction or unread), working=working)
