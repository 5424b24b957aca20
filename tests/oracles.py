"""Plain second implementations. They share no code with the package."""

import json
import math
import random
import re
from pathlib import Path

CONSTANT, COPY, INCREMENT = range(3)


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def draw_source(seed, n, values, length, fewest, most):
    """Upstream's draw order, on Python's own generator."""
    rng = random.Random(seed)
    rng.randint(length, length)
    asked = (
        most
        if fewest == most
        else min(most, int(math.exp(rng.uniform(math.log(fewest), math.log(most + 1)))))
    )
    resets = min(asked, length - 3)
    count, loads = divmod(length - resets, 3)
    state = (rng.sample(range(values), min(n, values)) * n)[:n]
    rng.shuffle(state)
    state.append(rng.randrange(values))
    order = list(range(n + 1))
    rng.shuffle(order)
    program = [[CONSTANT, register, state[register]] for register in order]
    used, swaps = [0] * n, []

    def pick(candidates, key):
        best = min(map(key, candidates))
        return rng.choice([candidate for candidate in candidates if key(candidate) == best])

    for _ in range(count):
        left = pick(range(n), used.__getitem__)
        right = pick([v for v in range(n) if v != left], used.__getitem__)
        used[left] += 1
        used[right] += 1
        swaps.append((left, right))
    program += [[COPY, n, rng.randrange(n)] for _ in range(loads)]
    span, times = max(1, min(count, round(0.8 * count))), [0] * n
    for index, (left, right) in enumerate(swaps):
        for _ in [j for j in range(resets) if j * span // resets == index]:
            target = pick(range(n), lambda v: (-used[v], times[v]))
            free = [v for v in range(values) if v not in state[:n]] or [
                v for v in range(values) if v != state[target]
            ]
            state[target] = rng.choice(free)
            times[target] += 1
            program.append([CONSTANT, target, state[target]])
        program += [[COPY, n, left], [COPY, left, right], [COPY, right, n]]
        state[left], state[right] = state[right], state[left]
        used[left] -= 1
        used[right] -= 1
    return program


def interpret(prompt):
    """Runs the text of an integer-code prompt."""
    state = {}
    for target, value in re.findall(r"(\w+) <- ([^;]+);", re.sub("//.*", "", prompt)):
        if sum_ := re.fullmatch(r"\((\w+) \+ (\d+)\) mod (\d+)", value):
            state[target] = (state[sum_[1]] + int(sum_[2])) % int(sum_[3])
        else:
            state[target] = int(value) if value.isdigit() else state[value]
    return state


def execute(program, registers, values, alias_at=None, no_wrap_at=None):
    state, alias = [-1] * registers, None
    for at, (kind, target, argument) in enumerate(program):
        value = (
            argument
            if kind == CONSTANT
            else state[argument]
            if kind == COPY
            else state[target] + argument
        )
        state[target] = value % values if kind == INCREMENT and at != no_wrap_at else value
        if at == alias_at:
            alias = (target, argument)
        elif alias and target == alias[0]:
            alias = None
        elif alias and target == alias[1]:
            state[alias[0]] = state[target]
    return state


def solve_story(prompt):
    """Checks each event, and answers from the text alone by what every pair of people shares."""
    rules, setting, events, question = prompt.split("\n\n")
    words = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
    opening = re.match(r"(.+?) are in the (\w+)\.", setting)
    room = dict.fromkeys(re.findall(r"[A-Z]\w+", opening[1]), opening[2])
    home = {
        box: place
        for place, held in re.findall(r"The (\w+) has ([^.]+)", setting)
        for box in re.split(r", a | and a ", held[2:])
    }
    truth = dict(re.findall(r"The (\w+) is (?:in the|at) ([^.]+)", setting))
    stock = {
        (who, goods[:3]): words.index(count)
        for who in room
        for count, goods in re.findall(
            r"(\w+) (\w+)(?: and |\.)", re.search(rf"{who} has ([^.]+\.)", setting)[1]
        )
    }
    thinks = {(a, b, topic): value for a in room for b in room for topic, value in truth.items()}

    def share(people, topic, value):
        thinks.update({(a, b, topic): value for a in people for b in people})

    def inside(place):
        return [person for person in room if room[person] == place]

    for line in events.split("\n"):
        line = line.partition(". ")[2]
        if m := re.fullmatch(r"(\w+) leaves the (\w+)\.", line):
            assert room[m[1]] == m[2]
            room[m[1]] = None
        elif m := re.fullmatch(r"(\w+) enters the (\w+)\.", line):
            assert room[m[1]] is None
            room[m[1]] = m[2]
            for topic, value in truth.items():
                if "everyone in it sees" in rules and home.get(value) == m[2]:
                    share(inside(m[2]), topic, value)
        elif m := re.fullmatch(
            r"(\w+) (?:moves|finds) the (\w+) (?:from|in) the (.+?) "
            r"(?:and moves it )?to the (.+)\.",
            line,
        ):
            assert truth[m[2]] == m[3] != m[4] and room[m[1]] == home[m[3]] == home[m[4]]
            truth[m[2]] = m[4]
            share(inside(room[m[1]]), m[2], m[4])
        elif m := re.fullmatch(r'A note arrives in the (\w+)\..* the (\w+) is at (\d pm)\."', line):
            truth[m[2]] = m[3]
            share(inside(m[1]), m[2], m[3])
        elif m := re.fullmatch(
            r"(\w+) (?:whispers to|phones) (\w+).* that the (\w+) is (?:in the|at) (.+)\.", line
        ):
            assert thinks[m[1], m[1], m[3]] == m[4]
            share([m[1], m[2]], m[3], m[4])
        elif m := re.fullmatch(r"(\w+) (?:eats|gives (\w+)) (\w+) (\w+)\.", line):
            stock[m[1], m[4][:3]] -= words.index(m[3])
            assert stock[m[1], m[4][:3]] >= 0
            if m[2]:
                assert room[m[1]] and room[m[1]] == room[m[2]]
                stock[m[2], m[4][:3]] += words.index(m[3])
        else:
            assert not set(re.findall(r"\w+", line)) & truth.keys(), line
    if m := re.search(r"How many (\w+) does (\w+) have", question):
        return str(stock[m[2], m[1][:3]])
    if m := re.search(r"Where does (\w+) think (?:(\w+) thinks )?the (\w+) is", question):
        return thinks[m[1], m[2] or m[1], m[3]]
    return truth[re.search(r"is the (\w+) now", question)[1]]
