"""A container for stream rows with their labels, families and scores."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_consistent_length, column_or_1d

from .._utils.arrays import take_rows
from .._utils.families import is_missing_label
from .._utils.labels import NO_LABEL
from .._utils.validation import to_pandas


@dataclass(slots=True)
class StreamRows:
    """Features, labels, families and scores. Taking a slice returns views, not copies."""

    X: Any
    y: np.ndarray
    family: np.ndarray | None
    is_labeled: np.ndarray
    scores: np.ndarray

    @classmethod
    def from_arrays(
        cls, X: Any, y: ArrayLike, family: ArrayLike | None, classes: ArrayLike | None = None
    ) -> StreamRows:
        check_consistent_length(X, y, family)
        labels = column_or_1d(y)
        families = None if family is None else np.asarray(family, dtype=object)
        return cls(
            to_feature_matrix(X),
            labels,
            families,
            ~is_missing_label(labels, classes),
            np.full(len(labels), 0.5),
        )

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: slice | np.ndarray) -> StreamRows:
        X = take_rows(self.X, rows)
        family = None if self.family is None else self.family[rows]
        return StreamRows(X, self.y[rows], family, self.is_labeled[rows], self.scores[rows])

    def concatenate(self, other: StreamRows) -> StreamRows:
        if isinstance(self.X, pd.DataFrame):
            X = pd.concat([self.X, other.X])
        elif sparse.issparse(self.X):
            X = sparse.vstack([self.X, other.X], format="csr")
        else:
            X = np.concatenate([self.X, other.X]).view(type(self.X))
        family = None
        if self.family is not None or other.family is not None:
            family = np.concatenate([self._get_families(), other._get_families()])
        y = np.concatenate([self.y, other.y])
        is_labeled = np.concatenate([self.is_labeled, other.is_labeled])
        return StreamRows(X, y, family, is_labeled, np.concatenate([self.scores, other.scores]))

    def mask_labels(self, keep_label: np.ndarray) -> StreamRows:
        """Return all rows, with the label -1 and no family where `keep_label` is False."""
        # Boolean, unsigned and string dtypes cannot hold -1.
        y = self.y.astype({"b": int, "u": int, "U": object}.get(self.y.dtype.kind, self.y.dtype))
        family = self._get_families().copy()
        y[~keep_label], family[~keep_label] = NO_LABEL, None
        return replace(self, y=y, family=family, is_labeled=keep_label)

    def _get_families(self) -> np.ndarray:
        return np.full(len(self), None) if self.family is None else self.family


def to_feature_matrix(X: Any) -> Any:
    """Return rows as a pandas frame, a CSR matrix or an array."""
    X = to_pandas(X)
    if sparse.issparse(X):
        return X.tocsr()
    return X if isinstance(X, pd.DataFrame) else np.asarray(X)
