"""Frames load as files do, and a refusal's lines of polars lead from any file to a frame."""

import gzip
import json
import re
import shutil
from functools import partialmethod

import openpyxl
import polars as pl
import pyarrow.parquet
import pytest
from test_cases import CASES, score, table

import statebench_lite as sb

ROWS = {"task": ["t"] * 3, "length": [8, 8, 64], "correct": [True, False, True]}


def test_a_frame_loads_once_and_another_is_no_version_of_it(db):
    frame = pl.DataFrame(ROWS)
    assert [db.load(x, model="m").added for x in (frame, frame.lazy())] == [3, 0]
    assert "may overlap" in db.load(frame[:1], model="m").warnings[0] and score(db) == (3, 4)
    assert "still count" in db.load(frame[:1], model="m", replace=True).warnings[0]
    assert score(db) == (2, 2)
    assert not list(db.path.glob("staging/*"))


@pytest.mark.parametrize("as_counts", [{}, {"n": 1}])
@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("reasoning_effort", [None, "none"]),
        ("prompt_style", [None, "None"]),
        ("trained_on", ["aperiodic", "periodic"]),
        ("architecture", ["GDN+", "GDN±"]),
    ],
)
def test_rows_that_differ_in_a_label_replace_nothing(column, values, as_counts, db):
    for correct, value in enumerate(values):
        row = {"family": "t", "length": 8, "correct": correct, column: value}
        db.load(pl.DataFrame([row | as_counts]), model="m", replace=True)
    assert score(db) == (1, 2)


def given_as(kind, frame, path):
    if kind == "frame":
        return frame
    frame.write_csv(path)
    return path


@pytest.mark.parametrize("kind", ["frame", "file"])
def test_keep_both_always_adds(db, tmp_path, kind):
    for right in 100, 90, 100, 100:
        frame = pl.DataFrame({"family": "t", "length": 8, "n": 100, "correct": [right]})
        report = db.load(given_as(kind, frame, tmp_path / "a.csv"), model="m", keep_both=True)
        assert report.added == 1 and not report.warnings
    assert score(db) == (390, 400)


@pytest.mark.parametrize("kind", ["frame", "file"])
def test_a_correction_says_what_it_did_not_replace(db, tmp_path, kind):
    for length in 80, 8:
        frame = pl.DataFrame(ROWS | {"length": length})
        report = db.load(given_as(kind, frame, tmp_path / "a.csv"), model="m", replace=True)
    db.remove(re.search(r"still count.*remove (\S+)`", report.warnings[0])[1])
    assert db.sql("select distinct length from results").item() == 8


@pytest.mark.parametrize(
    "columns",
    [
        {"n": 100, "correct": [1.0, 0.0]},
        {"n": 10, "accuracy": pl.Series([0.7, None], dtype=pl.Float32)},
        {"id": [1.0, 2.0], "correct": [True, False], "size": [0.5, 2.0]},
    ],
)
def test_a_frame_gets_what_its_file_gets(tmp_path, columns):
    frame = pl.DataFrame({"family": "t", "length": [8, 64]} | columns)
    outcomes = []
    for kind in "frame", "file":
        db = sb.open(tmp_path / kind)
        report = db.load(given_as(kind, frame, tmp_path / "a.csv"), model="m")
        warnings = [text.partition(": ")[2] for text in report.warnings]
        outcomes.append((warnings, report.files[0].notes, db.summary("length").rows()))
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("as_counts", [{}, {"n": 1}])
def test_a_frame_is_known_by_its_cells_whatever_writes_them(db, tmp_path, monkeypatch, as_counts):
    frame, other = pl.DataFrame(ROWS | {"correct": 1} | as_counts), sb.open(tmp_path / "other")
    db.load(frame, model="m", keep_both=True)
    write, start = pl.DataFrame.write_parquet, pyarrow.parquet.ParquetWriter.__init__
    monkeypatch.setattr(pl.DataFrame, "write_parquet", partialmethod(write, compression="gzip"))
    monkeypatch.setattr(
        pyarrow.parquet.ParquetWriter, "__init__", partialmethod(start, use_dictionary=False)
    )
    other.load(frame, model="m", keep_both=True)
    assert other.runs.keys() == db.runs.keys()
    shutil.copytree(other.path, db.path, dirs_exist_ok=True)
    assert len(list(db.path.glob("runs/*/*.parquet"))) == 2 and score(db) == (3, 3)


def test_pandas_frames_with_an_index_or_mixed_columns(db):
    pandas = pytest.importorskip("pandas")
    grouped = pandas.DataFrame(ROWS).groupby(["task", "length"])["correct"]
    wide = pandas.DataFrame({"task": ["u", "v"], "n": [10, "10"], 8: [0.5, None], 64: [0.1, 0.2]})
    db.load([grouped.agg(n="size", correct="sum"), wide], model="m")
    assert score(db) == (2 + 8, 3 + 30)
    db.load(pandas.DataFrame({8: [0.5], 64: [0.1]}, index=["cups"]), model="m", set={"n": 10})
    assert db.summary(where="family = 'cups'")["correct"].item() == 6


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (pl.DataFrame(ROWS | {"length": ["8", "8", "x"]}), r"^frame-\w+, row 3: column 'length'"),
        (pl.DataFrame({"a": [1], "b": [2]}), "Its columns are: a, b"),
        (pl.DataFrame(ROWS).clear(), "no rows"),
        ([ROWS], r"not the type dict. Try pl.DataFrame"),
    ],
)
def test_a_frame_gets_the_checks_of_a_file(db, given, cause):
    with pytest.raises(sb.InputError, match=cause):
        db.load(given, model="m")


def follow_the_advice(db, path, options, **capitals):
    with pytest.raises(sb.InputError) as refusal:
        db.load(path, **options)
    lines = re.findall(r"^    (.*)", str(refusal.value), re.M)
    code = re.sub("|".join(capitals), lambda found: capitals[found[0]], "\n".join(lines))
    exec(code, {"pl": pl, "json": json, "re": re, "gzip": gzip, "db": db})
    assert len(lines) == 3, refusal.value
    return str(refusal.value)


@pytest.mark.parametrize(
    ("name", "columns", "shown", "verdict"),
    [
        ("t3*", {"correct": "judge", "family": "domain"}, "pred, judge", '"judge"'),
        ("t4*", {"correct": "metric.acc"}, "doc.query, metric.acc", '"metric.acc"'),
        (
            "t5*",
            {"response": "prediction"},
            "prediction, gold",
            'pl.col("prediction") == pl.col("gold")',
        ),
    ],
)
def test_the_way_on_from_other_tools(db, name, columns, shown, verdict):
    path, capitals = next((CASES / "files").glob(name)), {"LENGTH": "8", '"COLUMN"': verdict}
    assert shown in follow_the_advice(db, path, {"model": "m", "columns": columns}, **capitals)
    assert score(db) == (2, 3)


def test_the_way_on_from_latex(db):
    said = follow_the_advice(db, CASES / "files/t6_latex.tex", {}, ANSWERS_PER_CELL="100")
    assert "LaTeX is not read" in said and score(db) == (61 + 40 + 93 + 81, 400)


def test_the_way_on_from_any_kind_of_file(db, tmp_path):
    rows = [{"qü": "x", "won": 1}, {"qü": "y", "won": 0}]
    table(tmp_path / "it's.json", json.dumps({"about": {"k": {}}, "out": {"all": rows}}, indent=1))
    table(tmp_path / "list.json", json.dumps(rows))
    table(tmp_path / "title.csv", "Results\n\nqü;won\nx;1\ny;0\n")
    table(tmp_path / "rule.md", "Results\n\n| qü | won |\n|---|---|\n| x | 1 |\n| y | 0 |\n")
    (tmp_path / "wide.tsv").write_text("qü\twon\nx\t1\ny\t0\n", "utf-16")
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    book = openpyxl.Workbook()
    for row in ["qü", "won"], ["x", 1], ["y", 0]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    for at, path in enumerate(sorted(tmp_path.glob("*.*")), 1):
        assert "are: qü, won." in follow_the_advice(db, path, {}, LENGTH=str(at), COLUMN="won")
        assert score(db) == (at, 2 * at)
