"""Evict stored rows after concept drift."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from .._drift.concept import WeightedRows, find_stale_rows
from .._utils.params import Seed, make_rng
from .._utils.scaling import Compressor
from .._utils.state import declare_state
from ._buffer import Buffer

WINDOW_ROWS = 1000  # the error rate is evaluated once for this many new rows
MAX_SAMPLE_ROWS = 4000  # a larger call is subsampled to this size
RARE_FAMILY_ROWS = 100  # a family with at most this many rows seen is exempt from eviction
MIN_EXCESS_ERROR = 0.1  # error rate over the baseline that keeps the reference if no row is stale


@declare_state(
    "rng",
    "n_rows",
    "window",
    "eviction_counts",
    usual_error="baseline_error",
    n_wrong="n_errors",
    calm="is_error_stable",
)
class DriftAudit:
    """Evict stored rows whose labels concept drift has made stale.

    While a learner's error rate is well above its moving average, each window of 1,000 new rows
    is compared with the rows stored before the increase. A tree selects the region where a label
    has lost its majority, after correcting for the change in label frequencies. On held-out rows,
    Fisher's exact test must then show both that the label has become rarer in that region and
    that other labels have become more frequent there. Only then are rows of that label evicted.

    So class overlap, label noise and a change of class priors are not drift, and a label that is
    absent from the window loses no rows. Neither does a family with at most 100 rows seen.

    Parameters
    ----------
    random_state : int or Generator, optional
        Seeds the subsampling and the trees.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 1))
    >>> y = (X[:, 0] > 0).astype(int)
    >>> buffer, audit = Buffer("ecbrs", size=500, random_state=0), DriftAudit(random_state=0)
    >>> audit.observe(X, y, n_wrong=0, buffers=[buffer])
    0
    >>> _ = buffer.add(X, y, y)
    >>> audit.observe(X, np.ones_like(y), n_wrong=500, buffers=[buffer])  # a run of one class
    0
    >>> audit.observe(X, 1 - y, n_wrong=1000, buffers=[buffer]) > 490  # inverted labels
    True
    >>> audit.get_eviction_count(family=1) > 240
    True
    """

    def __init__(self, random_state: Seed = None) -> None:
        self.rng = make_rng(random_state)
        self.baseline_error: float | None = None
        self.is_error_stable = True
        self.n_rows, self.n_errors = 0, 0.0
        self.window: list[tuple[np.ndarray, np.ndarray]] = []
        self.eviction_counts: dict[int, int] = {}

    def observe(
        self, X: np.ndarray, y: np.ndarray, n_wrong: float, buffers: Sequence[Buffer]
    ) -> int:
        """Record new rows before they are buffered. Return the number evicted from all `buffers`.

        Parameters
        ----------
        X : ndarray of shape (n_rows, ...)
            The new rows, unscaled.
        y : ndarray of int, of shape (n_rows,)
            Their label indices.
        n_wrong : float
            The number of them that the learner misclassified before training, or an estimate.
        buffers : sequence of Buffer
            The learner's buffers. The first determines which families are rare, and only its
            evictions are counted. All gain the extra column "earlier", and eviction renumbers
            their slots.
        """
        if self.is_error_stable and not self.window:
            for buffer in buffers:
                buffer.set_extra("earlier", True)
        indices = self._sample_indices(len(y))
        self.window.append((X[indices], y[indices]))
        self.n_errors += n_wrong * len(indices) / len(y)
        self.n_rows += len(indices)
        if self.n_rows < WINDOW_ROWS:
            return 0

        batches, self.window = self.window, []
        excess_error = self._update_error_rate(self.n_errors / self.n_rows)
        self.n_rows, self.n_errors = 0, 0.0
        if self.is_error_stable:
            return 0
        window_X, window_y = map(np.concatenate, zip(*batches, strict=True))
        n_evicted = self._evict_stale_rows(window_X, window_y, buffers)
        # After a false alarm, the rows stored since then must join the reference rows.
        self.is_error_stable = n_evicted == 0 and excess_error < MIN_EXCESS_ERROR
        return n_evicted

    def get_eviction_count(self, family: int) -> int:
        """Return the number of rows of a family that were evicted from the first buffer.

        Parameters
        ----------
        family : int
            The family index, as in `Buffer.families`.
        """
        return self.eviction_counts.get(family, 0)

    def reset_eviction_count(self, family: int) -> None:
        """Set a family's eviction count to zero, as `Buffer.remove` does its count of rows seen.

        Parameters
        ----------
        family : int
            The family index, as in `Buffer.families`.
        """
        self.eviction_counts.pop(family, None)

    def _update_error_rate(self, error: float) -> float:
        """Update `is_error_stable` and the baseline. Return `error` minus the previous baseline."""
        baseline = error if self.baseline_error is None else self.baseline_error
        self.is_error_stable = error <= 1.5 * baseline + 0.01
        # The moving average rises slowly, so that audits continue while the error rate is high.
        self.baseline_error = baseline + (0.3 if error < baseline else 0.03) * (error - baseline)
        return error - baseline

    def _evict_stale_rows(self, X: np.ndarray, y: np.ndarray, buffers: Sequence[Buffer]) -> int:
        slots = [np.flatnonzero(buffer.extras.get("earlier", [])) for buffer in buffers]
        parts = [_read_slots(*pair) for pair in zip(buffers, slots, strict=True) if len(pair[1])]
        if not parts:
            return 0
        old_X, old_y, weights, families = map(np.concatenate, zip(*parts, strict=True))
        compressor = Compressor.from_rows(np.concatenate([old_X, X]))
        old_X, X = (compressor.transform(rows).reshape(len(rows), -1) for rows in (old_X, X))
        old, new = WeightedRows(old_X, old_y, weights), WeightedRows(X, y, np.ones(len(y)))
        rare_families = np.flatnonzero(np.less_equal(buffers[0].policy.n_seen_, RARE_FAMILY_ROWS))
        is_stale = find_stale_rows(old, new, self.rng) & ~np.isin(families, rare_families)

        masks = np.split(is_stale, np.cumsum([len(indices) for indices in slots])[:-1])
        counts = Counter(buffers[0].families[slots[0][masks[0]]].tolist())
        self.eviction_counts = dict(counts + Counter(self.eviction_counts))
        for buffer, indices, mask in zip(buffers, slots, masks, strict=True):
            if mask.any():
                buffer.discard(indices[mask])
        return int(is_stale.sum())

    def _sample_indices(self, n_rows: int) -> np.ndarray:
        if n_rows <= MAX_SAMPLE_ROWS:
            return np.arange(n_rows)
        return self.rng.choice(n_rows, MAX_SAMPLE_ROWS, replace=False)


def _read_slots(buffer: Buffer, slots: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the rows, labels, weights and families in `slots`.

    A weight is the inverse of the sampling rate, which a buffer's policy varies by family.
    """
    families = buffer.families
    n_stored, families = np.bincount(families), families[slots]
    n_seen = np.take(buffer.policy.n_seen_, families)
    return buffer.X[slots], buffer.y[slots], n_seen / n_stored[families], families
