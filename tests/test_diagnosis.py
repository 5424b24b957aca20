import random

import polars as pl
import pytest
from oracles import CONSTANT, COPY, INCREMENT, execute

import statebench_lite as sb
from statebench_lite import stats
from statebench_lite.suites.traces.items import item_rendering
from statebench_lite.suites.traces.measuring.interventions import intervention_sensitivity
from statebench_lite.suites.traces.reading.diagnosis import explain


def planted(rendering):
    """Every single mistake, made by editing the program and running it in plain Python."""
    trace = rendering.trace
    program, n = trace.program.tolist(), trace.num_variables

    def run(edited, **options):
        return execute(edited, n + 1, trace.num_values, **options)

    for at, (kind, target, _) in enumerate(program):
        if at <= n:
            continue
        yield "skipped statement", at + 1, run(program[:at] + program[at + 1 :])
        yield "stopped early", at + 1, run(program[:at])
        if kind == COPY:
            yield "copy read as an alias", at + 1, run(program, alias_at=at)
        if kind == INCREMENT:
            yield "missed wrap-around", at + 1, run(program, no_wrap_at=at)
        triple = program[at : at + 3]
        if (
            target == n
            and len({row[1] for row in triple}) == 3
            and len({row[0] for row in triple}) == 1
        ):
            yield "skipped swap", at + 1, run(program[:at] + program[at + 3 :])
            if kind == COPY:
                careless = [COPY, triple[2][1], triple[1][1]]
                for kept in triple[:2], triple[1:2]:
                    yield (
                        "swap without its temporary",
                        at + 1,
                        run([*program[:at], *kept, careless, *program[at + 3 :]]),
                    )
    for at, register, value in rendering.stale_lines().tolist():
        yield (
            "obeyed a stale line",
            at + 1,
            run([*program[:at], [CONSTANT, register, value], *program[at:]]),
        )


@pytest.mark.parametrize("family", ["aperiodic", "solvable", "periodic"])
def test_the_candidates_are_exactly_the_planted_mistakes(family):
    checked = 0
    for seed in range(6):
        rendering = sb.traces(seed, 2 + seed, 45, resets=seed)[family].render(
            "integer-code-modular", 0.3, "hard"
        )
        by_answer = {}
        for kind, step, state in planted(rendering):
            by_answer.setdefault(tuple(state), set()).add((kind, step))
        by_answer.pop(tuple(rendering.trace.final_state), None)
        for state, expected in by_answer.items():
            steps = explain(rendering, [str(value) for value in state]).steps
            steps.pop("wrote a wrong value", None)  # the next test covers it
            assert {
                (kind, step)
                for kind in steps
                for step in steps[kind]
                if step > rendering.trace.num_registers
            } == {(kind, step) for kind, step in expected if step > rendering.trace.num_registers}
            checked += len(expected)
    assert checked > 100


@pytest.mark.parametrize("family", ["aperiodic", "solvable", "periodic"])
def test_a_wrong_value_is_placed_at_exactly_the_statements_that_could_give_the_answer(family):
    trace = sb.traces(2, 4, 20, num_values=7, resets=2)[family]
    program, by_answer = trace.program.tolist(), {}
    for at, (_, target, _) in enumerate(program):
        for value in range(7):
            state = execute([*program[:at], [CONSTANT, target, value], *program[at + 1 :]], 5, 7)
            by_answer.setdefault(tuple(state), set()).add(at + 1)
    del by_answer[tuple(trace.final_state)]
    assert len(by_answer) > 20
    for state, expected in by_answer.items():
        assert (
            set(
                explain(trace.render(), [str(value) for value in state]).steps[
                    "wrote a wrong value"
                ]
            )
            == expected
        )


def test_right_starting_and_unexplained_answers():
    trace = sb.traces(3, 8, 64_000)["periodic"]
    assert sb.diagnose(trace, trace.render().completion()).correct
    assert "starting values" in sb.diagnose(trace, trace.starting_state()).kinds
    nonsense = sb.diagnose(trace, list(range(9)))
    assert (
        not nonsense.kinds and "unexplained" in str(nonsense) and nonsense.random_explained < 0.01
    )
    narrow = sb.traces(3, 4, 1000, resets=0)["periodic"]
    assert sb.diagnose(narrow, narrow.final_state).shuffle_explained > 0.2


def test_interventions_against_structure():
    traces = sb.traces(4, 5, 200)
    assert all(intervention_sensitivity(trace)["changed_agrees"] == 1 for trace in traces.values())
    assert (
        intervention_sensitivity(traces["r-trivial"])["dropped"]
        == 0
        < traces["r-trivial"].depends_on().mean()
    )


@pytest.mark.parametrize(("slip", "mode"), [(0.002, "choice"), (0.02, "generate")])
def test_the_planted_slip_rate_is_recovered(db, slip, mode):
    items = sb.items(
        "traces",
        num_variables=4,
        lengths=[16, 64, 256, 1024],
        samples=100,
        family=["solvable", "periodic"],
        prompts=False,
    )
    sb.run(f"baseline/slip-{slip}", items, data=db.path, mode=mode)
    rows = db.sql("select * from results")
    assert stats.slip_rate(rows)["slip"].item() == pytest.approx(slip, rel=0.2)
    gains = dict(stats.compare_predictors(rows).select("predictor", "gain").rows())
    assert gains["relevant statements"] > gains["length"] > 0


def test_the_audit_finds_the_released_shortcuts():
    items = sb.items(
        "release",
        num_variables=8,
        lengths=[256, 512],
        family=["solvable", "periodic"],
        prompts=False,
    )
    scores = {
        (row["family"], row["rule"][:2]): row["accuracy"]
        for row in stats.audit_table(sb.audit(items)).to_dicts()
    }
    assert (
        scores["periodic", "A:"] > 0.93
        and scores["solvable", "C:"] > 0.9
        and scores["solvable", "D:"] > 0.95
    )
    assert scores["solvable", "A:"] < 0.3


@pytest.mark.parametrize(
    "options",
    [
        {"num_variables": 5, "resets": 0},
        {"num_variables": 8, "retire": 2},
        {"num_variables": 32, "resets": 64},
    ],
)
def test_no_rule_beats_chance_on_strict(options):
    items = sb.items(
        "strict",
        lengths=256,
        samples=600,
        family=["solvable", "periodic"],
        prompts=False,
        **options,
    )
    assert (
        stats.audit_table(sb.audit(items))
        .select((pl.col("accuracy") - pl.col("chance")).max())
        .item()
        < 0.05
    )
    same_position = sum(
        a.correct_choice_index == b.correct_choice_index
        for a, b in zip(items[::2], items[1::2], strict=True)
    )
    assert 0.14 < same_position / 600 < 0.26


def test_strict_families_stay_matched_and_recall_can_grow():
    for length in 256, 4096:
        items = sb.items(
            "strict", lengths=length, samples=1, retire=2, seed=random.Random(length).randrange(99)
        )
        programs = [item_rendering(item).trace.program for item in items]
        assert all((program[:, 1] == programs[0][:, 1]).all() for program in programs)
        assert (
            items[1].answer == items[2].answer == items[3].answer
            and "TMP" not in items[0].answer_names
        )
        assert (programs[3][-64:, 0] == COPY).all() and items[1].measures[
            "recall_distance"
        ] > length / 4


@pytest.mark.parametrize("options", [{"resets": 192}, {"num_variables": 128}])
def test_a_strict_set_without_room_is_refused(options):
    with pytest.raises(sb.InputError, match="needs a length of"):
        sb.items("strict", lengths=256, **options)
