"""Adaptation of the replay networks to a non-stationary stream."""

import numpy as np
import pytest
import torch

from sklearn_cl import ECBRSClassifier


def test_extra_passes_detect_new_attack_within_few_batches():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(12_800, 8)), np.arange(12_800) % 2
    X[:, 0] += 9 * y
    burst = rng.normal(size=(100, 8)) + 6 * np.eye(8)[1]

    def compute_recall(seed, **params):
        model = ECBRSClassifier(random_state=seed, **params).fit(X, y)
        for new in np.split(burst[:24], 3):
            model.partial_fit(np.r_[X[:120], new], np.r_[y[:120], [1] * 8])
        return model.predict(burst[24:]).mean()

    # A single seed's recall ranges from 0.16 to 0.87, and is sensitive to rounding.
    assert np.mean([compute_recall(seed) for seed in range(6)]) > 0.3
    assert np.mean([compute_recall(seed, first_passes=1) for seed in range(6)]) < 0.1


def test_label_noise_does_not_trigger_extra_passes():
    rng = np.random.default_rng(0)
    model = ECBRSClassifier(random_state=0).fit(
        rng.normal(size=(12_800, 4)), rng.random(12_800) < 0.4
    )
    assert model.history_[-50:, "train_batch_count"] == [1] * 50


def test_concept_drift_is_learned_and_rare_attack_is_retained():
    rng = np.random.default_rng(0)
    X, rare = rng.normal(size=(62_000, 4)), rng.normal(size=(30, 4)) + np.array([-4, -4, 9, 0])
    y = np.r_[X[:45_000, 0], X[45_000:, 1]] > 1

    def fit_learner(**params):
        model = ECBRSClassifier(random_state=0, **params)
        model.fit(rare, [True] * 30, family=["rootkit"] * 30)
        return model.partial_fit(X[:60_000], y[:60_000])

    model = fit_learner()
    assert model.score(X[60_000:], y[60_000:]) > 0.97
    assert model.predict(rare).all()
    assert fit_learner(drift_audit=False).score(X[60_000:], y[60_000:]) < 0.97


@pytest.mark.parametrize(("n_columns", "deviation"), [(64, 0.35), (8, 0.35 / 4)])
def test_jitter_affects_half_of_attack_rows_and_not_buffer(n_columns, deviation):
    X, y = np.random.default_rng(0).normal(size=(600, n_columns)), np.arange(600) % 2
    model = ECBRSClassifier(first_passes=1, random_state=0).fit(X, y)
    rows = model.stored_rows(np.arange(600))
    noise = model._add_jitter(rows).X - rows.X
    is_jittered = noise.any(dim=1)
    assert not is_jittered[::2].any()
    assert is_jittered[1::2].float().mean() == pytest.approx(0.5, abs=0.1)
    assert noise[is_jittered].std() == pytest.approx(deviation, rel=0.1)
    assert torch.equal(model.stored_rows(np.arange(600)).X, rows.X)
