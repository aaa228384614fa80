"""The base class of the detectors: validation, scaling, replay and the threshold."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin, clone
from sklearn.utils.validation import check_is_fitted, column_or_1d

from .._calibration.contamination import Contamination, find_contamination
from .._calibration.thresholds import Threshold
from .._calibration.thresholds import peaks_over_threshold as peaks_over_threshold
from .._utils.arrays import map_blocks, split_blocks
from .._utils.interrupts import defer_interrupts
from .._utils.labels import NO_LABEL
from .._utils.lifecycle import StreamEstimator, rollback_on_error
from .._utils.option_names import format_option
from .._utils.params import (
    COUNT,
    SEED,
    Interval,
    Seed,
    StrOptions,
    check_params,
    estimator,
    make_rng,
)
from .._utils.scaling import RangeScaler
from .._utils.state import declare_state
from .._utils.validation import check_length, check_prediction_input, check_rows
from ..buffers import POLICY_CONSTRAINTS, Buffer, BufferPolicy
from ..exceptions import ContaminationWarning, DriftWarning
from ._pool import TrainingPool

NORMAL, ANOMALY = 0, 1
MIN_NORMAL_ROWS = 3  # the smallest training set that a detector accepts
BUFFER_BLOCK_SIZE = 8192  # samples copied at once; windows overlap, so a full copy would be large
MIN_TAIL_EXCESS_TO_WARN = 20  # rows; a clean chunk seldom has as many
NO_SLOTS = np.empty(0, dtype=np.int64)

CONTAMINATION_MESSAGE = (
    "Many unlabelled rows score as outliers, so they were not learned. If they are benign, learn "
    "them with the label 0."
)
BASELINE_RESET_MESSAGE = (
    "For several chunks almost all rows have been outliers, so this chunk was learned as the new "
    "normal. If it is an attack, restore a saved model."
)


@declare_state(
    "rng_",
    "buffer_",
    "scaler_",
    "offset_",
    "reference_scores_",
    "n_samples_seen_",
    "n_suspects_",
    "n_strange_rows_",
)
@estimator
class Detector(OutlierMixin, StreamEstimator, ABC):
    """Base of the anomaly detectors.

    :meth:`attack_scores` is higher for a more anomalous row. :meth:`score_samples` is its
    negative, following scikit-learn's convention for outlier detectors.

    Parameters
    ----------
    contamination : float, default=0.01
        The fraction of training rows to flag. On clean data this is the false-alarm rate. It has
        no effect on training, and :meth:`set_threshold` changes it afterwards.
    threshold : {"quantile", "pot"}, default="quantile"
        How to estimate the threshold: as a quantile of the training scores, or by
        :func:`peaks_over_threshold`, which also supports rates below ``1 / n_samples``.
    buffer_size : int, default=5000
        Rows stored for :meth:`partial_fit` to replay. 0 is fine-tuning without replay, which treats
        every unlabelled row as normal.
    buffer_policy : str or BufferPolicy, default="ecbrs"
        Which rows to store. The default stores a uniform sample of normal traffic, and reserves
        capacity for known anomalies.
    random_state : int, RandomState or Generator, optional
        Makes the model reproducible. Global random state is neither read nor changed.

    Attributes
    ----------
    offset_ : float
        Rows whose :meth:`score_samples` is below this are flagged.
    reference_scores_ : ndarray
        The :meth:`score_samples` of the normal rows on which `offset_` was set.
    buffer_ : Buffer
        The stored rows, unscaled.
    n_samples_seen_ : int
        The number of rows passed to `fit` and `partial_fit`.
    n_suspects_ : int
        The number of unlabelled rows that the last call excluded as probable contamination.
    n_strange_rows_ : int
        The number of rows in the latest consecutive chunks that were almost entirely outliers.
    """

    contamination: float = 0.01
    threshold: str = "quantile"
    buffer_size: int = 5000
    buffer_policy: str | BufferPolicy = "ecbrs"
    random_state: Seed = None

    _parameter_constraints = {
        "contamination": [Interval(Real, 0, 0.5, closed="right")],
        "threshold": [StrOptions({"quantile", "pot"})],
        "buffer_size": [COUNT],
        "buffer_policy": POLICY_CONSTRAINTS,
        "random_state": SEED,
    }
    _mutable_params: ClassVar[tuple[str, ...]] = ("contamination", "threshold")

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Reset the detector, train it, and set the threshold.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite numbers, which need no scaling. Most rows should be normal.
        y : array-like of shape (n_samples,), optional
            1 marks a known anomaly, which is never learned as normal, and 0 a normal row. Any
            other number, such as -1, means no label; ``fit`` treats those rows as normal.
        """
        with rollback_on_error(self):
            for _ in self.staged_fit(X, y):
                pass
        return self

    def staged_fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Iterator[int]:
        """Run :meth:`fit` as a generator that yields the epoch count after each epoch.

        After each yield :meth:`score_samples` works, and you may stop. The threshold is set only
        once the iterator is exhausted; before that, ``set_threshold(X=...)`` sets one.

        Parameters
        ----------
        X, y : array-like
            As in :meth:`fit`.
        """
        with self._reset_state():
            rows, labels = self._validate_input(X, y, reset=True)
            self.rng_ = make_rng(self.random_state)
            self.buffer_ = Buffer(self.buffer_policy, self.buffer_size, self.rng_)
            self.scaler_ = RangeScaler(rows)
            self.n_samples_seen_, self.n_suspects_, self.n_strange_rows_ = len(rows), 0, 0
            is_anomaly = labels == ANOMALY
            series = self._build_series(rows, is_anomaly)
            pool = self._build_pool(series, ~is_anomaly, is_anomaly)
            if len(pool.new_indices) < MIN_NORMAL_ROWS:
                raise ValueError(
                    f"Found {len(pool.new_indices)} sample(s) that y does not mark as anomalies "
                    f"(n_samples={len(rows)}). Start with at least {MIN_NORMAL_ROWS} normal rows."
                )
            self._initialize_model(pool)
            self._update_buffer(self._extract_samples(series), is_anomaly, np.arange(len(rows)))
        yield from self._train_and_calibrate(pool, is_initial_fit=True)

    def partial_fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Train on new rows and the buffer, and set the threshold on both.

        The first call is :meth:`fit`. A call that fails leaves the detector unchanged.

        High-scoring unlabelled rows are excluded if there are far more of them than in normal
        traffic, and all unlabelled rows are if that excess is over a fifth, so that an attack is
        not learned as normal. Rows labelled 0 are always learned. So are unlabelled ones once
        several consecutive chunks, together as large as the buffer's contents, have been almost
        entirely outliers: the distribution of normal traffic has then shifted.

        Parameters
        ----------
        X, y : array-like
            As in :meth:`fit`.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y)
        rows, labels = self._validate_input(X, y, reset=False)
        with self._rollback_on_error():
            self._apply_param_changes()
            contaminants = self._find_contaminants(rows, labels)
            is_anomaly, is_included = labels == ANOMALY, ~contaminants.mask
            is_normal = is_included & ~is_anomaly
            n_unlabeled = np.sum(is_included & (labels == NO_LABEL))
            tail_slots = self._sample_tail_replacements(contaminants, n_unlabeled)
            if is_included.any():
                self.scaler_ = RangeScaler(rows[is_included], self.scaler_)
            series = self._build_series(rows, ~is_normal)
            pool = self._build_pool(series, is_normal, is_anomaly, tail_slots)
            for _ in self._train_and_calibrate(pool, is_initial_fit=False):
                pass
            self.n_samples_seen_ += len(rows)
        with defer_interrupts():
            tail_samples = self.buffer_.X[tail_slots]
            self._update_buffer(
                self._extract_samples(series), is_anomaly, np.flatnonzero(is_included)
            )
            self._update_buffer(
                tail_samples, np.zeros(len(tail_samples), bool), np.arange(len(tail_samples))
            )
        return self

    def fit_predict(self, X: ArrayLike, y: ArrayLike | None = None) -> np.ndarray:
        """Fit, with any known anomalies in `y`, and return :meth:`predict` of the same rows."""
        return self.fit(X, y).predict(X)

    def set_threshold(
        self,
        contamination: float | None = None,
        *,
        threshold: str | None = None,
        X: ArrayLike | None = None,
    ) -> Self:
        """Change the threshold, without training.

        Parameters
        ----------
        contamination : float, optional
            The new fraction of normal rows to flag.
        threshold : {"quantile", "pot"}, optional
            The new method of estimating the threshold.
        X : array-like of shape (n_samples, n_features), optional
            Normal rows, such as a recent clean hour, to use instead of the training rows until
            the next training call.
        """
        check_is_fitted(self, "reference_scores_" if X is None else None)
        params = {"contamination": contamination, "threshold": threshold}
        changes = {name: value for name, value in params.items() if value is not None}
        check_params(clone(self).set_params(**changes))
        scores = -self.reference_scores_ if X is None else self.attack_scores(X)
        self.set_params(**changes)._calibrate_threshold(scores)
        return self

    def threshold_at(self, rate: float) -> float:
        """Return what `threshold_` would be at another `contamination`."""
        check_is_fitted(self, "reference_scores_")
        return Threshold(-self.reference_scores_).at(rate, self.threshold)

    def attack_scores(self, X: ArrayLike) -> np.ndarray:
        """Return each row's score. Higher is more anomalous, and above `threshold_` is flagged."""
        return self._score_unscaled(check_prediction_input(self, X))

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Return the negative of :meth:`attack_scores`, so lower is more anomalous."""
        return -self.attack_scores(X)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return :meth:`score_samples` minus `offset_`, which is negative for a flagged row."""
        check_is_fitted(self, "offset_")
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike, **scoring: Any) -> np.ndarray:
        """Return -1 for each anomalous row, and 1 for each normal one."""
        return np.where(self.decision_function(X, **scoring) < 0, -1, 1)

    @property
    def threshold_(self) -> float:
        """Rows whose :meth:`attack_scores` is above this are flagged."""
        return -self.offset_

    @abstractmethod
    def _train_epochs(self, pool: TrainingPool, is_initial_fit: bool) -> Iterator[int]:
        """Train on `pool`, and yield the epoch count after each epoch."""

    @abstractmethod
    def _score_scaled(self, samples: np.ndarray) -> np.ndarray:
        """Return the float64 scores of scaled samples. Higher is more anomalous."""

    def _initialize_model(self, pool: TrainingPool) -> None:
        """Create the learned state."""

    def _build_series(self, rows: np.ndarray, is_excluded: np.ndarray) -> np.ndarray:
        """Return `rows`, preceded by any earlier rows that their windows include."""
        return rows

    def _extract_samples(self, series: np.ndarray) -> np.ndarray:
        """Return a view of the series as samples to train on and score: rows, or windows."""
        return series

    def _scale_samples(self, samples: np.ndarray) -> np.ndarray:
        """Return a copy of the samples scaled for training and scoring."""
        return self.scaler_.transform(samples)

    def _score_next_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the attack scores of validated rows that follow those learned so far."""
        return self._score_unscaled(rows)

    def _score_unscaled(self, samples: np.ndarray) -> np.ndarray:
        return map_blocks(lambda block: self._score_scaled(self._scale_samples(block)), samples)

    def _rollback_on_error(self) -> AbstractContextManager:
        return rollback_on_error(self)

    def _build_pool(
        self,
        series: np.ndarray,
        is_normal: np.ndarray,
        is_anomaly: np.ndarray,
        tail_slots: np.ndarray = NO_SLOTS,
    ) -> TrainingPool:
        # Stored windows are concatenated after the series, so that one view covers them all.
        stored = self.buffer_.X.reshape(-1, series.shape[1])
        rows_per_sample = len(series) - len(is_normal) + 1
        stored_indices = len(series) + rows_per_sample * np.arange(len(self.buffer_))
        is_stored_anomaly = self.buffer_.y == ANOMALY
        return TrainingPool(
            self._extract_samples(self._scale_samples(np.concatenate([series, stored]))),
            new_indices=np.concatenate([np.flatnonzero(is_normal), stored_indices[tail_slots]]),
            replay_indices=stored_indices[~is_stored_anomaly],
            anomaly_indices=np.concatenate(
                [np.flatnonzero(is_anomaly), stored_indices[is_stored_anomaly]]
            ),
        )

    def _train_and_calibrate(self, pool: TrainingPool, is_initial_fit: bool) -> Iterator[int]:
        """Train, yielding after each epoch, then set the threshold on the normal samples."""
        if len(pool.normal_indices) < MIN_NORMAL_ROWS:
            raise ValueError(
                f"This chunk and the buffer contain {len(pool.normal_indices)} normal row(s), and "
                f"at least {MIN_NORMAL_ROWS} are needed. Pass more rows, or increase "
                f"{format_option('buffer_size')}."
            )
        yield from self._train_epochs(pool, is_initial_fit)
        scores = map_blocks(
            lambda block: self._score_scaled(pool.samples[block]), pool.normal_indices
        )
        self._calibrate_threshold(scores)

    def _update_buffer(
        self, samples: np.ndarray, is_anomaly: np.ndarray, indices: np.ndarray
    ) -> None:
        for block in split_blocks(indices, BUFFER_BLOCK_SIZE):
            labels = np.where(is_anomaly[block], ANOMALY, NORMAL)
            self.buffer_.add(samples[block], labels, labels, benign=NORMAL)

    def _find_contaminants(self, rows: np.ndarray, labels: np.ndarray) -> Contamination:
        """Return the unlabeled rows to exclude from training, and warn if there are many."""
        is_unlabeled = labels == NO_LABEL
        n_stored = int(np.sum(self.buffer_.y == NORMAL))
        contaminants = no_contaminants = Contamination(np.zeros(is_unlabeled.sum(), dtype=bool))
        if (
            is_unlabeled.any()
            and n_stored >= MIN_NORMAL_ROWS
            and hasattr(self, "reference_scores_")
        ):
            scores = self._score_next_rows(rows)[is_unlabeled]
            contaminants = find_contamination(scores, -self.reference_scores_)

        n_previous_outliers = self.n_strange_rows_
        n_outliers = n_previous_outliers + len(contaminants.mask)
        self.n_strange_rows_ = n_outliers if contaminants.is_near_total else 0
        if n_previous_outliers and self.n_strange_rows_ >= max(n_stored, 1):
            warnings.warn(BASELINE_RESET_MESSAGE, DriftWarning, stacklevel=3)
            contaminants, self.n_strange_rows_ = no_contaminants, 0
        elif contaminants.tail_excess >= MIN_TAIL_EXCESS_TO_WARN:
            warnings.warn(CONTAMINATION_MESSAGE, ContaminationWarning, stacklevel=3)
        self.n_suspects_ = int(contaminants.mask.sum())
        mask = is_unlabeled.copy()
        mask[is_unlabeled] = contaminants.mask
        return contaminants._replace(mask=mask)

    def _sample_tail_replacements(self, contaminants: Contamination, n_included: int) -> np.ndarray:
        """Return slots of high-scoring stored rows, to replace normal rows that were excluded.

        Without them, each attack would truncate the tail of the normal scores further, and the
        threshold would decrease.
        """
        n_replacements = round(n_included * contaminants.tail / (1 - contaminants.tail))
        if not n_replacements:
            return NO_SLOTS
        slots = np.flatnonzero(self.buffer_.y == NORMAL)
        scores = self._score_unscaled(self.buffer_.X[slots])
        tail_slots = slots[np.argsort(-scores)[: math.ceil(contaminants.tail * len(slots))]]
        return np.resize(self.rng_.permutation(tail_slots), n_replacements)

    def _calibrate_threshold(self, scores: np.ndarray) -> None:
        """Set the threshold from the attack scores of normal rows."""
        if not np.isfinite(scores).all():
            raise ValueError("Training diverged: scores are not finite. Lower the learning rate.")
        self.offset_ = -Threshold(scores).at(self.contamination, self.threshold)
        self.reference_scores_ = -scores

    def _validate_input(self, X: Any, y: Any, reset: bool) -> tuple[np.ndarray, np.ndarray]:
        rows = check_rows(self, X, reset=reset)
        if rows.ndim != 2:
            raise ValueError(f"X must have shape (n_samples, n_features); got {rows.shape}.")
        if y is None:
            return rows, np.full(len(rows), NO_LABEL)
        labels = pd.Series(column_or_1d(y, warn=True))
        check_length("y", labels, len(rows))
        if any(isinstance(label, str) for label in labels.unique()):
            raise ValueError("y must be numeric: 1 for an anomaly, 0 for normal, -1 for no label.")
        return rows, np.select([labels == 0, labels == 1], [NORMAL, ANOMALY], NO_LABEL)
