"""Causal language models through transformers: choices by likelihood, or greedy generation."""

import copy
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import Any

from statebench_lite.errors import InputError, missing_extra, warn
from statebench_lite.models import Deliver, Model, Request, Settings
from statebench_lite.records import Item, Reply, Row
from statebench_lite.suites.grading import answer_template, chat_prompt
from statebench_lite.suites.tokens import shared_prefix

try:
    import torch
    import transformers
except ImportError:
    raise missing_extra("models", "running an hf/ model") from None

from statebench_lite.models.checkpoint import InMemory, Saved
from statebench_lite.models.passes import CHUNK, Passes
from statebench_lite.models.prefill import Form, Steering, most_tokens

_CONTEXT_FIELDS = ("max_position_embeddings", "n_positions", "n_ctx", "max_seq_len")
_SHARED_HEAD = 96  # tokens of a beginning that is worth a pass of its own
_SHORTEST_TAIL = 12  # and of what must follow it
_NOT_FINITE = "the model's scores are not finite numbers. Try --dtype float32 or bfloat16"


def _summed(logits: torch.Tensor, rows: list[list[int]]) -> list[float]:
    """Each row's log-probability, given the logits before its tokens. One row's may serve all."""
    logprobs = logits.log_softmax(-1).expand(len(rows), -1, -1)
    pairs = zip(logprobs, rows, strict=True)
    return [own[range(len(row)), row].cpu().double().sum().item() for own, row in pairs]


@contextmanager
def _blanked(config: Any) -> Iterator[None]:
    """`generate` takes whatever it is not told from this, penalties and bans included."""
    kept = config.__dict__
    config.__dict__ = vars(transformers.GenerationConfig())
    try:
        yield
    finally:
        config.__dict__ = kept


class Runner:
    """A checkpoint that answers items."""

    def __init__(self, source: Saved | InMemory, settings: Settings) -> None:
        self.source, self.settings, self.tokenizer = source, settings, source.tokenizer
        sizes = [getattr(source.config.get_text_config(), name, None) for name in _CONTEXT_FIELDS]
        self.configured_context = next(filter(None, sizes), self.tokenizer.model_max_length)
        self.context = settings.context or self.configured_context
        self.adds_bos = self.tokenizer("a")["input_ids"][:1] == [self.tokenizer.bos_token_id]
        self._start = [self.tokenizer.bos_token_id] if self.adds_bos and settings.bos else []
        # How the last prompt began -> the cache after that.
        self._heads: dict[tuple[int, ...], Any] = {}

    @cached_property
    def passes(self) -> Passes:
        """The network, unless some of its positions would be made up."""
        network = self.source.network
        for part in network.modules():
            is_table = isinstance(part, torch.nn.Embedding)
            is_short = is_table and self.configured_context <= part.num_embeddings < self.context
            if is_short and part is not network.get_input_embeddings():
                raise InputError(
                    f"this model has a learned table of {self.configured_context:,} positions, "
                    f"so it cannot be asked with --context {self.context}"
                )
        return Passes(network, self.context)

    def encode(self, text: str) -> list[int]:
        """The tokens of a text, with BOS if the tokenizer and the settings both want it."""
        return self._start + self.tokenizer(text, add_special_tokens=False)["input_ids"]

    def _read_head(self, prompt: str, tokens: list[int]) -> tuple[Any, int]:
        """A cache of the prompt's beginning, and its size. Questions share rules, or a story."""
        heads: dict[tuple[int, ...], Any] = {}
        cache, done = None, 0
        for text in (prompt.partition("\n\n")[0], prompt.rpartition("\n\n")[0]):
            split = shared_prefix(self.encode(text), tokens)
            if split - done >= _SHARED_HEAD and len(tokens) - split >= _SHORTEST_TAIL:
                head = tuple(tokens[:split])
                if head in self._heads:
                    cache = self._heads[head]
                else:
                    cache = self.passes.read(tokens[done:split], copy.deepcopy(cache))
                heads[head], done = cache, split
        self._heads = heads
        return copy.deepcopy(cache), done

    def score(self, item: Item) -> Reply:
        """The summed log-probability of each choice after the prompt, and its tokens' number."""
        prompt = item.prompt or ""
        # A choice is tokenised with the prompt, and a token that spans the join is scored with it.
        wholes = [self.encode(f"{prompt} {choice}") for choice in item.choices or []]
        prompt_tokens = self.encode(prompt.rstrip())
        start = max(1, shared_prefix(prompt_tokens, *wholes))
        if max(map(len, wholes)) - 1 > self.context:
            return self._too_long("choice", len(prompt_tokens))
        if start > 1 and self.passes.resumes(max(wholes, key=len)[:-1]):
            sums = self._score_from_cache(prompt, wholes, start)
        else:
            sums = [
                _summed(self.passes.plain(whole[:-1], len(whole) - start), [whole[start:]])[0]
                for whole in wholes
            ]
        if not all(map(math.isfinite, sums)):
            return Reply(
                "choice", input_tokens=len(prompt_tokens), reply_status="error", error=_NOT_FINITE
            )
        counts = [len(whole) - start for whole in wholes]
        return Reply("choice", logprobs=sums, choice_tokens=counts, input_tokens=len(prompt_tokens))

    def _score_from_cache(self, prompt: str, wholes: list[list[int]], start: int) -> list[float]:
        """Reads the prompt once, and once too the tokens with which all choices begin."""
        fork = min(shared_prefix(*wholes), min(map(len, wholes)) - 1)
        shared = wholes[0][:fork]
        cache, done = self._read_head(prompt, shared[:start])
        last_chunk = done + (start - 1 - done) // CHUNK * CHUNK
        cache = self.passes.read(shared[done:last_chunk], cache)
        logits, cache = self.passes.forward([shared[last_chunk:]], cache, fork - start + 1)
        sums = _summed(logits, [whole[start : fork + 1] for whole in wholes])
        longer = [at for at, whole in enumerate(wholes) if len(whole) > fork + 1]
        # Copies of a long cache would not be bounded.
        together = longer and fork <= CHUNK and self.passes.has_plain_cache
        for group in [longer] if together else [[at] for at in longer]:
            rests = self._score_rests([wholes[at][fork:] for at in group], copy.deepcopy(cache))
            for at, rest in zip(group, rests, strict=True):
                sums[at] += rest
        return sums

    def _score_rests(self, rows: list[list[int]], cache: Any) -> list[float]:
        """The log-probability of each row after its first token."""
        if len(rows) > 1:
            cache.reorder_cache(self.passes.tensor([[0] * len(rows)])[0])
        width = max(map(len, rows)) - 1
        # Padding goes on the right, where nothing looks.
        padded = [(row + row[-1:] * width)[:width] for row in rows]
        return _summed(self.passes.forward(padded, cache, width)[0], [row[1:] for row in rows])

    def _too_long(self, mode: str, tokens: int) -> Reply:
        error = f"{tokens:,} prompt tokens leave no room to answer in a context of {self.context:,}"
        return Reply(mode, input_tokens=tokens, reply_status="too_long", error=error)

    def _request(self, item: Item) -> list[int]:
        text = chat_prompt(item, "generate")
        opening = answer_template(item)[0].rstrip() if self.settings.prefill else ""
        if not self.tokenizer.chat_template:
            return self.encode(f"{text}\n{opening}")
        messages = [{"role": "user", "content": text}]
        text = self.tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=False
        )
        # The template has its own BOS.
        return self.tokenizer(text + opening, add_special_tokens=False)["input_ids"]

    def _generate(self, items: list[Item], requests: list[list[int]], budget: int) -> list[Reply]:
        passes = self.passes
        own = passes.network.generation_config.eos_token_id
        ends = {*(own if isinstance(own, list) else [own]), self.tokenizer.eos_token_id} - {None}
        width, pad = max(map(len, requests)), min(ends, default=0)
        padded = [[pad] * (width - len(row)) + row for row in requests]
        attended = [[0] * (width - len(row)) + [1] * len(row) for row in requests]
        forms = (
            [Form(item, self.tokenizer, ends) for item in items] if self.settings.prefill else []
        )
        steering = Steering(forms)
        chunks = width > CHUNK and passes.has_plain_cache and passes.resumes(max(requests, key=len))
        greedy = transformers.GenerationConfig(
            max_new_tokens=budget,
            pad_token_id=pad,
            eos_token_id=sorted(ends) or None,
            prefill_chunk_size=CHUNK if chunks else None,
            use_cache=True,
        )
        passes.forget()
        with _blanked(passes.network.generation_config):
            written = passes.network.generate(
                input_ids=passes.tensor(padded),
                attention_mask=passes.tensor(attended),
                generation_config=greedy,
                logits_processor=[steering],
            )
        answers = []
        rows = zip(requests, written[:, width:].tolist(), strict=True)
        for index, (request, row) in enumerate(rows):
            end = next((i for i, token in enumerate(row) if token in ends), None)
            reply = Reply(response=forms[index].text if forms else self.tokenizer.decode(row[:end]))
            reply.input_tokens = len(request)
            reply.output_tokens = len(row) if end is None else end + 1
            reply.reply_status = "truncated" if end is None else "ok"
            if steering.first_not_finite.get(index, math.inf) < reply.output_tokens:
                reply.reply_status, reply.error = "error", _NOT_FINITE
            answers.append(reply)
        return answers

    def answer(self, requests: Iterable[Request], deliver: Deliver) -> None:
        """Scores one item at a time, or generates for a batch of them."""
        # Not `inference_mode`: a tensor that a model kept from that would break its training.
        with self.source.borrowed(), torch.no_grad():
            if self.settings.mode == "choice":
                for request in requests:
                    deliver([(request, self.score(request.item))])
            else:
                self._write(iter(requests), deliver)

    def _write(self, waiting: Iterator[Request], deliver: Deliver) -> None:
        size = self.settings.batch_size if self.passes.batches else 1
        while batch := list(islice(waiting, size)):
            # Prompts share a pass only if they have the same room, so a batch changes no reply.
            groups: dict[int, list[tuple[Request, list[int]]]] = {}
            for request in batch:
                tokens = self._request(request.item)
                budget = min(self.settings.max_tokens, self.context - len(tokens))
                if self.settings.prefill:
                    budget = min(budget, most_tokens(request.item))
                groups.setdefault(budget, []).append((request, tokens))
            for budget, group in groups.items():
                asked, prompts = [request for request, _ in group], [tokens for _, tokens in group]
                if budget > 0:
                    answers = self._generate([request.item for request in asked], prompts, budget)
                else:
                    answers = [self._too_long("generate", len(tokens)) for tokens in prompts]
                deliver(list(zip(asked, answers, strict=True)))


def load(model: Any, settings: Settings) -> Model:
    """Takes a model in memory, or reads all of `hf/ID` but its weights."""
    if settings.reasoning_effort or settings.temperature:
        raise InputError(
            "hf/ models decode greedily. "
            "For sampling or a reasoning effort, serve the model behind an API"
        )
    is_named = isinstance(model, str)
    source = Saved(model.partition("/")[2], settings) if is_named else InMemory(model, settings)
    runner = Runner(source, settings)
    identity: Row = {"dtype": source.dtype}
    if settings.mode == "generate":
        identity["max_tokens"] = settings.max_tokens
    if settings.prefill:
        identity["prefill"] = True
    if runner.context != runner.configured_context:
        identity["context"] = runner.context
    if not settings.bos and settings.mode == "generate" and runner.tokenizer.chat_template:
        warn("--no-bos changes nothing here, since the chat template decides how a request begins")
    elif not settings.bos and runner.adds_bos:
        identity["bos"] = False
    loaded = Model(
        model if is_named else type(model).__name__,
        "measured",
        identity,
        runner.answer,
        count_parameters=lambda: source.network.num_parameters(),
        packages=["torch", "transformers"],
        varies=False,
    )
    if isinstance(source, Saved):
        loaded.revision = source.revision()
        if source.is_folder:
            identity["model"] = loaded.revision  # what it holds, wherever it lies
        if source.is_folder and settings.revision:
            loaded.revision, loaded.labels = settings.revision, {"weights": loaded.revision}
    return loaded
