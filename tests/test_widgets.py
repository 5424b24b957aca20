import pytest
from conftest import ROOT
from oracles import write_lines
from servers import chromium, control, lab_page, nudge, redrawn, run_notebook

import statebench_lite as sb
from statebench_lite import charts, widgets
from statebench_lite.suites.traces.formatting import BUILT_IN
from statebench_lite.workspace import lay_out

MARKUP = "<img src=x onerror=alert(1)>"


def test_the_trace_explorer_stays_small_and_recreates_its_view():
    explorer = widgets.TraceExplorer(
        length=64_000, step=40_000, follow=2, filler_proportion=0.9, filler_distraction="hard"
    )
    count = sb.traces(13, 8, 64_000)["periodic"].depends_on(2).sum()
    assert f"depends on {count:,} of 64,009" in explorer.dependence.value
    assert sum(map(len, explorer.chart.spec["datasets"].values())) < 600 and len(explorer.prompt.value) < 30_000
    explorer.num_variables.value, explorer.length.value = 3, 16
    again = eval(explorer.code())
    assert (again.chart.spec, again.statements.value, again.prompt.value) == (
        explorer.chart.spec,
        explorer.statements.value,
        explorer.prompt.value,
    )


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
    rendering = sb.suites.traces.items.item_rendering(item)
    response = f"{MARKUP} {rendering.completion(rendering.trace.states()[-4])}"
    db.load(write_lines(tmp_path / "r.jsonl", [{"model": MARKUP + "'", "item_id": item.item_id, "response": response}]))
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
    assert [(cell["row"], cell["column"]) for cell in explorer.chart.spec["datasets"]["cells"] if cell["wrong"]] == [
        (1, 1)
    ]
    assert "one flipped cell: row 1, column 1" in explorer.verdict.value


def test_a_model_keeps_its_colour():
    assert charts.colour_of("hf/a/b") == charts.colour_of("a/b") and charts.colour_of(
        "GDN± [periodic]"
    ) == charts.colour_of("GDN±")


def test_in_a_real_browser(tmp_path):
    pytest.importorskip("playwright")
    if not chromium():
        pytest.skip("Chromium is not on the PATH")
    assert (ROOT / "notebooks").is_dir() and lay_out(tmp_path)[0]

    def choose(label, option):
        return lambda: control(page, label).locator("select").select_option(label=option)

    def check_nothing_raised():
        page.screenshot(path=tmp_path / f"{page.title()[:2]}.png")  # for a person to look at
        assert page.locator("[data-mime-type='application/vnd.jupyter.stderr'], .jp-mod-error").count() == 0
        assert not page.errors and "could not be drawn" not in page.content().replace("`The chart could not", "")

    with lab_page(tmp_path) as page:
        run_notebook(page)
        for label in "Step", "Length", "Variables", "Seed":
            redrawn(page, nudge(page, label))
        redrawn(page, nudge(page, "Values", "ArrowLeft"))
        for label, option in ("Family", "Aperiodic"), ("Follow", "b"), ("Format", "cube-painting"):
            redrawn(page, choose(label, option))
        nudge(page, "Filler")()
        page.wait_for_selector("pre:has-text('filler_proportion=0.05')")
        redrawn(page, lambda: page.locator(".widget-play button").first.click())
        check_nothing_raised()

        run_notebook(page, "05-results-explorer.ipynb")
        redrawn(page, nudge(page, "Length"))
        redrawn(page, choose("Families", "General finite"))
        page.locator(".statebench-chart .mark-symbol.role-mark path").first.dispatch_event("click")
        page.wait_for_selector("b:text('Single mistakes that give this reply')")
        check_nothing_raised()
        redrawn(page, choose("Metric", "Per variable or row"))

        run_notebook(page, "15-stories.ipynb")
        for label, key in ("Event", "ArrowLeft"), ("Story", "ArrowRight"), ("Events", "ArrowRight"):
            redrawn(page, nudge(page, label, key))
        check_nothing_raised()

        run_notebook(page, "16-automata.ipynb")
        for label, key in ("Step", "ArrowLeft"), ("Board", "ArrowRight"):
            redrawn(page, nudge(page, label, key))
        control(page, "Sort by").scroll_into_view_if_needed()
        page.wait_for_function("document.querySelectorAll('.statebench-chart[data-version]').length == 2")
        redrawn(page, choose("Sort by", "model"), chart=1)
        redrawn(page, lambda: page.get_by_role("button", name="Boards right").click(), chart=1)
        check_nothing_raised()
