"""The river adapter for scikit-learn classifiers."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import cached_property
from itertools import compress
from numbers import Integral
from typing import Any

import numpy as np
from river import base
from river.utils import dataframe
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import unique_labels

from .. import learners
from .._utils.introspection import get_final_estimator, get_nested_attribute, has_parameter
from .._utils.labels import NO_LABEL, SkippedRowsReporter, contains_minus_one
from .._utils.state import declare_state
from .._utils.validation import check_weights
from ..exceptions import SkippedInputWarning
from ._adapter import Adapter, Example, to_pandas_frame, to_value_list
from ._history import Target

_SCALAR = (str, int, float, np.number, np.bool_)
_NO_LABEL = (NO_LABEL, str(NO_LABEL))


@declare_state(labels="_labels", caches=["_skipped_rows_reporter"])
class RiverClassifier(Adapter, base.Classifier):
    """A river classifier that trains a copy of a scikit-learn one. See `to_river`.

    Parameters
    ----------
    estimator : classifier
        A learner or stream pipeline with ``partial_fit`` and ``predict_proba``.
    classes : sequence, optional
        Every label that may occur, for estimators that require them in advance. If -1 is among
        them, it is a class.

    Attributes
    ----------
    estimator_ : classifier
        The copy that is trained. Call `flush` before using it.

    Examples
    --------
    >>> from sklearn_cl import ECBRSClassifier
    >>> model = RiverClassifier(ECBRSClassifier(random_state=0))
    >>> for size, label in [(300, "benign"), (9e6, "attack")] * 200:
    ...     model.learn_one({"bytes": size}, label)
    >>> model.predict_one({"bytes": 8e6})
    'attack'
    """

    def __init__(self, estimator: BaseEstimator, classes: Sequence | None = None) -> None:
        super().__init__(estimator)
        if not hasattr(estimator, "predict_proba"):
            raise ValueError(f"{estimator!r} has no predict_proba. Pass a classifier that does.")
        self.classes = classes
        # Every label seen so far, with its probability until its batch is learned.
        self._labels = dict.fromkeys(estimator.classes_.tolist() if self._fitted else (), 0.0)

    def learn_one(self, x: dict, y: Any, family: Any = None, *, w: float = 1.0) -> None:
        """Enqueue one row, and learn the batch if it is full.

        Parameters
        ----------
        x : dict
            Features by name.
        y : label
            The row's label, or -1 if it has none.
        family : str, optional
            Its attack type.
        w : float, default=1.0
            Its weight, which the estimator gets as ``sample_weight``.
        """
        row = self._read_row(x)
        if family is not None:
            self._check_family(family)
        if w != 1:
            (w,) = self._check_weights([w], 1)
        target = y, family, w
        if isinstance(y, _SCALAR) and y in self._labels:
            self._enqueue_row(row, target)
            return
        new_labels = self._check_new_labels([(row, target)])
        self._enqueue_row(row, target)
        self._labels |= new_labels

    def learn_many(self, X: Any, y: Any, family: Any = None, *, w: Any = 1.0) -> None:
        """Enqueue a frame's rows in order, like `learn_one`. One invalid row rejects them all.

        Parameters
        ----------
        X : data frame of shape (n_samples, n_features)
            From pandas, polars or pyarrow. The set of columns may differ between calls.
        y : array-like of shape (n_samples,)
            Labels, and -1 for rows that have none.
        family : array-like of shape (n_samples,), optional
            Attack types.
        w : float or array-like of shape (n_samples,), default=1.0
            Weights, which the estimator gets as ``sample_weight``.
        """
        values, names = self._features.check_frame(to_pandas_frame(X))
        labels = to_value_list("y", y, len(values))
        families = (
            [None] * len(values) if family is None else to_value_list("family", family, len(values))
        )
        for name in set(families) - {None}:
            self._check_family(name)
        targets = list(zip(labels, families, self._check_weights(w, len(values)), strict=True))

        index_by_new_label = {
            label: index for index, label in enumerate(labels) if label not in self._labels
        }
        indices = list(index_by_new_label.values())
        examples = zip(
            self._split_into_rows(values[indices], names),
            [targets[index] for index in indices],
            strict=True,
        )
        self._labels |= self._check_new_labels(list(examples))
        self._enqueue_rows(values, names, targets)

    def predict_proba_one(self, x: dict, **kwargs: Any) -> dict:
        """Return each label's probability; until a batch is learned, its frequency so far.

        Parameters
        ----------
        x : dict
            Features by name.
        **kwargs : dict
            Ignored. river passes ``family`` to predictions too.
        """
        values, _ = self._read_row(x)
        if not self._fitted:
            return self._compute_label_frequencies()
        classes, predict = self._row_predictor
        return self._labels | dict(zip(classes, predict(values).tolist()))  # noqa: B905

    def predict_one(self, x: dict, **kwargs: Any) -> Any:
        """Return the estimator's prediction, or None if no label has been given yet.

        The parameters are those of `predict_proba_one`.
        """
        if not self._fitted or self._predicts_most_probable:
            return super().predict_one(x)  # the argmax of predict_proba_one, which is faster
        values, _ = self._read_row(x)
        model, to_model_input = self._single_row_model
        return model.predict(to_model_input(values)).tolist()[0]

    def predict_proba_many(self, X: Any) -> Any:
        """Return `predict_proba_one` for each row, as a frame with a column for each label.

        Parameters
        ----------
        X : data frame of shape (n_samples, n_features)
            From pandas, polars or pyarrow. The result is of the same library.
        """
        X_model = self._features.convert_frame_to_input(to_pandas_frame(X))
        default_probabilities = self._labels if self._fitted else self._compute_label_frequencies()
        columns = {
            label: np.full(len(X_model), probability)
            for label, probability in default_probabilities.items()
        }
        if self._fitted and len(X_model):
            probabilities = self.estimator_.predict_proba(X_model).T
            columns |= zip(self.estimator_.classes_.tolist(), probabilities, strict=True)
        values = np.array(list(columns.values())).reshape(len(columns), len(X_model)).T
        return dataframe.to_native_frame(values, like=dataframe.into_frame(X), columns=[*columns])

    def predict_many(self, X: Any) -> Any:
        """Return `predict_one` for each row, as a series. `X` is as for `predict_proba_many`."""
        X_model = self._features.convert_frame_to_input(to_pandas_frame(X))
        if self._fitted and len(X_model):
            labels = self.estimator_.predict(X_model).tolist()
        else:
            frequencies = self._compute_label_frequencies()
            labels = [max(frequencies, key=frequencies.__getitem__, default=None)] * len(X_model)
        return dataframe.to_native_series(labels, name=None, like=dataframe.into_frame(X))

    def _compute_label_frequencies(self) -> dict:
        counts = Counter(y for _, (y, _, _) in self._pending if y in self._labels)
        return {label: count / counts.total() for label, count in counts.items()}

    @cached_property
    def _row_predictor(self) -> tuple[list, Callable[[Any], np.ndarray]]:
        """The learned labels, and the function from a row's values to their probabilities."""
        classes, features = self.estimator_.classes_.tolist(), self._features
        if not hasattr(self.estimator_, "row_predictor"):
            model, to_model_input = self._single_row_model
            return classes, lambda values: model.predict_proba(to_model_input(values))[0]
        predict = self.estimator_.row_predictor()
        if features.takes_text:
            return classes, lambda values: predict(features.to_feature_dict(values))
        return classes, predict

    @cached_property
    def _predicts_most_probable(self) -> bool:
        """Whether ``predict`` is known to return the most probable label, with no threshold."""
        threshold_params = ("false_alarm_rate", "backbone")  # either may imply a threshold
        has_threshold = any(
            get_nested_attribute(self.estimator, name) is not None for name in threshold_params
        )
        return hasattr(self.estimator, "row_predictor") and not has_threshold

    @cached_property
    def _supported_params(self) -> dict[str, bool]:
        return {name: has_parameter(self.estimator, name) for name in ("family", "sample_weight")}

    def _check_param_supported(self, parameter: str) -> None:
        if not self._supported_params[parameter]:
            name = type(get_final_estimator(self.estimator)).__name__
            raise ValueError(f"{name} takes no {parameter} parameter. Omit it.")

    def _check_family(self, family: Any) -> None:
        if not isinstance(family, str | Integral) and not _is_missing(family):
            raise ValueError(
                f"family is {family!r}. Pass the attack type's name or None, and a weight as w=."
            )
        self._check_param_supported("family")

    def _check_weights(self, w: Any, n_rows: int) -> list[float]:
        weights = check_weights(w, n_rows)
        if (weights != 1).any():
            self._check_param_supported("sample_weight")
        return weights.tolist()

    def _check_new_labels(self, examples: list[Example]) -> dict:
        """Raise for labels that the estimator cannot learn. Return the rest, as in `_labels`."""
        for _, (y, _, _) in examples:
            if not isinstance(y, _SCALAR) or _is_missing(y):
                raise ValueError(f"y is {y!r}. Pass a label, or -1 for a row that has none.")
        no_label = () if contains_minus_one(self.classes) else _NO_LABEL
        labels = [y for _, (y, _, _) in examples if y not in no_label]
        if not labels:
            return {}
        for y in labels:
            if self.classes is not None and y not in self.classes:
                raise ValueError(
                    f"y is {y!r}, which is not in classes={self.classes!r}. Add it there."
                )
        unique_labels(*([label] for label in [*labels, *self._labels]))
        if self._fitted:
            # Support for another label depends on the model. This is rare, so fit a copy.
            rows, targets = zip(*self._pending, *examples, strict=True)
            with warnings.catch_warnings(action="ignore", category=SkippedInputWarning):
                self._fit_batch(
                    deepcopy(self.estimator_),
                    self._convert_rows_to_input(rows),
                    targets,
                    is_trial=True,
                )
        return dict.fromkeys(labels, 0.0)

    def _fit_batch(
        self, model: BaseEstimator, X: Any, targets: Sequence[Target], *, is_trial: bool = False
    ) -> None:
        params: dict[str, Any] = {}
        if self.classes is not None:
            params["classes"] = self.classes
            # Third-party classifiers cannot skip unlabelled rows.
            is_labeled = np.array([y in self.classes for y, _, _ in targets])
            if not is_trial and not is_labeled.all():
                self._report_skipped_rows(~is_labeled, targets)
            X, targets = X[is_labeled], list(compress(targets, is_labeled))
        if not targets:
            return
        y, families, weights = zip(*targets, strict=True)
        if families.count(None) < len(families):
            params["family"] = np.array(families, dtype=object)
        if weights.count(1.0) < len(weights):
            params["sample_weight"] = np.array(weights)
        model.partial_fit(X, np.array(y), **params)

    def _report_skipped_rows(self, is_skipped: np.ndarray, targets: Sequence[Target]) -> None:
        if not hasattr(self, "_skipped_rows_reporter"):  # it is not saved
            self._skipped_rows_reporter = SkippedRowsReporter("list it in to_river's classes=")
        self._skipped_rows_reporter.report_rows(is_skipped, [family for _, family, _ in targets])

    @property
    def _multiclass(self) -> bool:
        return True

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict]:
        yield {"estimator": learners.ECBRSClassifier()}


def _is_missing(value: Any) -> bool:
    return isinstance(value, float | np.floating) and bool(np.isnan(value))
