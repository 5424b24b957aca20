"""What `run` did, or would do, and how it says so."""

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
    caveat: str = ""
    batch_files: list[Path] = field(default_factory=list)

    @property
    def batch_file(self) -> Path | None:
        """The first of the batch's files."""
        return self.batch_files[0] if self.batch_files else None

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
        lines = [f"{head}, {new:,} new ({self.correct:,} correct{statuses}) in run {self.run_id}"]
        if self.caveat:
            lines.append(self.caveat)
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
