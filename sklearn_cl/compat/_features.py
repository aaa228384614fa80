"""Mapping of river's dicts and frames to the input columns of a scikit-learn model."""

import warnings
from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from functools import cached_property
from itertools import filterfalse
from operator import itemgetter
from typing import Any, Self

import numpy as np
import pandas as pd

from .._utils.fields import parse_field
from .._utils.formatting import format_list, get_natural_sort_key
from .._utils.state import declare_state
from ..exceptions import ColumnMismatchWarning
from ..preprocessing import CODE_BITS, is_norm_within_limit

# A row's values in column order, and its late features: those that have no column yet.
Row = tuple[Any, dict]

MIN_RESERVED_COLUMNS = 32  # columns reserved at once, since every expansion retrains the model
MAX_ADDED_INPUTS = 2048  # inputs that late features may add; bounds the model's width

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_BUILTIN_TYPES = frozenset({bool, int, float, str, bytes, type(None)})


@declare_state(
    "dtype",
    "takes_text",
    "columns",
    "keys",
    "n_added",
    blanks="fill_values",
    spare="reserved_indices",
    fixed_because="frozen_reason",
)
class FeatureMapping:
    """The mapping from feature keys to a model's columns. It also validates the values.

    Attributes
    ----------
    dtype : {"O", "f", "d"}
        The type of the values: any text or number, or finite numbers as float32 or float64.
    columns, keys, fill_values : list
        Each column's name in the model, its feature's key, and its value if the feature is absent.
    reserved_indices : list of int
        The indices of the unused columns that are reserved for late features.
    n_added : int
        The number of inputs added to the model since its first batch.
    frozen_reason : str or None
        The reason why late features are ignored, or None if they are accepted.
    """

    def __init__(self, columns: Sequence, dtype: str) -> None:
        self.dtype, self.takes_text = dtype, dtype == "O"
        self.columns, self.keys = list(columns), list(columns)
        self.fill_values: list = [None if self.takes_text else 0.0] * len(columns)
        self.reserved_indices: list[int] = []
        self.n_added = 0
        self.frozen_reason: str | None = None

    def read(self, x: dict) -> Row:
        """Convert a dict to a row, or raise ValueError if the model cannot accept it."""
        if len(x) == len(self.keys) > 1:
            try:
                return self._check_values(self._value_getter(x), self.keys), {}
            except KeyError:
                pass
        values = self._check_values(
            list(map(x.get, self.keys, self.fill_values, strict=True)), self.keys
        )
        late_features = self._find_late_features(x)
        if not late_features:
            return values, {}
        late_values = self._check_values([x[key] for key in late_features], late_features)
        return values, dict(
            zip(late_features, np.array(late_values, self.dtype).tolist(), strict=True)
        )

    def check_frame(self, frame: pd.DataFrame) -> tuple[np.ndarray, list]:
        """Validate a frame, and return its values and column names."""
        names = frame.columns.tolist()
        if not self.takes_text and all(dtype.kind in "biuf" for dtype in frame.dtypes):
            numbers = frame.to_numpy(np.float64, na_value=np.nan)
            if (np.abs(numbers) <= _FLOAT32_MAX).all():
                return numbers.astype(self.dtype, copy=False), names
        rows = [self._check_values(values, names) for values in frame.to_numpy(object).tolist()]
        return np.array(rows, self.dtype).reshape(frame.shape), names

    def read_many(self, values: np.ndarray, names: list) -> tuple[np.ndarray, list[dict]]:
        """Convert validated values, whose columns are called `names`, as `read` does a dict."""
        source_indices = {name: index for index, name in enumerate(names)}
        known_keys = list(source_indices.keys() & self._column_indices.keys())
        late_keys = self._find_late_features(names)
        known_values = values[:, [source_indices[key] for key in known_keys]]
        arranged = self.pad_columns(values[:, :0])
        arranged[:, [self._column_indices[key] for key in known_keys]] = known_values
        late_values = values[:, [source_indices[key] for key in late_keys]].tolist()
        return arranged, [dict(zip(late_keys, row, strict=True)) for row in late_values]

    def stack_rows(self, rows: Sequence[Row]) -> np.ndarray:
        """Stack the rows' values, including those of late features that now have a column."""
        all_values, all_late = zip(*rows, strict=True)
        if not any(all_late) and set(map(len, all_values)) == {len(self.keys)}:
            return np.array(all_values, self.dtype)
        stacked = self.pad_columns(np.empty((len(rows), 0)))
        for stacked_row, (values, late_features) in zip(stacked, rows, strict=True):
            stacked_row[: len(values)] = values
            for key in late_features.keys() & self._column_indices.keys():
                stacked_row[self._column_indices[key]] = late_features[key]
        return stacked

    def pad_columns(self, values: np.ndarray) -> np.ndarray:
        """Pad rows recorded with fewer columns, using `fill_values` for the newer columns."""
        padded: np.ndarray = np.tile(np.array(self.fill_values, self.dtype), (len(values), 1))
        padded[:, : values.shape[1]] = values
        return padded

    def to_model_input(self, values: np.ndarray) -> pd.DataFrame | np.ndarray:
        """Convert stacked values to the model's input type."""
        if self._column_names is None:
            return values
        return pd.DataFrame(values, columns=self._column_names, dtype=self.dtype, copy=False)

    def convert_frame_to_input(self, frame: pd.DataFrame) -> pd.DataFrame | np.ndarray:
        """Convert a frame to the model's input columns and type."""
        if not self.takes_text or not self.keys:
            return self.to_model_input(self.read_many(*self.check_frame(frame))[0])
        self._find_late_features(frame.columns)
        # The encoder validates the values itself, and is much faster if columns keep their dtypes.
        values = map(frame.reset_index(drop=True).get, self.keys, self.fill_values, strict=True)
        return pd.DataFrame(dict(zip(self.columns, values, strict=True)), index=range(len(frame)))

    def to_feature_dict(self, values: Any) -> dict:
        """Return one row's values by column name, as an encoder requires."""
        return dict(zip(self.columns, values, strict=True))

    def copy_with_late_features(self, rows: Sequence[Row]) -> Self:
        """Return a copy that also has columns for the late features of `rows`.

        Numeric features use reserved columns, which are added in bulk, since any new column
        requires retraining the model. Each text feature needs its own column.
        """
        items = [(key, value) for _, late_features in rows for key, value in late_features.items()]
        if not self.keys:
            return type(self)(sorted(dict(items), key=get_natural_sort_key), self.dtype)
        parsed_items = [
            (key, parse_field(value, key))
            for key, value in items
            if key not in self._column_indices
        ]
        text_keys = {key for key, parsed in parsed_items if isinstance(parsed, str)}
        numeric_keys = {
            key for key, parsed in parsed_items if key not in text_keys and not pd.isna(parsed)
        }

        expanded_features = deepcopy(self)
        for key in sorted(text_keys, key=get_natural_sort_key):
            expanded_features._add_column(key, None, n_inputs=1 + CODE_BITS)
        for key in sorted(numeric_keys, key=get_natural_sort_key):
            if not expanded_features.reserved_indices:
                expanded_features._reserve_columns()
            expanded_features.keys[expanded_features.reserved_indices.pop(0)] = key
        return expanded_features

    def _reserve_columns(self) -> None:
        n_available = max(MAX_ADDED_INPUTS - self.n_added, 1)
        for _ in range(min(max(MIN_RESERVED_COLUMNS, self.n_added), n_available)):
            self.reserved_indices.append(len(self.columns))
            self._add_column(f"late_feature_{len(self.columns)}", 0.0, n_inputs=1)

    def _add_column(self, name: Any, fill_value: float | None, n_inputs: int) -> None:
        self.n_added += n_inputs
        if self.n_added > MAX_ADDED_INPUTS:
            raise ValueError(f"late features may add at most {MAX_ADDED_INPUTS:,} inputs")
        self.columns.append(name)
        self.keys.append(name)
        self.fill_values.append(fill_value)

    def _find_late_features(self, names: Collection) -> list:
        late_features = list(filterfalse(self._column_indices.__contains__, names))
        # Once late features have columns, a valid row may consist of only another late feature.
        if len(late_features) == len(names) and (
            not late_features or (self.frozen_reason and not self.n_added)
        ):
            raise ValueError(
                "This row has none of the model's features. Pass a dict of feature names to values."
            )
        if late_features and self.frozen_reason:
            self.warn_ignored_features(late_features)
            return []
        return late_features

    def warn_ignored_features(self, late_features: Collection) -> None:
        """Warn that late features are ignored, with `frozen_reason`."""
        # Past the limit, new names may be unbounded, and naming them would defeat deduplication.
        description = (
            "further features"
            if self.n_added
            else f"feature {format_list(map(repr, late_features), 5)}"
        )
        warnings.warn(
            f"Ignoring {description}: {self.frozen_reason}.", ColumnMismatchWarning, stacklevel=2
        )

    def _check_values(self, values: Any, keys: list) -> Any:
        if self.takes_text:
            is_builtin = _BUILTIN_TYPES.issuperset(map(type, values))
            return values if is_builtin else list(map(_to_builtin_value, values, keys, strict=True))
        if not is_norm_within_limit(values, _FLOAT32_MAX):
            values = list(map(_to_finite_number, values, keys, strict=True))
        return np.fromiter(values, self.dtype, len(values))

    @cached_property
    def _column_indices(self) -> dict:
        return {key: index for index, key in enumerate(self.keys)}

    @cached_property
    def _value_getter(self) -> Callable[[dict], tuple]:
        return itemgetter(*self.keys)

    @cached_property
    def _column_names(self) -> pd.Index | None:
        is_named = self.takes_text or all(isinstance(name, str) for name in self.columns)
        return pd.Index(self.columns, dtype=object, tupleize_cols=False) if is_named else None

    def __getstate__(self) -> dict:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


def _to_builtin_value(value: Any, key: Any) -> Any:
    if type(value) in _BUILTIN_TYPES:
        return value
    return str.__str__(value) if isinstance(value, str) else parse_field(value, key)


def _to_finite_number(value: Any, key: Any) -> float:
    number = parse_field(value, key)
    if isinstance(number, str) or not abs(number) <= _FLOAT32_MAX:
        raise ValueError(
            f"Feature {key!r} is {value!r}, but this model takes finite numbers only. "
            "Wrap it as make_stream_pipeline(FlowEncoder(), model)."
        )
    return number
