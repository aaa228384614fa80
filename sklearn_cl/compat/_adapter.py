"""The base of the river adapters: mini-batching, and input expansion for late features."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from river import base
from sklearn.base import BaseEstimator, clone

from .._utils.introspection import (
    get_batch_size,
    get_last_step,
    get_subestimators,
    get_transformers,
    is_fitted,
)
from .._utils.params import make_rng
from .._utils.seeds import fill_missing_seeds
from .._utils.state import declare_state
from .._utils.validation import MatchedRows, check_length, to_pandas
from ._features import FeatureMapping, Row
from ._history import Target, TrainingHistory

Example = tuple[Row, Target]


@declare_state(
    "estimator_",
    fitted="_fitted",
    batch_size="_batch_size",
    features="_features",
    history="_history",
    pending="_pending",
    caches=["_last_read"],
)
class Adapter(base.Estimator):
    """Trains a copy of a scikit-learn estimator on mini-batches of validated rows."""

    _last_read: tuple[dict, Row] | None = None

    def __init__(self, estimator: BaseEstimator) -> None:
        if not hasattr(estimator, "partial_fit"):
            raise ValueError(
                f"{type(estimator).__name__} has no partial_fit. Pass an incremental estimator, "
                "and build pipelines with make_stream_pipeline."
            )
        self.estimator = estimator
        self.estimator_ = deepcopy(estimator)
        self._fitted = is_fitted(estimator)
        self._batch_size = get_batch_size(estimator)
        self._features = make_feature_mapping(estimator)
        self._history = TrainingHistory()
        self._pending: list[Example] = []
        if not self._fitted:  # river expects a copy to learn as the original does
            fill_missing_seeds(self.estimator_, lambda: make_rng(None).integers(2**32))

    def flush(self) -> None:
        """Learn the pending rows, even if they do not fill a batch."""
        self._drop_caches(vars(self))  # the caller may be about to change `estimator_`
        if not self._pending:
            return
        examples, self._pending = self._pending, []
        rows, targets = zip(*examples, strict=True)
        try:
            if any(late_features for _, late_features in rows):
                self._expand_inputs(rows)
            values = self._features.stack_rows(rows)
            self._fit_batch(self.estimator_, self._to_model_input(values), targets)
        except Exception:
            self._pending = examples
            raise
        finally:  # also after Ctrl-C, which may come when the model has already changed
            self._fitted = self._fitted or is_fitted(self.estimator_)
            self._drop_caches(vars(self))
        if not self._features.frozen_reason:
            self._history.add_batch(values, targets)

    def clone(self, new_params: dict | None = None, include_attributes: bool = False) -> Self:
        """Return a new adapter without this one's learned state, for river's model selection.

        Parameters
        ----------
        new_params : dict, optional
            Parameters to change. Under "estimator", a dict changes the estimator's own:
            ``{"estimator": {"gamma": 0.1}}``. Within a pipeline or wrapper an unqualified name
            suffices if only one component has it. Otherwise nest the dicts, or write
            ``step__name``.
        include_attributes : bool, default=False
            Whether to copy the learned state too.
        """
        new_params = dict(new_params or {})
        if isinstance(changes := new_params.get("estimator"), dict):
            estimator = deepcopy(self.estimator)
            new_params["estimator"] = estimator.set_params(**_flatten_params(estimator, changes))
        return super().clone(new_params, include_attributes)

    @abstractmethod
    def _fit_batch(self, model: BaseEstimator, X: Any, targets: Sequence[Target]) -> None: ...

    def _read_row(self, x: dict) -> Row:
        last_read = self._last_read  # read once, since another thread may replace it
        try:  # river predicts a row, then learns the same one
            if last_read and x == last_read[0]:
                return last_read[1]
        except TypeError, ValueError:  # pd.NA and arrays cannot be compared
            pass
        row = self._features.read(x)
        self._last_read = dict(x), row
        return row

    def _to_model_input(self, values: np.ndarray) -> Any:
        if (
            self._fitted and self._features.dtype == "f"
        ):  # a fitted first-party model needs no names
            return values.view(MatchedRows)
        return self._features.to_model_input(values)

    def _convert_rows_to_input(self, rows: Sequence[Row]) -> Any:
        return self._to_model_input(self._features.stack_rows(rows))

    @cached_property
    def _single_row_model(self) -> tuple[BaseEstimator, Callable[[Any], Any]]:
        """The model that predicts a single row, and the function from the row's values to its X."""
        model, features = self.estimator_, self._features
        steps = get_transformers(model)
        if len(steps) != 1 or not hasattr(steps[0], "row_encoder"):
            return model, lambda values: self._convert_rows_to_input([(values, {})])
        encode = steps[0].row_encoder()  # ten times as fast as a frame of one row
        return get_last_step(model), lambda values: encode(features.to_feature_dict(values))[None]

    def _split_into_rows(self, values: np.ndarray, names: list) -> list[Row]:
        return list(zip(*self._features.read_many(values, names), strict=True))

    def _enqueue_row(self, row: Row, target: Target) -> None:
        self._pending.append((row, target))
        if len(self._pending) >= self._batch_size:
            try:
                self.flush()
            except Exception:
                self._pending.pop()
                raise

    def _enqueue_rows(self, values: np.ndarray, names: list, targets: Sequence[Target]) -> None:
        # One batch at a time, since each batch may assign columns to late features.
        for start in range(0, len(values), self._batch_size):
            batch = slice(start, start + self._batch_size)
            for row, target in zip(
                self._split_into_rows(values[batch], names), targets[batch], strict=True
            ):
                self._enqueue_row(row, target)

    def _expand_inputs(self, rows: Sequence[Row]) -> None:
        """Assign columns to the rows' late features, or warn that they are ignored."""
        features = self._features
        if features.frozen_reason:
            return
        try:
            expanded_features = features.copy_with_late_features(rows)
            if len(expanded_features.columns) > len(features.columns) > 0:
                self._refit_from_history(expanded_features)
            self._features = expanded_features
        except ValueError as error:
            features.frozen_reason = f"the model cannot take more columns ({error})"
            features.warn_ignored_features(
                {key: None for _, late_features in rows for key in late_features}
            )
            self._history = TrainingHistory()

    def _refit_from_history(self, expanded_features: FeatureMapping) -> None:
        """Replace the estimator with a clone trained on the history with the expanded columns."""
        estimator, history = clone(self.estimator_), TrainingHistory()
        for values, targets in self._history.iter_chunks(expanded_features, self.estimator_):
            self._fit_batch(estimator, expanded_features.to_model_input(values), targets)
            history.add_batch(values, targets)
        self.estimator_, self._history, self._fitted = estimator, history, is_fitted(estimator)

    @staticmethod
    def _drop_caches(attributes: dict) -> dict:
        for name in ("_last_read", "_single_row_model", "_row_predictor"):
            attributes.pop(name, None)
        return attributes

    def __getstate__(self) -> dict:
        return self._drop_caches(dict(vars(self)))


def to_pandas_frame(X: Any) -> pd.DataFrame:
    """Return any library's data frame as a pandas one."""
    frame = to_pandas(X)
    if not isinstance(frame, pd.DataFrame):
        raise ValueError(f"X must be a data frame, not {type(X).__name__}.")
    if not frame.columns.is_unique:
        raise ValueError("X has duplicate column names. Make them unique.")
    return frame


def to_value_list(name: str, values: Any, n_rows: int) -> list:
    """Convert a series of any library, an array or a list to one Python scalar per row."""
    array = np.array(values, dtype=object) if isinstance(values, list) else np.asarray(values)
    check_length(name, array, n_rows)
    return array.tolist()


def make_feature_mapping(estimator: BaseEstimator) -> FeatureMapping:
    """Return the feature mapping of a fitted estimator, or an empty one if it is unfitted."""
    encoders = [
        component for component in get_subestimators(estimator) if hasattr(component, "row_encoder")
    ]
    number_type = "f" if hasattr(estimator, "row_predictor") else "d"  # first-party: float32
    dtype = "O" if encoders else number_type
    if not is_fitted(estimator):
        return FeatureMapping([], dtype)
    columns = getattr(estimator, "feature_names_in_", None)
    if columns is None:  # an encoder also records names that are not strings
        indices = range(estimator.n_features_in_)
        columns = getattr(encoders[0], "columns_", indices) if encoders else indices
    features = FeatureMapping(columns, dtype)
    features.frozen_reason = "the estimator was fitted without it, on rows that are not at hand"
    return features


def _flatten_params(estimator: BaseEstimator, changes: dict) -> dict:
    """Turn river's nested dict of parameters into scikit-learn's ``step__name`` form."""
    params = estimator.get_params()
    flat_params: dict[str, Any] = {}
    for name, value in changes.items():
        nested_names = [full_name for full_name in params if full_name.endswith(f"__{name}")]
        if name not in params and len(nested_names) > 1:
            raise ValueError(
                f"Several components have the parameter {name!r}. Pass one of {nested_names}."
            )
        full_name = nested_names[0] if name not in params and nested_names else name
        if isinstance(value, dict) and hasattr(params.get(full_name), "get_params"):
            flat_params |= {
                f"{full_name}__{k}": v for k, v in _flatten_params(params[full_name], value).items()
            }
        else:
            flat_params[full_name] = value
    return flat_params
