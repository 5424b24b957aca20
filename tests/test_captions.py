"""What a selection says of itself: its caption, its findings, and why it is empty."""

import re

import polars as pl
import pytest
from oracles import write_lines

import statebench_lite as sb
from statebench_lite.database.captions import caption
from statebench_lite.readable import listing


def replies(model, family, format, length, right, n=4, **more):
    cell = {"model": model, "family": family, "format": format, "length": length, "mode": "choice"}
    for at in range(n):
        ids = {"source_id": f"{length}-{at}", "item_id": f"{family}-{format}-{length}-{at}"}
        yield cell | ids | {"correct": at < right} | more


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder, network = tmp_path_factory.mktemp("small"), {"trained_on": "periodic"}
    rows = [
        *replies("org/big", "periodic", "code", 8, 4),
        *replies("org/big", "periodic", "code", 64, 2),
        *replies("org/big", "periodic", "code", 512, 0, n=1),
        *replies("org/big", "periodic", "ruler", 8, 3),
        *replies("org/big", "periodic", "ruler", 64, 1),
        *replies("little", "periodic", "code", 8, 1),
        *replies("other", "aperiodic", "code", 8, 1),
        *replies("net", "periodic", "code", 8, 1, sample=0, **network),
        *replies("net", "periodic", "code", 8, 3, sample=1, **network),
    ]
    counts = [{"model": "table", "family": "periodic", "length": 8, "n": 10, "correct": 5}]
    db = sb.open(folder / "data")
    db.load(
        write_lines(folder / "replies.jsonl", rows), write_lines(folder / "counts.jsonl", counts)
    )
    return db


@pytest.mark.parametrize(
    ("options", "points", "ending"),
    [
        (
            {},
            [(8, 4), (64, 2), (512, 0), (8, 3), (64, 1)],
            "",
        ),
        (
            {"formats": "pooled"},
            [(8, 7), (64, 3)],
            "Pooled over format. Every point of a curve has the same formats. "
            "That leaves out 1 replies.",
        ),
        (
            {"formats": "commonest"},
            [(8, 4), (64, 2), (512, 0)],
            "Format: code. Each curve keeps to the format with its most replies. "
            "That leaves out 8 replies.",
        ),
        (
            {"formats": "pooled", "where": "format = 'code' or length = 8"},
            [(8, 4), (64, 2), (512, 0)],
            "That leaves out 4 replies.",
        ),
        (
            {"formats": "pooled", "where": "(format = 'code') = (length = 8)"},
            [(8, 4), (64, 1)],
            "Formats share no lengths, so they are drawn apart.",
        ),
        (
            {"formats": "commonest", "fewest": 4},
            [(8, 4), (64, 2)],
            "Left out: 1 points with fewer than 4 sources.",
        ),
        ({"formats": "commonest", "fewest": 5}, [(8, 4), (64, 2), (512, 0)], "8 replies."),
        (
            {"axis": "tokens", "where": "format = 'ruler'"},
            [(8, 3), (64, 1)],
            "do not give tokens, so the axis is length. Format: ruler.",
        ),
    ],
)
def test_a_caption_says_what_became_of_the_rows(small, options, points, ending):
    found = small.estimates("big", **options)
    assert found.table["x", "correct"].rows() == points
    assert found.caption.startswith("Imported: big. ") and ending in " ".join(found.notes)
    assert ("left out" in found.caption) == (
        found.rows.height < small.select("big", where=options.get("where")).rows.height
    )


def test_a_caption_tells_of_seeds_and_of_mixes(small):
    found = small.estimates("net")
    assert found.table["seeds", "seed_low", "seed_high"].rows() == [(2, 0.25, 0.75)]
    assert "from 2 seeds" in found.caption and "seeds" not in small.estimates("little").table
    chosen = small.select("big").filter(format="ruler")
    is_odd = pl.col("source_id").str.contains("-[13]")
    for condition, change in (
        (is_odd, ""),
        (pl.col("length") > 8, ", in a mix that changes along a curve"),
    ):
        mixed = chosen.with_columns(
            item_set=pl.when(condition).then(pl.lit("a")).otherwise(pl.lit("b"))
        )
        assert small.estimates(mixed).remarks[-1] == f"The values of item_set are a and b{change}."
        assert "Pooled over item_set" in small.estimates(mixed).caption
    suites = chosen.with_columns(suite=pl.when(is_odd).then(pl.lit("stories")).otherwise("suite"))
    assert "another thing in each suite" in small.estimates(suites).caption


def test_findings_name_each_curve(small):
    lines = small.estimates(["big", "little"], where="length = 8").findings().splitlines()
    assert [
        line.partition(" (")[0] if "little" in line else line.partition(" of ")[0] for line in lines
    ][:3] == [
        "little on General finite: 25% of 4",
        "big (code) on General finite: 100%",
        "big (ruler) on General finite: 75%",
    ]


@pytest.mark.parametrize(
    ("choice", "reason"),
    [
        ({"models": "litle"}, "The store has no model 'litle'. Did you mean 'little'?"),
        (
            {"models": "big", "family": "Soluble"},
            "big has no results with family solvable, only with periodic. Choose",
        ),
        ({"models": "table", "mode": "choice"}, "Load the file again with --mode."),
        ({"models": "table", "replies_only": True}, "table has only counts"),
        ({"where": "length >\n  512"}, "The store has no results where length > 512. Loosen"),
        ({"models": "big", "leave_out": ["ok"]}, "big has only requests that failed"),
        ({"item_set": "release"}, "no results with item_set release, only with not stated"),
    ],
)
def test_an_empty_selection_says_why(small, choice, reason):
    found = small.estimates(**choice)
    assert not found and reason in found.caption and found.caption == found.findings()


def test_a_selection_notes_what_it_passed_over(small):
    assert small.select(replies_only=True).left_out == [
        "The counts of table are left out, since this needs single replies."
    ]
    assert small.select(mode="choice").left_out == [
        "Results of table that name no mode are left out."
    ]
    commonest = small.select("big").commonest("format")
    assert commonest.rows.height == 9
    assert commonest.left_out == ["Left out: 8 replies, which have another format (ruler)."]
    nothing = commonest.without(pl.col("length") > 0, "to anything")
    assert nothing.reason == "Left out: 9 replies, to anything. Run or load other items."


def test_a_comparison_says_which_rows_it_rests_on(small):
    found = small.compare("big", "little")
    assert found.table["a", "b", "pairs"].rows() == [(1, 0.25, 4)] and found.rows.height == 8
    assert "Left out: 13 replies to items that the other model did not answer." in found.notes
    assert (
        "no family in common: big has periodic, and other has aperiodic"
        in small.compare("big", "other").reason
    )
    assert small.compare("big", "big").reason == "Name two different models."


@pytest.mark.parametrize(
    ("parameters", "shown"),
    [(1, "1"), (1000, "1k"), (134_515_008, "135M"), (999_885_952, "1B"), (1_235_814_400, "1.24B")],
)
def test_a_model_has_the_size_of_the_rows_that_are_drawn(small, parameters, shown):
    chosen = small.select("net").with_columns(parameters=parameters + 7 * pl.col("sample"))
    assert small.estimates(chosen).caption.startswith("Imported: net. ")
    assert small.estimates(chosen, sample=0).caption.startswith(
        f"Imported: net ({shown} parameters). "
    )


@pytest.mark.parametrize("note", ["", "Dashes mark chance."])
@pytest.mark.parametrize("options", [{}, {"by": None, "formats": "pooled", "axis": "tokens"}])
def test_a_caption_has_three_sentences_whatever_it_must_say(small, note, options):
    chosen = small.select().pooled("mode")
    chosen.warnings = [f"cause {at}. Do something about it" for at in range(3)]
    found = small.estimates(chosen, **options)
    text = caption(found, found.table, note)
    assert len(re.findall(r"\.( |$)", text)) == 3 and text.startswith(note or "Imported")
    assert all(word in text for word in ("replies per point", "mode", "cause 0", "not the floor"))
    assert "Do something" not in text and "Do something" in found.notes[-1]


def test_a_caption_names_the_columns_that_a_load_pooled(db):
    rows = pl.DataFrame(replies("m", "periodic", "code", 8, 2)).drop("item_id", "source_id")
    db.load(pl.concat([rows, rows]).with_columns(latency=pl.int_range(8) / 7))
    assert "Pooled over latency" in db.estimates().caption


def test_many_models_are_counted_and_few_are_named(small):
    chosen = small.select().with_columns(
        parameters=pl.col("model").replace_strict({"net": 999, "other": 2_000_000}, default=None)
    )
    chosen.warnings = []
    assert caption(chosen) == "Imported: 5 models of 999 to 2M parameters. Pooled over sample."
    assert (
        caption(chosen, chosen.rows.filter(model="net").select("model"))
        == "Imported: net (999 parameters). Pooled over sample."
    )
    assert [listing("abcd"[:count], 3) for count in range(5)] == [
        "",
        "a",
        "a and b",
        "a, b and c",
        "a, b and 2 more",
    ]


def test_curves_share_a_format_where_they_can_and_else_say_so(tmp_path):
    db, formats = sb.open(tmp_path / "data"), {"both": "xy", "first": "x", "second": "y"}
    rows = [
        row
        for model, own in formats.items()
        for format in own
        for row in replies(model, "periodic", format, 8, 2)
    ]
    db.load(write_lines(tmp_path / "replies.jsonl", rows))
    for other in "first", "second":
        alike = db.estimates(["both", other], formats="commonest")
        assert {*alike.rows["format"]} == {formats[other]} and "differ in" not in alike.caption
    assert "he curves differ in format" in db.estimates(["first", "second"]).caption
