"""Results do not depend on a column's unit or offset."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification

from sklearn_cl import BufferedForestClassifier, ECBRSClassifier
from sklearn_cl._neural import StreamScaler
from sklearn_cl._utils.distances import LogScaler
from sklearn_cl._utils.scaling import CODE_BIT, Compressor, RangeScaler
from sklearn_cl.active import choose_rows
from sklearn_cl.anomaly import REPEN, NearestNeighborDetector, PCAReconstruction
from sklearn_cl.learners import SemiSupervisedClassifier
from sklearn_cl.persistence._migrations import _convert_thresholds
from sklearn_cl.preprocessing._field_encoding import SET_BIT_VALUE

X, y = make_classification(2000, n_features=10, n_informative=5, random_state=0)
AFFINE_MAPS = [(1e-3, 0), (1e-6, 0), (0.05, 48.85), (np.logspace(-6, 6, 10), 0)]
affine_maps = pytest.mark.parametrize(("factor", "offset"), AFFINE_MAPS)


def make_mixed_rows(row_count=3000):
    """Return a normal, a zero-inflated count, a rare flag, a constant and a late-varying column."""
    rng = np.random.default_rng(0)
    index = np.arange(row_count)
    counts = rng.lognormal(5, 2, row_count).round() * (rng.random(row_count) < 0.2)
    late = rng.integers(100, size=row_count) * (index >= 2500)
    normal = rng.integers(64, size=(4, row_count)).sum(axis=0)
    return np.c_[normal, counts, index % 701 == 700, 0 * index, late].astype(np.float32)


def fit_stream_scaler(rows, batch_size=50):
    scaler = StreamScaler(rows.shape[1:])
    for start in range(0, len(rows), batch_size):
        scaler.update(rows[start : start + batch_size])
    return scaler


@affine_maps
@pytest.mark.parametrize(
    "model", [ECBRSClassifier(random_state=0), BufferedForestClassifier(n_estimators=10)]
)
def test_classifier_accuracy_is_invariant(model, factor, offset):
    model = clone(model).set_params(random_state=0)
    expected, actual = (
        model.fit(rows[:1500], y[:1500]).predict(rows[1500:]) for rows in (X, X * factor + offset)
    )
    assert np.mean(actual == y[1500:]) == pytest.approx(np.mean(expected == y[1500:]), abs=0.02)
    assert np.mean(actual == expected) > 0.93  # rounding can change the splits, as a seed does


@affine_maps
@pytest.mark.parametrize(
    "detector", [NearestNeighborDetector(), PCAReconstruction(), REPEN(n_epochs=1)]
)
def test_detector_scores_are_invariant(detector, factor, offset):
    detector = clone(detector).set_params(random_state=0)
    expected, actual = (
        detector.fit(rows[:500]).attack_scores(rows[500:700]) for rows in (X, X * factor + offset)
    )
    np.testing.assert_allclose(actual, expected, rtol=0.05, atol=0.05 * expected.std())


def test_semi_supervised_probabilities_are_invariant():
    labels = np.where(np.arange(600) < 100, y[:600], -1)
    expected, actual = (
        SemiSupervisedClassifier(random_state=0).fit(rows[:600], labels).predict_proba(rows[600:])
        for rows in (X, X * 2.0**-20)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_chosen_rows_are_invariant():
    rows, probability = X[:300] * np.logspace(-3, 3, 10), np.full(300, 0.5)
    expected = choose_rows(X[:300], probability, n_rows=10, random_state=0)
    np.testing.assert_equal(choose_rows(rows, probability, n_rows=10, random_state=0), expected)


@pytest.mark.parametrize(("factor", "offset"), [(2.0**-30, 0), (2.0**30, 0), (0.25, -4096)])
@pytest.mark.parametrize(
    "fit_scaler",
    [
        LogScaler,
        RangeScaler,
        fit_stream_scaler,
        lambda rows: LogScaler(rows[:1]),
        lambda rows: RangeScaler(rows[2:], RangeScaler(rows[:2])),
        lambda rows: fit_stream_scaler(rows[:40], batch_size=1),
    ],
)
def test_scalers_are_invariant_on_degenerate_columns(fit_scaler, factor, offset):
    original = make_mixed_rows()
    expected, actual = (
        fit_scaler(rows).transform(rows) for rows in (original, original * factor + offset)
    )
    np.testing.assert_allclose(actual, expected, atol=2e-3)


def test_compression_is_logarithmic_for_heavy_tails_and_nearly_linear_otherwise():
    rows = make_mixed_rows()
    compressed = Compressor.from_rows(rows).transform(rows)
    is_positive = rows[:, 1] > 0
    assert np.corrcoef(compressed[:, 0], rows[:, 0])[0, 1] > 0.99
    assert np.corrcoef(compressed[is_positive, 1], np.log(rows[is_positive, 1]))[0, 1] > 0.98


def test_log_scaler_weight_does_not_depend_on_zero_inflation():
    rows = np.zeros((1000, 2), dtype=np.float32)
    rows[:, 0], rows[:20, 1] = np.arange(1000) % 20, np.arange(20)
    ranges = np.ptp(LogScaler(rows).transform(rows), axis=0)
    assert ranges[1] == pytest.approx(ranges[0], rel=0.02)


def test_log_scaler_does_not_magnify_jitter_near_the_maximum():
    rows = 0.5 - np.random.default_rng(0).lognormal(-6, 2, (1000, 1)).astype(np.float32)
    scaled = LogScaler(rows).transform(rows)
    assert np.ptp(scaled[rows > np.median(rows)]) < 0.1


def test_code_bits_keep_their_small_weight():
    rows = np.array([[0, 0], [SET_BIT_VALUE, 1]], dtype=np.float32)
    assert CODE_BIT == SET_BIT_VALUE
    np.testing.assert_allclose(Compressor.from_rows(rows).transform(rows), np.log1p(rows), 1e-6)


def test_extreme_values_stay_finite():
    rows = make_mixed_rows() * np.float32(1e-20)
    assert np.isfinite(Compressor.from_rows(rows).transform(np.full(5, 3e38, np.float32))).all()


def test_identical_first_rows_do_not_end_the_warmup():
    rows = make_mixed_rows()
    expected = fit_stream_scaler(rows).compressor
    scaler = fit_stream_scaler(np.concatenate([rows[:1].repeat(5000, axis=0), rows]))
    assert scaler.warmup_rows is None
    np.testing.assert_array_equal(scaler.compressor.unit, expected.unit)


def test_stream_scaler_refits_when_constant_column_varies():
    rows = make_mixed_rows()
    scaler = fit_stream_scaler(rows[:2500])
    previous_count = scaler.n_rows_applied
    scaler.update(rows[2500:2550])
    assert scaler.n_rows_applied > previous_count
    assert scaler.transform(rows[2500:])[:, 4].std() > 0.5


def test_migrated_thresholds_split_as_the_compressed_ones_did():
    values = np.float32([-1e30, -2.5, -1e-3, 0, 1e-9, 0.125, 1, 48.85, 1e6, 1e15])
    values = np.r_[values, np.nextafter(values, np.inf), np.nextafter(values, -np.inf)]
    compressed = np.copysign(np.log(np.abs(values) + 1), values)
    state = {"threshold": compressed.astype(np.float64)}
    _convert_thresholds(state)
    np.testing.assert_array_equal(
        values[:, None] <= state["threshold"], compressed[:, None] <= compressed
    )
