"""The story suite: items, reading replies, baselines and kinds of mistake.

Ana leaves the study. Ben moves the key from the jar to the crate.
Where does Ana think the key is?   ->   jar
"""

import json
import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache

from statebench_lite.errors import MAX_SAMPLES, check_choice, check_range
from statebench_lite.records import Item, Row, canonical_json, derive_seed, digest
from statebench_lite.suites import Answer, Suite, replies
from statebench_lite.suites.stories import plot, prose
from statebench_lite.suites.stories.plot import TYPES, Question, Story
from statebench_lite.suites.stories.world import World, history

LADDER = (6, 12, 24, 48, 96, 192)
MAX_EVENTS = 2_000
_STORIES_A_RUNG = 40
_INSTRUCTION = "Think first if you like, then close with one line of this form:\nANSWER: <option>"
_NOT = r"(?P<negated>\b(?:not|n't|than|instead of|from)(?: in| at)?(?: the)? )?"
_NUMBER = rf"\d{{1,9}}+|{'|'.join(prose.NUMBER_WORDS)}"
_ECHO = re.compile(
    r"^ ?(?:\d+\. [A-Z]|Options:)|Everyone knows all this|A right answer scores|close with one line"
)
_ASIDE = re.compile(r"\([^()]{0,80}\)")
_CONTAINER = re.compile(
    rf"{_NOT}\b(?P<value>{'|'.join(plot.CONTAINERS).replace(' ', '[ _]')})\b", re.I
)
_VALUES = {
    "count": re.compile(
        rf"{_NOT}(?<!step )(?<!event )(?<!no )(?<!\d\.)"
        rf"(?P<value>(?<![\w)] )(?<!\w)-\d{{1,9}}+|\b(?:{_NUMBER}|none))\b"
        rf"(?! ?[ap]\.?m\b|\.0*[1-9])(?: (?P<goods>{'|'.join(plot.GOODS)}))?",
        re.I,
    ),
    "current-value": re.compile(
        rf"{_NOT}\b(?P<value>{_NUMBER})(?:(?::00)? ?p\.?m\b|:00| o.clock|\.?$)", re.I
    ),
}


def plan(
    *,
    seed: int = 13,
    family: Sequence[str] = TYPES,
    lengths: Sequence[int] = LADDER,
    samples: int = _STORIES_A_RUNG,
    reveal_on_entry: bool = False,
    penalty: float = 1.0,
) -> Iterator[list[Row]]:
    """`samples` stories for each length, each with one question of every type."""
    check_range("samples", samples, 1, MAX_SAMPLES)
    check_range("the penalty", penalty, 0, 1000)
    for name in family:
        check_choice("question type", name, TYPES)
    for length in lengths:
        check_range("the number of events", length, plot.SHORTEST, MAX_EVENTS)
    shared = {
        "suite": "stories",
        "seed": seed,
        "reveal": reveal_on_entry,
        "penalty": float(penalty),
    }
    for length in dict.fromkeys(lengths):
        for index in range(samples):
            yield [
                shared | {"length": length, "index": index, "family": name}
                for name in dict.fromkeys(family)
            ]


@lru_cache(512)
def story_with_end(
    seed: int, length: int, index: int, reveal_on_entry: bool
) -> tuple[Story, World, str]:
    """A story, the world when it ends, and its text."""
    rng = random.Random(derive_seed(seed, "story", length, index))
    story = plot.draw_story(rng, length, index % 5, reveal_on_entry)
    sentences = prose.sentences(story.start, story.events)
    lines = [f"{at}. {line}" for at, line in enumerate(sentences, 1)]
    text = prose.setting(story.start) + "\n\n" + "\n".join(lines)
    return (story, history(story.start, story.events)[-1], text)


def _unpacked(recipe: Row) -> tuple[Story, World, str, Question]:
    story, end, text = story_with_end(
        recipe["seed"], recipe["length"], recipe["index"], recipe["reveal"]
    )
    return story, end, text, story.questions[recipe["family"]]


def _behind(item: Item) -> tuple[Story, World, str, Question]:
    return _unpacked(json.loads(item.recipe or "{}"))


def build(recipe: Row, prompt: bool) -> Item:
    """One question about one story. Its options are the values of the answer's kind."""
    story, end, text, question = _unpacked(recipe)
    answer = question.answer(end)
    if question.type == "count":
        choices = [str(count) for count in range(plot.MOST_GOODS + 1)]
    elif question.type == "current-value":
        choices = list(plot.TIMES)
    else:
        choices = [name for name, room in end.containers.items() if room == end.containers[answer]]
    asked = f"Question: {prose.asked(question)}\nOptions: {', '.join(choices)}\nAnswer:"
    whole = f"{prose.rules(recipe['reveal'], recipe['penalty'])}\n\n{text}\n\n{asked}"
    measures: Row = {
        "item_set": "stories",
        "num_people": len(end.whereabouts),
        "wrong_penalty": recipe["penalty"],
        "irrelevant_share": story.irrelevant / len(story.events),
    }
    if "belief" in question.type:
        measures["false_belief"] = answer != end.facts[question.topic]
    return Item(
        item_id=digest(whole),
        source_id=digest(recipe["reveal"], text),
        suite="stories",
        family=question.type,
        format="story",
        length=len(story.events),
        prompt=whole if prompt else None,
        instruction=_INSTRUCTION if prompt else None,
        answer=[answer],
        answer_names=[question.topic],
        choices=choices,
        correct_choice_index=choices.index(answer),
        recipe=canonical_json(recipe),
        measures=measures,
    )


@cache
def _standard_set() -> dict[str, Item]:
    return {
        item.item_id: item
        for source in plan()
        for item in (build(recipe, False) for recipe in source)
    }


def _stated(item: Item, line: str) -> list[str]:
    family, values = item.family or "", []
    for match in _VALUES.get(family, _CONTAINER).finditer(line):
        value = match["value"].lower().replace("_", " ").replace("none", "zero")
        if family in _VALUES:
            number = prose.NUMBER_WORDS.index(value) if value in prose.NUMBER_WORDS else int(value)
            value = str(number) if family == "count" else f"{number - 12 * (12 < number < 24)} pm"
        goods = match.groupdict().get("goods")
        if not match["negated"] and (not goods or [goods.lower()] == item.answer_names):
            values.append(value)
    return values


def read(item: Item, text: str) -> Answer | None:
    """The value after the last marker, or else the last one stated. Echoed lines are skipped."""
    lines = text.split("\n")
    marked = [section.strip().split("\n")[0] for section in replies.marked_sections(text)]
    # A value alone on the first line is the answer, and what follows explains it.
    marked = marked or [
        line
        for line in lines[:1]
        if len(line.split()) <= 2 and ":" not in line and _stated(item, line)
    ]
    candidates = [(line, False) for line in lines] + [(line, True) for line in marked]
    for line, is_marked in reversed(candidates):
        values = _stated(item, _ASIDE.sub("", line)) or _stated(item, line)
        if values and not _ECHO.search(line):
            conclusion = line if is_marked else line.rpartition(". ")[2]
            if re.search(r"\bor\b", conclusion) and len(set(values)) > 1:
                return None
            return [values[0] if is_marked and "=" not in line else values[-1]]
        if is_marked and 0 < len(line.split()) <= 2 and "option" not in line:
            return None  # an answer, but none that we offer
    return None


def diagnose(item: Item, prediction: Answer) -> list[str]:
    """Which other value of the story a wrong answer is."""
    story, end, _, question = _behind(item)
    stated = prediction[0]
    if "belief" in question.type and stated == end.facts[question.topic]:
        return ["reality given for belief"]
    if stated == question.answer(story.start):
        return ["starting state"]
    if question.type == "count":
        return ["lost count"]
    mentioned = question.mentions(story.start, story.events)
    return ["superseded value" if stated in mentioned else "other"]


def _mention(item: Item, which: int, own: bool = False) -> list[str]:
    story, _, _, question = _behind(item)
    return [question.mentions(story.start, story.events, own)[which]]


def reality(item: Item, rng: random.Random) -> list[str]:
    """Where the object really is, not where someone thinks it is. Other questions get a guess."""
    _, end, _, question = _behind(item)
    return [end.facts[question.topic]] if "belief" in question.type else guess(item, rng)


@cache
def _answer_counts(seed: int, family: str, reveal_on_entry: bool) -> Counter[str]:
    ladder = plan(seed=seed, family=[family], reveal_on_entry=reveal_on_entry)
    return Counter(
        question.answer(end) for (recipe,) in ladder for _, end, _, question in [_unpacked(recipe)]
    )


def most_common(item: Item, rng: random.Random) -> list[str]:
    """The option that is most often right for this type, over the ladder of the item's seed."""
    recipe = json.loads(item.recipe or "{}")
    counts = _answer_counts(recipe["seed"], recipe["family"], recipe["reveal"])
    return [max(item.choices or [], key=counts.__getitem__)]


def guess(item: Item, rng: random.Random) -> list[str]:
    """Any of the options."""
    return [rng.choice(item.choices or [])]


SUITE = Suite(
    plans={"stories": plan},
    build=build,
    find=lambda key, _: _standard_set().get(key) if len(key) == 24 else None,
    read=read,
    write=lambda _, answer: f"ANSWER: {answer[0]}",
    diagnose=diagnose,
    baselines={
        "most-common": most_common,
        "first-mention": lambda item, _: _mention(item, 0),
        "last-mention": lambda item, _: _mention(item, -1),
        "own-mention": lambda item, _: _mention(item, -1, own=True),
        "reality": reality,
    },
    guess=guess,
)
