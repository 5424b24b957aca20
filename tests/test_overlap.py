"""The rule on overlapping loads: as a property of any sequence, and on particular ones."""

import random
import shutil
from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations, count
from typing import NamedTuple

import pytest
from oracles import write_lines
from test_cases import score, table

import statebench_lite as sb
from statebench_lite.cli.loading import remove


class Answer(NamedTuple):
    variant: str
    length: int
    id: int
    text: int
    event: int  # the truth, which no file shows: two rows are copies if this is equal


@dataclass(eq=False)
class Loaded:
    name: str
    rows: list
    replaced_by: dict = field(default_factory=dict)  # a load -> the rows that it took
    apart_from: set = field(default_factory=set)


class User:
    """Loads files and tells the truth about them. Keeps a plain model of what should count."""

    def __init__(self, folder, seed):
        self.rng, self.folder, self.has_ids = random.Random(seed), folder, seed % 2
        self.db, self.loads, self.numbers = sb.open(folder / "data"), {}, count()

    def clash(self, row, other, by_id=True):
        return row[:2] == other[:2] and (row.id == other.id or not (self.has_ids and by_id))

    def load(self, name, rows, flag=None, db=None):
        lines = [
            {"length": x.length, "correct": 1, "text": x.text}
            | ({"id": x.id} if self.has_ids else {})
            for x in rows
        ]
        options = {"model": "m", "set": {"variant": rows[0].variant, "family": "t"}}
        path = write_lines(self.folder / f"{name}.jsonl", lines)
        run_id = (
            (db or self.db).load(path, **options, **{flag: True} if flag else {}).files[0].run_id
        )
        if run_id in self.loads:
            return
        new, others = Loaded(name, rows), [] if db else list(self.loads.values())
        for last in [x for x in others if (x.name, x.rows[0].variant) == (name, rows[0].variant)][
            -1:
        ]:
            new.apart_from = {x for x in others if x in last.apart_from or last in x.apart_from}
        for old in (x for x in others if x not in new.apart_from):
            met = {x for x in old.rows if any(self.clash(x, y, old.name != name) for y in rows)}
            is_version = (old.name, old.rows[0].variant) == (name, rows[0].variant)
            if flag == "replace":
                old.replaced_by[new] = met
            elif flag and (met or is_version):
                new.apart_from.add(old)
        self.loads[run_id] = new

    def fresh(self, variant, first_id=0):
        lengths = self.rng.choice([[8], [64], [8, 64]])
        ids = range(first_id, first_id + self.rng.randint(1, 3))
        return [Answer(variant, x, i, *[next(self.numbers)] * 2) for i in ids for x in lengths]

    def step(self):
        rng, variant = self.rng, self.rng.choice(["low", "low", "high"])
        files = {x.name: x for x in self.loads.values()}
        steps = ["new", "grow", "correct", "twin", "copy", "again", "remove", "merge"]
        step = rng.choice(steps) if files else "new"
        old, name = rng.choice(list(files.values()) or [None]), f"file-{next(self.numbers)}"
        if step == "new":
            flag = rng.choice([None, "keep_both", "replace"])
            self.load(rng.choice("ab"), self.fresh(variant), flag)
        elif step == "grow":
            self.load(old.name, old.rows + self.fresh(old.rows[0].variant, len(old.rows)))
        elif step == "correct":
            mended = old.rows[0]._replace(text=next(self.numbers), event=next(self.numbers))
            self.load(old.name, [mended, *old.rows[1:]], "replace")
        elif step == "twin":  # another run that happened to give the same replies
            self.load(name, [x._replace(event=next(self.numbers)) for x in old.rows], "keep_both")
        elif step in ("copy", "again"):
            self.load(name if step == "copy" and self.has_ids else old.name, old.rows)
        elif step == "remove":
            self.db.remove(run_id := rng.choice(list(self.loads)))
            del self.loads[run_id]
        else:
            self.load(name, self.fresh(variant), db=sb.open(self.folder / name))
            shutil.copytree(self.folder / name, self.db.path, dirs_exist_ok=True)

    def check(self):
        loads = list(self.loads.values())
        left = {
            x: set(x.rows).difference(*(x.replaced_by.get(y, ()) for y in loads)) for x in loads
        }
        expected = Counter((*x[:2], str(x.text)) for x in set().union(*left.values()))
        found = Counter(self.db.sql("select variant, length, extra->>'text' from results").rows())
        # Two loads in dispute both count in full, with a warning. Nothing else is counted twice.
        disputes = [
            (x, y)
            for x, y in combinations(loads, 2)
            if any(self.clash(p, q) for p in left[x] - left[y] for q in left[y] - left[x])
            or (not self.has_ids and left[x] - left[y] and left[y] - left[x])
        ]
        assert found >= expected and found.keys() == expected.keys()
        if found != expected:
            assert any(left[x] & left[y] for x, y in disputes) and self.db.overlap.warnings


@pytest.mark.parametrize("seed", range(4))
def test_any_sequence_follows_the_rule(tmp_path, seed):
    user = User(tmp_path, seed)
    for _ in range(16):
        user.step()
        user.check()


def marks(path, given, ids=False, first=0):
    """A file of verdicts: `110` is two right and one wrong."""
    rows = (
        f"m,t,8,{mark}" + (f",q{at}\n" if ids else "\n") for at, mark in enumerate(given, first)
    )
    return table(path, "model,task,length,correct" + (",id\n" if ids else "\n") + "".join(rows))


def warned(report, words):
    return [words in warning for warning in report.warnings] == [True]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("length", (8, 64)),
        ("variant", ("low", "high")),
        ("variant", (None, "high")),
        ("sample", (None, 2)),
        ("format", ("ruler", "cube-painting")),
        ("num_values", (10, 100)),
    ],
)
def test_what_the_user_set_keeps_rows_apart(db, tmp_path, name, values):
    path = table(tmp_path / "out.csv", "n,correct\n100,100\n")
    for value, replace in zip(values, (False, True), strict=True):
        given = {"family": "t", "length": 8} | ({name: value} if value else {})
        report = db.load(path, model="m", set=given, replace=replace)
    assert score(db) == (200, 200) and "earlier out.csv (m) still count" in str(report)


def test_replace_keeps_to_its_cells(db, tmp_path):
    path = tmp_path / "r.csv"
    db.load(marks(path, "00"), set={"variant": "low"})
    assert not db.load(marks(path, "100"), set={"variant": "high"}).warnings
    assert not db.load(marks(path, "110"), set={"variant": "high"}, replace=True).warnings
    assert db.summary().select("variant", "correct", "n").rows() == [("low", 0, 2), ("high", 2, 3)]


@pytest.mark.parametrize("ids", [False, True])
def test_files_that_are_kept_both_stay_apart_as_they_change(db, tmp_path, ids):
    mon, tue = (marks(tmp_path / name, "10" * 6, ids) for name in ("mon.csv", "tue.csv"))
    db.load(mon), db.load(tue, keep_both=True)
    assert db.load(marks(tue, "10" * 6 + "1", ids)).added == 1
    assert not db.load(marks(mon, "10" * 12, ids)).warnings and score(db) == (19, 37)
    assert not db.load(marks(tue, "0" * 13, ids), replace=True).warnings and score(db) == (12, 37)


def test_rows_that_may_be_a_further_run_are_never_dropped_in_silence(db, tmp_path):
    seeds = [marks(tmp_path / f"seed{at}/r.csv", "1" * 10, ids=True) for at in range(3)]
    for path in seeds:
        report = db.load(path)
    assert "--keep-both if it is a further run" in report.warnings[0] and score(db) == (10, 10)
    assert not db.load(seeds, keep_both=True).warnings and score(db) == (30, 30)
    assert "--keep-both" in str(db.load(marks(seeds[0], "1" * 12, ids=True)))
    assert score(db) == (32, 32)
    assert db.load(seeds[0], keep_both=True) and score(db) == (42, 42)


def test_one_row_never_stands_for_two_runs(db, tmp_path):
    db.load([marks(tmp_path / name, "10", ids=True) for name in ("a.csv", "b.csv")], keep_both=True)
    db.load(marks(tmp_path / "more.csv", "101", ids=True))
    assert score(db) == (3, 5)


def test_a_larger_run_under_the_same_name_is_no_growth(db, tmp_path):
    db.load(marks(tmp_path / "a.csv", "110"))
    assert warned(db.load(marks(tmp_path / "a.csv", "01011")), "has changed") and score(db) == (
        5,
        8,
    )
    assert not db.load(tmp_path / "a.csv", keep_both=True).warnings and score(db) == (5, 8)


def test_remove_brings_back_what_a_load_replaced(db, capsys, tmp_path):
    db.load(marks(tmp_path / "a.csv", "111"))
    (mistake,) = db.load(marks(tmp_path / "a.csv", "0"), replace=True).files
    assert score(db) == (0, 1) and "the place of 3 rows" in mistake.notes[0]
    remove(mistake.run_id, db.path)
    assert "count again" in capsys.readouterr().out
    assert score(db) == (3, 3) and len(list(db.path.glob("removed/*/*/*.parquet"))) == 1
    with pytest.raises(sb.InputError, match="unknown run"):
        db.remove("..")


def test_a_rereading_keeps_what_was_decided(db, tmp_path):
    db.load(marks(tmp_path / "a.csv", "00")), db.load(marks(tmp_path / "b.csv", "11"), replace=True)
    assert not db.load(str(tmp_path / "?.csv"), mode="choice").warnings and score(db) == (2, 2)


def test_verdicts_with_ids_and_without_warn(db, tmp_path):
    db.load(marks(tmp_path / "a.csv", "110" * 8, ids=True))
    assert warned(db.load(marks(tmp_path / "b.csv", "110" * 8)), "may overlap")
    assert not db.load(tmp_path / "a.csv", replace=True).warnings and score(db) == (16, 24)


def test_a_number_is_one_variant_however_it_is_written(db, tmp_path):
    for at, text in enumerate(["0.7", "0.70", '"0,700"']):
        row = f"model,task,id,length,correct,temperature\nm,t,q,8,1,{text}\n"
        db.load(table(tmp_path / f"{at}.csv", row))
    path = table(tmp_path / "bare.csv", "model,task,id,length,correct\nm,t,q,8,1\n")
    db.load(path, set={"temperature": ".70"}), db.load(path, set={"variant": "temperature=0.70"})
    db.load(path, set={"revision": "1.10"})
    assert db.summary().select("variant", "n").rows() == [
        ("revision=1.10", 1),
        ("temperature=0.7", 1),
    ]


def test_of_two_copies_the_first_is_added(db, reference):
    assert [file.added for file in db.load(reference / "logs/inspect").files] == [12, 0]
