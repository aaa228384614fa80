"""Inspection of first-party and third-party estimators for the evaluation protocols."""

from collections.abc import Iterable, Mapping
from typing import Any

from .._utils.introspection import (
    get_final_estimator,
    get_nested_attribute,
    has_parameter,
)


def check_supports_partial_fit(model: Any) -> None:
    if hasattr(model, "partial_fit"):
        return
    if get_nested_attribute(model, "partial_fit"):
        raise ValueError(
            "A scikit-learn Pipeline has no partial_fit. Build the pipeline with "
            "sklearn_cl.pipeline.make_stream_pipeline."
        )
    raise ValueError(
        f"{type(get_final_estimator(model)).__name__} has no partial_fit, so it cannot learn "
        "from a stream. Use an incremental estimator."
    )


def get_supported_fit_params(
    model: Any, method: str, family: Any, classes: Iterable = (0, 1)
) -> dict[str, Any]:
    """Return those of ``classes=`` and ``family=`` that `method` accepts."""
    params = {"classes": list(classes), "family": family}
    return {name: value for name, value in params.items() if has_parameter(model, name, method)}


def supports_unlabeled(model: Any) -> bool:
    return bool(get_nested_attribute(model, "learns_unlabelled"))


def assign_estimator_names(estimators: Mapping[str, Any] | Iterable[Any]) -> dict[str, Any]:
    """Name listed estimators after their final step's class, and number any duplicates."""
    if isinstance(estimators, Mapping):
        return dict(estimators)
    estimator_list = list(estimators)
    names = [type(get_final_estimator(estimator)).__name__ for estimator in estimator_list]
    unique_names = (
        f"{name}-{names[: index + 1].count(name)}" if names.count(name) > 1 else name
        for index, name in enumerate(names)
    )
    return dict(zip(unique_names, estimator_list, strict=True))
