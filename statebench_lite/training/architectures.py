"""An architecture in an experiment: a built-in one, a user's layer or a whole model."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from statebench_lite.errors import InputError, check_choice, unknown
from statebench_lite.records import Row, clean_name
from statebench_lite.training import behaviour, built_in, own_layer
from statebench_lite.training.backbone import Backbone
from statebench_lite.training.behaviour import Behaviour
from statebench_lite.training.built_in import LABELS
from statebench_lite.training.networks import Network
from statebench_lite.training.recipe import Recipe
from statebench_lite.training.whole_model import WholeModel, is_configuration

Source = Any  # a built-in name, FILE.py:NAME, package.module:NAME, a maker or a configuration


@dataclass(frozen=True, eq=False)
class Architecture:
    """What makes networks for one kind of task. A user's is known by its `behaviour`."""

    source: Source
    label: str
    kind: str
    options: Row = field(default_factory=dict)
    place: str | None = None  # where another process finds a user's source
    code: str | None = None  # a short name for the behaviour
    behaviour: Behaviour | None = None

    @classmethod
    def of(cls, source: Source, kind: str, name: str | None = None) -> Self:
        """The architecture that a user named."""
        place, options = None, Row()
        if isinstance(source, str) and (":" in source or source.endswith(".py")):
            place, source = source, own_layer.find(source)
        if isinstance(source, str):
            check_choice("architecture", source, [*LABELS, "FILE.py:CLASS", "package.module:Class"])
            label = LABELS[source]
        elif is_configuration(source):
            label = type(source).__name__.removesuffix("Config")
        elif callable(source) and not isinstance(source, nn.Module):
            source, options = own_layer.without_options(source)
            label = own_layer.name_of(source)
        else:
            raise InputError(
                "an architecture is a class or function that makes a layer, or a configuration of "
                f"transformers. It is not an instance of {type(source).__name__}"
            )
        is_ours = isinstance(source, str)
        if name and clean_name(name) in LABELS.values() and not (is_ours and name == label):
            raise InputError(f"{name} is the name of a built-in architecture. Choose another")
        if label in LABELS.values() and not is_ours:
            label += " (yours)"
        return cls(source, clean_name(name or label), kind, place=place).given(options)

    @property
    def is_built_in(self) -> bool:
        return isinstance(self.source, str)

    @property
    def is_renamed(self) -> bool:
        """Whether it is a built-in one whose label does not say which."""
        return self.is_built_in and self.label != LABELS[self.source]

    @property
    def is_linear(self) -> bool:
        """Whether it is known to read a very long sequence quickly."""
        return self.is_built_in and self.source in ("gdn-plus", "gdn-pm", "slots")

    @property
    def defaults(self) -> Row:
        """The options that it names, and their usual values."""
        if self.is_built_in:
            return built_in.defaults(self.source, self.kind)
        is_whole = is_configuration(self.source)
        return self.source.to_dict() if is_whole else own_layer.defaults(self.source)

    @property
    def identity(self) -> Row:
        """What the weights depend on, apart from the task, the recipe and the seed."""
        own = {"code": self.code, "behaviour": self.behaviour}
        source = {"built_in": self.source} if self.is_built_in else own
        return source | ({"options": self.options} if self.options else {})

    def given(self, options: Row) -> Self:
        """With more options. One that has its usual value makes no other architecture."""
        try:
            options = json.loads(json.dumps(options, allow_nan=False, default=_from_numpy))
        except (TypeError, ValueError):
            raise InputError(f"options are numbers, text or lists of them, not {options}") from None
        usual, every = self.defaults, self.options | options
        unusual = {k: v for k, v in every.items() if k not in usual or repr(usual[k]) != repr(v)}
        return replace(self, options=unusual)

    def network(self, recipe: Recipe, words: int, outputs: int, seed: int) -> Network:
        """An untrained network. It is seeded, as a layer may draw tensors that it does not save."""
        torch.manual_seed(seed)
        if is_configuration(self.source):
            return WholeModel(self.source, self.options, words, outputs)
        width, layers = recipe.width, recipe.layers
        if not self.is_built_in:
            mixers = [own_layer.build(self.source, width, at, self.options) for at in range(layers)]
            return Backbone(mixers, width, words, outputs)
        try:
            mixers = built_in.mixers(self.source, self.kind, width, layers, self.options)
        except TypeError as error:
            raise InputError(f"{self.source} cannot take {self.options}: {error}") from error
        return Backbone(mixers, width, words, outputs)

    def probed(self, recipe: Recipe, device: str) -> Network:
        """The copy whose behaviour stands for the architecture's."""
        return self.network(recipe, behaviour.WORDS, behaviour.WORDS, 0).to(device)

    def behaviour_now(self, recipe: Recipe, device: str, lengths: Iterable[int] = ()) -> Behaviour:
        """What its source computes at this moment."""
        return behaviour.behaviour_of(partial(self.probed, recipe, device), self.label, lengths)


def _from_numpy(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError


def with_options(
    entrants: Sequence[Architecture], options: Row, recipe: Recipe, device: str
) -> list[Architecture]:
    """Each with the options that it takes. An option that none takes is an error."""

    def takes(entrant: Architecture, key: str) -> bool:
        if key in entrant.defaults or entrant.is_built_in or is_configuration(entrant.source):
            return key in entrant.defaults
        # It may hand **kwargs on, or swallow them. Only its behaviour tells which.
        named = entrant.given({k: v for k, v in options.items() if k in entrant.defaults})
        try:
            changed = named.given({key: options[key]}).behaviour_now(recipe, device)
        except InputError as error:
            return "keyword argument" not in str(error)
        try:
            return not behaviour.is_same(changed, named.behaviour_now(recipe, device))
        except InputError:
            return True  # it cannot do without

    taken = [{k: v for k, v in options.items() if takes(entrant, k)} for entrant in entrants]
    for key in options.keys() - {key for own in taken for key in own}:
        known = dict.fromkeys(name for entrant in entrants for name in entrant.defaults)
        raise unknown(f"option for {' or '.join(x.label for x in entrants)}:", key, known)
    return [entrant.given(own) for entrant, own in zip(entrants, taken, strict=True)]
