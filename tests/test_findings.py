"""Each finding's rule agrees on results that are planted as the report says, and not on others."""

from itertools import product

import polars as pl
import pytest

import statebench_lite as sb
from statebench_lite.records import ARCHITECTURES

ROPE, NOPE, HYBRID_PLUS, HYBRID_PM, GDN_PLUS, GDN_PM = SIX = list(ARCHITECTURES.values())
EASY, HARD = ["r-trivial", "aperiodic"], ["solvable", "periodic"]
ITEMS = 48
name, family, length, model, seed, item, coverage, format = map(
    pl.col,
    [
        "architecture",
        "family",
        "length",
        "model",
        "sample",
        "item",
        "sensitivity_coverage",
        "format",
    ],
)
is_general, in_order = family == "periodic", pl.col("trained_on") == "periodic-curriculum"


def grid(**levels):
    """Every mix of the levels, on items that the models and the formats share."""
    rows = pl.DataFrame(
        list(product(*levels.values(), range(ITEMS))), [*levels, "item"], orient="row"
    )
    return rows.with_columns(source_id=pl.format("{}-{}", length, item), mode=pl.lit("choice"))


def networks():
    trained_on = [*EASY, *HARD, "periodic-curriculum"]
    rows = grid(
        architecture=SIX,
        trained_on=trained_on,
        sample=[0, 1],
        length=[64, 1024, 2048, 8192, 16_384],
    )
    rows = rows.with_columns(
        model=pl.format("{} [{}]", name, "trained_on"),
        family=pl.col("trained_on").str.strip_suffix("-curriculum"),
        variant=pl.lit("steps=9, train_length=256"),
        sensitivity_coverage=item / ITEMS,
    )
    reach = pl.when(name.is_in([ROPE, GDN_PM, HYBRID_PM])).then(2560).otherwise(256)
    transformer = family.is_in(EASY) & (length <= reach)
    lasts = ~is_general | (length <= reach) | ((length == 8192) & (coverage < 0.5))
    return rows.with_columns(
        correct=pl.when(name.is_in([ROPE, NOPE])).then(transformer).otherwise(lasts)
    )


def language_models():
    formats = ["ruler", "spreadsheet-cells"]
    base = grid(model=["base"], family=[*EASY, "periodic"], format=formats, length=[8, 512])
    recalls = (format == "ruler") & ((family == "r-trivial") | (length == 8))
    chat = grid(model=["chat"], family=[*EASY, *HARD], length=[8, 8000])
    return [
        base.with_columns(correct=(recalls & ~is_general) | (item < 6)),
        chat.with_columns(
            mode=pl.lit("generate"),
            input_tokens=10 * length,
            correct=family.is_in(EASY) | (length == 8),
        ),
    ]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    db = sb.open(tmp_path_factory.mktemp("planted"))
    for rows in networks(), *language_models():
        ids = pl.concat_str("source_id", "family", "^format$", separator="-")
        db.load(rows.with_columns(item_id=ids).drop("item"), suite="traces")
    return db


def sensitivity(easy=0.1, code=(0.0, 1.0)):
    values = dict.fromkeys(EASY, (easy,)) | dict.fromkeys(HARD, (0.9,)) | {"CruxEval": code}
    return pl.DataFrame({"family": x, "coverage": y} for x in values for y in values[x] * 50)


def findings(db, monkeypatch, *changes, frontier="chat", keep=True, **traces):
    """Each change is a condition, and whether the replies that meet it are right instead."""
    correct, sql = pl.col("correct"), db.sql
    for condition, is_right in changes:
        correct = pl.when(condition).then(is_right).otherwise(correct).cast(pl.Int64)

    def changed(query, *parameters):
        rows = sql(query, *parameters)
        if "stored_variant" not in rows:
            return rows
        rows = rows.with_columns(item=pl.col("source_id").str.extract(r"-(\d+)").cast(int))
        return rows.filter(keep).with_columns(correct=correct)

    with monkeypatch.context() as patch:
        patch.setattr(db, "sql", changed)
        table = db.replication(frontier).findings(sensitivity(**traces))
    return {row["finding"]: row for row in table.to_dicts()}


def having(found, verdict):
    return [number for number, row in found.items() if row["verdict"] == verdict]


def test_every_finding_agrees_with_what_the_report_says(planted, monkeypatch):
    found = findings(planted, monkeypatch)
    assert having(found, "agrees") == list(range(1, 20))
    assert "chance is not the floor" in found[1]["why"]


def test_one_contrary_cell_is_enough_for_each_to_disagree(planted, monkeypatch):
    """Pooling over lengths or families would hide most of these."""
    is_base, is_chat, aperiodic = model == "base", model == "chat", family == "aperiodic"
    found = findings(
        planted,
        monkeypatch,
        ((name == NOPE) & aperiodic & (length == 64), False),
        ((name == ROPE) & (family == "r-trivial") & (length == 2048), item < 24),
        ((name == ROPE) & (family == "solvable") & (length == 1024), True),
        ((name == NOPE) & is_general & (length == 64), True),
        ((name == GDN_PLUS) & ~is_general & (length == 16_384), item < 24),
        ((name == GDN_PLUS) & is_general & (length == 64), item < 24),
        ((name == GDN_PM) & is_general & (length == 2048), item < 28),
        (is_general & (length > 2048) & ~name.is_in([ROPE, NOPE]), coverage > 0.5),
        (in_order & (name == ROPE) & (length == 64), True),
        (is_base & (family == "r-trivial") & (length == 512), item < 24),
        (is_base & aperiodic, length == 512),
        (is_base & is_general & (length == 8), True),
        (is_chat & aperiodic & (length == 8000), False),
        (is_chat & is_general, True),
        easy=0.9,
        code=(0.0, 0.5),
    )
    assert having(found, "disagrees") == list(range(1, 20))
    assert found[8]["why"].startswith("GDN± on General finite at length 2,048")
    assert "58%" in found[8]["why"] and "on Aperiodic" in found[17]["why"]


def test_a_failure_needs_something_easier_and_a_fall_needs_a_stand(planted, monkeypatch):
    lost = (name == NOPE) | (model == "base") | ((name == GDN_PLUS) & is_general)
    found = findings(planted, monkeypatch, (lost, item < 6))
    for number, why in {
        2: "had not learned this task at its training length",
        3: "has learned no easier family",
        4: "has learned no easier family",
        8: "had not learned this task at its training length",
        16: "no recall on R-trivial",
    }.items():
        assert found[number]["verdict"] == "cannot tell" and why in found[number]["why"]


def test_nothing_follows_from_a_task_that_no_network_learned(planted, monkeypatch):
    found = findings(planted, monkeypatch, (is_general & name.is_not_null(), False))
    assert having(found, "cannot tell") == [4, 7, 8, 9, 10, 11]
    assert all("no network learned" in found[x]["why"].lower() for x in (4, 7, 9, 10, 11))


def test_the_seed_is_the_unit(planted, monkeypatch):
    unlucky = (name == GDN_PM) & (family == "solvable") & (seed == 1) & (length == 8192)
    keep = (seed.ne_missing(1) | ~in_order).fill_null(True)
    found = findings(planted, monkeypatch, (unlucky, False), keep=keep)
    assert having(found, "cannot tell") == [6, 9, 11]
    assert "1 of 2 seeds agree" in found[6]["why"] and "single seed" in found[11]["why"]


def test_what_is_missing_is_named_truly(planted, monkeypatch, db):
    keep = ~(((name == GDN_PLUS) & is_general) | ((name == GDN_PM) & (length > 8192))).fill_null(
        False
    )
    found = findings(planted, monkeypatch, keep=keep, frontier=None)
    assert having(found, "cannot tell") == [5, 6, 7, 8, 9, 11, 18, 19]
    assert "no five-choice results of GDN+ trained on General finite" in found[7]["why"]
    assert "from 64 times the training length" in found[5]["why"]
    assert found[18]["why"].startswith("No frontier model was run")
    assert having(findings(db, monkeypatch), "agrees") == [12, 13]


def test_other_layers_and_a_short_trial_change_nothing(db):
    rows = networks().filter(is_general, ~in_order, seed == 0, length == 64).drop("item")
    rows = rows.with_columns(item_id="source_id")
    lost = rows.filter(name == GDN_PM).with_columns(correct=False)
    db.load(rows, suite="traces")
    for changes in (
        {"variant": pl.lit("steps=1, train_length=256")},
        {"variant": pl.lit("rank=2, steps=9, train_length=256")},
        {"architecture": pl.lit("Slots"), "model": pl.lit("Slots [periodic]")},
    ):
        db.load(lost.with_columns(**changes), suite="traces")
    table = db.replication().findings(sensitivity())
    assert table.filter(finding=7)["verdict"].item() == "agrees"
    assert not table["why"].str.contains("Slots").any()
