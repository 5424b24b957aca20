"""Every built-in mixer and the delta rule, against plain loops."""

import pytest

torch = pytest.importorskip("torch")

from torch.nn import functional as F  # noqa: E402

from statebench_lite.training import delta_rule, layers  # noqa: E402
from statebench_lite.training.architectures import LABELS, Architecture  # noqa: E402
from statebench_lite.training.tasks.next_token import NextToken  # noqa: E402


def mixed_by_hand(projected, taps):
    steps = range(projected.shape[1])
    rows = [sum(taps[2 - b] * projected[:, t - b] for b in range(3) if t >= b) for t in steps]
    return torch.stack(rows, 1)


def delta_step(memory, key, value, beta):
    key, beta = F.normalize(key, dim=-1)[..., None], beta[..., None, None]
    return memory - beta * key @ (key.mT @ memory) + beta * key @ value[..., None, :]


def read_by_hand(memory, query):
    return (F.normalize(query, dim=-1)[..., None, :] @ memory).flatten(1)


def plain_loop(projected, taps, beta, log_decay):
    q, k, v = mixed_by_hand(projected, taps).unflatten(-1, (3, beta.shape[-1], -1)).unbind(2)
    memory, read = k.new_zeros(len(k), *k.shape[2:], k.shape[-1]), []
    for t in range(k.shape[1]):
        kept = log_decay[:, t, :, None, None].exp() * memory
        memory = delta_step(kept, k[:, t], v[:, t], beta[:, t])
        read.append(read_by_hand(memory, q[:, t]))
    return torch.stack(read, 1)


@pytest.mark.parametrize("function", [delta_rule.read_memory, delta_rule.in_chunks])
@pytest.mark.parametrize(("steps", "size"), [(1, 4), (2, 24), (64, 4), (65, 24), (150, 6)])
def test_the_delta_rule_has_a_plain_loops_values_and_gradients(function, steps, size):
    torch.manual_seed(steps)
    gates = [2 * torch.rand(2, steps, 3), -torch.rand(2, steps, 3) / 5]
    inputs = [torch.randn(2, steps, 9 * size), torch.randn(3, 9 * size), *gates]
    weights, found = torch.randn(2, steps, 3 * size), []
    for compute, kind in (function, torch.float32), (plain_loop, torch.float64):
        own = [tensor.to(kind, copy=True).requires_grad_() for tensor in inputs]
        output = compute(*own)
        found.append([output, *torch.autograd.grad((output * weights).sum(), own)])
    for fast, plain in zip(*found, strict=True):
        assert (fast - plain).abs().max() <= 1e-4 * max(1, plain.abs().max())


@pytest.mark.parametrize("reflections", [1, 2, 3])
def test_deltaproduct_forgets_once_and_then_reflects(reflections):
    torch.manual_seed(0)
    layer, x = layers.DeltaProduct(8, 2, False, reflections), torch.randn(3, 9, 8)
    torch.nn.init.normal_(layer.gates.bias)
    parts = mixed_by_hand(layer.qkv(x), layer.taps).unflatten(-1, (-1, 2, 4))  # q, k, v, k, v ...
    gates, memory, read = layer.gates(x).unflatten(-1, (-1, 2)), torch.zeros(3, 2, 4, 4), []
    for t in range(9):
        memory = (-gates[:, t, -1]).sigmoid()[..., None, None] * memory
        for i in range(reflections):
            beta = (2.4 * gates[:, t, i].sigmoid() - 0.2).clamp(0, 2)
            memory = delta_step(memory, parts[:, t, 1 + 2 * i], parts[:, t, 2 + 2 * i], beta)
        read.append(read_by_hand(memory, parts[:, t, 0]))
    assert torch.allclose(layer(x), layer.out(torch.stack(read, 1)), atol=1e-5)


@pytest.mark.parametrize(("name", "lowest"), [("diagonal-plus", 0), ("diagonal-pm", -1)])
@pytest.mark.parametrize("steps", [1, 8, 21])
def test_a_diagonal_layer_is_its_recurrence(name, lowest, steps):
    torch.manual_seed(0)
    layer, x = layers.MIXERS[name](8), 6 * torch.randn(9, steps, 8)
    keep, added = layer.inner(x).chunk(2, -1)
    a, h = lowest + (1 - lowest) * (1.2 * keep.sigmoid() - 0.1).clamp(0, 1), [0]
    for t in range(steps):
        h.append(a[:, t] * h[-1] + added[:, t])
    assert (a.min(), a.max()) == (lowest, 1)
    assert torch.allclose(layer(x), layer.out(torch.stack(h[1:], 1)), atol=1e-4)


def test_the_lstm_is_its_recurrence():
    layer, x = layers.MIXERS["lstm"](8, dropout=0.5).eval(), torch.randn(3, 7, 8)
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
    network = Architecture.of(name, None, {}).network(NextToken(condition="periodic", width=16), 0)
    mixer, seen = network.layers[0].mixer, []
    mixer.memory.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[2]))
    mixer(20 * torch.randn(4, 30, 16))
    assert (seen[0].min(), seen[0].max()) == (0, most)
    assert isinstance(network.layers[1].mixer, layers.Attention) == name.startswith("hybrid")


@pytest.mark.parametrize("name", LABELS)
@pytest.mark.parametrize("kind", [torch.float32, torch.float64])  # the loop, and the chunks
def test_endings_after_a_prompt_read_once_equal_the_whole_text(name, kind):
    """It also shows that no layer looks ahead, since the prompt is read without its ending."""
    task = NextToken(condition="periodic", width=16)
    network = Architecture.of(name, None, {}).network(task, 0).to(kind).eval()
    prompts, endings = torch.randint(100, (2, 70)), torch.randint(100, (2 * 3, 5))
    with torch.no_grad():
        whole = network(text := torch.cat([prompts.repeat_interleave(3, 0), endings], 1))
        for count in 9, 200:
            at = torch.randperm(6 * 75)[:count]
            assert torch.allclose(network(text, at), whole.flatten(0, 1)[at], atol=1e-4)
        past = network.remember(prompts)
        for _ in range(2):
            assert torch.allclose(network(endings, past=past), whole[:, 70:], atol=1e-4)
