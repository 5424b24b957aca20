"""An architecture in an experiment: a built-in one or a user's layer, with its options."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import nn

from statebench_lite.errors import InputError, check_choice, unknown
from statebench_lite.models.fingerprints import fingerprint
from statebench_lite.records import ARCHITECTURES, Row
from statebench_lite.training import own_layer
from statebench_lite.training.layers import MIXERS, stack_of
from statebench_lite.training.networks import Network
from statebench_lite.training.tasks import Task

# Raise it when a change to the networks or the loop makes older weights and results another thing.
RECIPE = 2
LABELS = ARCHITECTURES | {
    "lstm": "LSTM",
    "deltaproduct": "DeltaProduct",
    "diagonal-plus": "Diagonal+",
    "diagonal-pm": "Diagonal±",
}
_USUAL_OPTIONS = {"deltaproduct": {"reflections": 2}, "lstm": {"dropout": 0.2}}
Source = str | type[nn.Module]  # a built-in name, FILE.py:CLASS, or a class


@dataclass(frozen=True)
class Architecture:
    """It can go to another process, unless its source is a class from a notebook."""

    source: Source
    label: str
    code: str | None = None  # the fingerprint of a user's layer
    options: Row = field(default_factory=dict, hash=False)

    @classmethod
    def of(cls, source: Source, name: str | None, options: Row) -> "Architecture":
        """The architecture that a user named."""
        try:
            options = json.loads(json.dumps(options, allow_nan=False))
        except (TypeError, ValueError):
            raise InputError(f"options are numbers, text or lists of them, not {options}") from None
        if isinstance(source, str) and ":" not in source and not source.endswith(".py"):
            check_choice("architecture", source, [*LABELS, "FILE.py:CLASS"])
            mixer = MIXERS[source]
            known = [x for x in _arguments(mixer)[1:] if x not in mixer.keywords]
            for option in options.keys() - set(known):
                raise unknown(f"option for {source}", option, known)
            made = cls(
                source, name or LABELS[source], None, _USUAL_OPTIONS.get(source, {}) | options
            )
        else:
            layer = own_layer.resolve(source)
            made = cls(source, name or layer.__name__, fingerprint(layer), options)
        if made.label in ARCHITECTURES.values() and LABELS.get(str(source)) != made.label:
            raise InputError(
                f"{made.label} is the name of a built-in architecture. Choose another with --name"
            )
        return made

    @property
    def identity(self) -> Row:
        """What the weights depend on, apart from the task, the seed and the learning rate."""
        source = {"code": self.code} if self.code else {"built_in": self.source}
        return {"recipe": RECIPE} | source | ({"options": self.options} if self.options else {})

    @property
    def is_linear(self) -> bool:
        """Whether it is known to read a very long sequence quickly."""
        return self.source in ("gdn-plus", "gdn-pm")

    def mixers(self, task: Task) -> list[nn.Module]:
        """A new mixer for each layer."""
        if self.code:
            layer = own_layer.resolve(self.source)
            if isinstance(self.source, str) and fingerprint(layer) != self.code:
                raise InputError(f"{self.source} was edited meanwhile. Run the command again")
            return [_built(layer, task.width, self.options) for _ in range(task.layers)]
        if str(self.source).startswith("hybrid") and task.layers < 2:
            raise InputError(f"{self.source} has two kinds of layer, so --layers is at least 2")
        offered = task.budget | {"head_norm": task.head_norm} | self.options
        return [
            _built(
                mixer, task.width, {x: offered[x] for x in _arguments(mixer)[1:] if x in offered}
            )
            for mixer in stack_of(str(self.source), task.layers)
        ]

    def network(self, task: Task, seed: int) -> Network:
        """An untrained network. It is seeded, as a layer may draw tensors that it does not save."""
        torch.manual_seed(seed)
        return Network(task, self.mixers(task))


def _arguments(mixer: Callable[..., nn.Module]) -> list[str]:
    return list(inspect.signature(mixer).parameters)


def _built(mixer: Callable[..., nn.Module], width: int, options: Row) -> nn.Module:
    try:
        return mixer(width, **options)
    except InputError:
        raise
    except Exception as error:
        name = getattr(mixer, "func", mixer).__name__
        given = "".join(f", {key}={value!r}" for key, value in options.items())
        raise InputError(
            f"{name}({width}{given}) failed: {type(error).__name__}: {error}"
        ) from error
