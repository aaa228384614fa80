"""Class-balancing reservoir sampling."""

from collections.abc import Iterable
from typing import Self

import numpy as np

from .._utils.params import POSITIVE_COUNT, Seed, estimator
from .._utils.state import declare_state
from ._policy import BufferPolicy


@declare_state("full_")
@estimator
class CBRS(BufferPolicy):
    """Class-balancing reservoir sampling: new rows evict from the family with the most slots.

    A family is *full* once it has been the largest in the filled buffer. From then on its rows
    only replace its own. Replay is spread evenly over the families.

    Parameters
    ----------
    horizon : int, optional
        Upper bound on a family's count of rows seen, which biases its sample toward recent
        traffic. By default each family's sample is uniform over its whole stream.

    Attributes
    ----------
    full_ : dict
        The full families, as keys.

    References
    ----------
    Chrysakis and Moens, "Online continual learning from imbalanced data", ICML 2020.

    Examples
    --------
    >>> policy = CBRS().start(size=100, random_state=0)
    >>> _ = policy.place([0] * 10_000 + [1] * 500 + [2] * 10)
    >>> [len(slots) for slots in policy.slots_]
    [45, 45, 10]
    """

    horizon: int | None = None

    _parameter_constraints = {"horizon": [POSITIVE_COUNT, None]}

    def start(self, size: int, random_state: Seed = None) -> Self:
        self.full_: dict[int, bool] = {}
        return super().start(size, random_state)

    def choose_slot(self, family: int, chance: float) -> int | None:
        if family not in self.full_:
            victim = self.choose_victim(family)
            if victim is not None and victim != family:
                return self.random_slot(victim, chance)
        return self.resample(family, chance, self.horizon)

    def choose_victim(self, family: int) -> int | None:
        """Return the family to evict from for a row of `family`, or None, and update `full_`."""
        sizes = list(map(len, self.slots_))
        max_size = self._mark_largest_full(sizes)
        return sizes.index(max_size) if max_size > max(1, sizes[family]) else None

    def draw(self, n_rows: int) -> np.ndarray:
        return np.array(self.draw_evenly(self.stored_families(), n_rows), dtype=np.intp)

    def remove(self, family: int) -> list[int]:
        self.full_.pop(family, None)
        return super().remove(family)

    def discard(self, slots: Iterable[int]) -> list[int]:
        slots = list(slots)
        for slot in slots:  # a family that stayed full could never regain these slots
            self.full_.pop(self.families_[slot], None)
        return super().discard(slots)

    def _mark_largest_full(self, sizes: list[int]) -> int:
        """Mark the families with the most slots as full, and return that slot count."""
        max_size = max(sizes)
        self.full_.update((family, True) for family, size in enumerate(sizes) if size == max_size)
        return max_size

    def _get_max_admission_probability(self, family: int) -> float:
        if family not in self.full_ or self.horizon or not self._is_choose_slot_from(CBRS):
            return 1.0
        return len(self.slots_[family]) / self.n_seen_[family]
