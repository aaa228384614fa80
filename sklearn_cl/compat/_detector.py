"""The river adapter for scikit-learn outlier detectors."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from river import base
from river.utils import dataframe
from sklearn.base import BaseEstimator

from .. import anomaly
from .._utils.introspection import get_context_size
from .._utils.labels import NO_LABEL
from .._utils.scoring import compute_attack_scores
from .._utils.state import declare_state
from ._adapter import Adapter, to_pandas_frame, to_value_list
from ._features import Row
from ._history import Target


@declare_state(n_earlier="_context_size", earlier="_context_rows")
class RiverAnomalyDetector(Adapter, base.AnomalyDetector):
    """A river anomaly detector that trains a copy of a scikit-learn one. See `to_river`.

    Parameters
    ----------
    estimator : outlier detector
        A detector or stream pipeline with ``partial_fit`` and ``score_samples``.

    Attributes
    ----------
    estimator_ : outlier detector
        The copy that is trained. Call `flush` before using it.

    Examples
    --------
    >>> from sklearn_cl.anomaly import REPEN
    >>> model = RiverAnomalyDetector(REPEN(random_state=0))
    >>> for i in range(600):
    ...     model.learn_one({"bytes": 300 + i % 50, "packets": 4 + i % 3})
    >>> normal, outlier = {"bytes": 320, "packets": 5}, {"bytes": 9e6, "packets": 1}
    >>> model.score_one(outlier) > model.score_one(normal)
    True
    """

    def __init__(self, estimator: BaseEstimator) -> None:
        super().__init__(estimator)
        self._context_size = get_context_size(estimator)
        self._context_rows: list[Row] = []

    def learn_one(self, x: dict, y: Any = None, family: Any = None) -> None:
        """Enqueue one row, and learn the batch if it is full.

        Parameters
        ----------
        x : dict
            Features by name.
        y : int, optional
            1 marks a known anomaly, and 0 a row known to be normal.
        family : str, optional
            Ignored, so that one stream can feed classifiers and detectors.
        """
        self._enqueue_row(self._read_row(x), _make_target(y))

    def learn_many(self, X: Any, y: Any = None) -> None:
        """Enqueue a frame's rows in order, like `learn_one`. One invalid row rejects them all.

        `X` is as for :meth:`RiverClassifier.learn_many`, and each `y` as for `learn_one`.
        """
        values, names = self._features.check_frame(to_pandas_frame(X))
        labels = [None] * len(values) if y is None else to_value_list("y", y, len(values))
        self._enqueue_rows(values, names, list(map(_make_target, labels)))

    def score_one(self, x: dict, **kwargs: Any) -> float:
        """Return the row's anomaly score: higher is more anomalous, and 0 until the first batch.

        The parameters are those of :meth:`RiverClassifier.predict_proba_one`.
        """
        row = self._read_row(x)
        if not self._fitted:
            return 0.0
        if self._context_rows:
            return self._compute_scores(self._convert_rows_to_input([row])).item()
        values, _ = row
        model, to_model_input = self._single_row_model
        return compute_attack_scores(model, to_model_input(values)).item()

    def score_many(self, X: Any) -> Any:
        """Return a series of scores, as `score_one` gives them. The rows form one sequence.

        `X` is as for :meth:`RiverClassifier.predict_proba_many`.
        """
        X_model = self._features.convert_frame_to_input(to_pandas_frame(X))
        scores = (
            self._compute_scores(X_model)
            if self._fitted and len(X_model)
            else np.zeros(len(X_model))
        )
        return dataframe.to_native_series(scores, name=None, like=dataframe.into_frame(X))

    def _compute_scores(self, X: Any) -> np.ndarray:
        context = (
            {"context": self._convert_rows_to_input(self._context_rows)}
            if self._context_rows
            else {}
        )
        return compute_attack_scores(self.estimator_, X, **context)

    def _enqueue_row(self, row: Row, target: Target) -> None:
        super()._enqueue_row(row, target)
        if self._context_size:
            self._context_rows = [*self._context_rows, row][-self._context_size :]

    def _fit_batch(self, model: BaseEstimator, X: Any, targets: Sequence[Target]) -> None:
        y = np.array([label for label, _, _ in targets])
        model.partial_fit(X, y if (y != NO_LABEL).any() else None)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict]:
        yield {"estimator": anomaly.REPEN()}


def _make_target(y: Any) -> Target:
    return (int(y) if y in (0, 1) else NO_LABEL), None, 1.0
