"""The table of model kinds. Heavy libraries load only when their kind is asked for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib import import_module

from statebench_lite.errors import InputError, check_range
from statebench_lite.models.cost import Meter
from statebench_lite.records import Item, Reply, Row
from statebench_lite.suites.grading import chat_prompt
from statebench_lite.tokens import counter, token_range

KINDS = {
    "baseline": "baselines",
    "hf": "huggingface",
}  # any other prefix is one of Inspect's providers
_TEMPLATE_TOKENS = 100


@dataclass
class Request:
    item: Item
    sample: int = 1


Deliver = Callable[[list[tuple[Request, Reply]]], None]
Answerer = Callable[[Iterable[Request], Deliver], None]


@dataclass(frozen=True)
class Settings:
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
    concurrency: int = 4
    retries: int = 5
    timeout: int = 1800
    context: int | None = None
    prefill: bool = False
    bos: bool = True
    tokenizer: str | None = None
    meter: Meter = field(default_factory=Meter)

    def count_tokens(self, text: str) -> tuple[int, int]:
        """The fewest and the most tokens that a request with this text has. A chat template adds a few."""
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
        return (
            self.count_tokens(text)[1]
            if self.tokenizer
            else len(text.encode(errors="replace")) + _TEMPLATE_TOKENS
        )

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


@dataclass
class Model:
    """`answer` passes replies to `deliver` as they arrive, and they are on disk when that returns."""

    name: str
    origin: str
    settings: Row  # all that can change a reply, and nothing that cannot: it is part of the run's identity
    answer: Answerer
    revision: str | None = None
    count_parameters: Callable[[], int | None] = lambda: None
    reads_prompts: bool = True
    packages: list[str] = field(default_factory=list)
    varies: bool = True  # whether asking again can give another reply
    prompts: Callable[[Item, str], list[str]] = lambda item, mode: [
        chat_prompt(item, mode)
    ]  # what is sent for an item


def load_model(name: str | Callable[[str], str], settings: Settings) -> Model:
    if callable(name):
        return import_module(f"{__name__}.function").load(name, settings)
    kind, _, rest = name.partition("/")
    if not rest:
        raise InputError(
            f"{name!r} is not a model name. Use baseline/NAME, hf/ID, or PROVIDER/NAME as Inspect has it"
        )
    return import_module(f"{__name__}.{KINDS.get(kind, 'api')}").load(name, settings)
