"""Tables and logs as people and their tools really write them, each with its right count."""

import json

import openpyxl
import pytest
from oracles import read_lines, write_lines
from test_cases import CASES, FIRST, ITEMS, copied, inspect_log, score, table

import statebench_lite as sb

ITEM = ITEMS[FIRST]
RIGHT, WRONG = (ITEM.choices[ITEM.correct_choice_index - off] for off in (0, 1))
KNOWN = {"items": CASES / "items.jsonl", "model": "m", "mode": "generate"}
VERDICTS, COUNTS = "model,task,length,{},correct\n", "model,task,length,n,{}\n"


@pytest.mark.parametrize(
    ("text", "expected", "warning"),
    [
        (
            f"item_id,sample,response,error\n{FIRST},1,{RIGHT},NA\n{FIRST},2,NA,timeout\n",
            (1, 1),
            None,
        ),
        (f",item_id,correct\n0,{FIRST},1\n1,{FIRST},1\n", (2, 2), "repeat another row"),
        (
            VERDICTS.format("thinking") + "m,t,8,True,1\nm,t,8,False,0\n" * 2,
            (2, 4),
            "pool=thinking",
        ),
        (VERDICTS.format("provider") + "m,t,8,a,1\nm,t,8,b,0\n" * 2, (2, 4), None),
        (VERDICTS.format("prompt_id") + "m,t,8,a,1\nm,t,8,b,0\n" * 2, (2, 4), None),
        (VERDICTS.format("version") + "m,t,8,a,✅\nn,t,8,b,❌\n" * 2, (2, 4), None),
        (
            COUNTS.format("correct,State") + "m,t,8,9,9,finished\nm,t,64,9,0,crashed\n",
            (9, 9),
            "failed=",
        ),
        (COUNTS.format("correct,status") + "m,t,8,9,9,draft\nm,t,64,9,0,final\n", (9, 18), None),
        ("model,task,length,correct\nm,t,8,1\nm,t,8,0\nm,Total,8,1\n", (1, 2), None),
        (VERDICTS.format("seen") + "m,t,8,500,1\nm,t,8,1000,0\n", (1, 2), "kept apart"),
        ("model,task,steps,correct\nm,t,8,1\n", (1, 1), None),
        ("model,task,length,correct\nm,mean,8,1\nm,sum,8,0\n", (1, 2), None),
        (
            VERDICTS.format("count") + "m,t,8,90,True\nm,t,8,10,False\n",
            (1, 2),
            "give columns n and correct",
        ),
        (
            COUNTS.format("correct") + "m,t,8,100,1.0\nm,t,16,100,0.0\n",
            (1, 200),
            "--column accuracy=correct",
        ),
        (COUNTS.format("correct,accuracy") + "m,t,8,100,10,0.9\n", (10, 100), "contradicts"),
        (
            COUNTS.format("correct,accuracy") + "m,t,8,30,10,33.3\nm,t,16,30,10,0.33\n",
            (20, 60),
            None,
        ),
        (COUNTS.format("accuracy") + "m,t,8,100,0.90 ± 0.03\nm,Total,,100,0.9\n", (90, 100), None),
        (
            "model,task,n,4k,Avg\nm,qa1,100,0.9,0.9\nm,qa2,100,0.7,0.7\nm,Average,100,0.8,0.8\n",
            (160, 200),
            None,
        ),
    ],
)
def test_tables(db, tmp_path, text, expected, warning):
    report = db.load(table(tmp_path / "a.csv", text), **(KNOWN if "item_id" in text else {}))
    assert score(db) == expected and [warning in text for text in report.warnings] == (
        [True] if warning else []
    )


@pytest.mark.parametrize("name", ["Grand total", "All tasks", "Avg.", "Σ", "Gesamt"])
def test_a_row_of_totals_is_no_family(db, tmp_path, name):
    rows = f"m,running total,8,10,9\nm,cups,8,20,5\nm,{name},8,30,14\n"
    path = table(tmp_path / "a.csv", COUNTS.format("correct") + rows)
    assert "--set totals=counted" in str(db.load(path)) and score(db) == (14, 30)
    assert not db.load(path, set={"totals": "counted"}).warnings and score(db) == (28, 60)


def test_a_refusal_names_headers_that_may_be_lengths(db, tmp_path):
    with pytest.raises(sb.InputError, match="T8, T16 are not headed as lengths"):
        db.load(table(tmp_path / "a.csv", "model,task,n,T8,T16\nm,t,10,0.9,0.5\n"))


def test_marks_and_merged_cells_leave_a_way_on(db, tmp_path):
    marks = table(tmp_path / "a.csv", "model,task,length,correct\nm,t,8,9\nm,t,8,2\n")
    with pytest.raises(sb.InputError, match="--set pass_mark"):
        db.load(marks)
    assert db.load(marks, set={"pass_mark": 7}).added == 2 and score(db) == (1, 2)
    with pytest.raises(sb.InputError, match=r"row 3: .*merged"):
        db.load(
            table(
                tmp_path / "b.csv", COUNTS.format("correct") + "m,t,8,9,1\n,t,16,9,1\nn,t,8,9,1\n"
            )
        )


def test_lists_of_replies_and_of_answers(db, tmp_path):
    db.load(
        write_lines(tmp_path / "a.jsonl", [{"item_id": FIRST, "response": [WRONG, WRONG, RIGHT]}]),
        **KNOWN,
    )
    assert score(db) == (1, 3)
    row = {"model": "m", "family": "qa", "length": 8, "response": "kitchen", "answer": ["kitchen"]}
    assert not db.load(write_lines(tmp_path / "b.jsonl", [row])).warnings and score(db) == (2, 4)


def test_sheets_with_the_same_cells_are_not_pooled_in_silence(db, tmp_path):
    book = openpyxl.Workbook()
    for name, correct in ("gpt", 1), ("llama", 0):
        sheet = book.create_sheet(name)
        for row in ["task", "length", "correct"], ["t", 8, correct]:
            sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    assert "'sheet' are kept apart" in db.load(tmp_path / "a.xlsx", model="m").warnings[0]
    assert list(db.summary()["variant"]) == ["sheet=gpt", "sheet=llama"]
    assert not db.load(tmp_path / "a.xlsx", columns={"model": "sheet"}).warnings


def verdicts(path, marks, header="", more=""):
    rows = "".join(f"{item_id},{mark}{more}\n" for item_id, mark in zip(ITEMS, marks, strict=False))
    return table(path, f"item_id,correct{header}\n{rows}")


def test_runs_that_disagree_in_one_format_both_count_in_all(db, tmp_path):
    assert len({item.format for item in list(ITEMS.values())[:3]}) > 1
    assert db.load(
        [verdicts(tmp_path / "a.csv", "110"), verdicts(tmp_path / "b.csv", "111")], **KNOWN
    ).warnings
    assert score(db) == (5, 6)


def test_a_variant_does_not_absorb_a_file_without_one(db, tmp_path):
    db.load(
        [
            verdicts(tmp_path / "a.csv", "111"),
            verdicts(tmp_path / "b.csv", "11", ",effort", ",high"),
        ],
        **KNOWN,
    )
    assert score(db) == (5, 5)


@pytest.mark.parametrize(("mark", "expected"), [("1", (1, 1)), ("0", (1, 2))])
def test_a_reply_and_a_bare_verdict_are_compared_by_grade(db, tmp_path, mark, expected):
    reply = table(tmp_path / "a.csv", f"item_id,response\n{FIRST},{RIGHT}\n")
    report = db.load([reply, verdicts(tmp_path / "b.csv", mark)], **KNOWN)
    assert score(db) == expected and bool(report.warnings) == (mark == "0")


def test_replace_says_what_it_left(db, tmp_path):
    db.load(table(tmp_path / "a.csv", COUNTS.format("correct") + "gtp,t,8,100,90\n"))
    report = db.load(
        table(tmp_path / "a.csv", COUNTS.format("correct") + "gpt,t,8,100,90\n"), replace=True
    )
    assert "(gtp) still count" in report.warnings[0]


def test_inspects_limits_and_task_arguments(db, tmp_path):
    log = json.loads(inspect_log(tmp_path / "a.json", [("stop", "yes", None)] * 2).read_text())
    log["samples"][1] |= {
        "limit": {"type": "token"},
        "output": {"choices": []},
        "scores": {"s": {"value": "I"}},
    }
    log["eval"]["task_args"] = {"cot": True, "items": "a.jsonl"}
    db.load(table(tmp_path / "a.json", json.dumps(log)))
    assert db.summary().select("variant", "correct", "n", "truncated").rows() == [
        ("task_cot=yes", 1, 2, 1)
    ]

    log["samples"] = [sample | {"input": "another question"} for sample in log["samples"]]
    assert db.load(table(tmp_path / "b.json", json.dumps(log))).warnings and score(db) == (2, 4)


def test_lm_evals_model_arguments_and_named_metric(db, reference, tmp_path):
    source = next((reference / "logs/lm-eval").iterdir())
    db.load(
        copied(source, tmp_path / "a", '"model_args": {', '"model_args": {"load_in_4bit": true, ')
    )
    assert db.sql("select bool_and(variant like '%load_in_4bit%') from results").item()
    rows = [row | {"acc_norm": 1.0} for row in read_lines(next(source.glob("samples*choice*")))]
    db.load(
        write_lines(tmp_path / "samples_b_1.jsonl", rows),
        model="b",
        columns={"correct": "acc_norm"},
    )
    assert db.summary("model", "model = 'b'").select("correct", "n").row(0) == (12, 12)


@pytest.mark.parametrize("header", ["seed", "trial"])
@pytest.mark.parametrize("names", [("mean", "std"), ("Average", "Std. dev"), ("Total", "median")])
def test_a_statistic_over_seeds_is_no_seed(db, tmp_path, header, names):
    rows = zip((0, 1, *names), (0.9, 0.7, 0.8, 0.14), strict=True)
    text = "".join(f"m,{seed},t,8,100,{accuracy}\n" for seed, accuracy in rows)
    report = db.load(table(tmp_path / "a.csv", f"model,{header},task,length,n,accuracy\n{text}"))
    assert score(db) == (160, 200) and "2 rows of averages or totals" in str(report)


@pytest.mark.parametrize("order", [1, -1])
def test_a_failed_request_may_come_first(db, tmp_path, order):
    cell = {"model": "m", "mode": "generate", "family": "periodic", "length": 8}
    rows = [cell | {"error": "timeout"}, cell | {"correct": True}][::order]
    db.load(write_lines(tmp_path / "a.jsonl", rows))
    assert db.summary().select("correct", "n", "error").rows() == [(1, 1, 1)]


def test_a_merged_cell_holds_for_all_its_rows(db, tmp_path):
    book = openpyxl.Workbook()
    rows = [["Title"], ["model", "task", 8, 16], ["a", "t", 0.9, 0.5], [None, "u", 0.3, 0.1]]
    for row in [*rows, ["b", "t", 0.2, 0.0]]:
        book.active.append(row)
    book.active.merge_cells("A1:D1")
    book.active.merge_cells("A3:A4")
    book.save(tmp_path / "a.xlsx")
    db.load(tmp_path / "a.xlsx", set={"n": 10})
    assert db.summary("model").select("model", "correct").rows() == [("a", 18), ("b", 2)]


def test_items_that_pandas_rewrote_keep_their_whole_numbers(tmp_path):
    (item,) = sb.items("traces", family="periodic", lengths=8, samples=1)
    row = {name: float(x) if type(x) is int else x for name, x in item.row().items()}
    (read,) = sb.read_items(write_lines(tmp_path / "items.jsonl", [row]))
    assert (read.length, read.correct_choice_index) == (8, item.correct_choice_index)
    assert type(read.measures["num_variables"]) is int
