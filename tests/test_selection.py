"""Every way from rows to a number agrees with plain SQL, and none pools what must stay apart."""

import json
import random
from itertools import product

import polars as pl
import pytest
from oracles import write_lines

import statebench_lite as sb
from statebench_lite import charts, stats
from statebench_lite.charts.theme import spec_of

KIND = ["model", "suite", "origin", "mode", "stored_as", "variant"]
EVERYTHING = """(
    select model, suite, origin, mode, 'results' as stored_as, variant, family, format, length,
        source_id, sample, 1 as n, coalesce(correct, false)::int as correct
    from results where status not in ('error', 'too_long')
    union all select model, suite, origin, mode, 'counts', variant, family, format, length,
        null, sample, n, correct from counts)"""
NETWORKS = {"a": "GDN±", "a2": "GDN±", "b": "GDN+"}


def generated(folder, seed):
    """Three models, each with a random share of the suites, modes, variants, formats and items."""
    rng, db, replies, counts = random.Random(seed), sb.open(folder / "data"), [], []
    variants = ["checkpoint=100", "checkpoint=2000", "checkpoint=100, width=96"]
    for model, suite, mode, variant in product(
        NETWORKS, ["traces", "other"], ["choice", "generate"], variants
    ):
        if rng.random() < 0.4:
            continue
        kind, skill = (
            {"model": model, "suite": suite, "mode": mode, "variant": variant},
            rng.uniform(0.3, 0.7),
        )
        for family, format, length in product(["aperiodic", "periodic"], ["x", "y"], [8, 64, 512]):
            cell = kind | {"family": family, "format": format, "length": length}
            if rng.random() < 0.2:
                counts.append(cell | {"n": 40, "correct": rng.randrange(41)})
            for source in rng.sample(range(5), rng.choice([0, 2, 4])):
                ids = {
                    "source_id": f"{suite}{source}",
                    "item_id": f"{suite}{family}{format}{length}-{source}",
                }
                network = {"architecture": NETWORKS[model]}
                replies.append(cell | ids | network | {"correct": rng.random() < skill})
    for name, rows in ("replies", replies), ("counts", counts):
        db.load(write_lines(folder / f"{name}.jsonl", rows), keep_both=True)
    items = sb.items("traces", family="periodic", lengths=[8, 64], samples=3)
    sb.run("baseline/slip-0.01", items, data=db.path, progress=False)
    sb.run(lambda prompt: "no idea", items, name="a", data=db.path, progress=False)
    return db


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return generated(tmp_path_factory.mktemp("mixed"), seed=1)


def by_sql(db, groups, where="true"):
    query = f"select {', '.join(groups)}, sum(n), sum(correct) from {EVERYTHING} where {where}"
    return {
        row[:-2]: (int(row[-2]), int(row[-1])) for row in db.sql(f"{query} group by all").rows()
    }


def tally(table, groups):
    assert table["accuracy"].to_list() == pytest.approx(list(table["correct"] / table["n"]))
    assert not table.select(groups).is_duplicated().any()
    return {row[:-2]: row[-2:] for row in table.select(*groups, "n", "correct").rows()}


def test_every_path_counts_as_sql_does(mixed):
    chosen, point = mixed.select(), [*KIND, "family", "format", "length"]
    assert all(chosen.rows[name].n_unique() > 1 for name in KIND)
    curves = mixed.estimates(chosen)
    for table in (
        curves.table.rename({"x": "length"}),
        stats.accuracy(chosen, ["family", "format", "length"]),
        mixed.summary("model,family,format,length"),
    ):
        assert tally(table, point) == by_sql(mixed, point)
    binned = mixed.estimates(chosen, bins="report").table.rename({"x": "length"})
    assert tally(binned, point) == {key: x for key, x in by_sql(mixed, point).items() if x[0] >= 3}
    assert tally(curves.overall(), point[:-1]) == by_sql(mixed, point[:-1])
    whole = stats.accuracy(chosen)
    assert tally(whole, KIND) == tally(mixed.summary("model"), KIND) == by_sql(mixed, KIND)
    assert whole["who"].n_unique() == whole.height
    assert dict(stats.over_seeds(chosen)["who", "n"].rows()) == dict(whole["who", "n"].rows())


@pytest.mark.parametrize(
    "options",
    [
        {"series": "architecture", "replies_only": True, "where": "architecture is not null"},
        {"series": "family", "by": None, "formats": "pooled"},
        {"series": "width", "formats": "commonest"},
        {"by": ["family", "checkpoint"], "formats": "pooled"},
        {"axis": "checkpoint", "formats": "pooled"},
        {"axis": None, "fewest": 4},
    ],
)
def test_a_point_is_one_kind_of_result_and_its_rows_are_those_behind_it(mixed, options):
    found = mixed.estimates(**options)
    point, kind = [*found.keys, "bin"], [*KIND[:-1], "stored_variant"]
    assert found.rows.n_unique(list({*point, *kind})) == found.table.height
    sums = found.rows.group_by(point).agg(pl.col("n", "correct").sum())
    assert tally(found.table, point) == {row[:-2]: row[-2:] for row in sums.rows()}
    whole = mixed.whole_rows(found)
    assert whole["n", "correct"].sum().equals(found.table["n", "correct"].sum())
    assert whole.height == found.rows.height and "response" in whole


def test_only_what_is_named_is_pooled(mixed):
    rest = "regexp_replace(variant, 'checkpoint=\\d+,? ?', '')"
    for name, groups in {
        "variant": KIND[:-1],
        "mode": [x for x in KIND if x != "mode"],
        "checkpoint": [*KIND[:-1], f"nullif({rest}, '')"],
    }.items():
        columns, chosen = (
            [x if x in KIND else "variant" for x in groups],
            mixed.select().pooled(name),
        )
        assert tally(stats.accuracy(chosen), columns) == by_sql(mixed, groups)
        assert tally(mixed.summary("model", pool=name), columns) == by_sql(mixed, groups)
        assert f"Pooled over {name}" in mixed.estimates(chosen).caption
    assert tally(stats.accuracy(mixed.select().pooled("model")), KIND[1:]) == by_sql(
        mixed, KIND[1:]
    )


@pytest.mark.parametrize(
    ("variant", "condition"),
    [
        ("checkpoint=100", "variant like 'checkpoint=100%'"),
        (" width=default,checkpoint = 1e2", "variant = 'checkpoint=100'"),
        ({"checkpoint": [2000, 7], "objective": None}, "variant = 'checkpoint=2000'"),
        ({"checkpoint": None}, "coalesce(variant, '') not like 'checkpoint%'"),
    ],
)
def test_a_variant_is_a_filter(mixed, variant, condition):
    expected = by_sql(mixed, KIND, condition)
    assert tally(stats.accuracy(mixed.select(variant=variant)), KIND) == expected
    assert tally(stats.accuracy(mixed.select().of_variant(variant)), KIND) == expected
    assert tally(mixed.summary("model", variant=variant), KIND) == expected


def test_a_key_is_a_column(mixed):
    expected = by_sql(mixed, KIND, "variant = 'checkpoint=2000'")
    assert tally(stats.accuracy(mixed.select(where="checkpoint > 300")), KIND) == expected
    assert tally(stats.accuracy(mixed.select().filter(checkpoint=2000)), KIND) == expected
    assert tally(mixed.summary("model,checkpoint").filter(checkpoint=2000), KIND) == expected
    absent = mixed.select(variant="objective=next-token")
    assert not absent and "No results have the variant objective=next-token" in absent.reason
    for options in {"axis": "checkpont"}, {"series": "checkpont"}:
        with pytest.raises(sb.InputError, match="Did you mean 'checkpoint'"):
            mixed.estimates(**options)


def test_a_comparison_is_the_plain_accuracies_on_shared_items(mixed):
    query = f"""select suite, mode, one.variant, two.variant,
        count(*), avg(one.correct), avg(two.correct)
        from {EVERYTHING} one join {EVERYTHING} two
        using (suite, mode, source_id, family, format, length)
        where one.model = 'a' and two.model = 'b' group by all"""
    expected = {row[:4]: pytest.approx(row[4:]) for row in mixed.sql(query).rows()}
    columns = ["suite", "mode", "first", "second", "pairs", "a", "b"]
    for table in (
        mixed.compare("a", "b", by=None).table,
        stats.paired(mixed.select(), "model", "a", "b"),
    ):
        assert expected and {row[:4]: row[4:] for row in table[columns].rows()} == expected
        assert list(table["difference"]) == pytest.approx(list(table["a"] - table["b"]))
    variant = next(iter(expected))[2]
    picked = mixed.compare(f"a (imported, {variant})", "b", by=None).table
    assert variant in picked["first"] and picked["first"].str.contains(variant).all()
    assert "No results have the variant width=7" in mixed.compare("a (width=7)", "b").reason


def test_formats_are_compared_within_each_kind(mixed):
    query = f"""select {", ".join(f"one.{x}" for x in KIND)}, avg(one.correct - two.correct)
        from {EVERYTHING} one join {EVERYTHING} two
        using ({", ".join(KIND)}, source_id, family, length)
        where one.format = 'x' and two.format = 'y' group by all"""
    table = stats.paired(mixed.select(), "format", "x", "y").select(*KIND, "difference")
    assert {row[:-1]: row[-1] for row in table.rows()} == pytest.approx(
        {row[:-1]: row[-1] for row in mixed.sql(query).rows()}
    )


def test_a_regression_has_a_fit_for_each_kind_and_a_level_for_each_variant(mixed):
    table = stats.report_regression(mixed.select(where="architecture is not null"))
    sizes = table.filter(pl.col("term").str.contains("AIC"))["results", "term"].rows()
    expected = by_sql(mixed, ["suite", "mode"], "origin = 'imported' and stored_as = 'results'")
    assert {tuple(kind.split(", ")): int(text.split()[0]) for kind, text in sizes} == {
        kind: n for kind, (n, _) in expected.items()
    }
    assert table["term"].str.contains(r"GDN± \(checkpoint=").any()


def loaded(db, folder, rows, **shared):
    usual = {"model": "m", "family": "periodic", "length": 8, "mode": "choice", "correct": True}
    db.load(write_lines(folder / "rows.jsonl", [usual | shared | row for row in rows]))
    return db


@pytest.mark.parametrize(
    ("values", "places", "are_words"),
    [
        (["0", "0.5", "2"], [0, 0.5, 2], False),
        (["step900", "step2000", "step10000"], [900, 2000, 10_000], False),
        (["135M", "1.5B", "7B"], [135e6, 1.5e9, 7e9], False),
        (["low", "medium", "high"], [1, 2, 3], True),
        (["v9", "v10", "winner"], [1, 2, 3], True),
    ],
)
def test_a_key_is_an_axis_in_its_natural_order(db, tmp_path, values, places, are_words):
    rows = [
        {"variant": f"key={value}, revision=r{at}, shots={shots}", "n": 10, "correct": at + shots}
        for at, value in enumerate(values)
        for shots in (0, 5)
    ]
    found = loaded(db, tmp_path, rows).estimates(axis="key")
    assert found.table["variant", "x", "correct"].rows() == [
        (f"shots={shots}", x, at + shots) for shots in (0, 5) for at, x in enumerate(places)
    ]
    assert found.x_labels == (dict(enumerate(values, 1)) if are_words else {})
    assert found.x_title == "Key" and "the points differ in revision" in " ".join(found.notes)
    assert found.overall().height == 6 and found.findings().count("key=") == 6
    assert '"Key"' in json.dumps(spec_of(charts.curves(found)))


def test_no_address_is_shown_and_servers_stay_apart(db, tmp_path):
    variants = ["base_url=http://10.1.2.3:8000/v1", "base_url=10.1.2.3:8001", "via=ws://10.1.2.3"]
    loaded(db, tmp_path, [{"variant": text, "item_id": "i"} for text in variants])
    found = db.estimates()
    assert found.table.height == 3 and db.select(variant=variants[0]).rows.height == 1
    shown = [
        found.caption,
        found.findings(),
        spec_of(charts.curves(found)),
        found.rows["who"].to_list(),
    ]
    shown += [
        db.summary().rows(),
        db.compare("m (choice)", "m").table.rows(),
        db.select(variant="a=b"),
    ]
    shown += [
        found.notes,
        db.estimates(series="server").caption,
    ]
    assert "10.1.2.3" not in str(shown)


def test_checkpoints_make_one_curve_but_two_at_one_step_stay_apart(db, tmp_path):
    steps = {"a": 900, "b": 2000, "c": 10_000, "d": 10_000}
    rows = [{"variant": f"revision={x}, step={at}", "item_id": "i"} for x, at in steps.items()]
    table = loaded(db, tmp_path, rows).estimates(axis="step").table
    expected = [("revision=c", 10_000), ("revision=d", 10_000), (None, 900), (None, 2000)]
    assert table["variant", "x"].rows() == expected


def test_tables_put_numbers_in_their_order(db, tmp_path):
    sizes = ["3e-05", "0.001", "900", "2000", "135M", "7B"]
    loaded(db, tmp_path, [{"variant": f"size={x}", "item_id": "i"} for x in sizes[::-1]])
    for table in db.summary("model"), stats.accuracy(db.select()), db.estimates().table:
        assert list(table["variant"]) == [f"size={x}" for x in sizes]


def test_the_number_of_parameters_is_an_axis(db):
    items = sb.items("traces", family="periodic", lengths=8, samples=2)
    for name in "chance", "slip-0":
        sb.run(f"baseline/{name}", items, data=db.path, progress=False)
    for path, size in zip(sorted(db.path.glob("runs/*/run.json")), (7000, 900), strict=True):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"parameters": size}))
    found = db.estimates(axis="parameters", series="family", by=None)
    assert list(found.table["x"]) == [900, 7000] and "model" not in found.keys


def test_a_key_as_the_panel_names_the_families_that_it_pools(mixed):
    assert "Pooled over family" in mixed.estimates(by="checkpoint").caption
    assert "family" not in mixed.estimates(by="checkpoint", family="periodic").pooled_over


def test_two_versions_of_a_machine_are_never_one_number(db):
    for steps in 2, 3:
        actions = {"on": lambda state, steps=steps: (state + 1) % steps, "off": lambda _: 0}
        lamp = sb.machine(start=0, actions=actions, name="lamp")
        items = sb.items("machines", task=lamp, lengths=4, samples=steps)
        sb.run("baseline/chance", items, data=db.path, progress=False)
    chosen = db.select()
    for table in (
        stats.accuracy(chosen),
        stats.over_seeds(chosen),
        db.estimates().table,
        db.summary(),
    ):
        assert sorted(table["n"]) == [2, 3]


def test_a_caption_warns_only_of_the_runs_that_are_drawn(db, tmp_path):
    loaded(
        db,
        tmp_path,
        [{"model": "twice", "n": 4, "correct": 1}, {"model": "twice", "n": 5, "correct": 2}],
    )
    chosen = loaded(db, tmp_path, [{"model": "once"}]).select()
    assert "more than once" in db.estimates(chosen).caption
    assert "more than once" not in db.estimates(chosen.filter(model="once")).caption


def test_the_reports_recipes(db, tmp_path):
    sizes = {(16, "x"): 2, (31, "x"): 2, (32, "x"): 10, (32, "y"): 10, (64, "x"): 6, (200, "y"): 2}
    rows = [
        {
            "length": length,
            "format": format,
            "item_id": f"{length}{format}{at}",
            "correct": at < 2 + (format == "y"),
        }
        for (length, format), size in sizes.items()
        for at in range(size)
    ]
    chosen = loaded(db, tmp_path, rows).select(define={"num_assignments": "length"})
    best = db.estimates(chosen, axis="num_assignments", bins="report").best("format")
    assert best.table["format", "n", "correct"].rows() == [("x", 4, 4), ("y", 10, 3), ("x", 6, 2)]
    assert list(best.table["x"]) == pytest.approx([22.627, 45.255, 90.51], abs=1e-3)
    assert best.rows.height == 20 and "1 points with fewer than 3 replies" in " ".join(best.notes)
    evened = chosen.evened("assignments")  # bins of 4, 20, 6 and 2 have the median 5
    assert evened.rows["length"].value_counts().sort("length").rows() == [
        (16, 2),
        (31, 2),
        (32, 5),
        (64, 5),
        (200, 2),
    ]
    assert evened.left_out == ["Left out: 16 replies, to even out the lengths."]


def test_tables_legends_and_axes_have_one_order(db, tmp_path):
    efforts = ["none", "low", "medium", "high"]
    rows = [{"reasoning_effort": x, "n": 10, "correct": 5} for x in sorted(efforts)]
    db = loaded(db, tmp_path, rows)
    assert db.summary("reasoning_effort")["reasoning_effort"].to_list() == efforts
    assert list(db.estimates(axis="reasoning_effort").x_labels.values()) == efforts
    chart = spec_of(charts.curves(db.estimates(series="reasoning_effort")))
    assert json.dumps(efforts) in json.dumps(chart)


def test_the_seeds_of_a_loaded_table_show_their_spread(db, tmp_path):
    rows = [{"seed": at, "n": 100, "correct": x} for at, x in enumerate([100, 100, 50])]
    found = loaded(db, tmp_path, rows).estimates()
    assert found.table["seeds", "seed_low", "seed_high"].rows() == [(3, 0.5, 1.0)]
    figure = sb.report.figure("mine", charts.curves(found), found, "Mine")
    assert r"83.3$\pm$28.9" in figure.save(tmp_path / "mine.tex").read_text()


def test_checkpoints_are_compared_on_the_lengths_that_all_have(db, tmp_path):
    cells = [("m", 1000, 8, 80), ("m", 2000, 8, 90), ("m", 2000, 512, 10)]
    cells += [("apart", 1000, 8, 70), ("apart", 2000, 512, 20)]
    rows = [dict(zip(("model", "step", "length", "correct"), x, strict=True)) for x in cells]
    db = loaded(db, tmp_path, rows, n=100)
    found = db.estimates("m", axis="step")
    assert found.table["accuracy"].to_list() == [0.8, 0.9]
    assert "100 replies, at lengths that some step" in " ".join(found.notes)
    assert "the mix of length changes along a curve" in db.estimates("apart", axis="step").caption


def test_a_model_is_one_series_over_families_of_several_suites(db, tmp_path):
    rows = [{"family": name, "n": 10, "correct": 5} for name in ("periodic", "dyck")]
    (points,) = spec_of(charts.curves(loaded(db, tmp_path, rows).estimates()))["datasets"].values()
    assert sorted((x["family"], x["series"]) for x in points) == [
        ("General finite", "m"),
        ("dyck", "m"),
    ]


def test_sizes_keep_their_units_on_an_axis_and_in_a_table(db, tmp_path):
    sizes = ["350M", "1.3B", "13B"]
    found = loaded(db, tmp_path, [{"size": x} for x in sizes], n=10, correct=5).estimates(
        axis="size"
    )
    figure = sb.report.figure("mine", charts.curves(found), found, "Mine")
    assert " & ".join(sizes) in figure.save(tmp_path / "mine.tex").read_text()
    assert all(f">{size}<" in figure.save(tmp_path / "mine.svg").read_text() for size in sizes)


def test_what_is_not_drawn_is_put_down_to_its_cause(db):
    for rule, length in ("chance", 8), ("first-value", 16):
        sb.run(f"baseline/{rule}", sb.items("traces", lengths=length, samples=2), data=db.path)
    both = db.select("chance").beside(db.select("first-value"))
    assert "baseline/first-value had other" in " ".join(both.notes)
    assert db.replication(where="length > 9").pretrained.reason.endswith("where length > 9.")
