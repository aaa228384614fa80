"""Anomaly detection by k-nearest-neighbor distance."""

import math
from collections.abc import Iterator
from numbers import Real

import numpy as np

from .._utils.arrays import map_blocks
from .._utils.distances import LogScaler, compute_distance_ranks, find_nearest_neighbors
from .._utils.params import POSITIVE_COUNT, Interval, estimator
from .._utils.state import declare_state
from ._detector import Detector
from ._pool import TrainingPool

BLOCK_ROWS = 16_384  # rows scored at once, which bounds temporary memory
N_PARTITIONS = 16  # Voronoi partitions of the references, for the approximate search


@declare_state(
    "references_",
    standardiser_="standardizer_",
    own_scores_="leave_one_out_scores_",
    cells_="partitions_",
)
@estimator
class NearestNeighborDetector(Detector):
    """Mean distance to the nearest of a bounded sample of normal rows.

    Columns are put on a logarithmic scale and standardised first. :meth:`partial_fit` redraws the
    sample from the chunk and the buffer. A row is never its own neighbour, so the training
    rows score like unseen rows.

    Parameters
    ----------
    n_neighbors : int, default=5
        Neighbours to average over. With more, a few attacks among the training rows matter less,
        and rare normal traffic scores higher.
    n_references : int, default=2000
        The maximum number of normal rows to compare with. Scoring time is linear in it.
    exact_share : float, default=1.0
        Only scores within this top fraction of the normal rows' scores are exact. With 0.1, most
        rows are compared only with nearby references, which is several times faster. A lower
        score may then be overestimated, but stays below the exact ones.

    Attributes
    ----------
    references_ : ndarray of shape (n_references, n_features)
        The sample, scaled.

    See Also
    --------
    Detector : The threshold, the buffer and the seed.

    References
    ----------
    Angiulli and Pizzuti, "Fast outlier detection in high dimensional spaces", PKDD 2002.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal([[100, 5], [9000, 40]], 1, size=(300, 2, 2))
    >>> detector = NearestNeighborDetector(random_state=0).fit(X.reshape(-1, 2))
    >>> detector.predict([[100, 5], [9000, 40], [100, 40]])
    array([ 1,  1, -1])
    """

    n_neighbors: int = 5
    n_references: int = 2000
    exact_share: float = 1.0

    _parameter_constraints = {
        "n_neighbors": [POSITIVE_COUNT],
        "n_references": [POSITIVE_COUNT],
        "exact_share": [Interval(Real, 0, 1, closed="right")],
    }

    def _train_epochs(self, pool: TrainingPool, is_initial_fit: bool) -> Iterator[int]:
        # At least two references, so that each has a neighbor.
        rows = pool.samples[pool.draw_indices(max(self.n_references, 2), self.rng_, replace=False)]
        self.standardizer_ = LogScaler(rows)
        self.references_ = references = self.standardizer_.transform(rows)
        n_neighbors = min(self.n_neighbors + 1, len(references))
        distances, _ = find_nearest_neighbors(references, references, n_neighbors)
        self.leave_one_out_scores_ = distances[:, 1:].mean(axis=1)
        self.partitions_ = self._assign_partitions(references)
        yield 1

    def _scale_samples(self, samples: np.ndarray) -> np.ndarray:
        return samples  # with min-max scaling, one extreme value would collapse its column

    def _score_unscaled(self, samples: np.ndarray) -> np.ndarray:
        return map_blocks(self._score_scaled, samples, BLOCK_ROWS)

    def _score_scaled(self, samples: np.ndarray) -> np.ndarray:
        rows = self.standardizer_.transform(samples)
        all_indices = np.arange(len(self.references_))
        if self.exact_share == 1:
            return self._score_against_references(rows, all_indices)
        scores, partitions = np.full(len(rows), np.inf), self._assign_partitions(rows)
        for partition in np.unique(partitions):
            reference_indices = np.flatnonzero(self.partitions_ == partition)
            is_in_partition = partitions == partition
            if len(reference_indices) >= self.n_neighbors:
                scores[is_in_partition] = self._score_against_references(
                    rows[is_in_partition], reference_indices
                )
        exact_score_cutoff = np.quantile(self.leave_one_out_scores_, 1 - self.exact_share)
        if (is_high := scores > exact_score_cutoff).any():
            scores[is_high] = self._score_against_references(rows[is_high], all_indices)
        return scores

    def _score_against_references(
        self, rows: np.ndarray, reference_indices: np.ndarray
    ) -> np.ndarray:
        n_neighbors = min(self.n_neighbors, len(reference_indices))
        distances, neighbor_indices = find_nearest_neighbors(
            rows, self.references_[reference_indices], n_neighbors
        )
        duplicate_scores = self.leave_one_out_scores_[reference_indices[neighbor_indices[:, 0]]]
        scores = np.where(distances[:, 0] == 0, duplicate_scores, distances.mean(axis=1))
        return scores.astype(np.float64)

    def _assign_partitions(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's Voronoi partition. The centers are evenly spaced references."""
        centers = self.references_[:: math.ceil(len(self.references_) / N_PARTITIONS)]
        return compute_distance_ranks(rows, centers).argmin(axis=1)
