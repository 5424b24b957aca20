"""The story world: where people and things are, and who has seen or heard what.

A topic is an object, whose value is a container, or an appointment, whose value is a time. Each
sighting of a topic is logged with its witnesses. A believes that B believes ... whatever the last
sighting that they all shared showed.
"""

from dataclasses import dataclass, field

from statebench_lite.errors import InputError


@dataclass(frozen=True)
class Event:
    """One thing that happens. Each kind uses only some of the fields."""

    kind: str  # enter, leave, move, give, consume, tell, supersede, or idle
    person: str = ""
    topic: str = ""  # an object, appointment or kind of goods
    value: str = ""  # the container or time, or what an idle person does
    other: str = ""  # who is told or given to; for `consume`, where goods lie that are nobody's
    room: str = ""
    amount: int = 0


@dataclass
class World:
    """The facts at one moment, and the sightings from which beliefs follow."""

    whereabouts: dict[str, str]  # person -> room, or "" between rooms
    containers: dict[str, str]  # container -> room
    facts: dict[str, str]  # topic -> value
    stocks: dict[tuple[str, str], int] = field(default_factory=dict)  # (holder, goods) -> count
    reveal_on_entry: bool = False
    sightings: list[tuple[str, str, frozenset[str]]] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.sightings:  # everyone knows how things start
            self.sightings = [
                (topic, value, frozenset(self.whereabouts)) for topic, value in self.facts.items()
            ]

    def copy(self) -> "World":
        """A world that later events change apart from this one."""
        state = dict(self.whereabouts), self.containers, dict(self.facts), dict(self.stocks)
        return World(*state, self.reveal_on_entry, list(self.sightings))

    def present(self, room: str) -> list[str]:
        """Who is in the room. People between rooms are not together."""
        return [person for person, place in self.whereabouts.items() if room and place == room]

    def belief(self, topic: str, *chain: str) -> str | None:
        """What the first person thinks the second thinks ... about the topic."""
        for seen, value, witnesses in reversed(self.sightings):
            if seen == topic and witnesses.issuperset(chain):
                return value
        return None

    def _show(self, topic: str, value: str, room: str) -> None:
        self.facts[topic] = value
        self.sightings.append((topic, value, frozenset(self.present(room))))

    def apply(self, event: Event) -> None:
        """Carries out an event, or refuses one that is not possible now."""
        person, topic, value, other = event.person, event.topic, event.value, event.other
        here = self.whereabouts.get(person, "")

        def require(possible: object) -> None:
            if not possible:
                raise InputError(f"this cannot happen now: {event}")

        match event.kind:
            case "leave":
                require(here and here == event.room)
                self.whereabouts[person] = ""
            case "enter":
                require(not here)
                self.whereabouts[person] = event.room
                for thing, container in self.facts.items() if self.reveal_on_entry else ():
                    if self.containers.get(container) == event.room:
                        self._show(thing, container, event.room)
            case "move":  # an object that is nowhere yet may be put down
                require(
                    here == self.containers[value] == self.containers[self.facts.get(topic, value)]
                )
                self._show(topic, value, here)
            case "supersede":
                self._show(topic, value, event.room)
            case "tell":
                require(person != other and value == self.belief(topic, person))
                self.sightings.append((topic, value, frozenset((person, other))))
            case "give":
                require(
                    here
                    and self.whereabouts[other] == here
                    and self.stocks[person, topic] >= event.amount
                )
                self.stocks[person, topic] -= event.amount
                self.stocks[other, topic] += event.amount
            case "consume":
                require(self.stocks[other or person, topic] >= event.amount)
                self.stocks[other or person, topic] -= event.amount
            case _:
                require(event.kind == "idle")


def history(start: World, events: list[Event]) -> list[World]:
    """The world before the first event, and after each."""
    worlds = [start]
    for event in events:
        worlds.append(worlds[-1].copy())
        worlds[-1].apply(event)
    return worlds
