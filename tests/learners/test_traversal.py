"""Tree traversal relies on scikit-learn's pickle format, so it is checked on every release."""

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from sklearn_cl.learners.forest._traversal import make_apply_function


def test_apply_function_matches_sklearn_leaves():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 7)).astype(np.float32)
    model = DecisionTreeClassifier(random_state=0).fit(X[:300], rng.integers(3, size=300))
    tree = model.tree_
    children = np.c_[tree.children_left, tree.children_right]

    leaves = make_apply_function(children, tree.feature, tree.threshold)(X)

    assert len(set(leaves)) > 50
    assert leaves.tolist() == model.apply(X).tolist()
