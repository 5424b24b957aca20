"""Results of different models never become one number, and what is pooled over is named."""

import json
import random
import shutil
import string
from collections import Counter

import polars as pl
import pytest
from oracles import write_lines
from test_cases import inspect_log, score, table

import statebench_lite as sb


def by_variant(db):
    return sorted(db.summary("model").select("correct", "n").rows())


def experiment(rng, has_ids):
    """Rows of several networks under one model's name, and the name of the column that tells."""
    name = "".join(rng.choices(string.ascii_lowercase, k=6))
    spell = rng.choice([str, "net-{}".format, lambda x: x / 1000, "/runs/a/{}/final".format])
    values = [spell(x) for x in rng.sample(range(1, 9999), rng.choice([2, 3, 13, 40]))]
    rows = [
        {name: value, "family": "t", "length": length, "correct": rng.random() < 0.5}
        | {"ms": rng.randrange(900), "wait": rng.random()}
        | ({"id": f"q{at}" if has_ids == "shared" else f"{value}-{at}"} if has_ids else {})
        for value in values
        for length in (8, 64)
        for at in range(4)
    ]
    return name, rng.sample(rows, len(rows)) if rng.random() < 0.5 else rows


def groups_of(name, rows):
    values = dict.fromkeys(row[name] for row in rows)
    return {value: [row for row in rows if row[name] == value] for value in values}


def without(name, rows):
    return [{key: value for key, value in row.items() if key != name} for row in rows]


def counted(name, rows):
    cells = Counter((row[name], row["length"], row["correct"]) for row in rows)
    return [
        {name: value, "family": "t", "length": length, "n": 4, "correct": cells[value, length, 1]}
        for value, length in dict.fromkeys(cell[:2] for cell in cells)
    ]


@pytest.mark.parametrize("place", ["rows", "frame", "object", "outside", "counts", "files"])
@pytest.mark.parametrize("has_ids", [None, "shared", "own"])
def test_a_column_of_any_name_keeps_models_apart_wherever_it_stands(db, tmp_path, place, has_ids):
    name, rows = experiment(random.Random(f"{place} {has_ids}"), has_ids)
    groups, path = groups_of(name, rows), tmp_path / "a.jsonl"
    if place == "files":
        groups = dict(list(groups.items())[:3])
        given = [write_lines(tmp_path / f"{at}.jsonl", x) for at, x in enumerate(groups.values())]
    elif place == "frame":
        given = pl.DataFrame(rows)
    elif place == "object":
        nested = [{"about": {name: row[name], "wait": row["wait"]}} for row in rows]
        given = write_lines(path, map(dict.__or__, without(name, rows), nested))
    elif place == "outside":
        given = write_lines(path, [{name: x, "rows": without(name, groups[x])} for x in groups])
    else:
        given = write_lines(path, counted(name, rows) if place == "counts" else rows)
    report = db.load(given, model="m")
    expected = [(sum(row["correct"] for row in own), len(own)) for own in groups.values()]
    assert by_variant(db) == sorted(expected)
    (warning,) = report.warnings
    assert f"{name}' are kept apart" in warning
    assert ({"ms", "wait"} <= set(report.files[0].pooled)) == (place != "counts")


def verdicts(**columns):
    size = len(next(iter(columns.values())))
    usual = {"model": "m", "family": "t", "length": 8}
    return pl.DataFrame(usual | {"correct": [at % 2 for at in range(size)]} | columns)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("size", ["7B", "70B"]),
        ("params", [1e6, 2.5e6]),
        ("layers", [2, 4]),
        ("step", list(range(0, 1300, 100))),
        ("epoch", [1, 2, 3]),
        ("note", ["ckpt-1", "ckpt-2"]),
    ],
)
def test_one_row_of_each_checkpoint_is_enough_where_the_column_says_what_it_is(db, name, values):
    assert not db.load(verdicts(**{name: values})).warnings
    assert db.summary(f"model,{name}")["n"].to_list() == [1] * len(values)


def test_ordinary_columns_are_pooled_and_named(db):
    rng = random.Random(0)
    rows = [
        {"model": model, "id": at, "family": "t", "length": 8, "correct": rng.random() < 0.5}
        | {"seed": seed, "job": f"{model}{seed}", "flavour": "abc"[at % 3], "host": model}
        | {"prediction": rng.choice("ABC"), "took": rng.random(), "asked": f"Where is cup {at}?"}
        for model in "mn"
        for seed in range(2)
        for at in range(30)
    ]
    report = db.load(pl.DataFrame(rows))
    assert not report.warnings and db.summary()["n"].to_list() == [60, 60]
    pooled = ["asked", "flavour", "job", "prediction", "seed", "took"]
    assert db.pooled_columns(report.files[0].run_id) == pooled
    assert f"Pooled over: {', '.join(pooled)}" in str(report)
    assert all(column in db.estimates().caption for column in pooled)


def test_the_user_has_the_last_word(db, tmp_path):
    rows = verdicts(room=list("aabb" * 3), tries=[0] * 9 + [1, 0, 2])
    rows.write_csv(path := tmp_path / "a.csv")
    apart, pooled = db.load(path).warnings
    assert "pool=room" in apart and "apart=tries" in pooled and by_variant(db) == [(3, 6)] * 2
    report = db.load(path, set={"pool": "room, tries"})
    assert not report.warnings and by_variant(db) == [(6, 12)]
    assert report.files[0].pooled == ["room", "tries"]
    assert not db.load(path, set={"pool": "room", "apart": "tries"}).warnings
    assert db.summary("variant")["variant"].to_list() == ["tries=0", "tries=1", "tries=2"]


def test_options_that_name_a_model_or_a_variant_merge_none(db, tmp_path):
    db.load(verdicts(temperature=[0, 1]), set={"variant": "mine"})
    assert set(db.summary()["variant"]) == {"mine, temperature=0", "mine, temperature=1"}
    other = sb.open(tmp_path / "other")
    other.load([verdicts(model=[name] * 2) for name in ("small", "large")], model="m")
    assert by_variant(other) == [(1, 2)] * 2


def test_loads_are_kept_apart_in_any_order_and_only_while_both_count(db, tmp_path):
    text = "model,id,family,length,correct\nm,q,t,8,1\n"
    paths = [table(tmp_path / f"step{step}/r.csv", text) for step in (100, 200)]
    other = sb.open(tmp_path / "other")
    db.load(paths[0])
    (second,) = other.load(paths[1]).files
    shutil.copytree(other.path, db.path, dirs_exist_ok=True)
    assert list(db.summary()["variant"]) == ["file=step100", "file=step200"]
    db.remove(second.run_id)
    assert list(db.summary()["variant"]) == [None]


def test_a_column_that_follows_the_length_splits_no_curve(db):
    report = db.load([verdicts(length=[x, x], tier=[f"t{x}"] * 2) for x in (8, 64)])
    assert by_variant(db) == [(2, 4)] and report.files[0].pooled == ["tier"]


def test_inspects_arguments_tell_checkpoints_apart_and_keep_no_key(db, tmp_path):
    for name in "ab":
        log = json.loads(inspect_log(tmp_path / "log.json", [("stop", "yes", None)]).read_text())
        log["eval"]["model_args"] = {
            "model_path": name,
            "api_key": f"sesame-{name}",
            "device": name,
        }
        db.load(table(tmp_path / f"{name}.json", json.dumps(log)))
    assert list(db.summary()["variant"]) == ["model_path=a", "model_path=b"]
    assert not any("sesame" in path.read_text() for path in db.path.glob("runs/*/run.json"))


def test_a_summary_outside_the_rows_is_no_column_of_theirs(db, tmp_path):
    rows = [{"id": at, "correct": at > 0} for at in range(4)]
    for size in 2, 4:
        outer = {"id": "run", "n": size, "correct": size - 1, "status": "fine", "spent": size}
        document = outer | {"model": "m", "task": "t", "length": 8, "rows": rows[:size]}
        assert not db.load(table(tmp_path / "a.json", json.dumps(document))).warnings
    assert score(db) == (3, 4)


@pytest.mark.parametrize("seed", range(12))
def test_a_file_counts_once_however_it_grows_or_is_split_by_its_labels(db, tmp_path, seed):
    rng = random.Random(seed)
    name, has_ids = rng.choice(["step", "lr", "method"]), seed % 2
    rows = [
        {"size": size, name: value, "family": "t", "length": 8, "n": 20}
        | {"correct": rng.randrange(20)}
        for size, value in rng.sample([("1B", 100), ("1B", 200), ("7B", 100), ("7B", 200)], 4)
    ]
    expected = sorted((row["correct"], 20) for row in rows)
    parts = [[row] for row in rows]
    if has_ids:
        parts = [
            [
                without("n", [row])[0] | {"id": at, "correct": at < row["correct"]}
                for at in range(20)
            ]
            for row in rows
        ]
    for count in range(1, 5):
        so_far = [row for part in parts[:count] for row in part]
        db.load(write_lines(tmp_path / "growing.jsonl", so_far), model="m")
        assert sum(n for _, n in by_variant(db)) == 20 * count
    assert by_variant(db) == expected
    if has_ids:  # without them, a part of another file cannot be shown to be a copy
        db.load(write_lines(tmp_path / "part.jsonl", parts[0]), model="m")
        assert by_variant(db) == expected


def test_a_correction_replaces_a_checkpoint_that_was_alone_in_its_file(db, tmp_path):
    header = "model,step,family,length,n,correct\n"
    db.load(table(tmp_path / "a.csv", header + "m,100,t,8,100,9\n"))
    db.load(
        table(tmp_path / "a.csv", header + "m,100,t,8,100,90\nm,200,t,8,100,99\n"), replace=True
    )
    assert by_variant(db) == [(90, 100), (99, 100)]
    report = db.load(table(tmp_path / "b.csv", header + "m,200,t,8,100,50\n"))
    assert "may overlap" in " ".join(report.warnings)


def test_the_order_of_a_variants_facts_makes_no_other_variant(db):
    for length, variant in (8, "a=1, b=2"), (16, "b=2, a=1"):
        row = {"family": "t", "length": length, "n": 10, "correct": 5, "variant": variant}
        db.load(pl.DataFrame([row]), model="m")
    assert by_variant(db) == [(10, 20)]
