import os
import re
import subprocess
import sys
import time

import nbformat
import papermill
import pytest
from conftest import COMMAND, ROOT

import statebench_lite as sb
from statebench_lite.rebuild.manifest import read_manifest, typed

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
WRITE = """
import os, pathlib, time
assert "left_over" not in dir()
left_over = folder = pathlib.Path(os.environ["STATEBENCH_LITE_OUTPUT"])
(folder / f"{name}.csv").write_text(repr((size, flag, label)))
pathlib.Path("started").touch()
time.sleep(pause)
assert size < 10, "too big"
(folder / f"{name}.svg").write_text("<svg/>")
"""


@pytest.fixture
def workspace(tmp_path):
    parameters = nbformat.v4.new_code_cell(
        "name = ''\nsize = 1\nflag = True\nlabel = 'x'\npause = 0",
        metadata={"tags": ["parameters"]},
    )
    cells = [
        nbformat.v4.new_markdown_cell("# Why?"),
        parameters,
        nbformat.v4.new_code_cell(WRITE.strip()),
    ]
    for folder in "notebooks", "figures":
        (tmp_path / folder).mkdir()
    nbformat.write(
        nbformat.v4.new_notebook(cells=cells, metadata={"language_info": {"name": "python"}}),
        tmp_path / "notebooks/n.ipynb",
    )
    entries = [
        f'[{name}]\nnotebook = "n.ipynb"\nparameters = {{ name = "{name}" }}\noutputs = ["{name}"]\n'
        for name in "ab"
    ]
    (tmp_path / "figures/figures.toml").write_text("".join(entries))
    return tmp_path / "figures"


def test_rebuilding_overrides_and_failures(cli, workspace):
    assert "2 built" in cli("figures", "--jobs", "1") and "2 up to date" in cli("figures")
    cli("figures", "a", "-p", "label=0012", "-p", "flag=false")
    assert (workspace / "a.csv").read_text() == "(1, False, '0012')"
    assert "whole number" in cli("figures", "-p", "size=big", status=1)
    assert "Did you mean 'size'" in cli("figures", "-p", "sise=2", status=1)
    assert "unknown figure" in cli("figures", "c", status=1)

    manifest = workspace / "figures.toml"
    manifest.write_text(
        manifest.read_text()
        .replace('name = "a"', 'name = "a", size = 99')
        .replace('name = "b"', 'name = "b", size = 2')
    )
    message = cli("figures", "--jobs", "1", status=1)
    assert "n.ipynb failed at cell 3" in message and "too big" in message and "1 built" in message
    assert (workspace / "a.csv").read_text() == "(1, False, '0012')" and (
        workspace / "b.csv"
    ).read_text().startswith("(2,")
    assert "![a](a.svg)" in (workspace / "README.md").read_text()


def test_a_killed_rebuild_keeps_the_old_figure(cli, workspace):
    cli("figures", "a")
    (started := workspace.parent / "started").unlink()
    process = subprocess.Popen(
        [*COMMAND, "figures", "a", "-p", "pause=5", "-p", "size=2"], cwd=workspace.parent
    )
    while not started.exists() and process.poll() is None:
        time.sleep(0.05)
    assert process.poll() is None  # the notebook has written its new numbers, and has not finished
    process.kill()
    assert (workspace / "a.csv").read_text() == "(1, True, 'x')" and "1 built, 1 up to date" in cli(
        "figures"
    )


def test_lists_take_the_type_of_their_default():
    assert typed("k", "[1, 2]", [8]) == typed("k", "1,2", [8]) == [1, 2] and typed(
        "k", '["a", "01"]', []
    ) == [
        "a",
        "01",
    ]


def test_two_entries_may_not_write_one_file(cli, workspace):
    manifest = workspace / "figures.toml"
    manifest.write_text(manifest.read_text().replace('outputs = ["b"]', 'outputs = ["A"]'))
    assert "would both write" in cli("figures", status=1) and not list(workspace.glob("*.csv"))


def test_a_batch_for_a_paper_leaves_the_shipped_figures_alone(cli, tmp_path):
    cli("init", ".")
    options = "--each models=gpt-5,claude-opus-4.1 --style paper --formats pdf,tex,html --out paper --jobs 1"
    assert "2 built" in cli("figures", "locodiff", *options.split())
    assert [path.name for path in (tmp_path / "figures").iterdir()] == ["figures.toml"]
    for model, other in ("gpt-5", "claude"), ("claude-opus-4.1", "gpt"):
        tex, caption, pdf = (
            tmp_path / f"paper/locodiff-length-{model}.{x}" for x in ("tex", "caption.txt", "pdf")
        )
        assert model in tex.read_text() and other not in tex.read_text()
        assert (
            f"Parameters: models = {model}." in caption.read_text()
            and "LoCoDiff" in caption.read_text()
        )
        assert float(re.search(rb"/MediaBox ?\[0 0 ([\d.]+)", pdf.read_bytes())[1]) <= 7 * 72
    page = (tmp_path / "paper/report.html").read_text()
    assert (
        page.count("data:image/svg+xml") == 6
        and "observational" in page
        and "import polars" not in page
    )
    assert not re.search(r'src="(?!data:)', page)


def test_plain_papermill_writes_the_figure(tmp_path):
    command = [sys.executable, "-m", "papermill", ROOT / "notebooks/04-accuracy.ipynb", "out.ipynb"]
    command += ["-p", "output", "mine", "-p", "models", "baseline/chance"]
    environment = os.environ | {"STATEBENCH_LITE_DATA": str(ROOT / "data")}
    done = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True
    )
    assert "parameter" not in done.stderr.lower()
    assert "chance (baseline)" in (tmp_path / "mine/accuracy-by-length.svg").read_text()


def test_the_other_notebooks_run_and_leave_a_picture(tmp_path, monkeypatch):
    monkeypatch.setenv("STATEBENCH_LITE_DATA", str(ROOT / "data"))
    for path in set(NOTEBOOKS) - {entry.notebook for entry in read_manifest(ROOT)}:
        executed = papermill.execute_notebook(path, tmp_path / path.name, progress_bar=False)
        assert any(
            "image/svg+xml" in output.get("data", {})
            for cell in executed.cells
            for output in cell.get("outputs", [])
        )


def test_init_overwrites_nothing_and_an_empty_store_says_so(cli, tmp_path):
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "notebooks/00-start.ipynb").write_text("mine")
    assert (
        "kept 1" in cli("init", ".")
        and (tmp_path / "notebooks/00-start.ipynb").read_text() == "mine"
    )
    printed = cli(
        "figures", "accuracy", "automata", "--data", "empty", "--formats", "png,pdf", "--jobs", "1"
    )
    assert "no results match in accuracy-by-length" in printed
    assert "baseline/all-zero" in (tmp_path / "figures/automata-leaderboard.csv").read_text()
    assert "Nothing to draw" in (tmp_path / "figures/accuracy-by-length.svg").read_text()
    assert (tmp_path / "figures/automata-cost.pdf").read_bytes().startswith(b"%PDF")


def test_plain_tables_draw_the_reports_figures(cli, tmp_path):
    cli("init", ".")
    (tmp_path / "own.csv").write_text(
        "model,mode,family,length,n,correct\npicker,choice,periodic,4k,50,20\nwriter,generate,periodic,4k,50,9\n"
    )
    sb.open(tmp_path / "own").load(tmp_path / "own.csv")
    (stale := tmp_path / "figures/P1-best-format.png").write_bytes(b"from an earlier rebuild")
    cli("figures", "accuracy", "P1", "F1", "--data", "own", "--jobs", "1")
    for name, model in (
        ("accuracy-by-length", "writer"),
        ("P1-best-format", "picker"),
        ("F1-written-answers", "writer"),
    ):
        assert f"{model} (imported" in (tmp_path / f"figures/{name}.svg").read_text()
    assert stale.read_bytes().startswith(b"\x89PNG")
    assert "Did you mean 'picker'" in cli(
        "figures", "accuracy", "-p", "models=piker", "--data", "own", status=1
    )


def test_the_authors_files_draw_the_reports_figures(cli, tmp_path, reference):
    cli("init", ".")
    sb.open(tmp_path / "theirs").load(reference / "logs/made-up")
    cli("figures", "pretrained", "frontier", "claims", "--data", "theirs", "--jobs", "1")
    cli("figures", "trained", "--data", "theirs", "-p", "figures=T1,T7,T8,T9,T10,T11")
    for name in "T1-extrapolation", "T8-extrapolation-tokens", "T10-variables", "P1-best-format":
        assert "Imported" in (tmp_path / f"figures/{name}.svg").read_text()
    assert "unknown figure 'P1'" in cli(
        "figures", "trained", "--data", "theirs", "-p", "figures=P1", status=1
    )
