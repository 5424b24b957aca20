"""What `run` did, or would do, and how it says so."""

import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from statebench_lite.models.cost import Meter, as_dollars


class Estimate(NamedTuple):
    """The size of the requests that a dry run or a batch would send."""

    characters: int
    most_output_tokens: int
    fewest_input_tokens: int
    most_input_tokens: int


@dataclass
class RunReport:
    """The result of `sb.run`. `requests` counts the replies that the store lacked."""

    run_id: str
    model: str
    stored_before: int
    requests: int
    statuses: Counter[str] = field(default_factory=Counter)
    correct: int = 0
    last_error: str | None = None
    estimate: Estimate | None = None  # of a dry run or a batch file
    meter: Meter = field(default_factory=Meter)
    batch_files: list[Path] = field(default_factory=list)
    # Of a function, or a model in memory:
    revision: str | None = None  # which resumes the run
    was_stored: bool = False  # it was asked again, and gave replies that the store had
    replaced: list[str | None] = field(default_factory=list)  # revisions that it covers

    @property
    def resumption(self) -> str:
        """What became of the replies of a model in memory, and how not to ask for them again."""
        said = [f"To resume {self.model} while it is unchanged, pass revision={self.revision!r}."]
        if self.was_stored:
            said.insert(0, "The replies are the stored ones, so nothing was added.")
        if self.replaced:
            old = ", ".join(map(str, self.replaced))
            said.insert(0, f"It has every reply of {old}, which was moved to the store's removed/.")
        return " ".join(said)

    def interrupted(self, cause: BaseException) -> None:
        """Says which revision resumes the run, also to a caller that catches `cause`."""
        if self.revision:
            print(f"Stopped. {self.resumption}", file=sys.stderr)
            cause.add_note(self.resumption)

    @property
    def spent(self) -> float:
        """Dollars, at the price that the user gave."""
        return self.meter.spent

    def _forecast(self, size: Estimate) -> str:
        text = (
            f"{self.requests:,} requests, {size.fewest_input_tokens:,} to "
            f"{size.most_input_tokens:,} input tokens ({size.characters:,} characters) "
            f"and at most {size.most_output_tokens:,} output tokens."
        )
        if self.meter.price:
            least = as_dollars(self.meter.dollars(size.fewest_input_tokens, 0))
            most = as_dollars(self.meter.dollars(size.most_input_tokens, size.most_output_tokens))
            text += f" That costs from {least}, for the input alone, to {most}."
        if self.batch_files:
            way_on = "Load the results into this store with `statebench-lite load`."
            return f"Wrote {', '.join(map(str, self.batch_files))}: {text} {way_on}"
        return f"Dry run: {text} Nothing was sent."

    def __str__(self) -> str:
        head = f"{self.model}: {self.stored_before:,} already stored"
        if self.estimate:
            return f"{head}. {self._forecast(self.estimate)}"
        new = self.statuses.total()
        statuses = "".join(f", {n:,} {status}" for status, n in sorted(self.statuses.items()))
        outcome = f"({self.correct:,} correct{statuses}) in run {self.run_id}"
        lines = [f"{head}, {new:,} new {outcome}"]
        if self.was_stored:
            lines = [f"{self.model}: {new:,} asked again, 0 new {outcome}"]
        if self.revision:
            lines.append(self.resumption)
        if self.meter.price:
            lines.append(f"Spent {as_dollars(self.spent)}.")
        if self.meter.estimated:
            lines.append(
                "Requests that may have been billed but gave no token counts are in that sum at "
                f"their highest possible cost: {self.meter.estimated:,}."
            )
        if self.meter.stopped and new < self.requests:
            lines.append(
                f"Stopped with {self.requests - new:,} requests left, since the next could pass "
                "the budget if it used all of --max-tokens. Run it again to go on."
            )
        if self.statuses["error"]:
            lines += [f"Last error: {self.last_error}", "Run it again to retry the errors."]
        return "\n".join(lines)

    __repr__ = __str__
