"""Makes a selection from the store, and says what it could not find and why."""

import difflib
from collections.abc import Mapping, Sequence

import polars as pl

from statebench_lite.database import shortcuts, variant_keys
from statebench_lite.database.selection import Selection, with_who
from statebench_lite.errors import check_choice
from statebench_lite.readable import listing
from statebench_lite.records import (
    CUT_PROMPT,
    GRADER_VERSION,
    OUR_GRADER,
    STATUSES,
    clean_name,
    known_family,
    short_name,
)
from statebench_lite.stats.groups import Names, as_list
from statebench_lite.store import Store, among, columns_of, quoted
from statebench_lite.suites import declarations

_LONG_TEXTS = ("prompt", "instruction", "recipe", "response", "reasoning", "error", "extra")
_ALWAYS = {
    "variant": "_shown",
    "stored_variant": "variant",
    "stale": f"""coalesce(grader_version < {GRADER_VERSION} and graded_by = '{OUR_GRADER}'
        and response is not null, false)""",
    "cut": f"error is not distinct from {quoted(CUT_PROMPT)}",
}
_OF_SINGLE_ROWS = {
    "item_key": shortcuts.ITEM_KEY,
    # Whether its `sample` is a training run's, and so has its own luck.
    "is_seed": """trained_on is not null or coalesce(contains(extra, '"seed": '), false)""",
}
_ORDER = "run_id, item_id, mode, attempt, family, length, n, correct"
_NO_RESULTS = (
    "The store has no results. Add some with `statebench-lite run` or `statebench-lite load`."
)


def graded(leave_out: Sequence[str]) -> str:
    """Results and counts as one relation. A reply whose status is left out has an `n` of 0."""
    for status in leave_out:
        check_choice("status", status, STATUSES)
    counts = f"not {among('status', ['', *leave_out])}"
    return f"""(
        select * exclude (correct), 'results' as stored_as, ({counts})::bigint as n,
            ({counts} and coalesce(correct, false))::bigint as correct from results
        union all by name select *, 'counts' as stored_as from counts)"""


def find_models(db: Store, names: Names) -> dict[str, list[str]]:
    """The stored models that each name stands for. A name may be written as a legend shows it."""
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


def _unknown_model(db: Store, name: str) -> str:
    stored = {short_name(model): model for run in db.runs.values() for model in run.models}
    close = difflib.get_close_matches(short_name(name), stored, n=1)
    networks_last = sorted(stored, key=lambda name: (name.endswith("]"), name))
    hint = f"Did you mean {stored[close[0]]!r}?" if close else f"It has {listing(networks_last)}."
    return f"The store has no model {name!r}. {hint}"


def _why_none(db: Store, relation: str, conditions: Mapping[str, str], start: str = "true") -> str:
    """Names the first condition that leaves no rows, and what there is in its place."""
    so_far = start
    for name, condition in conditions.items():
        if db.sql(f"select count(*) from {relation} where {so_far} and ({condition})").item():
            so_far += f" and ({condition})"
            continue
        if name == "where":
            asked = " ".join(condition.split())
            return f"no results where {asked}. Loosen that, or run or load some."
        if name == "stored_as":
            return "only counts, and this needs single replies. Load one row for each reply."
        if name == "n":
            return "only requests that failed or were too long. Run or load them again."
        query = f"select distinct {name}::varchar from {relation} where {so_far} order by all"
        present = db.sql(query).to_series()
        step = "Choose from those, or run or load others."
        if name == "mode" and (present.has_nulls() or "unknown" in present):
            step = "Load the file again with --mode."
        wanted = condition.partition("(")[2][:-1].replace("'", "")
        found = listing(present.fill_null("not stated"))
        return f"no results with {name} {wanted}, only with {found}. {step}"
    return "no results of that variant."


def _conditions(filters: Mapping[str, Names], where: str | None) -> dict[str, str]:
    """As SQL, in the order in which they are blamed for an empty selection."""
    families = [known_family(name) or name for name in as_list(filters.get("family"))]
    given = {**filters, "family": families}
    conditions = {name: among(name, as_list(values)) for name, values in given.items() if values}
    replies_only = {"stored_as": conditions.pop("stored_as")} if "stored_as" in conditions else {}
    return conditions | ({"where": where} if where else {}) | replies_only


def _query(source: str, keys: list[str], columns: Mapping[str, str], added_up: bool) -> str:
    kinds = columns_of("results")
    short = [name for name, kind in kinds.items() if "[" not in kind and name not in _LONG_TEXTS]
    plain = ["run_id", "model", *keys] if added_up else [*short, "stored_as", *keys]
    selected = {name: f'"{name}"' for name in plain} | _ALWAYS | dict(columns)
    selected |= {name: f"sum({name})::bigint" if added_up else name for name in ("n", "correct")}
    selected |= {"replies": "count(*)"} if added_up else _OF_SINGLE_ROWS
    listed = ", ".join(f'({value}) as "{name}"' for name, value in selected.items())
    return f"select {listed} from {source} {'group by all' if added_up else f'order by {_ORDER}'}"


def _with_versions(rows: pl.DataFrame) -> pl.DataFrame:
    """Different tasks under one name, as when a machine is edited, become different variants."""
    for name in filter(None, (own.identity for own in declarations().values())):
        is_edited = pl.col(name).drop_nulls().n_unique().over("family") > 1
        version = pl.when(is_edited).then(pl.format("version {}", pl.col(name).str.head(8)))
        both = pl.concat_str("variant", version, separator=", ", ignore_nulls=True)
        rows = rows.with_columns(variant=both.replace("", None))
    return rows


def choose(
    db: Store,
    models: Names,
    filters: Mapping[str, Names],
    where: str | None,
    variant: variant_keys.Wanted,
    columns: Mapping[str, str],
    leave_out: Sequence[str],
    added_up: bool = False,
) -> Selection:
    """The rows that match. `columns` (name -> SQL) join the usual ones.

    With `added_up` they replace them, rows that agree are added up, and those that do not count
    stay, with an `n` of 0.
    """
    found, conditions = find_models(db, models), _conditions(filters, where)
    key_table, keys = variant_keys.key_table(db)
    relation = f"""(from {graded(leave_out)}
        left join {key_table} on run_id = _run and variant is not distinct from _stored)"""
    of_models = among("model", [x for names in found.values() for x in names]) if found else "true"
    wanted = " and ".join([of_models, *(f"({condition})" for condition in conditions.values())])
    rows = db.sql(_query(f"{relation} where {wanted}", keys, columns, added_up))
    everything = Selection(_with_versions(rows))
    if variant:
        everything = everything.of_variant(variant)
    rows = everything.rows if added_up else shortcuts.with_rule_scores(db, everything.rows)
    chosen = Selection(
        rows if added_up else with_who(rows.filter(pl.col("n") > 0), everything.apart),
        run_pooled={run_id: db.pooled_columns(run_id) for run_id in rows["run_id"].unique()},
        mistyped={name: _unknown_model(db, name) for name, names in found.items() if not names},
        run_warnings={run_id: db.run_warnings(run_id) for run_id in rows["run_id"].unique()},
    )
    chosen.warnings = chosen.warnings_of(rows)

    conditions["n"] = "n > 0"
    notes = list(chosen.mistyped.values())
    for name, names in found.items():
        if names and not chosen.rows["model"].is_in(names).any():
            lack = _why_none(db, relation, conditions, among("model", names))
            notes.append(f"{short_name(name)} has {lack}")
    if not any(run.models for run in db.runs.values()):
        chosen.reason, chosen.mistyped = _NO_RESULTS, {}
    elif everything.left_out and not everything:
        chosen.reason = " ".join([*chosen.mistyped.values(), everything.reason])
    elif not chosen:
        chosen.reason = " ".join(notes) or f"The store has {_why_none(db, relation, conditions)}"
    elif not added_up:
        chosen.left_out = notes + _passed_over(db, relation, of_models, conditions, rows)
    return chosen


def _passed_over(
    db: Store, relation: str, of_models: str, conditions: dict[str, str], rows: pl.DataFrame
) -> list[str]:
    """Rows that were asked for in spirit, but cannot be used."""
    failed = rows.filter(n=0).group_by("status").len().sort("status").rows()
    statuses = listing(f"{count:,} with the status {status}" for status, count in failed)
    notes = [f"Left out: {statuses}."] if failed else []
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
            query = f"""select distinct model from {relation}
                where {of_models} and {others} and {condition} order by all"""
            if (models := db.sql(query)["model"]).len():
                notes.append(text.format(listing(map(short_name, models))))
    return notes
