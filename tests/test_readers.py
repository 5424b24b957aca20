import json
import shutil

import polars as pl
import pytest
from oracles import read_lines, write_lines

import statebench_lite as sb
from statebench_lite.loading.readers import read_items


@pytest.fixture(scope="module")
def released():
    return sb.items("release", num_variables=4, lengths=16, samples=2)


def right(item):
    return item.choices[item.correct_choice_index]


def test_a_released_id_brings_its_item(db, tmp_path, released):
    rows = [
        {"example_id": item.measures["example_id"], "response": right(item)} for item in released
    ]
    rows.append({"example_id": "f" * 24, "response": "a ?= 1;"})
    (report,) = db.load(write_lines(tmp_path / "a.jsonl", rows), model="m").files
    assert (report.rows, report.matched, dict(report.statuses)) == (9, 8, {"ok": 8, "error": 1})
    stored = db.sql(
        "select length, num_variables, sensitivity_coverage from results "
        "where correct order by attempt"
    )
    assert stored.rows() == [(16, 4, item.measures["sensitivity_coverage"]) for item in released]


def test_a_letter_needs_the_choices_that_were_shown(db, tmp_path, released):
    def lettered(key):
        return write_lines(
            tmp_path / f"{key}.jsonl",
            [
                {key: item.row()[key], "response": "ABCDE"[item.correct_choice_index]}
                for item in released
            ],
        )

    with pytest.raises(sb.InputError, match="--items"):
        db.load(lettered("example_id"), model="m")
    db.load(lettered("item_id"), model="m")
    assert db.summary(["model"]).select("mode", "accuracy", "chance").rows() == [("choice", 1, 0.2)]


def test_items_come_from_a_file_or_the_store(db, tmp_path):
    items = sb.items("traces", samples=1, lengths=8, format="cube-painting")
    replies = write_lines(
        tmp_path / "r.jsonl", [{"item_id": item.item_id, "response": right(item)} for item in items]
    )
    db.load(
        replies,
        model="first",
        items=write_lines(tmp_path / "i.jsonl", [item.row() for item in items]),
    )
    db.load(replies, model="second")
    assert db.summary("model").select("model", "correct").rows() == [("first", 3), ("second", 3)]


def test_batch_results(db, tmp_path, released):
    ids, text = [item.item_id for item in released], right(released[0])

    def openai(key, **body):
        return {
            "custom_id": key,
            "response": {"status_code": 200, "body": {"model": "gpt", **body}},
            "error": None,
        }

    def anthropic(key, stop):
        message = {
            "model": "claude",
            "content": [{"type": "thinking", "thinking": "a = 0"}, {"type": "text", "text": text}],
            "stop_reason": stop,
        }
        return {"custom_id": key, "result": {"type": "succeeded", "message": message}}

    usage = {
        "prompt_tokens": 5,
        "completion_tokens": 9,
        "completion_tokens_details": {"reasoning_tokens": 7},
    }
    write_lines(
        tmp_path / "o/errors.jsonl",
        [{"custom_id": ids[3], "response": None, "error": {"message": "expired"}}],
    )
    chat = openai(
        ids[0], choices=[{"message": {"content": text}, "finish_reason": "stop"}], usage=usage
    )
    refusal = openai(
        ids[1], choices=[{"message": {"content": None, "refusal": "No."}, "finish_reason": "stop"}]
    )
    write_lines(
        tmp_path / "o/output.jsonl",
        [chat, refusal, openai(ids[2], output=[{"type": "reasoning"}], status="incomplete")],
    )
    failed = {
        "custom_id": ids[2],
        "result": {"type": "errored", "error": {"error": {"message": "overloaded"}}},
    }
    write_lines(
        tmp_path / "a.jsonl",
        [failed, anthropic(ids[0], "end_turn"), anthropic(ids[1], "max_tokens")],
    )
    db.load(tmp_path / "o")
    db.load(tmp_path / "a.jsonl")
    assert sorted(db.sql("select model, status from results").rows()) == [
        *[("claude", status) for status in ("error", "ok", "truncated")],
        *[("gpt", status) for status in ("error", "ok", "refused", "truncated")],
    ]
    assert db.sql(
        "select reasoning_tokens from results where correct order by model"
    ).to_series().to_list() == [
        None,
        7,
    ]


def test_lm_eval_and_inspect_logs(db, reference):
    db.load(reference / "logs/lm-eval", reference / "logs/inspect")
    assert db.summary("model").select(
        "model", "mode", "n", "correct", "unparsed", "truncated"
    ).rows() == [
        ("HuggingFaceTB/SmolLM2-135M", "choice", 12, 5, 0, 0),
        ("HuggingFaceTB/SmolLM2-135M", "generate", 12, 0, 12, 0),
        ("openai-api/local/HuggingFaceTB/SmolLM2-135M-Instruct", "generate", 12, 0, 9, 3),
    ]
    assert db.load(reference / "logs/lm-eval", reference / "logs/inspect").added == 0


def test_an_eval_file_reads_as_inspect_reads_it(db, reference):
    (path,) = (reference / "logs/inspect").glob("*.eval")
    samples = pytest.importorskip("inspect_ai.log").read_eval_log(str(path)).samples
    db.load(path)
    assert set(db.sql("select example_id, response, output_tokens from results").rows()) == {
        (s.id, s.output.completion, s.output.usage.output_tokens) for s in samples
    }


def test_the_authors_shapes(db, reference):
    db.load(reference / "logs/made-up")
    rows = db.sql("select * from results")
    assert (
        rows.filter(pl.col("correct") != pl.col("their_correct")).is_empty() and rows.height == 13
    )
    assert set(rows["model"]) == {
        "GDN± 275M [periodic]",
        "madeup/hybrid-275m",
        "madeup-model (low)",
    }
    assert rows.filter(trained_on="periodic").select("length", "token_length", "input_tokens").row(
        0
    ) == (8, 90, None)


def test_the_newest_olmo_eval_job_wins(db, reference, tmp_path):
    group = shutil.copytree(
        reference / "logs/made-up/results/madeup-state-bench-pt",
        tmp_path / "group",
        copy_function=shutil.copyfile,
    )
    group.chmod(0o755)
    (job,) = json.loads((group / "all_results.json").read_text())
    newer = job["experiment_id"][:-1] + "Z"
    shutil.copytree(group / job["experiment_id"], group / newer)
    (group / "all_results.json").write_text(json.dumps([job, job | {"experiment_id": newer}]))
    assert [newer in str(file.path) for file in db.load(group).files if file.rows] == [True]


def test_upstreams_items(db, reference, tmp_path):
    folder = reference / "statebench/upstream_rows"
    assert db.load(folder).added == 72
    rendered = folder / "rendered/spreadsheet-cells-modular--solvable/test.jsonl"
    assert sb.run("baseline/slip-0", rendered, data=db.path).correct == 5
    assert db.item(next(read_items(rendered)).item_id).prompt == read_lines(rendered)[0]["prefix"]
    assert (
        sb.audit(read_items(rendered)).filter(pl.col("rule").str.starts_with("C"))["score"].mean()
        > 0.8
    )

    # The Hub drops deltas. Other ids keep the released set from supplying them.
    rows = read_lines(folder / "canonical/test.jsonl")
    for row in rows:
        row["example_id"] = "x" + row["example_id"]
        row["operations"] = [
            {key: op.get(key) for key in ("op", "target", "value", "source")}
            for op in row["operations"]
        ]
    pl.DataFrame(rows, infer_schema_length=None).write_parquet(tmp_path / "hub.parquet")
    assert sorted(
        item.measures["instance_id"] for item in read_items(tmp_path / "hub.parquet")
    ) == sorted(row["instance_id"] for row in rows)


def test_babilong(db, reference):
    counts, replies = db.load(reference / "outside/babilong").files
    assert (counts.pooled, replies.pooled) == ([], ["question", "row"])
    gemini = "model like '%gemini-3-flash%' and family = 'qa2'"
    assert db.summary(where=gemini)["poor_fit"].to_list() == [True, True]
    table = db.estimates(where=f"{gemini} and stored_as = 'counts'").table
    assert table.filter(x=1_000_000).select("n", "correct").rows() == [(100, 28)]
