"""Convert parsed chunks to `Flows`, with the same features and types in every chunk."""

import numpy as np
import pandas as pd

from ..._utils.fields import clean_field, normalize_name
from ..._utils.labels import UNLABELED
from ...exceptions import NotFlowsError
from .._columns import factorize_fields, is_number, to_categories, to_strings
from .._flows import Flows
from .._formats import detect_format
from .._formats.format import LABEL, EventFilter
from .._labels import is_truncated_label
from .._options import ReaderOptions
from .._parsers.chunk import TRUNCATED_LAST_LINE, ParsedChunk
from .alerts import AlertIndex
from .assignment import ColumnRoles, assign_roles
from .feature_reader import FeatureReader
from .label_reader import LabelReader
from .non_features import IDENTIFIER_REASONS
from .time_reader import TimeReader


class Schema:
    """The features, labels and time notation inferred from the chunks so far."""

    def __init__(self, options: ReaderOptions) -> None:
        self._options = options
        self.features = FeatureReader(options)
        self.labels = LabelReader(options.benign)
        self.alerts = AlertIndex() if options.alerts else None
        self._time_reader = TimeReader(options.dayfirst)
        self._roles_by_header: dict[tuple[str, ...], ColumnRoles] = {}  # by header

    @property
    def is_resolved(self) -> bool:
        return None not in self.features.is_text.values() and not self.labels.describe_ambiguity()

    def convert_chunk(self, chunk: ParsedChunk, source: str) -> Flows | None:
        """Return the flows of a chunk, or None, and update its skip counts and warnings."""
        if chunk.frame.empty:
            return None
        chunk.format, last_column = detect_format(chunk.frame.columns), chunk.frame.columns[-1]
        if chunk.format.rejection_message and not self.features.is_predefined:
            raise NotFlowsError(chunk.format.rejection_message)
        if chunk.format.events:
            _drop_non_flow_events(chunk, chunk.format.events)
        if chunk.frame.empty:
            return None
        self._prepare_columns(chunk)
        roles = self._find_roles(chunk)
        if chunk.is_unterminated and self._is_last_field_truncated(chunk.frame[last_column], roles):
            chunk.frame = chunk.frame.iloc[:-1]
            chunk.notes[TRUNCATED_LAST_LINE] += 1
        return None if chunk.frame.empty else self._build_flows(chunk, roles, source)

    def _build_flows(self, chunk: ParsedChunk, roles: ColumnRoles, source: str) -> Flows:
        y, family = self._read_labels(chunk, roles)
        if not self.features.is_text:
            self.features.select_features(chunk, roles.set_aside, y)
        self.features.add_missing_columns(chunk)
        time = self._read_times(chunk, roles.time) if roles.time else None
        set_aside = {
            name: roles.set_aside.get(name) or self.features.get_exclusion_reason(name)
            for name in chunk.frame.columns.tolist()
            if name not in self.features.is_text
        }
        ids = {
            name: time if name == roles.time else to_strings(chunk.frame[name])
            for name in sorted(set_aside)
            if set_aside[name] in IDENTIFIER_REASONS
        }
        return Flows(
            X=self.features.read_features(chunk),
            y=y,
            family=family,
            time=time,
            ids=pd.DataFrame(ids, copy=False),
            set_aside=set_aside | ({"alert": LABEL} if self.alerts else {}),
            source=source,
        )

    def _prepare_columns(self, chunk: ParsedChunk) -> None:
        """Add the columns that the format declares or derives, and apply its `prepare` hook."""
        frame, format = chunk.frame, chunk.format
        if chunk.is_sparse or format.end_time:  # JSON, possibly re-exported as a table
            declared_names = [*format.columns.split(), *format.optional_columns.split()]
            frame = frame.reindex(columns=list(dict.fromkeys([*frame, *declared_names])))
        if format.prepare:
            frame = format.prepare(frame)
        if format.time in frame and format.end_time in frame:
            start, end = (
                self._time_reader.read_times(frame[name], format, chunk.decimal)[0]
                for name in (format.time, format.end_time)
            )
            frame["duration"] = (end - start) / np.timedelta64(1, "s")
        chunk.frame = frame

    def _find_roles(self, chunk: ParsedChunk) -> ColumnRoles:
        header = tuple(chunk.frame.columns.tolist())
        if header not in self._roles_by_header:
            self.features.check_header(chunk)
            if not self._roles_by_header:  # only the first file must have the columns to drop
                for name in self._options.drop:
                    self._options.find_column("drop", name, header)
            features = self.features.is_text
            self._roles_by_header[header] = assign_roles(
                chunk.frame, chunk.format, self._options, features
            )
        return self._roles_by_header[header]

    def _is_last_field_truncated(self, column: pd.Series, roles: ColumnRoles) -> bool:
        """Return whether a file's last field is a truncated word, such as BEN for BENIGN."""
        last_value = clean_field(column.iloc[-1])
        is_label = column.name in (roles.label, roles.family)
        earlier_values = set(filter(None, factorize_fields(column.iloc[:-1], limit=10_000)[1]))
        earlier_values |= self.labels.seen_labels if is_label else set()
        if last_value is None or last_value in earlier_values or is_number(last_value):
            return False
        is_prefix = any(other.startswith(last_value) for other in earlier_values)
        return is_prefix or (is_label and is_truncated_label(last_value, column.index[-1]))

    def _read_labels(self, chunk: ParsedChunk, roles: ColumnRoles) -> tuple[np.ndarray, np.ndarray]:
        frame = chunk.frame
        if roles.label:
            families = frame[roles.family] if roles.family else None
            y, family = self.labels.read_labels(frame[roles.label], families, chunk.format)
        else:
            y, family = np.full(len(frame), -1), np.array([UNLABELED], object).repeat(len(frame))
        if self.alerts:
            alert_families = self.alerts.get_families(frame)
            is_newly_labeled = (y == -1) & (alert_families != UNLABELED)
            y[is_newly_labeled], family[is_newly_labeled] = 1, alert_families[is_newly_labeled]
        return y, family

    def _read_times(self, chunk: ParsedChunk, name: str) -> np.ndarray:
        column = chunk.frame[name]
        times, is_invalid = self._time_reader.read_times(column, chunk.format, chunk.decimal)
        chunk.report_invalid_values(
            column, is_invalid, "a date or a time", is_fatal=not self.features.is_predefined
        )
        return times


def _drop_non_flow_events(chunk: ParsedChunk, event_filter: EventFilter) -> None:
    """Drop the rows that are not flow events, and count them in `chunk.notes`."""
    key = normalize_name(event_filter.key)
    if key not in chunk.frame:
        return
    event_types = to_categories(chunk.frame[key], key)
    flow_type = next(
        (
            event_type
            for event_type in event_filter.flow_types
            if event_type in event_types.categories
        ),
        None,
    )
    is_non_flow = ~event_types.isna() & (event_types != flow_type)
    chunk.notes.update(f"{event_type[:30]} events" for event_type in event_types[is_non_flow])
    if is_non_flow.any():
        chunk.frame = chunk.frame[~is_non_flow]
