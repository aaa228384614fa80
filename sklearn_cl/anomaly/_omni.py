"""OmniAnomaly: the likelihood of a row, conditioned on the preceding rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from .._calibration.thresholds import compute_adaptive_thresholds
from .._neural import limit_threads
from .._utils.arrays import map_blocks
from .._utils.params import COUNT, POSITIVE, POSITIVE_COUNT, estimator
from .._utils.state import declare_state
from .._utils.validation import check_prediction_input
from ._neural_detector import NeuralDetector
from ._pool import TrainingPool
from ._vae import RecurrentVAE

# Steps of KL annealing. At full weight from the start, the decoder would ignore the latent state.
WARM_UP_STEPS = 300


@declare_state("context_")
@estimator
class OmniAnomaly(NeuralDetector):
    """A recurrent variational autoencoder, for rows in time order.

    A row's score is its log-likelihood at the end of a window. The start of the series is
    padded by repeating the first row, so every row has a score and a short series can be learned.
    :meth:`partial_fit` assumes that each chunk follows the previous one.

    Parameters
    ----------
    window : int, default=20
        Rows in a window. The paper has 100.
    hidden_size : int, default=64
        Width of the two GRUs and of the dense layers after each. The paper has 500.
    latent_size : int, default=3
        Size of the latent state.
    n_flows : int, default=4
        Planar layers. The paper has 20.
    min_std : float, default=0.02
        The minimum standard deviation that the decoder predicts, as a fraction of a column's range.
        With the paper's 1e-4, nearly constant columns dominate the score.
    patience : int or None, default=1000
        Once this many of the last ``2 * patience`` rows score above the threshold, :meth:`predict`
        assumes a level shift, and flags only the outliers relative to the new level.
        Scores are not affected. None keeps the threshold fixed.
    n_epochs : int, default=10
        Epochs in :meth:`fit`.
    steps_per_epoch : int or None, default=100
        Batches in an epoch. None draws as many windows as there are rows, as the paper does.
    batch_size : int, default=64
        Windows in a batch.
    n_passes : int, default=1
        How many times a later :meth:`partial_fit` draws each new window. Windows overlap, so one
        pass uses each row `window` times.
    learning_rate : float, default=3e-3
        Adam's learning rate. The paper has 1e-3.
    buffer_size : int, default=2000
        Windows stored for :meth:`partial_fit` to replay.

    Attributes
    ----------
    context_ : ndarray of shape (window, n_features)
        The last rows learned.

    See Also
    --------
    NeuralDetector : The device.
    Detector : The threshold, the buffer's policy and the seed.

    Notes
    -----
    The loss is the paper's, with the state-space prior that the authors' code omits. Its
    latent terms are annealed over the first 300 steps. The score uses the latent means instead of
    one random sample, so it is deterministic.

    The paper's sizes are ``window=100, hidden_size=500, n_flows=20, min_std=1e-4, batch_size=50,
    learning_rate=1e-3, steps_per_epoch=None``.

    References
    ----------
    Su, Zhao, Niu, Liu, Sun and Pei, "Robust anomaly detection for multivariate time series
    through stochastic recurrent neural network", KDD 2019.

    Examples
    --------
    >>> X = np.sin(np.arange(600)[:, None] / [3, 5, 7])
    >>> model = OmniAnomaly(window=5, n_epochs=1, steps_per_epoch=30, random_state=0).fit(X[:500])
    >>> X[550, 1] = 30
    >>> int(model.score_samples(X[500:], context=X[:500]).argmin())
    50
    >>> int(model.score_features(X[500:], context=X[:500])[50].argmin())
    1
    """

    window: int = 20
    hidden_size: int = 64
    latent_size: int = 3
    n_flows: int = 4
    min_std: float = 0.02
    patience: int | None = 1000
    n_epochs: int = 10
    steps_per_epoch: int | None = 100
    batch_size: int = 64
    n_passes: int = 1
    learning_rate: float = 3e-3
    buffer_size: int = 2000

    _parameter_constraints = {
        "window": [POSITIVE_COUNT],
        "hidden_size": [POSITIVE_COUNT],
        "latent_size": [POSITIVE_COUNT],
        "n_flows": [COUNT],
        "min_std": [POSITIVE],
        "patience": [POSITIVE_COUNT, None],
    }
    _mutable_params = ("patience",)

    def attack_scores(self, X: ArrayLike, context: ArrayLike | None = None) -> np.ndarray:
        """Return each row's negative log-likelihood, given `context` as in `score_samples`."""
        return map_blocks(self._score_scaled, self._build_windows(X, context))

    def score_samples(self, X: ArrayLike, context: ArrayLike | None = None) -> np.ndarray:
        """Return each row's log-likelihood. Lower is more anomalous.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows in time order.
        context : array-like of shape (n_context_rows, n_features), optional
            The rows just before `X`, such as the previous chunk. The last ``window - 1`` are used.
        """
        return -self.attack_scores(X, context)

    def decision_function(self, X: ArrayLike, context: Any = None) -> np.ndarray:
        """Return each row's threshold minus its score, which is negative for a flagged row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows in time order.
        context : array-like of shape (n_context_rows, n_features), optional
            The rows just before `X`. To detect a level shift, pass ``2 * patience`` or more.
        """
        check_is_fitted(self, "offset_")
        scores = series = self.attack_scores(X, context)
        n_context_rows = 0 if context is None else len(context)
        if self.patience is None or n_context_rows + len(scores) <= self.patience:
            return self.threshold_ - scores
        if n_context_rows:
            recent = context[-2 * self.patience - self.window :]
            series = np.append(self.attack_scores(recent), scores)
        thresholds = compute_adaptive_thresholds(
            series, -self.reference_scores_, self.threshold_, self.patience
        )
        return thresholds[-len(scores) :] - scores

    def score_features(self, X: ArrayLike, context: ArrayLike | None = None) -> np.ndarray:
        """Return each feature's term of :meth:`score_samples`. The lowest are most anomalous.

        Parameters
        ----------
        X, context : array-like
            As in :meth:`score_samples`.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            Log-likelihoods, which sum to each row's score.
        """
        return map_blocks(self._compute_log_likelihoods, self._build_windows(X, context))

    def _get_net_params(self, pool: TrainingPool) -> dict[str, Any]:
        param_names = ("hidden_size", "latent_size", "n_flows", "min_std")
        return {
            "module": RecurrentVAE,
            **{f"module__{name}": getattr(self, name) for name in param_names},
            "optimizer": torch.optim.Adam,
            "optimizer__fused": True,
        }

    def _make_step_function(self, pool: TrainingPool) -> Callable[[], None]:
        module: Any = self.network_.module
        shape = (self.window, self.batch_size, self.latent_size)

        def train_step() -> None:
            indices = pool.draw_indices(self.batch_size, self.rng_)
            windows = self._to_time_major_tensor(pool.samples[indices])
            noise = self.network_.to_tensor(self.rng_.standard_normal(shape, dtype=np.float32))
            latent_weight = min(self.n_steps_ / WARM_UP_STEPS, 1) ** 2
            loss = module.compute_loss(windows, noise, latent_weight)
            self._take_gradient_step(loss, max_norm=10.0)

        return train_step

    def _score_scaled(self, samples: np.ndarray) -> np.ndarray:
        return -self._compute_log_likelihoods(samples).sum(axis=1)

    def _score_next_rows(self, rows: np.ndarray) -> np.ndarray:
        series = self._prepend_context(self.context_, rows)
        return self._score_unscaled(self._extract_samples(series))

    def _compute_log_likelihoods(self, windows: np.ndarray) -> np.ndarray:
        with limit_threads(len(self.network_.weights)), torch.no_grad():
            log_likelihoods = self.network_.module(self._to_time_major_tensor(windows))
            return log_likelihoods.numpy(force=True).astype(np.float64)

    def _to_time_major_tensor(self, windows: np.ndarray) -> Tensor:
        return self.network_.to_tensor(windows.swapaxes(0, 1))

    def _build_windows(self, X: ArrayLike, context: Any) -> np.ndarray:
        rows = check_prediction_input(self, X)
        has_context = context is not None and len(context) > 0
        context_rows = (
            check_prediction_input(self, context[-self.window :]) if has_context else None
        )
        series = self._prepend_context(context_rows, rows)
        return self._extract_samples(self.scaler_.transform(series))

    def _prepend_context(self, context: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
        """Return `rows` preceded by exactly ``window - 1`` rows of `context`, padded if needed."""
        length = len(rows) + self.window - 1
        series = rows if context is None else np.concatenate([context, rows])[-length:]
        return np.concatenate([series[:1].repeat(length - len(series), axis=0), series])

    def _build_series(self, rows: np.ndarray, is_excluded: np.ndarray) -> np.ndarray:
        context_rows = getattr(self, "context_", rows[[is_excluded.argmin()]])
        # The loss covers a whole window, so each excluded row is replaced by the last normal row.
        last_normal = np.maximum.accumulate(np.where(is_excluded, 0, np.arange(1, len(rows) + 1)))
        filled_rows = np.concatenate([context_rows[-1:], rows])[last_normal]
        series = self._prepend_context(context_rows, filled_rows)
        self.context_ = series[-self.window :].copy()
        return series

    def _extract_samples(self, series: np.ndarray) -> np.ndarray:
        return sliding_window_view(series, self.window, axis=0).swapaxes(1, 2)
