"""The nearest-neighbor detector, compared with its definition."""

import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_cl._utils.distances import MIN_STD
from sklearn_cl._utils.scaling import Compressor
from sklearn_cl.anomaly import NearestNeighborDetector


def make_traffic(n_rows, seed=0):
    X = np.random.default_rng(seed).lognormal([7, 2, 0], [2, 1, 0.1], (n_rows, 3))
    return np.column_stack([X, np.zeros(n_rows)])


@parametrize_with_checks([NearestNeighborDetector(random_state=0)])
def test_knn_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n_neighbors", [1, 3])
def test_knn_score_is_mean_distance_on_standardized_log_scale(n_neighbors):
    X, queries = make_traffic(300), make_traffic(50, seed=1) + 1
    compressor = Compressor.from_rows(X.astype(np.float32), reflect=False)
    logs = compressor.transform(np.r_[X, queries].astype(np.float32))
    stds = [np.unique(column).std(ddof=1) for column in logs[:300, :3].T]
    scaled = logs / np.r_[stds, MIN_STD]  # the last column is constant
    expected = np.sort(cdist(scaled[300:], scaled[:300]))[:, :n_neighbors].mean(axis=1)
    detector = NearestNeighborDetector(n_neighbors=n_neighbors).fit(X)
    np.testing.assert_allclose(detector.attack_scores(queries), expected, rtol=1e-4)


def test_knn_false_alarm_rate_holds_on_unseen_rows():
    detector = NearestNeighborDetector(contamination=0.05, random_state=0).fit(make_traffic(2000))
    assert 0.035 < np.mean(detector.predict(make_traffic(5000, seed=1)) == -1) < 0.065


def test_knn_pickled_size_is_bounded():
    detector, sizes = NearestNeighborDetector(n_references=100, buffer_size=200), []
    for day in range(12):
        sizes.append(len(pickle.dumps(detector.partial_fit(make_traffic(500, day)))))
    assert len(detector.references_) == 100
    assert sizes[-1] < 1.1 * sizes[2]


def test_approximate_search_is_exact_for_high_scores_and_bounds_the_rest():
    X, queries = make_traffic(2000), make_traffic(3000, seed=1)
    exact = NearestNeighborDetector(random_state=0).fit(X)
    approximate = (
        NearestNeighborDetector(exact_share=0.1, random_state=0).fit(X).attack_scores(queries)
    )
    expected, cutoff = exact.attack_scores(queries), np.quantile(exact.leave_one_out_scores_, 0.9)
    is_high = expected > cutoff
    np.testing.assert_allclose(approximate[is_high], expected[is_high], rtol=1e-5)
    assert (expected[~is_high] - 1e-5 <= approximate[~is_high]).all()
    assert approximate[~is_high].max() <= cutoff
