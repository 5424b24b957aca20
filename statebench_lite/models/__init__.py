"""The table of model kinds. Heavy libraries load only when their kind is asked for."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Protocol, runtime_checkable

from statebench_lite.errors import MAX_LENGTH, InputError, check_range
from statebench_lite.models.cost import Meter
from statebench_lite.records import Item, Reply, Row
from statebench_lite.suites.grading import chat_prompt
from statebench_lite.suites.tokens import counter, token_range

# Any other prefix is one of Inspect's providers.
KINDS = {
    "baseline": "baselines",
    "hf": "huggingface",
    "function": "function",
    "transformers": "huggingface",
}
IN_MEMORY = ("function", "transformers", "object")  # the kinds that have no name to know them by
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


def label(what: str, value: object) -> str:
    """A name or a number as a variant holds it."""
    value = value.item() if hasattr(value, "item") else value  # NumPy's and torch's numbers
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    if value is None or not re.fullmatch(r"[^,=\n]+", text):
        raise InputError(f"{what} takes a name or a number without commas or =, not {value!r}")
    return text


def labels(variant: Mapping[str, object] | None) -> dict[str, str]:
    """The user's own keys of a variant, with their values as text."""
    if not isinstance(variant, Mapping | None):
        raise InputError(f"variant takes a dictionary, such as {{'step': 2000}}, not {variant!r}")
    for key in variant or {}:
        if not str(key).isidentifier() or key == "revision":
            raise InputError(f"--variant takes a word other than revision as its key, not {key!r}")
    return {key: label(f"--variant {key}", value) for key, value in (variant or {}).items()}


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
    tokenizer: Any = None  # a name, or the tokenizer of a model in memory
    working: int | None = None  # ask for the whole state after every so many steps
    meter: Meter = field(default_factory=Meter)
    is_batch: bool = False  # the requests go into a file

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
        if self.server is not None:
            label("--server", self.server)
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
    labels: Row = field(default_factory=dict)  # further keys of its variant
    # Goes on every stored row. A `variant` here stands in for the one made from `settings`.
    columns: Row = field(default_factory=dict)


@runtime_checkable
class MakesModel(Protocol):
    """An object that `run` can ask, such as a trained network. `run` gives it its revision."""

    def as_model(self, settings: Settings) -> Model:
        """Sets the object up to answer."""


AnyModel = str | Callable[..., Any] | MakesModel


def kind_of(model: object) -> str:
    """One of `IN_MEMORY`, or the prefix of a model's name."""
    if isinstance(model, MakesModel):  # first, since a network is callable too
        return "object"
    if any(base.__module__ == "torch.nn.modules.module" for base in type(model).__mro__):
        if hasattr(model, "config") and hasattr(model, "generate"):
            return "transformers"
        raise InputError(
            f"{type(model).__name__} is a torch module, which takes tensors and not prompts. Pass "
            "a causal transformers model (a wrapper's is its .module), a network from sb.network, "
            "or a function from a prompt to a reply that calls yours"
        )
    if callable(model):
        return "function"
    if not isinstance(model, str):
        raise InputError(
            "a model is a name such as 'hf/ID', a function from a prompt to a reply, "
            f"or a trained network, not {model!r}"
        )
    kind, _, rest = model.partition("/")
    if not rest or kind in IN_MEMORY:
        raise InputError(
            f"{model!r} is not a model name. "
            "Use baseline/NAME, hf/ID, or PROVIDER/NAME as Inspect has it"
        )
    return kind


def load_model(model: AnyModel, settings: Settings) -> Model:
    """Sets up a model of any kind to answer."""
    if isinstance(model, MakesModel):
        return model.as_model(settings)
    module = KINDS.get(kind_of(model), "api")
    return import_module(f"{__name__}.{module}").load(model, settings)
