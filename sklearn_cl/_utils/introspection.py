"""Inspection of a model that may be a bare estimator, a pipeline or a meta-estimator."""

from collections import Counter
from inspect import signature
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted


def _is_pipeline(model: Any) -> bool:
    return hasattr(model, "named_steps")  # importing Pipeline would slow down every command


def _unwrap_estimators(model: Any) -> list[Any]:
    """Return `model` and the estimators that it wraps, from outermost to innermost."""
    if _is_pipeline(model):
        inner = model[-1]
    elif hasattr(model, "best_estimator_"):
        inner = model.best_estimator_
    elif hasattr(model, "partial_fit"):  # an ensemble's `estimator` is only a template
        inner = getattr(model, "estimator_", getattr(model, "estimator", None))
    else:
        inner = None
    return [model] if inner is None else [model, *_unwrap_estimators(inner)]


def get_final_estimator(model: Any) -> Any:
    """Return the learner inside any pipelines and wrappers."""
    return _unwrap_estimators(model)[-1]


def get_last_step(model: Any) -> Any:
    """Return the last step of a possibly nested pipeline, or `model` if it is not a pipeline."""
    return get_last_step(model[-1]) if _is_pipeline(model) else model


def get_transformers(model: Any) -> list[Any]:
    """Return the steps before `get_last_step`, including those of nested pipelines."""
    if not _is_pipeline(model):
        return []
    transformers = [step for _, step in model.steps[:-1] if step not in (None, "passthrough")]
    return transformers + get_transformers(model[-1])


def get_subestimators(model: Any) -> list[Any]:
    """Return every estimator among the parameters of `model`, recursively."""
    return [value for value in model.get_params().values() if isinstance(value, BaseEstimator)]


def fit_and_transform(transformer: Any, X: Any, y: Any) -> Any:
    """Fit a transformer and return the training rows as ``Pipeline.fit`` would.

    ``fit_transform`` may cross-fit, as ``TargetEncoder``'s does. There, ``fit`` followed by
    ``transform`` leaks `y` into the rows.
    """
    if hasattr(transformer, "fit_transform"):
        return transformer.fit_transform(X, y)
    return transformer.fit(X, y).transform(X)


def apply_transformers(model: Any, X: Any) -> Any:
    """Return `X` transformed by the fitted steps before `get_last_step`."""
    for step in get_transformers(model):
        X = step.transform(X)
    return X


def get_nested_attribute(model: Any, name: str, default: Any = None) -> Any:
    """Return the attribute `name` of the outermost nested estimator where it is not None."""
    values = (getattr(estimator, name, None) for estimator in _unwrap_estimators(model))
    return next((value for value in values if value is not None), default)


def get_benign_label_param(model: Any) -> Any:
    """Return the parameter ``benign_label``, possibly None, or "auto" if no estimator has it."""
    estimators = (
        estimator for estimator in _unwrap_estimators(model) if hasattr(estimator, "benign_label")
    )
    return next((estimator.benign_label for estimator in estimators), "auto")


def get_reference_label(model: Any, default: Any = None) -> Any:
    """Return the label for which a fitted model's attack score is 1 - P(label)."""
    return get_nested_attribute(
        model, "benign_label_", get_nested_attribute(model, "_reference_label", default)
    )


def get_batch_size(model: Any) -> int:
    """Return the number of rows to accumulate before each call to ``partial_fit``."""
    batch_size = get_nested_attribute(model, "batch_size")
    return batch_size if isinstance(batch_size, int) and batch_size > 0 else 128


def has_parameter(model: Any, argument: str, method: str = "partial_fit") -> bool:
    """Return whether the final estimator's `method` accepts `argument`, such as ``family``."""
    function = getattr(get_final_estimator(model), method, None)
    return function is not None and argument in signature(function).parameters


def get_context_size(model: Any) -> int:
    """Return the number of preceding rows that a sequence detector needs for each score, or 0."""
    return (
        get_final_estimator(model).window - 1
        if has_parameter(model, "context", "score_samples")
        else 0
    )


def count_buffer_rows(model: Any) -> dict[str, int]:
    """Return the number of buffered rows by family, or an empty dict if there is no buffer yet."""
    get_contents, counts = get_nested_attribute(model, "buffer_contents"), Counter[str]()
    if get_contents is not None and get_nested_attribute(model, "buffer_") is not None:
        for row in get_contents().itertuples():
            counts[str(row.family)] += row.stored  # two labels may share a family name
    return dict(counts)


def is_fitted(model: Any) -> bool:
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True
