"""Infer why a column is not a feature, from the format, its name or its values."""

import fnmatch
import re
from functools import lru_cache

import numpy as np
import pandas as pd

from .._columns import factorize_fields, is_text_column, to_numbers, try_cast_to_float
from .._endpoints import find_endpoint_columns
from .._formats.format import (
    ADDRESS,
    COUNTER,
    IDENTIFIER,
    INDEX,
    LABEL_LEAK,
    METADATA,
    SOURCE_PORT,
    TIME,
    Format,
)
from .._labels import ATTACK_NAME_PATTERN
from .time_reader import is_date_column

IDENTIFIER_REASONS = (TIME, INDEX, COUNTER, IDENTIFIER, ADDRESS, SOURCE_PORT)

# The patterns match whole names, with underscores removed.
_SIDE = "(s|src|source|orig|client|d|dst|dest(ination)?|resp|server|local|remote|exporter|nexthop)"
_ADDRESS_WORD = "(ip(v?[46])?|addr|address|mac|oui|host|hostname|l2addr|eth)"
_TIME_WORD = "(time|timestamp|date|datetime|ts)"
_START = f"(flow)?(start|begin|first)({_TIME_WORD}|seen|switched|(milli|micro)?seconds)?|stime"
_END = f"(flow)?(end|stop|last)({_TIME_WORD}|seen|switched|(milli|micro)?seconds)?|ltime|te"
ATTACK_TYPE_PATTERN = (
    "attack(cat|category|type|name|family|class|label)|family|detailedlabel|(label)?tactics?"
)
_GENERIC_FAMILY = "attacks?|category|subcategory|sublabel|threat(type|name)?"
_VERDICT = "(is)?(attack|malicious|malware|anomaly|anomalous|intrusion|botnet)"
LABEL_LIKE_PATTERN = (
    r"(?!.*(flow|mpls.*|vlan)label).*label.*|x?attack.*|(class|target)\d+|(is)?(benign|normal)"
)

# Candidates, in order of preference.
LABEL_PATTERNS = (
    "labels?|class|target",
    f"y|(?!attack$){_VERDICT}|verdict|outcome|groundtruth|(binary|class)label|labelbinary",
    ATTACK_TYPE_PATTERN,
    "attacks?",
    "category",
)
FAMILY_PATTERNS = (ATTACK_TYPE_PATTERN, "attacks?", "category", _GENERIC_FAMILY)
TIME_PATTERNS = ("timestamp|ts", _START, "datetime|eventtime", "date", "time")

_NAME_PATTERNS = {
    LABEL_LEAK: "|".join([*LABEL_PATTERNS, *FAMILY_PATTERNS, LABEL_LIKE_PATTERN])
    + "|difficulty.*|attemptedcategory|(ids|malware|ashula)detection",
    TIME: f"{_TIME_WORD}|{_START}|{_END}|.*timestamp.*"
    f"|(event|capture|log|created|received){_TIME_WORD}"
    "|(time|date)(first|last|start|end|received).*|(created|received)at|writets|epoch|day"
    "|.*(first|last)seen(ms)?",
    INDEX: r"unnamed[\d]*|id|idx|index|no|(row|record|line|flow)(no|num|number|index)|row|seq"
    r"|pkseqid|(index)?level\d",
    COUNTER: "(flow|export(er)?|record|sample|frame)?seq(uence)?(no|nr|num|number)?|pcapcnt"
    "|.*uptime.*|(start|end|time)?offset|timerelative|rel(ative)?(start|time)|.*(first|last)switched"
    "|total(bytes|pkts|flows)exp|exported.*totalcount|samplepool|framenumber|.*sequencenumber",
    IDENTIFIER: "u?uid|guid|(flow|row|record|session|conn|connection|community|event)id"
    "|tunnelparents|dataset|(source)?file(name)?|sensor|scenario",
    ADDRESS: f"{_SIDE}?{_ADDRESS_WORD}{{1,2}}|{_ADDRESS_WORD}{_SIDE}{_ADDRESS_WORD}?"
    "|src|dst|source|destination|[sd]a",
}
_ENDPOINT_REASONS = {"source": ADDRESS, "destination": ADDRESS, "source_port": SOURCE_PORT}

# A column with such a name is excluded only if its values confirm the role.
_MAYBE_TIME = re.compile("time|date|start|end|seen|first|last|stamp")
_MAYBE_COUNTER = re.compile(
    "seq|counter|offset|elapsed|since|serial|export|record|start|tick|relative|(^|_)(cnt|nr|rel|stream)$|ind(ex)?$"
)
_MAYBE_LABEL = re.compile("result|status|decision|detect|alert|alarm|flagged|truth|pred|bad|evil")
# A measurement may separate a scan from all other flows without being a copy of the label.
_MEASUREMENT = re.compile(
    "byte|pkt|packet|dur|len|size|rate|ratio|count|port|proto|local|logged|login|ttl|tos|icmp"
    "|(^|_)(syn|ack|fin|rst|psh|urg|ece|cw[er])(_|$)"
)

_VALUE_MATCHERS = {
    ADDRESS: re.compile(r"\d{1,3}(\.\d{1,3}){3}\b.*|(?=.*(::|(:.*){5}))[\da-f:.]+").fullmatch,
    TIME: re.compile(r"\d{4}[-/]\d\d?[-/]\d|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?:\d\d:\d\d").match,
    LABEL_LEAK: ATTACK_NAME_PATTERN.match,
}


def remove_underscores(name: str) -> str:
    return name.replace("_", "")


def find_exclusion_reasons(
    frame: pd.DataFrame, names: list[str], format: Format
) -> dict[str | None, str]:
    """Return the reason to exclude each of `names`: from the format, else name, else values."""
    declared_text_flags = format.get_declared_text_flags()
    reasons: dict[str | None, str] = {}
    for name, reason in _infer_reasons_from_names(names, format).items():
        if reason is None and name not in declared_text_flags:
            reason = (
                METADATA
                if format.has_fixed_features
                else _infer_reason_from_values(name, frame[name])
            )
        if reason:
            reasons[name] = reason
    return reasons


def list_feature_candidates(names: list[str], format: Format) -> list[str]:
    """Return the columns that cannot be a label, a time or an identifier if they are numeric."""
    return [
        name
        for name, reason in _infer_reasons_from_names(names, format).items()
        if not (reason or _MAYBE_TIME.search(name) or _MAYBE_COUNTER.search(name))
    ]


def _infer_reasons_from_names(names: list[str], format: Format) -> dict[str, str | None]:
    explicit_reasons = {
        name: reason
        for reason, patterns in format.set_aside.items()
        for pattern in patterns.split()
        for name in fnmatch.filter(names, pattern)
    }
    if format.time:
        explicit_reasons[format.time] = TIME
    endpoints = find_endpoint_columns(tuple(names))
    for role, reason in _ENDPOINT_REASONS.items():
        explicit_reasons |= dict.fromkeys(endpoints.get(role, ()), reason)
    return {name: explicit_reasons.get(name) or _infer_reason_from_name(name) for name in names}


@lru_cache(maxsize=4096)
def _infer_reason_from_name(name: str) -> str | None:
    compact_name = remove_underscores(name)
    matching_reasons = (
        reason for reason, pattern in _NAME_PATTERNS.items() if re.fullmatch(pattern, compact_name)
    )
    return next(matching_reasons, IDENTIFIER if name.endswith(("_id", "_uid", "_uuid")) else None)


def _infer_reason_from_values(name: str, column: pd.Series) -> str | None:
    if column.dtype.kind == "M":
        return TIME
    numbers = try_cast_to_float(column, limit=2000)
    if numbers is None:
        reason = infer_reason_from_text(column)
        return None if reason == TIME and "dur" in name else reason  # 00:00:04 is a duration
    if _MAYBE_TIME.search(name) and is_date_column(column):
        return TIME
    return COUNTER if _MAYBE_COUNTER.search(name) and _has_increasing_trend(numbers) else None


def infer_reason_from_text(column: pd.Series) -> str | None:
    values = [value[:100].casefold() for value in factorize_fields(column, limit=200)[1] if value]
    if not {"benign", "normal"}.isdisjoint(values):
        return LABEL_LEAK
    for reason, matches in _VALUE_MATCHERS.items():
        if 2 * sum(bool(matches(value)) for value in values) > len(values):
            return reason
    head = column.array[:200].dropna()
    is_mostly_unique = len(head.unique()) > max(50, 0.9 * len(head))
    return IDENTIFIER if is_mostly_unique and is_text_column(column) else None


def _has_increasing_trend(numbers: np.ndarray) -> bool:
    """Test by rank correlation: logs are ordered by flow end, so offsets are not monotonic."""
    ranks = pd.Series(numbers).dropna().rank()
    return ranks.nunique() >= 10 and np.corrcoef(ranks, ranks.index)[0, 1] > 0.95


def is_label_copy(name: str, column: pd.Series, y: np.ndarray) -> bool:
    """Return whether a column has one value for all benign rows and another for all attacks."""
    has_label_like_name = bool(_MAYBE_LABEL.search(name))
    if not has_label_like_name and _MEASUREMENT.search(name):
        return False
    class_rows = [rows for label in (0, 1) if (rows := np.flatnonzero(y == label)).size]
    if not has_label_like_name and (len(class_rows) < 2 or min(map(len, class_rows)) < 10):
        return False
    for n_rows in (50, None):  # exit early: most columns vary within the first rows
        if any(len(column.array[rows[:n_rows]].unique()) > 1 for rows in class_rows):
            return False
    class_values = column.iloc[[rows[0] for rows in class_rows]]
    if not class_rows or class_values.nunique() < len(class_rows):
        return False
    # A measurement may separate a few flows of each class by chance, but rarely with the values 0
    # and 1.
    is_flag = np.isin(to_numbers(class_values)[0], [0, 1]).all()
    return bool(is_flag or (has_label_like_name and len(class_rows) == 2))
