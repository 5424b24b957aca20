"""The SQL behind the views: a table's parts as one relation, in today's columns, less repeats."""

import json
from collections.abc import Mapping
from pathlib import Path

from statebench_lite.records import Row
from statebench_lite.store import pairs
from statebench_lite.store.columns import columns_of, usual_chances
from statebench_lite.store.folders import LATEST, Run, quoted, scan
from statebench_lite.store.overlap import Overlap
from statebench_lite.store.pack import Pack, name_of
from statebench_lite.store.variants import (
    SAMPLE_HEADERS,
    VARIANT_HEADERS,
    run_variant,
    variant_text,
)

Parts = Mapping[str, list[Path]]


def literal(rows: list[Row], columns: dict[str, str]) -> str:
    """A table written out in SQL. By way of Arrow it would import pandas, which takes a second."""
    values, kinds = quoted(json.dumps(rows)), quoted(json.dumps([columns]))
    return f"select unnest(from_json({values}, {kinds}), max_depth := 2)"


def _whole(table: str, parts: Parts, pack: Pack | None = None) -> str:
    """Every stored row, with a `position` that is unique within a loaded run."""
    by_run = [[part for part in listed if part.name.startswith(table)] for listed in parts.values()]
    # A lone part has no duplicates, so a finished store is read at the speed of its bare files.
    # Counts and items are written at once, so further parts of them are copies from a merge.
    alone = [own[0] for own in by_run if own and (len(own) == 1 or table != "results")]
    several = [part for own in by_run if len(own) > 1 and table == "results" for part in own]
    columns = columns_of(table) | {"file_row_number": "BIGINT"}
    empty = ", ".join(f'null::{kind} as "{name}"' for name, kind in columns.items())
    selects = [f"select {empty} where false"]
    if pack and table == "results":
        unwanted = ", ".join(map(quoted, pack.parts - set(map(name_of, alone))))
        selects.append(scan([pack.path]) + (f" where part not in ({unwanted})" if unwanted else ""))
        alone = [part for part in alone if name_of(part) not in pack.parts]
    if alone:
        selects.append(scan(alone, ", file_row_number = true" if table == "counts" else ""))
    if several:
        selects.append(f"{scan(several)} {LATEST}")
    position = "attempt" if table == "results" else "file_row_number"
    union = " union all by name ".join(f"({select})" for select in selects)
    return f"select * exclude (file_row_number), {position} as position from ({union})"


def _by_run(values: Mapping[str, object], kind: str) -> str:
    cases = " ".join(
        f"when {quoted(run)} then {quoted(str(x))}" for run, x in values.items() if x is not None
    )
    return f"(case run_id {cases} end)::{kind}" if cases else f"null::{kind}"


def _upgraded(table: str, runs: Mapping[str, Run], rows: str) -> str:
    """Rows of format 1, with the columns that it lacked derived from the facts that it kept."""
    measured = {run_id: run for run_id, run in runs.items() if run.origin == "measured"}
    facts = {
        key: f"coalesce({', '.join(f'extra->>{quoted(x)}' for x in names)})"
        for key, names in VARIANT_HEADERS.items()
    }
    sample_names = dict.fromkeys(("sample", "epoch", *SAMPLE_HEADERS))
    samples = [f"try_cast(extra->>{quoted(name)} as bigint)" for name in sample_names]
    replaced = []
    if table == "results":
        facts["scoring"] = """case when mode <> 'choice' or origin <> 'imported' then null
            when choice_tokens is not null then 'likelihood'
            when logprobs is not null then 'summed likelihood'
            when response is not null then 'letter' end"""
        seeds = {run_id: run.settings.get("seed") for run_id, run in measured.items()}
        samples += [_by_run(seeds, "bigint"), "1"]
        replaced.append("coalesce(grader_version, 1) as grader_version")
    else:
        cases = [
            f"when suite = {quoted(suite)} and mode = '{mode}' then {chance}"
            for (suite, mode), chance in usual_chances().items()
        ]
        replaced.append(f"coalesce(chance, case {' '.join(cases)} end) as chance")
    stated = ", ".join(f"'{key}=' || ({value})" for key, value in sorted(facts.items()))
    variants = {run_id: run_variant(run.settings, run.revision) for run_id, run in measured.items()}
    own = _by_run(variants, "varchar")
    replaced.append(f"coalesce(variant, {own}, nullif(concat_ws(', ', {stated}), '')) as variant")
    replaced.append(f"coalesce(sample, {', '.join(samples)}) as sample")
    return f"select * replace ({', '.join(replaced)}) from ({rows})"


def stored(table: str, runs: Mapping[str, Run], parts: Parts, pack: Pack | None = None) -> str:
    """The runs' rows, whether they count or not."""
    old = {
        run_id: run for run_id, run in runs.items() if run.format_version == 1 and table != "items"
    }
    current = _whole(table, {run_id: parts[run_id] for run_id in runs if run_id not in old}, pack)
    if not old:
        return current
    upgraded = _upgraded(table, old, _whole(table, {run_id: parts[run_id] for run_id in old}))
    return f"({current}) union all by name ({upgraded})"


def counted(
    table: str, runs: Mapping[str, Run], parts: Parts, overlap: Overlap, pack: Pack | None
) -> str:
    """The view of a table. It expects a table `hidden_rows` of run ids and positions."""
    in_part = {x: run for x, run in runs.items() if overlap.hidden[x]}
    shown = {x: run for x, run in runs.items() if x not in in_part}
    rows = f"from ({stored(table, shown, parts, pack)})"
    if in_part and table != "items":
        rows += f""" union all by name from ({stored(table, in_part, parts)})
            anti join hidden_rows using (run_id, position)"""
    columns = {name: f'"{name}"' for name in columns_of(table)}
    gained = " ".join(
        f"when run_id = {quoted(run_id)} and model = {quoted(model)} then {quoted(text)}"
        for (run_id, model), facts in overlap.between.facts.items()
        if (text := variant_text(**facts))
    )
    if gained and table != "items":
        columns["variant"] = f"nullif(concat_ws(', ', variant, case {gained} end), '') as variant"
    return f"select {', '.join(columns.values())} from ({rows})"


def for_comparison(table: str, runs: Mapping[str, Run], parts: Parts) -> str:
    """Loaded rows as `pairs.Load` takes them. Long texts are hashed, so they never reach Python."""
    known = columns_of(table)
    hashed = [name for name in (*pairs.LABELS, *pairs.REPLY) if name != "variant"]
    columns = {name: f'"{name}"' if name in known else "null" for name in hashed}
    columns |= {"suite": "nullif(suite, 'other')", "mode": "nullif(mode, 'unknown')"}
    facts = {"id": "null::varchar", "example": "null::varchar", "failed": "false"}
    if table == "results":
        columns |= {"correct": "null", "grade": "correct"}  # a later version may grade better
        facts = {
            "id": "if(source_id is null, null, item_id)",
            "example": "if(source_id is null, null, coalesce(example_id, item_id))",
            "failed": "reply_status = 'error'",
        }
    optional = [name for name in known if name not in ("run_id", "model", "origin")]
    facts["filled"] = " + ".join(f'("{name}" is not null)::int' for name in optional)
    selected = [
        f'if({value} is null, null, hash({value})) as "{name}"' for name, value in columns.items()
    ]
    selected += [f"{value} as {name}" for name, value in facts.items()]
    selected += ["run_id", "position", "model", "variant", "family", "length"]
    return f"select {', '.join(selected)} from ({stored(table, runs, parts)})"
