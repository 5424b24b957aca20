"""The manual's `sh` and `python` blocks run, page by page, in a new workspace, and print what their comments say."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT

from statebench_lite.workspace import lay_out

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
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, command in ("sh", ["bash", "-euc"]), ("python", [sys.executable, "-c"]):
        if code := "\n".join(re.findall(rf"```{language}\n(.*?)```", text, re.S)):
            done = subprocess.run([*command, code], cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert done.returncode == 0 and "warning" not in done.stderr.lower(), done.stderr
            promised = re.findall(r"# prints: (.*)", code)
            assert promised and [words for words in promised if words not in done.stdout] == [], done.stdout
