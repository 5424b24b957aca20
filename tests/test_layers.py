"""Every built-in mixer and the delta rule, against plain loops."""

import pytest

torch = pytest.importorskip("torch")

from torch.nn import functional as F  # noqa: E402

import statebench_lite as sb  # noqa: E402
from statebench_lite.training import backbone, built_in  # noqa: E402
from statebench_lite.training.architectures import Architecture  # noqa: E402
from statebench_lite.training.layers import delta_rule  # noqa: E402
from statebench_lite.training.layers.attention import Attention  # noqa: E402
from statebench_lite.training.layers.slots import AllMove, OneMove  # noqa: E402
from statebench_lite.training.recipe import Recipe  # noqa: E402

HEADS, KEYS, VALUES = 3, 4, 8  # those of a width of 16. Each new size is compiled anew


def mixer(name, width=16, **options):
    torch.manual_seed(0)
    return built_in.mixers(name, "next-token", width, 2, options)[0]


def network(name):
    return Architecture.of(name, "next-token").network(Recipe(1, 1, 16), 100, 100, 0)


def plain_loop(projected, taps, beta, log_decay, scale, memory):
    read = []
    for t in range(projected.shape[1]):
        mixed, gate = projected.split([taps.shape[1], HEADS * VALUES], -1)
        mixed = F.silu(sum(taps[3 - back] * mixed[:, t - back] for back in range(min(4, t + 1))))
        keyed, values = mixed.tensor_split([(HEADS + beta.shape[2]) * KEYS], -1)
        keyed = keyed.unflatten(-1, (-1, HEADS, KEYS, 1))
        query, *keys = (keyed / (keyed.square().sum(-2, True) + 1e-6).sqrt()).unbind(1)
        memory = log_decay[:, t, :, None, None].exp() * memory
        values = values.unflatten(-1, (-1, HEADS, 1, VALUES)).unbind(1)
        strengths = beta[:, t].unflatten(-1, (-1, HEADS, 1, 1)).unbind(1)
        for key, value, strength in zip(keys, values, strengths, strict=True):
            memory = memory - strength * key @ key.mT @ memory + strength * key @ value
        found = query.mT @ memory / KEYS**0.5
        normed = found / (found.square().mean(-1, True) + 1e-5).sqrt()
        read.append((scale * normed).flatten(1) * F.silu(gate[:, t]))
    return torch.stack(read, 1), memory


def memory_inputs(steps, updates=1):
    torch.manual_seed(steps)
    channels = HEADS * (KEYS + updates * (KEYS + VALUES))
    gates = [2 * torch.rand(2, steps, updates * HEADS), -torch.rand(2, steps, HEADS) / 5]
    mixing = [torch.randn(2, steps, channels + HEADS * VALUES), torch.randn(4, channels)]
    return [*mixing, *gates, torch.randn(VALUES), torch.randn(2, HEADS, KEYS, VALUES)]


def values_and_gradients(compute, inputs, kind):
    own = [tensor.to(kind, copy=True).requires_grad_() for tensor in inputs]
    outputs, generator = compute(*own), torch.Generator().manual_seed(0)
    loss = sum((x * torch.randn(x.shape, generator=generator)).sum() for x in outputs)
    return [*outputs, *torch.autograd.grad(loss, own)]


def assert_close(found, expected, tolerance=1e-4):
    for one, other in zip(found, expected, strict=True):
        assert (one - other).abs().max() <= tolerance * max(0.1, other.abs().max())


@pytest.mark.parametrize("function", [delta_rule.read_memory, delta_rule.in_torch])
@pytest.mark.parametrize(("steps", "updates"), [(1, 1), (3, 2), (16, 1), (65, 1), (37, 3)])
def test_the_delta_rule_has_a_plain_loops_values_and_gradients(function, steps, updates):
    """The memory starts full, and the loss depends on how it ends too."""
    inputs = memory_inputs(steps, updates)
    assert_close(
        values_and_gradients(function, inputs, torch.float32),
        values_and_gradients(plain_loop, inputs, torch.float64),
    )


def test_the_kernel_takes_bfloat16():
    inputs = [x.bfloat16() for x in memory_inputs(20)]
    found = values_and_gradients(delta_rule.read_memory, inputs, torch.bfloat16)
    assert found[0].dtype == torch.bfloat16
    assert_close(found, values_and_gradients(plain_loop, inputs, torch.float64), 0.02)


@pytest.mark.parametrize("place", [1, 2, 3, 4])
def test_a_hook_cannot_make_the_kernel_read_out_of_bounds(place):
    inputs = memory_inputs(20)

    def with_input(changed):
        return delta_rule.read_memory(*inputs[:place], changed, *inputs[place + 1 :])[0]

    narrow = inputs[place][..., :1]
    assert torch.equal(with_input(narrow), with_input(narrow.expand_as(inputs[place]).clone()))
    with pytest.raises(sb.InputError, match="must have the shape"):
        with_input(inputs[place][..., :2])


@pytest.mark.parametrize("name", ["gdn-plus", "gdn-pm"])
def test_gdn_is_the_layer_of_olmos_hybrid(name):
    olmo = pytest.importorskip("transformers.models.olmo_hybrid.modeling_olmo_hybrid")
    size = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 4}
    size |= {"linear_key_head_dim": 5, "linear_value_head_dim": 10}
    config = olmo.OlmoHybridConfig(**size, linear_allow_neg_eigval=name == "gdn-pm")
    ours, theirs = mixer(name), olmo.OlmoHybridGatedDeltaNet(config, 0)
    torch.nn.init.normal_(theirs.o_norm.weight)

    def gathered(part):
        def joined(letters):
            return torch.cat([part(getattr(theirs, f"{x}_proj").weight) for x in letters])

        return {
            "project.weight": joined("qkvg"),
            "gates.weight": joined("ba"),
            "out.weight": joined("o"),
            "taps": part(theirs.conv1d.weight)[:, 0].T,
            "log_rate": part(theirs.A_log),
            "decay_bias": part(theirs.dt_bias),
            "memory.scale": part(theirs.o_norm.weight),
        }

    ours.load_state_dict(gathered(lambda weight: weight))
    x = torch.randn(2, 90, 16)
    assert_close(
        *(values_and_gradients(lambda x, f=f: [f(x)], [x], x.dtype) for f in (ours, theirs))
    )
    for layer in ours, theirs:
        layer(x).square().sum().backward()
    expected = gathered(lambda weight: weight.grad)
    assert_close([ours.get_parameter(key).grad for key in expected], expected.values(), 1e-3)


def plain_one_move(layer, x, address):
    logits, values = layer.logits_and_values(x)
    slots, read = values.new_zeros(len(x), layer.slots, values.shape[-1]), []
    for t in range(x.shape[1]):
        w, r, q = address(logits[:, t], -1)[..., None].unbind(1)
        moved = (r * torch.cat([slots, values[:, t, None]], 1)).sum(1, keepdim=True)
        slots = (1 - w[:, :-1]) * slots + w[:, :-1] * moved
        read.append((q[:, :-1] * slots).sum(1))
    return layer.out(torch.stack(read, 1))


def plain_all_move(layer, x, address):
    held = [layer.values(x[:, 0])]
    for t in range(1, x.shape[1]):
        held.append(torch.einsum("bjih,bjch->bich", address(layer.logits(x[:, t]), 2), held[-1]))
    return layer.out(torch.stack(held, 1).flatten(-3))


def one_hot(logits, dim):
    return (logits == logits.amax(dim, keepdim=True)).float()


@pytest.mark.parametrize(("form", "plain"), [(OneMove, plain_one_move), (AllMove, plain_all_move)])
@pytest.mark.parametrize("steps", [1, 40])
def test_slots_are_their_plain_loop(form, plain, steps):
    torch.manual_seed(steps)
    layer, x = form(16, slots=5, noise=0), 3 * torch.randn(3, steps, 16)
    assert_close(
        values_and_gradients(lambda x: [layer(x)], [x], x.dtype),
        values_and_gradients(lambda x: [plain(layer, x, torch.softmax)], [x], x.dtype),
        1e-3,
    )
    layer.progress = 1
    hard = layer(x)
    assert torch.allclose(layer.eval()(x), plain(layer, x, one_hot), atol=1e-5)
    assert torch.allclose(hard, layer(x), atol=1e-3)


@pytest.mark.parametrize(("name", "lowest"), [("diagonal-plus", 0), ("diagonal-pm", -1)])
@pytest.mark.parametrize("steps", [1, 8, 21])
def test_a_diagonal_layer_is_its_recurrence(name, lowest, steps):
    torch.manual_seed(0)
    layer, x = mixer(name, 8), 6 * torch.randn(9, steps, 8)
    keep, added = layer.inner(x).chunk(2, -1)
    a, h = lowest + (1 - lowest) * (1.2 * keep.sigmoid() - 0.1).clamp(0, 1), [0]
    for t in range(steps):
        h.append(a[:, t] * h[-1] + added[:, t])
    assert (a.min(), a.max()) == (lowest, 1)
    assert torch.allclose(layer(x), layer.out(torch.stack(h[1:], 1)), atol=1e-4)


def test_the_lstm_is_its_recurrence():
    layer, x = mixer("lstm", 8, dropout=0.5).eval(), torch.randn(3, 7, 8)
    from_input, from_state, *biases = layer.lstm.parameters()
    h, c, read = torch.zeros(3, 8), torch.zeros(3, 8), []
    for t in range(7):
        i, f, g, o = (x[:, t] @ from_input.T + h @ from_state.T + sum(biases)).chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        read.append(h := o.sigmoid() * c.tanh())
    assert torch.allclose(layer(x), layer.out(torch.stack(read, 1)), atol=1e-5)
    assert not torch.allclose(layer.train()(x), layer.eval()(x), atol=1e-3)


@pytest.mark.parametrize(("name", "most"), [("gdn-plus", 1), ("gdn-pm", 2), ("hybrid-pm", 2)])
def test_only_a_plus_minus_layer_can_reflect(name, most):
    first, last = (layer.mixer for layer in network(name).layers)
    seen = []
    first.memory.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[2]))
    first(50 * torch.randn(4, 30, 16))
    assert seen[0].min() < 1e-3 and seen[0].max() == most
    assert isinstance(last, Attention) == name.startswith("hybrid")


@pytest.mark.parametrize("name", built_in.LABELS)
@pytest.mark.parametrize("kind", [torch.float32, torch.float64])  # the loop, and the chunks
def test_endings_after_a_prompt_in_pieces_equal_the_whole_text(name, kind, monkeypatch):
    """It also shows that no layer looks ahead, since the prompt is read without its ending."""
    monkeypatch.setattr(backbone, "_PIECE", 23)
    net = network(name).to(kind).eval()
    prompts, endings = torch.randint(100, (2, 70)), torch.randint(100, (2, 3, 5))
    with torch.no_grad():
        whole = net(text := torch.cat([prompts.repeat_interleave(3, 0), endings.flatten(0, 1)], 1))
        for count in 9, 200:
            at = torch.randperm(6 * 75)[:count]
            assert torch.allclose(net(text, at), whole.flatten(0, 1)[at], atol=1e-4)
        after = net.after(prompts)
        for _ in range(2):
            assert torch.allclose(after(endings).flatten(0, 1), whole[:, 70:], atol=1e-4)


@pytest.mark.parametrize("name", ["hybrid-pm", "transformer-rope", "slots", "diagonal-pm"])
@pytest.mark.parametrize("how", ["autocast", "weights"])
def test_a_network_trains_in_bfloat16(name, how):
    net, tokens = network(name), torch.randint(100, (2, 30))
    torch.manual_seed(1)
    expected = net(tokens)
    torch.manual_seed(1)
    with torch.autocast("cpu", enabled=how == "autocast"):
        found = (net.bfloat16() if how == "weights" else net)(tokens)
    found.float().square().sum().backward()
    assert (found - expected).abs().mean() < 0.05 * expected.abs().mean()
    assert all(weight.grad.isfinite().all() for weight in net.parameters())
