"""Handlers for estimators, which save none of scikit-learn's private state."""

import inspect
from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import BaseEstimator

from .._container import MemoryBudget
from .default import Handler, deserialize_state, serialize_state

# The attributes that set_output and set_*_request write. They are saved as calls to replay.
OUTPUT_ATTRIBUTE, REQUESTS_ATTRIBUTE = "_sklearn_output_config", "_metadata_request"
ROUTED_METHODS = ("fit", "partial_fit", "predict", "predict_proba", "score", "transform")
COLUMN_BYTES = 1024  # approximate size of a pandas column with one row


def get_handler(name: str, cls: type) -> Handler:
    if name.startswith("sklearn.") or name == "sklearn_cl.StreamPipeline":
        return Handler(_serialize_public_state, _deserialize_public_state)
    return Handler(_serialize_declared_state, _deserialize_declared_state)


def _serialize_declared_state(estimator: BaseEstimator) -> dict[str, Any]:
    state = serialize_state(estimator) or {}
    return {
        key: state[key] for key in state if key not in (OUTPUT_ATTRIBUTE, REQUESTS_ATTRIBUTE)
    } | _get_config_calls(estimator)


def _deserialize_declared_state(
    cls: type, state: dict[str, Any], budget: MemoryBudget
) -> BaseEstimator:
    calls = state.pop("@calls", {})
    return _finalize_estimator(deserialize_state(cls, state, budget), calls)


def _serialize_public_state(estimator: BaseEstimator) -> dict[str, Any]:
    # Defaults are omitted, so that the file still loads after scikit-learn removes a parameter.
    signature = inspect.signature(type(estimator)).parameters
    parameters = {
        name: value
        for name, value in estimator.get_params(deep=False).items()
        if repr(value) != repr(signature[name].default)
    }
    fitted = {name: value for name, value in vars(estimator).items() if _is_public_fitted(name)}
    state = {"parameters": parameters, "fitted": fitted} | _get_config_calls(estimator)
    return state | {"input_dtype": _get_input_dtype(estimator)} if fitted else state


def _deserialize_public_state(
    cls: type, state: dict[str, Any], budget: MemoryBudget
) -> BaseEstimator:
    estimator = cls(**state["parameters"])
    if state["fitted"]:
        _fit_on_dummy_data(estimator, state["fitted"], state["input_dtype"], budget)
    vars(estimator).update({k: v for k, v in state["fitted"].items() if _is_public_fitted(k)})
    return _finalize_estimator(estimator, state.get("@calls", {}))


def _is_public_fitted(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _get_config_calls(estimator: BaseEstimator) -> dict[str, Any]:
    calls = {}
    if output := getattr(estimator, OUTPUT_ATTRIBUTE, None):
        calls["set_output"] = dict(output)
    if routing := getattr(estimator, REQUESTS_ATTRIBUTE, None):
        requests = {method: dict(getattr(routing, method).requests) for method in ROUTED_METHODS}
        calls |= {
            f"set_{method}_request": aliases for method, aliases in requests.items() if aliases
        }
    return {"@calls": calls} if calls else {}


def _finalize_estimator(estimator: BaseEstimator, calls: dict[str, dict]) -> BaseEstimator:
    if hasattr(estimator, "steps") and getattr(estimator, "memory", None) is not None:
        raise ValueError("a pipeline's memory is a directory of pickles, so it must be set to None")
    with config_context(enable_metadata_routing=True):
        for call in ("set_output", *(f"set_{method}_request" for method in ROUTED_METHODS)):
            if call in calls:
                getattr(estimator, call)(**calls[call])
    return estimator


def _get_input_dtype(estimator: BaseEstimator) -> str | None:
    """Return the dtype that an imputer was fitted on, to which it casts its fill values."""
    if type(estimator).__name__ == "SimpleImputer":
        return getattr(estimator, "_fit_dtype", estimator.statistics_.dtype).name
    return None


def _fit_on_dummy_data(estimator: Any, fitted: dict, dtype: Any, budget: MemoryBudget) -> None:
    """Fit on dummy data, so that the installed scikit-learn recreates the private fitted state.

    Classes are matched by name, because importing them would slow the loading of other models.
    """
    if getattr(estimator, "average", False):
        raise ValueError("averaged SGD keeps its running weights in private state")
    class_name = type(estimator).__name__
    if class_name == "SimpleImputer":
        estimator.fit(np.ones((1, len(fitted["statistics_"])), np.dtype(dtype).type))
    elif class_name in ("OneHotEncoder", "OrdinalEncoder"):
        if estimator.min_frequency is not None or estimator.max_categories is not None:
            raise ValueError("an encoder keeps its infrequent categories in private state")
        columns = fitted["categories_"]
        n_rows = max(map(len, columns))
        budget.reserve(len(columns) * COLUMN_BYTES + n_rows * sum(c.itemsize for c in columns))
        table = {i: pd.Series(np.resize(c, n_rows), dtype=c.dtype) for i, c in enumerate(columns)}
        estimator.fit(pd.DataFrame(table))
    elif class_name == "ColumnTransformer":
        budget.reserve(fitted["n_features_in_"] * COLUMN_BYTES)
        row = np.ones((1, fitted["n_features_in_"]))
        original_params = estimator.get_params(deep=False)
        dropped_transformers = [
            (name, "drop", columns) for name, _, columns in fitted["transformers_"]
        ]
        # scikit-learn 1.8 records in fit whether the remainder is dropped, and relies on it later.
        remainder = "drop" if estimator.remainder == "drop" else "passthrough"
        dummy_transformer = type(estimator)(
            dropped_transformers[: len(estimator.transformers)], remainder=remainder
        )
        vars(estimator).update(dummy_transformer.get_params(deep=False))
        estimator.fit(pd.DataFrame(row, columns=fitted.get("feature_names_in_")))
        vars(estimator).update(original_params)
