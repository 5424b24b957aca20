import dataclasses
import gzip
import json
import random

import polars as pl
import pytest
from conftest import ROOT
from working_styles import STYLES, states_with_slip, write

import statebench_lite as sb

FORMATS = (
    "integer-code-modular",
    "status-lights",
    "people-in-rooms",
    "spreadsheet-cells",
    "ruler",
    "cube-painting",
)
GAME = 'Ann = "red"\nBo = "dark blue"\nCy = "The Old Man"\nAnn, Bo = Bo, Ann\nBo, Cy = Cy, Bo\nAnn, Cy = Cy, Ann'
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


def measure(style, count, lengths):
    """Shares of planted slips that are found, and of flawless workings that are flagged."""
    found = planted = flagged = 0
    for trace, format, rng in cases(count, lengths):
        rendering, slip = trace.render(format), rng.randint(trace.num_registers + 1, len(trace))
        right, wrong = (
            write(style, rendering, states_with_slip(trace, at, rng)) for at in (None, slip)
        )
        working = sb.diagnose(trace, "\n".join(line for _, line in right), format).working
        flagged += working.verdict != "tracked rightly"
        differing = [
            at for at, (one, other) in enumerate(zip(right, wrong, strict=True)) if one != other
        ]
        if differing:  # otherwise the slip was overwritten before any line could show it
            diagnosis = sb.diagnose(trace, "\n".join(line for _, line in wrong), format)
            planted += 1
            found += (
                diagnosis.first_wrong_line == differing[0]
                and slip <= (diagnosis.lost_at or 0) <= wrong[differing[0]][0]
            )
    return found / planted, flagged / count


@pytest.mark.parametrize("style", STYLES)
def test_planted_slips_are_found_and_flawless_working_is_not_flagged(style):
    found, flagged = measure(style, 42, [40, 100, 256, 60, 30, 100, 80] * 5 + [4096])
    assert found >= 0.95 and flagged == 0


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
        "Swap {x} and {y}: since {x} is {old_x} and {y} is {old_y}, {x} becomes {new_x} and {y} becomes {new_y}.",
        "Swap {x} and {y}. Before: {x}={old_x}, {y}={old_y}. After: {x}={new_x}, {y}={new_y}.",
        "Swap {x} and {y}: {x} goes from {old_x} to {new_x}, {y} goes from {old_y} to {new_y}.",
        "Swap {x} and {y}: {x}: {old_x} --> {new_x}, {y}: {old_y} --> {new_y}",
        "Swap {x} and {y} (old {x} = {old_x}) → {x} = {new_x}, {y} = {new_y}",
        r"${x} \leftrightarrow {y} \Rightarrow {x} = {new_x},\ {y} = {new_y}$",
        "Swap {x} and {y}\nResult: {x}={new_x}, {y}={new_y}",
        "Swap {x} and {y}: {x}={new_x}, {y}=~~7~~ {new_y}. Check: a + b + c = 60, and a has 1 change.",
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
    for trace, format, rng in cases(60, [100]):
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
    rows = list(shuffled_objects(reference, "palm2_labelled.jsonl.gz"))
    agreed = sum(
        sb.diagnose(trace, "\n".join(row["steps"])).first_wrong_line == row["mistake_index"]
        for row, trace in rows
    )
    assert agreed >= 0.9 * len(rows)


def test_some_of_davincis_wrong_answers_were_tracked_flawlessly(reference):
    rows = shuffled_objects(reference, "davinci_replies.jsonl.gz")
    verdicts = [
        sb.diagnose(trace, row["reply"]).working.verdict
        for row, trace in rows
        if not row["correct"]
    ]
    assert (
        len(verdicts) == 116
        and 20 <= verdicts.count("tracked rightly") + verdicts.count("misreported the end") <= 26
    )


def test_a_network_that_was_never_wrong_is_on_track_and_one_that_kept_no_record_is_not():
    shipped = sb.open(ROOT / "data")
    flawless = shipped.select(
        "GDN± [r-trivial]", family="r-trivial", mode="generate", where="length = 64"
    )
    assert (
        flawless.rows["lost_at"].is_null().all()
        and flawless.with_lost_at().rows.height == flawless.rows.height > 0
    )
    assert set(shipped.working(flawless).rows["working"]) == {"tracked rightly"}

    lost = shipped.select(
        "GDN+ [periodic]", family="periodic", mode="generate", where="length = 256"
    )
    earlier = lost.rows.with_columns(variant=pl.lit("steps=1200"), lost_at=pl.lit(None, pl.Int64))
    both = dataclasses.replace(lost, rows=pl.concat([lost.rows, earlier]))
    assert both.with_lost_at().rows.equals(lost.rows)
    assert set(shipped.working(both).rows.filter(variant="steps=1200")["working"]) == {"no working"}
