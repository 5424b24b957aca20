"""Users' layers and whole models: taken as they are, checked, and known by their behaviour."""

from functools import partial

import numpy as np
import pytest

import statebench_lite as sb

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from statebench_lite.training import behaviour  # noqa: E402
from statebench_lite.training.architectures import Architecture  # noqa: E402
from statebench_lite.training.recipe import Recipe  # noqa: E402

TINY = {"task": "parity", "steps": 2, "train_length": 6, "test_length": 8, "width": 16}
LAYER = """
import torch
from torch import nn

ACT, WINDOW = torch.tanh, 100

def helper(x):
    return x.cumsum(1)

class Mine(nn.Module):
    def __init__(self, width, gain=1):
        super().__init__()
        self.out, self.gain, self.drop = nn.Linear(width, width), gain, nn.Dropout(0.1)
        self.branch, self.last = nn.Parameter(torch.zeros(width)), 0

    def forward(self, x):
        y = self.drop(self.out(helper(x))).clamp(max=30) + self.branch * ACT(x)
        y = y * (torch.arange(x.shape[1]) < WINDOW)[:, None]
        return self.gain * y
"""


def layer_file(folder, old="", new=""):
    assert old in LAYER
    (folder / "mine.py").write_text(LAYER.replace(old, new))
    return f"{folder}/mine.py:Mine"


class Sums(nn.Module):
    def __init__(self, width, rank=4):
        super().__init__()
        self.down, self.up, self.depth = nn.Linear(width, rank), nn.Linear(rank, width), None

    def forward(self, x):
        return self.up(self.down(x).cumsum(1).tanh())


class LikeFla(Sums):
    def __init__(self, mode="chunk", hidden_size=1024, rank=4, layer_idx=None, **kwargs):
        super().__init__(hidden_size, rank)
        self.depth = layer_idx

    def forward(self, hidden_states, attention_mask=None, past_key_values=None, **kwargs):
        return super().forward(hidden_states).bfloat16(), None, past_key_values


class LikeMamba(Sums):
    def __init__(self, d_model, d_state=16, layer_idx=None, dtype=torch.float64):
        super().__init__(d_model, d_state)
        self.to(dtype).depth = layer_idx


class LikeZoology(Sums):
    def __init__(self, layer_idx, *, d_model, **kwargs):
        super().__init__(d_model, **kwargs)
        self.depth = layer_idx


class WithInnerSize(Sums):
    def __init__(self, size, hidden_size=5, layer_idx=None):
        super().__init__(size, hidden_size)
        self.depth = layer_idx


class Complex(nn.Module):
    def __init__(self, width, layer_idx):
        super().__init__()
        self.turn = nn.Parameter(torch.ones(width, width, dtype=torch.complex64))
        self.depth = layer_idx

    def forward(self, x):
        return (x.cumsum(1).to(torch.complex64) @ self.turn).real


def variants(db):
    return db.sql("select distinct architecture, variant from results order by all").rows()


@pytest.mark.parametrize(
    "maker",
    [
        *(LikeFla, LikeMamba, LikeZoology, WithInnerSize, Complex),
        partial(LikeFla, rank=2),
        partial(LikeMamba, dtype=torch.float32),
        lambda d, layer_idx: LikeFla(hidden_size=d, layer_idx=layer_idx),
    ],
)
def test_a_layer_is_taken_in_its_own_convention(db, maker):
    (model,) = sb.train(maker, data=db.path, **TINY).models
    network = sb.network(model, architecture=maker, data=db.path)
    assert [layer.mixer.depth for layer in network.layers] == [0, 1]
    assert network.losses["validation"].is_not_null().all()


def test_a_layer_comes_from_an_installed_package(db):
    report = sb.train("torch.nn:RNN", options={"batch_first": True}, data=db.path, **TINY)
    assert report.models == ["RNN [parity]"]
    with pytest.raises(sb.InputError, match=r"no\.such cannot be imported"):
        sb.train("no.such:Layer", data=db.path, **TINY)


def test_transformers_own_layers_train(db):
    mamba = pytest.importorskip("transformers.models.mamba.modeling_mamba")
    olmo = pytest.importorskip("transformers.models.olmo_hybrid.modeling_olmo_hybrid")
    config = olmo.OlmoHybridConfig(hidden_size=16, num_attention_heads=2, num_hidden_layers=4)
    layers = [f"{mamba.__name__}:MambaMixer", partial(olmo.OlmoHybridGatedDeltaNet, config)]
    assert sb.train(layers, options={"state_size": 4}, data=db.path, **TINY).tested == 2
    assert ["state_size=4" in variant for _, variant in variants(db)] == [True, False]
    with pytest.raises(sb.InputError, match="give the same as width="):
        sb.train(layers[1], data=db.path, **TINY | {"width": 24})


def test_a_whole_model_trains_from_its_configuration(db):
    transformers = pytest.importorskip("transformers")
    size = {"hidden_size": 16, "num_hidden_layers": 2}
    attention = size | {"num_attention_heads": 2, "intermediate_size": 16}
    mamba = {"num_heads": 4, "head_dim": 8, "state_size": 4, "n_groups": 1, "chunk_size": 8}
    configs = [
        transformers.Mamba2Config(**size, **mamba),
        transformers.OlmoHybridConfig(**attention),
    ]
    vocabulary = configs[0].vocab_size
    assert sb.train(configs, data=db.path, **TINY).models == [
        "Mamba2 [parity]",
        "OlmoHybrid [parity]",
    ]
    network = sb.network("Mamba2 [parity]", architecture=configs[0], data=db.path)
    assert network.model.config.vocab_size == 3 and configs[0].vocab_size == vocabulary
    traces = TINY | {"task": None, "family": "aperiodic", "num_variables": 2}
    sb.train(transformers.LlamaConfig(**attention), data=db.path, **traces)
    assert db.sql("select count(*) from results where model = 'Llama [aperiodic]'").item() == 48
    with pytest.raises(sb.InputError, match="Bert looks ahead"):
        sb.train(transformers.BertConfig(**attention), data=db.path, **TINY)
    with pytest.raises(sb.InputError, match="no causal model from ViTConfig"):
        sb.train(transformers.ViTConfig(**attention), data=db.path, **TINY)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return y.flip(1)", "looks ahead"),
        ("return x + 1e-3 * x.roll(-1, 1)", "looks ahead"),
        ("return x + x[:, 63:64] if x.shape[1] > 64 else x", "looks ahead"),
        ("return x + torch.zeros(300, 16)[: x.shape[1]]", "failed on 1 sequences of 401 tokens"),
        ("return x.cumsum(0)", "mixes the sequences"),
        ("return x[:, -1]", r"input's shape, \(2, 7, 16\), and it returned .* \(2, 16\)"),
        ("return {'y': y}", "returned dict"),
        ("self.last += 1; return y + self.last * x", "keeps state between calls"),
        ("y, self.last = y + self.last, x[0, -1].detach(); return y", "keeps state between calls"),
    ],
)
def test_a_layer_that_breaks_the_contract_is_refused_for_that_cause(db, tmp_path, body, cause):
    layer = layer_file(tmp_path, "return self.gain * y", body)
    with pytest.raises(sb.InputError, match=cause):
        sb.train(layer, data=db.path, **TINY | {"train_length": 128, "test_length": 400})
    assert not db.path.exists()


def test_a_layer_that_overflows_is_reported(db, tmp_path):
    layer = layer_file(tmp_path, "return self.gain * y", "return y if x.shape[1] < 80 else y / 0")
    sb.train(layer, data=db.path, **TINY | {"test_length": 90})
    assert "not finite" in db.estimates(mode="generate").caption
    assert db.sql("select bool_or(correct) from results where length = 90").item() is False


def behaviour_of(source):
    return Architecture.of(source, "machines").behaviour_now(Recipe(1, 1, 16), "cpu", [200])


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("torch.tanh", "torch.zeros_like", False),  # behind a weight that starts at 0
        ("x.cumsum(1)", "1.01 * x.cumsum(1)", False),
        ("helper(x))", "helper(x).detach())", False),  # only backwards
        ("Dropout(0.1)", "Dropout(0.2)", False),  # only in training
        ("torch.zeros(width)", "torch.ones(width) / 50", False),
        ("max=30", "max=40", False),
        ("100", "150", False),  # only on long inputs
        ("def helper", "# A comment.\ndef helper", True),
        ("x.cumsum(1)", "x.double().cumsum(1).float()", True),  # it rounds in another way
    ],
)
def test_a_layer_is_known_by_what_it_computes(tmp_path, old, new, is_same):
    before, after = (behaviour_of(layer_file(tmp_path, *edit)) for edit in [(), (old, new)])
    assert behaviour.is_same(before, after) == is_same
    known = [behaviour.code_of(before, [])]
    assert (behaviour.code_of(after, known)[0] == known[0][0]) == is_same


def test_an_edit_an_option_or_another_budget_shares_nothing(db, tmp_path):
    def train(*edit, **more):
        return sb.train(layer_file(tmp_path, *edit), data=db.path, **TINY | more).tested

    edit, gain = ("torch.tanh", "torch.sin"), {"options": {"gain": np.float32(0.5)}}
    counts = [train(), train(), train(*edit), train(), train(*edit, steps=4), train(*edit, **gain)]
    assert counts == [1, 0, 1, 0, 1, 1] and len(variants(db)) == 4
    load = partial(sb.network, "Mine [parity]", variant="gain=0.5", data=db.path)
    assert load(architecture=layer_file(tmp_path, *edit)).layers[1].mixer.gain == 0.5
    with pytest.raises(sb.InputError, match="computes something else"):
        load(architecture=layer_file(tmp_path))


def test_a_layer_from_a_file_trains_in_other_processes_too(db, tmp_path):
    options = {"seeds": [0, 1], "data": db.path, **TINY}
    assert [sb.train(layer_file(tmp_path), jobs=x, **options).tested for x in (2, 1)] == [2, 0]


def test_an_option_goes_to_the_layers_that_take_it(db):
    class LSTM(Sums):
        pass

    class Swallows(Sums):
        def __init__(self, width, **kwargs):
            super().__init__(width)

    layers = [LSTM, "lstm", LikeZoology, Swallows]
    sb.train(layers, options=[{}, {"rank": 4}, {"rank": 24}], data=db.path, **TINY)
    assert sorted(
        (name, "rank=24" in variant) for name, variant in variants(db) if "rank=4" not in variant
    ) == [
        *[("LSTM", False), ("LSTM (yours)", False), ("LSTM (yours)", True)],
        *[("LikeZoology", False), ("LikeZoology", True), ("Swallows", False)],
    ]
    with pytest.raises(sb.InputError, match=r"'rnak'\. Did you mean 'rank'"):
        sb.train(layers, options={"rnak": 24}, data=db.path, **TINY)
