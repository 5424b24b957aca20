import gzip
import json
import random
import re
from collections import Counter

import pytest
from oracles import solve_story

import statebench_lite as sb
from statebench_lite.records import Reply
from statebench_lite.suites.grading import chat_prompt, grade
from statebench_lite.suites.stories.suite import SUITE
from statebench_lite.suites.stories.world import Event, World, history


@pytest.fixture(scope="module")
def items():
    return sb.items("stories")


def test_the_ladder(items):
    assert (
        set(Counter((item.length, item.family) for item in items).values()) == {40}
        and len(items) == 1200
    )
    assert max(item.measures["irrelevant_share"] for item in items) == pytest.approx(0.7, abs=0.01)
    assert {item.measures["num_people"] for item in items} == {2, 3, 4, 5, 6}
    assert 0.5 <= sum(item.measures.get("false_belief", 0) for item in items) / 480 <= 0.7
    assert not {item.source_id for item in items} & {
        item.source_id for item in sb.items("stories", seed=14, samples=5)
    }


def test_a_solver_that_reads_only_the_text_agrees(items):
    for item in (
        items
        + sb.items("stories", reveal_on_entry=True, samples=10)
        + sb.items("stories", lengths=range(7, 30), samples=5)
    ):
        assert [solve_story(item.prompt)] == item.answer
        assert len(re.findall(r"(?m)^\d+\. ", item.prompt)) == item.length


def test_no_baseline_passes_60_percent_and_the_start_never_does(items):
    for name, rule in SUITE.baselines.items():
        right = Counter(
            (item.family, item.length)
            for item in items
            if rule(item, random.Random(item.item_id)) == item.answer
        )
        assert all(count <= 24 for (_, length), count in right.items() if length >= 24)
        assert bool(right) == (name != "first-mention")


def test_the_plans_example():
    start = World(
        dict.fromkeys(["Ana", "Ben"], "kitchen"),
        dict.fromkeys(["red box", "drawer"], "kitchen"),
        {},
        {("table", "apples"): 5},
    )
    events = [
        Event("move", "Ana", "key", "red box"),
        Event("leave", "Ana", room="kitchen"),
        Event("move", "Ben", "key", "drawer"),
        Event("consume", "Ben", "apples", other="table", amount=2),
        Event("enter", "Ana", room="kitchen"),
        *(
            Event("supersede", topic="meeting", value=time, room="kitchen")
            for time in ("3 pm", "4 pm")
        ),
    ]
    end = history(start, events)[-1]
    assert (end.belief("key", "Ana"), end.facts, end.stocks["table", "apples"]) == (
        "red box",
        {"key": "drawer", "meeting": "4 pm"},
        3,
    )
    start.reveal_on_entry = True
    assert history(start, events)[-1].belief("key", "Ana") == "drawer"
    with pytest.raises(sb.InputError):
        history(start, [*events[:2], Event("move", "Ana", "key", "drawer")])


def test_hi_tom(reference):
    rows = json.loads(
        gzip.decompress((reference / "outside/hitom/Hi-ToM_data.json.gz").read_bytes())
    )
    rows = rows["data"] if isinstance(rows, dict) else rows
    usable = [
        row
        for row in rows
        if (row["prompting_type"], row["deception"], row["story_length"]) == ("CoTP", False, 1)
    ]
    assert len(usable) == 100
    for row in usable:
        people, room = re.search(r"\d+ (.+) entered the (\w+)", row["story"]).groups()
        people, (thing, first) = (
            re.findall(r"[A-Z]\w+", people),
            re.search(r"The (\w+) is in the (\w+)", row["story"]).groups(),
        )
        world = World(
            dict.fromkeys(people, room),
            dict.fromkeys(re.findall(r"\w+_\w+", row["story"]), room),
            {thing: first},
        )
        for person, verb, place in re.findall(
            r"(\w+) (exited|moved) the (?:\w+ to the )?(\w+)", row["story"]
        ):
            world.apply(
                Event("leave", person, room=place)
                if verb == "exited"
                else Event("move", person, thing, place)
            )
        assert (
            world.belief(thing, *[word for word in row["question"].split() if word in people])
            == row["answer"]
        )


def test_replies_are_read_and_errors_tagged(items):
    for item in items[400:450]:
        answer, wrong = item.answer[0], item.choices[item.correct_choice_index - 1]
        for text in (
            answer,
            f"Maybe {wrong}.\n**Answer:** {answer}.",
            f"It is {answer}, not {wrong}.",
        ):
            assert grade(item, Reply(response=text)).correct, text
        assert grade(item, Reply(response="ANSWER: I don't know")).status == "abstained"
        assert grade(item, Reply(response=chat_prompt(item, "generate"))).status == "unparsed"
        if item.measures.get("false_belief"):
            assert SUITE.diagnose(item, SUITE.baselines["reality"](item, None)) == [
                "reality given for belief"
            ]
        assert SUITE.diagnose(item, SUITE.baselines["first-mention"](item, None))[0] in (
            "starting state",
            "reality given for belief",
        )
    tags = {
        SUITE.diagnose(item, [choice])[0]
        for item in items[400:450]
        for choice in item.choices
        if [choice] != item.answer
    }
    assert tags == {
        "superseded value",
        "lost count",
        "reality given for belief",
        "starting state",
        "other",
    }
