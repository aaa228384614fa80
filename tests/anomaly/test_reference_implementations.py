"""Each formula, compared with a naive reference implementation."""

import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.stats import genpareto
from sklearn.decomposition import PCA
from torch.distributions import Normal
from torch.nn.functional import softplus

from sklearn_cl._neural import seed_torch
from sklearn_cl.anomaly import MOGAAL, PCAReconstruction, peaks_over_threshold
from sklearn_cl.anomaly._devnet import compute_deviation_loss
from sklearn_cl.anomaly._gaal import (
    Generators,
    allocate_batch_rows,
    compute_discriminator_loss,
    compute_generator_loss,
)
from sklearn_cl.anomaly._lesinn import compute_lesinn_scores, draw_subsets, find_outlier_candidates
from sklearn_cl.anomaly._pool import TrainingPool
from sklearn_cl.anomaly._repen import compute_triplet_loss
from sklearn_cl.anomaly._vae import PlanarFlows, RecurrentVAE, compute_state_space_log_prior


@pytest.fixture(autouse=True)
def rng():
    with seed_torch(np.random.default_rng(0)):
        yield np.random.default_rng(0)


def make_pool(X, n_new=None):
    new_indices, replay_indices = np.split(np.arange(len(X)), [n_new or len(X)])
    return TrainingPool(X, new_indices, replay_indices, np.arange(0))


def compute_reference_lesinn_scores(X, subsets):
    subsets = subsets.swapaxes(0, 1)
    return np.array([np.mean([min(math.dist(x, s) for s in S) for S in subsets]) for x in X])


def test_lesinn_scores_and_candidates_match_reference(rng):
    X = rng.standard_t(2, size=(80, 3))
    subsets = draw_subsets(make_pool(X), rng)
    assert subsets.shape == (8, 50, 3)
    assert all(len(np.unique(subsets[:, j], axis=0)) == 8 for j in range(50))
    scores = compute_reference_lesinn_scores(X, subsets)
    assert_allclose(compute_lesinn_scores(X, subsets), scores, atol=1e-6)
    expected = np.flatnonzero(scores > scores.mean() + 1.7321 * scores.std())
    assert find_outlier_candidates(make_pool(X), subsets)[0].tolist() == expected.tolist() != []


def test_outlier_candidates_fall_back_to_ten_highest_scores():
    X = np.linspace(0, 1, 50)[:, None]  # uniform scores end just short of the threshold
    assert sorted(find_outlier_candidates(make_pool(X), np.zeros((1, 1, 1)))[0]) == list(
        range(40, 50)
    )


@pytest.mark.parametrize(
    ("n_new", "expected_fraction"), [(4000, 0.5), (300, 0.5), (1, 1 / 257), (5000, 1)]
)
def test_draw_indices_returns_expected_fraction_of_new_rows(rng, n_new, expected_fraction):
    drawn = make_pool(np.zeros((5000, 1)), n_new).draw_indices(50_000, rng)
    assert np.mean(drawn < n_new) == pytest.approx(expected_fraction, abs=0.01)


def test_triplet_loss_matches_reference(rng):
    a, p, n = rng.normal(size=(3, 20, 4))
    terms = [max(0, 2 + math.dist(a[i], p[i]) ** 2 - math.dist(a[i], n[i]) ** 2) for i in range(20)]
    assert 0 in terms
    assert compute_triplet_loss(*map(torch.tensor, (a, p, n)), 2).item() == pytest.approx(
        np.mean(terms)
    )


def test_deviation_loss_matches_reference(rng):
    scores, y = rng.normal(2, 4, size=40), np.arange(40) % 2
    expected = np.mean((1 - y) * abs(scores) + y * np.maximum(0, 5 - scores))
    normal, anomalous = (torch.tensor(scores[y == label])[:, None] for label in (0, 1))
    assert compute_deviation_loss(normal, anomalous, 5).item() == pytest.approx(expected)


def test_gaal_losses_match_reference():
    real, fake, targets = torch.randn(12), torch.randn(3, 4), torch.tensor([0.1, 0.6, 1.0])
    expected = -(real.sigmoid().log().sum() + (1 - fake.sigmoid()).log().sum()) / 24
    assert_allclose(compute_discriminator_loss(real, fake.flatten()), expected, rtol=1e-5)
    generator_losses = [
        -(t * p.log() + (1 - t) * (1 - p).log()).mean()
        for p, t in zip(fake.sigmoid(), targets, strict=True)
    ]
    assert_allclose(compute_generator_loss(fake, targets), sum(generator_losses), rtol=1e-5)


def test_generators_start_as_identity_and_target_quantiles():
    noise = torch.rand(3, 5, 4)
    assert torch.equal(Generators(3, 4)(noise), noise)
    assert allocate_batch_rows(550, 10).tolist() == [100, 90, 80, 70, 60, 50, 40, 30, 20, 10]
    probabilities = torch.linspace(0.1, 0.9, 81)
    assert_allclose(
        MOGAAL(n_generators=4)._compute_generator_targets(probabilities.logit()),
        [0.1, 0.3, 0.5, 0.7],
        1e-5,
    )


def compute_kalman_log_prior(z):
    mean, variance, terms = 0, 1, []
    for value in z:
        terms.append(Normal(mean + 0 * value, math.sqrt(variance + 1)).log_prob(value))
        gain = variance / (variance + 1)
        mean, variance = mean + gain * (value - mean), (1 - gain) * variance + 1
    return torch.stack(terms)


def test_state_space_prior_matches_kalman_filter():
    z = 3 * torch.randn(100, 4, 3)
    assert_allclose(compute_state_space_log_prior(z), compute_kalman_log_prior(z), atol=1e-3)


def test_planar_flows_match_reference_and_jacobian():
    flows, start = PlanarFlows(3, 5).double().requires_grad_(False), torch.randn(3).double()
    for parameter in flows.parameters():
        parameter.normal_()
    z = start
    for w, u, b in zip(flows.w, flows.u, flows.b, strict=True):
        z = z + (u + (softplus(w @ u) - 1 - w @ u) * w / (w @ w)) * torch.tanh(w @ z + b)
    transformed, log_det = flows(start)
    assert_allclose(transformed, z)
    assert_allclose(log_det, torch.autograd.functional.jacobian(flows, start)[0].logdet())


def test_omni_loss_is_negative_evidence_lower_bound():
    vae = RecurrentVAE(2, hidden_size=5, latent_size=3, n_flows=2, min_std=0.1).double()
    X, noise = torch.rand(6, 4, 2).double(), torch.randn(6, 4, 3).double()
    z, path, bound, encoded, decoded = torch.zeros(4, 3).double(), [], 0, None, None
    for x, step_noise in zip(X, noise, strict=True):
        _, encoded = vae.encoder(x[None], encoded)
        heads = vae.from_input(encoded[0]) + vae.from_latent(z)
        posterior = Normal(heads[:, :3], softplus(heads[:, 3:]) + 1e-4)
        z = posterior.mean + posterior.stddev * step_noise
        transformed, log_det = vae.flows(z)
        path.append(transformed)
        _, decoded = vae.decoder(transformed[None], decoded)
        heads = vae.to_output(decoded[0])
        likelihood = Normal(heads[:, :2], softplus(heads[:, 2:]) + 0.1)
        bound += likelihood.log_prob(x).sum() - posterior.log_prob(z).sum() + log_det.sum()
    bound += compute_kalman_log_prior(torch.stack(path)).sum()
    loss = vae.compute_loss(X, noise)
    assert loss.item() == pytest.approx(-bound.item() / 24)
    loss.backward()
    assert all(parameter.grad.any() for parameter in vae.parameters())


def test_pca_reconstruction_matches_scikit_learn(rng):
    X = rng.normal(size=(300, 6)) @ rng.normal(size=(6, 6))
    model = PCAReconstruction().fit(X)
    scaled = model.scaler_.transform(X)
    pca = PCA(0.9).fit(scaled)
    errors = np.square(scaled - pca.inverse_transform(pca.transform(scaled))).sum(axis=1)
    assert_allclose(-model.score_samples(X), errors, atol=1e-5)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("shape", [-0.2, 0.3])
def test_peaks_over_threshold_matches_grimshaw(rng, shape, unit):
    scores = genpareto.rvs(shape, size=100_000, random_state=rng)
    start = np.quantile(scores, 0.98)
    peaks = scores[scores > start] - start

    def evaluate_grimshaw_equation(theta):
        return (1 + np.log1p(theta * peaks).mean()) * (1 / (1 + theta * peaks)).mean() - 1

    theta = brentq(
        evaluate_grimshaw_equation, *((1e-3, 10) if shape > 0 else (-0.999 / peaks.max(), -1e-2))
    )
    gamma = np.log1p(theta * peaks).mean()
    expected = start + ((1e-5 * len(scores) / len(peaks)) ** -gamma - 1) / theta
    threshold = peaks_over_threshold(unit * scores, 1e-5) / unit
    assert threshold == pytest.approx(expected, rel=1e-3)
    assert 1e-6 < genpareto.sf(threshold, shape) < 1e-4


def test_peaks_over_threshold_falls_back_to_quantile_without_tail(rng):
    scores = rng.normal(size=5000)
    assert peaks_over_threshold(scores, 0.1) == np.quantile(scores, 0.9)
    assert peaks_over_threshold(scores[:100], 1e-3) == np.quantile(scores[:100], 0.999)
    assert peaks_over_threshold(np.ones(5000), 1e-3) == 1
    with pytest.raises(ValueError, match="finite"):
        peaks_over_threshold([1, np.nan], 0.1)
