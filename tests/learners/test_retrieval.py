"""MIR and PAPA against their definitions."""

import copy

import numpy as np
import pytest
import torch
from sklearn.mixture import GaussianMixture
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from sklearn_cl import MIRClassifier, PAPAClassifier, ReplayClassifier
from sklearn_cl.learners.neural import _step_mixture
from sklearn_cl.learners.neural._step_mixture import StepMixture

SMALL_MODEL_PARAMS = {
    "hidden_layer_sizes": (6,),
    "batch_size": 16,
    "replay_size": 8,
    "first_passes": 1,
    "random_state": 0,
}


def make_rows(n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 3)).astype(np.float32)
    return X, (X[:, 0] * X[:, 1] > 0).astype(np.int64)


def assert_retrieves_most_interfered(model, rows, step):
    """Score the same candidates one by one, on a copy of the module that has taken `step`."""
    candidates = model.as_rows(*copy.deepcopy(model.buffer_).draw(32))
    module = model.backbone_.module_
    updated_module = copy.deepcopy(module)
    vector_to_parameters(
        parameters_to_vector(module.parameters()) + step, updated_module.parameters()
    )
    interference = [
        (
            cross_entropy(updated_module(x[None]), y[None])
            - cross_entropy(module(x[None]), y[None])
        ).item()
        for x, y in zip(*candidates, strict=True)
    ]
    expected = np.argsort(interference)[-8:]
    X, y = model.set_params(candidate_ratio=4).retrieve(rows)
    assert sorted(zip(X.tolist(), y.tolist(), strict=True)) == sorted(
        zip(candidates.X[expected].tolist(), candidates.y[expected].tolist(), strict=True)
    )


def test_mir_retrieves_rows_most_interfered_by_gradient_step():
    X, y = make_rows(100)
    model = MIRClassifier(learning_rate=0.1, **SMALL_MODEL_PARAMS).fit(X[:80], y[:80])
    rows, module = model.as_rows(X[80:], y[80:]), model.backbone_.module_
    gradients = torch.autograd.grad(
        cross_entropy(module(rows.X), rows.y), list(module.parameters())
    )
    assert_retrieves_most_interfered(model, rows, -0.1 * parameters_to_vector(gradients))


def test_papa_retrieves_rows_most_interfered_by_sampled_step():
    X, y = make_rows(100)
    model = PAPAClassifier(learning_rate=0.1, **SMALL_MODEL_PARAMS).fit(X[:80], y[:80]).end_task()
    step = copy.deepcopy(model.mixture_).draw_step(dict(model.network_.vectors))
    assert_retrieves_most_interfered(model, model.as_rows(X[80:], y[80:]), step)


@pytest.mark.parametrize("redraw", [True, False])
@pytest.mark.parametrize("learner", [MIRClassifier, PAPAClassifier])
def test_candidate_ratio_one_matches_random_retrieval(learner, redraw):
    X, y = make_rows(200)

    def fit_predict_proba(model):
        model.set_params(redraw=redraw, step_size=10, **SMALL_MODEL_PARAMS)
        return model.fit(X[:100], y[:100]).end_task().partial_fit(X[100:], y[100:]).predict_proba(X)

    control = fit_predict_proba(ReplayClassifier())
    np.testing.assert_allclose(fit_predict_proba(learner(candidate_ratio=1)), control, atol=1e-5)
    assert np.abs(fit_predict_proba(learner()) - control).max() > 1e-3


def test_papa_matches_mir_during_warm_up():
    X, y = make_rows(160)
    mir, papa = (
        MIRClassifier(**SMALL_MODEL_PARAMS),
        PAPAClassifier(warm_up_size=64, **SMALL_MODEL_PARAMS),
    )
    np.testing.assert_array_equal(
        papa.fit(X[:64], y[:64]).predict_proba(X), mir.fit(X[:64], y[:64]).predict_proba(X)
    )
    for model in (mir, papa):
        model.partial_fit(X[64:], y[64:])
    assert papa.n_steps_ == mir.n_steps_ == 10 * mir.n_passes
    assert (papa.n_virtual_steps_, mir.n_virtual_steps_) == (3 * mir.n_passes, 9 * mir.n_passes)


def test_end_task_without_virtual_steps_continues_warm_up():
    X, y = make_rows(48)
    model = (
        PAPAClassifier(**SMALL_MODEL_PARAMS)
        .fit(X[:16], y[:16])
        .end_task()
        .partial_fit(X[16:], y[16:])
    )
    assert model.n_virtual_steps_ == 2 * model.n_passes


def fit_mixture(steps):
    mixture, vectors = StepMixture(np.random.default_rng(0)), {}
    for step in torch.tensor(steps, dtype=torch.float32):
        mixture.record_step(vectors, step)
    mixture.fit(vectors)
    return mixture, vectors


def make_bimodal_steps(n_weights):
    steps = np.random.default_rng(0).normal(size=(60, n_weights))
    steps[:15] = 3 * steps[:15] + 10
    return steps


@pytest.mark.parametrize("n_weights", [20, 3000])
def test_step_mixture_matches_full_gaussian_mixture(n_weights):
    steps = make_bimodal_steps(n_weights)
    expected = GaussianMixture(2, covariance_type="diag", random_state=0).fit(steps)
    mixture, vectors = fit_mixture(steps * 1e-6)  # real steps are this small
    actual_order, expected_order = (
        np.argsort(mixture.mixture_weights),
        np.argsort(expected.weights_),
    )
    np.testing.assert_allclose(np.sort(mixture.mixture_weights), [0.25, 0.75])
    np.testing.assert_allclose(
        vectors["means"][actual_order] * 1e6, expected.means_[expected_order], atol=1e-4
    )
    np.testing.assert_allclose(
        vectors["deviations"][actual_order] * 1e6,
        np.sqrt(expected.covariances_[expected_order]),
        atol=1e-4,
    )


def test_sampled_steps_match_mixture_distribution():
    steps = make_bimodal_steps(200)
    mixture, vectors = fit_mixture(steps)
    draws = np.array([mixture.draw_step(vectors).numpy() for _ in range(2000)])
    rare = draws.mean(axis=1) > 5
    assert rare.mean() == pytest.approx(0.25, abs=0.03)
    for drawn, recorded in [(draws[rare], steps[:15]), (draws[~rare], steps[15:])]:
        noise = (drawn - recorded.mean(axis=0)) / recorded.std(axis=0)
        np.testing.assert_allclose(noise.mean(axis=0), 0, atol=0.2)
        np.testing.assert_allclose(noise.std(axis=0), 1, atol=0.15)
        assert np.abs(np.corrcoef(noise.T) - np.eye(200)).max() < 0.25
        assert abs((noise[1:] * noise[:-1]).mean()) < 0.02


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [0.0, 1e-3])
def test_identical_steps_are_sampled_unchanged(value):
    mixture, vectors = fit_mixture(np.full((5, 4), value))
    for _ in range(20):
        np.testing.assert_allclose(mixture.draw_step(vectors), value, atol=1e-8)


def test_step_sample_is_bounded_and_uniform_over_warm_up(monkeypatch):
    monkeypatch.setattr(_step_mixture, "MAX_VALUES", 100)
    mixture, vectors = StepMixture(np.random.default_rng(0)), {}
    for index in range(1000):
        mixture.record_step(vectors, torch.full((10,), float(index)))
    assert vectors["steps"].shape == (10, 10)
    assert 250 < vectors["steps"].mean() < 750
    mixture.fit(vectors)
    assert sum(vector.numel() for vector in vectors.values()) == 4 * 10
