"""What the built-in mixers share. Shapes: B sequences, T tokens, D width."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Past = dict[str, Tensor]


class Resumable(nn.Module):
    """A mixer that can read a text in pieces, as `mixer(x, past=past, at=at)`.

    It goes on from `past`, and leaves there what the next piece needs. With `at`, it gives only
    those rows of the flattened batch, which spares the last layer most of its work.
    """

    has_fixed_memory = True


def rows_at(x: Tensor, at: Tensor | None) -> Tensor:
    """(B, T, D) as it is or, with `at`, those rows of the flattened batch."""
    return x if at is None else x.flatten(0, 1).index_select(0, at)


def with_earlier(x: Tensor, count: int, past: Past | None) -> Tensor:
    """(B, count + T, D): `x` after the rows before it, which are 0 at the start of a text."""
    whole = torch.cat([past["earlier"], x], 1) if past else F.pad(x, (0, 0, count, 0))
    if past is not None:
        past["earlier"] = whole[:, x.shape[1] :].clone()
    return whole


def convolve(x: Tensor, taps: Tensor, past: Past | None = None) -> Tensor:
    """Each channel mixed with its own last few values. The last tap is the present token's."""
    whole, mixed = with_earlier(x, len(taps) - 1, past), taps[-1] * x
    for at in range(len(taps) - 1):
        mixed = mixed.addcmul(taps[at], whole[:, at : at + x.shape[1]])
    return mixed


def first_taps(count: int, channels: int) -> nn.Parameter:
    """A convolution that starts out passing mostly the present token."""
    return nn.Parameter(0.3 * torch.randn(count, channels) + torch.eye(count)[:, -1:])


def stretched_sigmoid(x: Tensor) -> Tensor:
    """A gate that can reach 0 and 1."""
    return (1.2 * x.sigmoid() - 0.1).clamp(0, 1)
