"""Tree fitting with scikit-learn."""

import math
from numbers import Integral

import numpy as np
from joblib import Parallel, delayed
from sklearn import config_context

from ..._utils.scaling import Compressor
from ...preprocessing import CODE_BITS, SET_BIT_VALUE
from .._batch import Batch
from ._tree import Tree, flatten_rows

# Copies of each numeric column, and the expected bits kept per text field.
NUMERIC_COLUMN_REPEATS = 5
# If subsampled trees have this many times the nodes, all columns are used.
MAX_SUBSAMPLED_SIZE_RATIO = 2.5


def grow_trees(
    rows: Batch,
    n_trees: int,
    n_labels: int,
    rng: np.random.Generator,
    *,
    splitter: str,
    max_features: str | float,
    n_jobs: int | None,
    min_samples_split: int = 5,  # impure leaves give finer scores
    subsample_text_bits: bool = False,
) -> list[Tree]:
    """Grow trees on unscaled rows. All keywords but `subsample_text_bits` are scikit-learn's.

    Splits are drawn on compressed columns. Their thresholds are converted back to raw values, so
    prediction needs no transform.
    """
    from sklearn.tree import DecisionTreeClassifier  # slow to import, and scoring needs none

    raw = flatten_rows(rows.X)
    compressor = Compressor.from_rows(raw)
    table = compressor.transform(raw).T.copy()  # a tree reads one column at a time
    all_columns = np.arange(len(table))

    def fit_tree(X: np.ndarray, columns: np.ndarray, n_candidates: int, seed: int) -> Tree:
        model = DecisionTreeClassifier(
            criterion="entropy",
            splitter=splitter,
            max_features=n_candidates,
            min_samples_split=min_samples_split,
            random_state=seed,
        )
        weights = rows.weight
        if splitter == "best":  # without a bootstrap, such trees would all be similar
            bootstrap_indices = np.random.default_rng(seed).integers(len(X), size=len(X))
            weights = weights * np.bincount(bootstrap_indices, minlength=len(X))
        with config_context(skip_parameter_validation=True):
            model.fit(X, rows.y, sample_weight=weights, check_input=False)
        tree = Tree.from_fitted(model, columns, n_labels)
        tree.threshold = compressor.inverse_transform(tree.threshold, tree.feature)
        return tree

    seeds = rng.integers(2**31, size=n_trees).tolist()
    n_candidates = _count_candidates(max_features, len(table))
    if subsample_text_bits and (column_subsets := _subsample_columns(raw.T, n_trees, rng)):
        n_subset_candidates = math.ceil(n_candidates / 2)  # the bits were about half of the columns
        trees = [
            fit_tree(table[columns].T, columns, n_subset_candidates, seed)
            for columns, seed in zip(column_subsets, seeds, strict=True)
        ]
        full_tree = fit_tree(table.T, all_columns, n_candidates, seeds[0])
        if np.mean([len(tree.votes) for tree in trees]) < MAX_SUBSAMPLED_SIZE_RATIO * len(
            full_tree.votes
        ):
            return trees
    jobs = (delayed(fit_tree)(table.T, all_columns, n_candidates, seed) for seed in seeds)
    return Parallel(n_jobs, require="sharedmem")(jobs)


def _count_candidates(max_features: str | float, n_columns: int) -> int:
    if isinstance(max_features, str):
        return math.isqrt(n_columns)
    if isinstance(max_features, Integral):
        return int(max_features)
    return max(1, int(max_features * n_columns))


def _subsample_columns(
    table: np.ndarray, n_trees: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return each tree's columns, such that text and numeric fields are equally likely candidates.

    `FlowEncoder` encodes a text field as 20 bits. If each bit is a split candidate as often as a
    numeric column, nearly every path begins with the protocol and the service. Benign use of a
    service that only attacks have used is then classified as an attack, whatever its numeric
    values, until its labels arrive. So numeric columns are repeated, and bits are subsampled. The
    result is empty unless both types of column exist.
    """
    low, high = table.min(axis=1), table.max(axis=1)
    is_bit = (low == 0) & (high == SET_BIT_VALUE)
    bit_columns, numeric_columns = np.flatnonzero(is_bit), np.flatnonzero((low < high) & ~is_bit)
    if not (len(bit_columns) and len(numeric_columns)):
        return []
    keep_masks = rng.random((n_trees, len(bit_columns))) < NUMERIC_COLUMN_REPEATS / CODE_BITS
    return [
        np.concatenate([numeric_columns.repeat(NUMERIC_COLUMN_REPEATS), bit_columns[mask]])
        for mask in keep_masks
    ]
