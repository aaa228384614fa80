"""SO-GAAL and MO-GAAL: a discriminator trained against generated outliers."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from .._neural import MLP
from .._utils.params import COUNT, POSITIVE, POSITIVE_COUNT, Interval, estimator
from .._utils.state import declare_state
from ._neural_detector import NeuralDetector, run_forward_float64
from ._pool import TrainingPool

MIN_WIDTH, MAX_WIDTH = 64, 256  # hidden units of the discriminator, otherwise sqrt(n_samples)
EMA_HORIZON_STEPS = 100  # time constant of the moving average of the discriminator's weights
SGD_PARAMS = {"optimizer": torch.optim.SGD, "optimizer__momentum": 0.9, "optimizer__fused": True}


class Generators(nn.Module):
    """Several two-layer ReLU generators in one tensor. Each is initialized to the identity."""

    def __init__(self, n_generators: int, n_features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.eye(n_features).repeat(2, n_generators, 1, 1))
        self.bias = nn.Parameter(torch.zeros(2, n_generators, 1, n_features))

    def forward(self, noise: Tensor) -> Tensor:
        for weight, bias in zip(self.weight, self.bias, strict=True):
            noise = torch.baddbmm(bias, noise, weight).relu()
        return noise.clamp(max=1)


def compute_discriminator_loss(real: Tensor, generated: Tensor) -> Tensor:
    """Return the cross-entropy of logits, with real rows labelled 1 and generated rows 0."""
    return -logsigmoid(torch.cat([real, -generated])).mean()


def compute_generator_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the sum of the generators' cross-entropies: one row of logits and one target each."""
    return (logits * (1 - targets[:, None]) - logsigmoid(logits)).mean(dim=1).sum()


def allocate_batch_rows(batch_size: int, n_generators: int) -> np.ndarray:
    """Return how many rows each generator supplies. The lowest quantile supplies the most."""
    weights = np.arange(n_generators, 0, -1)
    return np.ceil(batch_size * weights / weights.sum()).astype(int)


@declare_state("generators_")
@estimator
class SOGAAL(NeuralDetector):
    """A discriminator that separates real rows from the outliers of one adversarial generator.

    The score is the discriminator's logit that a row is fake, from a moving average of its weights.

    Parameters
    ----------
    generator_steps : int, default=200
        The generator is frozen after this many steps, while the discriminator keeps training.
    generator_rate : float, default=1e-4
        The generator's learning rate.
    reach : float or None, default=0.8
        Each outlier interpolates from uniform noise to the generator's output for it, with a random
        weight of at most this value. None uses the output itself, as the paper does.
    concave : bool, default=True
        Let hidden units only lower the score, so that outlying rows can never outscore the rows
        that they surround. As a result, a row between two normal clusters scores as normal too.
        False is the paper's discriminator.
    n_epochs : int, default=15
        Epochs in :meth:`fit`.
    learning_rate : float, default=0.05
        The discriminator's learning rate; the paper has 0.01. Both networks use SGD with momentum
        0.9.

    Attributes
    ----------
    generators_ : Network
        The generator. The discriminator is `network_`.

    See Also
    --------
    NeuralDetector : Training, by default 20 batches of 256 real rows an epoch.
    Detector : The threshold, the buffer and the seed.

    Notes
    -----
    A generator that trains for long collapses onto the most frequent traffic, which the
    discriminator then classifies as fake. The paper tunes the stopping epoch for each dataset. Here
    `reach` and `concave` prevent that inversion, so that one setting serves all data.

    References
    ----------
    Liu, Li, Zhou, Jiang, Sun, Wang and He, "Generative adversarial active learning for
    unsupervised outlier detection", IEEE TKDE, 2020.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(20, size=(500, 4))
    >>> X[:3] = [[900, 20, 0, 20], [0, 0, 900, 900], [20, 900, 900, 0]]
    >>> SOGAAL(random_state=0).fit_predict(X)[:5]
    array([-1, -1, -1,  1,  1])
    """

    generator_steps: int = 200
    generator_rate: float = 1e-4
    reach: float | None = 0.8
    concave: bool = True
    n_epochs: int = 15
    learning_rate: float = 0.05

    _parameter_constraints = {
        "generator_steps": [COUNT],
        "generator_rate": [POSITIVE],
        "reach": [Interval(Real, 0, 1, closed="right"), None],
        "concave": ["boolean"],
    }

    def _count_generators(self) -> int:
        return 1

    def _compute_generator_targets(self, real_logits: Tensor) -> Tensor:
        """Return the discriminator probability that each generator is trained toward."""
        return real_logits.new_ones(1)

    def _get_net_params(self, pool: TrainingPool) -> dict[str, Any]:
        width = min(max(math.ceil(len(pool.new_indices) ** 0.5), MIN_WIDTH), MAX_WIDTH)
        return {
            "module": MLP,
            "module__n_outputs": 1,
            "module__hidden_layer_sizes": [width],
            "module__layer_norm": False,
            **SGD_PARAMS,
        }

    def _initialize_model(self, pool: TrainingPool) -> None:
        super()._initialize_model(pool)
        if self.concave:
            self._get_output_weights().abs_().neg_()
        self.network_.snapshots["average"] = self.network_.weights.clone()
        net_params = {
            "module": Generators,
            "module__n_generators": self._count_generators(),
            **SGD_PARAMS,
        }
        self.generators_ = self._build_network(net_params, self.generator_rate)

    def _make_step_function(self, pool: TrainingPool) -> Callable[[], None]:
        generators, discriminator = self.generators_, self.network_
        rng, batch_size = self.rng_, self.batch_size
        output_weights = self._get_output_weights()
        row_counts = allocate_batch_rows(batch_size, self._count_generators())
        is_used = np.arange(row_counts[0]) < row_counts[:, None]
        used_indices = discriminator.to_tensor(np.flatnonzero(is_used))

        def draw_uniform(*shape: int) -> Tensor:
            return discriminator.to_tensor(rng.random(shape, dtype=np.float32))

        def train_step() -> None:
            noise = draw_uniform(len(row_counts), row_counts[0], self.n_features_in_)
            trains_generators = self.n_steps_ < self.generator_steps
            with torch.set_grad_enabled(trains_generators):
                generated = generators.module(noise).flatten(0, 1)
            outliers = generated.detach()
            if self.reach is not None:
                interpolation_weight = self.reach * draw_uniform(len(outliers), 1)
                outliers = noise.flatten(0, 1).lerp(outliers, interpolation_weight)
            real = discriminator.to_tensor(pool.samples[pool.draw_indices(batch_size, rng)])
            batch = torch.cat([real, outliers.index_select(0, used_indices)])
            logits = discriminator.module(batch)[:, 0]
            self._take_gradient_step(
                compute_discriminator_loss(logits[:batch_size], logits[batch_size:])
            )
            if self.concave:
                output_weights.clamp_(max=0)
            ema_weight = max(2 / (self.n_steps_ + 2), 1 / EMA_HORIZON_STEPS)
            discriminator.snapshots["average"].lerp_(discriminator.weights, ema_weight)
            if trains_generators:
                fake_logits = discriminator.module(generated).view(len(row_counts), -1)
                targets = self._compute_generator_targets(logits[:batch_size].detach())
                generators.backward(compute_generator_loss(fake_logits, targets))
                generators.step()

        return train_step

    def _get_output_weights(self) -> Tensor:
        return self.network_.parameters["2.weight"].detach()

    def _score_scaled(self, samples: np.ndarray) -> np.ndarray:
        return -run_forward_float64(self.network_.get_snapshot_module("average"), samples)[:, 0]


@estimator
class MOGAAL(SOGAAL):
    """:class:`SOGAAL` with several generators, each targeting one quantile of the real scores.

    Parameters
    ----------
    n_generators : int, default=10
        The number of generators.

    See Also
    --------
    SOGAAL : The other parameters, and the paper.

    Notes
    -----
    The authors rescore every training row at each step to find the quantiles, which takes more
    than quadratic time. Here they come from the batch.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(20, size=(500, 4))
    >>> X[:3] = [[900, 20, 0, 20], [0, 0, 900, 900], [20, 900, 900, 0]]
    >>> MOGAAL(random_state=0).fit_predict(X)[:5]
    array([-1, -1, -1,  1,  1])
    """

    n_generators: int = 10

    _parameter_constraints = {"n_generators": [POSITIVE_COUNT]}

    def _count_generators(self) -> int:
        return self.n_generators

    def _compute_generator_targets(self, real_logits: Tensor) -> Tensor:
        levels = torch.arange(self.n_generators, device=real_logits.device) / self.n_generators
        return real_logits.sigmoid().quantile(levels)
