"""Writes working in the styles that models use, by running a program in plain Python with one planted slip."""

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
