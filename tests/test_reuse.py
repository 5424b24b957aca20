"""What is in memory is asked again, and no variant holds the replies of two models."""

import random
import re

import numpy as np
import pytest
from oracles import interpret

import statebench_lite as sb
from statebench_lite.models import Model
from statebench_lite.records import Reply
from statebench_lite.suites.grading import chat_prompt

ITEMS = sb.items("traces", lengths=8, samples=6, family="periodic", num_variables=2)
PLACES = {chat_prompt(item, "generate"): at for at, item in enumerate(ITEMS)}


class Table:
    """Its reply to item i is `replies[i]`, or else it raises that."""

    def __init__(self, replies):
        self.replies, self.asked = list(replies), []

    def reply(self, prompt):
        self.asked.append(at := PLACES[prompt])
        if not isinstance(self.replies[at], str):
            raise self.replies[at]
        return self.replies[at]

    def as_model(self, settings):
        def answer(requests, deliver):
            prompts = [(x, chat_prompt(x.item, "generate")) for x in requests]
            deliver([(x, Reply(response=self.reply(prompt))) for x, prompt in prompts])

        return Model("table", "measured", {}, answer, columns={"variant": "rank=2"})


def run(db, model, items=ITEMS, **options):
    return sb.run(model, items, name="m", mode="generate", data=db.path, **options)


def by_revision(db):
    places, found = {item.item_id: at for at, item in enumerate(ITEMS)}, {}
    for variant, item_id, text in db.sql("select variant, item_id, response from results").rows():
        found.setdefault(re.search("revision=([^,]+)", variant)[1], {})[places[item_id]] = text
    return found


@pytest.mark.parametrize("seed", range(2))
def test_in_any_order_of_calls_a_revision_holds_one_models_replies(db, seed):
    rng, models = random.Random(seed), [Table(x) for x in ("aaaaaa", "aaaaab", "aaabbb")]
    owners = {}
    for _ in range(9):
        table, first = rng.choice(models), rng.choice([0, 0, 2])
        places = range(first, rng.choice([3, 5, 6]))
        own = [revision for revision, owner in owners.items() if owner is table]
        vouched = rng.choice([None, None, *own])
        before, table.asked = by_revision(db), []
        model = table if seed else table.reply
        report = run(db, model, [ITEMS[at] for at in places], revision=vouched)
        after, given = by_revision(db), {at: table.replies[at] for at in places}

        assert table.asked == [at for at in places if at not in before.get(vouched, ())]
        assert given.items() <= after[report.revision].items()
        if not vouched and any(given.items() <= old.items() for old in before.values()):
            assert after == before and "nothing was added" in str(report)
        owners.setdefault(report.revision, table)
        for revision, replies in after.items():
            assert replies.items() <= dict(enumerate(owners[revision].replies)).items()
        for old in before.values():
            assert any(old.items() <= new.items() for new in after.values())


def test_more_items_or_a_retried_error_leave_one_variant(db):
    flaky, sound = Table(["a", ValueError(), *"aaaa"]), Table("aaaaaa")
    first, again = (run(db, flaky.reply, ITEMS[:3]) for _ in range(2))
    report = run(db, sound.reply)
    assert again.was_stored and report.replaced == [first.revision]
    assert by_revision(db) == {report.revision: dict.fromkeys(range(6), "a")}


def test_an_interrupted_run_says_what_resumes_it(db, capsys):
    run(db, Table("aaaaaa").reply)
    table = Table([*"aaa", KeyboardInterrupt(), *"bb"])
    with pytest.raises(KeyboardInterrupt):
        run(db, table.reply, progress=False)
    revision = re.search(r"Stopped.*revision='(.*)'", capsys.readouterr().err)[1]
    table.replies[3], table.asked = "b", []
    run(db, table.reply, revision=revision)
    assert table.asked == [3, 4, 5] and "".join(by_revision(db)[revision].values()).count("b") == 3


def test_an_objects_exception_is_the_error_of_its_item_alone(db):
    report = run(db, Table([*"aa", IndexError("too far"), *"aaa"]))
    assert report.statuses == {"ok": 5, "error": 1} and "too far" in report.last_error


def test_labels_and_names_keep_runs_apart(db):
    for step in 1_000_001.0, np.int64(1_000_002), "1000001":
        run(db, Table("aaaaaa"), variant={"step": step}, revision="v1")
    for rule in "chance", "first-value":
        run(db, f"baseline/{rule}")
    assert db.sql("select variant, count(*) from results group by 1 order by 1").rows() == [
        ("model_id=baseline/chance", 6),
        ("model_id=baseline/first-value", 6),
        ("rank=2, revision=v1, step=1000001", 6),
        ("rank=2, revision=v1, step=1000002", 6),
    ]
    for variant in "step=1", {"a b": 1}, {"step": "1, lr=2"}, {"rank": 3}, {"revision": "x"}:
        with pytest.raises(sb.InputError, match="variant"):
            run(db, Table("aaaaaa"), variant=variant)


def tracker(breaks_at, fails_at=10**9):
    def track(prompt):
        track.calls += 1
        if (length := prompt.count("<-") - 9) >= fails_at:
            raise MemoryError("no room")
        values = interpret(prompt).items() if length <= breaks_at else ()
        return "ANSWER: " + " ".join(f"{name} ?= {value};" for name, value in values)

    track.calls = 0
    return track


def test_searches_that_begin_alike_stay_apart_and_a_vouched_one_is_free(db):
    search = sb.stats.Search(shortest=16, longest=256, within=2)
    found = {x: sb.find_break(tracker(x), search, data=db.path) for x in (70, 120)}
    for cliff, one in found.items():
        last = one.rounds.row(-1, named=True)
        assert (
            one.confirmed and cliff / 2 < last["x50_low"] <= cliff <= last["x50_high"] < 2 * cliff
        )
    rows, same = db.sql("select count(*) from results").item(), tracker(70)
    for options, calls in (
        ({"revision": found[70].revision}, 0),
        ({}, found[70].rounds["items"][-1]),
    ):
        again = sb.find_break(same, search, data=db.path, **options)
        assert again.rounds.equals(found[70].rounds) and again.revision == found[70].revision
        assert same.calls == calls
    assert db.sql("select count(*), count(distinct variant) from results").row(0) == (rows, 2)


def test_a_search_that_meets_failures_gives_the_curve_so_far(db, capsys):
    search = sb.stats.Search(longest=1024)
    found = sb.find_break(tracker(10**9, fails_at=200), search, data=db.path)
    assert found.curve.table.select("x", "accuracy").rows() == [(8 << i, 1) for i in range(5)]
    assert found.failed["length"].to_list() == [256, 512, 1024]
    assert "at length 256 to 1,024" in found.stopped and "no room" in capsys.readouterr().err
    with pytest.raises(sb.InputError, match=r"every request failed.*no room"):
        sb.find_break(tracker(0, fails_at=0), search, data=db.path)
