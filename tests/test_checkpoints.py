"""A model in memory or in a folder, labelled as a checkpoint."""

import os
import random
import re
import shutil

import numpy as np
import pytest
import tiny_models as tiny
from commands import command
from conftest import ROOT
from oracles import write_lines
from tiny_models import torch

import statebench_lite as sb

WORDS = tiny.tokenizer()
ITEMS = sb.items("traces", family="periodic", num_variables=2, lengths=4, samples=2)


def variants(db):
    return sorted(db.sql("select distinct variant from results")["variant"])


@pytest.mark.parametrize("mode", ["choice", "generate"])
def test_a_model_in_training_is_left_as_it_was(db, mode):
    net = tiny.network("dynamic rope", attention_dropout=0.5).train()
    net.model.layers[0].eval()
    net.register_forward_hook(lambda *_: torch.rand(1) is None or None)

    def state():
        modes = [module.training for module in net.modules()]
        return modes, torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[2]

    before = state()
    options = {"tokenizer": WORDS, "name": "net", "data": db.path, "mode": mode, "max_tokens": 2}
    reports = [sb.run(net, ITEMS, context=999, **options) for _ in range(2)]
    assert state() == before and not reports[0].last_error
    assert [report.was_stored for report in reports] == [False, True]
    tokens = torch.ones(1, 400, dtype=torch.long)
    net(tokens, labels=tokens).loss.backward()


def test_an_ablated_model_is_another_variant(db):
    net, options = tiny.network(), {"tokenizer": WORDS, "name": "net", "data": db.path}
    whole = sb.run(net, ITEMS, **options)
    hook = net.model.layers[0].mlp.register_forward_hook(lambda _, x, y: 0 * y)
    ablated = sb.run(net, ITEMS, **options)
    hook.remove()
    assert whole.revision == sb.run(net, ITEMS, **options).revision != ablated.revision
    assert len(variants(db)) == 2
    assert "2 requests" in str(sb.run(net, ITEMS, dry_run=True, **options))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"name": "x"}, "needs its transformers tokenizer"),
        ({"tokenizer": WORDS}, "needs a name"),
        ({"tokenizer": WORDS, "name": "x", "dtype": "bfloat16"}, "its own device"),
    ],
)
def test_what_a_model_in_memory_needs(db, options, cause):
    with pytest.raises(sb.InputError, match=cause):
        sb.run(tiny.network(), ITEMS, data=db.path, **options)


def test_a_folder_is_known_by_what_it_holds(db, tmp_path, monkeypatch):
    home = tmp_path / "someone"
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(home))
    first, second = (tiny.saved(tiny.network(seed=seed), home / str(seed)) for seed in (0, 1))
    for path in home.glob("*/*"):
        os.utime(path, (0, 0))  # as some archives leave them
    shutil.copytree(home / "0", home / "copy")
    options = {"data": db.path, "name": "net", "revision": "main"}
    asked = [sb.run(x, ITEMS, **options).requests for x in (first, second, "hf/~/copy")]
    assert asked == [2, 2, 0]
    assert len(variants(db)) == 2 and all("revision=main" in text for text in variants(db))

    path = write_lines(tmp_path / "items.jsonl", [item.row() for item in ITEMS])
    assert "2 new" in command(tmp_path, "run", first, path, "--variant", "step=2000")
    assert sb.run(first, ITEMS, data=db.path, variant={"step": np.float64(2000)}).requests == 0
    assert "step=2000" in db.sql("select variant from results where model = 'hf/~/0'")[0, 0]
    assert "someone" not in db.sql("from results, (from runs)").write_json()


def test_no_bos_is_a_variant_only_where_it_changes_the_request(db, capsys):
    words, net = tiny.tokenizer(), tiny.network()
    options = {"tokenizer": words, "name": "net", "revision": "v1", "data": db.path}
    options |= {"mode": "generate", "max_tokens": 1, "bos": False}
    sb.run(net, ITEMS, **options)
    words.chat_template = "<s>{{ messages[0].content }}"
    sb.run(net, ITEMS, **options)
    assert variants(db) == ["bos=no, max_tokens=1, revision=v1", "max_tokens=1, revision=v1"]
    assert "--no-bos changes nothing" in capsys.readouterr().err


def test_the_manuals_training_loop(tmp_path, monkeypatch):
    (example,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs/models.md").read_text(), re.S)
    monkeypatch.setenv("STATEBENCH_LITE_DATA", str(tmp_path))
    net, tokens = tiny.network(max_position_embeddings=4096).train(), torch.arange(9)[None]
    own = {"model": net, "tokenizer": WORDS, "optimizer": torch.optim.Adam(net.parameters())}
    own["batches"] = [{"input_ids": tokens, "labels": tokens}] * 10
    example = example.replace("EVERY = 1000", "EVERY = 5").replace("samples=100", "samples=2")
    exec(example, own)
    assert own["curve"].table.select("x", "n").rows() == [(5, 2), (10, 2)]
    assert own["curve"].table["variant"].n_unique() == 1 and own["chart"].to_dict()
