"""Input validation, with error messages that name the remedy."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from numbers import Integral, Number
from typing import Any, cast

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from .labels import NO_LABEL

# Up to this row count, scikit-learn's validation costs at least as much as scoring.
FAST_PATH_MAX_ROWS = 4096
MAX_DENSIFIED_ELEMENTS = 2**30  # limit on densified sparse input: 4 GiB of float32
_ENCODER_HINT = "Add a FlowEncoder step: make_stream_pipeline(FlowEncoder(), estimator)."


class MatchedRows(np.ndarray):
    """A view of rows whose columns the caller has already matched to a fitted estimator's."""


def check_rows(estimator: BaseEstimator, X: ArrayLike, *, reset: bool) -> np.ndarray:
    """Return `X` as a dense, finite float32 array with the row shape seen during fit.

    The columns of a DataFrame, from any library, are matched by name.
    """
    with np.errstate(over="ignore"):
        rows = None if reset else _try_fast_conversion(estimator, X)
        if rows is None:
            rows = _convert_rows(estimator, X, reset)
    if reset:
        estimator.row_shape_ = rows.shape[1:]
    elif rows.shape[1:] != estimator.row_shape_:
        raise ValueError(
            f"X has rows of shape {rows.shape[1:]}, but this model learned from "
            f"{estimator.row_shape_}. Pass that shape, or call fit to reset the model."
        )
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0][:2]
        raise ValueError(
            "X contains NaN, infinity or a value too large for float32, first in "
            f"row {row}, column {column}. {_ENCODER_HINT}"
        )
    return rows


def check_prediction_input(estimator: BaseEstimator, X: ArrayLike) -> np.ndarray:
    """Check that `estimator` is fitted, and return `X` validated for prediction."""
    if not estimator.__sklearn_is_fitted__():  # tested first, because check_is_fitted is slow
        check_is_fitted(estimator)
    return check_rows(estimator, X, reset=False)


def _try_fast_conversion(estimator: BaseEstimator, X: Any) -> np.ndarray | None:
    """Return a small numeric `X` with the fitted columns as float32, or None for other input."""
    if type(X) is MatchedRows and X.size:
        return np.asarray(X, dtype=np.float32)
    if type(X) not in (np.ndarray, pd.DataFrame) or X.shape[1:] != estimator.row_shape_:
        return None
    names = X.columns.tolist() if isinstance(X, pd.DataFrame) else []
    if not 0 < len(X) <= FAST_PATH_MAX_ROWS or names != list(
        getattr(estimator, "feature_names_in_", [])
    ):
        return None
    rows = X.to_numpy() if isinstance(X, pd.DataFrame) else X
    return rows.astype(np.float32, copy=False) if rows.dtype.kind in "biuf" else None


def to_pandas(X: Any) -> Any:
    """Convert another library's DataFrame to pandas. Return any other input unchanged."""
    if isinstance(X, np.ndarray | pd.DataFrame):
        return X
    if type(X).__name__ == "RecordBatch":  # pyarrow's, which narwhals does not know
        return X.to_pandas()
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame.to_pandas() if isinstance(frame, nw.DataFrame) else X


def _convert_rows(estimator: BaseEstimator, X: Any, reset: bool) -> np.ndarray:
    X = to_pandas(X)
    if not reset and isinstance(X, pd.DataFrame):
        X = _reorder_columns(X, list(getattr(estimator, "feature_names_in_", [])))
    # This call handles only the feature names, so that each later failure gets its own remedy.
    validate_data(estimator, X, reset=reset, skip_check_array=True, ensure_2d=False)
    try:
        rows = check_array(
            X,
            dtype=np.float32,
            accept_sparse="csr",
            ensure_all_finite=False,
            allow_nd=True,
            estimator=estimator,
            input_name="X",
        )
    except ValueError as error:
        if _contains_text(X):
            raise ValueError(f"X contains text ({error}). {_ENCODER_HINT}") from None
        raise
    if reset:
        estimator.n_features_in_ = rows.shape[1]
    elif rows.shape[1] != getattr(estimator, "n_features_in_", rows.shape[1]):
        raise ValueError(
            f"X has {rows.shape[1]} features, but {type(estimator).__name__} is expecting "
            f"{estimator.n_features_in_} features as input. Pass the same columns, or call fit to "
            "reset the model."
        )
    return _to_dense(rows) if issparse(rows) else rows


def _contains_text(X: Any) -> bool:
    if isinstance(X, pd.DataFrame):
        X = X.select_dtypes(exclude="number")
    return any(isinstance(value, str | bytes) for value in np.asarray(X, dtype=object).flat)


def _reorder_columns(frame: pd.DataFrame, feature_names: list[str]) -> pd.DataFrame:
    """Reorder a permutation of `feature_names`. scikit-learn reports any other mismatch."""
    names = frame.columns.tolist()
    is_permuted = (
        names != feature_names
        and len(names) == len(feature_names)
        and set(names) == set(feature_names)
    )
    return frame[feature_names] if is_permuted else frame


def _to_dense(rows: Any) -> np.ndarray:
    n_rows, n_columns = rows.shape
    if n_rows * n_columns > MAX_DENSIFIED_ELEMENTS:
        raise ValueError(
            f"Sparse X is densified, and {n_rows:,} rows of {n_columns:,} columns exceed the limit "
            f"of {MAX_DENSIFIED_ELEMENTS:,} elements per call. Pass fewer rows at a time, or "
            "produce fewer columns, as OneHotEncoder(max_categories=100) and FlowEncoder do."
        )
    return rows.toarray()


def check_length(name: str, values: Any, n_rows: int) -> None:
    """Raise ValueError unless `values`, the argument `name`, has shape ``(n_rows,)``."""
    if np.shape(values) != (n_rows,):
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {n_rows} rows, but {name} has shape "
            f"{np.shape(values)}. Pass one value for each row."
        )


def check_labels(y: Any, n_rows: int) -> np.ndarray:
    """Return `y` as one class label for each row, all of one type."""
    if y is None:
        raise ValueError("Learning requires y to be passed, but the target y is None.")
    labels = y if type(y) is np.ndarray and y.ndim == 1 else column_or_1d(y, warn=True)
    check_length("y", labels, n_rows)
    if labels.dtype.kind not in "biuU":  # other dtypes can hold NaN or continuous values
        if pd.isna(labels).any():
            raise ValueError("Input y contains NaN or None. Mark rows without a label with -1.")
        unique_labels = pd.unique(labels)
        if len({isinstance(label, str) for label in unique_labels if label != NO_LABEL}) > 1:
            raise ValueError("y mixes text and numbers. Use one type of label.")
        if not any(isinstance(label, str) for label in unique_labels):
            with np.errstate(invalid="ignore"):
                check_classification_targets(labels)
    return labels


def check_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Return a finite, non-negative float32 weight for each row. None means 1 for all."""
    if sample_weight is None:
        return np.ones(n_rows, dtype=np.float32)
    try:
        with np.errstate(over="ignore"):
            weights = np.array(np.asarray(sample_weight), dtype=np.float32)
    except TypeError, ValueError:
        raise ValueError("sample_weight must be numeric. Pass attack names as family=.") from None
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    check_length("sample_weight", weights, n_rows)
    if not np.isfinite(weights).all():
        raise ValueError("sample_weight contains NaN, infinity or a value too large for float32.")
    if (weights < 0).any():
        raise ValueError("Negative values in data passed to sample_weight. Use 0 or more.")
    return weights


def reject_positional_weights[Method: Callable](method: Method) -> Method:
    """Decorate `method` to reject a numeric positional `family`, where scikit-learn has weights."""
    family_index = list(signature(method).parameters).index("family")

    @wraps(method)
    def call_with_check(*arguments: Any, **keywords: Any) -> Any:
        if len(arguments) > family_index and _is_numeric(arguments[family_index]):
            raise ValueError(
                "Numbers passed by position could be weights or families. "
                "Name the argument: sample_weight=... or family=..."
            )
        return method(*arguments, **keywords)

    return cast(Method, call_with_check)


def _is_numeric(values: Any) -> bool:
    non_null = pd.Series(np.asarray(values, dtype=object).ravel()).dropna()
    return len(non_null) > 0 and all(isinstance(value, Number) for value in non_null)


def check_layer_sizes(hidden_layer_sizes: Any) -> tuple[int, ...]:
    """Return `hidden_layer_sizes` as a tuple of ints. A scalar means one layer."""
    sizes = [hidden_layer_sizes] if isinstance(hidden_layer_sizes, Integral) else hidden_layer_sizes
    if not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise ValueError(
            "hidden_layer_sizes must be positive integers, such as (128, 64), "
            f"not {hidden_layer_sizes}."
        )
    return tuple(map(int, sizes))
