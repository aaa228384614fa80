"""Parsing of a single field of a flow table, from a file, a DataFrame or a dict.

A field is missing, a number or a category. Saved models depend on these rules: changing one changes
how their inputs are encoded.
"""

import math
import re
import unicodedata
from functools import lru_cache

import pandas as pd

from ..exceptions import FieldValueError

# The empty string, and the null markers of flow tools, databases and spreadsheets.
_MISSING_PATTERN = re.compile(
    r"|-|\?|\(empty\)|null|none|<none>|<na>|#?n/?a|#n/a n/a|-?nan"
    r"|-?1\.#(ind|qnan)|#(div/0|value|num|ref)!",
    re.IGNORECASE,
)
_BOOLEAN_VALUES = {"true": 1.0, "t": 1.0, "false": 0.0, "f": 0.0}
_DIGITS = r"(?:\d+(?:\.\d*)?|\.\d+)"
_DECIMAL_PATTERN = re.compile(
    rf"[-+]?(?:{_DIGITS}(?:e[-+]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII
)
_HEXADECIMAL_PATTERN = re.compile(r"0x[\da-f]{1,16}", re.IGNORECASE)
_ACCOUNTING_PATTERN = re.compile(rf"\(({_DIGITS})\)|({_DIGITS})-")  # (1) and 1- are both minus one
# Flow tools print 2,100,000 as 2.1 M or 2.100M. Without a space or a point, 5G is a category.
_SI_SUFFIX_PATTERN = re.compile(r"(\d+\.\d+ ?|\d+ )([KMGT])")
_TIMEDELTA_PATTERN = re.compile(r"(-?\d{1,9}) days?,? \+?(\d\d?):(\d\d):(\d\d(?:\.\d+)?)")
_SI_EXPONENTS = {"K": 3, "M": 6, "G": 9, "T": 12}

_STATE_COLUMNS = frozenset({"flag", "flags", "state", "conn_state"})
# In these columns, letter case encodes which endpoint sent the packet.
_CASE_SENSITIVE_COLUMNS = frozenset({"history", "flgs"})
_ARGUS_STATE_PATTERN = re.compile("s?S?E?f?F?R?")


def parse_field(value: object, column: object) -> float | str:
    """Return `value` as a number, or else as a category. A missing value gives NaN."""
    if isinstance(value, str | bytes):
        return _parse_text(value, column)
    if value is None or value is pd.NA:
        return math.nan
    try:
        return float(value)  # type: ignore[arg-type]
    except OverflowError:
        return math.inf if value > 0 else -math.inf  # type: ignore[operator]
    except TypeError as error:
        raise FieldValueError(
            f"Column {column!r} cannot be encoded: {error}. Drop it, or convert its values."
        ) from None


@lru_cache(maxsize=4096)  # every chunk repeats the same values
def _parse_text(value: str | bytes, column: object) -> float | str:
    text = clean_field(value)
    if text is None:
        return math.nan
    # An array's columns are unnamed, so they are treated as case-sensitive.
    name = normalize_name(column) if isinstance(column, str) else "history"
    is_flag_letter = (
        text.isalpha() and len(text) == 1 and name in _STATE_COLUMNS | _CASE_SENSITIVE_COLUMNS
    )
    number = None if is_flag_letter else to_number(text)
    return to_category(text, name) if number is None else number


def clean_field(value: object) -> str | None:
    """Return `value` as a stripped, NFKC-normalized string, or None if it is a null marker."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    elif isinstance(value, float) and value.is_integer():
        value = int(value)  # a NaN elsewhere in the column converted 1 to 1.0
    text = unicodedata.normalize("NFKC", str(value)).strip("\0").strip()
    return None if _MISSING_PATTERN.fullmatch(text) else text


def to_number(text: str) -> float | None:
    """Parse the output of `clean_field` as a number. Return None if it is not numeric."""
    text = text.replace("\N{MINUS SIGN}", "-")
    if _DECIMAL_PATTERN.fullmatch(text):
        return float(text)
    if _HEXADECIMAL_PATTERN.fullmatch(text):
        return float(int(text, 16))
    if negative := _ACCOUNTING_PATTERN.fullmatch(text):
        return -float(negative[1] or negative[2])
    if scaled := _SI_SUFFIX_PATTERN.fullmatch(text):
        return float(f"{scaled[1].strip()}e{_SI_EXPONENTS[scaled[2]]}")
    if timedelta := _TIMEDELTA_PATTERN.fullmatch(text):
        days, hours, minutes, seconds = map(float, timedelta.groups())
        return 86_400 * days + 3600 * hours + 60 * minutes + seconds
    return _BOOLEAN_VALUES.get(text.lower())


def to_category(text: str, column_name: str) -> str:
    """Normalize the letter case of `text` by the rule for the normalized `column_name`."""
    if column_name in _CASE_SENSITIVE_COLUMNS or (
        column_name == "state" and _ARGUS_STATE_PATTERN.fullmatch(text)
    ):
        return text
    return text.upper() if column_name in _STATE_COLUMNS else text.lower()


@lru_cache(maxsize=4096, typed=True)
def normalize_name(name: object) -> str:
    """Convert a column name to snake case: ``" Flow Bytes/s"`` becomes ``flow_bytes_s``."""
    text = unicodedata.normalize("NFKC", str(name)[:200]).casefold()
    return "_".join(re.findall(r"[^\W_]+", text))
