"""Which single mistakes yield a wrong answer, and how much a trace's answer moves when one statement changes."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace

import numpy as np

from statebench_lite.errors import InputError, check_choice
from statebench_lite.records import Item, Row, canonical_json
from statebench_lite.suites import OWN_PROMPT, Answer, replies
from statebench_lite.suites.traces import answers
from statebench_lite.suites.traces.formatting import DEFAULT_FORMAT
from statebench_lite.suites.traces.interventions import (
    ALTER,
    CHANGES,
    FINGERPRINT,
    KIND,
    SKIP,
    STATEMENT,
    fingerprints,
    outcomes,
)
from statebench_lite.suites.traces.program import Program
from statebench_lite.suites.traces.render import Rendering
from statebench_lite.suites.traces.trace import Trace
from statebench_lite.suites.traces.working import Working, check_working

_RANDOM_ANSWERS = 400
_NOT_A_VALUE = -2
_LISTED_STEPS = 8


@dataclass
class Diagnosis:
    """`steps` maps each kind of mistake that fits to all the statements, counted from 1, at which it does.

    For stopping early and for a stale line, that is the first statement after the mistake. The two rates say how
    often a wrong answer with no reasoning behind it would get an explanation too.
    """

    correct: bool
    steps: dict[str, list[int]]
    shuffle_explained: float  # the right values in a random order
    random_explained: float  # values drawn at random
    working: Working = field(default_factory=Working)

    @property
    def kinds(self) -> list[str]:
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
        working = [str(self.working)] if self.working.claims else []
        if self.correct:
            return "\n".join(["correct", *working])
        lines = [kind + _at_statements(steps) for kind, steps in self.steps.items()]
        caution = (
            f"For comparison, {self.shuffle_explained:.0%} of shuffled answers and {self.random_explained:.0%} of "
            "random ones would be explained."
        )
        return "\n".join([*working, *(lines or ["unexplained"]), caution])


def _at_statements(steps: list[int]) -> str:
    listed = f" at statement {', '.join(map(str, steps[:_LISTED_STEPS]))}" if steps else ""
    return (
        f"{listed} and {len(steps) - _LISTED_STEPS:,} more"
        if len(steps) > _LISTED_STEPS
        else listed
    )


def _outcomes(trace: Program, stale: np.ndarray | None = None) -> np.ndarray:
    stale = np.empty((0, 3), np.int64) if stale is None else stale
    return outcomes(
        trace.program,
        trace.num_variables,
        trace.num_registers,
        trace.num_values,
        trace.query,
        stale,
    )


def _as_one_too_many(answers: np.ndarray, truth: np.ndarray, modulus: int) -> np.ndarray:
    """One wrong value shifts all outputs that it reaches by the same amount. Such answers get a shift of 1 instead."""
    shifts = (answers - truth) % modulus
    largest = shifts.max(axis=1, keepdims=True)
    alike = ((shifts == 0) | (shifts == largest)).all(axis=1) & (
        (answers >= 0) & (answers < modulus)
    ).all(axis=1)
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
        return (
            int(word) if word and word.isdecimal() and values[0] == "0" else _NOT_A_VALUE
        )  # as a missed wrap gives

    stated, truth = (
        np.array([[index(word) for word in prediction]]),
        np.array(trace.final_state)[trace.query],
    )
    found = _outcomes(trace, rendering.stale_lines())
    any_value = found[:, KIND] == ALTER
    start = fingerprints(np.array([trace.starting_state()])[:, trace.query])
    correct = bool((stated == truth).all())
    steps: dict[str, list[int]] = (
        {"starting values": []} if not correct and start == fingerprints(stated) else {}
    )
    sought = np.where(
        any_value,
        fingerprints(_as_one_too_many(stated, truth, trace.num_values)),
        fingerprints(stated),
    )
    fitting = found[found[:, FINGERPRINT] == sought]
    for kind in np.unique(fitting[:, KIND]):
        steps[CHANGES[kind]] = np.unique(fitting[fitting[:, KIND] == kind, STATEMENT] + 1).tolist()

    exact, shifted = (
        np.sort(np.append(found[~any_value, FINGERPRINT], start)),
        np.sort(found[any_value, FINGERPRINT]),
    )

    def share_explained(drawn: np.ndarray) -> float:
        wrong = drawn[(drawn != truth).any(axis=1)]
        fits = _among(exact, wrong) | _among(
            shifted, _as_one_too_many(wrong, truth, trace.num_values)
        )
        return float(fits.mean()) if len(wrong) else 0.0

    rng = np.random.default_rng(0)
    shuffles, ordinary = np.tile(truth, (_RANDOM_ANSWERS, 1)), trace.query < trace.num_variables
    shuffles[:, ordinary] = rng.permuted(shuffles[:, ordinary], axis=1)
    rates = (
        share_explained(shuffles),
        share_explained(rng.integers(trace.num_values, size=shuffles.shape)),
    )
    return Diagnosis(correct, steps, *rates)


def _among(known: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Which answers have one of the sorted fingerprints."""
    hashed = fingerprints(answers)
    return np.searchsorted(known, hashed, "right") > np.searchsorted(known, hashed)


def diagnose(
    trace: Trace,
    reply: str | Sequence[int | str] | Mapping[str, int | str],
    format: str = DEFAULT_FORMAT,
    filler_proportion: float = 0.0,
    filler_distraction: str | None = None,
) -> Diagnosis:
    """Lists the single mistakes that yield `reply`: a model's text, or values by name or in the order asked.

    A text's working is checked against the trace, line by line.

        sb.diagnose(trace, text).first_wrong_line
    """
    rendering = trace.render(format, filler_proportion, filler_distraction)
    if isinstance(reply, Mapping):
        for name in reply:
            check_choice("variable", name, rendering.answer_names)
        return explain(
            rendering,
            [str(reply[name]) if name in reply else None for name in rendering.answer_names],
        )
    if not isinstance(reply, str):
        stated: Answer = [str(value) for value in reply]
        if stated != rendering.answer() and stated == [
            str(trace.final_state[at]) for at in trace.query
        ]:
            raise InputError(
                f"give the values as this format writes them, such as {rendering.answer()}"
            )
        return explain(rendering, stated)
    item = Item(
        "",
        prompt=rendering.prompt(),
        answer=rendering.answer(),
        answer_names=rendering.answer_names,
    )
    words = {OWN_PROMPT: True, "words": astuple(trace.vocabulary)} if trace.vocabulary else {}
    item.recipe = canonical_json({"format": rendering.format.reference, **words})
    prediction = answers.read(item, replies.plain(replies.visible(reply)[0]))
    working = check_working(rendering, reply)
    unread: Answer = [None] * len(trace.query)
    return replace(explain(rendering, prediction or unread), working=working)


def intervention_sensitivity(trace: Trace) -> Row:
    """The share of statements that the answer depends on by structure, and that move it when changed or dropped."""
    found, structural = _outcomes(trace), trace.depends_on()
    changed, dropped = (
        np.bincount(found[found[:, KIND] == kind, STATEMENT], minlength=len(trace)) > 0
        for kind in (ALTER, SKIP)
    )
    return {
        "structural": structural.mean(),
        "changed": changed.mean(),
        "dropped": dropped.mean(),
        "changed_agrees": (changed == structural).mean(),
        "dropped_agrees": (dropped == structural).mean(),
    }
