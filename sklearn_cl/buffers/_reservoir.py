"""The two policies that ignore families."""

from collections.abc import Iterable
from typing import Self

import numpy as np

from .._utils.params import Seed
from .._utils.state import declare_state
from ._policy import BufferPolicy


class Reservoir(BufferPolicy):
    """Keep a uniform sample of the whole stream, in which rare families are nearly absent.

    References
    ----------
    Vitter, "Random sampling with a reservoir", ACM TOMS, 1985.

    Examples
    --------
    >>> policy = Reservoir().start(size=100, random_state=0)
    >>> _ = policy.place([0] * 10_000 + [1] * 10)
    >>> [len(slots) for slots in policy.slots_]
    [100, 0]
    """

    def choose_slot(self, family: int, chance: float) -> int | None:
        slot = int(chance * self.n_rows_)
        return slot if slot < self.size_ else None

    def _get_max_admission_probability(self, family: int) -> float:
        return self.size_ / self.n_rows_ if self._is_choose_slot_from(Reservoir) else 1.0


@declare_state("_oldest")
class Ring(BufferPolicy):
    """Keep the newest rows.

    References
    ----------
    Lopez-Paz and Ranzato, "Gradient episodic memory for continual learning", NeurIPS 2017.

    Examples
    --------
    >>> Ring().start(size=3).place([0, 0, 1, 1, 0])
    array([0, 1, 2, 0, 1])
    """

    def start(self, size: int, random_state: Seed = None) -> Self:
        self._oldest = 0
        return super().start(size, random_state)

    def choose_slot(self, family: int, chance: float) -> int:
        slot, self._oldest = self._oldest, (self._oldest + 1) % self.size_
        return slot

    def slots_by_age(self, ages: np.ndarray) -> np.ndarray:
        """Return the slots of the rows with these `ages`, counted in rows; 0 is the newest."""
        return (self._oldest - 1 - ages) % len(self.families_)

    def discard(self, slots: Iterable[int]) -> list[int]:
        retained_slots = super().discard(slots)
        self._oldest = 0
        return retained_slots

    def _get_slot_order(self) -> list[int]:
        slots = super()._get_slot_order()
        return slots[self._oldest :] + slots[: self._oldest]
