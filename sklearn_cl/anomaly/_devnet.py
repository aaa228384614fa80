"""DevNet: an anomaly score learned from a few known anomalies."""

import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._neural import MLP
from .._utils.params import NON_NEGATIVE, POSITIVE, POSITIVE_COUNT, estimator
from .._utils.validation import check_layer_sizes
from ..exceptions import InsufficientDataWarning
from ._lesinn import draw_subsets, find_outlier_candidates
from ._neural_detector import NeuralDetector, run_forward_float64
from ._pool import TrainingPool


def compute_deviation_loss(normal: Tensor, anomalous: Tensor, margin: float) -> Tensor:
    """Penalize normal scores' distance from the prior mean 0, and anomaly scores below `margin`."""
    return torch.cat([normal.abs(), torch.relu(margin - anomalous)]).mean()


@estimator
class DevNet(NeuralDetector):
    """A network that scores unlabelled rows near zero, and known anomalies far from it.

    It needs a few known anomalies (``y == 1``); thirty is typical. With none it warns, and uses
    outlier candidates instead, as :class:`REPEN` does.

    Parameters
    ----------
    hidden_layer_sizes : tuple of int, default=(64,)
        The ReLU layers. The paper has (20,), and also tries (1000, 250, 20) and ().
    margin : float, default=5.0
        How many standard deviations of the prior anomalies should lie above its mean.
    alpha : float, default=0.001
        Coefficient of the L2 penalty on the hidden layers' weights. The paper has 0.01.
    n_outputs : int, default=32
        The score is the norm of this many outputs, all trained to zero on normal rows. An attack
        unlike the known ones can evade a single output, as in the paper, but seldom all of them.
    two_sided : bool, default=True
        Count a deviation in any direction. False is the paper's single, signed output, which ranks
        an attack with a negative output as more normal than normal traffic.

    See Also
    --------
    NeuralDetector : Training, by default 30 epochs of 20 batches with RMSprop at 1e-3. Half of
        each batch's 256 rows are known anomalies.
    Detector : The threshold, the buffer and the seed.

    Notes
    -----
    The paper estimates the prior's mean and standard deviation from 5,000 draws. Here they are
    exactly 0 and 1.

    References
    ----------
    Pang, Shen and van den Hengel, "Deep anomaly detection with deviation networks", KDD 2019.

    Examples
    --------
    >>> X, y = np.random.default_rng(0).normal(size=(500, 4)), np.arange(500) < 5
    >>> X[y] += 6
    >>> DevNet(n_epochs=10, random_state=0).fit(X, y).predict([[0, 0, 0, 0], [6, 6, 6, 6]])
    array([ 1, -1])
    """

    hidden_layer_sizes: tuple[int, ...] = (64,)
    margin: float = 5.0
    alpha: float = 0.001
    n_outputs: int = 32
    two_sided: bool = True

    _parameter_constraints = {
        "hidden_layer_sizes": ["array-like", Integral],
        "margin": [POSITIVE],
        "alpha": [NON_NEGATIVE],
        "n_outputs": [POSITIVE_COUNT],
        "two_sided": ["boolean"],
    }

    def _get_net_params(self, pool: TrainingPool) -> dict[str, Any]:
        return {
            "module": MLP,
            "module__n_outputs": self.n_outputs if self.two_sided else 1,
            "module__hidden_layer_sizes": check_layer_sizes(self.hidden_layer_sizes),
            "module__layer_norm": False,
            "optimizer": torch.optim.RMSprop,
            "optimizer__alpha": 0.9,
            "optimizer__eps": 1e-7,
        }

    def _make_step_function(self, pool: TrainingPool) -> Callable[[], None]:
        rng, module, anomaly_indices = self.rng_, self.network_.module, pool.anomaly_indices
        if not len(anomaly_indices):
            warnings.warn(
                "DevNet has no known anomalies, so it uses outlier candidates instead. Label a "
                "few with y == 1, or use REPEN.",
                InsufficientDataWarning,
                stacklevel=2,
            )
            anomaly_indices, _ = find_outlier_candidates(pool, draw_subsets(pool, rng))
            pool = pool.exclude_indices(anomaly_indices)
        weights = [layer.weight for layer in module.children() if isinstance(layer, nn.Linear)]
        hidden_weights = weights[:-1]
        half_batch_size = max(self.batch_size // 2, 1)

        def train_step() -> None:
            normal_batch = pool.draw_indices(half_batch_size, rng)
            anomaly_batch = rng.choice(anomaly_indices, half_batch_size)
            rows = pool.samples[np.concatenate([normal_batch, anomaly_batch])]
            outputs = module(self.network_.to_tensor(rows))
            deviations = outputs.norm(dim=1) if outputs.shape[1] > 1 else outputs
            normal, anomalous = deviations.chunk(2)
            penalty = sum(weight.square().sum() for weight in hidden_weights)
            loss = compute_deviation_loss(normal, anomalous, self.margin) + self.alpha * penalty
            self._take_gradient_step(loss, max_norm=1.0)

        return train_step

    def _score_scaled(self, samples: np.ndarray) -> np.ndarray:
        outputs = run_forward_float64(self.network_.module, samples)
        return np.linalg.norm(outputs, axis=1) if self.two_sided else outputs[:, 0]
