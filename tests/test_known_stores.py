"""Grades, counts and labels of stores that are small enough to work out by hand."""

import math

import polars as pl
import pytest
from oracles import write_lines

import statebench_lite as sb
from statebench_lite import stats
from statebench_lite.database.diagnosing import RECORDS_LOST_AT
from statebench_lite.loading.graded_rows import lettered_share
from statebench_lite.records import CORE_COLUMNS, REPLY_COLUMNS, Item, Reply
from statebench_lite.suites.grading import grade

USUAL = {"family": "periodic", "format": "x", "length": 8, "mode": "choice", "correct": True}


def replies(model, count=1, **cell):
    name = "-".join(str(cell.get(x)) for x in ("length", "format", "max_dependency_length"))
    for at in range(count):
        ids = dict.fromkeys(("item_id", "source_id"), f"{name}-{at}")
        yield USUAL | {"model": model} | ids | cell


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    rows = [
        *replies("short", 4),
        *replies("short", 4, length=64),
        *replies("short", 3, length=512, correct=None, status="too_long"),
        *replies("short", 1, length=64, format="y", correct=False, status="refused"),
        *replies("two", 4, variant="effort=low"),
        *replies("two", 2, variant="effort=high", correct=False),
        *replies("rule", 2, item_set="mine"),
        *replies("rule", 3, item_set="other", source_id=None, sample=2),
        *replies("rule", 5, item_set="other", length=64),
        *replies("rule", 7, item_set="mine", length=4096),
    ]
    for model, formats in ("even", "xy"), ("uneven", "x"):
        rows += [x for own in "xy" for x in replies(model, 3, format=own)]
        rows += [x for y in formats for x in replies(model, 3, length=64, format=y, correct=False)]
    for depth, count in (1, 3), (2, 1), (4, 2), (8, 3), (16, 1):
        rows += replies("deep", count, max_dependency_length=depth, correct=depth < 4)
    folder = tmp_path_factory.mktemp("known")
    db = sb.open(folder / "data")
    db.load(write_lines(folder / "rows.jsonl", rows))
    return db


@pytest.fixture(autouse=True)
def x50_from_any_number_of_items(monkeypatch):
    monkeypatch.setattr("statebench_lite.stats.horizon.FEWEST_ITEMS", 1)


def test_a_length_at_which_nothing_was_answered_was_not_tested(store):
    table = store.summary("model", "model = 'short'")
    assert table["n", "correct", "refused", "too_long", "x50_bound"].rows() == [
        (9, 8, 1, 3, "above 64")
    ]
    table = store.summary("model", "model = 'short'", leave_out=["refused"])
    assert table["n", "correct", "refused", "too_long"].rows() == [(11, 8, 1, 3)]


def test_a_summary_warns_of_an_x50_over_formats_that_miss_a_length(store, capsys):
    store.summary("model", "model like '%even'")
    assert "the x50 of uneven pools formats" in capsys.readouterr().err


def test_thin_bins_of_a_measure_are_merged_only_on_request(store):
    chosen = store.select("deep")
    plain, merged = (store.estimates(chosen, axis="dependency", fewest=x) for x in (1, 3))
    assert list(plain.table["n"]) == [3, 1, 2, 3, 1] and "merged" not in str(plain.notes)
    assert merged.table["x", "n", "correct"].rows() == [(1, 3, 3), (4, 3, 1), (8, 4, 0)]
    assert "fewer than 3 sources are merged" in str(merged.notes)


def test_a_selection_says_how_many_replies_and_models_it_has(store):
    chosen = store.select(["even", "uneven"])
    assert repr(chosen) == "21 replies from even and uneven."
    assert set(chosen.pooled("model").rows["who"]) == {"2 models"}
    assert repr(chosen.filter(length=1)).startswith("None of the results")


def test_baselines_stand_beside_the_same_kinds_of_item_from_the_same_set_if_possible(store, capsys):
    cell = {"item_set": pl.lit("mine"), "num_variables": 4}
    own = store.select(["even", "evne"]).with_columns(**cell)
    rules = store.select(["rule", "even", "rul"]).with_columns(num_variables=4)
    both = own.beside(rules)
    counts = both.rows.group_by("model", "length", "item_set").len().sort("model", "length")
    assert counts.rows() == [
        ("even", 8, "mine", 6),
        ("even", 64, "mine", 6),
        ("rule", 8, "mine", 2),
        ("rule", 64, "other", 5),
    ]
    assert list(both.mistyped) == ["evne", "rul"]
    assert "warning: The store has no model 'rul'" in capsys.readouterr().err
    assert "rul'" not in " ".join(both.left_out)


def test_a_comparison_is_labelled_by_what_tells_it_from_the_others(store):
    table = store.compare("two", "short", by=None).table
    assert table["comparison", "pairs", "difference"].rows() == [
        ("effort=low", 4, 0),
        ("effort=high", 2, -1),
    ]
    assert list(store.compare("even", "short", by=None).table["comparison"]) == ["even less short"]
    low, high, *_ = store.compare("two", "short").findings().splitlines()
    assert "effort=high" in high and " -100.0% " in high and " 0.0% " in low


def test_the_values_of_a_key_are_numbers_unless_two_would_become_one(db, tmp_path):
    rows = [
        row
        for at in range(300)
        for row in replies("m", variant=f"rate={at}.5, revision=1.1{'0' * (at % 2)}, tag=s{2 * at}")
    ]
    db.load(write_lines(tmp_path / "a.jsonl", rows))
    chosen = db.select()
    assert chosen.rows["rate"].sort().to_list() == [at + 0.5 for at in range(300)]
    assert set(chosen.rows["revision"]) == {"1.1", "1.10"}
    assert sorted(db.estimates(chosen, axis="tag").table["x"]) == list(range(0, 600, 2))


def test_values_that_differ_in_more_than_a_number_are_only_ranked(store):
    found = store.estimates(changed(store.select("even"), size=["s10", "m20"]), axis="size")
    assert found.x_labels == {1: "m20", 2: "s10"}


def changed(chosen, **columns):
    """The first rows of a selection, with these values."""
    values = pl.DataFrame(columns)
    return chosen.with_rows(chosen.rows.head(values.height).with_columns(values))


def test_lost_at_is_recorded_by_a_variant_that_has_one_or_was_trained_by_a_recipe(store):
    objectives = ["objective=next-token, recipe=2", "objective=states, recipe=3"]
    chosen = changed(
        store.select("even"),
        variant=["a", "a", "b", "recipe=2", "recipe=3", *objectives],
        origin=["imported", "imported", "measured", "measured", "imported", *["measured"] * 2],
        lost_at=[3, *[None] * 6],
    )
    recording = chosen.rows.filter(RECORDS_LOST_AT)["variant"]
    assert list(recording) == ["a", "a", "recipe=2", "objective=states, recipe=3"]


def test_only_filler_of_ones_own_grid_is_left_out(store):
    chosen = changed(
        store.select("even"),
        item_set=["traces", "traces", "traces", "release", None],
        filler_proportion=[0.1, 0, None, 0.5, 0.5],
    )
    assert chosen.without_added_filler().rows.equals(chosen.rows[1:])


def test_the_commonest_value_may_differ_between_groups(store):
    chosen = changed(store.select("even"), family=list("aaabbbb"), format=list("xxyxyyy"))
    kept = chosen.commonest("format", per="family").rows
    assert kept["family", "format"].rows() == [("a", "x")] * 2 + [("b", "y")] * 3


def test_two_modes_of_one_model_are_paired_in_each_family(store):
    chosen = changed(
        store.select("even"),
        family=list("aabb"),
        mode=["choice", "generate"] * 2,
        correct=[1, 0, 1, 1],
    ).with_columns(source_id=pl.lit("s"), format=pl.lit("x"), length=8)
    table = stats.paired(chosen, "mode", "choice", "generate", "family")
    assert table["who", "family", "difference"].rows() == [("even", "a", 1), ("even", "b", 0)]


def test_seeds_are_pooled_matched_or_kept_apart(store):
    """On one item, a is right with seed 0 of 0 and 1, and b with seed 2 of 0 and 2."""
    columns = {"model": list("aabb"), "sample": [0, 1, 0, 2], "correct": [1, 0, 0, 1]}
    chosen = changed(store.select("even"), **columns)
    chosen = chosen.with_columns(who="model", source_id=pl.lit("s"), format=pl.lit("x"), length=8)
    for seeds, expected in ("pooled", (0.5, 0.5)), ("matched", (1, 0)), ("apart", (1, 0)):
        table = stats.paired(chosen, "model", "a", "b", seeds=seeds)
        assert table["a", "b"].rows() == [expected] and ("sample" in table) == (seeds == "apart")


def test_curves_of_one_architecture_are_told_apart_by_the_shortest_names(store):
    def names(*models):
        columns = {"model": models, "architecture": ["GDN+"] * 2, "family": ["a", "b"]}
        found = store.estimates(
            changed(store.select("even"), **columns), series="architecture", by=[]
        )
        return [found.name_of(row) for row in found.table.to_dicts()]

    assert names("small [a]", "large [a]") == ["GDN+ (large)", "GDN+ (small)"]
    assert names("net [a]", "net [b]") == ["GDN+ (net [a])", "GDN+ (net [b])"]


def test_findings_pass_over_baselines_and_only_accuracy_has_an_x50(store):
    chosen = changed(store.select("even"), model=["m", "rule"], origin=["measured", "baseline"])
    found = store.estimates(chosen)
    assert [found.findings(x).count("General finite") for x in (False, True)] == [1, 2]
    assert store.estimates(chosen, model="rule").findings().startswith("rule on General finite")
    scores = store.estimates(chosen.with_columns(bonus=0.5), value="bonus").overall()
    assert (
        list(scores["accuracy"]) == [0.5, 0.5] and "x50" not in scores and "x50" in found.overall()
    )


def question(suite="other", **more):
    options = {"answer": ["red"], "choices": ["blue", "red", "green", "pink"]}
    return Item(suite, None, suite, "qa", length=8, correct_choice_index=1, **options | more)


@pytest.mark.parametrize(
    ("suite", "mode", "chance"),
    [
        ("other", "choice", 0.25),
        ("other", "generate", None),
        ("traces", "choice", 0.25),
        ("traces", "generate", 0),
        ("stories", "generate", 0.25),
    ],
)
def test_a_bare_verdict_and_a_reply_have_the_chance_of_their_item(
    db, tmp_path, suite, mode, chance
):
    item = question(suite)
    items = write_lines(tmp_path / "items.jsonl", [item.row() | {"prompt": "Which?"}])
    verdicts = write_lines(tmp_path / "a.jsonl", [{"item_id": item.item_id, "correct": True}])
    db.load(verdicts, items=items, model="m", mode=mode)
    assert db.sql("select chance from results").item() == chance
    assert grade(item, Reply(mode, response="red")).chance == chance


@pytest.mark.parametrize(
    ("logprobs", "tokens", "expected"),
    [
        ([-3, -1, -2, -math.inf], None, ("ok", True, 1)),
        ([-3, -2, -9, -9], [2, 1, 1, 0], ("ok", False, 0)),
        ([-3, -1, -2, math.nan], None, ("error", None, None)),
        ([-3, math.inf, -2, -4], None, ("error", None, None)),
        ([-math.inf] * 4, None, ("error", None, None)),
    ],
)
def test_scores_that_rank_no_choice_are_an_error(logprobs, tokens, expected):
    found = grade(question(), Reply("choice", logprobs=logprobs, choice_tokens=tokens))
    assert (found.status, found.correct, found.choice_index) == expected


@pytest.mark.parametrize(
    ("reply", "match", "expected"),
    [
        (Reply(response="Red."), None, ("ok", True)),
        (Reply(response="It is red."), None, ("ok", False)),
        (Reply(response="It is RED."), "contains", ("ok", True)),
        (Reply(response="It is redder."), "contains", ("ok", False)),
        (Reply(response="pink", their_correct=True), None, ("ok", True)),
        (Reply(response="pink", their_correct=True), "exact", ("ok", False)),
        (Reply(reply_status="refused", their_correct=True), None, ("refused", False)),
        (Reply("choice", response="red"), None, ("ok", True)),
        (Reply("choice", response="pink"), None, ("ok", False)),
        (Reply("choice", response="B", their_correct=False), None, ("ok", True)),
        (Reply("choice", response="B", reply_status="truncated"), None, ("truncated", False)),
        (Reply("choice", response="red or pink"), "contains", ("unparsed", False)),
    ],
)
def test_a_reply_to_another_benchmarks_item(reply, match, expected):
    found = grade(question(), reply, match=match)
    assert (found.status, found.correct) == expected


def test_an_answer_is_scored_part_by_part():
    item = Item("x", suite="traces", answer=list("1234"), answer_names=list("abcd"))
    found = grade(item, Reply(response="a = 1; b = 2; c = 9; d = 4"))
    assert (found.parts_correct, found.parts_total, found.variable_accuracy) == (3, 4, 0.75)


def test_the_share_of_letters_is_taken_over_all_replies_of_a_small_file():
    empty = dict.fromkeys([*CORE_COLUMNS, *REPLY_COLUMNS])
    texts = ["A", "(b)", "Answer: C", "red", "It is pink, I think", "", ""]
    rows = pl.DataFrame([empty | question().row() | {"response": text} for text in texts])
    assert lettered_share(rows) == 3 / 5 and lettered_share(rows[5:]) is None


def test_a_warning_of_a_dispute_names_the_other_loads(db, tmp_path):
    def warnings(name, right):
        rows = [row | {"correct": at == right} for at, row in enumerate(replies("m", 3))]
        report = db.load(write_lines(tmp_path / name, rows))
        return [text.partition(" answer some")[0] for text in report.warnings]

    assert warnings("a.jsonl", 0) == []
    assert "b.jsonl and a.jsonl" in warnings("b.jsonl", 1)
    assert "c.jsonl and 2 other loads" in warnings("c.jsonl", 2)


def test_replacing_a_reading_of_a_file_keeps_its_equal_verdicts(db, tmp_path):
    """Several files, since the order of their runs' ids must not matter."""
    row = {"family": "periodic", "length": 8, "correct": True}
    paths = [write_lines(tmp_path / f"{x}.jsonl", [row | {"model": x}] * 3) for x in "abcdef"]
    db.load(paths)
    db.load(paths, mode="choice", replace=True)
    assert db.sql("select mode, count(*) from results group by all").rows() == [("choice", 18)]


def test_a_failure_gives_way_to_an_answer_that_says_less_about_its_item(db, tmp_path):
    failed = list(replies("m", 2, correct=None, status="error", num_variables=4))
    db.load(write_lines(tmp_path / "first.jsonl", failed))
    db.load(write_lines(tmp_path / "retry.jsonl", replies("m", 1)))
    assert sorted(db.sql("select status from results")["status"]) == ["error", "ok"]
