from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import sqrtm

from sklearn_cl.evaluation import otdd

pytest.importorskip("ot")


@pytest.mark.parametrize("label_distance", ["gaussian", "exact"])
@pytest.mark.parametrize("shape", [(200, 3), (12, 3, 8, 8)])
def test_otdd_of_translation_matches_closed_form_for_any_class_names(label_distance, shape):
    rng = np.random.default_rng(0)
    X, y, shift = rng.normal(size=shape), np.arange(shape[0]) % 3, rng.normal(size=shape[1:])
    renamed = np.array(["c", "a", "b"])[y]
    distance = otdd(X, y, (X + shift)[::-1], renamed[::-1], label_distance=label_distance)
    assert distance == pytest.approx(np.sqrt(2 * np.sum(shift**2)))


def test_otdd_of_scaling_matches_closed_form():
    X, y = np.random.default_rng(0).normal(2, 1, size=(100, 3)), np.zeros(100)
    assert otdd(X, y, 3 * X, y) == pytest.approx(np.sqrt(2 * 2**2 * np.mean(np.sum(X**2, axis=1))))


@pytest.mark.parametrize("seed", range(3))
def test_otdd_matches_brute_force_assignment(seed):
    (A, B), y = np.random.default_rng(seed).normal(size=(2, 6, 2)), np.arange(6) % 2

    def compute_label_cost(a, b):
        S, T = np.cov(a.T, bias=True), np.cov(b.T, bias=True)
        root = sqrtm(sqrtm(S) @ T @ sqrtm(S)).real
        return np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(S + T - 2 * root)

    label_costs = np.array(
        [[compute_label_cost(A[y == i], B[y == j]) for j in (0, 1)] for i in (0, 1)]
    )
    cost = np.sum((A[:, None] - B) ** 2, axis=2) + label_costs[y][:, y]
    min_cost = min(cost[range(6), order].mean() for order in permutations(range(6)))
    assert otdd(A, y, B, y) == pytest.approx(np.sqrt(min_cost))
    assert otdd(B, y, A, y) == pytest.approx(np.sqrt(min_cost))


def test_subsampled_otdd_is_zero_only_for_identical_labels():
    X = np.random.default_rng(0).normal(size=(1000, 2))
    y, other = X.T > 0
    assert otdd(X, y, X, y, max_rows=100) == pytest.approx(0, abs=1e-6)
    assert otdd(X, y, X, other, max_rows=100) > 1


def test_otdd_rejects_mismatched_features():
    X, y = pd.DataFrame(np.eye(3), columns=list("abc")), [0, 0, 1]
    for other in (X[["a", "b"]].to_numpy(), X[["c", "b", "a"]]):
        with pytest.raises(ValueError, match="same features"):
            otdd(X, y, other, y)
