"""Passes through a transformers model: the plain one, and the shortcuts that agree with it."""

import copy
import inspect
from functools import cached_property
from itertools import cycle, islice
from typing import Any

import torch

CHUNK = 2_048  # tokens in one pass, which bounds the memory for activations
# The cache's name goes by the architecture and version.
_CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params", "state")
_PLAIN_LAYERS = ("DynamicLayer", "DynamicSlidingWindowLayer")
_ANY_TOKEN = 7  # but not 0, which is often the padding, and then draws a warning
_PIECE = 16  # tokens at each end of a probe
_FARTHEST = 2**24  # position, for a model that states no context
_ROUNDING = 2e-5  # of the largest logit, in float32


def _agree(first: torch.Tensor, second: torch.Tensor) -> bool:
    return bool((first - second).abs().max() <= _ROUNDING * first.abs().max())


class Passes:
    """A network that may read up to `context` tokens. Logits come back in float32."""

    def __init__(self, network: Any, context: int) -> None:
        self.network, self.context = network, context
        accepted = inspect.signature(network.forward).parameters
        self._cache_name = next((x for x in _CACHE_ARGUMENTS if x in accepted), "past_key_values")
        self._resumes_at: dict[int, bool] = {}

    def tensor(self, rows: list[list[int]]) -> torch.Tensor:
        """The rows, on the network's device."""
        return torch.tensor(rows, device=self.network.device)

    def forget(self) -> None:
        """Dynamic rotary frequencies stay those of the longest input, until a short one comes."""
        self.network(self.tensor([[_ANY_TOKEN]]), use_cache=False)

    def plain(self, tokens: list[int], keep: int) -> torch.Tensor:
        """The last `keep` positions' logits, from one pass with no cache."""
        self.forget()
        output = self.network(self.tensor([tokens]), use_cache=False, logits_to_keep=keep)
        return output.logits[:, -keep:].float()

    def forward(self, rows: list[list[int]], cache: Any, keep: int) -> tuple[torch.Tensor, Any]:
        """The last `keep` positions' logits, and the cache after the rows. `cache` is used up."""
        past = {self._cache_name: cache}
        output = self.network(self.tensor(rows), use_cache=True, logits_to_keep=keep, **past)
        return output.logits[:, -keep:].float(), getattr(output, self._cache_name, None)

    def read(self, tokens: list[int], cache: Any = None) -> Any:
        """The cache after these further tokens, which are read a chunk at a time."""
        for start in range(0, len(tokens), CHUNK):
            _, cache = self.forward([tokens[start : start + CHUNK]], cache, 1)
        return cache

    def resumes(self, tokens: list[int]) -> bool:
        """Whether a text of this length, or up to a quarter more, scores the same in pieces."""
        if torch.finfo(self.network.dtype).bits < 32:  # its rounding could hide a lost state
            return False
        step = 2 ** max(6, len(tokens).bit_length() - 3)
        size = min(self.context, -(-len(tokens) // step) * step)
        if size not in self._resumes_at:
            self._resumes_at[size] = size > 2 * _PIECE and self._probe(tokens, size)
        return self._resumes_at[size]

    def _probe(self, tokens: list[int], size: int) -> bool:
        text = list(islice(cycle(tokens), size))
        try:
            whole = self.plain(text, _PIECE)
            self.forget()
            cache = self.read(text[:_PIECE])  # so short that it cannot know the total length
            cache = self.read(text[_PIECE:-_PIECE], cache)
            self.read(text[:_PIECE], copy.deepcopy(cache))  # a copy must have a state of its own
            return _agree(whole, self.forward([text[-_PIECE:]], cache, _PIECE)[0])
        except Exception:  # some caches take one token at a time, and each says so in its own way
            return False

    @cached_property
    def has_plain_cache(self) -> bool:
        """Whether the cache holds attention's keys and values, and nothing else."""
        cache = self.read([_ANY_TOKEN])
        layers = cache.layers if type(cache).__name__ == "DynamicCache" else []
        return bool(layers) and all(type(layer).__name__ in _PLAIN_LAYERS for layer in layers)

    @cached_property
    def batches(self) -> bool:
        """Whether a row's scores are its own, however far into the context its neighbour is.

        Some recurrent layers read padding as text, and some rotations go by the longest row.
        """
        if not self.has_plain_cache:
            return False
        near, last = list(range(min(_PIECE, self.context))), min(self.context, _FARTHEST)
        far = list(range(last - len(near), last))
        tokens = self.tensor([near, near])
        given = {"attention_mask": torch.ones_like(tokens), "use_cache": False}
        try:
            first, second = (
                self.network(tokens, position_ids=self.tensor([near, other]), **given).logits[0]
                for other in (near, far)
            )
        except (TypeError, IndexError, RuntimeError):  # it takes no such positions
            return False
        return _agree(first.float(), second.float())
