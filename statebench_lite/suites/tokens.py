"""Counting tokens with a named tokenizer, or bracketing their number without one."""

import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from statebench_lite.errors import InputError

# Tokenizers differ most in how they split numbers and runs of punctuation.
_COARSE = re.compile(r"\d{1,3}|[^\W\d]+|[^\w\s]{1,16}")
_FINE = re.compile(r"\d| (?=\d)|[^\W\d]{1,4}|[^\w\s]|\n")


def token_range(text: str) -> tuple[int, int]:
    """The fewest and the most tokens that today's usual tokenizers make of `text`."""
    return int(0.85 * _COARSE.subn("", text)[1]), int(1.15 * _FINE.subn("", text)[1]) + 1


def counter(tokenizer: Any) -> Callable[[str], int]:
    """Counts with a tokenizer of transformers, or with one that is named."""
    if isinstance(tokenizer, str | Path):
        return _named_counter(str(tokenizer))
    return lambda text: len(tokenizer(text, add_special_tokens=False)["input_ids"])


@cache
def _named_counter(tokenizer: str) -> Callable[[str], int]:
    """Takes a Hugging Face id, a `tokenizer.json` or its folder, and needs no torch."""
    from tokenizers import Tokenizer

    path = Path(tokenizer).expanduser()
    path = path / "tokenizer.json" if path.is_dir() else path
    try:
        if path.is_file():
            loaded = Tokenizer.from_file(str(path))
        else:
            loaded = Tokenizer.from_pretrained(tokenizer.removeprefix("hf/"))
    except Exception as error:  # the library raises no narrower kind
        raise InputError(
            f"cannot load the tokenizer {tokenizer}: {str(error).splitlines()[0]}"
        ) from None
    if hasattr(loaded, "compile"):  # tokenizers 1.0. With transformers comes an earlier one
        whole = partial(loaded.compile().encode, padding=None, truncation=None)
        return lambda text: len(whole(text, add_special_tokens=False))
    loaded.no_truncation()
    loaded.no_padding()
    return lambda text: len(loaded.encode_batch_fast([text], add_special_tokens=False)[0])


def shared_prefix(*sequences: list[int]) -> int:
    """How many tokens the sequences begin with alike."""
    columns = enumerate(zip(*sequences, strict=False))
    differing = (at for at, tokens in columns if len(set(tokens)) > 1)
    return next(differing, min(map(len, sequences)))
