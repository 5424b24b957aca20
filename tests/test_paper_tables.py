"""Tables and captions as LaTeX: what they say, and that they fit an article's page."""

import random
import re
import shutil
import subprocess

import altair as alt
import polars as pl
import pytest
from conftest import ROOT

from statebench_lite import InputError, charts, report
from statebench_lite.charts.theme import spec_of
from statebench_lite.report.rebuild.manifest import read_manifest

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH")
FLOAT = r"\begin{table}\centering\input{%s}\caption{\protect\input{%s.caption}}\end{table}"


def faults(folder, names, work):
    """What LaTeX complains of, in one run over all these tables with their captions."""
    start = r"\documentclass{article}\usepackage{booktabs}\tracinglostchars=3\begin{document}"
    tables = (FLOAT % ((folder / x).as_posix(), (folder / x).as_posix()) for x in names)
    (work / "all.tex").write_text("\n\\clearpage\n".join([start, *tables, r"\end{document}"]))
    command = ["pdflatex", "-draftmode", "-halt-on-error", "all"]
    done = subprocess.run(command, cwd=work, capture_output=True, stdin=subprocess.DEVNULL)
    said = done.stdout.decode(errors="replace")
    assert done.returncode == 0, said[-800:]
    return re.findall(".{0,200}(?:Overfull|Float too large).{0,200}", said, re.S)


def saved(chart, table, path, title="T", caption=""):
    return report.Figure("t", title, caption, table, spec_of(chart)).save(path).read_text("ascii")


def rows_of(tex):
    """Each row's cells, with a star for bold."""
    plain = re.sub(r"\\textbf\{(.*?)\}", r"*\1", tex.replace(r"$\pm$", "±"))
    plain = re.sub(r"\\multicolumn.*\\itshape (.*)\}", r"\1", plain)
    return [line[:-3].split(" & ") for line in plain.splitlines() if line.endswith(r" \\")]


SCORES = pl.DataFrame(
    [
        ("mine", "periodic", 1024, 0.5, None, 0.62),
        ("GDN±", "periodic", 1024, 0.9312, 0.0249, 0.6),
        ("GDN±", "periodic", 64, 1.0, 0.0, 0.7),
        ("mine", "periodic", 64, 0.99999, 0.1, 0.7),
        ("mine", "aperiodic", 64, 0.25, None, None),
    ],
    ["model", "family", "x", "accuracy", "seed_sd", "shortcut"],
    orient="row",
)


def test_curves_become_a_row_for_each_model_and_a_column_for_each_length(tmp_path):
    tex = saved(charts.curves(SCORES), SCORES, tmp_path / "t.tex", "Figure 3: ours", "95% of a_b.")
    assert rows_of(tex) == [
        ["Length", "64"],
        ["Aperiodic"],
        ["mine", "25.0"],
        ["Length", "64", "1,024"],
        ["General finite"],
        ["GDN±", "*100.0±0.0", "*93.1±2.5"],
        ["mine", "*100.0±10.0", "50.0"],
        ["Best shortcut", "70.0", "62.0"],
    ]
    assert (tmp_path / "t.caption.tex").read_text() == "Ours. 95\\% of a\\_b.\n"
    joined = alt.hconcat(*(charts.curves(x) for x in SCORES.reverse().partition_by("family")))
    assert rows_of(saved(joined, SCORES, tmp_path / "t.tex")) == rows_of(tex)


def test_a_notebook_saves_a_table_of_layers_by_tasks(tmp_path):
    seeds = SCORES.filter(x=64).select(layer="model", task="family", mean="accuracy", sd="seed_sd")
    tex = report.table("t", seeds, rows="layer", columns="task").save(tmp_path / "t.tex")
    assert rows_of(tex.read_text()) == [
        ["", "Aperiodic", "General finite"],
        ["GDN±", "--", "*100.0±0.0"],
        ["mine", "25.0", "*100.0±10.0"],
    ]
    with pytest.raises(InputError, match="Did you mean 'layer'"):
        report.table("t", seeds, rows="layers", columns="task")


def test_a_plain_table_has_even_decimals_and_states_once_what_all_rows_share(tmp_path):
    table = pl.DataFrame({"mode": "choice", "variant": ["low", "high"], "accuracy": [0.25, 0.5]})
    tex = report.Figure("t", "", "", table).save(tmp_path / "t.tex").read_text()
    assert rows_of(tex) == [["variant", "accuracy"], ["low", "0.25"], ["high", "0.50"]]
    assert "All rows have mode: choice." in tex
    mixed = pl.DataFrame({"x": [64017.0, 0.0834, 0.91, 4.7e-5]})
    tex = report.Figure("t", "", "", mixed).save(tmp_path / "t.tex").read_text()
    assert rows_of(tex)[1:] == [["64,017"], ["0.083"], ["0.910"], ["0.00005"]]


@needs_latex
def test_any_table_of_any_text_fits_the_page_and_loses_no_number(tmp_path):
    rng = random.Random(0)
    alphabet = [*map(chr, [*range(0x500), *range(0x2000, 0x2300)]), *"模型😀★ﬁ"]
    rng.shuffle(alphabet)
    texts = ["".join(alphabet[at : at + 12]) for at in range(0, len(alphabet), 12)]
    texts += ["[1] a", "* b", "Müller–Łódź ≥ x₅ λ 模", "--flag", "long " * 60, "W" * 90]
    table = pl.DataFrame(
        {"τ_1 %": texts, "variant": "é\n}", "p": -1e-5, "list": [["é"]] * len(texts)}
    )
    tex = report.Figure("t", "T", "".join(texts[-20:]), table).save(tmp_path / "0.tex").read_text()
    expected = r"""M\"{u}ller--\L{}\'{o}d\'{z} $\geq$ x\textsubscript{5} $\lambda$ {[}U+6A21{]}"""
    assert expected in tex and "-{}-flag" in tex
    for case in range(1, 9):
        letters = rng.choice(["abcdefghijklmnopqrstuvwxyz -", "ABCDGHKMNOQUW", "m0123456789_=/ "])
        names = [
            "".join(rng.choices(letters, k=rng.randint(3, 70))) for _ in range(rng.randint(2, 25))
        ]
        lengths = [4**power for power in range(rng.randint(1, 12))]
        points = [(x, panel, at) for x in names for panel in names[:3] for at in lengths]
        table = pl.DataFrame(points, ["layer", "family", "x"], orient="row")
        values = pl.Series([value / 1000 for value in rng.sample(range(1, 1000), table.height)])
        table = table.with_columns(accuracy=values, seed_sd=0.1)
        tex = saved(charts.curves(table, series="layer"), table, tmp_path / f"{case}.tex")
        printed = sorted(map(float, re.findall(r"([\d.]+)\$\\pm", tex)))
        assert printed == pytest.approx(sorted(100 * values))
    assert not faults(tmp_path, map(str, range(9)), tmp_path)


@needs_latex
def test_every_shipped_table_and_caption_fits_the_page(tmp_path):
    names = [name for entry in read_manifest(ROOT) for name in entry.outputs + entry.tables]
    assert not faults(ROOT / "figures", names, tmp_path)
