"""The trees of a streaming forest, and their vote."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from ..._utils.arrays import map_blocks, split_blocks
from ..._utils.state import declare_state
from ._traversal import is_sklearn_tree_imported
from ._tree import MergedTrees, Tree, flatten_rows

MERGED_MAX_ROWS = 128  # up to this many rows, one traversal of the merged trees is fastest
NUMPY_MAX_ROWS = 10_000  # traversing this many rows in NumPy costs less than importing sklearn.tree
UNSORTED_MAX_ROWS = 4096  # with more rows, sorting them first is faster
SORT_BLOCK_ROWS = 300_000  # maximum rows sorted at a time
N_SORT_KEY_TREES = 6  # trees whose leaf indices form a row's sort key
CHECKSUM_MODULUS = 16_381  # the number of distinct row checksums in a sort key
BLOCK_ROWS = 8192  # rows per block, so that a block fits in the CPU cache

PENALTY = 0.3  # an error multiplies a leaf's weight by this
LEAD = 1.5  # of the leaves that were right about a row, over those that were wrong
LEAST_WEIGHT = 1e-4


@declare_state("trees")
class Ensemble:
    """Trees, newest first, whose leaves vote.

    A leaf's votes add up to its *weight*, which is 1 until the leaf misclassifies a row.

    Parameters
    ----------
    trees : list of Tree
        They must have the same number of labels.
    """

    def __init__(self, trees: list[Tree]) -> None:
        if len(label_counts := {tree.votes.shape[1] for tree in trees}) != 1:
            raise ValueError(f"All trees must have the same n_labels; got {sorted(label_counts)}.")
        self.trees = trees
        self.n_labels = trees[0].votes.shape[1]
        self._n_rows_predicted = 0
        self._merged = MergedTrees(trees)
        for tree, root in zip(trees, self._merged.roots.tolist(), strict=True):
            tree.votes = self._merged.votes[root : root + len(tree.votes)]  # one copy to update
        self._weights = _sum_columns(self._merged.votes)

    def predict_proba(self, X: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
        """Return each row's fraction of the votes for each label index."""
        self._n_rows_predicted += max(len(X), MERGED_MAX_ROWS)
        if self._n_rows_predicted <= NUMPY_MAX_ROWS and not is_sklearn_tree_imported():
            votes = map_blocks(self._sum_votes_numpy, X, 4 * MERGED_MAX_ROWS)
        elif len(X) <= MERGED_MAX_ROWS:
            votes = self._sum_votes(self._merged.find_leaves(flatten_rows(X)))
        elif len(X) <= UNSORTED_MAX_ROWS:
            votes = self._sum_votes_per_tree(flatten_rows(X))
        else:
            size = min(SORT_BLOCK_ROWS, math.ceil(len(X) / effective_n_jobs(n_jobs)))
            jobs = map(delayed(self._sum_votes_sorted), split_blocks(X, size))
            votes = np.concatenate(Parallel(n_jobs, require="sharedmem")(jobs))
        return votes / _sum_columns(votes)[:, None]

    def make_row_function(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function that computes `predict_proba` for a single flat row."""
        find_leaves, votes = self._merged.make_row_apply_function(), self._merged.votes

        def predict_row(row: np.ndarray) -> np.ndarray:
            totals = np.add.reduce(votes.take(find_leaves(row), axis=0))
            return totals / sum(totals.tolist())

        return predict_row

    def compute_errors(self, X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's 1 - P(label), and how many trees give its label most of their vote."""
        errors, n_correct_trees = np.ones(len(y)), np.zeros(len(y), dtype=int)
        for rows in split_blocks((y < self.n_labels).nonzero()[0], MERGED_MAX_ROWS):
            leaves = self._merged.find_leaves(flatten_rows(X[rows]))
            weights = self._weights.take(leaves)
            label_votes = self._merged.votes.take(leaves * self.n_labels + y[rows])
            errors[rows] = 1 - label_votes.sum(axis=0) / weights.sum(axis=0)
            n_correct_trees[rows] = (2 * label_votes > weights).sum(axis=0)
        return errors, n_correct_trees

    def reweigh(self, X: np.ndarray, y: np.ndarray) -> None:
        """For each row in turn, move weight from the leaves that get it wrong to the others.

        This is Freund and Schapire's Hedge among the leaves that a row reaches, so it changes
        nothing for rows that reach others. The leaves that are right always end up in the lead.
        """
        votes, reached = self._merged.votes, self._merged.find_leaves(flatten_rows(X))
        for leaves, label in zip(reached.T, y.tolist(), strict=True):
            before = self._weights[leaves]
            share = votes[leaves, label] / before
            weights = before * PENALTY ** (1 - share)
            weights = np.minimum(weights * before.sum() / weights.sum(), 1)
            is_wrong = share <= 0.5
            right, wrong = weights[~is_wrong].sum(), weights[is_wrong].sum()
            if 0 < right < LEAD * wrong:
                weights[is_wrong] *= right / (LEAD * wrong)
            votes[leaves] *= (np.maximum(weights, LEAST_WEIGHT) / before)[:, None]
            self._weights[leaves] = _sum_columns(votes[leaves])

    def _sum_votes(self, leaves: np.ndarray) -> np.ndarray:
        return self._merged.votes.take(leaves, axis=0).sum(axis=0)

    def _sum_votes_numpy(self, X: np.ndarray) -> np.ndarray:
        return self._sum_votes(self._merged.find_leaves_numpy(flatten_rows(X)))

    def _sum_votes_per_tree(self, rows: np.ndarray) -> np.ndarray:
        votes = np.zeros((len(rows), self.n_labels))
        for tree in self.trees:
            votes += tree.votes.take(tree.find_leaves(rows), axis=0, mode="clip")
        return votes

    def _sum_votes_sorted(self, X: np.ndarray) -> np.ndarray:
        """Sum the votes with similar rows adjacent, which improves CPU branch prediction."""
        keys = map_blocks(self._compute_sort_keys, X, BLOCK_ROWS)
        votes = np.empty((len(X), self.n_labels))
        for indices in split_blocks(keys.argsort(), BLOCK_ROWS):
            rows = X.take(indices, axis=0).reshape(len(indices), -1)
            is_new = np.r_[True, (rows[1:] != rows[:-1]).any(axis=1)]
            distinct_votes = self._sum_votes_per_tree(rows[is_new])
            votes[indices] = distinct_votes[is_new.cumsum() - 1]
        return votes

    def _compute_sort_keys(self, X: np.ndarray) -> np.ndarray:
        """Return keys from the rows' leaves in a few trees. Only equal rows are likely to tie."""
        rows = flatten_rows(X)
        keys = np.zeros(len(rows), dtype=np.int64)
        for tree in self.trees[:N_SORT_KEY_TREES]:
            # An overflow only shuffles groups.
            keys = keys * len(tree.votes) + tree.find_leaves(rows)
        checksums = np.einsum("ij->i", rows).view(np.int32) % CHECKSUM_MODULUS
        return keys * CHECKSUM_MODULUS + checksums

    def __getstate__(self) -> dict[str, Any]:
        return {"trees": self.trees}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Ensemble.__init__(self, state["trees"])


def _sum_columns(votes: np.ndarray) -> np.ndarray:
    """Return ``votes.sum(axis=1)``, computed by column, which is much faster for a short axis."""
    return sum(votes.T[1:], votes[:, 0].copy())
