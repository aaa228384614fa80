"""Distances between flows, on a scale that suits byte counts and flags alike."""

import math

import numpy as np

from .scaling import CLIP, MAX_FIT_ROWS, Compressor
from .state import declare_state

MIN_STD = 0.1  # in natural logarithms; bounds the weight of constant columns and code bits
BLOCK_SIZE = 2**17  # distances computed together, so that they stay in the CPU cache


@declare_state("compressor", "mean", spread="std")
class LogScaler:
    """Compress each column, and standardize it by the deviation of its distinct values.

    The deviation over rows is small for a zero-inflated column, whose ordinary nonzero values would
    then dominate distances. Left-skewed columns are not reflected: a logarithm about the maximum
    magnifies the jitter of a column that saturates, or whose minimum is a missing-value sentinel.
    """

    def __init__(self, X: np.ndarray) -> None:
        self.compressor = Compressor.from_rows(X, reflect=False)
        compressed = self.compressor.transform(X)
        self.mean = compressed.mean(axis=0)
        self.std = _compute_distinct_std(compressed).clip(MIN_STD)

    def transform(self, X: np.ndarray) -> np.ndarray:
        scaled = self.compressor.transform(X)
        scaled -= self.mean
        scaled /= self.std
        return scaled.clip(-CLIP, CLIP, out=scaled)


def _compute_distinct_std(X: np.ndarray) -> np.ndarray:
    """Return the sample standard deviation of each column's distinct values; 0 if constant."""
    ordered = np.vstack([X[:: math.ceil(len(X) / MAX_FIT_ROWS)], X.min(axis=0), X.max(axis=0)])
    ordered.sort(axis=0)
    is_first = np.ones(ordered.shape, dtype=bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
    counts = is_first.sum(axis=0, dtype=np.float32)
    return np.sqrt(ordered.var(axis=0, where=is_first) * counts / np.maximum(counts - 1, 1))


def compute_distance_ranks(rows: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return each squared distance less the row's squared norm, which is enough to compare them."""
    ranks = rows @ (-2 * references.T)
    ranks += compute_squared_norms(references)
    return ranks


def compute_squared_distances(rows: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return the squared distance from each row to each reference, up to rounding."""
    squares = compute_distance_ranks(rows, references)
    squares += compute_squared_norms(rows)[:, None]
    return squares.clip(0, out=squares)


def find_nearest_neighbors(
    rows: np.ndarray, references: np.ndarray, count: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's distances to its `count` nearest references, and their indices."""
    # |x - r|^2 is minimal where |r|^2 - 2 x.r is, and a column that is constant in `references`
    # adds the same to all. A last column of ones lets one matrix product compute the whole sum.
    is_varying = (references != references[0]).any(axis=0)
    varying = references[:, is_varying]
    factors = np.vstack([-2 * varying.T, compute_squared_norms(varying)])
    padded = np.ones((len(rows), len(factors)), dtype=factors.dtype)
    padded[:, :-1] = rows[:, is_varying]

    indices = np.empty((len(rows), count), dtype=np.intp)
    block = max(BLOCK_SIZE // len(references), 16)
    for start in range(0, len(rows), block):
        ranks = padded[start : start + block] @ factors
        for neighbor in range(count):
            nearest = indices[start : start + block, neighbor] = ranks.argmin(axis=1)
            ranks[np.arange(len(ranks)), nearest] = np.inf

    # Measured directly, since the product's rounding depends on the other rows in the block.
    squares = [
        compute_squared_norms(rows - references.take(column, axis=0)) for column in indices.T
    ]
    return np.sqrt(np.column_stack(squares)), indices


def compute_nearest_distances(rows: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return each row's distance to the nearest reference, or infinity if there is none."""
    if not len(references):
        return np.full(len(rows), np.inf)
    return find_nearest_neighbors(rows, references)[0][:, 0]


def compute_squared_norms(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)
