"""Recording of training steps in skorch's history, and notification of its callbacks."""

import math
from typing import Any

from skorch import NeuralNet
from skorch.history import History
from torch import Tensor

MAX_EPOCHS = 200  # entries in the history, which bounds its memory
N_RECENT_EPOCHS = 50  # the latest epochs are all kept; older ones are evenly spaced over the stream


class StepLog:
    """Report each stream batch to a net as an epoch, and each step on it as a skorch batch.

    Attributes
    ----------
    n_epochs : int
        Epochs begun, including those that the bounded history has dropped.
    batch : tuple of Tensor, or None
        The X and y of the current step.
    results : dict
        That step's ``loss`` so far, and its first ``y_pred``.
    last_step : tuple
        The `batch` and `results` of the last completed step.
    """

    def __init__(self, net: NeuralNet) -> None:
        self.net = net
        self.n_epochs = 0
        self.batch: tuple[Tensor, Tensor] | None = None
        self.results: dict[str, Any] = {}
        self.last_step: tuple[Any, dict[str, Any]] = None, {}

    def begin_epoch(self) -> None:
        self.batch, self.results = None, {}
        self.n_epochs += 1
        self.net.notify("on_epoch_begin", dataset_train=None, dataset_valid=None)
        self.net.history.record("epoch", self.n_epochs)

    def begin_step(self, batch: tuple[Tensor, Tensor], *, training: bool = True) -> None:
        """Notify the callbacks of a new step, unless one is in progress."""
        if self.batch is None:
            self.batch = batch
            self.net.notify("on_batch_begin", batch=batch, training=training)

    def record_results(self, loss: Any, **results: Any) -> None:
        self.results = results | self.results | {"loss": loss}

    def end_step(self, *, training: bool = True) -> None:
        batch, results = self.last_step = self.batch, self.results
        self.batch, self.results = None, {}
        if batch is not None and "loss" in results:
            phase, entry = "train" if training else "valid", self.net.history[-1]["batches"][-1]
            entry |= {f"{phase}_loss": results["loss"].item(), f"{phase}_batch_size": len(batch[1])}
            self.net.notify("on_batch_end", batch=batch, training=training, **results)

    def end_epoch(self) -> None:
        entry = self.net.history[-1]
        for phase in ("train", "valid"):
            losses = [step[f"{phase}_loss"] for step in entry["batches"] if f"{phase}_loss" in step]
            if losses:
                entry[f"{phase}_loss"] = sum(losses) / len(losses)
                entry[f"{phase}_batch_count"] = len(losses)
        self.net.notify("on_epoch_end", dataset_train=None, dataset_valid=None)
        if len(self.net.history) > MAX_EPOCHS:
            _drop_epoch(self.net.history)


def _drop_epoch(history: History) -> None:
    """Drop the latest of the older epochs whose number is not on an evenly spaced grid."""
    older_epochs = history.to_list()[:-N_RECENT_EPOCHS]
    stride = 2 ** math.ceil(math.log2(older_epochs[-1]["epoch"] / (len(older_epochs) - 1)))
    for index in reversed(range(len(older_epochs))):
        if (older_epochs[index]["epoch"] - 1) % stride:
            del history[index]
            return
