"""Writes working as models do, by running a program in plain Python with one planted slip."""

from oracles import CONSTANT, COPY


def states_with_slip(trace, slip=None, rng=None):
    """The state after each statement, when statement `slip` (from 1) writes another value."""
    state, states = [None] * trace.num_registers, []
    held = sorted({row[2] for row in trace.program.tolist() if row[0] == CONSTANT})
    for at, (kind, target, argument) in enumerate(trace.program.tolist(), 1):
        if kind == CONSTANT:
            state[target] = argument
        else:
            state[target] = (
                state[argument] if kind == COPY else (state[target] + argument) % trace.num_values
            )
        if at == slip:  # a value that is around anyway is the harder one to spot
            pool = held if rng.random() < 0.5 else range(trace.num_values)
            state[target] = rng.choice([value for value in pool if value != state[target]])
        states.append(list(state))
    return states


def write(style, rendering, states):
    """The lines, each with the number of statements done when it is written."""
    trace, words = rendering.trace, rendering.vocabulary
    names, opening, statements = words.names, trace.num_registers, rendering.statements()
    targets = trace.program[:, 1].tolist()

    def pairs(at, sign="=", name=str, value=str):
        return ", ".join(
            f"{name(x)}{sign}{value(words.values[v])}"
            for x, v in zip(names, states[at - 1], strict=True)
        )

    def changed(at):
        return f"{names[targets[at - 1]]} = {words.values[states[at - 1][targets[at - 1]]]}"

    def short(name):
        return name.split()[-1] if name[-1].isupper() or name[-2:-1].isupper() else name

    every, after = range(1, len(trace) + 1), range(opening, len(trace) + 1)
    settled = [at for at in after if trace.settled()[at - 1]] if "swap" in style else []
    sparse = [at for at in after if at % 16 == 0 or at == len(trace)]
    table = [f"| Step | {' | '.join(names)} |", "|---" * (len(names) + 1) + "|"]
    lines = {
        "numbered states": lambda: [(at, f"Step {at}: {pairs(at)}") for at in after],
        "numbered from 0": lambda: [(at, f"({at - opening}) {pairs(at, ': ')}") for at in after],
        "bare states": lambda: [(at, pairs(at, " = ")) for at in after],
        "echo and change": lambda: [
            (at, f"- `{statements[at - 1]}` → **{changed(at)}**") for at in every
        ],
        "changes only": lambda: [(at, changed(at)) for at in every],
        "table": lambda: (
            [(0, line) for line in table]
            + [
                (at, f"| {at} | {' | '.join(words.values[v] for v in states[at - 1])} |")
                for at in after
            ]
        ),
        "checkpoints": lambda: [(at, f"After {at} statements: {pairs(at)}") for at in sparse],
        "a line a swap": lambda: [
            (at, f"{number}. {pairs(at)}") for number, at in enumerate(settled, 1)
        ],
        "shortened": lambda: [
            (at, f"{at}: {pairs(at, ':', short, lambda text: text[:7])}") for at in after
        ],
        "blocks": lambda: [
            (at, line)
            for at in sparse
            for line in (f"### After step {at}", *pairs(at, " = ").split(", "), "")
        ],
    }[style]()
    return [
        (0, "Let me go through it."),
        *lines,
        (len(trace) + 1, f"ANSWER: {pairs(len(trace), ' ?= ')}"),
    ]


STYLES = (
    "numbered states",
    "numbered from 0",
    "bare states",
    "echo and change",
    "changes only",
    "table",
)
STYLES += ("checkpoints", "a line a swap", "shortened", "blocks")


HEADINGS = (
    "{n}. {action}:",
    "**Step {n}: {action}**",
    "### {Ordinal} move ({action})",
    "{n}) After the {ordinal} move:",
    "After move {k}:",
    "Then things move again:",
    "({k})",
    "{action}:",
)
ENTRIES = (
    "{name}: {value}",
    "**{Name}** = {Value}",
    "{Name} side: {value} (was {old})",
    "{name}: {old} → {value}",
    "New {name}: old {source} ({value})",
    "{Name} (from {source}): {value}",
    "the {name} is now {value}",
    "{value} ({name})",
    "{name} - {value}",
)
JOINS = ("\n- ", "\n   * ", "\n\n", ", ", " | ", "; ")
REMARKS = (
    "",
    "",
    "The {source} one ({value}) moves to the {name}.",
    "Whatever sat at {name}, {old} I think, has to give way.",
    "Before this, {name} was {old}.",
    "So far, {name} is {old}.",
    "If I had turned it the other way, {name} is {old}.",
)
ORDINALS = ("zeroth", "first", "second", "third", "fourth", "fifth", "sixth", "seventh")
PLACES = ("top", "right", "front", "left", "back", "bottom")
THINGS = ("red", "blue", "gold", "pink", "cyan", "dark green")


def shell_game(rng):
    """A program of a few turns, and its moves. A move maps each place to where its thing was."""
    places = PLACES[: rng.randint(3, 6)]
    start = dict(zip(places, rng.sample(THINGS, len(places)), strict=True))
    lines, moves = [f'{place} = "{thing}"' for place, thing in start.items()], []
    for _ in range(rng.randint(1, 6)):
        turned = rng.sample(places, rng.randint(2, min(4, len(places))))
        move = moves[-1] if moves and rng.random() < 0.2 else None
        moves.append(move or dict(zip(turned, [*turned[1:], turned[0]], strict=True)))
        lines.append(f"{', '.join(moves[-1])} = {', '.join(moves[-1].values())}")
    return "\n".join(lines), start, moves


def played(start, moves, slip=None, rng=None):
    """The state at the start and after each move. At move `slip`, two things change places."""
    states = [start]
    for at, move in enumerate(moves, 1):
        state = {place: states[-1][move.get(place, place)] for place in start}
        if at == slip:
            one = rng.choice(list(move))
            other = rng.choice([place for place in start if place != one])
            state[one], state[other] = state[other], state[one]
        states.append(state)
    return states


def laid_out(states, moves, rng, careless):
    """The working in a random layout, as lines, each with the move that it is about.

    Careless working may also leave out or repeat a state, or stop early.
    """
    heading, entry, join, remark = map(rng.choice, (HEADINGS, ENTRIES, JOINS, REMARKS))
    shown = list(range(rng.random() < 0.2, len(states)))
    for change in rng.sample(["omit", "repeat", "stop"], rng.randint(1, 2)) if careless else ():
        at = rng.randrange(len(shown))
        changed = {"omit": shown[:at] + shown[at + 1 :], "stop": shown[:at]}
        shown = changed.get(change, shown[: at + 1] + shown[at:]) or shown
    places, first = list(states[0]), rng.choice([0, 1, 2])
    if rng.random() < 0.2:
        rows = [[f"After {at}" if at else "Start", *states[at].values()] for at in shown]
        rows, about = [["Moment", *places], *rows], [None, *shown]
        return [(at, f"| {' | '.join(row)} |") for at, row in zip(about, rows, strict=True)]
    lines = [(None, "To answer, I find the final colours step by step.")]
    for at in shown:
        move = moves[at - 1] if at else {}
        fields = {
            place: {"name": place, "Name": place.title(), "source": move.get(place, place)}
            | {"value": thing, "Value": thing.title(), "old": states[max(at - 1, 0)][place]}
            for place, thing in states[at].items()
        }
        action = f"swap {' and '.join(move)}" if len(move) == 2 else f"turn {' to '.join(move)}"
        counts = {
            "n": at + first,
            "k": at,
            "ordinal": ORDINALS[at],
            "Ordinal": ORDINALS[at].title(),
        }
        parts = [heading.format(action=action, **counts)] if at else ["At the start:"]
        parts += [remark.format(**fields[next(iter(move))])] if at and remark else []
        listed = join.join(entry.format(**fields[place]) for place in places)
        text = "\n".join(parts) + (join if "\n" in join else "\n") + listed + "\n"
        lines += [(at, line) for line in text.split("\n")]
    closing = f"So the {places[0]} is {states[shown[-1]][places[0]]}."
    return [*lines, (shown[-1], closing), (None, "<answer>done</answer>")]
