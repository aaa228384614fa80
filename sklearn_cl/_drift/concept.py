"""Detection of concept drift, as opposed to label shift, and of the stored rows it makes stale.

The null hypothesis is label shift (Saerens, Latinne and Decaestecker, 2002): the frequencies of
the labels may change, but the distribution of each label's rows does not. It covers class overlap
and a run of one class. Rows are compared within the leaves of randomized trees.
"""

from typing import NamedTuple

import numpy as np

N_TREES = 7  # randomized trees that vote on each stored row
MIN_VOTES = 3  # of `N_TREES`, to evict a row once its label is known to have drifted
MIN_SAMPLES_SPLIT = 30  # rows that a node needs to be split, which bounds the tree's depth
MAX_FEATURES = 30  # features tried at each split, which bounds its cost
MIN_EXCESS_COUNT = 3  # of new rows with another label, for a leaf to contradict a stored label
SIGNIFICANCE_LEVEL = 0.001  # of the held-out test of each label


class WeightedRows(NamedTuple):
    """Rows, their label indices, and the number of stream rows that each one represents."""

    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray


class _LeafRows(NamedTuple):
    """The leaf index, label index and weight of each row."""

    leaf: np.ndarray
    y: np.ndarray
    weight: np.ndarray

    def select_rows(self, mask: np.ndarray) -> _LeafRows:
        return _LeafRows(self.leaf[mask], self.y[mask], self.weight[mask])

    def count_labels(self, shape: tuple[int, int]) -> np.ndarray:
        """Return the total weights, with `shape` (n_nodes, n_labels)."""
        flat_indices = self.leaf * shape[1] + self.y
        return np.bincount(flat_indices, self.weight, shape[0] * shape[1]).reshape(shape)


def find_stale_rows(old: WeightedRows, new: WeightedRows, rng: np.random.Generator) -> np.ndarray:
    """Return a mask of the `old` rows whose labels the `new` rows contradict.

    A row is stale if its label has drifted, and at least `MIN_VOTES` trees contradict it.
    """
    has_drifted = np.isin(old.y, _detect_drifted_labels(old, new, rng))
    if not has_drifted.any():
        return has_drifted
    n_votes = np.zeros(len(old.y), dtype=int)
    for _ in range(N_TREES):
        old_mask = rng.random(len(old.y)) < len(new.y) / len(old.y)
        all_new = np.ones(len(new.y), dtype=bool)
        old_leaves, new_leaves, shape = _assign_leaves(old, new, old_mask, all_new, rng)
        n_votes += _find_contradictions(old_leaves, new_leaves, shape)[old_leaves.leaf, old.y]
    return has_drifted & (n_votes >= MIN_VOTES)


def _detect_drifted_labels(
    old: WeightedRows, new: WeightedRows, rng: np.random.Generator
) -> list[int]:
    """Return the labels for which held-out rows reject label shift.

    Half of the rows select the region where a label is contradicted. The other half test it,
    since p-values from the rows that selected the region would be too small.
    """
    if not np.isin(new.y, old.y).any():
        return []
    old_train, new_train = rng.random(len(old.y)) < 0.5, np.arange(len(new.y)) % 2 == 0
    rng.shuffle(new_train)
    old_mask = old_train & (rng.random(len(old.y)) < len(new.y) / len(old.y))
    old_leaves, new_leaves, shape = _assign_leaves(old, new, old_mask, new_train, rng)
    regions = _find_contradictions(
        old_leaves.select_rows(old_train), new_leaves.select_rows(new_train), shape
    )
    old_test, new_test = old_leaves.select_rows(~old_train), new_leaves.select_rows(~new_train)
    return [
        label
        for label in np.flatnonzero(regions.any(axis=0)).tolist()
        if _compute_p_value(old_test, new_test, regions[:, label], label) < SIGNIFICANCE_LEVEL
    ]


def _assign_leaves(
    old: WeightedRows,
    new: WeightedRows,
    old_mask: np.ndarray,
    new_mask: np.ndarray,
    rng: np.random.Generator,
) -> tuple[_LeafRows, _LeafRows, tuple[int, int]]:
    """Fit a tree to the masked rows. Return all rows' leaves, and (n_nodes, n_labels)."""
    from sklearn.tree import ExtraTreeClassifier  # slow to import, and scoring does not need it

    tree = ExtraTreeClassifier(
        max_features=MAX_FEATURES,
        min_samples_split=MIN_SAMPLES_SPLIT,
        random_state=int(rng.integers(2**31)),
    )
    # The target encodes label and period, so that the splits follow both concepts.
    target = np.concatenate([2 * old.y[old_mask], 2 * new.y[new_mask] + 1])
    tree.fit(np.concatenate([old.X[old_mask], new.X[new_mask]]), target)
    return (
        _LeafRows(tree.apply(old.X), old.y, old.weight),
        _LeafRows(tree.apply(new.X), new.y, new.weight),
        (tree.tree_.node_count, max(old.y.max(), new.y.max()) + 1),
    )


def _find_contradictions(old: _LeafRows, new: _LeafRows, shape: tuple[int, int]) -> np.ndarray:
    """Return a mask of `shape` (n_nodes, n_labels): where a label has lost its majority.

    The old counts are rescaled to the new label frequencies, so that label shift cancels.
    """
    old_counts, observed = old.count_labels(shape), new.count_labels(shape)
    old_totals = old_counts.sum(axis=0)
    expected = old_counts * observed.sum(axis=0) / np.where(old_totals > 0, old_totals, 1)
    expected_others = expected.sum(axis=1, keepdims=True) - expected
    observed_others = observed.sum(axis=1, keepdims=True) - observed
    excess = observed_others - np.maximum(observed, expected_others)
    return (expected > expected_others) & (excess >= MIN_EXCESS_COUNT)


def _compute_p_value(old: _LeafRows, new: _LeafRows, region: np.ndarray, label: int) -> float:
    """Test that `label` has become rarer in the leaves of `region`, and other labels more frequent.

    This is an intersection-union test: its p-value is the larger of the two. The first alone
    would also detect a family that has stopped, and the second a new family that overlaps.
    """
    old_matching, new_matching = old.select_rows(old.y == label), new.select_rows(new.y == label)
    old_others, new_others = old.select_rows(old.y != label), new.select_rows(new.y != label)
    p_value = _run_fisher_test(old_matching, new_matching, region)
    if len(old_others.y):  # otherwise the other labels are new, and have no earlier frequency
        p_value = max(p_value, _run_fisher_test(new_others, old_others, region))
    return p_value


def _run_fisher_test(first: _LeafRows, second: _LeafRows, region: np.ndarray) -> float:
    """Return Fisher's exact one-sided p-value that more of `first` than `second` is in `region`."""
    from scipy.stats import fisher_exact

    if not len(first.y) or not len(second.y):
        return 1.0
    # Each row of the table is scaled to Kish's effective sample size, sum(w)**2 / sum(w**2).
    table = [
        np.bincount(~region[leaf], weight, 2) * weight.sum() / np.square(weight).sum()
        for leaf, _, weight in (first, second)
    ]
    return float(fisher_exact(np.rint(table).astype(int), alternative="greater").pvalue)
