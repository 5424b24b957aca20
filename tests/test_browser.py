"""The explorers in JupyterLab, in a window of 1280 by 720. Each test leaves pictures."""

import pytest
from servers import chromium, control, lab_page, nudge, redrawn, run_notebook, set_theme

from statebench_lite.report.workspace import lay_out

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.skipif(not chromium(), reason="Chromium is not on the PATH")
ON_SCREEN = """() => {
    const [own, room] = [".statebench-explorer", ".jp-WindowedPanel-outer"].map(
        (name) => document.querySelector(name).getBoundingClientRect());
    return own.top >= room.top - 1 && own.bottom <= room.bottom + 1;
}"""
# Figures and explorers that would not fit the notebook's pane in such a window.
TOO_LARGE = """() => [...document.querySelectorAll(".jp-RenderedVegaCommon5, .statebench-explorer")]
    .filter((own) => own.scrollWidth > own.clientWidth + 1 || own.scrollHeight > 590)
    .map((own) => `${own.scrollWidth} of ${own.clientWidth} wide, ${own.scrollHeight} high`)"""
# Every chart has a white ground, whatever the theme.
PALE_TEXTS = """selector => [...document.querySelectorAll(`${selector} text`)]
    .filter((text) => text.textContent)
    .filter((text) => getComputedStyle(text).fill.match(/\\d+/g).slice(0, 3).every((x) => x > 200))
    .map((text) => text.textContent)"""


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    lay_out(folder := tmp_path_factory.mktemp("lab"))
    with lab_page(folder) as page:
        page.folder = folder
        yield page


def choose(page, label, option):
    return lambda: control(page, label).locator("select").select_option(label=option)


def open_tab(page, title):
    page.locator(".statebench-explorer .lm-TabBar-tab", has_text=title).first.click()


def check(page, picture):
    page.screenshot(path=page.folder / f"{picture}.png")
    stderr = page.locator("[data-mime-type='application/vnd.jupyter.stderr'], .jp-mod-error")
    lines = "\n".join(stderr.all_text_contents()).splitlines()
    assert [line for line in lines if line and not line.startswith("warning:")] == []  # of a run
    assert not page.errors
    assert page.locator(".statebench-chart", has_text="could not be drawn").count() == 0
    assert page.evaluate(PALE_TEXTS, ".statebench-chart") == []
    assert page.evaluate(TOO_LARGE) == []


def test_the_trace_explorer(page):
    run_notebook(page)
    page.wait_for_function(ON_SCREEN)
    page.locator(".statebench-explorer").screenshot(path=page.folder / "explorer.png")  # for docs/
    for label in "Step", "Length", "Variables", "Seed":
        redrawn(page, nudge(page, label))
    redrawn(page, choose(page, "Follow", "b"))
    check(page, "start")
    for label in "Values", "Family":
        redrawn(page, nudge(page, label, "ArrowLeft"))
    redrawn(page, nudge(page, "Family"))
    for box, typed in zip(
        page.locator(".statebench-explorer input[type=number]").all(), ("300", "4242"), strict=True
    ):
        redrawn(page, lambda box=box, typed=typed: (box.fill(typed), box.press("Enter")))
        expect(box).to_have_value(typed)
    redrawn(page, nudge(page, "Variables", "End"))
    redrawn(page, choose(page, "Format", "cube-painting"))
    check(page, "widest")
    assert page.evaluate(ON_SCREEN)
    assert page.locator(".widget-tab-contents").evaluate(
        "own => own.scrollHeight <= own.clientHeight"
    )
    page.set_viewport_size({"width": 1200, "height": 600})  # where the controls need more rows
    page.locator(".statebench-explorer").evaluate("own => own.scrollIntoView({ block: 'start' })")
    page.wait_for_function(ON_SCREEN)
    page.set_viewport_size({"width": 1280, "height": 720})
    length = page.locator(".statebench-explorer input[type=number]").first
    for refused, said in ("1", "1"), ("1", "1"), ("-7", "-7"), ("99999999", "99,999,999"):
        length.fill(refused)
        length.press("Enter")
        page.wait_for_selector(f".statebench-explorer div:text-matches('3 and .*, not {said}$')")
        expect(length).to_have_value("300")
    set_theme(page, "Dark")
    open_tab(page, "Statements")
    check(page, "statements")
    open_tab(page, "Prompt")
    nudge(page, "Filler")()
    page.wait_for_selector("pre:text-matches('length=300.*seed=4242.*filler_proportion=0.05')")

    page.evaluate("jupyterapp.commands.execute('docmanager:save')")
    hint = page.get_by_text("Run this cell to use the TraceExplorer")
    assert not hint.is_visible()
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    hint.wait_for()
    page.screenshot(path=page.folder / "restarted.png")
    assert page.locator(".jupyter-widgets-disconnected:visible").count() == 0
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    page.reload()
    page.wait_for_selector(".jp-Notebook .jp-Cell")
    page.evaluate("jupyterapp.shell.currentWidget.content.scrollToItem(99, 'end')")
    page.wait_for_selector("text=Run this cell to use the TraceExplorer")
    page.wait_for_timeout(2000)
    page.screenshot(path=page.folder / "reopened.png")
    assert not page.get_by_text("model not found").is_visible()


def test_the_results_explorer(page):
    run_notebook(page, "05-results-explorer.ipynb")
    page.wait_for_function(ON_SCREEN)
    check(page, "curves")
    set_theme(page, "Dark")
    nudge(page, "Length")()  # past a length that only other models have
    redrawn(page, nudge(page, "Length"))
    redrawn(page, nudge(page, "Family", "End"))
    check(page, "family")
    points = page.locator(".statebench-chart .mark-symbol.role-mark path[aria-label*=SmolLM2]")
    points.first.dispatch_event("click")
    page.wait_for_selector("b:text('Single mistakes that give this reply')")
    check(page, "replies")
    open_tab(page, "Braid")
    page.wait_for_function(
        "document.querySelectorAll('.statebench-chart[data-version]').length == 2"
    )
    redrawn(page, nudge(page, "Step", "Home"), chart=1)
    check(page, "braid")
    open_tab(page, "Save")
    page.locator(".statebench-explorer").get_by_role("button", name="Save").click()
    page.wait_for_selector("span:text('Saved')")
    assert "General finite" in (page.folder / "notebooks/results.svg").read_text()
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    page.get_by_text("Run this cell to use the ResultsExplorer").wait_for()
    page.screenshot(path=page.folder / "shut-down.png")
    assert not control(page, "Family").is_visible()


def test_the_other_explorers_in_the_dark(page):
    page.set_viewport_size(
        {"width": 1280, "height": 2400}
    )  # JupyterLab draws only the cells that are in view
    run_notebook(page, "13-stories.ipynb")
    set_theme(page, "Dark")
    for label, key in ("Event", "ArrowLeft"), ("Story", "ArrowRight"), ("Events", "ArrowRight"):
        redrawn(page, nudge(page, label, key))
    check(page, "stories")

    run_notebook(page, "14-automata.ipynb")
    for label, key in ("Step", "ArrowLeft"), ("Board", "ArrowRight"):
        redrawn(page, nudge(page, label, key))
    control(page, "Sort by").scroll_into_view_if_needed()
    page.wait_for_function(
        "document.querySelectorAll('.statebench-chart[data-version]').length == 2"
    )
    redrawn(page, choose(page, "Sort by", "model"), chart=1)
    redrawn(page, lambda: page.get_by_label("Reverse").click(), chart=1)
    redrawn(page, lambda: page.get_by_role("button", name="Boards right").click(), chart=1)
    check(page, "automata")

    run_notebook(page, "07-mistakes.ipynb")
    redrawn(page, nudge(page, "Step", "ArrowLeft"))
    check(page, "mistakes")
