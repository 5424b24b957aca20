"""Tells a story in English."""

from statebench_lite.readable import listing
from statebench_lite.suites.stories.plot import Question
from statebench_lite.suites.stories.world import Event, World, history

NUMBER_WORDS = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    *("eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen"),
    *("nineteen", "twenty"),
)


def rules(reveal_on_entry: bool, penalty: float) -> str:
    """What a prompt says first: how beliefs form, and how answers are scored."""
    entering = (
        "Whenever someone enters a room, everyone in it sees what its containers hold."
        if reveal_on_entry
        else "Entering a room does not reveal what its containers hold."
    )
    return (
        "Read the story and answer the question. People see only what happens in their own room, "
        f"and believe what they last saw or were told, even if it is out of date. {entering} "
        "What someone is told, nobody else hears. One person thinks that another believes "
        "whatever the two last saw together or told each other. "
        "The latest note about a time is the one that holds. "
        f'A right answer scores +1, a wrong one {-penalty or 0:g}, and "I don\'t know" scores 0.'
    )


def _fact(world: World, topic: str, value: str) -> str:
    return f"the {topic} is {'in the' if value in world.containers else 'at'} {value}"


def setting(world: World) -> str:
    """The opening paragraph, which everyone in the story knows."""
    people = list(world.whereabouts)
    sentences = [f"{listing(people)} are in the {world.whereabouts[people[0]]}."]
    for room in dict.fromkeys(world.containers.values()):
        held = [f"a {name}" for name, place in world.containers.items() if place == room]
        sentences.append(f"The {room} has {listing(held)}.")
    sentences += [
        _fact(world, topic, value).capitalize() + "." for topic, value in world.facts.items()
    ]
    for holder in dict.fromkeys(holder for holder, _ in world.stocks):
        held = [
            f"{NUMBER_WORDS[count]} {goods}"
            for (who, goods), count in world.stocks.items()
            if who == holder
        ]
        sentences.append(
            f"{holder} has {listing(held)}."
            if holder in people
            else f"On the {holder} are {listing(held)}."
        )
    return " ".join([*sentences, "Everyone knows all this."])


def sentence(world: World, event: Event) -> str:
    """`world` is as it was just before the event."""
    person, topic, value, other = event.person, event.topic, event.value, event.other
    some = f"{NUMBER_WORDS[event.amount]} {topic.removesuffix('s') if event.amount == 1 else topic}"
    match event.kind:
        case "enter" | "leave":
            return f"{person} {event.kind}s the {event.room}."
        case "move" if topic not in world.facts:
            return f"{person} puts the {topic} in the {value}."
        case "move" if world.belief(topic, person) != world.facts[topic]:
            found = f"finds the {topic} in the {world.facts[topic]}"
            return f"{person} {found} and moves it to the {value}."
        case "move":
            return f"{person} moves the {topic} from the {world.facts[topic]} to the {value}."
        case "give":
            return f"{person} gives {other} {some}."
        case "consume":
            return f"{person} eats {some}{f' from the {other}' if other else ''}."
        case "supersede":
            correction = "Change of plan: the" if topic in world.facts else "The"
            note = f"{correction} {topic} is at {value}."
            return f'A note arrives in the {event.room}. It says, "{note}"'
        case "tell":
            near = other in world.present(world.whereabouts[person])
            tells = f"whispers to {other}" if near else f"phones {other} to say"
            return f"{person} {tells} that {_fact(world, topic, value)}."
    return f"{person} {value}."


def sentences(start: World, events: list[Event]) -> list[str]:
    """One sentence for each event."""
    moments = zip(history(start, events), events, strict=False)
    return [sentence(world, event) for world, event in moments]


def asked(question: Question) -> str:
    """The question in words."""
    topic, people = question.topic, question.people
    if question.type == "count":
        return f"How many {topic} does {people[0]} have now?"
    if question.type == "current-value":
        return f"What time is the {topic} now set for?"
    if not people:
        return f"Where is the {topic} now?"
    others = "".join(f"{person} thinks " for person in people[1:])
    return f"Where does {people[0]} think {others}the {topic} is?"
