"""Small networks from scratch: one loop trains any layer on any task."""

from statebench_lite.errors import missing_extra

try:
    import torch  # noqa: F401
except ImportError:
    raise missing_extra("models", "Training or loading a network") from None

from statebench_lite.training.experiment import TrainReport, train
from statebench_lite.training.proof import prove
from statebench_lite.training.stored import network

__all__ = ["TrainReport", "network", "prove", "train"]
