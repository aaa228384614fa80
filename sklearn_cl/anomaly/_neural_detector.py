"""The base of the neural detectors: epochs, steps and the network."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from .._neural import Network
from .._utils.params import POSITIVE, POSITIVE_COUNT, estimator
from .._utils.state import declare_state
from ._detector import Detector
from ._pool import TrainingPool


@declare_state("network_", "n_steps_")
@estimator
class NeuralDetector(Detector):
    """Base of the detectors that train a network. Each has its own defaults for these parameters.

    Parameters
    ----------
    n_epochs : int
        Epochs in :meth:`fit`.
    steps_per_epoch : int or None
        Batches drawn in an epoch, so that training time is independent of the number of rows.
        None draws ``n_samples`` rows.
    batch_size : int
        Samples in a batch.
    n_passes : int
        A later :meth:`partial_fit` draws each new row about this many times, and takes no more
        steps than :meth:`fit` would.
    learning_rate : float
        The optimiser's learning rate.
    device : str, default="cpu"
        Where the network is trained, such as "cuda".

    Attributes
    ----------
    network_ : Network
        The skorch net, which takes scaled rows.
    n_steps_ : int
        Training steps taken.

    See Also
    --------
    Detector : The threshold, the buffer and the seed.
    """

    n_epochs: int = 30
    steps_per_epoch: int | None = 20
    batch_size: int = 256
    n_passes: int = 4
    learning_rate: float = 1e-3
    device: str = "cpu"

    _parameter_constraints = {
        "n_epochs": [POSITIVE_COUNT],
        "steps_per_epoch": [POSITIVE_COUNT, None],
        "batch_size": [POSITIVE_COUNT],
        "n_passes": [POSITIVE_COUNT],
        "learning_rate": [POSITIVE],
        "device": [str],
    }
    _mutable_params: ClassVar[tuple[str, ...]] = tuple(_parameter_constraints)

    @abstractmethod
    def _get_net_params(self, pool: TrainingPool) -> dict[str, Any]:
        """Return the skorch arguments of the optimizer and the module, except `n_features`."""

    @abstractmethod
    def _make_step_function(self, pool: TrainingPool) -> Callable[[], None]:
        """Return a function that takes one training step on the pool."""

    def _end_epoch(self, pool: TrainingPool) -> None:
        """Update the state that scoring derives from the weights."""

    def _initialize_model(self, pool: TrainingPool) -> None:
        self.network_ = self._build_network(self._get_net_params(pool), self.learning_rate)
        self.n_steps_ = 0

    def _build_network(self, net_params: dict[str, Any], learning_rate: float) -> Network:
        common_params = {
            "module__n_features": self.n_features_in_,
            "lr": learning_rate,
            "device": self.device,
        }
        # skorch requires a criterion, but these losses do not compare outputs with targets.
        return Network(net_params | common_params | {"criterion": nn.Identity}, self.rng_)

    def _apply_mutable_params(self) -> None:
        self.network_ = self.network_.apply_params(lr=self.learning_rate)
        # Move only if `device` changed: a model loaded without its device runs on the CPU.
        if self.device != self.settings_["device"]:
            for name, network in self._get_networks().items():
                setattr(self, name, network.apply_params(device=self.device))

    def _get_networks(self) -> dict[str, Network]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Network)}

    def _train_epochs(self, pool: TrainingPool, is_initial_fit: bool) -> Iterator[int]:
        n_normal = len(pool.normal_indices)
        steps_per_epoch = self.steps_per_epoch or math.ceil(n_normal / self.batch_size)
        n_steps = self.n_epochs * steps_per_epoch
        if not is_initial_fit:  # half of each batch is new
            steps_per_pass = max(math.ceil(2 * len(pool.new_indices) / self.batch_size), 1)
            n_steps = steps_per_epoch = min(n_steps, self.n_passes * steps_per_pass)
        train_step = self._make_step_function(pool)
        for epoch in range(n_steps // steps_per_epoch):
            with self.network_.configure_training():
                for _ in range(steps_per_epoch):
                    train_step()
                    self.n_steps_ += 1
            self._end_epoch(pool)
            yield epoch + 1

    def _take_gradient_step(self, loss: Tensor, max_norm: float | None = None) -> None:
        gradient = self.network_.backward(loss)
        if max_norm is not None:
            gradient *= max_norm / max(gradient.norm().item(), max_norm)
        self.network_.step()

    @contextmanager
    def _rollback_on_error(self) -> Iterator[None]:
        snapshots = [(network, network.__getstate__()) for network in self._get_networks().values()]
        try:
            with super()._rollback_on_error():
                yield
        except BaseException:
            for network, state in snapshots:
                network.__setstate__(state)
            raise


def run_forward_float64(layers: nn.Module, X: np.ndarray) -> np.ndarray:
    """Run linear and ReLU layers in float64, so that rounding barely depends on the batch."""
    X = X.astype(np.float64)
    for layer in layers.children():
        if isinstance(layer, nn.Linear):
            X = X @ layer.weight.numpy(force=True).T
            X += layer.bias.numpy(force=True)
        else:
            np.maximum(X, 0, out=X)
    # The threshold equals a training row's score, so even the last bits must not vary.
    return X.astype(np.float32).astype(np.float64)
