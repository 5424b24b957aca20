"""A stored score is that of one plain pass, and a stored reply is the greedy one."""

import random

import pytest
import tiny_models as tiny
from tiny_models import torch

import statebench_lite as sb
from statebench_lite.models import huggingface, passes
from statebench_lite.records import Item

WORDS = tiny.tokenizer()
CHUNK = 128


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    for module in passes, huggingface:
        monkeypatch.setattr(module, "CHUNK", CHUNK)


def questions(*sizes):
    """Random texts, which share their first paragraph if they are long enough to have it."""
    rng = random.Random(0)

    def text(size):
        return "".join(rng.choices("abcdefgh;=0123", k=size))

    head, choices = text(100), [f"x={text(size)}" for size in (1, 9, 6)]
    prompts = [f"{head}\n\n{text(size - 102)}" if size > 120 else text(size) for size in sizes]
    return [
        Item(str(at), prompt=prompt, choices=choices, correct_choice_index=0, answer=["x"])
        for at, prompt in enumerate(prompts)
    ]


def stored(db, column, net, items, **options):
    report = sb.run(net, items, tokenizer=WORDS, name="net", data=db.path, **options)
    assert not report.last_error
    return db.sql(f"select {column} from results order by item_id").to_series().to_list()


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        *((kind, "float32") for kind in tiny.KINDS),
        ("no going on", "bfloat16"),
        ("llama", "bfloat16"),
    ],
)
def test_scores_are_those_of_one_plain_pass(db, kind, dtype):
    net = tiny.network(kind).to(getattr(torch, dtype))
    items = (
        questions(300, 40, 260, tiny.SWITCH - 6, 150) if "rope" in kind else questions(30, 150, 160)
    )
    expected = [pytest.approx(tiny.plain_scores(net, WORDS, item), abs=1e-3) for item in items]
    assert stored(db, "logprobs", net, items, context=1000) == expected


@pytest.mark.parametrize("kind", ["llama", "olmo_hybrid", "mamba2", "long rope"])
def test_where_it_agrees_a_prompt_is_read_once(db, kind):
    net, read = tiny.network(kind), []
    net.get_input_embeddings().register_forward_hook(lambda _, x, y: read.append(x[0].numel()))
    stored(db, "logprobs", net, questions(*[160] * 6))
    assert sum(size > CHUNK for size in read) == 1  # the plain pass that it is compared with
    assert sum(read) < 6 * 160 + 2 * 192


@pytest.mark.parametrize("kind", ["llama", "window", "mamba2", "long rope", "hidden cache"])
def test_replies_are_greedy_whatever_the_checkpoint_and_the_batch(db, kind):
    net = tiny.network(kind)
    wishes = {"no_repeat_ngram_size": 1, "stop_strings": ["a"], "do_sample": True, "num_beams": 3}
    wishes |= {"suppress_tokens": list(range(2, 200)), "return_dict_in_generate": True}
    net.generation_config.update(**wishes)
    items = questions(20, 300, 140)
    expected = [tiny.greedy_reply(net, WORDS, f"{item.prompt}\n", 4) for item in items]
    assert stored(db, "response", net, items, mode="generate", max_tokens=4) == expected
    assert net.generation_config.to_dict().items() >= wishes.items()


def test_prompts_share_a_pass_in_a_coarse_type_too(db):
    net, rows = tiny.network().to(torch.bfloat16), []
    net.get_input_embeddings().register_forward_hook(lambda _, x, y: rows.append(len(x[0])))
    stored(db, "response", net, questions(20, 30, 40), mode="generate", max_tokens=2)
    assert rows[-1] == 3
