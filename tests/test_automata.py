import gzip
import hashlib
import json
import random
from collections import Counter

import numpy as np
import polars as pl
import pytest
from conftest import ROOT
from oracles import read_lines, write_lines

import statebench_lite as sb
from statebench_lite import stats
from statebench_lite.records import Reply
from statebench_lite.suites.automata.rules import Rule, to_rows
from statebench_lite.suites.automata.suite import SUITE, build, mistakes, start_of
from statebench_lite.suites.grading import grade

FINGERPRINTS = {
    "LIFE": "355af3f9d5350425",
    "DAYNIGHT": "92fe83fe034aa1b3",
    "ECA110": "2f24aa0f86887224",
    "ECA30": "3af4530c32eb520f",
}


@pytest.mark.parametrize("task", FINGERPRINTS)
def test_the_frozen_set(task):
    items = sb.items("automata", family=task)
    lines = "".join(
        f"{'/'.join(to_rows(start_of(json.loads(item.recipe))))}>{'/'.join(item.answer)}\n"
        for item in items
    )
    assert hashlib.sha256(lines.encode()).hexdigest()[:16] == FINGERPRINTS[task]
    assert {item.measures["item_set"] for item in items} == {"frozen"}
    assert {item.measures["item_set"] for item in sb.items("automata", family=task, seed=1)} == {
        "holdout"
    }


def test_rule_30s_centre_column():
    start = np.zeros((1, 101), np.uint8)
    start[0, 50] = 1
    assert (
        "".join(str(board[0, 50]) for board in Rule.named("30").evolution(start, 31))
        == "11011100110001011001001110101110"
    )


def test_other_rules_and_flags():
    ladder = sb.items(
        "automata", family=["b36/s23", "ECA0", "ECA204"], size="9", lengths=[1, 4], samples=1
    )
    assert [(len(item.answer), len(item.answer[0]), item.length) for item in ladder[:3]] == [
        (9, 9, 1),
        (9, 9, 4),
        (1, 9, 1),
    ]
    assert (
        ladder[2].measures["dies_out"]
        and ladder[4].measures["cycles"]
        and not ladder[4].measures["dies_out"]
    )
    with pytest.raises(sb.InputError, match="B36/S23"):
        sb.items("automata", family="ECA256")


def test_real_replies(reference):
    folder = reference / "outside/reasoning_gym_life"
    items = {}
    for row in read_lines(folder / "items.jsonl"):
        start, expected = (
            ["".join(map(str, line)) for line in row[key]] for key in ("initial", "expected")
        )
        items[row["item"]] = build(
            {"family": "LIFE", "rule": "B3/S23", "start": start, "length": row["steps"]}, True
        )
        assert items[row["item"]].answer == expected
    tally = Counter()
    for row in map(
        json.loads, gzip.decompress((folder / "responses.jsonl.gz").read_bytes()).splitlines()
    ):
        result = grade(items[row["item"]], Reply(response=row["response"]))
        tally.update([(row["run"].split("_")[1], key) for key in (result.status, result.correct)])
        assert result.correct or row["upstream_score"] < 1
        assert row["response"].strip() or result.status == "unparsed"
    assert (
        tally["o3-mini", True] >= 131
        and tally["deepseek-r1", True] >= 82
        and tally["gemma-3-27b-it", "ok"] == 150
    )


def test_every_way_of_writing_a_board():
    for item in sb.items("automata", samples=1, seed=5):
        rows, labelled = item.answer, SUITE.write(item, item.answer)
        forms = [
            labelled,
            f"ROW1: {'1' * len(rows[0])}\nNo:\n{labelled.replace('ROW', '**Row ')}",
            "```\n" + "\n".join(rows) + "\n```",
        ]
        forms += [
            "\n".join(map(" ".join, rows)),
            json.dumps(rows),
            json.dumps([list(map(int, row)) for row in rows], indent=1),
        ]
        for text in forms:
            assert grade(item, Reply(response=text)).correct, text
        assert (
            grade(item, Reply(response=SUITE.write(item, rows[:-1]))).parts_correct == len(rows) - 1
        )
        assert grade(item, Reply(response=item.prompt)).status == "unparsed"


def test_planted_mistakes_are_found():
    rng = random.Random(0)
    for item in sb.items("automata", samples=2, seed=5):
        recipe = json.loads(item.recipe)
        rule, start = Rule.named(recipe["rule"]), start_of(recipe)
        boards = list(rule.evolution(start, item.length + 1))
        step, row, column = rng.randrange(item.length), rng.randrange(len(start)), rng.randrange(7)
        flipped = boards[step].copy()
        flipped[row, column] ^= 1
        for board, expected in (
            (boards[2], ("earlier step", "the state after 2 steps")),
            (boards[-1], ("later step", f"the state after {item.length + 1} steps")),
            (
                list(rule.evolution(start, item.length, "constant"))[-1],
                ("wrong boundary", "dead edges"),
            ),
            (
                list(rule.evolution(flipped, item.length - step))[-1],
                ("one flipped cell", f"row {row + 1}, column {column + 1}, after {step} steps"),
            ),
        ):
            assert expected in mistakes(item, to_rows(board))


def test_leaderboard_and_that_no_answer_is_stored(db, tmp_path):
    items = sb.items("automata")
    sb.run("baseline/all-zero", items, data=db.path)
    replies = [
        {
            "item_id": item.item_id,
            "response": "<think>" if i % 2 else SUITE.write(item, item.answer),
        }
        for i, item in enumerate(items)
    ]
    db.load(write_lines(tmp_path / "replies.jsonl", replies), model="half")
    rows, published = (
        db.sql("select * from results"),
        pl.read_csv(ROOT / "data/published/benchpress_v2_counts.csv"),
    )
    assert rows["answer"].null_count() == rows["prediction"].null_count() == 200
    board = stats.leaderboard(rows, published)
    assert board.filter(model="baseline/all-zero").select("rows_correct", "rows_total").row(0) == (
        51,
        400,
    )
    assert board.filter(pl.col("rows_correct") < 51, origin="published").height == 8
    assert board.filter(origin="published")["per_row_low"].null_count() == 22
    assert board.filter(model="half").select("exact", "truncated").row(0) == (0.5, 50)
    assert stats.leaderboard(rows, published, "left-out").filter(model="half")["exact"].item() == 1
