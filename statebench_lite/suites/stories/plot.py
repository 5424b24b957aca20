"""Draws a story and its five questions.

First comes a skeleton: who comes and goes, and which thread each other event belongs to. The
threads (an object, some goods, an appointment, and irrelevant events) do not affect one another, so
each is drawn again until its questions are fair.
"""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from itertools import permutations

from statebench_lite.suites.stories.world import Event, World


def _names(listed: str) -> tuple[str, ...]:
    return tuple(listed.split(", "))


PEOPLE = _names("Ana, Ben, Cleo, Dev, Emil, Fay, Gus, Hana, Ivo, June, Kofi, Lena, Milo, Nora")
ROOMS = ("kitchen", "study", "workshop", "attic", "cellar", "library", "studio", "garage")
CONTAINERS = _names(
    "red box, blue bag, green tin, drawer, basket, cupboard, suitcase, crate, bucket, trunk, "
    "backpack, jar, cabinet, locker, barrel, chest, hamper, satchel, carton, vase, pouch"
)
OBJECTS = _names("key, ring, coin, watch, ticket, map, whistle, badge, pen, torch, stamp, comb")
GOODS = ("apples", "pears", "plums", "biscuits", "figs", "olives")
APPOINTMENTS = ("meeting", "rehearsal", "delivery", "lesson", "inspection")
TIMES = tuple(f"{hour} pm" for hour in range(1, 9))
IDLING = _names(
    "yawns, hums a tune, stretches, reties a shoelace, sneezes, thinks about the holidays, "
    "remarks on the weather, rolls up a sleeve, stifles a laugh, listens to the rain"
)
MOST_GOODS = 12  # that one person holds
TYPES = ("location", "count", "belief", "nested-belief", "current-value")
SHORTEST = 6
_FAIR_FROM = 24  # events: shorter stories have no room for misleading mentions
_THREAD_TRIES = 30
# A shortcut may be right only on these of every five stories, which caps it at 40%.
# Beliefs are true on exactly their slots.
_LAST_MENTION_SLOTS = {
    "location": (0, 1),
    "belief": (0, 3),
    "nested-belief": (0, 2),
    "current-value": (1, 4),
    "count": (2, 3),
}
_OWN_MENTION_SLOTS = {"belief": (1, 2), "nested-belief": (2, 3)}
_TRUE_BELIEF_SLOTS = {"belief": (0, 2), "nested-belief": (0, 4)}


@dataclass(frozen=True)
class Question:
    """What is asked: its type, and the object, appointment or goods that it is about."""

    type: str
    topic: str
    people: tuple[str, ...] = ()  # the chain of believers, or who holds the goods

    def answer(self, world: World) -> str:
        """The right answer, if the story ended in this world."""
        if self.type == "count":
            return str(world.stocks[self.people[0], self.topic])
        value = world.belief(self.topic, *self.people) if self.people else world.facts[self.topic]
        return value or ""

    def mentions(self, start: World, events: list[Event], own: bool = False) -> list[str]:
        """The values that the story names with the topic and, if `own`, with those asked about."""
        about = [event for event in events if event.topic == self.topic]
        if self.people and (own or self.type == "count"):
            about = [event for event in about if {event.person, event.other} & set(self.people)]
        return [self.answer(start), *(event.value or str(event.amount) for event in about)]


@dataclass
class Story:
    """A start and its events, of which `irrelevant` bear on none of the questions."""

    start: World
    events: list[Event]
    questions: dict[str, Question]
    irrelevant: int


def _cast(rng: random.Random, size: int, reveal_on_entry: bool) -> World:
    people, rooms = rng.sample(PEOPLE, size), rng.sample(ROOMS, size)
    places = [rooms[0]] * 2 + [room for room in rooms for _ in range(3)]  # five in the first room
    containers = dict(zip(rng.sample(CONTAINERS, len(places)), places, strict=True))
    homes = [rooms[0], *rooms][: size + 1]
    facts = {
        thing: rng.choice([name for name, room in containers.items() if room == home])
        for thing, home in zip(rng.sample(OBJECTS, len(homes)), homes, strict=True)
    }
    facts |= {appointment: rng.choice(TIMES) for appointment in rng.sample(APPOINTMENTS, 2)}
    stocks = {
        (person, goods): rng.randint(3, 9) for goods in rng.sample(GOODS, 2) for person in people
    }
    return World(dict.fromkeys(people, rooms[0]), containers, facts, stocks, reveal_on_entry)


def _walk(world: World, rng: random.Random) -> Event:
    rooms = list(dict.fromkeys(world.containers.values()))
    in_first_room = world.present(rooms[0])
    last_one = in_first_room if len(in_first_room) == 1 else []  # stays, so that things can happen
    person = rng.choice([name for name in world.whereabouts if name not in last_one])
    if here := world.whereabouts[person]:
        return Event("leave", person, room=here)
    return Event("enter", person, room=rooms[0] if rng.random() < 0.6 else rng.choice(rooms[1:]))


def _update(world: World, rng: random.Random, topic: str, telling: float) -> Event:
    """The topic changes, or someone passes on a belief about it, most often a stale one."""
    people, value = list(world.whereabouts), world.facts[topic]
    room = world.containers.get(value)
    if rng.random() < telling or (room and not world.present(room)):
        stale = [person for person in people if world.belief(topic, person) != value]
        speaker = rng.choice(stale if stale and rng.random() < 0.75 else people)
        listener = rng.choice([person for person in people if person != speaker])
        return Event("tell", speaker, topic, world.belief(topic, speaker) or "", listener)
    if room:
        others = [
            name for name, place in world.containers.items() if place == room and name != value
        ]
        return Event("move", rng.choice(world.present(room)), topic, rng.choice(others))
    room = rng.choice([place for place in world.whereabouts.values() if place])
    later = rng.choice([time for time in TIMES if time != value])
    return Event("supersede", "", topic, later, room=room)


def _trade(world: World, rng: random.Random, goods: str) -> Event:
    owners = [person for person in world.whereabouts if world.stocks[person, goods]]
    if not owners:
        return _idle(world, rng)
    giver = rng.choice(owners)
    amount = rng.randint(1, min(3, world.stocks[giver, goods]))
    near = [person for person in world.present(world.whereabouts[giver]) if person != giver]
    takers = [person for person in near if world.stocks[person, goods] + amount <= MOST_GOODS]
    if takers and rng.random() < 0.8:
        return Event("give", giver, goods, other=rng.choice(takers), amount=amount)
    return Event("consume", giver, goods, amount=min(amount, 2))


def _idle(world: World, rng: random.Random) -> Event:
    return Event("idle", rng.choice(list(world.whereabouts)), value=rng.choice(IDLING))


def draw_story(rng: random.Random, length: int, slot: int, reveal_on_entry: bool) -> Story:
    """`slot`, from 0 to 4, says which shortcuts may work here, and which beliefs are true."""
    height = min(1.0, math.log2(length / SHORTEST) / 5)  # 0 at 6 events, 1 at 192
    irrelevant = math.floor(0.7 * height * length)
    relevant = length - irrelevant
    shares = {"walk": max(1, round(0.26 * relevant)), "goods": max(1, round(0.18 * relevant))}
    shares["time"] = shares["goods"]
    shares |= {"object": relevant - sum(shares.values()), "irrelevant": irrelevant}
    start = _cast(rng, 2 + round(4 * height), reveal_on_entry)
    while not (story := _attempt(rng, start, shares, slot)):
        pass
    return story


def _attempt(rng: random.Random, start: World, shares: dict[str, int], slot: int) -> Story | None:
    threads = [thread for thread, count in shares.items() for _ in range(count)]
    rng.shuffle(threads)
    people, (thing, *side_topics, appointment) = list(start.whereabouts), list(start.facts)
    goods, side_goods = dict.fromkeys(kind for _, kind in start.stocks)
    events: dict[int, Event] = {}

    def play(thread: str, draw: Callable[[World], Event]) -> tuple[World, list[Event]]:
        world, drawn = start.copy(), []
        for at, name in enumerate(threads):
            if name == thread:
                events[at] = draw(world)
                drawn.append(events[at])
            if name in (thread, "walk"):
                world.apply(events[at])
        return world, drawn

    def is_fair(question: Question, world: World, drawn: list[Event]) -> bool:
        answer, mentions = question.answer(world), question.mentions(start, drawn)
        if len(threads) >= _FAIR_FROM:
            if answer == mentions[-1] and slot not in _LAST_MENTION_SLOTS[question.type]:
                return False
            may_be_own = slot in _OWN_MENTION_SLOTS.get(question.type, [slot])
            if not may_be_own and answer == question.mentions(start, drawn, own=True)[-1]:
                return False
        # With two people, one's belief cannot be false while what they share is true.
        kind = question.type.removeprefix("nested-") if len(people) == 2 else question.type
        true_slots = _TRUE_BELIEF_SLOTS.get(kind)
        return answer != mentions[0] and (
            not true_slots or (answer == world.facts[thing]) == (slot in true_slots)
        )

    def aside(world: World) -> Event:
        kind = rng.random()
        if kind < 0.45:
            return _update(world, rng, rng.choice(side_topics), telling=0.15)
        return _trade(world, rng, side_goods) if kind < 0.65 else _idle(world, rng)

    about_object = [
        [Question("location", thing)],
        [Question("belief", thing, (person,)) for person in people],
        [Question("nested-belief", thing, pair) for pair in permutations(people, 2)],
    ]
    about_time = [[Question("current-value", appointment)]]
    about_goods = [[Question("count", goods, (name,)) for name in people]]
    plan: list[tuple[str, Callable[[World], Event], list[list[Question]]]] = [
        ("walk", lambda world: _walk(world, rng), []),
        ("object", lambda world: _update(world, rng, thing, 0.35), about_object),
        ("time", lambda world: _update(world, rng, appointment, 0.4), about_time),
        ("goods", lambda world: _trade(world, rng, goods), about_goods),
        ("irrelevant", aside, []),
    ]
    questions: dict[str, Question] = {}
    for thread, draw, candidates in plan:
        for _ in range(_THREAD_TRIES):
            world, drawn = play(thread, draw)
            fair = []
            for group in candidates:
                fair.append([question for question in group if is_fair(question, world, drawn)])
                if not fair[-1]:
                    break
            if all(fair):
                questions |= {group[0].type: rng.choice(group) for group in fair}
                break
        else:
            return None
    return Story(start, [events[at] for at in range(len(threads))], questions, shares["irrelevant"])
