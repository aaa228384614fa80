"""Checks that probabilities are calibrated, and independent of the columns' units."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import log_loss, recall_score

from ._support import clone_with_params


def _make_overlapping_rows(n_rows: int, positive_rate: float) -> tuple[np.ndarray, np.ndarray]:
    """Return two Gaussian classes whose means are about two standard deviations apart."""
    rng = np.random.default_rng(0)
    y = (rng.random(n_rows) < positive_rate).astype(int)
    return rng.normal(size=(n_rows, 5)) + y[:, None], y


def check_probabilities_match_class_frequencies(learner: Any) -> None:
    X, y = _make_overlapping_rows(8000, positive_rate=0.05)
    if not learner.fit(X[:4000], y[:4000])._is_calibrated:
        return  # calibrate=False, or a custom loss
    probabilities = learner.predict_proba(X[4000:])[:, 1]
    positive_rate = y[4000:].mean()
    np.testing.assert_allclose(probabilities.mean(), positive_rate, rtol=0.35)
    assert log_loss(y[4000:], probabilities) < 0.8 * log_loss(y[4000:], [positive_rate] * 4000)


def check_balanced_class_weight_balances_recall(learner: Any) -> None:
    X, y = _make_overlapping_rows(8000, positive_rate=0.1)
    model = clone_with_params(learner, class_weight="balanced").fit(X[:4000], y[:4000])
    if not model._is_calibrated:
        return
    recalls = recall_score(y[4000:], model.predict(X[4000:]), average=None)
    assert np.ptp(recalls) < 0.15, f"The classes' recalls are {recalls}."


def check_unit_and_offset_invariance(learner: Any) -> None:
    X, y = _make_overlapping_rows(1500, positive_rate=0.5)
    converted = X * [1e-6, 1e-3, 0.05, 1e6, 1] + [0, 0, 48.85, 0, -1000]
    expected, actual = (
        clone(learner).fit(rows[:1000], y[:1000]).score(rows[1000:], y[1000:])
        for rows in (X, converted)
    )
    np.testing.assert_allclose(actual, expected, atol=0.03)
