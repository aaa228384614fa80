"""The base of the continual classifiers: input validation, labels, and an optional buffer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Bunch
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._calibration.probabilities import Calibration, ProbabilityCalibrator, compute_softmax
from .._utils.labels import (
    BENIGN,
    IncrementalLabelEncoder,
    SkippedRowsReporter,
    find_benign_index,
    has_benign_name,
)
from .._utils.lifecycle import StreamEstimator
from .._utils.params import COUNT, SEED, Seed, StrOptions, estimator, make_rng
from .._utils.scoring import check_benign_label_param, sum_attack_probabilities
from .._utils.state import declare_state
from .._utils.validation import check_prediction_input, check_rows, reject_positional_weights
from ..buffers import POLICY_CONSTRAINTS, Buffer, BufferPolicy
from ..exceptions import NothingToLearnError
from ._batch import MINUS_ONE_HINT, Batch, compute_balanced_weights, make_batch

# Added to a probability before its logarithm is taken. It is one vote in a hundred, so that a class
# for which no tree votes is improbable but not impossible.
SMOOTHING = 0.01
MAX_CALIBRATION_ROWS = 20_000  # scored from one batch, which bounds the cost of a large call


def has_buffer(model: object) -> bool:
    """Return whether `model` is a `StreamClassifier` with a buffer."""
    return isinstance(model, StreamClassifier) and hasattr(model, "buffer_size")


@declare_state("labels_", "rng_", "buffer_", "calibrator_")
@estimator
class StreamClassifier(ClassifierMixin, StreamEstimator, ABC):
    """Base of the continual classifiers. It validates all input before it learns any row.

    A subclass that has the parameter `buffer_size` gets a buffer of past rows.

    Parameters
    ----------
    class_weight : dict or "balanced", optional
        A weight for each label, which multiplies its rows' `sample_weight`. Labels that a dict
        omits have 1. "balanced" weights each label inversely to its rows so far.
    benign_label : label, "auto" or None, default="auto"
        The label of normal traffic. "auto" takes 0, False, or a label named benign or normal;
        failing that, the most frequent label so far. Among more than two labels, that label must
        be named benign or normal, or have most of the rows so far. Otherwise, and with None, no
        label is benign and all classes are treated symmetrically. With numeric labels, any value
        but "auto" also makes -1 a class.
    calibrate : bool, default=True
        Calibrate `predict_proba`, and so `predict`, to the stream's weighted class frequencies.
        False gives the model's own probabilities, which overstate the classes that its buffer
        favors. `attack_scores` is the same either way.
    random_state : int, RandomState or Generator, optional
        The same value gives the same model. Global random state is neither read nor changed.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels seen or declared, sorted. One without a row so far has probability zero.
    benign_label_ : label or None
        The benign label, or None while there is none.
    n_samples_seen_ : int
        Rows learned.
    buffer_ : Buffer
        The stored rows, unscaled, if the learner keeps any. Its ``y`` and ``families`` hold
        indices in order of first appearance, not labels: see :meth:`get_buffer_samples`.
    """

    class_weight: dict | str | None = None
    benign_label: Any = "auto"
    calibrate: bool = True
    random_state: Seed = None

    _parameter_constraints = {
        "class_weight": [dict, StrOptions({"balanced"}), None],
        "benign_label": [str, Real, "boolean", None],
        "calibrate": ["boolean"],
        "random_state": SEED,
        # For the subclasses that have these parameters.
        "buffer_size": [COUNT],
        "buffer_policy": POLICY_CONSTRAINTS,
    }
    _mutable_params: ClassVar[tuple[str, ...]] = ("calibrate",)

    __metadata_request__fit = {"family": True}
    __metadata_request__partial_fit = {"family": True}

    @reject_positional_weights
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        family: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Reset the model, then learn the rows in order.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite numbers, which need no scaling.
        y : array-like of shape (n_samples,)
            Labels of any one type. Rows marked -1 have no label, and are skipped with one
            warning. To make -1 a class, set `benign_label` to None or to a numeric label.
        family : array-like of shape (n_samples,), optional
            Each row's attack type. Buffers are balanced over these.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight, now and when it is replayed. Rows with 0 are skipped.
        """
        reporter = SkippedRowsReporter(MINUS_ONE_HINT)
        fit_params = {"classes": None, "family": family, "sample_weight": sample_weight}
        self._learn_rows(self._begin_stream(X, y, reporter=reporter, **fit_params))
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
        """Learn more rows, in order.

        Parameters
        ----------
        X, y, family, sample_weight : array-like
            As in :meth:`fit`. A label that is new to the model adds a class.
        classes : array-like, optional
            Labels to give a column in `predict_proba` even before they are seen. If they
            include -1, it is a class from then on.
        """
        prepare_batch = self._resume_stream if self.__sklearn_is_fitted__() else self._begin_stream
        fit_params = {"classes": classes, "family": family, "sample_weight": sample_weight}
        with suppress(NothingToLearnError):
            self._learn_rows(
                prepare_batch(X, y, reporter=self._skipped_rows_reporter, **fit_params)
            )
        return self

    def end_task(self) -> Self:
        """Mark a task boundary. It is optional, and only methods defined on tasks act on it."""
        check_is_fitted(self)
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return each row's calibrated probabilities, in the order of `classes_`."""
        return self._compute_calibrated_probabilities(check_prediction_input(self, X))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return each row's most probable label."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def attack_scores(self, X: ArrayLike) -> np.ndarray:
        """Return each row's uncalibrated 1 - P(benign).

        Calibration moves with the stream's class frequencies. Without it, scores from different
        times are comparable, and a rare attack does not rank lower for being rare.

        If ``benign_label="auto"`` finds no benign label, the score is relative to the label 0, or
        else to the most frequent label, so it keeps its meaning when attacks become the majority.
        With ``benign_label=None`` this method raises ValueError.
        """
        return self._compute_attack_scores(self._predict_uncalibrated(X))

    def row_predictor(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return `predict_proba` for one unchecked float32 row, valid until the next update."""
        check_is_fitted(self)
        return lambda row: self._compute_calibrated_probabilities(row[None])[0]

    @property
    def classes_(self) -> np.ndarray:
        return self.labels_.classes

    @property
    def benign_label_(self) -> Any:
        encoder = self.labels_
        if encoder.benign_label is None and encoder.is_symmetric and not self._requires_benign:
            return self._reference_label if has_benign_name(self.classes_.tolist()) else None
        return self._reference_label

    @property
    def _reference_label(self) -> Any:
        """The label that attack scores are relative to, even while no label is benign."""
        encoder = self.labels_
        benign_index = find_benign_index(self.classes_, setting=encoder.benign_setting)
        if benign_index is not None:
            return self.classes_.tolist()[benign_index]
        return (
            encoder.find_benign_candidate()
            if encoder.benign_label is None
            else encoder.benign_label
        )

    @property
    def _requires_benign(self) -> bool:
        """Whether a label is always benign, because unlabelled rows are pseudo-labelled with it."""
        return getattr(self, "learns_unlabelled", False)

    @property
    def n_samples_seen_(self) -> int:
        return sum(self.labels_.counts)

    @available_if(has_buffer)
    def buffer_contents(self) -> pd.DataFrame:
        """Return one row for each family: its `label` and `family`, and three row counts.

        The counts are `seen`, `stored`, and `evicted` by the drift audit as outdated.
        Benign rows are the family "benign". Other rows without a family are named by their label.
        """
        check_is_fitted(self)
        contents, audit = self._summarize_families(), getattr(self, "audit_", None)
        contents["evicted"] = [
            0 if audit is None else audit.get_eviction_count(family) for family in contents.index
        ]
        return contents.reset_index(drop=True)

    @available_if(has_buffer)
    def get_buffer_samples(self) -> Bunch:
        """Return a copy of the stored samples, under the names of the parameters of :meth:`fit`.

        Returns
        -------
        samples : Bunch
            One entry for each slot of the buffer, in each of these:

            - ``X``: the unscaled rows, as a data frame if the model has feature names.
            - ``y``: their labels, as they were passed.
            - ``family``: their family names; None for benign rows and rows without a family.
            - ``sample_weight``: their stored weights, which include any class weights.
        """
        check_is_fitted(self)
        buffer = self.buffer_
        X = buffer.X.reshape(len(buffer), *self.row_shape_).copy()
        if hasattr(self, "feature_names_in_"):
            X = pd.DataFrame(X, columns=self.feature_names_in_)
        y, family = self.labels_.decode_families(buffer.families)
        return Bunch(X=X, y=y, family=family, sample_weight=buffer.weights.copy())

    @available_if(has_buffer)
    def forget(self, family: Any) -> Self:
        """Delete a family's rows from the buffer, so that they are never replayed again.

        A forest also drops them from its recent rows, and is regrown on the remaining rows.

        Parameters
        ----------
        family : str
            A name from :meth:`buffer_contents`.
        """
        check_is_fitted(self)
        names = self._summarize_families()["family"]
        if family not in names.tolist():
            raise ValueError(
                f"No family is called {family!r}. The known families are {names.tolist()}."
            )
        self._apply_param_changes()
        for family_index in names.index[names == family].tolist():
            self._remove_family(family_index)
        return self

    def set_params(self, **params: Any) -> Self:
        """Set parameters, including those of a policy, such as ``buffer_policy__gamma``."""
        policy = params.get("buffer_policy", getattr(self, "buffer_policy", None))
        if isinstance(policy, str) and any(name.startswith("buffer_policy__") for name in params):
            raise ValueError(
                f"buffer_policy={policy!r} is a name, and has no parameters. Pass an instance "
                "from sklearn_cl.buffers, such as buffer_policy=ECBRS()."
            )
        return super().set_params(**params)

    def start(self) -> None:
        """Create the learned state. `row_shape_` and the generator `rng_` are already set."""
        if self._requires_benign:
            check_benign_label_param(self.benign_label, type(self).__name__)
        self.calibrator_ = ProbabilityCalibrator()
        if has_buffer(self):
            # spawn does not advance rng_, so buffer_size=0 equals training without replay.
            self.buffer_ = Buffer(self.policy(), self.buffer_size, self.rng_.spawn(1)[0])

    def policy(self) -> str | BufferPolicy:
        """Return the policy of the buffer."""
        return getattr(self, "buffer_policy", "ecbrs")

    def remember(self, batch: Batch, **extras: ArrayLike) -> np.ndarray:
        """Offer rows to the buffer, with any extra columns. Return each one's slot, or -1."""
        if self.class_weight is not None or (batch.weight != 1).any():
            extras["weight"] = batch.weight
        benign = self.labels_.benign_family
        return self.buffer_.add(batch.X, batch.y, batch.families, benign, **extras)

    @abstractmethod
    def _learn_rows(self, rows: Batch) -> None:
        """Learn the rows of a call. Each must first be passed to `_count_rows`."""

    @abstractmethod
    def _compute_probabilities(self, X: np.ndarray) -> np.ndarray:
        """Return uncalibrated probabilities, with a column for each of `classes_`."""

    def _compute_logits(self, X: np.ndarray) -> np.ndarray:
        """Return uncalibrated logits, with a column for each of `classes_`."""
        return np.log(self._compute_probabilities(X) + SMOOTHING)

    @property
    def _is_calibrated(self) -> bool:
        return self.calibrate

    def _get_calibration(self) -> Calibration | None:
        """Return the map from `_compute_logits` to calibrated logits, or None if none applies."""
        if not (self._is_calibrated and self.calibrator_.is_fitted):
            return None
        return self.calibrator_.get_calibration(self.labels_.get_class_indices())

    def _compute_calibrated_probabilities(self, X: np.ndarray) -> np.ndarray:
        if (calibration := self._get_calibration()) is None:
            return self._compute_probabilities(X)
        return compute_softmax(calibration.transform(self._compute_logits(X)))

    def _predict_uncalibrated(self, X: ArrayLike) -> np.ndarray:
        """Return the probabilities for `attack_scores`, from `predict_proba` if overridden."""
        if self._overrides_predict_proba:
            return self.predict_proba(X)
        return self._compute_probabilities(check_prediction_input(self, X))

    @property
    def _overrides_predict_proba(self) -> bool:
        return type(self).predict_proba is not StreamClassifier.predict_proba

    def _update_calibrator(
        self, batch: Batch, compute_logits: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        """Calibrate on a batch that is about to be learned.

        `compute_logits` returns a column for each label index.
        """
        if self._is_calibrated and (n_labels := len(self.calibrator_.counts)) > 1:
            sample = batch.take(slice(None, None, math.ceil(len(batch.y) / MAX_CALIBRATION_ROWS)))
            self.calibrator_.update(compute_logits(sample.X)[:, :n_labels], sample.y, sample.weight)

    def _prepare_for_labels(self, labels: IncrementalLabelEncoder) -> None:
        """Prepare the model for `labels`. Raise ValueError if it cannot represent them all."""

    def _remove_family(self, family_index: int) -> None:
        self.buffer_.remove(family_index)
        if hasattr(self, "audit_"):
            self.audit_.reset_eviction_count(family_index)

    def _count_rows(self, rows: Batch) -> Batch:
        """Count rows that are about to be learned. Return them with the benign families merged."""
        families = self.labels_.count_rows(rows.y, rows.families, self._requires_benign)
        return Batch(rows.X, rows.y, families, rows.weight)

    def _compute_attack_scores(self, probabilities: np.ndarray) -> np.ndarray:
        check_benign_label_param(self.labels_.benign_setting, "attack_scores")
        return sum_attack_probabilities(probabilities, self.classes_, self._reference_label)

    @cached_property
    def _skipped_rows_reporter(self) -> SkippedRowsReporter:
        return SkippedRowsReporter(MINUS_ONE_HINT)

    def _begin_stream(self, X: Any, y: Any, **fit_params: Any) -> Batch:
        with self._reset_state():
            X, encoder = check_rows(self, X, reset=True), IncrementalLabelEncoder(self.benign_label)
            self.labels_, rows = make_batch(
                encoder, X, y, class_weight=self.class_weight, **fit_params
            )
            self.rng_ = make_rng(self.random_state)
            self.start()
            self._prepare_for_labels(self.labels_)
        return self._rebalance_weights(rows)

    def _resume_stream(self, X: Any, y: Any, **fit_params: Any) -> Batch:
        X = check_rows(self, X, reset=False)
        labels, rows = make_batch(self.labels_, X, y, class_weight=self.class_weight, **fit_params)
        self._apply_param_changes()
        self._prepare_for_labels(labels)
        self.labels_ = labels
        return self._rebalance_weights(rows)

    def _rebalance_weights(self, rows: Batch) -> Batch:
        """Apply ``class_weight="balanced"`` to `rows`, and update the buffer's weights to match."""
        if self.class_weight != "balanced":
            return rows
        previous_counts = self.labels_.counts
        weights = compute_balanced_weights(
            previous_counts + np.bincount(rows.y, minlength=len(previous_counts))
        )
        rows.weight *= weights[rows.y]
        if has_buffer(self) and len(self.buffer_):
            ratios = weights / compute_balanced_weights(previous_counts)
            self.buffer_.weights[:] *= ratios[self.buffer_.y]
        return rows

    def _apply_balancing_weights(self, rows: Batch) -> Batch:
        """Return counted rows with balanced weights, if `_rebalance_weights` is skipped."""
        if self.class_weight != "balanced":
            return rows
        weight = rows.weight * compute_balanced_weights(self.labels_.counts)[rows.y]
        return Batch(rows.X, rows.y, rows.families, weight)

    def _summarize_families(self) -> pd.DataFrame:
        """Return the families that were offered to the buffer, indexed by family index."""
        encoder, policy = self.labels_, self.buffer_.policy
        labels, names = encoder.decode_families()[0].tolist(), encoder.get_family_names()
        if encoder.benign_family is not None:
            names[encoder.benign_family] = BENIGN
        records = {
            index: (labels[index], names[index], n_seen, len(policy.slots_[index]))
            for index, n_seen in enumerate(policy.n_seen_)
            if n_seen
        }
        columns = ["label", "family", "seen", "stored"]
        return pd.DataFrame(list(records.values()), index=list(records), columns=columns)
