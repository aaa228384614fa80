"""Calibrated probabilities: the calibrator alone, and in each kind of classifier."""

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.base import clone
from sklearn.datasets import make_blobs, make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from skorch import NeuralNetClassifier

from sklearn_cl import AlarmClassifier, BufferedForestClassifier, ECBRSClassifier
from sklearn_cl._calibration.probabilities import ProbabilityCalibrator
from sklearn_cl.learners import MLP, BufferCollector, fit_from_buffer

X, y = make_classification(16_000, n_informative=8, weights=[0.99], flip_y=0.002, random_state=1)
TRAIN, TEST = slice(8000), slice(8000, None)
default_learners = pytest.mark.parametrize(
    "learner",
    [ECBRSClassifier(random_state=0), BufferedForestClassifier(n_estimators=40, random_state=0)],
    ids=lambda learner: type(learner).__name__,
)


def fit_calibrator(margins, labels, calibrator=None):
    calibrator = calibrator or ProbabilityCalibrator()
    for rows in np.array_split(np.arange(len(labels)), len(labels) // 128):
        weight = np.ones(len(rows))
        calibrator.update(np.c_[0 * weight, margins[rows]], labels[rows], weight)
        calibrator.count_labels(labels[rows], weight)
    return calibrator


def make_margins(slope, intercept):
    rng = np.random.default_rng(0)
    margins = rng.normal(-2, 2, 30_000)
    return margins, (rng.random(len(margins)) < expit(slope * margins + intercept)).astype(int)


@pytest.mark.parametrize(("slope", "intercept"), [(1, 0), (0.5, -1), (2, -0.5)])
def test_calibrator_recovers_platt_parameters(slope, intercept):
    calibration = fit_calibrator(*make_margins(slope, intercept)).get_calibration(np.arange(2))
    assert calibration.slope == pytest.approx(slope, rel=0.15)
    assert np.diff(calibration.intercepts).item() == pytest.approx(intercept, abs=0.2)


def test_calibrator_keeps_slope_after_burst_of_errors():
    calibrator = fit_calibrator(*make_margins(1, 0))
    fit_calibrator(np.full(128, -6.0), np.ones(128, dtype=int), calibrator)
    assert calibrator.get_calibration(np.arange(2)).slope > 0.9


@default_learners
@pytest.mark.parametrize("call_size", [8000, 2000, 250])
def test_log_loss_matches_gradient_boosting_on_rare_positives(learner, call_size):
    model = clone(learner)
    for rows in np.split(np.arange(8000), 8000 // call_size):
        model.partial_fit(X[rows], y[rows])
    probabilities = model.predict_proba(X[TEST])[:, 1]
    baseline = HistGradientBoostingClassifier(random_state=0).fit(X[TRAIN], y[TRAIN])
    assert probabilities.mean() == pytest.approx(y[TEST].mean(), rel=0.4)
    assert log_loss(y[TEST], probabilities) < log_loss(y[TEST], baseline.predict_proba(X[TEST]))


@default_learners
def test_calibration_leaves_attack_scores_and_alarms_unchanged(learner):
    calibrated, uncalibrated = (
        AlarmClassifier(clone(learner).set_params(calibrate=value), 0.01).fit(X[:3000], y[:3000])
        for value in (True, False)
    )
    assert calibrated.threshold_ == uncalibrated.threshold_
    np.testing.assert_array_equal(calibrated.predict(X[TEST]), uncalibrated.predict(X[TEST]))
    expected = uncalibrated.predict_proba(X[TEST])[:, 1]
    np.testing.assert_array_equal(calibrated.attack_scores(X[TEST]), expected)
    np.testing.assert_array_equal(calibrated.estimator_.attack_scores(X[TEST]), expected)
    assert log_loss(y[TEST], calibrated.predict_proba(X[TEST])) < log_loss(y[TEST], expected)


@default_learners
def test_calibration_keeps_rare_class_after_long_run_of_other_class(learner):
    centers = [[5, 5], [0, 0]]
    rows, labels = make_blobs([10, 30_000], centers=centers, shuffle=False, random_state=0)
    model = clone(learner)
    for indices in np.array_split(np.arange(len(labels)), 60):
        model.partial_fit(rows[indices], 1 - labels[indices])
    np.testing.assert_array_equal(model.predict(centers), [1, 0])


@pytest.mark.parametrize("weight", [None, torch.tensor([1.0, 9.0])])
def test_backbone_is_calibrated_unless_its_criterion_weights_classes(weight):
    net = NeuralNetClassifier(MLP, criterion__weight=weight, lr=0.1)
    model = ECBRSClassifier(backbone=net, random_state=0).fit(X[:2000], y[:2000])
    is_unchanged = np.array_equal(model.predict_proba(X[TEST])[:, 1], model.attack_scores(X[TEST]))
    assert is_unchanged == (weight is not None)


@default_learners
def test_fit_from_buffer_calibrates_to_stream_frequencies(learner):
    source = BufferCollector(buffer_size=1000, random_state=0).fit(X[TRAIN], y[TRAIN])
    model = fit_from_buffer(clone(learner), source)
    assert model.predict_proba(X[TEST])[:, 1].mean() == pytest.approx(y[TRAIN].mean(), rel=0.6)
