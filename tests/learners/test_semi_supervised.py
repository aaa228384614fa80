"""Unit tests of SemiSupervisedClassifier. tests/monitor covers its use in the Monitor."""

import numpy as np
import pytest

from sklearn_cl.learners import SemiSupervisedClassifier


def make_benign_rows(n_rows, seed):
    return np.random.default_rng(seed).lognormal(3, 1, (n_rows, 4))


def make_benign_labels(rows):
    return np.zeros(len(rows), dtype=int)


def make_fitted_model():
    initial_rows = make_benign_rows(600, 0)
    return SemiSupervisedClassifier(false_alarm_rate=0.02, random_state=0).fit(
        initial_rows, make_benign_labels(initial_rows)
    )


@pytest.mark.parametrize("label", [0, -1])
def test_false_alarm_rate_meets_target_on_new_benign_rows(label):
    rates = []
    for seed in range(8):
        model = SemiSupervisedClassifier(false_alarm_rate=0.02, random_state=seed)
        model.fit(make_benign_rows(3600, seed), np.full(3600, label))
        rates.append(
            np.mean(model.attack_scores(make_benign_rows(5000, 100 + seed)) > model.threshold_)
        )
    assert np.mean(rates) == pytest.approx(0.02, abs=0.005)


def test_single_row_labels_give_same_threshold_as_batch():
    later_rows, model = make_benign_rows(1200, 1), make_fitted_model()
    for row in later_rows:
        model.store([row], [0])
    assert (
        model.refit().threshold_
        == make_fitted_model().partial_fit(later_rows, make_benign_labels(later_rows)).threshold_
    )


def test_labels_with_selection_bias_do_not_change_lowest_rate():
    model, later_rows = make_fitted_model(), make_benign_rows(20_000, 1)
    alarms = later_rows[model.attack_scores(later_rows) > model.threshold_][:150]
    before = model.lowest_rate_
    assert model.partial_fit(alarms, make_benign_labels(alarms)).lowest_rate_ == before
    assert model.partial_fit(later_rows[:150], make_benign_labels(alarms)).lowest_rate_ < before


def test_positional_numeric_family_raises():
    X, model = make_benign_rows(100, 0), SemiSupervisedClassifier()
    with pytest.raises(ValueError, match=r"sample_weight=.*family="):
        model.fit(X, make_benign_labels(X), np.full(100, 2))
    with pytest.raises(ValueError, match=r"sample_weight=.*family="):
        model.partial_fit(X, make_benign_labels(X), None, np.full(100, 2))


def test_zero_weight_call_leaves_model_unchanged():
    X, model = make_benign_rows(100, 1), make_fitted_model()
    assert (
        model.partial_fit(X, make_benign_labels(X), sample_weight=np.zeros(100)).n_samples_seen_
        == 600
    )
