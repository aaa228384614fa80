"""Formatting of lists, numbers and durations for messages, and natural sort order."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd


def get_natural_sort_key(name: object) -> tuple:
    """Return a sort key that puts ``day2`` before ``day10``. `FlowEncoder` orders columns by it."""
    parts = re.split(r"(\d+)", str(name))
    return [int(part) if part.isdecimal() else part for part in parts], repr(name)


def format_list(names: Iterable[object], limit: int = 12) -> str:
    """Join the first `limit` names with commas, and append the count of the remainder."""
    texts = [str(name) for name in names]
    return ", ".join(texts[:limit]) + (f" and {len(texts) - limit:,} more" if texts[limit:] else "")


def format_value(value: object) -> str:
    """Format a field value with enough precision to search for it in the log."""
    if pd.isna(value):
        return "missing"
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def format_number(number: float) -> str:
    """Format a number with thousands separators and three significant digits."""
    rounded = float(f"{number:.3g}")
    return f"{rounded:,.0f}" if 100 <= abs(rounded) < 1e15 else f"{rounded:g}"


def format_count(count: int, noun: str) -> str:
    """Format `count` followed by `noun`, pluralized unless `count` is 1."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def format_duration(duration: pd.Timedelta) -> str:
    """Format `duration`, rounded up, in the largest unit of which it exceeds 1.5."""
    seconds = max(duration.total_seconds(), 1)
    for unit, unit_seconds in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds > 1.5 * unit_seconds:
            return format_count(int(np.ceil(seconds / unit_seconds)), unit)
    return format_count(int(np.ceil(seconds)), "second")
