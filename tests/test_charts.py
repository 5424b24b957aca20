"""Charts are checked as they are drawn, on Vega's scene."""

import re

import altair as alt
import polars as pl
import pytest
import vl_convert

from statebench_lite import charts, report
from statebench_lite.charts.theme import picture, spec_of

# Each panel's value is its own, and one panel of the grid is empty.
VALUES = {("R-trivial", "ruler"): 0.1, ("Soluble", "code"): 0.2, ("General finite", "code"): 0.3}
VALUES["General finite", "ruler"] = 0.4
RAGGED = pl.DataFrame(
    {
        "family": family,
        "format": format,
        "model": "m",
        "kind": "k",
        "x": x,
        "accuracy": value,
        "share": value,
    }
    for (family, format), value in VALUES.items()
    for x in (8, 16)
).with_columns(
    low="accuracy", high="accuracy", start=pl.col("x") / 32, end=pl.col("x") / 16, median=0.5
)
ONE_ROW = RAGGED.filter(pl.col("accuracy") < 0.35)
FACETED = {
    "curves": lambda: charts.curves(RAGGED, row="format"),
    "curves in one row": lambda: charts.curves(ONE_ROW),
    "intervals": lambda: charts.intervals(
        RAGGED, "accuracy", "kind", title="", column="family", row="format"
    ),
    "stacked": lambda: charts.stacked(
        RAGGED, "kind", ["k", "other"], x_title="", column="family", row="format"
    ),
    "bars": lambda: charts.bars(ONE_ROW.filter(x=8), "accuracy", "kind", title="", column="family"),
    "histograms": lambda: charts.histograms(ONE_ROW, x_title=""),
}


def drawn(chart):
    """Every item of the scene, with its mark's role and its place on the page."""

    def walk(mark, left, top):
        for item in mark["items"]:
            x, y = left + (item.get("x") or 0), top + (item.get("y") or 0)
            yield item | {"role": mark["role"], "type": mark["marktype"], "x": x, "y": y}
            for inner in item.get("items", []):
                yield from walk(inner, x, y)

    return list(walk(vl_convert.vegalite_to_scenegraph(spec_of(chart))["scenegraph"], 0, 0))


def values_under_headings(chart):
    items = drawn(chart)
    headings = [item for item in items if item["role"] == "title-text"]
    columns, rows = (
        [x for x in headings if bool(x.get("angle")) == turned] for turned in (False, True)
    )
    found = set()
    for cell in (item for item in items if item["role"] == "scope" and "width" in item):
        column = min(columns, key=lambda x: abs(x["x"] - cell["x"] - cell["width"] / 2))["text"]
        row = (
            min(rows, key=lambda x: abs(x["y"] - cell["y"] - cell["height"] / 2))["text"]
            if rows
            else None
        )
        described = " ".join(
            item.get("description", "") for mark in cell["items"] for item in mark["items"]
        )
        found |= {
            (column, row, int(x) / 10)
            for x in re.findall(r": (?:0\.(?=.\b)|(?=.0[.0]*%))([1-4])", described)
        }
    return found


@pytest.mark.parametrize("kind", FACETED)
def test_every_value_stands_under_its_own_headings(kind):
    found = values_under_headings(FACETED[kind]())
    if any(row for _, row, _ in found):
        assert found == {(*panel, value) for panel, value in VALUES.items()}
    else:
        assert found == {
            ("R-trivial", None, 0.1),
            ("Soluble", None, 0.2),
            ("General finite", None, 0.3),
        }


def test_a_long_row_heading_is_broken_into_lines():
    table = RAGGED.with_columns(
        pl.col("format").replace("code", "Trained on General finite, in order")
    )
    texts = [item.get("text") for item in drawn(charts.curves(table, row="format"))]
    assert ["Trained on General", "finite, in order"] in texts


def models(count, accuracy=lambda at: at / 40):
    return pl.DataFrame(
        {"model": f"lab/m{at}", "x": x, "accuracy": accuracy(at)}
        for at in range(count)
        for x in (8, 16)
    )


def test_series_are_distinct_and_stay_visible_where_they_coincide():
    marks = [
        item for item in drawn(charts.curves(models(12, lambda _: 1.0))) if item["role"] == "mark"
    ]
    symbols = [item for item in marks if item["type"] == "symbol"]
    assert len({item["fill"] for item in symbols}) == 12
    assert len({item["y"] for item in marks if item["type"] == "line"}) == 12
    assert (
        len({item["y"] for item in symbols}) == 1 and len({item["size"] for item in symbols}) == 12
    )


def test_forty_models_are_all_named():
    assert {item.get("text") for item in drawn(charts.curves(models(40)))} >= {
        f"m{at}" for at in range(40)
    }


def test_a_model_keeps_a_colour_of_its_own():
    assert charts.colour_of("hf/a/b") == charts.colour_of("a/b")
    assert (
        charts.colour_of("GDN± [periodic]") == charts.colour_of("GDN±") != charts.colour_of("GDN+")
    )


def test_a_users_own_chart_is_still_validated():
    charts.curves(RAGGED)
    with pytest.raises(alt.utils.schemapi.SchemaValidationError):
        alt.Axis(orient="sideways")


def test_a_style_sets_size_labels_and_colours(tmp_path):
    style = tmp_path / "thesis.toml"
    style.write_text(
        'width = 3.3\nfont_size = 8\nlabels = { m1 = "Ours" }\ncolours = { m1 = "#123456" }'
    )
    figure = report.figure("mine", charts.curves(models(3)), models(3), "A title", "Imported: m1.")
    svg = figure.save(tmp_path / "mine.svg", style).read_text()
    width, box = map(float, re.search(r' width="([\d.]+)".*? viewBox="0 0 ([\d.]+)', svg).groups())
    assert (
        width <= 3.3 * 96
        and min(map(float, re.findall(r'font-size="([\d.]+)', svg))) * width / box >= 8 * 96 / 72
    )
    assert ">Ours<" in svg and "#123456" in svg and "A title" not in svg
    assert (tmp_path / "mine.caption.txt").read_text() == "A title. Imported: Ours.\n"


def test_a_latex_table_states_once_what_all_rows_share(tmp_path):
    table = pl.DataFrame({"mode": "choice", "variant": ["low", "high"], "accuracy": [0.25, 0.5]})
    lines = (
        report.figure("t", charts.curves(ONE_ROW), table, "T")
        .save(tmp_path / "t.tex")
        .read_text()
        .splitlines()
    )
    assert (
        lines[0] == "% mode: choice"
        and r"variant & accuracy \\" in lines
        and r"high & 0.5 \\" in lines
    )


def test_a_users_text_stays_text(tmp_path):
    name = '<b>50% \\input{x} & "co"\']_'
    table = ONE_ROW.with_columns(model=pl.lit(name), family=pl.lit(name))
    assert (
        picture(spec_of(charts.curves(table))).count('&gt;50% \\input{x} &amp; "co"\']_</text>')
        == 2
    )
    tex = report.figure("t", charts.curves(table), table, "T").save(tmp_path / "t.tex").read_text()
    assert (
        r"\textless{}b\textgreater{}50\% \textbackslash{}input\{x\} \&" in tex
        and r"\toprule" in tex
    )
