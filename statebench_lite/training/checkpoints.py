"""A trained network on disk: a NumPy archive, which has checksums and cannot run code."""

import json
import pickle
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch

from statebench_lite import files
from statebench_lite.errors import InputError
from statebench_lite.training.networks import Network

_HISTORY = "history.json"
_DAMAGE = (zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, EOFError, OSError)


def find(data: Path, name: str) -> Path | None:
    """The file of these weights, in the store or among those that ship with the package."""
    shipped = files.starter_folder() / "data"
    places = [data / "checkpoints" / f"{name}{suffix}" for suffix in (".npz", ".pt")]
    places += [folder / "networks" / f"{name}.npz" for folder in (data, shipped)]
    return next((path for path in places if path.exists()), None)


def arrays_of(network: Network) -> dict[str, np.ndarray]:
    """Its weights by name. NumPy has no bfloat16, and float32 holds that exactly."""
    return {
        key: (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).cpu().numpy()
        for key, tensor in network.state_dict().items()
    }


def save(network: Network, data: Path, name: str) -> None:
    """Writes the weights and the losses."""
    arrays: dict[str, Any] = arrays_of(network)
    arrays[_HISTORY] = np.array(json.dumps(network.history).encode())
    with files.replacing(data / "checkpoints" / f"{name}.npz") as path, path.open("wb") as file:
        np.savez_compressed(file, **arrays)


def load(network: Network, path: Path) -> Network:
    """Fills the network with the file's weights and losses."""
    try:
        if path.suffix == ".pt":  # release 0.2 wrote these, and kept only the last loss
            saved = torch.load(path, "cpu", weights_only=True)
            weights = {
                re.sub(r"^(?=target|operand|joint)", "embedding.", key): tensor
                for key, tensor in saved["weights"].items()
            }
            last = saved["loss"] if np.isfinite(saved["loss"]) else None
            network.history = [
                {"step": network.task.steps, "tokens": None, "training": None, "validation": last}
            ]
        else:
            with np.load(path, allow_pickle=False) as archive:
                network.history = json.loads(archive[_HISTORY].item())
                weights = {x: torch.from_numpy(archive[x]) for x in archive if x != _HISTORY}
        network.load_state_dict(weights)
    except (*_DAMAGE, KeyError, RuntimeError, TypeError, ValueError):
        raise InputError(
            f"{path} is damaged, or is not a file of plain weights. Delete it to train again"
        ) from None
    return network.eval()
