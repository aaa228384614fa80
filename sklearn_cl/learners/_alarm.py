"""A meta-estimator that thresholds attack scores at a target false-alarm rate."""

import math
import warnings
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._calibration.selection_bias import has_selection_bias
from .._calibration.thresholds import is_alarm
from .._utils.interrupts import defer_interrupts
from .._utils.introspection import (
    apply_transformers,
    fit_and_transform,
    get_batch_size,
    get_benign_label_param,
    get_last_step,
    get_nested_attribute,
    get_reference_label,
    get_transformers,
    has_parameter,
)
from .._utils.labels import IncrementalLabelEncoder, SkippedRowsReporter
from .._utils.lifecycle import StreamEstimator
from .._utils.params import FRACTION, POSITIVE_COUNT, check_params
from .._utils.scoring import check_benign_label_param, sum_attack_probabilities
from .._utils.state import declare_state
from .._utils.table import Table
from .._utils.validation import check_rows, reject_positional_weights
from ..alarms import AlarmRates
from ..exceptions import NothingToLearnError, SelectionBiasWarning
from ._batch import Batch, make_batch
from ._benign_window import BenignWindow
from ._stream import StreamClassifier

BLOCK_ROWS = 1024  # rows scored, then learned, together; rounded up to a multiple of batch_size
MINUS_ONE_HINT = (
    "list it in partial_fit's classes=, or for fit set the estimator's benign_label to a numeric "
    "label"
)
MIN_SELECTION_BIAS_ROWS = 10  # a smaller call may be all alarms because it is part of a burst


def _make_learner_check(method: str) -> Callable[[AlarmClassifier], bool]:
    return lambda alarm: get_nested_attribute(alarm.estimator, method) is not None


@declare_state("estimator_", "labels_", "window_", "last_call_", "lifetime_")
class AlarmClassifier(MetaEstimatorMixin, ClassifierMixin, StreamEstimator):
    """Raise an alarm when `attack_scores` passes a threshold that follows the stream.

    Rows are scored before they are learned, a block at a time. The threshold is the lowest that
    keeps false alarms within `false_alarm_rate` on two samples: the scores that the last `window`
    benign rows received then, and the scores that the latest fifth of them receive now. The first
    is free of overfitting; the second detects when a run of attacks has shifted the model. Until
    there are ``1 / false_alarm_rate`` of the first, the threshold is at least 0.5. It is never
    above 0.999, whatever the rate.

    The threshold is robust to a few attacks that are mislabelled as benign. If such a row's
    neighbors are attacks and it is far from benign traffic, it is not learned. Rows that
    :func:`~sklearn_cl.alarms.doubted_labels` flags are learned, but excluded from the threshold. So
    is a small call whose benign rows were nearly all alarms, since that indicates selection bias:
    the rows were selected among the alarms.

    Parameters
    ----------
    estimator : classifier
        A learner or stream pipeline, with ``partial_fit`` and ``predict_proba``. It is cloned.
        Alarms need a benign label, so ``benign_label=None`` is rejected. If "auto" finds none, the
        alarms are relative to the label 0, or else to the most frequent label.
    false_alarm_rate : float, default=0.001
        Fraction of benign rows that may raise an alarm. A new value takes effect at once.
    window : int, default=20_000
        Benign rows that set the threshold. Rates below ``1 / window`` need a longer one.

    Attributes
    ----------
    estimator_ : classifier
        The fitted clone.
    threshold_ : float or None
        A score above this is an alarm. None until benign rows and attacks have both been seen.
    lowest_rate_ : float
        The lowest false-alarm rate that is resolvable from the benign rows scored so far.
    last_call_, lifetime_ : AlarmRates
        False alarms and recall on rows before they were learned, in the latest call and in all
        calls. Rows scored without a threshold, and calls with selection bias, are not counted.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    benign_label_ : label or None
        The benign label, once it is known.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from sklearn_cl import ECBRSClassifier
    >>> X, y = make_blobs(12_000, centers=[[0, 0], [3, 3]], random_state=0)
    >>> model = AlarmClassifier(ECBRSClassifier(random_state=0), false_alarm_rate=0.01)
    >>> alarms = model.fit(X[:6000], y[:6000]).predict(X[6000:])
    >>> bool(0.005 < alarms[y[6000:] == 0].mean() < 0.02)
    True
    """

    _parameter_constraints: ClassVar[dict] = {
        "estimator": "no_validation",
        "false_alarm_rate": [FRACTION],
        "window": [POSITIVE_COUNT],
    }
    _mutable_params: ClassVar[tuple[str, ...]] = ("false_alarm_rate", "window")

    __metadata_request__fit = {"family": True}
    __metadata_request__partial_fit = {"family": True}

    def __init__(
        self, estimator: BaseEstimator, false_alarm_rate: float = 0.001, *, window: int = 20_000
    ) -> None:
        self.estimator = estimator
        self.false_alarm_rate = false_alarm_rate
        self.window = window

    @reject_positional_weights
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        family: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Reset the model, then proceed as :meth:`partial_fit`."""
        reporter = SkippedRowsReporter(MINUS_ONE_HINT)
        fit_params = {"classes": None, "family": family, "sample_weight": sample_weight}
        self._learn_rows(X, y, reset=True, reporter=reporter, **fit_params)
        self._skipped_rows_reporter = reporter
        return self

    @reject_positional_weights
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        family: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Score and then learn more rows, in order.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows for the estimator.
        y : array-like of shape (n_samples,)
            Labels. Rows marked -1 have no label, and are skipped with one warning.
        classes : array-like, optional
            Labels to give a column in `predict_proba` even before they are seen. If they
            include -1, it is a class from then on.
        family : array-like of shape (n_samples,), optional
            Each row's attack type, for the estimator and for recall per family.
        sample_weight : array-like of shape (n_samples,), optional
            For the estimator. Rows with 0 are skipped; the rest count once each in the rate.
        """
        reset = not self.__sklearn_is_fitted__()
        fit_params = {"classes": classes, "family": family, "sample_weight": sample_weight}
        with suppress(NothingToLearnError):
            self._learn_rows(X, y, reset, reporter=self._skipped_rows_reporter, **fit_params)
        return self

    def end_task(self) -> Self:
        """Forward a task boundary to the estimator."""
        check_is_fitted(self)
        if hasattr(self._learner, "end_task"):
            self._learner.end_task()
        return self

    @available_if(_make_learner_check("regrow"))
    def regrow(self) -> Self:
        """Regrow a forest after small calls, and update the threshold."""
        check_is_fitted(self)
        self._learner.regrow()
        self.window_.rescore_rows(self._score_rows)
        return self

    @available_if(_make_learner_check("forget"))
    def forget(self, family: Any) -> Self:
        """Delete a family's rows from the estimator, and update the threshold.

        Parameters
        ----------
        family : str
            A name from the estimator's ``buffer_contents()``.
        """
        check_is_fitted(self)
        self._learner.forget(family)
        self.window_.attacks = Table()
        self.window_.rescore_rows(self._score_rows)
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the estimator's probabilities, in the order of `classes_`."""
        check_is_fitted(self)
        return self._learner.predict_proba(self._transform_rows(X))

    @available_if(lambda self: hasattr(self.estimator, "row_predictor"))
    def row_predictor(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return `predict_proba` for one unchecked float32 row, valid until the next update."""
        check_is_fitted(self)
        return self.estimator_.row_predictor()

    def attack_scores(self, X: ArrayLike) -> np.ndarray:
        """Return each row's uncalibrated 1 - P(benign), which is compared with `threshold_`."""
        check_is_fitted(self)
        return self._score_rows(self._transform_rows(X))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the most probable attack label for an alarm, and otherwise the benign label."""
        check_is_fitted(self)
        probabilities = self._predict_uncalibrated(self._transform_rows(X))
        alarm_mask = is_alarm(self._compute_attack_scores(probabilities), self.threshold_)
        is_attack = np.array([label != self.benign_label_ for label in self.classes_.tolist()])
        is_allowed = is_attack == alarm_mask[:, None]
        return self.classes_[np.where(is_allowed, probabilities, -1).argmax(axis=1)]

    def threshold_at(self, rate: float) -> float | None:
        """Return what `threshold_` would be at another false-alarm rate."""
        if self._benign_index is None or np.count_nonzero(self.labels_.counts) < 2:
            return None
        return self.window_.compute_threshold(rate)

    @property
    def threshold_(self) -> float | None:
        check_params(self)
        return self.threshold_at(self.false_alarm_rate)

    @property
    def lowest_rate_(self) -> float:
        return self.window_.lowest_rate

    @property
    def classes_(self) -> np.ndarray:
        return self._learner.classes_

    @property
    def benign_label_(self) -> Any:
        if hasattr(self._learner, "benign_label_"):
            return get_reference_label(self._learner)
        return self.labels_.benign_label

    @property
    def n_samples_seen_(self) -> int:
        return sum(self.labels_.counts)

    @property
    def _learner(self) -> BaseEstimator:
        return get_last_step(self.estimator_)

    @property
    def _benign_index(self) -> int | None:
        """The benign label's index in `labels_`, or None until one of its rows is learned."""
        encoder = self.labels_
        index = encoder.labels.get(self.benign_label_) if any(encoder.counts) else None
        return index if index is not None and encoder.counts[index] else None

    @cached_property
    def _skipped_rows_reporter(self) -> SkippedRowsReporter:
        return SkippedRowsReporter(MINUS_ONE_HINT)

    def _score_rows(self, rows: np.ndarray) -> np.ndarray:
        return self._compute_attack_scores(self._predict_uncalibrated(rows))

    def _predict_uncalibrated(self, rows: np.ndarray) -> np.ndarray:
        if isinstance(self._learner, StreamClassifier):
            return self._learner._predict_uncalibrated(rows)
        return self._learner.predict_proba(rows)

    def _compute_attack_scores(self, probabilities: np.ndarray) -> np.ndarray:
        return sum_attack_probabilities(probabilities, self.classes_, self.benign_label_)

    def _transform_rows(self, X: Any) -> np.ndarray:
        """Return `X` as the learner's input. A pipeline's transformers are frozen once fitted."""
        if get_transformers(self.estimator_):
            return check_rows(BaseEstimator(), apply_transformers(self.estimator_, X), reset=True)
        return check_rows(self, X, reset=not self.__sklearn_is_fitted__())

    def _initialize_state(self, X: Any, y: Any) -> np.ndarray:
        """Create the fitted state. Return the first call's rows as the learner's input."""
        if not all(hasattr(self.estimator, name) for name in ("partial_fit", "predict_proba")):
            raise ValueError(
                f"The estimator needs partial_fit and predict_proba, and {self.estimator!r} lacks "
                "one. Pass a continual learner, or a pipeline from make_stream_pipeline."
            )
        check_benign_label_param(get_benign_label_param(self.estimator), type(self).__name__)
        self.estimator_ = clone(self.estimator)
        transformers = get_transformers(self.estimator_)
        for transformer in transformers:
            X = fit_and_transform(transformer, X, y)
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        self.labels_ = IncrementalLabelEncoder(get_benign_label_param(self.estimator_))
        self.lifetime_ = AlarmRates()
        self.window_ = BenignWindow()
        return check_rows(BaseEstimator() if transformers else self, X, reset=True)

    def _learn_rows(self, X: Any, y: Any, reset: bool, **fit_params: Any) -> None:
        """Validate the whole call, then score and learn it block by block."""
        with defer_interrupts() as allow_interrupt:
            with self._reset_state() if reset else nullcontext():
                if reset:
                    X = self._initialize_state(X, y)
                else:
                    self._apply_param_changes()
                    X = self._transform_rows(X)
                encoder, rows = make_batch(self.labels_, X, y, class_weight=None, **fit_params)
                first_block, *other_blocks = self._split_into_blocks(len(rows.y))
                # The learner may still reject the first block, which declares every label.
                self.last_call_ = self._learn_block(encoder, rows.take(first_block), len(rows.y))
            for block in other_blocks:
                allow_interrupt()
                self.last_call_ += self._learn_block(encoder, rows.take(block), len(rows.y))

    def _split_into_blocks(self, n_rows: int) -> list[slice]:
        """Split a call into blocks, each of which is scored and then learned."""
        if hasattr(self._learner, "blocks"):
            return self._learner.blocks(n_rows)
        batch_size = get_batch_size(self._learner)
        size = batch_size * math.ceil(BLOCK_ROWS / batch_size)
        return [slice(start, start + size) for start in range(0, n_rows, size)]

    def _learn_block(
        self, encoder: IncrementalLabelEncoder, block: Batch, call_size: int
    ) -> AlarmRates:
        previous_benign_index, threshold = self._benign_index, self.threshold_
        scores, is_mislabeled = None, np.zeros(len(block.y), dtype=bool)
        if threshold is not None:
            scores, was_benign = self._score_rows(block.X), block.y == previous_benign_index
            is_mislabeled = self.window_.find_label_errors(block.X, was_benign, scores, threshold)
        clean_rows = ~is_mislabeled if is_mislabeled.any() else slice(None)
        self._train_learner(encoder, block.take(clean_rows))
        encoder.count_rows(block.y, block.families)
        self.labels_ = encoder

        is_benign, rates, is_biased = block.y == self._benign_index, AlarmRates(), False
        # The benign label can change while it is only the most frequent one.
        if self._benign_index != previous_benign_index:
            self.window_, scores = BenignWindow(), None
        if scores is not None:
            alarm_mask, scores = is_alarm(scores, threshold), scores[clean_rows]
            is_biased = len(alarm_mask) == call_size and self._detect_selection_bias(
                alarm_mask, is_benign
            )
            if not is_biased:
                rates = AlarmRates.count(
                    alarm_mask, is_benign, encoder.get_family_names()[block.families]
                )
                self.lifetime_ += rates
        if not is_biased:
            self.window_.add_rows(block.X[clean_rows], is_benign[clean_rows], scores, self.window)
        is_attack = ~is_benign | is_mislabeled
        self.window_.add_attacks(block.X[is_attack], is_benign[is_attack])

        # Rescoring the window at each call would dominate the cost of a mini-batch loop.
        is_mini_batch = self.__sklearn_is_fitted__() and call_size <= get_batch_size(self._learner)
        if not is_mini_batch or self.n_samples_seen_ % BLOCK_ROWS < call_size:
            self.window_.rescore_rows(self._score_rows)
        return rates

    def _train_learner(self, encoder: IncrementalLabelEncoder, block: Batch) -> None:
        y, family = encoder.decode_families(block.families)
        params = {"classes": encoder.classes}
        if has_parameter(self._learner, "family"):
            params["family"] = family
        if (block.weight != 1).any():
            params["sample_weight"] = block.weight
        self._learner.partial_fit(block.X, y, **params)

    def _detect_selection_bias(self, alarm_mask: np.ndarray, is_benign: np.ndarray) -> bool:
        """Return whether the call's rows appear selected among the alarms, and warn if so."""
        n_rows = len(alarm_mask)
        is_mini_batch = n_rows < MIN_SELECTION_BIAS_ROWS or n_rows == get_batch_size(self._learner)
        if is_mini_batch or not has_selection_bias(alarm_mask[is_benign], self.false_alarm_rate):
            return False
        warnings.warn(
            f"{alarm_mask[is_benign].sum():,} of these {is_benign.sum():,} benign rows were "
            "alarms, which indicates selection bias. They are learned, but excluded from the "
            "threshold and the measured rates. "
            "If normal traffic has changed, learn a sample of a few thousand rows.",
            SelectionBiasWarning,
            stacklevel=6,
        )
        return True
