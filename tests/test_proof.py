"""`sb.prove` against brute force, on sound, damaged and half-trained slot networks."""

from copy import deepcopy
from dataclasses import replace
from itertools import permutations, product

import numpy as np
import pytest

import statebench_lite as sb

torch = pytest.importorskip("torch")

from statebench_lite.training import jobs, slot_training  # noqa: E402
from statebench_lite.training.architectures import Architecture  # noqa: E402
from statebench_lite.training.recipe import Recipe  # noqa: E402
from statebench_lite.training.tasks.machines import Words  # noqa: E402
from statebench_lite.training.tasks.next_token import VOCABULARY, NextToken, encode  # noqa: E402

TURNS = {"on": lambda x: (x + 1) % 3, "flip": lambda x: -x % 3, "stay": lambda x: x}
DIAL = Words(condition="dial", machine=sb.machine(start=0, actions=TURNS), train_length=16)


def trained(task, steps, folder, name="slots"):
    recipe = Recipe(steps, 200, 16, learning_rate=0.02)
    with jobs.repeatable():
        return jobs.Job(Architecture.of(name, task.kind), task, recipe, 0, folder).trained()


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    return sb.network("Slots [periodic]", data=tmp_path_factory.mktemp("empty"))


@pytest.fixture(scope="module")
def dial(tmp_path_factory):
    return trained(DIAL, 300, tmp_path_factory.mktemp("dial"))


@pytest.fixture(scope="module")
def small_texts():
    """Every shape of a short program on two variables. Each value is in each place in some."""
    swaps = ["TMP <- a; a <- b; b <- TMP;", "TMP <- b; b <- a; a <- TMP;"]
    middles = ["", "TMP <- a;", "a <- {3};", "b <- {3};", *swaps]
    texts = {}
    shapes = product(permutations(["a", "b", "TMP"]), middles, swaps)
    for number, (names, middle, last) in enumerate(shapes):
        shape = " ".join([*(f"{name} <- {{{at}}};" for at, name in enumerate(names)), middle, last])
        for first in range(number % 5, 100, 5):
            program, state = shape.format(*((first + 31 * at) % 100 + 1 for at in range(4))), {}
            for target, _, source in zip(*[iter(program.split())] * 3, strict=True):
                state[target] = state.get(source[:-1], source)
            answer = " ".join(f"{name} ?= {state[name]}" for name in ("a", "b", "TMP"))
            tokens = encode(f"<task> {program} {answer}")
            texts.setdefault(len(tokens), []).append(tokens)
    return [torch.from_numpy(np.array(rows)).long() for rows in texts.values()]


@torch.no_grad()
def fails_on_a_text(network, texts):
    first = VOCABULARY.index("0;")
    for rows in texts:
        at = (rows.flatten() == VOCABULARY.index("?=")).nonzero()[:, 0]
        if (first + network(rows, at)[:, first:].argmax(-1) != rows.flatten()[at + 1]).any():
            return True
    return False


@torch.no_grad()
def shortest_wrong_word(network):
    words = np.array(list(product(range(3), repeat=7)))
    stated = network(torch.from_numpy(np.insert(words + 1, 0, 0, 1)))[:, 1:].argmax(-1).numpy()
    wrong = np.flatnonzero((stated != DIAL.machine.read_out(words)).any(0))
    return wrong[0] + 1 if len(wrong) else None


@torch.no_grad()
def damaged(network, seed):
    """Noise on one weight, or on one of its rows, from harmless to ruinous."""
    copy, rng = deepcopy(network), np.random.default_rng(seed)
    named = dict(copy.named_parameters())
    weight = named[rng.choice([name for name in named if "mixer" in name or "embed" in name])]
    part = weight[rng.integers(len(weight)), None] if seed % 2 else weight
    size = rng.choice([0.03, 0.5, 5]) * weight.square().mean().sqrt()
    part += size * torch.from_numpy(rng.standard_normal(part.shape))
    return copy


def is_really_wrong(network, item, db):
    report = sb.run(network, [item], data=db.path, progress=False)
    return (report.requests, report.correct, report.statuses["error"]) == (1, 0, 0)


def on_two_variables(network):
    copy = deepcopy(network)
    copy.task = replace(copy.task, num_variables=2)
    return copy


def test_the_shipped_network_is_proved_and_is_right_far_beyond_its_training(shipped, db):
    proof = sb.prove(shipped)
    assert proof.holds is True and proof.counterexample is None and proof.margin >= 1e-3
    assert "2, 4, 8, 16 variables" in proof.scope and "Proved" in str(proof)
    items = sb.items("strict", family="periodic", num_variables=16, lengths=20_000, samples=2)
    assert sb.run(shipped, items, mode="generate", data=db.path).correct == 2


def test_a_damaged_network_on_traces_gets_the_verdict_of_brute_force(shipped, small_texts, db):
    verdicts = set()
    for seed in range(6):
        network = on_two_variables(damaged(shipped, seed))
        proof = sb.prove(network)
        assert proof.holds is False or not fails_on_a_text(network, small_texts)
        assert proof.holds is not False or is_really_wrong(network, proof.counterexample, db)
        verdicts.add(proof.holds)
    assert {True, False} <= verdicts


@pytest.mark.parametrize(("word", "mistaken_for"), [("57;", "58;"), ("p;", "o;"), ("k", "b")])
def test_one_misread_word_is_found(shipped, db, word, mistaken_for):
    network = deepcopy(shipped).requires_grad_(False)
    weight = network.embedding.weight
    weight[VOCABULARY.index(word)] = weight[VOCABULARY.index(mistaken_for)]
    item = sb.prove(network).counterexample
    assert item.length <= 9 and is_really_wrong(network, item, db)


def test_a_fault_in_one_window_between_two_statements_is_found(shipped, db):
    """At `57; b <-`, and nowhere else, the slot of `a` is overwritten."""
    network = on_two_variables(shipped).requires_grad_(False)
    layer, mixer = network.layers[0], network.layers[0].mixer
    words = layer.norm(network.embedding(torch.from_numpy(encode("57; b <-")).long()))
    usual = type(mixer).logits_and_values

    def planted(self, x, past=None):
        logits, values = usual(self, x, past)
        is_word = ((x[:, :, None] - words).abs().amax(-1) < 1e-3).unbind(-1)
        here = is_word[0].roll(2, 1) & is_word[1].roll(1, 1) & is_word[2]
        logits[here, :2] = -100 * (torch.arange(self.slots + 1) != slot_of_a).to(logits)
        logits[here, 1] = logits[here, 1].roll(1, -1)
        return logits, values

    named = layer.norm(network.embedding(torch.from_numpy(encode("a <- 5;")).long()))
    slot_of_a = mixer.logits_and_values(named[None])[0][0, -1, 0].argmax()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(mixer), "logits_and_values", planted)
        item = sb.prove(network).counterexample
        assert "57; b <-" in " ".join(item.prompt.split()) and is_really_wrong(network, item, db)


@pytest.mark.parametrize("family", ["periodic", "solvable", "aperiodic"])
def test_a_half_trained_network_on_traces_is_refuted(family, tmp_path, db):
    network = trained(NextToken(condition=family, train_length=8), 20, tmp_path)
    proof = sb.prove(network)
    assert proof.holds is False and proof.counterexample.length <= 9
    assert is_really_wrong(network, proof.counterexample, db)


def test_a_machine_is_proved_and_its_idle_slots_are_left_empty(dial):
    assert sb.prove(dial).holds is True and shortest_wrong_word(dial) is None
    assert dial.layers[0].mixer.is_filled.mean() < 0.25


def test_the_defaults_learn_a_machine_whose_actions_merge_states(db):
    coins = {"five": lambda x: min(x + 1, 4), "ten": lambda x: min(x + 2, 4)}
    actions = coins | {"buy": lambda x: x - 3 if x >= 3 else x}
    vending = sb.machine(start=0, actions=actions, name="vending")
    sb.train("slots", task=vending, test_length=4096, data=db.path)
    assert db.sql("select bool_and(correct), max(length) from results").row(0) == (True, 4096)


def test_a_network_on_a_machine_gets_the_verdict_of_brute_force(dial, tmp_path, db):
    half_trained = [trained(DIAL, steps, tmp_path) for steps in (3, 25)]
    verdicts = set()
    for network in [*half_trained, *(damaged(dial, seed) for seed in range(12))]:
        proof, shortest = sb.prove(network, most_cases=200_000), shortest_wrong_word(network)
        if shortest:
            assert proof.holds is False and proof.counterexample.length == shortest
        assert proof.holds is not False or is_really_wrong(network, proof.counterexample, db)
        verdicts.add(proof.holds)
    assert {True, False} <= verdicts


def test_it_cannot_tell_where_it_has_no_proof(shipped, dial, tmp_path):
    hooked, near_a_tie = deepcopy(shipped), deepcopy(dial).requires_grad_(False)
    hooked.head.register_forward_hook(lambda _, __, logits: logits)
    for weight in near_a_tie.layers[0].mixer.address.parameters():
        weight *= 1e-5  # the same addresses, but by a hair
    proofs = [sb.prove(x) for x in (hooked, near_a_tie, trained(DIAL, 2, tmp_path, "lstm"))]
    proofs += [sb.prove(x, most_cases=10) for x in (shipped, dial)]
    assert [proof.holds for proof in proofs] == [None] * 5
    for proof, cause in zip(
        proofs, ["hooks", "rounding", "Only slots", "most_", "most_"], strict=True
    ):
        assert cause in proof.why
    with pytest.raises(sb.InputError, match="not a Linear"):
        sb.prove(torch.nn.Linear(2, 2))


@pytest.mark.parametrize(("is_perfect", "steps"), [(True, 4), (False, 10)])
def test_a_restart_stays_within_the_budget(is_perfect, steps, tmp_path, monkeypatch):
    monkeypatch.setattr(slot_training, "_FIRST_ATTEMPT", 4)
    monkeypatch.setattr(jobs, "is_good_enough", lambda *_: is_perfect)
    losses = trained(DIAL, 10, tmp_path).losses
    assert losses["step"].to_list() == list(range(1, steps + 1)) and losses["tokens"].is_sorted()
