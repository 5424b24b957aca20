import bisect
import collections
import gzip
import json
import random
import re

import polars as pl
import pytest
from conftest import ROOT
from working_styles import STYLES, laid_out, played, shell_game, states_with_slip, write

import statebench_lite as sb
from statebench_lite.suites.traces.reading.working import check_working
from statebench_lite.suites.traces.suite import SUITE

FORMATS = (
    "integer-code-modular",
    "status-lights",
    "people-in-rooms",
    "spreadsheet-cells",
    "ruler",
    "cube-painting",
)
GAME = """Ann = "red"; Bo = "dark blue"; Cy = "The Old Man"
Ann, Bo = Bo, Ann; Bo, Cy = Cy, Bo; Ann, Cy = Cy, Ann"""
RIGHT = [
    "Start: Ann: red, Bo: blue, Cy: Old Man",
    "Ann and Bo swap: Ann: blue, Bo: red, Cy: Old Man",
    "Bo and Cy swap: Ann: blue, Bo: Old Man, Cy: red",
    "Ann and Cy swap: Ann: red, Bo: Old Man, Cy: blue",
]


def cases(count, lengths):
    rng = random.Random(0)
    for seed in range(count):
        format = FORMATS[seed % len(FORMATS)]
        family = rng.choice(
            ["periodic", "aperiodic", *(["solvable"] * 2 if format.endswith("modular") else [])]
        )
        yield (
            sb.traces(seed, rng.choice([2, 4, 8]), lengths[seed % len(lengths)])[family],
            format,
            rng,
        )


@pytest.mark.parametrize("style", STYLES)
def test_planted_slips_are_found_and_flawless_working_is_not_flagged(style):
    found = planted = 0
    for trace, format, rng in cases(24, [20, 40, 30, 24, 60]):
        rendering, slip = trace.render(format), rng.randint(trace.num_registers + 1, len(trace))
        right, wrong = (
            write(style, rendering, states_with_slip(trace, at, rng)) for at in (None, slip)
        )
        assert checked(rendering, right).verdict == "tracked rightly"
        differing = [at for at, line in enumerate(wrong) if line != right[at]]
        if differing:  # otherwise the slip was overwritten before any line could show it
            working = checked(rendering, wrong)
            assert working.first_wrong_line in (None, differing[0])
            planted += 1
            found += slip <= (working.lost_at or 0) <= wrong[differing[0]][0]
    assert found >= 0.9 * planted > 0


def checked(rendering, lines):
    return check_working(rendering, "\n".join(line for _, line in lines))


@pytest.mark.parametrize("careless", [False, True])
def test_in_any_layout_right_working_is_not_blamed_and_a_slip_keeps_to_its_step(careless):
    verdicts = collections.Counter()
    for seed in range(250):
        rng = random.Random(seed)
        program, start, moves = shell_game(rng)
        rendering, slip = sb.parse(program).render(), rng.randint(1, len(moves))
        right = checked(rendering, laid_out(played(start, moves), moves, rng, careless))
        assert right.first_wrong_line is None, seed

        states = played(start, moves, slip, rng)
        lines = laid_out(states, moves, rng, careless)
        shown = [move for move, _ in lines if move is not None]
        if shown[0] and states[shown[0]] == start:
            continue  # the same text is the working of a model that begins with the start
        wrong = checked(rendering, lines)
        if wrong.first_wrong_line is not None:
            assert lines[wrong.first_wrong_line][0] == min(x for x in shown if x >= slip), seed
        if not careless:
            assert wrong.verdict in ("lost track", "unsure"), seed
            assert not wrong.lost_at or move_of(rendering.trace, len(start), wrong) == slip, seed
        verdicts.update([right.verdict, wrong.verdict])
    least = 100 if careless else 210
    assert verdicts["tracked rightly"] > least and verdicts["lost track"] > least


def move_of(trace, variables, working):
    return bisect.bisect_left(trace.step_ends, working.lost_at) - variables + 1


@pytest.mark.parametrize(
    "path", sorted((ROOT / "tests/fixtures/cases/working").iterdir()), ids=lambda path: path.stem
)
def test_cases(path):
    case = json.loads(path.read_text())
    found = sb.diagnose(sb.parse(case["program"]), case["reply"])
    got = {"correct": found.correct} | vars(found.working)
    assert found.working.verdict != case["want"].pop("verdict_not", None)
    assert {name: got[name] for name in case["want"]} == case["want"]


def test_a_blamed_line_is_counted_from_one_and_shown_with_the_right_value():
    slipped = [*RIGHT[:2], "Bo and Cy swap: Ann: blue, Bo: red, Cy: red"]
    said = str(sb.diagnose(sb.parse(GAME), "\n".join(slipped)).working)
    assert "(line 3). It gives Bo as red, where The Old Man is right. It is" in said


def test_a_scratch_variable_that_the_program_lacks_is_never_blamed():
    for seed in range(120):
        rng, state = random.Random(seed), {"a": 3, "b": 7, "c": 5}
        swaps = [rng.sample("abc", 2) for _ in range(rng.randint(1, 4))]
        program = "a = 3; b = 7; c = 5" + "".join(f"; {x}, {y} = {y}, {x}" for x, y in swaps)
        lines, gap = ["Start: a = 3, b = 7, c = 5"][: seed % 2], rng.choice([", ", "\n"])
        shows_all = gap == "\n" and rng.random() < 0.5
        for swap in swaps:
            x, y = rng.sample(swap, 2)
            moves = []
            for target, source in ("tmp", x), (x, y), (y, "tmp"):
                state[target] = state[source]
                moves.append(
                    ", ".join(f"{v} = {state[v]}" for v in (state if shows_all else [target]))
                )
            lines.append(f"Swap {swap[0]} and {swap[1]}: {gap.join(moves)}")
        assert sb.diagnose(sb.parse(program), "\n".join(lines)).first_wrong_line is None, lines


def test_a_value_that_the_working_rejects_is_never_blamed():
    for seed in range(240):
        rng, state = random.Random(seed), {"x": 4, "y": 9, "z": 2}
        copies = [rng.sample("xyz", 2) for _ in range(rng.randint(2, 4))]
        program = "x = 4; y = 9; z = 2" + "".join(f"; {a} = {b}" for a, b in copies)
        head = rng.choice(["", "Step {at}: ", "{a} = {b}: ", "{at}. {a} = {b}, so "])
        lines, place, shows_all = ["x = 4, y = 9, z = 2"], rng.randrange(len(copies)), seed % 2
        for at, (a, b) in enumerate(copies):
            state[a] = state[b]
            right = ", ".join(f"{v} = {state[v]}" for v in (state if shows_all else [a]))
            about = rng.choice([a, a, b])
            other = rng.choice([value for value in (4, 9, 2) if value != state[about]])
            remark = rng.choice(["One might think {} = {}, but", "It seems that {} is {}. Yet"])
            remark = f"{remark.format(about, other)} it was overwritten."
            parts = rng.sample([f"{right}.", remark], 2) if at == place else [right]
            lines.append(head.format(at=at + 1, a=a, b=b) + rng.choice(" \n").join(parts))
        final = ", ".join(f"{name} = {value}" for name, value in state.items())
        lines.append(rng.choice(["", f"Final: {final}", f"ANSWER: {final}"]))
        assert sb.diagnose(sb.parse(program), "\n".join(lines)).first_wrong_line is None, lines


def test_an_unsure_verdict_gives_its_reason_and_the_lines_that_were_not_read():
    lines = [*RIGHT[:2], "Then red wanders over, and Cy takes it.", *RIGHT[2:]]
    working = sb.diagnose(sb.parse(GAME), "\n".join(lines)).working
    assert (working.verdict, working.unread_lines) == ("unsure", [2])
    assert re.search("some lines were not read.*Lines not read: 3", str(working))


def test_a_slip_is_not_blamed_where_an_unread_step_before_it_may_be_the_first():
    lines = [f"1. {RIGHT[0]}", "2. Ann hands red over", "3. Ann: red, Bo: red, Cy: red"]
    lines.append("4. Ann: red, Bo: red, Cy: red")
    assert sb.diagnose(sb.parse(GAME), "\n".join(lines)).working.verdict == "unsure"
    lines[1] = "2. Ann: blue, Bo: red, Cy: Old Man"
    assert sb.diagnose(sb.parse(GAME), "\n".join(lines)).first_wrong_line == 2


@pytest.mark.parametrize("format", FORMATS)
def test_the_answer_and_the_working_read_a_table_alike(format):
    trace = sb.traces(5, 3, 9)["periodic"]
    words, states = trace.render(format).vocabulary, trace.states()[4:].tolist()
    names = [name.replace("cube", "").strip().title() for name in words.names]
    rows = [[str(at), *(words.values[x] for x in state)] for at, state in enumerate(states, 4)]
    across = [["Step", *names], *rows]
    down = [
        ["Cube", *(f"After step {row[0]}" for row in rows)],
        *list(zip(*across, strict=True))[1:],
    ]
    for table in across, down:
        found = sb.diagnose(trace, "\n".join(f"| {' | '.join(row)} |" for row in table), format)
        assert found.correct and found.working.verdict == "tracked rightly"


def obeying(slip):
    """A model that knows the fixed form only from its instruction, and errs at one statement."""

    def reply(prompt):
        trace = sb.parse(prompt.partition("\n\nNumber the")[0])
        names, values = trace.vocabulary.names, trace.vocabulary.values
        every = int(re.search(r"statement N in (\d+)", prompt)[1])
        form, closing = re.findall(r"^.*<value>.*$", prompt, re.M)
        states = states_with_slip(trace, slip, random.Random(0))

        def filled(form, state):
            for name, value in zip(names, state, strict=True):
                stated = "" if value is None else rf"\g<1>{values[value]};"
                form = re.sub(rf"\b({name} \??= )<value>;", stated, form)
            return form

        lines = ["At first, a = 1000 or so."]
        for at in [*range(every, len(trace), every), len(trace)]:
            lines.append(filled(form.replace("N:", f"{at}:"), states[at - 1]))
        return "\n".join([*lines, filled(closing, states[-1])])

    return reply


@pytest.mark.parametrize(("every", "slip", "lost_at"), [(1, 9, 9), (4, 9, 12), (3, None, None)])
def test_working_in_the_fixed_form_goes_from_run_to_lost_at(db, every, slip, lost_at):
    items = sb.items("traces", family="solvable", num_variables=4, lengths=12, samples=4)
    sb.run(obeying(slip), items, name="m", working=every, data=db.path, progress=False)
    rows = db.working(db.select("m")).rows
    assert rows["variant"].str.ends_with(f"working={every}").all()
    assert set(rows["lost_at"]) == {lost_at}
    verdicts = {SUITE.follow(db.item(id), text)[0] for id, text in rows["item_id", "text"].rows()}
    assert verdicts == {"lost track" if slip else "tracked rightly"}


@pytest.mark.parametrize(
    ("lines", "verdict", "lost_at"),
    [
        (["STATE@2: a = 1; b = 2;", "STATE@4: a = 2; b = 2;"], "lost track", 4),  # true at 3
        (["STATE@4: a = 2; b = 2;", "**state@4:** a=2, b=7"], "tracked rightly", None),
        (["STATE@2: a = 1; b = 2;"], "right as far as it goes", None),
        (["It is b = 5, I mean STATE@2: a=1, b=2, STATE@4: a=2, b=7"], "tracked rightly", None),
        (["STATE@2: as before", "STATE@4: a = 2; b = 7;"], "unsure", None),
        (["STATE@2: a = 1;", "STATE@4: a = 2; b = 9;"], "unsure", None),
        (["STATE@4: a = 2; b = 7;", "STATE@5: a = 2; b = 7;"], "unsure", None),
        (["STATE@4: a = 2; b = 7;", "ANSWER: a ?= 2; b ?= 2;"], "misreported the end", None),
    ],
)
def test_the_fixed_form_is_taken_at_its_word(lines, verdict, lost_at):
    working = sb.diagnose(sb.parse("a = 1; b = 2; a = b; b = 7"), "\n".join(lines)).working
    assert (working.verdict, working.lost_at) == (verdict, lost_at)


@pytest.mark.parametrize(
    ("lines", "verdict", "line"),
    [
        (RIGHT, "tracked rightly", None),
        ([*RIGHT, "So at the end, Ann has the dark blue one."], "misreported the end", 4),
        ([*RIGHT[:2], "Bo and Cy swap: Ann: Old Man, Bo: red, Cy: blue"], "lost track", 2),
        (
            [
                *RIGHT[:2],
                "Bo and Cy swap: Ann: Old Man, Bo: red, Cy: blue",
                "Wait, no.",
                *RIGHT[2:],
            ],
            "tracked rightly",
            None,
        ),
        (
            [*RIGHT[:2], "Bo and Cy swap: Bo: red. Sorry, Bo: Old Man, Cy: red", RIGHT[3]],
            "tracked rightly",
            None,
        ),
        (
            ["A: red, B: blue, C: Old", "A: blue, B: red, C: Old", "A: blue, B: Old, C: red"],
            "right as far as it goes",
            None,
        ),
        ([RIGHT[0], RIGHT[1], RIGHT[3]], "tracked rightly", None),
        (["Ann: blue, Bo: Old Man, Cy: red", "Ann: red, Bo: blue, Cy: Old Man"], "unsure", None),
        (["ANSWER: Ann = red, Bo = red, Cy = red"], "no working", None),
        (["Ann: red", "Bo: red", "Cy: red"], "no working", None),
        (["I have no idea."], "no working", None),
        ([*RIGHT, "ANSWER: red, dark blue, The Old Man"], "misreported the end", 4),
        ([RIGHT[0], RIGHT[1].replace("Bo: red", "Bo: purple"), *RIGHT[2:]], "unsure", None),
    ],
)
def test_verdicts(lines, verdict, line):
    diagnosis = sb.diagnose(sb.parse(GAME), "\n".join(lines))
    assert (diagnosis.working.verdict, diagnosis.first_wrong_line) == (verdict, line)


NUMBERS = sb.parse("a = 10; b = 20; c = 30; a, b = b, a; b, c = c, b; a, c = c, a; a, b = b, a")


@pytest.mark.parametrize(
    "style",
    [
        "Swap {x} and {y}: since {x} is {old_x} and {y} is {old_y}, "
        "{x} becomes {new_x} and {y} becomes {new_y}.",
        "Swap {x} and {y}. Before: {x}={old_x}, {y}={old_y}. After: {x}={new_x}, {y}={new_y}.",
        "Swap {x} and {y}: {x} goes from {old_x} to {new_x}, {y} goes from {old_y} to {new_y}.",
        "Swap {x} and {y}: {x}: {old_x} --> {new_x}, {y}: {old_y} --> {new_y}",
        "Swap {x} and {y} (old {x} = {old_x}) → {x} = {new_x}, {y} = {new_y}",
        r"${x} \leftrightarrow {y} \Rightarrow {x} = {new_x},\ {y} = {new_y}$",
        "Swap {x} and {y}\nResult: {x}={new_x}, {y}={new_y}",
        "Swap {x} and {y}: {x}={new_x}, {y}=~~7~~ {new_y}. "
        "Check: a + b + c = 60, and a has 1 change.",
        "Swap {x} and {y}: {x}={new_x}, {y}=7\nOops, {y} should be {new_y}.",
    ],
)
@pytest.mark.parametrize("slip", [0, 5])
def test_old_values_and_asides_are_no_claims(style, slip):
    state, lines = {"a": 10, "b": 20, "c": 30}, ["Start: a=10, b=20, c=30"]
    for x, y in "ab", "bc", "ac", "ab":
        old = dict(state)
        state[x], state[y] = old[y] + (slip if (x, y) == ("b", "c") else 0), old[x]
        lines.append(
            style.format(x=x, y=y, old_x=old[x], old_y=old[y], new_x=state[x], new_y=state[y])
        )
    found = sb.diagnose(NUMBERS, "\n".join(lines))
    assert (found.working.verdict, found.lost_at) == (
        ("lost track", 9) if slip else ("tracked rightly", None)
    )


@pytest.mark.parametrize(
    "line",
    [
        *(
            "a = 86 + 97 = 183 ≡ {} (mod 100)",
            "a = 86 + 97 = 183, so a = {}",
            "a = 86 + 97 = 183, mod 100 is {}",
        ),
        *(
            "a is 86 plus 97, which is {}",
            "a += 97 → {}",
            "| Variable | Old | New |\n| a | 86 | {} |",
        ),
    ],
)
def test_a_sum_is_no_claim_until_it_is_reduced(line):
    trace = sb.parse("a <- 86; b <- 5; a <- (a + 97) mod 100; b <- (b + 1) mod 100;")
    for value, verdict in (83, "tracked rightly"), (183, "lost track"):
        text = f"Start: a = 86, b = 5\n{line.format(value)}\nb = 5 + 1 = 6"
        assert sb.diagnose(trace, text).working.verdict == verdict


def test_right_lines_are_not_blamed_for_gaps_or_miscounts():
    for trace, format, rng in cases(18, [100]):
        lines = write(rng.choice(STYLES), trace.render(format), states_with_slip(trace))
        cut = rng.randrange(4, len(lines) - 2)
        gapped = [line for _, line in lines[:cut] + lines[cut + rng.choice([1, 2, 7]) :]]
        if "###" not in gapped[1]:  # a block with its middle cut out is no right state
            assert sb.diagnose(trace, "\n".join(gapped), format).first_wrong_line is None
        rendering = trace.render(format)
        states = {
            at: line.partition(":")[2]
            for at, line in write("numbered states", rendering, states_with_slip(trace))
        }
        miscounted = [
            f"After {at + rng.randint(-3, 3)} steps:{states[at]}" for at in range(20, 100, 15)
        ]
        assert sb.diagnose(trace, "\n".join(miscounted), format).first_wrong_line is None


def test_shell_games_parse():
    trace = sb.parse(GAME + '\nAnn, Bo, Cy = Bo, Cy, Ann  # "a; turn"\nTMP = "x; y"')
    assert dict(zip(trace.render().answer_names, trace.render().answer(), strict=True)) == {
        "Ann": "The Old Man",
        "Bo": "dark blue",
        "Cy": "red",
        "TMP": "x; y",
    }
    with pytest.raises(sb.InputError, match='write "red"'):
        sb.parse("Ann = red")
    with pytest.raises(sb.InputError, match="no increment"):
        sb.parse("a = 1; b = a; b = (b + 1) % 5").prompt("ruler")


def shuffled_objects(reference, name):
    with gzip.open(reference / "outside/shuffled_objects" / name, "rt") as file:
        for row in map(json.loads, file):
            lines = [f"{person} = {json.dumps(thing)}" for person, thing in row["start"].items()]
            yield (
                row,
                sb.parse("\n".join(lines + [f"{a}, {b} = {b}, {a}" for a, b in row["swaps"]])),
            )


def test_agreement_with_big_bench_mistakes_labels(reference):
    agreed = sum(
        check_working(trace.render(), "\n".join(row["steps"])).first_wrong_line
        == row["mistake_index"]
        for row, trace in shuffled_objects(reference, "palm2_labelled.jsonl.gz")
    )
    assert agreed >= 135


def test_slips_in_real_replies_are_found_in_their_own_step(reference):
    rows = pl.read_ndjson(
        reference / "outside/cube_rotations/replies.jsonl", infer_schema_length=None
    )
    outcomes = collections.Counter()
    for row in rows.filter(pl.col("label") != "untidy").iter_rows(named=True):
        trace = sb.parse(row["program"])
        working = check_working(trace.render(), row["reply"])
        move = working.lost_at and move_of(trace, 6, working)
        is_blamed = working.first_wrong_line is not None
        outcomes[row["label"], is_blamed and (move == row["first_wrong_rotation"] or "other")] += 1
    assert outcomes["flawless", False] == 19
    assert outcomes["slipped", True] >= 165 and outcomes["slipped", "other"] <= 1


def test_some_of_davincis_wrong_answers_were_tracked_flawlessly(reference):
    rows = shuffled_objects(reference, "davinci_replies.jsonl.gz")
    verdicts = [
        check_working(trace.render(), row["reply"]).verdict
        for row, trace in rows
        if not row["correct"]
    ]
    assert (
        len(verdicts) == 116
        and 20 <= verdicts.count("tracked rightly") + verdicts.count("misreported the end") <= 26
    )
