"""Torch and skorch, as the learners and the detectors use them.

`Network` steps a skorch net directly, and `ClassifierNetwork` adds what a classifier needs. The
default network is written twice: as the module `MLP`, and as its fast path `NumpyMLP`.
"""

from ._classifier_network import ClassifierNetwork
from ._context import limit_threads, seed_torch
from ._mlp import MLP
from ._network import Network
from ._rows import Rows
from ._scaler import StreamScaler

__all__ = [
    "MLP",
    "ClassifierNetwork",
    "Network",
    "Rows",
    "StreamScaler",
    "limit_threads",
    "seed_torch",
]
