"""A function's fingerprint follows its code and its settings, and not what it does when it runs."""

import subprocess
import sys

import pytest

import statebench_lite as sb
from statebench_lite import store
from statebench_lite.models.function_code import FunctionCode
from statebench_lite.records import Reply
from statebench_lite.suites.grading import result_row

HEAD = "import collections, dataclasses, functools, itertools, pathlib, random, re, types\n"
# Each defines `f`. KNOB stands where the user might edit, and most keep some state.
PROGRAMS = [
    "f = lambda p: 'KNOB'",
    "f = lambda p: str(p in {'KNOB', 'x', 'y', 'z'})",
    "calls = []\ndef f(p):\n calls.append(p)\n return 'KNOB'",
    "n, WORD = 0, 'KNOB'\ndef f(p):\n global n\n n += 1\n return WORD",
    "def make(word):\n n = 0\n def f(p):\n  nonlocal n\n  n += 1\n  return word\n return f\n"
    "f = make('KNOB')",
    "memo, SET = {}, {'word': ['KNOB']}\ndef f(p):\n memo[p] = SET['word'][0]\n return memo[p]",
    "seen = {'n': [0]}\ndef g():\n seen['n'][0] += 1\n return 'KNOB'\n"
    "f = lambda p: g() + str(seen)",
    "@functools.cache\ndef f(p, word='KNOB'):\n return word",
    "def twice(g):\n @functools.wraps(g)\n def h(p):\n  return g(p) + 'KNOB'\n return h\n"
    "@twice\ndef f(p):\n return p",
    "f = functools.partial(lambda p, word: word, word='KNOB')",
    "class A:\n def __init__(self, word):\n  self.word, self.n, self.log = word, 0, []\n"
    " def __call__(self, p):\n  self.n += 1\n  self.log.append(p)\n  return self.word\n"
    "f = A('KNOB')",
    "@dataclasses.dataclass(slots=True)\nclass A:\n word: str\n def ask(self, p):\n"
    "  return self.word\nf = A('KNOB').ask",
    "class A:\n @staticmethod\n def g():\n  return 'KNOB'\nf = lambda p: A.g()",
    "rng, count, path = random.Random(), itertools.count(), pathlib.Path('KNOB')\n"
    "f = lambda p: f'{rng.random()} {next(count)} {path}'",
    "tally, own = collections.Counter(), types.SimpleNamespace(word='KNOB')\n"
    "def f(p):\n tally[p] += 1\n return own.word",
    "helpers = types.ModuleType('helpers')\nhelpers.WORD = 'KNOB'\nf = lambda p: helpers.WORD",
]
# Only running it shows that this one keeps state.
HIDDEN = "log = []\ndef note(where):\n where.append(1)\nf = lambda p: note(log) or 'KNOB'"


def defined(program, knob="a", before=""):
    exec(HEAD + before + program.replace("KNOB", knob), names := {"__name__": "__main__"})
    return names["f"]


@pytest.fixture(scope="module")
def items():
    return sb.items("traces", lengths=8, samples=2, family="periodic")


@pytest.mark.parametrize("program", PROGRAMS)
def test_an_edit_changes_the_fingerprint_and_a_call_does_not(program):
    function = defined(program)
    first = FunctionCode(function).fingerprint
    function("a prompt")
    assert FunctionCode(function).fingerprint == first
    assert FunctionCode(defined(program, before="# moved down\n")).fingerprint == first
    assert FunctionCode(defined(program, "b")).fingerprint != first


def test_another_process_gives_the_same_fingerprints():
    code = f"""from statebench_lite.models.function_code import FunctionCode
for program in {PROGRAMS!r}:
    exec({HEAD!r} + program.replace("KNOB", "a"), names := {{"__name__": "__main__"}})
    print(FunctionCode(names["f"]).fingerprint)"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == [FunctionCode(defined(x)).fingerprint for x in PROGRAMS]


def test_a_rerun_resumes_and_an_edit_is_a_variant(db, items, capsys):
    def run(function, **options):
        return sb.run(function, items, name="mine", data=db.path, progress=False, **options)

    function = defined(HIDDEN)
    assert [run(x).requests for x in (function, function, function, defined(HIDDEN))] == [
        2,
        0,
        0,
        0,
    ]
    assert "warning" not in capsys.readouterr().err
    assert run(defined(HIDDEN, "b")).requests == 2
    assert "2 stored replies of mine came from other code" in capsys.readouterr().err
    assert db.sql("select count(*), count(distinct variant) from results").row(0) == (4, 2)
    assert [run(defined(HIDDEN, knob), revision="v1").requests for knob in "cd"] == [2, 0]
    counting = defined(PROGRAMS[2])
    assert ["leaves out calls" in str(run(counting)) for _ in range(2)] == [False, True]


def test_replies_without_a_fingerprint_stay_and_are_not_reused(db, items, capsys):
    """Version 0.2 knew a function by its name alone."""
    identity = {"model": "mine", "mode": "generate"}
    run_id = store.run_name("mine", None, identity)
    described = store.describe_run(run_id, ["mine"], "measured", settings=identity)
    rows = [
        result_row(x, Reply(response="old")) | {"model": "mine", "origin": "measured"}
        for x in items
    ]
    store.RunWriter(db, run_id, lambda: described).append(rows)
    assert sb.run(lambda prompt: "new", items, name="mine", data=db.path).requests == 2
    assert "was not recorded" in capsys.readouterr().err
    kept = db.sql("select response, variant is null, count(*) from results group by all order by 1")
    assert kept.rows() == [("new", False, 2), ("old", True, 2)]
