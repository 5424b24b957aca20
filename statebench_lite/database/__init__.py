"""What `sb.open()` returns: the store, with loading and the one way from rows to estimates."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from statebench_lite import store
from statebench_lite.database import choosing, diagnosing
from statebench_lite.database.comparison import compare
from statebench_lite.database.estimates import Estimates, estimate
from statebench_lite.database.networks import OWN_SET, OWN_TASK, Networks, with_controls
from statebench_lite.database.replication import Replication
from statebench_lite.database.selection import Selection
from statebench_lite.database.summary import summary
from statebench_lite.database.variant_keys import Wanted
from statebench_lite.errors import InputError, check_choice, check_range, warn
from statebench_lite.records import LEFT_OUT, Item, known_family
from statebench_lite.stats.groups import Names, as_list
from statebench_lite.suites import completed

if TYPE_CHECKING:
    from statebench_lite.loading.load_report import LoadReport

_TOKENS = {"tokens": "coalesce(input_tokens, token_length)"}


class Database(store.Store):
    """A store of results. `select` chooses rows, and every estimate starts from a selection."""

    def __repr__(self) -> str:
        self.refresh()
        return f"<store with {len(self.runs)} runs; views: runs, items, results, counts>"

    def load(
        self,
        *paths: Any,
        model: str | None = None,
        items: str | Path | None = None,
        columns: Mapping[str, str] | None = None,
        format: str | None = None,
        mode: str | None = None,
        suite: str | None = None,
        set: Mapping[str, object] | None = None,
        match: str | None = None,
        encoding: str | None = None,
        replace: bool = False,
        keep_both: bool = False,
    ) -> "LoadReport":
        """Loads files, folders, globs and frames, all or none, with the options of `load`.

        db.load("results.csv", set={"family": "periodic"}, mode="choice")
        """
        from statebench_lite.loading import Options, load

        if replace and keep_both:
            raise InputError("--replace and --keep-both say opposite things. Give one of them")
        named = {"model": model, "format": format, "mode": mode, "suite": suite}
        given = {**(set or {})} | {name: value for name, value in named.items() if value}
        values = {name: str(value) for name, value in given.items()}
        self.refresh()
        settle = "replace" if replace else "keep-both" if keep_both else None
        options = Options(dict(columns or {}), values, match, encoding)
        report = load(self, paths, items, options, settle)
        for warning in report.warnings:
            warn(warning)
        return report

    def select(
        self,
        models: Names = None,
        *,
        suite: Names = None,
        family: Names = None,
        mode: Names = None,
        item_set: Names = None,
        variant: Wanted = None,
        where: str | None = None,
        replies_only: bool = False,
        define: Mapping[str, str] | None = None,
        leave_out: Sequence[str] = LEFT_OUT,
    ) -> Selection:
        """The graded rows that match, with what was left out or, if there are none, the reason.

        `variant` names facts, as for `Selection.of_variant`. `define` adds or replaces columns by
        SQL, in which a variant's keys are columns too. `replies_only` leaves out tables of counts.

            db.select("GDN± [periodic]", mode="choice", variant="steps=4800").rows
        """
        filters = {"suite": suite, "mode": mode, "family": family, "item_set": item_set}
        filters["stored_as"] = "results" if replies_only else None
        columns = _TOKENS | dict(define or {})
        return choosing.choose(self, models, filters, where, variant, columns, leave_out).warned()

    def networks(
        self,
        tasks: Names = None,
        layers: Names = None,
        *,
        mode: str = "generate",
        where: str | None = None,
        learned: float = 0.8,
        **choice: Any,
    ) -> Networks:
        """Trained networks on their own tasks, each with its budget and the controls for it.

        A seed has `learned` its task if it is clearly above that accuracy at its training length.
        Controls come from the whole store, whatever is chosen. `choice` goes to `select`.

            db.networks(["parity", "S3"]).scores()
        """
        check_range("`learned`", learned, 0, 1)
        names = [known_family(name) or name for name in as_list(tasks)]
        if names:
            known = self.sql("select distinct trained_on from results order by all").to_series()
            for name in names if known.count() else ():
                check_choice("task", name, known.drop_nulls())
        on_tasks = store.among("trained_on", names) if names else "true"
        own_set = "true" if choice.get("item_set") else OWN_SET
        wanted = f"{OWN_TASK} and {on_tasks} and {own_set} and ({where or 'true'})"
        chosen = self.select(mode=mode, where=wanted, **choice)
        if not chosen and not where and chosen.reason.startswith("The store has no results where"):
            chosen.reason = (
                "The store has no trained networks. Add some with `statebench-lite train`."
            )
        within = f"{OWN_TASK} and {OWN_SET} and length <= try_cast(train_length as int)"
        short = choosing.choose(
            self, None, {"suite": choice.get("suite")}, within, None, {}, LEFT_OUT
        )
        found = with_controls(self, chosen, short, learned)
        return found.of_layers(layers) if layers else found

    def replication(self, frontier_models: Names = None, where: str = "true") -> Replication:
        """The results that stand for the report's experiments, and a verdict on its findings."""
        return Replication(self, as_list(frontier_models), where)

    def estimates(
        self,
        models: Names | Selection = None,
        *,
        axis: str | None = "length",
        series: str = "model",
        by: Names = "family",
        value: str = "correct",
        formats: str = "apart",
        fewest: int = 1,
        bins: str = "tested",
        **choice: Any,
    ) -> Estimates:
        """Accuracy along `axis`, with a curve for each `series` in each panel of `by`.

        Each of the three may be a key of a variant. `choice` goes to `select`, or to a selection's
        `filter`. Models, variants, modes, origins, suites and counts stay apart unless a selection
        is `pooled`. A curve's `formats` are drawn `apart`, `pooled` in one mix, or cut down to the
        `commonest`. A point stands at a value that was `tested`, or as in the `report`. One with
        fewer than `fewest` sources is merged with a neighbour if it is a bin of a measure, and else
        left out, unless most of its curve is so thin.

            charts.curves(db.estimates("SmolLM2-135M", family="aperiodic"))
        """
        if isinstance(models, Selection):
            chosen = models.of_variant(choice.pop("variant")) if "variant" in choice else models
            chosen = chosen.filter(**choice)
        else:
            chosen = self.select(models, **choice)
        return estimate(chosen, axis, series, as_list(by), value, formats, fewest, bins)

    def compare(
        self, first: str, second: str, by: Names = ("family", "format"), **choice: Any
    ) -> Estimates:
        """The first model's accuracy less the second's, on the items that both answered.

        Two trained networks are paired over seeds, and only on equal budgets.

        db.compare("SmolLM2-135M", "pythia-160m").table
        """
        chosen = self.select([first, second], replies_only=True, **choice)
        return compare(chosen, choosing.find_models(self, [first, second]), as_list(by))

    def whole_rows(self, chosen: Selection) -> pl.DataFrame:
        """A selection's rows with every column of `results` and `counts`, long texts included."""
        key = [name for name in store.columns_of("counts") if name not in ("extra", "chance")]
        key += ["item_id", "attempt"]
        runs = store.among("run_id", chosen.rows["run_id"].unique())
        models = store.among("model", chosen.rows["model"].unique())
        wanted = chosen.rows.with_columns(variant="stored_variant")
        stored = self.sql(f"from {choosing.graded(LEFT_OUT)} where n > 0 and {runs} and {models}")
        return stored.join(wanted, key, "semi", nulls_equal=True)

    def own_models(self) -> list[str]:
        """The models to look at first: the loaded ones, or else those run in the commonest way."""
        query = """select list(distinct model order by model) from (
                select model, origin, suite, mode, trained_on from results
                union all select model, origin, suite, mode, null from counts)
            group by origin, trained_on is null, if(origin = 'imported', null, (suite, mode))
            order by origin <> 'imported', origin = 'baseline', any_value(trained_on) is not null,
                count(*) desc, 1
            limit 1"""
        return next(iter(self.sql(query).to_series().to_list()), [])

    def summary(
        self,
        by: Sequence[str] | str = ("model", "family"),
        where: str | None = None,
        leave_out: Sequence[str] = LEFT_OUT,
        pool: Names = None,
        variant: Wanted = None,
    ) -> pl.DataFrame:
        """Accuracy and x50 for each group, which may go by a column, SQL or a key of a variant.

        Statuses in `leave_out` do not count, and any other but `ok` is wrong.

            db.summary("model,length", where="family = 'periodic'")
        """
        groups = [part.strip() for part in (by.split(",") if isinstance(by, str) else by)]
        return summary(self, list(dict.fromkeys(groups)), where, variant, leave_out, as_list(pool))

    def item(self, item_id: str) -> Item:
        """A stored item, with its prompt and answer rebuilt."""
        for view in ("loaded_items", "results"):
            query = f"select * from {view} where item_id = ? limit 1"
            for row in self.sql(query, [item_id]).to_dicts():
                return completed(Item.from_row(row))
        raise InputError(f"the store has no item {item_id!r}")

    def mistakes(self, where: str | Selection = "true", parameters: object = None) -> pl.DataFrame:
        """The wrong answers, each with the kinds of single mistake that explain it.

        One that fits none is `unexplained`, and a bare verdict has `no answer stored`.
        """
        return diagnosing.mistakes(self, where, parameters)

    def working(self, chosen: Selection) -> Selection:
        """The rows with a verdict on their `working`, its `text`, and where they were `lost_at`."""
        return diagnosing.with_working(self, chosen)

    def regrade(self) -> int:
        """Grades every stored reply again, editing none, and returns how many grades changed."""
        from statebench_lite.database.regrading import regrade

        return regrade(self)


def open(path: str | Path | None = None) -> Database:
    """The store at `path`, or else at $STATEBENCH_LITE_DATA, or else the workspace's `data`.

    db = sb.open()
    db.summary("model,family")
    """
    return Database(path)
