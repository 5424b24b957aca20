import json
import os
import random
import re
import subprocess
import sys
import time

import nbformat
import papermill
import pytest
from conftest import COMMAND, ROOT

import statebench_lite as sb
from statebench_lite.report import written
from statebench_lite.report.rebuild import gallery, rebuild
from statebench_lite.report.rebuild.manifest import read_manifest, selected, typed
from statebench_lite.report.rebuild.runner import Target
from statebench_lite.report.workspace import lay_out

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


PAPER = """
import pathlib
import polars as pl
from statebench_lite import charts, report

report.save_to(output)
numbers = pl.DataFrame({"model": [who]})
for name in figures:
    report.figure(name, charts.message(who), numbers, "A title")
if report.wanted("table-1"):
    pathlib.Path("worked").touch()
report.table("table-1", numbers)
"""


def write_notebook(root, parameters, code):
    cells = [
        nbformat.v4.new_markdown_cell("# Why?\n\nFixed prose."),
        nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]}),
        nbformat.v4.new_code_cell(code.strip()),
    ]
    for folder in "notebooks", "figures":
        (root / folder).mkdir(exist_ok=True)
    notebook = nbformat.v4.new_notebook(cells=cells, metadata={"language_info": {"name": "python"}})
    nbformat.write(notebook, root / "notebooks/n.ipynb")


@pytest.fixture
def workspace(tmp_path):
    write_notebook(tmp_path, "name = ''\nsize = 1\nflag = True\nlabel = 'x'\npause = 0", WRITE)
    entry = '[{0}]\nnotebook = "n.ipynb"\nparameters = {{ name = "{0}" }}\noutputs = ["{0}"]\n'
    (tmp_path / "figures/figures.toml").write_text(entry.format("a") + entry.format("b"))
    return tmp_path / "figures"


@pytest.fixture
def figures(tmp_path, monkeypatch, capsys):
    """Rebuilds from this process, and returns what was printed."""
    monkeypatch.chdir(tmp_path)

    def run(*names, succeeds=True, formats=(), data=None, **parameters):
        own = {
            x: parameters.pop(x) for x in ("style", "out", "overwrite", "each") if x in parameters
        }
        built = rebuild(list(names), parameters, list(formats), False, 1, data, **own)
        printed = "".join(capsys.readouterr())
        assert built == succeeds, printed
        return printed

    return run


def test_rebuilding_overrides_and_failures(figures, workspace):
    assert "2 built" in figures() and "2 up to date" in figures()
    assert "figures.toml overrides the notebook with name = a" in figures(
        "a", label="0012", flag="false"
    )
    assert (workspace / "a.csv").read_text() == "(1, False, '0012')"
    for parameters, message in ({"size": "big"}, "whole number"), ({"sise": "2"}, "mean 'size'"):
        with pytest.raises(sb.InputError, match=message):
            figures(**parameters)
    with pytest.raises(sb.InputError, match="unknown figure 'fig3'"):
        figures("fig3")

    manifest = workspace / "figures.toml"
    text = manifest.read_text().replace('name = "a"', 'name = "a", size = 99')
    manifest.write_text(text.replace('name = "b"', 'name = "b", size = 2'))
    message = figures(succeeds=False)
    assert "n.ipynb failed at cell 3" in message and "too big" in message and "1 built" in message
    assert (workspace / "a.csv").read_text() == "(1, False, '0012')"
    assert (workspace / "b.csv").read_text().startswith("(2,")
    assert "![a](a.svg)" in (workspace / "README.md").read_text()


def test_the_name_paper_builds_the_report_and_a_figures_name_one_figure():
    entries = read_manifest(ROOT)
    made = {name for entry in selected(entries, ["paper"], {}, {}) for name in entry.expected([])}
    assert made >= {"table-1.csv", "findings.csv", *(f"fig{n}.svg" for n in range(1, 11))}
    for label, files in ("FIG1", ["fig1.svg", "fig1.csv"]), ("table1", ["table-1.csv"]):
        assert [entry.expected([]) for entry in selected(entries, [label], {}, {})] == [files]
    with pytest.raises(sb.InputError, match="unknown figure 'fig'"):
        selected(entries, ["fig"], {}, {})


def test_a_rebuild_overwrites_only_what_it_wrote(figures, workspace, tmp_path, monkeypatch):
    def on_another_drive(*_):
        raise ValueError("path is on mount 'C:', start on mount 'D:'")

    monkeypatch.setattr(gallery, "relpath", on_another_drive)
    (paper := tmp_path / "paper").mkdir()
    theirs = [paper / name for name in ("README.md", "a.pdf", "b.csv")]
    for path in theirs:
        path.write_text("mine")
    said = figures(out=paper, succeeds=False)
    assert "holds b.csv, which" in said and "1 built" in said and not (paper / "b.svg").exists()
    assert "![a](a.svg)" in (paper / "gallery.md").read_text() and "gallery.md" in said
    assert [path.read_text() for path in theirs] == ["mine"] * 3
    figures(out=paper, overwrite=True)
    assert [path.read_text() == "mine" for path in theirs] == [True, True, False]


def test_no_order_of_writes_and_edits_loses_an_edit(tmp_path):
    rng, ours, names = random.Random(0), {}, ["a.csv", "a b.svg", "README.md"]
    refusals = 0
    for step in range(150):
        path = tmp_path / rng.choice(names)
        if (action := rng.random()) < 0.15:
            path.write_bytes(b"edit %d" % step)
        elif action < 0.4:
            path.unlink(missing_ok=True)
        elif action < 0.5 and path.exists():  # as git does on Windows
            path.write_bytes(path.read_bytes().replace(b"\r", b"").replace(b"\n", b"\r\n"))
        before = {x.name: x.read_bytes() for x in tmp_path.glob("[!.]*")}
        ours = dict.fromkeys(rng.sample(names, 2), b"ours\n%d" % step)
        if any(before.get(name, b"").startswith(b"edit") for name in ours):
            with pytest.raises(sb.InputError, match="did not write"):
                written.write(tmp_path, ours)
            ours, refusals = {}, refusals + 1
        else:
            written.write(tmp_path, ours)
        assert {x.name: x.read_bytes() for x in tmp_path.glob("[!.]*")} == before | ours
    assert 20 < refusals < 130


def test_one_figure_is_built_alone_and_with_the_notebooks_own_parameters(figures, tmp_path):
    def present():
        return {path.name for path in folder.glob("[!.]*")} - {"README.md", "figures.toml"}

    folder = tmp_path / "figures"
    write_notebook(tmp_path, "figures = ['fig1', 'fig10']\nwho = 'one'\noutput = ''", PAPER)
    (folder / "figures.toml").write_text(
        '[paper]\nnotebook = "n.ipynb"\noutputs = ["fig1", "fig10"]\ntables = ["table-1"]'
    )
    figures("fig1")
    assert present() == {"fig1.svg", "fig1.csv"} and not (tmp_path / "worked").exists()

    assert "it also made unlisted" in figures("paper", figures="fig1,fig10,unlisted")
    assert present() >= {"fig10.svg", "unlisted.svg", "table-1.csv"} and len(present()) == 7
    assert "1 up to date" in figures("fig10", "table1", figures="fig1,fig10,unlisted")

    write_notebook(tmp_path, "figures = ['fig1']\nwho = 't' + 'wo'\noutput = 'mine'", PAPER)
    (tmp_path / "style.toml").write_text('labels = { two = "Ours", tow = "Theirs" }')
    said = figures("table1", "fig10", "fig1", succeeds=False)
    assert "did not make fig10. Do its parameters" in said
    said = figures("fig1", "table1", formats=["tex"], style="style.toml")
    assert "`output` is not used" in said and "the style names tow, which" in said
    for name in "fig1.svg", "fig1.csv", "fig1.tex", "table-1.csv", "table-1.tex":
        assert "Ours" in (folder / name).read_text()
    assert (folder / "fig10.csv").read_text() == "model\none\n"


def test_without_a_workspace_the_shipped_notebooks_draw_the_shipped_runs(figures, tmp_path):
    assert "statebench-lite init" in figures("compare")
    assert "SmolLM2-135M" in (tmp_path / "figures/two-models.svg").read_text()
    assert [path.name for path in tmp_path.iterdir()] == ["figures"]


def test_the_gallery_lists_groups_in_order_and_links_to_each_heading(workspace):
    groups = {"a": "", "b": "Yours, first", "c": "Later", "d": "Yours, first"}
    entry = '[{0}]\nnotebook = "n.ipynb"\noutputs = ["{0}"]\ngroup = {1}\n'
    manifest = "".join(entry.format(name, json.dumps(group)) for name, group in groups.items())
    (workspace / "figures.toml").write_text(manifest.replace('group = ""', ""))
    for name in groups:
        written.write(workspace, {f"{name}.svg": b""})
    target = Target(workspace.parent, workspace, workspace, [], None)
    text = gallery.write_gallery(target, read_manifest(workspace.parent)).read_text()
    assert re.findall(r"!\[(.)\]", text) == ["b", "d", "c", "a"]
    anchors = ["yours-first", "why", "later", "why-1", "other-figures", "why-2"]
    assert re.findall(r"\(#(.*?)\)", text) == anchors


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
    assert typed("k", "[1, 2]", [8]) == typed("k", "1,2", [8]) == [1, 2]
    assert typed("k", '["a", "01"]', []) == ["a", "01"]


def test_two_entries_may_not_write_one_file(figures, workspace):
    manifest = workspace / "figures.toml"
    manifest.write_text(manifest.read_text().replace('outputs = ["b"]', 'outputs = ["A"]'))
    with pytest.raises(sb.InputError, match="would both write"):
        figures()


def test_a_batch_for_a_paper_leaves_the_shipped_figures_alone(figures, tmp_path):
    lay_out(tmp_path)
    options = {"each": {"models": "gpt-5,claude-opus-4.1"}, "style": "paper", "out": "paper"}
    assert "2 built" in figures("locodiff-length", formats=["pdf", "tex"], **options)
    assert [path.name for path in (tmp_path / "figures").iterdir()] == ["figures.toml"]
    for model, other in ("gpt-5", "claude"), ("claude-opus-4.1", "gpt"):
        tex, caption, pdf = (
            tmp_path / f"paper/locodiff-length-{model}.{x}" for x in ("tex", "caption.txt", "pdf")
        )
        assert model in tex.read_text() and other not in tex.read_text()
        assert f"(models = {model})." in caption.read_text() and "LoCoDiff" in caption.read_text()
        assert float(re.search(rb"/MediaBox ?\[0 0 ([\d.]+)", pdf.read_bytes())[1]) <= 7 * 72


def test_plain_papermill_writes_the_figure(tmp_path):
    command = [sys.executable, "-m", "papermill", ROOT / "notebooks/04-accuracy.ipynb", "out.ipynb"]
    command += ["-p", "output", "mine", "-p", "models", "baseline/chance"]
    environment = os.environ | {"STATEBENCH_LITE_DATA": str(ROOT / "data")}
    done = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True
    )
    assert "parameter" not in done.stderr.lower()
    assert ">chance" in (tmp_path / "mine/accuracy-by-length.svg").read_text()


def test_the_other_notebooks_run_and_leave_a_picture(first_seeds, tmp_path, monkeypatch):
    monkeypatch.setenv("STATEBENCH_LITE_DATA", str(first_seeds))
    for path in set(NOTEBOOKS) - {entry.notebook for entry in read_manifest(ROOT)}:
        executed = papermill.execute_notebook(path, tmp_path / path.name, progress_bar=False)
        outputs = (output for cell in executed.cells for output in cell.get("outputs", []))
        assert any("image/svg+xml" in output.get("data", {}) for output in outputs)


def test_init_overwrites_nothing_and_an_empty_store_says_so(cli, tmp_path):
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "notebooks/05-results-explorer.ipynb").write_text("mine")
    assert (
        "kept 1" in cli("init", ".")
        and (tmp_path / "notebooks/05-results-explorer.ipynb").read_text() == "mine"
    )
    printed = cli(
        "figures",
        "accuracy-by-length",
        "automata",
        "--data",
        "empty",
        "--formats",
        "png,pdf",
        "--jobs",
        "1",
    )
    assert "no results match in accuracy-by-length" in printed
    assert "baseline/all-zero" in (tmp_path / "figures/automata-leaderboard.csv").read_text()
    assert "Nothing to draw" in (tmp_path / "figures/accuracy-by-length.svg").read_text()
    assert (tmp_path / "figures/automata-cost.pdf").read_bytes().startswith(b"%PDF")


def test_plain_tables_draw_the_reports_figures(figures, tmp_path):
    lay_out(tmp_path)
    (tmp_path / "own.csv").write_text(
        "model,mode,family,length,n,correct\npicker,choice,periodic,4k,50,20\nwriter,generate,periodic,4k,50,9\n"
    )
    sb.open(tmp_path / "own").load(tmp_path / "own.csv")
    written.write(tmp_path / "figures", {"fig5.png": b"from an earlier rebuild"})
    figures("accuracy-by-length", "fig5", "fig6", data="own")
    for name, model in ("accuracy-by-length", "writer"), ("fig5", "picker"), ("fig6", "writer"):
        assert f">{model}" in (tmp_path / f"figures/{name}.svg").read_text()
    assert (tmp_path / "figures/fig5.png").read_bytes().startswith(b"\x89PNG")
    said = figures("accuracy-by-length", models="piker", data="own", succeeds=False)
    assert "Did you mean 'picker'" in said


def test_the_authors_files_draw_the_reports_figures(figures, tmp_path, reference):
    lay_out(tmp_path)
    sb.open(tmp_path / "theirs").load(reference / "logs/made-up")
    figures("fig3", "fig5", data="theirs")
    for name in "fig3", "fig5":
        assert "imported:" in (tmp_path / f"figures/{name}.svg").read_text().lower()
