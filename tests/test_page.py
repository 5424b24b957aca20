"""The live page in Chromium, with no network, at a laptop's width and a phone's."""

import contextlib

import nbformat
import pytest
from servers import chromium

from statebench_lite.report.rebuild import rebuild

NAME = "<!--<script><img src=x onerror=alert(1)>"
CELLS = [
    "# Who is best?\n\nAn opening.\n\nRun `statebench-lite figures` to build it.",
    f"""import polars as pl
from statebench_lite import charts, report
table = pl.DataFrame(
    dict(model=model, family=family, x=x, accuracy=accuracy, n=48)
    for model, accuracy in (("ours", 0.875), ({NAME!r}, 0.25))
    for family in ("r-trivial", "aperiodic", "solvable", "periodic")
    for x in (16, 256, 4096)
)""",
    "Prose on results that are there.",
    f"report.figure('full', charts.curves(table), table, 'Scores', '</script>' + {NAME!r})",
    "Prose on results that are missing.",
    "report.figure('none', charts.curves(table[:0]), table[:0], 'Absent')",
]
POINTS = "figure .mark-symbol.role-mark path"


def built(folder, settings):
    kinds = [nbformat.v4.new_markdown_cell, nbformat.v4.new_code_cell] * 3
    cells = [kind(source) for kind, source in zip(kinds, CELLS, strict=True)]
    for name in "notebooks", "figures":
        (folder / name).mkdir(exist_ok=True)
    notebook = nbformat.v4.new_notebook(cells=cells, metadata={"language_info": {"name": "python"}})
    nbformat.write(notebook, folder / "notebooks/n.ipynb")
    entry = f'[n]\nnotebook = "n.ipynb"\noutputs = ["full", "none"]\n{settings}'
    (folder / "figures/figures.toml").write_text(entry)
    with contextlib.chdir(folder):
        assert rebuild([], {}, ["html"], False, 1, None)
    return (folder / "figures/report.html").read_text()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    (folder / "plain.html").write_text(built(folder, "prose = false"))
    built(folder, "primer = true")
    return folder


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not chromium():
        pytest.skip("Chromium is not on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium(), args=["--no-sandbox"])


def test_a_page_has_prose_only_on_what_it_shows(folder):
    page, plain = ((folder / x).read_text() for x in ("figures/report.html", "plain.html"))
    assert "An opening" in page and "that are there" in page and len(page) < 8e6
    for text in "that are missing", "Absent", "to build it", "import polars":
        assert text not in page
    assert "Who is best?" in plain and "Scores" in plain
    assert "Prose on" not in plain and "What is state tracking?" not in plain


@pytest.mark.parametrize("width", [1280, 375])
def test_the_charts_are_live_offline(browser, folder, width):
    page = browser.new_context(viewport={"width": width, "height": 720}, offline=True).new_page()
    trouble = []
    page.on("request", lambda x: x.url.startswith("file:") or trouble.append(x.url))
    page.on("console", lambda x: x.type == "error" and trouble.append(x.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.goto((folder / "figures/report.html").as_uri())
    page.wait_for_selector("body.drawn")
    too_wide = "all => all.filter((x) => x.scrollWidth > x.clientWidth + 1).length"
    assert page.locator("html, .chart").evaluate_all(too_wide) == 0
    assert page.locator("img").count() == 0 and NAME in page.inner_text("figcaption")

    primer = page.locator(".live").first
    for step, count in ("1", 1), ("9", 4):
        primer.locator("input[type=range]").fill(step)
        states = primer.locator(".role-mark text[font-weight=bold]")
        page.wait_for_timeout(100)
        assert [text.count("=") for text in states.all_text_contents()] == [count] * 4

    points = page.locator(POINTS)
    assert points.count() == 24
    page.locator(f"{POINTS}[aria-label*=ours]").first.hover()
    assert "0.875" in page.inner_text("#vg-tooltip-element.visible")
    page.locator("figure .role-legend-label text", has_text=NAME).click(force=True)
    page.wait_for_selector(f"{POINTS}[opacity='0.08']")
    faded = page.locator(f"{POINTS}[opacity='0.08']")
    assert faded.count() == 12 == faded.and_(page.locator("[aria-label*=ours]")).count()
    page.select_option("select[name=only_family]", label="Soluble")
    page.select_option("select[name=shortest]", label="256")
    page.wait_for_function(f"document.querySelectorAll('{POINTS}').length == 4")
    assert page.locator("figure .role-title-text text").all_text_contents() == ["Soluble"]
    page.screenshot(path=folder / f"{width}.png", full_page=True)
    assert not trouble
