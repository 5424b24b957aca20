"""Trains many small networks at once on one GPU, with the package's own loop.

One of these networks leaves a GPU idle: nearly all its time goes into launching tiny kernels. So
each network's update is recorded as a CUDA graph, and the networks take turns on separate streams.
The checkpoints are those that `statebench-lite train` would write, and it then only tests them.
"""

from collections.abc import Sequence
from itertools import zip_longest

import torch
from torch.nn import functional as F

from statebench_lite.training import checkpoints
from statebench_lite.training.fitting import Update, fitting
from statebench_lite.training.jobs import Job
from statebench_lite.training.networks import Network
from statebench_lite.training.tasks import Batch

IGNORED = -100  # the label that cross-entropy leaves out
STREAMS = 31


def recorded(update: Update) -> Update:
    """Runs the update plainly on the first batch of each shape, and then replays a graph of it."""
    graphs: dict[torch.Size, tuple | None] = {}
    pool = torch.cuda.graph_pool_handle()

    def replay(batch: Batch) -> torch.Tensor:
        shape = batch.tokens.shape
        if shape not in graphs:
            graphs[shape] = None
            return update(batch)
        if graphs[shape] is None:
            graph, inputs = torch.cuda.CUDAGraph(), Batch(*(part.clone() for part in batch))
            graph.capture_begin(pool, capture_error_mode="thread_local")
            loss = update(inputs)
            graph.capture_end()
            graphs[shape] = graph, inputs, loss
        graph, inputs, loss = graphs[shape]
        torch._foreach_copy_(list(inputs), list(batch))
        graph.replay()
        return loss.clone()

    return replay


def on_gpu(batches: Sequence[Batch]) -> list[Batch]:
    """Batches whose tokens have one shape get as many labels too, by adding ignored ones."""
    moved = {}
    for shape in {batch.tokens.shape for batch in batches}:
        alike = {step: batch for step, batch in enumerate(batches) if batch.tokens.shape == shape}
        most = max(len(batch.at) for batch in alike.values())
        padded = [
            (tokens, F.pad(at, (0, most - len(at))), _padded(labels, most))
            for tokens, at, labels in alike.values()
        ]
        parts = [torch.stack(part).cuda().unbind() for part in zip(*padded, strict=True)]
        moved |= dict(zip(alike, map(Batch, *parts), strict=True))
    return [moved[step] for step in range(len(batches))]


def _padded(labels: torch.Tensor, rows: int) -> torch.Tensor:
    return torch.cat([labels, labels.new_full((rows - len(labels), *labels.shape[1:]), IGNORED)])


def train_together(jobs: Sequence[Job], batches: Sequence[list[Batch]]) -> list[Network]:
    """Trains each job's network on its batches from `on_gpu`, and writes its checkpoint."""
    networks = [job.architecture.network(job.task, job.seed).cuda() for job in jobs]
    loops = [
        fitting(network, own, job.learning_rate, recorded)
        for job, network, own in zip(jobs, networks, batches, strict=True)
    ]
    shared, *others = (torch.cuda.Stream() for _ in range(1 + STREAMS))
    # cuDNN's recurrent layers have one workspace between them, so they must not overlap.
    streams = [
        shared
        if any(isinstance(x, torch.nn.RNNBase) for x in net.modules())
        else others[at % STREAMS]
        for at, net in enumerate(networks)
    ]
    torch.cuda.synchronize()
    for step in zip_longest(*batches):
        for loop, stream, batch in zip(loops, streams, step, strict=True):
            if batch is not None:
                torch.cuda.set_stream(stream)
                next(loop)
    torch.cuda.synchronize()
    torch.cuda.set_stream(torch.cuda.default_stream())
    for job, network in zip(jobs, networks, strict=True):
        checkpoints.save(network, job.data, job.checkpoint)
    return networks
