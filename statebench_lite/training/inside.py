"""Measurements inside a trained next-token network, as tables. The notebooks say what they mean."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import polars as pl
import torch
from torch import Tensor
from torch.nn.functional import normalize

from statebench_lite.errors import InputError, check_range
from statebench_lite.records import Row
from statebench_lite.suites.traces.making.generator import COPY
from statebench_lite.suites.traces.making.trace import Trace, traces
from statebench_lite.training.layers.delta import GatedDeltaNet
from statebench_lite.training.tasks.next_token import NextToken, document

CHANGES = ("None", "Keys", "Gates", "Both", "Control", "One exact reflection")
_REFLECTING = 1.5  # a head's mean beta at a swap
Head = tuple[int, int]  # its layer, from 1, and its place there, from 0


def _tokens(trace: Trace) -> Tensor:
    return torch.from_numpy(document(trace)).long()[None]


def _asking(trace: Trace) -> Tensor:
    """The places of the variables' `?=`."""
    return 3 * (len(trace) + torch.arange(trace.num_variables)) + 2


def _swaps(trace: Trace) -> Tensor:
    """Each swap's two variables, and the last token of its middle statement."""
    kind, target, source = torch.from_numpy(trace.program).long().T
    at = ((kind == COPY) & (target.maximum(source) < trace.num_variables)).nonzero()[:, 0]
    return torch.stack([target[at], source[at], 3 * at + 3], 1)


@torch.no_grad()
def slot_moves(network: Any, trace: Trace) -> pl.DataFrame:
    """Each move of a slot network on a trace: when, to which slot, and from which or from none.

    A slot is named with the registers whose question reads it.
    """
    layer, names = network.layers[0], trace.render().vocabulary.names
    logits, _ = layer.mixer.logits_and_values(layer.norm(network.embedding(_tokens(trace))))
    targets, sources, queries = logits[0].argmax(-1).T.tolist()
    asked, spare = queries[3 * len(trace) + 2 :: 3], layer.mixer.slots

    def named(slot: int) -> str | None:
        readers = ", ".join(name for name, own in zip(names, asked, strict=False) if own == slot)
        return None if slot == spare else f"Slot {slot}" + (f" ({readers})" if readers else "")

    moves = [
        {"x": (token - 0.5) / 3, "target": named(targets[token]), "source": named(sources[token])}
        for token in range(1, 3 * len(trace) + 1)
        if targets[token] not in (spare, sources[token])
    ]
    return pl.DataFrame(moves, {"x": pl.Float64, "target": pl.String, "source": pl.String})


@dataclass
class _Steps:
    """What a layer's memory gets at each token, as (T, H) or (T, H, size)."""

    q: Tensor
    k: Tensor
    v: Tensor
    beta: Tensor
    alpha: Tensor

    @classmethod
    def of(cls, memory: Any, given: Sequence[Tensor]) -> "_Steps":
        q, k, v = (part[0, :, 0].clone() for part in memory.parts(*given[:2]))
        return cls(q, k, v, given[2][0].clone(), given[3][0].exp())


class DeltaProbe:
    """Watches and edits the heads of a network's GDN layers, on fresh General finite traces."""

    def __init__(self, network: Any, variables: int, samples: int) -> None:
        mixers = enumerate((layer.mixer for layer in getattr(network, "layers", ())), 1)
        self.mixers: dict[int, Any] = {at: x for at, x in mixers if isinstance(x, GatedDeltaNet)}
        if not self.mixers or not isinstance(network.task, NextToken):
            raise InputError(f"{network.name} is not a next-token network with GDN layers")
        check_range("variables", variables, 2, 16)
        check_range("samples", samples, 1, 1000)
        self.network, self.variables, self.samples = (
            network.requires_grad_(False),
            variables,
            samples,
        )
        self.heads = [(at, i) for at, x in self.mixers.items() for i in range(x.shape[0])]

    def _fresh(self, length: int, first_seed: int, count: int = 0, **options: Any) -> list[Trace]:
        seeds = range(first_seed, first_seed + (count or self.samples))
        return [traces(seed, self.variables, length, **options)["periodic"] for seed in seeds]

    def _right(self, trace: Trace, hooks: Sequence[Callable[[], Any]] = ()) -> Row:
        """The share of the variables that it gets right, each given the ones before it."""
        handles, tokens = [attach() for attach in hooks], _tokens(trace)
        try:
            stated = self.network(tokens, _asking(trace)).argmax(-1)
        finally:
            for handle in handles:
                handle.remove()
        right = (stated == tokens[0, _asking(trace) + 1]).float().mean().item()
        return {"source_id": trace.instance_id, "right": right}

    def _steps(self, trace: Trace) -> dict[int, _Steps]:
        seen: list[_Steps] = []

        def watch(memory: Any, given: Sequence[Tensor]) -> None:
            seen.append(_Steps.of(memory, given))

        memories = [mixer.memory for mixer in self.mixers.values()]
        self._right(trace, [partial(x.register_forward_pre_hook, watch) for x in memories])
        return dict(zip(self.mixers, seen, strict=True))

    @cached_property
    def _betas(self) -> dict[Head, float]:
        (trace,) = self._fresh(256, 1000, 1)
        steps, at = self._steps(trace), _swaps(trace)[:, 2]
        return {(layer, i): steps[layer].beta[at, i].mean().item() for layer, i in self.heads}

    @cached_property
    def _keys(self) -> dict[Head, Tensor]:
        """For each reflecting head, the query with which it reads each variable."""
        least = min(_REFLECTING, max(self._betas.values()))
        probes = [(self._steps(trace), _asking(trace)) for trace in self._fresh(256, 2000)]
        return {
            (layer, i): normalize(torch.stack([x[layer].q[at, i] for x, at in probes]).sum(0))
            for (layer, i), beta in self._betas.items()
            if beta >= least
        }

    def tables(self, short: Trace, lengths: Sequence[int]) -> dict[str, pl.DataFrame]:
        """All four measurements."""
        rows = {"gates": self.gates(short), "heads": self.zeroed()}
        rows |= {"error": self.errors(max(lengths)), "corrections": self.corrected(lengths)}
        return {name: pl.DataFrame(own, infer_schema_length=None) for name, own in rows.items()}

    def gates(self, trace: Trace) -> Iterator[Row]:
        """Beta and alpha of each head, at each token of the program."""
        steps = self._steps(trace)
        for layer, i in self.heads:
            for token in range(1, 3 * len(trace) + 1):
                beta, alpha = (x[token, i].item() for x in (steps[layer].beta, steps[layer].alpha))
                place = {"x": (token - 1) / 3, "x2": token / 3}
                yield {"head": _name(layer, i), **place, "beta": beta, "alpha": alpha}

    def zeroed(self) -> Iterator[Row]:
        """The variables right at 256 assignments, with no head and with each head zeroed."""
        fresh = self._fresh(256, 1000)
        yield from ({"head": "None", "beta": None} | self._right(trace) for trace in fresh)
        for (layer, i), beta in self._betas.items():
            mixer = self.mixers[layer]
            keep = (torch.arange(mixer.shape[0]) != i).repeat_interleave(mixer.shape[2])
            hook = partial(mixer.out.register_forward_pre_hook, lambda _, x, k=keep: x[0] * k)
            for trace in fresh:
                yield {"head": _name(layer, i), "beta": beta} | self._right(trace, [hook])

    def errors(self, length: int) -> Iterator[Row]:
        """After 1, 2, 4 ... swaps, how far what the keys read is from how it read at the start."""
        for trace in self._fresh(length, 3000, 4, resets=0):
            steps, states = self._steps(trace), trace.states()[:, : self.variables].tolist()
            ends = (_swaps(trace)[:, 2] + 3).tolist()
            checked = {ends[2**power - 1]: 2**power for power in range(len(ends).bit_length())}
            for (layer, i), keys in self._keys.items():
                own, memory = steps[layer], torch.zeros(self.mixers[layer].shape[1:])
                for at in range(max(checked) + 1):
                    k, memory = own.k[at, i], own.alpha[at, i] * memory
                    memory += own.beta[at, i] * torch.outer(k, own.v[at, i] - k @ memory)
                    if at == 3 * (self.variables + 1):
                        first = dict(zip(states[at // 3], keys @ memory, strict=True))
                    if at in checked:
                        right = torch.stack([first[value] for value in states[at // 3]])
                        error = ((keys @ memory - right).norm() / right.norm()).item()
                        yield {"head": _name(layer, i), "x": checked[at], "error": error}

    def corrected(self, lengths: Sequence[int]) -> Iterator[Row]:
        """The variables right under each of `CHANGES` to the reflecting heads."""
        torch.manual_seed(0)
        memories = {layer: self.mixers[layer].memory for layer, _ in self._keys}
        for length in lengths:
            for trace in self._fresh(length, 4000):
                for change in CHANGES:
                    hooks = [
                        partial(
                            x.register_forward_hook, partial(self._edited, layer, trace, change)
                        )
                        for layer, x in memories.items()
                        if change != "None"
                    ]
                    yield {"x": length, "change": change} | self._right(trace, hooks)

    def _edited(
        self, layer: int, trace: Trace, change: str, memory: Any, given: Any, _: Any
    ) -> Any:
        steps = _Steps.of(memory, given)
        for (own, i), keys in self._keys.items():
            if own == layer:
                _edit(steps, i, keys, _swaps(trace), change)
        parts = [x[None, :, None] for x in (steps.q, steps.k, steps.v)]
        return memory.from_parts(given[0], parts, steps.beta[None], steps.alpha.log()[None])


def _name(layer: int, head: int) -> str:
    return f"Layer {layer}, head {head + 1}"


def _edit(steps: _Steps, head: int, keys: Tensor, swaps: Tensor, change: str) -> None:
    """Changes one head's steps in place, at the nine tokens of each swap."""
    a, b, middle = swaps.T
    at, variables = middle[:, None] + torch.arange(-5, 4), torch.arange(len(keys))
    k, beta = steps.k[at, head], steps.beta[at, head]
    bystanders = keys * ((variables != a[:, None]) & (variables != b[:, None]))[..., None]
    clean = normalize(k - k @ torch.linalg.pinv(bystanders, rtol=1e-4) @ bystanders, dim=-1)
    if change in ("Keys", "Both"):
        steps.k[at, head] = clean
    if change in ("Gates", "Both"):
        steps.beta[at, head], steps.alpha[at, head] = beta.round(), 1
    if change == "Control":
        noise = torch.randn_like(k)
        across = normalize(noise - (noise * k).sum(-1, keepdim=True) * k, dim=-1)
        cosine = (clean * k).sum(-1, keepdim=True).clamp(max=1)
        steps.k[at, head] = cosine * k + (1 - cosine**2).sqrt() * across
        shift = (beta.round() - beta) * torch.randn_like(beta).sign()
        steps.beta[at, head] = (beta + shift).clamp(0, 2)
    if change == "One exact reflection":
        left, _, right = torch.linalg.svd(keys - keys.mean(0))
        rank = min(len(keys) - 1, len(right))
        even = left[:, :rank] @ right[:rank]
        steps.beta[at, head], steps.alpha[at, head], steps.v[at, head] = 0, 1, 0
        steps.k[middle, head], steps.beta[middle, head] = normalize(even[a] - even[b]), 2
