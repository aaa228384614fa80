"""Elastic weight consolidation."""

from numbers import Real

import numpy as np
import torch

from ..._neural._row_gradients import compute_row_gradients, split_rows
from ..._utils.params import NON_NEGATIVE, POSITIVE_COUNT, Interval, estimator
from ..._utils.state import declare_state
from ...buffers import Buffer
from .._batch import Batch
from ._consolidating import ConsolidatingClassifier


@declare_state("sample_")
@estimator
class EWCClassifier(ConsolidatingClassifier):
    """Penalize changes to each weight in proportion to its Fisher information on earlier tasks.

    Each finished task adds ``strength / 2 * fisher * (weight - its value then) ** 2`` to the loss.
    `fisher` is the mean, over the task's rows, of each row's squared gradient.

    Parameters
    ----------
    strength : float, default=30.0
        The weight of the penalty, the paper's lambda. 0 disables the method.
    fisher_size : int, default=1024
        Rows of a task, sampled uniformly, to measure `fisher` on. They are kept until it ends.
    decay : float, default=0.99
        The factor on the earlier importances at the end of each task. Without it (1, as in the
        paper), a long stream freezes the network.
    task_size : int or None, default=1024
        A task ends with the batch that brings it to this many rows, or at :meth:`end_task`.
        With None, only :meth:`end_task` ends a task.

    Attributes
    ----------
    n_tasks_ : int
        Tasks finished.

    See Also
    --------
    sklearn_cl.learners.NeuralClassifier : The parameters of the network and its training.

    References
    ----------
    Kirkpatrick et al., "Overcoming catastrophic forgetting in neural networks", PNAS, 2017.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, y = make_blobs(1000, centers=[[0, 0], [9, 9]], random_state=0)
    >>> model = EWCClassifier(task_size=None, random_state=0)
    >>> model = model.partial_fit(X[:500], y[:500]).end_task().partial_fit(X[500:], y[500:])
    >>> model.n_tasks_, model.score(X, y)
    (1, 1.0)
    """

    strength: float = 30.0
    fisher_size: int = 1024
    decay: float = 0.99

    _parameter_constraints = {
        "strength": [NON_NEGATIVE],
        "fisher_size": [POSITIVE_COUNT],
        "decay": [Interval(Real, 0, 1, closed="both")],
    }
    _mutable_params = ("strength", "decay")

    def start(self) -> None:
        super().start()
        self.network_.vectors["importance"] = torch.zeros_like(self.network_.weights)
        self.network_.snapshots["anchor"] = self.network_.weights.clone()
        # A separate generator keeps the training's random numbers the same as without EWC.
        self.sample_ = Buffer("reservoir", self.fisher_size, self.rng_.spawn(1)[0])

    def apply_gradient(self) -> None:
        network = self.network_
        displacement = network.weights - network.snapshots["anchor"]
        network.gradient.addcmul_(network.vectors["importance"], displacement, value=self.strength)
        super().apply_gradient()

    def _record_batch(self, batch: Batch) -> None:
        self.sample_.add(batch.X, batch.y, np.zeros_like(batch.y), weight=batch.weight)

    def _consolidate_task(self) -> None:
        network, sample = self.network_, self.sample_
        fisher = torch.zeros_like(network.weights)
        for rows in split_rows(network, self.as_rows(sample.X, sample.y, sample.weights)):
            fisher.add_(
                compute_row_gradients(network, rows).sum_squares(rows.weight), alpha=1 / len(sample)
            )
        sample.remove(0)
        # The tasks' penalties add up to a single one, around the weighted mean of their anchors.
        importance = network.vectors["importance"].mul_(self.decay).add_(fisher)
        network.snapshots["anchor"].lerp_(network.weights, (fisher / importance).nan_to_num_(1.0))
