"""A network on disk: a NumPy archive, which has checksums and cannot run code."""

import json
import pickle
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from statebench_lite import files
from statebench_lite.errors import InputError
from statebench_lite.records import Row
from statebench_lite.store import run_name
from statebench_lite.training.fitting import Fitting
from statebench_lite.training.layers.earlier import EarlierDeltaNet
from statebench_lite.training.networks import Network

_HISTORY = "history.json"
_DAMAGE = (zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, EOFError, OSError)
_IDENTITY = {"recipe", "built_in", "code", "options", "objective", "machine"}
_ASIDE = {"architecture", "seed", "learning_rate", "learning_rates", "validation_loss"}
_ASIDE |= {"device", "losses"}


def name_of(settings: Row, condition: str) -> str:
    """The name of a run's weights, in every release."""
    identity = {key: value for key, value in settings.items() if key in _IDENTITY}
    budget = {key: value for key, value in settings.items() if key not in _IDENTITY | _ASIDE}
    label = f"{settings['architecture']}-{condition}"
    return run_name(label, identity, settings["seed"], settings["learning_rate"], budget)


def find(data: Path, name: str) -> Path | None:
    """The file of these weights in a store, whether they were trained there or came with it."""
    places = [f"checkpoints/{name}.npz", f"checkpoints/{name}.pt", f"networks/{name}.npz"]
    return next((data / place for place in places if (data / place).exists()), None)


def _unfinished(data: Path, name: str) -> Path:
    return data / "checkpoints" / f"{name}.unfinished"


def save(network: Network, data: Path, name: str) -> None:
    """Writes the weights and the losses. NumPy has no bfloat16, and float32 holds that exactly."""
    arrays: dict[str, Any] = {
        key: (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).cpu().numpy()
        for key, tensor in network.state_dict().items()
    }
    arrays[_HISTORY] = np.array(json.dumps(network.history).encode())
    with files.replacing(data / "checkpoints" / f"{name}.npz") as path, path.open("wb") as file:
        np.savez_compressed(file, **arrays)
    for attempt in (data / "checkpoints").glob(f"{name}.*.unfinished"):
        attempt.unlink()


def save_progress(fitting: Fitting, data: Path, name: str) -> None:
    """Writes how far training has come."""
    with files.replacing(_unfinished(data, name)) as path:
        torch.save(fitting.snapshot(), path)


def resume(fitting: Fitting, data: Path, name: str) -> None:
    """Goes on from `save_progress`, if that was called."""
    if (path := _unfinished(data, name)).exists():
        with _reading(path):
            fitting.resume(torch.load(path, "cpu", weights_only=True))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, KeyError, RuntimeError, TypeError, ValueError):
        raise InputError(
            f"{path} is damaged, or is not a file of this network's plain weights. Delete it to "
            "train again"
        ) from None


def load(network: Network, path: Path, steps: int) -> Network:
    """Fills the network with the file's weights and losses."""
    with _reading(path):
        if path.suffix == ".pt":  # release 0.2 wrote these, and kept only the last loss
            saved = torch.load(path, "cpu", weights_only=True)
            weights, last = saved["weights"], saved["loss"] if np.isfinite(saved["loss"]) else None
            network.history = [
                {"step": steps, "tokens": None, "training": None, "validation": last}
            ]
        else:
            with np.load(path, allow_pickle=False) as archive:
                network.history = json.loads(archive[_HISTORY].item())
                weights = {x: torch.from_numpy(archive[x]) for x in archive if x != _HISTORY}
        network.load_state_dict(_migrated(weights, network))
    return network.eval()


def _migrated(weights: dict[str, Tensor], network: Network) -> dict[str, Tensor]:
    """Before release 0.4 a statement was the sum of three embeddings, and `project` was `qkv`."""
    for prefix in ("", "embedding."):
        if f"{prefix}joint.weight" in weights:
            parts = (weights.pop(f"{prefix}{x}.weight") for x in ("joint", "target", "operand"))
            joint, target, operand = parts
            weights["embedding.weight"] = joint + (target[:, None] + operand).flatten(0, 1)
    for name, module in network.named_modules():
        if isinstance(module, EarlierDeltaNet):
            weights[f"{name}.project.weight"] = weights.pop(f"{name}.qkv.weight")
    return weights
