"""The manual's `sh` and `python` blocks run in a new workspace, and print what they promise."""

import os
import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from conftest import ROOT

from statebench_lite.report.workspace import lay_out

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run_and_links_lead_somewhere(page, tmp_path):
    text = page.read_text()
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", own).replace(" ", "-") for own in headings]
    lay_out(tmp_path)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    }
    for language, command in ("sh", ["bash", "-euc"]), ("python", [sys.executable, "-c"]):
        if code := "\n".join(re.findall(rf"```{language}\n(.*?)```", text, re.S)):
            done = subprocess.run(
                [*command, code], cwd=tmp_path, env=environment, capture_output=True, text=True
            )
            assert done.returncode == 0 and "warning" not in done.stderr.lower(), done.stderr
            promised = re.findall(r"# prints: (.*)", code)
            assert promised and [words for words in promised if words not in done.stdout] == [], (
                done.stdout
            )


def test_the_readmes_findings_are_the_figures_numbers():
    def plotted(figure, column="accuracy", **point):
        return pl.read_csv(ROOT / "figures" / f"{figure}.csv").filter(**point)[column].item()

    flips, plain = (
        plotted("fig3", family="periodic", architecture=f"GDN{x}", x=1024) for x in "±+"
    )
    own, exact = (
        plotted("inside-corrections", change=x, x=8192) for x in ("None", "One exact reflection")
    )
    smol = {"model": "hf/HuggingFaceTB/SmolLM2-135M", "x": 64}
    recall, swaps = (
        plotted("accuracy-by-length", family=family, **smol) for family in ("r-trivial", "periodic")
    )
    held = {"fit": "with the other two held"}
    size, updates, tokens = (
        plotted("locodiff-odds", "odds_ratio", term=x, **held)
        for x in ("Size of the file", "Commits", "Prompt tokens")
    )
    said = " ".join((ROOT / "README.md").read_text().split())
    assert f"on {flips:.0%} of General finite traces at 1,024" in said
    assert f"GDN+, which may not, on {plain:.0%}" in said
    floor = plotted("fig3", "shortcut", family="periodic", architecture="GDN±", x=1024)
    slots, drifting = (plotted("any-length", architecture=x, x=64_000) for x in ("Slots", "GDN±"))
    floors = [
        plotted("accuracy-by-length", "shortcut", family=x, **smol)
        for x in ("r-trivial", "periodic")
    ]
    assert f"tracks nothing gets {floor:.0%}" in said
    assert f"on {slots:.0%} of those traces at 64,000, where GDN± has {drifting:.0%}" in said
    assert plotted("slots-proofs", "proved", task="General finite") == 3
    assert "track nothing get {:.0%} and {:.0%}".format(*floors) in said
    assert f"gets {own:.0%} of the variables right, and {exact:.0%} once" in said
    assert f"on {recall:.0%} of R-trivial traces, and on {swaps:.0%} of General finite" in said
    assert f"by {size:.2f}, doubling the updates by {updates:.2f}" in said
    assert f"doubling the prompt by {tokens:.2f}" in said
