"""PAPA's Gaussian mixture over steps of the weights, in bounded memory."""

import numpy as np
import torch
from sklearn.mixture import GaussianMixture
from torch import Tensor

from ..._utils.state import declare_state

MIN_STEPS, MAX_STEPS = 6, 64  # bounds on the number of steps in the reservoir sample
MAX_VALUES = 2**26  # values in the sample, which bounds its memory within those limits
N_CLUSTERING_WEIGHTS = 1024  # this many weights decide which component a step belongs to
NOISE_REUSE_COUNT = 32  # draws that reuse one noise vector


@declare_state("rng", "n_recorded", "n_drawn", shares="mixture_weights")
class StepMixture:
    """Two Gaussians with diagonal covariance, fitted to a uniform sample of the recorded steps.

    Per-weight state is stored in a network's `vectors`, which each method takes as an argument, so
    that it grows and changes device with the network.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.n_recorded = self.n_drawn = 0
        self.mixture_weights: list[float] = []

    @property
    def is_fitted(self) -> bool:
        return bool(self.mixture_weights)

    def record_step(self, vectors: dict[str, Tensor], step: Tensor) -> None:
        """Add `step` to the reservoir sample."""
        if not self.n_recorded:
            capacity = np.clip(MAX_VALUES // len(step), MIN_STEPS, MAX_STEPS)
            vectors["steps"] = step.new_zeros(capacity, len(step))
        steps, slot = vectors["steps"], self.n_recorded
        self.n_recorded += 1
        if slot >= len(steps):
            slot = int(self.rng.integers(self.n_recorded))
        if slot < len(steps):
            steps[slot] = step

    def fit(self, vectors: dict[str, Tensor]) -> None:
        """Replace the sample by the mixture's means and standard deviations."""
        steps = vectors.pop("steps")[: self.n_recorded]
        responsibilities = self._compute_responsibilities(steps)
        sizes = responsibilities.sum(axis=0)
        step_weights = steps.new_tensor((responsibilities / sizes.clip(min=1e-12)).T)
        means = step_weights @ steps
        variances = torch.zeros_like(means)
        for step, component_weights in zip(steps, step_weights.T, strict=True):
            variances.addcmul_((step - means).square_(), component_weights[:, None])
        vectors |= {"means": means, "deviations": variances.sqrt_()}
        self.mixture_weights = (sizes / sizes.sum()).tolist()

    def draw_step(self, vectors: dict[str, Tensor]) -> Tensor:
        """Sample a step from the mixture."""
        component = int(self.rng.random() >= self.mixture_weights[0])
        mean, std = vectors["means"][component], vectors["deviations"][component]
        # Generating normal variates costs half as much as the virtual step that they replace.
        # Rolling the previous ones gives every weight another variate at negligible cost.
        if self.n_drawn % NOISE_REUSE_COUNT == 0:
            noise = self.rng.standard_normal(len(mean), dtype=np.float32)
            vectors["noise"] = torch.from_numpy(noise).to(mean)
        self.n_drawn += 1
        shift = int(self.rng.integers(len(mean)))
        return torch.addcmul(mean, std, vectors["noise"].roll(shift))

    def _compute_responsibilities(self, steps: Tensor) -> np.ndarray:
        n_weights = steps.shape[1]
        columns = self.rng.choice(n_weights, min(n_weights, N_CLUSTERING_WEIGHTS), replace=False)
        sample = steps[:, torch.from_numpy(columns)].numpy(force=True).astype(np.float64)
        # Otherwise GaussianMixture's reg_covar dominates the variances.
        sample /= sample.std() or 1.0
        mixture = GaussianMixture(
            n_components=2,
            covariance_type="diag",
            init_params="k-means++",
            random_state=int(self.rng.integers(2**32)),
        )
        return mixture.fit(sample).predict_proba(sample)
