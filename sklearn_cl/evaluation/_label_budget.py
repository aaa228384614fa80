"""Selection of the rows to label within a label budget, block by block."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._utils.params import Seed, make_rng
from ..active import choose_rows

SELECTION_STRATEGIES = {"informative", "random", "uncertainty"}
MAX_REFERENCE_ROWS = 500  # most recent labelled rows that each block is compared with


class LabelBudget:
    """Queries the labels of a fraction of the rows. Unused budget carries to the next block."""

    def __init__(self, fraction: float, selection: str, random_state: Seed) -> None:
        self.fraction = fraction
        self.selection = selection
        self.n_candidates = self.n_queried = 0
        self._rng = make_rng(random_state)
        self._X_labeled: np.ndarray | None = None

    def query_labels(
        self, X: Any, is_candidate: np.ndarray, probability: np.ndarray | None
    ) -> np.ndarray:
        """Return a mask of the rows whose labels are queried, among those in `is_candidate`.

        A `probability` near 0.5 means high uncertainty. It is None until the model is fitted, and
        `X` is then not encoded yet.
        """
        self.n_candidates += int(np.count_nonzero(is_candidate))
        n_queries = int(self.fraction * self.n_candidates) - self.n_queried
        self.n_queried += n_queries
        if self.fraction == 1:
            return is_candidate
        is_queried = np.zeros(len(is_candidate), dtype=bool)
        if not n_queries:
            return is_queried
        indices = self._rng.permutation(np.flatnonzero(is_candidate))
        if probability is not None and self.selection == "uncertainty":
            indices = indices[np.abs(probability[indices] - 0.5).argsort(kind="stable")]
        elif probability is not None and self.selection == "informative":
            indices = indices[
                self._select_most_informative(
                    _to_finite_matrix(X)[indices], probability[indices], n_queries
                )
            ]
        is_queried[indices[:n_queries]] = True
        return is_queried

    def _select_most_informative(
        self, X: np.ndarray, probability: np.ndarray, n_rows: int
    ) -> np.ndarray:
        selected_indices = choose_rows(
            X, probability.clip(0, 1), n_rows, known=self._X_labeled, random_state=self._rng
        )
        X_previous = X[:0] if self._X_labeled is None else self._X_labeled
        self._X_labeled = np.concatenate([X_previous, X[selected_indices]])[-MAX_REFERENCE_ROWS:]
        return selected_indices


def _to_finite_matrix(X: Any) -> np.ndarray:
    """Return a finite 2-D float32 array, even if `X` holds text, missing values or images."""
    if isinstance(X, pd.DataFrame):
        X = X.select_dtypes(["number", "bool"]).to_numpy(np.float32, na_value=np.nan)
    rows = np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=np.float32)
    return np.nan_to_num(rows.reshape(len(rows), -1))
