"""A Hugging Face model and its tokenizer: loading them whole, and reading text into a cache."""

import inspect
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers

from statebench_lite.errors import InputError
from statebench_lite.models import Settings
from statebench_lite.models.devices import pick_device
from statebench_lite.records import digest

CHUNK = 2_048  # tokens in one pass, which bounds the memory for activations
_CONTEXT_FIELDS = ("max_position_embeddings", "n_positions", "n_ctx", "max_seq_len")
# The cache's name goes by the architecture and version.
_CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params", "state")
_NAMED_WEIGHTS = 6


class Checkpoint:
    """The weights load on first use, so a run that has nothing to ask does not wait for them."""

    def __init__(self, model_id: str, settings: Settings) -> None:
        if settings.dtype not in ("float32", "bfloat16", "float16"):
            raise InputError(f"the dtype is float32, bfloat16 or float16, not {settings.dtype!r}")
        self.model_id, self.settings, self.device = model_id, settings, pick_device(settings.device)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.config = self._load(transformers.AutoConfig)
        self.tokenizer = self._load(transformers.AutoTokenizer)
        sizes = [getattr(self.config.get_text_config(), name, None) for name in _CONTEXT_FIELDS]
        known = (size for size in sizes if size)
        self.configured_context = next(known, self.tokenizer.model_max_length)
        self.context = settings.context or self.configured_context
        self.adds_bos = self.tokenizer("a")["input_ids"][0] == self.tokenizer.bos_token_id
        self._start = [self.tokenizer.bos_token_id] if self.adds_bos and settings.bos else []

    def _load(self, kind: Any, **options: Any) -> Any:
        revision = self.settings.revision or "main"
        options |= {"revision": revision, "trust_remote_code": self.settings.trust_remote_code}
        try:
            return kind.from_pretrained(self.model_id, **options)
        except (OSError, ValueError) as error:
            message = f"cannot load hf/{self.model_id}: {str(error).splitlines()[0]}"
            if "trust_remote_code" in str(error):
                message += " To run the model's own code, pass --trust-remote-code."
            raise InputError(message) from None

    @cached_property
    def network(self) -> Any:
        """The model, unless some of its weights or positions would be made up."""
        network, found = self._load(
            transformers.AutoModelForCausalLM,
            dtype=getattr(torch, self.settings.dtype),
            weights_only=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # they are refused below, by name
        )
        mismatched = (name for name, *_ in found["mismatched_keys"])
        if lacking := sorted({*found["missing_keys"], *mismatched}):
            unnamed = len(lacking) - _NAMED_WEIGHTS
            more = f" and {unnamed} more" if unnamed > 0 else ""
            raise InputError(
                f"hf/{self.model_id} lacks these weights, or has them in another shape, "
                f"so they would be random: {', '.join(lacking[:_NAMED_WEIGHTS])}{more}"
            )
        tables = [part for part in network.modules() if isinstance(part, torch.nn.Embedding)]
        sizes = [
            table.num_embeddings for table in tables if table is not network.get_input_embeddings()
        ]
        if any(self.configured_context <= size < self.context for size in sizes):
            raise InputError(
                f"hf/{self.model_id} has a learned table of {self.configured_context:,} positions, "
                f"so it cannot be asked with --context {self.context}"
            )
        return network.to(self.device).eval()

    def revision(self) -> str:
        """The hub's commit, or for a folder a hash of its files' names, sizes and times."""
        folder = Path(self.model_id)
        if folder.is_dir():
            found = sorted(
                (file.name, file.stat().st_size, file.stat().st_mtime_ns)
                for file in folder.iterdir()
            )
            return f"local-{digest(found, size=12)}"
        config = transformers.utils.cached_file(
            self.model_id, "config.json", revision=self.settings.revision
        )
        return Path(config).parent.name

    def encode(self, text: str) -> list[int]:
        """The tokens of a text, with BOS if the tokenizer and the settings both want it."""
        return self._start + self.tokenizer(text, add_special_tokens=False)["input_ids"]

    @cached_property
    def _cache_name(self) -> str:
        accepted = inspect.signature(self.network.forward).parameters
        return next((name for name in _CACHE_ARGUMENTS if name in accepted), "past_key_values")

    def forward(self, rows: list[list[int]], cache: Any, keep: int) -> tuple[torch.Tensor, Any]:
        """The last `keep` positions' logits, and the cache after the rows. `cache` is used up."""
        tokens = torch.tensor(rows, device=self.device)
        output = self.network(
            tokens, use_cache=True, logits_to_keep=keep, **{self._cache_name: cache}
        )
        return output.logits[:, -keep:], getattr(output, self._cache_name, None)

    def read(self, tokens: list[int], cache: Any = None) -> Any:
        """The cache after these further tokens, which are read a chunk at a time."""
        for start in range(0, len(tokens), CHUNK):
            _, cache = self.forward([tokens[start : start + CHUNK]], cache, 1)
        return cache

    @cached_property
    @torch.inference_mode()
    def has_plain_cache(self) -> bool:
        """Whether every layer keeps only attention's keys and values."""
        layers = getattr(self.read([0]), "layers", [])
        return bool(layers) and all(
            type(x).__name__ in ("DynamicLayer", "DynamicSlidingWindowLayer") for x in layers
        )

    @cached_property
    @torch.inference_mode()
    def resumes(self) -> bool:
        """Whether a text scores the same when read in two parts. Some layers drop their state."""
        if self.has_plain_cache:
            return True
        tokens = self.encode("a <- 17; b <- 40; c <- a; a <- b; b <- c; a ?= 40; b ?= 17;")
        half = len(tokens) // 2
        whole, _ = self.forward([tokens], None, half)
        try:
            parts, _ = self.forward([tokens[-half:]], self.read(tokens[:-half]), half)
        except (RuntimeError, ValueError, TypeError):  # it takes one token at a time
            return False
        rounding = max(1e-4, 8 * torch.finfo(self.network.dtype).eps) * whole.abs().max()
        return bool((whole - parts).abs().max() <= rounding)
