import html
import json
import random
import re

import pytest

import statebench_lite as sb
from statebench_lite import widgets
from statebench_lite.suites.traces.items import item_rendering
from statebench_lite.suites.traces.rendering.formatting import BUILT_IN
from statebench_lite.widgets.reply import ReplyView


@pytest.fixture(autouse=True)
def no_shipped_runs(db, monkeypatch):
    monkeypatch.setenv("STATEBENCH_LITE_DATA", str(db.path))


def lit_steps(chart):
    marks = chart.spec["datasets"]["marks"]
    return {x["step"] for x in marks if x["mark"] in ("copy", "literal", "increment") and x["lit"]}


def test_the_trace_explorer_stays_small_and_recreates_its_view():
    explorer = widgets.TraceExplorer(
        length=64_000, step=40_000, follow=2, filler_proportion=0.9, filler_distraction="hard"
    )
    count = sb.traces(13, 8, 64_000)["periodic"].depends_on(2).sum()
    assert f"depends on {count:,} of 64,009" in explorer.braid.about.value
    assert (
        sum(map(len, explorer.chart.spec["datasets"].values())) < 600
        and len(explorer.prompt.value) < 30_000
    )
    explorer.num_variables.value, explorer.length.value = 3, 16
    again = eval(explorer.code())
    assert (again.chart.spec, again.statements.value, again.prompt.value) == (
        explorer.chart.spec,
        explorer.statements.value,
        explorer.prompt.value,
    )


def test_a_refused_number_is_taken_back_and_any_other_refusal_empties_the_view():
    for explorer in widgets.TraceExplorer(length=16), widgets.StoryExplorer(length=16):
        box = explorer.length
        before = explorer.chart.spec
        for refused in 1, -5, 10**9:
            box.value = refused
            assert f"not {refused:,}" in explorer.notice.value and not explorer.is_refused
            assert (box.value, explorer.chart.spec) == (16, before)
            assert box.slider.value in (12, 16)
        box.value = 21
        assert explorer.length.value == 21 and not explorer.notice.value
        assert explorer.chart.spec != before
        box.slider.index = 0
        assert box.value == box.slider.options[0]
    explorer = widgets.TraceExplorer(format="ruler")
    explorer.family.value = "solvable"
    assert "statebench-refused" in explorer._dom_classes
    explorer.length.value = -1
    assert explorer.length.value == 8 and explorer.is_refused
    explorer.family.value = "aperiodic"
    assert "statebench-refused" not in explorer._dom_classes
    explorer = widgets.TraceExplorer(format="status-lights", num_values=5)
    explorer.num_values.value = 1000
    assert explorer.num_values.value == 5 and explorer.notice.value and not explorer.is_refused


def test_following_a_register_lights_something_until_the_step_is_dragged_away():
    rng, explorer = random.Random(0), widgets.TraceExplorer()
    explorer.follow.value = 0
    moves = {
        explorer.length: [16, 1024, 64_000],
        explorer.family: list(sb.FAMILY_LABELS),
        explorer.follow: range(8),
        explorer.seed: range(50),
    }
    for control in rng.choices(list(moves), k=30):
        control.value = rng.choice(moves[control])
        trace = sb.traces(explorer.seed.value, 8, explorer.length.value)[explorer.family.value]
        needed = set(trace.depends_on(explorer.follow.value).nonzero()[0] + 1)
        assert set() < lit_steps(explorer.chart) <= needed
        assert f"▶ {explorer.step.value:,}" in explorer.statements.value
    explorer.family.value, explorer.length.value, explorer.step.value = "aperiodic", 4096, 99
    assert explorer.step.value == 99 and "None of them is near" in explorer.braid.about.value
    assert eval(explorer.code()).step.value == 99


def test_a_wrong_reply_is_called_wrong_and_the_braid_is_lit_for_its_wrong_register(db):
    (item,) = sb.items("traces", family="periodic", num_variables=4, lengths=16, samples=1)
    rendering = item_rendering(item)
    state = rendering.trace.states()[-1].copy()
    state[2] = (state[2] + 1) % 100
    sb.run(lambda _: rendering.completion(state), [item], name="m", mode="generate", data=db.path)
    view = ReplyView()
    view.show(db.sql("select * from results").row(0, named=True))
    assert "Reply of m (wrong)" in view.detail.value and "spare register, TMP" in view.detail.value
    for register in 2, 0:
        assert view.braid.follow.label == item.answer_names[register]
        needed = rendering.trace.depends_on(register).nonzero()[0] + 1
        assert lit_steps(view.braid.chart) == set(needed)
        view.braid.follow.value = 0


def test_a_pasted_reply_shows_its_wrong_line_whole_counted_from_1_with_the_right_value():
    rng, explorer = random.Random(1), widgets.WorkingExplorer()
    explorer.program.value = "a = 11; b = 22; c = 33\na, b = b, a\nb, c = c, b\na, c = c, a"
    states = [(22, 11, 33), (22, 33, 11), (11, 33, 22)]
    for wrong in 1, 2:
        lines = ["<b>"] * rng.randrange(1, 9) + ["Start: a = 11, b = 22, c = 33"]
        for step, (a, b, c) in enumerate(states[: wrong + 1]):
            aside = "let me think about it, " * rng.randrange(20, 40)
            lines.append(
                f"Swap {step + 1}: {aside}a = {a}, b = {b}, c = {77 if step == wrong else c}"
            )
        explorer.reply.value = "\n".join(lines)
        (marked,) = re.findall('bold">(.*?)</div>', explorer.lines.value)
        assert html.unescape(marked) == f"{len(lines)} │ {lines[-1]}"
        assert re.search(rf"line {len(lines)}\b.*77.*{states[wrong][2]}", explorer.verdict.value)
        shaded = [
            x["x2"] for x in explorer.chart.spec["datasets"]["marks"] if x["mark"] == "suspect"
        ]
        assert shaded == [explorer.step.value] == [explorer.found.lost_at]
    explorer.reply.value = "<b>"
    assert "&lt;b&gt;" in explorer.lines.value
    explorer.program.value = "x < 3;\ny <- 4;"
    assert "line 1: cannot read" in explorer.notice.value and not explorer.verdict.value


def test_every_format_draws_or_says_why_not():
    explorer = widgets.TraceExplorer(family="solvable")
    for format in BUILT_IN:
        explorer.format.value = format
        assert ("cannot express" in explorer.notice.value) != format.endswith("modular")
    explorer.family.value = "periodic"
    assert not explorer.notice.value and "magic number" in explorer.statements.value
    assert "spare" in widgets.TraceExplorer(sb.parse("x = 1; spare = x")).statements.value


def test_the_automaton_explorer_marks_wrong_cells():
    (item,) = sb.items("automata", seed=7, family="LIFE", samples=1)
    rows = ["10"[int(item.answer[0][0])] + item.answer[0][1:], *item.answer[1:]]
    explorer = widgets.AutomatonExplorer(item, "\n".join(rows))
    assert [
        (cell["row"], cell["column"])
        for cell in explorer.chart.spec["datasets"]["cells"]
        if cell["wrong"]
    ] == [(1, 1)]
    assert "wrong: 6 of 7" in explorer.verdict.value
    assert "one flipped cell: row 1, column 1" in explorer.verdict.value


def test_the_line_of_code_for_a_pasted_program_gives_the_same_prompt_and_answer():
    rng, names = random.Random(2), ["x", "Ann", "TMP", "z9"]
    for values in ["3", "70", "100"], ['"red"', '"it\'s"', '"7"']:
        for _ in range(4):
            lines = [f"{name} = {rng.choice(values)}" for name in rng.sample(names, 4)]
            for first, second in (rng.sample(names, 2) for _ in range(3)):
                swap = f"{first}, {second} = {second}, {first}"
                lines.append(rng.choice([swap, swap, f"{first} = {second}"]))
            explorer = widgets.TraceExplorer(sb.parse("\n".join(lines)))
            assert eval(explorer.code()).prompt.value == explorer.prompt.value


def test_a_pasted_program_is_shown_whole_or_refused():
    explorer = widgets.TraceExplorer(sb.parse("a = 1; b = 2; a = (a + 3) % 100; b = a"))
    for format in BUILT_IN:
        explorer.format.value = format
        assert bool(explorer.notice.value) != format.endswith("modular")


def test_the_trace_explorer_follows_tmp_and_explains_soluble(db):
    sb.run("baseline/slip-0", sb.items("traces", lengths=8, samples=3), data=db.path)
    explorer = widgets.TraceExplorer(follow="TMP", format="integer-code", db=db)
    for count in 12, 3:
        explorer.num_variables.value = count
        assert "The final value of TMP " in explorer.braid.about.value
    assert "spare register, TMP" in explorer.braid.about.value
    assert "counts values from 0" in explorer.statements.value
    assert "slip-0*" in explorer.models.value and "100%" in explorer.models.value
    explorer.length.value = 64_000
    assert "slip-0" not in explorer.models.value


def test_the_automaton_explorer_says_which_board_it_draws():
    (frozen,) = sb.items("automata", family="LIFE", samples=1)
    explorer = widgets.AutomatonExplorer(reply="\n".join(frozen.answer))
    assert (
        "not a board of the frozen" in explorer.about.value
        and "Choose the frozen set" in explorer.verdict.value
    )
    explorer.item_id.value = frozen.item_id
    assert explorer.task.disabled and explorer.index.disabled
    assert "7 of 7" in explorer.verdict.value and frozen.prompt[:40] in explorer.prompt.value


def test_a_storys_places_keep_their_colours():
    explorer, specs = widgets.StoryExplorer(length=48), set()
    for step in range(0, 49, 8):
        explorer.step.value = step
        specs.add(repr(json.loads(explorer.chart.content)["spec"]))
    assert len(specs) == 1
