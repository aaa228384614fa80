"""Find the address, port and protocol columns under any exporter's names."""

import math
import re
from functools import lru_cache

import numpy as np
import pandas as pd

from .._utils.fields import normalize_name
from ._columns import factorize_fields, to_numbers, to_strings
from ._protocols import PROTOCOL_NAMES, parse_port

_IP = "(ip|ipv?[46]|v?[46])"
_PORT = "(l4|tcp|udp|transport)?"


def _build_address_pattern(side: str) -> str:
    return f"{_IP}?{side}{_IP}?addr(ess)?|{side}{_IP}|{_IP}{side}"


def _build_port_pattern(side: str) -> str:
    return f"{_PORT}{side}{_PORT}(port|pt)(number)?|port{side}"


_SOURCE = "(src|source|orig|client|cli|s)"
_DESTINATION = "(dst|dest|destination|resp|server|srv|d|r)"

# For each role, two patterns: one for the trailing words of a name, which may follow an exporter's
# prefix, and one for short names, which must match in full. Both are matched without underscores.
_ROLE_PATTERNS = {
    "source": (f"{_build_address_pattern(_SOURCE)}|origh", f"sa|src|source|{_SOURCE}host"),
    "source_port": (f"{_build_port_pattern(_SOURCE)}|origp", "sp"),
    "destination": (
        f"{_build_address_pattern(_DESTINATION)}|resph",
        f"da|dst|dest|destination|{_DESTINATION}host",
    ),
    "destination_port": (f"{_build_port_pattern(_DESTINATION)}|respp", "dp|dsport"),
    "protocol": ("(ip|l4)?proto(col)?(type|identifier|number|name)?|transport", "pro?|prot"),
}
# A name that contains one of these words, such as n_src_ip, is a statistic and not an endpoint.
_STATISTIC_WORDS = {"n", "num", "count", "ct", "unique", "distinct", "same", "is", "has", "per"}


def find_endpoints(ids: pd.DataFrame, X: pd.DataFrame) -> pd.DataFrame:
    """Collect the addresses, ports and protocol from the identifiers and the features."""
    endpoints = {}
    for role, names in find_endpoint_columns((*ids.columns, *X.columns)).items():
        merged, *alternatives = (
            _ROLE_READERS[role](ids[name] if name in ids else X[name]) for name in names
        )
        for alternative in alternatives:  # IPv4 and IPv6 addresses are often in separate columns
            is_unset = merged.isna() | merged.isin(["0.0.0.0", "::"])
            merged = merged.mask(is_unset & alternative.notna(), alternative)
        endpoints[role] = merged.array
    return pd.DataFrame(endpoints, index=pd.RangeIndex(len(X)), copy=False)


@lru_cache(maxsize=64)
def find_endpoint_columns(names: tuple) -> dict[str, list]:
    """Return the best-matching column names for each endpoint role."""
    columns = {}
    for role, patterns in _ROLE_PATTERNS.items():
        ranks = {name: _rank_column_name(name, *patterns) for name in sorted(names, key=str)}
        best_rank = min(ranks.values(), default=math.inf)
        if best_rank < math.inf:
            columns[role] = [name for name, rank in ranks.items() if rank == best_rank]
    return columns


def _rank_column_name(name: object, suffix_pattern: str, short_pattern: str) -> float:
    """Return the number of words before `suffix_pattern`, or infinity if `name` does not match.

    Lower is better. A match of `short_pattern` ranks between no prefix and a one-word prefix.
    """
    words = normalize_name(name).removesuffix("_zeek").split("_")
    if re.fullmatch(short_pattern, "".join(words)):
        return 0.5
    if _STATISTIC_WORDS.isdisjoint(words):
        for n_prefix_words in range(len(words)):
            if re.fullmatch(suffix_pattern, "".join(words[n_prefix_words:])):
                return n_prefix_words
    return math.inf


def _read_addresses(column: pd.Series) -> pd.Series:
    return pd.Series(to_strings(column))


def _read_ports(column: pd.Series) -> pd.Series:
    numbers, _ = to_numbers(column, parse_port)
    is_port = (numbers >= 0) & (numbers < 2**16)
    return pd.Series(pd.arrays.IntegerArray(np.where(is_port, numbers, 0).astype(int), ~is_port))


def _read_protocols(column: pd.Series) -> pd.Series:
    codes, values = factorize_fields(column)
    names = [value and PROTOCOL_NAMES.get(value, value.lower()) for value in values]
    return pd.Series(pd.array(names, dtype="str").take(codes))


_ROLE_READERS = {
    "source": _read_addresses,
    "source_port": _read_ports,
    "destination": _read_addresses,
    "destination_port": _read_ports,
    "protocol": _read_protocols,
}
