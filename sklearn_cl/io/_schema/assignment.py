"""Select the label, family and time columns, and the columns to exclude from the features."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import pandas as pd

from ..._utils.fields import normalize_name
from ..._utils.option_names import format_option
from ...exceptions import AmbiguousInputError
from .._formats.format import DROPPED, FAMILY, INDEX, LABEL, LABEL_LEAK, TIME, Format
from .._options import ReaderOptions
from .non_features import (
    ATTACK_TYPE_PATTERN,
    FAMILY_PATTERNS,
    LABEL_LIKE_PATTERN,
    LABEL_PATTERNS,
    TIME_PATTERNS,
    find_exclusion_reasons,
    infer_reason_from_text,
    remove_underscores,
)
from .time_reader import is_date_column


@dataclass
class ColumnRoles:
    """The roles of a table's columns. Columns that are not in `set_aside` may be features."""

    label: str | None
    family: str | None
    time: str | None
    set_aside: dict[str, str]


def assign_roles(
    frame: pd.DataFrame, format: Format, options: ReaderOptions, features: Collection[str]
) -> ColumnRoles:
    """Assign each column a role. Columns in `features` remain features, whatever their values."""
    names = frame.columns.tolist()
    requested_columns = {
        role: options.find_column(role, getattr(options, role), names)
        for role in ("label", "family", "time")
    }
    dropped = {normalize_name(name) for name in options.drop}
    assigned_names = {*dropped, *features, *requested_columns.values()}
    unassigned_names = [name for name in names if name not in assigned_names]
    reasons = find_exclusion_reasons(frame, unassigned_names, format)
    reasons |= dict.fromkeys(dropped.intersection(names), DROPPED)
    if names[-1].startswith("unnamed") and reasons.get(names[-1]) == INDEX:
        reasons[names[-1]] = "has no name"  # a trailing separator

    label, family, time = requested_columns.values()
    if options.label is None:
        label = _select_column("label", unassigned_names, (format.label, *LABEL_PATTERNS))
    if options.label is not False and options.family is None:
        candidates = [name for name in unassigned_names if name != label]
        family = _select_column("family", candidates, (format.family, *FAMILY_PATTERNS))
    if options.label is None and not (label or family):
        leaking_names = [name for name in unassigned_names if reasons.get(name) == LABEL_LEAK]
        label = _infer_label_column(frame, leaking_names)
    if label and not family and re.fullmatch(ATTACK_TYPE_PATTERN, remove_underscores(label)):
        family = label
    if options.time is None:
        time = _select_time_column(
            frame, [name for name in unassigned_names if reasons.get(name) == TIME], format
        )

    reasons |= {time: TIME, family: FAMILY, label: LABEL}
    set_aside = {name: reasons[name] for name in names if name in reasons}
    return ColumnRoles(None if options.label is False else label or family, family, time, set_aside)


def _select_column(role: str, names: list[str], patterns: tuple[str, ...]) -> str | None:
    """Return the name that matches the earliest pattern, or None. Only times may be tied."""
    for pattern in patterns:
        fullmatch = re.compile(remove_underscores(pattern)).fullmatch
        matching_names = [name for name in names if fullmatch(remove_underscores(name))]
        if len(matching_names) > 1 and role != "time":
            raise _make_ambiguity_error(role, matching_names)
        if matching_names:
            return min(matching_names)
    return None


def _make_ambiguity_error(role: str, names: list[str]) -> AmbiguousInputError:
    return AmbiguousInputError(
        f"which column is the {role}: {' or '.join(map(repr, names))}? Name it with "
        f"{format_option(role + '=')}."
    )


def _infer_label_column(frame: pd.DataFrame, leaking_names: list[str]) -> str | None:
    """Return the only label-like column, or raise if it is ambiguous. Never ignore one silently."""
    candidates = [
        name
        for name in leaking_names
        if (_is_label_like_name(name) and frame[name].notna().any())
        or infer_reason_from_text(frame[name]) == LABEL_LEAK
    ]
    if len(candidates) > 1:
        raise _make_ambiguity_error("label", candidates)
    if candidates and (
        "label" not in candidates[0] or re.search("pred|score|conf|source|by", candidates[0])
    ):
        raise AmbiguousInputError(
            f"is column {candidates[0]!r} the label? Name it with {format_option('label=')}, or "
            f"exclude it with {format_option('drop=')}."
        )
    return candidates[0] if candidates else None


def _is_label_like_name(name: str) -> bool:
    """Cloud tags and a flow meter's application names are also called labels, so exclude them."""
    is_tag = re.search("labels_|_labels$|app(lication)?_?label", name)
    return bool(re.fullmatch(LABEL_LIKE_PATTERN, remove_underscores(name))) and not is_tag


def _select_time_column(frame: pd.DataFrame, time_names: list[str], format: Format) -> str | None:
    """Prefer the start of the flow to the time at which it was logged."""
    if format.time in frame:
        return format.time
    date_names = sorted(
        (name for name in time_names if is_date_column(frame[name])), key=lambda n: (len(n), n)
    )
    start_names = [
        name for name in date_names if re.search("(start|begin|first)(?!.*switched)", name)
    ]
    if start_names:
        return start_names[0]
    return _select_column("time", time_names, TIME_PATTERNS) or next(iter(date_names), None)
