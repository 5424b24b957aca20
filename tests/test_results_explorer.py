"""The results explorer, held against plain Python on the rows that were loaded."""

import html
import random
import re
from itertools import product

import polars as pl
import pytest
from oracles import write_lines

import statebench_lite as sb
from statebench_lite.suites.traces.items import item_rendering
from statebench_lite.widgets import ResultsExplorer

MARKUP = "<img src=x onerror=alert(1)>"
FAMILIES, FORMATS, LENGTHS = ["r-trivial", "periodic"], ["x", "y"], [8, 64, 512]


def words(widget):
    return html.unescape(re.sub("<[^>]*>", "", widget.value))


def ragged_rows(rng):
    """Each model has its own share of the cells, and some replies failed or have no checkpoint."""
    variants = [None, "checkpoint=100", "checkpoint=2000"]
    for model, variant, family, format, length in product(
        ["ant", "bee", "cat"], variants, FAMILIES, FORMATS, LENGTHS
    ):
        cell = {"model": model, "variant": variant, "family": family, "format": format}
        is_asked = model != "cat" or (family, length) == ("periodic", 64)
        for at in range(rng.choice([0, 0, 3]) if is_asked else 0):
            ids = {"length": length, "item_id": f"{family}{format}{length}-{at}"}
            verdict = {"status": "error"} if rng.random() < 0.1 else {"correct": rng.random() < 0.5}
            yield cell | ids | verdict


@pytest.fixture(scope="module")
def ragged(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("ragged"), list(ragged_rows(random.Random(3)))
    db = sb.open(folder / "data")
    db.load(write_lines(folder / "rows.jsonl", rows), mode="generate", suite="traces")
    return db, rows


def counted(text, pattern):
    return sum(int(number) for number in re.findall(rf"(\d+) replies of [a-z, ]+? {pattern}", text))


def test_whatever_the_controls_select_is_drawn_or_named_with_the_way_to_see_it(ragged):
    (db, rows), rng, seen = ragged, random.Random(0), set()
    explorer = ResultsExplorer(db)
    for _ in range(16):
        models = rng.sample(["ant", "bee", "cat"], rng.randint(1, 3))
        formats, family = rng.sample(FORMATS, rng.randint(1, 2)), rng.choice(["", *FAMILIES])
        low, high = sorted(rng.choices(LENGTHS, k=2))
        keyed = rng.choice([None, *explorer.roles])
        with explorer.adjusting():
            explorer.pickers["model"].value, explorer.pickers["format"].value = models, formats
            explorer.family.value, explorer.lengths.value = family, (low, high)
            explorer.metric.index = int(rng.random() < 0.15)
            for role, control in explorer.roles.items():
                control.value = "checkpoint" if role == keyed else control.options[0][1]
        explorer.refresh()
        said = words(explorer.unseen)
        in_sight = [
            row
            for row in rows
            if row["model"] in models and family in ("", row["family"])
            if low <= row["length"] <= high
        ]
        selected = [row for row in in_sight if row["format"] in formats]
        graded = [row for row in selected if "correct" in row]
        drawable = [row for row in graded if row["variant"] or keyed != "axis"]
        drawable = [] if explorer.metric.index else drawable

        assert not explorer.is_refused and explorer.selection().height == len(drawable)
        for name in FAMILIES if drawable else ():
            own = [row["correct"] for row in drawable if row["family"] == name]
            points = explorer.table.filter(family=name)
            assert (points["n"].sum(), points["correct"].sum()) == (len(own), sum(own))
        if drawable:
            (marks,) = (x for x in explorer.chart.spec["datasets"].values() if "n" in x[0])
            explorer._clicked(mark := rng.choice([mark for mark in marks if mark["n"]]))
            assert f"{mark['n']} replies: {mark['correct']} right" in words(explorer.replies.count)
        assert counted(said, "failed") == len(selected) - len(graded)
        assert counted(said, "have no value") == len(graded) - len(drawable)
        filtered = re.findall(r"Under Filters, pick Format (\w) for (\d+)", said)
        hidden = len(in_sight) - len(selected)
        assert filtered == [
            (other, str(hidden)) for other in FORMATS if hidden and other not in formats
        ]
        for model in set(models) - {row["model"] for row in drawable}:
            assert model in said
        seen |= set(re.findall("Move|Filters|failed|no value", said))
    assert len(seen) == 4


def test_a_slider_that_hides_a_model_says_where_it_is(db, tmp_path):
    cells = [("ant", "periodic", 8), ("bee", "periodic", 64), ("cat", "r-trivial", 8)]
    rows = [{"model": m, "family": f, "length": x, "n": 9, "correct": 1} for m, f, x in cells]
    db.load(write_lines(tmp_path / "counts.jsonl", rows), mode="generate")
    explorer = ResultsExplorer(db)
    assert not words(explorer.unseen)
    explorer.family.value, explorer.lengths.value = "periodic", (8, 8)
    assert words(explorer.unseen) == (
        "Move Family to R-trivial for 9 replies of cat. Move Length to 64 for 9 replies of bee."
    )
    explorer.replies.point.value = 0
    assert "1 right and 8 wrong. 9 are known only from a table" in words(explorer.replies.count)


def test_the_slider_hides_points_and_changes_none(ragged):
    explorer = ResultsExplorer(ragged[0])
    everything = explorer.table
    for lengths in (8, 64), (64, 512):
        explorer.lengths.value = lengths
        assert explorer.table.equals(everything.filter(pl.col("x").is_between(*lengths)))


def test_every_reply_of_a_point_can_be_listed_and_disagreements_are_of_shared_items(db, tmp_path):
    asked = {"ant": range(450), "bee": range(400, 500), "cat": range(900, 910)}
    rows = [
        {"model": model, "item_id": f"i{at}", "correct": at % (9 if model == "ant" else 2) == 0}
        for model, own in asked.items()
        for at in own
    ]
    cell = {"family": "periodic", "length": 8, "mode": "generate"}
    db.load(write_lines(tmp_path / "rows.jsonl", rows), set=cell)
    explorer = ResultsExplorer(db)
    replies, listed = explorer.replies, []
    replies.point.label = next(label for label, _ in replies.point.options if "ant" in label)
    assert words(replies.count) == "450 replies: 50 right and 400 wrong."
    for _, page in replies.page.options:
        replies.page.value = page
        listed += [tuple(label.split()[:2]) for label, _ in replies.reply.options]
    assert sorted(listed) == sorted(("wrong" if at % 9 else "right", f"i{at}") for at in range(450))
    replies.search.value = "I44"
    assert "finds 11 of 450" in words(replies.count)

    replies.search.value, replies.first.value, replies.second.value = "", "ant", "bee"
    differing = sum((at % 9 == 0) != (at % 2 == 0) for at in range(400, 450))
    assert f"disagree on {differing} of the 50 items" in words(replies.count)
    assert len(replies.reply.options) == 2 * differing
    replies.second.value = "cat"
    assert "no item in common" in words(replies.count) and not replies.reply.options


def test_only_what_is_drawn_is_saved_and_over_no_other_file(ragged, tmp_path):
    explorer, path = ResultsExplorer(ragged[0]), tmp_path / "mine.csv"
    explorer.path.value, explorer.pickers["model"].value = str(path), []
    explorer.button.click()
    assert "Not saved: nothing is drawn" in words(explorer.outcome) and not path.exists()
    explorer.pickers["model"].value = ["bee"]
    for family in FAMILIES:
        explorer.family.value = family
        explorer.button.click()
        assert words(explorer.outcome).startswith("Saved")
        assert pl.read_csv(path)["n"].sum() == explorer.table["n"].sum()
    explorer.path.value = str(theirs := write_lines(tmp_path / "theirs.csv", [{}]))
    before = theirs.read_bytes()
    explorer.button.click()
    assert "exists" in words(explorer.outcome) and theirs.read_bytes() == before


def test_it_notices_loads_drills_down_and_shows_text_as_text(db, tmp_path):
    explorer = ResultsExplorer(db)
    assert "no results yet" in explorer.chart.content
    (item,) = sb.items("release", family="periodic", num_variables=4, lengths=64, samples=1)
    rendering = item_rendering(item)
    response = f"{MARKUP} {rendering.completion(rendering.trace.states()[-4])}"
    row = {"model": MARKUP + "'", "item_id": item.item_id, "response": response}
    db.load(write_lines(tmp_path / "r.jsonl", [row]))
    explorer._clicked({})
    explorer._clicked(sb.charts.labelled(explorer.table).row(0, named=True))
    view = explorer.replies.view
    assert "stopped early" in view.detail.value and '"suspect", "x"' in view.braid.chart.content
    assert "&lt;img" in view.detail.value and "<img" not in view.detail.value
    explorer.pickers["family"].value = []
    assert "pick Family General finite" in words(explorer.unseen) and not view.detail.value
    assert "<img" not in explorer.unseen.value and "Nothing is drawn" in explorer.chart.content
