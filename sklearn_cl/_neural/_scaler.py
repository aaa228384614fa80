"""Online scaling of raw columns."""

import numpy as np
import torch
from scipy.linalg.blas import isamax, saxpy

from .._utils.scaling import CLIP, Compressor
from .._utils.state import declare_state

MIN_STD = 0.3  # in compressed units; keeps a rarely set flag from dominating other columns
RIDGE = 0.1  # added to the correlation eigenvalues, so low-variance directions stay small
REFRESH_GROWTH = 1.25  # the factor by which n_rows grows between refreshes of the scaling
SUBSAMPLING_MIN_ROWS = 2000  # after this many rows, only one batch in eight updates the sums
WARMUP_ROWS = 1024  # the compressor is refitted until this many rows have been stored
MAX_WHITENED_COLUMNS = 512  # past this many columns, whitening costs more than the network
_CLIP_MIN, _CLIP_MAX = np.array(-CLIP, dtype=np.float32), np.array(CLIP, dtype=np.float32)


@declare_state(
    "whitens",
    "compressor",
    "warmup_rows",
    "n_batches",
    "n_rows",
    "n_rows_applied",
    "origin",
    "total",
    "products",
    "weight",
    "bias",
)
class StreamScaler:
    """Compress each column, standardize it, and decorrelate the columns.

    Flow columns are redundant (packets, bytes, their means and totals), and the signal of an attack
    is often in their small differences. After whitening, a network learns those in about half the
    steps.

    The first `WARMUP_ROWS` rows, without consecutive duplicates, are stored. The compressor and the
    sums are recomputed from them at each refresh. Then they are released, and the compressor only
    changes for a column that varies for the first time.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.whitens = len(shape) == 1 and shape[0] <= MAX_WHITENED_COLUMNS
        self.compressor = Compressor(np.zeros(shape, np.float32), np.zeros(shape, np.float32))
        self.warmup_rows: np.ndarray | None = np.empty((0, *shape), dtype=np.float32)
        self.n_batches = 0
        self.n_rows = 0
        self.n_rows_applied = 0
        # Sums over the compressed rows, shifted by the first row to avoid catastrophic
        # cancellation.
        self.origin = np.zeros(shape, dtype=np.float32)
        self.total = np.zeros(shape)
        self.products = np.zeros(shape * 2 if self.whitens else shape)
        self.weight = np.zeros_like(self.products, dtype=np.float32)
        self.bias = np.zeros(shape, dtype=np.float32)

    def update(self, X: np.ndarray) -> None:
        """Add `X` to the statistics, and refresh the scaling as `REFRESH_GROWTH` specifies."""
        self.n_batches += 1
        stride = 1 if self.n_rows < SUBSAMPLING_MIN_ROWS else 8
        if self.warmup_rows is not None:
            self._update_warmup(self.warmup_rows, X)
        elif self.compressor.has_new_variation(X):
            self._fit_constant_columns(X)
            self._accumulate_rows(X, 1)
            self._apply_statistics()
        elif self.n_batches % stride == 0:
            self._accumulate_rows(X, stride)
            if self.n_rows >= REFRESH_GROWTH * self.n_rows_applied:
                self._apply_statistics()

    def transform(self, X: np.ndarray, *, use_numpy: bool = False) -> np.ndarray:
        """Return float32 rows, or a single row, scaled.

        With `use_numpy`, it is faster, but a row's rounding depends on its index in `X`.
        """
        compressed = self.compressor.transform(X)
        if not self.whitens:
            scaled = compressed * self.weight + self.bias
        elif X.ndim == 1:  # on one row, calls to BLAS cost a third of NumPy's
            scaled = saxpy(self.bias, compressed.dot(self.weight))
            if abs(scaled.item(isamax(scaled))) <= CLIP:
                return scaled
        elif use_numpy:
            scaled = compressed.dot(self.weight) + self.bias
        else:
            # Joblib may memory-map the weight read-only, which torch does not support.
            weight = self.weight if self.weight.flags.writeable else self.weight.copy()
            tensors = map(torch.from_numpy, (self.bias.copy(), compressed, weight))
            return torch.addmm(*tensors).clamp_(-CLIP, CLIP).numpy()
        return scaled.clip(_CLIP_MIN, _CLIP_MAX, out=scaled)

    def _update_warmup(self, stored: np.ndarray, X: np.ndarray) -> None:
        """Append `X` to the `stored` rows, and refit on all of them if a refresh is due."""
        rows = np.concatenate([stored[-1:], X]).reshape(-1, self.bias.size)
        is_new = np.r_[True, (rows[1:] != rows[:-1]).any(axis=1)][-len(X) :]
        stored = np.concatenate([stored, X[is_new]])
        is_complete = len(stored) >= WARMUP_ROWS
        self.warmup_rows = None if is_complete else stored
        is_due = is_complete or len(stored) >= REFRESH_GROWTH * self.n_rows_applied
        if is_due or self.compressor.has_new_variation(X):
            self.compressor = Compressor.from_rows(stored)
            self.origin = self.compressor.transform(stored[0])
            self.n_rows = 0
            self.total, self.products = np.zeros_like(self.total), np.zeros_like(self.products)
            self._accumulate_rows(stored, 1)
            self._apply_statistics()

    def _fit_constant_columns(self, X: np.ndarray) -> None:
        """Fit the columns that vary for the first time. Their sums are 0, and so remain valid."""
        previous, self.compressor = self.compressor, self.compressor.fit_constant_columns(X)
        constants = self.compressor.transform(previous.origin)
        self.origin = np.where(previous.unit == 0, constants, self.origin)

    def _accumulate_rows(self, X: np.ndarray, multiplicity: int) -> None:
        rows = self.compressor.transform(X) - self.origin
        self.n_rows += multiplicity * len(rows)
        self.total = self.total + multiplicity * rows.sum(axis=0)
        products = rows.T @ rows if self.whitens else np.square(rows).sum(axis=0)
        self.products = self.products + multiplicity * products

    def _apply_statistics(self) -> None:
        mean, moments = self.total / self.n_rows, self.products / self.n_rows
        covariance = moments - (np.outer(mean, mean) if self.whitens else mean**2)
        variance = np.diag(covariance) if self.whitens else covariance
        weight = np.maximum(variance, MIN_STD**2) ** -0.5
        weight *= self.compressor.unit > 0  # the network's weights for a constant are untrained
        if self.whitens:
            # The symmetric inverse square root (ZCA) is continuous in the statistics, whereas
            # principal axes can flip.
            eigenvalues, eigenvectors = np.linalg.eigh(covariance * np.outer(weight, weight))
            inverse_sqrt = eigenvectors * (eigenvalues.clip(min=0) + RIDGE) ** -0.5 @ eigenvectors.T
            weight = weight[:, None] * inverse_sqrt
        center = self.origin + mean
        self.weight = weight.astype(np.float32)
        self.bias = -(center @ weight if self.whitens else center * weight).astype(np.float32)
        self.n_rows_applied = self.n_rows
