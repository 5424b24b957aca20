"""A diagonal linear recurrence, and the LSTM."""

from torch import Tensor, nn
from torch.nn import functional as F

from statebench_lite.training.layers.base import stretched_sigmoid


class Diagonal(nn.Module):
    """h <- a h + b in each channel, with a between `lowest` and 1."""

    def __init__(self, width: int, lowest: float) -> None:
        super().__init__()
        self.lowest = lowest
        self.inner, self.out = nn.Linear(width, 2 * width), nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        keep, h = self.inner(x).chunk(2, -1)
        a = self.lowest + (1 - self.lowest) * stretched_sigmoid(keep)
        for power in range((x.shape[1] - 1).bit_length()):  # each round doubles what h has seen
            back = (0, 0, 2**power, -(2**power))
            h, a = h + a * F.pad(h, back), a * F.pad(a, back)
        return self.out(h)


class LSTM(nn.Module):
    """Torch's own, whose update is not linear in its state.

    Trained without noise on its input, it settles for a state that drifts on longer sequences.
    """

    def __init__(self, width: int, dropout: float = 0.2) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.out = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.lstm(self.dropout(x))[0])
