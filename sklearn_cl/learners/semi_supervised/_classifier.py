"""A learner of unlabelled rows and a few verdicts, around any classifier."""

from contextlib import suppress
from dataclasses import field
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from ..._calibration.probabilities import Calibration
from ..._utils.interrupts import defer_interrupts
from ..._utils.labels import NO_LABEL, IncrementalLabelEncoder, find_benign_index, is_minus_one
from ..._utils.params import COUNT, FRACTION, POSITIVE_COUNT, Seed, estimator, make_rng
from ..._utils.scoring import predict_class_probabilities
from ..._utils.seeds import fill_missing_seeds
from ..._utils.state import declare_state
from ..._utils.table import Table
from ..._utils.validation import (
    check_length,
    check_prediction_input,
    check_rows,
    reject_positional_weights,
)
from ...alarms import predict_families
from ...anomaly import NearestNeighborDetector
from ...exceptions import NothingToLearnError
from .._batch import Batch, check_targets, compute_balanced_weights, get_class_weights
from .._holdout import calibrate_on_holdout
from .._stream import StreamClassifier
from ._fit_learner import BENIGN
from ._query_strategy import rows_to_ask
from ._refit import N_REFERENCES, refit
from ._scoring_model import Assessment, ScoringModel
from ._screening import screened, settled
from ._stream_sample import MAX_CHOSEN, RowStore, make_rows
from ._verdict_forest import VerdictForest


@declare_state("store_", "seed_", "model_")
@estimator
class SemiSupervisedClassifier(StreamClassifier):
    """Learn what is normal from rows without a label, and attacks from a few verdicts.

    Rows with ``y = -1`` are presumed benign, with two exceptions: those that the verdicts alone
    call attacks, and those that came in a surplus of novel rows, until a benign verdict vouches
    for them. So an attack that goes on without a label does not become the norm. A few benign
    labels amid attacks, far from other benign rows, are taken for mistakes.

    After each call, `estimator` is fitted anew on the verdicts and a sample of the presumed rows,
    and the detector on the benign ones. The score is k + 0.4 (1 - k) n, where k is the attack
    probability to the power 1.25 and n is the novelty on a scale from 0 to 1. A verdict that is
    replaced or withdrawn no longer counts, except through the rows that it let pass as normal in
    the meantime.

    Parameters
    ----------
    estimator : classifier, optional
        Any with ``predict_proba``. It is cloned. By default 64 extremely randomised trees.
    novelty : bool or detector, default=True
        What finds attacks that have no verdict yet. True is a
        :class:`~sklearn_cl.anomaly.NearestNeighborDetector`.
    false_alarm_rate : float, default=0.001
        The share of normal rows that may score above `threshold_`. It takes effect at once.
    buffer_size : int, default=5000
        Labelled rows to keep. They live in an ECBRS buffer, so no family loses its last one.
    max_rows : int, default=12_000
        The size of the sample of the stream. Suspect rows take up to half as many again.
    n_context : int, default=0
        How many of the last columns are a flow's context, as from `HostContext`. Novelty is then
        judged with them and without.
    batch_size : int, default=1024
        Rows that `prequential` and `to_river` gather for each call.

    Attributes
    ----------
    threshold_ : float or None
        A higher :meth:`attack_scores` is an alarm. It is set on normal rows that are held out from
        learning, and is None while there is too little to go on.
    lowest_rate_ : float
        The lowest false-alarm rate that so many held-out rows can vouch for.
    doubted_keys_ : ndarray of uint64
        The labels that those around them contradict. Until :meth:`teach` repeats them, a verdict
        among them teaches `estimator` alone, and any other label is left out.
    normal_rows_, attack_rows_ : ndarray, Table
        Examples of normal traffic, and of each attack family.
    classes_ : ndarray of shape (n_classes,)
        The labels, or 0 and 1 until there are any. Beside unlabelled rows one is always benign:
        0 or "benign" is added if need be.

    See Also
    --------
    StreamClassifier : Labels, weights and the seed.
    sklearn_cl.monitor.Monitor : The same on raw flows, with a queue for review.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> web, scan = rng.normal([900, 8], 1, (2000, 2)), rng.normal([40, 1], 0.1, (200, 2))
    >>> model = SemiSupervisedClassifier(random_state=0).fit(web, np.full(2000, -1))
    >>> model.attack_scores([[900, 8], [40, 1]]) > model.threshold_
    array([False,  True])
    >>> y = np.r_[1, np.full(199, -1)]  # one verdict
    >>> model.partial_fit(scan, y).predict([[900, 8], [40, 1]])
    array([0, 1])
    """

    estimator: BaseEstimator | None = field(default=None, kw_only=False)
    novelty: bool | BaseEstimator = True
    false_alarm_rate: float = 0.001
    buffer_size: int = 5000
    max_rows: int = 12_000
    n_context: int = 0
    batch_size: int = 1024

    learns_unlabelled: ClassVar[bool] = True
    _parameter_constraints: ClassVar[dict] = {
        "estimator": [BaseEstimator, None],
        "novelty": ["boolean", BaseEstimator],
        "false_alarm_rate": [FRACTION],
        "buffer_size": [COUNT],
        "max_rows": [POSITIVE_COUNT],
        "n_context": [COUNT],
        "batch_size": [POSITIVE_COUNT],
    }
    _mutable_params: ClassVar[tuple[str, ...]] = ("false_alarm_rate", "batch_size")

    @reject_positional_weights
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        family: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Forget everything, then learn the rows. Those with ``y = -1`` have no label."""
        with defer_interrupts(), self._reset_state():
            self._store_and_refit(X, y, family=family, sample_weight=sample_weight)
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
        """Learn more of the stream. Rows with ``y = -1`` have no label."""
        with defer_interrupts(), suppress(NothingToLearnError):
            self._store_and_refit(X, y, classes=classes, family=family, sample_weight=sample_weight)
        return self

    def store(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        family: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        keys: np.ndarray | None = None,
        times: np.ndarray | None = None,
        assessment: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> Self:
        """Take rows as :meth:`partial_fit` does, but leave the scores as they are until `refit`.

        Parameters
        ----------
        X, y, classes, family, sample_weight : array-like
            As in :meth:`partial_fit`.
        keys : ndarray of uint64 of shape (n_samples,), optional
            A distinct hash for each row, by which :meth:`teach` can label it later.
        times : ndarray of datetime64 of shape (n_samples,), optional
            The rows' times, which tell how long their context has been watched.
        assessment : tuple, optional
            What :meth:`assess` returned for these rows, if it has been called.
        """
        given = {"classes": classes, "family": family, "sample_weight": sample_weight}
        self._store_rows(X, y, keys, times, assessment, **given)
        return self

    def _store_and_refit(self, X: ArrayLike, y: ArrayLike, **given: Any) -> None:
        n_known_labels = len(self.calibrator_.counts) if hasattr(self, "calibrator_") else 0
        rows = self._store_rows(X, y, **given)
        # Only a fully labelled call is a sample of the stream; verdicts are selected.
        if (rows["label"] != NO_LABEL).all():
            batch = Batch(rows["X"], rows["label"], rows["family"], rows["weight"])
            if self.model_.learner is None and self._is_benign(rows).any():
                calibrate_on_holdout(self, batch)
            elif self.model_.learner is not None and (is_known := batch.y < n_known_labels).any():
                batch = self._apply_balancing_weights(batch.take(is_known))
                self._update_calibrator(batch, self._compute_label_logits)
        self.refit()

    def _get_calibration(self) -> Calibration | None:
        # Without a labelled benign row, the benign class has no frequency to calibrate to.
        return super()._get_calibration() if self.benign_label_ in self.labels_.labels else None

    def _compute_label_logits(self, X: np.ndarray) -> np.ndarray:
        return self._compute_logits(X)[
            :, pd.Index(self.classes_).get_indexer(list(self.labels_.labels))
        ]

    def _store_rows(
        self,
        X: ArrayLike,
        y: ArrayLike,
        keys: np.ndarray | None = None,
        times: np.ndarray | None = None,
        assessment: tuple[np.ndarray, np.ndarray] | None = None,
        **given: Any,
    ) -> Table:
        """Do as :meth:`store`, and return the rows that have a positive weight."""
        if hasattr(self, "store_"):
            X = check_rows(self, X, reset=False)
            self._apply_param_changes()
            rows = self._numbered(X, y, keys, **given)
        else:
            with self._reset_state():
                X = check_rows(self, X, reset=True)
                self.start()
                rows = self._numbered(X, y, keys, **given)

        if self.store_.is_settling:
            rows = settled(rows, self._is_benign(rows), self.model_)
        else:
            assessed = self.model_.assess(X) if assessment is None else Assessment(*assessment)
            rows = screened(rows, self._is_benign(rows), assessed, self.model_, self.store_)
        rows = rows.assign(time=_seconds(times, len(X)))
        rows = rows.take(rows["weight"] > 0)
        self._keep_labelled(rows)
        self.store_.add(rows)
        return rows

    def teach(
        self,
        X: ArrayLike,
        y: ArrayLike,
        keys: np.ndarray,
        family: ArrayLike | None = None,
        *,
        picked: bool = True,
    ) -> Self:
        """Store labels for earlier rows, in place of any under the same keys.

        They take effect at the next :meth:`refit`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their labels. -1 withdraws a verdict.
        keys : ndarray of uint64 of shape (n_samples,)
            A distinct hash for each row.
        family : array-like of shape (n_samples,), optional
            Each row's attack type.
        picked : bool, default=True
            Whether the rows were picked out for a verdict. They are then no sample of the stream,
            and set no threshold.
        """
        X = check_prediction_input(self, X)
        self._apply_param_changes()
        rows = self._numbered(X, y, keys, family=family)
        verdicts = rows.take(rows["label"] != NO_LABEL)
        if "key" in self.buffer_.extras:
            self.buffer_.discard(np.flatnonzero(np.isin(self.buffer_.extras["key"], keys)))
        self._keep_labelled(verdicts)
        picked &= len(verdicts) <= MAX_CHOSEN // 2  # more would crowd out all earlier verdicts
        self.store_.relabel(rows, chosen=verdicts.take(slice(None if picked else 0)))
        return self

    def refit(self) -> Self:
        """Fit the learner and the detector on the rows that are kept now."""
        self.store_.is_settling = False
        sample, labelled = self.store_.sample, self._labelled()
        if self.class_weight == "balanced":
            balancing = compute_balanced_weights(np.bincount(labelled["label"], minlength=1))
            labelled = labelled.assign(weight=labelled["weight"] * balancing[labelled["label"]])
        self.model_ = refit(
            sample.assign(benign=self._is_benign(sample)),
            labelled,
            learner=VerdictForest() if self.estimator is None else self.estimator,
            detector=self._detector(),
            n_context=self.n_context,
            rng=make_rng(self.seed_),
        )
        return self

    def assess(self, X: ArrayLike) -> Assessment:
        """Return the arrays `probability` and `novelty`, and their `score`, as a named tuple.

        A novelty of 2 is reached by about one normal row in a hundred, and 3 by one in a thousand.
        """
        rows = check_prediction_input(self, X)  # first, as an unfitted model has no model_
        return self.model_.assess(rows)

    def attack_scores(self, X: ArrayLike) -> np.ndarray:
        """Return each row's score, from 0 to 1, to compare with `threshold_`."""
        return self.assess(X).score

    def threshold_at(self, rate: float) -> float | None:
        """Return what `threshold_` would be at another false-alarm rate."""
        if not (len(self.normal_rows_) or self.store_.has_unlabelled()):
            return None  # it has seen nothing but attacks
        return self.model_.threshold(rate)

    def alarm_share_at(self, rate: float) -> float | None:
        """Return the share of the learned stream that would raise an alarm at this rate."""
        threshold, scores = self.threshold_at(rate), self.model_.usual_scores
        return None if threshold is None or not len(scores) else float(np.mean(scores > threshold))

    def choose_rows(self, X: ArrayLike, n_rows: int, random_state: Seed = None) -> np.ndarray:
        """Return the positions of the rows most worth a verdict, by :func:`.choose_rows`."""
        rows, known = check_prediction_input(self, X), self._labelled()["X"][::-1]
        return rows_to_ask(self.model_, rows, known, n_rows, self.n_context, make_rng(random_state))

    def likely_families(self, X: ArrayLike, probability: np.ndarray, unknown: str) -> np.ndarray:
        """Name the known family that each row resembles, given its `probability`, or `unknown`."""
        return predict_families(
            self.model_.resemblance, check_prediction_input(self, X), probability, unknown
        )

    def expect_other_traffic(self) -> Self:
        """Take the rows that are stored before the next refit as a new site's normal traffic.

        Only close copies of known attacks are left out. From then on these rows, and not the
        earlier ones, set the threshold.
        """
        self.store_.start_over()
        return self

    def stored_rows(self) -> Table:
        """Return the kept rows that have a label, as the columns `X` and their family's `name`."""
        check_is_fitted(self, "store_")
        return self._labelled().select("X", "name")

    def _labelled(self) -> Table:
        buffer, buffered = self.buffer_, self.store_.chosen.take(slice(0))
        if len(buffer):
            keys, weights = buffer.extras["key"], buffer.weights
            buffered = Table(
                X=buffer.X, key=keys, label=buffer.y, family=buffer.families, weight=weights
            )
        rows = self.store_.labelled(buffered)
        benign = self._is_benign(rows)
        names = np.array([str(name) for name in self.labels_.get_family_names()], dtype=object)
        return rows.assign(benign=benign, name=np.where(benign, "benign", names[rows["family"]]))

    @property
    def normal_rows_(self) -> np.ndarray:
        return self.model_.references

    @property
    def attack_rows_(self) -> Table:
        return self.model_.attacks

    @property
    def doubted_keys_(self) -> np.ndarray:
        return self.model_.doubted

    @property
    def lowest_rate_(self) -> float:
        return self.model_.lowest_rate

    @property
    def threshold_(self) -> float | None:
        return self.threshold_at(self.false_alarm_rate)

    @property
    def classes_(self) -> np.ndarray:
        return self.labels_.classes if len(self.labels_.classes) else np.array([0, 1])

    @property
    def n_samples_seen_(self) -> int:
        return self.store_.n_seen

    def start(self) -> None:
        if len(self.row_shape_) > 1 or self.n_context >= self.row_shape_[0]:
            raise ValueError(
                f"X has rows of shape {self.row_shape_}. Pass a table of more than "
                f"n_context={self.n_context} columns."
            )
        self.labels_, self.rng_ = (
            IncrementalLabelEncoder(self.benign_label),
            make_rng(self.random_state),
        )
        super().start()
        self.seed_ = int(self.rng_.integers(2**31))
        self.store_ = RowStore(self.max_rows, self.n_features_in_)
        self.model_ = ScoringModel(self.n_features_in_)

    def _numbered(
        self,
        X: np.ndarray,
        y: Any,
        keys: np.ndarray | None,
        classes: Any = None,
        family: Any = None,
        sample_weight: Any = None,
    ) -> Table:
        """Check a call, and take up its labels. Return its rows with their numbers and weights."""
        y, weights = check_targets(len(X), y, family, sample_weight)
        if not weights.any():
            raise NothingToLearnError("There is nothing to learn: every row has a weight of zero.")
        if keys is None:
            positions = self.store_.n_seen + np.cumsum(weights > 0) - 1
            keys = pd.util.hash_array(self.seed_ + positions)
        check_length("keys", keys, len(X))
        rows = make_rows(X, keys).assign(weight=weights)
        has_label = ~is_minus_one(y)
        family = None if family is None else np.asarray(family, dtype=object)[has_label]
        labels = y[has_label]
        if isinstance(self.class_weight, dict):
            rows["weight"][has_label] *= get_class_weights(self.class_weight, labels)

        declared = [*([] if classes is None else classes), *self.labels_.classes.tolist()]
        if not has_label.all() or self.store_.has_unlabelled():
            declared += self._missing_benign(declared + pd.unique(labels).tolist())
        if len(labels) or declared:
            self.labels_, numbers, families = self.labels_.encode_labels(labels, family, declared)
        if len(labels):
            rows["label"][has_label] = numbers
            rows["family"][has_label] = self.labels_.count_rows(numbers, families)
        return rows

    def _missing_benign(self, labels: list) -> list:
        """Return a label for the rows that are presumed benign, if `labels` has none."""
        if not labels or find_benign_index(labels, setting=self.benign_label) is not None:
            return []
        if self.benign_label != "auto":
            return [self.benign_label]
        return ["benign" if isinstance(labels[0], str) else type(labels[0])(0)]

    def _is_benign(self, rows: Table) -> np.ndarray:
        number = self.labels_.labels.get(self.benign_label_)
        return rows["label"] == number

    def _keep_labelled(self, rows: Table) -> None:
        if len(rows := rows.take(rows["label"] != NO_LABEL)):
            batch = Batch(rows["X"], rows["label"], rows["family"], rows["weight"])
            self._learn_rows(batch, rows["key"])
            weighted = self._apply_balancing_weights(batch)
            self.calibrator_.count_labels(weighted.y, weighted.weight)

    def _learn_rows(self, rows: Batch, keys: Any = None) -> None:
        self.remember(rows, key=keys)  # the learner gets them at the next refit

    def _detector(self) -> BaseEstimator | None:
        if isinstance(self.novelty, BaseEstimator):
            return fill_missing_seeds(clone(self.novelty), lambda: self.seed_)
        nearest = NearestNeighborDetector(
            n_neighbors=1, exact_share=0.1, n_references=N_REFERENCES, buffer_size=0
        )
        return nearest.set_params(random_state=self.seed_) if self.novelty else None

    def _remove_family(self, family: int) -> None:
        super()._remove_family(family)
        self.store_.remove(family)
        self.refit()

    def _compute_probabilities(self, X: np.ndarray) -> np.ndarray:
        """Share each row's score among the attack labels, as the learner does."""
        is_attack = np.array([label != self.benign_label_ for label in self.classes_.tolist()])
        if not is_attack.any():
            return np.ones((len(X), 1))
        shares, learner = np.zeros((len(X), len(is_attack))), self.model_.learner
        if learner is None:
            shares[:, is_attack] = 1
        else:
            outputs = np.flatnonzero(learner.classes_ != BENIGN)
            labels = [list(self.labels_.labels)[n - 1] for n in learner.classes_[outputs]]
            columns = pd.Index(self.classes_).get_indexer(labels)
            shares[:, columns] = predict_class_probabilities(learner, X)[:, outputs] + 1e-12
        shares /= shares.sum(axis=1, keepdims=True)
        if is_attack.all():
            return shares
        score = self.model_.assess(X).score[:, None]
        return np.where(is_attack, score * shares, 1 - score)


def _seconds(times: np.ndarray | None, n_rows: int) -> np.ndarray:
    if times is None:
        return np.full(n_rows, np.nan)
    return (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
