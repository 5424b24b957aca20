"""What a user's network does: whether it keeps the contract, and what tells it from others."""

import math
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn

from statebench_lite.errors import InputError
from statebench_lite.records import digest

WORDS = 32  # of a network that is only probed
Behaviour = dict[str, list[float]]  # for each probe, a result's norm and three projections of it
Build = Callable[[], nn.Module]  # always seeded in the same way
_SHORT, _MOST_CUTS = (7, 38), 12
_ROUNDING = 1e-4  # between machines, relative to a result's norm


def _tokens(batch: int, steps: int, seed: int = 0) -> Tensor:
    return torch.from_numpy(np.random.RandomState(seed).randint(WORDS, size=(batch, steps))).long()


def _noise(*shape: int) -> Tensor:
    return torch.from_numpy(np.random.RandomState(0).standard_normal(shape)).float()


def _logits(network: nn.Module, tokens: Tensor, name: str) -> Tensor:
    torch.manual_seed(1)  # the same dropout each time
    try:
        return network(tokens.to(next(network.parameters()).device))
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{name} failed on {len(tokens)} sequences of {tokens.shape[1]:,} tokens: "
            f"{type(error).__name__}: {error}. If it has a width or a longest input of its own, "
            "give the same as width= or test_length="
        ) from error


@torch.no_grad()
def _shake(network: nn.Module, size: float) -> None:
    """A branch that starts at zero would hide what it reads, and small weights hide a clamp."""
    torch.manual_seed(2)
    for weight in network.parameters():
        weight.add_(size * torch.randn(weight.shape).to(weight.device))


@torch.no_grad()
def check(build: Build, name: str, train_steps: int) -> None:
    """Refuses a network that does not read each sequence afresh, alone and causally."""
    network = build()
    _logits(network, _tokens(2, _SHORT[0], 1), name)  # a lazy layer gets its weights here
    _shake(network, 0.05)
    for training in (True, False):
        for steps in (*_SHORT, train_steps):  # a scan in chunks may leak only in a full one
            _check_causal(network.train(training), _tokens(2, steps), name)


def _check_causal(network: nn.Module, tokens: Tensor, name: str) -> None:
    steps, usual = tokens.shape[1], _logits(network, tokens, name)
    if steps in _SHORT and not usual.isfinite().all():
        raise InputError(f"{name} must return finite numbers")
    tolerance = 2e-5 * usual.abs().max()  # an FFT spreads its rounding over all positions

    def moved(changed: Tensor) -> Tensor:
        return (_logits(network, changed, name) - usual).abs() > tolerance

    others = (tokens + 1 + _tokens(2, steps, 2) % (WORDS - 1)) % WORDS
    if moved(tokens).any() or (moved(others).any() and moved(tokens).any()):
        raise InputError(
            f"{name} keeps state between calls: the same input gave two outputs. Start afresh in "
            "each call, and draw any random numbers from torch"
        )
    for cut in range(steps - 1, 0, -math.ceil(steps / _MOST_CUTS)):
        changed = tokens.clone()
        changed[0, cut:] = others[0, cut:]
        if (differs := moved(changed))[0, :cut].any():
            leak = f"its output before position {cut} changed with the input from there"
            raise InputError(f"{name} looks ahead: {leak}")
        if differs[1:].any():
            hint = "Its input is (sequences, tokens, width), so use batch_first=True"
            raise InputError(f"{name} mixes the sequences of a batch. {hint}")


def _summary(tensors: Iterable[Tensor | None]) -> list[float]:
    plain = [torch.view_as_real(x) if x.is_complex() else x for x in tensors if x is not None]
    numbers = torch.cat([x.detach().cpu().double().flatten() for x in plain])
    numbers, generator = numbers.nan_to_num(1e9, 2e9, -2e9), np.random.RandomState(0)
    projections = [numbers.numpy() @ generator.uniform(-1, 1, len(numbers)) for _ in range(3)]
    return [float(f"{x:.7g}") for x in (numbers.norm().item(), *projections)]


def behaviour_of(build: Build, name: str, lengths: Iterable[int] = ()) -> Behaviour:
    """What it starts as, and computes forwards and backwards. It also reads the given lengths."""
    network, tokens = build(), _tokens(2, 70)
    _logits(network, tokens, name)
    found = {"start": _summary(network.parameters())}
    for size in (0.0, 0.1, 0.5):
        _shake(network, size)
        logits = _logits(network.train(), tokens, name)
        network.zero_grad()
        try:
            logits.backward(_noise(*logits.shape).to(logits))
        except RuntimeError as error:
            raise InputError(f"{name} has no gradient: {error}") from error
        found[f"forwards {size}"] = _summary([logits])
        found[f"backwards {size}"] = _summary(weight.grad for weight in network.parameters())
        with torch.no_grad():
            found[f"tested {size}"] = _summary([_logits(network.eval(), tokens, name)])
            for steps in lengths if size == 0.1 else ():
                found[f"length {steps}"] = _summary([_logits(network, _tokens(1, steps), name)])
    return found


def is_same(one: Behaviour, other: Behaviour) -> bool:
    """Whether they agree, apart from rounding, on every probe that both have."""
    return all(
        np.allclose(one[probe], other[probe], rtol=0, atol=_ROUNDING * one[probe][0])
        for probe in one.keys() & other.keys()
    )


def code_of(behaviour: Behaviour, known: list[tuple[str, Behaviour]]) -> tuple[str, Behaviour]:
    """The known code and behaviour that are the same, or else this one under a new code."""
    other_codes = {code for code, own in known if not is_same(own, behaviour)}
    for code, own in known:
        if code not in other_codes:
            return code, own
    # Rounded, so that two machines nearly always give a layer one code.
    rounded = [f"{own[0]:.3g}" for probe, own in behaviour.items() if "length" not in probe]
    code = digest(rounded, size=8)
    return digest(behaviour, size=8) if code in other_codes else code, behaviour
