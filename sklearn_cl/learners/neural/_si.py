"""Synaptic intelligence."""

from numbers import Real

import torch

from ..._utils.params import NON_NEGATIVE, POSITIVE, Interval, estimator
from ._consolidating import ConsolidatingClassifier


@estimator
class SIClassifier(ConsolidatingClassifier):
    """Penalize changes to each weight in proportion to its contribution to past loss decreases.

    The loss gains ``strength * importance * (weight - anchor) ** 2``. A task adds to a weight's
    importance the decrease in its own loss that the weight's steps account for, if that is
    positive, divided by ``distance moved ** 2 + damping``.

    Parameters
    ----------
    strength : float, default=30.0
        The weight of the penalty, the paper's c. 0 disables the method.
    damping : float, default=0.1
        Bounds the importance of a weight that hardly moved; the paper's xi.
    decay : float, default=0.99
        The factor on the earlier importances at the end of each task. Without it (1, as in the
        paper), a long stream freezes the network.

    See Also
    --------
    EWCClassifier : The parameter `task_size`, and the attribute `n_tasks_`.
    sklearn_cl.learners.NeuralClassifier : The parameters of the network and its training.

    References
    ----------
    Zenke, Poole and Ganguli, "Continual learning through synaptic intelligence", ICML 2017.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, y = make_blobs(3000, centers=[[0, 0], [9, 9]], random_state=0)
    >>> model = SIClassifier(task_size=1024, random_state=0).fit(X, y)
    >>> model.n_tasks_, model.score(X, y)
    (2, 1.0)
    """

    strength: float = 30.0
    damping: float = 0.1
    decay: float = 0.99

    _parameter_constraints = {
        "strength": [NON_NEGATIVE],
        "damping": [POSITIVE],
        "decay": [Interval(Real, 0, 1, closed="both")],
    }
    _mutable_params = ("strength", "decay")

    def start(self) -> None:
        super().start()
        weights = self.network_.weights
        self.network_.vectors["importance"] = torch.zeros_like(weights)
        self.network_.vectors["path"] = torch.zeros_like(weights)
        self.network_.snapshots["anchor"] = weights.clone()

    def apply_gradient(self) -> None:
        network = self.network_
        task_gradient, previous_weights = network.gradient.clone(), network.weights.clone()
        displacement = previous_weights - network.snapshots["anchor"]
        network.gradient.addcmul_(
            network.vectors["importance"], displacement, value=2 * self.strength
        )
        super().apply_gradient()
        network.vectors["path"].addcmul_(task_gradient, previous_weights.sub_(network.weights))

    def _consolidate_task(self) -> None:
        network = self.network_
        path, anchor = network.vectors["path"], network.snapshots["anchor"]
        squared_distance = (network.weights - anchor).square_()
        importance = network.vectors["importance"].mul_(self.decay)
        importance.addcdiv_(path.clamp(min=0), squared_distance + self.damping)
        path.zero_()
        anchor.copy_(network.weights)
