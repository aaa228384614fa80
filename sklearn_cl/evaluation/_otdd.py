"""The optimal transport dataset distance."""

from itertools import pairwise, product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg import svdvals
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.utils import check_X_y

from .._utils.extras import import_extra
from .._utils.params import POSITIVE_COUNT, SEED, Seed, StrOptions, make_rng, validate_arguments
from ..datasets import TaskStream


@validate_arguments(
    label_distance=[StrOptions({"gaussian", "exact"})], max_rows=[POSITIVE_COUNT], random_state=SEED
)
def otdd(
    X_a: Any,
    y_a: ArrayLike,
    X_b: Any,
    y_b: ArrayLike,
    *,
    label_distance: str = "gaussian",
    max_rows: int = 2000,
    random_state: Seed = 0,
) -> float:
    """Compute the optimal transport distance between two labelled datasets.

    The ground cost between two rows is their squared distance plus the squared 2-Wasserstein
    distance between their classes. The result is the square root of the minimum mean cost, solved
    exactly. The authors' code reports about half its square. Requires the ``otdd`` extra.

    Parameters
    ----------
    X_a : array-like of shape (n_rows_a, ...)
        Numeric rows or images. Distances are Euclidean, so scale both sets alike beforehand.
    y_a : array-like of shape (n_rows_a,)
        Their labels.
    X_b : array-like of shape (n_rows_b, ...)
        Rows with the same features.
    y_b : array-like of shape (n_rows_b,)
        Their labels, which need not match those of `y_a`.
    label_distance : {"gaussian", "exact"}, default="gaussian"
        Whether a class is approximated by its mean and covariance, or transported row by row.
    max_rows : int, default=2000
        A larger dataset is subsampled to this size, which biases the distance upward.
    random_state : int, RandomState or Generator, default=0
        Seeds the subsampling.

    Returns
    -------
    float
        The distance, in the units of the features.

    References
    ----------
    Alvarez-Melis and Fusi, "Geometric dataset distances via optimal transport", NeurIPS 2020.

    Examples
    --------
    Shifting a dataset by `v` moves its rows and its classes, for a distance of ``sqrt(2) |v|``.

    >>> X, y = np.random.default_rng(0).normal(size=(50, 2)), np.arange(50) % 2
    >>> round(otdd(X, y, X + [3, 4], y), 3)
    7.071
    """
    seed = make_rng(random_state).integers(2**32)  # shared, so a dataset is at 0 from itself
    A, labels_a = _subsample_dataset(X_a, y_a, max_rows, seed)
    B, labels_b = _subsample_dataset(X_b, y_b, max_rows, seed)
    column_names = [list(X.columns) for X in (X_a, X_b) if isinstance(X, pd.DataFrame)]
    if A.shape[1] != B.shape[1] or (column_names and column_names[0] != column_names[-1]):
        raise ValueError("X_a and X_b must have the same features, in the same order.")
    center = A.mean(axis=0)  # centering limits rounding error far from the origin
    cost = euclidean_distances(A - center, B - center, squared=True)

    if label_distance == "gaussian":
        gaussians_a, gaussians_b = (
            _fit_class_gaussians(A, labels_a),
            _fit_class_gaussians(B, labels_b),
        )
    label_cost = np.empty((labels_a.max() + 1, labels_b.max() + 1))
    for a, b in product(*map(range, label_cost.shape)):
        if label_distance == "gaussian":
            label_cost[a, b] = _compute_squared_gaussian_distance(*gaussians_a[a], *gaussians_b[b])
        else:
            label_cost[a, b] = _compute_transport_cost(cost[np.ix_(labels_a == a, labels_b == b)])
    return float(np.sqrt(_compute_transport_cost(cost + label_cost[np.ix_(labels_a, labels_b)])))


def task_distances(tasks: TaskStream, **options: Any) -> pd.Series:
    """Compute :func:`otdd` between the training rows of each pair of consecutive tasks.

    Parameters
    ----------
    tasks : TaskStream
        Tasks with numeric, scaled features. The classes are benign and attack.
    **options : dict
        Passed to :func:`otdd`.

    Returns
    -------
    Series of shape (n_tasks - 1,)
        Distances, indexed by the names of the two tasks.

    Examples
    --------
    >>> from sklearn_cl.datasets import make_period_tasks
    >>> year, y = np.repeat([2006, 2007, 2009], 8), np.arange(24) % 2
    >>> task_distances(make_period_tasks(year[:, None], y, period=year)).round(2).tolist()
    [1.41, 2.83]
    """
    task_pairs = pairwise(range(len(tasks)))
    distances = [otdd(*tasks.train(a)[:2], *tasks.train(b)[:2], **options) for a, b in task_pairs]
    index = pd.MultiIndex.from_arrays([tasks.names[:-1], tasks.names[1:]], names=["from", "to"])
    return pd.Series(distances, index, dtype=float, name="otdd")


def _subsample_dataset(
    X: Any, y: ArrayLike, max_rows: int, seed: Any
) -> tuple[np.ndarray, np.ndarray]:
    X, labels = check_X_y(X, y, dtype=[np.float64, np.float32], allow_nd=True)
    rows = np.random.default_rng(seed).permutation(len(X))[:max_rows]
    return X[rows].reshape(len(rows), -1).astype(float), pd.factorize(labels[rows])[0]


def _fit_class_gaussians(X: np.ndarray, labels: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each class's mean, and a factor R of its covariance R'R, of at most its rank."""
    classes = [X[labels == label] for label in range(labels.max() + 1)]
    return [
        (rows.mean(0), np.linalg.qr(rows - rows.mean(0), mode="r") / np.sqrt(len(rows)))
        for rows in classes
    ]


def _compute_squared_gaussian_distance(
    mean_a: np.ndarray, R_a: np.ndarray, mean_b: np.ndarray, R_b: np.ndarray
) -> float:
    """Return the squared 2-Wasserstein distance between Gaussians with covariances R'R."""
    # The trace of the square root of Sa^½ Sb Sa^½ is the sum of the singular values of Ra Rb'. That
    # needs no matrix square root, and stays small for images, which have fewer rows than features.
    covariance_term = np.sum(R_a**2) + np.sum(R_b**2) - 2 * svdvals(R_a @ R_b.T).sum()
    return float(np.sum((mean_a - mean_b) ** 2) + max(covariance_term, 0))


def _compute_transport_cost(cost: np.ndarray) -> float:
    # POT's default iteration limit is reached before the optimum at a few thousand rows.
    return import_extra("ot", extra="otdd").emd2([], [], cost, numItermax=10**9)
