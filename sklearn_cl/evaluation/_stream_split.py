"""A cross-validation splitter for streams that never trains on future rows."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator

from .._utils.families import is_missing_label
from .._utils.params import COUNT, FRACTION, POSITIVE_COUNT, validate_arguments


class StreamSplit(BaseCrossValidator):
    """Train on past rows; test on the next period and on held-out past rows.

    The stream is divided into ``n_splits + 1`` equal periods. Split `k` trains on the first `k`, in
    order, except for a random holdout set. It tests on that set and on the next period; testing on
    the next period alone would reward forgetting. A split whose test rows all have one label cannot
    rank candidates, and is skipped.

    Parameters
    ----------
    n_splits : int, default=3
        The number of splits.
    holdout : float, default=0.2
        The fraction of the past rows that is held out for testing.
    random_state : int, default=0
        Seeds the selection of the held-out rows, which are the same in every split.

    Examples
    --------
    >>> for train, test in StreamSplit(n_splits=2, holdout=0.3).split(np.zeros((9, 1))):
    ...     print(train, test)
    [0 1 2] [3 4 5]
    [0 1 2 4 5] [3 6 7 8]
    """

    @validate_arguments(n_splits=[POSITIVE_COUNT], holdout=[FRACTION], random_state=[COUNT])
    def __init__(self, n_splits: int = 3, *, holdout: float = 0.2, random_state: int = 0) -> None:
        self.n_splits = n_splits
        self.holdout = holdout
        self.random_state = random_state

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the indices of the training rows and of the test rows. `X` is oldest first."""
        n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
        if n_rows <= self.n_splits:
            raise ValueError(f"{n_rows} rows are too few for n_splits={self.n_splits}. Reduce it.")
        # Spawn a child generator, or the holdout would correlate with labels of the same seed.
        [rng] = np.random.default_rng(self.random_state).spawn(1)
        is_held_out = rng.random(n_rows) < self.holdout
        boundaries = np.linspace(0, n_rows, self.n_splits + 2).astype(int)
        splits = [
            (
                np.flatnonzero(~is_held_out[:train_end]),
                np.r_[np.flatnonzero(is_held_out[:train_end]), train_end:test_end],
            )
            for train_end, test_end in pairwise(boundaries[1:])
        ]
        if np.ndim(y) == 1:
            splits = [split for split in splits if _has_multiple_labels(np.asarray(y)[split[1]])]
        if not splits:
            raise ValueError("No split tests more than one label. Pass more rows in X and y.")
        yield from splits

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of splits that :meth:`split` gives for these arguments."""
        return self.n_splits if X is None else len(list(self.split(X, y)))


def _has_multiple_labels(y: np.ndarray) -> bool:
    return np.sum(~is_missing_label(pd.unique(y))) > 1
