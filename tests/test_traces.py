import json
import random
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from commands import command
from hypothesis import given
from hypothesis import strategies as st
from oracles import draw_source, interpret, read_lines

import statebench_lite as sb
from statebench_lite.suites.traces import items, plans, tables
from statebench_lite.suites.traces.making import twister
from statebench_lite.suites.traces.making.trace import matched_traces

resets = st.sampled_from([(1, 64), (0, 0), (3, 3), (500, 500), (2, 9)])
sizes = st.tuples(
    st.integers(0, 2**64 - 1),
    st.integers(2, 30),
    st.sampled_from([2, 3, 7, 21, 22, 100, 300]),
    st.integers(3, 200),
    resets,
)


def test_worked_example():
    traces = sb.traces(seed=13, num_variables=8, extra_assignments=8)
    assert traces.pop("r-trivial").final_state == [28, 75, 57, 1, 48, 34, 99, 23, 81]
    assert all(
        trace.final_state == [16, 75, 99, 1, 48, 28, 57, 23, 28] for trace in traces.values()
    )
    steps = [trace.render().statements()[12] for trace in sb.traces().values()]
    assert steps == ["g <- 99;", "g <- 57;", "g <- (g + 58) mod 100;", "g <- c;"]


@given(st.integers(0, 2**64 - 1) | st.integers(0, 99), st.integers(1, 3000))
def test_compiled_draws_are_pythons(seed, population):
    ours, theirs = twister.seeded(seed), random.Random(seed)
    for size in (1, min(population, 6), population):
        assert twister.sample(ours, population, size).tolist() == theirs.sample(
            range(population), size
        )
    assert twister.uniform(ours) == theirs.random()


@given(sizes)
def test_source_matches_a_plain_generator(size):
    assert matched_traces(*size)["periodic"].program.tolist() == draw_source(*size[:4], *size[4])


@given(sizes)
def test_text_runs_to_the_final_state_and_families_match(size):
    traces = matched_traces(*size)
    for trace in traces.values():
        state, rendering = interpret(trace.prompt()), trace.render()
        assert [state[name] for name in rendering.answer_names] == trace.final_state
        assert (trace.program[:, 1] == traces["periodic"].program[:, 1]).all()
    assert all(
        (traces[name].states() == traces["periodic"].states()).all()
        for name in ("aperiodic", "solvable")
    )


def test_previews(reference):
    for row in read_lines(reference / "statebench/previews.jsonl"):
        trace = sb.traces(row["seed"], row["num_variables"], row["extra_assignments"])[
            row["family"]
        ]
        ours = items.trace_measures(trace) | {"operations": trace.operations()}
        inputs = ("seed", "extra_assignments", "family", "semantic_seed")
        expected = {key: value for key, value in row.items() if key not in inputs}
        assert {key: ours[key] for key in expected} == expected


def test_release_first_rows(reference):
    for row in read_lines(reference / "statebench/release_first_rows.jsonl"):
        recipe = plans.released_examples()[row["example_id"]] | {"format": "integer-code-modular"}
        ours = items.build(recipe, False).row()
        names = {
            "filler": "filler_proportion",
            "distraction": "filler_distraction",
            "coverage": "sensitivity_coverage",
        }
        names |= {"max_dependency": "max_dependency_length", "final": "final_state"}
        assert all(
            ours[names.get(key, key)] == value
            for key, value in row.items()
            if key not in ("condition", "index")
        )


@pytest.mark.parametrize("share", [0, 0.25, 0.9])
def test_filler_selects_the_first_released_rows_that_have_it(share):
    part = {"family": "periodic", "num_variables": 8, "lengths": 32, "prompts": False}
    having = [x for x in sb.items("release", **part) if x.measures["filler_proportion"] == share]
    chosen = sb.items("release", filler_proportion=share, samples=5, **part)
    assert [x.item_id for x in chosen] == [x.item_id for x in having[:5]] and len(chosen) == 5


def test_a_part_of_the_release_without_rows_is_refused():
    with pytest.raises(sb.InputError, match="filler at length 32"):
        sb.items("release", lengths=64, filler_proportion=0.9)


def test_whole_release():
    release = tables.coverage("release")
    assert (release["source_id"].n_unique(), release.height, release["length"].max()) == (
        4080,
        16320,
        64000,
    )
    medians = dict(release.group_by("family").agg(pl.col("coverage").median().round(4)).rows())
    assert medians == {
        "r-trivial": 0.0541,
        "aperiodic": 0.0541,
        "solvable": 0.7564,
        "periodic": 0.7333,
    }
    pinned = [
        source for source in plans.release_sources() if (source["condition"], source["n"]) == (3, 4)
    ][222]
    trace = items.rendering_of(pinned | {"family": "periodic", "format": "integer-code"}).trace
    assert (pinned["source"], trace.instance_id) == (
        "9d54e5a85fe28923196a3b5f",
        "2d1ef22b3bf5fd1719ec",
    )


def test_sample_json_has_upstreams_shape(reference, tmp_path):
    theirs = json.loads((reference / "statebench/upstream_rows/preview_solvable.json").read_text())
    ours = json.loads(command(tmp_path, "sample", "integer-code-modular--Soluble", "--json"))
    assert list(ours) == list(theirs) and list(ours["rendered"]) == list(theirs["rendered"])
    assert (
        ours["canonical"] == theirs["canonical"]
        and ours["rendered"]["choices"] == theirs["rendered"]["choices"]
    )


@pytest.mark.parametrize("item_set", ["traces", "strict"])
def test_choices_are_distinct_and_one_is_right(item_set):
    for item in sb.items(
        item_set, num_variables=[2, 3, 5, 40], lengths=[3, 50], samples=3, num_values=6
    ):
        state = interpret(item.prompt)
        assert len(set(item.choices)) == 5
        assert item.choices[item.correct_choice_index] == " ".join(
            f"{name} ?= {state[name]};" for name in item.answer_names
        )


def test_shards_and_file_kinds_give_the_same_items(tmp_path):
    grid = ["generate", "traces", "--lengths", "8,64", "--samples", "3"]
    command(tmp_path, *grid, "--out", "all.parquet", "--no-prompts")
    parts = []
    for shard in "0/2", "1/2":
        command(tmp_path, *grid, "--out", "part.jsonl", "--shard", shard)
        parts += [row["item_id"] for row in read_lines(tmp_path / "part.jsonl")]
    assert (
        sorted(parts) == sorted(pl.read_parquet(tmp_path / "all.parquet")["item_id"])
        and len(set(parts)) == 24
    )
    assert not set(parts) & {
        item.item_id for item in sb.items("traces", lengths=[8, 64], samples=3, seed=14)
    }


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"num_variables": 1}, "variables"),
        ({"extra_assignments": 2}, "assignments"),
        ({"extra_assignments": 10**12}, "10,000,000"),
        ({"num_values": 1}, "values"),
        ({"resets": -1}, "resets"),
        ({"num_variables": 2.5}, "whole number"),
    ],
)
def test_bad_sizes_name_the_cause(options, cause):
    with pytest.raises(sb.InputError, match=cause):
        sb.traces(**options)


def test_ten_times_the_usual_size():
    trace = sb.traces(1, 64, 640_000)["solvable"]
    state = interpret(trace.prompt())
    assert np.array_equal([state[name] for name in trace.render().answer_names], trace.final_state)


def test_importing_loads_nothing_heavy():
    heavy = {"torch", "numba", "altair", "polars"}
    code = f"import sys, statebench_lite.cli; print({heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
