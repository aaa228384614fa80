"""Prequential (test-then-train) evaluation, block by block."""

from dataclasses import replace
from numbers import Real
from time import perf_counter
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone, is_classifier
from sklearn.utils import get_tags

from .._utils.arrays import take_rows
from .._utils.families import get_family_names
from .._utils.introspection import (
    apply_transformers,
    get_batch_size,
    get_context_size,
    get_last_step,
    has_parameter,
)
from .._utils.labels import SkippedRowsReporter, has_benign_name
from .._utils.params import COUNT, SEED, Interval, Seed, StrOptions, validate_arguments
from .._utils.scoring import compute_attack_scores, predict_class_probabilities
from .._utils.validation import MatchedRows, check_rows
from ..datasets import TaskStream
from ._buffer_history import BufferHistory
from ._estimators import check_supports_partial_fit, supports_unlabeled
from ._label_budget import SELECTION_STRATEGIES, LabelBudget
from ._predictions import BlockPrediction, Predictions
from ._prequential_result import PrequentialResult
from ._score_log import ScoreLog
from ._scorers import Scorers, Scoring, check_scoring, choose_scorers, wrap_as_classifier
from ._stream_rows import StreamRows, to_feature_matrix
from ._tasks import TaskEvaluator

N_PERIODS = 5  # periods in which track=True measures forgetting; each rescores the whole stream
CHUNK_SIZE = 32_768  # rows encoded at once; bounds memory use


def prequential(
    estimator: Any,
    X: Any,
    y: ArrayLike,
    *,
    family: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    scoring: Scoring = None,
    track: bool = False,
    delay: int = 0,
    label_budget: float = 1.0,
    selection: str = "informative",
    random_state: Seed = None,
) -> PrequentialResult:
    """Score each row before it is learned, as a deployed detector would have to.

    A clone learns the rows in blocks of its ``batch_size`` (128 if it has none), each as soon as
    its last label has arrived. The scores are those that river's ``progressive_val_score`` gets
    from :func:`~sklearn_cl.compat.to_river`, but whole blocks are scored at once.

    Parameters
    ----------
    estimator : classifier, outlier detector or stream pipeline
        Anything with ``partial_fit``. It is cloned, not modified. As in river's loop, an outlier
        detector receives no labels.
    X : DataFrame, array or tensor of shape (n_rows, ...)
        The rows, oldest first.
    y : array-like of shape (n_rows,)
        Labels of any type. A row with -1 or a missing label is scored but excluded from metrics.
    family : array-like of shape (n_rows,), default=None
        The attack type of each row. It is also passed to the estimator, if that accepts it.
    classes : array-like, default=None
        All labels, for the estimator's ``partial_fit``. If -1 is among them, it is a class.
    scoring : str, callable, list or dict, default=None
        The metrics to compute, as for :func:`evaluate_tasks`. A scorer evaluates the recorded
        predictions, from the first block on, and receives row indices as `X`.
    track : bool, default=False
        Whether to measure forgetting. The stream is split into five periods, and all rows are
        rescored after each. The model has learned the earlier periods, so the result's
        ``transfer()`` measures how much of them it forgets.
    delay : int, default=0
        The number of further rows that are scored before a row's label arrives. It equals river's
        ``delay + 1``.
    label_budget : float, default=1.0
        The fraction of the labels that the estimator receives. The metrics still cover all rows.
    selection : {"informative", "random", "uncertainty"}, default="informative"
        The query strategy within each block: :func:`~sklearn_cl.active.choose_rows`, uniform
        sampling, or the scores nearest to 0.5.
    random_state : int, RandomState or Generator, default=None
        Seeds the selection.

    Returns
    -------
    PrequentialResult
        The scores, aligned with the rows, the metrics and the fitted clone.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> result = prequential(GaussianNB(), X, np.where(X[:, 0] > 1, "scan", "benign"), delay=10)
    >>> result.scores.shape, result.metrics["roc_auc"] > 0.95
    ((2000,), True)
    """
    rows = StreamRows.from_arrays(X, y, family, classes)
    labels = np.sort(pd.unique(rows.y[rows.is_labeled])).tolist()
    if labels == [1] and -1 in rows.y:
        raise ValueError(
            "The label -1 marks unlabelled rows. Use 0 for benign and 1 for attacks, or pass "
            "classes=[-1, 1]."
        )
    declared_classes = () if classes is None else tuple(np.asarray(classes).tolist())
    scorers = choose_scorers(scoring, estimator, rows.y, classes=declared_classes)
    # First-party learners accept `classes` too, but support new labels in any block.
    is_third_party = has_parameter(estimator, "classes") and not has_parameter(estimator, "family")
    run = PrequentialRun(
        estimator,
        scoring=scoring,
        delay=delay,
        label_budget=label_budget,
        selection=selection,
        classes=labels if is_third_party and classes is None else classes,
        benign_label=scorers.benign_label if is_third_party and scorers.is_intrusion else "auto",
        random_state=random_state,
    )
    run._report_skipped_rows(rows)  # with the count of the whole stream, not of its first period
    if track:
        return _run_by_period(run, rows, scorers)
    return run.update(rows.X, rows.y, rows.family).finish()


class PrequentialRun:
    """:func:`prequential` for a stream that arrives in chunks.

    It stores a score and a label code for each row, and the features only until the row is learned.
    The result does not depend on the chunk boundaries.

    Parameters
    ----------
    estimator, scoring, delay, label_budget, selection, random_state
        As for :func:`prequential`.
    classes : array-like, default=None
        All labels, for estimators that require them in advance; this package's learners do not. If
        -1 is among them, it is a class.
    benign_label : label or "auto", default="auto"
        The benign class of a third-party classifier, if it is not 0, "benign" or "normal".

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> run = PrequentialRun(GaussianNB(), delay=10, classes=[0, 1])
    >>> for chunk in np.random.default_rng(0).normal(size=(4, 500, 3)):
    ...     _ = run.update(chunk, chunk[:, 0] > 1)
    >>> run.finish().metrics["roc_auc"] > 0.95
    True
    """

    @validate_arguments(
        delay=[COUNT],
        label_budget=[Interval(Real, 0, 1, closed="right")],
        selection=[StrOptions(SELECTION_STRATEGIES)],
        random_state=SEED,
    )
    def __init__(
        self,
        estimator: Any,
        *,
        scoring: Scoring = None,
        delay: int = 0,
        label_budget: float = 1.0,
        selection: str = "informative",
        classes: ArrayLike | None = None,
        benign_label: Any = "auto",
        random_state: Seed = None,
    ) -> None:
        self._model = clone(estimator)
        check_supports_partial_fit(self._model)
        self._is_classifier = is_classifier(self._model)
        if label_budget < 1 and not self._is_classifier:
            raise ValueError(f"label_budget={label_budget} needs a classifier. Leave it at 1.")
        self._learner = get_last_step(self._model)  # it receives rows that are already encoded
        self._block_size, self._delay = get_batch_size(self._model), delay
        self._context_size = get_context_size(self._model)
        self._fit_params = {} if classes is None else {"classes": classes}
        self._accepts_family = has_parameter(self._model, "family")
        self._requires_labels = get_tags(self._learner).target_tags.required
        self._supports_unlabeled = supports_unlabeled(self._model)
        self._budget = LabelBudget(label_budget, selection, random_state)

        self._scoring, self._benign_label = scoring, benign_label
        self._has_scorers = any(check_scoring(scoring).values())
        declared_classes = np.asarray([] if classes is None else classes)
        self._classes = tuple(declared_classes.tolist())
        self._skipped_rows_reporter = SkippedRowsReporter("list it in classes=")
        scorers = choose_scorers(
            scoring, self._model, declared_classes, benign_label=benign_label, classes=self._classes
        )
        self._has_attack_scores = scorers.benign_label is not None
        # Attack scores need a benign class. For non-intrusion data they are unused, so any will do.
        self._reference_label = benign_label if scorers.is_intrusion else scorers.benign_label
        self._may_be_benign = scorers.is_intrusion or self._reference_label == 0

        self._score_log, self._buffer_history = ScoreLog(), BufferHistory()
        self._predictions: list[BlockPrediction] = []
        # Row indices are relative to the whole stream. `_pending_rows` starts at `_pending_start`.
        self._pending_rows: StreamRows | None = None
        self._pending_start = self._n_scored = self._n_learned = 0
        self._first_predicted_row: int | None = None  # the first row scored by a fitted model
        self._seconds = 0.0
        self._is_finished = False

    @property
    def fitted_estimator(self) -> Any:
        """The clone in its current state, or None until it has learned its first block."""
        return None if self._first_predicted_row is None else self._model

    def update(self, X: Any, y: ArrayLike, family: ArrayLike | None = None) -> Self:
        """Score the next rows, passed as to :func:`prequential`, and learn as labels arrive."""
        if self._is_finished:
            raise ValueError("This run has finished. Start another PrequentialRun.")
        start, rows = perf_counter(), StreamRows.from_arrays(X, y, family, self._classes)
        self._report_skipped_rows(rows)
        self._buffer_history.update_stride((self._n_scored + len(rows)) // self._block_size)
        for start_index in range(0, len(rows), CHUNK_SIZE):
            self._process_chunk(rows.take(slice(start_index, start_index + CHUNK_SIZE)))
        self._seconds += perf_counter() - start
        return self

    def finish(self) -> PrequentialResult:
        """Learn the rows whose labels are still delayed, and return the result."""
        if self._pending_rows is None:
            raise ValueError("The stream had no rows. Pass at least one row to update().")
        self._is_finished = True
        start = perf_counter()
        while self._n_learned < self._n_scored:
            self._learn_block(self._pending_rows)
        self._seconds += perf_counter() - start
        return self._build_result()

    def _report_skipped_rows(self, rows: StreamRows) -> None:
        if self._requires_labels and not self._supports_unlabeled:
            self._skipped_rows_reporter.report_rows(
                ~rows.is_labeled & pd.notna(rows.y), rows.family
            )

    def _build_result(self) -> PrequentialResult:
        labels, scores = self._score_log.get_labels(), self._score_log.get_scores()
        scorers = choose_scorers(
            self._scoring,
            self._model,
            labels,
            benign_label=self._benign_label,
            may_be_benign=self._may_be_benign,
            classes=self._classes,
        )
        y, family = self._score_log.get_labels_and_families(scorers)
        first_scored = min(self._first_predicted_row or len(y), len(y))
        predictions = None
        if scorers.functions:
            predictions = Predictions.from_blocks(
                self._predictions, labels, scores, first_scored, self._classes
            )
            predictions.is_detector = not self._is_classifier
        if predictions is not None and not scorers.is_intrusion:
            scores = predictions.get_correct_mask().astype(float)
        elif not self._is_classifier:
            scores[:first_scored] = 0
        elif self._budget.fraction == 1:
            first_scored = _fill_prior_scores(scores[:first_scored], y[:first_scored], self._delay)
        return PrequentialResult(
            estimator=self._model,
            scores=scores,
            y=y,
            family=family,
            first_scored=first_scored,
            delay=self._delay,
            n_labels=self._budget.n_queried,
            seconds=self._seconds,
            buffer_history=self._buffer_history.build_table(
                len(y), self._model, scorers.is_intrusion
            ),
            scorers=scorers,
            predictions=predictions,
        )

    def _process_chunk(self, chunk: StreamRows) -> None:
        if self._first_predicted_row is not None:
            chunk.X = self._encode_rows(chunk.X)
        rows = self._pending_rows.concatenate(chunk) if self._pending_rows else chunk
        end = self._pending_start + len(rows)
        while self._n_scored < end:
            next_update_row = self._n_learned + self._block_size + self._delay
            self._score_until(rows, min(next_update_row, end))
            if self._n_scored == next_update_row:
                self._learn_block(rows)
        self._score_log.append_rows(rows.scores[-len(chunk) :], chunk.y, chunk.family)

        first_retained_row = max(self._n_learned - self._context_size, 0)
        # Indexing with an array copies the rows, so the caller may reuse its arrays.
        self._pending_rows = rows.take(
            np.arange(first_retained_row - self._pending_start, len(rows))
        )
        self._pending_start = first_retained_row

    def _score_until(self, rows: StreamRows, end: int) -> None:
        first_row, self._n_scored = self._n_scored, end
        if self._first_predicted_row is None:
            return
        block = slice(first_row - self._pending_start, end - self._pending_start)
        X, params = take_rows(rows.X, block), {"benign_label": self._reference_label}
        if self._context_size:
            context_slice = slice(max(block.start - self._context_size, 0), block.start)
            params["context"] = take_rows(rows.X, context_slice)
        if self._has_attack_scores and hasattr(self._learner, "quick_attack_scores"):
            rows.scores[block] = self._compute_quick_scores(X, first_row)
        elif self._has_attack_scores:
            rows.scores[block] = compute_attack_scores(self._learner, X, **params)
        if self._has_scorers or self._predictions or self._can_be_non_intrusion():
            model = wrap_as_classifier(self._learner)
            probabilities = predict_class_probabilities(model, X) if self._has_scorers else None
            predicted = BlockPrediction(model.predict(X), model.classes_, probabilities)
            self._predictions.append(predicted)

    def _compute_quick_scores(self, X: Any, first_row: int) -> np.ndarray:
        if len(X) == self._block_size:
            return self._learner.quick_attack_scores(X)
        # Rounding depends on a row's index in the block, so pad a partial block to preserve it.
        offset = (first_row - self._delay) % self._block_size
        X_padded = take_rows(X, (np.arange(self._block_size) - offset).clip(0, len(X) - 1))
        return self._learner.quick_attack_scores(X_padded)[offset : offset + len(X)]

    def _can_be_non_intrusion(self) -> bool:
        classes = getattr(self._learner, "classes_", np.empty(0)).tolist()
        return not (
            self._has_attack_scores and (set(classes) <= {0, 1} or has_benign_name(classes))
        )

    def _learn_block(self, rows: StreamRows) -> None:
        start_index = self._n_learned - self._pending_start
        block = rows.take(slice(start_index, start_index + self._block_size))
        block_index = self._n_learned // self._block_size
        self._n_learned += len(block)
        if self._requires_labels:
            block = self._apply_label_budget(block)
        if not len(block):
            return
        y = block.y if self._requires_labels else None
        params = self._fit_params | ({"family": block.family} if self._accepts_family else {})
        if self._first_predicted_row is None:
            self._model.partial_fit(block.X, y, **params)
            self._first_predicted_row = self._n_learned + self._delay
            rows.X = self._encode_rows(rows.X)
        else:
            self._learner.partial_fit(block.X, y, **params)
        self._buffer_history.record_block(block_index, self._n_learned + self._delay, self._model)

    def _apply_label_budget(self, block: StreamRows) -> StreamRows:
        is_queried = self._budget.query_labels(
            block.X, block.is_labeled, self._compute_query_probabilities(block)
        )
        if is_queried.all():
            return block
        if self._supports_unlabeled:
            return block.mask_labels(is_queried)
        return block.take(np.flatnonzero(is_queried))

    def _compute_query_probabilities(self, block: StreamRows) -> np.ndarray | None:
        """Return a probability for each row that is near 0.5 where the model is uncertain."""
        if self._first_predicted_row is None or self._budget.fraction == 1:
            return None
        is_multiclass = self._can_be_non_intrusion() and len(self._learner.classes_) > 2
        if is_multiclass or not self._has_attack_scores:
            return predict_class_probabilities(self._learner, block.X).max(axis=1).clip(min=0.5)
        return block.scores

    def _encode_rows(self, X: Any) -> Any:
        # A stream pipeline's transformers are frozen after the first block, so transforming a whole
        # chunk gives the same result as transforming block by block.
        X = to_feature_matrix(apply_transformers(self._model, X))
        if isinstance(X, pd.DataFrame) and hasattr(self._learner, "row_shape_"):
            # MatchedRows lets first-party learners skip column matching in every block.
            return np.ascontiguousarray(check_rows(self._learner, X, reset=False)).view(MatchedRows)
        return X


def _run_by_period(run: PrequentialRun, rows: StreamRows, scorers: Scorers) -> PrequentialResult:
    """Process the stream, and evaluate each of its periods as a task."""
    periods = np.array_split(np.arange(len(rows)), np.clip(len(rows), 1, N_PERIODS))
    test_rows = [period[rows.is_labeled[period]] for period in periods]
    names = [str(period_index + 1) for period_index in range(len(periods))]
    tasks = TaskStream(
        rows.X, rows.y, get_family_names(rows.y, rows.family), periods, test_rows, names
    )
    evaluator = TaskEvaluator(tasks, scorers, track=True)
    for period in periods:
        period_rows = rows.take(period)
        run.update(period_rows.X, period_rows.y, period_rows.family)
        if period is periods[-1]:
            result = run.finish()
        evaluator.record_task(run.fitted_estimator)
    return replace(result, by_period=evaluator.build_result(result.estimator, result.seconds))


def _fill_prior_scores(scores: np.ndarray, y: np.ndarray, delay: int) -> int:
    """Fill `scores` with the running attack fraction, as to_river does before its first batch.

    Return the index of the first row before which a label had arrived.
    """
    attack_fraction = pd.Series(y).where(y >= 0).expanding().mean().shift(delay + 1)
    scores[:] = attack_fraction.fillna(0.5)
    return int(attack_fraction.isna().sum())
