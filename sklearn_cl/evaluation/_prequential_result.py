"""The result of a prequential (test-then-train) run."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .._utils.families import is_missing_label
from ._metrics import compute_alarm_threshold, compute_detection_metrics, flag_scores
from ._predictions import Predictions, get_latest_labels
from ._scorers import Scorers
from ._task_result import TaskResult

N_WINDOWS = 50  # equal windows of the stream; the resolution of the histories and drift marks


@dataclass(frozen=True, eq=False, repr=False)
class PrequentialResult:
    """The scores of a test-then-train run, and the metrics derived from them.

    Recall is measured at one `threshold` for the whole run: the one that flags 1% of its benign
    rows. Unlabelled rows, and rows before `first_scored`, are excluded from all metrics. For
    non-intrusion data, each class counts as a family, and its recall is the fraction of its rows
    that were predicted correctly.

    Parameters
    ----------
    estimator : estimator
        The clone that learned the stream.
    scores : ndarray of shape (n_rows,)
        The attack score of each row before it was learned. For non-intrusion data, 1 where the
        prediction was correct and 0 elsewhere.
    y : ndarray of shape (n_rows,)
        1 for an attack, 0 for benign traffic, -1 where there is no label. For non-intrusion data,
        the original labels.
    family : Categorical of shape (n_rows,)
        The attack type of each row.
    first_scored : int
        The index of the first row that is evaluated. Earlier rows arrived before anything was
        learned, and river's loop skips them too. Their score is 0.5, or 0 from an outlier detector.
    delay : int
        The label delay, in rows.
    n_labels : int
        The number of labels that the estimator received.
    seconds : float
        Time spent encoding, scoring and learning.
    buffer_history : DataFrame of shape (n_checkpoints, n_families)
        The number of buffered rows per family over the stream. No columns if there is no buffer.
    scorers : Scorers
        The metrics of the run. Its ``chosen`` is the default metric of `matrix` and `transfer`.
    predictions : Predictions or None
        The input of the scikit-learn scorers, if there are any. Its ``predict(rows)`` returns the
        label predicted for each of those rows before it was learned.
    by_period : TaskResult or None
        With ``track=True``, the result of evaluating each period of the stream as a task.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_cl.evaluation import prequential
    >>> X = np.random.default_rng(0).normal(size=(2000, 3))
    >>> result = prequential(GaussianNB(), X, np.where(X[:, 0] > 1, "scan", "benign"))
    >>> result.metrics["roc_auc"] > result.baseline_metrics["roc_auc"]
    True
    """

    estimator: Any
    scores: np.ndarray
    y: np.ndarray
    family: pd.Categorical
    first_scored: int
    delay: int
    n_labels: int
    seconds: float
    buffer_history: pd.DataFrame
    scorers: Scorers
    predictions: Predictions | None
    by_period: TaskResult | None = None

    def __repr__(self) -> str:
        metrics_text = ", ".join(f"{name} {value:.4f}" for name, value in self.metrics.items())
        return f"<PrequentialResult: {len(self.y):,} rows, {metrics_text}>"

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The scorers' values and, for intrusion data, :func:`detection_metrics`."""
        return self._compute_metrics(self.scores, self.predictions)

    @cached_property
    def baseline_metrics(self) -> dict[str, float]:
        """The same metrics for a baseline that repeats the latest label, under the same delay.

        The baseline receives every label, regardless of the label budget.
        """
        scores = get_latest_labels(self._binary_labels, self.delay).fillna(0.5).to_numpy()
        baseline = self.predictions and self.predictions.make_persistence_baseline(
            self.delay, scores
        )
        return self._compute_metrics(scores, baseline)

    @cached_property
    def threshold(self) -> float:
        """A row that scores above this is flagged."""
        return (
            compute_alarm_threshold(self.scores[self._evaluated_labels == 0])
            if self.scorers.is_intrusion
            else 0.5
        )

    def matrix(self, metric: str | None = None) -> pd.DataFrame:
        """Evaluate each period's rows after each period, as :meth:`TaskResult.matrix` does."""
        return self._get_period_result().matrix(metric)

    def transfer(self, metric: str | None = None) -> dict[str, float]:
        """Return forgetting and transfer between periods, as :meth:`TaskResult.transfer` does."""
        return self._get_period_result().transfer(metric)

    @property
    def families(self) -> pd.DataFrame:
        """One row per attack family, in order of appearance.

        The columns are ``first_row``, ``rows``, ``recall`` and ``missed_before_caught``: the number
        of the family's rows before its first flagged one, or NA if none was flagged.
        """
        attacks = self._build_flag_table(1)
        attacks["index"] = attacks.groupby("family").cumcount().where(attacks["flagged"] == 1)
        table = attacks.groupby("family").agg(
            first_row=("row", "min"),
            rows=("row", "size"),
            recall=("flagged", "mean"),
            missed_before_caught=("index", "min"),
        )
        table.index = table.index.astype(str)
        return table.astype({"missed_before_caught": "Int64"}).sort_values("first_row")

    @property
    def recall_history(self) -> pd.DataFrame:
        """Each family's recall in 50 equal windows, indexed by end row; NaN where it is absent."""
        recall = self._build_flag_table(1).groupby(["window", "family"])["flagged"].mean().unstack()
        return recall.reindex(index=self._window_ends, columns=self.families.index)

    @property
    def false_alarm_history(self) -> pd.Series:
        """The fraction of benign rows that were flagged, in the windows of `recall_history`."""
        rates = self._build_flag_table(0).groupby("window")["flagged"].mean()
        return rates.reindex(self._window_ends).rename("false_alarms")

    def drift_marks(self, detector: Any = None) -> np.ndarray:
        """Find the rows at which the error rate rose or fell.

        Parameters
        ----------
        detector : river drift detector, default=None
            A clone of it receives 1 for each miss or false alarm and 0 for each other row.
            The default is ``river.drift.ADWIN()``.

        Returns
        -------
        ndarray of int
            The indices of the rows at which drift was detected. One change often triggers the
            detector repeatedly, so only the first detection in each of the 50 windows is kept.
        """
        from river.drift import ADWIN

        detector = ADWIN() if detector is None else detector.clone()
        rows = np.flatnonzero(self._evaluated_labels >= 0)
        errors = (self.scores[rows] > self.threshold) != self._evaluated_labels[rows]
        drift_indices = []
        for index, is_error in enumerate(errors.tolist()):
            detector.update(is_error)
            if detector.drift_detected:
                drift_indices.append(index)
        marks = rows[drift_indices]
        return marks[np.unique(self._get_window_end(marks), return_index=True)[1]]

    def _compute_metrics(
        self, scores: np.ndarray, predictions: Predictions | None
    ) -> dict[str, float]:
        metrics = (
            compute_detection_metrics(self._evaluated_labels, scores, self.family)
            if self.scorers.is_intrusion
            else {}
        )
        if predictions is None:
            return metrics
        rows, family = predictions.rows, np.asarray(self.family)[predictions.rows]
        return metrics | self.scorers.compute_scores(
            predictions, rows, predictions.get_true_labels(), family
        )

    def _get_period_result(self) -> TaskResult:
        if self.by_period is None:
            raise ValueError("Earlier rows were not rescored. Pass track=True to prequential.")
        return self.by_period

    @cached_property
    def _binary_labels(self) -> np.ndarray:
        """1 for a row of a family, 0 for a benign row, and -1 for one without a label."""
        if self.scorers.is_intrusion:
            return self.y
        return np.where(is_missing_label(self.y, self.scorers.classes), -1, 1)

    @cached_property
    def _evaluated_labels(self) -> np.ndarray:
        return np.where(np.arange(len(self.y)) < self.first_scored, -1, self._binary_labels)

    @property
    def _window_ends(self) -> pd.Index:
        ends = np.linspace(0, len(self.y), min(N_WINDOWS, len(self.y)) + 1)[1:]
        return pd.Index(ends.round().astype(int), name="rows")

    def _get_window_end(self, rows: np.ndarray) -> np.ndarray:
        ends = self._window_ends.to_numpy()
        return ends[ends.searchsorted(rows, side="right")]

    def _build_flag_table(self, label: int) -> pd.DataFrame:
        rows = np.flatnonzero(self._evaluated_labels == label)
        return pd.DataFrame(
            {
                "row": rows,
                "window": self._get_window_end(rows),
                "family": self.family[rows],
                "flagged": flag_scores(self.scores[rows], self.threshold),
            }
        )
