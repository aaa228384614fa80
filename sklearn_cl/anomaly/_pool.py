"""The training samples of one call to a detector."""

from typing import NamedTuple

import numpy as np

# Minimum weight of the replayed samples, in rows, so that a tiny chunk is not half of every batch.
MIN_REPLAY_WEIGHT = 256


class TrainingPool(NamedTuple):
    """Scaled samples (rows or windows), and the indices of new, replayed and anomalous ones."""

    samples: np.ndarray
    new_indices: np.ndarray
    replay_indices: np.ndarray
    anomaly_indices: np.ndarray

    @property
    def normal_indices(self) -> np.ndarray:
        """The indices of all samples that are not known anomalies."""
        return np.concatenate([self.new_indices, self.replay_indices])

    def exclude_indices(self, indices: np.ndarray) -> TrainingPool:
        """Return a pool in which the samples at `indices` are not drawn as normal."""
        return self._replace(
            new_indices=self.new_indices[~np.isin(self.new_indices, indices)],
            replay_indices=self.replay_indices[~np.isin(self.replay_indices, indices)],
        )

    def draw_indices(self, size: int, rng: np.random.Generator, replace: bool = True) -> np.ndarray:
        """Return indices of normal samples, up to half of them new and the rest replayed.

        With ``replace=False``, the result is shorter than `size` if the pool is.
        """
        n_new, n_replayed = len(self.new_indices), len(self.replay_indices)
        if not replace:
            size = min(size, n_new + n_replayed)
        new_fraction = n_new / (n_new + max(n_new, MIN_REPLAY_WEIGHT)) if n_replayed else 1
        n_new_draws = rng.binomial(size, new_fraction)
        if not replace:
            n_new_draws = min(max(n_new_draws, size - n_replayed), n_new)
        parts = (self.new_indices, n_new_draws), (self.replay_indices, size - n_new_draws)
        return np.concatenate([rng.choice(part, n, replace=replace) for part, n in parts if n])
