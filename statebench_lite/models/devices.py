"""The device that torch computes on."""

import torch

from statebench_lite.errors import InputError


def pick_device(name: str) -> torch.device:
    """`cpu`, `mps`, `cuda`, `cuda:N`, or the best of them for `auto`."""
    usable = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    usable = ["cuda", *usable] if usable else []
    usable += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if name != "auto" and name not in usable and name.removesuffix(":0") not in usable:
        raise InputError(
            f"the device {name!r} is not available. This machine has: {', '.join(usable)}"
        )
    return torch.device(usable[0] if name == "auto" else name)
