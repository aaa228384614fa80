"""REPEN: a representation learned for a random nearest-neighbour score."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._utils.params import POSITIVE, POSITIVE_COUNT, estimator
from .._utils.state import declare_state
from ._lesinn import compute_lesinn_scores, draw_subsets, find_outlier_candidates
from ._neural_detector import NeuralDetector, run_forward_float64
from ._pool import TrainingPool


class Embedding(nn.Sequential):
    def __init__(self, n_features: int, n_components: int) -> None:
        super().__init__(nn.Linear(n_features, n_components), nn.ReLU())


def compute_triplet_loss(
    anchor: Tensor, positive: Tensor, negative: Tensor, margin: float
) -> Tensor:
    """Return the hinge loss on squared distances: negatives must be `margin` beyond positives."""
    distance_difference = ((anchor - positive).square() - (anchor - negative).square()).sum(dim=1)
    return torch.relu(margin + distance_difference).mean()


@declare_state("subsets_", "embedded_subsets_")
@estimator
class REPEN(NeuralDetector):
    """Distance to random neighbours, in an embedding trained to separate likely anomalies.

    Outliers in the input space are the candidates. Triplets of two other rows and one
    candidate train a one-layer embedding. Known anomalies (``y == 1``) are optional, and replace
    half of the candidates.

    Parameters
    ----------
    n_components : int, default=64
        Width of the embedding. The paper has 20.
    n_subsets : int, default=50
        Random subsets of the training rows over which the distance is averaged.
    subset_size : int, default=16
        Rows in each subset. The paper has 8.
    margin : float, default=10.0
        The triplet loss's margin, in squared distance. The paper has 1000.
    learning_rate : float, default=1.0
        Adadelta's learning rate.

    See Also
    --------
    NeuralDetector : Training, by default 30 epochs of 20 batches of 256 triplets.
    Detector : The threshold, the buffer and the seed.

    Notes
    -----
    The authors draw the subsets from the rows being scored. Here they are training rows, so a
    score does not depend on the other rows in the call. Anchors are drawn uniformly, which the
    paper's weights approximate on all but tiny datasets.

    References
    ----------
    Pang, Cao, Chen and Liu, "Learning representations of ultrahigh-dimensional data for random
    distance-based outlier detection", KDD 2018.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(500, 4))
    >>> REPEN(n_epochs=2, random_state=0).fit(X).predict([[0, 0, 0, 0], [40, -40, 40, 40]])
    array([ 1, -1])
    """

    n_components: int = 64
    n_subsets: int = 50
    subset_size: int = 16
    margin: float = 10.0
    learning_rate: float = 1.0

    _parameter_constraints = {
        "n_components": [POSITIVE_COUNT],
        "n_subsets": [POSITIVE_COUNT],
        "subset_size": [POSITIVE_COUNT],
        "margin": [POSITIVE],
    }

    def _get_net_params(self, pool: TrainingPool) -> dict[str, Any]:
        return {
            "module": Embedding,
            "module__n_components": self.n_components,
            "optimizer": torch.optim.Adadelta,
            "optimizer__rho": 0.95,
            "optimizer__eps": 1e-7,
        }

    def _make_step_function(self, pool: TrainingPool) -> Callable[[], None]:
        rng, batch_size = self.rng_, self.batch_size
        self.subsets_ = draw_subsets(pool, rng, self.n_subsets, self.subset_size)
        candidates, scores = find_outlier_candidates(pool, self.subsets_)
        inliers, cumulative_scores = pool.exclude_indices(candidates), scores.cumsum()
        n_known_anomalies = batch_size // 2 if len(pool.anomaly_indices) else 0

        def train_step() -> None:
            inlier_pairs = rng.permutation(inliers.draw_indices(2 * batch_size, rng))
            draws = cumulative_scores[-1] * rng.random(batch_size - n_known_anomalies)
            candidate_batch = candidates[cumulative_scores.searchsorted(draws)]
            anomaly_batch = rng.choice(pool.anomaly_indices, n_known_anomalies)
            rows = pool.samples[np.concatenate([inlier_pairs, candidate_batch, anomaly_batch])]
            embeddings = self.network_.module(self.network_.to_tensor(rows))
            anchor, positive, negative = embeddings.chunk(3)
            self._take_gradient_step(compute_triplet_loss(anchor, positive, negative, self.margin))

        return train_step

    def _end_epoch(self, pool: TrainingPool) -> None:
        self.embedded_subsets_ = run_forward_float64(self.network_.module, self.subsets_)

    def _score_scaled(self, samples: np.ndarray) -> np.ndarray:
        embeddings = run_forward_float64(self.network_.module, samples)
        return compute_lesinn_scores(embeddings, self.embedded_subsets_)
