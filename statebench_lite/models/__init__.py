"""The table of model kinds. Heavy libraries load only when their kind is asked for."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Protocol, runtime_checkable

from statebench_lite.errors import MAX_LENGTH, InputError, check_range
from statebench_lite.models.cost import Meter
from statebench_lite.records import Item, Reply, Row
from statebench_lite.suites.grading import chat_prompt
from statebench_lite.suites.tokens import counter, token_range

# Any other prefix is one of Inspect's providers.
KINDS = {"baseline": "baselines", "hf": "huggingface"}
_TEMPLATE_TOKENS = 100


@dataclass
class Request:
    """One sample of an item, worded as the model gets it."""

    item: Item
    sample: int = 1
    original: Item | None = None  # before any rewording

    @property
    def as_stored(self) -> Item:
        """The item that the reply is graded and stored with."""
        return self.original or self.item


Deliver = Callable[[list[tuple[Request, Reply]]], None]
Answerer = Callable[[Iterable[Request], Deliver], None]


@dataclass(frozen=True)
class Settings:
    """The options of `run` that a model is set up with."""

    mode: str
    max_tokens: int
    seed: int = 0
    device: str = "cpu"
    dtype: str = "float32"
    batch_size: int = 8
    revision: str | None = None
    trust_remote_code: bool = False
    reasoning_effort: str | None = None
    temperature: float | None = None
    base_url: str | None = None
    server: str | None = None  # a name that stands for the address
    concurrency: int = 4
    retries: int = 5
    timeout: int = 1800
    context: int | None = None
    prefill: bool = False
    bos: bool = True
    tokenizer: str | None = None
    working: int | None = None  # ask for the whole state after every so many steps
    meter: Meter = field(default_factory=Meter)

    def count_tokens(self, text: str) -> tuple[int, int]:
        """The fewest and the most tokens of a request with this text, with its chat template."""
        fewest, most = (counter(self.tokenizer)(text),) * 2 if self.tokenizer else token_range(text)
        return fewest, most + _TEMPLATE_TOKENS

    def output_budget(self, text: str) -> int:
        """`max_tokens`, or as much of it as the context has room for."""
        if not self.context:
            return self.max_tokens
        least_room, most_room = (self.context - size for size in reversed(self.count_tokens(text)))
        # Near the limit an estimate is too rough, and the server's refusal gives the exact size.
        is_ample = least_room >= min(self.max_tokens, self.context // 2)
        return max(1, min(self.max_tokens, least_room if is_ample else most_room))

    def token_bound(self, text: str) -> int:
        """What no tokenizer exceeds: a token has at least one byte."""
        if self.tokenizer:
            return self.count_tokens(text)[1]
        return len(text.encode(errors="replace")) + _TEMPLATE_TOKENS

    def __post_init__(self) -> None:
        for name in ("max_tokens", "batch_size", "concurrency", "timeout"):
            check_range(name.replace("_", " "), getattr(self, name), 1, 10_000_000)
        check_range("retries", self.retries, 0, 1000)
        if self.context is not None:
            check_range("the context", self.context, 2, 10**9)
        if self.prefill and self.mode == "choice":
            raise InputError(
                "--prefill is for written answers, so it does not go with --mode choice"
            )
        if self.server is not None and not re.fullmatch(r"[^,=]*[^,=\s]", self.server):
            raise InputError(f"--server takes a name without commas or =, not {self.server!r}")
        if self.working is not None:
            if not isinstance(self.working, int) or isinstance(self.working, bool):
                raise InputError(f"--working takes a whole number of steps, not {self.working!r}")
            check_range("--working", self.working, 1, MAX_LENGTH)
            if self.prefill or self.mode == "choice":
                other = "--prefill" if self.prefill else "--mode choice"
                raise InputError(f"--working needs a reply that the model writes, unlike {other}")


@dataclass
class Model:
    """`answer` passes replies to `deliver` as they arrive. They are on disk when that returns."""

    name: str
    origin: str
    settings: Row  # all that can change a reply, and nothing that cannot: it identifies the run
    answer: Answerer
    revision: str | None = None
    count_parameters: Callable[[], int | None] = lambda: None
    reads_prompts: bool = True
    packages: list[str] = field(default_factory=list)
    varies: bool = True  # whether asking again can give another reply
    # What is sent for an item in a mode.
    prompts: Callable[[Item, str], list[str]] = lambda item, mode: [chat_prompt(item, mode)]
    sample_request: Row = field(default_factory=dict)  # a body as an API gets it, if that is known
    caveat: str = ""  # said whenever stored replies are reused
    # Goes on every stored row. A `variant` here stands in for the one made from `settings`.
    columns: Row = field(default_factory=dict)


@runtime_checkable
class MakesModel(Protocol):
    """An object that `run` can ask, such as a trained network."""

    def as_model(self, settings: Settings) -> Model:
        """Sets the object up to answer."""


AnyModel = str | Callable[[str], str] | MakesModel


def kind_of(model: object) -> str:
    """`object`, `function`, or the prefix of a model's name."""
    if isinstance(model, MakesModel):  # first, since a network is callable too
        return "object"
    if any(base.__module__ == "torch.nn.modules.module" for base in type(model).__mro__):
        raise InputError(
            f"{type(model).__name__} is a torch module, which takes tensors and not prompts. Pass "
            "a network from sb.network, or a function from a prompt to a reply that calls yours"
        )
    if callable(model):
        return "function"
    if not isinstance(model, str):
        raise InputError(
            "a model is a name such as 'hf/ID', a function from a prompt to a reply, "
            f"or a trained network, not {model!r}"
        )
    kind, _, rest = model.partition("/")
    if not rest or kind in ("object", "function"):
        raise InputError(
            f"{model!r} is not a model name. "
            "Use baseline/NAME, hf/ID, or PROVIDER/NAME as Inspect has it"
        )
    return kind


def load_model(model: AnyModel, settings: Settings) -> Model:
    """Sets up a model of any kind to answer."""
    if isinstance(model, MakesModel):
        return model.as_model(settings)
    module = "function" if callable(model) else KINDS.get(kind_of(model), "api")
    return import_module(f"{__name__}.{module}").load(model, settings)
