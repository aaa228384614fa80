"""The protocol of a buffer policy, and the bookkeeping that all policies share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import cycle
from operator import getitem
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._utils.params import Seed, check_params, make_rng
from .._utils.state import declare_state


# Files of format 1 contain `_positions`, so the cache keeps that name.
@declare_state(
    "size_", "rng_", "n_rows_", "n_seen_", "slots_", "families_", "benign_", caches=["_positions"]
)
class BufferPolicy(BaseEstimator, ABC):
    """Decide which slot each row takes, and which slots to replay.

    A policy never sees a row, only its family, a small non-negative integer. Until the buffer is
    full, every row is stored. A subclass defines the eviction rule, in :meth:`choose_slot`,
    and may override :meth:`draw`.

    Attributes
    ----------
    size_ : int
        Number of slots.
    n_seen_ : list of int
        For each family, how many of its rows have arrived.
    slots_ : list of list of int
        For each family, the slots that it holds.
    families_ : list of int
        For each occupied slot, the family that holds it.
    benign_ : int or None
        The benign family, if there is one.

    Examples
    --------
    >>> class KeepFirst(BufferPolicy):
    ...     def choose_slot(self, family, chance):
    ...         return None
    >>> KeepFirst().start(size=2).place([0, 1, 1])
    array([ 0,  1, -1])
    """

    _parameter_constraints: ClassVar[dict] = {}

    def start(self, size: int, random_state: Seed = None) -> Self:
        """Reset the policy to `size` empty slots."""
        check_params(self)
        self.size_ = int(size)
        self.rng_ = make_rng(random_state)
        self.n_rows_ = 0
        self.n_seen_: list[int] = []
        self.slots_: list[list[int]] = []
        self.families_: list[int] = []
        self.benign_: int | None = None
        self._positions: list[int] = []  # each slot's index in slots_, for O(1) removal
        return self

    def place(self, families: ArrayLike, benign: int | None = None) -> np.ndarray:
        """Return the slot that each arriving row takes, or -1 for a row that is dropped.

        Parameters
        ----------
        families : array-like of int, of shape (n_rows,)
            The family of each row, in order of arrival.
        benign : int, optional
            The benign family.
        """
        row_families = np.asarray(families).tolist()
        self.benign_ = benign
        for _ in range(len(self.n_seen_), max([benign or 0, *row_families]) + 1):
            self.n_seen_.append(0)
            self.slots_.append([])

        assigned_slots = np.full(len(row_families), -1)
        n_seen, n_previous_rows, size = self.n_seen_, self.n_rows_, self.size_
        is_full = len(self.families_) == size > 0
        max_probabilities = {
            family: self._get_max_admission_probability(family) if is_full else 1.0
            for family in set(row_families)
        }
        for row, chance in enumerate(self.rng_.random(len(row_families)).tolist()):
            family = row_families[row]
            n_seen[family] += 1
            if chance > max_probabilities[family]:
                continue
            self.n_rows_ = n_previous_rows + row + 1
            slot: int | None = len(self.families_)
            if slot == size:
                slot = self.choose_slot(family, chance) if size else None
            if slot is not None:
                self._assign_slot(slot, family)
                assigned_slots[row] = slot
        self.n_rows_ = n_previous_rows + len(row_families)
        return assigned_slots

    @abstractmethod
    def choose_slot(self, family: int, chance: float) -> int | None:
        """Return the slot of a full buffer that a row replaces, or None to drop the row.

        Parameters
        ----------
        family : int
            The row's family. `n_seen_` already counts the row.
        chance : float
            A uniform random number in [0, 1), drawn for this row.
        """

    def draw(self, n_rows: int) -> np.ndarray:
        """Return `n_rows` occupied slots to replay, with replacement."""
        return self.rng_.integers(len(self.families_), size=n_rows)

    def random_slot(self, family: int, chance: float) -> int:
        """Return a uniformly random slot of `family`, selected by `chance` in [0, 1)."""
        slots = self.slots_[family]
        return slots[int(chance * len(slots))]

    def resample(self, family: int, chance: float, horizon: int | None = None) -> int | None:
        """Return a slot of the family with probability stored / seen, so its sample stays uniform.

        A `horizon` caps the number seen, which favors recent rows.
        """
        slots, n_seen = self.slots_[family], self.n_seen_[family]
        if horizon is not None:
            n_seen = min(n_seen, max(horizon, len(slots)))
        index = int(chance * n_seen)
        return slots[index] if index < len(slots) else None

    def draw_evenly(self, families: list[int], n_rows: int) -> list[int]:
        """Return `n_rows` random slots, spread evenly over `families`."""
        uniform_samples = self.rng_.random(n_rows + 1)
        start = int(uniform_samples[-1] * len(families))
        family_slots = [self.slots_[family] for family in families[start:] + families[:start]]
        sizes = np.array(list(map(len, family_slots)))[np.arange(n_rows) % len(family_slots)]
        indices = (uniform_samples[:-1] * sizes).astype(np.intp).tolist()
        return list(map(getitem, cycle(family_slots), indices))

    def stored_families(self) -> list[int]:
        """Return the families that hold at least one slot."""
        return [family for family, slots in enumerate(self.slots_) if slots]

    def remove(self, family: int) -> list[int]:
        """Clear a family and its count. Return the result of :meth:`discard`."""
        self.n_rows_ -= self.n_seen_[family]
        self.n_seen_[family] = 0
        return self.discard(self.slots_[family])

    def discard(self, slots: Iterable[int]) -> list[int]:
        """Free `slots`. Return the old indices of the others, which are renumbered from 0."""
        freed_slots = set(slots)
        retained_slots = [slot for slot in self._get_slot_order() if slot not in freed_slots]
        families = [self.families_[slot] for slot in retained_slots]
        self.slots_ = [[] for _ in self.slots_]
        self.families_, self._positions = [], []
        for slot, family in enumerate(families):
            self._assign_slot(slot, family)
        return retained_slots

    def _restore_caches(self) -> None:
        if hasattr(self, "slots_"):
            self._positions = [0] * len(self.families_)
            for slots in self.slots_:
                for index, slot in enumerate(slots):
                    self._positions[slot] = index

    def _get_max_admission_probability(self, family: int) -> float:
        """Return a `chance` above which the family's next rows are always dropped.

        On a long stream this skips the call to `choose_slot` for nearly all rows.
        """
        return 1.0

    def _is_choose_slot_from(self, policy: type[BufferPolicy]) -> bool:
        return type(self).choose_slot is policy.choose_slot

    def _get_slot_order(self) -> list[int]:
        return list(range(len(self.families_)))

    def _assign_slot(self, slot: int, family: int) -> None:
        if slot == len(self.families_):
            self.families_.append(family)
            self._positions.append(0)
        elif self.families_[slot] == family:
            return
        else:
            old_family_slots, index = self.slots_[self.families_[slot]], self._positions[slot]
            old_family_slots[index] = old_family_slots[-1]
            self._positions[old_family_slots.pop()] = index
            self.families_[slot] = family
        self._positions[slot] = len(self.slots_[family])
        self.slots_[family].append(slot)
