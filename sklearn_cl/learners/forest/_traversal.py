"""Tree traversal with scikit-learn's compiled ``Tree.apply``.

scikit-learn has no public way to build a tree from arrays. Only this module relies on its pickle
format, and it copies all release-dependent fields from a stump that it fits at run time.
"""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

ApplyFunction = Callable[[np.ndarray], np.ndarray]


def make_apply_function(
    children: np.ndarray, feature: np.ndarray, threshold: np.ndarray
) -> ApplyFunction:
    """Return a function from float32 rows to the indices of the leaves that they reach."""
    constructor, arguments, stump = _get_reduced_stump()
    # Every node starts as a numeric split, with this release's values in any other fields.
    nodes = stump["nodes"][:1].repeat(len(feature))
    nodes["left_child"], nodes["right_child"] = children.T
    nodes["feature"], nodes["threshold"] = feature, threshold
    unused_values = np.zeros((len(nodes), *stump["values"].shape[1:]))

    tree = constructor(*arguments)
    tree.__setstate__(stump | {"node_count": len(nodes), "nodes": nodes, "values": unused_values})
    return tree.apply


def is_sklearn_tree_imported() -> bool:
    """Return whether ``sklearn.tree`` is loaded. Importing it takes most of a second."""
    return "sklearn.tree" in sys.modules


@cache
def _get_reduced_stump() -> tuple[Any, ...]:
    from sklearn.tree import DecisionTreeClassifier

    stump = DecisionTreeClassifier(random_state=0).fit([[0], [1]], [0, 1])
    constructor, arguments, state = stump.tree_.__reduce__()
    return constructor, arguments, state | {"nodes": state["nodes"].copy()}
