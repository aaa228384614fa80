"""Convert a parsed column to numbers, categories or strings.

Arrow converts a column of decimal literals in one call. Any other column is converted once per
distinct value, so that a field's result never depends on the other rows.
"""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .._utils.fields import clean_field, to_category, to_number

NumberParser = Callable[[str], float | None]

_DECIMAL_LITERAL = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_GROUPED_DIGITS = re.compile(r"[-+]?\d+([,. ']\d{3})*([.,]\d+)?")
_NUMBER_WITH_UNIT = re.compile(r"[-+]?[\d.,]{1,30}( [^\W\d]{1,5}|%|[mun]?s|[kKMG]?B)")


def factorize_fields(column: pd.Series, limit: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return codes and cleaned distinct values such that ``values[codes]`` is the column.

    With `limit`, only that many values are returned, so codes may be out of range.
    """
    codes, values = pd.factorize(column.array)
    # factorize codes missing values as -1, which indexes the trailing None.
    return codes, np.array([*map(clean_field, values[:limit].tolist()), None], dtype=object)


def is_number(text: str, parse: NumberParser = to_number) -> bool:
    """Return whether `text` looks numeric, even in a notation that `parse` does not accept."""
    if len(text) >= 400 or text in ("T", "F", "t", "f"):  # may be categories, not booleans
        return False
    return parse(text) is not None or bool(_GROUPED_DIGITS.fullmatch(text))


def is_text_column(column: pd.Series, parse: NumberParser = to_number) -> bool | None:
    """Return True for a text column, False for a numeric one, and None if it has no values."""
    if (numbers := try_cast_to_float(column)) is not None:
        return None if np.isnan(numbers).all() else False
    values = [value for value in factorize_fields(column, limit=1000)[1] if value is not None]
    # "12 ms" counts as numeric, so that it is reported as invalid instead of becoming a category.
    n_numbers = sum(
        is_number(text, parse) or bool(_NUMBER_WITH_UNIT.fullmatch(text)) for text in values
    )
    return 2 * n_numbers < len(values) if values else None


def try_cast(strings: pa.Array, arrow_type: pa.DataType) -> np.ndarray | None:
    """Cast strings to `arrow_type` in one call, or return None if any of them is invalid."""
    try:
        # Fail early: Arrow is slow to reject a column in which every value is invalid.
        strings[:64].cast(arrow_type)
        return strings.cast(arrow_type).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def try_cast_to_float(column: pd.Series, limit: int | None = None) -> np.ndarray | None:
    """Return the first `limit` values as floats, or None if any needs per-value parsing."""
    if column.dtype.kind in "iufb":
        return column.to_numpy(np.float64, na_value=np.nan)[:limit]
    return try_cast(pa.array(column.array)[:limit], pa.float64()) if column.dtype == "str" else None


def to_numbers(
    column: pd.Series, parse: NumberParser = to_number, decimal: str = "."
) -> tuple[np.ndarray, np.ndarray]:
    """Return a column as floats, and a mask of the values that are neither numeric nor missing."""
    if decimal == "," and column.dtype == "str":
        # Make values with a point unparsable, since 1.234 may contain a thousands separator.
        column = column.str.replace(".", "'").str.replace(",", ".")
    if (numbers := try_cast_to_float(column)) is not None:
        return numbers, np.zeros(len(column), bool)

    codes, values = pd.factorize(column.array)
    strings = pc.ascii_trim_whitespace(pa.array(to_strings(pd.Series(values)), pa.large_string()))
    literals = pc.if_else(pc.match_substring_regex(strings, _DECIMAL_LITERAL), strings, None)
    # factorize codes missing values as -1, which indexes the trailing NaN.
    numbers = np.append(literals.cast(pa.float64()).to_numpy(zero_copy_only=False), np.nan)
    is_invalid = np.zeros(len(numbers), bool)
    unparsed_indices = np.flatnonzero(np.isnan(numbers[:-1]))
    for index, field in zip(
        unparsed_indices, strings.take(unparsed_indices).to_pylist(), strict=True
    ):
        if (text := clean_field(field)) is not None:
            number = parse(text)
            numbers[index] = np.nan if number is None else number
            is_invalid[index] = number is None
    return numbers[codes], is_invalid[codes]


def to_categories(column: pd.Series, name: str) -> pd.Categorical:
    codes, values = factorize_fields(column)
    values = np.array([value and to_category(value, name) for value in values], dtype=object)
    category_codes, categories = pd.factorize(values, sort=True)
    dtype = pd.CategoricalDtype(pd.Index(categories, dtype="str"))
    return pd.Categorical.from_codes(category_codes[codes], dtype=dtype, validate=False)


def to_strings(column: pd.Series) -> pd.api.extensions.ExtensionArray:
    if column.dtype == "str":
        return column.array
    if column.dtype.kind in "iu":
        return pd.array(pa.array(column).cast(pa.large_string()), dtype="str")
    codes, values = factorize_fields(column)  # restores 80 where NaNs have made it 80.0
    return pd.array(values, dtype="str").take(codes)
