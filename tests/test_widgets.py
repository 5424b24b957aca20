import json

import polars as pl
from oracles import write_lines

import statebench_lite as sb
from statebench_lite import widgets
from statebench_lite.suites.traces.items import item_rendering
from statebench_lite.suites.traces.rendering.formatting import BUILT_IN
from statebench_lite.widgets.reply import ReplyView

MARKUP = "<img src=x onerror=alert(1)>"


def test_the_trace_explorer_stays_small_and_recreates_its_view():
    explorer = widgets.TraceExplorer(
        length=64_000, step=40_000, follow=2, filler_proportion=0.9, filler_distraction="hard"
    )
    count = sb.traces(13, 8, 64_000)["periodic"].depends_on(2).sum()
    assert f"depends on {count:,} of 64,009" in explorer.dependence.value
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
        box = explorer.children[1].children[isinstance(explorer, widgets.TraceExplorer)].children[1]
        before = explorer.chart.spec
        for refused in 1, -5, 10**9:
            box.value = refused
            assert f"not {refused:,}" in explorer.notice.value and not explorer.is_refused
            assert (box.value, explorer.length.value, explorer.chart.spec) == (16, 16, before)
            assert refused not in explorer.length.options
        box.value = 21
        assert explorer.length.value == 21 and not explorer.notice.value
        assert explorer.chart.spec != before
    explorer = widgets.TraceExplorer(format="ruler")
    explorer.family.value = "solvable"
    assert "statebench-refused" in explorer._dom_classes
    explorer.family.value = "aperiodic"
    assert "statebench-refused" not in explorer._dom_classes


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
        assert view.follow.label == item.answer_names[register]
        marks = view.braid.spec["datasets"]["marks"]
        lit = {x["step"] - 1 for x in marks if x["mark"] in ("copy", "literal") and x["lit"]}
        assert lit == set(rendering.trace.depends_on(register).nonzero()[0])
        view.follow.value = 0


def test_every_format_draws_or_says_why_not():
    explorer = widgets.TraceExplorer(family="solvable")
    for format in BUILT_IN:
        explorer.format.value = format
        assert ("cannot express" in explorer.notice.value) != format.endswith("modular")
    explorer.family.value = "periodic"
    assert not explorer.notice.value and "magic number" in explorer.statements.value
    assert "spare" in widgets.TraceExplorer(sb.parse("x = 1; spare = x")).statements.value


def test_the_results_explorer_drills_down_and_shows_text_as_text(db, tmp_path):
    assert "no results yet" in widgets.ResultsExplorer(db).chart.content
    (item,) = sb.items("release", family="periodic", num_variables=4, lengths=64, samples=1)
    rendering = item_rendering(item)
    response = f"{MARKUP} {rendering.completion(rendering.trace.states()[-4])}"
    db.load(
        write_lines(
            tmp_path / "r.jsonl",
            [{"model": MARKUP + "'", "item_id": item.item_id, "response": response}],
        )
    )
    explorer = widgets.ResultsExplorer(db)
    explorer.point.index = 1
    assert (
        "stopped early" in explorer.detail.value
        and "&lt;img" in explorer.detail.value
        and "<img" not in explorer.detail.value
    )
    assert '"suspect", "x"' in explorer.braid.content
    explorer.pickers["family"].value = []
    assert "No results match" in explorer.chart.content and not explorer.detail.value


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


def test_a_pasted_program_is_shown_whole_or_refused_and_its_line_opens_it_again():
    trace = sb.parse("a = 1; b = 2; a = (a + 3) % 100; b = a")
    explorer = widgets.TraceExplorer(trace)
    assert eval(explorer.code())._own.program.tolist() == trace.program.tolist()
    for format in BUILT_IN:
        explorer.format.value = format
        assert bool(explorer.notice.value) != format.endswith("modular")


def test_the_trace_explorer_follows_tmp_and_explains_soluble(db):
    sb.run("baseline/slip-0", sb.items("traces", lengths=8, samples=3), data=db.path)
    explorer = widgets.TraceExplorer(follow="TMP", format="integer-code", db=db)
    for count in 12, 3:
        explorer.num_variables.value = count
        assert "The final value of TMP " in explorer.dependence.value
    assert "spare register, TMP" in explorer.dependence.value
    assert "counts values from 0" in explorer.statements.value
    assert "slip-0*" in explorer.models.value and "100%" in explorer.models.value
    explorer.length.value = 64_000
    assert "slip-0" not in explorer.models.value


def test_the_results_explorer_compares_searches_saves_and_notices_loads(db, tmp_path):
    items = sb.items(
        "traces", family=["r-trivial", "periodic"], lengths=[8, 64], samples=60, resets=0
    )
    for rule in "slip-0", "first-value":
        sb.run(f"baseline/{rule}", items, data=db.path, mode="generate")
    explorer = widgets.ResultsExplorer(db)
    assert explorer.selection().height == 480
    explorer.first.value, explorer.second.value = "baseline/slip-0", "baseline/first-value"
    wrong = db.sql("select count(*) from results where not correct").item()
    assert f"{2 * wrong} replies, of which the first 200 are listed" in explorer.count.value
    explorer.second.value, explorer.search.value = None, items[5].item_id.upper()
    assert len(explorer.reply.options) == 2
    explorer.family.value = "periodic"
    assert pl.read_csv(explorer.save(tmp_path / "mine.csv"))["family"].to_list() == ["periodic"] * 4

    many = [
        {"model": f"m{at}", "family": "periodic", "length": 8, "n": 50, "correct": at}
        for at in range(40)
    ]
    db.load(write_lines(tmp_path / "many.jsonl", many), mode="generate")
    explorer._clicked({})
    assert explorer.table["model"].n_unique() == 42 and not explorer.notice.value


def test_the_automaton_explorer_says_which_board_it_draws():
    (frozen,) = sb.items("automata", family="LIFE", samples=1)
    explorer = widgets.AutomatonExplorer(reply="\n".join(frozen.answer))
    assert (
        "not a board of the frozen" in explorer.about.value
        and "Choose the frozen set" in explorer.verdict.value
    )
    explorer.item_id.value = frozen.item_id
    assert "7 of 7" in explorer.verdict.value and frozen.prompt[:40] in explorer.prompt.value


def test_a_storys_places_keep_their_colours():
    explorer, specs = widgets.StoryExplorer(length=48), set()
    for step in range(0, 49, 8):
        explorer.step.value = step
        specs.add(repr(json.loads(explorer.chart.content)["spec"]))
    assert len(specs) == 1
