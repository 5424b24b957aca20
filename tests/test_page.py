"""The live page in Chromium, with no network, at a laptop's width and a phone's."""

import contextlib
import re

import nbformat
import pytest
from servers import chromium

from statebench_lite.report.rebuild import rebuild

NAME = "<!--<script><img src=x onerror=alert(1)>"
CELLS = [
    "# Who is best in ENTRY?\n\nRun `statebench-lite figures` to build it.",
    f"""import polars as pl
from statebench_lite import charts, report
table = pl.DataFrame(
    dict(model=model, family=family, x=x, accuracy=accuracy, n=48, shortcut=0.5)
    for model, accuracy in (("ours", 0.875), ({NAME!r}, 0.25))
    for family in ("r-trivial", "aperiodic", "solvable", "periodic")
    for x in (16, 256, 4096)
)
report.figure("ENTRY", charts.curves(table), table, "Scores of ENTRY", "</script>" + {NAME!r})""",
    "Prose of ENTRY.",
    "report.figure('ENTRY2', charts.curves(table[:ROWS]), table[:ROWS], 'More of ENTRY')",
]
POINTS = ".mark-symbol.role-mark path"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One page of three entries: one is whole, one lacks a result, and one asks for no prose."""
    folder, manifest = tmp_path_factory.mktemp("page"), ""
    for name in "notebooks", "figures":
        (folder / name).mkdir()
    for name, rows, own in ("a", 1, "primer = true"), ("b", 0, ""), ("c", 1, "prose = false"):
        kinds = [nbformat.v4.new_markdown_cell, nbformat.v4.new_code_cell] * 2
        sources = (x.replace("ENTRY", name).replace("ROWS", str(rows)) for x in CELLS)
        cells = [kind(source) for kind, source in zip(kinds, sources, strict=True)]
        metadata = {"language_info": {"name": "python"}}
        notebook = nbformat.v4.new_notebook(cells=cells, metadata=metadata)
        nbformat.write(notebook, folder / f"notebooks/{name}.ipynb")
        manifest += f'[{name}]\nnotebook = "{name}.ipynb"\n{own}\n'
    (folder / "figures/figures.toml").write_text(manifest)
    with contextlib.chdir(folder):
        assert rebuild([], {}, ["html"], False, 1, None)
    return folder


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not chromium():
        pytest.skip("Chromium is not on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium(), args=["--no-sandbox"])


def test_a_page_has_prose_only_on_what_it_shows(folder):
    page = (folder / "figures/report.html").read_text()
    found = {
        x: re.findall(rf"{x} (\w)\b", page) for x in ("best in", "Scores of", "More of", "Prose of")
    }
    assert list(map("".join, found.values())) == ["abc", "abc", "ac", "a"]
    assert "to build it" not in page and "import polars" not in page and len(page) < 8e6


@pytest.mark.parametrize("width", [1280, 375])
def test_the_charts_are_live_offline(browser, folder, width):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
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
        values = re.compile(rf"^(\w+=\d+\s*){{{count}}}$")
        expect(primer.locator(".role-mark text[font-weight=bold]")).to_have_text([values] * 4)

    figure = page.locator("figure").first
    expect(figure.locator(POINTS)).to_have_count(36)
    figure.locator(f"{POINTS}[aria-label*=ours]").first.hover()
    assert "0.875" in page.inner_text("#vg-tooltip-element.visible")
    figure.locator(".role-legend-label text", has_text=NAME).click(force=True)
    for faded in "[opacity='0.08']", "[opacity='0.08'][aria-label*=ours]":
        expect(figure.locator(POINTS + faded)).to_have_count(12)
    figure.locator("select[name=only_family]").select_option(label="Soluble")
    figure.locator("select[name=shortest]").select_option(label="256")
    expect(figure.locator(POINTS)).to_have_count(6)
    expect(figure.locator(".role-title-text text")).to_have_text(["Soluble"])
    page.screenshot(path=folder / f"{width}.png", full_page=True)
    assert not trouble
