"""The one training loop."""

import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from statebench_lite.training.networks import Network
from statebench_lite.training.tasks import Batch

_RECORDS = 20  # points on a loss curve
Update = Callable[[Batch], Tensor]


def loss_on(network: Network, batch: Batch, smoothing: float = 0.0) -> Tensor:
    """The mean cross-entropy of a batch's labels."""
    tokens, at, labels = (part.to(network.device) for part in batch)
    logits = network(tokens, at).view(labels.numel(), -1)
    return F.cross_entropy(logits, labels.flatten().long(), label_smoothing=smoothing)


def fitting(
    network: Network,
    batches: Sequence[Batch],
    learning_rate: float,
    wrap: Callable[[Update], Update] | None = None,
) -> Iterator[None]:
    """Trains the network in place, and pauses after each step. Losses go to `network.history`.

    `wrap` may replace the update by a CUDA graph of it.
    """
    task, weights = network.task, list(network.train().parameters())
    is_real = not any(weight.is_complex() for weight in weights)
    fused = is_real and network.device.type in ("cpu", "cuda")
    rate = torch.tensor(learning_rate, device=network.device if fused else "cpu")
    optimizer = torch.optim.AdamW(
        weights, rate, (0.9, 0.95), weight_decay=0.01, fused=fused, capturable=bool(wrap)
    )

    def plain_update(batch: Batch) -> Tensor:
        optimizer.zero_grad()
        loss = loss_on(network, batch, task.label_smoothing)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=fused)
        optimizer.step()
        return loss.detach()

    update, validation = wrap(plain_update) if wrap else plain_update, task.validation()
    recent, tokens = [], 0
    for step, batch in enumerate(batches, 1):
        warm_up = min(1, step / (0.05 * len(batches)))
        rate.fill_(
            learning_rate * warm_up * (1 + math.cos(math.pi * (step - 1) / len(batches))) / 2
        )
        recent.append(update(batch))
        tokens += math.prod(batch.tokens.shape[:2])
        if step % math.ceil(len(batches) / _RECORDS) == 0 or step == len(batches):
            with torch.no_grad():
                losses = {"training": torch.stack(recent).mean()}
                losses["validation"] = loss_on(network.eval(), validation)
            finite = {
                key: round(x.item(), 6) if x.isfinite() else None for key, x in losses.items()
            }
            network.history.append({"step": step, "tokens": tokens} | finite)
            network.train(step < len(batches))
            recent = []
        yield
