"""OmniAnomaly's network: a recurrent variational autoencoder with planar flows."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from .._neural import MLP

MIN_LATENT_STD = 1e-4  # keeps the log-density of the posterior finite


def compute_gaussian_log_density(z_scores: Tensor, std: Tensor) -> Tensor:
    """Return the Gaussian log-density of values, given their z-scores and `std`."""
    return -0.5 * (z_scores.square() + math.log(2 * math.pi)) - std.log()


def compute_state_space_log_prior(z: Tensor) -> Tensor:
    """Return log p(z_t | z_<t) of a noisily observed random walk, for z of shape (time, ...).

    The covariance of steps s and t is min(s, t), plus 1 if they are the same. Solving with its
    Cholesky factor gives all of the Kalman filter's innovations at once.
    """
    steps = torch.arange(1, len(z) + 1, dtype=z.dtype, device=z.device)
    covariance = torch.minimum(steps, steps[:, None]) + torch.ones_like(steps).diag()
    factor = torch.linalg.cholesky(covariance)
    innovations = torch.linalg.solve_triangular(factor, z.flatten(1), upper=False)
    return compute_gaussian_log_density(innovations, factor.diag()[:, None]).reshape(z.shape)


class PlanarFlows(nn.Module):
    """Invertible layers z + u tanh(w z + b), which also return the log-determinant."""

    def __init__(self, size: int, n_flows: int) -> None:
        super().__init__()
        self.w = nn.Parameter(0.01 * torch.randn(n_flows, size))
        self.u = nn.Parameter(0.01 * torch.randn(n_flows, size))
        self.b = nn.Parameter(torch.zeros(n_flows))

    def forward(self, z: Tensor) -> tuple[Tensor, Tensor]:
        # A layer is invertible while w·u > -1, so u is moved along w until that holds.
        w_dot_u = (self.w * self.u).sum(dim=1)
        slopes = softplus(w_dot_u) - 1
        u_hat = self.u + ((slopes - w_dot_u) / self.w.square().sum(dim=1))[:, None] * self.w
        log_det = z.new_zeros(z.shape[:-1])
        for w, u, b, slope in zip(self.w, u_hat, self.b, slopes, strict=True):
            activation = torch.tanh(z @ w + b)
            z = z + activation[..., None] * u
            log_det = log_det + torch.log1p((1 - activation.square()) * slope)
        return z, log_det


class RecurrentVAE(nn.Module):
    """Encode and decode windows of shape (time, batch, features)."""

    def __init__(
        self, n_features: int, hidden_size: int, latent_size: int, n_flows: int, min_std: float
    ) -> None:
        super().__init__()
        dense_sizes = (hidden_size, hidden_size)
        self.min_std = min_std
        self.encoder = nn.GRU(n_features, hidden_size)
        # One linear map of [e_t, z_t-1], in two parts so that only the small one is in the loop.
        self.from_input = MLP(hidden_size, 2 * latent_size, dense_sizes, layer_norm=False)
        self.from_latent = nn.Linear(latent_size, 2 * latent_size, bias=False)
        self.flows = PlanarFlows(latent_size, n_flows)
        self.decoder = nn.GRU(latent_size, hidden_size)
        self.to_output = MLP(hidden_size, 2 * n_features, dense_sizes, layer_norm=False)

    def sample_latent_path(self, X: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the latent path that standard normal noise gives, and its log-density by step."""
        heads = self.from_input(self.encoder(X)[0].flatten(0, 1)).unflatten(0, X.shape[:2])
        z, path, stds = torch.zeros_like(noise[0]), [], []
        for head, step_noise in zip(heads, noise, strict=True):
            mean, raw_std = torch.addmm(head, z, self.from_latent.weight.T).chunk(2, dim=1)
            stds.append(softplus(raw_std) + MIN_LATENT_STD)
            path.append(z := torch.addcmul(mean, stds[-1], step_noise))
        transformed, log_det = self.flows(torch.stack(path))
        log_density = compute_gaussian_log_density(noise, torch.stack(stds)).sum(dim=2)
        return transformed, log_density - log_det

    def compute_log_likelihood(self, X: Tensor, states: Tensor) -> Tensor:
        """Return each feature's log-density, for rows and the decoder's states at those rows."""
        mean, raw_std = self.to_output(states).chunk(2, dim=1)
        std = softplus(raw_std) + self.min_std
        return compute_gaussian_log_density((X - mean) / std, std)

    def compute_loss(self, X: Tensor, noise: Tensor, latent_weight: float = 1.0) -> Tensor:
        """Return the negative evidence lower bound from one sample, per window and step."""
        z, log_posterior = self.sample_latent_path(X, noise)
        states = self.decoder(z)[0].flatten(0, 1)
        row_log_likelihood = self.compute_log_likelihood(X.flatten(0, 1), states).sum(dim=1)
        divergence = log_posterior - compute_state_space_log_prior(z).sum(dim=2)
        return latent_weight * divergence.mean() - row_log_likelihood.mean()

    def forward(self, X: Tensor) -> Tensor:
        """Return each feature's log-density at the last step, on the path without noise."""
        z, _ = self.sample_latent_path(X, X.new_zeros(*X.shape[:2], self.from_latent.in_features))
        return self.compute_log_likelihood(X[-1], self.decoder(z)[0][-1])
