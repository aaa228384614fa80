"""Decision trees as NumPy arrays."""

from collections import deque
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import entr

from ..._utils.labels import MAX_LABELS
from ..._utils.state import declare_state
from ._traversal import ApplyFunction, make_apply_function

LEAF = -1  # the child index of a leaf node


@declare_state("children", "feature", "threshold", "n_labels", "vote_positions", "vote_values")
@dataclass(eq=False)
class Tree:
    """The splits and leaves of a fitted tree.

    Parameters
    ----------
    children : ndarray of shape (n_nodes, 2)
        Each node's left and right child, which come after it, or -1 at a leaf.
    feature, threshold : ndarray of shape (n_nodes,)
        A row goes left where ``row[feature] <= threshold``. Thresholds are in the raw units.
    votes : ndarray of shape (n_nodes, n_labels)
        A leaf's votes for each label index. A new leaf's votes sum to 1.
    """

    children: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    votes: np.ndarray

    def __post_init__(self) -> None:
        # The compiled traversal does not check bounds, and these arrays may come from a corrupt
        # file.
        self.children = self.children.astype(np.int32, copy=False)
        self.feature = self.feature.astype(np.int32, copy=False)
        n_nodes, split_nodes = len(self.children), self.split_nodes
        has_valid_children = (self.children[split_nodes] > split_nodes[:, None]) & (
            self.children[split_nodes] < n_nodes
        )
        has_equal_lengths = (
            len(self.feature) == len(self.threshold) == len(self.votes) == n_nodes > 0
        )
        if not (
            has_equal_lengths
            and has_valid_children.all()
            and (self.feature[split_nodes] >= 0).all()
        ):
            raise ValueError(
                "The nodes do not form a tree: the arrays must have one nonzero length, each "
                "split's children must follow it, and its feature must be >= 0."
            )
        self.votes[split_nodes] = 0
        self.width = int(self.feature[split_nodes].max(initial=0)) + 1

    @classmethod
    def from_fitted(cls, model: Any, columns: np.ndarray, n_labels: int) -> Self:
        """Copy a scikit-learn tree, fitted on some `columns` and on labels below `n_labels`."""
        tree = model.tree_
        votes = np.zeros((tree.node_count, n_labels))
        votes[:, model.classes_] = tree.value[:, 0]
        children = np.column_stack([tree.children_left, tree.children_right])
        return cls(children, columns.take(tree.feature, mode="clip"), tree.threshold.copy(), votes)

    @property
    def split_nodes(self) -> np.ndarray:
        """The indices of the internal nodes."""
        return np.flatnonzero(self.children[:, 0] != LEAF)

    def find_leaves(self, X: np.ndarray) -> np.ndarray:
        """Return the leaf that each float32 row reaches."""
        _check_width(X, self.width)
        return self._apply_function(X)

    def compute_importances(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return each column's total decrease in the entropy of `y` over its splits."""
        counts, split_nodes = np.zeros(self.votes.shape), self.split_nodes
        np.add.at(counts, (self.find_leaves(X), y), weights)
        for node in split_nodes[::-1]:
            counts[node] = counts[self.children[node]].sum(axis=0)
        entropy = entr(counts).sum(axis=1) - entr(counts.sum(axis=1))
        gains = entropy[split_nodes] - entropy[self.children[split_nodes]].sum(axis=1)
        return np.bincount(self.feature[split_nodes], gains.clip(min=0), minlength=X.shape[1])

    @cached_property
    def _apply_function(self) -> ApplyFunction:
        return make_apply_function(self.children, self.feature, self.threshold)

    def __getstate__(self) -> dict[str, Any]:
        indices = np.flatnonzero(self.votes)  # most leaves vote for a single label
        return {
            "children": _downcast_integers(self.children),
            "feature": _downcast_integers(self.feature),
            "threshold": self.threshold,
            "n_labels": self.votes.shape[1],
            "vote_positions": _downcast_integers(indices),
            "vote_values": self.votes.take(indices),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if not (0 < state["n_labels"] <= MAX_LABELS and np.isfinite(state["vote_values"]).all()):
            raise ValueError(
                f"Invalid tree: n_labels must be in [1, {MAX_LABELS}], and vote_values finite."
            )
        votes = np.zeros((len(state["children"]), state["n_labels"]))
        votes.put(state["vote_positions"], state["vote_values"])
        Tree.__init__(self, state["children"], state["feature"], state["threshold"], votes)


class MergedTrees:
    """Trees merged into one, so that a single compiled call traverses them all.

    The rows' columns are stacked below one column per tree, which holds that tree's index. Tree t
    reads this table at an offset of t columns: routing nodes split on the index and lead to its
    root, and its feature indices are reduced by t. No row is copied per tree.

    Attributes
    ----------
    roots : ndarray of shape (n_trees,)
        The index of each tree's first node.
    votes : ndarray of shape (n_nodes, n_labels)
        The votes of all nodes.
    """

    def __init__(self, trees: list[Tree]) -> None:
        self.n_trees, self.width = len(trees), max(tree.width for tree in trees)
        # The routing nodes form a heap, in which node i has the children 2i + 1 and 2i + 2.
        depth = (self.n_trees - 1).bit_length()
        n_routing_nodes, sizes = 2**depth - 1, [len(tree.children) for tree in trees]
        self.roots = n_routing_nodes + np.cumsum([0, *sizes[:-1]])
        heap = np.concatenate([np.arange(n_routing_nodes), np.resize(self.roots, 2**depth)])
        routing_thresholds = [
            (i + 0.5) * 2 ** (depth - d) - 0.5 for d in range(depth) for i in range(2**d)
        ]

        children = np.concatenate([tree.children for tree in trees])
        children += (children != LEAF) * self.roots.astype(np.int32).repeat(sizes)[:, None]
        feature = np.concatenate([tree.feature for tree in trees])
        feature += np.arange(self.n_trees, 0, -1, dtype=np.int32).repeat(sizes)
        routing_votes = np.zeros((n_routing_nodes, trees[0].votes.shape[1]))
        self.children = np.concatenate([heap[1:].reshape(-1, 2), children])
        self.feature = np.concatenate([np.zeros(n_routing_nodes, dtype=np.int32), feature])
        self.threshold = np.concatenate([routing_thresholds, *(tree.threshold for tree in trees)])
        self.votes = np.concatenate([routing_votes, *(tree.votes for tree in trees)])

    def find_leaves(self, X: np.ndarray) -> np.ndarray:
        """Return the leaf indices of float32 rows, with shape (n_trees, n_rows)."""
        return self._apply_function(self._build_table(X)[0]).reshape(-1, len(X))

    def find_leaves_numpy(self, X: np.ndarray) -> np.ndarray:
        """Return :meth:`find_leaves` without the compiled traversal, several times more slowly."""
        table, nodes = self._build_table(X)[0], self.roots.repeat(len(X))
        active = np.arange(len(nodes))
        while len(active := active[self.children[nodes[active], 0] != LEAF]):
            active_nodes = nodes[active]
            goes_right = table[active, self.feature[active_nodes]] > self.threshold[active_nodes]
            nodes[active] = self.children[active_nodes, goes_right.view(np.int8)]
        return nodes.reshape(-1, len(X))

    def make_row_apply_function(self) -> ApplyFunction:
        """Return a function from one float32 row to its leaf in each tree. It is thread-safe."""
        apply_trees, width = self._apply_function, self.width
        idle_tables: deque[tuple[np.ndarray, np.ndarray]] = deque()  # pop and append are atomic

        def find_row_leaves(row: np.ndarray) -> np.ndarray:
            try:
                table, column = idle_tables.pop()
            except IndexError:  # the first call, or other threads hold all tables
                table, columns = self._build_table(np.zeros((1, width)))
                column = columns[:, 0]
            column[:] = row[:width]
            leaves = apply_trees(table)
            idle_tables.append((table, column))
            return leaves

        return find_row_leaves

    def _build_table(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the table with one row per (tree, row) pair, and a view of its feature columns."""
        _check_width(X, self.width)
        n_trees, n_columns = self.n_trees, self.n_trees + self.width
        storage = np.empty((n_columns + n_trees, len(X)), dtype=np.float32)
        storage[:n_trees] = np.arange(n_trees)[:, None]
        storage[n_trees:n_columns] = X[:, : self.width].T
        shape, strides = (n_trees * len(X), n_columns), storage.strides[::-1]
        return np.ndarray(shape, np.float32, storage, strides=strides), storage[n_trees:n_columns]

    @cached_property
    def _apply_function(self) -> ApplyFunction:
        return make_apply_function(self.children, self.feature, self.threshold)


def flatten_rows(X: np.ndarray) -> np.ndarray:
    """Return rows of any shape as the two-dimensional float32 array that trees take."""
    return X.reshape(len(X), -1).astype(np.float32, copy=False)


def _downcast_integers(values: np.ndarray) -> np.ndarray:
    """Return integers in the smallest signed type that holds them."""
    return values.astype(np.min_scalar_type(-1 - np.abs(values).max(initial=1)))


def _check_width(X: np.ndarray, width: int) -> None:
    if X.shape[1] < width:
        raise ValueError(f"A tree splits on column {width - 1}, but X has {X.shape[1]} columns.")
