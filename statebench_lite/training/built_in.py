"""The built-in architectures: their names, and their mixers."""

import inspect
from functools import partial
from typing import Any

from torch import nn

from statebench_lite.errors import InputError
from statebench_lite.records import ARCHITECTURES, Row
from statebench_lite.training.layers.attention import Attention
from statebench_lite.training.layers.delta import DeltaProduct, GatedDeltaNet
from statebench_lite.training.layers.earlier import EarlierDeltaNet
from statebench_lite.training.layers.recurrent import LSTM, Diagonal
from statebench_lite.training.layers.slots import AllMove, OneMove

LABELS = ARCHITECTURES | {
    "slots": "Slots",
    "lstm": "LSTM",
    "deltaproduct": "DeltaProduct",
    "diagonal-plus": "Diagonal+",
    "diagonal-pm": "Diagonal±",
}
_MIXERS: dict[str, partial[Any]] = {
    "transformer-rope": partial(Attention, rotary=True, plain=False),
    "transformer-nope": partial(Attention, rotary=False, plain=False),
    "hybrid-plus": partial(GatedDeltaNet, max_beta=1.0, reflections=1),
    "hybrid-pm": partial(GatedDeltaNet, max_beta=2.0, reflections=1),
    "gdn-plus": partial(GatedDeltaNet, max_beta=1.0, reflections=1),
    "gdn-pm": partial(GatedDeltaNet, max_beta=2.0, reflections=1),
    "slots": partial(OneMove),
    "lstm": partial(LSTM),
    "deltaproduct": partial(DeltaProduct),
    "diagonal-plus": partial(Diagonal, lowest=0.0),
    "diagonal-pm": partial(Diagonal, lowest=-1.0),
}


def _mixer(name: str, kind: str) -> partial[Any]:
    return partial(AllMove) if (name, kind) == ("slots", "machines") else _MIXERS[name]


def _stack(name: str, kind: str, layers: int) -> list[partial[Any]]:
    """As in the report, a hybrid's last layer and every fifth before it attend."""
    if name.startswith("hybrid") and layers < 2:
        raise InputError(f"{name} has two kinds of layer, so --layers is at least 2")
    attends = range(layers - 1, -1, -5) if name.startswith("hybrid") else ()
    count = 1 if name == "slots" else layers  # a second layer's addresses would depend on slots
    return [_mixer("transformer-nope" if at in attends else name, kind) for at in range(count)]


def defaults(name: str, kind: str) -> Row:
    """The options that an architecture takes on a kind of task, and their usual values."""
    mixer = _mixer(name, kind)
    _, *parameters = inspect.signature(mixer).parameters.values()
    return {x.name: x.default for x in parameters if x.name not in mixer.keywords}


def mixers(name: str, kind: str, width: int, layers: int, options: Row) -> list[nn.Module]:
    """A new mixer for each layer."""
    return [mixer(width, **options) for mixer in _stack(name, kind, layers)]


def earlier_mixers(settings: Row) -> list[nn.Module]:
    """The mixers of a run from before release 0.4."""
    offered: Row = {"head_norm": "batch_statements" not in settings, "plain": True}
    offered |= settings | settings.get("options", {})
    made = []
    for mixer in _stack(settings["built_in"], "", settings["layers"]):
        kind = EarlierDeltaNet if mixer.func in (GatedDeltaNet, DeltaProduct) else mixer.func
        given: Row = {"max_beta": 2.0} | mixer.keywords | offered
        made.append(kind(**{x: given[x] for x in inspect.signature(kind).parameters if x in given}))
    return made
