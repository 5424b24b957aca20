"""Which single mistakes yield a wrong answer, and how much a trace's answer moves when one statement changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from statebench_lite.errors import InputError, check_choice
from statebench_lite.records import Item, Row, canonical_json
from statebench_lite.suites import Answer, replies
from statebench_lite.suites.traces import answers
from statebench_lite.suites.traces.formatting import DEFAULT_FORMAT
from statebench_lite.suites.traces.interventions import ALTER, CHANGES, SKIP, fingerprints, outcomes
from statebench_lite.suites.traces.render import Rendering
from statebench_lite.suites.traces.trace import Trace

_RANDOM_ANSWERS = 400
_NOT_A_VALUE = -2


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

    @property
    def kinds(self) -> list[str]:
        return list(self.steps)

    def __str__(self) -> str:
        if self.correct:
            return "correct"
        lines = [
            kind
            + f" at statement {', '.join(map(str, steps[:8]))}" * bool(steps)
            + f" and {len(steps) - 8:,} more" * (len(steps) > 8)
            for kind, steps in self.steps.items()
        ]
        caution = (
            f"For comparison, {self.shuffle_explained:.0%} of shuffled answers and {self.random_explained:.0%} of "
            "random ones would be explained."
        )
        return "\n".join([*(lines or ["unexplained"]), caution])


def _outcomes(trace: Trace, stale: np.ndarray | None = None) -> np.ndarray:
    stale = np.empty((0, 3), np.int64) if stale is None else stale
    return outcomes(trace.program, trace.num_variables, trace.num_registers, trace.num_values, trace.query, stale)


def explain(rendering: Rendering, prediction: Answer) -> Diagnosis:
    """The diagnosis of an answer given in the rendering's words."""
    trace, values = rendering.trace, rendering.vocabulary.values
    if len(prediction) != len(trace.query):
        raise InputError(f"the answer has {len(prediction)} values, and the trace asks for {len(trace.query)}")

    def index(word: str | None) -> int:
        if word in values:
            return values.index(word)
        return int(word) if word and word.isdecimal() and values[0] == "0" else _NOT_A_VALUE  # as a missed wrap gives

    stated, truth = np.array([[index(word) for word in prediction]]), np.array(trace.final_state)[trace.query]
    found = _outcomes(trace, rendering.stale_lines())
    found = found[found[:, 0] != ALTER]
    start = fingerprints(np.array([trace.starting_state()])[:, trace.query])
    correct = bool((stated == truth).all())
    steps: dict[str, list[int]] = {"starting values": []} if not correct and start == fingerprints(stated) else {}
    fitting = found[found[:, 3] == fingerprints(stated)]
    for kind in np.unique(fitting[:, 0]):
        steps[CHANGES[kind]] = np.unique(fitting[fitting[:, 0] == kind, 1] + 1).tolist()

    rng, explained = np.random.default_rng(0), np.sort(np.concatenate([found[:, 3], start]))
    shuffles, ordinary = np.tile(truth, (_RANDOM_ANSWERS, 1)), trace.query < trace.num_variables
    shuffles[:, ordinary] = rng.permuted(shuffles[:, ordinary], axis=1)

    def share_explained(drawn: np.ndarray) -> float:
        wrong = fingerprints(drawn[(drawn != truth).any(axis=1)])
        return (
            float((explained[np.searchsorted(explained, wrong) % len(explained)] == wrong).mean())
            if len(wrong)
            else 0.0
        )

    rates = share_explained(shuffles), share_explained(rng.integers(trace.num_values, size=shuffles.shape))
    return Diagnosis(correct, steps, *rates)


def diagnose(
    trace: Trace,
    reply: str | Sequence[int | str] | Mapping[str, int | str],
    format: str = DEFAULT_FORMAT,
    filler_proportion: float = 0.0,
    filler_distraction: str | None = None,
) -> Diagnosis:
    """Lists the single mistakes that yield `reply`: a model's text, or values by name or in the order asked."""
    rendering = trace.render(format, filler_proportion, filler_distraction)
    if isinstance(reply, Mapping):
        for name in reply:
            check_choice("variable", name, rendering.answer_names)
        return explain(rendering, [str(reply[name]) if name in reply else None for name in rendering.answer_names])
    if not isinstance(reply, str):
        stated: Answer = [str(value) for value in reply]
        if stated != rendering.answer() and stated == [str(trace.final_state[at]) for at in trace.query]:
            raise InputError(f"give the values as this format writes them, such as {rendering.answer()}")
        return explain(rendering, stated)
    item = Item("", prompt=rendering.prompt(), answer=rendering.answer(), answer_names=rendering.answer_names)
    item.recipe = canonical_json({"format": rendering.format.reference})
    if not (prediction := answers.read(item, replies.plain(replies.visible(reply)[0]))):
        raise InputError(f"the reply states no values. An answer is like: {rendering.completion()[:80]}")
    return explain(rendering, prediction)


def intervention_sensitivity(trace: Trace) -> Row:
    """The share of statements that the answer depends on by structure, and that move it when changed or dropped."""
    found, structural = _outcomes(trace), trace.depends_on()
    changed, dropped = (np.bincount(found[found[:, 0] == kind, 1], minlength=len(trace)) > 0 for kind in (ALTER, SKIP))
    return {
        "structural": structural.mean(),
        "changed": changed.mean(),
        "dropped": dropped.mean(),
        "changed_agrees": (changed == structural).mean(),
        "dropped_agrees": (dropped == structural).mean(),
    }
