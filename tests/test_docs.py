"""The manual's `sh` and `python` blocks run, page by page, in a new workspace."""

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
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    lay_out(tmp_path)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, command in ("sh", ["bash", "-euc"]), ("python", [sys.executable, "-c"]):
        if code := "\n".join(re.findall(rf"```{language}\n(.*?)```", text, re.S)):
            done = subprocess.run([*command, code], cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
