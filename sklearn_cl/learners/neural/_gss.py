"""Gradient-based sample selection, in its greedy form."""

from collections.abc import Iterable
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..._neural._row_gradients import compute_row_gradients, split_rows
from ..._utils.params import POSITIVE_COUNT, Seed, estimator
from ..._utils.state import declare_state
from ...buffers import BufferPolicy
from .._batch import Batch
from ._replay import BaseReplayClassifier

MIN_SCORE = 0.01  # bounds the expected iterations of rejection sampling by score


@estimator
class GSSClassifier(BaseReplayClassifier):
    """Replay from a buffer that keeps rows whose gradients point in different directions.

    A row's score is 1 plus the largest cosine between its gradient and those of a few stored
    rows. Once the buffer is full, only a row that scores below 1 can enter.

    Parameters
    ----------
    buffer_size : int, default=5000
        Rows to keep. 0 disables the method.
    n_references : int, default=3
        Stored rows to compare each batch with. A smaller value admits more rows.

    See Also
    --------
    sklearn_cl.learners.BaseReplayClassifier : The other parameters of replay.
    sklearn_cl.learners.NeuralClassifier : The parameters of the network and its training.

    References
    ----------
    Aljundi et al., "Gradient based sample selection for online continual learning", NeurIPS 2019.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, y = make_blobs(4000, centers=[[0, 0], [9, 9]], shuffle=False, random_state=0)
    >>> GSSClassifier(buffer_size=200, random_state=0).fit(X, y).predict([[0, 0], [9, 9]])
    array([0, 1])
    """

    n_references: int = 3

    _parameter_constraints = {"n_references": [POSITIVE_COUNT]}
    _mutable_params = ("n_references",)

    def policy(self) -> BufferPolicy:
        return GradientScorePolicy()

    def remember(self, batch: Batch, **extras: ArrayLike) -> np.ndarray:
        assert isinstance(self.buffer_.policy, GradientScorePolicy)
        self.buffer_.policy.set_incoming_scores(self._compute_scores(batch))
        return super().remember(batch, **extras)

    def _compute_scores(self, batch: Batch) -> list[float]:
        buffer, network = self.buffer_, self.network_
        if not len(buffer):
            return [1.0] * len(batch.y)
        slots = self.rng_.choice(len(buffer), min(self.n_references, len(buffer)), replace=False)
        references = compute_row_gradients(network, self.as_rows(buffer.X[slots], buffer.y[slots]))
        blocks = split_rows(network, self.as_rows(batch.X, batch.y))
        cosines = torch.cat(
            [compute_row_gradients(network, rows).compute_cosines(references) for rows in blocks]
        )
        return (1 + cosines.amax(dim=1)).clamp(min=MIN_SCORE).tolist()


@declare_state("scores_", _waiting="_pending_scores")
class GradientScorePolicy(BufferPolicy):
    """Let a row with a score below 1 replace a stored row, sampled in proportion to its score.

    Attributes
    ----------
    scores_ : list of float
        The score that each slot's row had when it arrived.
    """

    def start(self, size: int, random_state: Seed = None) -> Self:
        self.scores_: list[float] = []
        self._pending_scores: list[float] = []
        return super().start(size, random_state)

    def set_incoming_scores(self, scores: list[float]) -> None:
        """Set the scores of the rows in the next call to `place`."""
        n_free_slots = self.size_ - len(self.scores_)
        self.scores_ += scores[:n_free_slots]
        self._pending_scores = scores[n_free_slots:][::-1]

    def choose_slot(self, family: int, chance: float) -> int | None:
        score = self._pending_scores.pop()
        if score >= 1:
            return None
        slot = self._sample_victim()
        if chance >= self.scores_[slot] / (self.scores_[slot] + score):
            return None
        self.scores_[slot] = score
        return slot

    def discard(self, slots: Iterable[int]) -> list[int]:
        kept_slots = super().discard(slots)
        self.scores_ = [self.scores_[slot] for slot in kept_slots]
        return kept_slots

    def _sample_victim(self) -> int:
        # Rejection sampling, whose cost does not grow with the buffer. No score is above 2.
        while True:
            slot = int(self.rng_.random() * self.size_)
            if 2 * self.rng_.random() < self.scores_[slot]:
                return slot
