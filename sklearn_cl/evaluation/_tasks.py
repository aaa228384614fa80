"""Task-incremental evaluation: training on a task stream and measuring forgetting."""

import warnings
from contextlib import suppress
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyClassifier

from .._utils.families import is_missing_label, to_binary_labels
from .._utils.introspection import get_nested_attribute
from .._utils.labels import SkippedRowsReporter
from .._utils.scoring import compute_attack_scores
from ..datasets import TaskStream
from ._buffer_history import BufferSnapshot, build_buffer_table, take_buffer_snapshot
from ._estimators import (
    check_supports_partial_fit,
    get_supported_fit_params,
    supports_unlabeled,
)
from ._scorers import Scorers, Scoring, choose_scorers
from ._task_result import Measurements, TaskResult


class TaskEvaluator:
    """Evaluates a model on the test rows of all tasks as it learns them in sequence."""

    def __init__(self, tasks: TaskStream, scorers: Scorers, track: bool) -> None:
        self._tasks, self._scorers, self._track = tasks, scorers, track
        self._X, self._y, self._family = tasks.test()
        self._scores: list[np.ndarray] = []
        self._task_metrics: list[dict[str, list[float]]] = []
        self._buffer_snapshots: list[BufferSnapshot] = []

    def record_task(self, model: Any) -> None:
        """Evaluate `model` after a task. None represents a model that is not fitted yet."""
        self._buffer_snapshots.append(take_buffer_snapshot(model))
        if self._track or len(self._buffer_snapshots) == len(self._tasks):
            self._scores.append(self._compute_row_scores(model))
        if self._track:
            self._task_metrics.append(self._compute_task_metrics(model))

    def build_result(self, model: Any, train_seconds: float) -> TaskResult:
        tasks, y = self._tasks, self._y
        if self._scorers.is_intrusion:
            y = to_binary_labels(y, self._scorers.benign_label, classes=self._scorers.classes)
        checkpoints = pd.Index(tasks.names, name="after task")
        return TaskResult(
            estimator=model,
            train_seconds=train_seconds,
            y=y,
            family=self._family,
            task=np.repeat(np.arange(len(tasks)), [len(rows) for rows in tasks.test_rows]),
            score_history=np.array(self._scores),
            buffer_history=build_buffer_table(
                self._buffer_snapshots, checkpoints, self._scorers.is_intrusion
            ),
            scorers=self._scorers,
            measurements=self._build_measurements(model),
        )

    def _compute_row_scores(self, model: Any) -> np.ndarray:
        if model is None:
            return np.full(len(self._y), np.nan)
        if self._scorers.is_intrusion:
            return compute_attack_scores(model, self._X, benign_label=self._scorers.benign_label)
        return (model.predict(self._X) == self._y).astype(float)

    def _compute_task_metrics(self, model: Any) -> dict[str, list[float]]:
        if model is None or not self._scorers.functions:
            return dict.fromkeys(self._scorers.functions, [np.nan] * len(self._tasks))
        with warnings.catch_warnings():
            # Scorers warn when a task lacks some classes, which is expected here.
            warnings.filterwarnings("ignore", module="sklearn.metrics")
            test_sets = (self._tasks.test(task) for task in range(len(self._tasks)))
            values = [self._scorers.compute_scores(model, *rows) for rows in test_sets]
        return pd.DataFrame(values).to_dict("list")

    def _build_measurements(self, model: Any) -> dict[str, Measurements]:
        final_scores = self._scorers.compute_scores(model, self._X, self._y, self._family)
        chance = self._compute_task_metrics(None)
        if self._track and final_scores:
            baseline = DummyClassifier(strategy="uniform", random_state=0).fit(self._X, self._y)
            with suppress(AttributeError):  # a scorer may need more than predictions
                chance = self._compute_task_metrics(baseline)
        return {
            name: Measurements(
                final, np.array([row[name] for row in self._task_metrics]), np.array(chance[name])
            )
            for name, final in final_scores.items()
        }


def evaluate_tasks(
    estimator: Any, tasks: TaskStream, *, scoring: Scoring = None, track: bool = False
) -> TaskResult:
    """Train a clone on the tasks in order, then score all their test rows.

    Each task is one call of ``partial_fit``, with ``family=`` if the estimator accepts it, and then
    one of ``end_task()`` if it has that. An estimator with no ``partial_fit`` is refitted on each
    task, so it retains only the last; pass ``tasks.merged()`` to fit it on all rows.

    Parameters
    ----------
    estimator : classifier, outlier detector or stream pipeline
        It is cloned, not modified. An outlier detector receives the labels too, and this package's
        detectors then model normal traffic from the benign rows alone.
    tasks : TaskStream
        From :func:`~sklearn_cl.datasets.make_family_tasks` or
        :func:`~sklearn_cl.datasets.make_class_tasks`, for example.
    scoring : str, callable, list or dict, default=None
        Any scikit-learn scorer or its name, a key of :func:`detection_metrics`, or several.
        Forgetting is reported in the first. The default is family recall for intrusion data, and
        accuracy otherwise. Labels count as intrusion data if one of them is benign: there are only
        two, or one is called "benign" or "normal", or one has most of the rows. That label must
        also occur in more than one task.
    track : bool, default=False
        Whether to score the test rows after every task, which the task matrix and the history
        of recall need.

    Returns
    -------
    TaskResult
        The metrics, the scores and the fitted clone.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_cl.datasets import make_family_tasks, make_flow_stream
    >>> flows = make_flow_stream(4000, random_state=0)
    >>> X = np.log1p(flows.X.select_dtypes("number"))
    >>> tasks = make_family_tasks(X, flows.y, flows.family, n_tasks=4, random_state=0)
    >>> result = evaluate_tasks(GaussianNB(), tasks, track=True)
    >>> result.metrics["roc_auc"] > 0.7, result.matrix().shape
    (True, (4, 4))
    """
    model = clone(estimator)
    method = "partial_fit" if get_nested_attribute(model, "partial_fit") else "fit"
    if method == "partial_fit":
        check_supports_partial_fit(model)
    is_labeled = ~is_missing_label(tasks.y)
    scorers = choose_scorers(scoring, model, tasks.y, may_be_benign=_has_recurring_label(tasks))
    tasks = replace(tasks, test_rows=[rows[is_labeled[rows]] for rows in tasks.test_rows])
    if not is_classifier(model):  # a detector accepts only benign, attack and unlabelled
        tasks = replace(tasks, y=to_binary_labels(tasks.y, scorers.benign_label))
        scorers = replace(scorers, benign_label=0)
    elif not supports_unlabeled(model):
        reporter = SkippedRowsReporter("give it another label")
        reporter.report_rows(~is_labeled & pd.notna(tasks.y), tasks.family)
        tasks = replace(tasks, train_rows=[rows[is_labeled[rows]] for rows in tasks.train_rows])

    classes = np.unique(tasks.y[is_labeled])
    evaluator, seconds = TaskEvaluator(tasks, scorers, track), 0.0
    for task in range(len(tasks)):
        X, y, family = tasks.train(task)
        params = get_supported_fit_params(model, method, family, classes)
        start = perf_counter()
        getattr(model, method)(X, y, **params)
        if end_task := get_nested_attribute(model, "end_task"):
            end_task()
        seconds += perf_counter() - start
        evaluator.record_task(model)
    return evaluator.build_result(model, seconds)


def _has_recurring_label(tasks: TaskStream) -> bool:
    """Return False for class-incremental tasks, which share no label that could be benign."""
    labels = [set(pd.unique(tasks.y[rows])) for rows in tasks.train_rows]
    return len(tasks) == 1 or len(set().union(*labels)) < sum(map(len, labels))
