"""PCA reconstruction error, the baseline for the neural detectors."""

from collections.abc import Iterator

import numpy as np

from .._utils.distances import compute_squared_norms
from .._utils.params import FRACTION, POSITIVE_COUNT, estimator
from .._utils.state import declare_state
from ._detector import Detector
from ._pool import TrainingPool


@declare_state("mean_", "components_")
@estimator
class PCAReconstruction(Detector):
    """Squared distance from the principal subspace of the scaled training rows.

    :meth:`partial_fit` recomputes the subspace from the chunk and the buffer.

    Parameters
    ----------
    n_components : int or float, default=0.9
        The number of components, or the fraction of variance that they must explain. At least one
        direction is always dropped, or every row would be reconstructed exactly.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,)
        The mean scaled row.
    components_ : ndarray of shape (n_components, n_features)
        The principal directions.

    See Also
    --------
    Detector : The threshold, the buffer and the seed.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(500, 1)).repeat(2, axis=1)
    >>> X += np.random.default_rng(1).normal(scale=0.05, size=X.shape)
    >>> PCAReconstruction().fit(X).predict([[1, 1], [1, -1]])
    array([ 1, -1])
    """

    n_components: int | float = 0.9

    _parameter_constraints = {"n_components": [POSITIVE_COUNT, FRACTION]}

    def _train_epochs(self, pool: TrainingPool, is_initial_fit: bool) -> Iterator[int]:
        rows = pool.samples[pool.normal_indices]
        self.mean_ = rows.mean(axis=0, dtype=np.float64)
        rows -= self.mean_
        variances, directions = np.linalg.eigh((rows.T @ rows).astype(np.float64))
        variances, directions = variances[::-1], directions.T[::-1]
        n_components = self.n_components
        if n_components < 1:
            n_components = 1 + np.searchsorted(variances.cumsum(), n_components * variances.sum())
        rank = np.count_nonzero(variances > 1e-6 * variances[0])
        self.components_ = directions[: min(int(n_components), max(rank - 1, 0))].copy()
        yield 1

    def _score_scaled(self, samples: np.ndarray) -> np.ndarray:
        residual = samples - self.mean_
        residual -= residual @ self.components_.T @ self.components_
        return compute_squared_norms(residual)
