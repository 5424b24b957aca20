"""What harnesses share: scores, whose scale and kind are never guessed, and cut prompts."""

from collections import Counter, defaultdict
from itertools import compress

from statebench_lite.errors import check_choice
from statebench_lite.loading.readers import cells
from statebench_lite.loading.readers.source import Source
from statebench_lite.records import Reply

_WORDS = {"C": 1.0, "I": 0.0, "N": 0.0, "P": 0.5}


def _number(score: object) -> float | None:
    if isinstance(score, str):
        try:
            return _WORDS[score] if score in _WORDS else cells.number(score)
        except ValueError:
            return {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}.get(score.lower())
    return float(score) if isinstance(score, int | float) and score == score else None


class Scores:
    """Sees every score of a log first, and then gives the verdicts."""

    def __init__(self, source: Source, kind: str, option: str, chosen: str | None) -> None:
        """`kind` is what the harness calls its kinds of score, and `option` picks one."""
        self._source, self._kind, self._option, self.name = source, kind, option, chosen
        self._seen: dict[str, Counter[float]] = defaultdict(Counter)
        mark = source.options.values.get("pass_mark")
        self._pass_mark = None if mark is None else cells.number(mark)
        self._usable = True

    def see(self, name: str, score: object) -> None:
        """Notes one score of the kind `name`."""
        seen = self._seen[name]
        if (number := _number(score)) is not None:
            seen[number] += 1

    def settle(self) -> None:
        """Picks the score that counts, and tells the report."""
        if not self._seen:
            return
        chosen, self.name = self.name, self.name or next(iter(self._seen))
        check_choice(self._kind, self.name, self._seen)
        means = {
            x: sum(s * n for s, n in seen.items()) / seen.total()
            for x, seen in self._seen.items()
            if seen
        }
        rivals = [
            f"{name} gives {mean:.3g}"
            for name, mean in means.items()
            if mean != means.get(self.name)
        ]
        if len(self._seen) > 1:
            self._source.reading.append(f"{self._kind} {self.name}")
        if rivals and not chosen:
            self._source.their_warnings.append(
                f"verdicts come from the {self._kind} {self.name}, whose mean score is "
                f"{means.get(self.name, 0):.3g}, while {' and '.join(rivals)}. "
                f"Choose with {self._option}=NAME"
            )
        scores = self._seen[self.name]
        if self._pass_mark is None and set(scores) - {0, 1}:
            self._usable = False
            self._source.if_ungraded = (
                f"its scores are on a scale from {min(scores):g} to {max(scores):g}, not right or "
                "wrong. Name the lowest score that is right with --set pass_mark=N, or grade "
                "against the targets with --match exact|contains"
            )

    def verdict(self, score: object) -> bool | None:
        """Right or wrong, or None if the score does not say."""
        if (number := _number(score)) is None or not self._usable:
            return None
        return number >= (1 if self._pass_mark is None else self._pass_mark)


class Cuts:
    """A harness drops the start of a prompt that does not fit, and scores what is left."""

    def __init__(self, source: Source) -> None:
        self._source, self._said = source, source.options.values.get("cut")
        self._sure = self._unsure = 0

    def see(self, reply: Reply, surely: bool, perhaps: bool = False) -> None:
        """A model that did not see the whole question has not answered it."""
        self._sure += surely
        self._unsure += perhaps and not surely
        if surely and self._said != "kept":
            reply.reply_status = "too_long"

    def tell(self, harness: str) -> None:
        """Warns, unless the user has said what to do."""
        facts = [
            f"cut the start off {self._sure:,} prompts, which are left out as too_long",
            f"may have cut {self._unsure:,} prompts, which count as answered",
        ]
        told = list(compress(facts, [self._sure, self._unsure]))
        if told and not self._said:
            self._source.warnings.append(
                f"{harness} {', and '.join(told)}. Use --set cut=left-out to accept that, or "
                "--set cut=kept to count them all, as its own score does"
            )
