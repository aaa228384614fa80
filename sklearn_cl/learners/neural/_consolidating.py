"""Task boundaries for the methods that were defined on tasks."""

from abc import abstractmethod
from typing import ClassVar, Self

from ..._utils.interrupts import defer_interrupts
from ..._utils.params import POSITIVE_COUNT, estimator
from ..._utils.state import declare_state
from .._batch import Batch
from ._base import NeuralClassifier


@declare_state("n_tasks_", "n_task_rows_")
@estimator
class ConsolidatingClassifier(NeuralClassifier):
    """Base of the learners with task boundaries: every `task_size` rows, or at `end_task`."""

    task_size: int | None = 1024

    _parameter_constraints = {"task_size": [POSITIVE_COUNT, None]}
    _mutable_params: ClassVar[tuple[str, ...]] = ("task_size",)

    def start(self) -> None:
        super().start()
        self.n_tasks_ = 0
        self.n_task_rows_ = 0

    def learn_batch(self, batch: Batch) -> None:
        super().learn_batch(batch)
        self._record_batch(batch)
        self.n_task_rows_ += len(batch.y)
        if self.task_size is not None and self.n_task_rows_ >= self.task_size:
            self._finish_task()

    def end_task(self) -> Self:
        """End the current task now. Nothing happens if it has no rows yet."""
        super().end_task()
        if self.n_task_rows_:
            with defer_interrupts(), self.network_.configure_training():
                self._finish_task()
        return self

    def _record_batch(self, batch: Batch) -> None:
        """Record a batch that has just been learned."""

    @abstractmethod
    def _consolidate_task(self) -> None:
        """Update the state that protects the finished task from forgetting."""

    def _finish_task(self) -> None:
        self._consolidate_task()
        self.n_tasks_ += 1
        self.n_task_rows_ = 0
