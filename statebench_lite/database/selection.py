"""Chooses rows of results and counts, and says what it could not find and why."""

import difflib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from statebench_lite.errors import check_choice, warn
from statebench_lite.records import (
    CUT_PROMPT,
    GRADER_VERSION,
    OUR_GRADER,
    STATUSES,
    TRAINING_LABELS,
    clean_name,
    cut_prompts_warning,
    known_family,
    short_name,
)
from statebench_lite.store import Store, columns_of, quoted

# Rows that differ in any of these are different kinds of evidence, so they are never added up unless that is asked for.
APART = ("suite", "origin", "mode", "stored_as", "variant")
_LONG_TEXTS = ("prompt", "instruction", "recipe", "response", "reasoning", "error", "extra")
_LISTED = 8
# Whether an empty `lost_at` means "never wrong". `train` has recorded it since its variants name a recipe.
RECORDS_LOST_AT = pl.col("lost_at").is_not_null().any().over("model", "variant") | (
    (pl.col("origin") == "measured") & pl.col("variant").str.contains("recipe=")
).fill_null(False)
Names = str | Sequence[str] | None


@dataclass
class Selection:
    """`rows` have `n` replies of which `correct` were right. The other fields are whole sentences."""

    rows: pl.DataFrame
    left_out: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # of the runs behind the rows
    reason: str = ""  # why there are no rows, and what to do about it
    mistyped: dict[str, str] = field(
        default_factory=dict
    )  # a name that is no model's -> what is said of it
    sizes: dict[str, int] = field(default_factory=dict)  # models' numbers of parameters

    def __bool__(self) -> bool:
        return self.rows.height > 0

    def _with(self, rows: pl.DataFrame, why: str = "") -> "Selection":
        """With other rows. `why` says what the missing ones were left out for."""
        dropped = int(self.rows["n"].sum()) - int(rows["n"].sum())
        notes = (
            [*self.left_out, f"Left out: {dropped:,} replies, {why}."]
            if why and dropped
            else self.left_out
        )
        lack = (
            notes[-1] if why and dropped else "None of the results are of the kind that this needs."
        )
        reason = self.reason or ("" if rows.height else f"{lack} Run or load other items.")
        return Selection(rows, notes, self.warnings, reason, self.mistyped, self.sizes)

    def filter(self, *conditions: pl.Expr, **equal: Any) -> "Selection":
        """The rows that also meet these conditions, as polars takes them."""
        return self._with(self.rows.filter(*conditions, **equal))

    def without(self, condition: pl.Expr, why: str) -> "Selection":
        """Less the rows that meet `condition`. Captions then say how many were left out, and go on with `why`."""
        return self._with(self.rows.filter(~condition.fill_null(False)), why)

    def without_added_filler(self) -> "Selection":
        """Less the filler of a grid of one's own, which would bend a curve. The released set keeps its filler."""
        added = (pl.col("filler_proportion") > 0) & (pl.col("item_set") == "traces")
        return self.without(added, "to items with filler")

    def with_columns(self, *columns: pl.Expr, **named: pl.Expr) -> "Selection":
        """With more columns, as polars takes them. They can then serve as series or panels."""
        return self._with(self.rows.with_columns(*columns, **named))

    def with_lost_at(self) -> "Selection":
        """Only the networks that record `lost_at`, including those that were never wrong."""
        return self.without(~RECORDS_LOST_AT, "of models that do not record where they were lost")

    def by_training(self) -> "Selection":
        """With the column `training`, which says in a heading's words what a network was trained on."""
        return self.with_columns(
            training=pl.format("Trained on {}", pl.col("trained_on").replace(TRAINING_LABELS))
        )

    def evened(self) -> "Selection":
        """With each model's lengths thinned to their median size, as for figure T3. Ids serve as the shuffle."""
        cell = ["who", pl.col("length").log(2).floor()]
        size, rank = pl.len().over(cell), pl.int_range(pl.len()).over(cell)
        rows = self.rows.sort("item_id", "run_id").with_columns(size=size, rank=rank)
        kept = rows.filter(
            pl.col("rank") < pl.col("size").filter(pl.col("rank") == 0).median().over("who")
        )
        return self._with(kept.drop("size", "rank"), "to even out the lengths")

    def commonest(self, column: str, per: str | None = None) -> "Selection":
        """Only the value of `column` with the most replies, in all or for each `per`. The rest is noted as left out."""
        keys = [column] if per is None else [per, column]
        sizes = self.rows.group_by(keys).agg(pl.col("n").sum()).sort("n", *keys, descending=True)
        best = sizes.head(1) if per is None else sizes.unique(per, keep="first")
        others = (
            self.rows.join(best, keys, "anti", nulls_equal=True)[column]
            .unique()
            .sort()
            .cast(pl.String)
        )
        kept = self.rows.join(best, keys, "semi", nulls_equal=True, maintain_order="left")
        return self._with(
            kept, f"which have another {column} ({listing(others.fill_null('not stated'), 4)})"
        )

    def beside(self, baselines: "Selection") -> "Selection":
        """With the baselines' rows for the same kinds of item, at the same lengths."""
        cell = ["suite", "mode", "family", "format", "length", "num_variables"]
        rules = baselines.rows.join(self.rows, cell, "semi", maintain_order="left").join(
            self.rows, "model", "anti", maintain_order="left"
        )
        return self._with(pl.concat([self.rows, rules]))

    def __repr__(self) -> str:
        found = (
            f"{self.rows['n'].sum():,} replies from {listing(self.rows['model'].unique().sort())}."
            if self
            else ""
        )
        return " ".join(filter(None, [found, self.reason, *self.left_out]))


def listing(values: object, most: int = _LISTED) -> str:
    """`a, b and c`, cut short if it is long."""
    names = [str(value) for value in values]  # type: ignore[attr-defined]
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def as_list(names: Names) -> list[str]:
    return [] if not names else [names] if isinstance(names, str) else list(names)


def graded(leave_out: Sequence[str]) -> str:
    """Results and counts as one relation. A reply whose status is left out has an `n` of 0."""
    for status in leave_out:
        check_choice("status", status, STATUSES)
    counts = f"status not in ({', '.join(map(quoted, ['', *leave_out]))})"
    return f"""(
        select * exclude (correct), 'results' as stored_as, ({counts})::bigint as n,
            ({counts} and coalesce(correct, false))::bigint as correct from results
        union all by name select *, 'counts' as stored_as from counts)"""


def find_models(db: Store, names: Names) -> dict[str, list[str]]:
    """Each name -> the stored models that it stands for. A name may be written as a chart's legend shows it."""
    db.refresh()
    stored = sorted({model for run in db.runs.values() for model in run.models})
    found = {}
    for name in as_list(names):
        wanted = clean_name(name)
        spellings = [wanted, wanted.rpartition(" (")[0]]
        matches = (
            [model for model in stored if matching(model) == spelling]
            for spelling in spellings
            for matching in (clean_name, short_name, lambda model: model.partition(" [")[0])
        )
        found[name] = next(filter(None, matches), [])
    return found


def model_sizes(db: Store) -> dict[str, int]:
    """Each model's number of parameters, where its runs record one and agree on it."""
    pairs = {
        (model, run.parameters)
        for run in db.runs.values()
        if run.parameters
        for model in run.models
    }
    counts = Counter(model for model, _ in pairs)
    return {model: size for model, size in pairs if counts[model] == 1}


def _unknown_model(db: Store, name: str) -> str:
    stored = {short_name(model): model for run in db.runs.values() for model in run.models}
    close = difflib.get_close_matches(short_name(name), stored, n=1)
    networks_last = sorted(stored, key=lambda name: (name.endswith("]"), name))
    hint = f"Did you mean {stored[close[0]]!r}?" if close else f"It has {listing(networks_last)}."
    return f"The store has no model {name!r}. {hint}"


def _is_in(column: str, values: Sequence[object]) -> str:
    return f"{column}::varchar in ({', '.join(quoted(str(value)) for value in values) or 'null'})"


def _why_none(
    db: Store, relation: str, subject: str, conditions: Mapping[str, str], start: str = "true"
) -> str:
    """Names the first condition that leaves no rows, and what there is in its place."""
    so_far = start
    for name, condition in conditions.items():
        if not db.sql(f"select count(*) from {relation} where {so_far} and ({condition})").item():
            if name == "where":
                return f"{subject} no results where {' '.join(condition.split())}. Loosen that, or run or load some."
            if name == "stored_as":
                return f"{subject} only counts, and this needs single replies. Load one row for each reply."
            if name == "n":
                return (
                    f"{subject} only requests that failed or were too long. Run or load them again."
                )
            present = db.sql(
                f"select distinct {name}::varchar from {relation} where {so_far} order by all"
            ).to_series()
            found = listing(present.fill_null("not stated"))
            unstated = name == "mode" and (present.has_nulls() or "unknown" in present)
            step = (
                "Load the file again with --mode."
                if unstated
                else "Choose from those, or run or load others."
            )
            wanted = condition.partition("(")[2][:-1].replace("'", "")
            return f"{subject} no results with {name} {wanted}, only with {found}. {step}"
        so_far += f" and ({condition})"
    return f"{subject} no results."


def run_warnings(db: Store, rows: pl.DataFrame) -> list[str]:
    """What is unsettled about the runs behind the rows."""
    found = [
        warning for run_id in rows["run_id"].unique().sort() for warning in db.run_warnings(run_id)
    ]
    if stale := rows.filter("stale")["n"].sum():
        found.append(
            f"{stale:,} replies were graded by an older version. Run `statebench-lite regrade`"
        )
    if cut := rows.filter("cut")["n"].sum():
        found.append(cut_prompts_warning(int(cut)))
    return list(dict.fromkeys(found))


def choose(
    db: Store,
    models: Names,
    filters: Mapping[str, Names],
    where: str | None,
    columns: Mapping[str, str] | None,
    leave_out: Sequence[str],
    added_up: bool = False,
) -> Selection:
    """`columns` (name -> SQL) join the usual ones or, with `added_up`, are the only ones that tell rows apart."""
    relation, found = graded(leave_out), find_models(db, models)
    filters = {
        **filters,
        "family": [known_family(name) or name for name in as_list(filters.get("family"))],
    }
    conditions = {name: _is_in(name, as_list(values)) for name, values in filters.items() if values}
    replies_only = {"stored_as": conditions.pop("stored_as")} if "stored_as" in conditions else {}
    conditions |= ({"where": where} if where else {}) | replies_only
    of_models = (
        _is_in("model", [model for names in found.values() for model in names]) if found else "true"
    )
    chosen = " and ".join([of_models, *(f"({condition})" for condition in conditions.values())])

    short = [
        name
        for name, kind in columns_of("results").items()
        if "[" not in kind and name not in _LONG_TEXTS
    ]
    selected = {
        name: f'"{name}"' for name in (["run_id"] if added_up else [*short, "stored_as"])
    } | dict(columns or {})
    selected["stale"] = (
        f"coalesce(grader_version < {GRADER_VERSION} and graded_by = '{OUR_GRADER}' and response is not null, false)"
    )
    selected["cut"] = f"error is not distinct from {quoted(CUT_PROMPT)}"
    selected |= {name: f"sum({name})::bigint" if added_up else name for name in ("n", "correct")}
    if added_up:
        selected["replies"] = "count(*)"
    listed = ", ".join(f'({value}) as "{name}"' for name, value in selected.items())
    ending = (
        "group by all"
        if added_up
        else "order by run_id, item_id, mode, attempt, family, length, n, correct"
    )
    rows = db.sql(f"select {listed} from {relation} where {chosen} {ending}")
    rows = rows if added_up else _with_who(rows)
    selection = Selection(
        rows if added_up else rows.filter(pl.col("n") > 0), warnings=run_warnings(db, rows)
    )
    selection.sizes = model_sizes(db)
    for warning in selection.warnings:
        warn(warning)

    if not any(run.models for run in db.runs.values()):
        selection.reason = "The store has no results. Add some with `statebench-lite run` or `statebench-lite load`."
        return selection
    conditions["n"] = "n > 0"
    selection.mistyped = {
        name: _unknown_model(db, name) for name, names in found.items() if not names
    }
    notes = list(selection.mistyped.values())
    for name, names in found.items():
        if names and not selection.rows["model"].is_in(names).any():
            notes.append(
                _why_none(
                    db, relation, f"{short_name(name)} has", conditions, _is_in("model", names)
                )
            )
    if not selection:
        selection.reason = " ".join(notes) or _why_none(db, relation, "The store has", conditions)
    elif not added_up:
        selection.left_out = notes + _passed_over(db, relation, of_models, conditions, rows)
    return selection


def _with_who(rows: pl.DataFrame) -> pl.DataFrame:
    """Adds `who`: the model's short name, and whatever tells its kinds of result apart. Grouping by it pools none."""
    kinds = rows.select("model", *APART).unique()
    names = {model: short_name(model) for model in kinds["model"]}
    name = (
        pl.col("model").replace(names)
        if len(set(names.values())) == len(names)
        else pl.col("model")
    )
    details = [pl.when(pl.col(key).n_unique().over("model") > 1).then(key) for key in APART]
    detail = pl.concat_str(details, separator=", ", ignore_nulls=True).replace("", None)
    kinds = kinds.with_columns(
        who=pl.concat_str(name, pl.lit(" (") + detail + pl.lit(")"), ignore_nulls=True)
    )
    return rows.join(kinds, ["model", *APART], "left", nulls_equal=True, maintain_order="left")


def _passed_over(
    db: Store, relation: str, of_models: str, conditions: dict[str, str], rows: pl.DataFrame
) -> list[str]:
    """Rows that were asked for in spirit, but cannot be used."""
    notes = []
    if failed := rows.filter(n=0).group_by("status").len().sort("status").rows():
        notes.append(
            f"Left out: {listing(f'{count:,} with the status {status}' for status, count in failed)}."
        )
    for name, condition, text in (
        (
            "stored_as",
            "stored_as = 'counts'",
            "The counts of {} are left out, since this needs single replies.",
        ),
        (
            "mode",
            "coalesce(mode, 'unknown') = 'unknown'",
            "Results of {} that name no mode are left out.",
        ),
    ):
        if name in conditions and any(run.origin == "imported" for run in db.runs.values()):
            others = " and ".join(f"({value})" for key, value in conditions.items() if key != name)
            query = f"select distinct model from {relation} where {of_models} and {others} and {condition} order by all"
            if (models := db.sql(query)["model"]).len():
                notes.append(text.format(listing(map(short_name, models))))
    return notes
