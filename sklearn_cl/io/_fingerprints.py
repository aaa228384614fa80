"""Flow fingerprints, which are 64-bit hashes for deduplication, and their text form as IDs.

Saved models store fingerprints, so the algorithm must never change. A fingerprint is the sum over
all fields of a hash of the value and its column name. A missing value adds zero, so the result
depends on neither column order nor empty columns.
"""

import binascii
import re
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa

from .._utils.fields import normalize_name, parse_field

_FLOW_ID_COLUMN = re.compile("g?u?uid|(flow|conn|connection|session)u?id")
# The prefix "f" prevents a spreadsheet from parsing an ID as a number.
_ID_PATTERN = re.compile(r"f([0-9a-f]{16})", re.IGNORECASE)


def compute_fingerprints(
    X: pd.DataFrame, time: np.ndarray | None, endpoints: pd.DataFrame, ids: pd.DataFrame
) -> np.ndarray:
    total = np.zeros(len(X), np.uint64)
    for name, column in X.items():
        total += _hash_feature(column, _hash_name(normalize_name(name)))
    # The angle brackets prevent collisions with features of the same name.
    for role, column in endpoints.items():
        total += _hash_column(column, _hash_name(f"<{role}>"))
    for name, column in ids.items():
        if _FLOW_ID_COLUMN.fullmatch(normalize_name(name).replace("_", "")):
            total += _hash_column(column, _hash_name("<flow>"))
    if time is not None:
        microseconds = np.asarray(time, "datetime64[us]")
        total += _mix_bits(microseconds.view(np.uint64) ^ _hash_name("<time>")) * ~np.isnat(
            microseconds
        )
    return total


def _hash_feature(column: pd.Series, name_hash: np.uint64) -> np.ndarray:
    """Hash the parsed values, so that "80" equals 80 and "TCP" equals "tcp"."""
    if column.dtype.kind in "iufb":
        return _hash_column(column, name_hash)
    codes, values = pd.factorize(column.array)
    parsed_values = [parse_field(value, column.name) for value in [*values.tolist(), None]]
    numbers = [np.nan if isinstance(parsed, str) else parsed for parsed in parsed_values]
    hashes = _hash_column(pd.Series(numbers), name_hash)
    is_text = np.array([isinstance(parsed, str) for parsed in parsed_values])
    hashes[is_text] = _mix_bits(_hash_strings(np.array(parsed_values, object)[is_text]) ^ name_hash)
    return hashes[codes]


def _hash_column(column: pd.Series, name_hash: np.uint64) -> np.ndarray:
    if column.dtype.kind in "iufb":
        numbers = column.to_numpy(np.float64, na_value=np.nan) + 0.0  # turns -0.0 into 0.0
        return _mix_bits(numbers.view(np.uint64) ^ name_hash) * ~np.isnan(numbers)
    codes, values = pd.factorize(column.array)
    hashes = _mix_bits(_hash_strings(values.astype("str")) ^ name_hash)
    return np.append(hashes, np.uint64(0))[codes]  # the code of a missing value is -1


@lru_cache(maxsize=4096)
def _hash_name(name: str) -> np.uint64:
    return _hash_strings([name])[0]


def _hash_strings(strings: Iterable[str]) -> np.ndarray:
    """Apply SipHash with a fixed key."""
    return pd.util.hash_array(np.asarray(strings, object), "utf8", "sklearn_cl flows", False)


def _mix_bits(bits: np.ndarray) -> np.ndarray:
    """Mix 64-bit words in place with the SplitMix64 finalizer."""
    bits ^= bits >> 30
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> 27
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> 31
    return bits


def format_flow_ids(keys: np.ndarray) -> pd.api.extensions.ExtensionArray:
    """Format uint64 keys as IDs: "f" followed by 16 hexadecimal digits."""
    digits = np.frombuffer(binascii.hexlify(keys.astype(">u8").tobytes()), np.uint8)
    characters = np.column_stack([np.full(len(keys), ord("f"), np.uint8), digits.reshape(-1, 16)])
    return pd.array(pa.array(characters.view("S17").ravel()).cast(pa.large_string()), dtype="str")


def parse_flow_id(flow_id: object) -> int:
    """Parse an ID that `format_flow_ids` formatted, and return its key."""
    match = _ID_PATTERN.fullmatch(str(flow_id).strip())
    if not match:
        raise ValueError(
            f"{str(flow_id)[:80]!r} is not the id of a flow or an incident. Copy it from the id "
            "column of review, score or incidents."
        )
    return int(match[1], 16)
