"""A causal language model of transformers, built from its configuration."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from statebench_lite.errors import InputError
from statebench_lite.records import Row
from statebench_lite.training.layers.base import rows_at
from statebench_lite.training.networks import Network


def is_configuration(source: object) -> bool:
    """Whether it is one of transformers', which need not be installed to tell."""
    return hasattr(source, "model_type") and not isinstance(source, type)


class WholeModel(Network):
    """`model` is transformers' own, with the task's vocabulary in place of the configured one."""

    def __init__(self, configuration: Any, options: Row, words: int, outputs: int) -> None:
        from transformers import AutoModelForCausalLM

        super().__init__()
        own, self.outputs = deepcopy(configuration), outputs
        special = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"])
        try:
            own.update(options)
            own.get_text_config().update({"vocab_size": max(words, outputs), **special})
            self.model = AutoModelForCausalLM.from_config(own, dtype=torch.float32)
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).splitlines()[0]}"
            name = type(own).__name__
            raise InputError(f"transformers builds no causal model from {name}: {cause}") from error

    def forward(self, tokens: Tensor, at: Tensor | None = None) -> Tensor:
        logits = self.model(input_ids=tokens.long(), use_cache=False).logits
        return rows_at(logits[..., : self.outputs], at)
