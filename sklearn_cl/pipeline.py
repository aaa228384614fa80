"""A scikit-learn pipeline that supports incremental learning."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.metaestimators import available_if

from ._utils.introspection import (
    apply_transformers,
    fit_and_transform,
    get_last_step,
    get_subestimators,
    get_transformers,
    is_fitted,
)
from ._utils.lifecycle import rollback_on_error
from ._utils.scoring import compute_attack_scores
from ._utils.validation import reject_positional_weights

__all__ = ["StreamPipeline", "make_stream_pipeline"]


def _make_last_step_check(method: str) -> Callable[[Pipeline], bool]:
    return lambda pipeline: hasattr(pipeline.steps[-1][1], method)


def _supports_row_prediction(pipeline: Pipeline) -> bool:
    methods = ("row_encoder", "row_predictor")
    return len(pipeline) == 2 and all(
        map(hasattr, pipeline.named_steps.values(), methods, strict=True)
    )


class StreamPipeline(Pipeline):
    """A :class:`~sklearn.pipeline.Pipeline` that also has ``partial_fit``.

    The transformers are fitted on the first chunk and then frozen, because updating them would
    invalidate the transformed rows in the learner's buffer. `FlowEncoder` is unaffected, as it
    encodes new categories without refitting. A call that raises leaves every step unchanged.

    Parameters
    ----------
    steps : list of (str, estimator)
        Transformers, then a classifier or outlier detector.
    transform_input, memory, verbose : optional
        As in scikit-learn. They apply to ``fit``.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn_cl.pipeline import StreamPipeline
    >>> model = StreamPipeline([("scale", StandardScaler()), ("learn", GaussianNB())])
    >>> model = model.partial_fit([[0], [2]], [0, 1], classes=[0, 1])
    >>> model.partial_fit([[-1], [9]], [0, 1])["scale"].mean_
    array([1.])
    """

    @reject_positional_weights
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        family: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Reset the pipeline, and fit every step on `X`.

        Parameters
        ----------
        X, y, family, sample_weight : array-like
            As in :meth:`partial_fit`.
        **params : dict
            As in :meth:`sklearn.pipeline.Pipeline.fit`.
        """
        prefix = "" if get_config()["enable_metadata_routing"] else f"{self.steps[-1][0]}__"
        for name, value in _drop_none_values(family=family, sample_weight=sample_weight).items():
            params[prefix + name] = value
        with self._rollback_on_error():
            return super().fit(X, y, **params)

    @available_if(_make_last_step_check("partial_fit"))
    @reject_positional_weights
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        classes: ArrayLike | None = None,
        family: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn one more chunk. The first also fits any transformer that is not fitted yet.

        Those transformers get ``fit_transform``, as in :meth:`fit`, so that one which cross-fits,
        such as ``TargetEncoder``, does not leak `y` to the last step.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows, in order of arrival. An empty chunk is a no-op.
        y : array-like of shape (n_samples,), default=None
            Labels.
        classes : array-like of shape (n_classes,), default=None
            Labels to expect, for the last step.
        family : array-like of shape (n_samples,), default=None
            Attack type of each row, for the last step.
        sample_weight : array-like of shape (n_samples,), default=None
            Weight of each row, for the last step.
        """
        if getattr(X, "shape", ())[:1] == (0,) and (y is None or not np.size(y)):
            return self  # flows.labelled() is empty for a chunk without labels
        learner = get_last_step(self)
        params = _drop_none_values(classes=classes, family=family, sample_weight=sample_weight)
        if is_fitted(learner):
            learner.partial_fit(apply_transformers(self, X), y, **params)
            return self
        with self._rollback_on_error():
            for step in get_transformers(self):
                X = step.transform(X) if is_fitted(step) else fit_and_transform(step, X, y)
            learner.partial_fit(X, y, **params)
        return self

    def attack_scores(self, X: ArrayLike, context: ArrayLike | None = None) -> np.ndarray:
        """Return each row's attack score, whether the last step is a classifier or a detector.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to score.
        context : array-like of shape (n_earlier, n_features), default=None
            The rows that precede `X`, for a sequence detector.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Higher is more suspicious. A classifier gives 1 - P(benign).
        """
        has_context = context is not None and np.shape(context)[0] > 0
        params = {"context": apply_transformers(self, context)} if has_context else {}
        return compute_attack_scores(get_last_step(self), apply_transformers(self, X), **params)

    @available_if(_supports_row_prediction)
    def row_predictor(self) -> Callable[[Mapping], np.ndarray]:
        """Return a fast ``predict_proba`` for one row as a dict, valid until the next update."""
        encode, predict = self.steps[0][1].row_encoder(), self.steps[1][1].row_predictor()
        return lambda row: predict(encode(row))

    @available_if(_make_last_step_check("end_task"))
    def end_task(self) -> Self:
        """Notify the last step of a task boundary."""
        self[-1].end_task()
        return self

    def _rollback_on_error(self) -> AbstractContextManager:
        return rollback_on_error(self, *get_subestimators(self))


def make_stream_pipeline(*steps: Any) -> StreamPipeline:
    """Build a `StreamPipeline`, naming each step after its class in lower case.

    Parameters
    ----------
    *steps : estimators
        Transformers, then a classifier or outlier detector.

    Returns
    -------
    pipeline : StreamPipeline
        A scikit-learn pipeline that also has ``partial_fit``.

    Examples
    --------
    >>> from sklearn.naive_bayes import BernoulliNB
    >>> from sklearn_cl.pipeline import make_stream_pipeline
    >>> from sklearn_cl.preprocessing import FlowEncoder
    >>> model = make_stream_pipeline(FlowEncoder(), BernoulliNB())
    >>> model = model.partial_fit([["http", 181], ["dns", 40]], [0, 0], classes=[0, 1])
    >>> model = model.partial_fit([["irc", 0], ["irc", None]], [1, 1])
    >>> model.predict([["irc", 0], ["http", 239]])
    array([1, 0])
    """
    return StreamPipeline(make_pipeline(*steps).steps)


def _drop_none_values(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}
