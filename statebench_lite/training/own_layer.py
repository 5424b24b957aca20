"""A user's mixer: finding it in a file, and checking it against the contract."""

import inspect
import math
from pathlib import Path

import torch
from torch import nn

from statebench_lite.errors import InputError, unknown
from statebench_lite.files import run_file

_PROBE_LENGTHS = (7, 38)
_MOST_CUTS = 40


def from_file(spec: str) -> type[nn.Module]:
    """The class that `FILE.py:CLASS` names. The file may import its neighbours."""
    file, _, name = spec.rpartition(":")
    if not (file.endswith(".py") and Path(file).expanduser().is_file()):
        rule = "an architecture of your own is FILE.py:CLASS"
        raise InputError(f"{spec}: {rule}, and {file or name} is no such file")
    classes = {key: value for key, value in run_file(file).items() if isinstance(value, type)}
    if name not in classes:
        raise unknown(f"class in {file}", name, classes)
    return classes[name]


def resolve(source: object) -> type[nn.Module]:
    """The class that a user gave, or named by its file."""
    mixer = from_file(source) if isinstance(source, str) else source
    if not (inspect.isclass(mixer) and issubclass(mixer, nn.Module)):
        raise InputError(
            f"an architecture is a subclass of torch.nn.Module (not an instance), not {mixer!r}"
        )
    return mixer


@torch.no_grad()
def check(layer: nn.Module, width: int, train_steps: int, test_steps: int, device: str) -> None:
    """Refuses a mixer that does not keep (B, T, width), each sequence alone and causally."""

    def noise(batch: int, steps: int) -> torch.Tensor:
        return torch.randn(batch, steps, width).to(device)

    _output(layer.to(device), noise(3, _PROBE_LENGTHS[0]))  # a lazy layer gets its weights here
    _output(layer.eval(), noise(1, test_steps))
    for weights in layer.parameters():  # a branch that starts at zero would hide what it reads
        weights.add_(0.05 * torch.randn_like(weights))
    for training in (True, False):
        for steps in (*_PROBE_LENGTHS, train_steps):  # a scan in chunks may leak only in a full one
            _check_causal(layer.train(training), noise(3, steps))


def _output(layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    name, shape = type(layer).__name__, tuple(x.shape)
    torch.manual_seed(1)  # the same dropout each time
    try:
        y = layer(x.clone())
    except Exception as error:
        raise InputError(
            f"{name} failed on an input of shape {shape}: {type(error).__name__}: {error}"
        ) from error
    if not isinstance(y, torch.Tensor) or y.shape != x.shape:
        is_tensor = isinstance(y, torch.Tensor)
        given = f"the shape {tuple(y.shape)}" if is_tensor else f"a {type(y).__name__}"
        raise InputError(
            f"{name} must return a tensor of its input's shape, {shape}, and it returned {given}"
        )
    return y


def _check_causal(layer: nn.Module, x: torch.Tensor) -> None:
    name, y = type(layer).__name__, _output(layer, x)
    if y.dtype != x.dtype or (x.shape[1] in _PROBE_LENGTHS and not y.isfinite().all()):
        raise InputError(f"{name} must return finite {x.dtype} numbers")
    tolerance = 1e-5 * y.abs().max()  # an FFT spreads its rounding over all positions
    for cut in range(1, x.shape[1], math.ceil(x.shape[1] / _MOST_CUTS)):
        changed = x.clone()
        changed[0, cut:] = 3 * torch.randn_like(changed[0, cut:])
        moved = (_output(layer, changed) - y).abs() > tolerance
        if moved[0, :cut].any():
            leak = f"its output before position {cut} changed with the input from there"
            raise InputError(f"{name} looks ahead: {leak}")
        if moved[1:].any():
            hint = "Its input is (B, T, width), so use batch_first=True"
            raise InputError(f"{name} mixes the traces of a batch. {hint}")
