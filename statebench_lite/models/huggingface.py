"""Causal language models through transformers: choices by likelihood, or greedy generation."""

import copy
import math
from collections.abc import Iterable
from itertools import islice
from typing import Any

from statebench_lite.errors import InputError, missing_extra
from statebench_lite.models import Deliver, Model, Request, Settings
from statebench_lite.records import Item, Reply, Row
from statebench_lite.suites.grading import answer_template, chat_prompt
from statebench_lite.suites.tokens import shared_prefix

try:
    import torch
    import transformers  # noqa: F401
except ImportError:
    raise missing_extra("models", "running an hf/ model") from None

from statebench_lite.models.checkpoint import CHUNK, Checkpoint
from statebench_lite.models.prefill import Form, Steering, most_tokens

_SHARED_HEAD = 96  # tokens of a beginning that is worth a pass of its own
_SHORTEST_TAIL = 12  # and of what must follow it
_NOT_FINITE = "the model's scores are not finite numbers. Try --dtype float32 or bfloat16"


class Runner(Checkpoint):
    """A checkpoint that answers items."""

    def __init__(self, model_id: str, settings: Settings) -> None:
        super().__init__(model_id, settings)
        # How the last prompt began -> the cache after that.
        self._heads: dict[tuple[int, ...], Any] = {}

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
                    cache = self.read(tokens[done:split], copy.deepcopy(cache))
                heads[head], done = cache, split
        self._heads = heads
        return copy.deepcopy(cache), done

    def _logprobs(self, rows: list[list[int]], cache: Any, cached: int, start: int) -> list[float]:
        """Each row's summed log-probability from token `start` on, after `cached` tokens."""
        width = max(map(len, rows))
        # Padding goes on the right, where nothing looks.
        padded = [row + [0] * (width - len(row)) for row in rows]
        logits, _ = self.forward([row[cached:-1] for row in padded], cache, width - start)
        targets = torch.tensor([row[start:] for row in padded], device=self.device)
        scores = (
            logits.float().log_softmax(-1).gather(-1, targets[..., None])[..., 0].cpu().double()
        )
        return [own[: len(row) - start].sum().item() for own, row in zip(scores, rows, strict=True)]

    @torch.inference_mode()
    def score(self, item: Item) -> Reply:
        """The summed log-probability of each choice after the prompt, and its tokens' number."""
        prompt = item.prompt or ""
        # A choice is tokenised with the prompt, and a token that spans the join is scored with it.
        wholes = [self.encode(f"{prompt} {choice}") for choice in item.choices or []]
        prompt_tokens = self.encode(prompt.rstrip())
        start = max(1, shared_prefix(prompt_tokens, *wholes))
        if max(map(len, wholes)) - 1 > self.context:
            return self._too_long("choice", len(prompt_tokens))
        if start == 1 or not self.resumes:
            sums = [self._logprobs([whole], None, 0, start)[0] for whole in wholes]
        else:
            sums = self._score_from_cache(prompt, wholes, start)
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
        logits, cache = self.forward(
            [shared[last_chunk:]], self.read(shared[done:last_chunk], cache), fork - start + 1
        )
        logprobs = logits[0].float().log_softmax(-1).cpu()
        sums = [
            logprobs[range(len(logprobs)), whole[start : fork + 1]].double().sum().item()
            for whole in wholes
        ]
        longer = [at for at, whole in enumerate(wholes) if len(whole) > fork + 1]
        # Copies of a long cache would not be bounded.
        if longer and fork <= CHUNK and hasattr(cache, "reorder_cache"):
            cache.reorder_cache(torch.zeros(len(longer), dtype=torch.long, device=self.device))
            rests = self._logprobs([wholes[at] for at in longer], cache, fork, fork + 1)
        else:
            rests = [
                self._logprobs([wholes[at]], copy.deepcopy(cache), fork, fork + 1)[0]
                for at in longer
            ]
        for at, rest in zip(longer, rests, strict=True):
            sums[at] += rest
        return sums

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

    @torch.inference_mode()
    def _generate(self, items: list[Item], requests: list[list[int]], budget: int) -> list[Reply]:
        own = self.network.generation_config.eos_token_id
        ends = {*(own if isinstance(own, list) else [own]), self.tokenizer.eos_token_id} - {None}
        width, pad = max(map(len, requests)), min(ends, default=0)
        padded = [[pad] * (width - len(row)) + row for row in requests]
        tokens = torch.tensor(padded, device=self.device)
        attended = [[0] * (width - len(row)) + [1] * len(row) for row in requests]
        mask = torch.tensor(attended, device=self.device)
        forms = (
            [Form(item, self.tokenizer, ends) for item in items] if self.settings.prefill else []
        )
        steering = Steering(forms)
        written = self.network.generate(
            tokens,
            attention_mask=mask,
            max_new_tokens=budget,
            pad_token_id=pad,
            eos_token_id=sorted(ends) or None,
            logits_processor=[steering],
            prefill_chunk_size=CHUNK if width > CHUNK and self.has_plain_cache else None,
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,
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
        if self.settings.mode == "choice":
            for request in requests:
                deliver([(request, self.score(request.item))])
            return
        waiting = iter(requests)
        # Some recurrent layers read padding as text, or mix up the rows of a batch.
        while batch := list(
            islice(waiting, self.settings.batch_size if self.has_plain_cache else 1)
        ):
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


def load(name: str, settings: Settings) -> Model:
    """Reads the configuration and the tokenizer of `hf/ID`, and not yet its weights."""
    if settings.reasoning_effort or settings.temperature:
        raise InputError(
            "hf/ models decode greedily. "
            "For sampling or a reasoning effort, serve the model behind an API"
        )
    runner = Runner(name.partition("/")[2], settings)
    # A setting at its default is left out, so that runs from before it existed still resume.
    identity: Row = {"dtype": settings.dtype}
    if settings.mode == "generate":
        identity["max_tokens"] = settings.max_tokens
    if settings.prefill:
        identity["prefill"] = True
    if runner.context != runner.configured_context:
        identity["context"] = runner.context
    if runner.adds_bos and not settings.bos:
        identity["bos"] = False
    return Model(
        name,
        "measured",
        identity,
        runner.answer,
        revision=runner.revision(),
        count_parameters=lambda: runner.network.num_parameters(),
        packages=["torch", "transformers"],
        varies=False,
    )
