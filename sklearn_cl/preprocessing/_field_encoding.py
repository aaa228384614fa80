"""Encoding of one field as its numeric value and the bits of its text's hash code.

Saved models depend on these rules. Changing one changes the meaning of their inputs.
"""

import math
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._utils.fields import parse_field

MISSING_VALUE = -2.5  # close to typical values, but neither a count nor a common sentinel
MAX_MAGNITUDE = 1e15  # clipping bound: its square, summed over 1e8 rows, fits in float32
CODE_BITS = 20  # bits per hash code; with 16, UNSW-NB15's protocols and Zeek's histories collide
NO_TEXT = 0
# The value of a set bit. At this scale a whole code has about the weight of one numeric feature in
# a network. With 1, text dominates the numeric features and new attacks are learned late.
SET_BIT_VALUE = np.float32(1 / 8)

PARSER_VERSION = 2  # the rules of `parse_field`; encoders saved by release 0.1 have version 1
CODE_PREFIX = "\0code "  # in version 1, this prefix and a number represent text by its hash code
_V1_MISSING_MARKERS = ("", "-", "?", "na", "n/a", "null", "none")
_V1_KEYWORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(_V1_MISSING_MARKERS, math.nan)


class ParsedColumn(NamedTuple):
    """A numeric value or NaN for each row, and the hash codes of the distinct values."""

    numbers: np.ndarray
    codes: np.ndarray
    code_indices: np.ndarray  # for each row, its index into `codes`

    def has_number(self) -> np.ndarray:
        return ~np.isnan(self.numbers)

    def has_text(self) -> np.ndarray:
        is_text = self.codes != NO_TEXT
        if not is_text.any():
            return np.zeros(len(self.code_indices), bool)
        return is_text.take(self.code_indices)


def parse_column(column: pd.Series, key: Any, parser_version: int) -> ParsedColumn:
    """Parse a column by calling `parse_number_and_code` once for each distinct value."""
    if column.dtype.kind in "biuf":
        is_numpy_dtype = isinstance(column.dtype, np.dtype)
        numbers = (
            column.to_numpy() if is_numpy_dtype else column.to_numpy(np.float64, na_value=np.nan)
        )
        return ParsedColumn(numbers, np.array([NO_TEXT]), np.zeros(len(column), np.uint8))
    if column.dtype == "category" and len(column.dtype.categories) <= len(column):
        code_indices, unique_values = column.array.codes, column.dtype.categories
    else:
        try:
            code_indices, unique_values = pd.factorize(column)
        except TypeError:  # an unhashable value, which parse_number_and_code reports
            code_indices, unique_values = np.arange(len(column)), column
    # pandas marks missing values with -1, which indexes the trailing None.
    parsed_values = np.array(
        [
            parse_number_and_code(field, key, parser_version)
            for field in [*unique_values.tolist(), None]
        ]
    )
    return ParsedColumn(
        parsed_values[:, 0].take(code_indices), parsed_values[:, 1].astype(np.uint32), code_indices
    )


def parse_number_and_code(field: Any, key: Any, parser_version: int) -> tuple[float, int]:
    """Return a field's numeric value, or NaN if it has none, and the hash code of its text."""
    if parser_version == 1 and isinstance(field, str | bytes):
        return _parse_number_and_code_v1(field)
    value = parse_field(field, key)
    return (math.nan, _hash_text(value)) if isinstance(value, str) else (value, NO_TEXT)


def _parse_number_and_code_v1(field: str | bytes) -> tuple[float, int]:
    text = (field.decode(errors="replace") if isinstance(field, bytes) else field).strip()
    if text.lower() in _V1_KEYWORDS:
        return _V1_KEYWORDS[text.lower()], NO_TEXT
    if text.startswith(CODE_PREFIX):
        return math.nan, int(text.removeprefix(CODE_PREFIX))
    try:
        return (float.fromhex(text) if text.lower().startswith("0x") else float(text)), NO_TEXT
    except ValueError, OverflowError:
        return math.nan, _hash_text(text)


@lru_cache(maxsize=4096)  # every chunk repeats the same strings
def _hash_text(text: str) -> int:
    digest = blake2b(text.encode(errors="replace"), digest_size=8).digest()
    return 1 + int.from_bytes(digest) % (2**CODE_BITS - 1)


def unpack_code_bits(codes: np.ndarray) -> np.ndarray:
    """Unpack n codes into float32 bits of shape (n, CODE_BITS), the lowest bit first."""
    as_bytes = codes.astype("<u4").view(np.uint8).reshape(-1, 4)
    return np.unpackbits(as_bytes, axis=1, count=CODE_BITS, bitorder="little") * SET_BIT_VALUE


def make_finite(numbers: np.ndarray) -> np.ndarray:
    """Replace NaN and clip huge values, in place."""
    np.copyto(numbers, MISSING_VALUE, where=np.isnan(numbers))
    return numbers.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE, out=numbers)


def make_finite_scalar(number: float) -> float:
    """`make_finite` for a single number."""
    return MISSING_VALUE if math.isnan(number) else max(-MAX_MAGNITUDE, min(number, MAX_MAGNITUDE))


def is_norm_within_limit(values: list | tuple, limit: float) -> bool:
    """Return whether all values are numbers whose Euclidean norm is <= `limit`, in one C call."""
    try:
        return math.hypot(*values) <= limit
    except TypeError, OverflowError:
        return False
