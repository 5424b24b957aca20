"""What both proofs share: their result, and their care over rounding."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from statebench_lite.records import Item
from statebench_lite.suites.grading import grade

_LEAST_MARGIN, _SAFETY = 1e-3, 100


@dataclass(frozen=True)
class Proof:
    """The result of `sb.prove`."""

    holds: bool | None  # None if it cannot tell
    why: str
    scope: str = ""  # the inputs that it is about
    cases: int = 0
    margin: float | None = None  # by which every logit that decides anything leads, at least
    counterexample: Item | None = field(default=None, repr=False)

    def __str__(self) -> str:
        verdict = {True: "Proved.", False: "Refuted.", None: "Cannot tell."}[self.holds]
        return f"{verdict} {self.why}" + (f" Scope: {self.scope}" if self.scope else "")

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))


class Twins:
    """A network as it is, and in double precision. Their difference shows how far it rounds."""

    def __init__(self, network: Any) -> None:
        self.own = deepcopy(network).cpu().eval()
        self.exact, self.task = deepcopy(self.own).double(), network.task
        self.margin = _LEAST_MARGIN

    def logits(self, compute: Callable[[Any], Tensor]) -> np.ndarray:
        """The exact logits. The margin that they must keep is far more than rounding moved any."""
        exact = compute(self.exact)
        rounding = (compute(self.own) - exact).abs().nan_to_num(np.inf, np.inf).max().item()
        self.margin = max(self.margin, _SAFETY * rounding)
        return exact.numpy()

    def is_wrong(self, item: Item) -> bool:
        """Whether the network itself writes a wrong answer."""
        return not grade(item, self.task.replies(self.own, [item])[0]["generate"]).correct

    def proved(self, scope: str, cases: int) -> Proof:
        """The result when every case has held."""
        why = (
            f"All {cases:,} cases are right. Every logit that decides one leads by more than "
            f"{self.margin:.2g}, which is at least {_SAFETY} times what rounding moved any."
        )
        return Proof(True, why, scope, cases, self.margin)


def lead(logits: np.ndarray, axis: int = -1) -> np.ndarray:
    """How far the largest is ahead of the next. Where any is not finite, by nothing."""
    if logits.shape[axis] == 1:
        return np.where(np.isfinite(logits), np.inf, 0).squeeze(axis)
    top = np.moveaxis(np.sort(np.nan_to_num(logits), axis), axis, 0)
    return np.where(np.isfinite(logits).all(axis), top[-1] - top[-2], 0)


def refuted(item: Item, scope: str, cases: int) -> Proof:
    """The result when the network really gets this item wrong."""
    why = f"It writes a wrong answer to `counterexample`, whose length is {item.length:,}."
    return Proof(False, why, scope, cases, counterexample=item)


def past_limit(scope: str, cases: int) -> Proof:
    """The result when there are too many cases."""
    return Proof(None, f"There are over {cases:,} cases. Raise most_cases.", scope, cases)
