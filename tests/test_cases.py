"""Inputs that are easy to read wrongly, each with its right result. See fixtures/cases."""

import json
import random
import shutil

import pytest
from conftest import ROOT
from oracles import read_lines, write_lines

import statebench_lite as sb
from statebench_lite.records import Reply
from statebench_lite.suites.grading import grade

CASES = ROOT / "tests/fixtures/cases"
ITEMS = {item.item_id: item for item in sb.read_items(CASES / "items.jsonl")}
FIRST = next(iter(ITEMS))
T7 = {"model": "big", "mode": "generate", "columns": {"family": "dataset", "accuracy": "big-chat"}}
T7["set"] = {"n": 100, "length": 8, "scale": "percent"}


def load(db, name, **options):
    return db.load(next((CASES / "files").glob(name)), items=CASES / "items.jsonl", **options)


def score(db):
    return db.sql(
        "select sum(correct), sum(n) from (select correct::int correct, "
        "(correct is not null)::int n from results union all select correct, n from counts)"
    ).row(0)


def table(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, "utf-8")
    return path


@pytest.mark.parametrize("case", read_lines(CASES / "replies.jsonl"), ids=lambda case: case["case"])
def test_replies(case):
    result = grade(ITEMS[case["item_id"]], Reply(response=case["response"]))
    assert (result.status, result.correct) == (case["expected_status"], case["expected_correct"])


@pytest.mark.parametrize(
    ("name", "options", "expected", "warning"),
    [
        ("sentence_replies.csv", {}, (0, 2), "--match contains"),
        ("sentence_replies.csv", {"match": "contains"}, (2, 2), None),
        ("sentence_replies.csv", {"match": "exact"}, (0, 2), None),
        ("samples_chains*", {"model": "m"}, (4, 4), None),
        (
            "samples_shuffle*",
            {"model": "m"},
            (0, 4),
            "strict-match, whose mean score is 0, while flexible-extract gives 1",
        ),
        ("samples_shuffle*", {"model": "m", "set": {"filter": "flexible-extract"}}, (4, 4), None),
        ("answer_is_prediction.csv", {}, (0, 2), "--column answer="),
        ("answer_is_prediction.csv", {"columns": {"answer": "expected"}}, (0, 2), None),
        ("status_failed.csv", {}, (3, 6), None),
        ("inspect_1to10.json", {"set": {"pass_mark": 8}}, (2, 4), None),
        ("inspect_1to10.json", {"match": "contains"}, (2, 4), None),
        ("lights_letters.jsonl", {}, (4, 4), None),
        ("openai_n3.jsonl", {}, (1, 3), None),
        ("batch_content_parts.jsonl", {}, (1, 1), None),
        ("no_family.csv", {"set": {"family": "chains"}}, (1, 2), None),
        ("no_n.csv", {"set": {"n": 100}}, (185, 200), None),
        ("wide.csv", {}, (97 + 88 + 61, 300), None),
        ("markdown.md", {}, (97, 100), None),
        ("t1*", {}, (120, 200), "--column length="),
        ("t1*", {"columns": {"length": "seq_len"}}, (120, 200), None),
        ("t2*", {}, (90, 100), "--set failed=counted"),
        ("t2*", {"set": {"failed": "left-out"}}, (90, 100), None),
        ("t2*", {"set": {"failed": "counted"}}, (90, 200), None),
        ("t7*", T7, (90, 100), None),
        ("scored_after*", {}, (2, 4), "--set failed=left-out"),
        ("scored_after*", {"set": {"failed": "counted"}}, (2, 4), None),
        ("scored_after*", {"set": {"failed": "left-out"}}, (2, 2), None),
        ("invalidated*", {}, (1, 3), None),
        ("invalidated*", {"set": {"failed": "counted"}}, (1, 3), None),
    ],
)
def test_files(db, name, options, expected, warning):
    warnings = load(db, name, **options).warnings
    assert score(db) == expected
    assert [warning in text for text in warnings] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("inspect_1to10.json", "scale from 1 to 10"),
        ("no_family.csv", "--set family="),
        ("no_n.csv", "no column 'n'.*--set n="),
    ],
)
def test_refusals_leave_a_way_on(db, name, cause):
    with pytest.raises(sb.InputError, match=cause):
        load(db, name)


@pytest.mark.parametrize(
    ("name", "columns", "expected"),
    [
        ("samples_chains*", "length", [(4096,), (4096,), (8192,), (8192,)]),
        ("anthropic_cached.jsonl", "input_tokens, reasoning", [(8012, "hm")]),
        ("openai_n3.jsonl", "sample", [(1,), (2,), (3,)]),
        ("batch_finish_error.jsonl", "status", [("error",)]),
        (
            "gemini_batch.jsonl",
            "status, correct, output_tokens, reasoning_tokens",
            [("ok", True, 930, 900), ("truncated", False, 930, 900)],
        ),
        ("gemini_finish.csv", "status", [("ok",), ("truncated",), ("refused",)]),
    ],
)
def test_fields(db, name, columns, expected):
    load(db, name, model="m")
    assert db.sql(f"select {columns} from results order by attempt").rows() == expected


@pytest.mark.parametrize(
    ("name", "options", "by", "expected"),
    [
        ("outer_temp*", {}, "temperature", [(0, 2, 2), (1, 1, 2)]),
        ("outer_length*", {}, "length", [(8, 3, 4), (32, 1, 4)]),
        (
            "blank_corner*",
            {"model": "m", "set": {"n": 100}},
            "family",
            [("cups", 200, 300), ("dials", 150, 300)],
        ),
        (
            "lettered*",
            {"set": {"family": "cups", "n": 10}},
            "length",
            [(8, 9, 10), (8, 8, 10), (16, 6, 10), (16, 5, 10), (64, 2, 10), (64, 3, 10)],
        ),
    ],
)
def test_groups(db, name, options, by, expected):
    assert not load(db, name, **options).warnings
    assert db.summary([by, "model"]).select(by, "correct", "n").rows() == expected


def test_a_warning_stays_until_it_is_settled(db, capsys):
    load(db, "sentence_replies.csv")
    assert "warning: sentence_replies.csv" in str(load(db, "sentence_replies.csv"))
    capsys.readouterr()
    assert db.summary()["correct"].item() == 0 and capsys.readouterr().err.startswith(
        "warning: sentence_replies.csv"
    )
    assert "graded by exact match" in db.estimates().caption
    for options in {"match": "contains"}, {}:  # loading it again without the option undoes nothing
        assert not load(db, "sentence_replies.csv", **options).warnings and score(db) == (2, 2)
    assert db.regrade() == 0 and "Warning" not in db.estimates().caption


ROWS = [
    {"model": "m", "id": f"q{i}", "task": "t", "length": 8, "correct": i % 2 == 0, "reply": "x"}
    for i in range(10)
]


def test_the_same_rows_count_once(db, tmp_path):
    files = {
        "a": ROWS,
        "sorted": ROWS[::-1],
        "parts/1": ROWS[:5],
        "parts/2": ROWS[5:],
        "backup": ROWS[:3],
    }
    for name, rows in files.items():
        assert not db.load(write_lines(tmp_path / f"{name}.jsonl", rows)).warnings and score(
            db
        ) == (5, 10)
    for _ in range(3):  # this folder holds the store too
        db.load(tmp_path)
    assert score(db) == (5, 10) and db.summary()["n"].item() == 10


@pytest.mark.parametrize(("settle", "n"), [("replace", 10), ("keep_both", 20)])
def test_every_row_twice(db, tmp_path, settle, n):
    path = write_lines(tmp_path / "a.jsonl", ROWS * 2)
    assert "repeat" in db.load(path).warnings[0] and score(db)[1] == 20
    assert not db.load(path, **{settle: True}).warnings and score(db)[1] == n


def test_a_reload_fills_in_and_labels_keep_apart(db, tmp_path):
    path = write_lines(tmp_path / "a.jsonl", ROWS)
    db.load(path)
    db.load(path, suite="mine")
    more = {"architecture": "x", "trained_on": "a", "input_tokens": 7}
    assert not db.load(write_lines(path, [row | more for row in ROWS]), suite="mine").warnings
    assert db.sql(
        "select suite, architecture, input_tokens, count(*) from results group by all"
    ).rows() == [("mine", "x", 7, 10)]
    db.load(
        write_lines(tmp_path / "b.jsonl", [row | more | {"trained_on": "b"} for row in ROWS]),
        suite="mine",
    )
    assert score(db) == (10, 20)


def test_equal_shards_warn_and_can_all_count(db, tmp_path):
    shards = [
        table(tmp_path / f"{i}.csv", f"model,task,length,n,correct\nm,t,8,25,{k}\n")
        for i, k in enumerate((25, 25, 20))
    ]
    assert db.load(shards).warnings and score(db) == (45, 50)
    assert not db.load(shards, keep_both=True).warnings and score(db) == (70, 75)


def test_a_file_that_shrinks_again(db, tmp_path):
    good = [row | {"correct": True} for row in ROWS[:5]]
    for rows in good, good + [row | {"correct": False} for row in ROWS[5:]]:
        assert not db.load(write_lines(tmp_path / "a.jsonl", rows)).warnings
    assert "has changed" in db.load(write_lines(tmp_path / "a.jsonl", good)).warnings[0] and score(
        db
    ) == (5, 10)
    assert not db.load(tmp_path / "a.jsonl", replace=True).warnings and score(db) == (5, 5)
    assert len(list(db.path.glob("runs/*/*.parquet"))) == 2  # nothing is deleted


def test_a_correction_under_another_name(db, tmp_path):
    db.load(write_lines(tmp_path / "a.jsonl", ROWS))
    path = write_lines(tmp_path / "b.jsonl", [row | {"correct": True} for row in ROWS[:4]])
    assert "differently" in db.load(path).warnings[0] and score(db) == (9, 14)
    assert not db.load(path, replace=True).warnings and score(db) == (7, 10)


def plain_model(files):
    """The rule for files with ids and one reply a question: if they agree, the larger counts."""
    counted, kept = 0, []
    for rows in sorted(files, key=len, reverse=True):
        agreeing = [
            other
            for other in kept
            if all(other.get(key, value) == value for key, value in rows.items())
        ]
        own = [key for key in rows if not any(key in other for other in agreeing)]
        counted += len(own)
        kept += [rows] if own else []
    return counted


@pytest.mark.parametrize("seed", range(2))
def test_order_commands_and_merging_change_nothing(tmp_path, seed):
    rng = random.Random(seed)
    runs = [{f"q{i}": rng.random() < 0.5 for i in range(12)} for _ in range(2)]
    files = [
        {key: run[key] for key in rng.sample(list(run), size)}
        for size in rng.sample(range(2, 13), 4)
        for run in [rng.choice(runs)]
    ]

    def written():
        listed = (
            [ROWS[0] | {"id": key, "correct": value} for key, value in rows.items()]
            for rows in files
        )
        paths = [
            write_lines(tmp_path / f"t{at}/results.jsonl", rng.sample(rows, len(rows)))
            for at, rows in enumerate(listed)
        ]
        return rng.sample(paths, len(paths))

    together, singly, merged, other = (sb.open(tmp_path / name) for name in "abcd")
    together.load(written())
    for path in written():
        singly.load(path)
    paths = written()
    merged.load(paths[:3]), other.load(paths[1:])
    shutil.copytree(other.path, merged.path, dirs_exist_ok=True)
    query = "select item_id, correct from results order by all"
    assert together.sql(query).rows() == singly.sql(query).rows() == merged.sql(query).rows()
    assert score(together)[1] == plain_model(files)


def test_a_store_copied_over_another(tmp_path):
    rows = [{"model": "m", "task": "t", "length": 8, "correct": True}] * 3
    first, second = sb.open(tmp_path / "a"), sb.open(tmp_path / "b")
    first.load(write_lines(tmp_path / "r.jsonl", rows[:2]))
    first.load(write_lines(tmp_path / "r.jsonl", rows)), second.load(tmp_path / "r.jsonl")
    shutil.copytree(second.path, first.path, dirs_exist_ok=True)
    assert score(first) == (3, 3)


def inspect_log(path, outputs, **config):
    def sample(at, output):
        if output is None:
            return {"id": at, "epoch": 1, "error": {"message": "timed out"}}
        stop, content, usage = output
        choices = [{"message": {"content": content}, "stop_reason": stop}]
        return {
            "id": at,
            "epoch": 1,
            "output": {"choices": choices, "usage": usage},
            "scores": {"s": {"value": "C"}},
        }

    run = {"model": "m", "task": "t", "model_generate_config": config}
    return table(
        path, json.dumps({"eval": run, "samples": [sample(*pair) for pair in enumerate(outputs)]})
    )


def test_inspects_retries_efforts_and_stop_reasons(db, tmp_path):
    done = ("stop", "yes", None)
    db.load(inspect_log(tmp_path / "a.json", [done, done, None]))
    assert not db.load(inspect_log(tmp_path / "retry.json", [done] * 3)).warnings
    assert db.summary("model").select("n", "error").rows() == [(3, 0)]
    outputs = [
        ("model_length", "So", {"output_tokens": 9}),
        ("stop", [{"text": "No.", "refusal": True}], None),
        ("model_length", "too long", None),
    ]
    for effort in "high", "low":
        db.load(inspect_log(tmp_path / f"{effort}.json", outputs, reasoning_effort=effort))
    found = (
        db.summary("variant", "variant is not null")
        .select("variant", "truncated", "refused", "too_long")
        .rows()
    )
    assert found == [(f"reasoning_effort={effort}", 1, 1, 1) for effort in ("low", "high")]


def test_a_stop_reason_that_proves_nothing_is_told(db, tmp_path):
    path = inspect_log(tmp_path / "a.json", [("stop", "yes", None), ("NEW_REASON", "yes", None)])
    assert "--set failed=counted" in db.load(path).warnings[0] and score(db) == (1, 1)
    assert not db.load(path, set={"failed": "counted"}).warnings and score(db) == (2, 2)


@pytest.mark.parametrize(
    ("reason", "status"), [("NEW_REASON", "error"), ("length", "truncated"), (None, "ok")]
)
def test_inspects_unknown_stop_reason_is_looked_up_in_the_response(db, tmp_path, reason, status):
    def event(message_id, reason):
        output = {"choices": [{"message": {"id": message_id}}]}
        response = {"choices": [{"finish_reason": reason}]}
        return {"event": "model", "output": output, "call": {"response": response}}

    path = inspect_log(tmp_path / "a.json", [("unknown", "yes", None)])
    log = json.loads(path.read_text())
    log["samples"][0]["output"]["choices"][0]["message"]["id"] = "solver's"
    log["samples"][0]["events"] = [event("solver's", reason), event("scorer's", "content_filter")]
    db.load(table(tmp_path / "b.json", json.dumps(log)))
    assert db.sql("select status from results").item() == status


def copied(source, target, old="", new=""):
    shutil.copytree(source, target, copy_function=shutil.copyfile)
    for path in [target, *target.rglob("*")]:
        path.chmod(0o755)
        if path.suffix == ".json":
            path.write_text(path.read_text().replace(old, new))
    return target


def test_olmo_evals_groups_and_checkpoints(db, reference, tmp_path):
    source = reference / "logs/made-up/results/madeup-state-bench-dt/01M1D47Z00000000000000000B"
    db.load(copied(source, tmp_path / "new" / (source.name[:-1] + "Z")))
    once = score(db)[1]
    older = copied(source, tmp_path / "old" / source.name)
    for path in older.rglob("*-predictions.jsonl"):
        write_lines(path, read_lines(path)[:1] * 2)
    db.load(older)
    assert score(db)[1] == once
    db.load(copied(source, tmp_path / "early" / source.name, "step8211", "step100"))
    assert [variant.split(", ")[1] for variant in db.summary("variant")["variant"]] == [
        "checkpoint=100",
        "checkpoint=8211",
    ]


def test_lm_evals_revisions_and_cut_prompts(db, reference, tmp_path):
    source = next((reference / "logs/lm-eval").iterdir())
    assert not db.load(source).warnings
    db.load(
        copied(source, tmp_path / "other", '"model_revision": "main"', '"model_revision": "step5"')
    )
    assert db.summary("model", "mode = 'choice'")["n"].to_list() == [12, 12]
    cut = copied(source, tmp_path / "cut", '"max_length": 8192', '"max_length": 20')
    assert "lm-eval cut the start off 12 prompts" in db.load(cut, model="short").warnings[0]
    assert db.summary("model", "model = 'short'")["too_long"].to_list() == [12, 12]
    assert not db.load(cut, model="short", set={"cut": "kept"}).warnings
    assert db.summary("model", "model = 'short'")["n"].to_list() == [12, 12]


@pytest.mark.parametrize(
    ("provider", "read", "length", "is_cut"),
    [
        ({}, 1900, 2000, False),  # another tokenizer
        ({}, 2033, 3000, True),  # it ends at 2,048
        ({}, 900, 3000, True),
        ({"max_model_len": 3000}, 2985, 3500, True),
        ({"max_model_len": 3000}, 2033, 3000, False),
        ({"max_model_len": 3000}, 0, 3500, True),  # this provider does not count the prompt
    ],
)
def test_olmo_evals_cut_prompts(db, tmp_path, provider, read, length, is_cut):
    data = {"subset": "integer-code--periodic", "split": "test__x"}
    task = {"task": "t", "task_hash": "abc123", "config": {"data_source": data}}
    metrics = {"config": {"provider": provider | {"model": "m"}}, "tasks": [task]}
    write_lines(tmp_path / "main/metrics.json", [metrics])
    tokens = {"num_tokens": 15, "num_tokens_all": read + 15}
    outputs = [tokens | {"text": text, "sum_logits": -at} for at, text in enumerate("ab")]
    row = {"native_id": "q", "label": 0, "model_output": outputs}
    write_lines(tmp_path / "main/predictions/m/t_abc123-predictions.jsonl", [row])
    doc = {"id": "q", "token_length": length}
    write_lines(tmp_path / "main/requests/m/t_abc123-requests.jsonl", [{"doc": doc}])
    assert bool(db.load(tmp_path / "main").warnings) == is_cut
    assert db.sql("select status from results").item() == ("too_long" if is_cut else "ok")


def test_the_authors_cache_and_a_completions_batch(db, reference, tmp_path):
    folder = copied(reference / "logs/made-up/api-evals", tmp_path / "api-evals")
    write_lines(
        folder / "samples/integer-code--periodic/tokens_4k__seed0.jsonl",
        [{"prefix": "a <- 1;", "complexity": "periodic"}],
    )
    body = {
        "model": "base",
        "choices": [
            {
                "text": ITEMS[FIRST].choices[ITEMS[FIRST].correct_choice_index],
                "finish_reason": "stop",
            }
        ],
    }
    write_lines(
        folder / "batch.jsonl",
        [{"custom_id": FIRST, "response": {"status_code": 200, "body": body}}],
    )
    db.load(folder, items=CASES / "items.jsonl")
    assert db.summary("model", "model = 'base'")["correct"].item() == 1


def test_prompt_set_ups_and_ways_of_scoring_are_variants(db, tmp_path):
    db.load(
        table(
            tmp_path / "a.csv",
            "model,task,length,prompt_config,n,correct\nm,qa,8,bare,10,1\nm,qa,8,helped,10,9\n",
        )
    )
    assert db.summary().select("variant", "correct").rows() == [
        ("prompt=bare", 1),
        ("prompt=helped", 9),
    ]
    assert db.summary(pool="variant")["correct"].item() == 10
    sb.run(lambda prompt: "A", [ITEMS[FIRST]], data=db.path, name="m", mode="choice")
    assert db.summary(where="mode = 'choice'")["variant"].item().endswith("scoring=letter")


@pytest.mark.parametrize(
    ("text", "expected", "warning"),
    [
        ("model,id,task,length,n,correct\nm,a,t,8,2,1\nm,b,t,8,2,1\n", (2, 2), "one answer"),
        ("model,task,length,n,accuracy (%)\nm,t,8,100,0.85\n", (1, 100), "--set scale=share"),
        ("model,task,length,n,accuracy\nm,t,8,100,0.85\nm,t,16,100,NA\n", (85, 100), None),
        (
            f"model,item_id,length,correct,mode\nm,{FIRST},4096,1,choice\n",
            (1, 1),
            "not that of the item",
        ),
        ("model,task,length,status,correct\nm,t,8,error,0\nm,t,8,ok,1\n", (1, 2), "--set failed="),
        (
            "model,task,length,setting,correct\n" + "m,t,8,a,0\nm,t,8,b,1\n" * 2,
            (2, 4),
            "--set pool=setting",
        ),
        (
            "model,example_id,response\nm,24900a1576c07a30e9ccaabd,Cell A1 is 53. Cell B1 is 49.\n",
            (0, 1),
            "--format",
        ),
    ],
)
def test_columns(db, tmp_path, text, expected, warning):
    report = db.load(table(tmp_path / "a.csv", text), items=CASES / "items.jsonl")
    assert score(db) == expected and [warning in text for text in report.warnings] == (
        [True] if warning else []
    )
    assert ("1 rows have no value" in str(report)) == ("NA" in text)


def test_a_comma_in_a_measure_is_refused(db, tmp_path):
    with pytest.raises(sb.InputError, match=r"could be 1\.365 or 1365"):
        db.load(
            table(
                tmp_path / "a.csv",
                'model,task,length,correct,mean_dependency_length\nm,t,8,1,"1,365"\n',
            )
        )


def test_counts_and_rows_have_one_chance_level(db, tmp_path):
    cells = [(16, 95), (64, 80), (256, 45), (1024, 22)]
    rows = [
        {"model": "rows", "family": "periodic", "length": x, "correct": i < k}
        for x, k in cells
        for i in range(100)
    ]
    counts = [
        {"model": "counts", "family": "periodic", "length": x, "n": 100, "correct": k}
        for x, k in cells
    ]
    other = [{"model": "other", "family": "qa", "length": 8, "n": 1000, "correct": 100}]
    db.load(
        [write_lines(tmp_path / f"{at}.jsonl", x) for at, x in enumerate((rows, counts, other))],
        mode="choice",
    )
    first, second = db.summary(where="family = 'periodic'").select("x50", "chance").rows()
    assert first == pytest.approx(second) and first[1] == 0.2
    assert "chance level is unknown" in db.estimates("other").findings()


def test_odd_headers_and_names(db, tmp_path):
    names = "my model", "my\xa0model", "\x1b[32mmy model\x1b[0m"
    db.load(
        table(
            tmp_path / "a.csv",
            "model,task,length,correct,top-p,top_p\n"
            + "".join(f"{x},t,8,1,0.1,0.2\n" for x in names),
        )
    )
    assert db.sql("select distinct model, extra from results").rows() == [
        ("my model", '{"top-p": "0.1", "top_p": "0.2"}')
    ]


def test_queries_that_once_gave_tracebacks(db, tmp_path):
    db.load(write_lines(tmp_path / "a.jsonl", ROWS))
    assert "by error" in db.summary("model,error").columns
    assert db.sql(f"select interval 1 day, {2**100}, sum(3)").row(0) == ("1 day", str(2**100), 3)
