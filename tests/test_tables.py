import csv
import gzip
import io
import json

import openpyxl
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import write_lines

import statebench_lite as sb
from statebench_lite import readable
from statebench_lite.cli.querying import sql
from statebench_lite.loading.readers.plain_table import read
from statebench_lite.loading.readers.source import Source

CLEAN = """model,family,length,n,correct,chance
modèle,periodic,4096,100,37,0.2
modèle,solvable,1000000,1200,1000,0.25
"""
EXPECTED = [
    ("modèle", "periodic", 4096, 100, 37, 0.2),
    ("modèle", "solvable", 1_000_000, 1200, 1000, 0.25),
]
COUNTS = "select model, family, length, n, correct, chance from counts order by length"
SAVED = {
    "semicolons": CLEAN.replace(",", ";").replace("0.2", "0,2").encode(),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "title and empty rows": ("Results, by model\n\n" + CLEAN.replace("\n", "\n,,,,,\n\n")).encode(),
    "headers": CLEAN.replace(
        "model,family,length,n,correct", " Model Name ,FAMILY,Context length,N,Num Correct"
    ).encode(),
    "spellings": CLEAN.replace("4096", '"4,096"')
    .replace("1000000", "1M")
    .replace("1200", "1.2k")
    .replace("periodic", "General Finite")
    .replace("solvable", "SOLUBLE")
    .replace("0.25", "25%")
    .encode(),
    "percentages": CLEAN.replace("correct", "Correct (%)").replace(",1000,", ",83.33,").encode(),
    "accuracy": CLEAN.replace("correct", "accuracy")
    .replace(",37,", ",0.37,")
    .replace(",1000,", ",83.3%,")
    .encode(),
    "full-width letters": CLEAN.replace("periodic", "ｐｅｒｉｏｄｉｃ").encode(),
    "code fence": f"```csv\n{CLEAN}```\n".encode(),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_table_is_the_clean_one(db, tmp_path, form):
    (tmp_path / "saved.csv").write_bytes(SAVED[form])
    (tmp_path / "clean.csv").write_text(CLEAN)
    assert db.load(tmp_path / "saved.csv").added == 2 and db.load(tmp_path / "clean.csv").added == 0
    assert db.sql(COUNTS).rows() == EXPECTED


def test_other_file_kinds(db, tmp_path):
    frame = pl.read_csv(io.StringIO(CLEAN))
    frame.write_parquet(tmp_path / "a.parquet")
    frame.write_ndjson(tmp_path / "b.jsonl")
    (tmp_path / "c.json").write_text(json.dumps({"results": frame.to_dicts()}, indent=2))
    book = openpyxl.Workbook()
    for row in [["A title"], [], frame.columns, *frame.rows()]:
        book.active.append(row)
    book.save(tmp_path / "d.xlsx")
    assert [file.rows for file in db.load(str(tmp_path / "?.*")).files] == [2] * 4
    assert db.sql(COUNTS).rows() == EXPECTED


def test_verdicts_and_ids_keep_their_meaning(db, tmp_path):
    (tmp_path / "a.csv").write_text(
        "id,System,task,length,correct,note\n0012,m,qa,4k,TRUE,x\n1e5,m,qa,4k,yes,\n12,m,qa,8,0,\n"
    )
    db.load(tmp_path / "a.csv", columns={"model": "system"})
    rows = db.sql(
        "select item_id, length, correct, graded_by, suite, extra->>'note' "
        "from results order by attempt"
    ).rows()
    assert rows == [
        ("0012", 4000, True, "table", "other", "x"),
        ("1e5", 4000, True, "table", "other", None),
        ("12", 8, False, "table", "other", None),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("model,family,length,correct\nm,a,8,1\nm,a,8,0.4\n", r"row 3: column 'correct': '0.4'"),
        ("model,family,length,correct\nm,a,4.096,1\n", r"row 2: column 'length': '4.096' could be"),
        ("model,family,length,correct\nm,a,4,096,1\n", "row 2: it has 5 cells"),
        ("model,family,length,correct\nm,a,,1\n", "row 2: column 'length' is empty"),
        (
            "model,family,length,n,correct\nm,a,8,10,11\n",
            "row 2: column 'correct': 11 correct out of 10",
        ),
        (
            "model,family,length,n,accuracy\nm,a,8,10,0.55\n",
            "row 2: column 'accuracy': 55.0% of 10",
        ),
        ("model,family,steps,events,correct\nm,a,8,8,1\n", "both 'steps' and 'events'"),
        ("family,length,correct\na,8,1\n", "row 2: no model.*--model"),
        ('model,family,length,correct\n"m,a,8,1\n', "row 2: a quotation mark"),
        ("model,item_id,response\nm,unheard-of,a = 1\n", "--items"),
        ("x,y\n1,2\n", "--column"),
        ("", "no rows"),
    ],
)
def test_an_error_names_its_place_and_nothing_is_loaded(db, tmp_path, text, cause):
    (tmp_path / "good.csv").write_text(CLEAN)
    (tmp_path / "worse.csv").write_text(text)
    with pytest.raises(sb.InputError, match=f"worse.csv.*{cause}"):
        db.load(tmp_path / "good.csv", tmp_path / "worse.csv")
    assert db.sql("select * from runs").is_empty()


def test_broken_json_is_named(db, tmp_path):
    for text, cause in (
        ('{"model": "m", "correct": 1, "id": 1}\n{"model"', "row 2: not valid JSON"),
        ("[" * 100_000, "nested"),
    ):
        (tmp_path / "a.jsonl").write_text(text)
        with pytest.raises(sb.InputError, match=cause):
            db.load(tmp_path / "a.jsonl")


def test_bare_verdicts_from_another_folder_replace_nothing(db, tmp_path):
    for count in 2, 3:
        (tmp_path / str(count)).mkdir()
        (path := tmp_path / f"{count}/r.csv").write_text(
            "model,family,length,correct\n" + "m,periodic,8,1\n" * count
        )
        db.load(path, mode="choice")
    assert db.summary().select("n", "chance").row(0) == (5, pytest.approx(0.2))


def test_failures_and_stop_reasons_are_statuses(db, tmp_path):
    replies = ",,RateLimitError 429", "a = 53; b =,length,", "a = 53,end_turn,"
    rows = [f"24900a1576c07a30e9ccaabd,{reply}" for reply in replies]
    (tmp_path / "a.csv").write_text("\n".join(["example_id,response,finish_reason,error", *rows]))
    db.load(tmp_path / "a.csv", model="m")
    assert db.sql("select status from results order by attempt")["status"].to_list() == [
        "error",
        "truncated",
        "ok",
    ]


def test_sheets_and_models_stay_apart(db, tmp_path):
    book = openpyxl.Workbook()
    for name, correct in ("first", 9), ("second", 1):
        sheet = book.create_sheet(name)
        for row in ["family", "length", "n", "correct"], ["periodic", 8, 10, correct]:
            sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    db.load(tmp_path / "a.xlsx", columns={"model": "sheet"})
    assert db.summary().select("model", "correct").rows() == [("first", 9), ("second", 1)]
    (tmp_path / "b.csv").write_text(CLEAN.replace("modèle", "other", 1))
    with pytest.raises(sb.InputError, match="row 3: --model would merge"):
        db.load(tmp_path / "b.csv", model="mine")


def test_counts_and_results_are_never_pooled(db, tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN)
    (tmp_path / "b.csv").write_text(
        "model,family,length,correct,status\nmodèle,periodic,8,1,ok\nmodèle,periodic,8,,error\nmodèle,periodic,8,0,truncated\n"
    )
    db.load(tmp_path)
    summary = db.summary(where="family = 'periodic'").sort("stored_as")
    assert summary.select("stored_as", "n", "correct", "error").rows() == [
        ("counts", 100, 37, 0),
        ("results", 2, 1, 1),
    ]
    assert db.summary(where="length = 8", leave_out=["error", "truncated"])["accuracy"].item() == 1


def test_exported_text_is_no_formula(db, capsys, tmp_path):
    db.load(
        write_lines(
            tmp_path / "a.jsonl", [{"model": "=1+1", "family": "@x", "length": 8, "correct": True}]
        )
    )
    sql("select model, family, -1 as number, [1] as list from results", db.path)
    _, row = csv.reader(capsys.readouterr().out.splitlines())
    assert row == ["'=1+1", "'@x", "-1", "[1]"]


@given(st.integers(0, 10**12))
def test_grouped_numbers(number):
    assert {
        readable.whole(f"{number:,}"),
        readable.whole(f"{number:,}".replace(",", " ")),
        readable.whole(f"{number}.0"),
        readable.whole(f"{number:,}".replace(",", "."), True),
    } == {number}


PLAIN_ROW = st.tuples(
    st.text('ab ,;"é±😀', min_size=1).map("m{}m".format), st.integers(1, 10**6), st.booleans()
)


@given(
    st.lists(PLAIN_ROW, min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, rows, separator, encoding):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        header = ["family", "model", "length", "correct"]
        csv.writer(file, delimiter=separator).writerows([header, *(["qa", *row] for row in rows)])
    (batch,) = read(Source(path))
    assert batch.rows.select("model", "length", "their_correct").rows() == rows


@given(
    st.lists(
        st.sampled_from([*b'",;\n\0\xff1k.e', *b"model family length correct n periodic".split()]),
        max_size=30,
    )
)
def test_any_ending_keeps_the_first_row_or_is_blamed(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "random.csv"
    ending = b"".join(bytes([piece]) if isinstance(piece, int) else piece for piece in pieces)
    path.write_bytes(b"model,family,length,correct\nm,a,1,1\n" + ending)
    source = Source(path)
    try:
        with source.located():
            batches = list(read(source))
    except sb.InputError as error:
        assert ending.strip() and "random.csv" in str(error) and "row 2:" not in str(error)
    else:
        assert batches[0].rows.select("model", "length").row(0) == ("m", 1)
