"""A transformers model and its tokenizer: on the hub, in a folder, or in memory."""

import hashlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers

from statebench_lite.errors import InputError
from statebench_lite.models import Settings
from statebench_lite.models.devices import pick_device
from statebench_lite.readable import listing
from statebench_lite.records import digest

# What a model or a tokenizer is read from. An optimiser's state, which is larger, is not.
_READ = (".safetensors", ".bin", ".json", ".model", ".txt", ".tiktoken", ".jinja", ".py")


def _load(kind: Any, source: str, settings: Settings, **options: Any) -> Any:
    try:
        return kind.from_pretrained(source, trust_remote_code=settings.trust_remote_code, **options)
    except Exception as error:  # each format of weights has its own kinds
        message = f"cannot load hf/{source}: {error}".splitlines()[0]
        if "trust_remote_code" in str(error):
            message += " To run the model's own code, pass --trust-remote-code."
        raise InputError(message) from None


class Saved:
    """The weights load on first use, so a run that has nothing to ask does not wait for them."""

    def __init__(self, model_id: str, settings: Settings) -> None:
        if settings.dtype not in ("float32", "bfloat16", "float16"):
            raise InputError(f"the dtype is float32, bfloat16 or float16, not {settings.dtype!r}")
        self._settings, self._device = settings, pick_device(settings.device)
        self.is_folder = (folder := Path(model_id).expanduser()).is_dir()
        self._source, self.dtype = str(folder) if self.is_folder else model_id, settings.dtype
        self._revision = "main" if self.is_folder else settings.revision or "main"
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.config = self._load(transformers.AutoConfig)
        self.tokenizer = self._load(transformers.AutoTokenizer)

    def _load(self, kind: Any, **options: Any) -> Any:
        return _load(kind, self._source, self._settings, revision=self._revision, **options)

    @cached_property
    def network(self) -> Any:
        """The model, unless some of its weights would be made up."""
        network, found = self._load(
            transformers.AutoModelForCausalLM,
            dtype=getattr(torch, self.dtype),
            weights_only=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # they are refused below, by name
        )
        mismatched = (name for name, *_ in found["mismatched_keys"])
        if lacking := sorted({*found["missing_keys"], *mismatched}):
            raise InputError(
                f"hf/{self._source} lacks these weights, or has them in another shape, "
                f"so they would be random: {listing(lacking)}"
            )
        return network.to(self._device).eval()

    def revision(self) -> str:
        """The hub's commit, or a hash of what a folder holds."""
        if not self.is_folder:
            find = transformers.utils.cached_file
            return Path(find(self._source, "config.json", revision=self._revision)).parent.name
        contents = []
        for path in sorted(Path(self._source).iterdir()):
            if path.suffix in _READ and path.is_file():
                with path.open("rb") as file:
                    contents += [path.name, hashlib.file_digest(file, "sha256").hexdigest()]
        return f"local-{digest(*contents, size=12)}"

    def borrowed(self) -> AbstractContextManager[None]:
        """Nobody else holds this model, so there is nothing to put back."""
        return nullcontext()


class InMemory:
    """The user's own model, which may be in the middle of its training."""

    def __init__(self, network: Any, settings: Settings) -> None:
        tokenizer = settings.tokenizer
        if isinstance(tokenizer, str | Path):
            name = str(tokenizer).removeprefix("hf/")
            tokenizer = _load(transformers.AutoTokenizer, name, settings)
        if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
            raise InputError(
                "a model in memory needs its transformers tokenizer, "
                "as in sb.run(model, items, tokenizer=tokenizer, name='mine')"
            )
        if network.config.is_encoder_decoder:
            raise InputError(f"{type(network).__name__} is not a causal language model")
        self.network, self.config, self.tokenizer = network, network.config, tokenizer
        self.dtype = str(network.dtype).removeprefix("torch.")

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """The model is evaluating, and gets each module's mode and the random state back after."""
        modes = [(module, module.training) for module in self.network.modules()]
        cards = {x.device.index for x in self.network.parameters() if x.device.type == "cuda"}
        try:
            with torch.random.fork_rng(sorted(cards)):
                self.network.eval()
                yield
        finally:
            for module, was_training in modes:
                module.training = was_training
