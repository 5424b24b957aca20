"""`sb.prove`: whether a slot network is right at every length."""

from typing import Any

import torch
from torch import nn

from statebench_lite.errors import InputError, check_range
from statebench_lite.training.backbone import Backbone, Layer
from statebench_lite.training.layers.slots import AllMove, OneMove
from statebench_lite.training.networks import Network
from statebench_lite.training.proof import machines, traces
from statebench_lite.training.proof.evidence import Proof, Twins
from statebench_lite.training.repeating import repeatable
from statebench_lite.training.tasks.machines import Words
from statebench_lite.training.tasks.next_token import NextToken

_PROVERS: dict[tuple[type, type], Any] = {
    (OneMove, NextToken): traces.prove,
    (AllMove, Words): machines.prove,
}
# Apart from the mixers, each of these works on one position alone.
_UNDERSTOOD = {Backbone, Layer, OneMove, AllMove, nn.ModuleList, nn.Sequential}
_UNDERSTOOD |= {nn.Embedding, nn.Linear, nn.LayerNorm, nn.RMSNorm, nn.ReLU}


@repeatable()
@torch.no_grad()
def prove(network: Network, most_cases: int = 20_000_000) -> Proof:
    """Proves that a slot network's written answer is right at every length, or finds a wrong one.

    `holds` is True, False, or None where it cannot tell, as for any other layer.

        proof = sb.prove(sb.network("Slots [periodic]"))
        proof.holds, proof.scope, proof.counterexample
    """
    if not isinstance(network, Network):
        raise InputError(f"sb.prove takes what sb.network gives, not a {type(network).__name__}")
    check_range("most_cases", most_cases, 1, 10**12)
    mixers = [module.mixer for module in network.modules() if isinstance(module, Layer)]
    prover = len(mixers) == 1 and _PROVERS.get((type(mixers[0]), type(network.task)))
    if not prover:
        return Proof(None, "Only slots on next tokens or on a machine have finitely many cases.")
    if _is_altered(network):
        return Proof(None, "The network has hooks or other changes, which may compute anything.")
    return prover(Twins(network), most_cases)


def _is_altered(network: nn.Module) -> bool:
    every = torch.nn.modules.module
    return bool(every._global_forward_hooks or every._global_forward_pre_hooks) or any(
        type(module) not in _UNDERSTOOD
        or module._forward_hooks
        or module._forward_pre_hooks
        or any(map(callable, vars(module).values()))
        for module in network.modules()
    )
