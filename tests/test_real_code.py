"""The sensitivity of real functions, and the summaries of other projects' results."""

import gzip
import json
import math
import os
import runpy
import sys
import tarfile

import polars as pl
import pytest
from conftest import ROOT

import statebench_lite as sb
from statebench_lite import report
from statebench_lite.report.exports import csv

LOOP = """
def f(numbers):
    total, count = 0, 0
    for number in numbers:
        total += number
        count += 1
    return total
"""


def test_a_loop_worked_out_by_hand():
    found = sb.code_sensitivity(LOOP, "f([5])")
    assert found.result == "5" and set(found.variables) == {"numbers", "total", "count", "number"}
    assert [(line.number, set(line.live)) for line in found.lines] == [
        (3, {"numbers"}),
        (4, {"numbers", "total"}),
        (5, {"total", "number"}),
        (6, {"total"}),
        (4, {"total"}),
        (7, {"total"}),
    ]
    assert found.sensitivity_coverage == 8 / 24


@pytest.mark.parametrize(
    ("source", "call", "limits", "cause"),
    [
        ("def f():\n    while True:\n        pass", "f()", {"most_lines": 1000}, "1,000 lines"),
        (
            "import time\ndef f():\n    time.sleep(60)",
            "f()",
            {"seconds": 0.5},
            "within 0.5 seconds",
        ),
        ("def f(x):\n    return 1 / x", "f(0)", {}, "ZeroDivisionError"),
        ("def f(x)\n    return x", "f(0)", {}, "the source, line 1"),
        (LOOP, "g([1])", {}, r"must use a function of the source \(f\)"),
    ],
)
def test_limits_and_failures_name_their_cause(source, call, limits, cause):
    with pytest.raises(sb.InputError, match=cause):
        sb.code_sensitivity(source, call, **{"seconds": 30} | limits)


@pytest.mark.parametrize(
    ("body", "call", "coverage", "words"),
    [
        ("print(sum(xs))", "f([1])", None, "returned nothing"),
        ("print(sum(xs)); return None", "f([1])", None, "returned nothing"),
        ("xs.sort(); return", "f([2, 1])", None, "returned nothing"),
        ("yield xs", "list(f([1]))", None, "returned nothing"),
        ("yield xs", "f([1])", None, "no line"),
        ("print(sum(xs)); return 0", "f([1])", 0, "no variable's data"),
        ("print(sum(xs)); return len(xs)", "f([1])", 1, "prints"),
        ("return xs.get(1)", "print(0) or print(f({}))", 1, ""),
    ],
)
def test_what_the_method_cannot_see_is_said(body, call, coverage, words, capsys):
    source = "\n    ".join(["def f(xs):", *body.split("; ")])
    found = sb.code_sensitivity(source, call, seconds=30)
    said = capsys.readouterr().err
    assert words in said and words in repr(found) and said.startswith("warning:") == bool(words)
    if coverage is None:
        assert math.isnan(found.sensitivity_coverage) and "could not be measured" in repr(found)
    else:
        assert found.sensitivity_coverage == coverage


def test_what_the_code_prints_and_holds_stays_text():
    found = sb.code_sensitivity(
        "def f(x):\n    print('{')\n    return x + '<b>'", "f('<i>')", seconds=30
    )
    assert "<b>" not in found._repr_html_() and "&lt;b&gt;" in found._repr_html_()


def test_cruxevals_expected_coverage(reference):
    """Python 3.11 runs a comprehension in a frame of its own, so it executes other lines."""
    named = os.environ.get("STATEBENCH_LITE_NEWER_PYTHON")
    if not (python := sys.executable if sys.version_info >= (3, 12) else named):
        pytest.skip("needs Python 3.12 or later. Name one with STATEBENCH_LITE_NEWER_PYTHON")
    with gzip.open(reference / "outside/cruxeval/cruxeval.jsonl.gz") as file:
        functions = {row["id"]: row for row in map(json.loads, file)}
    shipped = dict(report.computed("cruxeval_functions")["id", "coverage"].rows())
    expected = pl.read_csv(reference / "outside/cruxeval/expected_coverage.csv")
    for key, events, variables, coverage in expected.rows():
        found = sb.code_sensitivity(
            functions[key]["code"], f"f({functions[key]['input']})", python=python, seconds=60
        )
        assert (len(found.lines), len(found.variables)) == (events, variables), key
        assert (
            found.sensitivity_coverage
            == pytest.approx(coverage)
            == pytest.approx(shipped[key], abs=1e-4)
        )
    assert expected.height == 100


def test_the_locodiff_summaries_are_remade_from_a_clone(reference, tmp_path):
    with tarfile.open(reference / "outside/locodiff/metadata.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    tables = runpy.run_path(str(ROOT / "data/summarise.py"))["locodiff"](tmp_path)
    totals = {
        model: (right, n)
        for model, right, n in tables["locodiff_models"]["model", "correct", "n"].rows()
    }
    assert len(totals) == 29
    assert (totals["anthropic/claude-4.5-sonnet"], totals["openai/gpt-5"]) == (
        (157, 200),
        (63, 200),
    )
    for name in "locodiff_curves", "locodiff_odds":
        assert csv(tables[name]) == (ROOT / f"data/computed/{name}.csv").read_bytes()
