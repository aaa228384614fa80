"""The memory of past tasks that GEM and A-GEM share."""

from collections.abc import Iterable
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..._utils.params import POSITIVE_COUNT, Seed, estimator
from ..._utils.state import declare_state
from ...buffers import BufferPolicy
from .._batch import Batch
from ._consolidating import ConsolidatingClassifier


@declare_state("rings_", "spans_")
class TaskRings(BufferPolicy):
    """Keep the newest rows of each task, with an equal quota of slots per task.

    Attributes
    ----------
    rings_ : list of list of int
        Each task's slots, in eviction order. The last task is the current one.
    spans_ : list of int
        How many tasks have been merged into each.
    """

    def start(self, size: int, random_state: Seed = None) -> Self:
        self.rings_: list[list[int]] = [[]]
        self.spans_ = [1]
        return super().start(size, random_state)

    def place(self, families: ArrayLike, benign: int | None = None) -> np.ndarray:
        self.rings_[-1] += range(len(self.families_), self.size_)[: np.size(families)]
        return super().place(families, benign)

    def choose_slot(self, family: int, chance: float) -> int:
        ring = self.rings_[-1]
        is_at_quota = ring and len(ring) >= self.size_ // len(self.rings_)
        slot = (ring if is_at_quota else max(self.rings_, key=len)).pop(0)
        ring.append(slot)
        return slot

    def end_task(self, max_tasks: int) -> None:
        """Start a new ring. Beyond `max_tasks`, merge the adjacent pair with the smallest span."""
        rings, spans = self.rings_, self.spans_
        if len(rings) > max_tasks:
            first = int(np.argmin(np.add(spans[:-1], spans[1:])))
            pair = slice(first, first + 2)
            slots = rings[first] + rings[first + 1]
            # A random eviction order, in which rows that represent more tasks are evicted later.
            weights = np.repeat(spans[pair], [len(ring) for ring in rings[pair]])
            order = np.argsort(weights / self.rng_.exponential(size=len(slots)))
            rings[pair], spans[pair] = [[slots[i] for i in order]], [sum(spans[pair])]
        rings.append([])
        spans.append(1)

    def discard(self, slots: Iterable[int]) -> list[int]:
        kept_slots = super().discard(slots)
        new_slots = {old: new for new, old in enumerate(kept_slots)}
        for ring in self.rings_:
            ring[:] = [new_slots[slot] for slot in ring if slot in new_slots]
        return kept_slots


@estimator
class EpisodicClassifier(ConsolidatingClassifier):
    """Base of the learners that project gradients so that no finished task's loss rises."""

    buffer_size: int = 5000
    replay_size: int = 256
    max_tasks: int = 10

    _parameter_constraints = {
        "replay_size": [POSITIVE_COUNT],
        "max_tasks": [POSITIVE_COUNT],
    }
    _mutable_params: ClassVar[tuple[str, ...]] = ("replay_size",)

    def policy(self) -> BufferPolicy:
        return TaskRings()

    def _record_batch(self, batch: Batch) -> None:
        self.remember(batch)

    def _consolidate_task(self) -> None:
        self._rings.end_task(self.max_tasks)

    def _get_task_slots(self) -> list[list[int]]:
        """Return the buffer slots of each finished task that still has some."""
        return [ring for ring in self._rings.rings_[:-1] if ring]

    def _compute_reference_gradients(self, task_slots: list[list[int]]) -> Tensor:
        """Return the gradient on up to `replay_size` slots per task, without changing the model."""
        buffer, weights, gradients = self.buffer_, self.buffer_.weights, []
        with self.network_.evaluating():
            for slots in map(self._sample_slots, task_slots):
                rows = self.as_rows(buffer.X.take(slots, axis=0), buffer.y[slots], weights[slots])
                gradients.append(self.gradient(rows).clone())
        return torch.stack(gradients)

    def _sample_slots(self, slots: list[int]) -> np.ndarray:
        if len(slots) <= self.replay_size:
            return np.array(slots)
        indices = self.rng_.choice(len(slots), self.replay_size, replace=False, shuffle=False)
        return np.array([slots[index] for index in indices.tolist()])

    @property
    def _rings(self) -> TaskRings:
        assert isinstance(self.buffer_.policy, TaskRings)
        return self.buffer_.policy
