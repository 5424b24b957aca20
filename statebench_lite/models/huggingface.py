"""Causal language models through transformers: choices by likelihood, or greedy generation."""

import copy
import math
from collections.abc import Iterable
from itertools import islice
from typing import Any

from statebench_lite.errors import InputError, missing_extra
from statebench_lite.models import Deliver, Model, Settings
from statebench_lite.records import Item, Reply, Row
from statebench_lite.suites.grading import answer_template, chat_prompt

try:
    import torch
    import transformers  # noqa: F401
except ImportError:
    raise missing_extra("models", "running an hf/ model") from None

from statebench_lite.models.checkpoint import CHUNK, Checkpoint
from statebench_lite.models.prefill import Form, Steering

_SHARED_HEAD = 96  # tokens before the last paragraph that are worth a pass of their own
_NOT_FINITE = "the model's scores are not finite numbers. Try --dtype float32 or bfloat16"


def shared_prefix(*sequences: list[int]) -> int:
    differing = (at for at, tokens in enumerate(zip(*sequences, strict=False)) if len(set(tokens)) > 1)
    return next(differing, min(map(len, sequences)))


class Runner(Checkpoint):
    _head: tuple[list[int], Any] = ([], None)

    def _read_prompt(self, prompt: str, tokens: list[int]) -> Any:
        """The cache after `tokens`. Questions about one story differ in the last paragraph, so the rest is kept."""
        split = shared_prefix(self.encode(prompt.rpartition("\n\n")[0]), tokens)
        if split < _SHARED_HEAD or len(tokens) - split < 12:
            return self.read(tokens)
        if self._head[0] != tokens[:split]:
            self._head = (tokens[:split], self.read(tokens[:split]))
        return self.read(tokens[split:], copy.deepcopy(self._head[1]))

    def _logprobs(self, rows: list[list[int]], cache: Any, cached: int, start: int) -> list[float]:
        """Each row's summed log-probability from token `start` on, given a cache of its first `cached` tokens."""
        width = max(map(len, rows))
        padded = [row + [0] * (width - len(row)) for row in rows]  # on the right, where nothing looks
        logits, _ = self.forward([row[cached:-1] for row in padded], cache, width - start)
        targets = torch.tensor([row[start:] for row in padded], device=self.device)
        scores = logits.float().log_softmax(-1).gather(-1, targets[..., None])[..., 0].cpu().double()
        return [own[: len(row) - start].sum().item() for own, row in zip(scores, rows, strict=True)]

    @torch.inference_mode()
    def score(self, item: Item) -> Reply:
        prompt = item.prompt or ""
        # Each choice is tokenised together with the prompt, and a token that spans the join is scored with it.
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
            return Reply("choice", input_tokens=len(prompt_tokens), reply_status="error", error=_NOT_FINITE)
        counts = [len(whole) - start for whole in wholes]
        return Reply("choice", logprobs=sums, choice_tokens=counts, input_tokens=len(prompt_tokens))

    def _score_from_cache(self, prompt: str, wholes: list[list[int]], start: int) -> list[float]:
        """Reads the prompt once, and once too the tokens with which all choices begin."""
        fork = min(shared_prefix(*wholes), min(map(len, wholes)) - 1)
        common = 0.0
        if fork > start:
            cached = (start - 1) // CHUNK * CHUNK  # the prompt's last chunk goes in with them
            cache = self.read(wholes[0][:cached])
            logits, cache = self.forward([wholes[0][cached : fork - 1]], cache, fork - start)
            targets = torch.tensor(wholes[0][start:fork], device=self.device)
            common = logits[0].float().log_softmax(-1).gather(-1, targets[:, None]).cpu().double().sum().item()
        else:
            fork, cache = start, self._read_prompt(prompt, wholes[0][: start - 1])
        if fork <= CHUNK and hasattr(cache, "reorder_cache"):  # five copies of a long cache would not be bounded
            cache.reorder_cache(torch.zeros(len(wholes), dtype=torch.long, device=self.device))
            rest = self._logprobs(wholes, cache, fork - 1, fork)
        else:
            rest = [self._logprobs([whole], copy.deepcopy(cache), fork - 1, fork)[0] for whole in wholes]
        return [common + own for own in rest]

    def _too_long(self, mode: str, tokens: int) -> Reply:
        error = f"{tokens:,} prompt tokens leave no room for the answer in a context of {self.context:,}"
        return Reply(mode, input_tokens=tokens, reply_status="too_long", error=error)

    def _request(self, item: Item) -> list[int]:
        text = chat_prompt(item, "generate")
        opening = answer_template(item)[0].rstrip() if self.settings.prefill else ""
        if not self.tokenizer.chat_template:
            return self.encode(f"{text}\n{opening}")
        messages = [{"role": "user", "content": text}]
        text = self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        return self.tokenizer(text + opening, add_special_tokens=False)["input_ids"]  # the template has its own BOS

    @torch.inference_mode()
    def _generate(self, items: list[Item], requests: list[list[int]], budget: int) -> list[Reply]:
        own = self.network.generation_config.eos_token_id
        ends = {*(own if isinstance(own, list) else [own]), self.tokenizer.eos_token_id} - {None}
        width, pad = max(map(len, requests)), min(ends, default=0)
        tokens = torch.tensor([[pad] * (width - len(row)) + row for row in requests], device=self.device)
        mask = torch.tensor([[0] * (width - len(row)) + [1] * len(row) for row in requests], device=self.device)
        forms = [Form(item, self.tokenizer, ends) for item in items] if self.settings.prefill else []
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
        for index, (request, row) in enumerate(zip(requests, written[:, width:].tolist(), strict=True)):
            end = next((i for i, token in enumerate(row) if token in ends), None)
            reply = Reply(response=forms[index].text if forms else self.tokenizer.decode(row[:end]))
            reply.input_tokens, reply.output_tokens = len(request), len(row) if end is None else end + 1
            reply.reply_status = "truncated" if end is None else "ok"
            if steering.first_not_finite.get(index, math.inf) < reply.output_tokens:
                reply.reply_status, reply.error = "error", _NOT_FINITE
            answers.append(reply)
        return answers

    def answer(self, items: Iterable[Item], deliver: Deliver) -> None:
        if self.settings.mode == "choice":
            for item in items:
                deliver([(item, self.score(item))])
            return
        waiting = iter(items)
        while batch := list(islice(waiting, self.settings.batch_size)):
            # So that the batch never changes a reply, prompts share a pass only if they have the same room to answer.
            # Some recurrent layers read padding as text, so theirs must have the same length too.
            groups: dict[tuple[int, int], list[tuple[Item, list[int]]]] = {}
            for item in batch:
                request = self._request(item)
                budget = min(self.settings.max_tokens, self.context - len(request))
                groups.setdefault((budget, 0 if self.has_plain_cache else len(request)), []).append((item, request))
            for (budget, _), group in groups.items():
                asked, requests = [item for item, _ in group], [request for _, request in group]
                if budget > 0:
                    answers = self._generate(asked, requests, budget)
                else:
                    answers = [self._too_long("generate", len(request)) for request in requests]
                deliver(list(zip(asked, answers, strict=True)))


def load(name: str, settings: Settings) -> Model:
    if settings.reasoning_effort or settings.temperature:
        raise InputError(
            "hf/ models decode greedily. For sampling or a reasoning effort, serve the model behind an API"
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
    )
