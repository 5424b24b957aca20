"""StateBench's own files of items: canonical, rendered, Hub Parquet and `sample --json`."""

import re
from collections.abc import Iterator
from dataclasses import replace

from statebench_lite.errors import InputError
from statebench_lite.loading.readers import own_items
from statebench_lite.loading.readers.source import Entry, Source
from statebench_lite.records import Item, Row, canonical_json, digest, trace_family
from statebench_lite.suites import OWN_PROMPT, measure_columns

NAME = "items"


def _shape(row: Row) -> str | None:
    if "canonical" in row and "rendered" in row:
        return "preview"
    if "complexity" in row and ("prefix" in row or "operations" in row):
        return "rendered" if "prefix" in row else "canonical"
    return None


def recognises(source: Source) -> bool:
    """By an item's fields without a reply's."""
    return bool(_shape(source.first)) and not own_items.REPLY_FIELDS & source.first.keys()


def read(source: Source) -> Iterator[Entry]:
    """The items. The Hub's solvable rows lack their deltas, which the periodic sibling gives."""
    waiting: dict[str, Row] = {}
    periodic: Row = {}
    for row in source.records():
        if _shape(row) == "canonical":
            if row["complexity"] == "periodic":
                periodic = row
            elif not _released(row) and any(
                op["op"] == "increment" and op.get("delta") is None for op in row["operations"]
            ):
                waiting[row["source_example_id"]] = row
            if sibling := waiting.pop(periodic.get("source_example_id", ""), None):
                yield Entry(item=_from_sibling(sibling, periodic))
            if row is sibling or row is waiting.get(row.get("source_example_id", "")):
                continue
        if (item := item_of(row)) is None:
            raise InputError("this row is no item: it has no recipe, prefix or operations")
        yield Entry(item=item)
    for row in waiting.values():
        raise InputError(f"{row['example_id']} has no deltas, and the file lacks its periodic row")


def item_of(row: Row) -> Item | None:
    """The item that a row spells out, in upstream's shapes or in ours, if it does."""
    if item := own_items.item_of(row):
        return item
    match _shape(row):
        case "preview":
            return _rendered(row["canonical"] | row["rendered"])
        case "rendered":
            return _rendered(row)
        case "canonical":
            return _built(_released(row) or _program(row), row)
    return None


def _released(row: Row) -> Row | None:
    """The recipe of a released row. Ids ignore the seed, so the content must agree too."""
    from statebench_lite.suites.traces import items, plans

    if recipe := plans.released_examples().get(row.get("example_id") or ""):
        recipe = recipe | {"format": items.DEFAULT_FORMAT}
        if row.get("instance_id") in (None, items.rendering_of(recipe).trace.instance_id):
            return recipe
    return None


def _program(row: Row, family: str | None = None) -> Row:
    from statebench_lite.suites.traces.items import program_recipe
    from statebench_lite.suites.traces.making.program import OPERATIONS
    from statebench_lite.suites.traces.making.trace import Trace

    kinds = {name: (kind, argument) for kind, (name, argument) in enumerate(OPERATIONS)}
    program = [
        (kinds[op["op"]][0], op["target"], op[kinds[op["op"]][1]]) for op in row["operations"]
    ]
    n, has_temporary = row["num_variables"], row.get("temporary_variable") is not None
    query = row.get("query") or range(n + has_temporary)
    trace = Trace.checked(
        trace_family(row["complexity"]), program, n, row["num_values"], query, has_temporary
    )
    if row.get("final_state") not in (None, trace.final_state):
        raise InputError("column 'final_state' is not what the operations give")
    if family == "solvable":
        from statebench_lite.suites.traces.making.generator import derive_families

        programs = derive_families(trace.program, n + has_temporary, trace.num_values)
        trace = replace(trace, family=family, program=programs[2])
    return program_recipe(trace)


def _from_sibling(row: Row, periodic: Row) -> Item:
    return _built(_program(periodic, "solvable"), row)


def _built(recipe: Row, row: Row) -> Item:
    from statebench_lite.suites.traces.items import build

    item = build(recipe, False)
    ids = ("example_id", "source_example_id", "source_instance_id")
    item.measures |= {name: row[name] for name in ids if name in row}
    return replace(item, source_id=row.get("source_example_id") or item.source_id)


def stated_values(completion: str) -> Row:
    """The names and values of an answer in the code syntax, under our column names."""
    pairs = re.findall(r"(\w{1,64}) \?= (\d{1,18})", completion)
    stated = {"answer_names": [name for name, _ in pairs], "answer": [value for _, value in pairs]}
    return stated if pairs else {}


def _parsed(row: Row) -> Row | None:
    """A recipe from the prompt's own text, which works for the code formats."""
    from statebench_lite.suites.traces.items import program_recipe
    from statebench_lite.suites.traces.rendering.parse import parse

    try:
        trace = parse(
            row["prefix"], row["formatter"] if row["formatter"].startswith("integer-code") else None
        )
    except InputError:
        return None
    trace.family = trace_family(row["complexity"])
    return program_recipe(trace) if trace.final_state == row.get("final_state") else None


def _rendered(row: Row) -> Item:
    from statebench_lite.suites.traces.items import instruction_for

    recipe = _released(row) or (_program(row) if row.get("operations") else _parsed(row))
    if recipe:
        item = _built(recipe, row)
    else:
        item = Item("", row.get("source_example_id"), "traces", trace_family(row["complexity"]))
    stated = stated_values(row["completion"])
    if "surface_values" in row:
        names, values = row["surface_variables"], row["surface_values"]
        asked = row.get("query") or range(len(names))
        state = row.get("final_state") or item.measures["final_state"]
        answer = [values[state[i]] for i in asked]
        stated = {"answer_names": [names[i] for i in asked], "answer": answer}
        recipe = recipe and recipe | {"words": [names, values]}
    if not stated:
        raise InputError(
            "the row has no surface_values, and its completion is not in the code syntax"
        )
    item_id = digest(row["formatter"], row.get("example_id"), row["prefix"], row.get("choices"))
    own = {
        "item_id": item_id,
        "format": row["formatter"],
        "length": row.get("num_extra_assignments") or item.length,
        "prompt": row["prefix"],
        "instruction": instruction_for(stated["answer_names"]),
        "choices": row.get("choices"),
        "correct_choice_index": row.get("correct_choice_index"),
        "recipe": canonical_json(recipe | {OWN_PROMPT: True}) if recipe else None,
    }
    measures = {name: row[name] for name in measure_columns() if name in row}
    return own_items.checked(item.row() | measures | stated | own)
