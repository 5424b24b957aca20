"""Charts are checked as they are drawn, on Vega's scene."""

import itertools
import random
import re

import altair as alt
import polars as pl
import pytest
import vl_convert

from statebench_lite import InputError, charts, report
from statebench_lite.charts.style import Style
from statebench_lite.charts.theme import picture, spec_of
from statebench_lite.report import showing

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
    return scene(spec_of(chart))


def scene(spec):
    """Every item of the scene, with its mark's role and its place on the page."""

    def walk(mark, left, top):
        for item in mark["items"]:
            x, y = left + (item.get("x") or 0), top + (item.get("y") or 0)
            yield item | {"role": mark["role"], "type": mark["marktype"], "x": x, "y": y}
            for inner in item.get("items", []):
                yield from walk(inner, x, y)

    return list(walk(vl_convert.vegalite_to_scenegraph(spec)["scenegraph"], 0, 0))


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
    assert ["Trained on ", "General finite, ", "in order"] in texts


@pytest.mark.parametrize("style", [None, "paper"])
def test_titles_of_neighbouring_panels_never_overprint(style):
    names = ["GDN± [periodic] (objective=next-token) less GDN+ [periodic], choice", "W" * 12, "x"]
    names += ["a-checkpoint-with-a-very-long-name-and-no-space-in-it"]
    table = pl.DataFrame({"pair": names, "kind": "k", "gap": 0.1, "low": 0.0, "high": 0.2})
    chart = charts.intervals(table, "gap", "kind", column="pair", title=names[0])
    spec, _ = report.Figure("f", "", "", table, spec_of(chart)).drawn(style and Style())
    items = scene(spec)
    lefts = sorted(x["x"] for x in items if x["role"] == "scope" and "width" in x)
    titles = [x for x in items if x["role"] in ("title-text", "axis-title") and x["text"]]
    assert len(titles) == 8
    for title in titles:
        alone = {"type": "text", "text": title["text"]}
        alone |= {key: title[key] for key in ("font", "fontSize", "fontWeight")}
        svg = picture({"data": {"values": [{}]}, "mark": alone, "padding": 0, "width": 1})
        assert float(re.search(r'width="([\d.]+)', svg)[1]) < lefts[1] - lefts[0]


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
    assert {item["y"] for item in marks if item["type"] == "line"} == {symbols[0]["y"]}
    assert (
        len({item["y"] for item in symbols}) == 1 and len({item["size"] for item in symbols}) == 12
    )


def ticks(items):
    """Each visible label on the horizontal axis -> where it stands."""
    labels = (x for x in items if x["role"] == "axis-label" and x.get("opacity") != 0)
    return {x["text"]: x["x"] for x in labels if not x["text"].endswith("%")}


@pytest.mark.parametrize(
    ("axis", "values"),
    [
        ("length", [16, 4096, 16384, 1048576]),
        ("length", [0, 4000, 64000, 2000000]),
        ("tokens", [256, 1024, 4096, 16384]),
        ("checkpoint", [0, 1250, 2500, 143000]),
        ("rate", [0.0001, 0.0003, 0.001]),
        ("shift", [-1.5, 0.0, 2.0]),
    ],
)
def test_a_tick_says_exactly_the_value_of_the_point_above_it(axis, values):
    table = pl.DataFrame({"model": "m", "x": values, "accuracy": 0.5})
    items = drawn(charts.curves(table, axis))
    marks = [x["x"] for x in items if (x["role"], x["type"]) == ("mark", "symbol")]
    assert len(ticks(items)) >= 3
    for label, place in ticks(items).items():
        value = float(label.replace(",", "").replace("k", "e3").replace("M", "e6"))
        assert place == pytest.approx(marks[values.index(value)], abs=1)


def test_amounts_are_named_and_in_their_own_order_as_axis_series_and_panel():
    table = pl.DataFrame(
        {"x": effort, "step": step, "width": width, "accuracy": 0.5}
        for effort in ("high", "low", "medium")
        for step in ("1000", "200", "default")
        for width in (128, 32)
    )
    items = drawn(charts.curves(table, "effort", series="step", column="width"))
    assert sorted(ticks(items), key=ticks(items).get) == ["low", "medium", "high"]

    def texts(role):
        return [x["text"] for x in sorted(items, key=lambda x: x["x"]) if x["role"] == role]

    assert texts("legend-title") + texts("legend-label") == ["Step", "default", "200", "1000"]
    assert texts("title-text") == ["Width: 32", "Width: 128"]


def test_forty_models_are_all_named():
    assert {item.get("text") for item in drawn(charts.curves(models(40)))} >= {
        f"m{at}" for at in range(40)
    }


def legend(chart):
    """Each name in the legend, in its order -> its colour and mark."""
    items = drawn(chart)
    names = [x["text"] for x in items if x["role"] == "legend-label"]
    symbols = [(x["fill"], x["shape"]) for x in items if x["role"] == "legend-symbol"]
    return dict(zip(names, symbols, strict=True))


def test_a_users_layer_looks_like_no_rival():
    rng = random.Random(0)
    known = ["GDN+", "GDN±", "LSTM", "DeltaProduct", "Diagonal±", "Transformer (RoPE)", "Slots"]
    for column in ["model", "architecture"] * 4:
        own = [f"Mine{rng.randrange(999)}", rng.choice(["LSTM (mine)", "GDN± 2", "Theirs"])]
        table = pl.DataFrame({column: rng.sample(known, 5) + own, "x": 8, "accuracy": 0.5})
        looks = legend(charts.curves(table, series=column))
        for name, rival in itertools.product(own, looks):
            ours, theirs = (bytes.fromhex(looks[x][0][1:]) for x in (name, rival))
            gap = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
            assert name == rival or (gap >= 50 and looks[name][1] != looks[rival][1])


@pytest.mark.parametrize(
    ("column", "values", "labels"),
    [
        ("variant", ["step=900", "step=2000", "step=1e4"], "m ({})"),
        ("variant", ["rate=3e-4", "rate=0.001", "rate=0.01"], "m ({})"),
        ("variant", ["effort=low", "effort=medium", "effort=high"], "m ({})"),
        ("variant", ["shift=-2", "shift=-1", "shift=1"], "m ({})"),
        ("model", ["pythia-70m", "pythia-410m", "pythia-1.4b", "pythia-12b"], "{}"),
        ("parameters", [70_400_000, 134_515_008, 1_400_000_000], ["70.4M", "135M", "1.4B"]),
    ],
)
def test_a_legend_is_in_numerical_order(column, values, labels):
    table = pl.DataFrame({"model": "m", column: values[::-1], "x": 8, "accuracy": 0.5})
    chart = charts.curves(table, series="model" if column == "variant" else column)
    expected = list(map(labels.format, values)) if isinstance(labels, str) else labels
    assert list(legend(chart)) == expected


def test_a_legend_names_an_origin_only_where_origins_differ():
    table = models(2).with_columns(origin=pl.lit("imported"))
    assert list(legend(charts.curves(table))) == ["m0", "m1"]
    table = table.with_columns(origin=pl.Series(["imported"] * 2 + ["measured"] * 2))
    assert list(legend(charts.curves(table))) == ["m0 (imported)", "m1 (measured)"]


def test_the_best_shortcut_on_any_series_rows_is_drawn_and_named():
    table = models(2, lambda at: [0.9, 0.3][at])
    table = table.with_columns(shortcut=pl.Series([0.9, 0.1, 0.5, 0.3]), low=0.0, high=1.0)
    chart = charts.curves(table)
    colours = {name: colour for name, (colour, _) in legend(chart).items()}
    marks = [x for x in drawn(chart) if (x["role"], x["type"]) == ("mark", "symbol")]
    at = {name: [x["y"] for x in marks if x["fill"] == colours[name]] for name in colours}
    assert at["Best shortcut"] == [at["m0"][0], at["m1"][1]]
    assert "Best shortcut" not in legend(charts.curves(table, value="low"))
    unknown = table.with_columns(shortcut=pl.lit(None, pl.Float64))
    assert "Best shortcut" not in legend(charts.curves(unknown))

    items = drawn(
        charts.intervals(table.filter(x=8, model="lab/m0"), "accuracy", "model", title="")
    )
    tick, point = (x["x"] for x in items if (x["role"], x["type"]) == ("mark", "symbol"))
    assert tick == point and "Best shortcut" in [x.get("text") for x in items]


def test_a_figure_is_narrowed_to_fit_the_screen():
    chart = charts.curves(RAGGED, width=1400)
    _, svg = report.Figure("f", "A long title " * 20, "", RAGGED, spec_of(chart)).drawn(None)
    assert 650 < float(re.search(r'width="([\d.]+)', svg)[1]) <= 800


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


def test_a_paper_has_no_hashes_and_its_series_stay_distinct(tmp_path):
    kinds = [
        ("lab/GDN (big)", "measured", "code=0a1b2c3d, steps=10000000"),
        ("lab/GDN (big)", "measured", "code=12345678, steps=10000000"),
        ("other", "measured", "revision=93efa2f0"),
        ("other", "imported", "revision=93efa2f0"),
    ]
    table = pl.DataFrame(kinds, ["model", "origin", "variant"], orient="row")
    table = table.with_columns(x=8, accuracy=0.5)
    figure = report.figure("f", charts.curves(table), table, "T", "GDN (big) (code=12345678).")
    style = Style(labels={"GDN (big)": "Ours"}, colours={"GDN (big)": "tomato"})
    svg = figure.save(tmp_path / "f.svg", style).read_text()
    assert re.findall(">((?:Ours|other)[^<]*)<", svg) == [
        "Ours (measured, code 1)",
        "Ours (measured, code 2)",
        "other (imported)",
        "other (measured)",
    ]
    assert "tomato" in svg and figure.caption_text(style) == "T. Ours (code 2)."
    tex = figure.save(tmp_path / "f.tex", style).read_text()
    assert "Ours (measured, code 2) &" in tex and "12345678" not in tex
    assert 'Ours,measured,"code=12345678' in figure.save(tmp_path / "f.csv", style).read_text()


def test_a_style_that_would_mislead_is_refused_or_remarked_on(tmp_path, capsys):
    figure = report.figure("f", charts.curves(models(2)), models(2), "T")
    (tmp_path / "s.toml").write_text('colours = { m1 = "0072B2" }')
    with pytest.raises(InputError, match=r"m1 has '0072B2'.*'#0072B2'"):
        figure.save(tmp_path / "f.svg", tmp_path / "s.toml")
    with pytest.raises(InputError, match="two series the one name 'm0'"):
        figure.save(tmp_path / "f.svg", Style(labels={"m1": "m0"}))
    figure.save(tmp_path / "f.svg", Style(labels={"m": "A", "m1": "B"}, colours={"m7": "red"}))
    assert "the style names m, m7, which" in capsys.readouterr().err


def test_figure_1_fits_seven_inches_and_is_never_shrunk_past_reading(tmp_path):
    classes = report.published("statebench_classes")
    figure = report.figure("classes", charts.shells(classes, "A footnote."), classes, "Classes")
    svg = figure.save(tmp_path / "f.svg", "paper").read_text()
    width, box = map(float, re.search(r' width="([\d.]+)".*? viewBox="0 0 ([\d.]+)', svg).groups())
    assert width == box <= 7 * 96
    assert all(word in svg for word in ("mod 100", "Flip-flops", "Monadic", "GDN±"))
    with pytest.raises(InputError, match=r"does not fit 3\.3 inches"):
        figure.save(tmp_path / "f.svg", Style(width=3.3))


def test_no_small_number_reads_as_zero(tmp_path, monkeypatch):
    shown = []
    monkeypatch.setattr(showing, "display", lambda html, **_: shown.append(html.data))
    monkeypatch.setenv("STATEBENCH_LITE_OUTPUT", str(tmp_path))
    report.table("t", pl.DataFrame({"p_value": [1.04e-204, 0.0312], "rate": [0.0004, 0.0]}))
    assert re.findall("<td>(.*?)</td>", shown[0]) == ["&lt; 0.001", "0.0004", "0.031", "0.0000"]
    assert pl.read_csv(tmp_path / "t.csv")["p_value"].to_list() == [1e-204, 0.0312]


def test_a_users_text_stays_text(tmp_path):
    name = '<b>50% \\input{x} & "co"\']_'
    table = ONE_ROW.with_columns(model=pl.lit(name), family=pl.lit(name))
    assert (
        picture(spec_of(charts.curves(table))).count('&gt;50% \\input{x} &amp; "co"\']_</text>')
        == 2
    )
    tex = report.figure("t", charts.curves(table), table, "T").save(tmp_path / "t.tex").read_text()
    assert r"\textless{}b\textgreater{}50\% \textbackslash{}input\{x\} \&" in tex


def test_a_shortcut_stands_where_the_point_of_its_rows_does():
    table = models(2).with_columns(bin="x", shortcut=pl.Series([0.9, 0.1, 0.5, 0.3]))
    shifted = table.with_columns(x=pl.col("x") * pl.Series([1, 1, 3, 3]))
    for points, lines in (table, 3), (shifted, 2):
        items = [x for x in drawn(charts.curves(points)) if x["role"] == "mark"]
        marks = [x for x in items if x["type"] == "symbol"]
        grey = {x["x"] for x in marks if x["fill"] == "#777777"}
        assert grey == {x["x"] for x in marks} and len(grey) == points["x"].n_unique()
        assert len({x["stroke"] for x in items if x["type"] == "line"}) == lines


def test_a_styles_colour_is_not_also_another_series():
    table = models(3)
    usual = legend(chart := charts.curves(table))
    figure = report.figure("mine", chart, table, "Mine")
    spec, _ = figure.drawn(Style(colours={"m0": usual["m1"][0]}))
    marks = [x["fill"] for x in scene(spec) if (x["role"], x["type"]) == ("mark", "symbol")]
    assert len(set(marks)) == 3 and {usual["m1"][0], usual["m2"][0]} < set(marks)
