"""The one training loop."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from statebench_lite.training.networks import Network
from statebench_lite.training.tasks import Batch

_RECORDS = 20  # points on a loss curve


def loss_on(network: Network, batch: Batch, smoothing: float = 0.0) -> Tensor:
    """The mean cross-entropy of a batch's labels."""
    tokens, at, labels = (part.to(network.device) for part in batch)
    logits = network(tokens, at).view(labels.numel(), -1)
    return F.cross_entropy(logits, labels.flatten().long(), label_smoothing=smoothing)


def fitting(network: Network, batches: Sequence[Batch], learning_rate: float) -> Iterator[None]:
    """Trains the network in place, and pauses after each step. Losses go to `network.history`."""
    task, weights = network.task, list(network.train().parameters())
    is_real = not any(weight.is_complex() for weight in weights)
    fused = is_real and network.device.type in ("cpu", "cuda")
    optimizer = torch.optim.AdamW(weights, betas=(0.9, 0.95), weight_decay=0.01, fused=fused)
    validation, recent, tokens = task.validation(), [], 0
    for step, batch in enumerate(batches, 1):
        warm_up = min(1, step / (0.05 * len(batches)))
        decay = (1 + math.cos(math.pi * (step - 1) / len(batches))) / 2
        optimizer.param_groups[0]["lr"] = learning_rate * warm_up * decay
        optimizer.zero_grad()
        loss = loss_on(network, batch, task.label_smoothing)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=fused)
        optimizer.step()
        recent.append(loss.detach())
        tokens += math.prod(batch.tokens.shape[:2])
        if step % math.ceil(len(batches) / _RECORDS) == 0 or step == len(batches):
            with torch.no_grad():
                losses = {"training": _number(torch.stack(recent).mean())}
                losses["validation"] = _number(loss_on(network.eval(), validation))
            network.history.append({"step": step, "tokens": tokens, **losses})
            network.train(step < len(batches))
            recent = []
        yield


def _number(loss: Tensor) -> float | None:
    return round(loss.item(), 6) if loss.isfinite() else None
