"""Recorded predictions of an online model, in a form that scikit-learn's scorers accept."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if

from .._utils.families import is_missing_label


class BlockPrediction(NamedTuple):
    """The model's predictions for one block of rows."""

    predicted: np.ndarray
    classes: np.ndarray  # the model's classes_ at prediction time
    probabilities: np.ndarray | None


@dataclass(eq=False, repr=False)
class Predictions(ClassifierMixin, BaseEstimator):
    """A classifier that takes row indices, and returns the predictions recorded for those rows.

    `labels` and `predicted` hold indices into `classes_`, with -1 for a missing value.
    """

    classes_: np.ndarray
    labels: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray | None
    scores: np.ndarray
    is_detector: bool = False

    @classmethod
    def from_blocks(
        cls,
        blocks: list[BlockPrediction],
        y: np.ndarray,
        scores: np.ndarray,
        first_row: int,
        declared: tuple = (),
    ) -> Self:
        """Concatenate a stream's last blocks. `first_row` is the first scored by a fitted model."""
        observed_labels = pd.unique(y[~is_missing_label(y, declared)]).tolist()
        classes = sorted({*observed_labels, *(blocks[-1].classes.tolist() if blocks else ())})
        start = len(y) - sum(len(block.predicted) for block in blocks)
        predicted = np.full(len(y), -1)
        # While the model had only the labels 0 and 1, its attack scores determine the predictions.
        predicted[first_row:start] = _encode_labels(scores[first_row:start] > 0.5, classes)
        probabilities = None
        if blocks and blocks[0].probabilities is not None:
            probabilities = np.zeros((len(y), len(classes)))
        for block in blocks:
            rows = slice(start, start + len(block.predicted))
            predicted[rows] = _encode_labels(block.predicted, classes)
            if probabilities is not None:
                probabilities[rows, _encode_labels(block.classes, classes)] = block.probabilities
            start = rows.stop
        return cls(np.array(classes), _encode_labels(y, classes), predicted, probabilities, scores)

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"<Predictions for {len(self.rows):,} rows>"

    @property
    def rows(self) -> np.ndarray:
        """The indices of the rows that have both a label and a prediction."""
        return np.flatnonzero((self.labels >= 0) & (self.predicted >= 0))

    def get_true_labels(self) -> np.ndarray:
        return self.classes_[self.labels[self.rows]]

    def get_correct_mask(self) -> np.ndarray:
        return (self.predicted == self.labels) & (self.labels >= 0)

    def predict(self, rows: Any) -> np.ndarray:
        if (self.predicted[rows] < 0).any():
            raise ValueError("rows includes rows that arrived before the model was first fitted.")
        return self.classes_[self.predicted[rows]]

    @available_if(lambda self: self.probabilities is not None)
    def predict_proba(self, rows: Any) -> np.ndarray:
        assert self.probabilities is not None
        probabilities = self.probabilities[rows]
        return probabilities / probabilities.sum(axis=1, keepdims=True)  # undo float32 rounding

    def attack_scores(self, rows: Any) -> np.ndarray:
        return self.scores[rows]

    # Ranking scorers prefer this. As probabilities, a detector's large scores would saturate at 1.
    decision_function = available_if(lambda self: self.is_detector)(attack_scores)

    def make_persistence_baseline(self, delay: int, scores: np.ndarray) -> Self:
        """Return the predictions of a baseline that repeats the latest label, with its `scores`."""
        latest_indices = get_latest_labels(self.labels, delay).fillna(-1).astype(int)
        predicted = np.where(self.predicted >= 0, latest_indices, -1)
        one_hot = None
        if self.probabilities is not None:
            one_hot = (predicted[:, None] == np.arange(len(self.classes_))).astype(float)
        return replace(self, predicted=predicted, probabilities=one_hot, scores=scores)


def get_latest_labels(labels: np.ndarray, delay: int) -> pd.Series:
    """Return the latest label that arrived before each row, or NaN. Labels of -1 are skipped."""
    return pd.Series(labels).where(labels >= 0).ffill().shift(delay + 1)


def _encode_labels(labels: np.ndarray, classes: list) -> np.ndarray:
    index_by_label = {label: index for index, label in enumerate(classes)}
    return np.array([index_by_label.get(label, -1) for label in labels.tolist()], dtype=int)
