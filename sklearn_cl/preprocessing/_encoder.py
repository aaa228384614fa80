"""The encoder of raw flow columns."""

import struct
import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from .._utils.formatting import format_list, get_natural_sort_key
from .._utils.state import declare_state
from .._utils.validation import to_pandas
from ..exceptions import ColumnMismatchWarning
from ._field_encoding import (
    CODE_BITS,
    MAX_MAGNITUDE,
    PARSER_VERSION,
    ParsedColumn,
    is_norm_within_limit,
    make_finite,
    make_finite_scalar,
    parse_column,
    parse_number_and_code,
    unpack_code_bits,
)

_ROWWISE_MAX_ROWS = 128  # up to this row count, a row loop is faster than pandas' column overhead
_BLOCK_ROWS = 2048  # rows per transpose, which is several times faster within the CPU cache
_NO_BITS = bytes(4 * CODE_BITS)
_EMPTY_COLUMN_MIN_ROWS = 50  # in fewer rows, an often missing value may be absent by chance


class MissingColumn(NamedTuple):
    """Why a column lacks values, and in which rows."""

    reason: str  # "blank" or "text"
    rows: np.ndarray  # mask of the rows without a usable value


@declare_state(
    "n_features_in_",
    "feature_names_in_",
    "is_text_",
    "source_columns_",
    "filled_share_",
    names="_names",
    vocabulary="_parser_version",
)
class FlowEncoder(TransformerMixin, BaseEstimator):
    """Encode raw flow columns as dense, finite float32 of a fixed width.

    The first chunk fixes the columns, and which of them may hold text. From then on a row's
    encoding depends on that row alone, so it never changes and leaks nothing from later rows.
    Named columns are sorted by name, so their order in a file does not matter.

    Each input column gives one output column with its number, unscaled. Where there is no number
    it holds -2.5, and values beyond ±1e15, infinities included, are clipped. Fields are parsed as
    by `read_flows`, whether they are in a frame or a dict. Booleans and numbers written as
    text (``"80"``, ``"0x0303"``, ``"2.1 M"``, ``"T"``) are numbers. Blanks and markers like
    ``"-"``, ``"?"`` and ``"N/A"`` are missing. ``"TCP"`` is ``"tcp"``, except in unnamed columns
    and where case carries meaning, as in Zeek's ``history``.

    Each text column adds 20 columns of 0 or 1/8, after all the numbers: a hash of the text, or
    zeros where there is none. A text column is one that is categorical, holds any text in the
    first chunk, or is empty there. Text in any other column counts as missing, with a warning.
    About one pair of strings in a million collides, and hashes do not preserve similarity, so
    exclude identifiers such as addresses.

    Attributes
    ----------
    n_features_in_ : int
        Number of input columns.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if all are strings. Data frames of any library (pandas, polars, pyarrow) are
        matched by name, and arrays by position.
    columns_ : list
        Their names of any type, or their positions after fitting on an array.
    is_text_ : ndarray of bool of shape (n_features,)
        Which input columns are text columns.
    filled_share_ : ndarray of shape (n_features,)
        For each input column, the fraction of the first chunk's rows that had a value.
    source_columns_ : ndarray of int of shape (n_features_out,)
        For each output column, the index of its input column.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_cl.preprocessing import FlowEncoder
    >>> monday = pd.DataFrame({"bytes": [181, 239], "service": ["http", "dns"]})
    >>> tuesday = pd.DataFrame({"service": ["irc", "http"], "bytes": [None, -1]})
    >>> encoder = FlowEncoder().fit(monday)
    >>> encoder.transform(monday).shape, encoder.transform(tuesday).shape
    ((2, 22), (2, 22))
    >>> encoder.transform(tuesday)[:, 0]
    array([-2.5, -1. ], dtype=float32)
    """

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Determine the columns and their types.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The first chunk.
        y : None
            Ignored.

        Returns
        -------
        self : FlowEncoder
            The fitted encoder.
        """
        table = _check_table(X)
        names = table.columns.tolist() if isinstance(table, pd.DataFrame) else None
        is_text, filled_fractions = [], []
        for key, series in pd.DataFrame(table).items():
            column = parse_column(series, key, PARSER_VERSION)
            n_numbers = np.count_nonzero(column.has_number())
            n_texts = np.count_nonzero(column.has_text())
            is_text.append(n_texts > 0 or n_numbers == 0 or series.dtype == "category")
            filled_fractions.append((n_numbers + n_texts) / len(table))

        self._names, self._parser_version = names, PARSER_VERSION
        self.is_text_, self.filled_share_ = np.array(is_text), np.array(filled_fractions)
        self.n_features_in_ = len(is_text)
        if names and all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        keys = self.columns_
        order = np.array(
            sorted(range(len(keys)), key=lambda index: get_natural_sort_key(keys[index]))
        )
        self.source_columns_ = np.r_[order, order[self.is_text_[order]].repeat(CODE_BITS)]
        return self

    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit on the first chunk, and check that later ones have its columns.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            A chunk of the stream.
        y : None
            Ignored.

        Returns
        -------
        self : FlowEncoder
            The fitted encoder.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X)
        self._match_columns(X)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Encode rows.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Rows with the columns of the first chunk. Additional named columns are ignored, with
            a warning.

        Returns
        -------
        encoded : ndarray of float32 of shape (n_samples, n_features_out)
            The numbers, then the codes of the text columns.
        """
        return self.encode_rows(X)

    def encode_rows(self, X: ArrayLike, *, warn_on_text: bool = True) -> np.ndarray:
        """Encode rows like `transform`, optionally without the warning about text.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Rows, as for `transform`.
        warn_on_text : bool, default=True
            Whether text in a numeric column issues a ColumnMismatchWarning. Such text is encoded
            as missing either way. Unlike a warning filter, this option is thread-safe.

        Returns
        -------
        encoded : ndarray of float32 of shape (n_samples, n_features_out)
            The encoded rows, as an array regardless of `set_output`.
        """
        table = self._match_columns(X)
        if isinstance(table, np.ndarray) and table.dtype.kind in "biuf" and not self.is_text_.any():
            with np.errstate(over="ignore"):
                return make_finite(
                    table.astype(np.float32, copy=False).take(self._sorted_indices, axis=1)
                )
        if len(table) <= _ROWWISE_MAX_ROWS:
            fields = table.to_numpy(object) if isinstance(table, pd.DataFrame) else table
            rows = fields[:, self._sorted_indices].tolist()
            return np.array(list(map(self._make_field_list_encoder(warn_on_text), rows)))
        return self._encode_columns(self._parse_columns(table), len(table), warn_on_text)

    def lost_columns(self, X: ArrayLike) -> dict[Any, MissingColumn]:
        """Find the columns that had values in the first chunk, and lack them in these rows.

        A column counts as lost if it was never blank in the first chunk and is unusable in over 5%
        of these rows, or if it was at least half filled and is unusable in all of 50 or more rows.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Rows, as for `transform`.

        Returns
        -------
        lost : dict
            For each lost column's name, a pair of ``reason`` and ``rows``. The reason is "blank",
            or "text" for text in a numeric column. ``rows`` is a mask of the affected rows.

        Examples
        --------
        >>> encoder = FlowEncoder().fit(pd.DataFrame({"bytes": [181, 239], "port": [80, 53]}))
        >>> encoder.lost_columns(pd.DataFrame({"bytes": [7, 9], "port": ["http", 53]}))
        {'port': MissingColumn(reason='text', rows=array([ True, False]))}
        """
        columns, missing_columns = self._parse_columns(self._match_columns(X)), {}
        for index, (key, column) in enumerate(zip(self.columns_, columns, strict=True)):
            is_unusable, has_text = ~column.has_number(), column.has_text()
            if self.is_text_[index]:
                is_unusable &= ~has_text
            filled_fraction = self.filled_share_[index]
            has_missing_values = (
                filled_fraction == 1 and np.count_nonzero(is_unusable) > len(is_unusable) / 20
            )
            is_empty = (
                filled_fraction >= 0.5
                and len(is_unusable) >= _EMPTY_COLUMN_MIN_ROWS
                and is_unusable.all()
            )
            if has_missing_values or is_empty:
                missing_columns[key] = MissingColumn(
                    "text" if has_text[is_unusable].any() else "blank", is_unusable
                )
        return missing_columns

    def row_encoder(self) -> Callable[[Mapping], np.ndarray]:
        """Return a function that encodes one dict in a few microseconds.

        Returns
        -------
        encode : callable
            Maps ``{column: value}`` to the row that `transform` would give. An absent key is a
            missing value, and unknown keys are ignored. After fitting on an array, the keys are
            the columns' positions.
        """
        check_is_fitted(self)
        keys, encode = self._sorted_keys, self._make_field_list_encoder(warn_on_text=True)
        return lambda row: encode(list(map(row.get, keys)))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the output names: ``bytes``, ``service``, then ``service_bit0`` and so on.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names of the input columns, if the encoder was fitted without any.

        Returns
        -------
        names : ndarray of str of shape (n_features_out,)
            One name per output column.
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        names, is_text = names[self._sorted_indices], self.is_text_[self._sorted_indices]
        bits = [f"{name}_bit{bit}" for name in names[is_text] for bit in range(CODE_BITS)]
        return np.array([*names, *bits], dtype=object)

    @property
    def columns_(self) -> list:
        return self._names or list(range(self.n_features_in_))

    @property
    def _sorted_indices(self) -> np.ndarray:
        """The indices of the input columns, sorted by name."""
        return self.source_columns_[: self.n_features_in_]

    @property
    def _sorted_keys(self) -> list:
        return list(map(self.columns_.__getitem__, self._sorted_indices.tolist()))

    def _match_columns(self, X: ArrayLike) -> pd.DataFrame | np.ndarray:
        if not self.__sklearn_is_fitted__():  # tested first, because check_is_fitted is slow
            check_is_fitted(self)
        table = _check_table(X)
        if self._names and isinstance(table, pd.DataFrame):
            if table.columns.tolist() == self._names:
                return table
            if missing_names := [name for name in self._names if name not in table.columns]:
                raise ValueError(
                    "X lacks columns that the first chunk had: "
                    f"{_format_column_names(missing_names)}. "
                    "Pass the same columns, in any order, or start a new model."
                )
            if extra_names := table.columns.drop(self._names).tolist():
                warnings.warn(
                    "Ignoring columns that the first chunk did not have: "
                    f"{_format_column_names(extra_names)}.",
                    ColumnMismatchWarning,
                    stacklevel=2,
                )
            return table[self._names]
        if table.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {table.shape[1]} features, but FlowEncoder is expecting "
                f"{self.n_features_in_} features as input. Pass the columns of the first chunk."
            )
        return table

    def _parse_columns(self, table: pd.DataFrame | np.ndarray) -> list[ParsedColumn]:
        pairs = zip(self.columns_, pd.DataFrame(table, copy=False).items(), strict=True)
        return [parse_column(series, key, self._parser_version) for key, (_, series) in pairs]

    def _encode_columns(
        self, columns: list[ParsedColumn], n_rows: int, warn_on_text: bool
    ) -> np.ndarray:
        text_columns = []  # per text column: the bits of its distinct values, and each row's index
        sorted_columns = [columns[column_index] for column_index in self._sorted_indices]
        for key, column, is_text in zip(
            self._sorted_keys, sorted_columns, self.is_text_[self._sorted_indices], strict=True
        ):
            if is_text:
                text_columns.append((unpack_code_bits(column.codes), column.code_indices))
            elif warn_on_text and column.codes.any() and column.has_text().any():
                _warn_text_in_numeric_column(key)

        encoded = np.empty((n_rows, len(self.source_columns_)), np.float32)
        numbers = encoded[:, : len(columns)]
        bits = encoded[:, len(columns) :].reshape(n_rows, len(text_columns), CODE_BITS, copy=False)
        for start in range(0, n_rows, _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            with np.errstate(over="ignore"):
                block = np.array([column.numbers[rows] for column in sorted_columns], np.float32)
            numbers[rows] = make_finite(block).T
            for index, (distinct_bits, code_indices) in enumerate(text_columns):
                bits[rows, index] = distinct_bits.take(code_indices[rows], axis=0)
        return encoded

    def _make_field_list_encoder(self, warn_on_text: bool) -> Callable[[list], np.ndarray]:
        """Return a function that encodes one list of fields, and mutates the list."""
        keys, parser_version = self._sorted_keys, self._parser_version
        text_indices = np.flatnonzero(self.is_text_[self._sorted_indices]).tolist()
        pack_floats = struct.Struct(f"{len(keys)}f").pack

        def to_number(field: Any, key: Any) -> float:
            if isinstance(field, float | int) and -MAX_MAGNITUDE <= field <= MAX_MAGNITUDE:
                return field
            number, code = parse_number_and_code(field, key, parser_version)
            if code and warn_on_text:
                _warn_text_in_numeric_column(key)
            return make_finite_scalar(number)

        def encode_fields(fields: list) -> np.ndarray:
            codes = b""
            for index in text_indices:
                field = fields[index]
                # Only strings use the cache, because other values may be unhashable.
                parse = _encode_text_field if type(field) is str else _encode_text_field.__wrapped__
                fields[index], bits = parse(field, keys[index], parser_version)
                codes += bits
            if not is_norm_within_limit(fields, MAX_MAGNITUDE):
                fields = list(map(to_number, fields, keys, strict=True))
            return np.frombuffer(bytearray(pack_floats(*fields) + codes), np.float32)

        return encode_fields

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "is_text_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _check_table(X: ArrayLike) -> pd.DataFrame | np.ndarray:
    X = to_pandas(X)
    if not isinstance(X, pd.DataFrame):
        # Without dtype=object, NumPy would turn the numbers in a list of mixed rows into text.
        dtype = object if isinstance(X, list | tuple) else None
        return check_array(X, dtype=dtype, ensure_all_finite=False, input_name="X")
    if X.empty:
        raise ValueError(f"X has shape {X.shape}. Pass at least one row and one column.")
    if not X.columns.is_unique:
        duplicate_names = X.columns[X.columns.duplicated()].tolist()
        raise ValueError(
            f"X has duplicate column names: {_format_column_names(duplicate_names)}. "
            "Make them unique."
        )
    return X


@lru_cache(maxsize=4096)
def _encode_text_field(field: Any, key: Any, parser_version: int) -> tuple[float, bytes]:
    number, code = parse_number_and_code(field, key, parser_version)
    bits = unpack_code_bits(np.array([code])).tobytes() if code else _NO_BITS
    return make_finite_scalar(number), bits


def _warn_text_in_numeric_column(column: Any) -> None:
    warnings.warn(
        f"Column {column!r} held only numbers in the first chunk, so its text counts as missing. "
        "To keep the text, make the column categorical in the first chunk.",
        ColumnMismatchWarning,
        stacklevel=2,
    )


def _format_column_names(names: list) -> str:
    return format_list(map(repr, names), 5)
