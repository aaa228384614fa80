"""LeSiNN: the distance to the nearest row of small random subsets."""

import numpy as np

from .._utils.arrays import map_blocks
from .._utils.distances import compute_distance_ranks, compute_squared_norms
from ._pool import TrainingPool

# Standard deviations above the mean. By Cantelli's inequality, at most 1/4 of scores exceed it.
CANDIDATE_Z_SCORE = 3**0.5
N_FALLBACK_CANDIDATES = 10  # highest-scoring rows to use if none exceeds that z-score


def draw_subsets(
    pool: TrainingPool, rng: np.random.Generator, n_subsets: int = 50, size: int = 8
) -> np.ndarray:
    """Return normal rows in an array of shape (size, n_subsets, n_features)."""
    return pool.samples[
        np.transpose([pool.draw_indices(size, rng, False) for _ in range(n_subsets)])
    ]


def compute_lesinn_scores(X: np.ndarray, subsets: np.ndarray) -> np.ndarray:
    """Return each row's distance to its nearest member of a subset, averaged over the subsets."""
    ranks = compute_distance_ranks(X, subsets.reshape(-1, X.shape[1]))
    min_ranks = ranks.reshape(len(X), len(subsets), -1).min(axis=1)
    squared_distances = min_ranks + compute_squared_norms(X)[:, None]
    return np.sqrt(squared_distances.clip(0)).mean(axis=1)


def find_outlier_candidates(
    pool: TrainingPool, subsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the unlabeled rows with high LeSiNN scores, and those scores."""
    indices = pool.normal_indices
    scores = map_blocks(lambda block: compute_lesinn_scores(pool.samples[block], subsets), indices)
    scores = scores.astype(float)
    candidates = np.flatnonzero(scores > scores.mean() + CANDIDATE_Z_SCORE * scores.std())
    if not len(candidates):
        n_candidates = min(N_FALLBACK_CANDIDATES, len(scores) // 3)
        candidates = np.argsort(-scores, kind="stable")[:n_candidates]
    return indices[candidates], scores[candidates]
