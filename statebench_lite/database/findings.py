"""The rule for each of the report's 19 findings. The numbering is ours."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import polars as pl

from statebench_lite import stats
from statebench_lite.database.selection import Selection
from statebench_lite.records import ARCHITECTURES, FAMILIES, FAMILY_LABELS
from statebench_lite.stats.checks import OPEN, Check, cell_checks, level_text, overall
from statebench_lite.stats.seeds import seed_pairs

ROPE, NOPE, HYBRID_PLUS, HYBRID_PM, GDN_PLUS, GDN_PM = SIX = tuple(ARCHITECTURES.values())
EASY, HARD = FAMILIES[:2], FAMILIES[2:]
_CHANCE = 0.2
_TIMES = pl.col("length") / pl.col("train_length")
_SPANS = {
    "up to the training length": _TIMES <= 1,
    "beyond the training length": _TIMES > 1,
    "from 1 to 4 times the training length": _TIMES.is_between(1, 4, closed="right"),
    "from 4 to 10 times the training length": _TIMES.is_between(4, 10, closed="right"),
    "below 64 times the training length": _TIMES < 64,
    "from 64 times the training length": _TIMES >= 64,
}
WITHIN, BEYOND, NEAR, TENFOLD, NOT_FAR, FAR = _SPANS


def _doubt(condition: pl.Expr, text: str) -> pl.Expr:
    return pl.when(condition).then(pl.lit(text))


_NO_CONTROL = _doubt(pl.col("control").is_null(), "no network learned this task on this budget")
_NEVER_STOOD = _doubt(~pl.col("learned"), "it had not learned this task at its training length")
_NOTHING_EASIER = _doubt(~pl.col("learned_easier"), "it has learned no easier family either")


class Part(NamedTuple):
    """One condition of a finding, in words and as checked."""

    rule: str
    checks: list[Check]


def _lacking(reason: str) -> Check:
    return Check(OPEN, reason, -2)


def _part(
    what: str,
    table: pl.DataFrame,
    lacks: Sequence[str],
    above: float | None = None,
    below: float | None = None,
) -> Part:
    level = level_text(above, below, " points" if "difference" in table else "%")
    return Part(f"{what}: {level}", [*cell_checks(table, above, below), *map(_lacking, lacks)])


@dataclass
class Rules:
    """The results that the findings are about, and the levels that stand for the report's words."""

    networks: Selection  # from `db.networks`, with one budget a task and one variant a layer
    pretrained: Selection
    best_format: Selection
    frontier: Selection
    sensitivity: pl.DataFrame  # `family` and `coverage`, with CruxEval as a family
    high: float
    perfect: float
    margin: float

    def __post_init__(self) -> None:
        rank = pl.col("family").replace_strict(FAMILIES, range(4), default=None)
        easiest = rank.filter("learned").min().over("layer")
        self.networks = self.networks.with_columns(
            learned_easier=(easiest < rank).fill_null(False), who=pl.col("layer")
        )
        self.plain = self.networks.rows.filter(pl.col("trained_on") == pl.col("family"))

    def _absent(self, name: str, family: str, span: str) -> str:
        own = self.plain.filter(architecture=name, family=family)
        network = f"{name} trained on {FAMILY_LABELS[family]}"
        if own.is_empty():
            return f"The store has no five-choice results of {network} by next-token prediction."
        if not own["train_length"].count():
            return f"The variant of {network} does not state its train_length."
        return f"The store has no results of {network} at a length {span}."

    def scores(
        self,
        names: Sequence[str],
        families: Sequence[str],
        span: str,
        doubt: pl.Expr = _NO_CONTROL,
        **level: float,
    ) -> Part:
        """Each seed of these architectures, on each family and at each length of the span."""
        is_named = pl.col("architecture").is_in(names) & pl.col("family").is_in(families)
        rows = self.plain.filter(is_named, _SPANS[span]).with_columns(doubt=doubt)
        table = stats.accuracy(rows, ["who", "family", "length", "sample", "doubt"])
        present = rows["architecture", "family"].unique().rows()
        lacks = [self._absent(*x, span) for x in product(names, families) if x not in present]
        labels = " and ".join(FAMILY_LABELS[family] for family in families)
        return _part(f"{' and '.join(names)} on {labels}, {span}", table, lacks, **level)

    def alike(self, column: str, a: str, b: str, rows: pl.Expr, by: str, each: Sequence) -> Part:
        """Two kinds of network at each length, paired over seeds, for `each` value of `by`."""
        chosen = self.networks.with_rows(self.networks.rows.filter(rows))
        chosen = chosen.with_columns(doubt=_NO_CONTROL)
        table = seed_pairs(chosen, column, a, b, ["family", by, "length", "doubt"])
        if by == "architecture":
            table = table.with_columns(who=pl.format("{} in order less shuffled", by))
        lacks = [
            f"{a} and {b} have no budget, seed and items in common for {FAMILY_LABELS.get(x, x)}."
            for x in each
            if x not in table[by]
        ]
        what = f"{a} less {b}, over seeds, for each {by} and length"
        return _part(what, table, lacks, -self.margin, self.margin)

    def harder_if_sensitive(self) -> Part:
        """Only a network that learned the task has accuracy to lose."""
        rows = self.plain.filter(_SPANS[BEYOND], "learned", family="periodic")
        rows, coverage = rows.drop_nulls("sensitivity_coverage"), pl.col("sensitivity_coverage")
        is_high = coverage > coverage.median().over("who", "length", "num_variables")
        table = stats.difference(rows.filter(~is_high), rows.filter(is_high), ["who", "sample"])
        table = table.with_columns(who=pl.format("{}, less sensitive less more", "who"))
        lack = "No network learned General finite and has longer results with their sensitivity."
        what = "The less sensitive half of each length and size, less the other, for each learner"
        return _part(what, table, [] if table.height else [lack], above=0)

    def share(self, names: Sequence[str], what: str, condition: pl.Expr, **level: float) -> Part:
        """The share of each family's traces, or of CruxEval's functions, that meets a condition."""
        rows = self.sensitivity.filter(pl.col("family").is_in(names))
        name = pl.format(f"The share of {{}} {what}", pl.col("family").replace(FAMILY_LABELS))
        table = stats.accuracy(rows.select(who=name, correct=condition), "who")
        labels = " and ".join(FAMILY_LABELS.get(x, x) for x in names)
        lacks = [f"The sensitivity of {x} is not given." for x in names if x not in rows["family"]]
        return _part(f"The share of {labels} {what}", table, lacks, **level)

    def _each_model(
        self,
        what: str,
        models: Selection,
        table: pl.DataFrame,
        families: Sequence[str],
        **level: float,
    ) -> Part:
        present = table["who", "family"].rows() if table.height else []
        lacks = [
            f"{who} lacks the results on {FAMILY_LABELS[family]} that this needs."
            for who, family in product(models.rows["who"].unique().sort(), families)
            if (who, family) not in present
        ]
        return _part(what, table, lacks if models else [models.reason], **level)

    def models(
        self, what: str, chosen: Selection, families: Sequence[str], *rows: pl.Expr, **level: float
    ) -> Part:
        """Each model, on each family and at each length. A failure needs a sign of recall."""
        recall = stats.accuracy(chosen.rows.filter(family="r-trivial"), ["who", "length"])
        able = recall.filter(pl.col("low") > pl.max_horizontal("chance", "^shortcut$"))["who"]
        is_lost = ~pl.col("who").is_in(able.to_list()) & pl.col("family").is_in(HARD)
        own = chosen.rows.filter(pl.col("family").is_in(families), *rows)
        own = own.with_columns(doubt=_doubt(is_lost, "it shows no recall on R-trivial either"))
        table = stats.accuracy(own, ["who", "family", "length", "doubt"])
        return self._each_model(what, chosen, table, families, **level)

    def fading(self) -> Part:
        """A model that starts no higher than the shortcuts has nothing to lose."""
        rows, length = self.best_format.rows.filter(family="aperiodic"), pl.col("length")
        rows = rows.filter(length.n_unique().over("who") > 1)
        first, last = (rows.filter(length == x.over("who")) for x in (length.min(), length.max()))
        start = stats.accuracy(first, "who")
        is_low = pl.col("low") <= pl.max_horizontal("chance", "^shortcut$")
        text = "it starts no higher than chance or a rule that tracks nothing"
        table = stats.difference(first, last, ["who", "family"])
        table = table.join(start.select("who", doubt=_doubt(is_low, text)), "who")
        what = "Each model's shortest length less its longest, in its best format"
        return self._each_model(what, self.best_format, table, ["aperiodic"], above=0)

    def wording(self) -> Part:
        """The two formats on the same traces."""
        easy = self.pretrained.with_rows(self.pretrained.rows.filter(pl.col("family").is_in(EASY)))
        table = stats.paired(easy, "format", "ruler", "spreadsheet-cells", "family")
        what = "Ruler less spreadsheet, for each model on R-trivial and on Aperiodic"
        return self._each_model(what, self.pretrained, table, EASY, above=self.margin)

    def of_networks(self) -> dict[str, list[Part]]:
        """Findings 1 to 11."""
        transformers, gdns, general = (ROPE, NOPE), (GDN_PLUS, GDN_PM), ["periodic"]
        scores, high, perfect = self.scores, self.high, self.perfect
        fails = pl.coalesce(_NOTHING_EASIER, _NO_CONTROL)
        is_plain = pl.col("trained_on") == pl.col("family")
        orders = ("trained_on", "periodic-curriculum", "periodic")
        return {
            "Transformers learn R-trivial and Aperiodic at the training lengths": [
                scores(transformers, EASY, WITHIN, above=high)
            ],
            "Beyond those, NoPE falls at once, and RoPE lasts about ten times as long": [
                scores([NOPE], EASY, NEAR, _NEVER_STOOD, below=high),
                *(scores([ROPE], EASY, x, _NEVER_STOOD, above=high) for x in (NEAR, TENFOLD)),
            ],
            "Transformers do not generalise on Soluble": [
                scores(transformers, ["solvable"], BEYOND, fails, below=high)
            ],
            "Transformers do not fully learn General finite at the training lengths": [
                scores(transformers, general, WITHIN, fails, below=perfect)
            ],
            "GDN+ and GDN± are perfect at all lengths on R-trivial and Aperiodic": [
                scores(gdns, EASY, x, above=perfect) for x in (NOT_FAR, FAR)
            ],
            "GDN+ and GDN± are perfect at all lengths on Soluble": [
                scores(gdns, ["solvable"], x, above=perfect) for x in (NOT_FAR, FAR)
            ],
            "Both learn General finite perfectly at the training lengths": [
                scores(gdns, general, WITHIN, above=perfect)
            ],
            "Beyond those, GDN+ falls at once, and GDN± lasts about ten times as long": [
                scores([GDN_PLUS], general, NEAR, _NEVER_STOOD, below=high),
                *(scores([GDN_PM], general, x, _NEVER_STOOD, above=high) for x in (NEAR, TENFOLD)),
                scores([GDN_PM], general, FAR, _NEVER_STOOD, below=high),
            ],
            "Hybrids behave like their GDN part": [
                self.alike("architecture", hybrid, gdn, is_plain, "family", FAMILIES)
                for hybrid, gdn in ((HYBRID_PLUS, GDN_PLUS), (HYBRID_PM, GDN_PM))
            ],
            "On General finite, traces of higher sensitivity are harder": [
                self.harder_if_sensitive()
            ],
            "A curriculum by sensitivity changes next to nothing": [
                self.alike(*orders, pl.col("family") == "periodic", "architecture", SIX)
            ],
        }

    def of_the_rest(self) -> dict[str, list[Part]]:
        """Findings 12 to 19."""
        coverage, tokens, floor = pl.col("coverage"), pl.col("tokens"), _CHANCE + self.margin
        models, frontier, each = self.models, self.frontier, "Each model at each length"
        return {
            "R-trivial and Aperiodic have low sensitivity, and the other two high": [
                self.share(EASY, "with a sensitivity over 0.5", coverage > 0.5, below=0.5),
                self.share(HARD, "with a sensitivity over 0.5", coverage > 0.5, above=0.5),
            ],
            "CruxEval's sensitivity peaks at both ends": [
                self.share(["CruxEval"], f"in the {end} of 16 bins", is_there, above=1 / 16)
                for end, is_there in (("first", coverage < 1 / 16), ("last", coverage >= 15 / 16))
            ],
            "Pretrained models, in their best format, do well on R-trivial": [
                models(each, self.best_format, ["r-trivial"], above=self.high)
            ],
            "They fade on Aperiodic as inputs grow": [self.fading()],
            "They do no better than chance on General finite at every length": [
                models(f"{each}, formats pooled", self.pretrained, ["periodic"], below=floor)
            ],
            "The ruler format is far easier than the spreadsheet": [self.wording()],
            "Frontier models do well on R-trivial and Aperiodic": [
                models(f"{each}, on each family", frontier, EASY, above=self.high)
            ],
            "They fall to chance on Soluble and General finite between 10K and 64K tokens": [
                models(f"{each} under 10K tokens", frontier, HARD, tokens < 10_000, above=floor),
                models(f"{each} over 64K tokens", frontier, HARD, tokens > 64_000, below=floor),
            ],
        }

    def table(self) -> pl.DataFrame:
        """A row for each finding, with its `verdict`, `why` it has that, and its `rule`."""
        rows = []
        for number, (claim, parts) in enumerate((self.of_networks() | self.of_the_rest()).items()):
            verdict, why = overall([check for part in parts for check in part.checks])
            rule = ". ".join(part.rule for part in parts) + "."
            rows.append((number + 1, claim, verdict, why, rule))
        return pl.DataFrame(rows, ["finding", "claim", "verdict", "why", "rule"], orient="row")
