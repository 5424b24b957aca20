"""Machines against plain second implementations: of the tasks, the prompts and the algebra."""

import os
import pickle
import random
import re
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from functools import reduce
from itertools import permutations, product

import numpy as np
import pytest
from commands import command
from oracles import write_lines

import statebench_lite as sb
from statebench_lite import charts, report
from statebench_lite.records import Reply, digest
from statebench_lite.suites.grading import chat_prompt, grade
from statebench_lite.suites.machines.suite import SUITE, item_of_word, word_of

TASKS = {  # level, actions, outputs
    "parity": ("solvable", 2, 2),
    "even-pairs": ("aperiodic", 2, 2),
    "cycle": ("solvable", 3, 5),
    "arithmetic": ("solvable", 8, 5),
    "flip-flop": ("aperiodic", 3, 2),
    "flip-flop-hard": ("aperiodic", 3, 2),
    "Z60": ("solvable", 60, 60),
    "S3": ("solvable", 6, 6),
    "S4": ("solvable", 24, 24),
    "A4xZ5": ("solvable", 60, 60),
    "A5": ("periodic", 60, 60),
    "S5": ("periodic", 120, 120),
    "S5-swaps": ("periodic", 11, 120),
}


def solve(prompt):
    """The answer, from the prompt's text alone."""
    listed = re.search("Actions, in order: (.*)", prompt)[1]
    word = listed.split()
    if rows := re.findall(r"(?m)^(s\d+)(?: shows (.*?))?: (.*)", prompt):
        table = {x: (shown, dict(y.split(" -> ") for y in to.split(", "))) for x, shown, to in rows}
        return table[reduce(lambda state, x: table[state][1][x], listed.split(", "), "s0")][0]
    if "expression" in prompt:
        return str(eval(listed) % 5)
    if "first symbol" in prompt:
        return "yes" if word[0] == word[-1] else "no"
    if "write-0" in prompt:
        return re.findall(r"\d", listed)[-1]
    parts = []
    if start := re.search(r"row of digits starts as (\d+)", prompt):
        row = np.array(list(start[1]))
        for action in word:
            row = row[[int(place) - 1 for place in action.split("/")[0]]]
        parts.append("".join(row))
    if modulus := re.search(r"modulo (\d+)", prompt):
        parts.append(str(sum(int(action.split("/")[-1]) for action in word) % int(modulus[1])))
    return "/".join(parts)


def from_tables(moves, outputs, name=None):
    actions = {letter: targets.__getitem__ for letter, targets in zip("abc", moves, strict=False)}
    return sb.machine(start=0, actions=actions, output=outputs.__getitem__, name=name)


def counter(size, name="counter", output=str):
    actions = {"up": lambda n: (n + 1) % size, "stay": lambda n: n}
    return sb.machine(start=0, actions=actions, output=output, name=name)


@pytest.mark.parametrize("name", TASKS)
def test_a_standard_task_is_what_its_prompt_says(name):
    task = pickle.loads(pickle.dumps(sb.machine(name)))
    assert (task.level, len(task.actions), len(task.outputs)) == TASKS[name]
    for item in sb.items("machines", task=name, lengths=[1, 3, 21], samples=8):
        machine, word = word_of(item)
        assert machine == task and item.family == name and item.length == len(word)
        assert [solve(item.prompt)] == item.answer == [task.outputs[task.read_out([word])[0, -1]]]
        for output in {*task.outputs[:: len(task.outputs) // 2], *item.answer}:
            graded = grade(item, Reply(response=SUITE.write(item, [output])))
            assert (graded.prediction, graded.correct) == ([output], [output] == item.answer)
            assert graded.chance == task.chance
    assert task.odds(201) == pytest.approx([task.chance] * len(task.outputs), rel=0.02)


def test_stored_recipes_keep_their_items():
    items = sb.items("machines", task=[*TASKS, counter(3)], lengths=[9], samples=2)
    assert digest(*((x.item_id, x.prompt, x.answer) for x in items)) == "5da26dd507f3df4fc9628ed2"


def test_how_words_are_drawn(capsys):
    rng = np.random.default_rng(0)
    for name, ignoring in ("flip-flop", 0.8), ("flip-flop-hard", 0.98):
        words = sb.machine(name).draw(rng, 2_000, 21)
        shares = np.bincount(words[:, 1:].ravel()) / words[:, 1:].size
        assert shares == pytest.approx([(1 - ignoring) / 2] * 2 + [ignoring], abs=0.006)
        assert set(words[:, 0]) == {0, 1}
    task = sb.machine("arithmetic")
    words = task.draw(rng, 4_000, 6)
    assert set(words[:, ::2].flat) == {0, 1, 2, 3, 4} and set(words[:, 1::2].flat) == {5, 6, 7}
    assert ((task.read_out(words) == -1) == [False, True] * 3).all()
    every = Counter(eval("".join(x)) % 5 for x in product("01234", "+-*", "01234"))
    assert task.odds(3) == pytest.approx([every[value] / 75 for value in range(5)])
    assert [x.length for x in sb.items("machines", task=task, lengths=[8, 7], samples=1)] == [7]
    assert "warning:" in (said := capsys.readouterr().err) and "8 becomes 7" in said


def generated(generators):
    """All products of one or more maps."""
    found = list(dict.fromkeys(generators))
    seen = set(found)
    for one in found:
        for new in {after(one, other) for other in generators} - seen:
            seen.add(new)
            found.append(new)
    return seen


def after(first, second):
    return tuple(second[state] for state in first)


def by_definition(moves, outputs):
    """The level and the number of states. States are equal if they agree after every word."""
    monoid = list(generated(moves) | {tuple(range(len(outputs)))})
    behaviour = [tuple(outputs[x[state]] for x in monoid) for state in range(len(outputs))]
    kept = sorted({behaviour.index(behaviour[x[0]]) for x in monoid})
    steps = [tuple(kept.index(behaviour.index(behaviour[x[s]])) for s in kept) for x in moves]
    monoid = generated(steps) | {tuple(range(len(kept)))}
    powers = {x: generated([x]) for x in monoid}
    if all(any(after(y, x) == y for y in powers[x]) for x in monoid):
        ideals = {frozenset(after(x, y) for y in monoid) for x in monoid}
        return "r-trivial" if len(ideals) == len(monoid) else "aperiodic", len(kept)
    # On up to six points, a group is unsolvable just if 60 divides its order.
    for unit in (x for x in monoid if after(x, x) == x):
        if sum(unit in powers[x] and after(x, unit) == x for x in monoid) % 60 == 0:
            return "periodic", len(kept)
    return "solvable", len(kept)


def follow(witness, moves, outputs, machine):
    """Whether each claim holds, when its word is run from the states that it names."""

    def run(word, state):
        for action, times in re.findall(r"\b([abc])\b(?: \((\d+) times\))?", word):
            for _ in range(int(times or 1)):
                state = moves["abc".index(action)][state]
        return state

    def same(one, other):
        maps = generated(moves) | {tuple(range(len(outputs)))}
        return all(outputs[x[one]] == outputs[x[other]] for x in maps)

    claims = []
    for word, chains in re.findall(r"\[(.*?)\] takes (\d(?: -> \d| and \d)+)", witness):
        claims += [
            same(run(word, int(a)), int(b)) for a, b in re.findall(r"(\d) -> (?=(\d))", chains)
        ]
    for word, *told in re.findall(
        r"(?:\[([^\]]*)\], )?(\d) shows (\d) and (\d) shows (\d)", witness
    ):
        one, first, other, second = map(int, told)
        claims.append(outputs[run(word, one)] == first != second == outputs[run(word, other)])
    if machine.level == "r-trivial":
        order = [int(state) for state in re.findall(r"\d", witness)]
        for place, targets in product(range(len(order)), moves):
            claims.append(any(same(targets[order[place]], later) for later in order[place:]))
    return claims


def test_levels_and_witnesses_agree_with_brute_force():
    rng, levels = random.Random(0), Counter()
    for _ in range(300):
        size = rng.choice([2, 3, 4, 5, 5])
        kinds = [
            lambda n: rng.choices(range(n), k=n),
            lambda n: [rng.randrange(state, n) for state in range(n)],
            lambda n: sorted(rng.choices(range(n), k=n)),
            lambda n: rng.sample(range(n), n),
        ]
        mix = rng.choices(kinds, k=rng.randint(1, 2))
        moves = [tuple(rng.choice(mix)(size)) for _ in range(rng.randint(2, 3))]
        outputs = rng.choices(range(rng.randint(2, 3)), k=size)
        machine = from_tables(moves, outputs)
        if len(generated(moves)) > 250:
            continue
        assert (machine.level, len(machine.shown)) == by_definition(moves, outputs), moves
        claims = follow(machine.witness, moves, outputs, machine)
        assert claims and all(claims), (moves, machine.witness)
        levels[machine.level] += 1
    assert len(levels) == 4 and min(levels.values()) >= 8, levels


def test_the_level_is_the_outputs():
    def shuffling(output):
        actions = {"turn": lambda x: x[1:] + x[:1], "swap": lambda x: (x[1], x[0], *x[2:])}
        return sb.machine(start=(0, 1, 2, 3, 4), actions=actions, output=output)

    def sign(row):
        return sum(row[a] > row[b] for a, b in permutations(range(5), 2) if a < b) % 2

    found = [(x.level, len(x.shown)) for x in map(shuffling, (lambda x: x.index(0), sign, len))]
    assert found == [("periodic", 5), ("solvable", 2), ("r-trivial", 1)]
    # No word but the empty one permutes all six states: the group is on five of them.
    assert from_tables([(1, 2, 3, 4, 5, 1), (1, 2, 1, 3, 4, 5)], range(6)).level == "periodic"


class Lamp:
    lit = False

    def toggle(self):
        self.lit = not self.lit
        return self


@dataclass(unsafe_hash=True)
class HashedLamp(Lamp):
    lit: bool = False


def test_a_machine_with_sets_is_the_same_in_every_process():
    code = """import statebench_lite as sb
flips = {x: lambda bag, x=x: bag ^ {x} for x in "abcd"}
for output in str, lambda bag: (len(bag), frozenset({bag, "e"})), lambda bag: f"{bag}":
    print(sb.machine(start=frozenset(), actions=flips, output=output).fingerprint)"""
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": x}
        )
        for x in "12"
    }
    assert len(printed) == 1
    assert sb.machine(start=frozenset("ba"), actions={"stay": frozenset}).outputs == ("{a, b}",)


@pytest.mark.parametrize(
    ("start", "action", "cause"),
    [
        (0, lambda n: n + 1, "more than 10,000 states, or never closes"),
        ("a", lambda text: text + text, "'go' gives a state that takes over 2,000 characters"),
        (2, lambda n: n**99, "may never close"),
        (2, lambda n: 1 // n, "'go' fails in the state 0: ZeroDivisionError"),
        ([], tuple, r"the start is \[\], which is not hashable"),
        ((), list, r"'go' gives \[\], which is not hashable"),
        (0, lambda _: random.random(), "'go' gives unequal results"),
        (0, "open", "'go' fails"),
        (Lamp(), Lamp.toggle, "'go' changes the state"),
        (HashedLamp(), Lamp.toggle, "'go' changes the state"),
    ],
)
def test_refusals_name_the_cause(start, action, cause):
    with pytest.raises(sb.InputError, match=cause):
        sb.machine(start=start, actions={"stay": lambda state: state, "go": action})


def test_limits_and_names():
    twelve = range(12)
    large = from_tables([[*twelve[1:], 0], [1, 0, *twelve[2:]]], twelve)
    for cause, attempt in {
        "more than 100,000 maps": lambda: large.level,
        "Did you mean 'parity'": lambda: sb.machine("partiy"),
        "family of traces": lambda: counter(2, "Soluble"),
        "not both": lambda: sb.machine("S3", name="mine"),
        "no such file": lambda: sb.machine("missing.py:door"),
        "--task": lambda: sb.items("machines"),
        "8.5": lambda: sb.items("machines", task="S3", lengths=[8.5]),
        "cannot be told": lambda: sb.items("machines", task=counter(2, output="*$".__getitem__)),
    }.items():
        with pytest.raises(sb.InputError, match=cause):
            attempt()
    assert sb.items("machines", task=large, samples=1)


def test_chance_counts_answers_and_a_skew_is_told(db, capsys):
    assert from_tables([(1, 1, 1), (2, 2, 2)], ["unset", "a", "b"]).chance == 1 / 2
    skewed = counter(5, output=lambda n: n == 0)
    items = sb.items("machines", task=skewed, lengths=[60], samples=200)
    assert "80% of counter's answers are 'False'" in capsys.readouterr().err
    for rule in "chance", "most-common":
        sb.run(f"baseline/{rule}", items, data=db.path, mode="generate")
    assert db.summary()["accuracy"].to_list() == pytest.approx([0.5, 0.8], abs=0.08)


def test_replies_as_models_write_them():
    outputs = ["(1, 10)", "(11, 0)", "open", "half open", "A", "a", "-1", "1", "", "unknown"]
    own = counter(len(outputs), output=outputs.__getitem__)
    for task in own, "S3", "Z60", "even-pairs", "A4xZ5":
        for item in sb.items("machines", task=task, lengths=[41], samples=25):
            right, wrong = item.answer[0], item.choices[item.correct_choice_index - 1]
            for text in (
                right,
                f"Perhaps {wrong}.\n**Answer:** `{right}`.",
                f"ANSWER: {wrong}\nWait.\nThe final answer is $\\boxed{{{right}}}$",
                f"ANSWER: {right} (it was {wrong} before)",
            ):
                assert grade(item, Reply(response=text)).correct, text
            for text in (
                f"ANSWER: {right} or {wrong}",
                f"Not {right}",
                chat_prompt(item, "generate"),
            ):
                assert grade(item, Reply(response=text)).status == "unparsed", text
            assert grade(item, Reply(response="ANSWER: I don't know")).status == "abstained"
    for task, text, read in (
        ("S3", "ANSWER: [2, 3, 1]", ["231"]),
        ("Z60", "ANSWER: 1, 2", None),
        ("Z60", "ANSWER: 1.5", ["1.5"]),
        ("cycle", "So it ends at 7 mod 5 = 2.", ["2"]),
        ("even-pairs", "ANSWER: b", ["b"]),  # and not the second choice
    ):
        item = sb.items("machines", task=task, samples=1)[0]
        assert grade(item, Reply(response=text)).prediction == read


def test_two_machines_of_one_name_share_no_reply_and_no_curve(db):
    for size in 3, 4:
        items = sb.items("machines", task=counter(size), lengths=[2, 30], samples=12)
        done = sb.run(lambda text: f"ANSWER: {solve(text)}", items, name="solver", data=db.path)
        assert (done.stored_before, done.correct) == (0, 24)
    respelled = counter(12, output=lambda n: n % 4)
    assert sb.items("machines", task=respelled, lengths=[2, 30], samples=12) == items
    table = db.estimates("solver").table
    assert (
        sorted(table.select("n", "chance").rows())
        == [(12, 1 / 4)] * 2 + [(12, pytest.approx(1 / 3))] * 2
    )


def test_a_users_machine_outlives_its_file(db, tmp_path):
    (file := tmp_path / "mine.py").write_text(
        "import statebench_lite as sb\n"
        "steps = {'up': lambda n: (n + 1) % 2000, 'go back': lambda n: max(0, n - 3)}\n"
        "dial = sb.machine(start=0, actions=steps, output=lambda n: n % 3, name='dial')\n"
    )
    options = ["--lengths", "8,16", "--samples", 5, "--no-prompts", "--out", "items.parquet"]
    command(tmp_path, "generate", "machines", "--task", "mine.py:dial,S3", *options)
    file.unlink()
    items = list(sb.read_items(tmp_path / "items.parquet"))
    assert max(len(item.recipe) for item in items) < 400
    replies = [{"item_id": x.item_id, "response": f"It shows {x.answer[0]}."} for x in items]
    db.load(
        write_lines(tmp_path / "out.jsonl", replies), items=tmp_path / "items.parquet", model="m"
    )
    db.regrade()
    assert [solve(db.item(items[0].item_id).prompt)] == items[0].answer
    curve = db.estimates("m", suite="machines")
    assert set(curve.table.select("family", "n", "accuracy").rows()) == {
        ("dial", 5, 1),
        ("S3", 5, 1),
    }
    saved = report.figure("m", charts.curves(curve), curve, "Mine").save(tmp_path / "m.svg")
    assert "Actions" in saved.read_text() and "dial" in saved.read_text()


def test_training_needs_no_table_library():
    code = (
        "import sys, statebench_lite as sb; sb.items('machines', task='S3', samples=1);"
        "print({'polars', 'duckdb', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_an_item_of_a_given_word_is_stored_and_rebuilt(db):
    dial = sb.machine(start=0, actions={"up": lambda n: (n + 1) % 3, "stay": lambda n: n})
    items = [item_of_word(dial, [0, 1, 0]), item_of_word(sb.machine("parity"), [1, 1, 0, 1])]
    assert [item.answer for item in items] == [["2"], ["1"]]
    assert sb.run(lambda _: "ANSWER: 2", items, name="two", data=db.path).correct == 1
    assert word_of(db.item(items[0].item_id))[1].tolist() == [0, 1, 0]
    with pytest.raises(sb.InputError, match="between 0 and 1"):
        item_of_word(dial, [0, -1])
