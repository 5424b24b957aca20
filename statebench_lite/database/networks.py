"""Trained networks side by side: the one check of a control, and the one fair pairing."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from statebench_lite import stats
from statebench_lite.database.selection import Selection
from statebench_lite.database.variant_keys import BUDGET_KEYS
from statebench_lite.errors import InputError, unknown
from statebench_lite.readable import listing, natural
from statebench_lite.records import TRAINING_LABELS, Row, facts_of, unshared
from statebench_lite.stats.groups import Names, as_list, in_order
from statebench_lite.stats.seeds import seed_pairs
from statebench_lite.store import Run, Store

# SQL for the rows on which a network is tested on what it was trained on.
OWN_TASK = "family = regexp_replace(trained_on, '-(curriculum|shuffled|strict)$', '')"
OWN_SET = "(item_set is not distinct from 'strict') = (trained_on like '%-strict')"
_TRIAL = ["suite", "trained_on", "machine", "training_budget"]  # what a control vouches for
_NETWORK = [*_TRIAL, "model", "origin", "stored_variant", "sample"]
_RUN_FACTS = {"run_id": str, "tokens_read": int, "best_rate": float, "at_edge": bool}
_PAIRED = ["task", "first", "second", "budget"]
_PAIR = ["seeds", "a", "b", "difference", "low", "high", "p_value"]


@dataclass(repr=False)
class Networks(Selection):
    """A selection of trained networks on their own tasks, as `db.networks` makes it.

    A row has its `layer` with any options, the `default` of that layer, its `task`, what tells its
    `budget` from the task's others, and its `train_length`. `learned` says whether this seed
    learned the task, and `control` names the layers that did on the same budget. Without one, a
    failure shows nothing.
    """

    def with_rows(self, rows: pl.DataFrame, why: str = "") -> "Networks":
        """As for any selection."""
        return Networks(**vars(super().with_rows(rows, why)))

    def of_layers(self, names: Names) -> "Networks":
        """Only these layers, by their labels or else by their architectures."""
        labels = sorted(self.rows["layer"].unique(), key=natural)
        wanted: list[str] = []
        for name in as_list(names) if self else ():
            meant = self.rows.filter(pl.any_horizontal(pl.col("architecture", "who") == name))
            if name not in labels and meant.is_empty():
                raise unknown("layer", name, labels)
            wanted += [name] if name in labels else meant["layer"].unique().to_list()
        return self.with_rows(self.rows.filter(pl.col("layer").is_in(wanted)))

    def _far(self, from_length: int | None) -> "Networks":
        beyond = (pl.col("length") > pl.col("train_length")).fill_null(True)
        rows = self.rows.filter(pl.col("length") >= from_length if from_length else beyond)
        return self.with_rows(rows)

    def scores(self, from_length: int | None = None) -> pl.DataFrame:
        """Each layer's accuracy over seeds, beyond its training length or from this length on.

        `edge` marks a learning rate at an end of those that were tried.
        """
        far, keys = self._far(from_length), ["task", "budget", "layer", "control"]
        facts = {
            "lengths": pl.format("{} to {}", pl.min("length"), pl.max("length")),
            "parameters": pl.max("parameters"),
            "tokens": pl.max("tokens_read"),
            "rate": pl.max("best_rate"),
            "edge": pl.max("at_edge"),
        }
        runs = far.rows.group_by("who", *keys).agg(**facts)
        table = stats.over_seeds(far, keys).join(runs, ["who", *keys], nulls_equal=True)
        shown = ["seeds", "mean", "sd", "low", "high", "chance", "^shortcut.*$", "control"]
        table = table.select("task", "layer", "budget", *shown, *facts)
        return in_order(table, ["task", "budget", "layer"])

    def _paired(self, pairs: Sequence[Sequence[str]], from_length: int | None) -> pl.DataFrame:
        far, by, tables = self._far(from_length), ["task", "budget", "control"], []
        for first, second in pairs or [("", "")]:  # an empty table still has its columns
            table = seed_pairs(far, "layer", first, second, by)
            named = {"first": pl.lit(first), "second": pl.lit(second)}
            shown = ["task", *named, "budget", *_PAIR, "sd", "^shortcut.*$", "control"]
            tables.append(table.with_columns(**named).select(shown))
        return in_order(pl.concat(tables, how="diagonal"), _PAIRED)

    def pair(self, first: str, second: str, from_length: int | None = None) -> pl.DataFrame:
        """`first` less `second` on each task and budget that both have, tested over seeds.

        db.networks("parity").pair("GDN±", "GDN+")
        """
        own, other = (self.of_layers(name).rows["layer"].unique() for name in (first, second))
        table = self._paired([(a, b) for a in own for b in other if a != b], from_length)
        if self and table.is_empty():
            kind = ["layer", "task", "budget"]
            kinds = self.of_layers([first, second]).rows.group_by(kind)
            spans = kinds.agg(pl.col("sample").unique().sort(), pl.max("length"))
            each = [
                f"{layer} on {_trial(task, budget)}, seeds {listing(seeds)}, up to length {longest}"
                for layer, task, budget, seeds, longest in in_order(spans, kind).rows()
            ]
            lack = f"{first} and {second} share no task, budget, seed and long items"
            raise InputError("\n  ".join([f"{lack}. The store has:", *each]))
        return table

    def ablations(self, from_length: int | None = None) -> pl.DataFrame:
        """Each value of an option less its layer's default, paired as in `pair`."""
        changed = self.rows.filter(pl.col("layer") != pl.col("default"))
        return self._paired(changed["layer", "default"].unique().rows(), from_length)

    def tests(self, pairs: Names = None, from_length: int | None = None) -> pl.DataFrame:
        """The usual paired tests, and any other `pairs`, which are written `A vs B`.

        The usual ones are the ablations, each layer that may flip a sign less its twin that may
        not, and each of a user's layers less its best control.
        """
        layers = self.rows["layer"].unique()
        wanted = {(x, x.replace("±", "+")) for x in layers if "±" in x}
        is_own = pl.col("variant").str.contains("code=").fill_null(False)
        controls = self._far(from_length).rows.filter(~is_own, "learned").group_by(*_TRIAL, "layer")
        best = controls.agg(score=pl.sum("correct") / pl.sum("n")).sort("score", "layer")
        own = self.rows.filter(is_own).select(*_TRIAL, own="layer").unique()
        rivals = own.join(best.unique(_TRIAL, keep="last"), _TRIAL, nulls_equal=True)
        wanted |= {*rivals["own", "layer"].rows()}
        tables = [self.ablations(from_length), self._paired(sorted(wanted), from_length)]
        for first, _, second in (text.partition(" vs ") for text in as_list(pairs)):
            if not second:
                raise InputError(f"write a pair as 'A vs B', not as {first!r}")
            tables.append(self.pair(first, second, from_length))
        table = pl.concat(tables, how="diagonal").unique(_PAIRED, maintain_order=True)
        return in_order(table, _PAIRED)

    def findings(self) -> str:
        """For each task and budget, which layers learned it, or that its failures show nothing."""
        keys = ["task", "budget", "control"]
        trials = self.rows.group_by(keys).agg(pl.col("train_length").count())
        lines = []
        for task, budget, control, has_length in in_order(trials, keys).rows():
            lack = "no network clearly learned it on this budget, so failures show nothing"
            if not has_length:
                lack = "its variant states no train_length, so nothing can serve as a control"
            said = f"learned at the training length by {control}" if control else lack
            lines.append(f"{_trial(task, budget)}: {said}.")
        return "\n".join(lines) or self.reason


def _trial(task: str, budget: str | None) -> str:
    return TRAINING_LABELS.get(task, task) + (f" ({budget})" if budget else "")


def _telling(rows: pl.DataFrame, column: str, within: str, ignored: Sequence[str]) -> pl.DataFrame:
    """Adds `told`: the facts in `column` that not all rows with the same `within` have."""
    found = []
    for name, texts in rows.group_by(within).agg(pl.col(column).unique()).rows():
        facts = [[x for x in facts_of(text) if x.split("=")[0] not in ignored] for text in texts]
        for text, own in zip(texts, unshared(facts), strict=True):
            found.append((name, text, ", ".join(own) or None))
    told = pl.DataFrame(found, dict.fromkeys([within, column, "told"], pl.String), orient="row")
    return rows.join(told, [within, column], "left", nulls_equal=True, maintain_order="left")


def _labelled(rows: pl.DataFrame) -> pl.DataFrame:
    """With `layer`, `task` and `budget`. A layer shows its code only if nothing else differs."""
    name = pl.col("model").str.replace(r" \[.*\]$", "")
    is_mixed = pl.col("origin").n_unique().over(name) > 1
    name = pl.when(is_mixed).then(pl.format("{} ({})", name, "origin")).otherwise(name)
    is_edited = pl.col("machine").drop_nulls().n_unique().over("trained_on") > 1
    version = pl.when(is_edited).then(pl.format(" {}", pl.col("machine").str.head(8)))
    rows = rows.with_columns(architecture=pl.coalesce("architecture", name))
    rows = rows.with_columns(layer=name, task=pl.col("trained_on") + version.fill_null(""))
    with_told = pl.col("layer") + pl.format(" ({})", "told").fill_null("")
    rows = _telling(rows, "stored_shown", "layer", [*BUDGET_KEYS, "code"])
    rows = rows.with_columns(layer=with_told).drop("told")
    code = pl.col("stored_shown").str.extract(r"(code=\w+)")
    is_rewritten = code.n_unique().over("layer", *_TRIAL) > 1
    rows = rows.with_columns(told=pl.when(is_rewritten).then(code)).with_columns(layer=with_told)
    rows = _telling(rows.drop("told"), "training_budget", "task", [])
    return rows.with_columns(budget="told").drop("told", "stored_shown")


def _run_facts(run: Run) -> Row:
    rate, tried = run.settings.get("learning_rate"), run.settings.get("learning_rates") or []
    return {
        "run_id": run.run_id,
        "tokens_read": (run.settings.get("losses") or [{}])[-1].get("tokens"),
        "best_rate": rate,
        "at_edge": len(tried) > 1 and rate in (min(tried), max(tried)),
    }


def _learners(short: pl.DataFrame, level: float) -> pl.DataFrame:
    """The seeds that are clearly above `level` and any shortcut at their longest trained length."""
    test = [*_NETWORK, "layer", "mode"]
    longest = short.filter(pl.col("length") == pl.col("length").max().over(test))
    table = stats.accuracy(longest, test)
    return table.filter(pl.col("low") > pl.max_horizontal(level, "^shortcut$"))


def _defaults(rows: pl.DataFrame) -> pl.DataFrame:
    """Of each architecture's chosen layers, the one with the fewest options, and then most runs."""
    kinds = rows.group_by("architecture", "layer").agg(
        pl.any("is_chosen"),
        options=pl.col("layer").str.count_matches("=").min(),
        n=-pl.n_unique("run_id").cast(int),
    )
    ranked = in_order(kinds.filter("is_chosen"), ["options", "n", "layer"])
    return ranked.unique("architecture", keep="first").select("architecture", default="layer")


def with_controls(db: Store, chosen: Selection, short: Selection, level: float) -> Networks:
    """`short` has every network's results within its training length, whatever was chosen."""
    sides = [chosen.rows.with_columns(is_chosen=True), short.rows.with_columns(is_chosen=False)]
    rows = pl.concat(sides, how="diagonal_relaxed")
    shown = pl.col("variant").str.replace(r"(^|, )version \w+$", "")
    length = pl.col("train_length").cast(pl.Int64, strict=False)
    rows = _labelled(rows.with_columns(length, stored_shown=shown))
    learners = _learners(rows.filter(~pl.col("is_chosen")), level)
    controls = learners.group_by(_TRIAL).agg(control=pl.col("layer").unique().sort().str.join(", "))
    seeds = learners[_NETWORK].unique().with_columns(learned=True)
    runs = pl.DataFrame(map(_run_facts, db.runs.values()), _RUN_FACTS)
    facts = [(controls, _TRIAL), (seeds, _NETWORK), (runs, ["run_id"])]
    facts.append((_defaults(rows), ["architecture"]))
    rows = rows.filter("is_chosen").drop("is_chosen")
    for table, on in facts:
        rows = rows.join(table, on, "left", nulls_equal=True, maintain_order="left")
    rows = rows.with_columns(pl.col("learned").fill_null(False))
    return Networks(**vars(chosen.with_rows(rows)))
