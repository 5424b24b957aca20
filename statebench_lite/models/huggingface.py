"""Causal language models through transformers: choices by likelihood, or greedy generation."""

import copy
import inspect
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from statebench_lite.errors import InputError, missing_extra
from statebench_lite.models import Deliver, Model, Settings
from statebench_lite.records import Item, Reply, digest
from statebench_lite.suites.grading import chat_prompt

try:
    import torch
    import transformers
except ImportError:
    raise missing_extra("models", "running an hf/ model") from None

_CONTEXT_FIELDS = ("max_position_embeddings", "n_positions", "n_ctx", "max_seq_len")
_SHARED_HEAD = 96  # tokens before the last paragraph that are worth a pass of their own


def pick_device(name: str) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        name = next(kind for kind, present in available.items() if present)
    if not available.get(name.partition(":")[0]):
        usable = ", ".join(kind for kind, present in available.items() if present)
        raise InputError(f"the device {name!r} is not available. This machine has: {usable}")
    return torch.device(name)


def _shared_prefix(*sequences: list[int]) -> int:
    differing = (at for at, tokens in enumerate(zip(*sequences, strict=False)) if len(set(tokens)) > 1)
    return next(differing, min(map(len, sequences)))


class Runner:
    def __init__(self, model_id: str, settings: Settings) -> None:
        if settings.dtype not in ("float32", "bfloat16", "float16"):
            raise InputError(f"the dtype is float32, bfloat16 or float16, not {settings.dtype!r}")
        self.model_id, self.settings, self.device = model_id, settings, pick_device(settings.device)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.config = self._load(transformers.AutoConfig)
        self.tokenizer = self._load(transformers.AutoTokenizer)
        sizes = [getattr(self.config.get_text_config(), name, None) for name in _CONTEXT_FIELDS]
        self.context = next((size for size in sizes if size), self.tokenizer.model_max_length)
        bos = self.tokenizer.bos_token_id
        self.start = [bos] if self.tokenizer("a")["input_ids"][0] == bos else []  # only where the tokenizer adds it
        self._head: tuple[list[int], Any] = ([], None)

    def _load(self, kind: Any, **options: Any) -> Any:
        options |= {"revision": self.settings.revision or "main", "trust_remote_code": self.settings.trust_remote_code}
        try:
            return kind.from_pretrained(self.model_id, **options)
        except (OSError, ValueError) as error:
            hint = " To run the model's own code, pass --trust-remote-code." * ("trust_remote_code" in str(error))
            raise InputError(f"cannot load hf/{self.model_id}: {str(error).splitlines()[0]}{hint}") from None

    @cached_property
    def network(self) -> Any:
        dtype = getattr(torch, self.settings.dtype)
        return self._load(transformers.AutoModelForCausalLM, dtype=dtype, weights_only=True).to(self.device).eval()

    def revision(self) -> str:
        folder = Path(self.model_id)
        if folder.is_dir():
            found = sorted((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in folder.iterdir())
            return f"local-{digest(found, size=12)}"
        return Path(
            transformers.utils.cached_file(self.model_id, "config.json", revision=self.settings.revision)
        ).parent.name

    def encode(self, text: str) -> list[int]:
        return self.start + self.tokenizer(text, add_special_tokens=False)["input_ids"]

    @cached_property
    def _cache_name(self) -> str:
        """Transformers renamed it in the course of version 5, and ignores an argument that it does not know."""
        return "cache" if "cache" in inspect.signature(self.network.forward).parameters else "past_key_values"

    def _forward(self, rows: list[list[int]], cache: Any, keep: int) -> Any:
        tokens = torch.tensor(rows, device=self.device)
        return self.network(tokens, use_cache=True, logits_to_keep=keep, **{self._cache_name: cache})

    def _cache_after(self, tokens: list[int], cache: Any = None) -> Any:
        return getattr(self._forward([tokens], cache, 1), self._cache_name, None)

    @cached_property
    def _shares_cache(self) -> bool:
        """Whether the cache is plain keys and values, which can be copied across choices. Recurrent ones are not."""
        layers = getattr(self._cache_after([0]), "layers", None)
        plain = ("DynamicLayer", "DynamicSlidingWindowLayer")
        return bool(layers) and all(type(layer).__name__ in plain for layer in layers or ())

    def _read_prompt(self, prompt: str, tokens: list[int]) -> Any:
        """The cache after `tokens`. Questions about one story differ in the last paragraph, so the rest is kept."""
        split = _shared_prefix(self.encode(prompt.rpartition("\n\n")[0]), tokens)
        if split < _SHARED_HEAD or len(tokens) - split < 12:
            return self._cache_after(tokens)
        if self._head[0] != tokens[:split]:
            self._head = (tokens[:split], self._cache_after(tokens[:split]))
        return self._cache_after(tokens[split:], copy.deepcopy(self._head[1]))

    @torch.inference_mode()
    def score(self, item: Item) -> Reply:
        prompt = item.prompt or ""
        # Each choice is tokenised together with the prompt, and a token that spans the join is scored with it.
        wholes = [self.encode(f"{prompt} {choice}") for choice in item.choices or []]
        prompt_tokens = self.encode(prompt.rstrip())
        start = max(1, _shared_prefix(prompt_tokens, *wholes))
        width = max(map(len, wholes))
        if width - 1 > self.context:
            return self._too_long("choice", len(prompt_tokens))
        cached = start - 1 if self._shares_cache else 0
        cache = self._read_prompt(prompt, wholes[0][:cached]) if cached else None
        if cache is not None:
            cache.batch_repeat_interleave(len(wholes))
        padded = [whole + [0] * (width - len(whole)) for whole in wholes]  # on the right, where nothing looks
        logits = self._forward([row[cached:-1] for row in padded], cache, width - start).logits[:, start - width :]
        targets = torch.tensor([row[start:] for row in padded], device=self.device)
        scores = logits.float().log_softmax(-1).gather(-1, targets[..., None])[..., 0].cpu().double()
        counts = [len(whole) - start for whole in wholes]
        sums = [row[:count].sum().item() for row, count in zip(scores, counts, strict=True)]
        return Reply("choice", logprobs=sums, choice_tokens=counts, input_tokens=len(prompt_tokens))

    def _too_long(self, mode: str, tokens: int) -> Reply:
        error = f"{tokens:,} prompt tokens leave no room for the answer in a context of {self.context:,}"
        return Reply(mode, input_tokens=tokens, reply_status="too_long", error=error)

    def _request(self, item: Item) -> list[int]:
        text = chat_prompt(item, "generate")
        if not self.tokenizer.chat_template:
            return self.encode(text + "\n")
        messages = [{"role": "user", "content": text}]
        text = self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        return self.tokenizer(text, add_special_tokens=False)["input_ids"]  # the template writes its own BOS

    @torch.inference_mode()
    def _generate(self, requests: list[list[int]], budget: int) -> list[Reply]:
        own = self.network.generation_config.eos_token_id
        ends = {*(own if isinstance(own, list) else [own]), self.tokenizer.eos_token_id} - {None}
        width, pad = max(map(len, requests)), min(ends, default=0)
        tokens = torch.tensor([[pad] * (width - len(row)) + row for row in requests], device=self.device)
        mask = torch.tensor([[0] * (width - len(row)) + [1] * len(row) for row in requests], device=self.device)
        greedy = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "eos_token_id": sorted(ends) or None}
        written = self.network.generate(tokens, attention_mask=mask, max_new_tokens=budget, pad_token_id=pad, **greedy)
        answers = []
        for request, row in zip(requests, written[:, width:].tolist(), strict=True):
            end = next((i for i, token in enumerate(row) if token in ends), None)
            reply = Reply(response=self.tokenizer.decode(row[:end]), input_tokens=len(request))
            reply.output_tokens = len(row) if end is None else end + 1
            reply.reply_status = "truncated" if end is None else "ok"
            answers.append(reply)
        return answers

    def answer(self, items: Iterable[Item], deliver: Deliver) -> None:
        if self.settings.mode == "choice":
            for item in items:
                deliver([(item, self.score(item))])
            return
        waiting = iter(items)
        while batch := list(islice(waiting, self.settings.batch_size)):
            # Prompts share a pass only if they have the same room to answer, so the batch never changes a reply.
            by_budget: dict[int, list[tuple[Item, list[int]]]] = {}
            for item in batch:
                request = self._request(item)
                budget = min(self.settings.max_tokens, self.context - len(request))
                by_budget.setdefault(budget, []).append((item, request))
            for budget, group in by_budget.items():
                requests = [request for _, request in group]
                if budget > 0:
                    answers = self._generate(requests, budget)
                else:
                    answers = [self._too_long("generate", len(request)) for request in requests]
                deliver([(item, reply) for (item, _), reply in zip(group, answers, strict=True)])


def load(name: str, settings: Settings) -> Model:
    if settings.reasoning_effort or settings.temperature:
        raise InputError(
            "hf/ models decode greedily. For sampling or a reasoning effort, serve the model behind an API"
        )
    runner = Runner(name.partition("/")[2], settings)
    identity: dict[str, Any] = {"dtype": settings.dtype}
    if settings.mode == "generate":
        identity["max_tokens"] = settings.max_tokens
    return Model(
        name,
        "measured",
        identity,
        runner.answer,
        revision=runner.revision(),
        count_parameters=lambda: runner.network.num_parameters(),
        packages=["torch", "transformers"],
    )
