"""The result of a task-incremental evaluation, with forgetting and transfer metrics."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ._metrics import compute_detection_metrics, compute_family_recalls, compute_mean_by_family
from ._scorers import Scorers


class Measurements(NamedTuple):
    """One scorer's values."""

    final: float  # on all test rows, after the last task
    matrix: np.ndarray  # on each task's test rows, after each task
    chance: np.ndarray  # on each task's test rows, for an uninformed baseline


@dataclass(frozen=True, eq=False, repr=False)
class TaskResult:
    """The result of :func:`evaluate_tasks`. Recall is measured at 1% false alarms.

    Parameters
    ----------
    estimator : estimator
        The clone that learned the tasks.
    train_seconds : float
        Time spent learning, without scoring.
    y, family, task : ndarray of shape (n_test_rows,)
        The label, family and task of each row of ``tasks.test()``. For intrusion data `y` is 1
        for an attack and 0 for a benign row.
    score_history : ndarray of shape (n_tasks or 1, n_test_rows)
        The test rows' attack scores after each task or, without ``track=True``, after the last.
        For non-intrusion data, 1 where the prediction was correct and 0 elsewhere.
    buffer_history : DataFrame of shape (n_tasks, n_families)
        The number of buffered rows per family after each task. No columns if there is no buffer.
    scorers : Scorers
        The metrics of the run. Its ``chosen`` is the default metric of `matrix` and `transfer`.
    measurements : dict
        The values of the scikit-learn scorers, by name.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_cl.datasets import make_family_tasks
    >>> from sklearn_cl.evaluation import evaluate_tasks
    >>> family = np.repeat(["benign", "scan", "worm"], [200, 40, 40])
    >>> X = np.random.default_rng(0).normal(size=(280, 2)) + 9 * (family != "benign")[:, None]
    >>> tasks = make_family_tasks(X, family != "benign", family, n_tasks=2, random_state=0)
    >>> evaluate_tasks(GaussianNB(), tasks).recall_per_family.to_dict()
    {'scan': 1.0, 'worm': 1.0}
    """

    estimator: Any
    train_seconds: float
    y: np.ndarray
    family: np.ndarray
    task: np.ndarray
    score_history: np.ndarray
    buffer_history: pd.DataFrame
    scorers: Scorers
    measurements: dict[str, Measurements]

    def __repr__(self) -> str:
        metrics_text = ", ".join(f"{name} {value:.4f}" for name, value in self.metrics.items())
        return f"<TaskResult: {metrics_text}>"

    @property
    def scores(self) -> np.ndarray:
        """The attack score of each row of ``tasks.test()``, after the last task."""
        return self.score_history[-1]

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The scorers' values and, for intrusion data, :func:`detection_metrics`, at the end."""
        metrics = (
            compute_detection_metrics(self.y, self.scores, self.family)
            if self.scorers.is_intrusion
            else {}
        )
        return metrics | {name: values.final for name, values in self.measurements.items()}

    @property
    def recall_per_family(self) -> pd.Series:
        """Each family's recall after the last task, or each class's for non-intrusion data."""
        return self._compute_recalls(self.scores)

    @property
    def recall_history(self) -> pd.DataFrame:
        """Each family's recall after each task, with the families in the order of their tasks."""
        history = self._get_score_history()  # NaN until a stream's first labels have arrived
        rows = [
            pd.Series() if np.isnan(row).all() else self._compute_recalls(row) for row in history
        ]
        table = pd.DataFrame(rows, self.buffer_history.index, dtype=float)
        ordered_families = [name for name in pd.unique(self.family) if name in table]
        return table[ordered_families].rename_axis(columns="family")

    def matrix(self, metric: str | None = None) -> pd.DataFrame:
        """Evaluate each task's test rows after each task.

        Parameters
        ----------
        metric : str, default=None
            A key of `metrics`. By default the first that `scoring` named, or else family recall
            for intrusion data and accuracy otherwise.

        Returns
        -------
        DataFrame of shape (n_tasks, n_tasks)
            A row for each task learned, and a column for each task tested. In a detection
            metric, a column is NaN if its test rows lack either attacks or benign traffic.
            Family recall takes its threshold from that task's own benign rows.
        """
        task_names = self.buffer_history.index
        return pd.DataFrame(
            self._get_measurements(metric).matrix, task_names, task_names.rename("tested on task")
        )

    def transfer(self, metric: str | None = None) -> dict[str, float]:
        """Summarize the task matrix (Lopez-Paz and Ranzato, 2017; Chaudhry et al., 2018).

        Parameters
        ----------
        metric : str, default=None
            As for :meth:`matrix`.

        Returns
        -------
        dict
            Means over tasks. ``forgetting``: the best value between learning a task and the last
            task, minus the final one. ``backward_transfer``: the final value minus the one just
            after the task. ``forward_transfer``: the value just before the task minus that of a
            constant score or, for a scikit-learn scorer, of uniform random predictions.
        """
        _, matrix, chance = self._get_measurements(metric)
        earlier_tasks = np.arange(len(matrix) - 1)
        final = matrix[-1, earlier_tasks]
        best = [pd.Series(matrix[task:-1, task]).max() for task in earlier_tasks]
        changes = {
            "forgetting": best - final,
            "backward_transfer": final - matrix[earlier_tasks, earlier_tasks],
            "forward_transfer": matrix[earlier_tasks, earlier_tasks + 1] - chance[1:],
        }
        return {name: float(pd.Series(values).mean()) for name, values in changes.items()}

    def _get_measurements(self, metric: str | None) -> Measurements:
        metric, history = metric or self.scorers.chosen, self._get_score_history()
        if metric not in self.metrics:
            raise ValueError(
                f"metric must be one of {list(self.metrics)}, got {metric!r}. "
                "To measure another, name it in scoring=."
            )
        if metric in self.measurements:
            return self.measurements[metric]
        task_rows = [np.flatnonzero(self.task == task) for task in range(len(history))]

        def compute_task_metrics(scores: np.ndarray) -> list[float]:
            if np.isnan(scores).any():  # a stream's first labels had not yet arrived
                return [np.nan] * len(task_rows)
            return [
                compute_detection_metrics(self.y[rows], scores[rows], self.family[rows])[metric]
                for rows in task_rows
            ]

        matrix = np.array([compute_task_metrics(scores) for scores in history])
        return Measurements(
            self.metrics[metric], matrix, np.array(compute_task_metrics(np.zeros(len(self.y))))
        )

    def _compute_recalls(self, scores: np.ndarray) -> pd.Series:
        if self.scorers.is_intrusion:
            return compute_family_recalls(self.y, scores, self.family)
        return compute_mean_by_family(scores, self.family)

    def _get_score_history(self) -> np.ndarray:
        if len(self.score_history) < len(self.buffer_history):
            raise ValueError("Only the last task was scored. Pass track=True to evaluate_tasks.")
        return self.score_history
