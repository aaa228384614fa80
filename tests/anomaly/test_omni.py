"""OmniAnomaly's windows, context and adaptive threshold."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_cl.anomaly import OmniAnomaly

WAVES = np.sin(np.arange(900)[:, None] / 5 + [0, 1, 2])


def make_short_fit_model(**params):
    return OmniAnomaly(**{"n_epochs": 1, "steps_per_epoch": 1, "random_state": 0, **params})


def fit_wave_model(seed):
    return make_short_fit_model(
        window=6, hidden_size=16, steps_per_epoch=400, learning_rate=0.01, random_state=seed
    ).fit(WAVES[:600])


@pytest.fixture(scope="module")
def model():
    return fit_wave_model(0)


def test_scores_with_context_match_whole_series(model):
    whole = model.score_samples(WAVES)
    for split_index in (0, 2, 5, 700, 899):
        assert_allclose(
            model.score_samples(WAVES[split_index:], WAVES[:split_index]),
            whole[split_index:],
            atol=1e-3,
        )
    assert_array_equal(model.score_samples(WAVES), whole)
    assert_array_equal(model.predict(WAVES[700:], context=WAVES[:700]), model.predict(WAVES)[700:])


def test_predict_adapts_threshold_after_level_shift(model):
    model = copy.deepcopy(model).set_params(patience=100)
    series = WAVES.copy()
    series[200:, 0] += 3
    series[800, 1] += 40
    flagged = model.predict(series) == -1
    assert flagged[200:295].all()
    assert flagged[800]
    # One seed's rate ranges from 0 to 0.3, and is sensitive to rounding.
    models = [model, *(fit_wave_model(seed).set_params(patience=100) for seed in (1, 2))]
    assert np.median([np.mean(each.predict(series)[450:800] == -1) for each in models]) < 0.05
    assert_array_equal(model.predict(series[500:], context=series[:500]) == -1, flagged[500:])
    assert_array_equal(model.predict(series[:350]) == -1, flagged[:350])  # no lookahead
    assert (model.set_params(patience=None).predict(series[200:]) == -1).all()


def test_changed_row_affects_one_window_of_scores(model):
    changed = WAVES.copy()
    changed[700, 2] += 3
    changed_indices = np.flatnonzero(model.score_samples(changed) != model.score_samples(WAVES))
    assert changed_indices.tolist() == list(range(700, 706))
    feature_scores = model.score_features(changed)
    assert_allclose(feature_scores.sum(axis=1), model.score_samples(changed))
    assert feature_scores[700].argmin() == 2


def test_shuffled_rows_have_low_likelihood(model):
    shuffled = np.random.default_rng(0).permutation(WAVES)
    in_order, out_of_order = model.score_samples(WAVES), model.score_samples(shuffled)
    assert np.median(out_of_order) < np.quantile(in_order, 0.05)


@pytest.mark.parametrize("window", [1, 4, 100])
def test_buffer_stores_windows_of_one_continuous_series(window):
    X = pd.DataFrame({"step": np.arange(9.0)})
    model = (
        make_short_fit_model(window=window, hidden_size=4, n_flows=0).fit(X[:5]).partial_fit(X[5:])
    )
    expected = [[max(end - lag, 0) for lag in range(window)][::-1] for end in range(9)]
    assert model.buffer_.X[..., 0].tolist() == expected
    assert np.isfinite(model.score_samples(X[7:], context=X[:7])).all()


def test_windows_exclude_known_anomalies():
    X = np.array([[99], [1], [2], [99], [99], [3]])
    model = (
        make_short_fit_model(window=3, hidden_size=4)
        .fit(X, X.ravel() == 99)
        .partial_fit([[99]], [1])
    )
    assert model.buffer_.X.max() == 3


def test_fit_with_paper_sizes_gives_finite_scores():
    model = make_short_fit_model(
        window=100, hidden_size=500, n_flows=20, min_std=1e-4, batch_size=1
    )
    assert np.isfinite(model.fit(WAVES[:3]).reference_scores_).all()
