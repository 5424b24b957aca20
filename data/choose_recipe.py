"""The search behind the training recipe: GDN± under each candidate, scored on validation traces alone.

The candidate with the highest mean exact match wins. It takes about 7 CPU minutes, and prints CSV.
"""

import sys
from itertools import product

import torch

from statebench_lite.training.fitting import Budget, fit, validation_batch

LENGTHS = (256, 1024, 4096, 16_384)
SEED = 100  # none of the seeds whose networks are tested
TRACES = 24

torch.set_num_threads(1)
torch.set_flush_denormal(True)
print("family,label_smoothing,decay_margin", *LENGTHS, sep=",")
for family, smoothing, margin in product(
    sys.argv[1:] or ("periodic", "solvable"), (0.1, 0.0), (0.0, 0.005)
):
    budget = Budget(label_smoothing=smoothing, decay_margin=margin)
    network, _ = fit("gdn-pm", family, budget, 0.01, SEED)
    exact = []
    for length in LENGTHS:
        batch = validation_batch(family, budget, length, TRACES)
        with torch.no_grad():
            right = (batch.logits(network).argmax(-1) == batch.states).all(-1)
        exact.append(right[batch.marks.sum(1).cumsum(0) - 1].float().mean().item())
    print(family, smoothing, margin, *(f"{share:.2f}" for share in exact), sep=",", flush=True)
