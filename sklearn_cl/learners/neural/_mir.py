"""Maximally interfered retrieval."""

from numbers import Real

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ..._neural import Rows
from ..._utils.params import Interval, estimator
from ..._utils.state import declare_state
from ._replay import ReplayClassifier


@declare_state("n_virtual_steps_")
@estimator
class MIRClassifier(ReplayClassifier):
    """Replay the buffer rows whose loss the incoming rows would increase most.

    A virtual step of plain gradient descent on the incoming rows estimates the next update. Of
    some candidates from the buffer, those whose cross-entropy it raises most are replayed.

    Parameters
    ----------
    buffer_policy : str or BufferPolicy, default="ecbrs"
        Which rows to keep, and how candidates are drawn.
    buffer_size : int, default=5000
        Rows to keep.
    replay_size : int, default=128
        Buffer rows in each step: as many as stream rows, as in the paper.
    candidate_ratio : float, default=2.0
        Candidates drawn for each row replayed. 1 is random retrieval.

    Attributes
    ----------
    n_steps_, n_virtual_steps_ : int
        Real and virtual steps taken.

    See Also
    --------
    sklearn_cl.learners.BaseReplayClassifier : The other parameters of replay.
    sklearn_cl.learners.NeuralClassifier : The parameters of the network and its training.

    References
    ----------
    Aljundi et al., "Online continual learning with maximally interfered retrieval", NeurIPS 2019.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, y = make_blobs(3000, centers=[[0, 0], [9, 0], [0, 9]], shuffle=False, random_state=0)
    >>> model = MIRClassifier(buffer_size=100, random_state=0).fit(X, y)
    >>> model.predict([[0, 0], [9, 0], [0, 9]])
    array([0, 1, 2])
    """

    candidate_ratio: float = 2.0

    _parameter_constraints = {"candidate_ratio": [Interval(Real, 1, None, closed="left")]}
    _mutable_params = ("candidate_ratio",)

    def start(self) -> None:
        super().start()
        self.network_.snapshots["virtual"] = self.network_.weights.clone()
        self.n_virtual_steps_ = 0

    def retrieve(self, rows: Rows) -> Rows:
        candidates = self.buffer_.policy.draw(round(self.candidate_ratio * self.replay_size))
        slots, inverse = np.unique(candidates, return_inverse=True)  # a repeat is scored once
        stored = self.stored_rows(slots)
        interference = self._compute_interference(stored, self.virtual_step(rows))[inverse]
        top_indices = np.argpartition(-interference, self.replay_size - 1)[: self.replay_size]
        return stored.take(self.network_.to_tensor(inverse[np.sort(top_indices)]))

    def virtual_step(self, rows: Rows) -> Tensor:
        """Return the change of the weights that learning `rows` is expected to make."""
        self.n_virtual_steps_ += 1
        with self.network_.evaluating():
            return self.gradient(rows) * -self.network_.get_learning_rates()

    def _compute_interference(self, rows: Rows, step: Tensor) -> np.ndarray:
        """Return the increase in each row's weighted loss if `step` is added to the weights."""
        network, virtual = self.network_, self.network_.snapshots["virtual"]
        virtual.copy_(network.weights)
        logits_before = network.compute_snapshot_logits(rows.X, "virtual")
        virtual.add_(step)
        logits_after = network.compute_snapshot_logits(rows.X, "virtual")
        # Classes along the middle axis, since torch is slow to reduce along a short last one.
        logits = torch.stack([logits_before.T, logits_after.T])
        losses = cross_entropy(logits, rows.y.expand(2, -1), reduction="none").numpy(force=True)
        interference = losses[1] - losses[0]
        return interference if rows.weight is None else interference * rows.weight.numpy(force=True)
