"""Extended class-balancing reservoir sampling."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from .._utils.params import FRACTION, Seed, StrOptions, estimator
from .._utils.state import declare_state
from ._cbrs import CBRS


@declare_state("busiest_low_")
@estimator
class ECBRS(CBRS):
    """Extended CBRS: new rows evict from the family with the most rows *seen*, down to a floor.

    Parameters
    ----------
    gamma : float, default=0.5
        The floor, as a fraction of the buffer. It takes effect only once enough rows of other
        families have arrived to reduce the most frequent one, usually benign, to that fraction.
        Until then all lower values store the same rows; see :meth:`why_gamma_was_idle`.
    replay : {"balanced", "weighted"}, default="balanced"
        "balanced" makes half of each draw benign and spreads the rest evenly over the attack
        families. "weighted", the paper's rule, treats benign as one family among the others.
    horizon : int, optional
        Upper bound on a family's count of rows seen when it replaces its own rows, which biases
        its sample toward recent traffic. By default each sample is uniform over the whole stream.
    full_when : {"evicted", "largest"}, default="evicted"
        When a family stops taking other families' slots: once it has been evicted from, or, as
        in the paper, once it has been the largest. The latter stops a single attack family at
        half of the buffer, so that no `gamma` below 0.5 acts on binary labels.

    Attributes
    ----------
    busiest_low_ : int or None
        The minimum slot count of the most frequent family at any choice of a victim.

    Notes
    -----
    The paper does not define the victim once every family is at or below the floor. Here it is
    the largest attack family, and benign only as a last resort; benign also grows back to the
    floor after a flood. No family loses its last row, with one exception: benign rows keep a
    tenth of the buffer, or the floor if that is less, even if there are more families than slots.

    References
    ----------
    Amalapuram, Channappayya and Tamma, "Augmented memory replay-based continual learning
    approaches for network intrusion detection", NeurIPS 2023.

    Examples
    --------
    >>> policy = ECBRS(gamma=0.3).start(size=100, random_state=0)
    >>> _ = policy.place([0] * 10_000 + [1] * 500 + [2] * 10, benign=0)
    >>> [len(slots) for slots in policy.slots_]
    [30, 60, 10]
    >>> policy = ECBRS(gamma=0.3).start(size=100, random_state=0)
    >>> _ = policy.place([0] * 10_000 + [1] * 10, benign=0)
    >>> policy.why_gamma_was_idle()
    'the most frequent family never held under 90% of the buffer, so the floor of 30% was never...'
    """

    gamma: float = 0.5
    replay: str = "balanced"
    full_when: str = "evicted"

    _parameter_constraints = {
        "gamma": [FRACTION],
        "replay": [StrOptions({"balanced", "weighted"})],
        "full_when": [StrOptions({"evicted", "largest"})],
    }

    @property
    def floor(self) -> int:
        """The slot count down to which the most frequent family is evicted."""
        return max(1, math.floor(self.gamma * self.size_ + 1e-9))  # 0.29 * 100 is 28.999...

    @property
    def benign_reserve(self) -> int:
        """The number of slots that benign rows keep, however many families there are."""
        return max(1, min(self.floor, self.size_ // 10))

    def start(self, size: int, random_state: Seed = None) -> Self:
        self.busiest_low_: int | None = None
        return super().start(size, random_state)

    def why_gamma_was_idle(self) -> str | None:
        """Return the reason why `gamma` has not affected the stored rows, or None if it has."""
        if not self.size_:
            return "the buffer has no slots"
        if self.n_rows_ <= self.size_:
            return f"the buffer never overflowed: {self.n_rows_:,} rows for {self.size_:,} slots"
        if self.busiest_low_ is None:
            return "no family ever had to give up a slot"
        if self.busiest_low_ <= self.floor:
            return None
        min_percent = 100 * (self.busiest_low_ - 1) // self.size_
        return (
            f"the most frequent family never held under {min_percent}% of the buffer, "
            f"so the floor of {100 * self.gamma:g}% was never reached"
        )

    def place(self, families: ArrayLike, benign: int | None = None) -> np.ndarray:
        if benign in self.full_ and len(self.slots_[benign]) < self.floor:
            del self.full_[benign]  # so that it grows back
            self._update_busiest_low(len(self.slots_[benign]))
        return super().place(families, benign)

    def choose_victim(self, family: int) -> int | None:
        sizes, floor, benign = list(map(len, self.slots_)), self.floor, self.benign_
        if self.full_when == "largest" and self._mark_largest_full(sizes) == sizes[family] > 1:
            return None
        self._update_busiest_low(sizes[self.n_seen_.index(max(self.n_seen_))])
        if above_floor := [other for other, size in enumerate(sizes) if size > floor]:
            victim = max(above_floor, key=self.n_seen_.__getitem__)
        elif attacks := [other for other, size in enumerate(sizes) if size > 1 and other != benign]:
            victim = max(attacks, key=sizes.__getitem__)
        else:
            return self._choose_fallback_victim(family, sizes)
        if self.full_when == "evicted":
            self.full_[victim] = True
        return victim

    def _choose_fallback_victim(self, family: int, sizes: list[int]) -> int | None:
        """Choose a victim when no attack family has more than one row."""
        benign, reserve = self.benign_, self.benign_reserve
        if benign is not None and sizes[family] == 0 and sizes[benign] > reserve:
            self.full_[benign] = True
            return benign
        if family == benign and sizes[family] < reserve and reserve > 1:
            return next(other for other, size in enumerate(sizes) if size and other != benign)
        return None

    def _update_busiest_low(self, n_slots: int) -> None:
        if self.busiest_low_ is None or n_slots < self.busiest_low_:
            self.busiest_low_ = n_slots

    def draw(self, n_rows: int) -> np.ndarray:
        families = self.stored_families()
        if self.replay == "weighted" or self.benign_ not in families or len(families) == 1:
            return super().draw(n_rows)
        families.remove(self.benign_)
        benign_slots = self.draw_evenly([self.benign_], n_rows // 2)
        attack_slots = self.draw_evenly(families, n_rows - len(benign_slots))
        return np.array(benign_slots + attack_slots, dtype=np.intp)
